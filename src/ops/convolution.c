/* Convolution and its relatives. */
#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/sample.h"
#include "ops/sliding.h"

static kiln_sliding read_kernel(kiln_site *site, kiln_value *x, kiln_value *weights) {
  int rank = kiln_spatial_rank(x);
  kiln_expect_rank(weights, rank + 2, "'W'");
  int64_t taps[KILN_MAX_SPATIAL];
  for (int i = 0; i < rank; i++) taps[i] = kiln_need_constant(site, kiln_dim(weights, i + 2));
  kiln_sliding sliding = kiln_sliding_read(site, rank, taps);
  sliding.window.groups = (int)kiln_attribute_count(site, "group", 1, 1);
  return sliding;
}

kiln_sliding kiln_place_kernel(kiln_site *site, kiln_value *x, kiln_value *weights) {
  kiln_sliding sliding = read_kernel(site, x, weights);
  int groups = sliding.window.groups;
  kiln_require_equal(site->graph, kiln_dim(x, 1), kiln_size_times(kiln_dim(weights, 1), groups),
                     "the input's channels must match those that the weights take");
  kiln_exact_quotient(site->graph, kiln_dim(weights, 0), kiln_size_of(groups),
                      "the output channels must be a multiple of the groups");
  kiln_sliding_place(site->graph, &sliding, x->shape.dims + 2, false);
  return sliding;
}

kiln_value *kiln_add_channel_bias(kiln_value *x, kiln_value *bias) {
  if (!bias) return x;
  kiln_expect_rank(bias, 1, "'B'");
  kiln_require_equal(x->graph, kiln_dim(bias, 0), kiln_dim(x, 1), "the bias's length must match the output channels");
  return kiln_add(x, kiln_place_at(bias, 1, kiln_rank(x)));
}

static void lower_conv(kiln_site *site) {
  kiln_value *x = kiln_expect_float(site->inputs[0], "'X'"), *weights = site->inputs[1];
  kiln_sliding sliding = kiln_place_kernel(site, x, weights);
  site->outputs[0] = kiln_add_channel_bias(kiln_conv(x, weights, sliding.window, sliding.extent), site->inputs[2]);
}

/* ---- ConvTranspose */

/* Reads output_shape, which some exporters write with batch and channels in front. */
static bool read_output_shape(const kiln_site *site, int rank, int64_t *out_lengths) {
  const kiln_attribute *attribute = kiln_attribute_find(site, "output_shape", KILN_ATTRIBUTE_INTS);
  int skipped = attribute && attribute->ints.count == rank + 2 ? 2 : 0;
  int64_t lengths[KILN_MAX_SPATIAL + 2];
  bool given = kiln_attribute_counts(site, "output_shape", skipped + rank, 0, lengths);
  for (int i = 0; i < rank; i++) out_lengths[i] = lengths[skipped + i];
  return given;
}

/* Sets the extent to the result's, and the padding to what is cropped from its start. */
static void place_transposed(kiln_site *site, kiln_sliding *sliding, const kiln_size *lengths) {
  kiln_window *window = &sliding->window;
  int64_t extra[KILN_MAX_SPATIAL], wanted[KILN_MAX_SPATIAL];
  kiln_attribute_counts(site, "output_padding", sliding->rank, 0, extra);
  bool has_shape = read_output_shape(site, sliding->rank, wanted);
  bool same = sliding->auto_pad == KILN_PAD_SAME_UPPER || sliding->auto_pad == KILN_PAD_SAME_LOWER;

  for (int i = 0; i < sliding->rank; i++) {
    kiln_size spread = kiln_size_times(lengths[i], window->stride[i]);
    kiln_size full = kiln_size_plus(spread, kiln_window_span(window, i) - window->stride[i] + extra[i]);
    if (has_shape || same) {
      sliding->extent[i] = has_shape ? kiln_size_of(wanted[i]) : spread;
      kiln_size cropped = kiln_size_max(kiln_size_sub(full, sliding->extent[i]), kiln_size_of(0));
      cropped = kiln_size_plus(cropped, sliding->auto_pad != KILN_PAD_SAME_UPPER);
      window->pad[i] = kiln_size_div(cropped, kiln_size_of(2));
    } else {
      kiln_size cropped = kiln_size_add(window->pad[i], sliding->end_pad[i]);
      kiln_expect_at_most(site->graph, cropped, full, "the pads must be no longer than the output that they crop");
      sliding->extent[i] = kiln_size_sub(full, cropped);
    }
  }
}

