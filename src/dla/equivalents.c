/* Rules that spell what DLA lacks in layers that it has. Each is exact, apart from rounding. */
#include <math.h>

#include "dla/draft.h"
#include "dla/limits.h"

static const char *input_of(const kiln_draft_pass *p) { return kiln_operand(p->node, 0); }
static const kiln_port *type_of(const kiln_draft_pass *p, const char *tensor) { return kiln_draft_port(p->d, tensor); }

/* The node's first input, if that is a batch of images. */
static const kiln_port *image_of(const kiln_draft_pass *p) {
  const kiln_port *x = type_of(p, input_of(p));
  return x->rank == 4 ? x : NULL;
}

static kiln_node *copy_without(kiln_draft_pass *p, const kiln_node *node, const char *attribute) {
  kiln_node *copy = kiln_compose_copy(&p->c, node);
  kiln_draft_set_string(p, copy, attribute, NULL);
  return copy;
}

static const char *with_window(kiln_draft_pass *p, kiln_node *node, const int64_t *taps, const int64_t *strides) {
  kiln_compose_ints(&p->c, node, "kernel_shape", 2, taps);
  if (strides) kiln_compose_ints(&p->c, node, "strides", 2, strides);
  return node->outputs.at[0];
}

/* ---- Folding into convolutions and pools */

static bool fold_batch_norm(kiln_draft_pass *p) {
  const kiln_draft *d = p->d;
  const kiln_node *norm = p->node, *conv = kiln_draft_producer(d, input_of(p));
  if (!kiln_node_is(conv, "Conv") || !kiln_draft_is_private(d, input_of(p)) || norm->outputs.count > 1) return false;
  for (int i = 1; i < 5; i++)
    if (kiln_draft_is_activation(d, kiln_operand(conv, i)) || kiln_draft_is_activation(d, norm->inputs.at[i]))
      return false;
  const kiln_port *shape = type_of(p, conv->inputs.at[1]);
  kiln_float_list weights = kiln_draft_numbers(d, shape->name), bias = kiln_draft_numbers(d, kiln_operand(conv, 2)),
                  gain = kiln_draft_numbers(d, norm->inputs.at[1]), shift = kiln_draft_numbers(d, norm->inputs.at[2]),
                  mean = kiln_draft_numbers(d, norm->inputs.at[3]),
                  variance = kiln_draft_numbers(d, norm->inputs.at[4]);
  if (gain.count != shape->dims[0] || kiln_node_int(norm, "training_mode", 0)) return false;
  for (int c = 0; c < gain.count; c++) {
    gain.at[c] /= sqrt(variance.at[c] + kiln_node_float(norm, "epsilon", 1e-5F));
    shift.at[c] += ((bias.count ? bias.at[c] : 0) - mean.at[c]) * gain.at[c];
  }
  for (int i = 0; i < weights.count; i++) weights.at[i] *= gain.at[i / (weights.count / gain.count)];
  p->heir = conv;
  const char *new_weights = kiln_draft_weight(p, 0, shape->rank, shape->dims, weights.at);
  const char *new_bias = kiln_draft_weight(p, 0, 1, shape->dims, shift.at);
  KILN_ADD(p, "Conv", NULL, conv->inputs.at[0], new_weights, new_bias)->attributes = conv->attributes;
  return kiln_draft_note(p, norm, "is folded into the convolution before it");
}

/* Top, left, bottom and right, if the node pads just those with zeros. */
static bool read_zero_padding(const kiln_draft *d, const kiln_node *pad, int64_t *out_pads) {
  if (!kiln_node_is(pad, "Pad") || strcmp(kiln_node_string(pad, "mode", "constant"), "constant") != 0) return false;
  const kiln_attribute *attribute = kiln_node_attribute(pad, "pads");
  kiln_float_list given = kiln_draft_numbers(d, kiln_operand(pad, 1)),
                  fill = kiln_draft_numbers(d, kiln_operand(pad, 2));
  if ((attribute ? attribute->ints.count : given.count) != 8 || *kiln_operand(pad, 3) ||
      kiln_draft_is_activation(d, kiln_operand(pad, 2)) ||
      (fill.count ? fill.at[0] : kiln_node_float(pad, "value", 0)) != 0)
    return false;
  for (int i = 0; i < 8; i++) {
    int64_t amount = attribute ? attribute->ints.at[i] : (int64_t)given.at[i];
    if (amount < 0 || (amount && i % 4 < 2)) return false;
    if (i % 4 >= 2) out_pads[i / 4 * 2 + i % 2] = amount;
  }
  return true;
}

