/* Finds the types of a network's tensors by lowering it with every tensor watched, so no shape rule is written twice.
 */
#include "engine/engine.h"
#include "network/network.h"
#include "onnx/reader.h"

/* Keeps the nodes that lead to `wanted`. They need not be in order, and the others need not be valid. */
static void keep_ancestors(kiln_arena *arena, kiln_source_graph *graph, const char *wanted) {
  kiln_table producers = {.arena = arena};
  KILN_EACH(node, graph->nodes)
    KILN_EACH(output, node->outputs) *kiln_table_slot(&producers, *output, strlen(*output)) = node;
  bool *needed = KILN_NEW(arena, bool, graph->nodes.count);
  kiln_names open = {0};
  KILN_PUSH(arena, open, wanted);
  while (open.count) {
    const char *name = open.at[--open.count];
    const kiln_node *node = kiln_table_find(&producers, name, strlen(name));
    if (!node || needed[node - graph->nodes.at]) continue;
    needed[node - graph->nodes.at] = true;
    kiln_names reads = kiln_node_reads(arena, node);
    KILN_EACH(read, reads) KILN_PUSH(arena, open, *read);
  }
  int kept = 0;
  KILN_EACH(node, graph->nodes)
    if (needed[node - graph->nodes.at]) graph->nodes.at[kept++] = *node;
  graph->nodes.count = kept;
}

static void record(kiln_network *network, const char *name, kiln_tensor type) {
  if (type.rank > 0) type.shape = kiln_duplicate(network->answers, type.shape, (size_t)type.rank * sizeof *type.shape);
  if (!kiln_tensors_find(&network->types, name))
    kiln_tensors_put(&network->types, name, kiln_duplicate(network->answers, &type, sizeof type));
}

static void record_inputs(kiln_network *network, const kiln_input_role *roles) {
  for (int i = 0; i < network->model.graph.inputs.count; i++) {
    const kiln_port *port = &network->model.graph.inputs.at[i];
    kiln_memory memory = roles[i].gives_sizes || roles[i].pins_value ? KILN_MEMORY_HOST : KILN_MEMORY_DEVICE;
    record(network, port->name, (kiln_tensor){port->dtype, memory, port->rank, port->dims});
  }
}

typedef struct {
  const char *wanted; /* NULL for all */
  bool with_outputs;  /* They must be defined too. */
} survey;

/* Records nothing of what nodes compute if some rank depends on the inputs. */
static void find_types(kiln_network *network, kiln_network_lowering *lowered, const survey *s) {
  kiln_arena *scratch = lowered->arena;
  kiln_model *model = kiln_network_snapshot(scratch, network);
  kiln_source_graph *source = &model->graph;
  if (s->wanted) keep_ancestors(scratch, source, s->wanted);
  if (!s->with_outputs) source->outputs.count = 0;
  kiln_sort_graph(scratch, source);
  kiln_model_check_operators(scratch, model);
  kiln_names results = {0};
  KILN_EACH(node, source->nodes) {
    KILN_EACH(output, node->outputs)
      if (**output) KILN_PUSH(scratch, results, *output);
  }
  kiln_input_role *roles = KILN_NEW(scratch, kiln_input_role, source->inputs.count);
  const kiln_lowering *lowering =
      kiln_duplicate(scratch, &(kiln_lowering){roles, .out_open = &lowered->open}, sizeof *lowering);
  const kiln_graph *graph = kiln_lower_model(scratch, kiln_model_observe(scratch, model, results), lowering);
  lowered->roles = roles;

  record_inputs(network, roles);
  for (int i = 0; graph && i < results.count; i++)
    record(network, results.at[i], kiln_inferred_type(scratch, graph->outputs.at[source->outputs.count + i]));
}

static kiln_status try_survey(kiln_network *network, survey s) {
  const kiln_model *model = &network->model;
  kiln_network_forget_lowering(network);
  network->lowered = (kiln_network_lowering){kiln_arena_create(NULL), .node_count = model->graph.nodes.count,
                                             model->graph.weights.count, model->opsets.count, true};
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_network_forget_lowering(network);
    return kiln_caught();
  }
  if (!network->lowered.arena) kiln_raise_status(kiln_out_of_memory());
  find_types(network, &network->lowered, &s);
  if (s.wanted || !network->lowered.open) kiln_network_forget_lowering(network);
  return kiln_trap_end(&trap);
}

