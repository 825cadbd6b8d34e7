/* Applies a kiln_ending to a piece that is still in registers. It gives the very bits that its chain would. */
#pragma once

#include "cpu/simd/chain.h"

/* Row r of the piece is held[r * pitch] and on. Of its `height` rows, only the first `p.rows` exist. */
#define EACH_ENDED \
  UNROLLED for (int r = 0; r < height; r++) UNROLLED for (int v = 0, i = r * pitch; v < p.vectors; v++, i++)

INLINE floats between(floats x, const kiln_ending *ending) {
  return linked(KILN_LINK_AT_MOST, linked(KILN_LINK_AT_LEAST, x, splat(ending->lowest)), splat(ending->highest));
}

INLINE void end_piece(const kiln_ending *ending, floats *held, int pitch, int height, piece p) {
  int64_t column_bytes = p.column * (int64_t)sizeof(float), out_step = ending->out_row_bytes,
          residual_step = ending->residual_row_bytes;
  if (ending->bias) {
    EACH_ENDED held[i] += load(ending->bias + column_bytes + v * sizeof(floats));
  }
  if (ending->residual) {
    const char *residual = ending->residual + p.row * residual_step + column_bytes;
    EACH_ENDED if (r < p.rows) held[i] += load(residual + r * residual_step + v * sizeof(floats));
  }
  if (ending->kind == KILN_END_AT_LEAST) {
    EACH_ENDED held[i] = linked(KILN_LINK_AT_LEAST, held[i], splat(ending->lowest));
  } else if (ending->kind == KILN_END_BETWEEN) {
    EACH_ENDED held[i] = between(held[i], ending);
  } else if (ending->kind == KILN_END_GATED) {
    EACH_ENDED held[i] = between(held[i] * ending->slope + ending->offset, ending) * held[i];
  }
  char *out = ending->out + p.row * out_step + column_bytes;
  EACH_ENDED if (r < p.rows) store(out + r * out_step + v * sizeof(floats), held[i]);
  if (!ending->prefetches) return;
  prefetch_below(&(kiln_place){(uintptr_t)ending->out, {out_step}, sizeof(float)}, p);
  if (ending->residual) prefetch_below(&(kiln_place){(uintptr_t)ending->residual, {residual_step}, sizeof(float)}, p);
}
