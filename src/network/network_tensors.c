/* A network's inputs, outputs and constants, and the names of its tensors. */
#include "engine/engine.h"
#include "network/network.h"
#include "onnx/reader.h"

int kiln_network_count(const kiln_network *network, kiln_network_list list) {
  if (!network) return 0;
  const kiln_source_graph *graph = &network->model.graph;
  const int counts[] = {graph->inputs.count, graph->outputs.count, graph->weights.count, graph->nodes.count};
  return (unsigned)list <= KILN_NETWORK_NODES ? counts[list] : 0;
}

const char *kiln_network_name(const kiln_network *network, kiln_network_list list, int index) {
  if (index < 0 || index >= kiln_network_count(network, list)) return NULL;
  const kiln_source_graph *graph = &network->model.graph;
  switch (list) {
  case KILN_NETWORK_INPUTS: return graph->inputs.at[index].name;
  case KILN_NETWORK_OUTPUTS: return graph->outputs.at[index].name;
  case KILN_NETWORK_CONSTANTS: return graph->weights.at[index].name;
  default: return graph->nodes.at[index].label;
  }
}

static const char *tensor_name(kiln_network *network, const char *name) {
  if (!*name) kiln_raise(KILN_INVALID_ARGUMENT, "a tensor's name is empty; give it one");
  return kiln_network_string(network, name);
}

/* `least` is -1 where an axis may be dynamic, and the rank open. */
static void check_type(kiln_network *network, const char *label, const kiln_tensor *type, int least) {
  if (!kiln_dtype_name(type->dtype))
    kiln_raise(KILN_INVALID_ARGUMENT, "%s was given type %d; use a kiln_dtype", label, type->dtype);
  if (type->rank < least || type->rank > KILN_MAX_RANK || (type->rank > 0 && !type->shape))
    kiln_raise(KILN_INVALID_ARGUMENT, "%s was given rank %d; give a shape of 0 to %d axes", label, type->rank,
               KILN_MAX_RANK);
  for (int i = 0; i < type->rank; i++)
    if (type->shape[i] < least)
      kiln_raise(KILN_INVALID_ARGUMENT, "axis %d of %s was given length %" PRId64 "; use 0 or more%s", i, label,
                 type->shape[i], least ? ", or -1 for a dynamic one" : "");
  kiln_onnx_check_size(network->answers, type->rank, type->shape, label);
}

kiln_weight kiln_network_weight(kiln_network *network, const char *label, const kiln_tensor *tensor) {
  check_type(network, label, tensor, 0);
  size_t bytes = kiln_tensor_bytes(tensor);
  if (bytes && !tensor->data) kiln_raise(KILN_INVALID_ARGUMENT, "%s has no data; give it in host memory", label);
  kiln_weight weight = {"", tensor->dtype, tensor->rank, .data = kiln_duplicate(network->arena, tensor->data, bytes),
                        .data_dtype = tensor->dtype};
  for (int i = 0; i < tensor->rank; i++) weight.dims[i] = tensor->shape[i];
  return weight;
}

typedef struct {
  const char *name;
  const kiln_tensor *tensor;
  int index;
  const char *const *axis_names;
} declaration;

static void set_input(kiln_network *network, void *user) {
  const declaration *d = user;
  kiln_source_graph *graph = &network->model.graph;
  kiln_network_check_index("input", d->index, graph->inputs.count + 1);
  check_type(network, kiln_sprintf(network->answers, "input '%s'", d->name), d->tensor, -1);
  kiln_port port = kiln_port_for(tensor_name(network, d->name), d->tensor);
  for (int i = 0; d->axis_names && i < port.rank; i++)
    port.dim_names[i] = kiln_network_string(network, d->axis_names[i]);
  kiln_network_forget_lowering(network);
  if (d->index == graph->inputs.count) KILN_PUSH(network->arena, graph->inputs, port);
  else graph->inputs.at[d->index] = port;
}

kiln_status kiln_network_set_input(kiln_network *network, int index, const char *name, kiln_dtype dtype, int rank,
                                   const int64_t *shape, const char *const *axis_names) {
  if (!network || !name) return kiln_null_argument(__func__);
  return kiln_network_change(network, set_input,
                             &(declaration){name, &(kiln_tensor){dtype, .rank = rank, shape}, index, axis_names});
}

