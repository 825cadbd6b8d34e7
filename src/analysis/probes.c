#include "analysis/probes.h"

/* How many nodes without work of their own, such as Reshape, may lie between two nodes of one group. */
enum { MOST_IDLE_NODES = 6 };

static void **slot_of(kiln_table *table, const char *name) { return kiln_table_slot(table, name, strlen(name)); }
static void *find(const kiln_table *table, const char *name) { return kiln_table_find(table, name, strlen(name)); }

static bool reads_only_shapes(const kiln_node *node) {
  return !*node->domain && (!strcmp(node->op_type, "Shape") || !strcmp(node->op_type, "Size"));
}

bool *kiln_find_live_nodes(kiln_arena *arena, const kiln_model *model) {
  const kiln_source_graph *graph = &model->graph;
  bool *live = KILN_NEW(arena, bool, graph->nodes.count);
  kiln_table tensors = {.arena = arena};
  KILN_EACH(input, graph->inputs) *slot_of(&tensors, input->name) = live;
  for (int i = 0; i < graph->nodes.count; i++) {
    const kiln_node *node = &graph->nodes.at[i];
    kiln_names reads = kiln_node_reads(arena, node);
    KILN_EACH(name, reads) live[i] |= !reads_only_shapes(node) && find(&tensors, *name);
    KILN_EACH(name, node->outputs) *slot_of(&tensors, *name) = live[i] ? live : NULL;
  }
  return live;
}

/* ---- The ends of groups */

typedef KILN_LIST(int) numbers;

typedef struct {
  kiln_arena *arena;
  kiln_table groups;  /* from a node's address to the numbers of the groups that compute it */
  kiln_table readers; /* from a tensor's name to its kiln_nodes; NULL among them stands for an output */
} wiring;

static const numbers *groups_of(const wiring *w, const kiln_node *node) {
  return kiln_table_find(&w->groups, &node, sizeof node); // NOLINT(bugprone-sizeof-expression)
}

static void add_group(wiring *w, const kiln_node *node, int number) {
  void **slot = kiln_table_slot(&w->groups, &node, sizeof node); // NOLINT(bugprone-sizeof-expression)
  if (!*slot) *slot = KILN_NEW(w->arena, numbers, 1);
  KILN_PUSH(w->arena, *(numbers *)*slot, number);
}

static void add_reader(wiring *w, const char *name, const kiln_node *reader) {
  void **slot = slot_of(&w->readers, name);
  if (!*slot) *slot = KILN_NEW(w->arena, kiln_nodes, 1);
  KILN_PUSH(w->arena, *(kiln_nodes *)*slot, reader);
}

static bool overlap(const numbers *a, const numbers *b) {
  KILN_EACH(x, *a)
    KILN_EACH(y, *b)
      if (*x == *y) return true;
  return false;
}

static bool stays_within(const wiring *w, const kiln_node *node, const numbers *groups, int idle_nodes) {
  KILN_EACH(name, node->outputs) {
    const kiln_nodes *readers = find(&w->readers, *name);
    for (int i = 0; readers && i < readers->count; i++) {
      const kiln_node *reader = readers->at[i];
      if (!reader) return false;
      if (reads_only_shapes(reader)) continue;
      const numbers *theirs = groups_of(w, reader);
      if (theirs ? !overlap(groups, theirs)
                 : idle_nodes == MOST_IDLE_NODES || !stays_within(w, reader, groups, idle_nodes + 1))
        return false;
    }
  }
  return true;
}

/* Groups name the nodes inside control flow and functions, rather than the node that holds them. */
static bool holds_nodes(const kiln_node *node) {
  KILN_EACH(attribute, node->attributes)
    if (attribute->graph) return true;
  return *node->domain;
}

