/* Weights of 4 bits or fewer, with a scale for each block of a product's depth. In the graph they are an ordinary float
 * constant. A tactic that recognises its recipe keeps them packed, and expands them as it multiplies. */
#pragma once

#include "graph/graph.h"

/* A block is a whole number of such runs. */
enum { KILN_BLOCK_RUN = 16 };

typedef struct {
  int64_t depth, columns, length, count; /* `count` blocks of `length`; the last may be cut short */
  bool shifted;                          /* The zero points differ. Otherwise all are `zero_point`. */
  float zero_point;
  int depth_axis;                           /* of the next three */
  const kiln_value *steps, *scales, *zeros; /* for kiln_blocks_evaluate */
} kiln_blocks;

/* `weights` is the second factor of a MATMUL, or NULL. */
bool kiln_match_blocks(const kiln_value *weights, kiln_blocks *out);

/* Weight [k, n] is (steps[n * depth + k] - zeros[b]) * scales[b], for b = n * count + k / length. */
typedef struct {
  const uint8_t *steps; /* from 0 to 15 */
  const float *scales, *zeros;
} kiln_block_numbers;

kiln_block_numbers kiln_blocks_evaluate(kiln_arena *arena, const kiln_blocks *blocks);
