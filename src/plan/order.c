#include "plan/order.h"

/* Above this many elements read and written, a kernel takes several times as long as launching one. */
enum { MOST_SHARED_ELEMENTS = 6 << 20, MOST_STEPS = 2048 };

static bool fills_device(const kiln_group *group, const int64_t *sizes) {
  double elements = 0;
  for (int i = 0; i < group->accesses.count; i++) {
    const kiln_access *access = &group->accesses.at[i];
    double count = !access->constant;
    for (int axis = 0; axis < access->shape.rank; axis++)
      if (!kiln_size_is(access->layout.strides[axis], 0))
        count *= (double)kiln_size_value(access->shape.dims[axis], sizes);
    elements += KILN_MIN(count, (double)MOST_SHARED_ELEMENTS / 2 + 1);
  }
  return elements > MOST_SHARED_ELEMENTS;
}

static void wait_for(const kiln_order *order, int step, int earlier) {
  uint64_t *own = kiln_ancestors(order, step);
  if (kiln_set_has(own, earlier)) return;
  for (int w = 0; w < order->words; w++) own[w] |= kiln_ancestors(order, earlier)[w];
  kiln_set_add(own, earlier);
}

kiln_order *kiln_order_create(kiln_arena *arena, const kiln_schedule *schedule, const kiln_stage *stage,
                              const bool *runs, const int64_t *sizes) {
  int count = stage->steps.count, words = (count + 63) / 64, alone = -1;
  if (count > MOST_STEPS) return NULL;
  kiln_order *order = KILN_NEW(arena, kiln_order, 1);
  *order = (kiln_order){count, words, KILN_NEW(arena, uint64_t, (size_t)count * (size_t)words)};
  /* Each element of a buffer is written once, before any read of it; so readers wait for writers, and that is all. */
  KILN_LIST(int) *writers = kiln_allocate(arena, (size_t)schedule->buffers.count, sizeof *writers);
  int *depths = KILN_NEW(arena, int, count), launched = 0, longest = 0;
  for (int step = 0; step < count; step++) {
    const kiln_group *group = stage->steps.at[step].group;
    if (!runs[step]) continue;
    if (alone >= 0) wait_for(order, step, alone);
    if (fills_device(group, sizes)) {
      for (int earlier = step - 1; earlier > alone; earlier--)
        if (runs[earlier]) wait_for(order, step, earlier);
      alone = step;
    }
    uint64_t written = kiln_group_written(group);
    for (int i = 0; i < group->accesses.count; i++)
      if (!(written >> i & 1))
        KILN_EACH(writer, writers[group->accesses.at[i].buffer]) wait_for(order, step, *writer);
    for (int i = 0; i < group->accesses.count; i++)
      if (written >> i & 1) KILN_PUSH(arena, writers[group->accesses.at[i].buffer], step);
    for (int earlier = 0; earlier < step; earlier++)
      if (kiln_set_has(kiln_ancestors(order, step), earlier)) depths[step] = KILN_MAX(depths[step], depths[earlier]);
    depths[step]++;
    longest = KILN_MAX(longest, depths[step]);
    launched++;
  }
  /* Branches take more memory, which a few short ones do not repay. */
  return 10 * longest <= 9 * launched ? order : NULL;
}

int kiln_order_parents(kiln_arena *scratch, const kiln_order *order, int step, int *out_parents) {
  uint64_t *implied = KILN_NEW(scratch, uint64_t, order->words);
  int count = 0;
  for (int earlier = step - 1; earlier >= 0; earlier--) {
    if (!kiln_set_has(kiln_ancestors(order, step), earlier) || kiln_set_has(implied, earlier)) continue;
    out_parents[count++] = earlier;
    for (int w = 0; w < order->words; w++) implied[w] |= kiln_ancestors(order, earlier)[w];
  }
  return count;
}
