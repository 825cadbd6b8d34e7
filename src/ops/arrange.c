#include "ops/arrange.h"

kiln_value *kiln_pick(kiln_value *x, int axis, int64_t index) {
  return kiln_squeeze(kiln_slice_at(x, axis, index), kiln_axis_bit(axis));
}

kiln_value *kiln_part(kiln_value *x, int axis, int64_t index, kiln_size length) {
  return kiln_slice(x, axis, kiln_size_times(length, index), length);
}

kiln_value *kiln_split_axis(kiln_value *x, int axis, kiln_size outer, kiln_size inner) {
  kiln_shape shape = {0};
  for (int i = 0; i < kiln_rank(x); i++) {
    if (i == axis) kiln_shape_push(&shape, outer);
    kiln_shape_push(&shape, i == axis ? inner : kiln_dim(x, i));
  }
  return kiln_reshape(x, shape);
}

kiln_value *kiln_insert_axis(kiln_value *x, int axis) { return kiln_unsqueeze(x, kiln_axis_bit(axis)); }

kiln_value *kiln_repeat_each(kiln_value *x, int axis, kiln_size times) {
  if (kiln_size_is(times, 1)) return x;
  x = kiln_insert_axis(x, axis + 1);
  kiln_shape shape = x->shape;
  shape.dims[axis + 1] = times;
  return kiln_merge_axes(kiln_broadcast(x, &shape), axis, axis + 2);
}

kiln_value *kiln_join(kiln_value *first, kiln_value *second, int axis) {
  return kiln_concat(2, (kiln_value *[]){first, second}, axis);
}

kiln_value *kiln_filled(kiln_graph *graph, kiln_dtype dtype, kiln_shape shape, double number) {
  return kiln_broadcast(kiln_float(graph, dtype, number), &shape);
}

kiln_value *kiln_size_like(const kiln_value *x, kiln_size size) {
  return kiln_cast(kiln_size_scalar(x->graph, size), x->dtype);
}

kiln_value *kiln_steps(kiln_graph *graph, kiln_size start, kiln_size step, kiln_size length) {
  return kiln_ramp(graph, &KILN_SHAPE(length), &(kiln_layout){start, {step}});
}

kiln_value *kiln_is_inside(kiln_value *position, kiln_size length) {
  return kiln_and(kiln_at_most(kiln_like(position, 0), position),
                  kiln_less(position, kiln_size_like(position, length)));
}

kiln_value *kiln_take_axes(kiln_value *x, kiln_axis_set axes, kiln_value *const *indices) {
  kiln_axes order = {0};
  for (int axis = 0; axis < kiln_rank(x); axis++)
    if (kiln_axis_in(axes, axis)) order.at[order.count++] = axis;
  int count = order.count;
  for (int axis = 0; axis < kiln_rank(x); axis++)
    if (!kiln_axis_in(axes, axis)) order.at[order.count++] = axis;
  return kiln_take(kiln_unsqueeze(kiln_transpose(x, order), axes << count), count, indices, false);
}

kiln_value *kiln_reduce_leading(kiln_value *x, kiln_reduction how, int count) {
  kiln_axis_set axes = kiln_axis_range(0, count);
  return kiln_squeeze(kiln_reduce(x, how, axes), axes);
}

kiln_value *kiln_round_to(kiln_value *x, kiln_dtype dtype) {
  if (!kiln_is_integer(dtype)) return kiln_cast(x, dtype);
  kiln_value *low = kiln_cast(kiln_scalar_value(x->graph, dtype, kiln_dtype_lowest(dtype)), x->dtype);
  kiln_value *high = kiln_cast(kiln_scalar_value(x->graph, dtype, kiln_dtype_highest(dtype)), x->dtype);
  return kiln_cast(kiln_clamp(kiln_unary(KILN_OP_ROUND, x), low, high), dtype);
}
