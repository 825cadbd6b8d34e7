/* The geometry of a convolution or a pool at one shape. */
#pragma once

#include "cpu/expression.h"

enum { KILN_WINDOW_INPUT, KILN_WINDOW_WEIGHTS }; /* accesses */

typedef struct {
  int64_t inputs, pitch; /* the input's length and stride along the axis */
  int64_t outputs, taps, stride, dilation, spread, pad;
} kiln_cpu_window_axis;

/* There are always three axes. Those that do nothing come first, so the last, along which a line of pixels runs, does
 * something if any does. */
typedef struct {
  int64_t images, image_pitch, channels, channel_pitch;
  kiln_cpu_window_axis depth, height, width;
} kiln_cpu_window;

kiln_cpu_window kiln_cpu_window_at(const kiln_group *group, const int64_t *sizes);

/* The epilogue, with pixels as its rows and channels as its columns. */
const kiln_cpu_sweep *kiln_cpu_window_epilogue(kiln_arena *arena, const kiln_kernel *kernel, const int64_t *sizes);

/* The position in the input that a tap of an output reads, or a negative number if it reads nothing. */
static inline int64_t kiln_cpu_tap_position(const kiln_cpu_window_axis *axis, int64_t output, int64_t tap) {
  int64_t position = output * axis->stride + tap * axis->dilation - axis->pad;
  if (axis->spread > 1) position = position % axis->spread ? -1 : position / axis->spread;
  return position < axis->inputs ? position : -1;
}

/* Successive output pixels along the last axis. */
typedef struct {
  int64_t image, z, y, x, length;
} kiln_cpu_line;

/* The longest such run from pixel number `pixel` on, of at most `most`. */
kiln_cpu_line kiln_cpu_line_at(const kiln_cpu_window *window, int64_t pixel, int64_t most);

/* The taps along the first two axes are numbered together. Returns whether that tap of the line reads the input, and
 * if so the offset of the line that it reads. */
static inline bool kiln_cpu_line_source(const kiln_cpu_window *window, const kiln_cpu_line *line, int64_t tap,
                                        int64_t *out_offset) {
  int64_t z = kiln_cpu_tap_position(&window->depth, line->z, tap / window->height.taps);
  int64_t y = kiln_cpu_tap_position(&window->height, line->y, tap % window->height.taps);
  *out_offset = line->image * window->image_pitch + z * window->depth.pitch + y * window->height.pitch;
  return z >= 0 && y >= 0;
}
