/* Raises a model's opset. Up to 19, nearly every change that matters turned an attribute into an input. */
#include "onnx/upgrade.h"

#include <string.h>

#include "base/dtype.h"
#include "onnx/compose.h"

static const struct {
  const char *op_type; /* "Reduce" stands for all that no earlier row names */
  int since;
  const char *attributes[3]; /* in the order of the inputs that they became, from the second on */
} moves[] = {{"Slice", 10, {"starts", "ends", "axes"}},
             {"TopK", 10, {"k"}},
             {"Upsample", 9, {"scales"}},
             {"Clip", 11, {"min", "max"}},
             {"Pad", 11, {"pads", "value"}},
             {"Dropout", 12, {"ratio"}},
             {"ReduceSum", 13, {"axes"}},
             {"Split", 13, {"split"}},
             {"Squeeze", 13, {"axes"}},
             {"Unsqueeze", 13, {"axes"}},
             {"Reduce", 18, {"axes"}}};

typedef struct {
  kiln_composer c;
  int from, to;
  kiln_type_finder find;
  void *user;
} upgrader;

static bool crosses(const upgrader *u, int version) { return u->from < version && version <= u->to; }
static bool is(const kiln_node *node, const char *op_type) { return !strcmp(node->op_type, op_type); }

/* Removes it from the node. Its name is NULL if it was not there. */
static kiln_attribute take_attribute(kiln_node *node, const char *name) {
  kiln_attribute *found = (kiln_attribute *)kiln_node_attribute(node, name), taken = {0};
  if (found) taken = *found, *found = node->attributes.at[--node->attributes.count];
  return taken;
}

static void default_to(upgrader *u, kiln_node *node, const char *name, const char *value) {
  if (kiln_node_attribute(node, name)) return;
  kiln_attribute added = {name, KILN_ATTRIBUTE_STRING, ""};
  KILN_PUSH(u->c.arena, added.strings, value);
  KILN_PUSH(u->c.arena, node->attributes, added);
}

static const char *as_weight(upgrader *u, const kiln_node *node, const kiln_attribute *attribute) {
  kiln_composer *c = &u->c;
  const char *name = kiln_compose_name(c, node->label, attribute->name);
  if (attribute->kind == KILN_ATTRIBUTE_FLOATS)
    return kiln_compose_weight(c, name, KILN_FLOAT32, 1, &(int64_t){attribute->floats.count}, attribute->floats.at);
  if (attribute->kind != KILN_ATTRIBUTE_FLOAT)
    return kiln_compose_weight(c, name, KILN_INT64, 1, &(int64_t){attribute->ints.count}, attribute->ints.at);
  kiln_dtype dtype = u->find(u->user, node->inputs.at[0]).dtype;
  return kiln_compose_numbers(c, name, dtype ? dtype : KILN_FLOAT32, -1, &(double){attribute->floats.at[0]});
}

static void move_attributes(upgrader *u, kiln_node *node) {
  int row = 0, last = KILN_COUNT(moves) - 1;
  while (row < last && !is(node, moves[row].op_type)) row++;
  if (!crosses(u, moves[row].since) || (row == last && strncmp(node->op_type, "Reduce", 6) != 0)) return;
  for (int i = 0; i < 3 && moves[row].attributes[i]; i++) {
    kiln_attribute attribute = take_attribute(node, moves[row].attributes[i]);
    if (!attribute.name) continue;
    while (node->inputs.count <= i + 1) KILN_PUSH(u->c.arena, node->inputs, "");
    node->inputs.at[i + 1] = as_weight(u, node, &attribute);
  }
}

static void upgrade_resize(upgrader *u, kiln_node *node) {
  node->op_type = "Resize";
  KILN_PUSH(u->c.arena, node->inputs, node->inputs.at[1]);
  node->inputs.at[1] = "";
  default_to(u, node, "coordinate_transformation_mode", "asymmetric");
  default_to(u, node, "nearest_mode", "floor");
}

/* It used to work on all axes from `axis` on. */
static void upgrade_softmax(upgrader *u, kiln_node *node) {
  kiln_composer *c = &u->c;
  const char *op_type = node->op_type, *x = node->inputs.at[0], *y = node->outputs.at[0];
  int64_t axis = kiln_node_int(node, "axis", 1);
  take_attribute(node, "axis");
  if (axis == -1 || axis == u->find(u->user, x).rank - 1) return;
  kiln_node original = *node;
  c->graph->nodes.count--;
  const char *rows = kiln_compose_name(c, y, "rows"), *flat = kiln_compose_name(c, y, op_type);
  const char *shape = kiln_compose_name(c, y, "shape");
  kiln_compose_int(c, KILN_COMPOSE(c, "Flatten", rows, x), "axis", axis);
  original.inputs.at[0] = rows;
  original.outputs.at[0] = flat;
  kiln_compose_copy(c, &original);
  KILN_COMPOSE(c, "Shape", shape, x);
  KILN_COMPOSE(c, "Reshape", y, flat, shape)->name = "";
}

