#include "formats/format.h"

#include <string.h>

#include "base/dtype.h"
#include "base/text.h"
#include "recipe/constraints.h"

static const kiln_layout_rule rules[] = {[KILN_IO_LINEAR] = {"chw", 0, 1, KILN_CHANNELS_FIRST},
                                         [KILN_IO_CHW2] = {"chw2", 2, 2, KILN_CHANNEL_BLOCKS},
                                         [KILN_IO_CHW4] = {"chw4", 2, 4, KILN_CHANNEL_BLOCKS},
                                         [KILN_IO_CHW16] = {"chw16", 2, 16, KILN_CHANNEL_BLOCKS},
                                         [KILN_IO_CHW32] = {"chw32", 2, 32, KILN_CHANNEL_BLOCKS},
                                         [KILN_IO_CDHW32] = {"cdhw32", 3, 32, KILN_CHANNEL_BLOCKS},
                                         [KILN_IO_HWC] = {"hwc", 2, 1, KILN_CHANNELS_LAST},
                                         [KILN_IO_HWC8] = {"hwc8", 2, 8, KILN_CHANNELS_LAST},
                                         [KILN_IO_HWC16] = {"hwc16", 2, 16, KILN_CHANNELS_LAST},
                                         [KILN_IO_DHWC] = {"dhwc", 3, 1, KILN_CHANNELS_LAST},
                                         [KILN_IO_DHWC8] = {"dhwc8", 3, 8, KILN_CHANNELS_LAST},
                                         [KILN_IO_DLA_LINEAR] = {"dla_linear", 0, 1, KILN_CHANNELS_FIRST},
                                         [KILN_IO_DLA_HWC4] = {"dla_hwc4", 2, 4, KILN_CHANNELS_LAST}};

const kiln_layout_rule *kiln_layout_rule_of(kiln_io_layout layout) {
  return (unsigned)layout < KILN_COUNT(rules) ? &rules[layout] : NULL;
}

const char *kiln_io_layout_name(kiln_io_layout layout) {
  return kiln_layout_rule_of(layout) ? rules[layout].name : NULL;
}

static bool is_ordinary_float(kiln_dtype dtype) { return kiln_is_float(dtype) && kiln_dtype_bytes(dtype) > 1; }
static bool is_index(kiln_dtype dtype) { return dtype == KILN_INT32 || dtype == KILN_INT64; }

bool kiln_format_converts(kiln_dtype model, kiln_dtype to) {
  if (is_ordinary_float(model)) return is_ordinary_float(to) || kiln_is_8_bit(to) || to == KILN_UINT8;
  return to == model || (is_index(model) && is_index(to));
}

const char *kiln_format_fault(const kiln_port_format *format) {
  const kiln_layout_rule *rule = &rules[format->layout];
  const kiln_port *model = &format->model;
  if (!kiln_format_converts(model->dtype, format->dtype))
    return is_ordinary_float(model->dtype) ? "floats convert to fp32, fp16, bf16, int8, fp8 and uint8; use one of those"
                                           : "besides floats, only int32 and int64 convert; keep its type";
  if (format->layout == KILN_IO_LINEAR) return NULL;
  if (model->rank <= rule->spatial) return "it has too few axes for that layout; use chw";
  if (model->rank == KILN_MAX_RANK) return "it has too many axes for that layout; use chw";
  int64_t channels = model->dims[model->rank - 1 - rule->spatial];
  if (rule->multiple > 1 && channels < 0)
    return "that layout pads the channels; fix their number in the model, or use hwc";
  if (format->row_bytes && model->dims[model->rank - 1] < 0)
    return "that layout pads the width; fix it in the model, or use another";
  if (format->layout != KILN_IO_DLA_HWC4) return NULL;
  if (format->side == KILN_SIDE_OUTPUT) return "that layout is for inputs; use chw16, chw32 or dla_linear";
  return channels == 1 || channels == 3 || channels == 4
             ? NULL
             : "that layout takes 1, 3 or 4 channels; use chw16, chw32 or dla_linear";
}

kiln_geometry kiln_format_geometry(const kiln_port_format *format, const int64_t *dims) {
  int rank = format->model.rank;
  kiln_geometry g = {&rules[format->layout], rank - 1 - rules[format->layout].spatial};
  for (int i = 0; i < rank; i++) g.padded[i] = dims[i];
  int64_t *channels = &g.padded[KILN_MAX(g.channel_axis, 0)], element = (int64_t)kiln_dtype_bytes(format->dtype);
  bool is_grey = format->layout == KILN_IO_DLA_HWC4 && *channels == 1;
  if (g.rule->multiple > 1 && !is_grey) *channels = kiln_round_up(*channels, g.rule->multiple);
  if (format->layout == KILN_IO_DLA_HWC4) element *= *channels;
  if (format->row_bytes) g.padded[rank - 1] = kiln_round_up(dims[rank - 1], format->row_bytes / KILN_MAX(element, 1));
  return g;
}

int kiln_packed_axes(const kiln_port_format *format, int *out_axes) {
  const kiln_layout_rule *rule = &rules[format->layout];
  int rank = 0, channel_axis = format->model.rank - 1 - rule->spatial;
  for (int i = 0; i < format->model.rank; i++)
    if (i != channel_axis || rule->order != KILN_CHANNELS_LAST) out_axes[rank++] = i;
  if (rule->order != KILN_CHANNELS_FIRST) out_axes[rank++] = channel_axis;
  return rank;
}

kiln_port kiln_packed_port(const kiln_port_format *format, const int64_t *dims) {
  kiln_geometry g = kiln_format_geometry(format, dims);
  int axes[KILN_MAX_RANK];
  kiln_port port = {format->name, KILN_PORT_TENSOR, format->dtype, kiln_packed_axes(format, axes)};
  for (int i = 0; i < port.rank; i++) {
    port.dims[i] = g.padded[axes[i]];
    port.dim_names[i] = format->model.dim_names[axes[i]];
  }
  if (g.rule->order != KILN_CHANNEL_BLOCKS) return port;
  port.dims[g.channel_axis] /= g.rule->multiple;
  port.dims[port.rank - 1] = g.rule->multiple;
  return port;
}

void kiln_unpacked_shape(const kiln_port_format *format, const int64_t *packed, int64_t *out_dims) {
  int axes[KILN_MAX_RANK], rank = kiln_packed_axes(format, axes);
  for (int i = 0; i < rank; i++)
    out_dims[axes[i]] = format->model.dims[axes[i]] < 0 ? packed[i] : format->model.dims[axes[i]];
}

const kiln_port_format *kiln_format_of(const kiln_recipe *recipe, kiln_io_side side, const char *name) {
  KILN_EACH(format, recipe->formats)
    if (format->model.dtype && format->side == side && !strcmp(format->name, name)) return format;
  return NULL;
}

const char *kiln_format_string(kiln_arena *arena, const kiln_port_format *format) {
  return kiln_sprintf(arena, "%s:%s", kiln_precision_name(format->dtype), rules[format->layout].name);
}
