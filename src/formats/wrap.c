/* Spells formats as views and maps, which fuse into the first and last layers. Values are converted on the model's
 * side of the rearranging, so that an int8 input is dequantized right where a convolution reads it. */
#include "base/dtype.h"
#include "formats/format.h"
#include "model/edit.h"
#include "onnx/compose.h"
#include "ops/scope.h"

enum { SLICE_TAKES_INPUTS = 10, PAD_TAKES_INPUTS = 11, USUAL_OPSET = 13 };

/* A chain of nodes, each of which reads the one before. */
typedef struct {
  kiln_composer *c;
  const kiln_port_format *format;
  int opset;
  const char *last;
} chain;

static kiln_node *add(chain *h, const char *op_type, const char *second, const char *third) {
  const char *input = h->last;
  h->last = kiln_compose_name(h->c, h->format->name, op_type);
  return KILN_COMPOSE(h->c, op_type, h->last, input, second, third);
}

static const char *numbers(chain *h, const char *what, kiln_dtype dtype, int count, const double *values) {
  return kiln_compose_numbers(h->c, kiln_compose_name(h->c, h->format->name, what), dtype, count, values);
}

/* An operand that was an attribute before opset `since`. */
static void add_list(chain *h, kiln_node *node, const char *name, int since, int count, const int64_t *values) {
  if (h->opset < since) {
    kiln_compose_ints(h->c, node, name, count, values);
    return;
  }
  const void *data = kiln_duplicate(h->c->arena, values, (size_t)count * sizeof *values);
  const char *weight = kiln_compose_name(h->c, h->format->name, name);
  KILN_PUSH(h->c->arena, node->inputs, kiln_compose_weight(h->c, weight, KILN_INT64, 1, &(int64_t){count}, data));
}

static void cast(chain *h, kiln_dtype from, kiln_dtype to) {
  if (from != to) kiln_compose_int(h->c, add(h, "Cast", NULL, NULL), "to", to);
}

/* ---- Layouts */

/* Moves one axis, and leaves the others in order. */
static void move_axis(chain *h, int rank, int from, int to) {
  int64_t order[KILN_MAX_RANK];
  for (int i = 0, next = 0; i < rank; i++) {
    next += next == from;
    order[i] = i == to ? from : next++;
  }
  kiln_compose_ints(h->c, add(h, "Transpose", NULL, NULL), "perm", rank, order);
}

/* Blocks are split and merged at the end of the shape, where a 0 can stand for each dynamic axis before them. */
static void rearrange(chain *h, const kiln_geometry *g) {
  int rank = h->format->model.rank, channel = g->channel_axis;
  bool packs = h->format->side == KILN_SIDE_OUTPUT, blocked = g->rule->order == KILN_CHANNEL_BLOCKS;
  if (g->rule->order == KILN_CHANNELS_FIRST) return;
  if (packs || blocked) move_axis(h, rank + !packs, channel, rank - 1);
  if (blocked) {
    int64_t shape[KILN_MAX_RANK] = {0};
    shape[rank - 1] = g->padded[channel] / (packs ? g->rule->multiple : 1);
    shape[rank] = g->rule->multiple;
    add_list(h, add(h, "Reshape", NULL, NULL), "shape", 5, rank + packs, shape);
  }
  if (!packs || blocked) move_axis(h, rank + packs, rank - 1, channel);
}

static void pad_or_crop(chain *h, const kiln_geometry *g) {
  const kiln_port *model = &h->format->model;
  int64_t pads[2 * KILN_MAX_RANK] = {0}, axes[KILN_MAX_RANK], ends[KILN_MAX_RANK], starts[KILN_MAX_RANK] = {0};
  int count = 0;
  for (int i = 0; i < model->rank; i++) {
    pads[model->rank + i] = g->padded[i] - model->dims[i];
    if (pads[model->rank + i]) axes[count] = i, ends[count++] = model->dims[i];
  }
  if (!count) return;
  if (h->format->side == KILN_SIDE_OUTPUT) {
    add_list(h, add(h, "Pad", NULL, NULL), "pads", PAD_TAKES_INPUTS, 2 * model->rank, pads);
    return;
  }
  kiln_node *slice = add(h, "Slice", NULL, NULL);
  add_list(h, slice, "starts", SLICE_TAKES_INPUTS, count, starts);
  add_list(h, slice, "ends", SLICE_TAKES_INPUTS, count, ends);
  add_list(h, slice, "axes", SLICE_TAKES_INPUTS, count, axes);
}

