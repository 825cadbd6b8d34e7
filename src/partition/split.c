#include "partition/split.h"

#include <stdlib.h>

#include "model/edit.h"

typedef struct {
  kiln_arena *arena;
  kiln_split split;
  const kiln_source_graph *graph;
  kiln_table results; /* the model's outputs */
  kiln_names *reads;  /* for each node: tensors of the main graph */
  const bool *needed;
  kiln_node_kind *kinds;
  kiln_edges edges;
} splitter;

/* -1 for an input or a weight. */
static int producer_of(const kiln_split *split, const char *name) {
  const kiln_node *node = kiln_table_find(&split->producers, name, strlen(name));
  return node ? (int)(node - split->model->graph.nodes.at) : -1;
}

static const kiln_weight *weight_named(const kiln_split *split, const char *name) {
  return kiln_table_find(&split->weights, name, strlen(name));
}

static bool is_constant(const kiln_split *split, const char *name) {
  int producer = producer_of(split, name);
  return producer < 0 ? weight_named(split, name) != NULL : split->constant[producer];
}

/* The names that a subgraph defines for itself are not among them. */
static kiln_names outer_reads(kiln_arena *arena, const kiln_split *split, const kiln_node *node) {
  kiln_names all = kiln_node_reads(arena, node), outer = {0};
  KILN_EACH(name, all)
    if (kiln_fact_of(split->facts, *name) && producer_of(split, *name) < node - split->model->graph.nodes.at)
      KILN_PUSH(arena, outer, *name);
  return outer;
}

/* Copies of a random node would disagree, and an output of the model must be computed in some one part. */
static bool may_be_copied(const splitter *s, int n) {
  const kiln_node *node = &s->graph->nodes.at[n];
  const char *type = node->op_type;
  if (!strncmp(type, "Random", 6) || !strcmp(type, "Bernoulli") || !strcmp(type, "Multinomial")) return false;
  KILN_EACH(name, node->outputs)
    if (kiln_names_have(&s->results, *name)) return false;
  KILN_EACH(name, s->reads[n])
    if (!is_constant(&s->split, *name)) return false;
  return true;
}

static void classify(splitter *s, kiln_objection objection, void *user) {
  kiln_split *split = &s->split;
  for (int n = 0; n < s->graph->nodes.count; n++) {
    const kiln_node *node = &s->graph->nodes.at[n];
    s->reads[n] = outer_reads(s->arena, split, node);
    s->kinds[n] = KILN_NODE_CONSTANT; /* which for a dead node means that it takes no part */
    if (!s->needed[n]) continue;
    bool copied = may_be_copied(s, n);
    split->reasons[n] = split->facts->refusals[n] ? split->facts->refusals[n] : objection(user, node, copied);
    split->constant[n] = copied && !split->reasons[n];
    if (!split->constant[n]) s->kinds[n] = split->reasons[n] ? KILN_NODE_UNSUPPORTED : KILN_NODE_SUPPORTED;
    KILN_EACH(name, s->reads[n])
      if (producer_of(split, *name) >= 0) KILN_PUSH(s->arena, s->edges, (kiln_edge){producer_of(split, *name), n});
  }
}

static bool leave_out(splitter *s, int n, const char *reason) {
  if (n < 0 || s->kinds[n] != KILN_NODE_SUPPORTED) return false;
  s->kinds[n] = KILN_NODE_UNSUPPORTED;
  s->split.reasons[n] = reason;
  return true;
}

static const char *sequence_reason(const splitter *s, const char *name) {
  return kiln_sprintf(s->arena, "'%s' is a sequence or an optional, which cannot enter or leave a region", name);
}

/* An engine takes and gives only tensors, and must know the types that it takes. Returns whether a node had to go. */
static bool mend_borders(splitter *s, const int *stages) {
  bool changed = false;
  for (int n = 0; n < s->graph->nodes.count; n++) {
    KILN_EACH(name, s->reads[n]) {
      int from = producer_of(&s->split, *name);
      const kiln_port *port = &kiln_fact_of(s->split.facts, *name)->port;
      bool within = from >= 0 && stages[from] == stages[n] && s->kinds[from] == s->kinds[n];
      if (within || !s->needed[n] || is_constant(&s->split, *name)) continue;
      if (port->kind != KILN_PORT_TENSOR) {
        changed |= leave_out(s, n, sequence_reason(s, *name));
        changed |= leave_out(s, from, sequence_reason(s, *name));
      } else if (!port->dtype) {
        changed |=
            leave_out(s, n, kiln_sprintf(s->arena, "the type of '%s' is not known; declare it in value_info", *name));
      }
    }
    KILN_EACH(name, s->graph->nodes.at[n].outputs)
      if (kiln_names_have(&s->results, *name) && kiln_fact_of(s->split.facts, *name)->port.kind != KILN_PORT_TENSOR)
        changed |= leave_out(s, n, sequence_reason(s, *name));
  }
  return changed;
}

static void add_part(splitter *s, bool is_region) {
  kiln_split *split = &s->split;
  int number = is_region ? split->region_count++ : split->parts.count - split->region_count;
  KILN_PUSH(s->arena, split->parts, (kiln_split_part){is_region, number});
}

