#include "onnx/compose.h"

#include <string.h>

#include "base/dtype.h"
#include "base/text.h"

/* Returns whether the name was free. */
static bool take(kiln_composer *c, const char *name) {
  void **slot = kiln_table_slot(&c->taken, name, strlen(name));
  bool was_free = !*slot;
  *slot = c->model;
  return was_free;
}

static void take_names(kiln_composer *c, const kiln_source_graph *graph) {
  KILN_EACH(input, graph->inputs) take(c, input->name);
  KILN_EACH(weight, graph->weights) take(c, weight->name);
  KILN_EACH(node, graph->nodes) {
    take(c, node->name);
    KILN_EACH(output, node->outputs) take(c, *output);
    KILN_EACH(attribute, node->attributes)
      if (attribute->graph) take_names(c, attribute->graph);
  }
}

kiln_composer kiln_compose(kiln_arena *arena, const kiln_model *model) {
  kiln_model *copy = kiln_duplicate(arena, model, sizeof *model);
  copy->graph = (kiln_source_graph){model->graph.name, .observed = model->graph.observed};
  KILN_EACH(input, model->graph.inputs) KILN_PUSH(arena, copy->graph.inputs, *input);
  KILN_EACH(output, model->graph.outputs) KILN_PUSH(arena, copy->graph.outputs, *output);
  KILN_EACH(weight, model->graph.weights) KILN_PUSH(arena, copy->graph.weights, *weight);
  kiln_composer c = {arena, copy, &copy->graph, {.arena = arena}};
  take_names(&c, &model->graph);
  return c;
}

const char *kiln_compose_name(kiln_composer *c, const char *base, const char *suffix) {
  const char *name = kiln_sprintf(c->arena, "%s_%s", base, suffix);
  for (int number = 2; !take(c, name); number++) name = kiln_sprintf(c->arena, "%s_%s_%d", base, suffix, number);
  return name;
}

const char *kiln_compose_weight(kiln_composer *c, const char *name, kiln_dtype dtype, int rank, const int64_t *dims,
                                const void *data) {
  kiln_weight weight = {name, dtype, rank, .data = data, .data_dtype = dtype};
  for (int i = 0; i < rank; i++) weight.dims[i] = dims[i];
  KILN_PUSH(c->arena, c->graph->weights, weight);
  return name;
}

const char *kiln_compose_numbers(kiln_composer *c, const char *name, kiln_dtype dtype, int count,
                                 const double *numbers) {
  int64_t length = count < 0 ? 1 : count;
  void *data = kiln_allocate(c->arena, (size_t)length, kiln_dtype_bytes(dtype));
  kiln_cast_elements(data, dtype, 1, numbers, KILN_FLOAT64, 1, length);
  return kiln_compose_weight(c, name, dtype, count >= 0, &length, data);
}

kiln_node *kiln_compose_copy(kiln_composer *c, const kiln_node *node) {
  kiln_node copy = {node->name, node->label, node->op_type, node->domain, node->overload};
  KILN_EACH(input, node->inputs) KILN_PUSH(c->arena, copy.inputs, *input);
  KILN_EACH(output, node->outputs) KILN_PUSH(c->arena, copy.outputs, *output);
  KILN_EACH(attribute, node->attributes) KILN_PUSH(c->arena, copy.attributes, *attribute);
  KILN_PUSH(c->arena, c->graph->nodes, copy);
  return &c->graph->nodes.at[c->graph->nodes.count - 1];
}

kiln_node *kiln_compose_node(kiln_composer *c, const char *op_type, const char *output, const char *const *inputs) {
  kiln_node *node = kiln_compose_copy(c, &(kiln_node){output, output, op_type, "", ""});
  for (; *inputs; inputs++) KILN_PUSH(c->arena, node->inputs, *inputs);
  KILN_PUSH(c->arena, node->outputs, output);
  return node;
}

void kiln_compose_ints(kiln_composer *c, kiln_node *node, const char *attribute, int count, const int64_t *values) {
  kiln_attribute added = {attribute, KILN_ATTRIBUTE_INTS, ""};
  for (int i = 0; i < count; i++) KILN_PUSH(c->arena, added.ints, values[i]);
  KILN_PUSH(c->arena, node->attributes, added);
}

void kiln_compose_int(kiln_composer *c, kiln_node *node, const char *attribute, int64_t value) {
  kiln_compose_ints(c, node, attribute, 1, &value);
  node->attributes.at[node->attributes.count - 1].kind = KILN_ATTRIBUTE_INT;
}

const kiln_attribute *kiln_node_attribute(const kiln_node *node, const char *name) {
  KILN_EACH(attribute, node->attributes)
    if (!strcmp(attribute->name, name)) return attribute;
  return NULL;
}

int64_t kiln_node_int(const kiln_node *node, const char *name, int64_t otherwise) {
  const kiln_attribute *attribute = kiln_node_attribute(node, name);
  return attribute && attribute->ints.count ? attribute->ints.at[0] : otherwise;
}

bool kiln_node_among(const kiln_node *node, const char *types) {
  if (!node || *node->domain) return false;
  size_t length = strlen(node->op_type);
  for (const char *at = types; *at; at += strspn(at, " ")) {
    size_t word = strcspn(at, " ");
    if (word == length && !memcmp(at, node->op_type, length)) return true;
    at += word;
  }
  return false;
}
