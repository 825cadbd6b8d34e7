#include "cpu/window.h"

kiln_cpu_window kiln_cpu_window_at(const kiln_group *group, const int64_t *sizes) {
  kiln_array input = kiln_cpu_array(&group->accesses.at[KILN_WINDOW_INPUT], sizes);
  const kiln_window *window = &group->window;
  const kiln_cpu_window_axis idle = {.inputs = 1, .outputs = 1, .taps = 1, .stride = 1, .dilation = 1, .spread = 1};
  kiln_cpu_window_axis axes[KILN_MAX_SPATIAL] = {idle, idle, idle};
  for (int i = input.rank - 3, place = KILN_MAX_SPATIAL; i >= 0; i--) {
    kiln_cpu_window_axis axis = {input.dims[2 + i],
                                 input.strides[2 + i],
                                 kiln_size_value(group->epilogue.domain.dims[2 + i], sizes),
                                 window->taps[i],
                                 window->stride[i],
                                 window->dilation[i],
                                 window->spread[i],
                                 kiln_size_value(window->pad[i], sizes)};
    if (axis.outputs != 1 || axis.taps != 1 || kiln_cpu_tap_position(&axis, 0, 0) != 0) axes[--place] = axis;
  }
  return (kiln_cpu_window){input.dims[0], input.strides[0], input.dims[1], input.dims[1] > 1 ? input.strides[1] : 1,
                           axes[0],       axes[1],          axes[2]};
}

const kiln_cpu_sweep *kiln_cpu_window_epilogue(kiln_arena *arena, const kiln_kernel *kernel, const int64_t *sizes) {
  kiln_axes order = kiln_cpu_axes_in_order(kernel->group->epilogue.domain.rank);
  for (int i = 1; i < order.count; i++) order.at[i] = i + 1 < order.count ? i + 1 : 1;
  return kiln_cpu_sweep_create(arena, ((const kiln_cpu_kernel *)kernel)->epilogue, sizes, order, 1);
}

kiln_cpu_line kiln_cpu_line_at(const kiln_cpu_window *window, int64_t pixel, int64_t most) {
  int64_t line = pixel / window->width.outputs, x = pixel % window->width.outputs;
  int64_t plane = line / window->height.outputs;
  return (kiln_cpu_line){plane / window->depth.outputs, plane % window->depth.outputs, line % window->height.outputs, x,
                         KILN_MIN(window->width.outputs - x, most)};
}
