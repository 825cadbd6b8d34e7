/* Data-dependent sizes, control flow, and the containers that exist while lowering. */
#include "graph/emit.h"
#include "graph/reference.h"

/* More would make the size table, which is evaluated during runs, too long. */
enum { MOST_ELEMENTS_READ = 1 << 16 };

static kiln_size late_symbol(kiln_graph *graph, int64_t least, int64_t most) {
  const char *name = kiln_sprintf(graph->arena, "count%d", kiln_symbol_count(graph->sizes));
  return kiln_size_add_symbol(graph->sizes, (kiln_symbol){KILN_SYMBOL_LATE, -1, 0, name, least, most});
}

kiln_size kiln_late_size(kiln_graph *graph) { return late_symbol(graph, 0, INT64_MAX); }

static void read_constant(const kiln_value *x, kiln_size *out_sizes) {
  kiln_arena *scratch = kiln_arena_create(x->graph->arena);
  kiln_array found = kiln_constant_evaluate(scratch, x);
  int64_t count = kiln_array_count(&found), *numbers = KILN_NEW(scratch, int64_t, count);
  kiln_array dense = kiln_array_dense(KILN_INT64, found.rank, found.dims, numbers);
  kiln_array_copy(&dense, &found);
  for (int64_t i = 0; i < count; i++) out_sizes[i] = kiln_size_of(numbers[i]);
  kiln_arena_destroy(scratch);
}

const kiln_size *kiln_read(kiln_value *x, int64_t least, int64_t most) {
  kiln_graph *graph = x->graph;
  KILN_ASSERT(kiln_shape_is_constant(&x->shape));
  x = kiln_cast(x, KILN_INT64);
  if (x->contents) return x->contents;
  int64_t count = kiln_shape_count(&x->shape).constant, key[] = {x->id, least, most};
  if (count > MOST_ELEMENTS_READ)
    kiln_raise(KILN_UNSUPPORTED, "a tensor of %" PRId64 " elements decides shapes; use at most %d", count,
               MOST_ELEMENTS_READ);
  void **known = kiln_table_slot(&graph->conditions, key, sizeof key);
  if (*known) return *known;

  kiln_size *sizes = KILN_NEW(graph->arena, kiln_size, count);
  if (x->tier == KILN_AT_BUILD) {
    read_constant(x, sizes);
    return *known = sizes;
  }
  kiln_value draft = {KILN_READ, KILN_BOOL, .input_count = 1, .inputs = &x};
  draft.as.first_symbol = kiln_symbol_count(graph->sizes);
  kiln_emit(graph, &draft);
  for (int64_t i = 0; i < count; i++) sizes[i] = late_symbol(graph, least, most);
  return *known = sizes;
}

kiln_graph *kiln_body_create(kiln_graph *parent) {
  kiln_graph *body = kiln_graph_create(parent->arena, parent->sizes);
  body->parent = parent;
  body->pins = parent->pins;
  body->pin = parent->pin;
  body->origin = parent->origin;
  body->exact = true; /* Whether a body runs, and at which sizes, is known too late to compile it again. */
  return body;
}

static kiln_value *capture_anew(kiln_graph *body, kiln_value *outer) {
  if (outer->contents) return kiln_from_contents(body, outer->dtype, &outer->shape, outer->contents);
  if (outer->tier == KILN_AT_BUILD || outer->primitive >= KILN_SEQUENCE || outer->primitive == KILN_RAMP) {
    /* Copying a recipe keeps it constant, so that kernels in the body can pack their weights. */
    kiln_value **inputs = KILN_NEW(body->arena, kiln_value *, outer->input_count);
    for (int i = 0; i < outer->input_count; i++) inputs[i] = kiln_capture(body, outer->inputs[i]);
    return kiln_remake(body, outer, inputs);
  }
  KILN_PUSH(body->arena, body->captures, kiln_capture(body->parent, outer));
  return kiln_input(body, outer->dtype, &outer->shape);
}

kiln_value *kiln_capture(kiln_graph *body, kiln_value *outer) {
  if (outer->graph == body) return outer;
  KILN_ASSERT(body->parent);
  void **known = kiln_table_slot(&body->conditions, &outer, sizeof(void *));
  if (!*known) *known = capture_anew(body, outer);
  return *known;
}

static kiln_value *emit_control(kiln_graph *graph, kiln_primitive primitive, kiln_control *control,
                                kiln_values inputs) {
  for (int i = 0; i < 2 && control->bodies[i]; i++)
    KILN_EACH(capture, control->bodies[i]->captures) KILN_PUSH(graph->arena, inputs, *capture);
  return kiln_emit(graph, &(kiln_value){primitive, KILN_BOOL, .input_count = inputs.count, .inputs = inputs.at,
                                        .as.control = control});
}

