/* Without a GPU to reformat them, a model's inputs and outputs must be in layouts that DLA reads and writes itself. */
#include "dla/dla.h"
#include "formats/format.h"
#include "recipe/constraints.h"

static kiln_io_layout native_layout(kiln_dtype dtype) { return dtype == KILN_INT8 ? KILN_IO_CHW32 : KILN_IO_CHW16; }

static kiln_node_list layers_at(const kiln_dla_plan *plan, kiln_io_side side, const char *name) {
  if (side == KILN_SIDE_INPUT) return kiln_draft_readers(&plan->draft, name);
  kiln_node_list one = {0};
  const kiln_node *producer = kiln_draft_producer(&plan->draft, name);
  if (producer) KILN_PUSH(plan->draft.index, one, producer);
  return one;
}

kiln_port_format kiln_dla_port_format(const kiln_dla_plan *plan, kiln_io_side side, const char *name) {
  const kiln_port_format *given = kiln_format_of(plan->recipe, side, name);
  kiln_port_format format = given ? *given : (kiln_port_format){side, name, kiln_draft_port(&plan->draft, name)->dtype};
  kiln_node_list layers = layers_at(plan, side, name);
  const kiln_dla_layer *layer = layers.count ? kiln_dla_layer_of(plan, layers.at[0]) : NULL;
  if (!layer || layer->region < 0 || plan->recipe->gpu_fallback) return format;
  if (!given) format.dtype = layer->precision;
  /* As images of one pixel, a classifier's scores are in their own order, with padding after them. */
  if (!given || (format.layout == KILN_IO_LINEAR && kiln_dla_is_last_reshape(&plan->draft, layer->node)))
    format.layout = native_layout(format.dtype);
  return format;
}

/* NULL if there is none. */
static const char *fault_at(const kiln_dla_plan *plan, const kiln_port_format *format, const kiln_dla_layer *layer) {
  bool is_image = format->layout == KILN_IO_DLA_HWC4;
  if ((format->dtype != KILN_INT8 && format->dtype != KILN_FLOAT16) ||
      !(is_image || format->layout == KILN_IO_DLA_LINEAR || format->layout == native_layout(format->dtype)))
    return format->side == KILN_SIDE_INPUT
               ? "DLA cannot read that; use fp16:chw16, int8:chw32, or either type with dla_linear or dla_hwc4"
               : "DLA cannot write that; use fp16:chw16, int8:chw32, or either type with dla_linear";
  if (!is_image) return NULL;
  const char *label = layer->node->label;
  kiln_arena *arena = plan->draft.arena;
  if (!kiln_node_is(layer->node, "Conv") || kiln_node_int(layer->node, "group", 1) > 4)
    return kiln_sprintf(arena, "only a Conv of up to 4 groups can read that, and '%s' is none; use dla_linear", label);
  if (layer->precision == format->dtype) return NULL;
  return kiln_sprintf(arena, "its convolution '%s' runs in %s; give the two one precision", label,
                      kiln_precision_name(layer->precision));
}

void kiln_dla_check_ports(kiln_dla_plan *plan, const kiln_reporter *reporter) {
  kiln_arena *arena = plan->draft.arena;
  KILN_EACH(given, plan->recipe->formats) {
    const char *side = kiln_side_name(given->side);
    float scale = kiln_scale_of(plan->draft.scales, given->name);
    if (kiln_format_is_scaled(given) && scale > given->scale)
      kiln_log(
          reporter, KILN_LOG_WARNING,
          "this engine's %s '%s' has the scale %.9g, but on DLA it shares %.9g with a Concat or a pool; use that there",
          side, given->name, given->scale, scale);
    kiln_port_format format = kiln_dla_port_format(plan, given->side, given->name);
    kiln_node_list layers = layers_at(plan, given->side, given->name);
    const char *fault = NULL;
    KILN_EACH(node, layers)
      if (!fault && kiln_dla_layer_of(plan, *node)->region >= 0)
        fault = fault_at(plan, &format, kiln_dla_layer_of(plan, *node));
    if (fault && !plan->recipe->gpu_fallback)
      KILN_PUSH(
          arena, plan->problems,
          kiln_sprintf(arena, "%s '%s' is %s, but %s", side, given->name, kiln_format_string(arena, given), fault));
  }
}

const kiln_model *kiln_dla_wrap(kiln_arena *arena, const kiln_dla_plan *plan, const kiln_model *model) {
  kiln_recipe fixed = {0};
  KILN_EACH(format, plan->recipe->formats) {
    KILN_PUSH(arena, fixed.formats, *format);
    kiln_port_format *own = &fixed.formats.at[fixed.formats.count - 1];
    own->model = *kiln_draft_port(&plan->draft, format->name);
    if (own->model.rank != format->model.rank || kiln_format_fault(own))
      kiln_raise(KILN_INVALID_MODEL, "the IO format of '%s' does not fit the tensor that the model gives; build again",
                 format->name);
  }
  return kiln_formats_wrap(arena, model, &fixed);
}