/* ---- Values */

static void add_quantizer(chain *h, const char *op_type, double scale) {
  add(h, op_type, numbers(h, "scale", KILN_FLOAT32, -1, &scale), NULL);
  kiln_node *node = &h->c->graph->nodes.at[h->c->graph->nodes.count - 1];
  KILN_PUSH(h->c->arena, node->inputs, numbers(h, "zero_point", h->format->dtype, -1, &(double){0}));
}

static const char *per_channel(chain *h, const char *what, const float *values) {
  const kiln_normalization *n = &h->format->normalization;
  int rank = n->count > 1 ? h->format->model.rank - n->axis : 0;
  int64_t dims[KILN_MAX_RANK];
  for (int i = 0; i < rank; i++) dims[i] = i ? 1 : n->count;
  return kiln_compose_weight(h->c, kiln_compose_name(h->c, h->format->name, what), KILN_FLOAT32, rank, dims,
                             kiln_duplicate(h->c->arena, values, (size_t)n->count * sizeof *values));
}

static void convert_input(chain *h) {
  const kiln_port_format *format = h->format;
  kiln_dtype dtype = format->dtype;
  if (kiln_format_is_scaled(format)) {
    add_quantizer(h, "DequantizeLinear", format->scale);
    dtype = KILN_FLOAT32;
  } else if (format->normalization.count) {
    cast(h, dtype, KILN_FLOAT32);
    add(h, "Mul", per_channel(h, "scale", format->normalization.scale), NULL);
    add(h, "Add", per_channel(h, "offset", format->normalization.offset), NULL);
    dtype = KILN_FLOAT32;
  }
  cast(h, dtype, format->model.dtype);
}

/* A cast to uint8 would truncate and wrap. */
static void convert_output(chain *h) {
  const kiln_port_format *format = h->format;
  bool rounds = kiln_dtype_bytes(format->dtype) == 1 && format->dtype != format->model.dtype;
  cast(h, format->model.dtype, rounds ? KILN_FLOAT32 : format->dtype);
  if (rounds) add_quantizer(h, "QuantizeLinear", kiln_format_is_scaled(format) ? format->scale : 1);
}

/* ---- The whole */

static void add_chain(kiln_composer *c, const kiln_port_format *format, int opset) {
  bool is_input = format->side == KILN_SIDE_INPUT;
  chain h = {c, format, opset, is_input ? format->name : format->inner};
  kiln_geometry g = kiln_format_geometry(format, format->model.dims);
  int first = c->graph->nodes.count;
  if (is_input) rearrange(&h, &g);
  else convert_output(&h);
  pad_or_crop(&h, &g);
  if (is_input) convert_input(&h);
  else rearrange(&h, &g);
  if (c->graph->nodes.count == first) add(&h, "Identity", NULL, NULL);
  c->graph->nodes.at[c->graph->nodes.count - 1].outputs.at[0] = is_input ? format->inner : format->name;
}

/* From a port's name to its inner one, or back. */
static const char *renamed(const kiln_recipe *recipe, const char *name) {
  KILN_EACH(format, recipe->formats) {
    if (!strcmp(format->name, name)) return format->inner;
    if (!strcmp(format->inner, name)) return format->name;
  }
  return name;
}

