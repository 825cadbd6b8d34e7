/* Products with 4-bit weights; see kiln_nibble_panel. */
#pragma once

#include "cpu/simd/vector.h"

enum { WORD_NIBBLES = 8, TOP_NIBBLE_BIT = 19 };

/* Weight `i` of each word, less its zero point. Put at the top of the fraction of 16.0, it makes 16 more than itself.
 */
INLINE floats nibble_of(unsigned_words word, int i, floats raised_zero) {
  word = 4 * i < TOP_NIBBLE_BIT ? word << (TOP_NIBBLE_BIT - 4 * i) : word >> (4 * i - TOP_NIBBLE_BIT);
  return (floats)((word & 15U << TOP_NIBBLE_BIT) | (unsigned_words)splat(16)) - raised_zero;
}

INLINE const float *block_at(const kiln_nibble_panel *panel, int64_t block) {
  return (const float *)panel->data + block * (1 + panel->shifted + panel->block_words) * panel->width;
}

INLINE floats raised_zero_at(const kiln_nibble_panel *panel, const float *scales) {
  return panel->shifted ? load(scales + panel->width) : splat(panel->raised_zero);
}

static void expand_nibbles(float *out, const kiln_nibble_panel *panel, int64_t first, int64_t count) {
  int64_t width = panel->width, block = first / panel->block_words, word = first % panel->block_words;
  for (; count > 0; count--, out += WORD_NIBBLES * width) {
    const float *scales = block_at(panel, block), *row = scales + (1 + panel->shifted + word) * width;
    for (int64_t at = 0; at < width; at += LANES) {
      floats scale = load(scales + at), zero = raised_zero_at(panel, scales + at);
      unsigned_words nibbles = (unsigned_words)load(row + at);
      UNROLLED for (int i = 0; i < WORD_NIBBLES; i++) store(out + i * width + at, nibble_of(nibbles, i, zero) * scale);
    }
    if (++word == panel->block_words) word = 0, block++;
  }
}

INLINE void multiply_nibble_vectors(float *out, const float *row, const kiln_nibble_panel *panel, int64_t count,
                                    int vectors) {
  floats totals[PANEL_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) totals[v] = splat(0);
  for (int64_t block = 0, width = (int64_t)vectors * LANES; count > 0; block++, count -= panel->block_words) {
    const float *scales = block_at(panel, block), *nibbles = scales + (1 + panel->shifted) * width;
    floats zeros[PANEL_VECTORS], sums[PANEL_VECTORS][2];
    UNROLLED for (int v = 0; v < vectors; v++) zeros[v] = raised_zero_at(panel, scales + v * LANES),
                                               sums[v][0] = sums[v][1] = splat(0);
    for (int64_t left = KILN_MIN(count, panel->block_words); left > 0; left--, nibbles += width, row += WORD_NIBBLES) {
      UNROLLED for (int i = 0; i < WORD_NIBBLES; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[v][i % 2] = accumulate(
            sums[v][i % 2], splat(row[i]), nibble_of((unsigned_words)load(nibbles + v * LANES), i, zeros[v]));
      }
    }
    UNROLLED for (int v = 0; v < vectors; v++) totals[v] =
        multiply_add(sums[v][0] + sums[v][1], load(scales + v * LANES), totals[v]);
  }
  UNROLLED for (int v = 0; v < vectors; v++) store(out + v * LANES, totals[v]);
}

static void multiply_nibbles(float *out, const float *row, const kiln_nibble_panel *panel, int64_t count) {
  UNROLLED for (int vectors = 1; vectors <= PANEL_VECTORS; vectors++) {
    if (panel->width == (int64_t)vectors * LANES) multiply_nibble_vectors(out, row, panel, count, vectors);
  }
}