static bool fold_pad(kiln_draft_pass *p) {
  const kiln_node *node = p->node, *pad = kiln_draft_producer(p->d, input_of(p));
  int64_t pads[4];
  if (!kiln_node_among(node, "Conv AveragePool MaxPool") || !image_of(p) || !read_zero_padding(p->d, pad, pads) ||
      kiln_node_int(node, "ceil_mode", 0) || node->outputs.count > 1)
    return false;
  /* A maximum ignores its padding, which is the same as zeros only if nothing is negative. */
  if (kiln_node_is(node, "MaxPool") && !kiln_node_is(kiln_draft_producer(p->d, pad->inputs.at[0]), "Relu"))
    return false;
  bool averages = kiln_node_is(node, "AveragePool");
  kiln_sliding old = kiln_draft_window(p->d, node);
  for (int i = 0; i < 4; i++) {
    int64_t own = (i < 2 ? old.window.pad : old.end_pad)[i % 2].constant;
    pads[i] += own;
    if (pads[i] >= old.window.taps[i % 2] || (averages && own && !kiln_node_int(node, "count_include_pad", 0)))
      return false;
  }
  kiln_node *copy = copy_without(p, node, "pads");
  kiln_draft_set_string(p, copy, "auto_pad", NULL);
  kiln_draft_set_string(p, copy, "count_include_pad", NULL);
  copy->inputs.at[0] = pad->inputs.at[0];
  kiln_compose_ints(&p->c, copy, "pads", 4, pads);
  if (averages) kiln_compose_int(&p->c, copy, "count_include_pad", 1);
  return kiln_draft_note(p, pad, "is folded into the layer after it");
}

/* ---- Windows that are too large */

static bool averages_images(const kiln_draft_pass *p) {
  if (!kiln_node_among(p->node, "GlobalAveragePool ReduceMean AveragePool") || !image_of(p)) return false;
  const kiln_port *x = image_of(p);
  if (kiln_node_is(p->node, "AveragePool")) {
    kiln_sliding whole = kiln_draft_window(p->d, p->node);
    const kiln_port *y = type_of(p, p->node->outputs.at[0]);
    for (int i = 0; i < 2; i++)
      if (whole.window.taps[i] != x->dims[2 + i] || whole.window.pad[i].constant || y->dims[2 + i] != 1) return false;
    return KILN_MAX(x->dims[2], x->dims[3]) > KILN_DLA_POOL_WINDOW;
  }
  const kiln_attribute *attribute = kiln_node_attribute(p->node, "axes");
  kiln_float_list axes = kiln_draft_numbers(p->d, kiln_operand(p->node, 1));
  kiln_axis_set set = 0;
  KILN_EACH(axis, axes) set |= kiln_axis_bit(kiln_axis((int64_t)*axis, 4));
  for (int i = 0; attribute && i < attribute->ints.count; i++)
    set |= kiln_axis_bit(kiln_axis(attribute->ints.at[i], 4));
  return kiln_node_is(p->node, "GlobalAveragePool") || set == kiln_axis_range(2, 4);
}

static int64_t largest_pool_factor(int64_t length) {
  int64_t factor = KILN_DLA_POOL_WINDOW;
  while (length % factor) factor--;
  return factor;
}

/* Pools divide the image while they can. A prime that is too large for them is left to a depthwise convolution. */
static bool split_average(kiln_draft_pass *p) {
  if (!averages_images(p)) return false;
  const kiln_port *x = image_of(p);
  if (x->dims[1] < 1 || x->dims[2] < 1 || x->dims[3] < 1) return false;
  int64_t left[2] = {x->dims[2], x->dims[3]};
  for (int i = 0; i < 2; i++)
    while (largest_pool_factor(left[i]) > 1) left[i] /= largest_pool_factor(left[i]);
  if (KILN_MAX(left[0], left[1]) > KILN_DLA_KERNEL) return false;

  bool flat = type_of(p, p->node->outputs.at[0])->rank != 4, convolves = left[0] * left[1] > 1;
  const char *y = input_of(p), *last = flat ? "pooled" : NULL;
  int64_t sizes[2] = {x->dims[2] / left[0], x->dims[3] / left[1]};
  for (bool more = !convolves || sizes[0] * sizes[1] > 1; more;) {
    int64_t taps[2] = {largest_pool_factor(sizes[0]), largest_pool_factor(sizes[1])};
    more = (sizes[0] /= taps[0]) * (sizes[1] /= taps[1]) > 1;
    y = with_window(p, KILN_ADD(p, "AveragePool", more || convolves ? "part" : last, y), taps, taps);
  }
  if (convolves) {
    int64_t count = x->dims[1] * left[0] * left[1];
    double *shares = KILN_NEW(p->d->index, double, count);
    for (int64_t i = 0; i < count; i++) shares[i] = 1 / (double)(left[0] * left[1]);
    const char *weights = kiln_draft_weight(p, 0, 4, (int64_t[]){x->dims[1], 1, left[0], left[1]}, shares);
    kiln_node *conv = KILN_ADD(p, "Conv", last, y, weights);
    kiln_compose_int(&p->c, conv, "group", x->dims[1]);
    y = with_window(p, conv, left, NULL);
  }
  if (flat) kiln_draft_reshape(p, y);
  return kiln_draft_note(p, p->node, convolves ? "becomes a depthwise convolution" : "becomes pools of at most 8x8");
}

