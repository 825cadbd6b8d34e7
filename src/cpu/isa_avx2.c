/* AVX2 with FMA. A product's tile is 6 x 16, which takes 12 of the 16 registers. */
#include "cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA kiln_isa_avx2
#define ISA_NAME "avx2"
#define LANES 8
#define PANEL_VECTORS 2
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

#include "cpu/simd/avx_transpose.h"
#include "cpu/simd/table.h"
#endif
