/* Rules for rotary embeddings, which swap the halves or the pairs of a tensor and negate one side. */
#include "passes/rewrite.h"

/* Strips a negation, also from beneath views. */
static kiln_value *peel_negation(kiln_value *x, bool *out_negated) {
  if (kiln_is_view(x)) {
    kiln_value *inner = peel_negation(x->inputs[0], out_negated);
    return inner == x->inputs[0] ? x : kiln_review(x, inner);
  }
  *out_negated = kiln_is_map(x, KILN_OP_NEG);
  return *out_negated ? x->inputs[0] : x;
}

/* The one view that shows `a` and `b` along a new axis before `axis`, or NULL. */
static kiln_value *stack_views(kiln_value *a, kiln_value *b, int axis) {
  if (a->primitive != KILN_VIEW || b->primitive != KILN_VIEW || a->inputs[0] != b->inputs[0] ||
      !kiln_shape_same(&a->shape, &b->shape) || kiln_rank(a) == KILN_MAX_RANK)
    return NULL;
  kiln_view view = *a->as.view;
  kiln_shape shape = {0};
  view.source[axis] = -1;
  for (int i = 0; i < kiln_rank(a); i++) {
    if (a->as.view->source[i] != b->as.view->source[i] || !kiln_size_same(a->as.view->step[i], b->as.view->step[i]))
      return NULL;
    if (i == axis) kiln_shape_push(&shape, kiln_size_of(2));
    view.source[shape.rank] = a->as.view->source[i];
    view.step[shape.rank] = a->as.view->step[i];
    kiln_shape_push(&shape, kiln_dim(a, i));
  }
  for (int i = 0; i < kiln_rank(a->inputs[0]); i++) {
    if (kiln_size_same(view.start[i], b->as.view->start[i])) continue;
    if (view.source[axis] >= 0) return NULL;
    view.source[axis] = i;
    view.step[axis] = kiln_size_sub(b->as.view->start[i], view.start[i]);
  }
  return kiln_view_of(a->inputs[0], &shape, &view);
}

/* concat(-x[b], x[a]) is a view of x with a sign, and so needs no memory. */
static kiln_value *view_rotation(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  if (value->input_count != 2 || value->tier != KILN_PER_RUN) return NULL;
  bool negated[2];
  kiln_value *first = peel_negation(value->inputs[0], &negated[0]),
             *second = peel_negation(value->inputs[1], &negated[1]);
  kiln_value *both = negated[0] != negated[1] ? stack_views(first, second, value->as.axis) : NULL;
  if (!both) return NULL;
  kiln_value *side = kiln_iota_along(value->graph, kiln_size_of(2), value->as.axis, kiln_rank(both));
  kiln_value *flips = kiln_equal(kiln_cast(side, KILN_INT32), kiln_int(value->graph, KILN_INT32, negated[1]));
  return kiln_reshape(kiln_select(flips, kiln_unary(KILN_OP_NEG, both), both), value->shape);
}

const kiln_rule kiln_rotation_rules[] = {{"view-rotation", KILN_CONCAT, view_rotation}, {0}};

/* ---- After an RMS norm. A rotation reads two places of the norm's result, so no epilogue could compute it. But both
 * lie in one row, and so have one factor. A norm that gives just that factor can have the rest as its epilogue. */

enum { DEEPEST_SUM = 4, LONGEST_GAIN = 4, MOST_PARTS = 4 };

/* The views through which a sum reads one tensor. */
typedef struct {
  kiln_value *views[2], *rotated;
  kiln_value *norm, *factor;
} rotation;

/* The RMS norm of one axis that `x` is, but for a gain and casts; or NULL. */
static kiln_value *norm_behind(kiln_value *x, int depth) {
  if (x->primitive == KILN_NORM)
    return !x->as.norm.centered && !x->as.norm.factor_only && __builtin_popcount(x->as.norm.axes) == 1 ? x : NULL;
  if (x->primitive != KILN_MAP || !depth) return NULL;
  kiln_value *data = NULL;
  for (int i = 0; i < x->input_count; i++) {
    if (kiln_is_constant_data(x->inputs[i])) continue;
    if (data) return NULL;
    data = x->inputs[i];
  }
  return data ? norm_behind(data, depth - 1) : NULL;
}

static bool is_normalised(kiln_value *x) {
  if (x->primitive != KILN_CONCAT) return norm_behind(x, LONGEST_GAIN);
  bool all = x->input_count <= MOST_PARTS;
  for (int i = 0; i < x->input_count; i++) all = all && norm_behind(x->inputs[i], LONGEST_GAIN);
  return all;
}

static void find_views(kiln_value *x, rotation *r, int depth) {
  for (int i = 0; x->primitive == KILN_MAP && depth && i < x->input_count; i++) find_views(x->inputs[i], r, depth - 1);
  if (x->primitive != KILN_VIEW || !is_normalised(x->inputs[0])) return;
  if (!r->rotated) r->rotated = x->inputs[0];
  if (x->inputs[0] == r->rotated) r->views[!kiln_is_one_to_one(x, &(kiln_axes){0})] = x;
}

