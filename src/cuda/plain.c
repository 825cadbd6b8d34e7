/* The tactics for scans, sorts, scatters and suppression, which fuse with nothing. */
#include "cuda/source.h"

enum { THREADS = 256, SORT_RUN = 256, SORT_ENTRY_BYTES = 16, SCATTER_SPAN_BYTES = 16 };

static void propose_for(kiln_primitive primitive, const kiln_tactic *tactic, kiln_workshop *shop,
                        const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_value *anchor = problem->group->anchor;
  if (anchor && anchor->primitive == primitive) kiln_cuda_propose(shop, tactic, (kiln_config){0}, candidates);
}

static kiln_source *begin(kiln_workshop *shop, const kiln_group *group) {
  kiln_source *source = kiln_source_begin(shop, group, KILN_NEW(shop->arena, kiln_cuda_kernel, 1));
  kiln_define_number(source, "THREADS", THREADS);
  kiln_define(source, "TYPE", kiln_source_type(source, group->anchor->dtype));
  return source;
}

static int64_t last_length(const kiln_access *access, const int64_t *sizes) {
  return kiln_size_value(access->shape.dims[access->shape.rank - 1], sizes);
}
static int64_t row_count(const kiln_access *access, const int64_t *sizes) {
  return kiln_extent(&access->shape, kiln_axes_between(0, access->shape.rank - 1), sizes);
}

/* For work along the last axis, from x to y. */
static kiln_source *begin_rows(kiln_workshop *shop, const kiln_group *group) {
  kiln_source *source = begin(shop, group);
  const kiln_access *x = &group->accesses.at[0], *y = &group->accesses.at[1];
  int last = x->shape.rank - 1;
  kiln_axes axes[] = {kiln_axes_between(0, last), KILN_AXES(last)};
  kiln_define(source, "ROW_COUNT", kiln_source_product(source, &x->shape, axes[0]));
  kiln_define(source, "LENGTH", kiln_source_size(source, x->shape.dims[last]));
  kiln_define(source, "COUNT", kiln_source_size(source, y->shape.dims[last]));
  kiln_define(source, "X_TYPE", kiln_source_type(source, x->dtype));
  kiln_define(source, "Y_TYPE", kiln_source_type(source, y->dtype));
  kiln_define_offset(source, "x_offset", x, 2, axes);
  kiln_define_offset(source, "y_offset", y, 2, axes);
  return source;
}

/* ---- Scan */

static void propose_scan(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  propose_for(KILN_SCAN, &kiln_cuda_scan, shop, problem, candidates);
}

static kiln_kernel *prepare_scan(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  kiln_source *source = begin_rows(shop, problem->group);
  kiln_define_number(source, "HOW", problem->group->anchor->as.reduce.how);
  return kiln_source_end(source, "scan", THREADS);
}

static void bind_scan(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] =
      kiln_ceil_div(row_count(call->kernel->group->accesses.at, sizes), THREADS / 32);
}

const kiln_tactic kiln_cuda_scan = {"scan", propose_scan, prepare_scan, NULL, bind_scan};

/* ---- Sort */

static void propose_sort(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  propose_for(KILN_SORT, &kiln_cuda_sort, shop, problem, candidates);
}

static kiln_kernel *prepare_sort(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  kiln_source *source = begin_rows(shop, problem->group);
  kiln_define_number(source, "DESCENDING", problem->group->anchor->as.descending);
  kiln_define_number(source, "RUN", SORT_RUN);
  kiln_define_number(source, "ENTRY_BYTES", SORT_ENTRY_BYTES);
  return kiln_source_end(source, "sort", SORT_RUN);
}

static void bind_sort(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const kiln_access *x = call->kernel->group->accesses.at;
  int64_t rows = row_count(x, sizes), length = KILN_MAX(last_length(x, sizes), 1),
          runs = kiln_ceil_div(length, SORT_RUN);
  kiln_cuda_launch *launch = kiln_cuda_launch_create(arena, sizes, call);
  launch->blocks[0] = runs > 1 ? rows * runs : kiln_ceil_div(rows, SORT_RUN / length);
  if (runs == 1) return;
  launch->blocks[1] = kiln_ceil_div(rows * runs * KILN_MIN(last_length(x + 1, sizes), SORT_RUN), SORT_RUN / 32);
  call->workspace_bytes = (size_t)(rows * length) * SORT_ENTRY_BYTES;
}

const kiln_tactic kiln_cuda_sort = {"sort", propose_sort, prepare_sort, NULL, bind_sort};

/* ---- Scatter */

static void propose_scatter(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  propose_for(KILN_SCATTER, &kiln_cuda_scatter, shop, problem, candidates);
}

static kiln_kernel *prepare_scatter(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  static const char *const names[] = {"DATA", "POSITION", "UPDATE", "RESULT"};
  (void)config;
  const kiln_access *accesses = problem->group->accesses.at;
  kiln_source *source = begin(shop, problem->group);
  kiln_define_number(source, "HOW", problem->group->anchor->as.reduce.how);
  kiln_define(source, "LENGTH", kiln_source_size(source, accesses[0].shape.dims[0]));
  kiln_define(source, "UPDATES", kiln_source_size(source, accesses[1].shape.dims[0]));
  for (int i = 0; i < KILN_COUNT(names); i++)
    kiln_print(&source->text, "#define %s_TYPE %s\n#define %s_PITCH %s\n", names[i],
               kiln_source_type(source, accesses[i].dtype), names[i],
               kiln_source_size(source, accesses[i].layout.strides[0]));
  return kiln_source_end(source, "scatter", THREADS);
}

static void bind_scatter(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const kiln_access *accesses = call->kernel->group->accesses.at;
  kiln_cuda_launch *launch = kiln_cuda_launch_create(arena, sizes, call);
  launch->blocks[0] = launch->blocks[2] = kiln_ceil_div(last_length(&accesses[0], sizes), THREADS);
  launch->blocks[1] = kiln_ceil_div(last_length(&accesses[1], sizes), THREADS);
  call->workspace_bytes = (size_t)last_length(&accesses[0], sizes) * SCATTER_SPAN_BYTES;
}

const kiln_tactic kiln_cuda_scatter = {"scatter", propose_scatter, prepare_scatter, NULL, bind_scatter};

/* ---- Suppress */

static void propose_suppress(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  propose_for(KILN_SUPPRESS, &kiln_cuda_suppress, shop, problem, candidates);
}

static kiln_kernel *prepare_suppress(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  static const char *const names[] = {"box_offset", "candidate_offset", "threshold_offset", "kept_offset"};
  (void)config;
  const kiln_access *accesses = problem->group->accesses.at;
  kiln_source *source = begin(shop, problem->group);
  kiln_define(source, "LENGTH", kiln_source_size(source, accesses[1].shape.dims[1]));
  for (int i = 0; i < KILN_COUNT(names); i++)
    kiln_define_offset(source, names[i], &accesses[i], accesses[i].shape.rank,
                       (kiln_axes[]){KILN_AXES(0), KILN_AXES(1), KILN_AXES(2)});
  return kiln_source_end(source, "suppress", THREADS);
}

static void bind_suppress(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] = row_count(&call->kernel->group->accesses.at[1], sizes);
}

const kiln_tactic kiln_cuda_suppress = {"suppress", propose_suppress, prepare_suppress, NULL, bind_suppress};
