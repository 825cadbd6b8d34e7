/* NORM over the pixels of a large channels-last image, as in instance and group norms. One group's elements are spread
 * thinly over the whole image, so the image is swept twice in the order of its memory: once for the moments of every
 * channel, and once to normalise.
 *
 * The domain is seen as [outer, rows, columns]. Rows are reduced, and so is each span of adjacent columns. */
#include <math.h>
#include <string.h>

#include "cpu/expression.h"

enum { BUFFER_ELEMENTS = 4096, TASK_ROWS = 256, TASK_COLUMNS = 512, LEAST_ROWS = 256, LEAST_COLUMNS = 8 };

typedef struct {
  kiln_axes order;
  int column_axes;
  int64_t outer, rows, columns, span;
} arrangement;

typedef struct {
  arrangement is;
  const kiln_cpu_sweep *input, *output;
  int64_t pitch, tasks_down, tasks_across, task_count;
  size_t buffer_at, scratch_bytes, moments_at, factors_at;
} norm_call;

typedef struct {
  int64_t outer, down, first_row, rows, first_column, columns;
} portion;

static portion portion_of(const norm_call *call, int64_t task) {
  int64_t column = task % call->tasks_across * TASK_COLUMNS, band = task / call->tasks_across;
  int64_t outer = band / call->tasks_down, down = band % call->tasks_down;
  return (portion){outer,
                   down,
                   outer * call->is.rows + down * TASK_ROWS,
                   KILN_MIN(TASK_ROWS, call->is.rows - down * TASK_ROWS),
                   column,
                   KILN_MIN(TASK_COLUMNS, call->is.columns - column)};
}

/* For each band of rows, three rows: a shift, and the sums of the deviations from it and of their squares. The shift
 * is the band's first row, which is near enough to the mean that the sums do not cancel. */
static float *moments_of(const kiln_cpu_launch *launch, int64_t outer, int64_t down) {
  const norm_call *call = launch->call->state;
  return (float *)(launch->workspace + call->moments_at) + (outer * call->tasks_down + down) * 3 * call->pitch;
}

/* Two rows: what to subtract, and what to multiply by. */
static float *factors_of(const kiln_cpu_launch *launch, int64_t outer) {
  const norm_call *call = launch->call->state;
  return (float *)(launch->workspace + call->factors_at) + outer * 2 * call->pitch;
}

/* Has the prologue fill the buffer, from row `done` of the portion on. */
static kiln_cpu_region fetch(const kiln_cpu_launch *launch, char *scratch, portion part, int64_t done) {
  const norm_call *call = launch->call->state;
  int64_t pitch = kiln_round_up(part.columns, launch->isa->lanes);
  kiln_cpu_region region = {part.first_row + done,
                            KILN_MIN(BUFFER_ELEMENTS / pitch, part.rows - done),
                            part.first_column,
                            part.columns,
                            (float *)(scratch + call->buffer_at),
                            pitch};
  kiln_cpu_evaluate(call->input, launch, scratch, region);
  return region;
}

static void measure(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  const norm_call *call = launch->call->state;
  portion part = portion_of(call, task);
  float *moments = moments_of(launch, part.outer, part.down) + part.first_column;
  for (int64_t done = 0; done < part.rows;) {
    kiln_cpu_region region = fetch(launch, scratch, part, done);
    if (!done) {
      size_t bytes = (size_t)region.pitch * sizeof(float);
      memcpy(moments, region.anchor, bytes);
      memset(moments + call->pitch, 0, bytes);
      memset(moments + 2 * call->pitch, 0, bytes);
    }
    launch->isa->add_moments(moments, call->pitch, region.anchor, region.rows, region.pitch);
    done += region.rows;
  }
}

/* The sum of (x - center) over a span, or of its square. */
static double sum_about(const kiln_cpu_launch *launch, int64_t outer, int64_t first, double center, bool squared) {
  const norm_call *call = launch->call->state;
  double sum = 0;
  for (int64_t down = 0; down < call->tasks_down; down++) {
    const float *shifts = moments_of(launch, outer, down), *sums = shifts + call->pitch, *squares = sums + call->pitch;
    double count = (double)KILN_MIN(TASK_ROWS, call->is.rows - down * TASK_ROWS);
    for (int64_t i = first; i < first + call->is.span; i++) {
      double distance = shifts[i] - center;
      sum += squared ? squares[i] + distance * (2.0 * sums[i] + count * distance) : sums[i] + count * distance;
    }
  }
  return sum;
}

