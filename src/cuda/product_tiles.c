/* Lists the tilings that can compute a product, and ranks them by a model of their time. */
#include <math.h>
#include <string.h>

#include "cuda/product.h"

typedef struct {
  kiln_workshop *shop;
  const kiln_cuda_device *gpu;
  kiln_matrices matrices;
  kiln_product_sizes sizes;
  kiln_candidates *candidates;
  int lane_columns;
} search;

/* In cycles, or in cycles for each row or element. They were fitted to the tuner's times for convolutional networks and
 * transformers at batches 1 and 32, on an H100. */
static const struct {
  double row, gathered_row, chunked_row, weight_row, expanded_row; /* of one step, through one SM */
  double early_weights; /* the share of that which remains if they come before the wait */
  double traffic, latency, step;
  double finish, finish_per_warp, overlap;
  double split, split_element, split_block, pair;
  double whole_sm, block, doubling;
  double gap, lone_gap, persistent_gap;
} costs = {.row = 0.59,
           .gathered_row = 23,
           .chunked_row = 7.4,
           .weight_row = 0.393,
           .expanded_row = 3,
           .early_weights = 0.213,
           .traffic = 2.05,
           .latency = 417,
           .step = 6.62,
           .finish = 0.0288,
           .finish_per_warp = 0.224,
           .overlap = 0.764,
           .split = 380,
           .split_element = 0.235,
           .split_block = 10.3,
           .pair = 110,
           .whole_sm = 977,
           .block = 225,
           .doubling = 0.237,
           .gap = 1510,
           .lone_gap = 385,
           .persistent_gap = 42.6};

/* The greatest of four times that overlap, and a little more where they are close. */
static double overlapped(double a, double b, double c, double d) {
  return sqrt(sqrt(pow(a, 4) + pow(b, 4) + pow(c, 4) + pow(d, 4)));
}

static double multiplying_cycles(const kiln_tiling *t) {
  double area = (double)t->bm * t->bn, warps = kiln_warps_m(t) * t->warps_n;
  if (t->math == KILN_MATH_WGMMA) return KILN_MAX(area / 32, t->bm / 64.0 * (64.0 * t->warps_n + t->bn));
  /* Without wgmma, every warp loads its own rows of both factors into registers. */
  double loading = 2.0 * (t->bm * t->warps_n + t->bn * kiln_warps_m(t));
  return (t->math == KILN_MATH_FMA ? area / 4 : area / 16) * KILN_MAX(1, 6 / warps) + loading;
}

static double estimate(const search *s, const kiln_tiling *t) {
  double all_sms = s->gpu->multiprocessors, blocks = (double)kiln_tile_count(&s->sizes, t) * t->split;
  int room = t->resident ? t->resident : (s->gpu->shared_bytes + 1024) / (kiln_product_shared_bytes(t) + 1024);
  /* A cluster must lie within one group of SMs, so large ones leave some unused. */
  double sms = all_sms * (t->split <= 2 ? 1 : t->split <= 4 || room > 1 ? 0.91 : 0.775), rounds = ceil(blocks / sms);
  double steps = (double)kiln_ceil_div(s->sizes.steps, t->split), area = (double)t->bm * t->bn;

  double rows = (double)KILN_MIN(t->bm, s->sizes.rows + 16);
  double early = rounds == 1 && kiln_b_loader(&s->matrices) == KILN_PREPACKED ? KILN_MIN(1, t->stages / steps) : 0;
  double weights = t->bn * (1 - early + early * costs.early_weights);
  double row = costs.row + (t->a_loader == KILN_BY_ELEMENT ? costs.gathered_row
                            : t->a_loader == KILN_BY_CHUNK
                                ? costs.chunked_row
                                : costs.row * (KILN_STEP_BYTES / (double)kiln_tensor_map_span(&s->matrices) - 1));
  double weight_row = s->matrices.in_blocks ? costs.expanded_row : costs.weight_row;
  double latency =
      steps > t->stages || t->resident ? costs.latency / KILN_MAX(t->stages - 1, 1) / KILN_MIN(room, rounds) : 0;
  double step = costs.step + overlapped(multiplying_cycles(t), row * rows + weight_row * weights, latency,
                                        costs.traffic * (rows + weights / (1 + t->paired)) * blocks / rounds / all_sms);

  double finishing = area / t->split * (costs.finish + costs.finish_per_warp / (kiln_warps_m(t) * t->warps_n));
  if (t->split > 1) finishing += costs.split + costs.split_element * area + costs.split_block * t->split;
  double work = steps * step + finishing * (rounds > 1 && room > 1 ? costs.overlap : 1);
  /* Blocks that could share an SM sometimes do, though others are idle. One that cannot holds up the next kernel. */
  if (room > 1 && rounds == 1) work *= 1 + costs.doubling * blocks / all_sms;
  double crowding =
      (room < 2 ? costs.whole_sm * KILN_MIN(blocks / all_sms, 1) : 0) + costs.block * KILN_MIN(blocks / all_sms, room);
  double gap = t->resident ? costs.persistent_gap : room > 1 ? costs.gap / room : costs.lone_gap;
  return rounds * work + (rounds - 1) * gap + crowding + costs.pair * t->paired;
}

