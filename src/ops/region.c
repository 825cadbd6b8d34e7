/* Pooling over regions of interest, and deformable attention: each region or query samples places of its own. */
#include <math.h>

#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/sample.h"

/* Both poolings work on [samples down, samples across, regions, channels, rows, columns]. */
enum { REGION_AXIS = 2, ROW_AXIS = 4, POOL_RANK = 6 };

static kiln_value *numbers_along(const kiln_value *like, kiln_size length, int axis) {
  return kiln_cast(kiln_iota_along(like->graph, length, axis, POOL_RANK), like->dtype);
}

static kiln_value *region_column(kiln_value *regions, int column) {
  return kiln_place_at(kiln_pick(regions, 1, column), REGION_AXIS, POOL_RANK);
}

/* The greatest of some whole numbers, and at least 1. It is read back. */
static kiln_size read_greatest(kiln_value *counts) {
  kiln_value *greatest = kiln_reduce(kiln_flatten(kiln_cast(counts, KILN_INT64)), KILN_MAXIMUM, kiln_axis_bit(0));
  return kiln_read(kiln_max(greatest, kiln_like(greatest, 1)), 1, INT32_MAX)[0];
}

/* ---- RoiAlign */

typedef struct {
  kiln_taps taps;
  kiln_value *count; /* of samples in each bin of a region */
  kiln_value *used;  /* whether a sample is one of those, since regions may differ in that */
} aligned_axis;

/* `axis` is 0 for rows and 1 for columns. */
static aligned_axis align_axis(kiln_site *site, kiln_value *regions, int axis) {
  bool half_pixel = kiln_attribute_find(site, "coordinate_transformation_mode", KILN_ATTRIBUTE_STRING)
                        ? !kiln_attribute_choice(site, "coordinate_transformation_mode",
                                                 KILN_CHOICES("half_pixel", "output_half_pixel"))
                        : site->opset >= 16;
  kiln_value *half = kiln_like(regions, 0.5), *one = kiln_like(regions, 1);
  if (half_pixel) regions = kiln_sub(regions, half);
  kiln_value *start = region_column(regions, 1 - axis), *extent = kiln_sub(region_column(regions, 3 - axis), start);
  if (!half_pixel) extent = kiln_max(extent, one);
  kiln_size bins = kiln_size_of(kiln_attribute_count(site, axis ? "output_width" : "output_height", 1, 1));
  kiln_value *bin = kiln_div(extent, kiln_size_like(extent, bins));

  int64_t ratio = KILN_MIN(kiln_attribute_int(site, "sampling_ratio", 0), KILN_MAX_SETTING);
  kiln_value *count = ratio > 0 ? kiln_like(bin, (double)ratio) : kiln_unary(KILN_OP_CEIL, bin);
  kiln_value *sample = numbers_along(bin, ratio > 0 ? kiln_size_of(ratio) : read_greatest(count), axis);
  aligned_axis result = {.count = kiln_max(count, one), .used = kiln_less(sample, count)};
  kiln_value *position = kiln_add(kiln_add(start, kiln_mul(numbers_along(bin, bins, ROW_AXIS + axis), bin)),
                                  kiln_div(kiln_mul(kiln_add(sample, half), bin), result.count));

  /* Within a pixel of the image a sample takes the border's value, and further out it is 0. */
  kiln_value *length = kiln_size_like(position, kiln_dim(site->inputs[0], 2 + axis)), *zero = kiln_like(position, 0);
  kiln_value *near = kiln_and(kiln_at_most(kiln_like(position, -1), position), kiln_at_most(position, length));
  result.taps = kiln_taps_linear(kiln_clamp(position, zero, kiln_sub(length, one)));
  for (int t = 0; t < result.taps.count; t++)
    result.taps.weight[t] = kiln_select(kiln_and(near, result.used), result.taps.weight[t], zero);
  return result;
}

static const kiln_axis_set image_axes = 1U << 0 | 1U << 2 | 1U << 3; /* all but the channels */

/* Looking the numbers up in a list of themselves makes one that is out of range fail the run. */
static kiln_taps image_taps(kiln_value *numbers, kiln_size batch) {
  numbers = kiln_gather(kiln_iota(numbers->graph, batch), 0, numbers, true);
  return kiln_taps_single(kiln_place_at(numbers, REGION_AXIS, POOL_RANK));
}

