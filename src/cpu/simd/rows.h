/* Reductions, softmax and norms, along a row or down columns. Both are built on one fold over a strip of vectors. */
#pragma once

#include "cpu/simd/functions.h"

/* Folds are taken in two levels, so the rounding error of a long sum grows slowly. */
enum { FOLD_VECTORS = 128, FOLD_CHAINS = 4 };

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

INLINE void softmax_strip(strip in, bool row) {
  floats greatest = fold_all(KILN_MAXIMUM, TERM_PLAIN, in, splat(0), row);
  scale_strip(in, 1 / fold_all(KILN_SUM, TERM_EXPONENTIAL, in, greatest, row));
}

/* The mean is corrected once, which matters when it is far larger than the spread. */
INLINE void norm_strip(strip in, int64_t length, bool centered, float epsilon, bool row) {
  floats count = splat((float)length), mean = splat(0);
  for (int pass = 0; centered && pass < 2; pass++) mean += fold_all(KILN_SUM, TERM_DEVIATION, in, mean, row) / count;
  scale_strip(in, 1 / square_root(fold_all(KILN_SUM, TERM_SQUARE, in, mean, row) / count + epsilon));
}

static float reduce_row(kiln_reduction how, const float *row, int64_t length) {
  return reduce_strip(how, row_strip(row, length), true)[0];
}

static void softmax_row(float *row, int64_t length) { softmax_strip(row_strip(row, length), true); }

static void norm_row(float *row, int64_t length, bool centered, float epsilon) {
  norm_strip(row_strip(row, length), length, centered, epsilon, true);
}

static void reduce_columns(kiln_reduction how, float *out, const float *matrix, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < columns; at += LANES)
    store(out + at, reduce_strip(how, (strip){(float *)matrix + at, rows, columns}, false));
}

static void softmax_columns(float *matrix, int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < columns; at += LANES) softmax_strip((strip){matrix + at, rows, columns}, false);
}

static void norm_columns(float *matrix, int64_t rows, int64_t columns, bool centered, float epsilon) {
  for (int64_t at = 0; at < columns; at += LANES)
    norm_strip((strip){matrix + at, rows, columns}, rows, centered, epsilon, false);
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

static float score_row(float *row, int64_t length, float scale, const float *bias) {
  floats greatest = splat(-INFINITY);
  int64_t rest = length % LANES, at = 0;
  for (; at < length - rest; at += LANES) {
    floats x = multiply_add(load(row + at), splat(scale), bias ? load(bias + at) : splat(0));
    store(row + at, x);
    greatest = greater_of(x, greatest);
  }
  if (rest) {
    floats x = multiply_add(load_first(row + at, rest), splat(scale), bias ? load_first(bias + at, rest) : splat(0));
    store_first(row + at, x, rest);
    greatest = greater_of(choose(first_lanes(rest), x, greatest), greatest);
  }
  return fold_lanes(KILN_MAXIMUM, greatest)[0];
}

static float exponentiate_row(float *row, int64_t length, float shift) {
  return fold_all(KILN_SUM, TERM_EXPONENTIAL, row_strip(row, length), splat(shift), true)[0];
}

static void scale_row(float *row, int64_t length, float scale) { scale_strip(row_strip(row, length), splat(scale)); }