static void add(const search *s, kiln_tiling t, int budget) {
  int64_t fixed_steps = kiln_product_fixed_steps(&s->matrices), own_steps = kiln_ceil_div(fixed_steps, t.split);
  bool fits_at_once = fixed_steps >= 0 && !t.resident;
  int least = t.math == KILN_MATH_WGMMA ? 3 : 2, threads = kiln_product_threads(&s->matrices, &t);
  t.stages = fits_at_once ? (int)KILN_MIN(KILN_MAX(own_steps, 1), 24) : 8;
  if (fits_at_once) least = KILN_MIN(least, t.stages);
  while (t.stages >= least && kiln_product_shared_bytes(&t) > budget) t.stages--;
  int sums = t.bm * t.bn / (32 * kiln_warps_m(&t) * t.warps_n);
  int registers =
      KILN_MAX(sums + (t.math == KILN_MATH_WGMMA ? 32 : 64), t.a_loader == KILN_BY_ELEMENT ? t.bm / 2 + 48 : 0);
  if (s->matrices.in_blocks) registers = KILN_MAX(registers, 64);
  if (t.stages < least || sums > 128 || registers * kiln_round_up(threads, 128) * KILN_MAX(t.resident, 1) > 65536)
    return;

  kiln_config config = {0};
  memcpy(&config, &t, sizeof t);
  const kiln_candidate *last = s->candidates->count ? &s->candidates->at[s->candidates->count - 1] : NULL;
  if (last && !memcmp(&last->config, &config, sizeof config)) return;
  kiln_cuda_propose(s->shop, &kiln_cuda_product, config, s->candidates);
  s->candidates->at[s->candidates->count - 1].cost = estimate(s, &t);
}

static void add_schedules(const search *s, kiln_tiling t) {
  static const int splits[] = {1, 2, 3, 4, 6, 8};
  int64_t tiles = kiln_tile_count(&s->sizes, &t), sms = s->gpu->multiprocessors;
  int whole = s->gpu->shared_bytes;
  for (const int *split = splits; split < splits + KILN_COUNT(splits); split++) {
    if (*split > 1 && (!s->gpu->hopper || t.paired || s->sizes.steps < *split || tiles * *split > 2 * sms)) break;
    t.split = *split;
    add(s, t, whole / 2 - 1024);
    add(s, t, whole);
  }
  t.split = 1;
  for (t.resident = 1; t.resident <= 3 && tiles > t.resident * sms; t.resident++)
    add(s, t, (whole + 1024) / t.resident - 1024);
}

