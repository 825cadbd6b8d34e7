/* Binds a program to a shape: orders the axes of its domain, and joins those that every access walks as one. */
#include <stdlib.h>

#include "cpu/expression.h"

/* Along an axis of the domain, in elements. */
static int64_t step_stride(const kiln_cpu_program *program, const kiln_cpu_step *step, const int64_t *sizes, int axis) {
  const kiln_instruction *instruction = &step->instruction;
  if (instruction->action == KILN_DO_RAMP) return kiln_size_value(instruction->ramp->strides[axis], sizes);
  if (!step->stored || instruction->access == KILN_ANCHOR_ACCESS) return 0;
  int indexed_axes = instruction->action == KILN_DO_TAKE ? instruction->operand_count : 0;
  return kiln_size_value(program->group->accesses.at[instruction->access].layout.strides[indexed_axes + axis], sizes);
}

static bool continues(const kiln_cpu_axis *outer, const kiln_cpu_axis *inner, int step_count) {
  for (int i = 0; i < step_count; i++)
    if ((uint64_t)outer->strides[i] != (uint64_t)inner->strides[i] * (uint64_t)inner->length) return false;
  return true;
}

static kiln_cpu_axis unit_axis(kiln_arena *arena, const kiln_cpu_program *program) {
  return (kiln_cpu_axis){1, KILN_NEW(arena, int64_t, program->step_count)};
}

/* Appends one axis or more. */
static void append_axes(kiln_arena *arena, kiln_cpu_sweep *sweep, const int *axes, int count) {
  const kiln_cpu_program *program = sweep->program;
  int first = sweep->rank;
  for (int i = 0; i < count; i++) {
    int64_t length = kiln_size_value(program->expression->domain.dims[axes[i]], sweep->sizes);
    if (length == 1) continue;
    kiln_cpu_axis axis = {length, KILN_NEW(arena, int64_t, program->step_count)};
    for (int k = 0; k < program->step_count; k++)
      axis.strides[k] = step_stride(program, &program->steps[k], sweep->sizes, axes[i]);
    if (sweep->rank > first && continues(&sweep->axes[sweep->rank - 1], &axis, program->step_count))
      axis.length *= sweep->axes[--sweep->rank].length;
    sweep->axes[sweep->rank++] = axis;
  }
  if (sweep->rank == first) sweep->axes[sweep->rank++] = unit_axis(arena, program);
}

/* A block that is transposed on its way in or out should take whole cache lines in both directions, and indices that
 * vary only from column to column should serve many rows. */
static bool wants_rows(const kiln_cpu_sweep *sweep) {
  const int64_t *down = sweep->axes[sweep->split - 1].strides, *across = sweep->axes[sweep->rank - 1].strides;
  for (int i = 0; i < sweep->program->step_count; i++) {
    bool indexes = sweep->program->steps[i].held == KILN_INT64;
    if ((down[i] == 1 && across[i] > 1) || (indexes && !down[i] && across[i])) return true;
  }
  return false;
}

static void measure(kiln_arena *arena, kiln_cpu_sweep *sweep) {
  sweep->rows = sweep->columns = 1;
  for (int i = 0; i < sweep->rank; i++) *(i < sweep->split ? &sweep->rows : &sweep->columns) *= sweep->axes[i].length;
  sweep->wants_rows = wants_rows(sweep);
  kiln_cpu_sweep_link(arena, sweep);
  sweep->scratch_bytes = kiln_cpu_scratch_bytes(sweep);
}

kiln_cpu_sweep *kiln_cpu_sweep_create(kiln_arena *arena, const kiln_cpu_program *program, const int64_t *sizes,
                                      kiln_axes order, int column_axes) {
  kiln_cpu_sweep *sweep = KILN_NEW(arena, kiln_cpu_sweep, 1);
  *sweep = (kiln_cpu_sweep){program, sizes};
  append_axes(arena, sweep, order.at, order.count - column_axes);
  if (column_axes) {
    sweep->split = sweep->rank;
    append_axes(arena, sweep, order.at + order.count - column_axes, column_axes);
  } else {
    if (sweep->rank == 1) {
      sweep->axes[sweep->rank++] = sweep->axes[0];
      sweep->axes[0] = unit_axis(arena, program);
    }
    sweep->split = sweep->rank - 1;
  }
  measure(arena, sweep);
  return sweep;
}

