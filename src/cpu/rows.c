/* Reductions, softmax and norms. The prologue fills a buffer, the anchor works in it, and the epilogue empties it.
 *
 * The domain is seen as [outer, reduced, inner], following the input's order in memory. If there are no inner axes,
 * each row of the buffer is one run of reduced elements. Otherwise the lanes of a vector hold neighbours along the
 * inner axes, as the channels of an image are under a global pool, and the work goes down the buffer's columns. */
#include "cpu/expression.h"

enum {
  BUFFER_ELEMENTS = 4096,
  SHORT_ROW = 40,       /* Shorter runs are quicker to transpose than to fold across lanes. */
  FEW_COLUMNS = 8,      /* Fewer inner elements would leave most lanes idle. */
  LEAST_PIECE_ROWS = 16 /* so that a reduction's partial results are few beside its input */
};

typedef struct {
  const kiln_cpu_sweep *input, *output;
  int64_t outer, reduced, inner;
  bool by_columns;
  /* A task takes `rows` outer positions and `columns` inner ones. A reduction too long for the buffer is first cut into
   * pieces, whose results are kept in the workspace. */
  int64_t rows, columns, tasks_across, task_count;
  int64_t piece_length, piece_count;
  size_t buffer_at, results_at, scratch_bytes, partials_at;
} rows_call;

typedef struct {
  int64_t outer, rows, inner, columns;
} portion;

static portion portion_of(const rows_call *call, int64_t task) {
  int64_t outer = task / call->tasks_across * call->rows, inner = task % call->tasks_across * call->columns;
  return (portion){outer, KILN_MIN(call->rows, call->outer - outer), inner,
                   KILN_MIN(call->columns, call->inner - inner)};
}

/* Evaluates `length` reduced positions from `first` on. That is all of them if the portion has several rows. */
static void sweep_portion(const kiln_cpu_launch *launch, char *scratch, const kiln_cpu_sweep *sweep, portion part,
                          int64_t first, int64_t length) {
  const rows_call *call = launch->call->state;
  float *buffer = (float *)(scratch + call->buffer_at);
  first += part.outer * call->reduced;
  if (call->by_columns)
    kiln_cpu_evaluate(sweep, launch, scratch,
                      (kiln_cpu_region){first, part.rows * length, part.inner, part.columns, buffer, call->columns});
  else kiln_cpu_evaluate_range(sweep, launch, scratch, first, part.rows * length, buffer);
}

static void reduce(const kiln_cpu_launch *launch, float *out, const float *in, int64_t rows, int64_t length) {
  const rows_call *call = launch->call->state;
  kiln_reduction how = launch->call->kernel->group->anchor->as.reduce.how;
  if (!call->by_columns) launch->isa->reduce_rows(how, out, in, rows, length);
  for (int64_t r = 0; call->by_columns && r < rows; r++)
    launch->isa->reduce_columns(how, out + r * call->columns, in + r * length * call->columns, length, call->columns);
}

static float *partials(const kiln_cpu_launch *launch, int64_t piece) {
  const rows_call *call = launch->call->state;
  return (float *)(launch->workspace + call->partials_at) + piece * call->columns;
}

static void reduce_piece(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const rows_call *call = launch->call->state;
  int64_t first = index % call->piece_count * call->piece_length;
  int64_t length = KILN_MIN(call->piece_length, call->reduced - first);
  sweep_portion(launch, scratch, call->input, portion_of(call, index / call->piece_count), first, length);
  reduce(launch, partials(launch, index), (float *)(scratch + call->buffer_at), 1, length);
}

static void reduce_portion(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  const rows_call *call = launch->call->state;
  portion part = portion_of(call, task);
  float *buffer = (float *)(scratch + call->buffer_at), *results = (float *)(scratch + call->results_at);
  if (call->piece_count > 1) {
    reduce(launch, results, partials(launch, task * call->piece_count), 1, call->piece_count);
  } else {
    sweep_portion(launch, scratch, call->input, part, 0, call->reduced);
    reduce(launch, results, buffer, part.rows, call->reduced);
  }
  if (call->by_columns)
    kiln_cpu_evaluate(call->output, launch, scratch,
                      (kiln_cpu_region){part.outer, part.rows, part.inner, part.columns, results, call->columns});
  else kiln_cpu_evaluate_range(call->output, launch, scratch, part.outer, part.rows, results);
}

static void normalise_portion(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  const rows_call *call = launch->call->state;
  const kiln_value *anchor = launch->call->kernel->group->anchor;
  const kiln_isa *isa = launch->isa;
  portion part = portion_of(call, task);
  sweep_portion(launch, scratch, call->input, part, 0, call->reduced);
  float *buffer = (float *)(scratch + call->buffer_at);
  bool softmax = anchor->primitive == KILN_SOFTMAX, centered = !softmax && anchor->as.norm.centered;
  float epsilon = softmax ? 0 : (float)anchor->as.norm.epsilon;
  if (call->by_columns) {
    for (int64_t r = 0; r < part.rows; r++, buffer += call->reduced * call->columns)
      if (softmax) isa->softmax_columns(buffer, call->reduced, call->columns);
      else isa->norm_columns(buffer, call->reduced, call->columns, centered, epsilon);
  } else if (softmax) {
    isa->softmax_rows(buffer, part.rows, call->reduced);
  } else {
    isa->norm_rows(buffer, part.rows, call->reduced, centered, epsilon);
  }
  sweep_portion(launch, scratch, call->output, part, 0, call->reduced);
}

