/* Packs weights as kernels/product_layout.cuh lays out a stage. The form does not depend on the tiling. */
#include <string.h>

#include "cuda/product.h"
#include "graph/reference.h"

/* Columns of the weights, wherever they lie and in whatever float type. */
typedef struct {
  const char *data;
  kiln_dtype dtype;
  int64_t first_column, column_stride, depth_stride;
} slab;

typedef struct {
  KILN_LIST(slab) slabs;
  kiln_dtype dtype;
  bool tf32;
  int64_t groups, columns, depth, steps, lane_columns;
  int64_t rows; /* of one step: a group's columns, padded */
  char *packed;
} packing;

/* ---- Finding the weights. Those of large models are read where they are mapped, since a copy costs more than packing.
 */

static bool is_widening(const kiln_value *cast) {
  return cast->dtype == KILN_FLOAT32 && kiln_is_half(cast->inputs[0]->dtype);
}

/* Packing itself rounds to `dtype`, so that cast can be left to it, as can one that changes no value. */
static const kiln_value *without_casts(const kiln_value *value, kiln_dtype dtype) {
  while (kiln_is_map(value, KILN_OP_CAST) &&
         (is_widening(value) || (value->dtype == dtype && value->inputs[0]->dtype == KILN_FLOAT32)))
    value = value->inputs[0];
  return value;
}

static const kiln_value *find_literal(const kiln_value *value, kiln_dtype dtype, kiln_layout *out_layout) {
  value = without_casts(value, dtype);
  *out_layout = kiln_layout_row_major(&value->shape);
  if (!kiln_is_view(value)) return value->primitive == KILN_LITERAL ? value : NULL;
  const kiln_value *literal = find_literal(value->inputs[0], dtype, out_layout);
  return literal && kiln_layout_through(value, out_layout, out_layout) ? literal : NULL;
}

/* `matrix` is [depth, columns]. */
static void add_slabs(kiln_arena *arena, packing *p, const kiln_value *matrix, int64_t first_column) {
  matrix = without_casts(matrix, p->dtype);
  if (matrix->primitive == KILN_CONCAT && matrix->as.axis == 1) {
    for (int i = 0; i < matrix->input_count; i++) {
      add_slabs(arena, p, matrix->inputs[i], first_column);
      first_column += kiln_dim(matrix->inputs[i], 1).constant;
    }
    return;
  }
  kiln_layout layout;
  const kiln_value *literal = find_literal(matrix, p->dtype, &layout);
  if (literal) {
    const char *data =
        (const char *)literal->as.literal.data + layout.offset.constant * (int64_t)kiln_dtype_bytes(literal->dtype);
    KILN_PUSH(arena, p->slabs,
              (slab){data, literal->dtype, first_column, layout.strides[1].constant, layout.strides[0].constant});
    return;
  }
  kiln_array array = kiln_constant_evaluate(arena, matrix);
  KILN_PUSH(arena, p->slabs, (slab){array.data, array.dtype, first_column, array.strides[1], array.strides[0]});
}

/* ---- Packing */

static void round_to_tf32(uint32_t *numbers, int count) {
  enum { EXPONENT = 0x7F800000, DROPPED = 1 << 13 };
  for (int i = 0; i < count; i++)
    if ((numbers[i] & EXPONENT) != EXPONENT) numbers[i] = (numbers[i] + DROPPED / 2) & ~(DROPPED - 1U);
}

static void pack_row(const packing *p, int64_t group, int64_t step, int64_t row) {
  int64_t piece = 4 * p->lane_columns, length = KILN_STEP_BYTES / (int64_t)kiln_dtype_bytes(p->dtype);
  int64_t column = row / piece * piece + row % 8 / 2 * p->lane_columns + row % piece / 8 * 2 + row % 2;
  if (column >= p->columns) return;
  column += group * p->columns;
  const slab *from = &p->slabs.at[p->slabs.count - 1];
  while (from->first_column > column) from--;
  int64_t offset = (column - from->first_column) * from->column_stride + step * length * from->depth_stride;
  uint32_t words[KILN_STEP_BYTES / sizeof(uint32_t)] = {0};
  kiln_cast_elements(words, p->dtype, 1, from->data + offset * (int64_t)kiln_dtype_bytes(from->dtype), from->dtype,
                     from->depth_stride, KILN_MIN(length, p->depth - step * length));
  if (p->tf32) round_to_tf32(words, KILN_COUNT(words));
  char *to = p->packed + ((group * p->steps + step) * p->rows + row) * KILN_STEP_BYTES;
  for (int64_t chunk = 0; chunk < 8; chunk++) memcpy(to + (chunk ^ row % 8) * 16, words + chunk * 4, 16);
}

