/* The tactic of last resort for products and convolutions. */
#include "cuda/matrices.h"

enum { THREADS = 128 };

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_value *anchor = problem->group->anchor;
  if (anchor && (anchor->primitive == KILN_MATMUL || anchor->primitive == KILN_CONV))
    kiln_cuda_propose(shop, &kiln_cuda_direct, (kiln_config){0}, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  const kiln_group *group = kiln_as_fused(shop->arena, problem->group);
  const kiln_shape *domain = &group->epilogue.domain;
  kiln_matrices m = kiln_matrices_of(group);
  kiln_source *source = kiln_source_begin(shop, group, KILN_NEW(shop->arena, kiln_cuda_kernel, 1));
  kiln_define_number(source, "THREADS", THREADS);
  kiln_define(source, "BATCH", kiln_source_product(source, domain, m.batch));
  kiln_define(source, "ROWS", kiln_source_product(source, domain, m.rows));
  kiln_define(source, "COLUMNS", kiln_source_product(source, domain, m.columns));
  kiln_define(source, "TYPE", kiln_source_type(source, group->anchor->dtype));
  kiln_define(source, "A_TYPE", kiln_source_type(source, m.a->dtype));
  kiln_define(source, "B_TYPE", kiln_source_type(source, m.b->dtype));
  if (m.windowed) {
    kiln_define_window(source);
    kiln_define(source, "GROUP_CHANNELS", kiln_source_size(source, m.b->shape.dims[1]));
    kiln_define(source, "GROUP_COLUMNS", kiln_sprintf(source->arena, "(COLUMNS / %d)", m.groups));
    m.b_depth = kiln_axes_between(2, domain->rank);
    m.b_depth.at[m.b_depth.count++] = 1;
  } else {
    kiln_define(source, "DEPTH", kiln_source_product(source, &m.b->shape, m.b_depth));
    kiln_define(source, "A_DEPTH_PITCH", kiln_source_size(source, m.a->layout.strides[m.a_depth]));
    kiln_define_offset(source, "a_offset", m.a, 2, (kiln_axes[]){m.batch, m.rows});
  }
  kiln_define_offset(source, "b_offset", m.b, 2, (kiln_axes[]){m.b_batch, m.b_columns});
  kiln_define_offset(source, "b_depth_offset", m.b, 1, &m.b_depth);
  kiln_define_expression(source, &group->epilogue, &(kiln_coordinates){{m.batch, m.rows, m.columns}, 2, 1});
  return kiln_source_end(source, "direct", THREADS);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const kiln_shape *domain = kiln_group_domain(call->kernel->group);
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] =
      kiln_ceil_div(kiln_extent(domain, kiln_axes_between(0, domain->rank), sizes), THREADS);
}

const kiln_tactic kiln_cuda_direct = {"direct", propose, prepare, NULL, bind};
