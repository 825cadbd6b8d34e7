/* Packs and unpacks tensors on the host, with the arithmetic of the nodes in wrap.c. */
#include <math.h>
#include <string.h>

#include "base/compare.h"
#include "engine/engine.h"
#include "formats/format.h"
#include "graph/reference.h"

enum { PIECE = 1024 };

static kiln_status find_format(const kiln_engine *engine, kiln_io_side side, int index, kiln_port_format *out) {
  if ((unsigned)side > KILN_SIDE_OUTPUT)
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no side %d; use a kiln_io_side", (int)side);
  bool is_input = side == KILN_SIDE_INPUT;
  kiln_tensor type;
  kiln_status status = (is_input ? kiln_engine_input : kiln_engine_output)(engine, index, &type);
  if (status) return status;
  const char *name = (is_input ? kiln_engine_input_name : kiln_engine_output_name)(engine, index);
  const kiln_port_format *format = kiln_format_of(&engine->options->recipe, side, name);
  *out = format ? *format : (kiln_port_format){side, name, type.dtype, .model = {.dtype = type.dtype, .rank = -1}};
  return KILN_OK;
}

kiln_status kiln_engine_io_format(const kiln_engine *engine, kiln_io_side side, int index, kiln_io_layout *out_layout,
                                  float *out_scale, kiln_tensor *out_model_type) {
  if (!engine) return kiln_null_argument(__func__);
  kiln_port_format format;
  kiln_status status = find_format(engine, side, index, &format);
  if (status) return status;
  if (out_layout) *out_layout = format.layout;
  if (out_scale) *out_scale = format.scale;
  if (!out_model_type) return KILN_OK;
  *out_model_type = (side == KILN_SIDE_INPUT ? engine->input_types : engine->output_types)[index];
  const kiln_port_format *kept = kiln_format_of(&engine->options->recipe, side, format.name);
  if (kept)
    *out_model_type = (kiln_tensor){kept->model.dtype, out_model_type->memory, kept->model.rank, kept->model.dims};
  return KILN_OK;
}

/* ---- Values. Both arrays are dense, and in the model's order. */

static double to_step(const kiln_port_format *format, float value, int channel) {
  const kiln_normalization *n = &format->normalization;
  float steps = n->count ? (value - n->offset[channel]) / n->scale[channel]
                         : value / (kiln_format_is_scaled(format) ? format->scale : 1);
  double low = kiln_scalar_cast(kiln_dtype_lowest(format->dtype), format->dtype, KILN_FLOAT64).f;
  double high = kiln_scalar_cast(kiln_dtype_highest(format->dtype), format->dtype, KILN_FLOAT64).f;
  double clamped = steps < low ? low : steps > high ? high : steps;
  return kiln_is_float(format->dtype) ? clamped : rint(clamped);
}

static double from_step(const kiln_port_format *format, float step, int channel) {
  const kiln_normalization *n = &format->normalization;
  return n->count ? step * n->scale[channel] + n->offset[channel]
                  : step * (kiln_format_is_scaled(format) ? format->scale : 1);
}

static void convert(const kiln_port_format *format, const kiln_array *to, const kiln_array *from, bool packs) {
  int64_t total = kiln_array_count(from);
  if (kiln_dtype_bytes(format->dtype) > 1 || format->dtype == format->model.dtype) {
    kiln_cast_elements(to->data, to->dtype, 1, from->data, from->dtype, 1, total);
    return;
  }
  int channels = KILN_MAX(format->normalization.count, 1);
  int64_t inner = 1;
  for (int i = format->normalization.axis + 1; channels > 1 && i < from->rank; i++) inner *= from->dims[i];
  for (int64_t first = 0; first < total; first += PIECE) {
    double values[PIECE];
    int64_t count = KILN_MIN(total - first, PIECE);
    kiln_cast_elements(values, KILN_FLOAT64, 1, (char *)from->data + (size_t)first * kiln_dtype_bytes(from->dtype),
                       from->dtype, 1, count);
    for (int i = 0; i < count; i++)
      values[i] = (packs ? to_step : from_step)(format, (float)values[i], (int)((first + i) / inner % channels));
    kiln_cast_elements((char *)to->data + (size_t)first * kiln_dtype_bytes(to->dtype), to->dtype, 1, values,
                       KILN_FLOAT64, 1, count);
  }
}

/* ---- Layouts */

static void rearrange(const kiln_port_format *format, const kiln_array *plain, const kiln_array *packed, bool packs) {
  kiln_geometry g = kiln_format_geometry(format, plain->dims);
  int axes[KILN_MAX_RANK];
  kiln_array inside = *plain, block = *plain;
  for (int i = 0, rank = kiln_packed_axes(format, axes); i < rank; i++) inside.strides[axes[i]] = packed->strides[i];
  bool blocked = g.rule->order == KILN_CHANNEL_BLOCKS;
  int64_t channels = blocked ? plain->dims[g.channel_axis] : 1, bytes = (int64_t)kiln_dtype_bytes(format->dtype);
  inside.data = packed->data;
  for (int64_t first = 0; first < channels; first += g.rule->multiple) {
    if (blocked) {
      inside.dims[g.channel_axis] = block.dims[g.channel_axis] = KILN_MIN(channels - first, g.rule->multiple);
      inside.data = (char *)packed->data + first / g.rule->multiple * packed->strides[g.channel_axis] * bytes;
      block.data = (char *)plain->data + first * plain->strides[g.channel_axis] * bytes;
    }
    kiln_array_copy(packs ? &inside : &block, packs ? &block : &inside);
  }
}

