#include "model/edit.h"

#include "base/text.h"

kiln_port kiln_port_for(const char *name, const kiln_tensor *tensor) {
  kiln_port port = {name, KILN_PORT_TENSOR, tensor->dtype, tensor->rank};
  for (int i = 0; i < tensor->rank; i++) {
    port.dims[i] = tensor->shape[i];
    port.dim_names[i] = "";
  }
  return port;
}

/* A subgraph's own names are among these. They may hide those of the main graph, which then costs a needless node. */
static void add_reads(kiln_arena *arena, const kiln_node *node, kiln_names *names) {
  KILN_EACH(input, node->inputs)
    if (**input) KILN_PUSH(arena, *names, *input);
  KILN_EACH(attribute, node->attributes) {
    if (!attribute->graph) continue;
    KILN_EACH(inner, attribute->graph->nodes) add_reads(arena, inner, names);
    KILN_EACH(output, attribute->graph->outputs) KILN_PUSH(arena, *names, output->name);
  }
}

kiln_names kiln_node_reads(kiln_arena *arena, const kiln_node *node) {
  kiln_names names = {0};
  add_reads(arena, node, &names);
  return names;
}

kiln_names kiln_output_names(kiln_arena *arena, const kiln_model *model) {
  kiln_names names = {0};
  KILN_EACH(output, model->graph.outputs) KILN_PUSH(arena, names, output->name);
  return names;
}

static kiln_model *with_empty_graph(kiln_arena *arena, const kiln_model *model) {
  kiln_model *copy = kiln_duplicate(arena, model, sizeof *model);
  copy->graph = (kiln_source_graph){model->graph.name};
  return copy;
}

kiln_model *kiln_model_copy(kiln_arena *arena, const kiln_model *model) {
  kiln_model *copy = with_empty_graph(arena, model);
  copy->graph.weights = model->graph.weights;
  copy->graph.observed = model->graph.observed;
  KILN_EACH(input, model->graph.inputs) KILN_PUSH(arena, copy->graph.inputs, *input);
  KILN_EACH(output, model->graph.outputs) KILN_PUSH(arena, copy->graph.outputs, *output);
  KILN_EACH(node, model->graph.nodes) KILN_PUSH(arena, copy->graph.nodes, *node);
  return copy;
}

kiln_model *kiln_model_observe(kiln_arena *arena, const kiln_model *model, kiln_names names) {
  kiln_model *copy = kiln_model_copy(arena, model);
  KILN_EACH(name, names) KILN_PUSH(arena, copy->graph.outputs, (kiln_port){*name, .rank = -1});
  copy->graph.observed += names.count;
  return copy;
}

/* ---- Cutting */

typedef struct {
  kiln_arena *arena;
  const kiln_tensors *given;
  kiln_table needed;
} cutting;

static bool *find_needed_nodes(cutting *c, const kiln_source_graph *graph) {
  bool *kept = KILN_NEW(c->arena, bool, graph->nodes.count);
  for (int i = graph->nodes.count - 1; i >= 0; i--) {
    KILN_EACH(output, graph->nodes.at[i].outputs)
      kept[i] |= kiln_names_have(&c->needed, *output) && !kiln_tensors_find(c->given, *output);
    if (!kept[i]) continue;
    kiln_names reads = kiln_node_reads(c->arena, &graph->nodes.at[i]);
    KILN_EACH(name, reads) kiln_names_add(&c->needed, *name);
  }
  return kept;
}

bool *kiln_find_needed_nodes(kiln_arena *arena, const kiln_model *model) {
  cutting c = {arena, &(kiln_tensors){.arena = arena}, {.arena = arena}};
  KILN_EACH(output, model->graph.outputs) kiln_names_add(&c.needed, output->name);
  return find_needed_nodes(&c, &model->graph);
}

/* A node may be needed for one output while another is given. */
static kiln_node without_given_outputs(const cutting *c, const kiln_node *node) {
  kiln_node copy = *node;
  copy.outputs = (kiln_names){0};
  KILN_EACH(output, node->outputs)
    KILN_PUSH(c->arena, copy.outputs,
              kiln_tensors_find(c->given, *output) ? kiln_sprintf(c->arena, "%s (unused)", *output) : *output);
  return copy;
}

kiln_model *kiln_model_cut(kiln_arena *arena, const kiln_model *model, const kiln_tensors *given, kiln_names outputs) {
  cutting c = {arena, given, {.arena = arena}};
  kiln_model *copy = with_empty_graph(arena, model);
  kiln_source_graph *part = &copy->graph;
  KILN_EACH(name, outputs) {
    kiln_names_add(&c.needed, *name);
    KILN_PUSH(arena, part->outputs, (kiln_port){*name, .rank = -1});
  }
  const bool *kept = find_needed_nodes(&c, &model->graph);

  KILN_EACH(input, model->graph.inputs) {
    const kiln_tensor *tensor = kiln_tensors_find(given, input->name);
    if (kiln_names_have(&c.needed, input->name))
      KILN_PUSH(arena, part->inputs, tensor ? kiln_port_for(input->name, tensor) : *input);
  }
  KILN_EACH(weight, model->graph.weights)
    if (kiln_names_have(&c.needed, weight->name)) KILN_PUSH(arena, part->weights, *weight);
  KILN_EACH(node, model->graph.nodes) {
    KILN_EACH(output, node->outputs) {
      const kiln_tensor *tensor = kiln_tensors_find(given, *output);
      if (tensor && kiln_names_have(&c.needed, *output)) KILN_PUSH(arena, part->inputs, kiln_port_for(*output, tensor));
    }
    if (kept[node - model->graph.nodes.at]) KILN_PUSH(arena, part->nodes, without_given_outputs(&c, node));
  }
  return copy;
}

kiln_model *kiln_model_prune(kiln_arena *arena, const kiln_model *model) {
  kiln_model *used = kiln_model_cut(arena, model, &(kiln_tensors){.arena = arena}, kiln_output_names(arena, model));
  used->graph.inputs = model->graph.inputs;
  used->graph.outputs = model->graph.outputs;
  used->graph.observed = model->graph.observed;
  return used;
}
