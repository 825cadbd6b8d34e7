/* Conditions on sizes, and values that have no inputs. */
#include "graph/emit.h"

static bool is_new_condition(kiln_graph *graph, kiln_size holds, bool assumed) {
  kiln_size key[] = {holds, kiln_size_of(assumed)};
  void **slot = kiln_table_slot(&graph->conditions, key, sizeof key);
  bool is_new = !*slot;
  *slot = graph;
  return is_new;
}

void kiln_graph_require(kiln_graph *graph, kiln_requirement requirement) {
  if (kiln_size_least(requirement.holds) > 0) return;
  if (kiln_size_most(requirement.holds) < 1) {
    const char *left = kiln_size_string(graph->arena, requirement.left);
    if (requirement.single) KILN_INVALID("%s, but it is %s; check the shapes in the model", requirement.what, left);
    KILN_INVALID("%s, but they are %s and %s; check the shapes in the model", requirement.what, left,
                 kiln_size_string(graph->arena, requirement.right));
  }
  if (is_new_condition(graph, requirement.holds, false)) KILN_PUSH(graph->arena, graph->requirements, requirement);
}

bool kiln_graph_assume(kiln_graph *graph, kiln_requirement assumption) {
  if (kiln_size_least(assumption.holds) > 0) return true;
  if (graph->exact || kiln_size_most(assumption.holds) < 1 || kiln_size_last_late(assumption.holds) >= 0) return false;
  if (is_new_condition(graph, assumption.holds, true)) KILN_PUSH(graph->arena, graph->assumptions, assumption);
  return true;
}

void kiln_require(kiln_graph *graph, kiln_size holds, kiln_size left, kiln_size right, const char *what) {
  bool equality = kiln_size_least(holds) < 1 && kiln_size_same(holds, kiln_size_equal(left, right));
  kiln_graph_require(graph, (kiln_requirement){holds, left, right, equality, what, graph->origin});
}

void kiln_require_of(kiln_graph *graph, kiln_size holds, kiln_size size, const char *what) {
  kiln_graph_require(graph, (kiln_requirement){holds, size, .what = what, .node = graph->origin, .single = true});
}

kiln_size kiln_size_simpler(kiln_size a, kiln_size b) {
  /* A size that is known early keeps more of the model out of the later stages. */
  int late_a = kiln_size_last_late(a), late_b = kiln_size_last_late(b);
  if (late_a != late_b) return late_a < late_b ? a : b;
  return kiln_size_complexity(b) < kiln_size_complexity(a) ? b : a;
}

kiln_size kiln_require_equal(kiln_graph *graph, kiln_size left, kiln_size right, const char *what) {
  kiln_require(graph, kiln_size_equal(left, right), left, right, what);
  return kiln_size_simpler(left, right);
}

bool kiln_assume(kiln_graph *graph, kiln_size holds) {
  return kiln_graph_assume(graph, (kiln_requirement){.holds = holds, .what = "", .node = graph->origin});
}

kiln_value *kiln_input(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape) {
  kiln_value draft = {.primitive = KILN_INPUT, .dtype = dtype, .shape = *shape};
  draft.as.index = graph->inputs.count;
  kiln_value *value = kiln_emit(graph, &draft);
  KILN_PUSH(graph->arena, graph->inputs, value);
  return value;
}

static kiln_value *literal(kiln_graph *graph, kiln_dtype dtype, kiln_shape shape, const void *data,
                           const kiln_weight *weight) {
  kiln_value draft = {.primitive = KILN_LITERAL, .dtype = dtype, .shape = shape, .as.literal = {data, weight}};
  int64_t count = kiln_shape_count(&shape).constant;
  if (!count) draft.as.literal.data = "";
  else if (count <= KILN_MAX_CONTENTS)
    draft.as.literal.data = kiln_duplicate(graph->arena, data, (size_t)count * kiln_dtype_bytes(dtype));
  return kiln_emit(graph, &draft);
}

kiln_value *kiln_literal(kiln_graph *graph, kiln_dtype dtype, int rank, const int64_t *dims, const void *data) {
  return literal(graph, dtype, kiln_shape_of(rank, dims), data, NULL);
}

