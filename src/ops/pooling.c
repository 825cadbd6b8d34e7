/* Pooling and unpooling. */
#include <string.h>

#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/sliding.h"

static kiln_sliding place_pool(kiln_site *site, kiln_reduction how) {
  kiln_value *x = site->inputs[0];
  kiln_sliding sliding = kiln_sliding_read(site, kiln_spatial_rank(x), NULL);
  kiln_sliding_place(site->graph, &sliding, x->shape.dims + 2, kiln_attribute_flag(site, "ceil_mode", 0));
  sliding.window.how = how;
  return sliding;
}

/* ---- AveragePool */

/* How many taps of each window lie before `limit`. */
static kiln_value *taps_before(kiln_graph *graph, const kiln_sliding *sliding, int axis, kiln_size limit) {
  int64_t dilation = sliding->window.dilation[axis];
  kiln_value *room =
      kiln_sub(kiln_size_scalar(graph, kiln_size_plus(limit, dilation - 1)), kiln_window_starts(graph, sliding, axis));
  kiln_value *count = kiln_div(room, kiln_int(graph, KILN_INT64, dilation));
  return kiln_clamp(count, kiln_like(count, 0), kiln_int(graph, KILN_INT64, sliding->window.taps[axis]));
}

/* The divisor's factor for one axis: a scalar if all windows are whole, or else a vector. */
static kiln_value *counted_taps(kiln_site *site, const kiln_sliding *sliding, int axis) {
  kiln_size low = kiln_size_of(0), high = kiln_dim(site->inputs[0], axis + 2);
  bool whole = kiln_size_is(sliding->window.pad[axis], 0) && kiln_size_is(sliding->end_pad[axis], 0);
  if (kiln_attribute_flag(site, "count_include_pad", 0)) {
    low = kiln_size_sub(low, sliding->window.pad[axis]);
    high = kiln_size_add(high, sliding->end_pad[axis]);
    whole = true;
  }
  if (whole && !kiln_attribute_flag(site, "ceil_mode", 0))
    return kiln_int(site->graph, KILN_INT64, sliding->window.taps[axis]);
  kiln_value *count =
      kiln_sub(taps_before(site->graph, sliding, axis, high), taps_before(site->graph, sliding, axis, low));
  return kiln_place_at(kiln_max(count, kiln_like(count, 1)), axis, sliding->rank);
}

static void lower_average_pool(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_expect_float(x, "'X'");
  kiln_sliding sliding = place_pool(site, KILN_SUM);
  kiln_value *sum = kiln_pool(kiln_widen(x), sliding.window, sliding.extent);
  kiln_value *count = counted_taps(site, &sliding, 0);
  for (int axis = 1; axis < sliding.rank; axis++) count = kiln_mul(count, counted_taps(site, &sliding, axis));
  site->outputs[0] = kiln_cast(kiln_div(sum, kiln_cast(count, sum->dtype)), x->dtype);
}

/* ---- MaxPool and MaxUnpool */

/* The row-major position, within its channel, of the first element of each window that equals its maximum. */
static kiln_value *find_maxima(kiln_value *x, kiln_value *maxima, const kiln_sliding *sliding) {
  kiln_graph *graph = x->graph;
  int rank = sliding->rank, full_rank = 2 * rank + 2; /* [taps.., N, C, extent..] */
  kiln_value *positions[KILN_MAX_SPATIAL];
  kiln_value *flat = kiln_int(graph, KILN_INT64, 0), *inside = kiln_int(graph, KILN_BOOL, 1);
  for (int i = 0; i < rank; i++) {
    positions[i] = kiln_add(kiln_place_at(kiln_window_offsets(graph, sliding, i), i, full_rank),
                            kiln_place_at(kiln_window_starts(graph, sliding, i), rank + 2 + i, full_rank));
    inside = kiln_and(inside, kiln_is_inside(positions[i], kiln_dim(x, i + 2)));
    flat = kiln_add(kiln_mul(flat, kiln_size_scalar(graph, kiln_dim(x, i + 2))), positions[i]);
  }
  kiln_value *taps = kiln_take_axes(x, kiln_axis_range(2, rank + 2), positions);
  kiln_value *found = kiln_and(inside, kiln_or(kiln_equal(taps, maxima), kiln_is_nan(taps)));
  kiln_value *none = kiln_size_scalar(graph, kiln_shape_product(&x->shape, 2, rank + 2));
  return kiln_reduce_leading(kiln_select(found, flat, none), KILN_MINIMUM, rank);
}

static kiln_value *to_column_major(kiln_value *position, const kiln_shape *shape) {
  kiln_value *result = kiln_like(position, 0);
  for (int axis = shape->rank - 1; axis >= 2; axis--) {
    kiln_value *length = kiln_size_like(position, shape->dims[axis]);
    result = kiln_add(kiln_mul(result, length), kiln_binary(KILN_OP_REM, position, length));
    position = kiln_div(position, length);
  }
  return result;
}

static void lower_max_pool(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_sliding sliding = place_pool(site, KILN_MAXIMUM);
  site->outputs[0] = kiln_pool(x, sliding.window, sliding.extent);
  if (!kiln_wants_output(site, 1)) return;

  kiln_value *position = find_maxima(x, site->outputs[0], &sliding);
  if (kiln_attribute_flag(site, "storage_order", 0)) position = to_column_major(position, &x->shape);
  kiln_layout layout = kiln_layout_row_major(&x->shape);
  kiln_value *channel_starts = kiln_ramp(site->graph, &KILN_SHAPE(kiln_dim(x, 0), kiln_dim(x, 1)), &layout);
  site->outputs[1] = kiln_add(position, kiln_place_at(channel_starts, 0, kiln_rank(x)));
}

