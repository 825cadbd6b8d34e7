/* concat(f(a, c), f(b, d)) = f(concat(a, b), concat(c, d)). Tensors that are computed alike become one computation, if
 * what they differ in is constant, or lies side by side in one tensor. */
#include "base/stack.h"
#include "passes/rewrite.h"

enum { MOST_VALUES = 400, MOST_DEPTH = 64 };

typedef kiln_value *parts[KILN_MOST_ZIPPED];

typedef struct {
  int count, axis, budget;
  kiln_table known; /* from parts to their result */
  int depth;
} zipper;

static kiln_value *zip(zipper *z, kiln_value *const *x);

static kiln_value *zip_inputs(zipper *z, kiln_value *const *x, int input) {
  parts inputs;
  for (int i = 0; i < z->count; i++) inputs[i] = x[i]->inputs[input];
  return zip(z, inputs);
}

static kiln_shape joined_shape(const zipper *z, kiln_value *const *x) {
  kiln_shape shape = x[0]->shape;
  for (int i = 1; i < z->count; i++) shape.dims[z->axis] = kiln_size_add(shape.dims[z->axis], kiln_dim(x[i], z->axis));
  return shape;
}

static kiln_value *zip_constants(const zipper *z, kiln_value *const *x) {
  kiln_scalar first, other;
  bool same = kiln_is_uniform(x[0], &first);
  for (int i = 1; i < z->count; i++) same = same && kiln_is_uniform(x[i], &other) && other.u == first.u;
  kiln_shape shape = joined_shape(z, x);
  return same ? kiln_broadcast(kiln_scalar_value(x[0]->graph, x[0]->dtype, first), &shape)
              : kiln_concat(z->count, x, z->axis);
}

static kiln_value *zip_maps(zipper *z, kiln_value *const *x) {
  kiln_value *operands[3];
  for (int k = 0; k < x[0]->input_count; k++)
    if (!(operands[k] = zip_inputs(z, x, k))) return NULL;
  return kiln_map_like(x[0], operands);
}

/* A part that lacks a bias or a scale which another has gets 0 or 1. */
static kiln_value *zip_with_constants(zipper *z, kiln_value *const *x, kiln_op op) {
  parts data, constants;
  bool any = false;
  for (int i = 0; i < z->count; i++) {
    bool has = kiln_match_either(x[i], op, kiln_is_constant_data, &constants[i], &data[i]);
    if (!has) data[i] = x[i], constants[i] = kiln_uniform(x[i]->graph, x[i]->dtype, &x[i]->shape, op == KILN_OP_MUL);
    any |= has;
  }
  kiln_value *joined = any ? zip(z, data) : NULL, *constant = joined ? zip(z, constants) : NULL;
  return constant ? kiln_binary(op, joined, constant) : NULL;
}

static kiln_value *zip_products(const zipper *z, kiln_value *const *x) {
  parts weights;
  for (int i = 0; i < z->count; i++) weights[i] = x[i]->inputs[1];
  if (x[0]->primitive == KILN_MATMUL)
    return kiln_matmul_into(x[0]->dtype, x[0]->inputs[0], kiln_concat(z->count, weights, 1));
  return kiln_conv_into(x[0]->dtype, x[0]->inputs[0], kiln_concat(z->count, weights, 0), *x[0]->as.window,
                        x[0]->shape.dims + 2);
}

