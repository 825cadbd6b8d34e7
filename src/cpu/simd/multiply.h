/* The microkernel of matrix products. A tile of sums stays in registers; each step broadcasts one element from each of
 * its rows, and multiplies it by one row of the panel. Every sum is taken in order in float32, whatever the tile. */
#pragma once

#include "cpu/simd/chain.h"

enum {
  STEPS_PER_ROUND = 4,
  LINE_BYTES = 64,
  /* Enough to fetch a panel in the course of four tiles. */
  LINES_PER_ROUND = (PANEL_VECTORS * sizeof(floats) + LINE_BYTES - 1) / LINE_BYTES
};

/* The next panel is fetched evenly over all tiles of this one, so that weights arrive from memory without a stall. */
typedef struct {
  uintptr_t at, step;
} lookahead;

INLINE void multiply_step(floats sums[][PANEL_VECTORS], const float *const *rows, int64_t k, const float *panel,
                          int height, int vectors) {
  floats factors[PANEL_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) factors[v] = load(panel + v * LANES);
  UNROLLED for (int r = 0; r < height; r++) {
    floats element = splat(rows[r][k]);
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = accumulate(sums[r][v], element, factors[v]);
  }
}

INLINE void multiply_tile(const kiln_panel_product *product, int64_t first_row, lookahead *ahead, floats *piece_rows,
                          int height, int vectors) {
  floats sums[KILN_TILE_ROWS][PANEL_VECTORS];
  UNROLLED for (int r = 0; r < height; r++) { UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0); }
  const float *panel = product->panel, *const *table = product->table + first_row;
  int64_t width = (int64_t)vectors * LANES, end = product->first + product->depth;
  for (int64_t segment = 0; segment < product->segments; segment++, table += product->table_pitch) {
    const float *rows[KILN_TILE_ROWS];
    UNROLLED for (int r = 0; r < height; r++) rows[r] = table[r];
    int64_t k = product->first;
    for (; k <= end - STEPS_PER_ROUND; k += STEPS_PER_ROUND, ahead->at += ahead->step) {
      UNROLLED for (uintptr_t line = 0; line < LINES_PER_ROUND; line++)
          __builtin_prefetch((const void *)(ahead->at + line * LINE_BYTES), 0, 2); // NOLINT(performance-no-int-to-ptr)
      UNROLLED for (int i = 0; i < STEPS_PER_ROUND; i++, panel += width)
          multiply_step(sums, rows, k + i, panel, height, vectors);
    }
    for (; k < end; k++, panel += width) multiply_step(sums, rows, k, panel, height, vectors);
  }
  int64_t pitch = product->out_pitch;
  float *out = product->out + first_row * pitch;
  if (product->accumulate) {
    UNROLLED for (int r = 0; r < height; r++) {
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += load(out + r * pitch + v * LANES);
    }
  }
  if (product->chain) out = (float *)piece_rows, pitch = width;
  UNROLLED for (int r = 0; r < height; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) store(out + r * pitch + v * LANES, sums[r][v]);
  }
}

INLINE void multiply_tiles(const kiln_panel_product *product, int vectors) {
  uintptr_t round_bytes = sizeof(floats) * STEPS_PER_ROUND * vectors;
  uintptr_t step = round_bytes * KILN_TILE_ROWS / product->rows + 1;
  lookahead ahead = {(uintptr_t)product->next_panel, KILN_MIN(step, (uintptr_t)LINES_PER_ROUND * LINE_BYTES)};
  /* Results wait here until the chain has a whole piece to take. */
  floats waiting[PIECE_VECTORS];
  for (int64_t row = 0, followed = 0, height; row < product->rows;) {
    floats *next = product->chain ? waiting + (row - followed) * vectors : NULL;
    /* Fewer than three rows cannot hide the latency of their sums, so the last two tiles share the rest. */
    int64_t left = product->rows - row;
    height = left > KILN_TILE_ROWS + 2 ? KILN_TILE_ROWS : left > KILN_TILE_ROWS ? 4 : left;
    switch (height) {
    case 1: multiply_tile(product, row, &ahead, next, 1, vectors); break;
    case 2: multiply_tile(product, row, &ahead, next, 2, vectors); break;
    case 3: multiply_tile(product, row, &ahead, next, 3, vectors); break;
    case 4: multiply_tile(product, row, &ahead, next, 4, vectors); break;
    case 5: multiply_tile(product, row, &ahead, next, 5, vectors); break;
    default: multiply_tile(product, row, &ahead, next, KILN_TILE_ROWS, vectors);
    }
    row += height;
    if (!product->chain || (row < product->rows && (row - followed + KILN_TILE_ROWS) * vectors <= PIECE_VECTORS))
      continue;
    *product->chain->anchor = (kiln_place){(uintptr_t)waiting};
    followers[vectors](product->chain, followed, row - followed, product->chain_column, product->columns);
    followed = row;
  }
}

static void multiply(const kiln_panel_product *product) {
  switch (kiln_ceil_div(product->columns, LANES)) {
  case 1: multiply_tiles(product, 1); break;
#if PANEL_VECTORS == 4
  case 2: multiply_tiles(product, 2); break;
  case 3: multiply_tiles(product, 3); break;
#endif
  default: multiply_tiles(product, PANEL_VECTORS);
  }
}
