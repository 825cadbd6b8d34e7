// Matrix products, and convolutions as products whose first factor is gathered from the image.
//
// For each of BATCH problems, [ROWS, DEPTH] times [COLUMNS, DEPTH]'. A block computes tiles of BM by BN. Its warps are,
// in order: those that multiply, WEIGHT_WARPS that load packed weights, and those that load anything else.
//
// Parameters: BATCH, ROWS, COLUMNS, DEPTH; TYPE (of the factors as they are multiplied), A_TYPE, B_TYPE (as stored);
//   SUM_TYPE, SUM_CONSTRAINT (for asm); BM, BN, WARPS_M, WARPS_N, MATH, STAGES, A_LOADER, B_LOADER, SHARED_BYTES,
//   BLOCKS_PER_SM A_SPAN         the bytes of a row that the copy engine brings at once: 128, or fewer if a pixel has
//   fewer SLICES         how many 32-byte quarters of a step hold anything; see is_short for LAST_SLICES SPLIT blocks
//   of a cluster that share the depth PERSISTENT     a block takes many tiles, so that loading one overlaps the
//   epilogue of the one before REUSES_STAGES  unless all steps fit in the ring at once FETCHES_EARLY  which of the
//   epilogue's inputs fit in registers beside the sums, and are asked for before
//                  multiplying
//   PAIRED         the two blocks of a cluster take tiles above each other, and each loads half the weights for both
//   LANE_COLUMNS   4, or 8 so that narrow results fill whole sectors
//   VECTOR         as many, or fewer if the epilogue's accesses do not allow that
//   WINDOWED       with the parameters of window.cuh, GROUP_CHANNELS and CHANNELS_FIRST; or else a_offset,
//   A_DEPTH_PITCH GROUPED        the batch is the groups of a convolution
#include "product_load.cuh"
#include "product_math.cuh"

constexpr int WARP_PIECES = PIECES / MATH_WARPS;
constexpr int OWN_PIECES = SPLIT == 1 ? WARP_PIECES : (MOST_OWNED + MATH_WARPS - 1) / MATH_WARPS;

struct lane_sums {
  sum_t at[LANE_COLUMNS];
};

// A lane's part of a piece.
struct strip {
  epilogue::inputs inputs[LANE_COLUMNS / VECTOR];
  index_t m, n;

  // Piece p of warp w is piece number p * MATH_WARPS + w of the tile. `i` counts those that this warp owns.
  METHOD void move_to(const parameters &P, const tile &t, int i, u32 warp, u32 lane) {
    u32 number = (i * MATH_WARPS + warp) * SPLIT + split_rank();
    u32 p = SPLIT == 1 ? i : number / MATH_WARPS, w = SPLIT == 1 ? warp : number % MATH_WARPS;
    m = SPLIT > 1 && number >= PIECES ? ROWS : t.m + w % WARPS_M * WM + p % (2 * MI) * 8 + lane / 4;
    n = t.n + w / WARPS_M * WN + p / (2 * MI) * PIECE_COLUMNS + lane % 4 * LANE_COLUMNS;
  }
  METHOD bool has_row(const parameters &P) const { return (SPLIT == 1 && ROWS_FILL_TILES) || m < ROWS; }
  METHOD bool has_column(const parameters &P, int v) const {
    return (SPLIT == 1 && COLUMNS_FILL_TILES) || n + v < COLUMNS;
  }

  template <int WHICH> METHOD void fetch(const parameters &P, const tile &t) {
    UNROLL for (int v = 0; v < LANE_COLUMNS; v += VECTOR) epilogue::fetch<WHICH>(
        P, t.z, has_row(P) ? m : 0, (GROUPED ? t.z * COLUMNS : 0) + (has_column(P, v) ? n + v : 0), inputs[v / VECTOR]);
  }
  METHOD void finish(const parameters &P, const tile &t, lane_sums sums) const {
    UNROLL for (int v = 0; v < LANE_COLUMNS; v += VECTOR) {
      if (has_row(P) && has_column(P, v))
        epilogue::finish(P, t.z, m, (GROUPED ? t.z * COLUMNS : 0) + n + v, inputs[v / VECTOR], sums.at + v);
    }
  }
};

INLINE lane_sums piece_of(const accumulators &sums, int p) {
  lane_sums piece;
  UNROLL for (int c = 0; c < LANE_COLUMNS; c++) piece.at[c] =
      sums[p % (2 * MI) / 2][p / (2 * MI) * 2 * LANE_COLUMNS + c / 2 * 4 + p % 2 * 2 + c % 2];
  return piece;
}

#if SPLIT > 1
INLINE void push_sums(const accumulators &sums, u32 base, u32 warp, u32 lane) {
  UNROLL for (int p = 0; p < WARP_PIECES; p++) {
    u32 number = p * MATH_WARPS + warp, owner = number % SPLIT, slot = split_rank() * MOST_OWNED + number / SPLIT;
    lane_sums piece = piece_of(sums, p);
    UNROLL for (int c = 0; c < LANE_COLUMNS; c += 4) {
      words<4> bits;
      UNROLL for (int e = 0; e < 4; e++) bits.at[e] = encode<SUM_TYPE>(piece.at[c + e]);
      push_16_bytes(in_block(base + SUMS_AT + slot * PIECE_BYTES + c * 128 + lane * 16, owner), bits,
                    in_block(base + SUMMED_AT, owner));
    }
  }
  barrier_wait(base + SUMMED_AT, 0);
}

