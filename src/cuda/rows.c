/* The tactic for reductions, softmax and norms. */
#include "cuda/source.h"

enum { VECTOR, LANES, THREADS, FETCHES_LATE };
/* Elements of a row that one thread keeps in registers. */
enum { MOST_KEPT = 32 };

typedef struct {
  kiln_axes rows, positions; /* each in the order of memory */
  bool across;
} row_axes;

typedef struct {
  kiln_cuda_kernel base;
  kiln_shape domain;
  kiln_axes rows;
  int rows_per_block;
} rows_kernel;

/* The first load that repeats along no axis, or NULL. */
static const kiln_access *leading_load(const kiln_group *group) {
  KILN_EACH(instruction, group->prologue.code) {
    if (instruction->action != KILN_DO_LOAD) continue;
    const kiln_access *access = &group->accesses.at[instruction->access];
    bool whole = true;
    for (int i = 0; i < access->shape.rank; i++)
      whole &= kiln_size_is(access->shape.dims[i], 1) || !kiln_size_is(access->layout.strides[i], 0);
    if (whole) return access;
  }
  return NULL;
}

/* Without such a load, neighbours are those that lie side by side in a table that is sampled. */
static kiln_axes memory_order(const kiln_group *group) {
  const kiln_shape *domain = &group->prologue.domain;
  const kiln_access *load = leading_load(group);
  if (load) return kiln_layout_order(domain, &load->layout);
  int innermost = domain->rank - 1;
  KILN_EACH(instruction, group->prologue.code) {
    for (int i = 0; instruction->action == KILN_DO_TAKE && i < domain->rank; i++)
      if (kiln_size_is(group->accesses.at[instruction->access].layout.strides[instruction->operand_count + i], 1))
        innermost = i;
  }
  kiln_axes order = {.count = domain->rank};
  for (int i = 0; i < order.count; i++) order.at[i] = i == order.count - 1 ? innermost : i + (i >= innermost);
  return order;
}

static row_axes find_axes(const kiln_group *group) {
  const kiln_value *anchor = group->anchor;
  const kiln_shape *domain = &group->prologue.domain;
  kiln_axis_set reduced = anchor->primitive == KILN_NORM ? anchor->as.norm.axes : anchor->as.reduce.axes;
  kiln_axes order = memory_order(group);
  row_axes axes = {0};
  for (int i = 0; i < order.count; i++) {
    bool is_reduced = kiln_axis_in(reduced, order.at[i]);
    kiln_axes *side = is_reduced ? &axes.positions : &axes.rows;
    side->at[side->count++] = order.at[i];
    if (!kiln_size_is(domain->dims[order.at[i]], 1)) axes.across = !is_reduced;
  }
  return axes;
}

static int widest_vector(const kiln_group *group, const row_axes *axes, int wanted) {
  kiln_axes along = axes->across ? axes->rows : axes->positions;
  kiln_size count = kiln_size_of(1);
  for (int i = 0; i < along.count; i++) count = kiln_size_mul(count, group->prologue.domain.dims[along.at[i]]);
  while (!kiln_size_divisible(count, wanted)) wanted /= 2;
  int vector = kiln_widest_vector(group, &group->prologue, along, wanted);
  return group->anchor->primitive == KILN_REDUCE && !axes->across
             ? vector
             : kiln_widest_vector(group, &group->epilogue, along, vector);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_value *anchor = problem->group->anchor;
  if (!anchor || anchor->primitive < KILN_REDUCE || anchor->primitive > KILN_NORM) return;
  const kiln_group *group = kiln_as_fused(shop->arena, problem->group);
  row_axes axes = find_axes(group);
  int vector = widest_vector(group, &axes, 4);
  int64_t teams = kiln_extent(&group->prologue.domain, axes.rows, problem->likely) / (axes.across ? vector : 1);
  int64_t vectors = kiln_extent(&group->prologue.domain, axes.positions, problem->likely) / (axes.across ? 1 : vector);
  int64_t sms = kiln_gpu(shop->device)->multiprocessors;

  /* Few rows are spread thinly, for latency. Neighbouring rows go together in fours at least, to use whole sectors. */
  int least_teams = axes.across && teams > 1 ? (teams >= 8 * sms ? 8 : teams >= sms ? 4 : 2) : 1, lanes = 1;
  while (lanes * least_teams < 1024 && vectors > lanes * (teams * lanes < sms * 256 ? 2 : axes.across ? 16 : 4))
    lanes *= 2;
  /* A length that only a run can tell may be long. */
  for (int i = 0; i < axes.positions.count; i++)
    if (!kiln_size_is_constant(group->prologue.domain.dims[axes.positions.at[i]])) lanes = KILN_MAX(lanes, 32);
  /* Asking for the epilogue's inputs at the start saves latency. Among many rows it only costs registers, and longer
   * vectors keep more bytes on their way. */
  bool many = anchor->primitive != KILN_REDUCE && teams * lanes > sms * 2048;
  int longer = many && !axes.across && lanes > 1 ? widest_vector(group, &axes, 8) : vector;
  const struct {
    bool applies, late;
    int vector, lanes;
  } forms[] = {{many, true, vector, lanes}, {longer > vector, true, longer, lanes / 2}, {true, false, vector, lanes}};
  for (int form = 0; form < KILN_COUNT(forms); form++) {
    int choices[] = {forms[form].lanes, forms[form].lanes / 2, forms[form].lanes * 2};
    for (int i = 0; i < KILN_COUNT(choices) && forms[form].applies; i++) {
      int threads = KILN_MAX(choices[i] * least_teams, teams * choices[i] < sms * 256 ? 64 : 128);
      if (choices[i] && threads <= 1024 && (!i || choices[i] <= vectors))
        kiln_cuda_propose(shop, &kiln_cuda_rows,
                          (kiln_config){{forms[form].vector, choices[i], threads, forms[form].late}}, candidates);
    }
  }
}

