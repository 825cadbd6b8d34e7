/* Resize and Upsample.
 *
 * A scale is kept as a ratio of sizes. So output sizes stay symbolic, and a source position is one division of two
 * integers, which makes the ties of nearest-neighbour rounding exact. */
#include <math.h>
#include <string.h>

#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/sample.h"
#include "ops/scope.h"

typedef enum { NEAREST, LINEAR, CUBIC } filter_kind;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } rounding_kind;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  TF_HALF_PIXEL,
  CROP
} transform_kind;

typedef struct {
  kiln_size numerator, denominator;
} ratio;

typedef struct {
  kiln_size from, to; /* lengths */
  ratio scale;
  kiln_value *crop_start, *crop_end; /* float64 scalars, or NULL for the whole axis */
} axis_plan;

typedef struct {
  kiln_site *site;
  int rank;
  filter_kind filter;
  transform_kind transform;
  rounding_kind rounding;
  bool antialias, exclude_outside;
  double cubic_coefficient;
  axis_plan axes[KILN_MAX_RANK];
} resize_plan;

/* ---- Scales and sizes */

/* The first convergent that rounds to `scale`: what the author wrote as 0.7 is 7 / 10, and makes 7 pixels of 10. */
static ratio simplest_ratio(double scale) {
  if (!(scale >= 1.0 / KILN_MAX_SETTING && scale <= KILN_MAX_SETTING))
    KILN_REJECT("a scale is %g; use a positive number between 2^-24 and 2^24", scale);
  int64_t rest = (int64_t)ldexp(scale, 36), unit = INT64_C(1) << 36;
  int64_t numerator = 1, denominator = 0, earlier_numerator = 0, earlier_denominator = 1;
  do {
    int64_t term = rest / unit, remainder = rest % unit;
    int64_t next_numerator = term * numerator + earlier_numerator;
    int64_t next_denominator = term * denominator + earlier_denominator;
    earlier_numerator = numerator;
    earlier_denominator = denominator;
    numerator = next_numerator;
    denominator = next_denominator;
    rest = unit;
    unit = remainder;
  } while (unit != 0 && (float)((double)numerator / (double)denominator) != (float)scale);
  return (ratio){kiln_size_of(numerator), kiln_size_of(denominator)};
}

static void apply_scales(resize_plan *plan, kiln_axes axes, kiln_float_list scales) {
  kiln_expect_entries(scales.count, axes.count, "'scales'", "axis");
  for (int i = 0; i < axes.count; i++) {
    axis_plan *axis = &plan->axes[axes.at[i]];
    axis->scale = simplest_ratio(scales.at[i]);
    axis->to = kiln_size_div(kiln_size_mul(axis->from, axis->scale.numerator), axis->scale.denominator);
  }
}

static kiln_size is_smaller(ratio a, ratio b) {
  return kiln_size_less(kiln_size_mul(a.numerator, b.denominator), kiln_size_mul(b.numerator, a.denominator));
}

/* Gives all of `axes` the least of their scales, or the greatest. */
static void share_scale(resize_plan *plan, kiln_axes axes, bool least) {
  ratio shared = plan->axes[axes.at[0]].scale;
  for (int i = 1; i < axes.count; i++) {
    ratio other = plan->axes[axes.at[i]].scale;
    kiln_size wins = least ? is_smaller(other, shared) : is_smaller(shared, other);
    shared = (ratio){kiln_size_select(wins, other.numerator, shared.numerator),
                     kiln_size_select(wins, other.denominator, shared.denominator)};
  }
  for (int i = 0; i < axes.count; i++) {
    axis_plan *axis = &plan->axes[axes.at[i]];
    kiln_size twice = kiln_size_times(kiln_size_mul(axis->from, shared.numerator), 2);
    axis->scale = shared;
    axis->to = kiln_size_div(kiln_size_add(twice, shared.denominator), kiln_size_times(shared.denominator, 2));
  }
}

