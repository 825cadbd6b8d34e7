/* Four lanes in the compiler's own vectors, which become SSE2, NEON or scalar code. */
#include <math.h>

#define ISA kiln_isa_portable
#define ISA_NAME "portable"
#define LANES 4
#define PANEL_VECTORS 2
#include "cpu/simd/vector.h"

INLINE floats splat(float x) { return (floats){x, x, x, x}; }
INLINE floats multiply_add(floats a, floats b, floats c) { return a * b + c; }
INLINE floats accumulate(floats sum, floats a, floats b) { return a * b + sum; }
INLINE floats choose(words mask, floats a, floats b) { return (floats)((mask & (words)a) | (~mask & (words)b)); }
INLINE floats greater_of(floats a, floats b) { return choose(a > b, a, b); }
INLINE floats lesser_of(floats a, floats b) { return choose(a < b, a, b); }

INLINE floats square_root(floats x) { return (floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE floats round_down(floats x) { return (floats){floorf(x[0]), floorf(x[1]), floorf(x[2]), floorf(x[3])}; }
INLINE floats round_even(floats x) { return (floats){rintf(x[0]), rintf(x[1]), rintf(x[2]), rintf(x[3])}; }

INLINE floats load_first(const void *from, int64_t count) {
  const loose_word *at = from;
  return (floats)(words){at[0], count > 1 ? at[1] : 0, count > 2 ? at[2] : 0, count > 3 ? at[3] : 0};
}

INLINE void store_first(void *to, floats x, int64_t count) {
  for (int i = 0; i < LANES; i++)
    if (i < count) ((loose_word *)to)[i] = ((words)x)[i];
}

INLINE words truncated(floats x) { return __builtin_convertvector(zero_where(is_nan(x), x), words); }

INLINE words widen_bytes(const void *from, bool is_signed) {
  const uint8_t *at = from;
  words x = {at[0], at[1], at[2], at[3]};
  return is_signed ? (x ^ 0x80) - 0x80 : x;
}

INLINE void narrow_to_bytes(void *to, words x) {
  for (int i = 0; i < LANES; i++) ((uint8_t *)to)[i] = (uint8_t)x[i];
}

enum { SQUARE = 4 };

INLINE void transpose_square(loose_word *to, int64_t to_pitch, const loose_word *from, int64_t pitch) {
  for (int i = 0; i < SQUARE; i++)
    store(to + i * to_pitch, (floats)(words){from[i], from[pitch + i], from[2 * pitch + i], from[3 * pitch + i]});
}

#include "cpu/simd/table.h"
