/* The microkernel of matrix products. A tile of sums stays in registers; each step broadcasts four bytes from each of
 * its rows, and multiplies them by one row of the panel. Every sum is taken in order, whatever the tile. */
#pragma once

#include "cpu/simd/ending.h"
#include "cpu/simd/thin.h"

/* What a step holds: a float, two int16 or four bytes. */
typedef enum { FLOATS, PAIRS, QUADS } step_kind;

enum {
  STEPS_PER_ROUND = 4,
  AHEAD_STEPS = 256, /* of a row that is fetched ahead. The hardware follows a longer one by itself. */
  /* Enough to fetch a panel in the course of four tiles. */
  LINES_PER_ROUND = (PANEL_VECTORS * sizeof(floats) + LINE_BYTES - 1) / LINE_BYTES,
  /* Of a tile that is one vector wide. Six sums would wait for each other. */
  NARROW_TILE_ROWS = 8
};

/* The next panel is fetched evenly over all tiles of this one, so that weights arrive from memory without a stall. */
typedef struct {
  uintptr_t at, step;
} lookahead;

INLINE int64_t cell_vector_bytes(step_kind kind) { return kind == PAIRS ? sizeof(floats) / 2 : sizeof(floats); }

INLINE floats accumulate_step(step_kind kind, floats sum, floats step, floats cells) {
#ifdef QUADS_NAME
  if (kind == QUADS) return (floats)accumulate_quads((words)sum, (words)step, (words)cells);
#endif
  return kind == FLOATS ? accumulate(sum, step, cells)
                        : (floats)accumulate_pairs((words)sum, (words)step, (words)cells);
}

INLINE void multiply_step(step_kind kind, floats sums[][PANEL_VECTORS], const loose_word *const *rows, int64_t k,
                          const char *panel, int height, int vectors) {
  floats cells[PANEL_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++, panel += cell_vector_bytes(kind)) cells[v] =
      kind == PAIRS ? (floats)load_pairs(panel) : load(panel);
  UNROLLED for (int r = 0; r < height; r++) {
    floats step = splat_word(rows[r] + k);
#ifdef ACCUMULATES_TWO_PAIRS
    if (kind == PAIRS && vectors == 2) {
      accumulate_two_pairs(sums[r], step, cells);
      continue;
    }
#endif
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = accumulate_step(kind, sums[r][v], step, cells[v]);
  }
}

/* The results go to the ending, or else to `out`. */
INLINE void multiply_tile(step_kind kind, const kiln_panel_product *product, int64_t first_row, lookahead *ahead,
                          const kiln_ending *ending, kiln_matrix out, int height, int vectors) {
  floats sums[NARROW_TILE_ROWS][PANEL_VECTORS];
  UNROLLED for (int r = 0; r < height; r++) { UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0); }
  const char *panel = product->panel;
  const void *const *table = product->table + first_row;
  int64_t width = vectors * cell_vector_bytes(kind), end = product->first + product->depth;
  for (int64_t segment = 0; segment < product->segments; segment++, table += product->table_pitch) {
    const loose_word *rows[NARROW_TILE_ROWS];
    UNROLLED for (int r = 0; r < height; r++) rows[r] = table[r];
    int64_t k = product->first;
    for (int64_t at = k; product->rows_ahead && at < KILN_MIN(end, k + AHEAD_STEPS); at += LINE_BYTES / sizeof(float)) {
      UNROLLED for (int r = 0; r < height; r++)
          __builtin_prefetch((const char *)(rows[r] + at) + product->rows_ahead, 0, 2);
    }
    for (; k <= end - STEPS_PER_ROUND; k += STEPS_PER_ROUND, ahead->at += ahead->step) {
      UNROLLED for (uintptr_t line = 0; line < LINES_PER_ROUND * (uintptr_t)vectors / PANEL_VECTORS; line++)
          __builtin_prefetch((const void *)(ahead->at + line * LINE_BYTES), 0, 2); // NOLINT(performance-no-int-to-ptr)
      UNROLLED for (int i = 0; i < STEPS_PER_ROUND; i++, panel += width)
          multiply_step(kind, sums, rows, k + i, panel, height, vectors);
    }
    for (; k < end; k++, panel += width) multiply_step(kind, sums, rows, k, panel, height, vectors);
  }
  if (product->addend) {
    const float *addend = product->addend + first_row * product->addend_pitch;
    UNROLLED for (int r = 0; r < height; r++, addend += product->addend_pitch) {
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
          linked(kind == FLOATS ? KILN_LINK_ADD : KILN_LINK_ADD_WORDS, sums[r][v], load(addend + v * LANES));
    }
  }
  if (ending) {
    end_piece(ending, (floats *)sums, PANEL_VECTORS, height,
              (piece){first_row, height, product->chain_column, LANES, vectors});
    return;
  }
  UNROLLED for (int r = 0; r < height; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) store((float *)out.data + r * out.row_step + v * LANES, sums[r][v]);
  }
}