/* Brings the last lowering up to date, if that takes only what has been added since. */
static bool lower_additions(kiln_network *network) {
  kiln_network_lowering *lowered = &network->lowered;
  const kiln_source_graph *graph = &network->model.graph;
  if (!lowered->is_sound || lowered->opset_count != network->model.opsets.count) return false;
  kiln_source_graph more = {"", .weights.count = graph->weights.count - lowered->weight_count,
                            .nodes.count = graph->nodes.count - lowered->node_count};
  if (!more.weights.count && !more.nodes.count) return true;
  if (more.weights.count) more.weights.at = graph->weights.at + lowered->weight_count;
  if (more.nodes.count) more.nodes.at = graph->nodes.at + lowered->node_count;
  lowered->weight_count = graph->weights.count;
  lowered->node_count = graph->nodes.count;
  lowered->is_sound = false;
  return lowered->is_sound = kiln_lower_more(lowered->open, &more);
}

static bool find_in_last_lowering(kiln_network *network, const char *name) {
  const kiln_value *value = lower_additions(network) ? kiln_open_value(network->lowered.open, name) : NULL;
  if (!value || value->primitive >= KILN_SEQUENCE) return false;
  record_inputs(network, network->lowered.roles);
  record(network, name, kiln_inferred_type(network->answers, value));
  return true;
}

static void check(kiln_network *network, void *user) {
  (void)user;
  network->surveyed = true;
  kiln_status status = try_survey(network, (survey){.with_outputs = true});
  if (status) kiln_raise_status(status);
}

kiln_status kiln_network_check(kiln_network *network) {
  return network ? kiln_network_ask(network, check, NULL) : kiln_null_argument(__func__);
}

typedef struct {
  const char *name;
  kiln_tensor *answer;
} question;

static bool is_computed(const kiln_source_graph *graph, const char *name) {
  KILN_EACH(node, graph->nodes) {
    KILN_EACH(output, node->outputs)
      if (*name && !strcmp(*output, name)) return true;
  }
  return false;
}

static void find_tensor(kiln_network *network, const char *name) {
  const kiln_source_graph *graph = &network->model.graph;
  if (find_in_last_lowering(network, name)) return;
  KILN_EACH(weight, graph->weights) {
    if (strcmp(weight->name, name) != 0) continue;
    kiln_weight plain = kiln_weight_unpacked(network->answers, *weight);
    record(network, name, kiln_weight_tensor(&plain));
    return;
  }
  kiln_status status = network->surveyed ? KILN_OK : try_survey(network, (survey){0});
  if (kiln_status_code(status) == KILN_OUT_OF_MEMORY) kiln_raise_status(status);
  kiln_status_destroy(status);
  network->surveyed = true;
  status = kiln_tensors_find(&network->types, name) ? KILN_OK : try_survey(network, (survey){name});
  if (status) kiln_raise_status(status);
  if (kiln_tensors_find(&network->types, name)) return;

  if (!is_computed(graph, name))
    kiln_raise(KILN_INVALID_ARGUMENT, "the network has no tensor '%s'; check the name", name);
  kiln_tensor open = {0, KILN_MEMORY_DEVICE, -1};
  KILN_EACH(output, graph->outputs)
    if (!strcmp(output->name, name)) open.dtype = output->dtype;
  record(network, name, open);
}

static void answer(kiln_network *network, void *user) {
  const question *q = user;
  if (!kiln_tensors_find(&network->types, q->name)) find_tensor(network, q->name);
  *q->answer = *kiln_tensors_find(&network->types, q->name);
}

kiln_status kiln_network_tensor(kiln_network *network, const char *name, kiln_tensor *out_tensor) {
  if (!network || !name || !out_tensor) return kiln_null_argument(__func__);
  return kiln_network_ask(network, answer, &(question){name, out_tensor});
}
