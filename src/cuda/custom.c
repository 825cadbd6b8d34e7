/* The tactic that calls a plugin's CUDA implementation. */
#include "cuda/cuda.h"
#include "plan/custom_call.h"

typedef struct {
  kiln_plugin_call view;
  void *function; /* or NULL */
} plugin_view;

typedef struct {
  kiln_cuda_launch base;
  plugin_view plugin;
} custom_call;

static const char *launch(const kiln_plugin_call *view, const unsigned grid[3], const unsigned block[3],
                          void **arguments) {
  void *function = ((const plugin_view *)view)->function;
  if (!function) return "its plugin has no kernel to launch; set `cuda_source` in the shape rule";
  if (!grid[0] || !grid[1] || !grid[2]) return NULL;
  cuda_launch_config config = {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, 0, view->stream};
  cuda_result result = kiln_driver.cuLaunchKernelEx(&config, function, arguments, NULL);
  if (!result) return NULL;
  const char *message = NULL;
  kiln_driver.cuGetErrorString(result, &message);
  return message ? message : "its kernel could not be launched";
}

static const char *run(const kiln_call *call, void *const *tensors, void *workspace, void *stream) {
  plugin_view *plugin = &((custom_call *)call->state)->plugin;
  kiln_custom_address(&plugin->view, tensors, workspace);
  plugin->view.stream = stream;
  plugin->function = ((const kiln_cuda_kernel *)call->kernel)->function;
  return call->kernel->group->anchor->as.custom->plugin->run_cuda(&plugin->view);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  kiln_custom_propose(shop, problem->group, &kiln_cuda_custom, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  const kiln_custom *custom = problem->group->anchor->as.custom;
  kiln_cuda_kernel *kernel = KILN_NEW(shop->arena, kiln_cuda_kernel, 1);
  kernel->enqueue = run;
  kernel->name = custom->cuda_kernel;
  /* Equal sources share one function, so the source has to tell which is meant. */
  if (kernel->name) kernel->source = kiln_sprintf(shop->arena, "%s\n// %s\n", custom->cuda_source, kernel->name);
  return &kernel->base;
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  custom_call *state = call->state = KILN_NEW(arena, custom_call, 1);
  *state = (custom_call){{sizes, .blocks = {1}}, {kiln_custom_bind(arena, sizes, call)}}; /* one node of a recording */
  state->plugin.view.launch = launch;
}

const kiln_tactic kiln_cuda_custom = {.name = "plugin", .propose = propose, .prepare = prepare, .bind = bind};
