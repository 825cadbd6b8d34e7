/* Recognises activations and norms that an exporter spelled out. */
#include <math.h>

#include "passes/rewrite.h"

/* Constants in a model are often given to a few digits, or rounded to its 16-bit type. */
static bool is_close(double found, double exact, kiln_dtype dtype) {
  double tolerance = dtype == KILN_BFLOAT16  ? 1e-2
                     : dtype == KILN_FLOAT16 ? 2e-3
                     : dtype == KILN_FLOAT32 ? 2e-6
                                             : 1e-12;
  return fabs(found - exact) <= tolerance * fabs(exact);
}

/* ---- Activations */

static bool is_sigmoid(const kiln_value *x) { return kiln_is_map(x, KILN_OP_SIGMOID); }

static kiln_value *recognise_silu(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  for (int i = 0; i < 2 && value->as.op == KILN_OP_MUL; i++)
    if (is_sigmoid(value->inputs[i]) && value->inputs[i]->inputs[0] == value->inputs[1 - i])
      return kiln_unary(KILN_OP_SILU, value->inputs[1 - i]);
  return NULL;
}

enum { TERMS = 4 };

/* Whether `y` is a cubic in `x`, and its coefficients. */
static bool match_cubic(kiln_value *y, const kiln_value *x, int depth, double *out) {
  for (int i = 0; i < TERMS; i++) out[i] = 0;
  y = kiln_peel_casts(y);
  out[1] = y == x;
  if (y == x || kiln_match_number(y, &out[0])) return true;
  double a[TERMS], b[TERMS];
  if (!depth || y->primitive != KILN_MAP || y->input_count != 2) return false;
  if (!match_cubic(y->inputs[0], x, depth - 1, a) || !match_cubic(y->inputs[1], x, depth - 1, b)) return false;
  for (int i = 0; i < TERMS; i++) {
    if (y->as.op == KILN_OP_ADD) out[i] = a[i] + b[i];
    else if (y->as.op == KILN_OP_DIV && (!i || b[i] == 0)) out[i] = a[i] / b[0];
    else if (y->as.op != KILN_OP_MUL) return false;
    for (int k = 0; k < TERMS && y->as.op == KILN_OP_MUL; k++) {
      if (i + k < TERMS) out[i + k] += a[i] * b[k];
      else if (a[i] * b[k] != 0) return false;
    }
  }
  return true;
}

static bool is_one(const kiln_value *x) { return kiln_is_number(x, 1); }

/* x * (1 + erf(x / sqrt(2))) is twice GELU, wherever the half is applied; so is the same with tanh of a cubic. */
static kiln_value *recognise_gelu(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  for (int i = 0; i < 2 && value->as.op == KILN_OP_MUL; i++) {
    double factor = 2, c[TERMS];
    kiln_value *one, *curve;
    if (!kiln_match_either(kiln_peel_scale(value->inputs[i], &factor), KILN_OP_ADD, is_one, &one, &curve)) continue;
    curve = kiln_peel_casts(curve);
    bool exact = kiln_is_map(curve, KILN_OP_ERF);
    if (!exact && !kiln_is_map(curve, KILN_OP_TANH)) continue;
    kiln_value *x = value->inputs[1 - i];
    if (!match_cubic(curve->inputs[0], kiln_peel_casts(x), 6, c)) {
      x = kiln_peel_scale(x, &factor);
      if (!match_cubic(curve->inputs[0], kiln_peel_casts(x), 6, c)) continue;
    }
    double slope = exact ? M_SQRT1_2 : M_2_SQRTPI * M_SQRT1_2, cubic = exact ? 0 : 0.044715 * slope;
    if (c[0] != 0 || c[2] != 0 || !is_close(c[1], slope, x->dtype) || !is_close(c[3], cubic, x->dtype)) continue;
    return kiln_mul(kiln_unary(exact ? KILN_OP_GELU : KILN_OP_GELU_TANH, x), kiln_like(x, factor));
  }
  return NULL;
}

/* ---- Norms */

static kiln_value *peel(kiln_value *x) { return kiln_peel_casts(kiln_peel_broadcast(kiln_peel_casts(x))); }