static int kept_vectors(const kiln_group *group, const row_axes *axes, const kiln_config *config) {
  for (int i = 0; i < axes->positions.count; i++)
    if (!kiln_size_is_constant(group->prologue.domain.dims[axes->positions.at[i]])) return 0;
  int vector = config->at[VECTOR];
  int64_t kept = kiln_ceil_div(kiln_extent(&group->prologue.domain, axes->positions, NULL),
                               (int64_t)config->at[LANES] * (axes->across ? 1 : vector));
  int words =
      vector + (config->at[FETCHES_LATE] ? 0 : kiln_fetched_words(group, &group->epilogue, vector, (kiln_axes){0}));
  return kept * vector <= MOST_KEPT && kept * words * config->at[THREADS] <= 32 << 10 ? (int)kept : 0;
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  const kiln_group *group = kiln_as_fused(shop->arena, problem->group);
  const kiln_value *anchor = group->anchor;
  row_axes axes = find_axes(group);
  rows_kernel *kernel = KILN_NEW(shop->arena, rows_kernel, 1);
  kernel->domain = group->prologue.domain;
  kernel->rows = axes.rows;
  kernel->rows_per_block = config->at[THREADS] / config->at[LANES] * (axes.across ? config->at[VECTOR] : 1);
  kernel->base.base.detail = kiln_sprintf(shop->arena, "%d lanes of %d%s%s", config->at[LANES], config->at[VECTOR],
                                          axes.across ? " across" : "", config->at[FETCHES_LATE] ? ", streaming" : "");

  kiln_source *source = kiln_source_begin(shop, group, &kernel->base);
  kiln_define(source, "ROW_COUNT", kiln_source_product(source, &kernel->domain, axes.rows));
  kiln_define(source, "LENGTH", kiln_source_product(source, &kernel->domain, axes.positions));
  kiln_define(source, "TYPE", kiln_source_type(source, anchor->inputs[0]->dtype));
  kiln_define_number(source, "ACROSS", axes.across);
  kiln_define_number(source, "VECTOR", config->at[VECTOR]);
  kiln_define_number(source, "LANES", config->at[LANES]);
  kiln_define_number(source, "THREADS", config->at[THREADS]);
  kiln_define_number(source, "FETCHES_LATE", config->at[FETCHES_LATE]);
  kiln_define_number(source, "KEPT", kept_vectors(group, &axes, config));
  if (anchor->primitive == KILN_REDUCE) kiln_define_number(source, "HOW", anchor->as.reduce.how);
  if (anchor->primitive == KILN_NORM) {
    kiln_define_number(source, "CENTERED", anchor->as.norm.centered);
    kiln_define_number(source, "FACTOR_ONLY", anchor->as.norm.factor_only);
    kiln_define(source, "EPSILON",
                kiln_source_scalar(source, KILN_FLOAT64, (kiln_scalar){.f = anchor->as.norm.epsilon}));
  }
  kiln_coordinates coordinates = {{{0}, axes.rows, axes.positions}, axes.across ? 1 : 2, config->at[VECTOR]};
  kiln_define_expression(source, &group->prologue, &coordinates);
  if (anchor->primitive == KILN_REDUCE && !axes.across) coordinates.vector = 1;
  kiln_define_expression(source, &group->epilogue, &coordinates);
  return kiln_source_end(source, "rows", config->at[THREADS]);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const rows_kernel *kernel = (const rows_kernel *)call->kernel;
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] =
      kiln_ceil_div(kiln_extent(&kernel->domain, kernel->rows, sizes), kernel->rows_per_block);
}

const kiln_tactic kiln_cuda_rows = {"rows", propose, prepare, NULL, bind};
