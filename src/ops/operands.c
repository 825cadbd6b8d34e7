#include "ops/operands.h"

/* ---- Checks */

static kiln_value *expect_type(kiln_value *x, bool accepted, const char *what, const char *expected) {
  if (!accepted) KILN_REJECT("%s must be %s, not %s; insert a Cast", what, expected, kiln_dtype_name(x->dtype));
  return x;
}

kiln_value *kiln_expect_float(kiln_value *x, const char *what) {
  return expect_type(x, kiln_is_float(x->dtype), what, "of a float type");
}

kiln_value *kiln_expect_integer(kiln_value *x, const char *what) {
  return expect_type(x, kiln_is_integer(x->dtype), what, "of an integer type");
}

kiln_value *kiln_expect_bool(kiln_value *x, const char *what) {
  return expect_type(x, x->dtype == KILN_BOOL, what, "bool");
}

static const char *shape_string(const kiln_value *x) { return kiln_shape_string(x->graph->arena, &x->shape); }

kiln_value *kiln_expect_rank(kiln_value *x, int rank, const char *what) {
  if (kiln_rank(x) != rank) KILN_REJECT("%s must have rank %d, but the shape is %s", what, rank, shape_string(x));
  return x;
}

kiln_value *kiln_expect_least_rank(kiln_value *x, int rank, const char *what) {
  if (kiln_rank(x) < rank)
    KILN_REJECT("%s must have rank %d or more, but the shape is %s", what, rank, shape_string(x));
  return x;
}

kiln_value *kiln_expect_scalar(kiln_value *x, const char *what) {
  kiln_size count = kiln_shape_count(&x->shape);
  if (kiln_size_is_constant(count) && count.constant != 1)
    KILN_REJECT("%s must be a single number, but the shape is %s", what, shape_string(x));
  return kiln_reshape(x, (kiln_shape){0});
}

void kiln_expect_entries(int given, int count, const char *what, const char *each) {
  if (given != count) KILN_REJECT("%s must have one entry for each %s: %d, not %d", what, each, count, given);
}

void kiln_expect_at_most(kiln_graph *graph, kiln_size left, kiln_size right, const char *what) {
  kiln_require(graph, kiln_size_at_most(left, right), left, right, what);
}

void kiln_expect_not_negative(kiln_graph *graph, kiln_size size, const char *what) {
  kiln_require_of(graph, kiln_size_at_most(kiln_size_of(0), size), size, what);
}

void kiln_expect_positive(kiln_graph *graph, kiln_size size, const char *what) {
  kiln_require_of(graph, kiln_size_less(kiln_size_of(0), size), size, what);
}

void kiln_expect_same_shape(const kiln_value *x, const kiln_shape *shape, const char *what) {
  if (kiln_rank(x) != shape->rank)
    KILN_REJECT("%s, but they are %s and %s", what, shape_string(x), kiln_shape_string(x->graph->arena, shape));
  for (int axis = 0; axis < shape->rank; axis++)
    kiln_require_equal(x->graph, kiln_dim(x, axis), shape->dims[axis], what);
}

kiln_size kiln_exact_quotient(kiln_graph *graph, kiln_size size, kiln_size divisor, const char *what) {
  kiln_require(graph, kiln_size_equal(kiln_size_mod(size, divisor), kiln_size_of(0)), size, divisor, what);
  return kiln_size_div(size, divisor);
}

/* ---- Axes and shapes */

int kiln_axis_attribute(const kiln_site *site, int64_t fallback, int rank) {
  return kiln_axis(kiln_attribute_int(site, "axis", fallback), rank);
}

kiln_axes kiln_distinct_axes(int count, const int64_t *axes, int rank) {
  if (rank > KILN_MAX_RANK) KILN_DECLINE("the result would have rank %d; the limit is %d", rank, KILN_MAX_RANK);
  kiln_axes result = {0};
  for (int i = 0; i < count; i++) {
    int axis = kiln_axis(axes[i], rank);
    if (kiln_axis_in(kiln_axes_as_set(result), axis)) KILN_REJECT("axis %d is named twice; name each axis once", axis);
    result.at[result.count++] = axis;
  }
  return result;
}

