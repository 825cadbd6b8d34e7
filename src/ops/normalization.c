/* Normalizations. Statistics are always computed in at least float32, whatever `stash_type` says. */
#include "ops/operands.h"

static kiln_value *float_input(const kiln_site *site, int least_rank) {
  return kiln_expect_least_rank(kiln_expect_float(site->inputs[0], "the input"), least_rank, "the input");
}

static double epsilon_of(const kiln_site *site) { return kiln_attribute_float(site, "epsilon", 1e-5F); }

static kiln_value *variance(kiln_value *x, kiln_value *mean, kiln_axis_set axes) {
  kiln_value *deviation = kiln_sub(x, mean);
  return kiln_mean(kiln_mul(deviation, deviation), axes);
}

static kiln_value *root_of_sum(kiln_value *x, double epsilon) {
  return kiln_unary(KILN_OP_SQRT, kiln_add(x, kiln_like(x, epsilon)));
}

/* ---- Over the last axes */

static kiln_axis_set trailing_axes(const kiln_site *site, const kiln_value *x) {
  return kiln_axis_range(kiln_axis_attribute(site, -1, kiln_rank(x)), kiln_rank(x));
}

static void lower_layer_norm(kiln_site *site) {
  kiln_value *x = float_input(site, 1), *scale = site->inputs[1], *bias = site->inputs[2];
  kiln_axis_set axes = trailing_axes(site, x);
  kiln_value *y = kiln_mul(kiln_norm(x, axes, true, epsilon_of(site)), kiln_broadcast(scale, &x->shape));
  site->outputs[0] = bias ? kiln_add(y, kiln_broadcast(bias, &x->shape)) : y;
  if (!kiln_wants_output(site, 1) && !kiln_wants_output(site, 2)) return;

  kiln_dtype stash = kiln_attribute_dtype(site, "stash_type", KILN_FLOAT32);
  kiln_value *wide = kiln_widen(x), *mean = kiln_mean(wide, axes);
  kiln_value *deviation = root_of_sum(variance(wide, mean, axes), epsilon_of(site));
  site->outputs[1] = kiln_cast(mean, stash);
  site->outputs[2] = kiln_cast(kiln_div(kiln_like(wide, 1), deviation), stash);
}

static void lower_rms_norm(kiln_site *site) {
  kiln_value *x = float_input(site, 1), *scale = kiln_expect_float(site->inputs[1], "the scale");
  kiln_value *y = kiln_norm(x, trailing_axes(site, x), false, epsilon_of(site));
  site->outputs[0] = kiln_mul(kiln_cast(y, scale->dtype), kiln_broadcast(scale, &x->shape));
}

/* ---- With parameters for each channel */

/* Input number `input`, which must have one element for each position along axis 1 of `x`, laid along that axis. */
static kiln_value *channel_parameter(const kiln_site *site, int input, const kiln_value *x) {
  const char *rule =
      kiln_sprintf(site->graph->arena, "'%s' must have one element for each channel", site->node->inputs.at[input]);
  kiln_expect_same_shape(site->inputs[input], &KILN_SHAPE(kiln_dim(x, 1)), rule);
  return kiln_place_at(site->inputs[input], 1, kiln_rank(x));
}

static kiln_value *scale_and_shift(const kiln_site *site, kiln_value *x) {
  return kiln_add(kiln_mul(x, channel_parameter(site, 1, x)), channel_parameter(site, 2, x));
}

static kiln_value *normalize_each_channel(const kiln_site *site, kiln_value *x) {
  return kiln_norm(x, kiln_axis_range(2, kiln_rank(x)), true, epsilon_of(site));
}

static void lower_instance_norm(kiln_site *site) {
  site->outputs[0] = scale_and_shift(site, normalize_each_channel(site, float_input(site, 3)));
}

