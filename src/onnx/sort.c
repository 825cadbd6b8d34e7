/* Checks that every name is defined once, and sorts nodes so that each follows what it reads. A graph that is in order
 * keeps its order. The time is linear, and only nested graphs recurse, never chains of nodes. */
#include <string.h>

#include "onnx/reader.h"

typedef struct vertex vertex;
typedef KILN_LIST(vertex *) vertices;

/* What defines a name: a node, or with a NULL node, the graph's inputs and weights. */
struct vertex {
  const kiln_node *node;
  vertices needs;
  int visited_needs;
  enum { WAITING, ON_PATH, PLACED } state;
};

typedef struct {
  const char *name;
  const kiln_node *reader; /* NULL if it is a graph's output */
} use;
typedef KILN_LIST(use) uses;

typedef struct {
  kiln_arena *arena;
  kiln_table definitions; /* from a name to its vertex */
  uses captures;          /* of names that an enclosing graph must define */
} scope;

static void define(scope *names, const char *name, vertex *source) {
  void **slot = kiln_table_slot(&names->definitions, name, strlen(name));
  const vertex *earlier = *slot;
  *slot = source;
  if (!earlier) return;
  const char *how = "as inputs or weights";
  if (earlier->node)
    how = kiln_sprintf(names->arena, "by node '%s' and by node '%s'", earlier->node->label, source->node->label);
  else if (source->node)
    how = kiln_sprintf(names->arena, "as an input or weight, and by node '%s'", source->node->label);
  kiln_raise(KILN_INVALID_MODEL, "tensor '%s' is defined twice, %s; give each tensor a name of its own", name, how);
}

static void note_use(scope *names, use wanted, vertex *user) {
  vertex *source = kiln_table_find(&names->definitions, wanted.name, strlen(wanted.name));
  if (!source) KILN_PUSH(names->arena, names->captures, wanted);
  else if (user && source->node) KILN_PUSH(names->arena, user->needs, source);
}

static uses sort(kiln_arena *arena, kiln_source_graph *graph);

static void find_needs(scope *names, vertex *user) {
  KILN_EACH(input, user->node->inputs) {
    if (**input) note_use(names, (use){*input, user->node}, user);
  }
  KILN_EACH(attribute, user->node->attributes) {
    if (!attribute->graph) continue;
    uses captures = sort(names->arena, (kiln_source_graph *)attribute->graph);
    KILN_EACH(captured, captures) note_use(names, *captured, user);
  }
}

/* Appends `root` to `sorted`, after all that it needs. `path` has room for every vertex. */
static kiln_node *place(vertex *root, vertex **path, kiln_node *sorted) {
  int depth = 0;
  path[depth++] = root;
  root->state = ON_PATH;
  while (depth) {
    vertex *top = path[depth - 1];
    if (top->visited_needs == top->needs.count) {
      top->state = PLACED;
      *sorted++ = *top->node;
      depth--;
      continue;
    }
    vertex *need = top->needs.at[top->visited_needs++];
    if (need->state == ON_PATH)
      kiln_raise(KILN_INVALID_MODEL,
                 "the graph has a cycle: node '%s' (%s) depends on its own result, through node '%s'; repair the "
                 "connections, or express the recurrence with Loop",
                 need->node->label, need->node->op_type, top->node->label);
    if (need->state == PLACED) continue;
    need->state = ON_PATH;
    path[depth++] = need;
  }
  return sorted;
}

static void put_in_order(kiln_arena *arena, kiln_source_graph *graph, vertex *all) {
  int count = graph->nodes.count;
  vertex **path = KILN_NEW(arena, vertex *, count);
  kiln_node *sorted = KILN_NEW(arena, kiln_node, count), *end = sorted;
  for (int i = 0; i < count; i++)
    if (all[i].state == WAITING) end = place(&all[i], path, end);
  if (count) memcpy(graph->nodes.at, sorted, (size_t)count * sizeof *sorted);
}

/* Returns what the graph reads from enclosing ones. Its own names hide theirs. */
static uses sort(kiln_arena *arena, kiln_source_graph *graph) {
  scope names = {.arena = arena, .definitions = {.arena = arena}};
  vertex given = {0};
  KILN_EACH(input, graph->inputs) define(&names, input->name, &given);
  KILN_EACH(weight, graph->weights) define(&names, weight->name, &given);

  /* Messages quote nodes after sorting has moved them, so the vertices point at copies. */
  size_t count = (size_t)graph->nodes.count;
  const kiln_node *nodes = kiln_duplicate(arena, graph->nodes.at, count * sizeof *nodes);
  vertex *all = KILN_NEW(arena, vertex, count);
  for (size_t i = 0; i < count; i++) {
    all[i].node = &nodes[i];
    KILN_EACH(output, nodes[i].outputs) {
      if (**output) define(&names, *output, &all[i]);
    }
  }
  for (size_t i = 0; i < count; i++) find_needs(&names, &all[i]);
  KILN_EACH(output, graph->outputs) note_use(&names, (use){output->name, NULL}, NULL);
  put_in_order(arena, graph, all);
  return names.captures;
}

void kiln_sort_graph(kiln_arena *scratch, kiln_source_graph *graph) {
  kiln_arena *arena = kiln_arena_create(scratch);
  uses undefined = sort(arena, graph);
  if (undefined.count) {
    const kiln_node *reader = undefined.at[0].reader;
    kiln_raise(KILN_INVALID_MODEL,
               "%s '%s', which is not defined by any input, weight or node; export the model again, or repair the edit "
               "that removed it",
               reader ? kiln_sprintf(arena, "node '%s' (%s) reads", reader->label, reader->op_type)
                      : "a graph has the output",
               undefined.at[0].name);
  }
  kiln_arena_destroy(arena);
}
