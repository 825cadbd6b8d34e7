/* The transformer operators of ai.onnx. Attention is spelled out here, and fused again where it is recognised. */
#include <math.h>

#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/heads.h"
#include "ops/recurrence.h"
#include "ops/sliding.h"

static kiln_value *with_heads(const kiln_site *site, kiln_value *x, const char *attribute, const char *what) {
  if (kiln_rank(x) != 3) return kiln_expect_rank(x, 4, what);
  return kiln_split_heads(x, kiln_attribute_count(site, attribute, 1, 0), what);
}

/* Softmax is never computed in fewer than 32 bits. */
static kiln_value *at_softmax_precision(const kiln_site *site, kiln_value *scores) {
  return kiln_attribute_int(site, "softmax_precision", 0) == KILN_FLOAT64 ? kiln_cast(scores, KILN_FLOAT64) : scores;
}

/* ---- Attention */

/* From opset 24 on, a mask that is too short hides the keys beyond it. */
static kiln_value *given_bias(const kiln_site *site, const kiln_value *scores, kiln_value *mask) {
  kiln_value *bias =
      mask->dtype == KILN_BOOL ? kiln_mask_bias(scores, mask, -INFINITY) : kiln_cast(mask, scores->dtype);
  if (site->opset >= 24 && kiln_rank(bias) > 0 && !kiln_size_is(kiln_dim(bias, -1), 1)) {
    kiln_size missing = kiln_size_max(kiln_size_sub(kiln_dim(scores, 3), kiln_dim(bias, -1)), kiln_size_of(0));
    bool whole = !site->inputs[6] && kiln_assume(site->graph, kiln_size_equal(missing, kiln_size_of(0)));
    if (!whole) bias = kiln_surround(bias, kiln_rank(bias) - 1, kiln_size_of(0), missing, kiln_like(bias, -INFINITY));
  }
  return kiln_broadcast(bias, &scores->shape);
}

static kiln_value *attention_bias(const kiln_site *site, const kiln_value *scores) {
  kiln_value *past = site->inputs[4], *lengths = site->inputs[6];
  kiln_value *bias = site->inputs[3] ? given_bias(site, scores, site->inputs[3]) : NULL;
  if (kiln_attribute_flag(site, "is_causal", 0))
    bias = kiln_add_bias(bias, kiln_causal_bias(scores, past ? kiln_dim(past, 2) : kiln_size_of(0)));
  if (!lengths) return bias;
  lengths = kiln_expect_shape(kiln_cast(lengths, KILN_INT64), "nonpad_kv_seqlen", KILN_SHAPE(kiln_dim(scores, 0)));
  kiln_value *filled = kiln_less(kiln_key_positions(scores), kiln_place_at(lengths, 0, 4));
  return kiln_add_bias(bias, kiln_mask_bias(scores, filled, -INFINITY));
}

static void lower_attention(kiln_site *site) {
  kiln_value **in = site->inputs;
  if (!in[4] != !in[5]) KILN_REJECT("it has only one of 'past_key' and 'past_value'; give both or neither");
  kiln_value *queries = with_heads(site, in[0], "q_num_heads", "'Q'");
  kiln_value *keys = kiln_after_past(in[4], with_heads(site, in[1], "kv_num_heads", "'K'"), "'past_key'");
  kiln_value *values = kiln_after_past(in[5], with_heads(site, in[2], "kv_num_heads", "'V'"), "'past_value'");

  enum { PRODUCTS, CAPPED, BIASED, PROBABILITIES, STAGE_COUNT };
  kiln_value *stages[STAGE_COUNT] = {kiln_attention_scores(queries, keys, kiln_attribute_float(site, "scale", 0))};
  stages[CAPPED] = kiln_soft_cap(stages[PRODUCTS], kiln_attribute_float(site, "softcap", 0));
  stages[BIASED] = kiln_add_bias(stages[CAPPED], attention_bias(site, stages[CAPPED]));
  stages[PROBABILITIES] = kiln_softmax(at_softmax_precision(site, stages[BIASED]), kiln_axis_bit(3));
  kiln_value *y = kiln_cast(kiln_attention_mix(stages[PROBABILITIES], values), queries->dtype);

  int64_t shown = kiln_attribute_count(site, "qk_matmul_output_mode", 0, PRODUCTS);
  if (shown >= STAGE_COUNT) KILN_REJECT("attribute 'qk_matmul_output_mode' is %" PRId64 "; use 0 to 3", shown);
  site->outputs[0] = kiln_rank(in[0]) == 3 ? kiln_merge_heads(y) : y;
  site->outputs[1] = keys;
  site->outputs[2] = values;
  site->outputs[3] = kiln_cast(stages[shown], queries->dtype);
}

/* ---- FlexAttention */

