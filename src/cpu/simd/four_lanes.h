/* What NEON and the portable loops share. */
#pragma once

#include "cpu/simd/vector.h"

INLINE floats load_first(const void *from, int64_t count) {
  const loose_word *at = from;
  return (floats)(words){at[0], count > 1 ? at[1] : 0, count > 2 ? at[2] : 0, count > 3 ? at[3] : 0};
}

INLINE void store_first(void *to, floats x, int64_t count) {
  for (int i = 0; i < LANES; i++)
    if (i < count) ((loose_word *)to)[i] = ((words)x)[i];
}

enum { SQUARE = 4 };

INLINE void transpose_square(loose_word *to, int64_t to_pitch, const loose_word *from, int64_t pitch) {
  for (int i = 0; i < SQUARE; i++)
    store(to + i * to_pitch, (floats)(words){from[i], from[pitch + i], from[2 * pitch + i], from[3 * pitch + i]});
}
