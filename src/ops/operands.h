/* Checks and small rearrangements that many operators apply to their operands. `what` names an operand in messages,
 * as in "the indices". */
#pragma once

#include "ops/operator.h"

/* ---- Checks. Those that take a value return it. */

kiln_value *kiln_expect_float(kiln_value *x, const char *what);
kiln_value *kiln_expect_integer(kiln_value *x, const char *what);
kiln_value *kiln_expect_bool(kiln_value *x, const char *what);
kiln_value *kiln_expect_rank(kiln_value *x, int rank, const char *what);
kiln_value *kiln_expect_least_rank(kiln_value *x, int rank, const char *what);
/* Of any rank, with one element; it is returned at rank 0. */
kiln_value *kiln_expect_scalar(kiln_value *x, const char *what);
/* A list with one entry for each of `count` things, which `each` names, as in "axis". */
void kiln_expect_entries(int given, int count, const char *what, const char *each);

/* Like kiln_require, so `what` is a whole clause that outlives the graph. */
void kiln_expect_at_most(kiln_graph *graph, kiln_size left, kiln_size right, const char *what);
void kiln_expect_not_negative(kiln_graph *graph, kiln_size size, const char *what);
void kiln_expect_positive(kiln_graph *graph, kiln_size size, const char *what);
void kiln_expect_same_shape(const kiln_value *x, const kiln_shape *shape, const char *what);
/* Requires that the division is exact, and returns the quotient. */
kiln_size kiln_exact_quotient(kiln_graph *graph, kiln_size size, kiln_size divisor, const char *what);

/* ---- Axes and shapes */

/* The attribute `axis`, checked and made non-negative. */
int kiln_axis_attribute(const kiln_site *site, int64_t fallback, int rank);
/* Checks that each exists and that none is repeated. */
kiln_axes kiln_distinct_axes(int count, const int64_t *axes, int rank);
kiln_axes kiln_first_axes(int count);
kiln_axis_set kiln_axes_as_set(kiln_axes axes);

/* The one element of an integer tensor; see kiln_need_sizes. */
kiln_size kiln_need_size(kiln_site *site, kiln_value *value, const char *what);
/* The shape that a vector of non-negative integers spells. */
kiln_shape kiln_need_shape(kiln_site *site, kiln_value *value);
/* Appends axes `first` up to, but without, `end` of `from`. */
void kiln_shape_append(kiln_shape *shape, const kiln_shape *from, int first, int end);

/* ---- Views */

/* Makes one axis of axes `first` up to, but without, `end`. */
kiln_value *kiln_merge_axes(kiln_value *x, int first, int end);
kiln_value *kiln_flatten(kiln_value *x);
/* Adds axes of length 1 around those of `x`, so that they begin at `axis` of a tensor of rank `rank`. */
kiln_value *kiln_place_at(kiln_value *x, int axis, int rank);
/* One position along `axis`, which keeps length 1. */
kiln_value *kiln_slice_at(kiln_value *x, int axis, int64_t position);
/* Puts copies of the scalar `fill` before and after `x` along `axis`. Neither count may be negative. */
kiln_value *kiln_surround(kiln_value *x, int axis, kiln_size before, kiln_size after, kiln_value *fill);

/* ---- Arithmetic */

/* For formulas over real numbers: like kiln_widen, and integers become float64. */
kiln_value *kiln_as_real(kiln_value *x);
/* The remainder that has the divisor's sign. */
kiln_value *kiln_floor_mod(kiln_value *a, kiln_value *b);
/* As int64, with `length` added to those that are negative. */
kiln_value *kiln_wrap_indices(kiln_value *indices, kiln_size length);
