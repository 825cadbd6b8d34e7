/* Rules that gather the constants after a quantized product into one scale and one bias: those of a BatchNorm, and the
 * scale of the next quantization. They change the rounding of float32, which can move a result by one step. */
#include "passes/quantized.h"

enum { SEARCH_DEPTH = 6, LONGEST_EPILOGUE = 16 };

static bool counts_steps(const kiln_value *x) {
  if (kiln_is_map(x, KILN_OP_SUB) && kiln_is_constant_data(x->inputs[1])) x = x->inputs[0];
  return kiln_is_quantized_product(x) || kiln_widens_steps(x) ||
         (kiln_is_map(x, KILN_OP_CAST) && kiln_is_integer_sum(x->inputs[0]));
}

/* `x` times a constant, if that takes no more work than `x`; or NULL. */
static kiln_value *absorb(kiln_value *x, kiln_value *factor, int depth) {
  if (kiln_is_constant_data(x)) return kiln_mul(x, factor);
  if (x->primitive != KILN_MAP || x->uses != 1 || !depth) return NULL;
  double number;
  switch (x->as.op) {
  case KILN_OP_MUL:
    if (!counts_steps(x->inputs[0]) || !kiln_is_constant_data(x->inputs[1])) return NULL;
    return kiln_mul(x->inputs[0], kiln_mul(x->inputs[1], factor));
  case KILN_OP_MIN:
  case KILN_OP_MAX:
    if (!kiln_match_number(factor, &number) || !(number > 0)) return NULL;
    break;
  case KILN_OP_ADD:
  case KILN_OP_SUB: break;
  default: return NULL;
  }
  kiln_value *a = absorb(x->inputs[0], factor, depth - 1), *b = a ? absorb(x->inputs[1], factor, depth - 1) : NULL;
  return b ? kiln_binary(x->as.op, a, b) : NULL;
}

static bool is_scaled_steps(const kiln_value *x) { return kiln_is_map(x, KILN_OP_MUL) && counts_steps(x->inputs[0]); }

static kiln_value *merge_constants(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_value *outer, *inner, *x;
  if (value->dtype != KILN_FLOAT32 || value->tier != KILN_PER_RUN) return NULL;
  if (kiln_match_either(value, KILN_OP_MUL, kiln_is_constant_data, &outer, &x)) return absorb(x, outer, SEARCH_DEPTH);
  if (!kiln_match_either(value, KILN_OP_ADD, kiln_is_constant_data, &outer, &x) || x->uses != 1 ||
      !kiln_match_either(x, KILN_OP_ADD, kiln_is_constant_data, &inner, &x) || !is_scaled_steps(x))
    return NULL;
  return kiln_add(x, kiln_add(inner, outer));
}

/* Such numbers carry the rounding of long sums, so they have no exact ties for a division to keep. */
static bool follows_long_sums(const kiln_value *x) {
  for (int i = 0; i < LONGEST_EPILOGUE && (x->primitive == KILN_MAP || kiln_is_view(x)); i++) {
    const kiln_value *next = x->inputs[0];
    for (int k = 1; k < x->input_count; k++)
      if (kiln_view_root(x->inputs[k])->tier == KILN_PER_RUN &&
          (kiln_view_root(next)->tier != KILN_PER_RUN || x->inputs[k]->position > next->position))
        next = x->inputs[k];
    x = next;
  }
  return kiln_is_matrix_work(x) || x->primitive == KILN_NORM || x->primitive == KILN_SOFTMAX;
}

static kiln_value *multiply_instead(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  if (value->as.op != KILN_OP_QUANTIZE) return NULL;
  const kiln_value *steps = kiln_peel_casts(value->inputs[0]);
  if (!kiln_is_map(steps, KILN_OP_DIV) || !kiln_is_constant_data(steps->inputs[1]) ||
      !follows_long_sums(steps->inputs[0]))
    return NULL;
  kiln_value *scale = kiln_cast(steps->inputs[1], KILN_FLOAT32);
  kiln_value *product = kiln_mul(kiln_cast(steps->inputs[0], KILN_FLOAT32), kiln_div(kiln_like(scale, 1), scale));
  return kiln_quantize(product, value->inputs[1], value->dtype);
}

static bool is_zero(const kiln_value *x) { return kiln_is_number(x, 0); }

/* Steps that start at 0 leave a ReLU nothing to do. */
static kiln_value *drop_relu(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_value *zero, *x;
  if (value->as.op != KILN_OP_QUANTIZE || value->dtype != KILN_UINT8 || !is_zero(value->inputs[1])) return NULL;
  return kiln_match_either(value->inputs[0], KILN_OP_MAX, is_zero, &zero, &x) ? kiln_quantize(x, NULL, KILN_UINT8)
                                                                              : NULL;
}

const kiln_rule kiln_scale_folding_rules[] = {
    {"multiply-instead", KILN_MAP, multiply_instead},
    {"drop-relu", KILN_MAP, drop_relu},
    {"merge-constants", KILN_MAP, merge_constants},
    {0},
};
