/* The tactic for attention. It has two kernels: one that is quick to finish, and one that keeps tensor cores busy. */
#include "cuda/cudnn_attention.h"
#include "cuda/source.h"

enum { WARPS_Q, WARPS_S, KEYS, LONG, TAKE_TURNS, LOADER };
/* How the long kernel fetches. In pairs, two blocks share their keys and values. */
enum { BY_CHUNK, BY_TENSOR_MAP, IN_PAIRS };
enum { LONG_THREADS = 384, LONG_BARRIER_BYTES = 384 };

typedef struct {
  kiln_cuda_kernel base;
  kiln_config config;
  size_t workspace_bytes; /* for a rival */
} attention_kernel;

static kiln_size last_dim(const kiln_access *access, int back) { return access->shape.dims[access->shape.rank - back]; }

static int stage_count(const kiln_group *group, const kiln_config *config) {
  if (config->at[LONG])
    return last_dim(&group->accesses.at[1], 1).constant + last_dim(&group->accesses.at[2], 1).constant > 128 ? 2 : 4;
  return kiln_size_most(last_dim(&group->accesses.at[1], 2)) <= (int64_t)config->at[KEYS] * config->at[WARPS_S] ? 1 : 2;
}

/* As the kernels lay it out. */
static int shared_bytes(const kiln_group *group, const kiln_config *config) {
  int depth = (int)last_dim(&group->accesses.at[1], 1).constant,
      width = (int)last_dim(&group->accesses.at[2], 1).constant;
  if (config->at[LONG])
    return 2 * (2 * 16 * config->at[WARPS_Q] * depth +
                stage_count(group, config) * config->at[KEYS] * (depth + width)) +
           LONG_BARRIER_BYTES;
  int64_t key_row = kiln_round_up(depth, 16) * 2 + 16, value_row = kiln_round_up(width, 16) * 2 + 16;
  int64_t tiles = 16 * key_row * config->at[WARPS_Q] +
                  (key_row + value_row) * stage_count(group, config) * config->at[KEYS] * config->at[WARPS_S];
  int64_t merging = config->at[WARPS_S] > 1 ? value_row * 32 * config->at[WARPS_Q] * config->at[WARPS_S] : 0;
  return (int)KILN_MAX(tiles, merging);
}

static int64_t tile_count(const kiln_group *group, const kiln_config *config, const int64_t *sizes) {
  const kiln_access *q = group->accesses.at;
  int64_t per_head = kiln_ceil_div(kiln_size_value(last_dim(q, 2), sizes), 16L * config->at[WARPS_Q]);
  return kiln_extent(&q->shape, kiln_axes_between(0, q->shape.rank - 2), sizes) *
         kiln_round_up(per_head, config->at[LOADER] == IN_PAIRS ? 2 : 1);
}

/* In cycles, roughly: what an SM must fetch, and what each of its four schedulers must issue. */
static double estimate(const kiln_cuda_device *gpu, const kiln_problem *problem, const kiln_config *config) {
  const kiln_access *q = problem->group->accesses.at, *v = q + 2;
  int64_t blocks = tile_count(problem->group, config, problem->likely);
  int64_t length = kiln_size_value(last_dim(v, 2), problem->likely),
          warps = (int64_t)config->at[WARPS_Q] * config->at[WARPS_S];
  double steps = (double)kiln_ceil_div(length, (int64_t)config->at[KEYS] * config->at[WARPS_S]);
  double row = (double)(last_dim(q, 1).constant + last_dim(v, 1).constant),
         per_sm = (double)kiln_ceil_div(blocks, gpu->multiprocessors);
  if (config->at[LONG])
    return 2500 +
           per_sm * (600 + (config->at[LOADER] == IN_PAIRS ? 400 - 100 * steps : 0) +
                     steps * (config->at[KEYS] * (row / 20 + 5) + (config->at[TAKE_TURNS] == (steps > 2) ? 150 : 200)));
  double step = config->at[KEYS] * (row / 12 + 6) + 60, crowding = KILN_MAX(1.5, per_sm * (double)warps / 4);
  return (double)blocks / gpu->multiprocessors * (double)length * row / 16 + steps * (step * crowding + 200) +
         100 * config->at[WARPS_S];
}

static bool allows_long(const kiln_cuda_device *gpu, const kiln_group *group) {
  const kiln_access *x = group->accesses.at;
  bool allowed = gpu->hopper && kiln_size_least(last_dim(&x[1], 2)) > 0 && group->anchor->as.attention.scale > 0;
  for (int i = 0; i < 3; i++)
    allowed &= (last_dim(&x[i], 1).constant == 64 || last_dim(&x[i], 1).constant == 128) &&
               kiln_is_chunked(&x[i], x[i].shape.rank - 1, 8);
  return allowed;
}