static kiln_size reduced_count(const kiln_value *sum) {
  kiln_size count = kiln_size_of(1);
  for (int i = 0; i < kiln_rank(sum); i++)
    if (kiln_axis_in(sum->as.reduce.axes, i)) count = kiln_size_mul(count, kiln_dim(sum->inputs[0], i));
  return count;
}

static bool is_size(const kiln_value *x, kiln_size size) {
  x = kiln_view_root(x);
  if (!kiln_is_map(x, KILN_OP_CAST) || !x->inputs[0]->contents) return false;
  return kiln_size_is(kiln_shape_count(&x->shape), 1) && kiln_size_same(x->inputs[0]->contents[0], size);
}

/* Returns the sum of which `x` is the mean, or NULL. */
static const kiln_value *match_mean(kiln_value *x) {
  double factor = 1;
  kiln_value *sum = kiln_peel_scale(x = peel(x), &factor);
  bool dynamic = sum == x && kiln_is_map(x, KILN_OP_DIV);
  if (dynamic) sum = x->inputs[0];
  if (sum->primitive != KILN_REDUCE || sum->as.reduce.how != KILN_SUM) return NULL;
  kiln_size count = reduced_count(sum);
  if (dynamic) return is_size(x->inputs[1], count) ? sum : NULL;
  return kiln_size_is_constant(count) && is_close(factor * (double)count.constant, 1, sum->dtype) ? sum : NULL;
}

static bool is_known_number(const kiln_value *x) { return kiln_match_number(x, &(double){0}); }

/* Whether `spread` is sqrt(mean(y * y) + epsilon). */
static bool match_spread(kiln_value *spread, kiln_value *y, kiln_axis_set *out_axes, double *out_epsilon) {
  kiln_value *epsilon, *variance;
  spread = peel(spread);
  if (!kiln_is_map(spread, KILN_OP_SQRT) ||
      !kiln_match_either(peel(spread->inputs[0]), KILN_OP_ADD, is_known_number, &epsilon, &variance))
    return false;
  const kiln_value *sum = match_mean(variance);
  const kiln_value *square = sum ? kiln_peel_casts(sum->inputs[0]) : NULL;
  if (!square || !kiln_is_map(square, KILN_OP_MUL)) return false;
  *out_axes = sum->as.reduce.axes;
  return kiln_peel_casts(square->inputs[0]) == y && kiln_peel_casts(square->inputs[1]) == y &&
         kiln_match_number(epsilon, out_epsilon);
}

/* The divisor, if `x` is one over something. */
static kiln_value *match_reciprocal(kiln_value *x) {
  x = peel(x);
  return kiln_is_map(x, KILN_OP_DIV) && is_one(x->inputs[0]) ? x->inputs[1] : NULL;
}

static kiln_value *recognise_norm(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  bool divides = value->as.op == KILN_OP_DIV;
  if ((!divides && value->as.op != KILN_OP_MUL) || !kiln_is_float(value->dtype)) return NULL;
  for (int i = 0; i < (divides ? 1 : 2); i++) {
    kiln_value *y = kiln_peel_casts(value->inputs[i]), *other = value->inputs[1 - i];
    kiln_value *spread = divides ? other : match_reciprocal(other);
    kiln_axis_set axes;
    double epsilon;
    if (!spread || !match_spread(spread, y, &axes, &epsilon)) continue;
    const kiln_value *sum = kiln_is_map(y, KILN_OP_SUB) ? match_mean(y->inputs[1]) : NULL;
    bool centered =
        sum && sum->as.reduce.axes == axes && kiln_peel_casts(sum->inputs[0]) == kiln_peel_casts(y->inputs[0]);
    kiln_value *x = centered ? y->inputs[0] : y;
    if (kiln_dtype_bits(x->dtype) < kiln_dtype_bits(value->dtype)) x = kiln_cast(x, value->dtype);
    return kiln_cast(kiln_norm(x, axes, centered, epsilon), value->dtype);
  }
  return NULL;
}

const kiln_rule kiln_idiom_rules[] = {
    {"recognise-silu", KILN_MAP, recognise_silu},
    {"recognise-gelu", KILN_MAP, recognise_gelu},
    {"recognise-norm", KILN_MAP, recognise_norm},
    {0},
};