static void add_result(kiln_value *node, kiln_dtype dtype, const kiln_shape *shape) {
  kiln_control *control = node->as.control;
  kiln_value draft = {KILN_RESULT, dtype, *shape, 1, &node};
  draft.as.index = control->results.count;
  KILN_PUSH(node->graph->arena, control->results, kiln_emit(node->graph, &draft));
}

static void check_outputs_agree(const kiln_value *a, const kiln_value *b, int index, const char *what) {
  if (a->primitive >= KILN_SEQUENCE || b->primitive >= KILN_SEQUENCE)
    kiln_raise(KILN_UNSUPPORTED, "value %d of %s is a sequence or an optional that only a run can decide; use tensors",
               index, what);
  if (a->dtype != b->dtype)
    KILN_INVALID("value %d of %s has types %s and %s; cast them to one type", index, what, kiln_dtype_name(a->dtype),
                 kiln_dtype_name(b->dtype));
  if (kiln_rank(a) != kiln_rank(b))
    kiln_raise(KILN_UNSUPPORTED, "value %d of %s has ranks %d and %d; reshape them to one rank", index, what,
               kiln_rank(a), kiln_rank(b));
}

kiln_value *const *kiln_if(kiln_size condition, kiln_graph *if_true, kiln_graph *if_false, int first_symbol) {
  kiln_graph *graph = if_true->parent;
  KILN_ASSERT(if_true->outputs.count == if_false->outputs.count);
  kiln_control *control = KILN_NEW(graph->arena, kiln_control, 1);
  *control = (kiln_control){{if_true, if_false}, condition, .first_symbol = first_symbol};
  kiln_value *node = emit_control(graph, KILN_IF, control, (kiln_values){0});
  for (int i = 0; i < if_true->outputs.count; i++) {
    const kiln_value *a = if_true->outputs.at[i], *b = if_false->outputs.at[i];
    check_outputs_agree(a, b, i, "the branches");
    kiln_shape shape = a->shape;
    for (int axis = 0; axis < shape.rank; axis++)
      if (!kiln_size_same(shape.dims[axis], kiln_dim(b, axis)) || kiln_size_last_late(shape.dims[axis]) >= first_symbol)
        shape.dims[axis] = kiln_late_size(graph);
    add_result(node, a->dtype, &shape);
  }
  return control->results.at;
}

kiln_value *const *kiln_loop(kiln_size most_trips, bool conditional, int carried, kiln_value *const *initial,
                             kiln_graph *body, int first_symbol) {
  kiln_graph *graph = body->parent;
  kiln_control *control = KILN_NEW(graph->arena, kiln_control, 1);
  *control = (kiln_control){{body}, kiln_size_max(most_trips, kiln_size_of(0)), carried, conditional, first_symbol};
  kiln_values inputs = {0};
  for (int i = 0; i < carried; i++) KILN_PUSH(graph->arena, inputs, initial[i]);
  kiln_value *node = emit_control(graph, KILN_LOOP, control, inputs);

  for (int i = 0; i < carried; i++) {
    const kiln_value *input = body->inputs.at[i], *output = body->outputs.at[i];
    check_outputs_agree(input, output, i, "the loop");
    for (int axis = 0; axis < kiln_rank(input); axis++) {
      if (kiln_size_last_late(kiln_dim(input, axis)) >= first_symbol) continue;
      const char *what = "the sizes of a value that a loop carries must match";
      kiln_require_equal(graph, kiln_dim(input, axis), kiln_dim(initial[i], axis), what);
      kiln_require_equal(body, kiln_dim(input, axis), kiln_dim(output, axis), what);
    }
    add_result(node, input->dtype, &input->shape);
  }
  kiln_size trips = conditional && carried < body->outputs.count ? kiln_late_size(graph) : control->count;
  for (int i = carried; i < body->outputs.count; i++) {
    const kiln_value *output = body->outputs.at[i];
    check_outputs_agree(output, output, i, "the loop");
    kiln_shape shape = KILN_SHAPE(trips);
    for (int axis = 0; axis < kiln_rank(output); axis++) {
      kiln_size dim = kiln_dim(output, axis);
      kiln_shape_push(&shape, kiln_size_last_late(dim) >= first_symbol ? kiln_late_size(graph) : dim);
    }
    add_result(node, output->dtype, &shape);
  }
  return control->results.at;
}

kiln_value *kiln_sequence(kiln_graph *graph, kiln_dtype dtype, int count, kiln_value *const *items) {
  return kiln_emit(graph, &(kiln_value){KILN_SEQUENCE, dtype, .input_count = count, .inputs = (kiln_value **)items});
}

kiln_value *kiln_absent(kiln_graph *graph) { return kiln_emit(graph, &(kiln_value){KILN_ABSENT, KILN_BOOL}); }