/* A task takes one step of one group, so that threads fill pages of their own. */
static void pack_step(void *argument, int64_t index, int thread) {
  (void)thread;
  const packing *p = argument;
  for (int64_t row = 0; row < p->rows; row++) pack_row(p, index / p->steps, index % p->steps, row);
}

static kiln_bytes pack(kiln_arena *arena, kiln_threads *threads, const kiln_cuda_kernel *base) {
  const kiln_product_kernel *kernel = (const kiln_product_kernel *)base;
  const kiln_matrices *m = &kernel->matrices;
  packing p = {.dtype = kiln_weight_dtype(m->group),
               .tf32 = kiln_rounds_to_tf32(kernel),
               .groups = m->groups,
               .columns = kiln_extent(&m->b->shape, m->b_columns, NULL) / m->groups,
               .depth = kiln_extent(&m->b->shape, m->b_depth, NULL),
               .steps = kiln_product_fixed_steps(m),
               .lane_columns = kernel->lane_columns};
  p.rows = kiln_round_up(p.columns, 16);
  if (m->group->anchor->primitive == KILN_MATMUL) {
    add_slabs(arena, &p, m->b->constant, 0);
  } else {
    kiln_axes order = m->b_columns;
    for (int i = 0; i < m->b_depth.count; i++) order.at[order.count++] = m->b_depth.at[i];
    KILN_PUSH(arena, p.slabs, (slab){kiln_arrange_weights(arena, m->b, order, p.dtype), p.dtype, 0, p.depth, 1});
  }
  /* A tile that hangs over the last column reads on into the next step, and at the very end into this margin. */
  size_t size = (size_t)(p.groups * p.steps * p.rows + KILN_WIDEST_TILE) * KILN_STEP_BYTES;
  p.packed = kiln_allocate(arena, size, 1);
  kiln_threads_run(threads, p.groups * p.steps, pack_step, &p);
  return (kiln_bytes){p.packed, size};
}

/* As kernels/product_expand.cuh reads them. */
static kiln_bytes pack_blocks(kiln_arena *arena, kiln_threads *threads, const kiln_cuda_kernel *base) {
  (void)threads;
  const kiln_matrices *m = &((const kiln_product_kernel *)base)->matrices;
  const kiln_blocks *b = &m->blocks;
  kiln_block_numbers numbers = kiln_blocks_evaluate(arena, b);
  int64_t step_bytes = kiln_product_fixed_steps(m) * 8 * kiln_chunk_length(m) / 2 * b->columns;
  size_t size = (size_t)step_bytes + (size_t)(b->count * b->columns << b->shifted) * sizeof(float);
  uint8_t *packed = kiln_allocate(arena, size, 1);
  float *scales = (float *)(packed + step_bytes);
  for (int64_t n = 0; n < b->columns; n++) {
    for (int64_t k = 0; k < b->depth; k++)
      packed[((k / KILN_BLOCK_RUN * b->columns + n) * KILN_BLOCK_RUN + k % KILN_BLOCK_RUN) / 2] |=
          numbers.steps[n * b->depth + k] << k % 2 * 4;
    for (int64_t block = 0; block < b->count; block++) {
      float *to = scales + ((block * b->columns + n) << b->shifted);
      to[0] = numbers.scales[n * b->count + block];
      if (b->shifted) to[1] = numbers.zeros[n * b->count + block];
    }
  }
  return (kiln_bytes){packed, size};
}

void kiln_product_load(kiln_workshop *shop, kiln_kernel *base) {
  kiln_product_kernel *kernel = (kiln_product_kernel *)base;
  const kiln_matrices *m = &kernel->matrices;
  int form = (2 * m->groups + m->channels_first) * 2 + (kernel->lane_columns == 8);
  if (m->in_blocks) kiln_load_weights(shop, &kernel->base, -kiln_chunk_length(m), pack_blocks);
  else if (base->packed_accesses) kiln_load_weights(shop, &kernel->base, form, pack);
}
