#include "cpu/product.h"

#include <string.h>

/* ---- Packing */

/* A piece that is packed at once reads whole cache lines, whichever way the matrix lies. */
enum { PACK_COLUMNS = 256, PACK_DEPTH = 64 };

/* Packs `depth` rows into panels that have `panel_depth` rows, from their row `first_step` on. */
static void pack_rows(const kiln_isa *isa, float *panels, int64_t panel_depth, int64_t first_step, kiln_matrix from,
                      kiln_dtype dtype, int64_t depth, int64_t columns) {
  const char *data = from.data;
  int64_t bytes = (int64_t)kiln_dtype_bytes(dtype);
  for (int64_t row = 0; row < depth; row += PACK_DEPTH)
    for (int64_t column = 0; column < columns; column += isa->panel_columns) {
      int64_t rows = KILN_MIN(PACK_DEPTH, depth - row), used = KILN_MIN(isa->panel_columns, columns - column);
      int64_t width = kiln_round_up(used, isa->lanes);
      float *to = panels + column * panel_depth + (first_step + row) * width;
      if (used < width) memset(to, 0, (size_t)(rows * width) * sizeof *to);
      from.data = (char *)data + (row * from.row_step + column * from.column_step) * bytes;
      kiln_cpu_transfer(isa, (kiln_matrix){to, width, 1}, KILN_FLOAT32, from, dtype, rows, used);
    }
}

void kiln_cpu_pack_matrix(const kiln_isa *isa, float *to, kiln_matrix from, int64_t depth, int64_t columns) {
  pack_rows(isa, to, depth, 0, from, KILN_FLOAT32, depth, columns);
}

typedef struct {
  const kiln_isa *isa;
  float *to;
  const kiln_array *from;
  int64_t segments, pieces_across;
} stack_packing;

static void pack_piece(void *argument, int64_t index, int thread) {
  (void)thread;
  const stack_packing *packing = argument;
  const kiln_array *from = packing->from;
  int last = from->rank - 1;
  int64_t matrix = index / packing->pieces_across, column = index % packing->pieces_across * PACK_COLUMNS;
  int64_t depth = from->dims[last - 1], columns = from->dims[last], panel_depth = packing->segments * depth;
  float *panels = packing->to + matrix * kiln_cpu_packed_count(packing->isa, panel_depth, columns);
  for (int64_t segment = 0; segment < packing->segments; segment++) {
    int64_t offset =
        kiln_cpu_offset(from, last - 1, matrix * packing->segments + segment) + column * from->strides[last];
    kiln_matrix rows = {(char *)from->data + offset * (int64_t)kiln_dtype_bytes(from->dtype), from->strides[last - 1],
                        from->strides[last]};
    pack_rows(packing->isa, panels + column * panel_depth, panel_depth, segment * depth, rows, from->dtype, depth,
              KILN_MIN(PACK_COLUMNS, columns - column));
  }
}

void kiln_cpu_pack_stack(const kiln_device *device, float *to, const kiln_array *from, int stack_axes) {
  if (!kiln_array_count(from)) return;
  stack_packing packing = {kiln_cpu_isa(device), to, from, kiln_cpu_extent(from, stack_axes, from->rank - 2),
                           kiln_ceil_div(from->dims[from->rank - 1], PACK_COLUMNS)};
  kiln_threads_run(device->threads, kiln_cpu_extent(from, 0, stack_axes) * packing.pieces_across, pack_piece, &packing);
}

/* ---- Multiplying */

/* This many rows of a panel are used by all rows of a block before the next are begun. Both factors stream from the
 * second-level cache: with AVX2 on a Zen 3, that is 4% faster than passes short enough for the first. */
enum { PASS_DEPTH = 1024 };

static const float *panel_at(const kiln_isa *isa, const kiln_cpu_product *product, int64_t column, int64_t step) {
  int64_t width = KILN_MIN(kiln_round_up(product->columns - column, isa->lanes), isa->panel_columns);
  return product->panels + column * product->panel_depth + (product->first_step + step) * width;
}

static void multiply_pass(const kiln_isa *isa, const kiln_cpu_product *product, kiln_panel_product pass, int64_t step) {
  int64_t next_step = step + pass.segments * pass.depth;
  pass.accumulate = product->accumulate || step > 0;
  pass.next_panel = panel_at(isa, product, 0, step);
  if (next_step == product->segments * product->depth) pass.chain = product->chain;
  for (int64_t column = 0; column < product->columns; column += pass.columns) {
    pass.columns = KILN_MIN(isa->panel_columns, product->columns - column);
    pass.out = product->out + column, pass.chain_column = column;
    pass.panel = pass.next_panel;
    if (column + pass.columns < product->columns) pass.next_panel = panel_at(isa, product, column + pass.columns, step);
    else if (next_step < product->segments * product->depth) pass.next_panel = panel_at(isa, product, 0, next_step);
    else pass.next_panel = product->panels + kiln_cpu_packed_count(isa, product->panel_depth, product->columns);
    isa->multiply(&pass);
  }
}