/* With a stride of 1, a maximum of maxima covers the sum of their reaches. */
static bool split_maximum(kiln_draft_pass *p) {
  if (!image_of(p) || p->node->outputs.count > 1) return false;
  kiln_sliding whole = kiln_draft_window(p->d, p->node);
  int64_t reach[2];
  for (int i = 0; i < 2; i++) {
    reach[i] = whole.window.pad[i].constant;
    if (whole.window.taps[i] != 2 * reach[i] + 1 || whole.end_pad[i].constant != reach[i] ||
        whole.window.stride[i] * whole.window.dilation[i] != 1 || reach[i] > KILN_DLA_KERNEL)
      return false;
  }
  enum { MOST_REACH = (KILN_DLA_POOL_WINDOW - 1) / 2 };
  if (KILN_MAX(reach[0], reach[1]) <= MOST_REACH) return false;
  for (const char *y = input_of(p); reach[0] || reach[1];) {
    int64_t h = KILN_MIN(reach[0], MOST_REACH), w = KILN_MIN(reach[1], MOST_REACH);
    bool more = (reach[0] -= h) + (reach[1] -= w) > 0;
    kiln_node *pool = KILN_ADD(p, "MaxPool", more ? "part" : NULL, y);
    kiln_compose_ints(&p->c, pool, "pads", 4, (int64_t[]){h, w, h, w});
    y = with_window(p, pool, (int64_t[]){2 * h + 1, 2 * w + 1}, NULL);
  }
  return kiln_draft_note(p, p->node, "becomes pools of at most 8x8");
}

/* ---- Moving pixels */

static bool crop_deconvolution(kiln_draft_pass *p) {
  const kiln_attribute *pads = kiln_node_attribute(p->node, "pads"),
                       *extra = kiln_node_attribute(p->node, "output_padding");
  if (!image_of(p) || !pads || p->d->opset < 10 || kiln_node_attribute(p->node, "output_shape") ||
      strcmp(kiln_node_string(p->node, "auto_pad", "NOTSET"), "NOTSET") != 0)
    return false;
  const int64_t *at = pads->ints.at, *size = type_of(p, p->node->outputs.at[0])->dims + 2;
  if (!(at[0] | at[1] | at[2] | at[3]) || (extra && (extra->ints.at[0] > at[2] || extra->ints.at[1] > at[3])))
    return false;
  kiln_node *whole = copy_without(p, p->node, "pads");
  kiln_draft_set_string(p, whole, "output_padding", NULL);
  const char *y = whole->outputs.at[0] = kiln_compose_name(&p->c, p->node->name, "whole");
  kiln_draft_pass_scale(p, y);
  const char *starts = kiln_draft_integers(p, 2, at);
  const char *ends = kiln_draft_integers(p, 2, (int64_t[]){at[0] + size[0], at[1] + size[1]});
  kiln_node *slice = KILN_ADD(p, "Slice", NULL, y, starts, ends, kiln_draft_integers(p, 2, (int64_t[]){2, 3}));
  slice->name = slice->label = kiln_compose_name(&p->c, p->node->name, "crop");
  return kiln_draft_note(p, p->node, "loses its padding, and is cropped by a Slice");
}

