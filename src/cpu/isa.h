/* The inner loops of the CPU's tactics. Their one body is in simd/, and is compiled once for each instruction set. */
#pragma once

#include "graph/graph.h"

enum {
  KILN_MOST_LANES = 16, /* floats in a vector of any instruction set */
  KILN_TILE_ROWS = 6    /* of a product, that are held in registers at once */
};

/* ---- Scalar operations over blocks */

/* Element (r, c) is at index `c & column_mask` from `data + r * row_bytes`. If the mask is 0 and elements take four
 * bytes, each is there KILN_MOST_LANES times over, so that it loads as a vector. */
typedef struct {
  const char *data;
  int64_t row_bytes, column_mask;
} kiln_block_operand;

typedef struct {
  int64_t rows, columns;
  char *out;
  int64_t out_row_bytes;
  kiln_block_operand in[3];
} kiln_block;

typedef void (*kiln_block_function)(const kiln_block *block);

/* Two axes of a strided array. Steps are in elements. */
typedef struct {
  void *data;
  int64_t row_step, column_step;
} kiln_matrix;

/* ---- Chains: expressions that are computed in registers
 *
 * A chain is the program of a machine whose one accumulator is a piece of a matrix, as large as a product's tile. A
 * link combines that with an operand from a place. Integers are held as int32. */

/* Element (r, c) is at `address + r * row_bytes + c * column_bytes`. With neither step, a MATRIX is a temporary, which
 * holds one piece. */
typedef struct {
  uintptr_t address;
  int64_t row_bytes, column_bytes;
} kiln_place;

/* How an operand varies. These are added to the links that have forms. */
typedef enum { KILN_FORM_MATRIX, KILN_FORM_BY_ROW, KILN_FORM_SAME_ROWS, KILN_FORM_COUNT } kiln_form;

typedef enum {
  KILN_LINK_LOAD = 0 * KILN_FORM_COUNT,
  KILN_LINK_ADD = 1 * KILN_FORM_COUNT,
  KILN_LINK_SUB = 2 * KILN_FORM_COUNT,
  KILN_LINK_MUL = 3 * KILN_FORM_COUNT,
  KILN_LINK_DIV = 4 * KILN_FORM_COUNT,
  KILN_LINK_ADD_WORDS = 5 * KILN_FORM_COUNT,
  /* The operand is one number, and not NaN. */
  KILN_LINK_AT_LEAST = 6 * KILN_FORM_COUNT,
  KILN_LINK_AT_MOST,
  /* It is a matrix. */
  KILN_LINK_LOAD_INT8,
  KILN_LINK_LOAD_UINT8,
  KILN_LINK_STORE,
  KILN_LINK_STORE_BYTES,
  KILN_LINK_KEEP, /* in a temporary */
  /* There is none. */
  KILN_LINK_ROUND,
  KILN_LINK_TO_FLOAT,
  KILN_LINK_TO_WORD, /* of a number in its range; NaN gives a multiple of 256 */
  /* Loads what `function` writes to the temporary `place`. Its arguments are temporaries, or immediates. */
  KILN_LINK_CALL
} kiln_link_kind;

typedef struct {
  kiln_link_kind kind;
  int place;
  kiln_block_function function;
  int16_t arguments[3], column_masks[3];
} kiln_link;

typedef struct {
  const kiln_link *links, *end;
  kiln_place *places;
  kiln_place *anchor; /* one of them */
} kiln_chain;

/* ---- Matrix products */

/* out[r][c] = sum over s and k of table[s * table_pitch + r][first + k] * panel[s * depth + k][c].
 * The first factor is read where it lies, through a table of rows, so a convolution needs no copy of its patches. The
 * rows of `panel` are `columns` long, rounded up to whole vectors, and that many are written to `out`. */
typedef struct {
  int64_t rows, columns, segments, depth;
  const float *const *table;
  int64_t table_pitch, first;
  const float *panel;
  const float *next_panel; /* fetched from memory meanwhile */
  float *out;
  int64_t out_pitch;
  bool accumulate; /* adds to `out` */
  /* If not NULL, it takes each tile of results in place of `out`. The product's first column is its `chain_column`. */
  const kiln_chain *chain;
  int64_t chain_column;
} kiln_panel_product;

