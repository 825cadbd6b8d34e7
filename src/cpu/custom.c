#include "cpu/custom.h"

#include "cpu/cpu.h"
#include "plan/custom_call.h"

typedef struct {
  kiln_plugin_call view;
  kiln_threads *threads;
} custom_call;

typedef struct {
  void (*task)(void *user, int64_t index);
  void *user;
} loop;

static void run_task(void *argument, int64_t index, int thread) {
  (void)thread;
  ((const loop *)argument)->task(((const loop *)argument)->user, index);
}

static void parallel(const kiln_plugin_call *view, int64_t count, void (*task)(void *user, int64_t index), void *user) {
  if (count > 0) kiln_threads_run(((const custom_call *)view)->threads, count, run_task, &(loop){task, user});
}

static void run(const kiln_cpu_launch *launch) {
  custom_call *state = launch->call->state;
  kiln_custom_address(&state->view, launch->addresses, launch->workspace);
  const char *message = launch->call->kernel->group->anchor->as.custom->plugin->run_cpu(&state->view);
  if (message) kiln_custom_raise(launch->call, message);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  kiln_custom_propose(shop, problem->group, &kiln_cpu_custom, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)problem, (void)config;
  return kiln_duplicate(shop->arena, &(kiln_cpu_kernel){.run = run}, sizeof(kiln_cpu_kernel));
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  custom_call *state = call->state = KILN_NEW(arena, custom_call, 1);
  *state = (custom_call){kiln_custom_bind(arena, sizes, call), device->threads};
  state->view.parallel = parallel;
}

const kiln_tactic kiln_cpu_custom = {.name = "plugin", .propose = propose, .prepare = prepare, .bind = bind};
