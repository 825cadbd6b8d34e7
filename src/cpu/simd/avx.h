/* What AVX2 and AVX-512 share. */
#pragma once

#include <immintrin.h>

#include "cpu/simd/vector.h"

INLINE floats accumulate(floats sum, floats a, floats b) {
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

INLINE words accumulate_pairs(words sum, words a, words b) {
  words products;
  __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
  return sum;
}

INLINE words accumulate_quads(words sum, words a, words b) {
  __asm__ volatile(QUADS_INSTRUCTION " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

enum { SQUARE = 8 };

/* Loads place the halves, which leaves two rounds of shuffles, not three. */
INLINE void transpose_square(loose_word *to, int64_t to_pitch, const loose_word *from, int64_t pitch) {
  UNROLLED for (int half = 0; half < 2; half++, from += 4, to += 4 * to_pitch) {
    __m256 rows[4];
    UNROLLED for (int i = 0; i < 4; i++) {
      __m256 low = _mm256_castps128_ps256(_mm_loadu_ps((const float *)(from + i * pitch)));
      rows[i] = _mm256_insertf128_ps(low, _mm_loadu_ps((const float *)(from + (i + 4) * pitch)), 1);
    }
    __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpacklo_ps(rows[2], rows[3]);
    __m256 c = _mm256_unpackhi_ps(rows[0], rows[1]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
    _mm256_storeu_ps((float *)to, _mm256_shuffle_ps(a, b, 0x44));
    _mm256_storeu_ps((float *)(to + to_pitch), _mm256_shuffle_ps(a, b, 0xEE));
    _mm256_storeu_ps((float *)(to + 2 * to_pitch), _mm256_shuffle_ps(c, d, 0x44));
    _mm256_storeu_ps((float *)(to + 3 * to_pitch), _mm256_shuffle_ps(c, d, 0xEE));
  }
}