/* ---- The public functions */

typedef struct {
  kiln_port_format format;
  bool packs;
  const kiln_tensor *from;
  kiln_tensor *to;
  int64_t *shape;
} job;

static void check_shape(kiln_arena *arena, const job *j, const kiln_port *port) {
  const kiln_tensor *from = j->from;
  bool fits = from->rank == port->rank;
  double count = 1;
  for (int i = 0; fits && i < port->rank; i++) {
    fits = from->shape[i] >= 0 && (port->dims[i] < 0 || port->dims[i] == from->shape[i]);
    count *= (double)KILN_MAX(from->shape[i], 1);
  }
  if (!fits || count > 0x1p48)
    kiln_raise(KILN_INVALID_ARGUMENT, "%s '%s' is %s %s, but was given %s; give it that shape",
               kiln_side_name(j->format.side), j->format.name, kiln_dims_string(arena, port->rank, port->dims),
               j->packs ? "in the model" : "when it is packed", kiln_dims_string(arena, from->rank, from->shape));
}

static void move_data(kiln_arena *scratch, const job *j, kiln_array plain, kiln_array packed) {
  if (j->from->memory != KILN_MEMORY_HOST || j->to->memory != KILN_MEMORY_HOST)
    kiln_raise(KILN_INVALID_ARGUMENT, "'%s' is packed and unpacked on the host; copy it there first", j->format.name);
  size_t bytes = kiln_dtype_bytes(packed.dtype);
  if (j->packs) memset(packed.data, 0, (size_t)kiln_array_count(&packed) * bytes);
  if (!kiln_array_count(&plain)) return;
  kiln_array codes = plain;
  bool converts = plain.dtype != packed.dtype;
  codes.dtype = packed.dtype;
  if (converts) codes.data = kiln_allocate(scratch, (size_t)kiln_array_count(&plain), bytes);
  if (converts && j->packs) convert(&j->format, &codes, &plain, true);
  rearrange(&j->format, &codes, &packed, j->packs);
  if (converts && !j->packs) convert(&j->format, &plain, &codes, false);
}

static void run(kiln_arena *scratch, void *user) {
  job *j = user;
  kiln_port_format *format = &j->format;
  const kiln_tensor *from = j->from;
  if (from->rank < 0 || from->rank > KILN_MAX_RANK || (from->rank && !from->shape))
    kiln_raise(KILN_INVALID_ARGUMENT, "'%s' was given rank %d; give a shape of 0 to %d axes", format->name, from->rank,
               KILN_MAX_RANK);
  if (format->model.rank < 0) { /* It has no format, so it is only copied. */
    format->model.rank = from->rank;
    for (int i = 0; i < from->rank; i++) format->model.dims[i] = -1;
    if (!format->dtype) format->dtype = format->model.dtype = from->dtype;
  }
  if (!kiln_dtype_name(from->dtype) ||
      (from->dtype != format->dtype && (!j->packs || from->dtype != format->model.dtype)))
    kiln_raise(KILN_INVALID_ARGUMENT, "%s '%s' is %s %s, but was given %s; convert it", kiln_side_name(format->side),
               format->name, kiln_dtype_name(j->packs ? format->model.dtype : format->dtype),
               j->packs ? "in the model" : "when it is packed",
               kiln_dtype_name(from->dtype) ? kiln_dtype_name(from->dtype) : "an unknown type");
  kiln_port plain = format->model, packed = kiln_packed_port(format, plain.dims);
  check_shape(scratch, j, j->packs ? &plain : &packed);
  if (!j->packs) kiln_unpacked_shape(format, from->shape, plain.dims);
  else if (from->rank) memcpy(plain.dims, from->shape, (size_t)from->rank * sizeof *from->shape);
  if (j->packs) plain.dtype = from->dtype;
  packed = kiln_packed_port(format, plain.dims);

  if (from->data && j->to->data)
    move_data(scratch, j, kiln_array_dense(plain.dtype, plain.rank, plain.dims, (j->packs ? from : j->to)->data),
              kiln_array_dense(packed.dtype, packed.rank, packed.dims, (j->packs ? j->to : from)->data));
  const kiln_port *result = j->packs ? &packed : &plain;
  memcpy(j->shape, result->dims, (size_t)result->rank * sizeof *j->shape);
  *j->to = (kiln_tensor){result->dtype, j->to->memory, result->rank, j->shape, j->to->data};
}

static kiln_status start(const kiln_engine *engine, kiln_io_side side, int index, job j) {
  kiln_status status = find_format(engine, side, index, &j.format);
  return status ? status : kiln_call_with_scratch(run, &j);
}

kiln_status kiln_engine_pack(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *from,
                             kiln_tensor *to, int64_t *out_shape) {
  if (!engine || !from || !to || !out_shape) return kiln_null_argument(__func__);
  return start(engine, side, index, (job){.packs = true, from, to, out_shape});
}

kiln_status kiln_engine_unpack(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *from,
                               kiln_tensor *to, int64_t *out_shape) {
  if (!engine || !from || !to || !out_shape) return kiln_null_argument(__func__);
  return start(engine, side, index, (job){.packs = false, from, to, out_shape});
}