bool *kiln_find_group_ends(kiln_arena *arena, const kiln_engine *engine) {
  const kiln_source_graph *graph = &engine->model->graph;
  if (!engine->first) return kiln_find_live_nodes(arena, engine->model);
  wiring w = {kiln_arena_create(arena)};
  w.groups.arena = w.readers.arena = w.arena;
  KILN_EACH(step, engine->first->program->steps)
    KILN_EACH(source, (*step)->group->sources) add_group(&w, *source, (*step)->number);
  KILN_EACH(output, graph->outputs) add_reader(&w, output->name, NULL);
  KILN_EACH(node, graph->nodes) {
    kiln_names reads = kiln_node_reads(w.arena, node);
    KILN_EACH(name, reads) add_reader(&w, *name, node);
  }

  bool *ends = KILN_NEW(arena, bool, graph->nodes.count);
  KILN_EACH(node, graph->nodes) {
    const numbers *groups = groups_of(&w, node);
    bool *end = &ends[node - graph->nodes.at];
    *end = holds_nodes(node) || (groups && !stays_within(&w, node, groups, 0));
    KILN_EACH(name, node->outputs) {
      const kiln_nodes *readers = find(&w.readers, *name);
      *end |= readers && !readers->at[0];
    }
  }
  kiln_arena_destroy(w.arena);
  return ends;
}

/* ---- Traces */

static void measure(kiln_arena *arena, const kiln_case *c, kiln_trace *trace) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_names names = {0};
  KILN_EACH(probe, trace->probes) KILN_PUSH(scratch, names, probe->name);
  const kiln_tensor *exact =
      kiln_trial(scratch, c->engine, kiln_model_observe(scratch, trace->model, names), c->exact, &trace->inputs);
  kiln_tensor *want = KILN_NEW(arena, kiln_tensor, trace->model->graph.outputs.count);
  for (int i = 0; i < trace->model->graph.outputs.count; i++) want[i] = kiln_tensor_copy(arena, exact++);
  KILN_EACH(probe, trace->probes) {
    probe->difference = kiln_compare(&probe->value, exact);
    probe->range = kiln_range_of(&probe->value);
    probe->exact_range = kiln_range_of(exact++);
  }
  trace->want = want;
  kiln_arena_destroy(scratch);
}

kiln_trace kiln_trace_nodes(kiln_arena *arena, const kiln_case *c, const bool *chosen) {
  const kiln_model *model = c->engine->model;
  kiln_follower follower = kiln_find_scores(arena, model);
  kiln_names names = {0};
  kiln_nodes nodes = {0};
  KILN_EACH(node, model->graph.nodes) {
    KILN_EACH(name, node->outputs) {
      if (!chosen[node - model->graph.nodes.at] || !**name) continue;
      KILN_PUSH(arena, names, *name);
      KILN_PUSH(arena, nodes, node);
    }
  }
  KILN_EACH(name, follower.scores) KILN_PUSH(arena, names, *name);
  const kiln_tensor *values = kiln_trial(arena, c->engine, kiln_model_observe(arena, model, names),
                                         kiln_trial_options(arena, c->engine), c->inputs) +
                              model->graph.outputs.count;

  kiln_trace trace = {.inputs = kiln_copy_inputs(arena, model, c->inputs)};
  kiln_follow_scores(arena, &follower, values + nodes.count, &trace.inputs);
  trace.model = follower.model;
  const bool *live = kiln_find_live_nodes(arena, model);
  for (int i = 0; i < nodes.count; i++) {
    if (kiln_tensor_count(&values[i]) && (live[nodes.at[i] - model->graph.nodes.at] || kiln_is_float(values[i].dtype)))
      KILN_PUSH(arena, trace.probes, (kiln_probe){names.at[i], nodes.at[i], values[i]});
  }
  measure(arena, c, &trace);
  return trace;
}

kiln_tensors kiln_trace_prefix(kiln_arena *arena, const kiln_trace *trace, int count) {
  kiln_tensors given = kiln_copy_inputs(arena, trace->model, &trace->inputs);
  for (int i = 0; i < count; i++) kiln_tensors_put(&given, trace->probes.at[i].name, &trace->probes.at[i].value);
  return given;
}
