/* Copies between strided matrices of four-byte elements, and between those and bytes. */
#pragma once

#include "cpu/simd/vector.h"

INLINE kiln_matrix flipped(kiln_matrix matrix) {
  return (kiln_matrix){matrix.data, matrix.column_step, matrix.row_step};
}

INLINE loose_word *word_at(kiln_matrix matrix, int64_t row, int64_t column) {
  return (loose_word *)matrix.data + row * matrix.row_step + column * matrix.column_step;
}

/* In these two, the last piece overlaps the one before it, in place of a tail. */
INLINE void copy_vectors(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns, bool repeated) {
  for (int64_t row = 0; row < rows; row++) {
    loose_word *out = word_at(to, row, 0);
    const loose_word *in = word_at(from, row, 0);
    floats last = repeated ? (floats)((words){0} + *in) : load(in + columns - LANES);
    for (int64_t at = 0; at < columns - LANES; at += LANES) store(out + at, repeated ? last : load(in + at));
    store(out + columns - LANES, last);
  }
}

static void copy_squares(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i += SQUARE)
    for (int64_t j = 0; j < columns; j += SQUARE) {
      int64_t row = KILN_MIN(i, rows - SQUARE), column = KILN_MIN(j, columns - SQUARE);
      transpose_square(word_at(to, row, column), to.row_step, word_at(from, row, column), from.column_step);
    }
}

INLINE void copy_words(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    loose_word *out = word_at(to, row, 0);
    const loose_word *in = word_at(from, row, 0);
    _Pragma("GCC unroll 4") for (int64_t at = 0; at < columns; at++) out[at * to.column_step] =
        in[at * from.column_step];
  }
}

/* From a few planes to dense pixels, as when an image's channels are moved last. */
INLINE void interleave(kiln_matrix to, kiln_matrix from, int64_t rows, int planes) {
  for (int64_t done = 0; done < rows; done += LANES) {
    int64_t row = KILN_MIN(done, rows - LANES);
    UNROLLED for (int part = 0; part < planes; part++) {
      words position = lane_numbers() + part * LANES;
      floats pixels = permute(load(word_at(from, row, 0)), position / planes);
      UNROLLED for (int plane = 1; plane < planes; plane++) pixels =
          choose(position % planes == plane, permute(load(word_at(from, row, plane)), position / planes), pixels);
      store(word_at(to, row, 0) + (int64_t)part * LANES, pixels);
    }
  }
}

static void copy_matrix(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns) {
  if (to.column_step != 1 && to.row_step == 1) {
    int64_t length = rows;
    to = flipped(to), from = flipped(from), rows = columns, columns = length;
  }
  bool along = to.column_step == 1;
  if (along && columns >= LANES && from.column_step == 1) copy_vectors(to, from, rows, columns, false);
  else if (along && columns >= LANES && from.column_step == 0) copy_vectors(to, from, rows, columns, true);
  else if (along && from.row_step == 1 && rows >= SQUARE && columns >= SQUARE) copy_squares(to, from, rows, columns);
  else if (along && from.row_step == 1 && rows >= LANES && columns == 3 && to.row_step == 3)
    interleave(to, from, rows, 3);
  else if (columns < SQUARE && rows > columns) copy_words(flipped(to), flipped(from), columns, rows);
  else copy_words(to, from, rows, columns);
}

static void gather_rows(kiln_matrix to, const void *from, const int64_t *offsets, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    loose_word *out = word_at(to, row, 0);
    const loose_word *in = (const loose_word *)from + offsets[row];
    int64_t at = 0;
    for (; at + LANES <= columns; at += LANES) store(out + at, load(in + at));
    if (at < columns) store_first(out + at, load_first(in + at, columns - at), columns - at);
  }
}

/* Where the columns of a vector lie close together, as when an image is resized or padded, it is a permutation of one
 * or two that are loaded whole. */
static void gather_grid(kiln_matrix to, const void *from, const int64_t *row_offsets, const int64_t *column_offsets,
                        int64_t rows, int64_t columns) {
  for (int64_t at = 0; at < columns; at += LANES) {
    int64_t count = KILN_MIN(LANES, columns - at), lowest = INT64_MAX, highest = INT64_MIN;
    const int64_t *offsets = column_offsets + at;
    for (int64_t i = 0; i < count; i++) lowest = KILN_MIN(lowest, offsets[i]), highest = KILN_MAX(highest, offsets[i]);
    int64_t span = highest - lowest + 1, second = KILN_MAX(span - LANES, 0);
    if (second > LANES) {
      for (int64_t row = 0; row < rows; row++) {
        loose_word *out = word_at(to, row, at);
        const loose_word *in = (const loose_word *)from + row_offsets[row];
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) out[i] = in[offsets[i]];
      }
      continue;
    }
    int32_t relative[LANES] = {0};
    for (int64_t i = 0; i < count; i++) relative[i] = (int32_t)(offsets[i] - lowest);
    words lanes = (words)load(relative), beyond = lanes >= LANES;
    lanes -= beyond & (int32_t)second;
    for (int64_t row = 0; row < rows; row++) {
      const loose_word *in = (const loose_word *)from + (row_offsets[row] + lowest);
      floats x = permute(load_first(in, span - second), lanes);
      if (second) x = choose(beyond, permute(load(in + second), lanes), x);
      if (count == LANES) store(word_at(to, row, at), x);
      else store_first(word_at(to, row, at), x, count);
    }
  }
}

/* ---- Bytes */

INLINE void widen_rows(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns, bool is_signed) {
  for (int64_t row = 0; row < rows; row++) {
    loose_word *out = word_at(to, row, 0);
    const char *in = (const char *)from.data + row * from.row_step;
    int64_t at = 0;
    for (; at + LANES <= columns; at += LANES) store(out + at, (floats)load_bytes(in + at, LANES, is_signed));
    if (at < columns) store_first(out + at, (floats)load_bytes(in + at, columns - at, is_signed), columns - at);
  }
}

static void widen_matrix(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns, bool is_signed) {
  if (is_signed) widen_rows(to, from, rows, columns, true);
  else widen_rows(to, from, rows, columns, false);
}

static void narrow_matrix(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    char *out = (char *)to.data + row * to.row_step;
    const loose_word *in = word_at(from, row, 0);
    int64_t at = 0;
    for (; at + LANES <= columns; at += LANES) store_bytes(out + at, (words)load(in + at), LANES);
    if (at < columns) store_bytes(out + at, (words)load_first(in + at, columns - at), columns - at);
  }
}

static void convert_bytes(void *to, kiln_dtype to_dtype, const void *from, kiln_dtype from_dtype, int64_t count) {
  const uint8_t *in = from;
  int64_t at = 0;
  if (to_dtype == KILN_INT16) {
    int16_t *out = to;
    int32_t kept = from_dtype == KILN_INT8 ? -1 : 0x00FF00FF;
    for (int64_t each = sizeof(floats) / 2; at + each <= count; at += each)
      store(out + at, (floats)(load_pairs(in + at) & kept));
    for (; at < count; at++) out[at] = (int16_t)((int8_t)in[at] & kept);
    return;
  }
  uint8_t *out = to;
  uint32_t flip = to_dtype == from_dtype ? 0 : 0x80808080;
  for (int64_t each = sizeof(floats); at + each <= count; at += each)
    store(out + at, (floats)((unsigned_words)load(in + at) ^ flip));
  for (; at < count; at++) out[at] = (uint8_t)(in[at] ^ flip);
}