INLINE void multiply_tiles(step_kind kind, const kiln_panel_product *product, int vectors) {
  int tallest = vectors == 1 ? NARROW_TILE_ROWS : KILN_TILE_ROWS;
  uintptr_t row_bytes = (uintptr_t)(vectors * cell_vector_bytes(kind));
  uintptr_t step = row_bytes * STEPS_PER_ROUND * (uintptr_t)tallest / (uintptr_t)product->rows + 1;
  lookahead ahead = {(uintptr_t)product->next_panel, KILN_MIN(step, vectors * sizeof(floats))};
  bool ends = kind == FLOATS && product->chain && product->chain->ending.kind && product->columns % LANES == 0;
  const kiln_ending *ending = ends ? &product->chain->ending : NULL;
  /* Other results wait here until the chain has a whole piece to take. */
  floats waiting[PIECE_VECTORS];
  for (int64_t row = 0, followed = 0; row < product->rows;) {
    kiln_matrix out = product->chain ? (kiln_matrix){waiting + (row - followed) * vectors, (int64_t)vectors * LANES}
                                     : (kiln_matrix){product->out + row * product->out_pitch, product->out_pitch};
    /* Fewer than three rows cannot hide the latency of their sums, so the last two tiles share the rest. */
    int64_t left = product->rows - row, height = left == tallest || left > tallest + 2 ? tallest
                                                 : left > KILN_TILE_ROWS               ? 4
                                                                                       : left;
    if (height == tallest) multiply_tile(kind, product, row, &ahead, ending, out, tallest, vectors);
    else if (height == 1) multiply_tile(kind, product, row, &ahead, ending, out, 1, vectors);
    else if (height == 2) multiply_tile(kind, product, row, &ahead, ending, out, 2, vectors);
    else if (height == 4) multiply_tile(kind, product, row, &ahead, ending, out, 4, vectors);
    else if (height == 5) multiply_tile(kind, product, row, &ahead, ending, out, 5, vectors);
    else multiply_tile(kind, product, row, &ahead, ending, out, 3, vectors), height = 3;
    row += height;
    if (ends) followed = row;
    if (!product->chain || ends || (row < product->rows && (row - followed + tallest) * vectors <= PIECE_VECTORS))
      continue;
    *product->chain->anchor = (kiln_place){(uintptr_t)waiting};
    followers[vectors](product->chain, followed, row - followed, product->chain_column, product->columns);
    followed = row;
  }
}

INLINE void multiply(step_kind kind, const kiln_panel_product *product) {
  switch (kiln_ceil_div(product->columns, LANES)) {
  case 1: multiply_tiles(kind, product, 1); break;
#if PANEL_VECTORS == 4
  case 2: multiply_tiles(kind, product, 2); break;
  case 3: multiply_tiles(kind, product, 3); break;
#endif
  default: multiply_tiles(kind, product, PANEL_VECTORS);
  }
}

static void multiply_floats(const kiln_panel_product *product) {
  if (has_few_columns(product)) multiply_few_columns(product);
  else multiply(FLOATS, product);
}

static void multiply_pairs(const kiln_panel_product *product) { multiply(PAIRS, product); }
#ifdef QUADS_NAME
static void multiply_quads(const kiln_panel_product *product) { multiply(QUADS, product); }
#endif
