/* Operators that make a tensor from attributes, sizes or positions. */
#include "ops/operands.h"

static kiln_value *attribute_literal(kiln_graph *graph, const kiln_attribute *attribute) {
  int64_t floats = attribute->floats.count, ints = attribute->ints.count;
  switch (attribute->kind) {
  case KILN_ATTRIBUTE_TENSOR: return kiln_weight_value(graph, attribute->tensor);
  case KILN_ATTRIBUTE_FLOAT: return kiln_float(graph, KILN_FLOAT32, attribute->floats.at[0]);
  case KILN_ATTRIBUTE_INT: return kiln_int(graph, KILN_INT64, attribute->ints.at[0]);
  case KILN_ATTRIBUTE_FLOATS: return kiln_literal(graph, KILN_FLOAT32, 1, &floats, attribute->floats.at);
  case KILN_ATTRIBUTE_INTS: return kiln_literal(graph, KILN_INT64, 1, &ints, attribute->ints.at);
  default: KILN_DECLINE("attribute '%s' holds no dense numbers; strings are not supported", attribute->name);
  }
}

static void lower_constant(kiln_site *site) {
  int count = site->node->attributes.count;
  if (count != 1) KILN_REJECT("it has %d attributes; give exactly one, such as 'value'", count);
  site->outputs[0] = attribute_literal(site->graph, &site->node->attributes.at[0]);
}

static void lower_constant_of_shape(kiln_site *site) {
  const kiln_attribute *value = kiln_attribute_find(site, "value", KILN_ATTRIBUTE_TENSOR);
  kiln_value *fill = value ? kiln_weight_value(site->graph, value->tensor) : kiln_float(site->graph, KILN_FLOAT32, 0);
  kiln_shape shape = kiln_need_shape(site, site->inputs[0]);
  site->outputs[0] = kiln_broadcast(kiln_expect_scalar(fill, "attribute 'value'"), &shape);
}

static int clamped_axis(int64_t axis, int rank) {
  return (int)(axis < 0 ? KILN_MAX(axis + rank, 0) : KILN_MIN(axis, rank));
}

static void lower_shape(kiln_site *site) {
  const kiln_shape *shape = &site->inputs[0]->shape;
  int start = clamped_axis(kiln_attribute_int(site, "start", 0), shape->rank);
  int end = clamped_axis(kiln_attribute_int(site, "end", shape->rank), shape->rank);
  site->outputs[0] = kiln_size_vector(site->graph, KILN_MAX(end - start, 0), shape->dims + start);
}

static void lower_size(kiln_site *site) {
  site->outputs[0] = kiln_size_scalar(site->graph, kiln_shape_count(&site->inputs[0]->shape));
}

/* ---- Range */

static const char *const delta_rule = "'delta' must differ from zero";

static kiln_size integer_range_length(kiln_graph *graph, kiln_size start, kiln_size limit, kiln_size delta) {
  kiln_size zero = kiln_size_of(0);
  kiln_require_of(graph, kiln_size_not(kiln_size_equal(delta, zero)), delta, delta_rule);
  kiln_size forward = kiln_size_ceil_div(kiln_size_sub(limit, start), delta);
  kiln_size backward = kiln_size_ceil_div(kiln_size_sub(start, limit), kiln_size_sub(zero, delta));
  return kiln_size_max(kiln_size_select(kiln_size_less(zero, delta), forward, backward), zero);
}

static kiln_size float_range_length(kiln_site *site, kiln_value *start, kiln_value *limit, kiln_value *delta) {
  kiln_value *span = kiln_cast(kiln_sub(kiln_widen(limit), kiln_widen(start)), KILN_FLOAT64);
  kiln_value *steps = kiln_cast(kiln_unary(KILN_OP_CEIL, kiln_div(span, kiln_cast(delta, KILN_FLOAT64))), KILN_INT64);
  /* One number comes back: the length, or -1 for a delta of 0. */
  kiln_value *stuck = kiln_equal(delta, kiln_like(delta, 0));
  kiln_value *answer = kiln_select(stuck, kiln_like(steps, -1), kiln_max(steps, kiln_like(steps, 0)));
  kiln_size length = kiln_need_size(site, answer, "the length"), zero = kiln_size_of(0);
  kiln_require_of(site->graph, kiln_size_at_most(zero, length), zero, delta_rule);
  return kiln_size_max(length, zero);
}