/* Both are the same one-hot weights [deep channel, shallow channel, row, column], used in opposite directions. */
static bool shuffle_pixels(kiln_draft_pass *p) {
  bool spreads = kiln_node_is(p->node, "DepthToSpace");
  int64_t block = kiln_node_int(p->node, "blocksize", 1), area = block * block;
  int64_t deep = type_of(p, spreads ? input_of(p) : p->node->outputs.at[0])->dims[1], shallow = deep / area;
  if (deep < 1 || deep > 1024 || block > KILN_DLA_STRIDE) return false; /* The weights grow with the square. */
  bool by_channel = !strcmp(kiln_node_string(p->node, "mode", "DCR"), "CRD");
  double *ones = KILN_NEW(p->d->index, double, deep *deep);
  for (int64_t c = 0; c < shallow; c++)
    for (int64_t pixel = 0; pixel < area; pixel++)
      ones[((by_channel ? c * area + pixel : pixel * shallow + c) * shallow + c) * area + pixel] = 1;
  const char *weights = kiln_draft_weight(p, 0, 4, (int64_t[]){deep, shallow, block, block}, ones);
  const int64_t taps[] = {block, block};
  with_window(p, KILN_ADD(p, spreads ? "ConvTranspose" : "Conv", NULL, input_of(p), weights), taps, taps);
  return kiln_draft_note(p, p->node, spreads ? "becomes a deconvolution" : "becomes a convolution");
}

