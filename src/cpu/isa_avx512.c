/* AVX-512 with BW, DQ and VL. A product's tile is 6 x 64, which takes 24 of the 32 registers. */
#include "cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA kiln_isa_avx512
#define ISA_NAME "avx512"
#define LANES 16
#define PANEL_VECTORS 4
#define MASKS_BYTES
#define QUADS_NAME "avx512-vnni"
#define QUADS_FIRST KILN_UINT8
#define QUADS_INSTRUCTION "vpdpbusd"
#include "cpu/simd/vector.h"

INLINE floats splat(float x) { return _mm512_set1_ps(x); }
INLINE floats multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE floats choose(words mask, floats a, floats b) { return (floats)((mask & (words)a) | (~mask & (words)b)); }
INLINE floats greater_of(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE floats lesser_of(floats a, floats b) { return _mm512_min_ps(a, b); }

INLINE floats square_root(floats x) { return _mm512_sqrt_ps(x); }
INLINE floats round_down(floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE floats round_even(floats x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

INLINE __mmask16 first_bits(int64_t count) { return (__mmask16)((1U << count) - 1); }
INLINE floats load_first(const void *from, int64_t count) { return _mm512_maskz_loadu_ps(first_bits(count), from); }
INLINE void store_first(void *to, floats x, int64_t count) { _mm512_mask_storeu_ps(to, first_bits(count), x); }

INLINE words nearest(floats x) { return (words)_mm512_cvtps_epi32(x); }
INLINE floats permute(floats x, words lanes) { return _mm512_permutexvar_ps((__m512i)lanes, x); }
INLINE words load_pairs(const void *from) { return (words)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from)); }

INLINE words load_bytes(const void *from, int64_t count, bool is_signed) {
  __m128i bytes = count == LANES ? _mm_loadu_si128(from) : _mm_maskz_loadu_epi8(first_bits(count), from);
  return (words)(is_signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
}

INLINE void store_bytes(void *to, words x, int64_t count) {
  __m128i bytes = _mm512_cvtepi32_epi8((__m512i)x);
  if (count == LANES) _mm_storeu_si128(to, bytes);
  else _mm_mask_storeu_epi8(to, first_bits(count), bytes);
}

#include "cpu/simd/avx.h"
#include "cpu/simd/table.h"
#endif