/* Before opset 21 the scale and the bias are for each group. */
static void lower_group_norm(kiln_site *site) {
  kiln_value *x = float_input(site, 2);
  int64_t groups = kiln_attribute_get(site, "num_groups", KILN_ATTRIBUTE_INT)->ints.at[0];
  if (groups < 1) KILN_REJECT("'num_groups' is %" PRId64 "; it must be at least 1", groups);
  kiln_size members = kiln_exact_quotient(site->graph, kiln_dim(x, 1), kiln_size_of(groups),
                                          "the channels must be a multiple of 'num_groups'");
  kiln_shape grouped = KILN_SHAPE(kiln_dim(x, 0), kiln_size_of(groups), members);
  kiln_shape_append(&grouped, &x->shape, 2, kiln_rank(x));
  kiln_value *y = normalize_each_channel(site, kiln_reshape(x, grouped));
  site->outputs[0] = site->opset < 21 ? kiln_reshape(scale_and_shift(site, y), x->shape)
                                      : scale_and_shift(site, kiln_reshape(y, x->shape));
}

/* The input of BatchNormalization as [N, channels, ..]. With spatial=0, an option of opset 7, every element of a
 * sample is a channel, and the parameters are flattened to match. */
static kiln_value *batch_norm_input(kiln_site *site) {
  kiln_value *x = kiln_widen(float_input(site, 1));
  if (kiln_rank(x) > 1 && kiln_attribute_flag(site, "spatial", true)) return x;
  for (int i = 1; i < site->input_count; i++) site->inputs[i] = kiln_flatten(site->inputs[i]);
  return kiln_merge_axes(x, 1, kiln_rank(x));
}

static kiln_value *running_statistic(const kiln_site *site, kiln_value *before, kiln_value *current, kiln_dtype dtype) {
  double momentum = kiln_attribute_float(site, "momentum", 0.9F);
  kiln_value *kept = kiln_mul(before, kiln_like(before, momentum));
  return kiln_cast(kiln_flatten(kiln_add(kept, kiln_mul(current, kiln_like(current, 1 - momentum)))), dtype);
}

/* Lowered to x * a + b, where a and b fold into constants, and from there into a convolution before it. */
static void lower_batch_norm(kiln_site *site) {
  bool training = kiln_attribute_flag(site, "training_mode", false);
  for (int i = 1; i < site->output_count; i++)
    if (kiln_wants_output(site, i) && !training)
      KILN_DECLINE("it has the outputs of training without training_mode=1; export the model in evaluation mode");
  kiln_value *x = batch_norm_input(site), *parameters[4];
  for (int i = 0; i < 4; i++) parameters[i] = kiln_cast(channel_parameter(site, i + 1, x), x->dtype);
  kiln_value *scale = parameters[0], *bias = parameters[1], *mean = parameters[2], *spread = parameters[3];

  if (training) {
    kiln_axis_set axes = kiln_axis_range(0, kiln_rank(x)) & ~kiln_axis_bit(1);
    mean = kiln_mean(x, axes);
    spread = variance(x, mean, axes);
    site->outputs[1] = running_statistic(site, parameters[2], mean, site->inputs[3]->dtype);
    site->outputs[2] = running_statistic(site, parameters[3], spread, site->inputs[4]->dtype);
  }
  kiln_value *slope = kiln_div(scale, root_of_sum(spread, epsilon_of(site)));
  kiln_value *y = kiln_add(kiln_mul(x, slope), kiln_sub(bias, kiln_mul(mean, slope)));
  site->outputs[0] = kiln_reshape(kiln_cast(y, site->inputs[0]->dtype), site->inputs[0]->shape);
}

/* ---- Without parameters */

static void lower_lp_norm(kiln_site *site) {
  kiln_value *x = kiln_widen(float_input(site, 1));
  kiln_axis_set axis = kiln_axis_bit(kiln_axis_attribute(site, -1, kiln_rank(x)));
  int64_t p = kiln_attribute_int(site, "p", 2);
  if (p != 1 && p != 2) KILN_REJECT("'p' is %" PRId64 "; use 1 or 2", p);
  kiln_value *norm = p == 1 ? kiln_reduce(kiln_unary(KILN_OP_ABS, x), KILN_SUM, axis)
                            : kiln_unary(KILN_OP_SQRT, kiln_reduce(kiln_mul(x, x), KILN_SUM, axis));
  kiln_value *zero = kiln_like(x, 0);
  site->outputs[0] = kiln_cast(kiln_select(kiln_equal(norm, zero), zero, kiln_div(x, norm)), site->inputs[0]->dtype);
}

