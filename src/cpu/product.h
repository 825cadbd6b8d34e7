/* Matrix products, as matmul, convolution and attention all need them.
 *
 * The second factor is packed into panels: strips of isa->panel_columns columns, each row-major and whole before the
 * next begins. The last strip is as narrow as whole vectors allow, and is padded with zeros. The first factor is not
 * copied; a table points to its rows. */
#pragma once

#include "cpu/expression.h"

/* How the products of a first factor of some type are taken. */
typedef struct {
  const kiln_isa *isa;
  const kiln_multiplier *multiplier;
  kiln_dtype given; /* Unless it is the multiplier's, the factor has to be staged. */
  /* Staging changes its sign, and so adds 128 to it or takes 128 away. A last row of each panel makes up for that. */
  bool flipped;
} kiln_cpu_format;

kiln_cpu_format kiln_cpu_format_of(const kiln_isa *isa, kiln_dtype given);

static inline int64_t kiln_cpu_steps(const kiln_cpu_format *format, int64_t elements) {
  return kiln_ceil_div(elements, format->multiplier->step_elements);
}

/* The bytes that a column takes when it is packed, if its depth comes in `segments` pieces of so many elements. */
static inline int64_t kiln_cpu_column_bytes(const kiln_cpu_format *format, int64_t segments, int64_t elements) {
  return (segments * kiln_cpu_steps(format, elements) + format->flipped) * format->multiplier->cell_bytes;
}

/* Whether the multiplier can read runs of so many elements where they lie. The last step of a staged run may read up to
 * three bytes beyond it, which meet zeros. */
static inline bool kiln_cpu_reads_in_place(const kiln_cpu_format *format, int64_t elements) {
  return format->given == format->multiplier->first && elements % format->multiplier->step_elements == 0;
}

/* Copies a first factor to a dense matrix of the multiplier's type. */
void kiln_cpu_stage(const kiln_cpu_format *format, void *to, kiln_matrix from, int64_t rows, int64_t columns);
/* What stands for `count` zeros there. */
void kiln_cpu_stage_zeros(const kiln_cpu_format *format, void *to, int64_t count);

/* Packs a stack of matrices, on the device's threads. After its `stack_axes`, `from` has any axes that number the
 * segments, then `segment_axes` within a segment, which are one or two, and then one for the columns. */
void kiln_cpu_pack_stack(const kiln_device *device, const kiln_cpu_format *format, void *to, const kiln_array *from,
                         int stack_axes, int segment_axes);
/* Packs one matrix of floats, on this thread. */
void kiln_cpu_pack_matrix(const kiln_isa *isa, float *to, kiln_matrix from, int64_t depth, int64_t columns);

/* A row of the first factor comes in `segments` pieces of `depth` steps: piece s of row r is at
 * table[s * table_pitch + r]. They meet rows `first_step` and on of panels whose columns take `column_bytes`. */
typedef struct {
  int64_t rows, columns, segments, depth;
  const void *const *table;
  int64_t table_pitch, rows_ahead; /* see kiln_panel_product */
  const char *panels;
  int64_t column_bytes, first_step;
  float *out; /* with room for whole vectors in each row */
  int64_t out_pitch;
  bool accumulate;
  const kiln_chain *chain; /* takes the results in place of `out`, which may still hold partial sums; or NULL */
} kiln_cpu_product;

/* So few rows do not repay packing a second factor that is not constant. They go through isa->multiply_row. */
enum { KILN_UNPACKED_ROWS = 3 };

/* How far ahead a first factor is fetched, if it is not cached. */
enum { KILN_ROWS_AHEAD = 16 };

/* Points to `count` rows of a stack of matrices, numbered through all of them. */
void kiln_cpu_point_to_rows(const void **table, const kiln_array *array, const char *data, int64_t first,
                            int64_t count);

void kiln_cpu_multiply(const kiln_cpu_format *format, const kiln_cpu_product *product);

/* Multiplies, and applies an epilogue to the results, which start at that row and column of it. */
void kiln_cpu_multiply_into(const kiln_cpu_launch *launch, const kiln_cpu_format *format, kiln_cpu_product product,
                            const kiln_cpu_sweep *epilogue, char *scratch, int64_t first_row, int64_t first_column);

/* Cuts a stack of products into blocks, one for each task. Their depth is given in steps. */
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
/* With blocks of about the given size, which follow each other down and then across. */
kiln_cpu_tiling kiln_cpu_tiling_of(const kiln_isa *isa, int64_t matrices, int64_t rows, int64_t columns,
                                   int64_t block_rows, int64_t block_columns);
kiln_cpu_tile kiln_cpu_tile_at(const kiln_cpu_tiling *tiling, int64_t index);
