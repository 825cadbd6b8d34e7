/* AVX2 with FMA. A product's tile is 6 x 16, which takes 12 of the 16 registers. */
#include "cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA kiln_isa_avx2
#define ISA_NAME "avx2"
#define LANES 8
#define PANEL_VECTORS 2
#define QUADS_NAME "avx2-vnni"
#define QUADS_FIRST KILN_UINT8
#define QUADS_INSTRUCTION "%{vex%} vpdpbusd"
#include "cpu/simd/vector.h"

INLINE floats splat(float x) { return _mm256_set1_ps(x); }
INLINE floats multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats choose(words mask, floats a, floats b) { return _mm256_blendv_ps(b, a, (floats)mask); }
INLINE floats greater_of(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE floats lesser_of(floats a, floats b) { return _mm256_min_ps(a, b); }

INLINE floats square_root(floats x) { return _mm256_sqrt_ps(x); }
INLINE floats round_down(floats x) { return _mm256_floor_ps(x); }
INLINE floats round_even(floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

INLINE floats load_first(const void *from, int64_t count) {
  return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
}

INLINE void store_first(void *to, floats x, int64_t count) { _mm256_maskstore_ps(to, (__m256i)first_lanes(count), x); }

INLINE words nearest(floats x) { return (words)_mm256_cvtps_epi32(x); }
INLINE floats permute(floats x, words lanes) { return _mm256_permutevar8x32_ps(x, (__m256i)lanes); }
INLINE words load_pairs(const void *from) { return (words)_mm256_cvtepi8_epi16(_mm_loadu_si128(from)); }

/* accumulate_pairs for two vectors. Multiplying both before adding either makes INT8 ResNet-50 6% faster on a Zen 3.
 * The second product takes the place of `a`, since there is no register to spare. */
#define ACCUMULATES_TWO_PAIRS
INLINE void accumulate_two_pairs(floats *sums, floats a, const floats *b) {
  floats products;
  __asm__ volatile("vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
                   : "+v"(sums[0]), "+v"(sums[1]), "+&v"(a), "=&v"(products)
                   : "v"(b[0]), "v"(b[1]));
}

INLINE words widen_bytes(const void *from, bool is_signed) {
  __m128i bytes = _mm_loadl_epi64(from);
  return (words)(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
}

INLINE void narrow_to_bytes(void *to, words x) {
  __m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0C080400));
  _mm_storel_epi64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

#include "cpu/simd/avx.h"
#include "cpu/simd/table.h"
#endif