/* A convolution of the input, spread out by the strides, with the kernel mirrored and its channels exchanged. */
static void lower_conv_transpose(kiln_site *site) {
  kiln_value *x = site->inputs[0], *weights = site->inputs[1];
  kiln_expect_float(x, "'X'");
  kiln_sliding sliding = read_kernel(site, x, weights);
  place_transposed(site, &sliding, x->shape.dims + 2);

  kiln_size groups = kiln_size_of(sliding.window.groups);
  kiln_require_equal(site->graph, kiln_dim(x, 1), kiln_dim(weights, 0),
                     "the input's channels must match those that the weights take");
  kiln_size per_group = kiln_exact_quotient(site->graph, kiln_dim(weights, 0), groups,
                                            "the input's channels must be a multiple of the groups");
  weights = kiln_merge_axes(kiln_swap_axes(kiln_split_axis(weights, 0, groups, per_group), 1, 2), 0, 2);

  kiln_window window = sliding.window;
  for (int i = 0; i < sliding.rank; i++) {
    weights = kiln_reverse(weights, i + 2);
    window.spread[i] = window.stride[i];
    window.stride[i] = 1;
    window.pad[i] = kiln_size_sub(kiln_size_of(kiln_window_span(&window, i) - 1), window.pad[i]);
  }
  site->outputs[0] = kiln_add_channel_bias(kiln_conv(x, weights, window, sliding.extent), site->inputs[2]);
}

/* ---- DeformConv */

/* Checks [N, groups * taps * width, extent..], and gives [N, groups, width, taps, extent..]. */
static kiln_value *per_tap(kiln_value *x, const char *name, kiln_shape shape, const kiln_sliding *sliding) {
  kiln_shape flat = KILN_SHAPE(shape.dims[0], kiln_shape_product(&shape, 1, 4));
  for (int i = 0; i < sliding->rank; i++) {
    kiln_shape_push(&flat, sliding->extent[i]);
    kiln_shape_push(&shape, sliding->extent[i]);
  }
  return kiln_swap_axes(kiln_reshape(kiln_expect_shape(x, name, flat), shape), 2, 3);
}

/* Where the taps lie along one axis before they are moved, as [taps, extent..]. */
static kiln_value *regular_positions(kiln_graph *graph, const kiln_sliding *sliding, int axis) {
  kiln_shape kernel = kiln_shape_of(sliding->rank, sliding->window.taps);
  kiln_value *offsets = kiln_place_at(kiln_window_offsets(graph, sliding, axis), axis, sliding->rank);
  offsets = kiln_merge_axes(kiln_broadcast(offsets, &kernel), 0, sliding->rank);
  kiln_value *starts = kiln_window_starts(graph, sliding, axis);
  return kiln_add(kiln_place_at(offsets, 0, sliding->rank + 1), kiln_place_at(starts, axis + 1, sliding->rank + 1));
}

/* Samples every tap into a channel of its own, and mixes those with a pointwise convolution. */
static void lower_deform_conv(kiln_site *site) {
  kiln_value *x = site->inputs[0], *weights = site->inputs[1], *mask = site->inputs[4];
  kiln_expect_float(x, "'X'");
  kiln_expect_float(site->inputs[2], "'offset'");
  kiln_sliding sliding = kiln_place_kernel(site, x, weights);
  int rank = sliding.rank;
  kiln_size batch = kiln_dim(x, 0), tap_count = kiln_shape_product(&weights->shape, 2, rank + 2);
  kiln_size groups = kiln_size_of(kiln_attribute_count(site, "offset_group", 1, 1));
  kiln_size per_group = kiln_exact_quotient(site->graph, kiln_dim(x, 1), groups,
                                            "the input's channels must be a multiple of the offset groups");

  kiln_value *offsets = kiln_widen(site->inputs[2]);
  offsets = per_tap(offsets, "offset", KILN_SHAPE(batch, groups, tap_count, kiln_size_of(rank)), &sliding);
  kiln_taps taps[KILN_MAX_SPATIAL];
  for (int i = 0; i < rank; i++) {
    kiln_value *regular = kiln_cast(regular_positions(site->graph, &sliding, i), offsets->dtype);
    taps[i] = kiln_taps_linear(kiln_add(regular, kiln_slice_at(offsets, 2, i)));
    kiln_taps_drop_outside(&taps[i], kiln_dim(x, i + 2));
  }
  kiln_value *image = kiln_insert_axis(kiln_split_axis(x, 1, groups, per_group), 3);
  kiln_value *columns = kiln_sample(image, kiln_axis_range(4, 4 + rank), taps, KILN_OP_ADD);
  if (mask) {
    mask = per_tap(mask, "mask", KILN_SHAPE(batch, groups, tap_count, kiln_size_of(1)), &sliding);
    columns = kiln_mul(columns, kiln_widen(mask));
  }

  kiln_window pointwise = kiln_window_default();
  pointwise.groups = sliding.window.groups;
  columns = kiln_merge_axes(kiln_cast(columns, x->dtype), 1, 4);
  weights = kiln_place_at(kiln_merge_axes(weights, 1, rank + 2), 0, rank + 2);
  site->outputs[0] = kiln_add_channel_bias(kiln_conv(columns, weights, pointwise, sliding.extent), site->inputs[3]);
}

