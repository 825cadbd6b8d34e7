#include "cuda/product.h"

#include <string.h>

kiln_product_sizes kiln_product_measure(const kiln_matrices *m, const int64_t *sizes) {
  const kiln_shape *domain = &m->group->epilogue.domain;
  int64_t depth = kiln_extent(&m->b->shape, m->b_depth, sizes);
  return (kiln_product_sizes){kiln_extent(domain, m->batch, sizes) * m->groups, kiln_extent(domain, m->rows, sizes),
                              kiln_extent(domain, m->columns, sizes) / m->groups, depth,
                              kiln_ceil_div(depth, 8L * kiln_chunk_length(m))};
}

/* The product of some axes if it is constant, or else -1. */
static int64_t fixed_extent(const kiln_shape *shape, kiln_axes axes) {
  for (int i = 0; i < axes.count; i++)
    if (!kiln_size_is_constant(shape->dims[axes.at[i]])) return -1;
  return kiln_extent(shape, axes, NULL);
}

int64_t kiln_product_fixed_steps(const kiln_matrices *m) {
  int64_t depth = fixed_extent(&m->b->shape, m->b_depth);
  return depth < 0 ? -1 : kiln_ceil_div(depth, 8L * kiln_chunk_length(m));
}

int kiln_lane_columns(const kiln_matrices *m, const int64_t *likely) {
  /* Smaller results gain more from tiles that are any multiple of 16 wide. */
  enum { LEAST_WIDE_RESULT = 3 << 19 };
  const kiln_group *group = m->group;
  kiln_product_sizes sizes = kiln_product_measure(m, likely);
  bool wide = kiln_b_loader(m) == KILN_PREPACKED && sizes.columns % 32 == 0 &&
              (double)sizes.rows * (double)sizes.columns > LEAST_WIDE_RESULT;
  KILN_EACH(instruction, group->epilogue.code) {
    const kiln_access *access = &group->accesses.at[instruction->access];
    if (instruction->action == KILN_DO_STORE)
      wide &= kiln_dtype_bytes(access->dtype) <= 2 && kiln_is_chunked(access, m->columns.at[0], 8);
  }
  return wide ? 8 : 4;
}

/* One has the copy engine fetch the weights, and four can expand them. */
static int weight_warps(const kiln_matrices *m) { return m->in_blocks ? 4 : kiln_b_loader(m) == KILN_PREPACKED; }

int kiln_product_threads(const kiln_matrices *m, const kiln_tiling *tiling) {
  return 32 *
         (kiln_warps_m(tiling) * tiling->warps_n + weight_warps(m) + (tiling->a_loader == KILN_BY_TENSOR_MAP ? 1 : 4));
}

int kiln_product_shared_bytes(const kiln_tiling *t) {
  int sums = t->split > 1 ? (int)kiln_round_up(t->bm * t->bn / 128, 2L * t->split) * 512 : 0;
  return t->stages * ((t->bm + t->bn) * KILN_STEP_BYTES + 16) + sums + 8;
}

