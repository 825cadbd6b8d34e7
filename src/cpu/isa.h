/* The inner loops of the CPU's tactics. Their one body is in simd/, and is compiled once for each instruction set. */
#pragma once

#include "graph/graph.h"

enum {
  KILN_MOST_LANES = 16,   /* floats in a vector of any instruction set */
  KILN_TILE_ROWS = 6,     /* of a product, that are held in registers at once */
  KILN_PASS_STEPS = 1024, /* the most in one kiln_panel_product, over all its segments */
  KILN_MOST_ISAS = 5      /* on one processor */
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
  union {
    int64_t row_bytes;
    const int64_t *row_offsets; /* GATHER: in elements */
  };
  int64_t column_bytes;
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
  /* The operand is one number. These give the very bits that MAX and MIN do with it as their second operand, since
   * whether a block or a chain computes an element can depend on the number of threads. */
  KILN_LINK_AT_LEAST = 6 * KILN_FORM_COUNT,
  KILN_LINK_AT_MOST,
  /* It is a matrix. */
  KILN_LINK_GATHER,
  KILN_LINK_LOAD_INT8,
  KILN_LINK_LOAD_UINT8,
  KILN_LINK_STORE,
  KILN_LINK_STORE_BYTES,
  KILN_LINK_PREFETCH, /* the second piece below */
  KILN_LINK_KEEP,     /* in a temporary */
  /* There is none. */
  KILN_LINK_TO_FLOAT,
  KILN_LINK_QUANTIZE,
  /* Loads what `function` writes to the temporary `place`. Its arguments are temporaries, or immediates. */
  KILN_LINK_CALL
} kiln_link_kind;

typedef struct {
  kiln_link_kind kind;
  int place;
  union {
    struct {
      kiln_block_function function;
      int16_t arguments[3], column_masks[3];
    } call;
    struct {
      float lowest, highest; /* less the zero point */
      int32_t zero_point;
    } quantize;
  } as;
} kiln_link;

typedef enum {
  KILN_NO_ENDING,
  KILN_END_PLAINLY,
  KILN_END_AT_LEAST,
  KILN_END_BETWEEN,
  KILN_END_GATED /* x times (x * slope + offset) between the bounds, as in HardSwish */
} kiln_ending_kind;

/* The usual chain after a convolution: out = activation(anchor + bias + residual). Kernels apply it without a jump and
 * before their sums leave the registers, which counts where sums are short. The bias and the residual may be NULL. */
typedef struct {
  kiln_ending_kind kind;
  bool prefetches;
  const char *bias, *residual;
  char *out;
  int64_t residual_row_bytes, out_row_bytes;
  float lowest, highest, slope, offset;
} kiln_ending;

typedef struct {
  const kiln_link *links, *end;
  kiln_place *places;
  kiln_place *anchor; /* one of them */
  kiln_ending ending; /* may stand in for the links */
} kiln_chain;

/* ---- Matrix products */

/* out[r][c] = addend[r][c] + sum over s and k of table[s * table_pitch + r][first + k] * panel[s * depth + k][c].
 * The first factor is read where it lies, through a table of rows, so a convolution needs no copy of its patches. The
 * rows of `panel` are `columns` long, rounded up to whole vectors, and that many are written to `out`.
 *
 * Depth is counted in steps. A step is four bytes of a row, and meets one cell of the panel: a float and a float, or
 * two or four integers and as many int8. Sums of integers are int32. */
typedef struct {
  int64_t rows, columns, segments, depth;
  const void *const *table;
  int64_t table_pitch, first;
  const char *panel;
  const char *next_panel; /* fetched from memory meanwhile */
  int64_t rows_ahead;     /* and so is what lies that many bytes after each row, unless it is 0 */
  const float *addend;    /* or NULL */
  float *out;
  int64_t addend_pitch, out_pitch;
  /* If not NULL, it takes each tile of results in place of `out`. The product's first column is its `chain_column`. */
  const kiln_chain *chain;
  int64_t chain_column;
} kiln_panel_product;

