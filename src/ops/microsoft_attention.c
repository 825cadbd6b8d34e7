/* The attention nodes that ONNX Runtime's transformer optimizer and model builder write. */
#include <math.h>

#include "ops/arrange.h"
#include "ops/delegate.h"
#include "ops/expect.h"
#include "ops/heads.h"
#include "ops/quantization.h"

static int64_t head_count(const kiln_site *site) { return kiln_attribute_count(site, "num_heads", 1, 0); }

static void decline_if(bool present, const char *feature) {
  if (present) KILN_DECLINE("%s is not supported; export the model without it", feature);
}

/* ---- Attention and MultiHeadAttention */

/* A vector holds the length of each sequence, and then perhaps where each starts. Higher ranks hold flags. */
static kiln_value *allowed_keys(const kiln_value *scores, kiln_value *mask) {
  mask = kiln_cast(kiln_expect_least_rank(kiln_expect_integer(mask, "the mask"), 1, "the mask"), KILN_INT64);
  decline_if(kiln_rank(mask) > 3, "a mask of rank 4");
  if (kiln_rank(mask) > 1) {
    mask = kiln_unsqueeze(mask, kiln_axis_range(1, 5 - kiln_rank(mask)));
    return kiln_less(kiln_like(mask, 0), mask);
  }
  kiln_size batch = kiln_dim(scores, 0);
  bool has_starts = kiln_size_same(kiln_dim(mask, 0), kiln_size_times(batch, 2));
  if (!has_starts) mask = kiln_expect_shape(mask, "mask", KILN_SHAPE(batch));
  kiln_value *key = kiln_key_positions(scores);
  kiln_value *allowed = kiln_less(key, kiln_place_at(kiln_part(mask, 0, 0, batch), 0, 4));
  return has_starts ? kiln_and(allowed, kiln_at_most(kiln_place_at(kiln_part(mask, 0, 1, batch), 0, 4), key)) : allowed;
}

static kiln_value *attend(const kiln_site *site, kiln_value *const parts[3], kiln_value *mask, kiln_value *bias) {
  kiln_value *scores = kiln_attention_scores(parts[0], parts[1], kiln_attribute_float(site, "scale", 0));
  if (bias) bias = kiln_cast(bias, scores->dtype);
  if (mask) {
    float penalty = kiln_attribute_float(site, "mask_filter_value", -10000);
    bias = kiln_add_bias(bias, kiln_mask_bias(scores, allowed_keys(scores, mask), penalty));
  }
  if (kiln_attribute_flag(site, "unidirectional", 0))
    bias = kiln_add_bias(bias, kiln_causal_bias(scores, kiln_size_sub(kiln_dim(scores, 3), kiln_dim(scores, 2))));
  if (bias) scores = kiln_add(scores, kiln_broadcast(bias, &scores->shape));
  return kiln_merge_heads(kiln_attention_mix(kiln_softmax(scores, kiln_axis_bit(3)), parts[2]));
}

/* Cuts the last axis into queries, keys and values. */
static void split_three(kiln_value *x, const kiln_size widths[3], kiln_value **out_parts) {
  int last = kiln_rank(x) - 1;
  kiln_size total = kiln_size_add(kiln_size_add(widths[0], widths[1]), widths[2]), start = kiln_size_of(0);
  kiln_require_equal(x->graph, kiln_dim(x, last), total,
                     "the packed width must match that of queries, keys and values");
  for (int i = 0; i < 3; i++) {
    out_parts[i] = kiln_slice(x, last, start, widths[i]);
    start = kiln_size_add(start, widths[i]);
  }
}

typedef struct {
  kiln_value *input, *weights, *bias, *mask, *past, *attention_bias;
} projected_operands;

