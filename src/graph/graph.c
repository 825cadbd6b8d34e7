#include "graph/graph.h"

#include <string.h>

#include "graph/emit.h"

kiln_graph *kiln_graph_create(kiln_arena *arena, kiln_size_pool *sizes) {
  kiln_graph *graph = KILN_NEW(arena, kiln_graph, 1);
  graph->arena = graph->common.arena = graph->conditions.arena = arena;
  graph->sizes = sizes;
  return graph;
}

void kiln_graph_add_output(kiln_graph *graph, kiln_value *value) {
  KILN_ASSERT(value->graph == graph);
  KILN_PUSH(graph->arena, graph->outputs, value);
  value->uses++;
}

const char *kiln_primitive_name(kiln_primitive primitive) {
  static const char *const names[] = {"input", "literal", "ramp",   "view",     "reshape",   "concat", "map",
                                      "take",  "matmul",  "conv",   "pool",     "attention", "reduce", "softmax",
                                      "norm",  "scan",    "sort",   "scatter",  "suppress",  "custom", "read",
                                      "if",    "loop",    "result", "sequence", "absent"};
  _Static_assert(KILN_COUNT(names) == KILN_PRIMITIVE_COUNT, "one name for each primitive");
  return names[primitive];
}

kiln_value *kiln_view_root(const kiln_value *value) {
  while (kiln_is_view(value)) value = value->inputs[0];
  return (kiln_value *)value;
}

kiln_layout kiln_view_apply(const kiln_view *view, int rank, int input_rank, const kiln_layout *input) {
  kiln_layout result = {.offset = input->offset};
  for (int a = 0; a < input_rank; a++)
    result.offset = kiln_size_add(result.offset, kiln_size_mul(view->start[a], input->strides[a]));
  for (int i = 0; i < rank; i++)
    if (view->source[i] >= 0) result.strides[i] = kiln_size_mul(view->step[i], input->strides[view->source[i]]);
  return result;
}

bool kiln_layout_through(const kiln_value *view, const kiln_layout *input, kiln_layout *out) {
  const kiln_value *x = view->inputs[0];
  if (view->primitive == KILN_RESHAPE) return kiln_layout_reshape(&x->shape, input, &view->shape, out);
  *out = kiln_view_apply(view->as.view, kiln_rank(view), kiln_rank(x), input);
  return true;
}

/* Input axis `axis` must be walked like the digits of a number, by result axes whose strides continue each other. */
static bool stride_before(const kiln_value *value, int axis, const kiln_layout *layout, kiln_axis_set *unused,
                          kiln_size *out_stride) {
  const kiln_view *view = value->as.view;
  kiln_size covered = kiln_size_of(1);
  for (int i = 0; i < kiln_rank(value); i++) {
    if (!kiln_axis_in(*unused, i) || view->source[i] != axis || !kiln_size_same(view->step[i], covered)) continue;
    if (kiln_size_is(covered, 1)) *out_stride = layout->strides[i];
    else if (!kiln_size_same(layout->strides[i], kiln_size_mul(*out_stride, covered))) return false;
    covered = kiln_size_mul(covered, kiln_dim(value, i));
    *unused &= ~kiln_axis_bit(i);
    i = -1;
  }
  return kiln_size_is(view->start[axis], 0) && kiln_size_same(covered, kiln_dim(value->inputs[0], axis));
}

bool kiln_layout_before(const kiln_value *view, const kiln_layout *layout, kiln_layout *out) {
  const kiln_value *x = view->inputs[0];
  if (view->primitive == KILN_RESHAPE) return kiln_layout_reshape(&view->shape, layout, &x->shape, out);
  kiln_layout result = {.offset = layout->offset};
  kiln_axis_set unused = 0;
  for (int i = 0; i < kiln_rank(view); i++)
    if (!kiln_size_is(kiln_dim(view, i), 1)) unused |= kiln_axis_bit(i);
  for (int axis = 0; axis < kiln_rank(x); axis++)
    if (!stride_before(view, axis, layout, &unused, &result.strides[axis])) return false;
  if (unused) return false;
  *out = result;
  return true;
}

bool kiln_is_uniform(const kiln_value *value, kiln_scalar *out_scalar) {
  const kiln_value *root = kiln_view_root(value);
  if (root->primitive != KILN_LITERAL) return false;
  int64_t count = kiln_shape_count(&root->shape).constant;
  if (count < 1 || count > KILN_MAX_FOLDED) return false;
  const char *data = root->as.literal.data;
  size_t bytes = kiln_dtype_bytes(root->dtype);
  if (memcmp(data, data + bytes, (size_t)(count - 1) * bytes) != 0) return false;
  kiln_scalars_load(out_scalar, data, root->dtype, 1, 1);
  return true;
}

void kiln_value_sizes(const kiln_value *value, void (*visit)(kiln_size size, void *user), void *user) {
  for (int i = 0; i < kiln_rank(value); i++) visit(kiln_dim(value, i), user);
  switch (value->primitive) {
  case KILN_RAMP:
    visit(value->as.ramp->offset, user);
    for (int i = 0; i < kiln_rank(value); i++) visit(value->as.ramp->strides[i], user);
    break;
  case KILN_VIEW:
    for (int i = 0; i < kiln_rank(value); i++) visit(value->as.view->step[i], user);
    for (int a = 0; a < kiln_rank(value->inputs[0]); a++) visit(value->as.view->start[a], user);
    break;
  case KILN_CONV:
  case KILN_POOL:
    for (int i = 0; i < KILN_MAX_SPATIAL; i++) visit(value->as.window->pad[i], user);
    break;
  case KILN_IF:
  case KILN_LOOP: visit(value->as.control->count, user); break;
  default: break;
  }
}

static void mark_symbols(kiln_size size, void *used) { kiln_size_mark_symbols(size, used); }
void kiln_value_mark_symbols(const kiln_value *value, bool *used) { kiln_value_sizes(value, mark_symbols, used); }

void kiln_graph_unlink(kiln_value *value) {
  kiln_graph *graph = value->graph;
  *(value->previous ? &value->previous->next : &graph->first) = value->next;
  *(value->next ? &value->next->previous : &graph->last) = value->previous;
  value->removed = true;
}

void kiln_graph_prune(kiln_graph *graph) {
  for (kiln_value *value = graph->first; value; value = value->next) value->uses = 0;
  KILN_EACH(output, graph->outputs) (*output)->uses++;
  for (kiln_value *value = graph->last; value; value = value->previous) {
    if (!value->uses && value->primitive != KILN_INPUT && !kiln_is_host_step(value)) kiln_graph_unlink(value);
    else
      for (int i = 0; i < value->input_count; i++) value->inputs[i]->uses++;
  }
}

bool kiln_assumptions_hold(const kiln_graph *graph, const int64_t *symbols, const int64_t *sizes) {
  for (int i = 0; i < kiln_symbol_count(graph->sizes); i++) {
    const kiln_symbol *symbol = kiln_symbol_at(graph->sizes, i);
    if (symbols[i] < symbol->least || symbols[i] > symbol->most) return false;
  }
  KILN_EACH(assumption, graph->assumptions) {
    if (!kiln_size_value(assumption->holds, sizes)) return false;
  }
  return true;
}
