/* Finds the types of a network's tensors by lowering it with every tensor watched, so no shape rule is written twice.
 */
#include "engine/engine.h"
#include "network/network.h"
#include "onnx/reader.h"
#include "ops/lower.h"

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

typedef struct {
  const char *wanted; /* NULL for all */
  bool with_outputs;  /* They must be defined too. */
} survey;

/* Records nothing of what nodes compute if some rank depends on the inputs. */
static void find_types(kiln_network *network, kiln_arena *scratch, const survey *s) {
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
  const kiln_graph *graph =
      kiln_lower_model(scratch, kiln_model_observe(scratch, model, results), &(kiln_lowering){roles});

  for (int i = 0; i < source->inputs.count; i++) {
    const kiln_port *port = &source->inputs.at[i];
    kiln_memory memory = roles[i].gives_sizes || roles[i].pins_value ? KILN_MEMORY_HOST : KILN_MEMORY_DEVICE;
    record(network, port->name, (kiln_tensor){port->dtype, memory, port->rank, port->dims});
  }
  for (int i = 0; graph && i < results.count; i++)
    record(network, results.at[i], kiln_inferred_type(scratch, graph->outputs.at[source->outputs.count + i]));
}

static kiln_status try_survey(kiln_network *network, survey s) {
  kiln_arena *scratch = kiln_arena_create(network->answers);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(scratch);
    return kiln_caught();
  }
  find_types(network, scratch, &s);
  kiln_arena_destroy(scratch);
  return kiln_trap_end(&trap);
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
