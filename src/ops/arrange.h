/* Ways to arrange values that many lowerings share. The caller has checked ranks and lengths. */
#pragma once

#include "ops/operands.h"

/* Element `index` of `axis`, without that axis. */
kiln_value *kiln_pick(kiln_value *x, int axis, int64_t index);
/* Part `index` of `axis`, when it is cut into parts of `length`. */
kiln_value *kiln_part(kiln_value *x, int axis, int64_t index, kiln_size length);
/* Makes two axes of one. */
kiln_value *kiln_split_axis(kiln_value *x, int axis, kiln_size outer, kiln_size inner);
kiln_value *kiln_insert_axis(kiln_value *x, int axis);
/* Repeats each element of `axis` so many times in a row. */
kiln_value *kiln_repeat_each(kiln_value *x, int axis, kiln_size times);
kiln_value *kiln_join(kiln_value *first, kiln_value *second, int axis);

kiln_value *kiln_filled(kiln_graph *graph, kiln_dtype dtype, kiln_shape shape, double number);
/* A size as a scalar of the type and in the graph of `x`. */
kiln_value *kiln_size_like(const kiln_value *x, kiln_size size);
/* The int64 vector start, start + step, and so on. */
kiln_value *kiln_steps(kiln_graph *graph, kiln_size start, kiln_size step, kiln_size length);
/* Whether 0 <= position < length. */
kiln_value *kiln_is_inside(kiln_value *position, kiln_size length);

/* out[p] = x[p with each of `axes` replaced by its index at p], clamped into range. There is an index for each of
 * `axes`, in their order. The indices and the other axes broadcast, aligned at the right. */
kiln_value *kiln_take_axes(kiln_value *x, kiln_axis_set axes, kiln_value *const *indices);
/* Reduces the first `count` axes, and drops them. */
kiln_value *kiln_reduce_leading(kiln_value *x, kiln_reduction how, int count);
/* Rounds floats to the nearest value of `dtype`, saturating if that is an integer type. */
kiln_value *kiln_round_to(kiln_value *x, kiln_dtype dtype);
