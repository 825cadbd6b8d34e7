/* Matches the caller's formats with the model's ports, and checks that they suit them. */
#include <math.h>

#include "base/text.h"
#include "formats/format.h"
#include "graph/reference.h"
#include "quantize/quantize.h"
#include "recipe/constraints.h"

enum { DLA_ROW_BYTES = 64, XAVIER_IMAGE_ROW_BYTES = 32 };

typedef struct {
  kiln_arena *arena;
  const kiln_source_graph *graph;
  kiln_survey survey;
  const kiln_recipe *recipe;
} resolver;

static bool only_normalizes(const kiln_port_format *setting) {
  return setting->normalization.count && !setting->model.dtype;
}

static int port_count(const resolver *r, kiln_io_side side) {
  return side == KILN_SIDE_INPUT ? r->graph->inputs.count : r->graph->outputs.count;
}

static const kiln_port *port_at(const resolver *r, kiln_io_side side, int index) {
  return side == KILN_SIDE_INPUT ? &r->graph->inputs.at[index] : &r->graph->outputs.at[index];
}

static int unnamed_count(const resolver *r, kiln_io_side side) {
  int count = 0;
  KILN_EACH(setting, r->recipe->formats) count += setting->side == side && !setting->name;
  return count;
}

static void check_setting(const resolver *r, const kiln_port_format *setting) {
  const char *side = kiln_side_name(setting->side);
  int count = port_count(r, setting->side), unnamed = unnamed_count(r, setting->side);
  kiln_text names = {.arena = r->arena};
  for (int i = 0; i < count; i++) {
    const char *name = port_at(r, setting->side, i)->name;
    if (setting->name ? kiln_matches_wildcards(setting->name, name) : unnamed == 1 || unnamed == count) return;
    kiln_print(&names, "%s'%s'", i ? ", " : "", name);
  }
  if (setting->name)
    kiln_raise(KILN_INVALID_ARGUMENT, "the format for '%s' matches no %s; the model has %s", setting->name, side,
               count ? kiln_text_string(&names) : "none");
  kiln_raise(KILN_INVALID_ARGUMENT,
             "there are %d formats for the model's %d %s%s (%s); give one for all, or one for each", unnamed, count,
             side, count == 1 ? "" : "s", kiln_text_string(&names));
}

/* A setting of its own beats one for several ports, and otherwise the later wins. */
static const kiln_port_format *setting_for(const resolver *r, kiln_io_side side, int index, bool normalization,
                                           bool *out_own) {
  const char *name = port_at(r, side, index)->name;
  const kiln_port_format *best = NULL;
  int place = 0;
  *out_own = false;
  KILN_EACH(setting, r->recipe->formats) {
    if (setting->side != side || only_normalizes(setting) != normalization) continue;
    bool in_order = !setting->name && unnamed_count(r, side) == port_count(r, side);
    bool own = setting->name ? !strcmp(setting->name, name) : in_order && place++ == index;
    bool shared = setting->name ? !setting->model.dtype && kiln_matches_wildcards(setting->name, name) : !in_order;
    if (own || (shared && !*out_own)) best = setting, *out_own = own;
  }
  return best;
}

/* ---- Checking */

#define REFUSE(r, format, problem, ...)                                                                       \
  kiln_raise(KILN_INVALID_ARGUMENT, "%s '%s' (%s %s) cannot be %s: " problem, kiln_side_name((format)->side), \
             (format)->name, kiln_dtype_name((format)->model.dtype),                                          \
             kiln_dims_string((r)->arena, (format)->model.rank, (format)->model.dims),                        \
             kiln_format_string((r)->arena, format), __VA_ARGS__)

/* ---- Scales */

static double scalar_of(const resolver *r, const char *name) {
  const kiln_value *value = kiln_survey_value(&r->survey, name);
  if (value->tier != KILN_AT_BUILD || !kiln_size_is(kiln_shape_count(&value->shape), 1)) return NAN;
  double number;
  kiln_cast_elements(&number, KILN_FLOAT64, 1, kiln_constant_evaluate(r->arena, value).data, value->dtype, 1, 1);
  return number;
}

/* The greatest magnitude that a quantizer or dequantizer of the model can hold, or NaN. */
static double range_of_codes(const resolver *r, const kiln_node *node, const char *codes) {
  kiln_dtype dtype = kiln_survey_value(&r->survey, codes)->dtype;
  double zero = node->inputs.count > 2 && *node->inputs.at[2] ? scalar_of(r, node->inputs.at[2]) : 0;
  double high = kiln_scalar_cast(kiln_dtype_highest(dtype), dtype, KILN_FLOAT64).f;
  double low = kiln_scalar_cast(kiln_dtype_lowest(dtype), dtype, KILN_FLOAT64).f;
  return scalar_of(r, node->inputs.at[1]) * fmax(high - zero, zero - low - 1);
}

static double range_in_model(const resolver *r, const char *tensor) {
  KILN_EACH(node, r->graph->nodes) {
    if (!strcmp(node->op_type, "QuantizeLinear") && !strcmp(node->inputs.at[0], tensor))
      return range_of_codes(r, node, node->outputs.at[0]);
    if (!strcmp(node->op_type, "DequantizeLinear") && !strcmp(node->outputs.at[0], tensor))
      return range_of_codes(r, node, node->inputs.at[0]);
  }
  return NAN;
}