typedef struct {
  void (*multiply)(const kiln_panel_product *product);
  kiln_dtype first; /* the type of the first factor */
  int64_t step_elements, cell_bytes;
} kiln_multiplier;

/* A panel of 4-bit weights is a run of blocks. A block has a row of scales, perhaps a row of 16 plus the zero points,
 * and then rows of words. Each word has the next eight weights of its column, from its lowest bits up. */
typedef struct {
  const char *data;
  int64_t width; /* whole vectors */
  int64_t block_words;
  bool shifted;
  float raised_zero; /* 16 plus the zero point, unless each block has its own */
} kiln_nibble_panel;

/* ---- Windows that keep channels apart */

typedef enum { KILN_SLIDE_WEIGHTED, KILN_SLIDE_SCALED, KILN_SLIDE_SUM, KILN_SLIDE_MAXIMUM } kiln_slide_kind;

/* `across` neighbouring taps. For pixel 0, the first reads position `x` of the line at offset `line`. */
typedef struct {
  int64_t line, x, weight;
  int32_t member;
} kiln_tap;

/* out[p][c] combines input[tap.line + (tap.x + p * stride + t) * pitch + c] over the taps and each t below `across`,
 * where that position is inside the line. Each is multiplied by weights[tap.weight + t * weight_pitch + c] if the kind
 * is WEIGHTED, and by weights[tap.weight] if it is SCALED. Whole vectors are read from `weights` and written to `out`.
 *
 * If `group`, which divides the lanes, exceeds 1, channel c reads input channel c - c % group + tap.member instead.
 *
 * Bytes are computed on as floats, and give int32. */
typedef struct {
  kiln_slide_kind kind;
  kiln_dtype dtype;
  int32_t group;
  int64_t pixels, channels, tap_count, across;
  const kiln_tap *taps;
  const char *input;
  int64_t length, stride, pitch;
  const float *weights;
  float *out;
  int64_t weight_pitch, out_pitch;
  /* If not NULL, it takes the results in place of `out`, from its `ending_row` on. Only for float32, whole vectors of
   * channels, and `across` above 1. */
  const kiln_ending *ending;
  int64_t ending_row;
} kiln_slide;

/* Whether `across` may be that, rather than 1, for the WEIGHTED kind and at least a vector of channels. */
static inline bool kiln_slides_across(int64_t taps, int64_t stride, int64_t group) {
  return (taps == 3 || (group == 1 && (taps == 5 || taps == 7))) && stride <= 2;
}

