/* Seeded pseudo-random numbers, the same on every platform. */
#pragma once

#include <stdint.h>

static inline uint64_t random_bits(uint64_t *state) {
  *state = *state * UINT64_C(6364136223846793005) + 1;
  return *state ^ *state >> 32;
}

/* Both ends are included. */
static inline int64_t random_between(uint64_t *state, int64_t least, int64_t most) {
  return least + (int64_t)(random_bits(state) % (uint64_t)(most - least + 1));
}