kiln_axes kiln_first_axes(int count) {
  kiln_axes axes = {.count = count};
  for (int i = 0; i < count; i++) axes.at[i] = i;
  return axes;
}

kiln_axis_set kiln_axes_as_set(kiln_axes axes) {
  kiln_axis_set set = 0;
  for (int i = 0; i < axes.count; i++) set |= kiln_axis_bit(axes.at[i]);
  return set;
}

kiln_size kiln_need_size(kiln_site *site, kiln_value *value, const char *what) {
  return kiln_need_sizes(site, kiln_expect_scalar(kiln_expect_integer(value, what), what)).at[0];
}

kiln_shape kiln_need_shape(kiln_site *site, kiln_value *value) {
  kiln_size_list sizes = kiln_need_sizes(site, kiln_expect_integer(value, "the shape"));
  kiln_shape shape = {0};
  KILN_EACH(size, sizes) {
    kiln_expect_not_negative(site->graph, *size, "each entry of the shape must be at least zero");
    kiln_shape_push(&shape, *size);
  }
  return shape;
}

void kiln_shape_append(kiln_shape *shape, const kiln_shape *from, int first, int end) {
  for (int axis = first; axis < end; axis++) kiln_shape_push(shape, from->dims[axis]);
}

/* ---- Views */

kiln_value *kiln_merge_axes(kiln_value *x, int first, int end) {
  kiln_shape shape = {0};
  kiln_shape_append(&shape, &x->shape, 0, first);
  kiln_shape_push(&shape, kiln_shape_product(&x->shape, first, end));
  kiln_shape_append(&shape, &x->shape, end, kiln_rank(x));
  return kiln_reshape(x, shape);
}

kiln_value *kiln_flatten(kiln_value *x) { return kiln_merge_axes(x, 0, kiln_rank(x)); }

kiln_value *kiln_place_at(kiln_value *x, int axis, int rank) {
  return kiln_unsqueeze(x, kiln_axis_range(0, axis) | kiln_axis_range(axis + kiln_rank(x), rank));
}

kiln_value *kiln_slice_at(kiln_value *x, int axis, int64_t position) {
  return kiln_slice(x, axis, kiln_size_of(position), kiln_size_of(1));
}

static kiln_value *border(const kiln_value *x, int axis, kiln_size width, kiln_value *fill) {
  kiln_shape shape = x->shape;
  shape.dims[axis] = width;
  return kiln_broadcast(fill, &shape);
}

kiln_value *kiln_surround(kiln_value *x, int axis, kiln_size before, kiln_size after, kiln_value *fill) {
  kiln_value *parts[3];
  int count = 0;
  if (!kiln_size_is(before, 0)) parts[count++] = border(x, axis, before, fill);
  parts[count++] = x;
  if (!kiln_size_is(after, 0)) parts[count++] = border(x, axis, after, fill);
  return count == 1 ? x : kiln_concat(count, parts, axis);
}

/* ---- Arithmetic */

kiln_value *kiln_as_real(kiln_value *x) { return kiln_is_float(x->dtype) ? kiln_widen(x) : kiln_cast(x, KILN_FLOAT64); }

kiln_value *kiln_floor_mod(kiln_value *a, kiln_value *b) {
  kiln_value *rest = kiln_binary(KILN_OP_REM, a, b), *zero = kiln_like(rest, 0);
  if (kiln_dtype_kind(rest->dtype) == KILN_KIND_UNSIGNED) return rest;
  kiln_value *wrong_sign = kiln_select(kiln_less(b, zero), kiln_less(zero, rest), kiln_less(rest, zero));
  return kiln_select(wrong_sign, kiln_add(rest, b), rest);
}

kiln_value *kiln_wrap_indices(kiln_value *indices, kiln_size length) {
  indices = kiln_cast(indices, KILN_INT64);
  kiln_value *from_end = kiln_add(indices, kiln_size_scalar(indices->graph, length));
  return kiln_select(kiln_less(indices, kiln_like(indices, 0)), from_end, indices);
}