static void upgrade_node(upgrader *u, kiln_node *node) {
  KILN_EACH(attribute, node->attributes)
    if (*attribute->reference)
      kiln_raise(KILN_UNSUPPORTED,
                 "cannot raise the opset of a function with attributes; export the model with opset %d", u->to);
  move_attributes(u, node);
  if (crosses(u, 11) && (is(node, "Upsample") || is(node, "Resize"))) upgrade_resize(u, node);
  if (crosses(u, 11) && is(node, "Scatter")) node->op_type = "ScatterElements";
  if (crosses(u, 9) && is(node, "BatchNormalization")) take_attribute(node, "spatial");
  if (crosses(u, 16) && is(node, "RoiAlign"))
    default_to(u, node, "coordinate_transformation_mode", "output_half_pixel");
  if (crosses(u, 18) && is(node, "Split") && (node->inputs.count < 2 || !*node->inputs.at[1]))
    kiln_compose_int(&u->c, node, "num_outputs", node->outputs.count);
  if (crosses(u, 13) && (is(node, "Softmax") || is(node, "LogSoftmax") || is(node, "Hardmax")))
    upgrade_softmax(u, node);
}

static kiln_source_graph upgrade_graph(upgrader *u, const kiln_source_graph *old) {
  kiln_source_graph graph = {old->name, old->inputs, old->outputs};
  KILN_EACH(weight, old->weights) KILN_PUSH(u->c.arena, graph.weights, *weight);
  KILN_EACH(source, old->nodes) {
    u->c.graph = &graph;
    kiln_node *node = kiln_compose_copy(&u->c, source);
    KILN_EACH(attribute, node->attributes) {
      if (!attribute->graph) continue;
      kiln_source_graph inner = upgrade_graph(u, attribute->graph);
      attribute->graph = kiln_duplicate(u->c.arena, &inner, sizeof inner);
    }
    u->c.graph = &graph;
    if (!*node->domain) upgrade_node(u, node);
  }
  u->c.graph = NULL;
  return graph;
}

/* A copy with the default domain at `version`. Returns what it was before. */
static int set_opset(kiln_arena *arena, kiln_opsets *opsets, int version) {
  kiln_opsets copy = {0};
  int before = version;
  KILN_EACH(opset, *opsets) {
    if (*opset->domain) KILN_PUSH(arena, copy, *opset);
    else before = opset->version;
  }
  KILN_PUSH(arena, copy, (kiln_opset){"", KILN_MAX(before, version)});
  *opsets = copy;
  return before;
}

static kiln_tensor unknown_type(void *user, const char *tensor) {
  (void)user, (void)tensor;
  return (kiln_tensor){.rank = -1};
}

/* A function cannot have weights. */
static void upgrade_function(upgrader u, kiln_function *function) {
  u.from = set_opset(u.c.arena, &function->opsets, u.to);
  u.find = unknown_type;
  if (u.from >= u.to) return;
  kiln_source_graph body = upgrade_graph(&u, &function->body);
  function->body = (kiln_source_graph){body.name, body.inputs, body.outputs};
  u.c.graph = &function->body;
  KILN_EACH(weight, body.weights) {
    kiln_node *constant = KILN_COMPOSE(&u.c, "Constant", weight->name, NULL);
    KILN_PUSH(u.c.arena, constant->attributes, (kiln_attribute){"value", KILN_ATTRIBUTE_TENSOR, "", .tensor = weight});
  }
  KILN_EACH(node, body.nodes) kiln_compose_copy(&u.c, node);
}

const kiln_model *kiln_model_upgrade(kiln_arena *arena, const kiln_model *model, int opset, kiln_type_finder find,
                                     void *user) {
  enum { OLDEST = 7, IR_OF_OPSET_13 = 7, IR_OF_OPSET_19 = 9 };
  KILN_ASSERT(opset == 13 || opset == 19);
  upgrader u = {kiln_compose(arena, model), .to = opset, find, user};
  kiln_model *copy = u.c.model;
  u.from = set_opset(arena, &copy->opsets, opset);
  if (u.from >= opset) return model;
  if (u.from < OLDEST)
    kiln_raise(KILN_UNSUPPORTED, "cannot raise opset %d to %d; export the model with a newer opset", u.from, opset);
  copy->ir_version = KILN_MAX(copy->ir_version, opset == 13 ? IR_OF_OPSET_13 : IR_OF_OPSET_19);
  copy->graph = upgrade_graph(&u, &model->graph);
  copy->functions.at =
      kiln_duplicate(arena, model->functions.at, (size_t)model->functions.count * sizeof(kiln_function));
  KILN_EACH(function, copy->functions) upgrade_function(u, function);
  return copy;
}