typedef struct {
  const char *name;
  int lanes;
  int panel_columns; /* the most in a kiln_panel_product */

  /* By kiln_op, or NULL. Words are int32; a comparison gives, and SELECT takes, words that are 0 or 1. */
  const kiln_block_function *float_ops, *word_ops;
  kiln_block_function word_to_float, word_to_int8, word_to_uint8, quantize_to_int8, quantize_to_uint8;
  /* Between matrices of four-byte elements with any steps. */
  void (*copy)(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns);
  /* Between bytes and int32. The elements of a row are adjacent on both sides. */
  void (*widen)(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns, bool is_signed);
  void (*narrow)(kiln_matrix to, kiln_matrix from, int64_t rows, int64_t columns);
  /* Row r starts `offsets[r]` elements into `from`. The elements of a row are adjacent on both sides. */
  void (*gather_rows)(kiln_matrix to, const void *from, const int64_t *offsets, int64_t rows, int64_t columns);
  /* Element (r, c) is `row_offsets[r] + column_offsets[c]` elements into `from`. */
  void (*gather_grid)(kiln_matrix to, const void *from, const int64_t *row_offsets, const int64_t *column_offsets,
                      int64_t rows, int64_t columns);

  void (*follow)(const kiln_chain *chain, int64_t row, int64_t rows, int64_t column, int64_t columns);
  kiln_multiplier floats, bytes;
  /* out[c] = sum over k of row[k] * matrix[k][c], or that more. The matrix is read in place, and one of its steps is 1.
   */
  void (*multiply_row)(float *out, const float *row, kiln_matrix matrix, int64_t depth, int64_t columns,
                       bool accumulate);
  /* From int8 or uint8 to the `first` type of a multiplier: int16, or the other of the two, by flipping the top bit. */
  void (*convert_bytes)(void *to, kiln_dtype to_dtype, const void *from, kiln_dtype from_dtype, int64_t count);
  /* A dense panel of floats, from `count` rows of words on from number `first`. */
  void (*expand_nibbles)(float *out, const kiln_nibble_panel *panel, int64_t first, int64_t count);
  /* One row of 8 * `count` floats times the panel's first rows. */
  void (*multiply_nibbles)(float *out, const float *row, const kiln_nibble_panel *panel, int64_t count);
  void (*slide)(const kiln_slide *slide);

  /* Winograd's transforms; see simd/winograd.h. The 36 transformed values of an element are `step` apart. `pixels`
   * are 6 x 6, and `out` is 4 x 4 pixels. All else is read and written in whole vectors. */
  void (*winograd_input)(float *out, int64_t step, const float *const *pixels, int64_t channels);
  void (*winograd_filters)(float *out, int64_t step, const float *taps, int64_t tap_step, int64_t count);
  void (*winograd_output)(kiln_matrix out, const float *sums, int64_t step, int64_t filters);

  /* Along each row of a dense matrix. The last two work in place. */
  void (*reduce_rows)(kiln_reduction how, float *out, const float *matrix, int64_t rows, int64_t length);
  void (*softmax_rows)(float *matrix, int64_t rows, int64_t length);
  void (*norm_rows)(float *matrix, int64_t rows, int64_t length, bool centered, float epsilon);
  /* The same down each column of a dense matrix, whose width is whole vectors. */
  void (*reduce_columns)(kiln_reduction how, float *out, const float *matrix, int64_t rows, int64_t columns);
  void (*softmax_columns)(float *matrix, int64_t rows, int64_t columns);
  void (*norm_columns)(float *matrix, int64_t rows, int64_t columns, bool centered, float epsilon);
  /* Where a row of the matrix beats `best`, by KILN_ARGMAX or KILN_ARGMIN, notes it there and its number in `where`. */
  void (*rank_columns)(kiln_reduction how, float *best, int32_t *where, const float *matrix, int64_t first_row,
                       int64_t rows, int64_t columns);
  /* `moments` has three rows: a shift, and sums of x - shift and of its square, which this adds to. */
  void (*add_moments)(float *moments, int64_t pitch, const float *matrix, int64_t rows, int64_t columns);
  void (*standardise)(float *matrix, int64_t rows, int64_t columns, const float *means, const float *scales);

  /* The steps of a softmax, in place, along rows that have room for whole vectors. The first makes row * scale + bias,
   * where `bias.data` may be NULL, and gives the greatest number of each row. */
  void (*score_rows)(kiln_matrix scores, int64_t rows, int64_t length, float scale, kiln_matrix bias,
                     float *out_greatest);
  /* Makes exp(row - shift), where no element exceeds its row's shift, and gives the sums. */
  void (*exponentiate_rows)(kiln_matrix scores, int64_t rows, int64_t length, const float *shifts, float *out_sums);
  void (*scale_rows)(kiln_matrix matrix, int64_t rows, int64_t length, const float *scales);
} kiln_isa;

/* The second of a pair is the first with an instruction that multiplies four bytes at once. */
extern const kiln_isa kiln_isa_portable[1], kiln_isa_avx2[2], kiln_isa_avx512[2], kiln_isa_neon[2];

/* Those that this processor has, from the slowest to the fastest. Returns how many. */
int kiln_isa_list(const kiln_isa *out_isas[KILN_MOST_ISAS]);
/* The one that the environment variable KILN_CPU_ISA names, or else the best that this processor has. */
const kiln_isa *kiln_isa_choose(void);
