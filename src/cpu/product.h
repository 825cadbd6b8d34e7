/* Matrix products, as matmul, convolution and attention all need them.
 *
 * The second factor is packed into panels: strips of isa->panel_columns columns, each row-major and whole before the
 * next begins. The last strip is as narrow as whole vectors allow, and is padded with zeros. The first factor is not
 * copied; a table points to its rows. */
#pragma once

#include "cpu/expression.h"

/* The floats that a matrix takes when it is packed. */
static inline int64_t kiln_cpu_packed_count(const kiln_isa *isa, int64_t depth, int64_t columns) {
  return depth * kiln_round_up(columns, isa->lanes);
}

/* Packs a stack of matrices, on the device's threads. After its `stack_axes`, `from` has one axis or more for the
 * depth, and then one for the columns. */
void kiln_cpu_pack_stack(const kiln_device *device, float *to, const kiln_array *from, int stack_axes);
/* Packs one matrix, on this thread. */
void kiln_cpu_pack_matrix(const kiln_isa *isa, float *to, kiln_matrix from, int64_t depth, int64_t columns);

/* A row of the first factor comes in `segments` pieces of `depth` elements: piece s of row r is at
 * table[s * table_pitch + r]. They meet rows `first_step` and on of panels that have `panel_depth` rows. */
typedef struct {
  int64_t rows, columns, segments, depth;
  const float *const *table;
  int64_t table_pitch;
  const float *panels;
  int64_t panel_depth, first_step;
  float *out; /* with room for whole vectors in each row */
  int64_t out_pitch;
  bool accumulate;
  const kiln_chain *chain; /* takes the results in place of `out`, which may still hold partial sums; or NULL */
} kiln_cpu_product;

void kiln_cpu_multiply(const kiln_isa *isa, const kiln_cpu_product *product);

/* Multiplies, and applies an epilogue to the results, which start at that row and column of it. */
void kiln_cpu_multiply_into(const kiln_cpu_launch *launch, kiln_cpu_product product, const kiln_cpu_sweep *epilogue,
                            char *scratch, int64_t first_row, int64_t first_column);

/* Cuts a stack of products into blocks, one for each task. */
typedef struct {
  int64_t rows, columns;
  int64_t block_rows, block_columns, blocks_down, blocks_across, block_count;
  int64_t band_blocks; /* Successive blocks go this far down, then across, and then on to the next band. */
} kiln_cpu_tiling;

typedef struct {
  int64_t matrix, first_row, rows, first_column, columns;
} kiln_cpu_tile;

kiln_cpu_tiling kiln_cpu_tiling_choose(const kiln_device *device, int64_t matrices, int64_t rows, int64_t columns,
                                       int64_t depth);
kiln_cpu_tile kiln_cpu_tile_at(const kiln_cpu_tiling *tiling, int64_t index);
