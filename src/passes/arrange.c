/* Rules that move maps to where they are cheapest: into weights, or next to the anchor whose epilogue can take them. */
#include "passes/rewrite.h"

enum { SEARCH_DEPTH = 6, MOST_PARTS = 8 };

/* ---- BatchNorm and its kin. Only float32 is rearranged, where the difference in rounding is far below any tolerance.
 */

static bool is_channel_constant(const kiln_value *x) {
  kiln_axis_set others = kiln_axis_range(0, kiln_rank(x)) & ~kiln_axis_bit(1);
  return x->dtype == KILN_FLOAT32 && kiln_is_constant_data(x) && (kiln_repeating_axes(x) & others) == others;
}

static bool is_private_conv(const kiln_value *x) {
  return x->primitive == KILN_CONV && !kiln_is_quantized_product(x) && x->uses == 1 &&
         x->inputs[1]->tier == KILN_AT_BUILD;
}

/* (conv(x, w) + b) * s = conv(x, w * s) + b * s, with or without b. */
static kiln_value *scale_weights(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_value *scale, *conv, *bias = NULL;
  if (!kiln_match_either(value, KILN_OP_MUL, is_channel_constant, &scale, &conv)) return NULL;
  if (conv->uses == 1) kiln_match_either(conv, KILN_OP_ADD, is_channel_constant, &bias, &conv);
  if (!is_private_conv(conv)) return NULL;
  kiln_value *inputs[] = {conv->inputs[0], kiln_mul(conv->inputs[1], kiln_swap_axes(kiln_peel_broadcast(scale), 0, 1))};
  kiln_value *scaled = kiln_remake(value->graph, conv, inputs);
  return bias ? kiln_add(scaled, kiln_mul(bias, scale)) : scaled;
}

/* (conv + a) + b = conv + (a + b). */
static kiln_value *merge_biases(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_value *a, *b, *x;
  if (!kiln_match_either(value, KILN_OP_ADD, is_channel_constant, &b, &x) || x->uses != 1 ||
      !kiln_match_either(x, KILN_OP_ADD, is_channel_constant, &a, &x) || x->primitive != KILN_CONV)
    return NULL;
  return kiln_add(x, kiln_add(a, b));
}

/* ---- Towards the anchor */

/* map(concat(a, b), c) = concat(map(a, c'), map(b, c'')), if nothing else needs the concatenation. */
static kiln_value *map_each_part(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  const kiln_value *whole = NULL;
  int uses = 0;
  for (int i = 0; i < value->input_count; i++) {
    if (kiln_view_root(value->inputs[i])->tier != KILN_PER_RUN) continue;
    if (whole && whole != value->inputs[i]) return NULL;
    whole = value->inputs[i];
    uses++;
  }
  if (!whole || whole->primitive != KILN_CONCAT || whole->uses != uses || whole->input_count > MOST_PARTS) return NULL;

  kiln_value *parts[MOST_PARTS], *operands[3];
  kiln_size start = kiln_size_of(0);
  int axis = whole->as.axis;
  for (int p = 0; p < whole->input_count; p++) {
    kiln_size length = kiln_dim(whole->inputs[p], axis);
    for (int i = 0; i < value->input_count; i++)
      operands[i] = value->inputs[i] == whole ? whole->inputs[p] : kiln_slice(value->inputs[i], axis, start, length);
    parts[p] = kiln_map_like(value, operands);
    start = kiln_size_add(start, length);
  }
  return kiln_concat(whole->input_count, parts, axis);
}

/* The position of the latest anchor whose epilogue could compute `x`, or -1. */
static int anchor_behind(const kiln_value *x, int depth) {
  if (x->tier == KILN_AT_BUILD || !depth) return -1;
  if (kiln_is_fusable_anchor(x)) return x->position;
  if (kiln_is_view(x)) {
    int inner = anchor_behind(x->inputs[0], depth - 1);
    return inner >= 0 && kiln_is_one_to_one(x, &(kiln_axes){0}) ? inner : -1;
  }
  int latest = -1;
  for (int i = 0; i < x->input_count && x->primitive == KILN_MAP; i++) {
    int position = anchor_behind(x->inputs[i], depth - 1);
    latest = KILN_MAX(latest, position);
  }
  return latest;
}

