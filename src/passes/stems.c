/* The windows of an image with few channels are gathered one number at a time, and so once for each window that a
 * number lies in. Where that is slow, one map first packs the image into blocks, of a stride each way, with the padding
 * written out. A row of a window is then one aligned run of memory, which the convolution takes as its channels. */
#include "passes/rewrite.h"

enum { CHUNK_BYTES = 16, RUN_BYTES = 64, MOST_MAPS = 8, LEAST_OVERLAP = 4, LEAST_GATHERED = 8 << 20 };
enum { IMAGE, DOWN, ACROSS, ROW, COLUMN, CHANNEL, BLOCKED_RANK };

typedef struct {
  kiln_shape shape;       /* by the axes above */
  kiln_value *indices[3]; /* channel, row and column of the image */
} blocking;

static bool is_plain_map(const kiln_value *x, int depth) {
  if (x->primitive != KILN_MAP) return kiln_view_root(x)->primitive == KILN_INPUT || kiln_is_constant_data(x);
  bool plain = depth && x->uses == 1;
  for (int i = 0; i < x->input_count; i++) plain = plain && is_plain_map(x->inputs[i], depth - 1);
  return plain;
}

/* The maps that prepare an input, such as its quantization, move behind the gathering, so that they share a kernel. */
static kiln_value *gather(kiln_value *x, const blocking *b) {
  kiln_scalar number;
  if (kiln_is_uniform(x, &number)) return kiln_scalar_value(x->graph, x->dtype, number);
  if (x->primitive == KILN_MAP && x->tier == KILN_PER_RUN && is_plain_map(x, MOST_MAPS)) {
    kiln_value *operands[3];
    for (int i = 0; i < x->input_count; i++) operands[i] = gather(x->inputs[i], b);
    return kiln_map_like(x, operands);
  }
  x = kiln_unsqueeze(kiln_move_axis(x, 0, 3), kiln_axis_range(4, 3 + BLOCKED_RANK));
  return kiln_take(x, 3, b->indices, false);
}

static kiln_value *positions(kiln_graph *graph, const kiln_shape *shape, int outer, int inner, kiln_size pad) {
  kiln_layout ramp = {kiln_size_times(pad, -1)};
  kiln_shape own = {BLOCKED_RANK};
  for (int i = 0; i < BLOCKED_RANK; i++) own.dims[i] = i == outer || i == inner ? shape->dims[i] : kiln_size_of(1);
  ramp.strides[outer] = shape->dims[inner];
  ramp.strides[inner] = kiln_size_of(1);
  return kiln_ramp(graph, &own, &ramp);
}

/* From [images, channels, height, width] to [images, blocks down, all that lies in a row of blocks]. */
static kiln_value *in_blocks(kiln_value *x, kiln_shape shape, const kiln_size *pad) {
  kiln_graph *graph = x->graph;
  shape.dims[IMAGE] = kiln_dim(x, 0);
  blocking b = {shape,
                {kiln_iota_along(graph, shape.dims[CHANNEL], CHANNEL, BLOCKED_RANK),
                 positions(graph, &shape, DOWN, ROW, pad[0]), positions(graph, &shape, ACROSS, COLUMN, pad[1])}};
  kiln_value *blocks = kiln_broadcast(gather(x, &b), &shape);
  for (int i = 0; i < 3; i++) {
    kiln_value *inside = kiln_and(kiln_at_most(kiln_like(b.indices[i], 0), b.indices[i]),
                                  kiln_less(b.indices[i], kiln_size_scalar(graph, kiln_dim(x, 1 + i))));
    blocks = kiln_select(inside, blocks, kiln_like(blocks, 0));
  }
  return kiln_reshape(
      blocks, KILN_SHAPE(shape.dims[IMAGE], shape.dims[DOWN], kiln_shape_product(&shape, ACROSS, BLOCKED_RANK)));
}

