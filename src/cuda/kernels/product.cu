// Matrix products, and convolutions as products whose first factor is gathered from the image. Sums are float32.
//
// For each of BATCH problems, [ROWS, DEPTH] times [COLUMNS, DEPTH]'. A block computes tiles of BM by BN. Its warps are,
// in order: those that multiply, one that loads packed weights, and those that load anything else.
//
// Parameters: BATCH, ROWS, COLUMNS, DEPTH; TYPE (of the factors as they are multiplied), A_TYPE, B_TYPE (as stored);
//   BM, BN, WARPS_M, WARPS_N, MATH, STAGES, A_LOADER, B_LOADER, SHARED_BYTES, BLOCKS_PER_SM
//   SLICES         how many 32-byte quarters of a step hold anything
//   SPLIT          blocks of a cluster that share the depth
//   PERSISTENT     a block takes many tiles, so that loading one overlaps the epilogue of the one before
//   REUSES_STAGES  unless all steps fit in the ring at once
//   FETCHES_EARLY  the epilogue's inputs fit in registers beside the sums, and are asked for before multiplying
//   VECTOR         4, or less if the epilogue's accesses do not allow that
//   WINDOWED       with the parameters of window.cuh, GROUP_CHANNELS and CHANNELS_FIRST; or else a_offset,
//   A_DEPTH_PITCH GROUPED        the batch is the groups of a convolution
#include "product_load.cuh"
#include "product_math.cuh"

constexpr int WARP_PIECES = 2 * MI * NI,
              OWN_PIECES = SPLIT == 1 ? WARP_PIECES : (MOST_OWNED + MATH_WARPS - 1) / MATH_WARPS;

// The four results that a lane finishes at a time.
struct quad {
  epilogue::inputs inputs[4 / VECTOR];
  index_t m, n;

  // Piece p of warp w is piece number p * MATH_WARPS + w of the tile. `i` counts those that this warp owns.
  METHOD void move_to(const parameters &P, const tile &t, int i, u32 warp, u32 lane) {
    u32 number = (i * MATH_WARPS + warp) * SPLIT + split_rank();
    u32 p = SPLIT == 1 ? i : number / MATH_WARPS, w = SPLIT == 1 ? warp : number % MATH_WARPS;
    m = SPLIT > 1 && number >= PIECES ? ROWS : t.m + w % WARPS_M * WM + p % (2 * MI) * 8 + lane / 4;
    n = t.n + w / WARPS_M * WN + p / (2 * MI) * 16 + lane % 4 * 4;
  }
  METHOD bool has_row(const parameters &P) const { return (SPLIT == 1 && ROWS_FILL_TILES) || m < ROWS; }
  METHOD bool has_column(const parameters &P, int v) const {
    return (SPLIT == 1 && COLUMNS_FILL_TILES) || n + v < COLUMNS;
  }

  METHOD void fetch(const parameters &P, const tile &t) {
    UNROLL for (int v = 0; v < 4; v += VECTOR) epilogue::fetch(
        P, t.z, has_row(P) ? m : 0, (GROUPED ? t.z * COLUMNS : 0) + (has_column(P, v) ? n + v : 0), inputs[v / VECTOR]);
  }
  METHOD void finish(const parameters &P, const tile &t, float4 sums) const {
    float results[] = {sums.x, sums.y, sums.z, sums.w};
    UNROLL for (int v = 0; v < 4; v += VECTOR) {
      if (has_row(P) && has_column(P, v))
        epilogue::finish(P, t.z, m, (GROUPED ? t.z * COLUMNS : 0) + n + v, inputs[v / VECTOR], results + v);
    }
  }
};

INLINE float4 piece_of(const accumulators &sums, int p) {
  const float *s = &sums[p % (2 * MI) / 2][p / (2 * MI) * 8 + p % 2 * 2];
  return make_float4(s[0], s[1], s[4], s[5]);
}

#if SPLIT > 1
INLINE void push_sums(const accumulators &sums, u32 base, u32 warp, u32 lane) {
  UNROLL for (int p = 0; p < WARP_PIECES; p++) {
    u32 number = p * MATH_WARPS + warp, owner = number % SPLIT, slot = split_rank() * MOST_OWNED + number / SPLIT;
    push_4_floats(in_block(base + SUMS_AT + slot * PIECE_BYTES + lane * 16, owner), piece_of(sums, p),
                  in_block(base + SUMMED_AT, owner));
  }
  barrier_wait(base + SUMMED_AT, 0);
}