static kiln_value *modified(kiln_site *site, const char *name, kiln_value *x) {
  const kiln_attribute *attribute = kiln_attribute_find(site, name, KILN_ATTRIBUTE_GRAPH);
  if (!attribute) return x;
  const kiln_source_graph *body = attribute->graph;
  if (body->inputs.count != 1 || body->outputs.count != 1) KILN_REJECT("'%s' must have one input and one output", name);
  kiln_value *input = body->inputs.at[0].dtype ? kiln_cast(x, body->inputs.at[0].dtype) : x;
  kiln_value *y = kiln_lower_subgraph(site, body, site->graph, &input)[0];
  if (!kiln_is_tensor(y)) KILN_REJECT("'%s' must give a tensor", name);
  return kiln_cast(kiln_expect_shape(y, name, x->shape), x->dtype);
}

static void lower_flex_attention(kiln_site *site) {
  kiln_value *scores = kiln_attention_scores(site->inputs[0], site->inputs[1], kiln_attribute_float(site, "scale", 0));
  scores = modified(site, "score_mod", at_softmax_precision(site, scores));
  site->outputs[0] =
      kiln_attention_mix(modified(site, "prob_mod", kiln_softmax(scores, kiln_axis_bit(3))), site->inputs[2]);
}

/* ---- RotaryEmbedding */

static void lower_rotary_embedding(kiln_site *site) {
  kiln_value *x = with_heads(site, site->inputs[0], "num_heads", "'X'");
  kiln_value *cosines = site->inputs[1], *sines = site->inputs[2], *positions = site->inputs[3];
  kiln_expect_rank(cosines, positions ? 2 : 3, "'cos_cache'");
  sines = kiln_expect_shape(sines, "sin_cache", cosines->shape);
  int64_t given = kiln_attribute_count(site, "rotary_embedding_dim", 0, 0);
  kiln_require_equal(site->graph, kiln_size_times(kiln_dim(cosines, -1), 2),
                     given ? kiln_size_of(given) : kiln_dim(x, 3),
                     "twice the caches' last axis must match the rotated channels");
  bool interleaved = kiln_attribute_flag(site, "interleaved", 0);
  kiln_value *y = positions ? kiln_rotate_at(x, positions, cosines, sines, interleaved)
                            : kiln_rotate(x, kiln_insert_axis(cosines, 1), kiln_insert_axis(sines, 1), interleaved);
  site->outputs[0] = kiln_rank(site->inputs[0]) == 3 ? kiln_merge_heads(y) : y;
}

/* ---- LinearAttention */

enum { UNROLLED_TOKENS = 16 };

/* Each is float32 [tokens, batch, heads, rows, channels]. The queries that share a head are its rows. */
typedef struct {
  kiln_value *queries, *keys, *values;
  kiln_value *retention, *rate; /* NULL if the update rule has none */
} linear_operands;

static kiln_value *tokens_first(kiln_value *x, int64_t heads, int64_t rows, const char *what) {
  x = kiln_split_heads(kiln_cast(kiln_expect_float(x, what), KILN_FLOAT32), heads * rows, what);
  return kiln_split_axis(kiln_move_axis(x, 2, 0), 2, kiln_size_of(heads), kiln_size_of(rows));
}

static void linear_step(kiln_trip *trip, const void *context) {
  const linear_operands *operands = context;
  kiln_value *state = trip->state[0];
  kiln_value *key = kiln_trip_element(trip, operands->keys), *value = kiln_trip_element(trip, operands->values);
  if (operands->retention) state = kiln_mul(state, kiln_swap_axes(kiln_trip_element(trip, operands->retention), 2, 3));
  if (operands->rate)
    value = kiln_mul(kiln_sub(value, kiln_matmul(key, state)), kiln_trip_element(trip, operands->rate));
  trip->state[0] = kiln_add(state, kiln_mul(kiln_swap_axes(key, 2, 3), value));
  trip->records[0] = kiln_matmul(kiln_trip_element(trip, operands->queries), trip->state[0]);
}