kiln_value *kiln_weight_value(kiln_graph *graph, const kiln_weight *weight) {
  if (kiln_weight_is_missing(weight)) KILN_INVALID("a constant has no data; build the engine again");
  kiln_shape shape = kiln_shape_of(weight->rank, weight->dims);
  if (!weight->packed) return kiln_cast(literal(graph, weight->data_dtype, shape, weight->data, weight), weight->dtype);
  kiln_shape row = KILN_SHAPE(kiln_size_of((int64_t)kiln_weight_bytes(weight)));
  kiln_value *bytes = literal(graph, KILN_UINT8, row, weight->data, weight);
  kiln_value *numbers = kiln_unpack_bits(bytes, kiln_dtype_bits(weight->dtype));
  numbers = kiln_reshape(kiln_slice(numbers, 0, kiln_size_of(0), kiln_shape_count(&shape)), shape);
  return kiln_bitcast(numbers, weight->dtype);
}

kiln_value *kiln_scalar_value(kiln_graph *graph, kiln_dtype dtype, kiln_scalar scalar) {
  int64_t storage = 0;
  kiln_scalars_store(&storage, dtype, 1, &scalar, 1);
  return kiln_literal(graph, dtype, 0, NULL, &storage);
}

kiln_value *kiln_float(kiln_graph *graph, kiln_dtype dtype, double number) {
  return kiln_scalar_value(graph, dtype, kiln_scalar_cast((kiln_scalar){.f = number}, KILN_FLOAT64, dtype));
}

kiln_value *kiln_int(kiln_graph *graph, kiln_dtype dtype, int64_t number) {
  return kiln_scalar_value(graph, dtype, kiln_scalar_cast((kiln_scalar){.i = number}, KILN_INT64, dtype));
}

kiln_value *kiln_like(const kiln_value *x, double number) { return kiln_float(x->graph, x->dtype, number); }

kiln_value *kiln_uniform(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape, double number) {
  return kiln_broadcast(kiln_float(graph, dtype, number), shape);
}

kiln_value *kiln_ramp(kiln_graph *graph, const kiln_shape *shape, const kiln_layout *ramp) {
  kiln_layout canonical = {.offset = ramp->offset};
  for (int i = 0; i < shape->rank; i++)
    if (!kiln_size_is(shape->dims[i], 1)) canonical.strides[i] = ramp->strides[i];
  return kiln_emit(graph,
                   &(kiln_value){.primitive = KILN_RAMP, .dtype = KILN_INT64, .shape = *shape, .as.ramp = &canonical});
}

bool kiln_as_ramp(const kiln_value *x, kiln_layout *out_ramp) {
  kiln_scalar scalar;
  if (x->primitive == KILN_RAMP) *out_ramp = *x->as.ramp;
  else if (x->dtype == KILN_INT64 && kiln_is_uniform(x, &scalar)) *out_ramp = (kiln_layout){kiln_size_of(scalar.i)};
  else return false;
  return true;
}

kiln_value *kiln_size_scalar(kiln_graph *graph, kiln_size size) {
  return kiln_ramp(graph, &(kiln_shape){0}, &(kiln_layout){.offset = size});
}

kiln_value *kiln_size_vector(kiln_graph *graph, int count, const kiln_size *sizes) {
  if (!count) return kiln_literal(graph, KILN_INT64, 1, (int64_t[]){0}, NULL);
  kiln_value **parts = KILN_NEW(graph->arena, kiln_value *, count);
  for (int i = 0; i < count; i++)
    parts[i] = kiln_ramp(graph, &KILN_SHAPE(kiln_size_of(1)), &(kiln_layout){.offset = sizes[i]});
  return kiln_concat(count, parts, 0);
}

kiln_value *kiln_iota_along(kiln_graph *graph, kiln_size length, int axis, int rank) {
  kiln_shape shape = {0};
  kiln_layout ramp = {0};
  for (int i = 0; i < rank; i++) kiln_shape_push(&shape, i == axis ? length : kiln_size_of(1));
  ramp.strides[axis] = kiln_size_of(1);
  return kiln_ramp(graph, &shape, &ramp);
}

kiln_value *kiln_iota(kiln_graph *graph, kiln_size length) { return kiln_iota_along(graph, length, 0, 1); }