static void define_problem(kiln_source *source, const kiln_matrices *m) {
  const kiln_shape *domain = &m->group->epilogue.domain;
  kiln_arena *arena = source->arena;
  kiln_define(source, "BATCH",
              kiln_sprintf(arena, "(%s * %d)", kiln_source_product(source, domain, m->batch), m->groups));
  kiln_define(source, "ROWS", kiln_source_product(source, domain, m->rows));
  kiln_define(source, "COLUMNS",
              kiln_sprintf(arena, "(%s / %d)", kiln_source_product(source, domain, m->columns), m->groups));
  kiln_define(source, "DEPTH", kiln_source_product(source, &m->b->shape, m->b_depth));
  kiln_define(source, "TYPE", kiln_source_type(source, m->group->anchor->operand_dtype));
  bool integers = m->group->anchor->dtype == KILN_INT32;
  kiln_define(source, "SUM_TYPE", integers ? "INT32" : "FLOAT32");
  kiln_define(source, "SUM_CONSTRAINT", integers ? "\"+r\"" : "\"+f\"");
  kiln_define(source, "A_TYPE", kiln_source_type(source, m->a->dtype));
  kiln_define(source, "B_TYPE", kiln_source_type(source, m->b->dtype));
  kiln_define_number(source, "WINDOWED", m->windowed);
  kiln_define_number(source, "GROUPED", m->groups > 1);
  if (m->windowed) {
    kiln_define_window(source);
    kiln_define(source, "GROUP_CHANNELS", kiln_source_size(source, m->b->shape.dims[1]));
    kiln_define_number(source, "CHANNELS_FIRST", m->channels_first);
  } else {
    kiln_define(source, "A_DEPTH_PITCH", kiln_source_size(source, m->a->layout.strides[m->a_depth]));
    kiln_define_offset(source, "a_offset", m->a, 2, (kiln_axes[]){m->batch, m->rows});
  }
  kiln_define_number(source, "B_LOADER", kiln_b_loader(m));
  kiln_define_number(source, "B_IS_PREPACKED", kiln_b_loader(m) == KILN_PREPACKED);
  kiln_define_number(source, "WEIGHT_WARPS", weight_warps(m));
  if (m->in_blocks) {
    kiln_define_number(source, "BLOCK_LENGTH", m->blocks.length);
    kiln_define_number(source, "BLOCK_COUNT", m->blocks.count);
    kiln_define_number(source, "SHIFTED", m->blocks.shifted);
    kiln_define(source, "ZERO_POINT",
                kiln_source_scalar(source, KILN_FLOAT32, (kiln_scalar){.f = m->blocks.zero_point}));
  }
  if (kiln_b_loader(m) == KILN_PREPACKED) return;
  kiln_define_offset(source, "b_offset", m->b, 2, (kiln_axes[]){m->b_batch, m->b_columns});
  kiln_define_offset(source, "b_depth_offset", m->b, 1, &m->b_depth);
}

static void define_tiling(kiln_source *source, const kiln_matrices *m, const kiln_tiling *t) {
  const kiln_shape *domain = &m->group->epilogue.domain;
  int64_t steps = kiln_product_fixed_steps(m), rows = fixed_extent(domain, m->rows),
          columns = fixed_extent(domain, m->columns);
  kiln_define_number(source, "BM", t->bm);
  kiln_define_number(source, "BN", t->bn);
  kiln_define_number(source, "WARPS_M", kiln_warps_m(t));
  kiln_define_number(source, "WARPS_N", t->warps_n);
  kiln_define_number(source, "SPLIT", t->split);
  kiln_define_number(source, "PAIRED", t->paired);
  kiln_define_number(source, "STAGES", t->stages);
  kiln_define_number(source, "MATH", t->math);
  kiln_define_number(source, "A_LOADER", t->a_loader);
  kiln_define_number(source, "A_HAS_TENSOR_MAP", t->a_loader == KILN_BY_TENSOR_MAP);
  int span = t->a_loader == KILN_BY_TENSOR_MAP ? kiln_tensor_map_span(m) : KILN_STEP_BYTES;
  int64_t last_slices = fixed_extent(&m->b->shape, m->b_depth) / (2L * kiln_chunk_length(m)) % 4;
  kiln_define_number(source, "A_SPAN", span);
  kiln_define_number(source, "LAST_SLICES", span < KILN_STEP_BYTES && last_slices ? last_slices : 4);
  kiln_define_number(source, "PERSISTENT", t->resident > 0);
  kiln_define_number(source, "BLOCKS_PER_SM", KILN_MAX(t->resident, 1));
  kiln_define_number(source, "REUSES_STAGES", t->resident || steps < 0 || kiln_ceil_div(steps, t->split) > t->stages);
  kiln_define_number(source, "SLICES",
                     steps == 1 ? kiln_ceil_div(fixed_extent(&m->b->shape, m->b_depth), 2L * kiln_chunk_length(m)) : 4);
  kiln_define_number(source, "ROWS_FILL_TILES", rows >= 0 && rows % (t->bm << t->paired) == 0);
  kiln_define_number(source, "COLUMNS_FILL_TILES", columns >= 0 && columns / m->groups % t->bn == 0);
  kiln_define_number(source, "SHARED_BYTES", kiln_product_shared_bytes(t));
  if (t->math == KILN_MATH_WGMMA)
    kiln_define_wgmma(source, "WGMMA", m->group->anchor->operand_dtype, t->bn / t->warps_n, KILN_FROM_SHARED);
}

