/* Depthwise convolution and pooling. Lanes are channels, and a tile of pixels and vectors stays in registers. */
#pragma once

#include "cpu/simd/vector.h"

enum { SLIDE_PIXELS = 4, SLIDE_VECTORS = 4 };

/* `lanes` is below LANES only in a tile of one vector. */
INLINE void slide_tile(kiln_slide_kind kind, const kiln_slide *slide, int64_t pixel, int64_t channel, int pixels,
                       int vectors, int64_t lanes) {
  floats results[SLIDE_PIXELS][SLIDE_VECTORS];
  UNROLLED for (int p = 0; p < pixels; p++) {
    UNROLLED for (int v = 0; v < vectors; v++) results[p][v] = splat(kind == KILN_SLIDE_MAXIMUM ? -INFINITY : 0);
  }
  int64_t step = slide->pixel_step, first = pixel * step + channel;
  for (const kiln_tap *tap = slide->taps; tap < slide->taps + slide->tap_count; tap++) {
    const float *input = slide->input + (first + tap->input);
    UNROLLED for (int v = 0; v < vectors; v++) {
      floats weight = kind == KILN_SLIDE_WEIGHTED ? load(slide->weights + channel + tap->weight + v * LANES)
                                                  : splat(kind == KILN_SLIDE_SCALED ? slide->weights[tap->weight] : 1);
      UNROLLED for (int p = 0; p < pixels; p++) {
        const float *at = input + p * step + v * LANES;
        floats x = lanes < LANES ? load_first(at, lanes) : load(at);
        results[p][v] = kind == KILN_SLIDE_MAXIMUM ? maximum(x, results[p][v]) : multiply_add(x, weight, results[p][v]);
      }
    }
  }
  int64_t pitch = slide->out_pitch;
  float *out = slide->out + pixel * pitch + channel;
  UNROLLED for (int p = 0; p < pixels; p++) {
    UNROLLED for (int v = 0; v < vectors; v++) store(out + p * pitch + v * LANES, results[p][v]);
  }
}

INLINE void slide_channels(kiln_slide_kind kind, const kiln_slide *slide, int64_t pixel, int pixels, int vectors) {
  int64_t channel = 0, channels = slide->channels, width = (int64_t)vectors * LANES;
  for (; channel + width <= channels; channel += width) slide_tile(kind, slide, pixel, channel, pixels, vectors, LANES);
  for (; channel + LANES <= channels; channel += LANES) slide_tile(kind, slide, pixel, channel, pixels, 1, LANES);
  if (channel < channels) slide_tile(kind, slide, pixel, channel, pixels, 1, channels - channel);
}

INLINE void slide_pixels(kiln_slide_kind kind, const kiln_slide *slide) {
  int64_t pixel = 0;
  for (; pixel + SLIDE_PIXELS <= slide->pixels; pixel += SLIDE_PIXELS)
    slide_channels(kind, slide, pixel, SLIDE_PIXELS, 2);
  for (; pixel + 2 <= slide->pixels; pixel += 2) slide_channels(kind, slide, pixel, 2, SLIDE_VECTORS);
  if (pixel < slide->pixels) slide_channels(kind, slide, pixel, 1, SLIDE_VECTORS);
}

static void slide_window(kiln_slide_kind kind, const kiln_slide *slide) {
  switch (kind) {
  case KILN_SLIDE_WEIGHTED: slide_pixels(KILN_SLIDE_WEIGHTED, slide); break;
  case KILN_SLIDE_SCALED: slide_pixels(KILN_SLIDE_SCALED, slide); break;
  case KILN_SLIDE_SUM: slide_pixels(KILN_SLIDE_SUM, slide); break;
  case KILN_SLIDE_MAXIMUM: slide_pixels(KILN_SLIDE_MAXIMUM, slide); break;
  }
}
