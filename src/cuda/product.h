/* The tactic for products and convolutions. product_tiles.c proposes tilings, product.c writes the kernel for one,
 * product_memory.c knows how factors can be read, and product_weights.c packs them. */
#pragma once

#include "cuda/matrices.h"

/* As kernels/product_layout.cuh numbers them. */
typedef enum { KILN_MATH_FMA, KILN_MATH_MMA, KILN_MATH_WGMMA } kiln_math;
typedef enum { KILN_BY_ELEMENT, KILN_BY_CHUNK, KILN_BY_TENSOR_MAP, KILN_PREPACKED } kiln_loader;

enum { KILN_STEP_BYTES = 128, KILN_WIDEST_TILE = 256 };

/* The tactic's kiln_config. kernels/product.cu explains the fields. */
typedef struct {
  int32_t bm, bn, warps_n, split, stages, a_loader;
  int16_t math, paired;
  int32_t resident; /* blocks for each SM if they are persistent, else 0 */
} kiln_tiling;

typedef struct {
  kiln_cuda_kernel base;
  kiln_matrices matrices;
  kiln_tiling tiling;
  int lane_columns;
} kiln_product_kernel;

/* A problem's sizes at one shape. */
typedef struct {
  int64_t batch, rows, columns, depth, steps;
} kiln_product_sizes;

kiln_product_sizes kiln_product_measure(const kiln_matrices *m, const int64_t *sizes);
/* The number of steps if it is the same at every shape, or else -1. */
int64_t kiln_product_fixed_steps(const kiln_matrices *m);

static inline int kiln_chunk_length(const kiln_matrices *m) {
  return 16 / (int)kiln_dtype_bytes(m->group->anchor->operand_dtype);
}
static inline int kiln_warps_m(const kiln_tiling *t) {
  return t->math == KILN_MATH_WGMMA ? t->bm / 16 : t->bm >= 32 ? 2 : 1;
}
static inline int64_t kiln_tile_count(const kiln_product_sizes *s, const kiln_tiling *t) {
  return s->batch * kiln_round_up(kiln_ceil_div(s->rows, t->bm), 1 + t->paired) * kiln_ceil_div(s->columns, t->bn);
}
/* Then factors are rounded on their way to shared memory: inputs by the copy engine, and weights when they are packed.
 */
static inline bool kiln_rounds_to_tf32(const kiln_product_kernel *kernel) {
  return kernel->matrices.group->anchor->operand_dtype == KILN_FLOAT32 && kernel->tiling.math != KILN_MATH_FMA;
}
/* It decides how weights are packed, so it does not depend on the tiling. */
int kiln_lane_columns(const kiln_matrices *m, const int64_t *likely);
int kiln_product_threads(const kiln_matrices *m, const kiln_tiling *tiling);
int kiln_product_shared_bytes(const kiln_tiling *tiling);

/* ---- product_tiles.c */

void kiln_product_propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates);

/* ---- product_memory.c */

/* The fastest loader that can read each factor without the copy engine. */
kiln_loader kiln_a_loader(const kiln_matrices *m);
kiln_loader kiln_b_loader(const kiln_matrices *m);
bool kiln_allows_tensor_map(const kiln_matrices *m);
/* The bytes of a row that the copy engine brings at once. One copy cannot cross from one tap to the next. */
int kiln_tensor_map_span(const kiln_matrices *m);
void kiln_product_encode(const kiln_cuda_kernel *kernel, int access, const int64_t *sizes, void *address,
                         cuda_tensor_map *out_map);

/* ---- product_weights.c */

void kiln_product_load(kiln_workshop *shop, kiln_kernel *kernel);