static void lower_mean_variance_norm(kiln_site *site) {
  static const int64_t all_but_channels[] = {0, 2, 3};
  kiln_value *x = kiln_widen(float_input(site, 1));
  const kiln_attribute *named = kiln_attribute_find(site, "axes", KILN_ATTRIBUTE_INTS);
  kiln_axis_set axes = kiln_axes_as_set(named ? kiln_distinct_axes(named->ints.count, named->ints.at, kiln_rank(x))
                                              : kiln_distinct_axes(3, all_but_channels, kiln_rank(x)));
  kiln_value *mean = kiln_mean(x, axes), *deviation = kiln_unary(KILN_OP_SQRT, variance(x, mean, axes));
  kiln_value *y = kiln_div(kiln_sub(x, mean), kiln_add(deviation, kiln_like(x, 1e-9)));
  site->outputs[0] = kiln_cast(y, site->inputs[0]->dtype);
}

/* For each channel, the sum over `size` channels around it. The window slides as an extra axis of a view. */
static kiln_value *sum_neighbouring_channels(kiln_value *x, int64_t size) {
  kiln_size channels = kiln_dim(x, 1);
  kiln_size before = kiln_size_of(KILN_MIN((size - 1) / 2, kiln_size_most(channels)));
  kiln_size after = kiln_size_of(KILN_MIN(size / 2, kiln_size_most(channels)));
  int rank = kiln_rank(x);
  kiln_shape shape = x->shape;
  kiln_shape_push(&shape, kiln_size_plus(kiln_size_add(before, after), 1));
  kiln_view view = {0};
  for (int axis = 0; axis <= rank; axis++) {
    view.source[axis] = axis < rank ? axis : 1;
    view.step[axis] = kiln_size_of(1);
  }
  kiln_value *windows = kiln_view_of(kiln_surround(x, 1, before, after, kiln_like(x, 0)), &shape, &view);
  return kiln_squeeze(kiln_reduce(windows, KILN_SUM, kiln_axis_bit(rank)), kiln_axis_bit(rank));
}

static void lower_local_response_norm(kiln_site *site) {
  kiln_value *x = kiln_widen(float_input(site, 2));
  int64_t size = kiln_attribute_get(site, "size", KILN_ATTRIBUTE_INT)->ints.at[0];
  if (size < 1) KILN_REJECT("'size' is %" PRId64 "; it must be at least 1", size);
  kiln_value *weight = kiln_like(x, kiln_attribute_float(site, "alpha", 1e-4F) / (double)size);
  kiln_value *energy = kiln_mul(sum_neighbouring_channels(kiln_mul(x, x), size), weight);
  kiln_value *base = kiln_add(energy, kiln_like(x, kiln_attribute_float(site, "bias", 1)));
  kiln_value *divisor = kiln_binary(KILN_OP_POW, base, kiln_like(x, kiln_attribute_float(site, "beta", 0.75F)));
  site->outputs[0] = kiln_cast(kiln_div(x, divisor), site->inputs[0]->dtype);
}

const kiln_operator kiln_normalization_operators[] = {
    {"BatchNormalization", 5, 5, lower_batch_norm, .limits = "Training mode needs opset 14 or later."},
    {"GroupNormalization", 3, 3, lower_group_norm},
    {"InstanceNormalization", 3, 3, lower_instance_norm},
    {"LRN", 1, 1, lower_local_response_norm},
    {"LayerNormalization", 2, 3, lower_layer_norm},
    {"LpNormalization", 1, 1, lower_lp_norm},
    {"MeanVarianceNormalization", 1, 1, lower_mean_variance_norm},
    {"RMSNormalization", 2, 2, lower_rms_norm},
    {0},
};