static void lower_roi_align(kiln_site *site) {
  kiln_value *x = kiln_expect_rank(kiln_expect_float(site->inputs[0], "'X'"), 4, "'X'");
  kiln_value *images = kiln_expect_rank(kiln_expect_integer(site->inputs[2], "'batch_indices'"), 1, "'batch_indices'");
  kiln_value *regions = kiln_widen(kiln_expect_float(site->inputs[1], "'rois'"));
  regions = kiln_expect_shape(regions, "rois", KILN_SHAPE(kiln_dim(images, 0), kiln_size_of(4)));
  regions = kiln_mul(regions, kiln_like(regions, kiln_attribute_float(site, "spatial_scale", 1)));

  aligned_axis rows = align_axis(site, regions, 0), columns = align_axis(site, regions, 1);
  kiln_taps taps[] = {image_taps(images, kiln_dim(x, 0)), rows.taps, columns.taps};
  kiln_value *y;
  if (kiln_attribute_choice(site, "mode", KILN_CHOICES("avg", "max"))) {
    y = kiln_sample(x, image_axes, taps, KILN_OP_MAX);
    kiln_value *unused = kiln_like(y, -INFINITY);
    y = kiln_reduce_leading(kiln_select(kiln_and(rows.used, columns.used), y, unused), KILN_MAXIMUM, 2);
    y = kiln_select(kiln_equal(y, unused), kiln_like(y, 0), y);
  } else {
    y = kiln_sample(x, image_axes, taps, KILN_OP_ADD);
    y = kiln_reduce_leading(kiln_div(y, kiln_cast(kiln_mul(rows.count, columns.count), y->dtype)), KILN_SUM, 2);
  }
  site->outputs[0] = kiln_cast(y, x->dtype);
}

/* ---- MaxRoiPool */

static kiln_value *round_half_away(kiln_value *x) {
  kiln_value *size = kiln_unary(KILN_OP_FLOOR, kiln_add(kiln_unary(KILN_OP_ABS, x), kiln_like(x, 0.5)));
  return kiln_mul(size, kiln_unary(KILN_OP_SIGN, x));
}

/* The pixels of each bin along one axis. Those past a bin's end are taken out of `*used`. */
static kiln_taps bin_pixels(kiln_value *corners, int axis, int64_t bins, kiln_size length, kiln_value **used) {
  kiln_value *zero = kiln_like(corners, 0), *one = kiln_like(corners, 1), *limit = kiln_size_like(corners, length);
  kiln_value *start = region_column(corners, 2 - axis);
  kiln_value *extent = kiln_max(kiln_add(kiln_sub(region_column(corners, 4 - axis), start), one), one);
  kiln_value *bin = kiln_div(extent, kiln_like(extent, (double)bins));
  kiln_value *number = numbers_along(bin, kiln_size_of(bins), ROW_AXIS + axis);
  kiln_value *first = kiln_clamp(kiln_add(kiln_unary(KILN_OP_FLOOR, kiln_mul(number, bin)), start), zero, limit);
  kiln_value *end = kiln_unary(KILN_OP_CEIL, kiln_mul(kiln_add(number, one), bin));
  end = kiln_clamp(kiln_add(end, start), zero, limit);
  kiln_value *pixel = kiln_add(first, numbers_along(bin, read_greatest(kiln_sub(end, first)), axis));
  *used = kiln_and(*used, kiln_less(pixel, end));
  return kiln_taps_single(pixel);
}

static void lower_max_roi_pool(kiln_site *site) {
  kiln_value *x = kiln_expect_rank(kiln_expect_float(site->inputs[0], "'X'"), 4, "'X'");
  kiln_value *regions = kiln_widen(kiln_expect_rank(kiln_expect_float(site->inputs[1], "'rois'"), 2, "'rois'"));
  regions = kiln_expect_shape(regions, "rois", KILN_SHAPE(kiln_dim(regions, 0), kiln_size_of(5)));
  int64_t bins[2];
  if (!kiln_attribute_counts(site, "pooled_shape", 2, 1, bins))
    KILN_REJECT("attribute 'pooled_shape' is missing; give a height and a width");

  kiln_value *scale = kiln_like(regions, kiln_attribute_float(site, "spatial_scale", 1));
  kiln_value *corners = round_half_away(kiln_mul(regions, scale)), *used = kiln_int(site->graph, KILN_BOOL, 1);
  kiln_taps taps[3] = {image_taps(kiln_cast(kiln_pick(regions, 1, 0), KILN_INT64), kiln_dim(x, 0))};
  for (int axis = 0; axis < 2; axis++)
    taps[axis + 1] = bin_pixels(corners, axis, bins[axis], kiln_dim(x, axis + 2), &used);
  kiln_value *y = kiln_select(used, kiln_sample(x, image_axes, taps, KILN_OP_MAX), kiln_like(x, -INFINITY));
  kiln_value *any = kiln_pick(kiln_pick(used, 0, 0), 0, 0);
  site->outputs[0] = kiln_select(any, kiln_reduce_leading(y, KILN_MAXIMUM, 2), kiln_like(x, 0));
}

