/* The fused nodes that ONNX Runtime's optimizers write, taken apart again: fusing is the compiler's job. */
#include "ops/arrange.h"
#include "ops/delegate.h"
#include "ops/expect.h"
#include "ops/named_activation.h"
#include "ops/quantization.h"

/* One number for each place along the last axis of `x`, widened. */
static kiln_value *per_feature(const kiln_value *x, kiln_value *parameter, const char *name) {
  return kiln_widen(kiln_expect_shape(parameter, name, KILN_SHAPE(kiln_dim(x, -1))));
}

static kiln_value *plus_features(kiln_value *x, kiln_value *bias, const char *name) {
  return bias ? kiln_add(x, per_feature(x, bias, name)) : x;
}

static kiln_value *real_input(const kiln_site *site, int least_rank) {
  return kiln_widen(kiln_expect_least_rank(kiln_expect_float(site->inputs[0], "the input"), least_rank, "the input"));
}

static void set_output(kiln_site *site, int index, kiln_value *y) {
  site->outputs[index] = kiln_cast(y, site->inputs[0]->dtype);
}

/* ---- Activations. The variant is the scalar operation. */

static void lower_gelu(kiln_site *site) {
  kiln_value *bias = site->input_count > 1 ? site->inputs[1] : NULL;
  set_output(site, 0, kiln_unary(site->variant, plus_features(real_input(site, bias ? 1 : 0), bias, "bias")));
}

static void lower_quick_gelu(kiln_site *site) {
  kiln_value *x = real_input(site, 0);
  kiln_value *scaled = kiln_mul(x, kiln_like(x, kiln_attribute_float(site, "alpha", 1.702F)));
  set_output(site, 0, kiln_mul(x, kiln_unary(KILN_OP_SIGMOID, scaled)));
}

static void lower_bias_split_gelu(kiln_site *site) {
  kiln_value *x = plus_features(real_input(site, 1), site->inputs[1], "bias");
  int last = kiln_rank(x) - 1;
  kiln_size half =
      kiln_exact_quotient(site->graph, kiln_dim(x, last), kiln_size_of(2), "the last axis must be a multiple of 2");
  set_output(site, 0, kiln_mul(kiln_part(x, last, 0, half), kiln_unary(KILN_OP_GELU, kiln_part(x, last, 1, half))));
}

static void lower_bias_add(kiln_site *site) {
  set_output(site, 0,
             kiln_add(plus_features(real_input(site, 1), site->inputs[1], "bias"), kiln_widen(site->inputs[2])));
}

/* ---- Norms */

enum { CENTERED, ROOT_MEAN_SQUARE };

static kiln_value *normalize(const kiln_site *site, kiln_value *x, kiln_value *gamma, kiln_value *beta) {
  x = kiln_norm(x, kiln_axis_bit(kiln_rank(x) - 1), site->variant == CENTERED,
                kiln_attribute_float(site, "epsilon", 1e-12F));
  return plus_features(kiln_mul(x, per_feature(x, gamma, "gamma")), beta, "beta");
}

static void lower_skip_layer_normalization(kiln_site *site) {
  bool centered = site->variant == CENTERED;
  kiln_value *x = plus_features(real_input(site, 1), site->inputs[centered ? 4 : 3], "bias");
  x = kiln_add(x, kiln_broadcast(kiln_widen(site->inputs[1]), &x->shape));
  set_output(site, 0, normalize(site, x, site->inputs[2], centered ? site->inputs[3] : NULL));
  set_output(site, 3, x);

  kiln_axis_set last = kiln_axis_bit(kiln_rank(x) - 1);
  kiln_value *mean = kiln_mean(x, last), *deviation = centered ? kiln_sub(x, mean) : x;
  kiln_value *variance = kiln_mean(kiln_mul(deviation, deviation), last);
  variance = kiln_add(variance, kiln_like(x, kiln_attribute_float(site, "epsilon", 1e-12F)));
  site->outputs[1] = mean;
  site->outputs[2] = kiln_div(kiln_like(x, 1), kiln_unary(KILN_OP_SQRT, variance));
}

static void lower_simplified_layer_normalization(kiln_site *site) {
  if (kiln_wants_output(site, 1)) KILN_DECLINE("output 'inv_std_var' is for training; export the model without it");
  site->outputs[0] = KILN_DELEGATE(site, "RMSNormalization", site->inputs[0], site->inputs[1]);
}

enum { IDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };

static kiln_value *embed(kiln_value *table, kiln_value *ids, const char *what) {
  kiln_expect_integer(ids, "the ids");
  return kiln_widen(kiln_gather(kiln_expect_rank(kiln_expect_float(table, what), 2, what), 0, ids, true));
}

