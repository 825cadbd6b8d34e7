/* MATMUL with weights of 4 bits, which stay that small in memory. A row or two meet them as they are. For more, a part
 * of a panel is expanded to floats in the cache, and serves all the rows of a task. */
#include <string.h>

#include "cpu/product.h"
#include "passes/blocks.h"

enum { FIRST, SECOND };
enum { WORD_WEIGHTS = 8, FEW_ROWS = 2, TASK_ROWS = 288, PASS_WORDS = 32 };

typedef struct {
  kiln_cpu_kernel base;
  kiln_blocks blocks;
  const char *panels;
} int4_kernel;

typedef struct {
  kiln_array first;
  kiln_cpu_tiling tiling;
  const kiln_cpu_sweep *epilogue;
  size_t table_at, floats_at, sums_at, scratch_bytes;
} int4_call;

static int64_t column_bytes(const kiln_blocks *blocks) {
  return blocks->count * (1 + blocks->shifted + blocks->length / WORD_WEIGHTS) * (int64_t)sizeof(float);
}

static kiln_nibble_panel panel_at(const kiln_isa *isa, const kiln_blocks *blocks, const char *panels, int64_t column) {
  return (kiln_nibble_panel){panels + column * column_bytes(blocks),
                             KILN_MIN(kiln_round_up(blocks->columns - column, isa->lanes), isa->panel_columns),
                             blocks->length / WORD_WEIGHTS, blocks->shifted, 16 + blocks->zero_point};
}

/* ---- Packing */

typedef struct {
  const kiln_isa *isa;
  const kiln_blocks *blocks;
  kiln_block_numbers numbers;
  char *panels;
} packing;

static void pack_panel(void *argument, int64_t index, int thread) {
  (void)thread;
  const packing *p = argument;
  const kiln_blocks *blocks = p->blocks;
  int64_t first = index * p->isa->panel_columns;
  kiln_nibble_panel panel = panel_at(p->isa, blocks, p->panels, first);
  memset((char *)panel.data, 0, (size_t)(panel.width * column_bytes(blocks)));
  for (int64_t column = first; column < KILN_MIN(first + panel.width, blocks->columns); column++) {
    float *to = (float *)panel.data + column - first;
    const uint8_t *steps = p->numbers.steps + column * blocks->depth;
    for (int64_t block = column * blocks->count, k = 0; k < blocks->depth; block++) {
      *to = p->numbers.scales[block], to += panel.width;
      if (blocks->shifted) *to = 16 + p->numbers.zeros[block], to += panel.width;
      for (int64_t end = KILN_MIN(k + blocks->length, blocks->depth); k < end; k += WORD_WEIGHTS, to += panel.width) {
        uint32_t word = 0;
        for (int64_t i = 0; i < KILN_MIN(WORD_WEIGHTS, end - k); i++) word |= (uint32_t)steps[k + i] << 4 * i;
        memcpy(to, &word, sizeof word);
      }
    }
  }
}

static void load(kiln_workshop *shop, kiln_kernel *base) {
  int4_kernel *kernel = (int4_kernel *)base;
  const kiln_value *constant = base->group->accesses.at[SECOND].constant;
  void **slot = kiln_packed_slot(shop, constant, base->tactic->name, strlen(base->tactic->name));
  if (!*slot) {
    packing p = {kiln_cpu_isa(shop->device), &kernel->blocks};
    p.panels = kiln_cpu_allocate_weights(shop, kiln_round_up(p.blocks->columns, p.isa->lanes) * column_bytes(p.blocks));
    kiln_arena *temporary = kiln_arena_create(shop->arena);
    p.numbers = kiln_blocks_evaluate(temporary, p.blocks);
    kiln_threads_run(shop->device->threads, kiln_ceil_div(p.blocks->columns, p.isa->panel_columns), pack_panel, &p);
    kiln_arena_destroy(temporary);
    kiln_constant_evict(constant);
    *slot = p.panels;
  }
  kernel->panels = *slot;
}

/* ---- Multiplying. `floats` is scratch memory. */

static void multiply_few_rows(const kiln_isa *isa, const kiln_nibble_panel *panel, const kiln_panel_product *product,
                              float *floats) {
  int64_t words = kiln_ceil_div(product->depth, WORD_WEIGHTS);
  for (int64_t r = 0; r < product->rows; r++) {
    const float *row = product->table[r];
    if (product->depth % WORD_WEIGHTS) {
      memset(floats + (words - 1) * WORD_WEIGHTS, 0, sizeof(float[WORD_WEIGHTS]));
      row = memcpy(floats, row, (size_t)product->depth * sizeof *row);
    }
    isa->multiply_nibbles(product->out + r * product->out_pitch, row, panel, words);
  }
}