/* ---- Multi-scale deformable attention, on [levels, points, batch, queries, heads, channels] */

static kiln_value *samples_first(kiln_value *x) {
  return kiln_insert_axis(kiln_transpose(kiln_widen(x), KILN_AXES(3, 4, 0, 1, 2)), 5);
}

static kiln_value *per_level(kiln_value *x, const char *what) {
  return kiln_place_at(kiln_cast(kiln_expect_integer(x, what), KILN_INT64), 0, 6);
}

/* As GridSample reads with zero padding and unaligned corners, but the axis's length is a value. */
static kiln_taps level_taps(kiln_value *location, kiln_value *length) {
  kiln_value *limit = kiln_cast(length, location->dtype), *zero = kiln_like(location, 0);
  kiln_taps taps = kiln_taps_linear(kiln_sub(kiln_mul(location, limit), kiln_like(location, 0.5)));
  for (int t = 0; t < taps.count; t++) {
    kiln_value *inside = kiln_and(kiln_at_most(zero, taps.index[t]), kiln_less(taps.index[t], limit));
    taps.weight[t] = kiln_select(inside, taps.weight[t], zero);
    taps.index[t] = kiln_cast(taps.index[t], KILN_INT64);
  }
  return taps;
}

static void lower_deformable_attention(kiln_site *site) {
  kiln_value *value = kiln_expect_rank(kiln_expect_float(site->inputs[0], "'value'"), 4, "'value'");
  kiln_value *weights = kiln_expect_float(site->inputs[4], "'attention_weights'");
  kiln_shape shape = kiln_expect_rank(weights, 5, "'attention_weights'")->shape;
  shape.dims[0] = kiln_dim(value, 0);
  shape.dims[2] = kiln_dim(value, 2);
  weights = samples_first(kiln_expect_shape(weights, "attention_weights", shape));
  kiln_size levels = shape.dims[3], two = kiln_size_of(2);
  kiln_shape_push(&shape, two);
  kiln_value *locations = kiln_expect_float(site->inputs[3], "'sampling_locations'");
  locations = kiln_expect_shape(locations, "sampling_locations", shape);
  kiln_value *sizes = kiln_expect_shape(site->inputs[1], "spatial_shapes", KILN_SHAPE(levels, two));
  kiln_value *starts = kiln_expect_shape(site->inputs[2], "level_start_index", KILN_SHAPE(levels));

  kiln_value *height = per_level(kiln_pick(sizes, 1, 0), "'spatial_shapes'");
  kiln_value *width = per_level(kiln_pick(sizes, 1, 1), "'spatial_shapes'");
  kiln_taps columns = level_taps(samples_first(kiln_pick(locations, 5, 0)), width);
  kiln_taps rows = level_taps(samples_first(kiln_pick(locations, 5, 1)), height);
  kiln_taps corners = {.count = 4};
  for (int t = 0; t < corners.count; t++) {
    kiln_value *row_start = kiln_add(per_level(starts, "'level_start_index'"), kiln_mul(rows.index[t / 2], width));
    corners.index[t] = kiln_add(row_start, columns.index[t % 2]);
    corners.weight[t] = kiln_mul(kiln_mul(rows.weight[t / 2], columns.weight[t % 2]), weights);
  }
  kiln_value *terms = kiln_sample(value, kiln_axis_bit(1), &corners, KILN_OP_ADD);
  site->outputs[0] = kiln_cast(kiln_reduce_leading(terms, KILN_SUM, 2), value->dtype);
}

const kiln_operator kiln_region_operators[] = {
    {"MaxRoiPool", 2, 2, lower_max_roi_pool, .waits = true},
    {"MultiscaleDeformableAttnPlugin_TRT", 5, 5, lower_deformable_attention, .domain = "*"},
    {"RoiAlign", 3, 3, lower_roi_align, .waits = true, .limits = "The host takes part only if `sampling_ratio` is 0."},
    {0},
};
