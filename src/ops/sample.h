/* Reads a tensor between its elements. Interpolation is separable, so each axis has its own taps. */
#pragma once

#include "graph/build.h"

enum { KILN_MAX_TAPS = 4 };

/* The elements that contribute along one axis. Indices and weights broadcast as in kiln_take_axes. */
typedef struct {
  int count;
  kiln_value *index[KILN_MAX_TAPS];  /* whole numbers of any type; those outside the axis are clamped */
  kiln_value *weight[KILN_MAX_TAPS]; /* NULL for a single tap */
} kiln_taps;

kiln_taps kiln_taps_single(kiln_value *index);
/* `position` holds floats, and element i lies at i. */
kiln_taps kiln_taps_linear(kiln_value *position);
kiln_taps kiln_taps_cubic(kiln_value *position, double coefficient);
/* Takes the weight from taps outside the axis, so that it reads as if surrounded by zeros. */
void kiln_taps_drop_outside(kiln_taps *taps, kiln_size length);

/* Keys' cubic convolution kernel, at a distance that is not negative. */
kiln_value *kiln_cubic_kernel(kiln_value *distance, double coefficient);

/* Combines the weighted taps with ADD, or with MAX. There is one kiln_taps for each of `axes`, in their order. Every
 * combination of taps is one read of `x`. With weights, 16-bit floats give float32. */
kiln_value *kiln_sample(kiln_value *x, kiln_axis_set axes, const kiln_taps *taps, kiln_op combine);
