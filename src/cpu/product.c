#include "cpu/product.h"

/* ---- Multiplying */

void kiln_cpu_point_to_rows(const void **table, const kiln_array *array, const char *data, int64_t first,
                            int64_t count) {
  int axis = array->rank - 2;
  int64_t bytes = (int64_t)kiln_dtype_bytes(array->dtype), pitch = array->strides[axis] * bytes;
  for (int64_t done = 0; done < count;) {
    const char *row = data + kiln_cpu_offset(array, axis + 1, first + done) * bytes;
    int64_t run = KILN_MIN(array->dims[axis] - (first + done) % array->dims[axis], count - done);
    for (int64_t i = 0; i < run; i++) table[done++] = row + i * pitch;
  }
}

static int64_t width_at(const kiln_isa *isa, const kiln_cpu_product *product, int64_t column) {
  return KILN_MIN(kiln_round_up(product->columns - column, isa->lanes), isa->panel_columns);
}

static const char *panel_at(const kiln_cpu_format *format, const kiln_cpu_product *product, int64_t column,
                            int64_t step) {
  return product->panels + column * product->column_bytes +
         (product->first_step + step) * width_at(format->isa, product, column) * format->multiplier->cell_bytes;
}

static void multiply_pass(const kiln_cpu_format *format, const kiln_cpu_product *product, kiln_panel_product pass,
                          int64_t step) {
  int64_t next_step = step + pass.segments * pass.depth, steps = product->segments * product->depth;
  pass.next_panel = panel_at(format, product, 0, step);
  if (next_step == steps) pass.chain = product->chain;
  for (int64_t column = 0; column < product->columns; column += pass.columns) {
    pass.columns = KILN_MIN(format->isa->panel_columns, product->columns - column);
    pass.out = product->out + column, pass.chain_column = column;
    if (product->accumulate || step > 0) pass.addend = pass.out, pass.addend_pitch = pass.out_pitch;
    else if (format->flipped) pass.addend = (const float *)panel_at(format, product, column, steps);
    pass.panel = pass.next_panel;
    pass.rows_ahead = column ? 0 : product->rows_ahead;
    if (column + pass.columns < product->columns)
      pass.next_panel = panel_at(format, product, column + pass.columns, step);
    else if (next_step < steps) pass.next_panel = panel_at(format, product, 0, next_step);
    else
      pass.next_panel = product->panels + kiln_round_up(product->columns, format->isa->lanes) * product->column_bytes;
    format->multiplier->multiply(&pass);
  }
}

/* A pass is some whole segments, or part of one, and all rows of a block take it before the next is begun. Both factors
 * stream from the second-level cache: with AVX2 on a Zen 3, that is 4% faster than passes short enough for the first.
 * Passes depend on the depth alone, and so does every sum. */
void kiln_cpu_multiply(const kiln_cpu_format *format, const kiln_cpu_product *product) {
  kiln_panel_product pass = {.rows = product->rows,
                             .table = product->table,
                             .table_pitch = product->table_pitch,
                             .out_pitch = product->out_pitch};
  if (!product->segments || !product->depth) multiply_pass(format, product, pass, 0);
  int64_t depth = kiln_cpu_piece(product->depth, KILN_PASS_STEPS, 4);
  int64_t segments = kiln_cpu_piece(product->segments, KILN_PASS_STEPS / KILN_MAX(product->depth, 1), 1);
  for (int64_t segment = 0; segment < product->segments; segment += segments)
    for (pass.first = 0; pass.first < product->depth; pass.first += depth) {
      pass.segments = KILN_MIN(segments, product->segments - segment);
      pass.depth = KILN_MIN(depth, product->depth - pass.first);
      pass.table = product->table + segment * product->table_pitch;
      multiply_pass(format, product, pass, segment * product->depth + pass.first);
    }
}

void kiln_cpu_multiply_into(const kiln_cpu_launch *launch, const kiln_cpu_format *format, kiln_cpu_product product,
                            const kiln_cpu_sweep *epilogue, char *scratch, int64_t first_row, int64_t first_column) {
  kiln_cpu_region region = {first_row, product.rows, first_column, product.columns, product.out, product.out_pitch};
  kiln_chain chain;
  if (kiln_cpu_chain_at(epilogue, launch, scratch, region, &chain)) product.chain = &chain;
  kiln_cpu_multiply(format, &product);
  if (product.chain) kiln_cpu_finish_chain(epilogue, &chain, region.rows, region.columns);
  else kiln_cpu_evaluate(epilogue, launch, scratch, region);
}

/* ---- Tiling */

