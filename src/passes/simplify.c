/* Rules that remove work. All are exact, except that adding 0 no longer turns -0 into 0. */
#include <math.h>

#include "passes/rewrite.h"

/* x + 0, x * 1, x and true, and the like. */
static kiln_value *drop_identity(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_value **x = value->inputs;
  bool logical = value->dtype == KILN_BOOL, commutes = true;
  double identity = 0;
  switch (value->as.op) {
  case KILN_OP_ADD:
  case KILN_OP_OR:
  case KILN_OP_XOR: break;
  case KILN_OP_SUB: commutes = false; break;
  case KILN_OP_MUL: identity = 1; break;
  case KILN_OP_DIV: identity = 1, commutes = false; break;
  case KILN_OP_AND: identity = logical ? 1 : NAN; break;
  case KILN_OP_NOT: return kiln_is_map(x[0], KILN_OP_NOT) ? x[0]->inputs[0] : NULL;
  case KILN_OP_SELECT: return kiln_is_number(x[0], 1) || x[1] == x[2] ? x[1] : kiln_is_number(x[0], 0) ? x[2] : NULL;
  default: return NULL;
  }
  return kiln_is_number(x[1], identity) ? x[0] : commutes && kiln_is_number(x[0], identity) ? x[1] : NULL;
}

static bool is_power_of_two(double number) {
  int exponent;
  return fabs(frexp(number, &exponent)) == 0.5 && exponent > -12 && exponent < 12;
}

static bool is_power_of_two_tensor(const kiln_value *x) {
  double number;
  return kiln_is_float(x->dtype) && kiln_dtype_bits(x->dtype) >= 16 && kiln_match_number(x, &number) &&
         is_power_of_two(number);
}

/* x / 2^n = x * 2^-n, and (x * 2^n) * 2^-n = x. */
static kiln_value *merge_powers_of_two(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_value *outer, *inner, *x;
  double a = 1, b = 1;
  if (value->as.op == KILN_OP_DIV && is_power_of_two_tensor(value->inputs[1]) &&
      kiln_match_number(value->inputs[1], &a))
    return kiln_mul(value->inputs[0], kiln_like(value, 1 / a));
  if (!kiln_match_either(value, KILN_OP_MUL, is_power_of_two_tensor, &outer, &x) ||
      !kiln_match_either(x, KILN_OP_MUL, is_power_of_two_tensor, &inner, &x))
    return NULL;
  return kiln_match_number(outer, &a) && kiln_match_number(inner, &b) && a * b == 1 ? x : NULL;
}

static bool holds_every_value(kiln_dtype wide, kiln_dtype narrow) {
  if (narrow == KILN_BOOL) return wide != KILN_FLOAT8_E8M0 && kiln_dtype_bits(wide) >= 8;
  if (kiln_is_float(narrow)) return wide == KILN_FLOAT64 || (wide == KILN_FLOAT32 && kiln_is_half(narrow));
  return kiln_dtype_kind(wide) == KILN_KIND_SIGNED && kiln_dtype_bits(wide) > kiln_dtype_bits(narrow);
}

/* A cast that loses nothing need not happen before another. */
static kiln_value *merge_casts(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  const kiln_value *inner = value->inputs[0];
  if (value->as.op != KILN_OP_CAST || !kiln_is_map(inner, KILN_OP_CAST)) return NULL;
  /* Out to float32 and back rounds what was computed, and a pin may demand that. */
  if (value->graph->pins && value->graph->pins->rounds && kiln_is_half(value->dtype) &&
      inner->inputs[0]->dtype == value->dtype && !kiln_is_exactly(kiln_view_root(inner->inputs[0]), value->dtype))
    return NULL;
  return holds_every_value(inner->dtype, inner->inputs[0]->dtype) ? kiln_cast(inner->inputs[0], value->dtype) : NULL;
}

/* A comparison of ramps that comes out the same everywhere, as in masks that exporters build for every case. */
static kiln_value *decide_comparison(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_layout a, b;
  if (value->as.op != KILN_OP_LESS && value->as.op != KILN_OP_LESS_EQUAL) return NULL;
  if (!kiln_as_ramp(value->inputs[0], &a) || !kiln_as_ramp(value->inputs[1], &b)) return NULL;
  kiln_size low = kiln_size_sub(a.offset, b.offset), high = low;
  for (int i = 0; i < kiln_rank(value); i++) {
    kiln_size stride = kiln_size_sub(a.strides[i], b.strides[i]);
    if (!kiln_size_is_constant(stride) || stride.constant < INT32_MIN || stride.constant > INT32_MAX) return NULL;
    kiln_size *end = stride.constant < 0 ? &low : &high;
    *end = kiln_size_add(*end, kiln_size_mul(stride, kiln_size_plus(kiln_dim(value, i), -1)));
  }
  int64_t limit = value->as.op == KILN_OP_LESS ? 0 : 1; /* The comparison is a - b < limit. */
  if (kiln_size_most(high) >= limit && kiln_size_least(low) < limit) return NULL;
  return kiln_uniform(value->graph, KILN_BOOL, &value->shape, kiln_size_most(high) < limit);
}