static void form_parts(splitter *s, const int *stages, int min_size) {
  kiln_split *split = &s->split;
  int count = s->graph->nodes.count, *part_at = KILN_NEW(s->arena, int, count + 1);
  for (int n = 0; n < count; n++)
    if (stages[n] >= 0) part_at[stages[n]] = 1;
  for (int stage = 0; stage <= count; stage++) {
    if (part_at[stage]) add_part(s, kiln_is_region_stage(stage));
    part_at[stage] = split->parts.count - 1;
  }
  const char *too_small = kiln_sprintf(s->arena, "it is in a piece of fewer than %d nodes", min_size);
  for (int n = 0; n < count; n++) {
    split->part_of[n] = stages[n] < 0 ? -1 : part_at[stages[n]];
    if (stages[n] < 0) continue;
    KILN_PUSH(s->arena, split->parts.at[split->part_of[n]].nodes, n);
    if (!kiln_is_region_stage(stages[n]) && !split->reasons[n]) split->reasons[n] = too_small;
  }
}

static void find_borders(splitter *s) {
  kiln_split *split = &s->split;
  kiln_table crossing = {.arena = s->arena};
  for (int index = 0; index < split->parts.count; index++) {
    kiln_split_part *part = &split->parts.at[index];
    kiln_table taken = {.arena = s->arena};
    KILN_EACH(n, part->nodes)
      KILN_EACH(name, s->reads[*n]) {
        int from = producer_of(split, *name);
        if (is_constant(split, *name) || (from >= 0 && split->part_of[from] == index)) continue;
        if (!kiln_names_have(&taken, *name)) KILN_PUSH(s->arena, part->inputs, *name);
        kiln_names_add(&taken, *name);
        kiln_names_add(&crossing, *name);
      }
  }
  KILN_EACH(part, split->parts)
    KILN_EACH(n, part->nodes)
      KILN_EACH(name, s->graph->nodes.at[*n].outputs)
        if (kiln_names_have(&crossing, *name) || kiln_names_have(&s->results, *name))
          KILN_PUSH(s->arena, part->outputs, *name);
  KILN_EACH(weight, s->graph->weights) {
    if (!kiln_names_have(&s->results, weight->name)) continue;
    if (!split->parts.count) add_part(s, false);
    KILN_PUSH(s->arena, split->parts.at[split->parts.count - 1].outputs, weight->name);
  }
}

kiln_split kiln_split_model(kiln_arena *arena, const kiln_model *model, const kiln_facts *facts,
                            kiln_objection objection, void *user, const int *weights, int min_size) {
  int count = model->graph.nodes.count;
  splitter s = {arena,
                {model, facts, .producers.arena = arena, .weights.arena = arena,
                 .constant = KILN_NEW(arena, bool, count), .part_of = KILN_NEW(arena, int, count),
                 .reasons = KILN_NEW(arena, const char *, count)},
                &model->graph,
                {.arena = arena},
                KILN_NEW(arena, kiln_names, count),
                kiln_find_needed_nodes(arena, model),
                KILN_NEW(arena, kiln_node_kind, count)};
  KILN_EACH(output, model->graph.outputs) kiln_names_add(&s.results, output->name);
  KILN_EACH(weight, model->graph.weights)
    *kiln_table_slot(&s.split.weights, weight->name, strlen(weight->name)) = weight;
  KILN_EACH(node, model->graph.nodes)
    KILN_EACH(name, node->outputs)
      if (**name) *kiln_table_slot(&s.split.producers, *name, strlen(*name)) = node;
  classify(&s, objection, user);
  const int *stages;
  do stages = kiln_find_stages(arena, count, s.kinds, s.edges, weights, min_size);
  while (mend_borders(&s, stages));
  form_parts(&s, stages, min_size);
  find_borders(&s);
  return s.split;
}

/* ---- Extracting */

static int compare_numbers(const void *left, const void *right) { return *(const int *)left - *(const int *)right; }

typedef struct {
  kiln_arena *arena;
  const kiln_split *split;
  kiln_source_graph *graph;
  kiln_node_numbers nodes;
  kiln_table copied; /* the names of constants */
} extraction;

static void copy_if_constant(extraction *e, const char *name) {
  if (!is_constant(e->split, name) || kiln_names_have(&e->copied, name)) return;
  int n = producer_of(e->split, name);
  if (n < 0) {
    kiln_names_add(&e->copied, name);
    KILN_PUSH(e->arena, e->graph->weights, *weight_named(e->split, name));
    return;
  }
  KILN_EACH(output, e->split->model->graph.nodes.at[n].outputs) kiln_names_add(&e->copied, *output);
  KILN_PUSH(e->arena, e->nodes, n);
}

kiln_model *kiln_split_extract(kiln_arena *arena, const kiln_split *split, int index) {
  const kiln_split_part *part = &split->parts.at[index];
  const kiln_node *nodes = split->model->graph.nodes.at;
  kiln_model *model = kiln_duplicate(arena, split->model, sizeof *model);
  model->graph = (kiln_source_graph){kiln_split_part_name(arena, part)};
  extraction e = {arena, split, &model->graph, .copied.arena = arena};
  KILN_EACH(name, part->inputs) KILN_PUSH(arena, e.graph->inputs, kiln_fact_of(split->facts, *name)->port);
  KILN_EACH(name, part->outputs) {
    KILN_PUSH(arena, e.graph->outputs, kiln_fact_of(split->facts, *name)->port);
    copy_if_constant(&e, *name);
  }
  KILN_EACH(n, part->nodes) KILN_PUSH(arena, e.nodes, *n);
  for (int i = 0; i < e.nodes.count; i++) {
    kiln_names reads = outer_reads(arena, split, &nodes[e.nodes.at[i]]);
    KILN_EACH(name, reads) copy_if_constant(&e, *name);
  }
  if (e.nodes.count) qsort(e.nodes.at, (size_t)e.nodes.count, sizeof *e.nodes.at, compare_numbers);
  KILN_EACH(n, e.nodes) KILN_PUSH(arena, e.graph->nodes, nodes[*n]);
  return model;
}