static void project_and_attend(kiln_site *site, projected_operands in) {
  kiln_value *past = in.past;
  decline_if(kiln_attribute_int(site, "past_present_share_buffer", 0), "'past_present_share_buffer'");
  decline_if(kiln_attribute_flag(site, "do_rotary", 0), "'do_rotary'");
  kiln_value *packed =
      kiln_matmul(kiln_expect_rank(in.input, 3, "'input'"), kiln_expect_rank(in.weights, 2, "'weights'"));
  if (in.bias) packed = kiln_add(packed, kiln_expect_shape(in.bias, "bias", KILN_SHAPE(kiln_dim(packed, 2))));

  int64_t given[3];
  bool unequal = kiln_attribute_counts(site, "qkv_hidden_sizes", 3, 1, given);
  kiln_size widths[3];
  for (int i = 0; i < 3; i++)
    widths[i] = unequal ? kiln_size_of(given[i]) : kiln_size_div(kiln_dim(packed, 2), kiln_size_of(3));
  kiln_value *parts[3];
  split_three(packed, widths, parts);
  for (int i = 0; i < 3; i++) parts[i] = kiln_split_heads(parts[i], head_count(site), "'input'");
  if (past) {
    kiln_require_equal(site->graph, kiln_dim(kiln_expect_rank(past, 5, "'past'"), 0), kiln_size_of(2),
                       "the first axis of 'past' must be 2");
    for (int i = 1; i < 3; i++) parts[i] = kiln_after_past(kiln_pick(past, 0, i - 1), parts[i], "'past'");
  }
  site->outputs[0] = attend(site, parts, in.mask, in.attention_bias);
  if (kiln_wants_output(site, 1))
    site->outputs[1] = kiln_join(kiln_insert_axis(parts[1], 0), kiln_insert_axis(parts[2], 0), 0);
}

static void lower_attention(kiln_site *site) {
  kiln_value **in = site->inputs;
  project_and_attend(site, (projected_operands){in[0], in[1], in[2], in[3], in[4], in[5]});
}

static void lower_quantized_attention(kiln_site *site) {
  kiln_value **in = site->inputs;
  kiln_value *input = kiln_cast(kiln_dequantize(in[0], in[3], in[6]), in[2]->dtype);
  kiln_value *weights = kiln_cast(kiln_dequantize(in[1], in[4], in[7]), in[2]->dtype);
  project_and_attend(site, (projected_operands){input, weights, in[2], in[5], in[8]});
}

/* From [batch, tokens, heads, count, channels]. */
static void unpack_heads(kiln_value *x, int count, kiln_value **out_parts) {
  kiln_require_equal(x->graph, kiln_dim(x, 3), kiln_size_of(count),
                     "axis 3 of a packed input must match what it holds");
  for (int i = 0; i < count; i++) out_parts[i] = kiln_swap_axes(kiln_pick(x, 3, i), 1, 2);
}

static void read_heads(const kiln_site *site, kiln_value **out_parts) {
  static const char *const names[] = {"'query'", "'key'", "'value'"};
  for (int i = 0; i < 3; i++) {
    kiln_value *x = site->inputs[i];
    if (!x) KILN_REJECT("input %s is missing", names[i]);
    if (kiln_rank(x) == 5) {
      unpack_heads(x, 3 - i, &out_parts[i]);
      return;
    }
    out_parts[i] = kiln_rank(x) == 4 ? x : kiln_split_heads(x, head_count(site), names[i]);
  }
}

static void add_projection_bias(const kiln_site *site, kiln_value *bias, kiln_value **parts) {
  kiln_size widths[3];
  for (int i = 0; i < 3; i++) widths[i] = kiln_size_mul(kiln_dim(parts[i], 1), kiln_dim(parts[i], 3));
  kiln_value *biases[3];
  split_three(kiln_expect_rank(bias, 1, "'bias'"), widths, biases);
  for (int i = 0; i < 3; i++) {
    if (site->inputs[i] && kiln_rank(site->inputs[i]) == 4) continue; /* from a cache, which has it already */
    kiln_shape shape = KILN_SHAPE(kiln_dim(parts[i], 1), kiln_size_of(1), kiln_dim(parts[i], 3));
    parts[i] = kiln_add(parts[i], kiln_reshape(biases[i], shape));
  }
}

static void lower_multi_head_attention(kiln_site *site) {
  kiln_value **in = site->inputs, *parts[3];
  decline_if(in[8] || in[9], "a cache that is shared between past and present");
  decline_if(kiln_wants_output(site, 3), "output 'qk'");
  read_heads(site, parts);
  if (in[3]) add_projection_bias(site, in[3], parts);
  site->outputs[1] = parts[1] = kiln_after_past(in[6], parts[1], "'past_key'");
  site->outputs[2] = parts[2] = kiln_after_past(in[7], parts[2], "'past_value'");
  site->outputs[0] = attend(site, parts, in[4], in[5]);
}

/* ---- GroupQueryAttention */

enum { QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, LAST_KEYS, TOTAL_LENGTH, COSINES, SINES, POSITIONS, BIAS, SINKS };

static kiln_value *needed(const kiln_site *site, int index, const char *name) {
  if (!site->inputs[index]) KILN_REJECT("input '%s' is missing", name);
  return site->inputs[index];
}

