/* Making, copying and ending networks, and building engines from them. */
#include "network/network.h"

#include "engine/engine.h"
#include "onnx/reader.h"
#include "ops/scope.h"

enum { IR_VERSION = 10 };

static kiln_status call(kiln_network *network, kiln_network_work work, void *user) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  work(network, user);
  return kiln_trap_end(&trap);
}

kiln_status kiln_network_ask(kiln_network *network, kiln_network_work work, void *user) {
  if (!network->answers) {
    network->answers = kiln_arena_create(NULL);
    network->types = (kiln_tensors){.arena = network->answers};
    network->surveyed = false;
  }
  if (!network->answers) return kiln_out_of_memory();
  return call(network, work, user);
}

static void forget_answers(kiln_network *network) {
  kiln_arena_destroy(network->answers);
  network->answers = NULL;
}

void kiln_network_forget_lowering(kiln_network *network) {
  kiln_arena_destroy(network->lowered.arena);
  network->lowered = (kiln_network_lowering){0};
}

kiln_status kiln_network_change(kiln_network *network, kiln_network_work work, void *user) {
  kiln_status status = kiln_network_ask(network, work, user);
  if (!status) forget_answers(network);
  return status;
}

void kiln_network_check_index(const char *what, int index, int limit) {
  if (index >= 0 && index < limit) return;
  if (!limit) kiln_raise(KILN_INVALID_ARGUMENT, "there is no %s %d; the network has none", what, index);
  kiln_raise_status(kiln_check_index(what, index, limit));
}

const char *kiln_network_string(kiln_network *network, const char *string) {
  return string ? kiln_string(network->arena, string, strlen(string)) : "";
}

/* ---- Snapshots */

#define OWN(arena, list)                                                                    \
  do {                                                                                      \
    (list).at = kiln_duplicate(arena, (list).at, (size_t)(list).count * sizeof *(list).at); \
    (list).capacity = (list).count;                                                         \
  } while (0)

static void own_lists(kiln_arena *arena, kiln_source_graph *graph) {
  OWN(arena, graph->inputs);
  OWN(arena, graph->outputs);
  OWN(arena, graph->weights);
  OWN(arena, graph->nodes);
  KILN_EACH(node, graph->nodes) {
    OWN(arena, node->inputs);
    OWN(arena, node->outputs);
    OWN(arena, node->attributes);
    KILN_EACH(attribute, node->attributes) {
      if (!attribute->graph) continue;
      kiln_source_graph *inner = kiln_duplicate(arena, attribute->graph, sizeof *inner);
      own_lists(arena, inner);
      attribute->graph = inner;
    }
  }
}

static void release(void *resource) {
  kiln_network *network = resource;
  if (atomic_fetch_sub(&network->owners, 1) == 1) kiln_arena_destroy(network->arena);
}

kiln_model *kiln_network_snapshot(kiln_arena *arena, const kiln_network *network) {
  /* A network that owned itself would never end. */
  if (arena != network->arena && arena != network->answers) {
    atomic_fetch_add(&((kiln_network *)network)->owners, 1);
    kiln_arena_defer(arena, release, (void *)network);
  }
  kiln_model *model = kiln_duplicate(arena, &network->model, sizeof *model);
  OWN(arena, model->opsets);
  own_lists(arena, &model->graph);
  return model;
}

/* ---- Beginning and ending */

typedef struct {
  const kiln_network *original;
  int opset;
  const char *path, *folder;
  kiln_bytes model;
} origin;

static void start_empty(kiln_network *network, void *user) {
  int opset = ((const origin *)user)->opset;
  if (opset < KILN_OLDEST_OPSET || opset > KILN_NEWEST_OPSET)
    kiln_raise(KILN_INVALID_ARGUMENT, "opset %d is not known to this release; use %d to %d", opset, KILN_OLDEST_OPSET,
               KILN_NEWEST_OPSET);
  network->model = (kiln_model){"TensorKiln", IR_VERSION, .graph.name = "network"};
  KILN_PUSH(network->arena, network->model.opsets, (kiln_opset){"", opset});
}

static void start_from_file(kiln_network *network, void *user) {
  const char *path = ((const origin *)user)->path;
  network->model = *kiln_onnx_read_file(network->arena, kiln_file_map(network->arena, path), path);
}

