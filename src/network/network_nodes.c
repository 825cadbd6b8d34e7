/* A network's nodes, between their public form and that of the source graph. */
#include "engine/engine.h"
#include "network/network.h"
#include "onnx/reader.h"
#include "ops/scope.h"

typedef struct {
  int index;
  kiln_network_node *node;
} place;

/* ---- Setting */

static void check_array(const char *label, const char *what, int count, const void *items) {
  if (count < 0 || (count && !items))
    kiln_raise(KILN_INVALID_ARGUMENT, "%s has %d %s%s; give an array and its length", label, count, what,
               items ? "" : " at NULL");
}

static kiln_names copy_strings(kiln_network *network, int count, const char *const *strings) {
  kiln_names names = {0};
  for (int i = 0; i < count; i++) KILN_PUSH(network->arena, names, kiln_network_string(network, strings[i]));
  return names;
}

static void import_domain(kiln_network *network, kiln_opset opset) {
  if (!kiln_opset_version(&network->model.opsets, opset.domain))
    KILN_PUSH(network->arena, network->model.opsets, opset);
}

static int graph_depth(const kiln_source_graph *graph) {
  int deepest = 0;
  KILN_EACH(node, graph->nodes) {
    KILN_EACH(attribute, node->attributes) {
      int depth = attribute->graph ? graph_depth(attribute->graph) : 0;
      deepest = KILN_MAX(deepest, depth);
    }
  }
  return deepest + 1;
}

static const kiln_source_graph *copy_subgraph(kiln_network *network, const char *label, const kiln_network *inner) {
  if (kiln_network_opset(inner) != kiln_network_opset(network) || inner->model.functions.count)
    kiln_raise(KILN_INVALID_ARGUMENT, "%s is a network with functions or another opset; make it anew with opset %d",
               label, kiln_network_opset(network));
  if (graph_depth(&inner->model.graph) > KILN_MOST_GRAPH_DEPTH)
    kiln_raise(KILN_UNSUPPORTED, "%s is nested more than the limit of %d graphs deep; flatten the control flow", label,
               KILN_MOST_GRAPH_DEPTH);
  const kiln_model *model = kiln_network_snapshot(network->arena, inner);
  KILN_EACH(opset, model->opsets) import_domain(network, *opset);
  return &model->graph;
}

static const kiln_attribute *find_attribute(const kiln_node *node, const char *name) {
  KILN_EACH(attribute, node->attributes)
    if (!strcmp(attribute->name, name)) return attribute;
  return NULL;
}

static kiln_attribute copy_attribute(kiln_network *network, const char *owner, const kiln_network_attribute *given,
                                     const kiln_node *replaced) {
  kiln_arena *arena = network->arena;
  kiln_attribute made = {kiln_network_string(network, given->name), (kiln_attribute_kind)given->holds, ""};
  const char *label = kiln_sprintf(network->answers, "attribute '%s' of %s", made.name, owner);
  if (given->holds == KILN_HOLDS_OPAQUE) {
    const kiln_attribute *kept = find_attribute(replaced, made.name);
    if (!kept) kiln_raise(KILN_INVALID_ARGUMENT, "%s holds nothing; give it a kind and a value", label);
    return *kept;
  }
  int count = given->holds >= KILN_HOLDS_FLOATS ? given->count : 1;
  check_array(label, "values", count, given->values);
  switch (given->holds) {
  case KILN_HOLDS_FLOAT:
  case KILN_HOLDS_FLOATS:
    for (int i = 0; i < count; i++) KILN_PUSH(arena, made.floats, ((const float *)given->values)[i]);
    break;
  case KILN_HOLDS_INT:
  case KILN_HOLDS_INTS:
    for (int i = 0; i < count; i++) KILN_PUSH(arena, made.ints, ((const int64_t *)given->values)[i]);
    break;
  case KILN_HOLDS_STRING:
  case KILN_HOLDS_STRINGS: made.strings = copy_strings(network, count, given->values); break;
  case KILN_HOLDS_TENSOR: {
    kiln_weight tensor = kiln_network_weight(network, label, given->values);
    made.tensor = kiln_duplicate(arena, &tensor, sizeof tensor);
    break;
  }
  case KILN_HOLDS_GRAPH: made.graph = copy_subgraph(network, label, given->values); break;
  default: kiln_raise(KILN_INVALID_ARGUMENT, "%s holds kind %d; use a kiln_holds", label, given->holds);
  }
  return made;
}