static void move_last(kiln_cpu_sweep *sweep, int axis) {
  kiln_cpu_axis moved = sweep->axes[axis];
  for (; axis < sweep->rank - 1; axis++) sweep->axes[axis] = sweep->axes[axis + 1];
  sweep->axes[axis] = moved;
}

void kiln_cpu_sweep_span_axes(kiln_arena *arena, kiln_cpu_sweep *sweep, int down, int across) {
  if (down == sweep->rank - 2 && across == sweep->rank - 1) return;
  move_last(sweep, down);
  move_last(sweep, across - (across > down));
  measure(arena, sweep);
}

kiln_axes kiln_cpu_axes_in_order(int rank) {
  kiln_axes order = {0};
  for (; order.count < rank; order.count++) order.at[order.count] = order.count;
  return order;
}

/* An axis along which a TAKE reads neighbours, as the channels are when an image is sampled; or -1. */
static int axis_of_taken_runs(const kiln_cpu_program *program, const int64_t *sizes) {
  const kiln_shape *domain = &program->expression->domain;
  for (const kiln_cpu_step *step = program->steps; step < program->steps + program->step_count; step++)
    for (int axis = 0; step->instruction.action == KILN_DO_TAKE && axis < domain->rank; axis++)
      if (step_stride(program, step, sizes, axis) == 1 && kiln_size_value(domain->dims[axis], sizes) > 1) return axis;
  return -1;
}

kiln_axes kiln_cpu_partition_axes(kiln_axes order, kiln_axis_set first, kiln_axis_set second) {
  const kiln_axis_set sets[] = {first, second, ~(first | second)};
  kiln_axes parted = {0};
  for (int set = 0; set < KILN_COUNT(sets); set++)
    for (int i = 0; i < order.count; i++)
      if (kiln_axis_in(sets[set], order.at[i])) parted.at[parted.count++] = order.at[i];
  return parted;
}

/* How far a step moves in memory along an axis. Where a TAKE has no stride, its last index is taken to move. */
static int64_t step_distance(const kiln_cpu_program *program, const kiln_cpu_step *step, const int64_t *sizes,
                             int axis) {
  const kiln_instruction *take = &step->instruction;
  int64_t stride = step_stride(program, step, sizes, axis);
  if (!stride && take->action == KILN_DO_TAKE)
    stride = kiln_size_value(program->group->accesses.at[take->access].layout.strides[take->operand_count - 1], sizes);
  return llabs(stride);
}

kiln_axes kiln_cpu_memory_order(const kiln_cpu_program *program, const int64_t *sizes, kiln_action action) {
  const kiln_shape *domain = &program->expression->domain;
  kiln_axes order = kiln_cpu_axes_in_order(domain->rank);
  const kiln_cpu_step *largest = NULL;
  double most = 1;
  for (const kiln_cpu_step *step = program->steps; step < program->steps + program->step_count; step++) {
    if (!step->stored || (step->instruction.action == KILN_DO_STORE) != (action == KILN_DO_STORE)) continue;
    double elements = 1;
    for (int axis = 0; axis < domain->rank; axis++)
      if (step_distance(program, step, sizes, axis)) elements *= (double)kiln_size_value(domain->dims[axis], sizes);
    if (elements > most) most = elements, largest = step;
  }
  int taken = action == KILN_DO_LOAD ? axis_of_taken_runs(program, sizes) : -1;

  /* Axes along which it repeats go outermost. */
  uint64_t keys[KILN_MAX_RANK];
  for (int axis = 0; axis < domain->rank; axis++) {
    uint64_t stride = largest ? (uint64_t)step_distance(program, largest, sizes, axis) : 0;
    keys[axis] = stride ? stride : axis == taken ? 0 : UINT64_MAX;
    int place = axis;
    for (; place && keys[order.at[place - 1]] < keys[axis]; place--) order.at[place] = order.at[place - 1];
    order.at[place] = axis;
  }
  return order;
}
