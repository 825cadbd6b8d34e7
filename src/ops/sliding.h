/* The sliding windows of convolution and pooling, from the attributes that they share. */
#pragma once

#include "ops/operator.h"

typedef enum { KILN_PAD_EXPLICIT, KILN_PAD_SAME_UPPER, KILN_PAD_SAME_LOWER, KILN_PAD_VALID } kiln_auto_pad;

typedef struct {
  int rank; /* the number of spatial axes */
  kiln_window window;
  kiln_auto_pad auto_pad;
  kiln_size end_pad[KILN_MAX_SPATIAL];
  kiln_size extent[KILN_MAX_SPATIAL]; /* the number of windows; set by kiln_sliding_place */
} kiln_sliding;

/* The number of axes after batch and channels, which is checked to be 1 to 3. */
int kiln_spatial_rank(kiln_value *x);

/* Reads strides, dilations, pads and auto_pad. `taps` may be NULL if kernel_shape gives them. */
kiln_sliding kiln_sliding_read(const kiln_site *site, int rank, const int64_t *taps);
/* Lays the windows over spatial axes of these lengths, which settles automatic padding too. */
void kiln_sliding_place(kiln_graph *graph, kiln_sliding *sliding, const kiln_size *lengths, bool ceil_mode);

/* How far a window reaches, from its first tap to its last. */
static inline int64_t kiln_window_span(const kiln_window *window, int axis) {
  return (window->taps[axis] - 1) * window->dilation[axis] + 1;
}

/* Where each window starts along a spatial axis: a vector that is negative within the padding. */
kiln_value *kiln_window_starts(kiln_graph *graph, const kiln_sliding *sliding, int axis);
/* How far each tap is from the window's start. */
kiln_value *kiln_window_offsets(kiln_graph *graph, const kiln_sliding *sliding, int axis);

/* The window of a Conv, from the attributes of `site`. */
kiln_sliding kiln_place_kernel(kiln_site *site, kiln_value *x, kiln_value *weights);
/* Adds one number for each channel; `bias` may be NULL. */
kiln_value *kiln_add_channel_bias(kiln_value *x, kiln_value *bias);