/* ---- Windows that keep channels apart */

typedef enum { KILN_SLIDE_WEIGHTED, KILN_SLIDE_SCALED, KILN_SLIDE_SUM, KILN_SLIDE_MAXIMUM } kiln_slide_kind;

typedef struct {
  int64_t input, weight; /* offsets */
} kiln_tap;

/* out[p][c] combines input[p * pixel_step + tap.input + c] over the taps. Each is multiplied by weights[tap.weight + c]
 * if the kind is WEIGHTED, and by weights[tap.weight] if it is SCALED. Whole vectors are read from `weights` and
 * written to `out`. */
typedef struct {
  int64_t pixels, channels, tap_count;
  const kiln_tap *taps;
  const float *input, *weights;
  int64_t pixel_step;
  float *out;
  int64_t out_pitch;
} kiln_slide;

typedef struct {
  const char *name;
  int lanes;
  int panel_columns; /* the most in a kiln_panel_product */

  /* By kiln_op, or NULL. Words are int32; a comparison gives, and SELECT takes, words that are 0 or 1. */
  const kiln_block_function *float_ops, *word_ops;
  kiln_block_function word_to_float;
  /* Between matrices of four-byte elements with any steps. */
  void (*copy)(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns);
  /* Row r starts `offsets[r]` elements into `from`. The elements of a row are adjacent on both sides. */
  void (*gather_rows)(kiln_matrix to, const void *from, const int64_t *offsets, int64_t rows, int64_t columns);

  void (*follow)(const kiln_chain *chain, int64_t row, int64_t rows, int64_t column, int64_t columns);
  void (*multiply)(const kiln_panel_product *product);
  void (*slide)(kiln_slide_kind kind, const kiln_slide *slide);

  /* Winograd's transforms; see simd/winograd.h. The 36 transformed values of an element are `step` apart. `pixels`
   * are 6 x 6, and `out` is 4 x 4 pixels. All else is read and written in whole vectors. */
  void (*winograd_input)(float *out, int64_t step, const float *const *pixels, int64_t channels);
  void (*winograd_filters)(float *out, int64_t step, const float *taps, int64_t tap_step, int64_t count);
  void (*winograd_output)(kiln_matrix out, const float *sums, int64_t step, int64_t filters);

  /* Along one row. The last two work in place. */
  float (*reduce_row)(kiln_reduction how, const float *row, int64_t length);
  void (*softmax_row)(float *row, int64_t length);
  void (*norm_row)(float *row, int64_t length, bool centered, float epsilon);
  /* The same down each column of a dense matrix, whose width is whole vectors. */
  void (*reduce_columns)(kiln_reduction how, float *out, const float *matrix, int64_t rows, int64_t columns);
  void (*softmax_columns)(float *matrix, int64_t rows, int64_t columns);
  void (*norm_columns)(float *matrix, int64_t rows, int64_t columns, bool centered, float epsilon);
  /* `moments` has three rows: a shift, and sums of x - shift and of its square, which this adds to. */
  void (*add_moments)(float *moments, int64_t pitch, const float *matrix, int64_t rows, int64_t columns);
  void (*standardise)(float *matrix, int64_t rows, int64_t columns, const float *means, const float *scales);

  /* The steps of a softmax, in place. row * scale + bias, where `bias` may be NULL; returns the greatest number. */
  float (*score_row)(float *row, int64_t length, float scale, const float *bias);
  /* exp(row - shift), where no element exceeds `shift`; returns the sum. */
  float (*exponentiate_row)(float *row, int64_t length, float shift);
  void (*scale_row)(float *row, int64_t length, float scale);
} kiln_isa;

extern const kiln_isa kiln_isa_portable, kiln_isa_avx2, kiln_isa_avx512;

/* The one that the environment variable KILN_CPU_ISA names, or else the best that this processor has. */
const kiln_isa *kiln_isa_choose(void);