static void apply_sizes(resize_plan *plan, kiln_axes axes, kiln_size_list sizes) {
  kiln_expect_entries(sizes.count, axes.count, "'sizes'", "axis");
  for (int i = 0; i < axes.count; i++) {
    axis_plan *axis = &plan->axes[axes.at[i]];
    kiln_expect_not_negative(plan->site->graph, sizes.at[i], "each entry of 'sizes' must be at least zero");
    axis->to = sizes.at[i];
    axis->scale = (ratio){axis->to, axis->from};
  }
  enum { STRETCH, NOT_LARGER };
  int policy = kiln_attribute_choice(plan->site, "keep_aspect_ratio_policy",
                                     KILN_CHOICES("stretch", "not_larger", "not_smaller"));
  if (policy != STRETCH) share_scale(plan, axes, policy == NOT_LARGER);
}

static void apply_crop(resize_plan *plan, kiln_axes axes, kiln_value *roi) {
  kiln_expect_float(roi, "'roi'");
  roi = kiln_expect_shape(kiln_cast(roi, KILN_FLOAT64), "roi", KILN_SHAPE(kiln_size_of(2 * (int64_t)axes.count)));
  const double *known = roi->tier == KILN_AT_BUILD ? kiln_need_floats(plan->site, roi).at : NULL;
  for (int i = 0; i < axes.count; i++) {
    if (known && known[i] == 0 && known[axes.count + i] == 1) continue;
    plan->axes[axes.at[i]].crop_start = kiln_pick(roi, 0, i);
    plan->axes[axes.at[i]].crop_end = kiln_pick(roi, 0, axes.count + i);
  }
}

/* ---- Source positions, as float64 vectors */

/* (offset + step * i) / divisor for each output i. */
static kiln_value *linear_positions(const resize_plan *plan, const axis_plan *axis, kiln_size offset, kiln_size step,
                                    kiln_size divisor) {
  kiln_value *numerators = kiln_cast(kiln_steps(plan->site->graph, offset, step, axis->to), KILN_FLOAT64);
  return kiln_div(numerators, kiln_size_like(numerators, kiln_size_max(divisor, kiln_size_of(1))));
}

/* Since opset 19 ONNX aligns the corners to the fractional length that a scale gives. PyTorch aligns them to the whole
 * one, and its exporters write the same node for that at every opset. */
static bool aligns_to_fraction(const kiln_site *site) {
  return site->opset >= 19 && strcmp(site->scope->attempt->model->producer, "pytorch") != 0;
}

static kiln_value *corner_positions(const resize_plan *plan, const axis_plan *axis) {
  ratio length = {axis->to, kiln_size_of(1)};
  if (aligns_to_fraction(plan->site) && !kiln_size_same(axis->scale.denominator, axis->from))
    length = (ratio){kiln_size_mul(axis->from, axis->scale.numerator), axis->scale.denominator};
  kiln_size step = kiln_size_mul(kiln_size_plus(axis->from, -1), length.denominator);
  return linear_positions(plan, axis, kiln_size_of(0), step, kiln_size_sub(length.numerator, length.denominator));
}

static kiln_value *crop_positions(const resize_plan *plan, const axis_plan *axis) {
  kiln_value *positions = corner_positions(plan, axis);
  kiln_value *last = kiln_size_like(positions, kiln_size_plus(axis->from, -1));
  kiln_value *single = kiln_cast(kiln_size_like(positions, kiln_size_equal(axis->to, kiln_size_of(1))), KILN_BOOL);
  positions = kiln_select(single, kiln_mul(last, kiln_like(last, 0.5)), positions);
  if (!axis->crop_start) return positions;
  return kiln_add(kiln_mul(positions, kiln_sub(axis->crop_end, axis->crop_start)), kiln_mul(axis->crop_start, last));
}

static kiln_value *source_positions(const resize_plan *plan, const axis_plan *axis) {
  kiln_size up = axis->scale.numerator, down = axis->scale.denominator;
  kiln_size offset = kiln_size_sub(down, up);
  switch (plan->transform) {
  case ALIGN_CORNERS: return corner_positions(plan, axis);
  case CROP: return crop_positions(plan, axis);
  case HALF_PIXEL: break;
  case ASYMMETRIC: offset = kiln_size_of(0); break;
  case TF_HALF_PIXEL: offset = down; break;
  case PYTORCH_HALF_PIXEL: offset = kiln_size_mul(offset, kiln_size_less(kiln_size_of(1), axis->to)); break;
  case HALF_PIXEL_SYMMETRIC:
    offset = kiln_size_add(offset, kiln_size_sub(kiln_size_mul(axis->from, up), kiln_size_mul(axis->to, down)));
    break;
  }
  return linear_positions(plan, axis, offset, kiln_size_times(down, 2), kiln_size_times(up, 2));
}

