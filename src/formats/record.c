/* A resolved format, as an engine file keeps it. The model in that file is wrapped already. */
#include <math.h>
#include <string.h>

#include "formats/format.h"
#include "model/edit.h"

enum { FORMAT_NAME = 1, FORMAT_INNER, FORMAT_NUMBERS, FORMAT_DIMS, FORMAT_DIM_NAME, FORMAT_FLOATS };
enum { SIDE, DTYPE, LAYOUT, ROW_BYTES, MODEL_DTYPE, NORMALIZED_AXIS, NUMBER_COUNT };

void kiln_format_encode(kiln_encoder *out, int number, const kiln_port_format *format) {
  const kiln_normalization *n = &format->normalization;
  const int64_t numbers[NUMBER_COUNT] = {format->side,      format->dtype,       format->layout,
                                         format->row_bytes, format->model.dtype, n->count > 1 ? n->axis : 0};
  size_t start = kiln_encode_begin(out, number);
  kiln_encode_string(out, FORMAT_NAME, format->name);
  kiln_encode_string(out, FORMAT_INNER, format->inner);
  for (int i = 0; i < NUMBER_COUNT; i++) kiln_encode_integer(out, FORMAT_NUMBERS, numbers[i]);
  for (int i = 0; i < format->model.rank; i++) {
    kiln_encode_integer(out, FORMAT_DIMS, format->model.dims[i]);
    kiln_encode_string(out, FORMAT_DIM_NAME, format->model.dim_names[i]);
  }
  kiln_encode_float(out, FORMAT_FLOATS, format->scale);
  for (int i = 0; i < n->count; i++) {
    kiln_encode_float(out, FORMAT_FLOATS, n->scale[i]);
    kiln_encode_float(out, FORMAT_FLOATS, n->offset[i]);
  }
  kiln_encode_end(out, start);
}

static void require(bool holds) {
  if (!holds) kiln_raise(KILN_INVALID_MODEL, "the engine file is damaged: an IO format is invalid; build it again");
}

static int read_integers(kiln_message message, int number, int most, int64_t *out) {
  kiln_numbers numbers = {message, number, KILN_WIRE_VARINT};
  int count = 0;
  for (uint64_t bits; kiln_numbers_next(&numbers, &bits); count++) {
    require(count < most && (int64_t)bits >= -1 && (int64_t)bits <= INT32_MAX);
    out[count] = (int64_t)bits;
  }
  return count;
}

static void read_floats(kiln_message message, kiln_port_format *format) {
  kiln_normalization *n = &format->normalization;
  kiln_numbers numbers = {message, FORMAT_FLOATS, KILN_WIRE_FIXED32};
  int count = 0;
  for (uint64_t bits; kiln_numbers_next(&numbers, &bits); count++) {
    require(count <= 2 * KILN_MOST_IMAGE_CHANNELS);
    float *value = !count ? &format->scale : count % 2 ? &n->scale[count / 2] : &n->offset[count / 2 - 1];
    memcpy(value, &bits, sizeof *value);
    require(isfinite(*value));
  }
  n->count = count / 2;
}

void kiln_format_decode(kiln_options *options, kiln_message message) {
  kiln_arena *arena = options->arena;
  int64_t numbers[NUMBER_COUNT] = {0};
  require(read_integers(message, FORMAT_NUMBERS, NUMBER_COUNT, numbers) == NUMBER_COUNT);
  kiln_port_format format = {(kiln_io_side)numbers[SIDE],
                             kiln_message_string(arena, message, FORMAT_NAME),
                             (kiln_dtype)numbers[DTYPE],
                             (kiln_io_layout)numbers[LAYOUT],
                             .normalization.axis = (int)numbers[NORMALIZED_AXIS],
                             .model.dtype = (kiln_dtype)numbers[MODEL_DTYPE],
                             .row_bytes = (int)numbers[ROW_BYTES],
                             .inner = kiln_message_string(arena, message, FORMAT_INNER)};
  format.model.rank = read_integers(message, FORMAT_DIMS, KILN_MAX_RANK, format.model.dims);
  read_floats(message, &format);
  int named = 0;
  for (kiln_field field; kiln_message_next(&message, &field);)
    if (field.number == FORMAT_DIM_NAME && named < format.model.rank)
      format.model.dim_names[named++] = kiln_field_string(arena, &field);
  require(named == format.model.rank && (unsigned)format.side <= KILN_SIDE_OUTPUT && kiln_dtype_name(format.dtype) &&
          kiln_dtype_name(format.model.dtype) && kiln_layout_rule_of(format.layout) && format.normalization.axis >= 0 &&
          (format.row_bytes > 0) == (format.layout == KILN_IO_DLA_LINEAR || format.layout == KILN_IO_DLA_HWC4));
  require(!kiln_format_fault(&format) && format.row_bytes >= 0 && format.row_bytes % 32 == 0);
  kiln_recipe_add_format(arena, &options->recipe, &format);
}

static bool is_packed_as(const kiln_port *port, const kiln_port_format *format) {
  kiln_port packed = kiln_packed_port(format, format->model.dims);
  return port->kind == KILN_PORT_TENSOR && port->dtype == packed.dtype && port->rank == packed.rank &&
         !memcmp(port->dims, packed.dims, (size_t)packed.rank * sizeof *packed.dims);
}

/* A model may list one output twice. */
static bool is_at_a_port(const kiln_source_graph *graph, const kiln_port_format *format) {
  bool found = false, fits = true;
  KILN_EACH(port, graph->inputs)
    if (!strcmp(port->name, format->name))
      found = true, fits &= format->side == KILN_SIDE_INPUT && is_packed_as(port, format);
  KILN_EACH(port, graph->outputs)
    if (!strcmp(port->name, format->name))
      found = true, fits &= format->side == KILN_SIDE_OUTPUT && is_packed_as(port, format);
  return found && fits;
}

void kiln_formats_check_stored(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe) {
  if (!recipe->formats.count) return;
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_table computed = {.arena = scratch}, taken = {.arena = scratch};
  KILN_EACH(node, model->graph.nodes)
    KILN_EACH(output, node->outputs)
      if (**output) kiln_names_add(&computed, *output);
  KILN_EACH(format, recipe->formats) {
    bool fits = is_at_a_port(&model->graph, format) && !kiln_names_have(&taken, format->name);
    kiln_names_add(&taken, format->name);
    if (!fits || !kiln_names_have(&computed, format->inner) || kiln_names_have(&taken, format->inner))
      kiln_raise(KILN_INVALID_MODEL,
                 "the engine file is damaged: the IO format of '%s' does not fit its model; build it again",
                 format->name);
    kiln_names_add(&taken, format->inner);
  }
  kiln_arena_destroy(scratch);
}
