// What the attention kernels share.
#pragma once

#include "shared_memory.cuh"

// What to subtract from scores. While all are -infinity any finite number will do.
INLINE float reference_of(float peak) { return peak == -infinity() ? 0 : peak; }

INLINE float normaliser(float total) { return ZERO_MASKED_ROWS && !(total > 0) ? 0 : 1 / total; }

// Four neighbouring lanes hold one row.
INLINE float row_maximum(float x) {
  x = fmaxf(x, __shfl_xor_sync(~0U, x, 1));
  return fmaxf(x, __shfl_xor_sync(~0U, x, 2));
}
INLINE float row_sum(float x) {
  x += __shfl_xor_sync(~0U, x, 1);
  return x + __shfl_xor_sync(~0U, x, 2);
}

#ifdef BIAS_TYPE
// A position beyond the edge reads the edge.
INLINE bits_of<BIAS_TYPE> fetch_bias(const parameters &P, index_t head, index_t query, index_t key) {
  return *element<BIAS_TYPE>(P.tensors[3],
                             bias_offset(P, head, min(query, index_t(QUERIES - 1)), min(key, index_t(LENGTH - 1))));
}
#endif