static kiln_value *positions_along(const resize_plan *plan, int axis) {
  return kiln_place_at(source_positions(plan, &plan->axes[axis]), axis, plan->rank);
}

/* ---- Filters */

static rounding_kind nearest_rounding(const resize_plan *plan, int axis) {
  ratio scale = plan->axes[axis].scale;
  if (plan->site->opset >= 11) return plan->rounding;
  return scale.numerator.constant < scale.denominator.constant ? CEIL : FLOOR;
}

/* The factor k if output i is simply input i / k, or else 0. */
static int64_t repeat_factor(const resize_plan *plan, int axis) {
  ratio scale = plan->axes[axis].scale;
  kiln_size factor = kiln_size_div(scale.numerator, scale.denominator);
  if (plan->filter != NEAREST || !kiln_size_is_constant(factor)) return 0;
  if (!kiln_size_same(kiln_size_mul(factor, scale.denominator), scale.numerator)) return 0;
  rounding_kind rounding = nearest_rounding(plan, axis);
  bool repeats = false;
  switch (plan->transform) {
  case HALF_PIXEL:
  case HALF_PIXEL_SYMMETRIC:
  case PYTORCH_HALF_PIXEL: repeats = rounding == PREFER_FLOOR || rounding == PREFER_CEIL; break;
  case ASYMMETRIC: repeats = rounding == FLOOR || (rounding == PREFER_FLOOR && factor.constant == 2); break;
  case TF_HALF_PIXEL: repeats = rounding == FLOOR; break;
  case ALIGN_CORNERS:
  case CROP: break;
  }
  return repeats ? factor.constant : 0;
}

static kiln_value *nearest_index(const resize_plan *plan, int axis, kiln_value *position) {
  rounding_kind rounding = nearest_rounding(plan, axis);
  if (rounding == PREFER_FLOOR) return kiln_unary(KILN_OP_CEIL, kiln_sub(position, kiln_like(position, 0.5)));
  if (rounding == PREFER_CEIL) return kiln_unary(KILN_OP_FLOOR, kiln_add(position, kiln_like(position, 0.5)));
  return kiln_unary(rounding == FLOOR ? KILN_OP_FLOOR : KILN_OP_CEIL, position);
}

static kiln_value *nonzero_divisor(kiln_value *total) {
  return kiln_select(kiln_equal(total, kiln_like(total, 0)), kiln_like(total, 1), total);
}

static kiln_taps filter_taps(const resize_plan *plan, int axis) {
  kiln_value *position = positions_along(plan, axis);
  if (plan->filter == NEAREST) return kiln_taps_single(nearest_index(plan, axis, position));
  if (plan->filter == LINEAR) return kiln_taps_linear(position);
  kiln_taps taps = kiln_taps_cubic(position, plan->cubic_coefficient);
  if (plan->exclude_outside) {
    kiln_taps_drop_outside(&taps, plan->axes[axis].from);
    kiln_value *total = kiln_add(kiln_add(taps.weight[0], taps.weight[1]), kiln_add(taps.weight[2], taps.weight[3]));
    for (int t = 0; t < taps.count; t++) taps.weight[t] = kiln_div(taps.weight[t], nonzero_divisor(total));
  }
  return taps;
}