static void define_epilogue(kiln_source *source, const kiln_matrices *m, const kiln_tiling *t, int lane_columns) {
  const kiln_group *group = m->group;
  kiln_coordinates coordinates = {
      {m->batch, m->rows, m->columns}, 2, kiln_widest_vector(group, &group->epilogue, m->columns, lane_columns)};
  while (m->groups > 1 && !kiln_size_divisible(group->epilogue.domain.dims[1], (int64_t)m->groups * coordinates.vector))
    coordinates.vector /= 2;
  /* What does not change from row to row, such as a bias, is fetched once for a lane's two rows. */
  int sums = t->bm * t->bn / (32 * kiln_warps_m(t) * t->warps_n),
      strips = (int)kiln_ceil_div(sums / lane_columns, t->split);
  int all = kiln_fetched_words(group, &group->epilogue, coordinates.vector, (kiln_axes){0});
  int changing = kiln_fetched_words(group, &group->epilogue, coordinates.vector, m->rows);
  int vectors = strips * (lane_columns / coordinates.vector);
  int words = vectors * (t->split > 1 ? 2 * all : all + changing) / 2;
  int registers =
      KILN_MIN(65536 / ((int)kiln_round_up(kiln_product_threads(m, t), 128) * KILN_MAX(t->resident, 1)), 168);
  kiln_define_number(source, "LANE_COLUMNS", lane_columns);
  int spare = registers - sums - (t->math == KILN_MATH_WGMMA ? 32 : 64);
  kiln_define(source, "FETCHES_EARLY",
              words <= spare                                             ? "(VARYING | STEADY)"
              : changing && vectors * changing + all - changing <= spare ? "VARYING"
                                                                         : "0");
  kiln_define_number(source, "VECTOR", coordinates.vector);
  kiln_define_expression(source, &group->epilogue, &coordinates);
}

static const char *describe(kiln_arena *arena, const kiln_matrices *m, kiln_product_sizes sizes, const kiln_tiling *t) {
  static const char *const maths[] = {"fma", "mma", "wgmma"}, *const loaders[] = {"gather", "cp.async", "tma"};
  kiln_text text = {.arena = arena};
  if (sizes.batch > 1) kiln_print(&text, "%" PRId64 " of ", sizes.batch);
  kiln_print(&text, "%" PRId64 "x%" PRId64 "x%" PRId64 " in ", sizes.rows, sizes.columns, sizes.depth);
  kiln_print(&text, "%dx%d/%d %s %s, %d stages", t->bm, t->bn, t->warps_n, maths[t->math], loaders[t->a_loader],
             t->stages);
  if (t->split > 1) kiln_print(&text, ", split %d", t->split);
  if (t->paired) kiln_print(&text, ", paired");
  if (t->resident) kiln_print(&text, ", %d resident", t->resident);
  if (m->in_blocks) kiln_print(&text, ", 4-bit weights");
  return kiln_text_string(&text);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  _Static_assert(sizeof(kiln_tiling) <= sizeof(kiln_config), "a tiling is a configuration");
  kiln_product_kernel *kernel = KILN_NEW(shop->arena, kiln_product_kernel, 1);
  const kiln_matrices *m = &kernel->matrices;
  const kiln_tiling *tiling = memcpy(&kernel->tiling, config, sizeof kernel->tiling);
  kernel->matrices = kiln_matrices_of(problem->group);
  kernel->lane_columns = kiln_lane_columns(m, problem->likely);
  kernel->base.base.detail = describe(shop->arena, m, kiln_product_measure(m, problem->likely), tiling);
  kernel->base.base.packed_accesses = kiln_b_loader(m) == KILN_PREPACKED ? 1 << 1 : 0;
  kernel->base.shared_bytes = kiln_product_shared_bytes(tiling);
  kernel->base.map_count = tiling->a_loader == KILN_BY_TENSOR_MAP;
  kernel->base.encode = kiln_product_encode;

  kiln_source *source = kiln_source_begin(shop, problem->group, &kernel->base);
  define_problem(source, m);
  define_tiling(source, m, tiling);
  define_epilogue(source, m, tiling, kernel->lane_columns);
  return kiln_source_end(source, "product", kiln_product_threads(m, tiling));
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  const kiln_product_kernel *kernel = (const kiln_product_kernel *)call->kernel;
  const kiln_tiling *tiling = &kernel->tiling;
  kiln_product_sizes measured = kiln_product_measure(&kernel->matrices, sizes);
  int64_t tiles = kiln_tile_count(&measured, tiling),
          resident = (int64_t)tiling->resident * kiln_gpu(device)->multiprocessors;
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] =
      resident ? KILN_MIN(tiles, resident >> tiling->paired << tiling->paired) : tiles * tiling->split;
}

const kiln_tactic kiln_cuda_product = {"product", kiln_product_propose, prepare, kiln_product_load, bind};
