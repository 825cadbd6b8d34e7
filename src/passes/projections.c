/* x w1 + b1 and x w2 + b2 are slices of x [w1 w2] + [b1 b2]. One wide product fills a GPU better than several narrow
 * ones, but a slice has no epilogue, so only results that are next viewed, as when split into heads, are merged. */
#include "passes/blocks.h"
#include "passes/rewrite.h"

typedef struct {
  kiln_values weights, biases;
  kiln_value *merged;
  int64_t width;
} family;

typedef struct {
  family *family;
  int64_t start;
} member;

static bool is_projection(const kiln_value *x) {
  if (x->primitive != KILN_MATMUL || !kiln_is_fusable_anchor(x) || x->tier != KILN_PER_RUN || x->pin) return false;
  if (kiln_is_quantized_product(x) || kiln_match_blocks(x->inputs[1], &(kiln_blocks){0})) return false;
  return x->inputs[1]->tier == KILN_AT_BUILD && kiln_rank(x->inputs[1]) == 2 && kiln_dim(x, -1).constant % 8 == 0;
}

/* Returns the product that `value` is, or that it adds a bias to; or NULL. */
static kiln_value *match_projection(kiln_value *value, kiln_value **out_bias) {
  kiln_value *product;
  *out_bias = NULL;
  if (is_projection(value)) return value;
  if (!kiln_match_either(value, KILN_OP_ADD, is_projection, &product, out_bias) || product->uses != 1) return NULL;
  kiln_axis_set rows = kiln_axis_range(0, kiln_rank(value) - 1);
  return kiln_is_constant_data(*out_bias) && (kiln_repeating_axes(*out_bias) & rows) == rows ? product : NULL;
}

static kiln_value *bias_row(kiln_value *bias, const kiln_value *product) {
  kiln_axis_set rows = kiln_axis_range(0, kiln_rank(product) - 1);
  if (bias) return kiln_squeeze(kiln_unbroadcast(bias, rows), rows);
  return kiln_uniform(product->graph, product->dtype, &KILN_SHAPE(kiln_dim(product, -1)), 0);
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

static kiln_value *current(kiln_value *value) {
  while (value->replacement) value = value->replacement;
  return value;
}

static kiln_value *replace_member(kiln_value *value, void *user) {
  const survey *s = user;
  family *f = value->id < s->id_limit ? s->members[value->id].family : NULL;
  if (!f || f->weights.count < 2) return NULL;
  if (!f->merged) {
    kiln_value *bias;
    const kiln_value *product = match_projection(value, &bias);
    if (!product) return NULL;
    KILN_EACH(weight, f->weights) *weight = current(*weight);
    KILN_EACH(row, f->biases) *row = current(*row);
    f->merged = kiln_add(kiln_matmul(product->inputs[0], kiln_concat(f->weights.count, f->weights.at, 1)),
                         kiln_concat(f->biases.count, f->biases.at, 0));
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
    kiln_value *bias, *product = view_uses[value->id] == value->uses ? match_projection(value, &bias) : NULL;
    if (!product) continue;
    void **slot = kiln_table_slot(&families, &product->inputs[0]->id, sizeof(int));
    family *f = *slot = *slot ? *slot : KILN_NEW(scratch, family, 1);
    s.members[value->id] = (member){f, f->width};
    f->width += kiln_dim(value, -1).constant;
    KILN_PUSH(scratch, f->weights, product->inputs[1]);
    KILN_PUSH(scratch, f->biases, bias_row(bias, product));
    f->biases.at[f->biases.count - 1]->uses++;
  }
  move_constants_first(graph);
  kiln_sweep(graph, replace_member, &s);
  kiln_graph_prune(graph);
  kiln_arena_destroy(scratch);
  kiln_rewrite(graph, options, (const kiln_rule *const[]){kiln_simplifying_rules, NULL});
}