/* A subgraph that hides a port's name with one of its own has both renamed, which changes nothing. */
static void add_renamed_nodes(kiln_composer *c, const kiln_source_graph *graph, const kiln_recipe *recipe) {
  kiln_source_graph *into = c->graph;
  KILN_EACH(source, graph->nodes) {
    kiln_node *node = kiln_compose_copy(c, source);
    KILN_EACH(input, node->inputs) *input = renamed(recipe, *input);
    KILN_EACH(output, node->outputs) *output = renamed(recipe, *output);
    if (node->outputs.count && node->outputs.at[0] != source->outputs.at[0]) node->name = node->label; /* for rules */
    KILN_EACH(attribute, node->attributes) {
      if (!attribute->graph) continue;
      const kiln_source_graph *old = attribute->graph;
      kiln_source_graph *copy = c->graph = kiln_duplicate(c->arena, &(kiln_source_graph){old->name}, sizeof *old);
      KILN_EACH(port, old->inputs) KILN_PUSH(c->arena, copy->inputs, *port);
      KILN_EACH(port, old->outputs) KILN_PUSH(c->arena, copy->outputs, *port);
      KILN_EACH(weight, old->weights) KILN_PUSH(c->arena, copy->weights, *weight);
      KILN_EACH(port, copy->inputs) port->name = renamed(recipe, port->name);
      KILN_EACH(port, copy->outputs) port->name = renamed(recipe, port->name);
      KILN_EACH(weight, copy->weights) weight->name = renamed(recipe, weight->name);
      add_renamed_nodes(c, old, recipe);
      attribute->graph = copy;
      c->graph = into;
    }
  }
}

const kiln_model *kiln_formats_wrap(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe) {
  if (!recipe->formats.count) return model;
  kiln_composer c = kiln_compose(arena, model);
  int opset = kiln_opset_version(&model->opsets, "");
  if (!opset) {
    c.model->opsets = (kiln_opsets){0};
    KILN_EACH(known, model->opsets) KILN_PUSH(arena, c.model->opsets, *known);
    KILN_PUSH(arena, c.model->opsets, (kiln_opset){"", opset = USUAL_OPSET});
  }
  KILN_EACH(format, recipe->formats) {
    KILN_EACH(port, c.graph->inputs)
      if (!strcmp(port->name, format->name)) *port = kiln_packed_port(format, format->model.dims);
    KILN_EACH(port, c.graph->outputs)
      if (!strcmp(port->name, format->name)) *port = kiln_packed_port(format, format->model.dims);
    if (format->side == KILN_SIDE_INPUT) add_chain(&c, format, opset);
  }
  add_renamed_nodes(&c, &model->graph, recipe);
  KILN_EACH(format, recipe->formats)
    if (format->side == KILN_SIDE_OUTPUT) add_chain(&c, format, opset);
  return c.model;
}

const kiln_model *kiln_formats_unwrap(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe) {
  if (!recipe->formats.count) return model;
  kiln_tensors given = {.arena = arena};
  KILN_EACH(format, recipe->formats)
    if (format->side == KILN_SIDE_INPUT) kiln_tensors_put(&given, format->inner, KILN_NEW(arena, kiln_tensor, 1));
  kiln_names outputs = kiln_output_names(arena, model);
  KILN_EACH(name, outputs) *name = renamed(recipe, *name);
  const kiln_model *inside = kiln_model_cut(arena, model, &given, outputs);

  kiln_composer c = kiln_compose(arena, inside);
  c.graph->inputs.count = c.graph->outputs.count = 0;
  KILN_EACH(port, model->graph.inputs) {
    const kiln_port_format *format = kiln_format_of(recipe, KILN_SIDE_INPUT, port->name);
    KILN_PUSH(arena, c.graph->inputs, format ? format->model : *port);
  }
  KILN_EACH(port, model->graph.outputs) {
    const kiln_port_format *format = kiln_format_of(recipe, KILN_SIDE_OUTPUT, port->name);
    KILN_PUSH(arena, c.graph->outputs, format ? format->model : *port);
  }
  add_renamed_nodes(&c, &inside->graph, recipe);
  return c.model;
}