static void run(const kiln_cpu_launch *launch) {
  const rows_call *call = launch->call->state;
  bool reduces = launch->call->kernel->group->anchor->primitive == KILN_REDUCE;
  if (call->piece_count > 1)
    kiln_cpu_parallel(launch, call->task_count * call->piece_count, reduce_piece, call->scratch_bytes);
  kiln_cpu_parallel(launch, call->task_count, reduces ? reduce_portion : normalise_portion, call->scratch_bytes);
}

/* Sets the three extents, and returns the number of inner axes. */
static int arrange_axes(rows_call *call, const kiln_cpu_kernel *kernel, const int64_t *sizes, kiln_axes *out_order) {
  const kiln_value *anchor = kernel->base.group->anchor;
  kiln_axis_set reduced = anchor->primitive == KILN_NORM ? anchor->as.norm.axes : anchor->as.reduce.axes, inner = 0;
  kiln_axes order = kiln_cpu_memory_order(kernel->prologue, sizes, KILN_DO_LOAD);
  int64_t dims[KILN_MAX_RANK];
  call->outer = call->reduced = call->inner = 1;
  for (int axis = 0; axis < order.count; axis++) {
    dims[axis] = kiln_size_value(kernel->base.group->prologue.domain.dims[axis], sizes);
    if (kiln_axis_in(reduced, axis)) call->reduced *= dims[axis];
  }
  for (int i = order.count - 1; i >= 0; i--) {
    int axis = order.at[i];
    if (!kiln_axis_in(reduced, axis)) inner |= kiln_axis_bit(axis), call->inner *= dims[axis];
    else if (dims[axis] != 1 && (call->reduced >= SHORT_ROW || call->inner >= FEW_COLUMNS)) break;
  }
  if (call->inner < FEW_COLUMNS) inner = 0, call->inner = 1;

  kiln_axis_set outer = ~(reduced | inner);
  for (int axis = 0; axis < order.count; axis++)
    if (kiln_axis_in(outer, axis)) call->outer *= dims[axis];
  *out_order = kiln_cpu_partition_axes(order, outer, reduced);
  return __builtin_popcount(inner);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_cpu_kernel *kernel = (const kiln_cpu_kernel *)out->kernel;
  rows_call *call = out->state = KILN_NEW(arena, rows_call, 1);
  kiln_axes order;
  int inner_axes = arrange_axes(call, kernel, sizes, &order);
  call->by_columns = inner_axes > 0;
  call->input = kiln_cpu_sweep_create(arena, kernel->prologue, sizes, order, inner_axes);
  call->output = kiln_cpu_sweep_create(arena, kernel->epilogue, sizes, order, inner_axes);

  bool reduces = kernel->base.group->anchor->primitive == KILN_REDUCE;
  int64_t length = KILN_MAX(call->reduced, 1), least_rows = reduces ? KILN_MIN(length, LEAST_PIECE_ROWS) : length;
  call->columns = call->by_columns ? kiln_cpu_piece(call->inner, BUFFER_ELEMENTS / least_rows, KILN_MOST_LANES) : 1;
  call->piece_length = reduces ? kiln_cpu_piece(length, BUFFER_ELEMENTS / call->columns, 1) : length;
  call->piece_count = kiln_ceil_div(length, call->piece_length);
  call->rows = kiln_cpu_piece(call->outer, BUFFER_ELEMENTS / (length * call->columns), 1);
  call->tasks_across = kiln_ceil_div(call->inner, call->columns);
  call->task_count = call->tasks_across * kiln_ceil_div(call->outer, call->rows);

  call->scratch_bytes = KILN_MAX(call->input->scratch_bytes, call->output->scratch_bytes);
  int64_t results = call->rows * call->columns;
  call->buffer_at = kiln_cpu_reserve(&call->scratch_bytes, results * call->piece_length, sizeof(float));
  call->results_at = kiln_cpu_reserve(&call->scratch_bytes, results, sizeof(float));
  out->workspace_bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
  if (call->piece_count > 1)
    call->partials_at =
        kiln_cpu_reserve(&out->workspace_bytes, call->task_count * call->piece_count * call->columns, sizeof(float));
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (kiln_cpu_is_fused(shop, group, KILN_REDUCE) || kiln_cpu_is_fused(shop, group, KILN_SOFTMAX) ||
      kiln_cpu_is_fused(shop, group, KILN_NORM))
    kiln_cpu_propose(shop, &kiln_cpu_rows, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  return kiln_cpu_kernel_create(shop, problem->group, sizeof(kiln_cpu_kernel), run);
}

const kiln_tactic kiln_cpu_rows = {.name = "rows", .propose = propose, .prepare = prepare, .bind = bind};