// Always in the same order, so results do not change from run to run.
INLINE float4 gather_sums(u32 base, int i, u32 warp, u32 lane) {
  u32 first = base + SUMS_AT + min(i * MATH_WARPS + warp, MOST_OWNED - 1U) * PIECE_BYTES + lane * 16;
  float4 total = load_4_floats(first);
  UNROLL for (int part = 1; part < SPLIT; part++) {
    float4 more = load_4_floats(first + part * MOST_OWNED * PIECE_BYTES);
    total.x += more.x, total.y += more.y, total.z += more.z, total.w += more.w;
  }
  return total;
}
#endif

INLINE void accumulate(accumulators &sums, ring &stages, const tile &t, u32 warp, u32 lane) {
  constexpr bool LAGS = MATH == WGMMA; // A stage is free only once the next one's multiplies have been issued.
  u32 held = 0;
#pragma unroll 1
  for (int step = t.first_step; step < t.end_step; step++, stages.advance()) {
    stages.await_full();
    multiply(sums, stages.a_tile(), stages.b_tile(), warp % WARPS_M, warp / WARPS_M, lane);
    if (!REUSES_STAGES) continue;
    await_multiplies<1>(sums);
    if (!LAGS) held = stages.empty();
    if (held && !lane) barrier_arrive(held);
    held = stages.empty();
  }
  await_multiplies<0>(sums);
  if (LAGS && PERSISTENT && held && !lane) barrier_arrive(held);
}

INLINE void compute(const parameters &P, ring stages, u32 warp, u32 lane) {
  constexpr int AT_ONCE = FETCHES_EARLY || OWN_PIECES % 4 ? OWN_PIECES : 4;
  for_each_tile(P, [&](const tile &t, bool is_first) {
    quad quads[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++) quads[i].move_to(P, t, i, warp, lane);
    if (is_first) await_inputs_and_admit_next();
    UNROLL for (int i = 0; i < AT_ONCE; i++) if (FETCHES_EARLY) quads[i].fetch(P, t);

    accumulators sums = {};
    accumulate(sums, stages, t, warp, lane);
#if SPLIT > 1
    push_sums(sums, stages.base, warp, lane);
#endif
    UNROLL for (int first = 0; first < OWN_PIECES; first += AT_ONCE) {
      UNROLL for (int i = 0; i < AT_ONCE && !FETCHES_EARLY; i++) {
        quads[i].move_to(P, t, first + i, warp, lane);
        quads[i].fetch(P, t);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
#if SPLIT > 1
        quads[i].finish(P, t, gather_sums(stages.base, first + i, warp, lane));
#else
        quads[i].finish(P, t, piece_of(sums, first + i));
#endif
      }
    }
  });
}

INLINE void init_barriers(u32 base) {
  constexpr u32 LOADERS = (A_LOADER == BY_TENSOR_MAP ? 1 : LOADER_THREADS) + WEIGHT_WARPS * (HOPPER ? 1 : 32);
  // The instruction handles one lane at a time, so the work is spread over warps.
  if (threadIdx.x % 32 == 0) {
    for (u32 stage = threadIdx.x / 32; stage < STAGES; stage += THREADS / 32) {
      barrier_init(base + FULL_AT + 8 * stage, LOADERS);
      if (REUSES_STAGES) barrier_init(base + EMPTY_AT + 8 * stage, MATH_WARPS);
    }
#if SPLIT > 1
    if (threadIdx.x == THREADS - 32) {
      barrier_init(base + SUMMED_AT, 1);
      barrier_arrive_expecting(base + SUMMED_AT, (PIECES - split_rank() + SPLIT - 1) / SPLIT * SPLIT * PIECE_BYTES);
    }
#endif
#if HOPPER
    publish_barriers();
#endif
  }
  __syncthreads();
#if SPLIT > 1
  sync_cluster();
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
#if SPLIT > 1
    __cluster_dims__(SPLIT, 1, 1)
#endif
        NAME(const __grid_constant__ parameters P, const __grid_constant__ tensor_map map) {
  // The shuffle tells the compiler that the number is the same in every lane.
  u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  ring stages = {shared_address()};
  init_barriers(stages.base);
  if (warp < MATH_WARPS) compute(P, stages, warp, lane);
  else if (warp < MATH_WARPS + WEIGHT_WARPS) load_weights(P, stages, lane);
  else load_factors(P, map, stages, threadIdx.x - 32 * (MATH_WARPS + WEIGHT_WARPS));
}
