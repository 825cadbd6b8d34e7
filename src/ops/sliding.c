#include "ops/sliding.h"

#include "ops/arrange.h"
#include "ops/expect.h"

int kiln_spatial_rank(kiln_value *x) {
  int rank = kiln_rank(x) - 2;
  if (rank > KILN_MAX_SPATIAL) KILN_DECLINE("the input has %d spatial axes; 1 to 3 are supported", rank);
  kiln_expect_least_rank(x, 3, "the input");
  return rank;
}

static void read_taps(const kiln_site *site, int rank, const int64_t *taps, int64_t *out_taps) {
  bool given = kiln_attribute_counts(site, "kernel_shape", rank, 1, out_taps);
  if (!taps && !given) KILN_REJECT("attribute 'kernel_shape' is missing; give one size for each spatial axis");
  for (int i = 0; taps && i < rank; i++) {
    if (taps[i] < 1 || taps[i] > KILN_MAX_SETTING)
      KILN_REJECT("the kernel is %" PRId64 " long on spatial axis %d; use 1 to %d", taps[i], i, KILN_MAX_SETTING);
    if (given && out_taps[i] != taps[i])
      KILN_REJECT("attribute 'kernel_shape' is %s, but the weights' kernel is %s",
                  kiln_dims_string(site->graph->arena, rank, out_taps),
                  kiln_dims_string(site->graph->arena, rank, taps));
    out_taps[i] = taps[i];
  }
}

kiln_sliding kiln_sliding_read(const kiln_site *site, int rank, const int64_t *taps) {
  kiln_sliding sliding = {.rank = rank, .window = kiln_window_default()};
  read_taps(site, rank, taps, sliding.window.taps);
  kiln_attribute_counts(site, "strides", rank, 1, sliding.window.stride);
  kiln_attribute_counts(site, "dilations", rank, 1, sliding.window.dilation);
  if (*kiln_attribute_string(site, "auto_pad", ""))
    sliding.auto_pad =
        kiln_attribute_choice(site, "auto_pad", KILN_CHOICES("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"));

  int64_t pads[2 * KILN_MAX_SPATIAL];
  kiln_attribute_counts(site, "pads", 2 * rank, 0, pads);
  for (int i = 0; i < rank && sliding.auto_pad == KILN_PAD_EXPLICIT; i++) {
    sliding.window.pad[i] = kiln_size_of(pads[i]);
    sliding.end_pad[i] = kiln_size_of(pads[rank + i]);
  }
  return sliding;
}

static void place_same(kiln_sliding *sliding, int axis, kiln_size length) {
  int64_t stride = sliding->window.stride[axis], span = kiln_window_span(&sliding->window, axis);
  kiln_size extent = kiln_size_ceil_div(length, kiln_size_of(stride));
  kiln_size reach = kiln_size_plus(kiln_size_times(extent, stride), span - stride);
  kiln_size total = kiln_size_max(kiln_size_sub(reach, length), kiln_size_of(0));
  kiln_size rounded = kiln_size_plus(total, sliding->auto_pad == KILN_PAD_SAME_LOWER);
  sliding->extent[axis] = extent;
  sliding->window.pad[axis] = kiln_size_div(rounded, kiln_size_of(2));
  sliding->end_pad[axis] = kiln_size_sub(total, sliding->window.pad[axis]);
}

static void place_padded(kiln_graph *graph, kiln_sliding *sliding, int axis, kiln_size length, bool ceil_mode) {
  int64_t stride = sliding->window.stride[axis], span = kiln_window_span(&sliding->window, axis);
  int64_t end_pad = sliding->end_pad[axis].constant;
  /* In ceil mode the last window may overhang the padding, as long as it starts before that padding does. */
  int64_t overhang = ceil_mode ? KILN_MIN(stride - 1, span - 1 - end_pad) : 0;
  kiln_size padded = kiln_size_plus(kiln_size_add(length, sliding->window.pad[axis]), end_pad + overhang);
  kiln_expect_at_most(graph, kiln_size_of(span), padded, "the window must be no longer than the padded input");
  sliding->extent[axis] = kiln_size_div(kiln_size_plus(padded, stride - span), kiln_size_of(stride));
}

void kiln_sliding_place(kiln_graph *graph, kiln_sliding *sliding, const kiln_size *lengths, bool ceil_mode) {
  bool same = sliding->auto_pad == KILN_PAD_SAME_UPPER || sliding->auto_pad == KILN_PAD_SAME_LOWER;
  for (int axis = 0; axis < sliding->rank; axis++) {
    if (same) place_same(sliding, axis, lengths[axis]);
    else place_padded(graph, sliding, axis, lengths[axis], ceil_mode);
  }
}

kiln_value *kiln_window_starts(kiln_graph *graph, const kiln_sliding *sliding, int axis) {
  const kiln_window *window = &sliding->window;
  return kiln_steps(graph, kiln_size_times(window->pad[axis], -1), kiln_size_of(window->stride[axis]),
                    sliding->extent[axis]);
}

kiln_value *kiln_window_offsets(kiln_graph *graph, const kiln_sliding *sliding, int axis) {
  const kiln_window *window = &sliding->window;
  return kiln_steps(graph, kiln_size_of(0), kiln_size_of(window->dilation[axis]), kiln_size_of(window->taps[axis]));
}
