/* f(x w1 + b1) and f(x w2 + b2) are slices of f(x [w1 w2] + [b1 b2]). One wide product fills a GPU better than several
 * narrow ones, and reads its input once. But a slice has no epilogue and no place of its own, so results merge only if
 * they need neither: those of matrix products that are next viewed, as when split into heads, and those of convolutions
 * that are not joined or delivered. */
#include <string.h>

#include "passes/blocks.h"
#include "passes/rewrite.h"

typedef struct {
  kiln_values ends; /* of the members' epilogues */
  int axis;
  kiln_value *merged;
} family;

typedef struct {
  kiln_value *reader; /* the last one */
  int views, others;  /* how many readers are views; and how many are neither those nor concatenations */
  family *founded;    /* of a product that comes first in it */
  family *family;     /* of the end of an epilogue, with its place there */
  int64_t start;
} facts;

typedef struct {
  facts *facts; /* by id */
  int id_limit;
} survey;

static int column_axis(const kiln_value *product) {
  return product->primitive == KILN_CONV ? 1 : kiln_rank(product) - 1;
}

static bool may_merge(const kiln_value *x) {
  if ((x->primitive != KILN_MATMUL && x->primitive != KILN_CONV) || !kiln_is_fusable_anchor(x) || x->pin) return false;
  const kiln_value *weights = x->inputs[1];
  if (x->tier != KILN_PER_RUN || weights->tier != KILN_AT_BUILD) return false;
  /* The slices must be aligned for their readers. */
  if (x->primitive == KILN_CONV) return x->as.window->groups == 1 && kiln_dim(x, 1).constant % 16 == 0;
  return kiln_rank(weights) == 2 && kiln_dim(weights, 1).constant % 8 == 0 &&
         !kiln_match_blocks(weights, &(kiln_blocks){0});
}

bool kiln_are_siblings(int count, kiln_value *const *x, int axis) {
  for (int i = 0; i < count; i++) {
    if (!may_merge(x[i]) || axis != column_axis(x[i]) || x[i]->inputs[0] != x[0]->inputs[0]) return false;
    if (x[i]->primitive == KILN_CONV && memcmp(x[i]->as.window, x[0]->as.window, sizeof(kiln_window)) != 0)
      return false;
  }
  return true;
}

/* Whether the map's other operands are the same for every row or pixel. */
static bool continues_epilogue(const kiln_value *map, const kiln_value *x, int axis) {
  kiln_axis_set rows = kiln_axis_range(0, kiln_rank(x)) & ~kiln_axis_bit(axis);
  bool continues = map->primitive == KILN_MAP;
  for (int i = 0; i < map->input_count && continues; i++)
    continues = map->inputs[i] == x ||
                (kiln_is_constant_data(map->inputs[i]) && (kiln_repeating_axes(map->inputs[i]) & rows) == rows);
  return continues;
}

static void join_family(kiln_arena *arena, kiln_table *families, survey *s, kiln_value *product) {
  int axis = column_axis(product);
  struct {
    int64_t input, epilogue;
    kiln_window window;
    kiln_size extent[KILN_MAX_SPATIAL];
  } key = {product->inputs[0]->id};
  kiln_value *end = product;
  while (end->uses == 1 && s->facts[end->id].reader && continues_epilogue(s->facts[end->id].reader, end, axis)) {
    end = s->facts[end->id].reader;
    if (end->as.op != KILN_OP_ADD && end->as.op != KILN_OP_MUL)
      key.epilogue = (int64_t)kiln_hash((int[]){end->as.op, end->dtype}, 2 * sizeof(int), (uint64_t)key.epilogue);
  }
  facts *own = &s->facts[end->id];
  if ((product->primitive == KILN_CONV ? own->others : own->views) != end->uses) return;
  if (product->primitive == KILN_CONV) {
    key.window = *product->as.window;
    memcpy(key.extent, product->shape.dims + 2, (size_t)(kiln_rank(product) - 2) * sizeof(kiln_size));
  }
  void **slot = kiln_table_slot(families, &key, sizeof key);
  if (!*slot || ((family *)*slot)->ends.count == KILN_MOST_ZIPPED)
    *slot = s->facts[product->id].founded = kiln_duplicate(arena, &(family){.axis = axis}, sizeof(family));
  family *f = own->family = *slot;
  KILN_EACH(earlier, f->ends) own->start += kiln_dim(*earlier, axis).constant;
  KILN_PUSH(arena, f->ends, end);
}

/* The merged product takes the place of the first member, so all weights must come before that. */
static void move_constants_first(kiln_graph *graph) {
  kiln_value *rest = graph->first;
  for (kiln_value *value = graph->first, *next; value; value = next) {
    next = value->next;
    if (value->tier != KILN_AT_BUILD) continue;
    if (value == rest) {
      rest = next;
      continue;
    }
    kiln_graph_unlink(value);
    value->removed = false;
    value->previous = rest->previous;
    value->next = rest;
    *(rest->previous ? &rest->previous->next : &graph->first) = value;
    rest->previous = value;
  }
}

static kiln_value *replace_member(kiln_value *value, void *user) {
  const survey *s = user;
  const family *f = value->id < s->id_limit ? s->facts[value->id].family : NULL;
  if (!f || !f->merged) return NULL;
  kiln_value *merged = f->merged;
  while (merged->replacement) merged = merged->replacement;
  return kiln_slice(merged, f->axis, kiln_size_of(s->facts[value->id].start), kiln_dim(value, f->axis));
}

void kiln_merge_siblings(kiln_graph *graph, const kiln_pass_options *options) {
  if (!options->gpu) return;
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  survey s = {KILN_NEW(scratch, facts, graph->id_limit), graph->id_limit};
  for (kiln_value *value = graph->first; value; value = value->next) {
    for (int i = 0; i < value->input_count; i++) {
      facts *input = &s.facts[value->inputs[i]->id];
      input->reader = value;
      input->views += kiln_is_view(value);
      input->others += !kiln_is_view(value) && value->primitive != KILN_CONCAT;
    }
  }
  kiln_table families = {.arena = scratch};
  for (kiln_value *value = graph->first; value; value = value->next)
    if (may_merge(value)) join_family(scratch, &families, &s, value);

  move_constants_first(graph);
  for (kiln_value *value = graph->first; value; value = value->next) {
    family *f = value->id < s.id_limit ? s.facts[value->id].founded : NULL;
    if (!f || f->ends.count < 2) continue;
    graph->cursor = value;
    graph->origin = value->origins ? value->origins->node : NULL;
    f->merged = kiln_zip(f->ends.count, f->ends.at, f->axis);
    if (f->merged) f->merged->uses++; /* It must outlive the first member's slice, which later views may replace. */
  }
  kiln_sweep(graph, replace_member, &s);
  kiln_graph_prune(graph);
  kiln_arena_destroy(scratch);
  kiln_rewrite(graph, options, (const kiln_rule *const[]){kiln_simplifying_rules, NULL});
}
