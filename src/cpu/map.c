/* A group without an anchor, a tile to a task. Blocks span the two axes along which they are estimated to be cheapest,
 * and the other axes are swept in the order of the stores. */
#include "cpu/expression.h"

enum { TASK_ELEMENTS = 8192, LEAST_TILE_ROWS = 32, TRANSPOSING_LENGTH = 8 };

typedef struct {
  const kiln_cpu_sweep *sweep;
  int64_t tile_rows, tile_columns, tiles_across, tile_count;
} map_call;

static void run_tile(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const map_call *map = launch->call->state;
  int64_t row = index / map->tiles_across * map->tile_rows, column = index % map->tiles_across * map->tile_columns;
  kiln_cpu_evaluate(map->sweep, launch, scratch,
                    (kiln_cpu_region){row, KILN_MIN(map->tile_rows, map->sweep->rows - row), column,
                                      KILN_MIN(map->tile_columns, map->sweep->columns - column)});
}

static void run(const kiln_cpu_launch *launch) {
  const map_call *map = launch->call->state;
  kiln_cpu_parallel(launch, map->tile_count, run_tile, map->sweep->scratch_bytes);
}

/* In cycles, roughly. */
static const double STEP_COST = 40, ROW_COST = 4, VECTOR_COST = 0.15, TRANSPOSE_COST = 0.5, SCALAR_COST = 1.5;
/* Of a store whose cache lines other tasks write too. */
static const double SCATTER_COST = 6;

static double access_cost(int64_t row_step, int64_t column_step, int64_t rows, int64_t columns) {
  if (column_step == 0 || column_step == 1) return VECTOR_COST;
  return row_step == 1 && KILN_MIN(rows, columns) >= TRANSPOSING_LENGTH ? TRANSPOSE_COST : SCALAR_COST;
}

/* For each element. A step costs less if it does not vary along one of the axes, as indices do not along channels. */
static double block_cost(const kiln_cpu_program *program, const kiln_cpu_axis *down, const kiln_cpu_axis *across) {
  int64_t columns = KILN_MIN(across->length, KILN_BLOCK_ELEMENTS / KILN_MIN(down->length, TRANSPOSING_LENGTH));
  int64_t rows = KILN_MIN(down->length, KILN_MIN(KILN_BLOCK_ELEMENTS / columns, KILN_BLOCK_ROWS));
  bool by_row[KILN_MAX_INSTRUCTIONS], by_column[KILN_MAX_INSTRUCTIONS];
  double cost = 0;
  for (int i = 0; i < program->step_count; i++) {
    const kiln_cpu_step *step = &program->steps[i];
    const kiln_instruction *instruction = &step->instruction;
    if (instruction->action == KILN_DO_IMMEDIATE) {
      by_row[i] = by_column[i] = false;
      continue;
    }
    bool operands_by_row = false, operands_by_column = false, operands_by_both = false;
    for (int k = 0; k < instruction->operand_count; k++) {
      operands_by_row |= by_row[instruction->operands[k]];
      operands_by_column |= by_column[instruction->operands[k]];
      operands_by_both |= by_row[instruction->operands[k]] && by_column[instruction->operands[k]];
    }
    by_row[i] = operands_by_row || down->strides[i];
    by_column[i] = operands_by_column || across->strides[i];
    double each = step->held_bytes > 4 ? SCALAR_COST : access_cost(down->strides[i], across->strides[i], rows, columns);
    if (instruction->action == KILN_DO_STORE && down->strides[i] != 1 && across->strides[i] != 1) each = SCATTER_COST;
    if (instruction->action == KILN_DO_TAKE && operands_by_column) each = SCALAR_COST * (operands_by_both ? 4 : 1);
    double row = by_column[i] ? ROW_COST + each * (double)columns : each;
    cost += STEP_COST + row * (double)(by_row[i] ? rows : 1);
  }
  return cost / (double)(rows * columns);
}

/* The stores' own order is kept unless another is clearly better, since it also suits the hardware's prefetching. */
static void choose_block_axes(kiln_arena *arena, kiln_cpu_sweep *sweep) {
  int last = sweep->rank - 1, best_down = last - 1, best_across = last;
  double least = 0.7 * block_cost(sweep->program, &sweep->axes[best_down], &sweep->axes[best_across]);
  for (int across = last; across >= 0; across--)
    for (int down = last; down >= 0; down--) {
      double cost = down == across ? least : block_cost(sweep->program, &sweep->axes[down], &sweep->axes[across]);
      if (cost < least) least = cost, best_down = down, best_across = across;
    }
  kiln_cpu_sweep_span_axes(arena, sweep, best_down, best_across);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  const kiln_cpu_program *program = ((const kiln_cpu_kernel *)call->kernel)->epilogue;
  map_call *map = call->state = KILN_NEW(arena, map_call, 1);
  kiln_cpu_sweep *sweep =
      kiln_cpu_sweep_create(arena, program, sizes, kiln_cpu_memory_order(program, sizes, KILN_DO_STORE), 0);
  map->sweep = sweep;
  if (!sweep->rows || !sweep->columns) return;
  choose_block_axes(arena, sweep);
  int64_t least_rows = KILN_MIN(sweep->axes[sweep->split - 1].length, sweep->wants_rows ? LEAST_TILE_ROWS : 1);
  map->tile_columns = kiln_cpu_piece(sweep->columns, TASK_ELEMENTS / least_rows, KILN_MOST_LANES);
  map->tile_rows = kiln_round_up(kiln_ceil_div(TASK_ELEMENTS, map->tile_columns), least_rows);
  map->tiles_across = kiln_ceil_div(sweep->columns, map->tile_columns);
  map->tile_count = map->tiles_across * kiln_ceil_div(sweep->rows, map->tile_rows);
  call->workspace_bytes = (size_t)kiln_threads_count(device->threads) * sweep->scratch_bytes;
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  if (!shop->reference && !problem->group->anchor) kiln_cpu_propose(shop, &kiln_cpu_map, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  return kiln_cpu_kernel_create(shop, problem->group, sizeof(kiln_cpu_kernel), run);
}

const kiln_tactic kiln_cpu_map = {.name = "map", .propose = propose, .prepare = prepare, .bind = bind};