static void read_grouped_heads(const kiln_site *site, kiln_value **out_parts) {
  int64_t shared = kiln_attribute_count(site, "kv_num_heads", 1, 0), heads[] = {head_count(site), shared, shared};
  if (site->inputs[KEY]) {
    needed(site, VALUE, "value");
    for (int i = 0; i < 3; i++)
      out_parts[i] = kiln_split_heads(site->inputs[i], heads[i], "each of 'query', 'key' and 'value'");
    return;
  }
  kiln_value *packed = kiln_split_heads(site->inputs[QUERY], heads[0] + 2 * shared, "'query'");
  for (int64_t i = 0, start = 0; i < 3; start += heads[i++])
    out_parts[i] = kiln_slice(packed, 1, kiln_size_of(start), kiln_size_of(heads[i]));
}

/* A cache of `length` tokens in which each sequence has its past up to `first`, then the new tokens, then zeros. */
static kiln_value *update_cache(kiln_value *past, kiln_value *x, kiln_value *first, kiln_size length) {
  kiln_value *place = kiln_iota_along(x->graph, length, 2, 4), *offset = kiln_sub(place, first);
  kiln_value *cache =
      kiln_select(kiln_is_inside(offset, kiln_dim(x, 2)), kiln_take_along(x, 2, offset, false), kiln_like(x, 0));
  if (!past) return cache;
  kiln_shape shape = x->shape;
  shape.dims[2] = kiln_dim(past, 2);
  return kiln_select(kiln_less(place, first), kiln_take_along(kiln_expect_shape(past, "past", shape), 2, place, false),
                     cache);
}

/* A sink is one more score in each row, which takes its share and mixes no value. */
static kiln_value *softmax_with_sinks(const kiln_site *site, kiln_value *scores) {
  kiln_value *sinks = site->inputs[SINKS];
  if (!sinks && kiln_attribute_int(site, "smooth_softmax", 0) != 1) return kiln_softmax(scores, kiln_axis_bit(3));
  kiln_size heads = kiln_dim(scores, 1);
  sinks = sinks
              ? kiln_place_at(kiln_cast(kiln_expect_shape(sinks, "head_sink", KILN_SHAPE(heads)), scores->dtype), 1, 4)
              : kiln_like(scores, 0);
  kiln_value *extended = kiln_surround(scores, 3, kiln_size_of(0), kiln_size_of(1), sinks);
  return kiln_part(kiln_softmax(extended, kiln_axis_bit(3)), 3, 0, kiln_dim(scores, 3));
}

static kiln_value *grouped_bias(const kiln_site *site, const kiln_value *scores, kiln_value *first) {
  kiln_value *age = kiln_sub(kiln_query_positions(scores, first), kiln_key_positions(scores));
  int64_t window = kiln_attribute_int(site, "local_window_size", -1);
  kiln_value *allowed = window > 0 ? kiln_is_inside(age, kiln_size_of(window)) : kiln_at_most(kiln_like(age, 0), age);
  kiln_value *bias = kiln_mask_bias(scores, allowed, -INFINITY);
  if (!site->inputs[BIAS]) return bias;
  /* The cache may be longer than the given bias, but only by keys that are hidden. */
  kiln_value *given = kiln_expect_rank(site->inputs[BIAS], 4, "'attention_bias'");
  given = kiln_gather(given, 3, kiln_key_positions(scores), false);
  return kiln_add_bias(bias, kiln_broadcast(given, &scores->shape));
}

