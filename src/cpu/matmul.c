/* MATMUL. A constant second factor is packed at load, and any other at the start of each run, unless very few rows meet
 * it. If one second factor serves the whole batch, the batch is taken as more rows. */
#include "cpu/expression.h"
#include "cpu/product.h"

enum { FIRST, SECOND };
enum { UNPACKED_TASK_ELEMENTS = 1 << 15 };

typedef struct {
  kiln_cpu_kernel base;
  const char *panels;
} matmul_kernel;

typedef struct {
  kiln_cpu_format format;
  kiln_array first, second;
  kiln_array
      packed; /* the leading axes of the second factor, with the strides in bytes that they have once it is packed */
  bool unpacked;
  int64_t rows_ahead;
  kiln_cpu_tiling tiling;
  const kiln_cpu_sweep *epilogue;
  size_t table_at, staged_at, sums_at, scratch_bytes, panels_at;
} matmul_call;

/* The second factor without the matrices that only repeat others. */
static kiln_array distinct_matrices(const kiln_group *group, kiln_array second) {
  for (int axis = 0; axis < second.rank - 2; axis++)
    if (kiln_size_is(group->accesses.at[SECOND].layout.strides[axis], 0)) second.dims[axis] = 1;
  return second;
}

static kiln_cpu_format format_of(const kiln_device *device, const kiln_group *group) {
  return kiln_cpu_format_of(kiln_cpu_isa(device), group->accesses.at[FIRST].dtype);
}

static int64_t matrix_bytes(const kiln_cpu_format *format, const kiln_array *second) {
  int last = second->rank - 1;
  return kiln_cpu_column_bytes(format, 1, second->dims[last - 1]) *
         kiln_round_up(second->dims[last], format->isa->lanes);
}

static void pack(const kiln_device *device, const kiln_group *group, const kiln_array *second, void *to) {
  kiln_array distinct = distinct_matrices(group, *second);
  kiln_cpu_format format = format_of(device, group);
  kiln_cpu_pack_stack(device, &format, to, &distinct, distinct.rank - 2, 1);
}

static void run_block(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const matmul_kernel *kernel = (const matmul_kernel *)launch->call->kernel;
  const matmul_call *call = launch->call->state;
  kiln_cpu_tile tile = kiln_cpu_tile_at(&call->tiling, index);
  int64_t first_row = tile.matrix * call->tiling.rows + tile.first_row, depth = call->first.dims[call->first.rank - 1];
  int64_t steps = kiln_cpu_steps(&call->format, depth), column_bytes = kiln_cpu_column_bytes(&call->format, 1, depth);
  const void **table = (const void **)(scratch + call->table_at);
  kiln_cpu_point_to_rows(table, &call->first, launch->addresses[FIRST], first_row, tile.rows);
  for (int64_t r = 0; call->staged_at && r < tile.rows; r++) {
    float *row = (float *)(scratch + call->staged_at) + r * steps;
    kiln_cpu_stage(&call->format, row, (kiln_matrix){(void *)table[r], 0, 1}, 1, depth);
    table[r] = row;
  }

  const char *panels = kernel->panels ? kernel->panels : launch->workspace + call->panels_at;
  kiln_cpu_product product = {.rows = tile.rows,
                              .columns = tile.columns,
                              .segments = 1,
                              .depth = steps,
                              .table = table,
                              .rows_ahead = call->rows_ahead,
                              .panels = panels + kiln_cpu_offset(&call->packed, call->packed.rank, tile.matrix) +
                                        tile.first_column * column_bytes,
                              .column_bytes = column_bytes,
                              .out = (float *)(scratch + call->sums_at),
                              .out_pitch = kiln_round_up(tile.columns, launch->isa->lanes)};
  kiln_cpu_multiply_into(launch, &call->format, product, call->epilogue, scratch, first_row, tile.first_column);
}

static void run_unpacked(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const matmul_call *call = launch->call->state;
  const kiln_array *second = &call->second;
  kiln_cpu_tile tile = kiln_cpu_tile_at(&call->tiling, index);
  kiln_cpu_region region = {tile.matrix * tile.rows,
                            tile.rows,
                            tile.first_column,
                            tile.columns,
                            (float *)(scratch + call->sums_at),
                            tile.columns};
  const void *rows[KILN_UNPACKED_ROWS];
  kiln_cpu_point_to_rows(rows, &call->first, launch->addresses[FIRST], region.first_row, tile.rows);
  const int64_t *steps = second->strides + second->rank - 2;
  float *data = (float *)launch->addresses[SECOND] + kiln_cpu_offset(second, call->packed.rank, tile.matrix) +
                tile.first_column * steps[1];
  for (int64_t r = 0; r < tile.rows; r++)
    launch->isa->multiply_row(region.anchor + r * region.pitch, rows[r], (kiln_matrix){data, steps[0], steps[1]},
                              second->dims[second->rank - 2], tile.columns, false);
  kiln_cpu_evaluate(call->epilogue, launch, scratch, region);
}

