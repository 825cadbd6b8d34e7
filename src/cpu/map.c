/* A group without an anchor. Its domain is swept in the order of its stores, a tile to a task. */
#include "cpu/expression.h"

enum {
  TASK_ELEMENTS = 8192,
  TRANSPOSING_ROWS = 32,
  FEW_COLUMNS = 8 /* Shorter rows would leave most lanes idle. */
};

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

/* An axis of the rows along which a load is dense that is not so along the columns; or -1. */
static int transposed_axis(const kiln_cpu_sweep *sweep) {
  for (int step = 0; step < sweep->program->step_count; step++) {
    if (!sweep->program->steps[step].stored || sweep->axes[sweep->split].strides[step] <= 1) continue;
    for (int axis = 0; axis < sweep->split; axis++)
      if (sweep->axes[axis].strides[step] == 1) return axis;
  }
  return -1;
}

/* Blocks span the last two axes, so where one of those is very short, the nearest long axis takes its place. */
static void lengthen_axis(kiln_cpu_sweep *sweep, int axis, int64_t wanted) {
  for (int other = axis - 1; other >= 0 && sweep->axes[axis].length < wanted; other--)
    if (sweep->axes[other].length > sweep->axes[axis].length) kiln_cpu_sweep_swap_axes(sweep, axis, other);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  const kiln_cpu_program *program = ((const kiln_cpu_kernel *)call->kernel)->epilogue;
  kiln_cpu_sweep *sweep =
      kiln_cpu_sweep_create(arena, program, sizes, kiln_cpu_memory_order(program, sizes, KILN_DO_STORE), 0);
  int row_axis = sweep->split - 1;
  lengthen_axis(sweep, sweep->split, FEW_COLUMNS);
  int transposed = transposed_axis(sweep);
  if (transposed >= 0) kiln_cpu_sweep_swap_axes(sweep, transposed, row_axis);
  lengthen_axis(sweep, row_axis, KILN_BLOCK_ELEMENTS / 8 / KILN_MAX(sweep->columns, 1));

  map_call *map = call->state = KILN_NEW(arena, map_call, 1);
  map->sweep = sweep;
  int64_t least_rows = KILN_MAX(KILN_MIN(sweep->axes[row_axis].length, transposed >= 0 ? TRANSPOSING_ROWS : 1), 1);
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