static bool resize_by_scales(kiln_draft_pass *p) {
  const kiln_port *x = image_of(p), *y = type_of(p, p->node->outputs.at[0]);
  if (!x || p->d->opset < 11 ||
      strcmp(kiln_node_string(p->node, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0)
    return false;
  bool has_sizes = kiln_draft_numbers(p->d, kiln_operand(p->node, 3)).count;
  bool of_pytorch = !strcmp(kiln_node_string(p->node, "coordinate_transformation_mode", ""), "pytorch_half_pixel");
  double scales[4];
  for (int i = 0; i < 4; i++) {
    if (x->dims[i] < 1 || y->dims[i] < 1 || y->dims[i] % x->dims[i]) return false;
    scales[i] = (double)y->dims[i] / (double)x->dims[i];
  }
  if (!has_sizes && !of_pytorch) return false;
  const char *factors = has_sizes ? kiln_draft_weight(p, KILN_FLOAT32, 1, &(int64_t){4}, scales) : NULL;
  kiln_node *copy = copy_without(p, p->node, has_sizes ? "axes" : "");
  if (of_pytorch) kiln_draft_set_string(p, copy, "coordinate_transformation_mode", "half_pixel");
  if (has_sizes) copy->inputs.at[2] = factors, copy->inputs.count = 3;
  return kiln_draft_note(p, p->node, has_sizes ? "takes scales instead of sizes" : "uses half_pixel");
}

/* ---- Arithmetic */

static const char *add_hard_sigmoid(kiln_draft_pass *p, double alpha, double beta, const char *suffix) {
  const char *scaled = KILN_RESULT_OF(p, "Mul", "scaled", input_of(p), kiln_draft_scalar(p, alpha));
  const char *shifted = KILN_RESULT_OF(p, "Add", "shifted", scaled, kiln_draft_scalar(p, beta));
  if (p->d->scales->entries.count) {
    /* Only what lies between 0 and 1 after the shift matters. */
    kiln_calibration_put(p->d->scales, scaled, (float)(fmax(fabs(beta), fabs(1 - beta)) / INT8_MAX));
    kiln_calibration_put(p->d->scales, shifted, 1.0F / INT8_MAX);
  }
  kiln_draft_note(p, p->node, "is spelled with a scale and a clipped ReLU");
  if (p->d->opset >= 11) {
    const char *zero = kiln_draft_scalar(p, 0);
    return KILN_RESULT_OF(p, "Clip", suffix, shifted, zero, kiln_draft_scalar(p, 1));
  }
  return KILN_RESULT_OF(p, "Min", suffix, KILN_RESULT_OF(p, "Relu", "floor", shifted), kiln_draft_scalar(p, 1));
}

static bool spell_clip(kiln_draft_pass *p) {
  double low, high;
  if (!kiln_draft_clip_bounds(p->d, p->node, &low, &high) || (low == 0 && high >= 1 && high <= KILN_DLA_CLIP))
    return false;
  const char *y = input_of(p), *suffix = isinf(high) ? NULL : "floor";
  if (low == 0) y = KILN_RESULT_OF(p, "Relu", suffix, y);
  else if (isinf(low)) y = KILN_RESULT_OF(p, "Identity", suffix, y);
  else y = KILN_RESULT_OF(p, "Max", suffix, y, kiln_draft_scalar(p, low));
  if (suffix) KILN_ADD(p, "Min", NULL, y, kiln_draft_scalar(p, high));
  return kiln_draft_note(p, p->node, "becomes a maximum and a minimum");
}

static bool multiply_by_reciprocal(kiln_draft_pass *p) {
  const kiln_port *divisor = type_of(p, p->node->inputs.at[1]);
  kiln_float_list numbers = kiln_draft_numbers(p->d, divisor->name);
  KILN_EACH(number, numbers) *number = 1 / *number;
  if (!numbers.count) return false;
  KILN_ADD(p, "Mul", NULL, input_of(p), kiln_draft_weight(p, 0, divisor->rank, divisor->dims, numbers.at));
  return kiln_draft_note(p, p->node, "becomes a product");
}

static bool raise_slope_rank(kiln_draft_pass *p) {
  const kiln_port *slope = type_of(p, p->node->inputs.at[1]);
  int rank = type_of(p, input_of(p))->rank, added = rank - slope->rank;
  if (added <= 0 || !kiln_draft_constant(p->d, slope->name)) return false;
  int64_t dims[KILN_MAX_RANK];
  for (int i = 0; i < rank; i++) dims[i] = i < added ? 1 : slope->dims[i - added];
  return KILN_ADD(p, "PRelu", NULL, input_of(p),
                  kiln_draft_weight(p, 0, rank, dims, kiln_draft_numbers(p->d, slope->name).at));
}

static bool chain_pairs(kiln_draft_pass *p) {
  const kiln_names *inputs = &p->node->inputs;
  const char *y = input_of(p), *type = kiln_node_is(p->node, "Sum") ? "Add" : p->node->op_type;
  for (int i = 1; i < inputs->count; i++)
    y = KILN_RESULT_OF(p, type, i + 1 < inputs->count ? "part" : NULL, y, inputs->at[i]);
  return kiln_draft_note(p, p->node, "becomes layers of two inputs each");
}

static bool is_square(const kiln_draft_pass *p) {
  kiln_float_list power = kiln_draft_numbers(p->d, p->node->inputs.at[1]);
  return power.count == 1 && power.at[0] == 2 &&
         type_of(p, p->node->inputs.at[1])->rank <= type_of(p, input_of(p))->rank;
}

static bool is_fixed_reshape(const kiln_draft_pass *p) {
  const kiln_port *y = type_of(p, p->node->outputs.at[0]);
  for (int i = 0; i < y->rank; i++)
    if (y->dims[i] < 1) return false;
  return kiln_node_among(p->node, "Flatten Squeeze Unsqueeze");
}

static bool respell(kiln_draft_pass *p) {
  const kiln_node *node = p->node;
  const char *x = input_of(p);
  if (!*x || !node->outputs.count || !*node->outputs.at[0] || !kiln_is_float(type_of(p, node->outputs.at[0])->dtype))
    return false;
  if (kiln_node_is(node, "BatchNormalization")) return fold_batch_norm(p);
  if (kiln_node_is(node, "MaxPool")) return split_maximum(p);
  if (kiln_node_is(node, "ConvTranspose")) return crop_deconvolution(p);
  if (kiln_node_among(node, "DepthToSpace SpaceToDepth")) return shuffle_pixels(p);
  if (kiln_node_is(node, "Resize")) return resize_by_scales(p);
  if (kiln_node_is(node, "Clip")) return spell_clip(p);
  if (kiln_node_is(node, "Div")) return multiply_by_reciprocal(p);
  if (kiln_node_is(node, "PRelu")) return raise_slope_rank(p);
  if (kiln_node_is(node, "Sum") || (kiln_node_among(node, "Max Min") && node->inputs.count > 2)) return chain_pairs(p);
  if (kiln_node_is(node, "HardSigmoid"))
    return add_hard_sigmoid(p, kiln_node_float(node, "alpha", 0.2F), kiln_node_float(node, "beta", 0.5F), NULL);
  if (kiln_node_is(node, "HardSwish")) return KILN_ADD(p, "Mul", NULL, x, add_hard_sigmoid(p, 1.0 / 6, 0.5, "gate"));
  if (is_fixed_reshape(p)) {
    kiln_draft_reshape(p, x);
    return true;
  }
  if (kiln_node_is(node, "Neg")) KILN_ADD(p, "Mul", NULL, x, kiln_draft_scalar(p, -1));
  else if (kiln_node_is(node, "Pow") && is_square(p)) KILN_ADD(p, "Mul", NULL, x, x);
  else return false;
  return kiln_draft_note(p, node, "becomes a product");
}

void kiln_dla_rewrite(kiln_draft *d) {
  static const kiln_draft_rule rules[] = {fold_pad, split_average, kiln_dla_lift_matrices, respell};
  for (int i = 0; i < KILN_COUNT(rules); i++) kiln_draft_apply(d, rules[i]);
  kiln_draft_drop_identities(d, NULL);
}