/* Each part's indexed axes become one, and those of all parts follow each other. */
static kiln_value *zip_takes(zipper *z, kiln_value *const *x) {
  kiln_graph *graph = x[0]->graph;
  parts tables, places;
  kiln_size start = kiln_size_of(0);
  for (int i = 0; i < z->count; i++) {
    kiln_value *data = x[i]->inputs[0];
    int indexed = x[i]->input_count - 1;
    kiln_axis_set repeated = kiln_repeating_axes(data) & ~kiln_axis_range(0, indexed);
    kiln_size length = kiln_shape_product(&data->shape, 0, indexed);
    if (x[i]->as.checked || kiln_size_least(length) < 1 || !kiln_axis_in(repeated, indexed + z->axis)) return NULL;
    KILN_ASSERT(indexed > 0);
    for (int k = 0; k < indexed; k++) {
      kiln_value *index = x[i]->inputs[1 + k], *size = kiln_size_scalar(graph, kiln_dim(data, k));
      index = kiln_clamp(index, kiln_like(index, 0), kiln_sub(size, kiln_like(size, 1)));
      places[i] = k ? kiln_add(kiln_mul(places[i], size), index) : index;
    }
    places[i] = kiln_add(places[i], kiln_size_scalar(graph, start));
    start = kiln_size_add(start, length);
    data = kiln_unbroadcast(data, repeated);
    kiln_shape shape = KILN_SHAPE(length);
    for (int axis = indexed; axis < kiln_rank(data); axis++) kiln_shape_push(&shape, kiln_dim(data, axis));
    tables[i] = kiln_reshape(data, shape);
    if (tables[i]->primitive != KILN_VIEW || tables[i]->inputs[0] != tables[0]->inputs[0]) return NULL;
    shape.dims[0] = kiln_dim(tables[0], 0);
    if (!kiln_shape_same(&shape, &tables[0]->shape)) return NULL;
  }
  kiln_value *place = zip(z, places);
  return place ? kiln_take(kiln_concat(z->count, tables, 0), 1, &place, false) : NULL;
}

static kiln_value *zip_anew(zipper *z, kiln_value *const *x) {
  kiln_axis_set repeated = ~kiln_axis_bit(z->axis);
  bool constant = true, alike = true, one_source = true;
  for (int i = 0; i < z->count; i++) {
    if (x[i]->dtype != x[0]->dtype) return NULL;
    repeated &= kiln_repeating_axes(x[i]);
    constant &= kiln_view_root(x[i])->tier != KILN_PER_RUN;
    alike &= x[i]->primitive == x[0]->primitive && (x[i]->primitive != KILN_MAP || x[i]->as.op == x[0]->as.op);
    one_source &= x[i]->primitive == KILN_VIEW && alike && x[i]->inputs[0] == x[0]->inputs[0];
  }
  parts distinct = {x[0]};
  for (int i = 0; i < z->count; i++) distinct[i] = kiln_unbroadcast(x[i], repeated);
  if (!kiln_shape_same(&distinct[0]->shape, &x[0]->shape)) {
    kiln_value *joined = zip(z, distinct);
    kiln_shape shape = joined_shape(z, x);
    return joined ? kiln_broadcast(joined, &shape) : NULL;
  }
  if (constant) return zip_constants(z, x);
  if (one_source) return kiln_concat(z->count, x, z->axis); /* which the simplifying rules turn into one view */
  kiln_value *joined = zip_with_constants(z, x, KILN_OP_ADD);
  if (!joined) joined = zip_with_constants(z, x, KILN_OP_MUL);
  if (joined || !alike) return joined;
  switch (x[0]->primitive) {
  case KILN_MAP: return zip_maps(z, x);
  case KILN_TAKE: return zip_takes(z, x);
  case KILN_MATMUL:
  case KILN_CONV: return kiln_are_siblings(z->count, x, z->axis) ? zip_products(z, x) : NULL;
  default: return NULL;
  }
}

static kiln_value *zip(zipper *z, kiln_value *const *x) {
  void **slot = kiln_table_slot(&z->known, (const void *)x, (size_t)z->count * sizeof(void *));
  if (*slot || z->depth == MOST_DEPTH || z->budget-- <= 0) return *slot;
  kiln_stack_check();
  z->depth++;
  *slot = zip_anew(z, x);
  z->depth--;
  return *slot;
}

kiln_value *kiln_zip(int count, kiln_value *const *x, int axis) {
  kiln_arena *scratch = kiln_arena_create(x[0]->graph->arena);
  kiln_value *joined = zip(&(zipper){count, axis, MOST_VALUES, {.arena = scratch}}, x);
  kiln_arena_destroy(scratch);
  return joined;
}