/* Measured on a Zen 3 and a Zen 5, at the shapes of ResNet-50 and BERT. */
enum {
  /* A second factor of up to a quarter of the second-level cache stays there. Blocks are then wide, so that rows of the
   * result are written whole. */
  RESIDENT_COLUMNS = 256,
  RESIDENT_ROWS = 384,
  RESIDENT_SUMS = 6144,
  /* A larger one streams from memory, and each piece meets a band of rows that stays in the last-level cache. */
  STREAMING_ROWS = 72,
  STREAMING_VECTORS = 8,
  BAND_STEPS = 1 << 20
};

kiln_cpu_tiling kiln_cpu_tiling_of(const kiln_isa *isa, int64_t matrices, int64_t rows, int64_t columns,
                                   int64_t block_rows, int64_t block_columns) {
  kiln_cpu_tiling tiling = {rows, columns, kiln_cpu_piece(rows, block_rows, KILN_TILE_ROWS),
                            kiln_cpu_piece(columns, block_columns, isa->panel_columns)};
  tiling.band_blocks = tiling.blocks_down = kiln_ceil_div(rows, tiling.block_rows);
  tiling.blocks_across = kiln_ceil_div(columns, tiling.block_columns);
  tiling.block_count = matrices * tiling.blocks_down * tiling.blocks_across;
  return tiling;
}

/* Whether a block's part of the second factor is still in the second-level cache for the block below. */
static bool stays_cached(const kiln_device *device, int64_t columns, int64_t depth) {
  return columns * depth * (int64_t)sizeof(float) <= kiln_cpu_cache_bytes(device) / 2;
}

/* In multiplications of vectors, roughly. A task also waits for its first look at each factor, and takes time to start.
 */
static double tiling_cost(const kiln_device *device, const kiln_cpu_tiling *tiling, int64_t depth) {
  double rows = (double)KILN_MIN(tiling->block_rows, tiling->rows);
  double vectors = (double)kiln_ceil_div(KILN_MIN(tiling->block_columns, tiling->columns), kiln_cpu_isa(device)->lanes);
  double task =
      (rows + (stays_cached(device, tiling->block_columns, depth) ? 1 : 4)) * (vectors + 0.1) * (double)(depth + 8) +
      1500;
  return tiling->block_count > 1 ? task * kiln_cpu_rounds(device, tiling->block_count) + 4000 : task;
}

kiln_cpu_tiling kiln_cpu_tiling_choose(const kiln_device *device, int64_t matrices, int64_t rows, int64_t columns,
                                       int64_t depth) {
  const kiln_isa *isa = kiln_cpu_isa(device);
  bool resident = depth * columns * (int64_t)sizeof(float) <= kiln_cpu_cache_bytes(device) / 4;
  int64_t widest =
      kiln_cpu_piece(columns, resident ? RESIDENT_COLUMNS : STREAMING_VECTORS * isa->lanes, isa->panel_columns);
  int64_t tallest = kiln_cpu_piece(
      rows,
      resident
          ? KILN_MIN(RESIDENT_SUMS / KILN_MIN(widest, kiln_round_up(KILN_MAX(columns, 1), isa->lanes)), RESIDENT_ROWS)
          : STREAMING_ROWS * (stays_cached(device, widest, depth) ? 1 : 2),
      KILN_TILE_ROWS);

  /* Smaller blocks may share out better. */
  kiln_cpu_tiling best = kiln_cpu_tiling_of(isa, matrices, rows, columns, tallest, widest);
  double least = tiling_cost(device, &best, depth);
  for (int64_t width = widest; width >= isa->panel_columns; width = KILN_MIN(width - isa->panel_columns, width * 3 / 4))
    for (int64_t height = tallest; height >= KILN_TILE_ROWS;
         height = KILN_MIN(height - KILN_TILE_ROWS, height * 7 / 8)) {
      kiln_cpu_tiling tiling = kiln_cpu_tiling_of(isa, matrices, rows, columns, height, width);
      double cost = tiling_cost(device, &tiling, depth);
      if (cost < least) least = cost, best = tiling;
    }
  best.band_blocks = resident ? 1 : kiln_cpu_piece(best.blocks_down, BAND_STEPS / (best.block_rows * depth), 1);
  return best;
}

kiln_cpu_tile kiln_cpu_tile_at(const kiln_cpu_tiling *tiling, int64_t index) {
  int64_t blocks = tiling->blocks_down * tiling->blocks_across, block = index % blocks;
  int64_t whole_band = tiling->band_blocks * tiling->blocks_across, first = block / whole_band * tiling->band_blocks;
  int64_t band = KILN_MIN(tiling->band_blocks, tiling->blocks_down - first);
  int64_t down = first + block % whole_band % band, across = block % whole_band / band;
  int64_t row = down * tiling->block_rows, column = across * tiling->block_columns;
  return (kiln_cpu_tile){index / blocks, row, KILN_MIN(tiling->block_rows, tiling->rows - row), column,
                         KILN_MIN(tiling->block_columns, tiling->columns - column)};
}