/* The axes of the views that walk `axis` of what they show, if the views differ in no other way; or else 0. */
static kiln_axis_set walkers(const rotation *r, int axis) {
  const kiln_view *a = r->views[0]->as.view, *b = r->views[1]->as.view;
  kiln_axis_set axes = 0;
  for (int i = 0; i < kiln_rank(r->views[0]); i++) {
    if (kiln_size_is(kiln_dim(r->views[0], i), 1)) continue;
    if (a->source[i] != b->source[i] || (a->source[i] != axis && !kiln_size_same(a->step[i], b->step[i]))) return 0;
    if (a->source[i] == axis) axes |= kiln_axis_bit(i);
  }
  for (int i = 0; i < kiln_rank(r->rotated); i++)
    if (i != axis && !kiln_size_same(a->start[i], b->start[i])) return 0;
  return axes;
}

static kiln_value *normalise_seen(const rotation *r, const kiln_value *view, kiln_value *x) {
  if (x == r->norm) return kiln_mul(kiln_review(view, x->inputs[0]), r->factor);
  if (kiln_is_constant_data(x)) return kiln_review(view, x);
  kiln_value *operands[3];
  for (int i = 0; i < x->input_count; i++) operands[i] = normalise_seen(r, view, x->inputs[i]);
  return kiln_map_like(x, operands);
}

static kiln_value *rotate_by_factor(const rotation *r, kiln_value *x, int depth) {
  if (x == r->views[0] || x == r->views[1]) return normalise_seen(r, x, r->rotated);
  if (x->primitive != KILN_MAP || !depth) return x;
  kiln_value *operands[3];
  for (int i = 0; i < x->input_count; i++) operands[i] = rotate_by_factor(r, x->inputs[i], depth - 1);
  return kiln_map_like(x, operands);
}

static kiln_value *slice_operands(kiln_value *x, int axis, kiln_size start, kiln_size length, int depth) {
  if (x->primitive != KILN_MAP || !depth) return kiln_slice(x, axis, start, length);
  kiln_value *operands[3];
  for (int i = 0; i < x->input_count; i++) operands[i] = slice_operands(x->inputs[i], axis, start, length, depth - 1);
  return kiln_map_like(x, operands);
}

/* Tokens of several kinds are normalised apart and rotated together. This rotates them apart too. */
static kiln_value *rotate_each_part(kiln_value *sum, const rotation *r) {
  const kiln_value *whole = r->rotated;
  const kiln_view *plain = r->views[0]->as.view;
  int axis = 0;
  while (axis < kiln_rank(sum) && plain->source[axis] != whole->as.axis) axis++;
  if (axis == kiln_rank(sum) || !kiln_size_same(kiln_dim(sum, axis), kiln_dim(whole, whole->as.axis))) return NULL;
  kiln_value *parts[MOST_PARTS];
  kiln_size start = kiln_size_of(0);
  for (int i = 0; i < whole->input_count; i++) {
    kiln_size length = kiln_dim(whole->inputs[i], whole->as.axis);
    parts[i] = slice_operands(sum, axis, start, length, DEEPEST_SUM);
    start = kiln_size_add(start, length);
  }
  return kiln_concat(whole->input_count, parts, axis);
}

/* The side that is not swapped has been multiplied by its cosines before it is viewed in pairs. */
static kiln_value *view_first(kiln_value *x) {
  kiln_value *product = x->primitive == KILN_VIEW ? x->inputs[0] : NULL;
  if (!product || !kiln_is_map(product, KILN_OP_MUL) || is_normalised(product)) return x;
  return kiln_mul(kiln_review(x, product->inputs[0]), kiln_review(x, product->inputs[1]));
}

static kiln_value *rotate_in_norm(kiln_value *sum, const kiln_pass_options *options) {
  rotation r = {0};
  if (!options->gpu || sum->as.op != KILN_OP_ADD || sum->tier != KILN_PER_RUN) return NULL;
  sum = kiln_add(view_first(sum->inputs[0]), view_first(sum->inputs[1]));
  find_views(sum, &r, DEEPEST_SUM);
  if (!r.views[0] || !r.views[1]) return NULL;
  bool joined = r.rotated->primitive == KILN_CONCAT;
  r.norm = norm_behind(joined ? r.rotated->inputs[0] : r.rotated, LONGEST_GAIN);
  int axis = __builtin_ctz(r.norm->as.norm.axes);
  kiln_axis_set axes = walkers(&r, axis);
  if (!axes || !kiln_is_fusable_anchor(r.norm)) return NULL;
  if (joined) return r.rotated->as.axis == axis ? NULL : rotate_each_part(sum, &r);

  kiln_graph *graph = sum->graph;
  const kiln_node *origin = graph->origin;
  if (r.norm->origins) graph->origin = r.norm->origins->node;
  kiln_value *x = kiln_review(r.views[0], r.norm->inputs[0]);
  r.factor = kiln_emit(graph, &(kiln_value){KILN_NORM, x->dtype, x->shape, 1, &x,
                                            .as.norm = {axes, .factor_only = true, r.norm->as.norm.epsilon}});
  graph->origin = origin;
  return rotate_by_factor(&r, sum, DEEPEST_SUM);
}

const kiln_rule kiln_norm_rotation_rules[] = {{"rotate-in-norm", KILN_MAP, rotate_in_norm}, {0}};