static void run(const kiln_cpu_launch *launch) {
  const kiln_kernel *kernel = launch->call->kernel;
  const matmul_call *call = launch->call->state;
  if (!kernel->packed_accesses && !call->unpacked) {
    kiln_array second = call->second;
    second.data = launch->addresses[SECOND];
    pack(launch->queue->device, kernel->group, &second, launch->workspace + call->panels_at);
  }
  kiln_cpu_parallel(launch, call->tiling.block_count, call->unpacked ? run_unpacked : run_block, call->scratch_bytes);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_group *group = out->kernel->group;
  matmul_call *call = out->state = KILN_NEW(arena, matmul_call, 1);
  call->format = format_of(device, group);
  call->first = kiln_cpu_array(&group->accesses.at[FIRST], sizes);
  call->second = call->packed = kiln_cpu_array(&group->accesses.at[SECOND], sizes);
  int rank = call->first.rank;
  int64_t depth = call->first.dims[rank - 1], columns = call->second.dims[call->second.rank - 1];

  kiln_array distinct = distinct_matrices(group, call->second);
  call->packed.rank -= 2;
  int64_t bytes = matrix_bytes(&call->format, &call->second), steps = kiln_cpu_steps(&call->format, depth);
  for (int axis = call->packed.rank - 1; axis >= 0; bytes *= distinct.dims[axis--])
    call->packed.strides[axis] = distinct.dims[axis] == 1 ? 0 : bytes;
  while (call->packed.rank && distinct.dims[call->packed.rank - 1] == 1) call->packed.rank--;
  int64_t matrices = kiln_cpu_extent(&call->first, 0, call->packed.rank),
          rows = kiln_cpu_extent(&call->first, call->packed.rank, rank - 1);
  int64_t row_bytes = call->first.strides[rank - 2] * (int64_t)kiln_dtype_bytes(call->first.dtype);
  if (kiln_cpu_is_uncached((double)(matrices * rows) * (double)row_bytes) &&
      kiln_cpu_reads_in_place(&call->format, depth))
    call->rows_ahead = KILN_ROWS_AHEAD * row_bytes;
  const int64_t *strides = call->second.strides + call->second.rank - 2;
  call->unpacked = !out->kernel->packed_accesses && rows <= KILN_UNPACKED_ROWS && call->format.given == KILN_FLOAT32 &&
                   (strides[0] == 1 || strides[1] == 1);
  int64_t share =
      KILN_MAX(matrices * columns / kiln_threads_count(device->threads), UNPACKED_TASK_ELEMENTS / KILN_MAX(depth, 1));
  call->tiling =
      call->unpacked
          ? kiln_cpu_tiling_of(call->format.isa, matrices, rows, columns, rows,
                               kiln_round_up(KILN_MIN(share, KILN_BLOCK_ELEMENTS), call->format.isa->panel_columns))
          : kiln_cpu_tiling_choose(device, matrices, rows, columns, steps);

  const kiln_cpu_program *epilogue = ((const kiln_cpu_kernel *)out->kernel)->epilogue;
  call->epilogue = kiln_cpu_sweep_create(arena, epilogue, sizes, kiln_cpu_axes_in_order(rank), 1);
  call->scratch_bytes = call->epilogue->scratch_bytes;
  call->table_at = kiln_cpu_reserve(&call->scratch_bytes, call->tiling.block_rows, sizeof(float *));
  if (!kiln_cpu_reads_in_place(&call->format, depth))
    call->staged_at = kiln_cpu_reserve(&call->scratch_bytes, call->tiling.block_rows * steps, sizeof(float));
  call->sums_at =
      kiln_cpu_reserve(&call->scratch_bytes, call->tiling.block_rows * call->tiling.block_columns, sizeof(float));
  out->workspace_bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
  if (!out->kernel->packed_accesses && !call->unpacked)
    call->panels_at = kiln_cpu_reserve(&out->workspace_bytes, bytes, 1);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  if (kiln_cpu_is_fused(shop, problem->group, KILN_MATMUL)) kiln_cpu_propose(shop, &kiln_cpu_matmul, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  kiln_kernel *kernel = kiln_cpu_kernel_create(shop, problem->group, sizeof(matmul_kernel), run);
  if (problem->group->accesses.at[SECOND].constant) kernel->packed_accesses = 1U << SECOND;
  return kernel;
}

static void load(kiln_workshop *shop, kiln_kernel *kernel) {
  if (!kernel->packed_accesses) return;
  const kiln_group *group = kernel->group;
  kiln_cpu_format format = format_of(shop->device, group);
  kiln_array distinct = distinct_matrices(group, kiln_cpu_array(&group->accesses.at[SECOND], NULL));
  int64_t bytes = kiln_cpu_extent(&distinct, 0, distinct.rank - 2) * matrix_bytes(&format, &distinct);
  ((matmul_kernel *)kernel)->panels = kiln_cpu_pack_constant(shop, group, SECOND, pack, bytes);
}

const kiln_tactic kiln_cpu_matmul = {
    .name = "matmul", .propose = propose, .prepare = prepare, .load = load, .bind = bind};
