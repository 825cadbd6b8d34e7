/* Lists the tilings that can compute a product, and ranks them by a model of their time. */
#include <string.h>

#include "cuda/product.h"

typedef struct {
  kiln_workshop *shop;
  const kiln_cuda_device *gpu;
  kiln_matrices matrices;
  kiln_product_sizes sizes;
  kiln_candidates *candidates;
} search;

/* In cycles. */
static double estimate(const search *s, const kiln_tiling *t) {
  const kiln_matrices *m = &s->matrices;
  double steps = (double)kiln_ceil_div(s->sizes.steps, t->split),
         blocks = (double)kiln_tile_count(&s->sizes, t) * t->split;
  /* Clusters do not fill every SM. */
  int sms = t->split > 2 ? s->gpu->multiprocessors * 10 / 11 : s->gpu->multiprocessors;
  double rounds = (double)kiln_ceil_div((int64_t)blocks, sms), area = (double)t->bm * t->bn,
         warps = kiln_warps_m(t) * t->warps_n;

  double multiplying = t->math == KILN_MATH_FMA   ? area * 0.4 * KILN_MAX(1, 6 / warps)
                       : t->math == KILN_MATH_MMA ? 100 + area / 16 * KILN_MAX(1, 4 / warps)
                                                  : KILN_MAX(area / 32, t->bm / 64.0 * (64.0 * t->warps_n + t->bn));
  bool early = kiln_b_loader(m) == KILN_PREPACKED && rounds == 1;
  double late_weights = early ? KILN_MAX(0, 1 - t->stages / steps) : 1;
  double per_row = t->a_loader == KILN_BY_ELEMENT ? 10 : t->a_loader == KILN_BY_CHUNK ? 2.8 : 2.3;
  double loading = per_row * (double)KILN_MIN(t->bm, s->sizes.rows + 16) + 2.3 * t->bn * late_weights;
  double latency = steps > t->stages || t->resident ? 900.0 / (t->stages - 1) / KILN_MAX(t->resident, 1) : 0;
  double step = KILN_MAX(KILN_MAX(multiplying, loading), latency) + 0.15 * KILN_MIN(multiplying, loading);

  double finishing = area / t->split * (0.1 + 0.5 / warps) + (t->split > 1 ? 600 + area / 8 : 0);
  bool shares_sm = 2 * kiln_product_shared_bytes(t) <= s->gpu->shared_bytes;
  double gap = t->resident || (rounds + 1) * kiln_product_shared_bytes(t) <= s->gpu->shared_bytes ? 100
               : shares_sm                                                                        ? 500
                                                                                                  : 1500;
  /* A block that leaves no room keeps the next kernel from starting early. */
  double crowding = !shares_sm && 2 * blocks > sms ? 400 : 0;
  return rounds * (steps * step + finishing * (rounds > 1 && shares_sm ? 0.6 : 1)) + (rounds - 1) * gap + crowding;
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
      KILN_MAX(sums + (t.math == KILN_MATH_WGMMA ? 36 : 64), t.a_loader == KILN_BY_ELEMENT ? t.bm / 2 + 48 : 0);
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
    if (*split > 1 && (!s->gpu->hopper || s->sizes.steps < *split || tiles * *split > 2 * sms)) break;
    t.split = *split;
    add(s, t, whole / 2 - 1024);
    add(s, t, whole);
  }
  t.split = 1;
  for (t.resident = 1; t.resident <= 3 && tiles > t.resident * sms; t.resident++)
    add(s, t, (whole + 1024) / t.resident - 1024);
}

static void add_tiles(const search *s, kiln_tiling t) {
  static const int heights[] = {16, 32, 64, 128, 256}, widths[] = {16, 32, 48, 64, 80, 96, 128, 160, 192, 256};
  bool wgmma = t.math == KILN_MATH_WGMMA;
  for (const int *height = heights; height < heights + KILN_COUNT(heights); height++) {
    if (wgmma ? *height < 64 : *height > 128) continue;
    if (*height > (wgmma ? 64 : 32) && *height >= 2 * s->sizes.rows) break;
    for (const int *width = widths; width < widths + KILN_COUNT(widths); width++) {
      if (width > widths && width[-1] >= s->sizes.columns) break;
      t.bm = *height, t.bn = *width;
      for (t.warps_n = 1; t.warps_n <= (wgmma ? (t.bm == 64 ? 2 : 1) : 4) && t.bn % (16 * t.warps_n) == 0;
           t.warps_n *= 2)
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
        cost *= 1 + 0.08 * (own.bm == other.bm && own.bn == other.bn) +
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
  if (s.gpu->hopper && kiln_allows_tensor_map(&s.matrices)) t.a_loader = KILN_BY_TENSOR_MAP;
  add_tiles(&s, t);
  kiln_sort_candidates(candidates);
  diversify(candidates);
}