/* The filter is stretched by the factor of reduction, so the number of taps is a size, and they get an axis. */
static kiln_value *resize_antialiased(const resize_plan *plan, kiln_value *x, int axis) {
  ratio scale = plan->axes[axis].scale;
  kiln_size support = kiln_size_times(kiln_size_max(scale.denominator, scale.numerator), plan->filter == CUBIC ? 2 : 1);
  kiln_size reach = kiln_size_ceil_div(support, scale.numerator);
  kiln_value *offsets =
      kiln_steps(x->graph, kiln_size_sub(kiln_size_of(1), reach), kiln_size_of(1), kiln_size_times(reach, 2));
  offsets = kiln_place_at(kiln_cast(offsets, KILN_FLOAT64), 0, plan->rank + 1);

  kiln_value *position = positions_along(plan, axis);
  kiln_value *index = kiln_add(kiln_unary(KILN_OP_FLOOR, position), offsets);
  kiln_value *zero = kiln_like(index, 0), *one = kiln_like(index, 1);
  kiln_value *shrink = kiln_div(kiln_size_like(index, scale.numerator), kiln_size_like(index, scale.denominator));
  kiln_value *distance = kiln_mul(kiln_unary(KILN_OP_ABS, kiln_sub(index, position)), kiln_min(shrink, one));
  kiln_value *weight = plan->filter == CUBIC ? kiln_cubic_kernel(distance, plan->cubic_coefficient)
                                             : kiln_max(kiln_sub(one, distance), zero);
  kiln_taps taps = {1, {index}, {weight}};
  if (plan->exclude_outside) kiln_taps_drop_outside(&taps, plan->axes[axis].from);
  taps.weight[0] = kiln_div(taps.weight[0], nonzero_divisor(kiln_reduce(taps.weight[0], KILN_SUM, kiln_axis_bit(0))));
  return kiln_reduce_leading(kiln_sample(x, kiln_axis_bit(axis), &taps, KILN_OP_ADD), KILN_SUM, 1);
}

static bool is_unchanged(const axis_plan *axis) {
  return kiln_size_same(axis->scale.numerator, axis->scale.denominator) && !axis->crop_start;
}

/* Several axes are resized in one pass while that needs few reads for each output. */
static kiln_value *resize_axes(const resize_plan *plan, kiln_value *x) {
  const int axes_per_pass[] = {[NEAREST] = 3, [LINEAR] = 2, [CUBIC] = 1};
  kiln_taps taps[3];
  kiln_axis_set pending = 0;
  for (int axis = 0, count = 0; axis < plan->rank; axis++) {
    const axis_plan *entry = &plan->axes[axis];
    if (is_unchanged(entry) || repeat_factor(plan, axis)) continue;
    if (plan->antialias && !kiln_size_is(kiln_size_less(entry->scale.numerator, entry->scale.denominator), 0)) {
      x = resize_antialiased(plan, x, axis);
      continue;
    }
    taps[count++] = filter_taps(plan, axis);
    pending |= kiln_axis_bit(axis);
    if (count < axes_per_pass[plan->filter]) continue;
    x = kiln_sample(x, pending, taps, KILN_OP_ADD);
    pending = count = 0;
  }
  return pending ? kiln_sample(x, pending, taps, KILN_OP_ADD) : x;
}

/* All repeating axes at once, so that it is one broadcast between two reshapes. */
static kiln_value *repeat_axes(const resize_plan *plan, kiln_value *x) {
  kiln_shape apart = {0}, repeated = {0}, merged = x->shape;
  for (int axis = 0; axis < plan->rank; axis++) {
    kiln_shape_push(&apart, kiln_dim(x, axis));
    kiln_shape_push(&repeated, kiln_dim(x, axis));
    int64_t factor = repeat_factor(plan, axis);
    if (factor <= 1) continue;
    kiln_shape_push(&apart, kiln_size_of(1));
    kiln_shape_push(&repeated, kiln_size_of(factor));
    merged.dims[axis] = kiln_size_times(kiln_dim(x, axis), factor);
  }
  return kiln_reshape(kiln_broadcast(kiln_reshape(x, apart), &repeated), merged);
}

static kiln_value *extrapolate(const resize_plan *plan, kiln_value *y) {
  kiln_value *filler = kiln_like(y, kiln_attribute_float(plan->site, "extrapolation_value", 0));
  for (int axis = 0; axis < plan->rank; axis++) {
    if (!plan->axes[axis].crop_start) continue;
    kiln_value *position = positions_along(plan, axis);
    kiln_value *last = kiln_size_like(position, kiln_size_plus(plan->axes[axis].from, -1));
    y = kiln_select(kiln_or(kiln_less(position, kiln_like(position, 0)), kiln_less(last, position)), filler, y);
  }
  return y;
}

