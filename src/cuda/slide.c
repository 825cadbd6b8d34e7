/* The tactic for pools and depthwise convolutions. */
#include "cuda/matrices.h"

enum { VECTOR, SPAN, THREADS };
/* A thread keeps its weights in registers. */
enum { MOST_WEIGHT_BYTES = 400 };

typedef struct {
  kiln_cuda_kernel base;
  int per_block;
} slide_kernel;

static int64_t tap_count(const kiln_window *window) { return window->taps[0] * window->taps[1] * window->taps[2]; }

static bool is_depthwise(const kiln_group *group) {
  const kiln_access *weights = &group->accesses.at[1];
  return group->anchor->primitive == KILN_CONV && !group->plain && weights->constant &&
         kiln_size_is(weights->shape.dims[1], 1) && kiln_size_is(weights->shape.dims[0], group->window.groups) &&
         tap_count(&group->window) <= 49;
}

static bool allows_span(const kiln_group *group, int span) {
  int last = group->epilogue.domain.rank - 1;
  const kiln_window *window = &group->window;
  return span == 1 || (kiln_size_divisible(group->epilogue.domain.dims[last], span) && tap_count(window) <= 49 &&
                       window->dilation[last - 2] == 1 && window->spread[last - 2] == 1 &&
                       window->stride[last - 2] < window->taps[last - 2]);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_value *anchor = problem->group->anchor;
  if (!anchor || (anchor->primitive != KILN_POOL && !is_depthwise(problem->group))) return;
  const kiln_group *group = kiln_as_fused(shop->arena, problem->group);
  const kiln_shape *domain = &group->epilogue.domain;
  int64_t bytes = (int64_t)kiln_dtype_bytes(group->accesses.at[0].dtype), taps = tap_count(&group->window);
  int widest = kiln_size_is(group->accesses.at[0].layout.strides[1], 1)
                   ? kiln_widest_vector(group, &group->epilogue, KILN_AXES(1), bytes <= 2 ? 8 : 4)
                   : 1;
  double count = (double)kiln_extent(domain, kiln_axes_between(0, domain->rank), problem->likely),
         sms = kiln_gpu(shop->device)->multiprocessors;
  double columns = (double)group->window.taps[domain->rank - 3],
         stride = (double)group->window.stride[domain->rank - 3];
  for (int vector = widest; vector >= 1 && vector * 4 >= widest; vector /= 2) {
    if (anchor->primitive == KILN_CONV && vector > 1 &&
        taps * vector * (int64_t)kiln_dtype_bytes(anchor->operand_dtype) > MOST_WEIGHT_BYTES) {
      widest /= 2;
      continue;
    }
    for (int span = 1; span * vector <= 16 && span <= 7; span++) {
      if (!allows_span(group, span)) continue;
      /* In cycles: the instructions of one thread, times the warps that a scheduler must get through. */
      double loads = (double)taps / columns * (columns + (span - 1) * stride), threads = count / vector / span;
      double instructions = loads * (4 + vector) + (double)taps * vector * (span + 1) + 12 * span * vector + 40;
      kiln_cuda_propose(shop, &kiln_cuda_slide, (kiln_config){{vector, span, threads < sms * 128 ? 64 : 128}},
                        candidates);
      candidates->at[candidates->count - 1].cost = instructions * KILN_MAX(2, threads / sms / 128);
    }
  }
  kiln_sort_candidates(candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  const kiln_group *group = kiln_as_fused(shop->arena, problem->group);
  const kiln_shape *domain = &group->epilogue.domain;
  const kiln_access *x = &group->accesses.at[0];
  slide_kernel *kernel = KILN_NEW(shop->arena, slide_kernel, 1);
  kernel->per_block = config->at[VECTOR] * config->at[SPAN] * config->at[THREADS];
  kernel->base.base.detail = kiln_sprintf(shop->arena, "%d channels of %d", config->at[VECTOR], config->at[SPAN]);

  kiln_source *source = kiln_source_begin(shop, group, &kernel->base);
  kiln_coordinates coordinates = {{{0}, kiln_pixel_axes(domain->rank), KILN_AXES(1)}, 2, config->at[VECTOR]};
  kiln_define_window(source);
  kiln_define(source, "PIXELS", kiln_source_product(source, domain, coordinates.axes[1]));
  kiln_define(source, "CHANNELS", kiln_source_size(source, domain->dims[1]));
  kiln_define_number(source, "VECTOR", config->at[VECTOR]);
  kiln_define_number(source, "SPAN", config->at[SPAN]);
  kiln_define_number(source, "THREADS", config->at[THREADS]);
  kiln_define_number(source, "CHANNELS_FIRST", kiln_size_is(x->layout.strides[1], 1));
  kiln_define(source, "TYPE", kiln_source_type(source, group->anchor->dtype));
  kiln_define(source, "X_TYPE", kiln_source_type(source, x->dtype));
  kiln_define(source, "X_SPACING", kiln_is_chunked(x, 1, config->at[VECTOR]) ? "PACKED" : "STRIDED");
  if (group->anchor->primitive == KILN_POOL) {
    kiln_define_number(source, "HOW", group->window.how);
  } else {
    kiln_define(source, "W_TYPE", kiln_source_type(source, kiln_weight_dtype(group)));
    kernel->base.base.packed_accesses = 1 << 1;
  }
  kiln_define_expression(source, &group->epilogue, &coordinates);
  return kiln_source_end(source, "slide", config->at[THREADS]);
}

static kiln_bytes pack(kiln_arena *arena, kiln_threads *threads, const kiln_cuda_kernel *kernel) {
  (void)threads;
  const kiln_group *group = kernel->base.group;
  const kiln_access *weights = &group->accesses.at[1];
  kiln_axes order = kiln_axes_between(1, weights->shape.rank);
  order.at[order.count++] = 0;
  kiln_dtype dtype = kiln_weight_dtype(group);
  return (kiln_bytes){kiln_arrange_weights(arena, weights, order, dtype),
                      (size_t)kiln_extent(&weights->shape, order, NULL) * kiln_dtype_bytes(dtype)};
}

static void load(kiln_workshop *shop, kiln_kernel *kernel) {
  if (!kernel->packed_accesses) return;
  kiln_load_weights(shop, (kiln_cuda_kernel *)kernel, 0, pack);
  ((kiln_cuda_kernel *)kernel)->weight_bytes = 0; /* too few to be worth prefetching */
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const kiln_shape *domain = kiln_group_domain(call->kernel->group);
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] = kiln_ceil_div(
      kiln_extent(domain, kiln_axes_between(0, domain->rank), sizes), ((const slide_kernel *)call->kernel)->per_block);
}

const kiln_tactic kiln_cuda_slide = {"slide", propose, prepare, load, bind};
