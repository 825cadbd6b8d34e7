#include "ops/heads.h"

#include <math.h>

#include "ops/arrange.h"

kiln_value *kiln_split_heads(kiln_value *x, int64_t heads, const char *what) {
  kiln_expect_rank(x, 3, what);
  kiln_size channels = kiln_exact_quotient(x->graph, kiln_dim(x, 2), kiln_size_of(heads),
                                           "the hidden size must be a multiple of the number of heads");
  return kiln_swap_axes(kiln_split_axis(x, 2, kiln_size_of(heads), channels), 1, 2);
}

kiln_value *kiln_merge_heads(kiln_value *x) { return kiln_merge_axes(kiln_swap_axes(x, 1, 2), 2, 4); }

kiln_value *kiln_after_past(kiln_value *past, kiln_value *x, const char *what) {
  return past ? kiln_join(kiln_expect_rank(past, 4, what), x, 2) : x;
}

/* Keys or values with a head for each of those of `user`. */
static kiln_value *shared_by(kiln_value *x, const kiln_value *user) {
  kiln_require_equal(x->graph, kiln_dim(user, 0), kiln_dim(x, 0),
                     "the batch sizes of queries, keys and values must match");
  kiln_size group = kiln_exact_quotient(x->graph, kiln_dim(user, 1), kiln_dim(x, 1),
                                        "the query heads must be a multiple of the key and value heads");
  return kiln_repeat_each(kiln_widen(x), 1, group);
}

kiln_value *kiln_attention_scores(kiln_value *queries, kiln_value *keys, float scale) {
  kiln_expect_rank(kiln_expect_float(queries, "the queries"), 4, "the queries");
  kiln_expect_rank(keys, 4, "the keys");
  kiln_size channels = kiln_require_equal(queries->graph, kiln_dim(queries, 3), kiln_dim(keys, 3),
                                          "the head sizes of queries and keys must match");
  kiln_value *scores = kiln_matmul(kiln_widen(queries), kiln_swap_axes(shared_by(keys, queries), 2, 3));
  if (scale != 0) return kiln_mul(scores, kiln_like(scores, scale));
  return kiln_mul(scores, kiln_div(kiln_like(scores, 1), kiln_unary(KILN_OP_SQRT, kiln_size_like(scores, channels))));
}

kiln_value *kiln_soft_cap(kiln_value *scores, float cap) {
  if (cap <= 0) return scores;
  return kiln_mul(kiln_unary(KILN_OP_TANH, kiln_div(scores, kiln_like(scores, cap))), kiln_like(scores, cap));
}

kiln_value *kiln_attention_mix(kiln_value *probabilities, kiln_value *values) {
  kiln_expect_rank(kiln_expect_float(values, "the values"), 4, "the values");
  kiln_require_equal(values->graph, kiln_dim(probabilities, 3), kiln_dim(values, 2),
                     "there must be as many keys as values");
  kiln_value *shared = shared_by(values, probabilities);
  return kiln_cast(kiln_matmul(kiln_cast(probabilities, shared->dtype), shared), values->dtype);
}

kiln_value *kiln_add_bias(kiln_value *bias, kiln_value *more) {
  if (!bias || !more) return bias ? bias : more;
  return kiln_add(bias, kiln_cast(more, bias->dtype));
}

kiln_value *kiln_mask_bias(const kiln_value *scores, kiln_value *allowed, double penalty) {
  return kiln_select(allowed, kiln_like(scores, 0), kiln_like(scores, penalty));
}

kiln_value *kiln_query_positions(const kiln_value *scores, kiln_value *first) {
  return kiln_add(kiln_iota_along(scores->graph, kiln_dim(scores, 2), 2, 4), first);
}

kiln_value *kiln_key_positions(const kiln_value *scores) { return kiln_iota(scores->graph, kiln_dim(scores, 3)); }

kiln_value *kiln_causal_bias(const kiln_value *scores, kiln_size first) {
  kiln_value *own = kiln_query_positions(scores, kiln_size_scalar(scores->graph, first));
  return kiln_mask_bias(scores, kiln_at_most(kiln_key_positions(scores), own), -INFINITY);
}

kiln_value *kiln_rotate(kiln_value *x, kiln_value *cosines, kiln_value *sines, bool interleaved) {
  kiln_size pairs = kiln_dim(cosines, -1), two = kiln_size_of(2), turned = kiln_size_times(pairs, 2);
  kiln_expect_at_most(x->graph, turned, kiln_dim(x, 3), "the rotated channels must be no more than the head size");
  int pair_axis = interleaved ? 4 : 3;
  kiln_value *head = kiln_part(kiln_widen(kiln_expect_float(x, "the input")), 3, 0, turned);
  kiln_shape half = head->shape;
  half.dims[3] = pairs;
  cosines = kiln_insert_axis(kiln_broadcast(kiln_cast(cosines, head->dtype), &half), pair_axis);
  sines = kiln_insert_axis(kiln_broadcast(kiln_cast(sines, head->dtype), &half), pair_axis);

  /* (a, b) becomes (a, b) cos + (-b, a) sin, as one map. */
  head = interleaved ? kiln_split_axis(head, 3, pairs, two) : kiln_split_axis(head, 3, two, pairs);
  kiln_value *signs =
      kiln_place_at(kiln_cast(kiln_steps(x->graph, kiln_size_of(-1), two, two), head->dtype), pair_axis, 5);
  head = kiln_add(kiln_mul(head, cosines), kiln_mul(kiln_mul(kiln_reverse(head, pair_axis), signs), sines));
  head = kiln_cast(kiln_merge_axes(head, 3, 5), x->dtype);
  kiln_size rest = kiln_size_sub(kiln_dim(x, 3), turned);
  return kiln_size_is(rest, 0) ? head : kiln_join(head, kiln_slice(x, 3, turned, rest), 3);
}

static kiln_value *look_up(kiln_value *table, kiln_value *positions, const char *what) {
  return kiln_insert_axis(kiln_gather(kiln_expect_rank(table, 2, what), 0, positions, true), 1);
}

kiln_value *kiln_rotate_at(kiln_value *x, kiln_value *positions, kiln_value *cosines, kiln_value *sines,
                           bool interleaved) {
  kiln_expect_rank(kiln_expect_integer(positions, "'position_ids'"), 2, "'position_ids'");
  return kiln_rotate(x, look_up(cosines, positions, "'cos_cache'"), look_up(sines, positions, "'sin_cache'"),
                     interleaved);
}
