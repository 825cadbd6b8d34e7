/* TfIdfVectorizer, on integer tokens. Every n-gram of the pool is compared with every window of the input. */
#include "ops/operands.h"

static int64_t required_int(const kiln_site *site, const char *name, int64_t least) {
  int64_t number = kiln_attribute_get(site, name, KILN_ATTRIBUTE_INT)->ints.at[0];
  if (number < least) KILN_REJECT("'%s' is %" PRId64 "; it must be at least %" PRId64, name, number, least);
  return number;
}

/* How often each of `grams` [G, n] occurs in each row of `tokens` [B, L], as [B, G]. The tokens of an occurrence are
 * evenly spaced, with up to `most_skipped` others between neighbours. */
static kiln_value *count_occurrences(kiln_value *tokens, kiln_value *grams, int64_t most_skipped) {
  enum { ROW, GRAM, SKIP, START, MEMBER, RANK };
  kiln_graph *graph = tokens->graph;
  kiln_size length = kiln_dim(tokens, 1), n = kiln_dim(grams, 1);
  kiln_size skips = kiln_size_plus(kiln_size_min(kiln_size_of(kiln_size_is(n, 1) ? 0 : most_skipped), length), 1);
  kiln_value *skip = kiln_iota_along(graph, skips, SKIP, RANK);
  kiln_value *reach = kiln_mul(kiln_add(skip, kiln_like(skip, 1)), kiln_iota_along(graph, n, MEMBER, RANK));
  kiln_value *places = kiln_add(kiln_iota_along(graph, length, START, RANK), reach);

  kiln_value *windows = kiln_gather(tokens, 1, kiln_squeeze(places, kiln_axis_bit(ROW)), false);
  grams = kiln_unsqueeze(grams, kiln_axis_bit(ROW) | kiln_axis_range(SKIP, MEMBER));
  kiln_value *agrees = kiln_and(kiln_equal(windows, grams), kiln_less(places, kiln_size_scalar(graph, length)));
  kiln_value *found = kiln_reduce(kiln_cast(agrees, KILN_FLOAT32), KILN_MINIMUM, kiln_axis_bit(MEMBER));
  return kiln_squeeze(kiln_reduce(found, KILN_SUM, kiln_axis_range(SKIP, MEMBER)), kiln_axis_range(SKIP, RANK));
}

/* [B, G], for all the n-grams of the pool in its order. Those whose length is not asked for count 0. */
static kiln_value *count_pool(const kiln_site *site, kiln_value *tokens) {
  if (kiln_attribute_find(site, "pool_strings", KILN_ATTRIBUTE_STRINGS))
    KILN_DECLINE("strings are not supported; map the tokens to integers and use 'pool_int64s'");
  const kiln_attribute *pool = kiln_attribute_get(site, "pool_int64s", KILN_ATTRIBUTE_INTS);
  const kiln_attribute *starts = kiln_attribute_get(site, "ngram_counts", KILN_ATTRIBUTE_INTS);
  int64_t shortest = required_int(site, "min_gram_length", 1),
          longest = required_int(site, "max_gram_length", shortest);
  int64_t most_skipped = required_int(site, "max_skip_count", 0);

  kiln_values parts = {0};
  for (int n = 1; n <= starts->ints.count; n++) {
    int64_t start = starts->ints.at[n - 1], end = n < starts->ints.count ? starts->ints.at[n] : pool->ints.count;
    if (start < 0 || end < start || end > pool->ints.count || (end - start) % n)
      KILN_REJECT("'ngram_counts' puts the %d-grams at %" PRId64 " to %" PRId64 ", which does not fit a pool of %d", n,
                  start, end, pool->ints.count);
    if (start == end) continue;
    int64_t dims[] = {(end - start) / n, n};
    kiln_value *counts = kiln_float(site->graph, KILN_FLOAT32, 0);
    if (n >= shortest && n <= longest)
      counts = count_occurrences(tokens, kiln_literal(site->graph, KILN_INT64, 2, dims, pool->ints.at + start),
                                 most_skipped);
    KILN_PUSH(site->graph->arena, parts,
              kiln_broadcast(counts, &KILN_SHAPE(kiln_dim(tokens, 0), kiln_size_of(dims[0]))));
  }
  if (parts.count == 0) KILN_REJECT("the pool holds no n-grams");
  return kiln_concat(parts.count, parts.at, 1);
}

/* Adds the count of each n-gram to the column of the output that `ngram_indexes` gives it. */
static kiln_value *place_counts(const kiln_site *site, kiln_value *counts) {
  const kiln_attribute *columns = kiln_attribute_get(site, "ngram_indexes", KILN_ATTRIBUTE_INTS);
  int64_t grams = kiln_dim(counts, 1).constant, last = 0;
  kiln_expect_entries(columns->ints.count, (int)grams, "'ngram_indexes'", "n-gram");
  KILN_EACH(column, columns->ints) {
    if (*column < 0 || *column > INT32_MAX)
      KILN_REJECT("'ngram_indexes' holds %" PRId64 ", which is no column", *column);
    last = KILN_MAX(last, *column);
  }
  kiln_shape shape = KILN_SHAPE(kiln_dim(counts, 0), kiln_size_of(last + 1));
  kiln_value *rows = kiln_iota_along(site->graph, shape.dims[0], 0, 2);
  kiln_value *positions = kiln_add(kiln_mul(rows, kiln_size_scalar(site->graph, shape.dims[1])),
                                   kiln_literal(site->graph, KILN_INT64, 1, &grams, columns->ints.at));
  return kiln_scatter(kiln_broadcast(kiln_like(counts, 0), &shape), positions, counts, KILN_SUM);
}

static void lower_tf_idf(kiln_site *site) {
  enum { TF, IDF, TFIDF };
  kiln_value *x = kiln_expect_least_rank(kiln_expect_integer(site->inputs[0], "the tokens"), 1, "the tokens");
  kiln_value *tokens = kiln_rank(x) == 1 ? kiln_place_at(x, 1, 2) : kiln_expect_rank(x, 2, "a batch of tokens");
  int mode = kiln_attribute_choice(site, "mode", KILN_CHOICES("TF", "IDF", "TFIDF"));
  kiln_value *y = place_counts(site, count_pool(site, kiln_cast(tokens, KILN_INT64)));
  if (mode == IDF) y = kiln_min(y, kiln_like(y, 1));

  const kiln_attribute *weights = kiln_attribute_find(site, "weights", KILN_ATTRIBUTE_FLOATS);
  if (weights && mode != TF) {
    int64_t count = weights->floats.count;
    kiln_require_equal(site->graph, kiln_size_of(count), kiln_dim(y, 1), "there must be as many weights as columns");
    y = kiln_mul(y, kiln_literal(site->graph, KILN_FLOAT32, 1, &count, weights->floats.at));
  }
  site->outputs[0] = kiln_rank(x) == 1 ? kiln_flatten(y) : y;
}

const kiln_operator kiln_ngram_operators[] = {
    {"TfIdfVectorizer", 1, 1, lower_tf_idf, .limits = "Integer tokens only. The work grows with the size of the pool."},
    {0},
};