kiln_status kiln_network_input(const kiln_network *network, int index, kiln_tensor *out_type,
                               const char *const **out_axis_names) {
  if (!network || !out_type) return kiln_null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  kiln_network_check_index("input", index, network->model.graph.inputs.count);
  const kiln_port *port = &network->model.graph.inputs.at[index];
  *out_type = (kiln_tensor){port->dtype, KILN_MEMORY_DEVICE, port->rank, port->dims};
  if (out_axis_names) *out_axis_names = port->dim_names;
  return kiln_trap_end(&trap);
}

static void set_constant(kiln_network *network, void *user) {
  const declaration *d = user;
  kiln_source_graph *graph = &network->model.graph;
  kiln_weight weight =
      kiln_network_weight(network, kiln_sprintf(network->answers, "constant '%s'", d->name), d->tensor);
  weight.name = tensor_name(network, d->name);
  KILN_EACH(earlier, graph->weights) {
    if (strcmp(earlier->name, weight.name) != 0) continue;
    kiln_network_forget_lowering(network);
    *earlier = weight;
    return;
  }
  KILN_PUSH(network->arena, graph->weights, weight);
}

kiln_status kiln_network_set_constant(kiln_network *network, const char *name, const kiln_tensor *tensor) {
  if (!network || !name || !tensor) return kiln_null_argument(__func__);
  return kiln_network_change(network, set_constant, &(declaration){name, tensor});
}

/* ---- Outputs. They decide no type, so the answers outlive these. */

static void mark_output(kiln_network *network, void *name) {
  KILN_EACH(output, network->model.graph.outputs)
    if (!strcmp(output->name, name)) return;
  KILN_PUSH(network->arena, network->model.graph.outputs, kiln_undeclared_port(tensor_name(network, name)));
}

kiln_status kiln_network_mark_output(kiln_network *network, const char *name) {
  return network && name ? kiln_network_ask(network, mark_output, (void *)name) : kiln_null_argument(__func__);
}

kiln_status kiln_network_unmark_output(kiln_network *network, const char *name) {
  if (!network || !name) return kiln_null_argument(__func__);
  kiln_source_graph *graph = &network->model.graph;
  int kept = 0;
  KILN_EACH(output, graph->outputs)
    if (strcmp(output->name, name) != 0) graph->outputs.at[kept++] = *output;
  graph->outputs.count = kept;
  return KILN_OK;
}

/* ---- Renaming */

static int replace(const char **place, const char *name, const char *new_name) {
  if (strcmp(*place, name) != 0) return 0;
  if (new_name) *place = new_name;
  return 1;
}

/* Counts the places that have the name, and with a `new_name` changes them. A subgraph's own tensor of that name is
 * renamed too, which keeps its meaning since the new name is nowhere in use. */
static int visit_name(kiln_source_graph *graph, const char *name, const char *new_name) {
  int count = 0;
  KILN_EACH(input, graph->inputs) count += replace(&input->name, name, new_name);
  KILN_EACH(output, graph->outputs) count += replace(&output->name, name, new_name);
  KILN_EACH(weight, graph->weights) count += replace(&weight->name, name, new_name);
  KILN_EACH(node, graph->nodes) {
    KILN_EACH(input, node->inputs) count += replace(input, name, new_name);
    KILN_EACH(output, node->outputs) count += replace(output, name, new_name);
    node->label = kiln_node_label(node);
    KILN_EACH(attribute, node->attributes)
      if (attribute->graph) count += visit_name((kiln_source_graph *)attribute->graph, name, new_name);
  }
  return count;
}

static void rename_tensor(kiln_network *network, void *user) {
  const char *name = ((const char **)user)[0], *new_name = tensor_name(network, ((const char **)user)[1]);
  kiln_source_graph *graph = &network->model.graph;
  if (strcmp(name, new_name) != 0 && visit_name(graph, new_name, NULL))
    kiln_raise(KILN_INVALID_ARGUMENT, "tensor '%s' cannot be renamed '%s', which is in use; choose another name", name,
               new_name);
  /* The other answers still hold. Their table grows first, so that a failure renames nothing. */
  void **old_slot = kiln_table_slot(&network->types, name, strlen(name));
  void **new_slot = kiln_table_slot(&network->types, new_name, strlen(new_name)), *type = *old_slot;
  if (!*name || !visit_name(graph, name, new_name))
    kiln_raise(KILN_INVALID_ARGUMENT, "the network has no tensor '%s' to rename; check the name", name);
  kiln_network_forget_lowering(network);
  *old_slot = NULL;
  *new_slot = type;
}

kiln_status kiln_network_rename(kiln_network *network, const char *name, const char *new_name) {
  if (!network || !name || !new_name) return kiln_null_argument(__func__);
  return kiln_network_ask(network, rename_tensor, (const char *[]){name, new_name});
}