/* [images, run, blocks down, windows across], where the windows lie `step` apart. */
static kiln_value *as_image(kiln_value *rows, int64_t run, kiln_size across, int64_t step) {
  kiln_view view = {{0, 2, 1, 2}, {kiln_size_of(1), kiln_size_of(1), kiln_size_of(1), kiln_size_of(step)}};
  return kiln_view_of(rows, &KILN_SHAPE(kiln_dim(rows, 0), kiln_size_of(run), kiln_dim(rows, 1), across), &view);
}

static bool is_stem(const kiln_value *conv) {
  const kiln_window *window = conv->as.window;
  const kiln_value *x = conv->inputs[0];
  if (conv->tier != KILN_PER_RUN || kiln_rank(conv) != 4 || !kiln_is_fusable_anchor(conv)) return false;
  bool plain = window->groups == 1 && conv->inputs[1]->tier == KILN_AT_BUILD;
  for (int i = 0; i < 2; i++)
    plain &= window->dilation[i] == 1 && window->spread[i] == 1 && window->stride[i] <= window->taps[i];
  return plain && kiln_size_is_constant(kiln_dim(x, 1)) && kiln_dim(x, 1).constant <= KILN_FEW_CHANNELS;
}

/* A quantized image takes a kernel of its own anyway. For one in 16 bits, that has to pay. */
static bool gains_in_16_bits(const kiln_value *conv, const kiln_pass_options *options) {
  const kiln_window *window = conv->as.window;
  int64_t taps = window->taps[0] * window->taps[1];
  kiln_dtype asked = conv->pin ? conv->pin->precision : kiln_half_of(options->precision);
  if (!options->gpu || !kiln_is_half(asked ? asked : conv->dtype) ||
      taps < LEAST_OVERLAP * window->stride[0] * window->stride[1] || conv->graph->parent || !options->usual_symbols)
    return false;
  kiln_arena *scratch = kiln_arena_create(conv->graph->arena);
  kiln_size pixels = kiln_size_mul(kiln_dim(conv, 0), kiln_shape_product(&conv->shape, 2, 4));
  int64_t count = kiln_size_value(pixels, kiln_evaluate_sizes(scratch, conv->graph->sizes, options->usual_symbols));
  kiln_arena_destroy(scratch);
  return count >= LEAST_GATHERED / (taps * kiln_dim(conv->inputs[0], 1).constant);
}

static kiln_value *pack_stem(kiln_value *conv, const kiln_pass_options *options) {
  if (!is_stem(conv) || !(kiln_is_quantized_product(conv) || gains_in_16_bits(conv, options))) return NULL;
  const kiln_window *window = conv->as.window;
  int64_t bytes = kiln_is_quantized_product(conv) ? 1 : 2, pixels = window->stride[0] * window->stride[1];
  int64_t channels = kiln_dim(conv->inputs[0], 1).constant;
  while (pixels * channels * bytes % CHUNK_BYTES) channels++;
  int64_t block = pixels * channels, down = kiln_ceil_div(window->taps[0], window->stride[0]),
          across = kiln_ceil_div(window->taps[1], window->stride[1]);
  while (across > 1 && across * block * bytes % RUN_BYTES) across++;

  kiln_shape filter =
                 KILN_SHAPE(kiln_size_of(0), kiln_size_of(down), kiln_size_of(across), kiln_size_of(window->stride[0]),
                            kiln_size_of(window->stride[1]), kiln_size_of(channels)),
             image = filter;
  image.dims[DOWN] = kiln_size_plus(kiln_dim(conv, 2), down - 1);
  image.dims[ACROSS] = kiln_size_plus(kiln_dim(conv, 3), across - 1);
  kiln_value *x = as_image(in_blocks(conv->inputs[0], image, window->pad), across * block, kiln_dim(conv, 3), block);
  kiln_value *weights =
      as_image(in_blocks(conv->inputs[1], filter, (kiln_size[2]){0}), across * block, kiln_size_of(1), block);
  conv->graph->pin = conv->pin;
  kiln_value *packed = kiln_conv_into(conv->dtype, x, weights, kiln_window_default(), conv->shape.dims + 2);
  conv->graph->pin = NULL;
  return packed;
}

const kiln_rule kiln_stem_rules[] = {{"pack-stem", KILN_CONV, pack_stem}, {0}};