static void set_node(kiln_network *network, void *user) {
  const place *p = user;
  const kiln_network_node *given = p->node;
  kiln_source_graph *graph = &network->model.graph;
  kiln_network_check_index("node", p->index, graph->nodes.count + 1);
  const kiln_node replaced = p->index < graph->nodes.count ? graph->nodes.at[p->index] : (kiln_node){0};
  kiln_node node = {kiln_network_string(network, given->name), .op_type = kiln_network_string(network, given->op_type),
                    kiln_network_string(network, given->domain), ""};
  if (!*node.op_type) kiln_raise(KILN_INVALID_ARGUMENT, "a node names no operator; give one, such as \"Conv\"");
  if (!strcmp(node.domain, "ai.onnx")) node.domain = "";
  if (replaced.op_type && !strcmp(replaced.op_type, node.op_type)) node.overload = replaced.overload;

  const char *label = kiln_sprintf(network->answers, "a %s node", node.op_type);
  check_array(label, "inputs", given->input_count, given->inputs);
  check_array(label, "outputs", given->output_count, given->outputs);
  check_array(label, "attributes", given->attribute_count, given->attributes);
  node.inputs = copy_strings(network, given->input_count, given->inputs);
  node.outputs = copy_strings(network, given->output_count, given->outputs);
  node.label = kiln_node_label(&node);
  label = kiln_sprintf(network->answers, "node '%s' (%s)", node.label, node.op_type);
  for (int i = 0; i < given->attribute_count; i++) {
    kiln_attribute attribute = copy_attribute(network, label, &given->attributes[i], &replaced);
    if (find_attribute(&node, attribute.name))
      kiln_raise(KILN_INVALID_ARGUMENT, "%s has the attribute '%s' twice; remove one", label, attribute.name);
    KILN_PUSH(network->arena, node.attributes, attribute);
  }
  if (*node.domain) import_domain(network, (kiln_opset){node.domain, 1});
  if (p->index < network->lowered.node_count) kiln_network_forget_lowering(network);
  if (replaced.op_type) graph->nodes.at[p->index] = node;
  else KILN_PUSH(network->arena, graph->nodes, node);
}

kiln_status kiln_network_set_node(kiln_network *network, int index, const kiln_network_node *node) {
  if (!network || !node) return kiln_null_argument(__func__);
  return kiln_network_change(network, set_node, &(place){index, (kiln_network_node *)node});
}

kiln_status kiln_network_add_node(kiln_network *network, const kiln_network_node *node) {
  if (!network || !node) return kiln_null_argument(__func__);
  return kiln_network_set_node(network, network->model.graph.nodes.count, node);
}

static void remove_node(kiln_network *network, void *user) {
  int index = ((const place *)user)->index;
  kiln_source_graph *graph = &network->model.graph;
  kiln_network_check_index("node", index, graph->nodes.count);
  if (index < network->lowered.node_count) kiln_network_forget_lowering(network);
  graph->nodes.count--;
  memmove(&graph->nodes.at[index], &graph->nodes.at[index + 1],
          (size_t)(graph->nodes.count - index) * sizeof(kiln_node));
}

kiln_status kiln_network_remove_node(kiln_network *network, int index) {
  return network ? kiln_network_change(network, remove_node, &(place){index}) : kiln_null_argument(__func__);
}

/* ---- Getting */

static kiln_network_attribute show_attribute(kiln_arena *arena, const kiln_attribute *attribute) {
  const char *name = attribute->name;
  kiln_holds holds = (kiln_holds)attribute->kind;
  switch (attribute->kind) {
  case KILN_ATTRIBUTE_FLOAT:
  case KILN_ATTRIBUTE_FLOATS:
    return (kiln_network_attribute){name, holds, attribute->floats.at, attribute->floats.count};
  case KILN_ATTRIBUTE_INT:
  case KILN_ATTRIBUTE_INTS: return (kiln_network_attribute){name, holds, attribute->ints.at, attribute->ints.count};
  case KILN_ATTRIBUTE_STRING:
  case KILN_ATTRIBUTE_STRINGS:
    return (kiln_network_attribute){name, holds, attribute->strings.at, attribute->strings.count};
  case KILN_ATTRIBUTE_TENSOR: {
    kiln_tensor tensor = kiln_weight_tensor(attribute->tensor);
    tensor.memory = KILN_MEMORY_HOST;
    return (kiln_network_attribute){name, holds, kiln_duplicate(arena, &tensor, sizeof tensor), 1};
  }
  default: return (kiln_network_attribute){name, KILN_HOLDS_OPAQUE};
  }
}

static void get_node(kiln_network *network, void *user) {
  const place *p = user;
  kiln_network_check_index("node", p->index, network->model.graph.nodes.count);
  const kiln_node *node = &network->model.graph.nodes.at[p->index];
  kiln_network_attribute *attributes = KILN_NEW(network->answers, kiln_network_attribute, node->attributes.count);
  for (int i = 0; i < node->attributes.count; i++)
    attributes[i] = show_attribute(network->answers, &node->attributes.at[i]);
  *p->node = (kiln_network_node){node->op_type,       node->inputs.count, node->inputs.at,
                                 node->outputs.count, node->outputs.at,   node->attributes.count,
                                 attributes,          node->name,         node->domain};
}

kiln_status kiln_network_get_node(kiln_network *network, int index, kiln_network_node *out_node) {
  if (!network || !out_node) return kiln_null_argument(__func__);
  return kiln_network_ask(network, get_node, &(place){index, out_node});
}
