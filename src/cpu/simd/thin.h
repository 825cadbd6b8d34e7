/* Products with very few rows or columns, which would leave most of a tile idle, or not repay packing. */
#pragma once

#include "cpu/simd/chain.h"
#include "cpu/simd/rows.h"

enum { DOT_ROWS = 4, THIN_COLUMNS = LANES / 2 - 1 < 4 ? LANES / 2 - 1 : 4, ROW_VECTORS = 8 };

/* Lanes run along the depth. Adds the products of DOT_ROWS rows with columns that are dense and `pitch` apart. */
INLINE void add_dots(floats sums[][THIN_COLUMNS], const float *const *rows, const float *first_column, int64_t pitch,
                     int columns, int64_t depth) {
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES) {
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
      UNROLLED for (int c = 0; c < columns; c++) sums[r][c] =
          multiply_add(load(rows[r] + k), load(first_column + c * pitch + k), sums[r][c]);
    }
  }
  if (k == depth) return;
  UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
    UNROLLED for (int c = 0; c < columns; c++) sums[r][c] = multiply_add(
        load_first(rows[r] + k, depth - k), load_first(first_column + c * pitch + k, depth - k), sums[r][c]);
  }
}

/* ---- Few columns */

/* It must not depend on the rows, whose number changes with that of the threads. */
INLINE bool has_few_columns(const kiln_panel_product *product) {
  return product->columns <= THIN_COLUMNS && product->depth >= LANES &&
         product->segments * product->depth >= product->columns * LANES;
}

INLINE void multiply_columns(const kiln_panel_product *product, const float *transposed, int columns) {
  for (int64_t first = 0; first < product->rows; first += DOT_ROWS) {
    int64_t height = KILN_MIN(DOT_ROWS, product->rows - first);
    floats sums[DOT_ROWS][THIN_COLUMNS] = {0};
    for (int64_t segment = 0; segment < product->segments; segment++) {
      const void *const *table = product->table + segment * product->table_pitch + first;
      const float *rows[DOT_ROWS];
      UNROLLED for (int r = 0; r < DOT_ROWS; r++) rows[r] =
          (const float *)table[KILN_MIN(r, height - 1)] + product->first;
      add_dots(sums, rows, transposed + segment * product->depth, KILN_PASS_STEPS, columns, product->depth);
    }
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
      if (r == height) break;
      floats results = splat(0);
      UNROLLED for (int c = 0; c < columns; c++) results =
          choose(lane_numbers() == c, fold_lanes(KILN_SUM, sums[r][c]), results);
      if (product->addend) results += load(product->addend + (first + r) * product->addend_pitch);
      store(product->out + (first + r) * product->out_pitch, results);
    }
  }
}

static __attribute__((noinline)) void multiply_few_columns(const kiln_panel_product *product) {
  _Alignas(floats) float transposed[THIN_COLUMNS * KILN_PASS_STEPS];
  for (int64_t k = 0; k < product->segments * product->depth; k++)
    for (int64_t c = 0; c < product->columns; c++)
      transposed[c * KILN_PASS_STEPS + k] = ((const float *)product->panel)[k * LANES + c];
  UNROLLED for (int columns = 1; columns <= THIN_COLUMNS; columns++) {
    if (product->columns == columns) multiply_columns(product, transposed, columns);
  }
  if (!product->chain) return;
  *product->chain->anchor = (kiln_place){(uintptr_t)product->out - (uintptr_t)product->chain_column * sizeof(float),
                                         {product->out_pitch * (int64_t)sizeof(float)},
                                         sizeof(float)};
  follow(product->chain, 0, product->rows, product->chain_column, product->columns);
}

/* ---- One row */

INLINE void add_scaled_rows(float *out, const float *row, const float *matrix, int64_t pitch, int64_t depth,
                            int vectors, int64_t lanes) {
  floats sums[ROW_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) sums[v] = lanes < LANES ? load_first(out, lanes) : load(out + v * LANES);
  for (int64_t k = 0; k < depth; k++, matrix += pitch) {
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] =
        multiply_add(splat(row[k]), lanes < LANES ? load_first(matrix, lanes) : load(matrix + v * LANES), sums[v]);
  }
  if (lanes < LANES) store_first(out, sums[0], lanes);
  else UNROLLED for (int v = 0; v < vectors; v++) store(out + v * LANES, sums[v]);
}

static void multiply_row(float *out, const float *row, kiln_matrix matrix, int64_t depth, int64_t columns,
                         bool adding) {
  const float *data = matrix.data;
  for (int64_t c = 0; !adding && c < columns; c++) out[c] = 0;
  for (int64_t first = 0; matrix.column_step != 1 && first < columns; first += DOT_ROWS) {
    floats sums[DOT_ROWS][THIN_COLUMNS] = {0};
    const float *rows[DOT_ROWS];
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) rows[r] = data + KILN_MIN(first + r, columns - 1) * matrix.column_step;
    add_dots(sums, rows, row, 0, 1, depth);
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
      if (first + r < columns) out[first + r] += fold_lanes(KILN_SUM, sums[r][0])[0];
    }
  }
  /* A few rows at a time are read from end to end, which suits the hardware's prefetching. */
  for (int64_t k = 0, band = 16; matrix.column_step == 1 && k < depth; k += band) {
    int64_t at = 0, count = KILN_MIN(band, depth - k), pitch = matrix.row_step;
    UNROLLED for (int vectors = ROW_VECTORS; vectors > 0; vectors /= 2) {
      for (; at + (int64_t)vectors * LANES <= columns; at += (int64_t)vectors * LANES)
        add_scaled_rows(out + at, row + k, data + k * pitch + at, pitch, count, vectors, LANES);
    }
    if (at < columns) add_scaled_rows(out + at, row + k, data + k * pitch + at, pitch, count, 1, columns - at);
  }
}
