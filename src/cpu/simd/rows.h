/* Reductions, softmax and norms, along a row or down columns. Both are built on one fold over a strip of vectors. */
#pragma once

#include "cpu/simd/functions.h"

/* Folds are taken in two levels, so the rounding error of a long sum grows slowly. */
enum { FOLD_VECTORS = 128, FOLD_CHAINS = 4 };

/* Each stage is taken for so many rows before the next, as one row's stages would wait for each other. */
enum { STAGE_ROWS = 8 };

/* What is folded, of each element x. The last two also replace it. */
typedef enum {
  TERM_PLAIN,
  TERM_DEVIATION,  /* x - shift */
  TERM_SQUARE,     /* x = x - shift; x * x */
  TERM_EXPONENTIAL /* x = exp(x - shift) */
} term;

/* `count` whole vectors, `step` floats apart, and then one of `rest` lanes. */
typedef struct {
  float *data;
  int64_t count, step, rest;
} strip;

INLINE strip row_strip(const float *row, int64_t length) {
  return (strip){(float *)row, length / LANES, LANES, length % LANES};
}

INLINE floats identity_of(kiln_reduction how) {
  return splat(how == KILN_SUM ? 0 : how == KILN_PRODUCT ? 1 : how == KILN_MAXIMUM ? -INFINITY : INFINITY);
}

INLINE floats combine(kiln_reduction how, floats a, floats b) {
  return how == KILN_SUM ? a + b : how == KILN_PRODUCT ? a * b : how == KILN_MAXIMUM ? maximum(a, b) : minimum(a, b);
}

INLINE floats term_at(term kind, float *at, int64_t lanes, floats shift) {
  floats x = lanes < LANES ? load_first(at, lanes) : load(at);
  if (kind == TERM_PLAIN) return x;
  x -= shift;
  if (kind == TERM_DEVIATION) return x;
  if (kind == TERM_EXPONENTIAL) x = exp_of_negative(x);
  if (lanes < LANES) store_first(at, x, lanes);
  else store(at, x);
  return kind == TERM_SQUARE ? x * x : x;
}

INLINE floats fold(kiln_reduction how, term kind, strip in, floats shift) {
  floats identity = identity_of(how), total = identity;
  for (int64_t i = 0; i < in.count;) {
    floats chains[FOLD_CHAINS] = {identity, identity, identity, identity};
    int64_t end = KILN_MIN(i + FOLD_VECTORS, in.count);
    while (i + FOLD_CHAINS <= end) {
      UNROLLED for (int c = 0; c < FOLD_CHAINS; c++, i++) {
        chains[c] = combine(how, term_at(kind, in.data + i * in.step, LANES, shift), chains[c]);
      }
    }
    for (; i < end; i++) chains[0] = combine(how, term_at(kind, in.data + i * in.step, LANES, shift), chains[0]);
    total = combine(how, total, combine(how, combine(how, chains[0], chains[1]), combine(how, chains[2], chains[3])));
  }
  if (!in.rest) return total;
  floats last = term_at(kind, in.data + in.count * in.step, in.rest, shift);
  return combine(how, total, choose(first_lanes(in.rest), last, identity));
}

/* Every lane gets the fold of all lanes. */
INLINE floats fold_lanes(kiln_reduction how, floats x) {
  UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) x =
      combine(how, x, permute(x, lane_numbers() ^ distance));
  return x;
}

/* A row is folded across its lanes too; in a strip of columns, each lane keeps to itself. */
INLINE floats fold_all(kiln_reduction how, term kind, strip in, floats shift, bool row) {
  floats total = fold(how, kind, in, shift);
  return row ? fold_lanes(how, total) : total;
}

INLINE void scale_strip(strip in, floats scale) {
  for (int64_t i = 0; i < in.count; i++, in.data += in.step) store(in.data, load(in.data) * scale);
  if (in.rest) store_first(in.data, load_first(in.data, in.rest) * scale, in.rest);
}

INLINE floats reduce_strip(kiln_reduction how, strip in, bool row) {
  switch (how) {
  case KILN_SUM: return fold_all(KILN_SUM, TERM_PLAIN, in, splat(0), row);
  case KILN_PRODUCT: return fold_all(KILN_PRODUCT, TERM_PLAIN, in, splat(0), row);
  case KILN_MAXIMUM: return fold_all(KILN_MAXIMUM, TERM_PLAIN, in, splat(0), row);
  default: return fold_all(KILN_MINIMUM, TERM_PLAIN, in, splat(0), row);
  }
}

/* These take `count` strips, each `pitch` floats after the one before. */
INLINE strip nth(strip first, int64_t pitch, int64_t i) {
  first.data += i * pitch;
  return first;
}

INLINE void softmax_strips(strip in, int64_t pitch, int64_t count, bool row) {
  floats each[STAGE_ROWS];
  for (int64_t i = 0; i < count; i++) each[i] = fold_all(KILN_MAXIMUM, TERM_PLAIN, nth(in, pitch, i), splat(0), row);
  for (int64_t i = 0; i < count; i++)
    each[i] = 1 / fold_all(KILN_SUM, TERM_EXPONENTIAL, nth(in, pitch, i), each[i], row);
  for (int64_t i = 0; i < count; i++) scale_strip(nth(in, pitch, i), each[i]);
}