/* The same, for anchors that `x` depends on in a way that no epilogue can compute. */
static int anchor_in_the_way(const kiln_value *x, int depth, bool blocked) {
  if (x->tier == KILN_AT_BUILD || !depth) return -1;
  if (kiln_is_fusable_anchor(x)) return blocked ? x->position : -1;
  if (kiln_is_view(x))
    return anchor_in_the_way(x->inputs[0], depth - 1, blocked || !kiln_is_one_to_one(x, &(kiln_axes){0}));
  int latest = -1;
  for (int i = 0; i < x->input_count && x->primitive == KILN_MAP; i++) {
    int position = anchor_in_the_way(x->inputs[i], depth - 1, blocked);
    latest = KILN_MAX(latest, position);
  }
  return latest;
}

/* The tensor that `view` would turn into `y`, or NULL if finding it would take a copy. */
static kiln_value *undo_view(const kiln_value *view, kiln_value *y) {
  kiln_axes order;
  if (y == view) return view->inputs[0];
  bool repeats = kiln_peel_broadcast(y) != y;
  if (view->primitive == KILN_VIEW && kiln_is_one_to_one(view, &order)) y = kiln_transpose(y, order);
  y = kiln_reshape(y, view->inputs[0]->shape);
  return repeats && y->primitive == KILN_RESHAPE ? NULL : y;
}

/* map(view(x), y) = view(map(x, y')), where x comes from the latest anchor that the map depends on. */
static kiln_value *hoist_above_view(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  const kiln_value *view = NULL;
  int latest = -1;
  for (int i = 0; i < value->input_count; i++) {
    int position = anchor_behind(value->inputs[i], SEARCH_DEPTH);
    if (position > latest || (position == latest && !kiln_is_view(value->inputs[i]))) view = value->inputs[i];
    latest = KILN_MAX(latest, position);
  }
  if (latest < 0 || !kiln_is_view(view) || anchor_in_the_way(value, SEARCH_DEPTH + 2, false) >= latest) return NULL;
  kiln_value *operands[3];
  for (int i = 0; i < value->input_count; i++) {
    operands[i] = undo_view(view, value->inputs[i]);
    if (!operands[i]) return NULL;
  }
  return kiln_review(view, kiln_map_like(value, operands));
}

/* map(reshape(x), y) = reshape(map(x, y')) for a map x that belongs to no anchor, and would otherwise be stored. */
static kiln_value *hoist_above_reshape(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  for (int i = 0; i < value->input_count; i++) {
    const kiln_value *reshape = value->inputs[i];
    if (reshape->primitive != KILN_RESHAPE || reshape->uses != 1 || reshape->tier != KILN_PER_RUN) continue;
    const kiln_value *x = reshape->inputs[0];
    if (x->primitive != KILN_MAP || x->uses != 1 || anchor_behind(x, SEARCH_DEPTH) >= 0) continue;
    kiln_value *operands[3];
    for (int k = 0; k < value->input_count; k++) {
      operands[k] = undo_view(reshape, value->inputs[k]);
      if (!operands[k] || operands[k]->primitive == KILN_RESHAPE) return NULL;
    }
    return kiln_review(reshape, kiln_map_like(value, operands));
  }
  return NULL;
}

const kiln_rule kiln_arranging_rules[] = {
    {"scale-weights", KILN_MAP, scale_weights},       {"merge-biases", KILN_MAP, merge_biases},
    {"map-each-part", KILN_MAP, map_each_part},       {"hoist-above-reshape", KILN_MAP, hoist_above_reshape},
    {"hoist-above-view", KILN_MAP, hoist_above_view}, {0},
};