/* ---- Tensor maps, of [batch, heads, rows, columns] */

static bool allows_tensor_maps(const kiln_group *group) {
  const kiln_access *x = group->accesses.at;
  bool allowed = x->shape.rank <= 4 && !group->large;
  for (int i = 0; i < 3; i++)
    for (int axis = 0; axis < x->shape.rank; axis++)
      allowed &= kiln_size_is(x[i].shape.dims[axis], 1) || kiln_size_least(x[i].layout.strides[axis]) > 0;
  return allowed;
}

static void encode(const kiln_cuda_kernel *kernel, int access, const int64_t *sizes, void *address,
                   cuda_tensor_map *out_map) {
  const kiln_config *config = &((const attention_kernel *)kernel)->config;
  const kiln_access *x = &kernel->base.group->accesses.at[access];
  uint64_t dims[4] = {1, 1, 1, 1}, pitches[4] = {16, 16, 16, 16};
  for (int i = 0; i < x->shape.rank; i++) {
    dims[i] = (uint64_t)kiln_size_value(last_dim(x, i + 1), sizes);
    if (dims[i] > 1) pitches[i] = 2 * (uint64_t)kiln_size_value(x->layout.strides[x->shape.rank - 1 - i], sizes);
  }
  int rows = !access ? 16 * config->at[WARPS_Q] : config->at[KEYS] / (config->at[LOADER] == IN_PAIRS ? 2 : 1);
  KILN_CUDA(cuTensorMapEncodeTiled, out_map, CUDA_MAP_UINT16, 4, address, dims, pitches + 1,
            (uint32_t[]){64, (uint32_t)rows, 1, 1}, (uint32_t[]){1, 1, 1, 1}, 0, CUDA_MAP_SWIZZLE_128_BYTES,
            CUDA_MAP_PROMOTE_128_BYTES, 0);
}