static void lower_range(kiln_site *site) {
  kiln_value *start = kiln_expect_scalar(site->inputs[0], "'start'");
  kiln_value *limit = kiln_expect_scalar(site->inputs[1], "'limit'");
  kiln_value *delta = kiln_expect_scalar(site->inputs[2], "'delta'");
  kiln_dtype dtype = start->dtype;
  if (limit->dtype != dtype || delta->dtype != dtype)
    KILN_REJECT("the inputs must have one type, but they are %s, %s and %s; insert a Cast", kiln_dtype_name(dtype),
                kiln_dtype_name(limit->dtype), kiln_dtype_name(delta->dtype));

  kiln_value *range;
  if (kiln_is_float(dtype)) {
    kiln_dtype wide = kiln_widen(start)->dtype;
    kiln_value *steps = kiln_cast(kiln_iota(site->graph, float_range_length(site, start, limit, delta)), wide);
    range = kiln_add(kiln_mul(steps, kiln_widen(delta)), kiln_widen(start));
  } else {
    kiln_size first = kiln_need_size(site, start, "'start'"), end = kiln_need_size(site, limit, "'limit'");
    kiln_size step = kiln_need_size(site, delta, "'delta'");
    kiln_shape shape = KILN_SHAPE(integer_range_length(site->graph, first, end, step));
    range = kiln_ramp(site->graph, &shape, &(kiln_layout){.offset = first, .strides = {step}});
  }
  site->outputs[0] = kiln_cast(range, dtype);
}

/* ---- Patterns */

/* For each place in the last two axes of `x`: its column minus its row. */
static kiln_value *diagonal_numbers(const kiln_value *x) {
  kiln_shape shape = KILN_SHAPE(kiln_dim(x, -2), kiln_dim(x, -1));
  return kiln_ramp(x->graph, &shape, &(kiln_layout){.strides = {kiln_size_of(-1), kiln_size_of(1)}});
}

static void lower_eye_like(kiln_site *site) {
  kiln_value *x = kiln_expect_rank(site->inputs[0], 2, "the input");
  kiln_value *k = kiln_int(site->graph, KILN_INT64, kiln_attribute_int(site, "k", 0));
  site->outputs[0] = kiln_cast(kiln_equal(diagonal_numbers(x), k), kiln_attribute_dtype(site, "dtype", x->dtype));
}

static void lower_trilu(kiln_site *site) {
  kiln_value *x = kiln_expect_least_rank(site->inputs[0], 2, "the input"), *diagonal = diagonal_numbers(x);
  kiln_value *k = kiln_like(diagonal, 0);
  if (site->inputs[1])
    k = kiln_cast(kiln_expect_scalar(kiln_expect_integer(site->inputs[1], "'k'"), "'k'"), KILN_INT64);
  kiln_value *kept = kiln_attribute_flag(site, "upper", true) ? kiln_at_most(k, diagonal) : kiln_at_most(diagonal, k);
  site->outputs[0] = kiln_select(kept, x, kiln_like(x, 0));
}

static void lower_one_hot(kiln_site *site) {
  int rank = kiln_rank(site->inputs[0]) + 1, axis = kiln_axis_attribute(site, -1, rank);
  kiln_size depth = kiln_need_size(site, kiln_cast(site->inputs[1], KILN_INT64), "the depth");
  kiln_expect_not_negative(site->graph, depth, "the depth must be at least zero");
  kiln_value *values = site->inputs[2];
  kiln_expect_same_shape(values, &KILN_SHAPE(kiln_size_of(2)), "'values' must be a pair, [off, on]");

  kiln_value *classes = kiln_unsqueeze(kiln_wrap_indices(site->inputs[0], depth), kiln_axis_bit(axis));
  kiln_value *hot = kiln_equal(classes, kiln_iota_along(site->graph, depth, axis, rank));
  site->outputs[0] = kiln_select(hot, kiln_slice_at(values, 0, 1), kiln_slice_at(values, 0, 0));
}

const kiln_operator kiln_generator_operators[] = {
    {"Constant", 0, 0, lower_constant},
    {"ConstantOfShape", 1, 1, lower_constant_of_shape},
    {"EyeLike", 1, 1, lower_eye_like},
    {"OneHot", 3, 3, lower_one_hot},
    {"Range", 3, 3, lower_range},
    {"Shape", 1, 1, lower_shape},
    {"Size", 1, 1, lower_size},
    {"Trilu", 1, 2, lower_trilu},
    {0},
};