static void lower_embed_layer_normalization(kiln_site *site) {
  kiln_value **in = site->inputs, *ids = kiln_expect_rank(in[IDS], 2, "'input_ids'");
  if (!in[WORD_TABLE] || !in[POSITION_TABLE] || !in[GAMMA] || !in[BETA])
    KILN_REJECT("it needs 'word_embedding', 'position_embedding', 'gamma' and 'beta'");
  if (!in[SEGMENTS] != !in[SEGMENT_TABLE])
    KILN_REJECT("it has only one of 'segment_ids' and 'segment_embedding'; give both or neither");
  kiln_value *positions = in[POSITIONS] ? in[POSITIONS] : kiln_iota(site->graph, kiln_dim(ids, 1));
  kiln_value *sum = embed(in[WORD_TABLE], ids, "'word_embedding'");
  sum = kiln_add(sum, kiln_broadcast(embed(in[POSITION_TABLE], positions, "'position_embedding'"), &sum->shape));
  if (in[SEGMENTS])
    sum = kiln_add(sum, embed(in[SEGMENT_TABLE], kiln_expect_shape(in[SEGMENTS], "segment_ids", ids->shape),
                              "'segment_embedding'"));

  kiln_value *mask =
      in[MASK] ? kiln_expect_shape(in[MASK], "mask", ids->shape) : kiln_filled(site->graph, KILN_INT32, ids->shape, 0);
  mask = kiln_cast(kiln_equal(mask, kiln_like(mask, 1)), KILN_INT32);
  site->outputs[0] = kiln_cast(normalize(site, sum, in[GAMMA], in[BETA]), in[WORD_TABLE]->dtype);
  site->outputs[1] = kiln_pick(kiln_reduce(mask, KILN_SUM, kiln_axis_bit(1)), 1, 0);
  site->outputs[2] = kiln_cast(sum, in[WORD_TABLE]->dtype);
}

/* The scales of the five quantized operands follow the mask, and their zero points follow those. */
static void lower_quantized_embed_layer_normalization(kiln_site *site) {
  enum { QUANTIZED_COUNT = BETA - WORD_TABLE + 1 };
  kiln_value **in = site->inputs, **scales = &in[MASK + 1], **zero_points = scales + QUANTIZED_COUNT;
  for (int i = 0; i < QUANTIZED_COUNT; i++) {
    if (!in[WORD_TABLE + i]) continue;
    if (!scales[i]) KILN_REJECT("input %d has no scale", WORD_TABLE + i);
    in[WORD_TABLE + i] = kiln_dequantize(in[WORD_TABLE + i], scales[i], zero_points[i]);
  }
  in[POSITIONS] = NULL;
  lower_embed_layer_normalization(site);
}

/* GroupNorm, and SkipGroupNorm with its two further inputs. */
static void lower_group_norm(kiln_site *site) {
  kiln_value *x = kiln_expect_rank(real_input(site, 0), 4, "'X'");
  int channel_axis = kiln_attribute_flag(site, "channels_last", 1) ? 3 : 1;
  x = kiln_move_axis(x, channel_axis, 3);
  if (site->input_count > 3) {
    kiln_value *skip = kiln_widen(site->inputs[3]);
    skip = kiln_rank(skip) == 2 ? kiln_unsqueeze(skip, kiln_axis_range(1, 3))
                                : kiln_move_axis(kiln_expect_rank(skip, 4, "'skip'"), channel_axis, 3);
    x = plus_features(kiln_add(x, kiln_broadcast(skip, &x->shape)), site->inputs[4], "bias");
    set_output(site, 1, kiln_move_axis(x, 3, channel_axis));
  }

  kiln_size groups = kiln_size_of(kiln_attribute_count(site, "groups", 1, 0));
  kiln_size each =
      kiln_exact_quotient(site->graph, kiln_dim(x, 3), groups, "the channels must be a multiple of the groups");
  kiln_axis_set within_group = kiln_axis_range(1, 3) | kiln_axis_bit(4);
  x = kiln_norm(kiln_split_axis(x, 3, groups, each), within_group, true, kiln_attribute_float(site, "epsilon", 1e-5F));
  x = kiln_merge_axes(x, 3, 5);
  x = plus_features(kiln_mul(x, per_feature(x, site->inputs[1], "gamma")), site->inputs[2], "beta");
  if (kiln_attribute_int(site, "activation", 0)) x = kiln_unary(KILN_OP_SILU, x);
  set_output(site, 0, kiln_move_axis(x, 3, channel_axis));
}

/* ---- Matrix products and convolutions */