/* A pass is some whole segments, or part of one. Passes depend on the depth alone, and so does every sum. */
void kiln_cpu_multiply(const kiln_isa *isa, const kiln_cpu_product *product) {
  kiln_panel_product pass = {
      .rows = product->rows, .table_pitch = product->table_pitch, .out_pitch = product->out_pitch};
  if (!product->segments || !product->depth) multiply_pass(isa, product, pass, 0);
  int64_t depth = kiln_cpu_piece(product->depth, PASS_DEPTH, 4);
  int64_t segments = kiln_cpu_piece(product->segments, PASS_DEPTH / KILN_MAX(product->depth, 1), 1);
  for (int64_t segment = 0; segment < product->segments; segment += segments)
    for (pass.first = 0; pass.first < product->depth; pass.first += depth) {
      pass.segments = KILN_MIN(segments, product->segments - segment);
      pass.depth = KILN_MIN(depth, product->depth - pass.first);
      pass.table = product->table + segment * product->table_pitch;
      multiply_pass(isa, product, pass, segment * product->depth + pass.first);
    }
}

void kiln_cpu_multiply_into(const kiln_cpu_launch *launch, kiln_cpu_product product, const kiln_cpu_sweep *epilogue,
                            char *scratch, int64_t first_row, int64_t first_column) {
  kiln_cpu_region region = {first_row, product.rows, first_column, product.columns, product.out, product.out_pitch};
  kiln_chain chain;
  if (kiln_cpu_chain_at(epilogue, launch, scratch, region, &chain)) product.chain = &chain;
  kiln_cpu_multiply(launch->isa, &product);
  if (!product.chain) kiln_cpu_evaluate(epilogue, launch, scratch, region);
}

/* ---- Tiling */

/* Measured with AVX2 on a Zen 3, at the shapes of ResNet-50 and BERT. */
enum {
  /* A second factor of up to this size stays in the second-level cache. Blocks are then wide, so that rows of the
   * result are written whole, and have few enough sums for the first-level cache. */
  RESIDENT_FLOATS = 32 << 10,
  RESIDENT_COLUMNS = 256,
  RESIDENT_ROWS = 192,
  RESIDENT_SUMS = 6144,
  /* A larger one streams from memory, and each piece meets a band of rows that stays in the last-level cache. */
  STREAMING_ROWS = 72,
  STREAMING_VECTORS = 8,
  BAND_FLOATS = 1 << 20,

  TASKS_PER_THREAD = 4,
  LEAST_TASK_WORK = 1 << 16 /* multiplications */
};

static void cut(kiln_cpu_tiling *tiling, const kiln_isa *isa, int64_t matrices, int64_t rows, int64_t columns) {
  tiling->block_rows = kiln_cpu_piece(tiling->rows, rows, KILN_TILE_ROWS);
  tiling->block_columns = kiln_cpu_piece(tiling->columns, columns, isa->panel_columns);
  tiling->blocks_down = kiln_ceil_div(tiling->rows, tiling->block_rows);
  tiling->blocks_across = kiln_ceil_div(tiling->columns, tiling->block_columns);
  tiling->block_count = matrices * tiling->blocks_down * tiling->blocks_across;
}

kiln_cpu_tiling kiln_cpu_tiling_choose(const kiln_device *device, int64_t matrices, int64_t rows, int64_t columns,
                                       int64_t depth) {
  const kiln_isa *isa = kiln_cpu_isa(device);
  kiln_cpu_tiling tiling = {rows, columns};
  bool resident = depth * columns <= RESIDENT_FLOATS;
  int64_t width =
      kiln_cpu_piece(columns, resident ? RESIDENT_COLUMNS : STREAMING_VECTORS * isa->lanes, isa->panel_columns);
  cut(&tiling, isa, matrices, resident ? KILN_MIN(RESIDENT_SUMS / width, RESIDENT_ROWS) : STREAMING_ROWS, width);

  int threads = kiln_threads_count(device->threads);
  while (threads > 1 && tiling.block_count < (int64_t)TASKS_PER_THREAD * threads &&
         KILN_MIN(rows, tiling.block_rows) * tiling.block_columns * depth > 2 * (int64_t)LEAST_TASK_WORK) {
    bool narrow = tiling.block_columns == isa->panel_columns;
    if (!narrow && 4 * tiling.block_columns > tiling.block_rows)
      cut(&tiling, isa, matrices, tiling.block_rows, tiling.block_columns / 2);
    else if (tiling.block_rows >= 8 * (int64_t)KILN_TILE_ROWS)
      cut(&tiling, isa, matrices, tiling.block_rows / 2 + KILN_TILE_ROWS, tiling.block_columns);
    else break;
  }
  tiling.band_blocks = resident ? 1 : kiln_cpu_piece(tiling.blocks_down, BAND_FLOATS / (tiling.block_rows * depth), 1);
  return tiling;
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