static void add_tiles(const search *s, kiln_tiling t) {
  static const int heights[] = {16, 32, 64, 128, 192, 256}, widths[] = {16, 32, 48, 64, 80, 96, 128, 160, 192, 256};
  bool wgmma = t.math == KILN_MATH_WGMMA;
  for (const int *height = heights; height < heights + KILN_COUNT(heights); height++) {
    if (wgmma ? *height < 64 : *height > 128) continue;
    if (*height > (wgmma ? 64 : 32) && height[-1] >= s->sizes.rows) break;
    for (const int *width = widths; width < widths + KILN_COUNT(widths); width++) {
      if (width > widths && width[-1] >= s->sizes.columns) break;
      t.bm = *height, t.bn = *width;
      for (t.warps_n = 1;
           t.warps_n <= (wgmma ? (t.bm == 64 ? 2 : 1) : 4) && t.bn % (4 * s->lane_columns * t.warps_n) == 0;
           t.warps_n *= 2)
        for (t.paired = 0; t.paired <= (wgmma && !s->matrices.in_blocks && t.a_loader == KILN_BY_TENSOR_MAP &&
                                        s->sizes.rows > t.bm && s->sizes.steps > 3);
             t.paired++)
          add_schedules(s, t);
    }
  }
}

/* The model is rough, so the few candidates that get timed should not all be alike. */
static void diversify(kiln_candidates *candidates) {
  enum { MOST_TIMED = 24 };
  for (int place = 1; place < KILN_MIN(candidates->count, MOST_TIMED); place++) {
    int best = place;
    double least = 0;
    for (int i = place; i < candidates->count; i++) {
      kiln_tiling own, other;
      memcpy(&own, &candidates->at[i].config, sizeof own);
      double cost = candidates->at[i].cost;
      for (int k = 0; k < place; k++) {
        memcpy(&other, &candidates->at[k].config, sizeof other);
        cost *= 1 + 0.06 * (own.bm == other.bm && own.bn == other.bn) * (1 + (own.paired == other.paired)) +
                0.04 * (own.split == other.split && own.resident == other.resident && own.bm == other.bm);
      }
      if (i == place || cost < least) least = cost, best = i;
    }
    kiln_candidate moved = candidates->at[best];
    memmove(&candidates->at[place + 1], &candidates->at[place], (size_t)(best - place) * sizeof moved);
    candidates->at[place] = moved;
  }
}

void kiln_product_propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  const kiln_value *anchor = group->anchor;
  if (!anchor || group->plain || (anchor->primitive != KILN_MATMUL && anchor->primitive != KILN_CONV)) return;
  search s = {shop, kiln_gpu(shop->device), kiln_matrices_of(group), .candidates = candidates};
  s.sizes = kiln_product_measure(&s.matrices, problem->likely);
  s.lane_columns = kiln_lane_columns(&s.matrices, problem->likely);
  /* Groups this small would leave a tile nearly empty. */
  if (s.matrices.groups > 1 && s.sizes.columns < 4) return;
  /* A size that only a run can tell is taken to be middling. */
  int64_t *sizes[] = {&s.sizes.batch, &s.sizes.rows, &s.sizes.columns, &s.sizes.steps};
  for (int i = 0; i < KILN_COUNT(sizes); i++)
    *sizes[i] = *sizes[i] < 1 ? (i == 1 || i == 2 ? 128 : 1) : KILN_MIN(*sizes[i], 1 << 20 << (i == 1 ? 10 : 0));

  bool exact = anchor->operand_dtype == KILN_FLOAT32 && !shop->tf32;
  kiln_tiling t = {.math = exact           ? KILN_MATH_FMA
                           : s.gpu->hopper ? KILN_MATH_WGMMA
                                           : KILN_MATH_MMA,
                   .a_loader = (int32_t)kiln_a_loader(&s.matrices)};
  /* Only wgmma reads the tiles of short rows. */
  bool readable = t.math == KILN_MATH_WGMMA || kiln_tensor_map_span(&s.matrices) == KILN_STEP_BYTES;
  if (s.gpu->hopper && readable && kiln_allows_tensor_map(&s.matrices)) t.a_loader = KILN_BY_TENSOR_MAP;
  /* wgmma takes its factors as they lie in shared memory, so float32 must be rounded before it gets there. */
  if (t.math == KILN_MATH_WGMMA && anchor->operand_dtype == KILN_FLOAT32 && t.a_loader != KILN_BY_TENSOR_MAP)
    t.math = KILN_MATH_MMA;
  add_tiles(&s, t);
  kiln_sort_candidates(candidates);
  diversify(candidates);
}