static kiln_value *read_factor(const kiln_site *site, int index, const char *transposed, const char *batch_transposed) {
  kiln_value *x = site->inputs[index];
  int rank = kiln_rank(x);
  if (rank > 2 && kiln_attribute_int(site, batch_transposed, 0)) x = kiln_move_axis(x, 0, rank - 2);
  return rank > 1 && kiln_attribute_int(site, transposed, 0) ? kiln_swap_axes(x, rank - 2, rank - 1) : x;
}

static void lower_fused_matmul(kiln_site *site) {
  kiln_value *y = KILN_DELEGATE(site, "MatMul", read_factor(site, 0, "transA", "transBatchA"),
                                read_factor(site, 1, "transB", "transBatchB"));
  float alpha = kiln_attribute_float(site, "alpha", 1);
  site->outputs[0] = alpha == 1 ? y : kiln_mul(y, kiln_like(y, alpha));
}

static kiln_value *fused_activation(const kiln_site *site, kiln_value *x) {
  const char *name = kiln_attribute_string(site, "activation", "");
  if (!*name) return x;
  kiln_named_activation activation = kiln_activation_named(name);
  activation.alpha = kiln_attribute_float(site, "activation_alpha", activation.alpha);
  activation.beta = kiln_attribute_float(site, "activation_beta", activation.beta);
  const kiln_attribute *parameters = kiln_attribute_find(site, "activation_params", KILN_ATTRIBUTE_FLOATS);
  if (parameters && parameters->floats.count > 0) activation.alpha = parameters->floats.at[0];
  if (parameters && parameters->floats.count > 1) activation.beta = parameters->floats.at[1];
  return kiln_activate(&activation, x);
}

static void lower_fused_gemm(kiln_site *site) {
  site->outputs[0] = fused_activation(site, kiln_delegate(site, "Gemm", 3, site->inputs));
}

static void lower_fused_conv(kiln_site *site) {
  kiln_value *y = kiln_delegate(site, "Conv", 3, site->inputs);
  if (site->inputs[3]) y = kiln_add(y, kiln_expect_shape(site->inputs[3], "Z", y->shape));
  site->outputs[0] = fused_activation(site, y);
}

static kiln_value *channels_first(kiln_value *x, const char *what) {
  return kiln_move_axis(kiln_expect_least_rank(x, 3, what), kiln_rank(x) - 1, 1);
}

static void lower_nhwc_conv(kiln_site *site) {
  kiln_value **in = site->inputs;
  kiln_value *y = KILN_DELEGATE(site, "Conv", channels_first(in[0], "'X'"), channels_first(in[1], "'W'"), in[2]);
  site->outputs[0] = kiln_move_axis(y, 1, kiln_rank(y) - 1);
}

const kiln_operator kiln_microsoft_fused_operators[] = {
    {"BiasAdd", 3, 3, lower_bias_add, .domain = KILN_MICROSOFT},
    {"BiasGelu", 2, 2, lower_gelu, KILN_OP_GELU, KILN_MICROSOFT},
    {"BiasSplitGelu", 2, 2, lower_bias_split_gelu, .domain = KILN_MICROSOFT},
    {"EmbedLayerNormalization", 1, 9, lower_embed_layer_normalization, CENTERED, KILN_MICROSOFT},
    {"FastGelu", 1, 2, lower_gelu, KILN_OP_GELU_TANH, KILN_MICROSOFT},
    {"FusedConv", 2, 4, lower_fused_conv, .domain = KILN_MICROSOFT},
    {"FusedGemm", 2, 3, lower_fused_gemm, .domain = KILN_MICROSOFT},
    {"FusedMatMul", 2, 2, lower_fused_matmul, .domain = KILN_MICROSOFT},
    {"Gelu", 1, 1, lower_gelu, KILN_OP_GELU, KILN_MICROSOFT},
    {"GroupNorm", 3, 3, lower_group_norm, .domain = KILN_MICROSOFT},
    {"NhwcConv", 2, 3, lower_nhwc_conv, .domain = KILN_MICROSOFT},
    {"QEmbedLayerNormalization", 1, 18, lower_quantized_embed_layer_normalization, CENTERED, KILN_MICROSOFT},
    {"QuickGelu", 1, 1, lower_quick_gelu, .domain = KILN_MICROSOFT},
    {"SimplifiedLayerNormalization", 2, 2, lower_simplified_layer_normalization, .domain = "*"},
    {"SkipGroupNorm", 4, 5, lower_group_norm, .domain = KILN_MICROSOFT},
    {"SkipLayerNormalization", 3, 5, lower_skip_layer_normalization, CENTERED, KILN_MICROSOFT},
    {"SkipSimplifiedLayerNormalization", 3, 4, lower_skip_layer_normalization, ROOT_MEAN_SQUARE, KILN_MICROSOFT},
    {0},
};
