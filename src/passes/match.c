#include "passes/rewrite.h"

bool kiln_match_number(const kiln_value *x, double *out_number) {
  kiln_scalar scalar;
  if (!kiln_is_uniform(x, &scalar)) return false;
  *out_number = kiln_scalar_cast(scalar, x->dtype, KILN_FLOAT64).f;
  return true;
}

bool kiln_is_number(const kiln_value *x, double number) {
  double found;
  return kiln_match_number(x, &found) && found == number;
}

bool kiln_match_either(const kiln_value *x, kiln_op op, bool (*is_wanted)(const kiln_value *), kiln_value **out_wanted,
                       kiln_value **out_other) {
  for (int i = 0; i < 2 && kiln_is_map(x, op); i++) {
    if (!is_wanted(x->inputs[i])) continue;
    *out_wanted = x->inputs[i];
    *out_other = x->inputs[1 - i];
    return true;
  }
  return false;
}

kiln_value *kiln_review(const kiln_value *view, kiln_value *x) {
  return view->primitive == KILN_RESHAPE ? kiln_reshape(x, view->shape) : kiln_view_of(x, &view->shape, view->as.view);
}

static kiln_value *peel_scale(kiln_value *x, double *factor, int steps) {
  for (double number; steps-- && kiln_is_float(x->dtype);) {
    if (kiln_is_view(x)) {
      kiln_value *inner = peel_scale(x->inputs[0], factor, steps);
      return inner == x->inputs[0] ? x : kiln_review(x, inner);
    }
    bool multiplies = kiln_is_map(x, KILN_OP_MUL), divides = kiln_is_map(x, KILN_OP_DIV);
    int scalar = multiplies && kiln_match_number(x->inputs[0], &number) ? 0 : 1;
    if (!(multiplies || divides) || !kiln_match_number(x->inputs[scalar], &number)) break;
    *factor = divides ? *factor / number : *factor * number;
    x = x->inputs[1 - scalar];
  }
  return x;
}

/* Every product is matched this way, so without a limit a long chain of them would take quadratic time. */
kiln_value *kiln_peel_scale(kiln_value *x, double *factor) {
  enum { MOST_STEPS = 8 };
  return peel_scale(x, factor, MOST_STEPS);
}

static bool is_ordinary_float(kiln_dtype dtype) { return kiln_is_float(dtype) && kiln_dtype_bits(dtype) >= 16; }

static kiln_value *peel_casts(kiln_value *x, bool keep_roundings) {
  while (kiln_is_map(x, KILN_OP_CAST) && is_ordinary_float(x->dtype) && is_ordinary_float(x->inputs[0]->dtype) &&
         !(keep_roundings && kiln_is_half(x->dtype)))
    x = x->inputs[0];
  return x;
}

kiln_value *kiln_peel_casts(kiln_value *x) { return peel_casts(x, x->graph->pins && x->graph->pins->rounds); }
kiln_value *kiln_peel_all_casts(kiln_value *x) { return peel_casts(x, false); }

const kiln_pin *kiln_wide_output_pin(const kiln_value *x) {
  for (const kiln_origin *origin = kiln_view_root(x)->origins; origin; origin = origin->next) {
    const kiln_pin *pin = kiln_pin_of(x->graph->pins, origin->node);
    for (int i = 0; pin && i < pin->output_count; i++)
      if (pin->outputs[i] == KILN_FLOAT32) return pin;
  }
  return NULL;
}

kiln_value *kiln_peel_broadcast(kiln_value *x) { return kiln_unbroadcast(x, kiln_repeating_axes(x)); }

bool kiln_is_constant_data(const kiln_value *x) { return kiln_view_root(x)->tier == KILN_AT_BUILD; }

bool kiln_is_one_to_one(const kiln_value *view, kiln_axes *out_order) {
  if (view->primitive == KILN_RESHAPE) return true;
  const kiln_value *x = view->inputs[0];
  kiln_layout seen = kiln_layout_row_major(&x->shape);
  kiln_layout_through(view, &seen, &seen);
  *out_order = kiln_layout_order(&view->shape, &seen);
  kiln_layout dense = kiln_layout_dense(&view->shape, *out_order);
  return kiln_layout_same(&view->shape, &dense, &seen) &&
         kiln_size_same(kiln_shape_count(&view->shape), kiln_shape_count(&x->shape));
}
