/* Depthwise convolution and pooling. Lanes are channels, and a tile of pixels stays in registers. Where the taps along
 * a line are neighbours, each input is loaded once for all the pixels that use it. */
#pragma once

#include "cpu/simd/ending.h"

/* With seven weights and an input, they fill 16 registers. */
enum { SLIDE_PIXELS = 7 };

/* What is constant in a copy of the loop. `stride` matters only if `across` exceeds 1. */
typedef struct {
  kiln_slide_kind kind;
  kiln_dtype dtype;
  int pixels, across, stride;
  bool grouped;
} slide_shape;

INLINE floats slide_input(slide_shape s, const char *at, int64_t lanes) {
  if (s.dtype == KILN_FLOAT32) return lanes < LANES ? load_first(at, lanes) : load(at);
  return __builtin_convertvector(load_bytes(at, lanes, s.dtype == KILN_INT8), floats);
}

INLINE floats slide_tap(slide_shape s, floats result, floats x, floats weight) {
  if (s.kind == KILN_SLIDE_MAXIMUM) return s.dtype == KILN_FLOAT32 ? maximum(x, result) : greater_of(x, result);
  return s.kind == KILN_SLIDE_SUM ? result + x : accumulate(result, x, weight);
}

INLINE void slide_tile(slide_shape s, const kiln_slide *slide, int64_t pixel, int64_t channel, int64_t lanes) {
  float lowest = s.dtype == KILN_INT8 ? INT8_MIN : s.dtype == KILN_UINT8 ? 0 : -INFINITY;
  floats results[SLIDE_PIXELS], weights[SLIDE_PIXELS] = {0};
  UNROLLED for (int p = 0; p < s.pixels; p++) results[p] = splat(s.kind == KILN_SLIDE_MAXIMUM ? lowest : 0);
  int64_t bytes = s.dtype == KILN_FLOAT32 ? sizeof(float) : 1, step = s.across > 1 ? 1 : slide->stride;
  int64_t distance = step * slide->pitch * bytes, stride = s.across > 1 ? s.stride : 1;
  uint64_t length = (uint64_t)slide->length;
  for (const kiln_tap *tap = slide->taps; tap < slide->taps + slide->tap_count; tap++) {
    if (s.kind == KILN_SLIDE_SCALED) weights[0] = splat(slide->weights[tap->weight]);
    UNROLLED for (int t = 0; t < s.across; t++) {
      if (s.kind == KILN_SLIDE_WEIGHTED)
        weights[t] = load(slide->weights + tap->weight + t * slide->weight_pitch + channel);
    }
    words members = (lane_numbers() & -slide->group) + tap->member;
    int64_t x = tap->x + pixel * slide->stride, offset = (tap->line + x * slide->pitch + channel) * bytes;
    UNROLLED for (int i = 0; i < (s.pixels - 1) * stride + s.across; i++, x += step, offset += distance) {
      if (__builtin_expect((uint64_t)x >= length, 0)) continue;
      floats input = slide_input(s, slide->input + offset, lanes);
      if (s.grouped) input = permute(input, members);
      UNROLLED for (int p = 0; p < s.pixels; p++) {
        int64_t t = i - p * stride;
        if (t >= 0 && t < s.across) results[p] = slide_tap(s, results[p], input, weights[t]);
      }
    }
  }
  if (s.across > 1 && s.dtype == KILN_FLOAT32 && slide->ending) {
    end_piece(slide->ending, results, 1, s.pixels,
              (piece){slide->ending_row + pixel, KILN_MIN(s.pixels, slide->pixels - pixel), channel, LANES, 1});
    return;
  }
  float *out = slide->out + pixel * slide->out_pitch + channel;
  UNROLLED for (int p = 0; p < s.pixels; p++, out += slide->out_pitch) {
    if (p < slide->pixels - pixel) store(out, s.dtype == KILN_FLOAT32 ? results[p] : (floats)nearest(results[p]));
  }
}

/* Where it can, the last vector of channels overlaps the one before it, in place of a tail. */
INLINE void slide_tiles(slide_shape s, const kiln_slide *given) {
  kiln_slide slide = *given;
  for (int64_t pixel = 0; pixel < slide.pixels; pixel += s.pixels) {
    if (s.across == 1 && slide.channels < LANES) slide_tile(s, &slide, pixel, 0, slide.channels);
    else
      for (int64_t channel = 0; channel < slide.channels; channel += LANES)
        slide_tile(s, &slide, pixel, KILN_MIN(channel, slide.channels - LANES), LANES);
  }
}

INLINE void slide_taps(kiln_slide_kind kind, kiln_dtype dtype, const kiln_slide *slide) {
  if (slide->pixels == 1) slide_tiles((slide_shape){kind, dtype, 1, 1}, slide);
  else slide_tiles((slide_shape){kind, dtype, SLIDE_PIXELS, 1}, slide);
}

INLINE void slide_across(kiln_dtype dtype, int across, bool grouped, const kiln_slide *slide) {
  if (slide->stride == 1)
    slide_tiles((slide_shape){KILN_SLIDE_WEIGHTED, dtype, SLIDE_PIXELS, across, 1, grouped}, slide);
  else slide_tiles((slide_shape){KILN_SLIDE_WEIGHTED, dtype, SLIDE_PIXELS, across, 2, grouped}, slide);
}

INLINE void slide_over(kiln_dtype dtype, const kiln_slide *slide) {
  if (slide->group > 1 && slide->across == 3) slide_across(dtype, 3, true, slide);
  else if (slide->group > 1)
    slide_tiles((slide_shape){KILN_SLIDE_WEIGHTED, dtype, SLIDE_PIXELS, 1, .grouped = true}, slide);
  else if (slide->across == 3) slide_across(dtype, 3, false, slide);
  else if (slide->across == 5) slide_across(dtype, 5, false, slide);
  else if (slide->across == 7) slide_across(dtype, 7, false, slide);
  else if (slide->kind == KILN_SLIDE_WEIGHTED) slide_taps(KILN_SLIDE_WEIGHTED, dtype, slide);
  else if (slide->kind == KILN_SLIDE_SCALED) slide_tiles((slide_shape){KILN_SLIDE_SCALED, dtype, 1, 1}, slide);
  else if (slide->kind == KILN_SLIDE_SUM && dtype == KILN_FLOAT32) slide_taps(KILN_SLIDE_SUM, dtype, slide);
  else slide_taps(KILN_SLIDE_MAXIMUM, dtype, slide);
}

static void slide_window(const kiln_slide *slide) {
  if (slide->dtype == KILN_FLOAT32) slide_over(KILN_FLOAT32, slide);
  else if (slide->dtype == KILN_INT8) slide_over(KILN_INT8, slide);
  else slide_over(KILN_UINT8, slide);
}
