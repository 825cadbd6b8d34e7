/* Padding and cropping. A constant border is a concatenation; the other modes gather through one table per axis. */
#include "ops/operands.h"

enum { CONSTANT, REFLECT, EDGE, WRAP };

typedef struct {
  kiln_size before, after;
} margins;

/* Removes what negative margins cut off, and leaves in `sides` what is still to be added. */
static kiln_value *crop(kiln_value *x, int axis, margins *sides) {
  kiln_size length = kiln_dim(x, axis), zero = kiln_size_of(0);
  kiln_size total = kiln_size_add(length, kiln_size_add(sides->before, sides->after));
  kiln_expect_not_negative(x->graph, total, "the length of a cropped axis must be at least zero");
  kiln_size start = kiln_size_min(kiln_size_max(kiln_size_sub(zero, sides->before), zero), length);
  kiln_size before = kiln_size_min(kiln_size_max(sides->before, zero), total);
  kiln_size kept = kiln_size_min(kiln_size_sub(length, start), kiln_size_sub(total, before));
  *sides = (margins){before, kiln_size_sub(total, kiln_size_add(before, kept))};
  return kiln_slice(x, axis, start, kept);
}

/* Where in an axis of `length` each position lies, when that axis is continued without end. */
static kiln_value *fold_positions(kiln_value *positions, kiln_size length, int mode) {
  if (mode == EDGE) return positions; /* gathering clamps */
  if (mode == WRAP) return kiln_floor_mod(positions, kiln_size_scalar(positions->graph, length));
  kiln_value *period = kiln_size_scalar(positions->graph, kiln_size_times(kiln_size_plus(length, -1), 2));
  kiln_value *phase = kiln_binary(KILN_OP_REM, kiln_unary(KILN_OP_ABS, positions), period);
  return kiln_min(phase, kiln_sub(period, phase));
}

static kiln_value *continue_axis(kiln_value *x, int axis, margins sides, int mode) {
  kiln_size length = kiln_dim(x, axis), added = kiln_size_add(sides.before, sides.after), zero = kiln_size_of(0);
  if (kiln_size_is(added, 0)) return x;
  kiln_require_of(x->graph, kiln_size_or(kiln_size_less(zero, length), kiln_size_equal(added, zero)), length,
                  "unless the mode is 'constant', the length of a padded axis must be at least one");
  kiln_layout ramp = {.offset = kiln_size_sub(zero, sides.before), .strides = {kiln_size_of(1)}};
  kiln_value *positions = kiln_ramp(x->graph, &KILN_SHAPE(kiln_size_add(length, added)), &ramp);
  return kiln_gather(x, axis, fold_positions(positions, length, mode), false);
}

static kiln_value *fill_value(kiln_site *site) {
  kiln_value *given = site->inputs[2];
  if (given && !kiln_size_is(kiln_shape_count(&given->shape), 0)) return kiln_expect_scalar(given, "'constant_value'");
  return kiln_like(site->inputs[0], kiln_attribute_float(site, "value", 0));
}

static bool assume_not_negative(kiln_graph *graph, kiln_size size) {
  return kiln_assume(graph, kiln_size_at_most(kiln_size_of(0), size));
}

static void lower_pad(kiln_site *site) {
  kiln_value *x = site->inputs[0], *fill = fill_value(site);
  int mode = kiln_attribute_choice(site, "mode", KILN_CHOICES("constant", "reflect", "edge", "wrap"));
  kiln_axes axes = kiln_first_axes(kiln_rank(x));
  kiln_int_list named;
  if (kiln_operand_ints(site, "axes", 3, &named)) axes = kiln_distinct_axes(named.count, named.at, kiln_rank(x));
  kiln_size_list pads;
  if (!kiln_operand_sizes(site, "pads", 1, &pads)) KILN_REJECT("'pads' is missing; give two entries for each axis");
  kiln_expect_entries(pads.count, 2 * axes.count, "'pads'", "side of each axis");

  for (int i = 0; i < axes.count; i++) {
    int axis = axes.at[i];
    margins sides = {pads.at[i], pads.at[axes.count + i]};
    if (!assume_not_negative(site->graph, sides.before) || !assume_not_negative(site->graph, sides.after))
      x = crop(x, axis, &sides);
    x = mode == CONSTANT ? kiln_surround(x, axis, sides.before, sides.after, fill)
                         : continue_axis(x, axis, sides, mode);
  }
  site->outputs[0] = x;
}

static void lower_center_crop_pad(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  const kiln_attribute *named = kiln_attribute_find(site, "axes", KILN_ATTRIBUTE_INTS);
  kiln_axes axes =
      named ? kiln_distinct_axes(named->ints.count, named->ints.at, kiln_rank(x)) : kiln_first_axes(kiln_rank(x));
  kiln_shape target = kiln_need_shape(site, site->inputs[1]);
  kiln_expect_entries(target.rank, axes.count, "the shape", "axis");

  for (int i = 0; i < axes.count; i++) {
    int axis = axes.at[i];
    kiln_size growth = kiln_size_sub(target.dims[i], kiln_dim(x, axis));
    kiln_size before = kiln_size_trunc_div(growth, kiln_size_of(2));
    margins sides = {before, kiln_size_sub(growth, before)};
    x = crop(x, axis, &sides);
    x = kiln_surround(x, axis, sides.before, sides.after, kiln_like(x, 0));
  }
  site->outputs[0] = x;
}

const kiln_operator kiln_padding_operators[] = {
    {"CenterCropPad", 2, 2, lower_center_crop_pad},
    {"Pad", 1, 4, lower_pad},
    {0},
};