/* ---- Col2Im */

/* Each pixel sums, over the taps, the one window that puts that tap on it, if there is one. */
static kiln_value *sum_blocks(kiln_value *blocks, const kiln_sliding *sliding, const kiln_size *image) {
  kiln_graph *graph = blocks->graph;
  int rank = sliding->rank, full_rank = kiln_rank(blocks);
  kiln_value *windows[KILN_MAX_SPATIAL], *covered = kiln_int(graph, KILN_BOOL, 1);
  for (int i = 0; i < rank; i++) {
    kiln_value *pixels = kiln_steps(graph, sliding->window.pad[i], kiln_size_of(1), image[i]);
    kiln_value *start = kiln_sub(kiln_place_at(pixels, rank + 2 + i, full_rank),
                                 kiln_place_at(kiln_window_offsets(graph, sliding, i), i, full_rank));
    kiln_value *stride = kiln_int(graph, KILN_INT64, sliding->window.stride[i]);
    windows[i] = kiln_div(start, stride);
    kiln_value *exists = kiln_equal(kiln_mul(windows[i], stride), start);
    covered = kiln_and(covered, kiln_and(exists, kiln_is_inside(windows[i], sliding->extent[i])));
  }
  kiln_value *terms = kiln_take_axes(blocks, kiln_axis_range(rank + 2, full_rank), windows);
  return kiln_reduce_leading(kiln_select(covered, terms, kiln_like(terms, 0)), KILN_SUM, rank);
}

static void lower_col2im(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_expect_rank(x, 3, "'input'");
  kiln_size_list image = kiln_need_sizes(site, site->inputs[1]);
  kiln_int_list block = kiln_need_ints(site, site->inputs[2]);
  int rank = image.count;
  if (block.count != rank) KILN_REJECT("'image_shape' has %d values, but 'block_shape' has %d", rank, block.count);
  if (rank < 1 || rank > KILN_MAX_SPATIAL) KILN_DECLINE("the image has %d axes; 1 to 3 are supported", rank);
  for (int i = 0; i < rank; i++)
    kiln_expect_not_negative(site->graph, image.at[i], "each entry of 'image_shape' must be at least zero");
  kiln_sliding sliding = kiln_sliding_read(site, rank, block.at);
  kiln_sliding_place(site->graph, &sliding, image.at, false);

  kiln_shape kernel = kiln_shape_of(rank, block.at);
  kiln_size channels = kiln_exact_quotient(site->graph, kiln_dim(x, 1), kiln_shape_count(&kernel),
                                           "the input's rows must be a multiple of the block's elements");
  kiln_shape shape = KILN_SHAPE(kiln_dim(x, 0), channels);
  for (int i = 0; i < rank; i++) kiln_shape_push(&shape, kernel.dims[i]);
  for (int i = 0; i < rank; i++) kiln_shape_push(&shape, sliding.extent[i]);
  kiln_require_equal(site->graph, kiln_dim(x, 2), kiln_shape_product(&shape, rank + 2, shape.rank),
                     "the input's columns must match the number of blocks in the image");
  kiln_value *blocks = kiln_reshape(x, shape);
  for (int i = 0; i < rank; i++) blocks = kiln_move_axis(blocks, i + 2, i);
  site->outputs[0] = sum_blocks(blocks, &sliding, image.at);
}

static const char spatial_limit[] = "1 to 3 spatial axes.";

const kiln_operator kiln_convolution_operators[] = {
    {"Col2Im", 3, 3, lower_col2im, .limits = spatial_limit},
    {"Conv", 2, 3, lower_conv, .limits = spatial_limit},
    {"ConvTranspose", 2, 3, lower_conv_transpose, .limits = spatial_limit},
    {"DeformConv", 3, 5, lower_deform_conv, .limits = spatial_limit},
    {0},
};