static void combine(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  (void)scratch;
  const norm_call *call = launch->call->state;
  const kiln_value *anchor = launch->call->kernel->group->anchor;
  int64_t span = call->is.span, outer = task * span / call->is.columns, first = task * span % call->is.columns;
  double count = (double)(call->is.rows * span);
  double mean = anchor->as.norm.centered ? sum_about(launch, outer, first, 0, false) / count : 0;
  double variance = sum_about(launch, outer, first, mean, true) / count;
  float *factors = factors_of(launch, outer),
        scale = (float)(1 / sqrt(KILN_MAX(0, variance) + anchor->as.norm.epsilon));
  for (int64_t i = first; i < first + span; i++) factors[i] = (float)mean, factors[call->pitch + i] = scale;
}

static void normalise(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  const norm_call *call = launch->call->state;
  portion part = portion_of(call, task);
  const float *factors = factors_of(launch, part.outer) + part.first_column;
  for (int64_t done = 0; done < part.rows;) {
    kiln_cpu_region region = fetch(launch, scratch, part, done);
    launch->isa->standardise(region.anchor, region.rows, region.pitch, factors, factors + call->pitch);
    kiln_cpu_evaluate(call->output, launch, scratch, region);
    done += region.rows;
  }
}

static void run(const kiln_cpu_launch *launch) {
  const norm_call *call = launch->call->state;
  kiln_cpu_parallel(launch, call->task_count, measure, call->scratch_bytes);
  kiln_cpu_parallel(launch, call->is.outer * call->is.columns / call->is.span, combine, 0);
  kiln_cpu_parallel(launch, call->task_count, normalise, call->scratch_bytes);
}

/* From the innermost axis in memory: reduced ones make the span, and the kept ones after them complete the columns. */
static arrangement arrange(const kiln_cpu_program *prologue, const int64_t *sizes) {
  kiln_axis_set reduced = prologue->group->anchor->as.norm.axes, outer = 0, rows = 0;
  kiln_axes order = kiln_cpu_memory_order(prologue, sizes, KILN_DO_LOAD);
  arrangement is = {.outer = 1, .rows = 1, .columns = 1, .span = 1};
  bool kept_any = false;
  for (int i = order.count - 1; i >= 0; i--) {
    kiln_axis_set axis = kiln_axis_bit(order.at[i]);
    int64_t length = kiln_size_value(prologue->expression->domain.dims[order.at[i]], sizes);
    if (length != 1 && axis & reduced && kept_any) rows |= axis, is.rows *= length;
    else if (rows) outer |= axis, is.outer *= length;
    else {
      is.column_axes++, is.columns *= length;
      if (axis & reduced) is.span *= length;
      else kept_any |= length != 1;
    }
  }
  is.order = kiln_cpu_partition_axes(order, outer, rows);
  return is;
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_cpu_kernel *kernel = (const kiln_cpu_kernel *)out->kernel;
  norm_call *call = out->state = KILN_NEW(arena, norm_call, 1);
  call->is = arrange(kernel->prologue, sizes);
  call->input = kiln_cpu_sweep_create(arena, kernel->prologue, sizes, call->is.order, call->is.column_axes);
  call->output = kiln_cpu_sweep_create(arena, kernel->epilogue, sizes, call->is.order, call->is.column_axes);
  call->pitch = kiln_round_up(call->is.columns, KILN_MOST_LANES);
  call->tasks_down = kiln_ceil_div(call->is.rows, TASK_ROWS);
  call->tasks_across = kiln_ceil_div(call->is.columns, TASK_COLUMNS);
  call->task_count = call->is.outer * call->tasks_down * call->tasks_across;

  call->scratch_bytes = KILN_MAX(call->input->scratch_bytes, call->output->scratch_bytes);
  call->buffer_at = kiln_cpu_reserve(&call->scratch_bytes, BUFFER_ELEMENTS, sizeof(float));
  size_t *bytes = &out->workspace_bytes;
  *bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
  call->moments_at = kiln_cpu_reserve(bytes, call->is.outer * call->tasks_down * 3 * call->pitch, sizeof(float));
  call->factors_at = kiln_cpu_reserve(bytes, call->is.outer * 2 * call->pitch, sizeof(float));
}

/* It computes any norm, but is the faster only for many rows. */
static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (!kiln_cpu_is_fused(shop, group, KILN_NORM)) return;
  kiln_arena *scratch = kiln_arena_create(shop->arena);
  arrangement is =
      arrange(kiln_cpu_compile(scratch, kiln_cpu_isa(shop->device), group, &group->prologue), problem->likely);
  kiln_arena_destroy(scratch);
  if (is.rows >= LEAST_ROWS && is.columns >= LEAST_COLUMNS) kiln_cpu_propose(shop, &kiln_cpu_image_norm, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  return kiln_cpu_kernel_create(shop, problem->group, sizeof(kiln_cpu_kernel), run);
}

const kiln_tactic kiln_cpu_image_norm = {.name = "image-norm", .propose = propose, .prepare = prepare, .bind = bind};