static kiln_shape unpooled_shape(kiln_site *site, kiln_value *x) {
  kiln_sliding sliding = kiln_sliding_read(site, kiln_spatial_rank(x), NULL);
  kiln_shape shape = x->shape;
  for (int i = 0; i < sliding.rank; i++) {
    kiln_size last = kiln_size_times(kiln_size_plus(kiln_dim(x, i + 2), -1), sliding.window.stride[i]);
    kiln_size full = kiln_size_plus(last, sliding.window.taps[i]);
    kiln_size pads = kiln_size_add(sliding.window.pad[i], sliding.end_pad[i]);
    kiln_expect_at_most(site->graph, pads, full, "the pads must be no longer than the output that they crop");
    shape.dims[i + 2] = kiln_size_sub(full, pads);
  }
  return shape;
}

static bool comes_from_max_pool(const kiln_value *indices) {
  return indices->origins && strcmp(indices->origins->node->op_type, "MaxPool") == 0;
}

/* A MaxPool's indices count within its input, whose shape is what output_shape restores. For other indices ONNX's
 * reference applies: they count within the shape that the attributes give, and output_shape pads that. */
static void lower_max_unpool(kiln_site *site) {
  kiln_value *x = site->inputs[0], *indices = kiln_expect_shape(site->inputs[1], "I", x->shape);
  kiln_expect_integer(indices, "'I'");
  kiln_shape counted = unpooled_shape(site, x);
  kiln_shape wanted = site->inputs[2] ? kiln_need_shape(site, site->inputs[2]) : counted;
  kiln_expect_entries(wanted.rank, counted.rank, "'output_shape'", "axis");
  if (comes_from_max_pool(site->inputs[1])) counted = wanted;

  kiln_value *zeros = kiln_filled(site->graph, x->dtype, counted, 0);
  kiln_value *positions = kiln_cast(indices, KILN_INT64);
  /* A negative position would only be skipped. One past the end fails the run. */
  positions = kiln_select(kiln_less(positions, kiln_like(positions, 0)),
                          kiln_size_scalar(site->graph, kiln_shape_count(&counted)), positions);
  kiln_value *y = kiln_scatter(zeros, positions, x, KILN_REPLACE);
  for (int axis = 0; axis < counted.rank; axis++) {
    kiln_expect_at_most(site->graph, counted.dims[axis], wanted.dims[axis],
                        "the unpooled size must not exceed the one in 'output_shape'");
    y = kiln_surround(y, axis, kiln_size_of(0), kiln_size_sub(wanted.dims[axis], counted.dims[axis]), kiln_like(y, 0));
  }
  site->outputs[0] = y;
}

/* ---- LpPool and the global pools */

static kiln_value *power(kiln_value *x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return kiln_mul(x, x);
  if (exponent == 0.5) return kiln_unary(KILN_OP_SQRT, x);
  return kiln_binary(KILN_OP_POW, x, kiln_like(x, exponent));
}

static kiln_axis_set spatial_axes(kiln_value *x) {
  kiln_expect_least_rank(x, 2, "'X'");
  return kiln_axis_range(2, kiln_rank(x));
}

enum { WINDOWED, GLOBAL };

static void lower_lp_pool(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_expect_float(x, "'X'");
  double p = (double)kiln_attribute_count(site, "p", 1, 2);
  kiln_value *sum = power(kiln_unary(KILN_OP_ABS, kiln_widen(x)), p);
  if (site->variant == GLOBAL) {
    sum = kiln_reduce(sum, KILN_SUM, spatial_axes(x));
  } else {
    kiln_sliding sliding = place_pool(site, KILN_SUM);
    sum = kiln_pool(sum, sliding.window, sliding.extent);
  }
  site->outputs[0] = kiln_cast(power(sum, 1 / p), x->dtype);
}

static void lower_global_average_pool(kiln_site *site) {
  kiln_expect_float(site->inputs[0], "'X'");
  site->outputs[0] = kiln_mean(site->inputs[0], spatial_axes(site->inputs[0]));
}

static void lower_global_max_pool(kiln_site *site) {
  site->outputs[0] = kiln_reduce(site->inputs[0], KILN_MAXIMUM, spatial_axes(site->inputs[0]));
}

static const char spatial_limit[] = "1 to 3 spatial axes.";

const kiln_operator kiln_pooling_operators[] = {
    {"AveragePool", 1, 1, lower_average_pool, .limits = spatial_limit},
    {"GlobalAveragePool", 1, 1, lower_global_average_pool},
    {"GlobalLpPool", 1, 1, lower_lp_pool, GLOBAL},
    {"GlobalMaxPool", 1, 1, lower_global_max_pool},
    {"LpPool", 1, 1, lower_lp_pool, WINDOWED, .limits = spatial_limit},
    {"MaxPool", 1, 1, lower_max_pool, .limits = spatial_limit},
    {"MaxUnpool", 2, 3, lower_max_unpool,
     .limits = "1 to 3 spatial axes. Indices count within `output_shape` only if they come straight from a MaxPool."},
    {0},
};
