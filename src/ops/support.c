/* Before any work is done, finds every operator that a model needs and this release lacks, and how far it expands. */
#include <string.h>

#include "ops/scope.h"

typedef struct {
  const kiln_node *example;
  int count;
} missing_operator;

/* Of a graph, with its functions inlined. */
typedef struct {
  int64_t node_count;
  int levels; /* itself included */
} extent;

typedef struct {
  kiln_arena *arena;
  const kiln_model *model;
  extent *functions; /* of each one that has been visited */
  KILN_LIST(missing_operator) missing;
  kiln_table places; /* from an operator's full name to its index in `missing` */
} survey;

static const char *full_name(kiln_arena *arena, const kiln_node *node) {
  return *node->domain ? kiln_sprintf(arena, "%s.%s", node->domain, node->op_type) : node->op_type;
}

static void check_opset(const survey *s, const kiln_opsets *opsets, const kiln_node *node) {
  int version = kiln_opset_version(opsets, "");
  if (!version) version = kiln_opset_version(&s->model->opsets, "");
  if (!version)
    KILN_REJECT("the model imports no opset for node '%s' (%s); export it again", node->label, node->op_type);
  if (version > KILN_NEWEST_OPSET)
    KILN_DECLINE("the model uses opset %d, and this release knows opsets up to %d; export it with an older opset",
                 version, KILN_NEWEST_OPSET);
}

static void note_missing(survey *s, const kiln_node *node) {
  const char *name = full_name(s->arena, node);
  void **place = kiln_table_slot(&s->places, name, strlen(name));
  if (!*place) {
    *place = kiln_duplicate(s->arena, &s->missing.count, sizeof s->missing.count);
    KILN_PUSH(s->arena, s->missing, (missing_operator){node, 0});
  }
  s->missing.at[*(int *)*place].count++;
}

static void include(extent *outer, extent inner) {
  outer->node_count += inner.node_count;
  outer->levels = KILN_MAX(outer->levels, inner.levels + 1);
}

static extent visit(survey *s, const kiln_source_graph *graph, const kiln_opsets *opsets, int depth) {
  extent own = {graph->nodes.count, 1};
  kiln_check_expansion(own.node_count, depth);
  KILN_EACH(node, graph->nodes) {
    const kiln_function *function = kiln_function_find(s->model, node);
    if (function) {
      extent *known = &s->functions[function - s->model->functions.at];
      if (!known->levels) *known = visit(s, &function->body, &function->opsets, depth + 1);
      include(&own, *known);
    } else {
      if (!*node->domain) check_opset(s, opsets, node);
      if (!kiln_operator_find(node->domain, node->op_type)) note_missing(s, node);
    }
    KILN_EACH(attribute, node->attributes)
      if (attribute->graph) include(&own, visit(s, attribute->graph, opsets, depth + 1));
  }
  kiln_check_expansion(own.node_count, depth + own.levels - 1);
  return own;
}

void kiln_model_check_operators(kiln_arena *arena, const kiln_model *model) {
  survey s = {arena, model, KILN_NEW(arena, extent, model->functions.count), .places.arena = arena};
  visit(&s, &model->graph, &model->opsets, 0);
  if (!s.missing.count) return;

  kiln_text text = {.arena = arena};
  KILN_EACH(entry, s.missing) {
    kiln_print(&text, "%s%s (%d node%s '%s')", entry == s.missing.at ? "" : ", ", full_name(arena, entry->example),
               entry->count, entry->count == 1 ? "," : "s, such as", entry->example->label);
  }
  KILN_DECLINE("unsupported operator%s: %s; load a plugin with --plugins (kiln_plugin_load, tensorkiln.load_plugin), "
               "or export the model with the operators listed in docs/operators.md",
               s.missing.count == 1 ? "" : "s", kiln_text_string(&text));
}
