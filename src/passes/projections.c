/* x w1 + b1 and x w2 + b2 are slices of x [w1 w2] + [b1 b2]. One wide product fills a GPU better than several narrow
 * ones, but a slice has no epilogue, so only results that are next viewed, as when split into heads, are merged. */
#include "passes/blocks.h"
#include "passes/rewrite.h"

typedef struct {
  kiln_values weights, scales, biases; /* Only quantized products have scales. */
  kiln_value *merged;
  int64_t width;
} family;

typedef struct {
  family *family;
  int64_t start;
} member;

/* product * scale + bias. The last two may be NULL. */
typedef struct {
  kiln_value *product, *scale, *bias;
} projection;

static bool is_row(const kiln_value *x) {
  kiln_axis_set rows = kiln_axis_range(0, kiln_rank(x) - 1);
  return kiln_is_constant_data(x) && (kiln_repeating_axes(x) & rows) == rows;
}

static bool match_projection(kiln_value *value, projection *out) {
  kiln_value *x = value;
  *out = (projection){0};
  if (kiln_match_either(x, KILN_OP_ADD, is_row, &out->bias, &x) && x->uses != 1) return false;
  if (kiln_match_either(x, KILN_OP_MUL, is_row, &out->scale, &x) && x->uses != 1) return false;
  if (out->scale && kiln_is_map(x, KILN_OP_CAST) && x->dtype == KILN_FLOAT32) x = x->inputs[0];
  out->product = x;
  if (x->primitive != KILN_MATMUL || !kiln_is_fusable_anchor(x) || x->tier != KILN_PER_RUN || x->pin ||
      (x != value && x->uses != 1) || kiln_is_quantized_product(x) != (out->scale != NULL))
    return false;
  const kiln_value *weights = x->inputs[1];
  return weights->tier == KILN_AT_BUILD && kiln_rank(weights) == 2 && kiln_dim(x, -1).constant % 8 == 0 &&
         !kiln_match_blocks(weights, &(kiln_blocks){0});
}

/* It is kept alive until the sweep is over. */
static kiln_value *as_vector(kiln_value *row, const kiln_value *value) {
  kiln_axis_set rows = kiln_axis_range(0, kiln_rank(value) - 1);
  kiln_value *vector = row ? kiln_squeeze(kiln_unbroadcast(row, rows), rows)
                           : kiln_uniform(value->graph, value->dtype, &KILN_SHAPE(kiln_dim(value, -1)), 0);
  vector->uses++;
  return vector;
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

typedef struct {
  member *members; /* by id */
  int id_limit;
} survey;

static kiln_value *join(const kiln_values *parts, int axis) {
  KILN_EACH(part, *parts)
    while ((*part)->replacement) *part = (*part)->replacement;
  return kiln_concat(parts->count, parts->at, axis);
}

static kiln_value *replace_member(kiln_value *value, void *user) {
  const survey *s = user;
  family *f = value->id < s->id_limit ? s->members[value->id].family : NULL;
  if (!f || f->weights.count < 2) return NULL;
  if (!f->merged) {
    projection first;
    if (!match_projection(value, &first)) return NULL;
    kiln_value *sums = kiln_matmul_into(first.product->dtype, first.product->inputs[0], join(&f->weights, 1));
    if (first.scale) sums = kiln_mul(kiln_cast(sums, KILN_FLOAT32), join(&f->scales, 0));
    f->merged = kiln_add(sums, join(&f->biases, 0));
    f->merged->uses++; /* It must outlive the first member's slice, which later views may replace. */
  }
  return kiln_slice(f->merged, kiln_rank(value) - 1, kiln_size_of(s->members[value->id].start), kiln_dim(value, -1));
}

void kiln_merge_projections(kiln_graph *graph, const kiln_pass_options *options) {
  if (!options->gpu) return;
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  survey s = {KILN_NEW(scratch, member, graph->id_limit), graph->id_limit};
  int *view_uses = KILN_NEW(scratch, int, graph->id_limit);
  for (const kiln_value *value = graph->first; value; value = value->next)
    if (kiln_is_view(value)) view_uses[value->inputs[0]->id]++;

  kiln_table families = {.arena = scratch};
  for (kiln_value *value = graph->first; value && value->id < s.id_limit; value = value->next) {
    projection p;
    if (view_uses[value->id] != value->uses || !match_projection(value, &p)) continue;
    void **slot = kiln_table_slot(&families, &p.product->inputs[0]->id, sizeof(int));
    family *f = *slot = *slot ? *slot : KILN_NEW(scratch, family, 1);
    s.members[value->id] = (member){f, f->width};
    f->width += kiln_dim(value, -1).constant;
    KILN_PUSH(scratch, f->weights, p.product->inputs[1]);
    if (p.scale) KILN_PUSH(scratch, f->scales, as_vector(p.scale, value));
    KILN_PUSH(scratch, f->biases, as_vector(p.bias, value));
  }
  move_constants_first(graph);
  kiln_sweep(graph, replace_member, &s);
  kiln_graph_prune(graph);
  kiln_arena_destroy(scratch);
  kiln_rewrite(graph, options, (const kiln_rule *const[]){kiln_simplifying_rules, NULL});
}