static void lower_group_query_attention(kiln_site *site) {
  kiln_value **in = site->inputs, *parts[3];
  decline_if(kiln_wants_output(site, 3), "output 'output_qk'");
  read_grouped_heads(site, parts);
  kiln_size batch = kiln_dim(parts[QUERY], 0), tokens = kiln_dim(parts[QUERY], 2);
  kiln_size length =
      kiln_need_size(site, needed(site, TOTAL_LENGTH, "total_sequence_length"), "'total_sequence_length'");
  kiln_expect_at_most(site->graph, tokens, length, "the new tokens must be no more than 'total_sequence_length'");
  if (!in[PAST_KEY] != !in[PAST_VALUE])
    KILN_REJECT("it has only one of 'past_key' and 'past_value'; give both or neither");
  for (int i = PAST_KEY; i <= PAST_VALUE && in[i]; i++)
    kiln_expect_rank(in[i], 4, "each of 'past_key' and 'past_value'");
  length = kiln_size_max(length, in[PAST_KEY] ? kiln_dim(in[PAST_KEY], 2) : kiln_size_of(0));

  /* Where the new tokens of each sequence begin. A prompt is padded at its end, so it begins at 0. */
  kiln_value *last = kiln_cast(kiln_flatten(needed(site, LAST_KEYS, "seqlens_k")), KILN_INT64);
  last = kiln_place_at(kiln_expect_shape(last, "seqlens_k", KILN_SHAPE(batch)), 0, 4);
  kiln_value *first = kiln_max(kiln_sub(last, kiln_size_like(last, kiln_size_plus(tokens, -1))), kiln_like(last, 0));
  if (kiln_attribute_flag(site, "do_rotary", 0)) {
    kiln_value *positions = in[POSITIONS];
    if (!positions) positions = kiln_add(kiln_merge_axes(first, 1, 4), kiln_iota(site->graph, tokens));
    for (int i = QUERY; i <= KEY; i++)
      parts[i] = kiln_rotate_at(parts[i], positions, needed(site, COSINES, "cos_cache"),
                                needed(site, SINES, "sin_cache"), kiln_attribute_flag(site, "rotary_interleaved", 0));
  }

  kiln_value *keys = site->outputs[1] = update_cache(in[PAST_KEY], parts[KEY], first, length);
  kiln_value *values = site->outputs[2] = update_cache(in[PAST_VALUE], parts[VALUE], first, length);
  kiln_value *scores = kiln_attention_scores(parts[QUERY], keys, kiln_attribute_float(site, "scale", 0));
  scores = kiln_soft_cap(scores, kiln_attribute_float(site, "softcap", 0));
  scores = kiln_add(scores, grouped_bias(site, scores, first));
  site->outputs[0] = kiln_merge_heads(kiln_attention_mix(softmax_with_sinks(site, scores), values));
}

/* ---- RotaryEmbedding */

static void lower_rotary_embedding(kiln_site *site) {
  kiln_value *x = site->inputs[0], *positions = site->inputs[1];
  kiln_value *cosines = kiln_expect_rank(site->inputs[2], 2, "'cos_cache'");
  decline_if(kiln_attribute_int(site, "is_packed_batching", 0), "'is_packed_batching'");
  if (kiln_rank(x) == 3) {
    int64_t heads = kiln_attribute_count(site, "num_heads", 0, 0);
    if (!heads)
      heads = kiln_need_constant(site, kiln_size_div(kiln_dim(x, 2), kiln_size_times(kiln_dim(cosines, 1), 2)));
    x = kiln_split_heads(x, KILN_MAX(heads, 1), "'input'");
  }
  kiln_expect_rank(x, 4, "'input'");
  if (kiln_rank(positions) < 2) {
    kiln_value *first = kiln_cast(kiln_expect_scalar(positions, "'position_ids' of rank 1"), KILN_INT64);
    positions = kiln_add(kiln_iota_along(site->graph, kiln_dim(x, 2), 1, 2), first);
  }
  kiln_value *sines = kiln_expect_shape(site->inputs[3], "sin_cache", cosines->shape);
  kiln_size pairs = kiln_size_of(kiln_attribute_count(site, "rotary_embedding_dim", 0, 0) / 2);
  if (kiln_size_is(pairs, 0)) pairs = kiln_dim(cosines, 1);
  kiln_expect_at_most(site->graph, pairs, kiln_dim(cosines, 1),
                      "the rotated pairs must be no more than the caches hold");
  x = kiln_rotate_at(x, positions, kiln_part(cosines, 1, 0, pairs), kiln_part(sines, 1, 0, pairs),
                     kiln_attribute_flag(site, "interleaved", 0));
  site->outputs[0] = kiln_rank(site->inputs[0]) == 3 ? kiln_merge_heads(x) : x;
}

const kiln_operator kiln_microsoft_attention_operators[] = {
    {"Attention", 2, 7, lower_attention, .domain = KILN_MICROSOFT,
     .limits = "Without `do_rotary`, `past_present_share_buffer` and masks of rank 4."},
    {"GroupQueryAttention", 1, 12, lower_group_query_attention, .domain = KILN_MICROSOFT,
     .limits = "Without `output_qk`."},
    {"MultiHeadAttention", 1, 10, lower_multi_head_attention, .domain = KILN_MICROSOFT,
     .limits = "Without a shared cache and the output `qk`."},
    {"QAttention", 5, 9, lower_quantized_attention, .domain = KILN_MICROSOFT,
     .limits = "As Attention. The weights are expanded to floats."},
    {"RotaryEmbedding", 4, 4, lower_rotary_embedding, .domain = KILN_MICROSOFT,
     .limits = "Without `is_packed_batching`."},
    {0},
};