/* ---- The tactic */

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  static const kiln_config configs[] = {{{8, 1, 64}},
                                        {{4, 1, 64}},
                                        {{4, 1, 32}},
                                        {{4, 2, 64}},
                                        {{2, 2, 64}},
                                        {{2, 4, 64}},
                                        {{2, 4, 32}},
                                        {{1, 4, 64}},
                                        {{1, 4, 32}},
                                        {{1, 8, 64}},
                                        {{1, 8, 32}},
                                        {{1, 8, 16}},
                                        {{1, 4, 16}},
                                        {{8, 1, 128, true, true}},
                                        {{8, 1, 128, true, false}},
                                        {{8, 1, 112, true, true}},
                                        {{8, 1, 112, true, false}},
                                        {{8, 1, 160, true, true}},
                                        {{8, 1, 64, true, false}}};
  const kiln_group *group = problem->group;
  if (!group->anchor || group->anchor->primitive != KILN_ATTENTION || group->plain ||
      !kiln_is_half(group->anchor->operand_dtype))
    return;
  const kiln_cuda_device *gpu = kiln_gpu(shop->device);
  for (const kiln_config *config = configs; config < configs + KILN_COUNT(configs); config++) {
    if (shared_bytes(group, config) > gpu->shared_bytes || (config->at[LONG] && !allows_long(gpu, group))) continue;
    bool mapped = config->at[LONG] && allows_tensor_maps(group);
    kiln_config loaded = *config;
    for (loaded.at[LOADER] = mapped; loaded.at[LOADER] <= (mapped ? IN_PAIRS : BY_CHUNK); loaded.at[LOADER]++) {
      kiln_cuda_propose(shop, &kiln_cuda_attention, loaded, candidates);
      candidates->at[candidates->count - 1].cost = estimate(gpu, problem, &loaded);
    }
  }
  kiln_sort_candidates(candidates);
  if (!kiln_cudnn_takes(shop, group)) return;
  /* It comes second, so that every level which tunes tries it. */
  kiln_cuda_propose(shop, &kiln_cudnn_attention, (kiln_config){0}, candidates);
  candidates->at[candidates->count - 1].cost = candidates->at[0].cost;
  kiln_sort_candidates(candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  const kiln_group *group = problem->group;
  const kiln_value *anchor = group->anchor;
  const kiln_access *x = group->accesses.at;
  int rank = x->shape.rank;
  attention_kernel *kernel = KILN_NEW(shop->arena, attention_kernel, 1);
  static const char *const loaders[] = {"", ", tma", ", tma, paired"};
  kernel->config = *config;
  if (kiln_cudnn_takes(shop, group)) kernel->workspace_bytes = KILN_CUDNN_WORKSPACE_BYTES;
  kernel->base.shared_bytes = shared_bytes(group, config);
  kernel->base.base.detail = kiln_sprintf(shop->arena, "%d queries, %dx%d keys%s%s%s", 16 * config->at[WARPS_Q],
                                          config->at[WARPS_S], config->at[KEYS], config->at[LONG] ? ", wgmma" : "",
                                          config->at[TAKE_TURNS] ? " in turns" : "", loaders[config->at[LOADER]]);

  kiln_source *source = kiln_source_begin(shop, group, &kernel->base);
  kiln_coordinates coordinates = {{kiln_axes_between(0, rank - 2), KILN_AXES(rank - 2), KILN_AXES(rank - 1)}, 2};
  coordinates.vector = kiln_widest_vector(group, &group->epilogue, coordinates.axes[2], config->at[LONG] ? 4 : 2);
  kiln_define(source, "QUERIES", kiln_source_size(source, last_dim(&x[0], 2)));
  kiln_define(source, "LENGTH", kiln_source_size(source, last_dim(&x[1], 2)));
  kiln_define_number(source, "DEPTH", last_dim(&x[1], 1).constant);
  kiln_define_number(source, "WIDTH", last_dim(&x[2], 1).constant);
  kiln_define(source, "TYPE", kiln_source_type(source, anchor->operand_dtype));
  kiln_define(source, "SCALE",
              kiln_source_scalar(source, KILN_FLOAT32, (kiln_scalar){.f = anchor->as.attention.scale}));
  kiln_define_number(source, "ZERO_MASKED_ROWS", anchor->as.attention.zero_masked_rows);
  kiln_define_number(source, "WARPS_Q", config->at[WARPS_Q]);
  kiln_define_number(source, "WARPS_S", config->at[WARPS_S]);
  kiln_define_number(source, "KEYS", config->at[KEYS]);
  kiln_define_number(source, "STAGES", stage_count(group, config));
  kiln_define_number(source, "VECTOR", coordinates.vector);
  kiln_define_number(source, "SHARED_BYTES", kernel->base.shared_bytes);
  for (int i = 0; i < 3; i++) {
    kiln_define_offset(source, kiln_sprintf(source->arena, "%c_offset", "QKV"[i]), &x[i], 1, coordinates.axes);
    kiln_print(&source->text, "#define %c_PITCH %s\n#define %c_ALIGNED %d\n", "QKV"[i],
               kiln_source_size(source, x[i].layout.strides[rank - 2]), "QKV"[i], kiln_is_chunked(&x[i], rank - 1, 8));
  }
  if (anchor->input_count > 3) {
    kiln_define(source, "BIAS_TYPE", kiln_source_type(source, x[3].dtype));
    kiln_define_offset(source, "bias_offset", &x[3], 3, coordinates.axes);
  }
  kiln_define_expression(source, &group->epilogue, &coordinates);
  if (!config->at[LONG]) return kiln_source_end(source, "attention", 32 * config->at[WARPS_Q] * config->at[WARPS_S]);
  kernel->base.map_count = config->at[LOADER] == BY_CHUNK ? 0 : 3;
  kernel->base.encode = encode;
  int64_t depth = last_dim(&x[1], 1).constant, width = last_dim(&x[2], 1).constant;
  bool holds_queries = config->at[KEYS] * 3 / 4 + width / 2 + depth / 4 <= 192 && anchor->input_count == 3;
  kiln_define_number(source, "HOLDS_QUERIES", holds_queries);
  kiln_define_number(source, "MAPPED", config->at[LOADER] != BY_CHUNK);
  kiln_define_number(source, "PAIRED", config->at[LOADER] == IN_PAIRS);
  kiln_define(source, "INNER_HEADS", kiln_source_size(source, rank > 2 ? last_dim(x, 3) : kiln_size_of(1)));
  kiln_define(source, "HEADS", kiln_source_product(source, &x->shape, coordinates.axes[0]));
  kiln_define_number(source, "TAKE_TURNS", config->at[TAKE_TURNS]);
  kiln_define_wgmma(source, "SCORE", anchor->operand_dtype, config->at[KEYS],
                    holds_queries ? KILN_FROM_REGISTERS : KILN_FROM_SHARED);
  kiln_define_wgmma(source, "WEIGH", anchor->operand_dtype, (int)width, KILN_FROM_REGISTERS_ACROSS);
  return kiln_source_end(source, "long_attention", LONG_THREADS);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  const kiln_config *config = &((const attention_kernel *)call->kernel)->config;
  call->workspace_bytes = ((const attention_kernel *)call->kernel)->workspace_bytes;
  int64_t tiles = tile_count(call->kernel->group, config, sizes);
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] =
      config->at[LONG] ? KILN_MIN(tiles, kiln_gpu(device)->multiprocessors / 2 * 2L) : tiles;
}

const kiln_tactic kiln_cuda_attention = {"attention", propose, prepare, NULL, bind};
