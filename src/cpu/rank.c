/* ARGMAX and ARGMIN of float32. Lanes are neighbouring results, and a task copies their candidates to the cache a block
 * at a time. Where there are too few results for that, each row is folded into a matrix, whose columns then compete. */
#include <math.h>
#include <stdlib.h>

#include "cpu/cpu.h"

enum { INPUT, RESULT };
enum { TASK_COLUMNS = 128, BLOCK_ROWS = 32, LONG_ROW = 512 };

typedef struct {
  kiln_array input, result; /* without the ranked axis, and with the one that lanes run along last */
  int64_t length, step;     /* of the ranked axis */
  int64_t task_results, tasks_across, task_count;
} rank_call;

typedef struct {
  float block[BLOCK_ROWS * TASK_COLUMNS], best[TASK_COLUMNS];
  int32_t where[TASK_COLUMNS];
} rank_scratch;

static kiln_reduction how_of(const kiln_cpu_launch *launch) {
  return launch->call->kernel->group->anchor->as.reduce.how;
}

static void rank_columns(const kiln_cpu_launch *launch, rank_scratch *s, kiln_matrix from, int64_t rows,
                         int64_t columns) {
  int64_t pitch = kiln_round_up(columns, launch->isa->lanes);
  for (int64_t c = 0; c < pitch; c++)
    s->best[c] = how_of(launch) == KILN_ARGMAX ? -INFINITY : INFINITY, s->where[c] = 0;
  for (int64_t row = 0; row < rows; row += BLOCK_ROWS) {
    int64_t count = KILN_MIN(BLOCK_ROWS, rows - row);
    kiln_matrix part = {(float *)from.data + row * from.row_step, from.row_step, from.column_step};
    launch->isa->copy((kiln_matrix){s->block, pitch, 1}, part, count, columns);
    launch->isa->rank_columns(how_of(launch), s->best, s->where, s->block, row, count, pitch);
  }
}

static int64_t rank_row(const kiln_cpu_launch *launch, rank_scratch *s, const float *row) {
  const rank_call *call = launch->call->state;
  int64_t step = call->step, folds = call->length / TASK_COLUMNS, winner = 0;
  rank_columns(launch, s, (kiln_matrix){(float *)row, TASK_COLUMNS * step, step}, folds, TASK_COLUMNS);
  float sign = how_of(launch) == KILN_ARGMAX ? 1 : -1;
  for (int64_t i = 0; i < TASK_COLUMNS + call->length % TASK_COLUMNS; i++) {
    int64_t at = (i < TASK_COLUMNS ? s->where[i] : folds - 1) * TASK_COLUMNS + i;
    float x = sign * row[at * step], held = sign * row[winner * step];
    bool ties = x == held || (isnan(x) && isnan(held));
    if (ties ? at < winner : x > held || isnan(x)) winner = at;
  }
  return winner;
}

static void run_task(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const rank_call *call = launch->call->state;
  rank_scratch *s = (rank_scratch *)scratch;
  int last = call->input.rank - 1;
  int64_t line = index / call->tasks_across, first = index % call->tasks_across * call->task_results;
  float *in =
      (float *)launch->addresses[INPUT] + kiln_cpu_offset(&call->input, last, line) + first * call->input.strides[last];
  int64_t *out = (int64_t *)launch->addresses[RESULT] + kiln_cpu_offset(&call->result, last, line) +
                 first * call->result.strides[last];
  if (call->task_results == 1) {
    *out = rank_row(launch, s, in);
    return;
  }
  int64_t columns = KILN_MIN(call->task_results, call->input.dims[last] - first);
  rank_columns(launch, s, (kiln_matrix){in, call->step, call->input.strides[last]}, call->length, columns);
  for (int64_t c = 0; c < columns; c++) out[c * call->result.strides[last]] = s->where[c];
}

static void run(const kiln_cpu_launch *launch) {
  kiln_cpu_parallel(launch, ((const rank_call *)launch->call->state)->task_count, run_task, sizeof(rank_scratch));
}

static void move_last(kiln_array *array, int axis) {
  int last = array->rank - 1;
  int64_t dim = array->dims[axis], stride = array->strides[axis];
  array->dims[axis] = array->dims[last], array->strides[axis] = array->strides[last];
  array->dims[last] = dim, array->strides[last] = stride;
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_group *group = out->kernel->group;
  rank_call *call = out->state = KILN_NEW(arena, rank_call, 1);
  kiln_array *input = &call->input;
  *input = kiln_cpu_array(&group->accesses.at[INPUT], sizes);
  call->result = kiln_cpu_array(&group->accesses.at[RESULT], sizes);
  int ranked = __builtin_ctz(group->anchor->as.reduce.axes), along = ranked, last = input->rank - 1;
  call->length = input->dims[ranked], call->step = input->strides[ranked];
  input->dims[ranked] = 1;
  /* The axis that fills the most lanes, and of those the nearest in memory. */
  for (int axis = 0; axis <= last; axis++) {
    int64_t filled = KILN_MIN(input->dims[axis], KILN_MOST_LANES) - KILN_MIN(input->dims[along], KILN_MOST_LANES);
    if (filled > 0 || (!filled && llabs(input->strides[axis]) < llabs(input->strides[along]))) along = axis;
  }
  move_last(input, along), move_last(&call->result, along);
  call->task_results = call->length >= LONG_ROW && (call->step == 1 || input->dims[last] == 1) ? 1 : TASK_COLUMNS;
  call->tasks_across = kiln_ceil_div(input->dims[last], call->task_results);
  call->task_count = call->tasks_across * kiln_cpu_extent(input, 0, last);
  out->workspace_bytes = (size_t)kiln_threads_count(device->threads) * sizeof(rank_scratch);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (shop->reference || !group->plain || group->large || group->anchor->primitive != KILN_REDUCE) return;
  kiln_reduction how = group->anchor->as.reduce.how;
  if ((how == KILN_ARGMAX || how == KILN_ARGMIN) && group->accesses.at[INPUT].dtype == KILN_FLOAT32)
    kiln_cpu_propose(shop, &kiln_cpu_rank, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  return kiln_cpu_kernel_create(shop, problem->group, sizeof(kiln_cpu_kernel), run);
}

const kiln_tactic kiln_cpu_rank = {.name = "rank", .propose = propose, .prepare = prepare, .bind = bind};
