/* Operators that cut parts out of a tensor, or join parts. */
#include "ops/operands.h"

/* ---- Slice
 *
 * ONNX clamps a slice into its axis, which would wrap every dynamic size in minima and maxima and hide equalities from
 * the rest of the model. Bounds that the model computes, as in table[:tokens], nearly always lie inside the axis, and
 * huge constants stand for "to the end", so both are taken as assumptions. */

static bool assume_at_most(kiln_graph *graph, kiln_size a, kiln_size b) {
  return kiln_assume(graph, kiln_size_at_most(a, b));
}

/* Counts a negative index from the end, and clamps it from below to `low`, then from above to `high`. */
static kiln_size resolve_bound(kiln_graph *graph, kiln_size index, kiln_size length, kiln_size low, kiln_size high) {
  kiln_size zero = kiln_size_of(0);
  if (kiln_size_is_constant(index)) {
    /* No axis that fits in memory is as long as this. */
    const int64_t endless = INT64_C(1) << 60;
    if (index.constant >= endless) return high;
    if (index.constant <= -endless) return kiln_size_min(low, high);
    if (index.constant >= INT32_MAX && assume_at_most(graph, high, index)) return high;
  } else if (kiln_size_most(index) > 0 && assume_at_most(graph, zero, index) && assume_at_most(graph, index, high)) {
    return index;
  }
  index = kiln_size_add(index, kiln_size_select(kiln_size_less(index, zero), length, zero));
  return kiln_size_min(kiln_size_max(index, low), high);
}

static kiln_value *slice_axis(kiln_site *site, kiln_value *x, int axis, kiln_size start, kiln_size end,
                              kiln_size step) {
  kiln_graph *graph = site->graph;
  kiln_size length = kiln_dim(x, axis), zero = kiln_size_of(0), one = kiln_size_of(1);
  if (!assume_at_most(graph, one, step)) step = kiln_size_of(kiln_need_constant(site, step));
  if (kiln_size_is(step, 0)) KILN_REJECT("the step along axis %d is 0; use a positive or a negative step", axis);
  bool backward = kiln_size_is_constant(step) && step.constant < 0;
  bool computed = !kiln_size_is_constant(start) || !kiln_size_is_constant(end);

  kiln_size high = backward ? kiln_size_sub(length, one) : length;
  start = resolve_bound(graph, start, length, zero, high);
  end = resolve_bound(graph, end, length, backward ? kiln_size_of(-1) : zero, high);
  kiln_size span = backward ? kiln_size_sub(start, end) : kiln_size_sub(end, start);
  if (!computed || !assume_at_most(graph, zero, span)) span = kiln_size_max(span, zero);

  /* A step beyond the axis selects one element. Shortening it keeps strides from overflowing. */
  kiln_size pace = backward ? kiln_size_of(-KILN_MAX(step.constant, -INT64_MAX)) : step;
  if (kiln_size_most(pace) > INT32_MAX) pace = kiln_size_min(pace, kiln_size_max(length, one));
  return kiln_slice_step(x, axis, start, kiln_size_ceil_div(span, pace), backward ? kiln_size_sub(zero, pace) : pace);
}

static void lower_slice(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_size_list starts, ends, steps;
  if (!kiln_operand_sizes(site, "starts", 1, &starts) || !kiln_operand_sizes(site, "ends", 2, &ends))
    KILN_REJECT("'starts' or 'ends' is missing; give both");
  if (starts.count > kiln_rank(x))
    KILN_REJECT("'starts' has %d entries, but the input has rank %d", starts.count, kiln_rank(x));
  kiln_expect_entries(ends.count, starts.count, "'ends'", "start");

  kiln_axes axes = kiln_first_axes(starts.count);
  kiln_int_list named;
  if (kiln_operand_ints(site, "axes", 3, &named)) {
    kiln_expect_entries(named.count, starts.count, "'axes'", "start");
    axes = kiln_distinct_axes(named.count, named.at, kiln_rank(x));
  }
  bool stepped = kiln_operand_sizes(site, "steps", 4, &steps);
  if (stepped) kiln_expect_entries(steps.count, starts.count, "'steps'", "start");

  for (int i = 0; i < axes.count; i++)
    x = slice_axis(site, x, axes.at[i], starts.at[i], ends.at[i], stepped ? steps.at[i] : kiln_size_of(1));
  site->outputs[0] = x;
}

/* ---- Split and Concat */

/* From opset 18 on, the last part may be shorter. */
static kiln_size_list equal_parts(kiln_site *site, kiln_size length) {
  int count = site->output_count;
  int64_t declared = kiln_attribute_int(site, "num_outputs", count);
  if (declared != count) KILN_REJECT("'num_outputs' is %" PRId64 ", but the node has %d outputs", declared, count);
  kiln_size part = site->opset >= 18 ? kiln_size_ceil_div(length, kiln_size_of(count))
                                     : kiln_exact_quotient(site->graph, length, kiln_size_of(count),
                                                           "the axis must be a multiple of the number of outputs");
  kiln_size_list parts = {0};
  for (int i = 1; i < count; i++) KILN_PUSH(site->graph->arena, parts, part);
  KILN_PUSH(site->graph->arena, parts,
            site->opset >= 18 ? kiln_size_sub(length, kiln_size_times(part, count - 1)) : part);
  return parts;
}

static void lower_split(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  int axis = kiln_axis_attribute(site, 0, kiln_rank(x));
  if (site->output_count == 0) KILN_REJECT("it has no outputs");
  kiln_size_list parts;
  if (!kiln_operand_sizes(site, "split", 1, &parts) || parts.count == 0) parts = equal_parts(site, kiln_dim(x, axis));
  kiln_expect_entries(parts.count, site->output_count, "'split'", "output");

  kiln_size total = kiln_size_of(0), start = kiln_size_of(0);
  KILN_EACH(part, parts) {
    kiln_expect_not_negative(site->graph, *part, "the length of each part must be at least zero");
    total = kiln_size_add(total, *part);
  }
  kiln_require_equal(site->graph, total, kiln_dim(x, axis), "the parts must add up to the length of the axis");
  for (int i = 0; i < parts.count; i++) {
    site->outputs[i] = kiln_slice(x, axis, start, parts.at[i]);
    start = kiln_size_add(start, parts.at[i]);
  }
}

static void lower_concat(kiln_site *site) {
  int64_t axis = kiln_attribute_get(site, "axis", KILN_ATTRIBUTE_INT)->ints.at[0];
  site->outputs[0] = kiln_concat(site->input_count, site->inputs, kiln_axis(axis, kiln_rank(site->inputs[0])));
}

const kiln_operator kiln_slicing_operators[] = {
    {"Concat", 1, KILN_VARIADIC, lower_concat},
    {"Slice", 1, 5, lower_slice},
    {"Split", 1, 2, lower_split},
    {0},
};
