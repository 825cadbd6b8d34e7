#include "plan/usage.h"

static double length(const kiln_shape *shape, int axis, const int64_t *sizes) {
  return (double)kiln_size_value(shape->dims[axis < 0 ? axis + shape->rank : axis], sizes);
}

static double count_from(const kiln_shape *shape, int first_axis, const int64_t *sizes) {
  double count = 1;
  for (int axis = first_axis; axis < shape->rank; axis++) count *= length(shape, axis, sizes);
  return count;
}

static double multiply_adds(const kiln_group *group, const int64_t *sizes) {
  if (!group->anchor || !kiln_is_matrix_work(group->anchor)) return 0;
  const kiln_shape *result = kiln_group_domain(group), *first = &group->accesses.at[0].shape,
                   *second = &group->accesses.at[1].shape;
  double count = count_from(result, 0, sizes);
  if (group->anchor->primitive == KILN_MATMUL) return count * length(first, -1, sizes);
  if (group->anchor->primitive == KILN_ATTENTION)
    return (count_from(first, 0, sizes) + count) * length(second, -2, sizes);
  /* A transposed convolution skips the taps that fall between its inputs. */
  for (int axis = 0; axis < result->rank - 2; axis++) count /= (double)group->window.spread[axis];
  return count * count_from(second, 1, sizes);
}

static const kiln_instruction *find_use(const kiln_group *group, int access, kiln_action action) {
  const kiln_expression *expressions[] = {&group->prologue, &group->epilogue};
  for (int i = 0; i < KILN_COUNT(expressions); i++)
    KILN_EACH(instruction, expressions[i]->code)
      if (instruction->action == action && instruction->access == access) return instruction;
  return NULL;
}

/* Broadcast axes do not count, and no more of a table is read than there are indices. */
static double elements_moved(const kiln_group *group, int index, const int64_t *sizes) {
  const kiln_access *access = &group->accesses.at[index];
  const kiln_instruction *take = find_use(group, index, KILN_DO_TAKE);
  double count = 1;
  for (int axis = 0; axis < access->shape.rank; axis++)
    if (kiln_size_value(access->layout.strides[axis], sizes)) count *= length(&access->shape, axis, sizes);
  return take ? KILN_MIN(count, count_from(&access->shape, take->operand_count, sizes)) : count;
}

kiln_work kiln_group_work(const kiln_group *group, const int64_t *sizes) {
  kiln_work work = {2 * multiply_adds(group, sizes)};
  for (int i = 0; i < group->accesses.count; i++)
    work.bytes += elements_moved(group, i, sizes) * (double)kiln_dtype_bytes(group->accesses.at[i].dtype);
  return work;
}

/* ---- Predecessors */

typedef struct {
  kiln_arena *arena;
  kiln_step_numbers *predecessors;
  int *last_readers;  /* for each step, the last one that has it as a predecessor */
  kiln_table writers; /* from a schedule and a buffer's number to kiln_step_numbers */
} search;

static void visit(void *user, kiln_schedule *schedule, kiln_step *step) {
  search *s = user;
  for (int i = 0; i < step->group->accesses.count; i++) {
    uintptr_t key[] = {(uintptr_t)schedule, (uintptr_t)step->group->accesses.at[i].buffer};
    void **slot = kiln_table_slot(&s->writers, key, sizeof key);
    if (!*slot) *slot = KILN_NEW(s->arena, kiln_step_numbers, 1);
    kiln_step_numbers *writers = *slot;
    if (kiln_group_written(step->group) >> i & 1) {
      KILN_PUSH(s->arena, *writers, step->number);
      continue;
    }
    KILN_EACH(writer, *writers) {
      if (*writer == step->number || s->last_readers[*writer - 1] == step->number) continue;
      s->last_readers[*writer - 1] = step->number;
      KILN_PUSH(s->arena, s->predecessors[step->number - 1], *writer);
    }
  }
}

const kiln_step_numbers *kiln_find_predecessors(kiln_arena *arena, const kiln_program *program) {
  search s = {arena,
              KILN_NEW(arena, kiln_step_numbers, program->steps.count),
              KILN_NEW(arena, int, program->steps.count),
              {.arena = arena}};
  kiln_schedule_visit(program->schedule, visit, &s);
  return s.predecessors;
}
