/* Four lanes in the compiler's own vectors, which become SSE2 or scalar code. */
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

INLINE words nearest(floats x) { return __builtin_convertvector(round_even(zero_where(is_nan(x), x)), words); }
INLINE floats permute(floats x, words lanes) { return (floats){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]}; }

typedef int8_t loose_pairs __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
typedef int16_t halves __attribute__((vector_size(4 * LANES)));

INLINE words load_pairs(const void *from) {
  return (words) __builtin_convertvector(*(const loose_pairs *)from, halves);
}

/* A product of two bytes fits in 16 bits. */
INLINE words accumulate_pairs(words sum, words a, words b) {
  unsigned_words products = (unsigned_words)((halves)a * (halves)b);
  return (words)((unsigned_words)sum + (unsigned_words)(((words)(products << 16) >> 16) + ((words)products >> 16)));
}

INLINE words widen_bytes(const void *from, bool is_signed) {
  const uint8_t *at = from;
  words x = {at[0], at[1], at[2], at[3]};
  return is_signed ? (x ^ 0x80) - 0x80 : x;
}

INLINE void narrow_to_bytes(void *to, words x) {
  for (int i = 0; i < LANES; i++) ((uint8_t *)to)[i] = (uint8_t)x[i];
}

#include "cpu/simd/four_lanes.h"
#include "cpu/simd/table.h"
