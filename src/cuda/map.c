/* The tactic for groups without an anchor. */
#include "cuda/source.h"

enum { VECTOR, THREADS };

typedef struct {
  kiln_cuda_kernel base;
  int per_block;
} map_kernel;

/* Threads follow the order of what is written. */
static kiln_axes thread_order(const kiln_group *group) {
  const kiln_access *written = &group->accesses.at[group->accesses.count - 1];
  return kiln_layout_order(&written->shape, &written->layout);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (group->anchor) return;
  kiln_axes order = thread_order(group);
  int64_t count = kiln_extent(&group->epilogue.domain, order, problem->likely),
          sms = kiln_gpu(shop->device)->multiprocessors;
  /* A small map is all latency, and is quickest spread over every SM. */
  bool narrow = kiln_dtype_bytes(group->accesses.at[group->accesses.count - 1].dtype) <= 2;
  int wanted = count < sms * 128 ? 1 : count < sms * 4096 || !narrow ? 4 : 8;
  int vector = kiln_widest_vector(group, &group->epilogue, order, wanted);
  kiln_cuda_propose(shop, &kiln_cuda_map, (kiln_config){{vector, count / vector < sms * 512 ? 128 : 256}}, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  const kiln_group *group = problem->group;
  map_kernel *kernel = KILN_NEW(shop->arena, map_kernel, 1);
  kernel->per_block = config->at[VECTOR] * config->at[THREADS];
  kiln_source *source = kiln_source_begin(shop, group, &kernel->base);
  kiln_coordinates coordinates = {.axes[2] = thread_order(group), .vector_coordinate = 2, .vector = config->at[VECTOR]};
  kiln_define(source, "COUNT", kiln_source_product(source, &group->epilogue.domain, coordinates.axes[2]));
  kiln_define_number(source, "VECTOR", config->at[VECTOR]);
  kiln_define_number(source, "THREADS", config->at[THREADS]);
  kiln_define_expression(source, &group->epilogue, &coordinates);
  return kiln_source_end(source, "map", config->at[THREADS]);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const kiln_shape *domain = kiln_group_domain(call->kernel->group);
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] = kiln_ceil_div(
      kiln_extent(domain, kiln_axes_between(0, domain->rank), sizes), ((const map_kernel *)call->kernel)->per_block);
}

const kiln_tactic kiln_cuda_map = {"map", propose, prepare, NULL, bind};