/* A view that lies within one part of a concatenation is a view of that part. */
static kiln_value *view_one_part(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  const kiln_value *whole = value->inputs[0];
  if (whole->primitive != KILN_CONCAT) return NULL;
  kiln_view view = *value->as.view;
  int axis = whole->as.axis;
  kiln_size span = kiln_size_of(0);
  for (int i = 0; i < kiln_rank(value); i++) {
    if (view.source[i] != axis) continue;
    if (kiln_size_least(view.step[i]) < 0) return NULL;
    span = kiln_size_add(span, kiln_size_mul(view.step[i], kiln_size_plus(kiln_dim(value, i), -1)));
  }
  for (int i = 0; i < whole->input_count && kiln_size_least(view.start[axis]) >= 0; i++) {
    kiln_size length = kiln_dim(whole->inputs[i], axis);
    if (kiln_size_least(kiln_size_less(kiln_size_add(view.start[axis], span), length)) > 0)
      return kiln_view_of(whole->inputs[i], &value->shape, &view);
    view.start[axis] = kiln_size_sub(view.start[axis], length);
  }
  return NULL;
}

/* The one view that shows `a` and then `b` along `axis`, or NULL. */
static kiln_value *join_neighbours(const kiln_value *a, const kiln_value *b, int axis) {
  if (a->primitive != KILN_VIEW || b->primitive != KILN_VIEW || a->inputs[0] != b->inputs[0]) return NULL;
  const kiln_view *first = a->as.view, *second = b->as.view;
  int source = first->source[axis];
  if (source < 0) return NULL;
  for (int i = 0; i < kiln_rank(a); i++)
    if (first->source[i] != second->source[i] || !kiln_size_same(first->step[i], second->step[i])) return NULL;
  for (int i = 0; i < kiln_rank(a->inputs[0]); i++) {
    kiln_size skipped = i == source ? kiln_size_mul(first->step[axis], kiln_dim(a, axis)) : kiln_size_of(0);
    if (!kiln_size_same(kiln_size_add(first->start[i], skipped), second->start[i])) return NULL;
  }
  kiln_shape shape = a->shape;
  shape.dims[axis] = kiln_size_add(shape.dims[axis], kiln_dim(b, axis));
  return kiln_view_of(a->inputs[0], &shape, first);
}

/* Joins again what a Split cut apart, and flattens concatenations along one axis. */
static kiln_value *merge_parts(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  enum { MOST_MERGED_PARTS = 256 }; /* A chain of joins copies the list of parts at each link. */
  kiln_arena *arena = value->graph->arena;
  int axis = value->as.axis;
  kiln_values parts = {0};
  bool changed = false;
  for (int i = 0; i < value->input_count; i++) {
    kiln_value *part = value->inputs[i];
    kiln_value *joined = parts.count ? join_neighbours(parts.at[parts.count - 1], part, axis) : NULL;
    bool nested = part->primitive == KILN_CONCAT && part->as.axis == axis && part->uses == 1 &&
                  part->tier == value->tier && part->input_count <= MOST_MERGED_PARTS;
    if (joined) parts.at[parts.count - 1] = joined;
    else if (!nested) KILN_PUSH(arena, parts, part);
    else
      for (int k = 0; k < part->input_count; k++) KILN_PUSH(arena, parts, part->inputs[k]);
    changed |= joined || nested;
  }
  return changed ? kiln_concat(parts.count, parts.at, axis) : NULL;
}

const kiln_rule kiln_simplifying_rules[] = {
    {"drop-identity", KILN_MAP, drop_identity},
    {"merge-powers-of-two", KILN_MAP, merge_powers_of_two},
    {"merge-casts", KILN_MAP, merge_casts},
    {"decide-comparison", KILN_MAP, decide_comparison},
    {"view-one-part", KILN_VIEW, view_one_part},
    {"merge-parts", KILN_CONCAT, merge_parts},
    {0},
};
