/* Runs any plain group on the reference implementation. */
#include "cpu/cpu.h"

typedef struct {
  const int64_t *sizes;
  kiln_array *arrays;
} plain_call;

static void run(const kiln_cpu_launch *launch) {
  const kiln_group *group = launch->call->kernel->group;
  const plain_call *call = launch->call->state;
  int count = group->accesses.count;
  for (int i = 0; i < count; i++) call->arrays[i].data = launch->addresses[i];
  if (!kiln_reference_run(group->anchor, call->arrays, &call->arrays[count - 1], call->sizes, launch->workspace))
    kiln_cpu_fault(launch);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  if (problem->group->plain) kiln_cpu_propose(shop, &kiln_cpu_reference, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)problem, (void)config;
  kiln_cpu_kernel *kernel = KILN_NEW(shop->arena, kiln_cpu_kernel, 1);
  kernel->run = run;
  return &kernel->base;
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const kiln_group *group = call->kernel->group;
  int count = group->accesses.count;
  plain_call *state = KILN_NEW(arena, plain_call, 1);
  *state = (plain_call){sizes, KILN_NEW(arena, kiln_array, count)};
  for (int i = 0; i < count; i++) state->arrays[i] = kiln_cpu_array(&group->accesses.at[i], sizes);
  call->state = state;
  call->workspace_bytes = kiln_reference_workspace(group->anchor, state->arrays, &state->arrays[count - 1]);
}

const kiln_tactic kiln_cpu_reference = {.name = "reference", .propose = propose, .prepare = prepare, .bind = bind};