// Always in the same order, so results do not change from run to run.
INLINE lane_sums gather_sums(u32 base, int i, u32 warp, u32 lane) {
  u32 first = base + SUMS_AT + min(i * MATH_WARPS + warp, MOST_OWNED - 1U) * PIECE_BYTES + lane * 16;
  lane_sums total = {};
  UNROLL for (int part = 0; part < SPLIT; part++) {
    UNROLL for (int c = 0; c < LANE_COLUMNS; c += 4) {
      words<4> more = load_16_bytes(first + part * MOST_OWNED * PIECE_BYTES + c * 128);
      UNROLL for (int e = 0; e < 4; e++) total.at[c + e] =
          op_add<SUM_TYPE>(total.at[c + e], decode<SUM_TYPE>(more.at[e]));
    }
  }
  return total;
}
#endif

// With wgmma one lane speaks for its warp. Otherwise each lane has read the stage itself, and arrives for itself:
// racecheck reports hazards if they only meet at a __syncwarp before one of them arrives.
constexpr u32 RELEASES = MATH == WGMMA ? MATH_WARPS << PAIRED : 32 * MATH_WARPS;

INLINE void release(u32 barrier, u32 lane) {
#if PAIRED
  if (barrier && lane < 2) barrier_arrive_in_block(barrier, lane);
#else
  if (barrier && (MATH != WGMMA || !lane)) barrier_arrive(barrier);
#endif
}

INLINE void accumulate(const parameters &P, accumulators &sums, ring &stages, const tile &t, u32 warp, u32 lane) {
  constexpr bool LAGS = MATH == WGMMA; // A stage is free only once the next one's multiplies have been issued.
  u32 held = 0;
#pragma unroll 1
  for (int step = t.first_step; step < t.end_step; step++, stages.advance()) {
    stages.await_full();
    if (is_short(P, step))
      multiply<LAST_SLICES>(sums, stages.a_tile(), stages.b_tile(), warp % WARPS_M, warp / WARPS_M, lane);
    else multiply<SLICES>(sums, stages.a_tile(), stages.b_tile(), warp % WARPS_M, warp / WARPS_M, lane);
    if (!REUSES_STAGES) continue;
    await_multiplies<1>(sums);
    if (!LAGS) held = stages.empty();
    release(held, lane);
    held = stages.empty();
  }
  await_multiplies<0>(sums);
  if (LAGS && (PERSISTENT || PAIRED)) release(held, lane);
}

INLINE void compute(const parameters &P, ring stages, u32 warp, u32 lane) {
  // Two pieces that follow each other have the same columns, and so share what is fetched late for those.
  constexpr int LATE = (VARYING | STEADY) & ~FETCHES_EARLY;
  constexpr int AT_ONCE = !LATE ? OWN_PIECES : OWN_PIECES % (16 / LANE_COLUMNS) ? 1 : 16 / LANE_COLUMNS;
  for_each_tile(P, [&](const tile &t, bool is_first) {
    strip strips[OWN_PIECES];
    UNROLL for (int i = 0; i < OWN_PIECES && FETCHES_EARLY; i++) strips[i].move_to(P, t, i, warp, lane);
    if (is_first) await_inputs_and_admit_next();
    UNROLL for (int i = 0; i < OWN_PIECES && FETCHES_EARLY; i++) strips[i].fetch<FETCHES_EARLY>(P, t);

    accumulators sums = {};
    accumulate(P, sums, stages, t, warp, lane);
#if SPLIT > 1
    push_sums(sums, stages.base, warp, lane);
#endif
    UNROLL for (int first = 0; first < OWN_PIECES; first += AT_ONCE) {
      UNROLL for (int i = first; i < first + AT_ONCE && LATE; i++) {
        strips[i].move_to(P, t, i, warp, lane);
        strips[i].fetch<LATE>(P, t);
      }
      UNROLL for (int i = first; i < first + AT_ONCE; i++) {
#if SPLIT > 1
        strips[i].finish(P, t, gather_sums(stages.base, i, warp, lane));
#else
        strips[i].finish(P, t, piece_of(sums, i));
#endif
      }
    }
  });
}

INLINE void init_barriers(u32 base) {
  constexpr u32 LOADERS =
      (A_LOADER == BY_TENSOR_MAP ? 1 : LOADER_THREADS) + (HOPPER && WEIGHT_WARPS == 1 ? 1 : 32 * WEIGHT_WARPS);
  // The instruction handles one lane at a time, so the work is spread over warps.
  if (threadIdx.x % 32 == 0) {
    for (u32 stage = threadIdx.x / 32; stage < STAGES; stage += THREADS / 32) {
      barrier_init(base + FULL_AT + 8 * stage, LOADERS);
      if (REUSES_STAGES) barrier_init(base + EMPTY_AT + 8 * stage, RELEASES);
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
#if SPLIT > 1 || PAIRED
  sync_cluster();
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
#if SPLIT > 1 || PAIRED
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        NAME(const __grid_constant__ parameters P, const __grid_constant__ tensor_map map) {
  // The shuffle tells the compiler that the number is the same in every lane.
  u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  ring stages = {shared_address()};
  init_barriers(stages.base);
  if (warp < MATH_WARPS) compute(P, stages, warp, lane);
  else if (warp < MATH_WARPS + WEIGHT_WARPS) load_weights(P, stages, threadIdx.x - 32 * MATH_WARPS);
  else load_factors(P, map, stages, threadIdx.x - 32 * (MATH_WARPS + WEIGHT_WARPS));
}
