// One step of product.cu's arithmetic, in three forms with one layout of accumulators: sums[i][8 j + 4 b + 2 h + e] is
// row 16 i + 8 h + lane / 4 of the warp's rows, against row 16 j + 8 b + 2 (lane % 4) + e of its rows of B.
#pragma once

#include "product_layout.cuh"

constexpr int WM = BM / WARPS_M, WN = BN / WARPS_N, MI = WM / 16, NI = WN / 16;
typedef value_of<SUM_TYPE> sum_t;
typedef sum_t accumulators[MI][8 * NI];

#ifdef WGMMA_INSTRUCTION
#include "wgmma.cuh"

// It returns before the stage has been read: see await_multiplies.
template <int COUNT> INLINE void multiply(accumulators &sums, u32 a_tile, u32 b_tile, u32 warp_m, u32 warp_n, u32) {
  u64 first_a = descriptor<A_SPAN>(a_tile + warp_m / 4 * 64 * A_SPAN), first_b = descriptor(b_tile + warp_n * WN * 128);
  sum_t *d = sums[0];
  if (A_LOADER == BY_CHUNK || B_LOADER == BY_CHUNK) fence_async_proxy();
  fence_multiplies();
  UNROLL for (int slice = 0; slice < COUNT; slice++) {
    u64 a = first_a + (32 * slice / A_SPAN * BM * A_SPAN + 32 * slice % A_SPAN) / 16;
    asm volatile(WGMMA_INSTRUCTION : WGMMA_SUMS(SUM_CONSTRAINT) : "l"(a), "l"(first_b + 2 * slice), "n"(1));
  }
  commit_multiplies();
}

template <int PENDING> INLINE void await_multiplies(accumulators &sums) {
  await_warpgroup<PENDING>();
  if (!PENDING) pin_registers(sums[0]);
}
#else
// Tensor cores would cut float32 short, which makes every product a little too small.
INLINE void load_factor(u32 (&r)[4], u32 row) {
  load_matrices(r, row);
  UNROLL for (int i = 0; i < 4 && TYPE == FLOAT32;
              i++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[i]) : "f"(__uint_as_float(r[i])));
}

INLINE void multiply_on_tensor_cores(accumulators &sums, u32 a_rows, u32 b_rows, u32 lane) {
  UNROLL for (int slice = 0; slice < SLICES; slice++) {
    u32 a[MI][4], b[4];
    UNROLL for (int i = 0; i < MI; i++)
        load_factor(a[i], a_rows + i * 16 * 128 + swizzle(lane % 16, 2 * slice + lane / 16));
    UNROLL for (int j = 0; j < NI; j++) {
      load_factor(b, b_rows + j * 16 * 128 + swizzle(lane % 8 + lane / 16 * 8, 2 * slice + lane / 8 % 2));
      UNROLL for (int i = 0; i < MI; i++) {
        multiply_matrices<TYPE>(&sums[i][8 * j], a[i], b);
        multiply_matrices<TYPE>(&sums[i][8 * j + 4], a[i], b + 2);
      }
    }
  }
}

INLINE void multiply_exactly(accumulators &sums, u32 a_rows, u32 b_rows, u32 lane) {
#pragma unroll 2
  for (int chunk = 0; chunk < 2 * SLICES; chunk++) {
    float4 a[2 * MI];
    UNROLL for (int r = 0; r < 2 * MI; r++) a[r] = load_4_floats(a_rows + r * 8 * 128 + swizzle(lane / 4, chunk));
    UNROLL for (int c = 0; c < 4 * NI; c++) {
      float4 b = load_4_floats(b_rows + c / 2 * 8 * 128 + swizzle(lane % 4 * 2 + c % 2, chunk));
      UNROLL for (int r = 0; r < 2 * MI; r++) {
        sum_t &sum = sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2];
        sum = fmaf(a[r].w, b.w, fmaf(a[r].z, b.z, fmaf(a[r].y, b.y, fmaf(a[r].x, b.x, sum))));
      }
    }
  }
}

template <int> INLINE void multiply(accumulators &sums, u32 a_tile, u32 b_tile, u32 warp_m, u32 warp_n, u32 lane) {
  u32 a_rows = a_tile + warp_m * WM * 128, b_rows = b_tile + warp_n * WN * 128;
  if constexpr (MATH == MMA) multiply_on_tensor_cores(sums, a_rows, b_rows, lane);
  else multiply_exactly(sums, a_rows, b_rows, lane);
}

template <int PENDING> INLINE void await_multiplies(accumulators &) {
  // The barrier alone does not order these reads before the copy engine's next write to the stage.
  if (REUSES_STAGES && PENDING) fence_async_proxy();
  __syncwarp();
}
#endif
