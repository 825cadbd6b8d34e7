/* Finds normalizations by what they do: a tensor is divided by a root of a reduction of that same tensor. The steps
 * between may be spelled in any way. */
#include <string.h>

#include "recipe/constraints.h"

enum { MOST_STEPS = 12, REDUCES = 1, TAKES_ROOT = 2, REACHES = 4 };

typedef struct {
  const kiln_source_graph *graph;
  kiln_table producers;
  bool *members;
  const char *subject; /* the tensor that may be normalized */
} search;

/* `types` is a list between spaces. */
static bool is_one_of(const kiln_node *node, const char *types) {
  size_t length = strlen(node->op_type);
  for (const char *at = types; length && (at = strstr(at + 1, node->op_type));)
    if (at[-1] == ' ' && at[length] == ' ') return true;
  return false;
}

static const kiln_node *producer(const search *s, const char *name) {
  return kiln_table_find(&s->producers, name, strlen(name));
}

/* What happens on the ways from the subject to `name`; 0 if there are none. With `mark`, their nodes become members. */
static int trace(const search *s, const char *name, int steps, bool mark) {
  if (!strcmp(name, s->subject)) return REACHES;
  const kiln_node *node = producer(s, name);
  if (!node || !steps) return 0;
  bool reduces = is_one_of(node, " ReduceMean ReduceSum ReduceSumSquare ReduceL2 GlobalAveragePool ");
  if (!reduces && !is_one_of(node, " Add Sub Mul Div Pow Sqrt Reciprocal Neg Abs Max Clip Cast Identity Expand Reshape "
                                   "Squeeze Unsqueeze "))
    return 0;
  int found = 0;
  for (int i = 0; i < KILN_MIN(node->inputs.count, 2); i++)
    if (!i || strcmp(node->inputs.at[0], node->inputs.at[1]) != 0)
      found |= trace(s, node->inputs.at[i], steps - 1, mark);
  if (!found) return 0;
  s->members[node - s->graph->nodes.at] |= mark;
  if (reduces) found |= REDUCES;
  return found | ((found & REDUCES) && is_one_of(node, " Sqrt Pow ReduceL2 ") ? TAKES_ROOT : 0);
}

/* The tensor beneath any casts, and beneath the subtraction of its own mean. */
static const char *find_subject(search *s, const char *name) {
  for (const kiln_node *node; (node = producer(s, name)) && node->inputs.count; name = node->inputs.at[0]) {
    s->subject = node->inputs.at[0];
    bool centres = is_one_of(node, " Sub ") && node->inputs.count == 2 &&
                   trace(s, node->inputs.at[1], MOST_STEPS, false) == (REACHES | REDUCES);
    if (!centres && !is_one_of(node, " Cast Identity ")) break;
  }
  return name;
}

static bool normalizes(search *s, const kiln_node *node) {
  for (int i = 0; i < 2 && node->inputs.count == 2 && is_one_of(node, " Div Mul "); i++) {
    s->subject = find_subject(s, node->inputs.at[i]);
    if (trace(s, node->inputs.at[1 - i], MOST_STEPS, false) != (REACHES | REDUCES | TAKES_ROOT)) continue;
    for (int k = 0; k < 2; k++) trace(s, node->inputs.at[k], MOST_STEPS, true);
    return true;
  }
  return false;
}

static bool is_weight(const search *s, const char *name) {
  const kiln_node *node = producer(s, name);
  while (node && is_one_of(node, " Identity ") && node->inputs.count) node = producer(s, name = node->inputs.at[0]);
  if (node) return is_one_of(node, " Constant ");
  KILN_EACH(input, s->graph->inputs)
    if (!strcmp(input->name, name)) return false;
  return true;
}

/* The scale and the bias that follow. */
static bool finishes_norm(const search *s, const kiln_node *node) {
  for (int i = 0; i < node->inputs.count && is_one_of(node, " Mul Add Cast "); i++) {
    const kiln_node *before = producer(s, node->inputs.at[i]);
    if (!before || !s->members[before - s->graph->nodes.at] || is_one_of(before, " Add ")) continue;
    if (node->inputs.count == 1 || is_weight(s, node->inputs.at[!i])) return true;
  }
  return false;
}

const bool *kiln_find_spelled_norms(kiln_arena *arena, const kiln_source_graph *graph) {
  search s = {graph, {.arena = arena}, KILN_NEW(arena, bool, graph->nodes.count)};
  KILN_EACH(node, graph->nodes) {
    s.members[node - graph->nodes.at] = normalizes(&s, node) || finishes_norm(&s, node);
    KILN_EACH(output, node->outputs)
      if (**output) *kiln_table_slot(&s.producers, *output, strlen(*output)) = node;
  }
  return s.members;
}