static void multiply_expanded(const kiln_isa *isa, const kiln_nibble_panel *panel, kiln_panel_product pass,
                              float *floats) {
  pass.panel = pass.next_panel = (const char *)floats;
  for (int64_t depth = pass.depth; pass.first < depth; pass.first += pass.depth, pass.addend = pass.out) {
    pass.depth = KILN_MIN(depth - pass.first, (int64_t)PASS_WORDS * WORD_WEIGHTS);
    isa->expand_nibbles(floats, panel, pass.first / WORD_WEIGHTS, kiln_ceil_div(pass.depth, WORD_WEIGHTS));
    isa->floats.multiply(&pass);
  }
}

static void run_block(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const int4_kernel *kernel = (const int4_kernel *)launch->call->kernel;
  const int4_call *call = launch->call->state;
  kiln_cpu_tile tile = kiln_cpu_tile_at(&call->tiling, index);
  const void **table = (const void **)(scratch + call->table_at);
  kiln_cpu_point_to_rows(table, &call->first, launch->addresses[FIRST], tile.first_row, tile.rows);
  kiln_nibble_panel panel = panel_at(launch->isa, &kernel->blocks, kernel->panels, tile.first_column);
  kiln_panel_product product = {tile.rows,
                                tile.columns,
                                1,
                                kernel->blocks.depth,
                                table,
                                .out = (float *)(scratch + call->sums_at),
                                .addend_pitch = panel.width,
                                .out_pitch = panel.width};
  float *floats = (float *)(scratch + call->floats_at);
  if (call->tiling.rows <= FEW_ROWS) multiply_few_rows(launch->isa, &panel, &product, floats);
  else multiply_expanded(launch->isa, &panel, product, floats);
  kiln_cpu_evaluate(
      call->epilogue, launch, scratch,
      (kiln_cpu_region){tile.first_row, tile.rows, tile.first_column, tile.columns, product.out, panel.width});
}

static void run(const kiln_cpu_launch *launch) {
  const int4_call *call = launch->call->state;
  kiln_cpu_parallel(launch, call->tiling.block_count, run_block, call->scratch_bytes);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const int4_kernel *kernel = (const int4_kernel *)out->kernel;
  int4_call *call = out->state = KILN_NEW(arena, int4_call, 1);
  call->first = kiln_cpu_array(&out->kernel->group->accesses.at[FIRST], sizes);
  int64_t rows = kiln_cpu_extent(&call->first, 0, call->first.rank - 1), width = kiln_cpu_isa(device)->panel_columns;
  call->tiling = kiln_cpu_tiling_of(kiln_cpu_isa(device), 1, rows, kernel->blocks.columns, TASK_ROWS, width);
  call->epilogue =
      kiln_cpu_sweep_create(arena, kernel->base.epilogue, sizes, kiln_cpu_axes_in_order(call->first.rank), 1);

  int64_t floats = KILN_MAX(kiln_round_up(kernel->blocks.depth, WORD_WEIGHTS), width * PASS_WORDS * WORD_WEIGHTS);
  call->scratch_bytes = call->epilogue->scratch_bytes;
  call->table_at = kiln_cpu_reserve(&call->scratch_bytes, call->tiling.block_rows, sizeof(float *));
  call->floats_at = kiln_cpu_reserve(&call->scratch_bytes, floats, sizeof(float));
  call->sums_at = kiln_cpu_reserve(&call->scratch_bytes, call->tiling.block_rows * width, sizeof(float));
  out->workspace_bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (kiln_cpu_is_fused(shop, group, KILN_MATMUL) &&
      kiln_match_blocks(group->accesses.at[SECOND].constant, &(kiln_blocks){0}))
    kiln_cpu_propose(shop, &kiln_cpu_matmul_int4, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  int4_kernel *kernel = kiln_cpu_kernel_create(shop, problem->group, sizeof(int4_kernel), run);
  kiln_match_blocks(problem->group->accesses.at[SECOND].constant, &kernel->blocks);
  kernel->base.base.packed_accesses = 1U << SECOND;
  kernel->base.base.detail = "4-bit weights";
  return &kernel->base.base;
}

const kiln_tactic kiln_cpu_matmul_int4 = {
    .name = "matmul-int4", .propose = propose, .prepare = prepare, .load = load, .bind = bind};
