/* The steps that attention operators are made of. Unless said otherwise a tensor is [batch, heads, tokens, channels],
 * and a bias broadcasts to [batch, heads, queries, keys]. */
#pragma once

#include "ops/operands.h"

/* From and to [batch, tokens, heads * channels]. */
kiln_value *kiln_split_heads(kiln_value *x, int64_t heads, const char *what);
kiln_value *kiln_merge_heads(kiln_value *x);
/* `past` may be NULL. */
kiln_value *kiln_after_past(kiln_value *past, kiln_value *x, const char *what);

/* The scaled products of queries with keys, in float32 or wider. Several query heads may share a head of keys. A scale
 * of 0 stands for 1 / sqrt(channels). */
kiln_value *kiln_attention_scores(kiln_value *queries, kiln_value *keys, float scale);
/* cap * tanh(scores / cap), unless `cap` is 0. */
kiln_value *kiln_soft_cap(kiln_value *scores, float cap);
/* Mixes the values by the probabilities, and has their type. */
kiln_value *kiln_attention_mix(kiln_value *probabilities, kiln_value *values);

/* The sum of two biases, of which either may be NULL. */
kiln_value *kiln_add_bias(kiln_value *bias, kiln_value *more);
/* A bias of the scores' type that is 0 where `allowed`, and `penalty` elsewhere. */
kiln_value *kiln_mask_bias(const kiln_value *scores, kiln_value *allowed, double penalty);
/* The position of each query, whose first is the int64 `first`, and of each key. */
kiln_value *kiln_query_positions(const kiln_value *scores, kiln_value *first);
kiln_value *kiln_key_positions(const kiln_value *scores);
/* Hides from each query the keys after its own position. The first query is at `first`. */
kiln_value *kiln_causal_bias(const kiln_value *scores, kiln_size first);

/* Turns pairs of channels: neighbours if `interleaved`, or else one from each half. The angles are [.., tokens, pairs],
 * and channels beyond the pairs stay as they are. */
kiln_value *kiln_rotate(kiln_value *x, kiln_value *cosines, kiln_value *sines, bool interleaved);
/* The same, with the angles of int64 `positions` [batch, tokens] from tables [positions, pairs]. */
kiln_value *kiln_rotate_at(kiln_value *x, kiln_value *positions, kiln_value *cosines, kiln_value *sines,
                           bool interleaved);