/* The mean is corrected once, which matters when it is far larger than the spread. */
INLINE void norm_strips(strip in, int64_t pitch, int64_t count, int64_t length, bool centered, float epsilon,
                        bool row) {
  floats each[STAGE_ROWS] = {0}, divisor = splat((float)length);
  for (int pass = 0; centered && pass < 2; pass++)
    for (int64_t i = 0; i < count; i++)
      each[i] += fold_all(KILN_SUM, TERM_DEVIATION, nth(in, pitch, i), each[i], row) / divisor;
  for (int64_t i = 0; i < count; i++)
    each[i] = 1 / square_root(fold_all(KILN_SUM, TERM_SQUARE, nth(in, pitch, i), each[i], row) / divisor + epsilon);
  for (int64_t i = 0; i < count; i++) scale_strip(nth(in, pitch, i), each[i]);
}

static void reduce_rows(kiln_reduction how, float *out, const float *matrix, int64_t rows, int64_t length) {
  for (int64_t r = 0; r < rows; r++) out[r] = reduce_strip(how, row_strip(matrix + r * length, length), true)[0];
}

static void softmax_rows(float *matrix, int64_t rows, int64_t length) {
  for (int64_t r = 0; r < rows; r += STAGE_ROWS)
    softmax_strips(row_strip(matrix + r * length, length), length, KILN_MIN(STAGE_ROWS, rows - r), true);
}

static void norm_rows(float *matrix, int64_t rows, int64_t length, bool centered, float epsilon) {
  for (int64_t r = 0; r < rows; r += STAGE_ROWS)
    norm_strips(row_strip(matrix + r * length, length), length, KILN_MIN(STAGE_ROWS, rows - r), length, centered,
                epsilon, true);
}

static void reduce_columns(kiln_reduction how, float *out, const float *matrix, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < columns; at += LANES)
    store(out + at, reduce_strip(how, (strip){(float *)matrix + at, rows, columns}, false));
}

static void softmax_columns(float *matrix, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < columns; at += LANES) softmax_strips((strip){matrix + at, rows, columns}, 0, 1, false);
}

static void norm_columns(float *matrix, int64_t rows, int64_t columns, bool centered, float epsilon) {
  for (int64_t at = 0; at < columns; at += LANES)
    norm_strips((strip){matrix + at, rows, columns}, 0, 1, rows, centered, epsilon, false);
}

static void rank_columns(kiln_reduction how, float *best, int32_t *where, const float *matrix, int64_t first_row,
                         int64_t rows, int64_t columns) {
  floats sign = splat(how == KILN_ARGMAX ? 1 : -1);
  for (int64_t r = 0; r < rows; r++, matrix += columns)
    for (int64_t at = 0; at < columns; at += LANES) {
      floats x = load(matrix + at), held = load(best + at);
      words wins = ~(x * sign <= held * sign) & ~is_nan(held);
      store(best + at, choose(wins, x, held));
      store(where + at, choose(wins, (floats)((words){0} + (int32_t)(first_row + r)), load(where + at)));
    }
}

static void add_moments(float *moments, int64_t pitch, const float *matrix, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < columns; at += LANES) {
    floats shift = load(moments + at), sum = splat(0), squares = splat(0);
    for (int64_t r = 0; r < rows; r++) {
      floats x = load(matrix + r * columns + at) - shift;
      sum += x, squares = multiply_add(x, x, squares);
    }
    store(moments + pitch + at, load(moments + pitch + at) + sum);
    store(moments + 2 * pitch + at, load(moments + 2 * pitch + at) + squares);
  }
}

static void standardise(float *matrix, int64_t rows, int64_t columns, const float *means, const float *scales) {
  for (int64_t r = 0; r < rows; r++, matrix += columns)
    for (int64_t at = 0; at < columns; at += LANES)
      store(matrix + at, (load(matrix + at) - load(means + at)) * load(scales + at));
}

/* The rest of a row's last vector gets -infinity, which weighs nothing. */
static void score_rows(kiln_matrix scores, int64_t rows, int64_t length, float scale, kiln_matrix bias,
                       float *out_greatest) {
  int64_t rest = length % LANES;
  for (int64_t r = 0; r < rows; r++) {
    float *row = (float *)scores.data + r * scores.row_step;
    const float *terms = bias.data ? (const float *)bias.data + r * bias.row_step : NULL;
    floats greatest = splat(-INFINITY);
    int64_t at = 0;
    for (; at < length - rest; at += LANES) {
      floats x = multiply_add(load(row + at), splat(scale), terms ? load(terms + at) : splat(0));
      store(row + at, x);
      greatest = greater_of(x, greatest);
    }
    if (rest) {
      floats x =
          multiply_add(load_first(row + at, rest), splat(scale), terms ? load_first(terms + at, rest) : splat(0));
      store(row + at, x = choose(first_lanes(rest), x, splat(-INFINITY)));
      greatest = greater_of(x, greatest);
    }
    UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) greatest =
        greater_of(greatest, permute(greatest, lane_numbers() ^ distance));
    out_greatest[r] = greatest[0];
  }
}

static void exponentiate_rows(kiln_matrix scores, int64_t rows, int64_t length, const float *shifts, float *out_sums) {
  strip first = row_strip(scores.data, kiln_round_up(length, LANES));
  for (int64_t r = 0; r < rows; r++)
    out_sums[r] = fold_all(KILN_SUM, TERM_EXPONENTIAL, nth(first, scores.row_step, r), splat(shifts[r]), true)[0];
}

static void scale_rows(kiln_matrix matrix, int64_t rows, int64_t length, const float *scales) {
  for (int64_t r = 0; r < rows; r++)
    scale_strip(nth(row_strip(matrix.data, length), matrix.row_step, r), splat(scales[r]));
}
