/* Which steps of a stage must wait for which, so that a device can run independent branches side by side. */
#pragma once

#include "plan/schedule.h"

typedef struct {
  int count, words;
  uint64_t *ancestors; /* for each step, a set of `words` words: the steps that end before it begins */
} kiln_order;

/* Each step waits for the writers of what it reads. One that moves so much memory that it fills the device alone runs
 * alone, so large shapes need no more memory than in a single line. `runs` says which steps are launched. Returns NULL
 * if the order is nearly a single line anyway, or the stage is too long to be worth it. */
kiln_order *kiln_order_create(kiln_arena *arena, const kiln_schedule *schedule, const kiln_stage *stage,
                              const bool *runs, const int64_t *sizes);

static inline uint64_t *kiln_ancestors(const kiln_order *order, int step) {
  return order->ancestors + (size_t)step * (size_t)order->words;
}
static inline bool kiln_set_has(const uint64_t *set, int step) { return set[step / 64] >> step % 64 & 1; }
static inline void kiln_set_add(uint64_t *set, int step) { set[step / 64] |= UINT64_C(1) << step % 64; }

/* The ancestors of a step that are not ancestors of its other ancestors, latest first. Returns how many there are. */
int kiln_order_parents(kiln_arena *scratch, const kiln_order *order, int step, int *out_parents);
