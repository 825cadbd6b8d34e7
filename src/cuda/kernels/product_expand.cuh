// The warps of product.cu that turn 4-bit weights into a stage's tile.
//
// The weights are [run][column], each run 16 steps of the depth in 8 bytes, low bits first, padded to the end of
// a stage. Then comes [block][column] of scales, each followed by its zero point if SHIFTED.
//
// Parameters: BLOCK_LENGTH, BLOCK_COUNT, SHIFTED, ZERO_POINT
#pragma once

#include "product_layout.cuh"

constexpr int RUN = 16, STAGE_RUNS = BK / RUN, EXPANDERS = 32 * WEIGHT_WARPS;
constexpr int OWN_RUNS = (BN * STAGE_RUNS + EXPANDERS - 1) / EXPANDERS;
// Narrow tiles are all latency, so several steps are on their way at once.
constexpr int STEPS_AHEAD = OWN_RUNS >= 8 ? 1 : 8 / OWN_RUNS;

struct packed_run {
  words<2> steps;
  float scale, zero;

  METHOD void fetch(const parameters &P, u32 run, u32 column) {
    const words<2> *runs = (const words<2> *)P.weights;
    const float *numbers = (const float *)(runs + u64(DEPTH + BK - 1) / BK * STAGE_RUNS * COLUMNS);
    numbers += (u64(min(run * RUN / BLOCK_LENGTH, BLOCK_COUNT - 1U)) * COLUMNS + column) << SHIFTED;
    steps = runs[u64(run) * COLUMNS + column];
    scale = numbers[0], zero = SHIFTED ? numbers[1] : ZERO_POINT;
  }

  // The step becomes the low bits of 2^23, which is quicker than converting it.
  METHOD float weight(int i) const {
    return (__uint_as_float(0x4B000000 | (steps.at[i / 8] >> i % 8 * 4 & 15)) - 0x1p23F - zero) * scale;
  }

  METHOD void store(u32 tile, u32 row, u32 run) const {
    UNROLL for (int c = 0; c < RUN / CHUNK; c++) {
      words<4> chunk;
      UNROLL for (int w = 0; w < 4; w++) {
        if constexpr (CHUNK == 8) chunk.at[w] = encode_pair<TYPE>(weight(8 * c + 2 * w), weight(8 * c + 2 * w + 1));
        else if constexpr (MATH == WGMMA) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(chunk.at[w]) : "f"(weight(4 * c + w)));
        else chunk.at[w] = __float_as_uint(weight(4 * c + w));
      }
      store_16_bytes(tile + swizzle(row, run * (RUN / CHUNK) + c), chunk);
    }
  }
};

// Like all packed weights these are constant, so the warps never wait for the kernels before.
INLINE void load_weights(const parameters &P, ring stages, u32 thread) {
  for_each_tile(P, [&](const tile &t, bool) {
    packed_run runs[STEPS_AHEAD][OWN_RUNS];
    auto fetch = [&](int ahead, int step) {
      UNROLL for (int i = 0; i < OWN_RUNS; i++) {
        u32 number = i * EXPANDERS + thread;
        if (step < t.end_step && number < BN * STAGE_RUNS)
          runs[ahead][i].fetch(P, step * STAGE_RUNS + number / BN,
                               min(index_t(t.n + column_of_row(number % BN)), COLUMNS - 1));
      }
    };
    UNROLL for (int ahead = 0; ahead < STEPS_AHEAD; ahead++) fetch(ahead, t.first_step + ahead);
#pragma unroll 1
    for (int first = t.first_step; first < t.end_step; first += STEPS_AHEAD) {
      UNROLL for (int ahead = 0; ahead < STEPS_AHEAD; ahead++) {
        if (first + ahead >= t.end_step) break;
        stages.await_empty();
        UNROLL for (int i = 0; i < OWN_RUNS; i++) {
          u32 number = i * EXPANDERS + thread;
          if (number < BN * STAGE_RUNS) runs[ahead][i].store(stages.b_tile(), number % BN, number / BN);
        }
        if (MATH == WGMMA) fence_async_proxy();
        barrier_arrive(stages.full());
        stages.advance();
        fetch(ahead, first + ahead + STEPS_AHEAD);
      }
    }
  });
}
