/* The rewrite driver. A replaced value forwards to its replacement, and its users are rewired when the sweep reaches
 * them; its uses move at once, so counts are exact whenever a rule runs. */
#include "passes/rewrite.h"

/* Rules can undo each other in odd graphs. Real models settle within five sweeps. */
enum { MOST_SWEEPS = 16 };

static kiln_value *forward(kiln_value *value) {
  while (value->replacement) value = value->replacement;
  return value;
}

static void inherit_origins(kiln_value *heir, kiln_value *value) {
  if (!value->origins || heir->tier == KILN_AT_BUILD || kiln_view_root(value)->tier == KILN_AT_BUILD) return;
  heir = kiln_view_root(heir);
  *(heir->origins ? &heir->last_origin->next : &heir->origins) = value->origins;
  heir->last_origin = value->last_origin;
  value->origins = NULL;
}

/* Removes an unused value, and all that only it needed. `heir` may be NULL. */
static void release(kiln_value *value, kiln_value *heir) {
  kiln_graph_unlink(value);
  value->next = NULL; /* Removed values form the list of work. */
  for (kiln_value *last = value; value; value = value->next) {
    if (heir) inherit_origins(heir, value);
    for (int i = 0; i < value->input_count; i++) {
      kiln_value *input = value->inputs[i];
      if (--input->uses || input->primitive == KILN_INPUT || kiln_is_host_step(input)) continue;
      kiln_graph_unlink(input);
      input->next = NULL;
      last = last->next = input;
    }
  }
}

/* Gives the builder another look at a value whose inputs have changed. */
static kiln_value *rebuild(kiln_value *value) {
  if (kiln_is_view(value)) return kiln_review(value, value->inputs[0]);
  return value->primitive != KILN_MAP || value->as.op == KILN_OP_BITCAST ? value : kiln_map_like(value, value->inputs);
}

static kiln_value *find_replacement(kiln_value *value, kiln_value *(*visit)(kiln_value *, void *), void *user) {
  bool changed = false;
  for (int i = 0; i < value->input_count; i++) {
    changed |= value->inputs[i]->replacement != NULL;
    value->inputs[i] = forward(value->inputs[i]);
  }
  if (changed) kiln_value_set_tier(value);
  kiln_value *found = kiln_intern(value);
  if (found == value && changed) found = rebuild(value);
  if (found == value) found = visit(value, user);
  return found == value ? NULL : found;
}

static void drop_unused_since(kiln_value *cursor, int first_id) {
  for (kiln_value *value = cursor->previous; value && value->id >= first_id;) {
    if (value->uses) {
      value = value->previous;
      continue;
    }
    release(value, NULL);
    value = cursor->previous;
  }
}

bool kiln_sweep(kiln_graph *graph, kiln_value *(*visit)(kiln_value *value, void *user), void *user) {
  /* The table holds only what the sweep has passed, so that a rule never gets a value from further on. */
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  graph->common = (kiln_table){.arena = scratch};
  bool changed = false;
  int position = 0;
  for (kiln_value *value = graph->first, *next; value; value = next) {
    next = value->next;
    value->position = position++;
    graph->cursor = value;
    graph->origin = value->origins ? value->origins->node : NULL;
    int first_id = graph->id_limit;
    kiln_value *replacement = find_replacement(value, visit, user);
    if (replacement) {
      KILN_ASSERT(replacement->dtype == value->dtype && kiln_shape_same(&replacement->shape, &value->shape));
      replacement->uses += value->uses;
      value->replacement = replacement;
    }
    drop_unused_since(value, first_id);
    if (replacement) release(value, replacement);
    changed |= replacement != NULL;
  }
  KILN_EACH(output, graph->outputs) *output = forward(*output);
  graph->cursor = NULL;
  graph->origin = NULL;
  graph->common = (kiln_table){.arena = graph->arena};
  kiln_arena_destroy(scratch);
  return changed;
}

typedef struct {
  const kiln_pass_options *options;
  const kiln_rule *const *lists;
} rule_set;

static kiln_value *apply_rules(kiln_value *value, void *user) {
  const rule_set *set = user;
  for (const kiln_rule *const *list = set->lists; *list; list++) {
    for (const kiln_rule *rule = *list; rule->name; rule++) {
      if (rule->root != value->primitive) continue;
      int first_id = value->graph->id_limit;
      kiln_value *found = rule->rewrite(value, set->options);
      if (found && found != value) return found;
      drop_unused_since(value, first_id);
    }
  }
  return NULL;
}

void kiln_rewrite(kiln_graph *graph, const kiln_pass_options *options, const kiln_rule *const *lists) {
  for (int i = 0; i < MOST_SWEEPS && kiln_sweep(graph, apply_rules, &(rule_set){options, lists}); i++) continue;
}