static float find_scale(const resolver *r, const kiln_port_format *format) {
  double range = range_in_model(r, format->name);
  if (!(range > 0)) range = (double)kiln_recipe_scale(r->recipe, format->name) * INT8_MAX;
  if (!(range > 0))
    REFUSE(r, format, "it has no %s; calibrate the model (--samples=DIR), or give a cache (--calib=FILE)", "scale");
  return (float)kiln_scale_for(range, format->dtype, KILN_FLOAT32);
}

/* Per channel: before the height and the width, or else last, where a model from TensorFlow has them. */
static void place_normalization(const resolver *r, kiln_port_format *format) {
  kiln_normalization *n = &format->normalization;
  const kiln_port *model = &format->model;
  bool uniform = true;
  for (int i = 1; i < n->count; i++) uniform &= n->scale[i] == n->scale[0] && n->offset[i] == n->offset[0];
  if (uniform) n->count = KILN_MIN(n->count, 1);
  n->axis = model->rank - 1 - KILN_MAX(kiln_layout_rule_of(format->layout)->spatial, 2);
  if (uniform || (n->axis >= 0 && model->dims[n->axis] == n->count)) return;
  n->axis = model->rank - 1;
  if (format->layout != KILN_IO_LINEAR || n->axis < 0 || model->dims[n->axis] != n->count)
    REFUSE(r, format, "it is normalized for %d channels; give one mean and deviation, or one for each channel",
           n->count);
}

/* ---- The whole */

/* A model's outputs are declared loosely, if at all. */
static kiln_port actual_port(const resolver *r, kiln_io_side side, int index) {
  const kiln_port *declared = port_at(r, side, index);
  if (side == KILN_SIDE_INPUT) return *declared;
  const kiln_value *value = kiln_survey_value(&r->survey, declared->name);
  kiln_port port = {declared->name, KILN_PORT_TENSOR, value->dtype, kiln_rank(value)};
  for (int i = 0; i < port.rank; i++) {
    port.dims[i] = kiln_size_is_constant(kiln_dim(value, i)) ? kiln_dim(value, i).constant : -1;
    port.dim_names[i] = declared->rank == port.rank && port.dims[i] < 0 ? declared->dim_names[i] : "";
  }
  return port;
}

static void check_apart(const resolver *r, const kiln_port_format *format) {
  bool is_computed = kiln_survey_producer(&r->survey, format->name), is_output = false;
  KILN_EACH(output, r->graph->outputs) is_output |= !strcmp(output->name, format->name);
  if (is_output && !is_computed)
    REFUSE(r, format, "the model hands it on as it is; put an %s node in between", "Identity");
}

/* Returns false if the port stays as it is. */
static bool resolve_port(const resolver *r, kiln_io_side side, int index, kiln_port_format *out) {
  bool own, normalized_by_name;
  const kiln_port_format *setting = setting_for(r, side, index, false, &own);
  const kiln_port_format *normalized = setting_for(r, side, index, true, &normalized_by_name);
  *out = setting ? *setting : (kiln_port_format){side};
  out->model = actual_port(r, side, index);
  out->name = out->model.name;
  /* A format for all passes over token ids and masks, as in trtexec's layer rules. */
  if (!own && !kiln_is_float(out->model.dtype) && !kiln_format_converts(out->model.dtype, out->dtype))
    out->dtype = 0, out->layout = KILN_IO_LINEAR;
  if (!out->dtype) out->dtype = out->model.dtype;
  bool is_image = out->dtype == KILN_UINT8 && out->model.dtype != KILN_UINT8;
  if (normalized_by_name && !is_image)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "input '%s' is normalized only if it is converted from uint8; give it that format", out->name);
  if (out->dtype == out->model.dtype && out->layout == KILN_IO_LINEAR) return false;

  if (out->layout == KILN_IO_DLA_LINEAR || out->layout == KILN_IO_DLA_HWC4)
    out->row_bytes =
        out->layout == KILN_IO_DLA_HWC4 && r->recipe->dla == KILN_DLA_XAVIER ? XAVIER_IMAGE_ROW_BYTES : DLA_ROW_BYTES;
  if (kiln_format_fault(out)) REFUSE(r, out, "%s", kiln_format_fault(out));
  check_apart(r, out);
  if (kiln_format_is_scaled(out) && out->scale == 0) out->scale = find_scale(r, out);
  if (normalized && is_image) out->normalization = normalized->normalization;
  place_normalization(r, out);
  return true;
}

void kiln_formats_resolve(kiln_arena *arena, const kiln_model *model, kiln_recipe *recipe) {
  if (!recipe->formats.count) return;
  kiln_arena *scratch = kiln_arena_create(arena);
  resolver r = {scratch, &model->graph, kiln_survey_model(scratch, model, "give IO formats to"), recipe};
  KILN_EACH(setting, recipe->formats) check_setting(&r, setting);
  kiln_recipe resolved = {0};
  kiln_composer names = kiln_compose(scratch, model);
  for (kiln_io_side side = KILN_SIDE_INPUT; side <= KILN_SIDE_OUTPUT; side++) {
    for (int i = 0; i < port_count(&r, side); i++) {
      kiln_port_format format;
      if (!resolve_port(&r, side, i, &format) || kiln_format_of(&resolved, side, format.name)) continue;
      format.inner = kiln_compose_name(&names, format.name, "unpacked");
      kiln_recipe_add_format(arena, &resolved, &format);
    }
  }
  recipe->formats = resolved.formats;
  kiln_arena_destroy(scratch);
}
