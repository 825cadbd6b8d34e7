/* Vectors of LANES elements. An isa_*.c defines ISA, ISA_NAME, LANES and PANEL_VECTORS, includes this, defines the
 * functions that are only declared here, and ends by including table.h. */
#pragma once

#include <math.h>

#include "cpu/isa.h"

/* The loops are written once with parameters such as a tile's size, and rely on inlining to make those constant.
 * With a sanitizer's checks in every copy, that would take minutes to compile. */
#ifdef KILN_SANITIZED
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 24")
#endif

enum { LINE_BYTES = 64 }; /* of the cache */

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t words __attribute__((vector_size(4 * LANES))); /* A comparison gives a mask: words of 0 or -1. */
typedef uint32_t unsigned_words __attribute__((vector_size(4 * LANES)));

/* These may lie at any address, and alias any type. */
typedef floats loose_floats __attribute__((aligned(1), may_alias));
typedef int32_t loose_word __attribute__((aligned(1), may_alias));

INLINE floats splat(float x);
/* Rounded once or twice. */
INLINE floats multiply_add(floats a, floats b, floats c);
/* The same, in the register that `sum` has. Left to choose, GCC moves and spills the sums of a tile. */
INLINE floats accumulate(floats sum, floats a, floats b);
INLINE floats choose(words mask, floats a, floats b);
/* Both give NaN if `b` is NaN. If only `a` is, they may give either. */
INLINE floats greater_of(floats a, floats b);
INLINE floats lesser_of(floats a, floats b);
INLINE floats square_root(floats x);
INLINE floats round_down(floats x);
INLINE floats round_even(floats x);
/* Only 1 to LANES elements are touched. The other lanes load as 0. */
INLINE floats load_first(const void *from, int64_t count);
INLINE void store_first(void *to, floats x, int64_t count);
/* To even, for a number in range. NaN gives any word. */
INLINE words nearest(floats x);
/* Lane i gets x[lanes[i]]. */
INLINE floats permute(floats x, words lanes);
/* Two int8 for each lane, which become its two int16. */
INLINE words load_pairs(const void *from);
/* Adds the products of those int16, without saturating. */
INLINE words accumulate_pairs(words sum, words a, words b);
#ifdef QUADS_NAME
/* The same for the four bytes of a lane, which in `a` are QUADS_FIRST, and in `b` int8. Only the ISA called QUADS_NAME
 * uses it. */
INLINE words accumulate_quads(words sum, words a, words b);
#endif
/* One byte for each of 1 to LANES lanes. Without MASKS_BYTES, an isa_*.c defines them for whole vectors alone. */
INLINE words load_bytes(const void *from, int64_t count, bool is_signed);
INLINE void store_bytes(void *to, words x, int64_t count);
/* Of SQUARE x SQUARE elements, a constant that comes with it. */
INLINE void transpose_square(loose_word *to, int64_t to_pitch, const loose_word *from, int64_t pitch);

INLINE floats load(const void *from) { return *(const loose_floats *)from; }
INLINE void store(void *to, floats x) { *(loose_floats *)to = x; }

INLINE floats splat_word(const void *from) { return (floats)((words){0} + *(const loose_word *)from); }

#ifndef MASKS_BYTES
INLINE words widen_bytes(const void *from, bool is_signed);
INLINE void narrow_to_bytes(void *to, words x);

/* `volatile` keeps these loops from becoming calls, which would cost their callers every register. */
INLINE words load_bytes(const void *from, int64_t count, bool is_signed) {
  if (count == LANES) return widen_bytes(from, is_signed);
  char few[LANES] = {0};
  for (int i = 0; i < count; i++) few[i] = ((const volatile char *)from)[i];
  return widen_bytes(few, is_signed);
}

INLINE void store_bytes(void *to, words x, int64_t count) {
  char few[LANES];
  narrow_to_bytes(count == LANES ? to : few, x);
  for (int i = 0; count < LANES && i < count; i++) ((volatile char *)to)[i] = few[i];
}
#endif

INLINE words lane_numbers(void) {
  static const int32_t numbers[KILN_MOST_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (words)load(numbers);
}

INLINE words first_lanes(int64_t count) { return lane_numbers() < (int32_t)count; }

INLINE bool any(words mask) {
  UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) mask |=
      (words)permute((floats)mask, lane_numbers() ^ distance);
  return mask[0];
}

INLINE floats zero_where(words mask, floats x) { return (floats)(~mask & (words)x); }
INLINE floats magnitude(floats x) { return (floats)((words)x & INT32_MAX); }
INLINE floats negative_magnitude(floats x) { return (floats)((words)x | INT32_MIN); }
/* `positive` with the sign of `x`. */
INLINE floats with_sign_of(floats x, floats positive) { return (floats)((words)positive | ((words)x & INT32_MIN)); }

/* These pass NaN on: a word of all ones is one. */
INLINE words is_nan(floats x) { return x != x; } // NOLINT(misc-redundant-expression)
INLINE floats maximum(floats a, floats b) { return (floats)((words)greater_of(a, b) | is_nan(a)); }
INLINE floats minimum(floats a, floats b) { return (floats)((words)lesser_of(a, b) | is_nan(a)); }

/* KILN_OP_QUANTIZE to an integer. The bounds are those of its type, less the zero point. */
INLINE words quantized(floats x, floats lowest, floats highest, words zero_point) {
  return (words)((unsigned_words)nearest(lesser_of(highest, greater_of(lowest, x))) + (unsigned_words)zero_point) &
         ~is_nan(x);
}