static kiln_value *resize(const resize_plan *plan, kiln_value *x) {
  if (plan->filter == NEAREST) return extrapolate(plan, repeat_axes(plan, resize_axes(plan, x)));
  kiln_value *real = x;
  if (!kiln_is_float(x->dtype)) real = kiln_cast(x, kiln_dtype_bits(x->dtype) > 16 ? KILN_FLOAT64 : KILN_FLOAT32);
  return kiln_round_to(extrapolate(plan, resize_axes(plan, real)), x->dtype);
}

/* ---- The operators */

static resize_plan start_plan(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_expect_least_rank(x, 1, "'X'");
  resize_plan plan = {.site = site, .rank = kiln_rank(x), .transform = ASYMMETRIC};
  plan.filter = kiln_attribute_choice(site, "mode", KILN_CHOICES("nearest", "linear", "cubic"));
  for (int axis = 0; axis < plan.rank; axis++)
    plan.axes[axis] = (axis_plan){kiln_dim(x, axis), kiln_dim(x, axis), {kiln_size_of(1), kiln_size_of(1)}};
  return plan;
}

static kiln_axes read_axes(const kiln_site *site, int rank) {
  const kiln_attribute *attribute = kiln_attribute_find(site, "axes", KILN_ATTRIBUTE_INTS);
  if (!attribute || attribute->ints.count == 0) return kiln_first_axes(rank);
  return kiln_distinct_axes(attribute->ints.count, attribute->ints.at, rank);
}

/* Upsample, and Resize before opset 11. */
static void lower_upsample(kiln_site *site) {
  resize_plan plan = start_plan(site);
  kiln_float_list scales = {0};
  if (site->inputs[1]) {
    scales = kiln_need_floats(site, site->inputs[1]);
  } else {
    const kiln_attribute *attribute = kiln_attribute_get(site, "scales", KILN_ATTRIBUTE_FLOATS);
    KILN_EACH(scale, attribute->floats) KILN_PUSH(site->graph->arena, scales, *scale);
  }
  apply_scales(&plan, read_axes(site, plan.rank), scales);
  site->outputs[0] = resize(&plan, site->inputs[0]);
}

/* Exporters leave an input out by making it empty, too. */
static kiln_value *nonempty_input(kiln_site *site, int index) {
  kiln_value *input = site->inputs[index];
  return input && kiln_need_constant(site, kiln_shape_count(&input->shape)) > 0 ? input : NULL;
}

static void lower_resize(kiln_site *site) {
  if (site->opset < 11) {
    lower_upsample(site);
    return;
  }
  resize_plan plan = start_plan(site);
  plan.transform =
      kiln_attribute_choice(site, "coordinate_transformation_mode",
                            KILN_CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"));
  plan.rounding = kiln_attribute_choice(site, "nearest_mode",
                                        KILN_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
  plan.antialias = plan.filter != NEAREST && kiln_attribute_flag(site, "antialias", 0);
  plan.exclude_outside = kiln_attribute_flag(site, "exclude_outside", 0);
  plan.cubic_coefficient = kiln_attribute_float(site, "cubic_coeff_a", -0.75F);

  kiln_axes axes = read_axes(site, plan.rank);
  kiln_value *scales = nonempty_input(site, 2), *sizes = nonempty_input(site, 3);
  if (!scales == !sizes)
    KILN_REJECT("it has %s 'scales' and 'sizes'; give one of them", scales ? "both" : "neither of");
  if (scales) apply_scales(&plan, axes, kiln_need_floats(site, scales));
  else apply_sizes(&plan, axes, kiln_need_sizes(site, sizes));
  if (plan.transform == CROP && nonempty_input(site, 1)) apply_crop(&plan, axes, site->inputs[1]);
  site->outputs[0] = resize(&plan, site->inputs[0]);
}

const kiln_operator kiln_resize_operators[] = {
    {"Resize", 1, 4, lower_resize,
     .limits = "Where a scale gives a fractional length, `align_corners` aligns to the whole one before opset 19 and "
               "in files that PyTorch wrote, and otherwise to the fractional one."},
    {"Upsample", 1, 2, lower_upsample},
    {0},
};