static linear_operands read_linear_operands(const kiln_site *site) {
  enum { GATED_DELTA, GATED, DELTA };
  int rule = kiln_attribute_choice(site, "update_rule", KILN_CHOICES("gated_delta", "gated", "delta", "linear"));
  kiln_value *decay = site->inputs[4], *beta = site->inputs[5];
  if (!decay == (rule == GATED_DELTA || rule == GATED))
    KILN_REJECT("input 'decay' goes with the rules gated and gated_delta, and with no other");
  if (!beta == (rule == GATED_DELTA || rule == DELTA))
    KILN_REJECT("input 'beta' goes with the rules delta and gated_delta, and with no other");
  int64_t heads = kiln_attribute_count(site, "kv_num_heads", 1, 0);
  kiln_size group = kiln_exact_quotient(site->graph, kiln_size_of(kiln_attribute_count(site, "q_num_heads", 1, 0)),
                                        kiln_size_of(heads), "'q_num_heads' must be a multiple of 'kv_num_heads'");

  linear_operands operands = {tokens_first(site->inputs[0], heads, group.constant, "'query'"),
                              tokens_first(site->inputs[1], heads, 1, "'key'"),
                              tokens_first(site->inputs[2], heads, 1, "'value'")};
  kiln_shape shape = operands.queries->shape;
  shape.dims[3] = kiln_size_of(1);
  operands.keys = kiln_expect_shape(operands.keys, "key", shape);
  if (decay)
    operands.retention = kiln_broadcast(kiln_unary(KILN_OP_EXP, tokens_first(decay, heads, 1, "'decay'")), &shape);
  shape.dims[4] = kiln_dim(operands.values, 4);
  operands.values = kiln_expect_shape(operands.values, "value", shape);
  shape.dims[4] = kiln_size_of(1);
  if (beta) {
    beta = kiln_swap_axes(kiln_cast(kiln_expect_rank(beta, 3, "'beta'"), KILN_FLOAT32), 0, 1);
    operands.rate = kiln_broadcast(kiln_place_at(beta, 0, 5), &shape);
  }
  return operands;
}

static void lower_linear_attention(kiln_site *site) {
  linear_operands operands = read_linear_operands(site);
  const kiln_size *dims = operands.keys->shape.dims;
  kiln_shape shape = KILN_SHAPE(dims[1], dims[2], dims[4], kiln_dim(operands.values, 4));
  kiln_value *past = site->inputs[3];
  kiln_value *state = past ? kiln_cast(kiln_expect_shape(past, "past_state", shape), KILN_FLOAT32)
                           : kiln_filled(site->graph, KILN_FLOAT32, shape, 0);
  kiln_value *const *results =
      kiln_recur(site, &(kiln_recurrence){dims[0], NULL, 1, 1, &state, linear_step, &operands, UNROLLED_TOKENS});

  kiln_value *y = kiln_merge_axes(kiln_swap_axes(results[1], 0, 1), 2, 5);
  float scale = kiln_attribute_float(site, "scale", 0);
  y = scale != 0 ? kiln_mul(y, kiln_like(y, scale)) : kiln_div(y, kiln_unary(KILN_OP_SQRT, kiln_size_like(y, dims[4])));
  site->outputs[0] = kiln_cast(y, site->inputs[0]->dtype);
  site->outputs[1] = kiln_cast(results[0], (past ? past : site->inputs[0])->dtype);
}

/* ---- CausalConvWithState */

static void lower_causal_conv_with_state(kiln_site *site) {
  kiln_value *x = kiln_expect_rank(kiln_expect_float(site->inputs[0], "'input'"), 3, "'input'");
  kiln_value *weights = kiln_expect_rank(site->inputs[1], 3, "'weight'"), *past = site->inputs[3];
  kiln_size channels = kiln_size_of(kiln_need_constant(site, kiln_dim(x, 1))), length = kiln_dim(x, 2);
  int64_t taps = kiln_need_constant(site, kiln_dim(weights, 2));
  if (taps < 1 || channels.constant < 1 || channels.constant > KILN_MAX_SETTING)
    KILN_REJECT("the kernel must have a tap, and the input 1 to %d channels", KILN_MAX_SETTING);
  weights = kiln_expect_shape(weights, "weight", KILN_SHAPE(channels, kiln_size_of(1), kiln_size_of(taps)));
  kiln_shape shape = KILN_SHAPE(kiln_dim(x, 0), channels, kiln_size_of(taps - 1));
  past = past ? kiln_expect_shape(past, "past_state", shape) : kiln_filled(site->graph, x->dtype, shape, 0);

  kiln_value *history = kiln_join(past, x, 2);
  kiln_window window = kiln_window_default();
  window.groups = (int)channels.constant;
  kiln_value *y = kiln_conv(kiln_widen(history), kiln_widen(weights), window, &length);
  y = kiln_cast(kiln_add_channel_bias(y, site->inputs[2] ? kiln_widen(site->inputs[2]) : NULL), x->dtype);
  bool activated = kiln_attribute_choice(site, "activation", KILN_CHOICES("none", "silu", "swish"));
  site->outputs[0] = activated ? kiln_unary(KILN_OP_SILU, y) : y;
  site->outputs[1] = kiln_slice(history, 2, length, shape.dims[2]);
}

const kiln_operator kiln_attention_operators[] = {
    {"Attention", 3, 7, lower_attention},
    {"CausalConvWithState", 2, 4, lower_causal_conv_with_state},
    {"FlexAttention", 3, 3, lower_flex_attention, .domain = "ai.onnx.preview"},
    {"LinearAttention", 3, 6, lower_linear_attention, .waits = true,
     .limits = "Token by token. The host takes part only if their number is dynamic or above 16."},
    {"RotaryEmbedding", 3, 4, lower_rotary_embedding},
    {0},
};