static void start_from_memory(kiln_network *network, void *user) {
  const origin *from = user;
  kiln_bytes file = {kiln_duplicate(network->arena, from->model.data, from->model.size), from->model.size};
  network->model = *kiln_onnx_read(network->arena, file, &(kiln_onnx_storage){from->folder});
}

static void start_as_copy(kiln_network *network, void *user) {
  network->model = *kiln_network_snapshot(network->arena, ((const origin *)user)->original);
}

typedef struct {
  kiln_arena *arena;
  kiln_network_work start;
  origin from;
  kiln_network *network;
} creation;

static void allocate(kiln_network *none, void *user) {
  (void)none;
  creation *c = user;
  c->network = KILN_NEW(c->arena, kiln_network, 1);
  c->network->arena = c->arena;
  atomic_init(&c->network->owners, 1);
  c->start(c->network, &c->from);
}

static kiln_status create(kiln_network_work start, origin from, kiln_network **out_network) {
  creation c = {kiln_arena_create(NULL), start, from};
  kiln_status status = c.arena ? call(NULL, allocate, &c) : kiln_out_of_memory();
  if (status) kiln_arena_destroy(c.arena);
  *out_network = status ? NULL : c.network;
  return status;
}

kiln_status kiln_network_create(int opset, kiln_network **out_network) {
  return out_network ? create(start_empty, (origin){.opset = opset}, out_network) : kiln_null_argument(__func__);
}

kiln_status kiln_network_read(const char *path, kiln_network **out_network) {
  if (!path || !out_network) return kiln_null_argument(__func__);
  kiln_status status = create(start_from_file, (origin){.path = path}, out_network);
  return status && kiln_status_code(status) != KILN_FILE_ERROR ? kiln_status_wrap(status, "%s", path) : status;
}

kiln_status kiln_network_read_from_memory(const void *model, size_t bytes, const char *folder,
                                          kiln_network **out_network) {
  if ((!model && bytes) || !out_network) return kiln_null_argument(__func__);
  return create(start_from_memory, (origin){.folder = folder, .model = {model, bytes}}, out_network);
}

kiln_status kiln_network_copy(const kiln_network *network, kiln_network **out_network) {
  if (!network || !out_network) return kiln_null_argument(__func__);
  return create(start_as_copy, (origin){network}, out_network);
}

void kiln_network_destroy(kiln_network *network) {
  if (!network) return;
  forget_answers(network);
  kiln_network_forget_lowering(network);
  release(network);
}

int kiln_network_opset(const kiln_network *network) {
  return network ? kiln_opset_version(&network->model.opsets, "") : 0;
}

/* ---- Building */

static void drop_unread_weights(kiln_arena *scratch, kiln_source_graph *graph) {
  kiln_table read = {.arena = scratch};
  KILN_EACH(output, graph->outputs) kiln_names_add(&read, output->name);
  KILN_EACH(node, graph->nodes) {
    kiln_names names = kiln_node_reads(scratch, node);
    KILN_EACH(name, names) kiln_names_add(&read, *name);
  }
  int kept = 0;
  KILN_EACH(weight, graph->weights)
    if (kiln_names_have(&read, weight->name)) graph->weights.at[kept++] = *weight;
  graph->weights.count = kept;
}

static const kiln_model *finished_model(kiln_arena *arena, const void *network) {
  kiln_model *model = kiln_network_snapshot(arena, network);
  if (!model->graph.outputs.count) kiln_raise(KILN_INVALID_MODEL, "the network has no outputs; mark at least one");
  KILN_EACH(node, model->graph.nodes) kiln_list_first_output(arena, node);
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_sort_graph(scratch, &model->graph);
  drop_unread_weights(scratch, &model->graph);
  kiln_arena_destroy(scratch);
  return model;
}

kiln_status kiln_engine_build_from_network(const kiln_network *network, const kiln_options *options,
                                           kiln_engine **out_engine) {
  if (!network || !out_engine) return kiln_null_argument(__func__);
  return kiln_engine_create((kiln_engine_request){.options = options, .make = finished_model, .user = network},
                            out_engine);
}
