/* Reductions and running totals. */
#include <math.h>

#include "ops/operands.h"

/* The reductions that are formulas. A variant is one of these, or a kiln_reduction. */
enum { MEAN = KILN_REPLACE + 1, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static kiln_value *sum_of_squares(kiln_value *x, kiln_axis_set axes) {
  return kiln_reduce(kiln_mul(x, x), KILN_SUM, axes);
}

/* Subtracting the maximum prevents overflow, unless that is itself infinite. */
static kiln_value *log_sum_exp(kiln_value *x, kiln_axis_set axes) {
  kiln_value *peak = kiln_reduce(x, KILN_MAXIMUM, axes);
  peak = kiln_select(kiln_less(kiln_unary(KILN_OP_ABS, peak), kiln_like(x, INFINITY)), peak, kiln_like(x, 0));
  kiln_value *sum = kiln_reduce(kiln_unary(KILN_OP_EXP, kiln_sub(x, peak)), KILN_SUM, axes);
  return kiln_add(kiln_unary(KILN_OP_LOG, sum), peak);
}

/* The result may have a wider type than `x`. */
static kiln_value *reduce(kiln_value *x, int variant, kiln_axis_set axes) {
  switch (variant) {
  case MEAN: return kiln_mean(x, axes);
  case L1: return kiln_reduce(kiln_unary(KILN_OP_ABS, x), KILN_SUM, axes);
  case L2: return kiln_unary(KILN_OP_SQRT, sum_of_squares(kiln_as_real(x), axes));
  case SUM_SQUARE: return sum_of_squares(kiln_widen(x), axes);
  case LOG_SUM: return kiln_unary(KILN_OP_LOG, kiln_reduce(kiln_as_real(x), KILN_SUM, axes));
  case LOG_SUM_EXP: return log_sum_exp(kiln_as_real(x), axes);
  default: return kiln_reduce(x, (kiln_reduction)variant, axes);
  }
}

static kiln_axis_set reduced_axes(kiln_site *site, int rank) {
  kiln_int_list named;
  if (!kiln_operand_ints(site, "axes", 1, &named) || named.count == 0)
    return kiln_attribute_flag(site, "noop_with_empty_axes", false) ? 0 : kiln_axis_range(0, rank);
  kiln_axis_set axes = 0;
  KILN_EACH(axis, named) axes |= kiln_axis_bit(kiln_axis(*axis, rank));
  return axes;
}

static void set_output(kiln_site *site, kiln_value *reduced, kiln_axis_set axes) {
  site->outputs[0] = kiln_attribute_flag(site, "keepdims", true) ? reduced : kiln_squeeze(reduced, axes);
}

static void lower_reduce(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_axis_set axes = reduced_axes(site, kiln_rank(x));
  set_output(site, kiln_cast(reduce(x, site->variant, axes), x->dtype), axes);
}

static void lower_arg_extreme(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  int axis = kiln_axis_attribute(site, 0, kiln_rank(x));
  kiln_size length = kiln_dim(x, axis), one = kiln_size_of(1);
  kiln_expect_positive(site->graph, length, "the length of the axis must be at least one");
  bool last = kiln_attribute_flag(site, "select_last_index", false);
  kiln_value *index = kiln_reduce(last ? kiln_reverse(x, axis) : x, (kiln_reduction)site->variant, kiln_axis_bit(axis));
  if (last) index = kiln_sub(kiln_size_scalar(site->graph, kiln_size_sub(length, one)), index);
  set_output(site, index, kiln_axis_bit(axis));
}

/* Moves each element one place on along `axis`, and puts `first` in front. */
static kiln_value *delay(kiln_value *x, int axis, kiln_value *first) {
  kiln_size zero = kiln_size_of(0), shift = kiln_size_min(kiln_dim(x, axis), kiln_size_of(1));
  return kiln_surround(kiln_slice(x, axis, zero, kiln_size_sub(kiln_dim(x, axis), shift)), axis, shift, zero, first);
}

static void lower_running(kiln_site *site) {
  kiln_reduction how = (kiln_reduction)site->variant;
  kiln_value *x = kiln_widen(site->inputs[0]);
  kiln_value *named = kiln_expect_scalar(kiln_expect_integer(site->inputs[1], "'axis'"), "'axis'");
  int axis = kiln_axis(kiln_need_ints(site, named).at[0], kiln_rank(x));
  bool reverse = kiln_attribute_flag(site, "reverse", false);
  if (reverse) x = kiln_reverse(x, axis);
  if (kiln_attribute_flag(site, "exclusive", false)) x = delay(x, axis, kiln_like(x, how == KILN_SUM ? 0 : 1));
  x = kiln_scan(x, how, axis);
  site->outputs[0] = kiln_cast(reverse ? kiln_reverse(x, axis) : x, site->inputs[0]->dtype);
}

const kiln_operator kiln_reduction_operators[] = {
    {"ArgMax", 1, 1, lower_arg_extreme, KILN_ARGMAX},
    {"ArgMin", 1, 1, lower_arg_extreme, KILN_ARGMIN},
    {"CumProd", 2, 2, lower_running, KILN_PRODUCT},
    {"CumSum", 2, 2, lower_running, KILN_SUM},
    {"ReduceL1", 1, 2, lower_reduce, L1},
    {"ReduceL2", 1, 2, lower_reduce, L2},
    {"ReduceLogSum", 1, 2, lower_reduce, LOG_SUM},
    {"ReduceLogSumExp", 1, 2, lower_reduce, LOG_SUM_EXP},
    {"ReduceMax", 1, 2, lower_reduce, KILN_MAXIMUM},
    {"ReduceMean", 1, 2, lower_reduce, MEAN},
    {"ReduceMin", 1, 2, lower_reduce, KILN_MINIMUM},
    {"ReduceProd", 1, 2, lower_reduce, KILN_PRODUCT},
    {"ReduceSum", 1, 2, lower_reduce, KILN_SUM},
    {"ReduceSumSquare", 1, 2, lower_reduce, SUM_SQUARE},
    {0},
};
