/* Recognises softmax(scale * q k' + bias) v, so that the scores never reach memory. */
#include <math.h>

#include "passes/rewrite.h"

/* Beyond this a tile of the result no longer fits in a GPU's registers. */
enum { LARGEST_GPU_HEAD = 256, MOST_STEPS = 16 };

/* scores = scale * product + bias */
typedef struct {
  kiln_value *product, *bias;
  double scale;
} scores_form;

/* Strong typing would otherwise put the scores of every 16-bit model in memory. */
static kiln_value *peel_casts(kiln_value *x) {
  return x->graph->pins && x->graph->pins->strongly_typed ? kiln_peel_all_casts(x) : kiln_peel_casts(x);
}

static void add_bias(scores_form *form, kiln_value *term) {
  form->bias = form->bias ? kiln_add(kiln_cast(form->bias, term->dtype), term) : term;
}

/* Adding such a number to a score gives the number, so a mask that selects it is also a bias. */
static bool swamps_scores(const kiln_value *x) {
  double number;
  return kiln_match_number(x, &number) && number <= -1e20;
}

static bool match_scores(kiln_value *x, int steps, scores_form *form) {
  double number;
  if (x->uses != 1 || !steps) return false;
  if (x->primitive == KILN_MATMUL) {
    *form = (scores_form){x, NULL, 1};
    return true;
  }
  if (peel_casts(x) != x) return match_scores(x->inputs[0], steps - 1, form);
  for (int i = 0; i < 2 && x->primitive == KILN_MAP && x->input_count >= 2; i++) {
    kiln_value **operands = x->inputs + (x->as.op == KILN_OP_SELECT), *inner = operands[i], *other = operands[1 - i];
    bool scales = (x->as.op == KILN_OP_MUL || (x->as.op == KILN_OP_DIV && !i)) && kiln_match_number(other, &number);
    bool masks = x->as.op == KILN_OP_SELECT && swamps_scores(other);
    if (!(scales || masks || x->as.op == KILN_OP_ADD) || !match_scores(inner, steps - 1, form)) continue;
    if (scales) {
      form->scale = x->as.op == KILN_OP_DIV ? form->scale / number : form->scale * number;
      if (form->bias) form->bias = kiln_binary(x->as.op, kiln_cast(form->bias, x->dtype), other);
    } else if (masks) {
      kiln_value *kept = form->bias ? kiln_cast(form->bias, x->dtype) : kiln_like(x, 0);
      form->bias = kiln_select(x->inputs[0], i ? other : kept, i ? kept : other);
    } else {
      add_bias(form, other);
    }
    return true;
  }
  return false;
}

/* select(isnan(p), 0, p), which turns a fully masked row into zeros. */
static kiln_value *peel_nan_guard(kiln_value *x) {
  if (!kiln_is_map(x, KILN_OP_SELECT) || !kiln_is_number(x->inputs[1], 0) || !kiln_is_map(x->inputs[0], KILN_OP_NOT))
    return x;
  const kiln_value *test = x->inputs[0]->inputs[0];
  kiln_value *p = x->inputs[2];
  bool guards = kiln_is_map(test, KILN_OP_EQUAL) && test->inputs[0] == p && test->inputs[1] == p;
  return guards && p->uses == 3 ? p : x;
}

static bool suits_target(const kiln_value *q, const kiln_value *v, const kiln_pass_options *options) {
  kiln_size sizes[] = {kiln_dim(q, -1), kiln_dim(v, -1)};
  for (int i = 0; i < 2; i++)
    if (!kiln_size_is_constant(sizes[i]) || (options->gpu && sizes[i].constant > LARGEST_GPU_HEAD)) return false;
  return q->dtype == v->dtype && (!options->gpu || kiln_is_half(q->dtype) || options->precision != KILN_PRECISION_FP32);
}

static kiln_value *transposed(kiln_value *x) { return kiln_swap_axes(x, kiln_rank(x) - 2, kiln_rank(x) - 1); }

static kiln_dtype pinned_dtype(const kiln_value *product) { return product->pin ? product->pin->precision : 0; }

/* `mix` is the product of the weights and `v`. */
static kiln_value *fuse(const kiln_value *mix, kiln_value *weights, kiln_value *v, const kiln_pass_options *options) {
  if (weights->uses != 1) return NULL;
  kiln_value *guarded = peel_casts(weights), *unguarded = peel_nan_guard(guarded);
  const kiln_value *softmax = peel_casts(unguarded);
  if (softmax->primitive != KILN_SOFTMAX || softmax->as.reduce.axes != kiln_axis_bit(kiln_rank(softmax) - 1))
    return NULL;
  if (softmax->uses != 1 && (softmax != unguarded || guarded == unguarded)) return NULL;
  scores_form form;
  if (!match_scores(softmax->inputs[0], MOST_STEPS, &form) || !suits_target(form.product->inputs[0], v, options))
    return NULL;
  /* One kernel rounds all its factors alike, and the weights are among them. */
  if (pinned_dtype(mix) != pinned_dtype(form.product) || kiln_wide_output_pin(weights)) return NULL;
  if (kiln_wide_output_pin(form.product->inputs[0]) || kiln_wide_output_pin(form.product->inputs[1])) return NULL;

  kiln_value *q = kiln_peel_scale(form.product->inputs[0], &form.scale);
  kiln_value *k = transposed(kiln_peel_scale(form.product->inputs[1], &form.scale));
  if (!isnormal((float)form.scale) || (form.bias && form.bias->dtype == KILN_FLOAT64)) return NULL;
  v->graph->pin = mix->pin;
  kiln_value *fused = kiln_attention(q, k, v, form.bias, (float)form.scale, guarded != unguarded);
  v->graph->pin = NULL;
  return fused;
}

static kiln_value *recognise_attention(kiln_value *value, const kiln_pass_options *options) {
  kiln_value *a = value->inputs[0], *b = value->inputs[1];
  if (!kiln_is_fusable_anchor(value) || kiln_is_quantized_product(value)) return NULL;
  kiln_value *fused = fuse(value, a, b, options);
  /* v p' is (p v')'. */
  if (!fused && b->primitive == KILN_VIEW && b->uses == 1 && transposed(b) == b->inputs[0]) {
    fused = fuse(value, b->inputs[0], transposed(a), options);
    if (fused) fused = transposed(fused);
  }
  return fused && kiln_shape_same(&fused->shape, &value->shape) ? fused : NULL;
}

kiln_value *kiln_spell_out_attention(const kiln_value *attention) {
  kiln_value *const *x = attention->inputs;
  kiln_value *scores = kiln_matmul(kiln_widen(x[0]), transposed(kiln_widen(x[1])));
  scores = kiln_mul(scores, kiln_like(scores, attention->as.attention.scale));
  if (attention->input_count > 3) scores = kiln_add(scores, kiln_widen(x[3]));
  kiln_value *weights = kiln_softmax(scores, kiln_axis_bit(kiln_rank(scores) - 1));
  if (attention->as.attention.zero_masked_rows)
    weights = kiln_select(kiln_is_nan(weights), kiln_like(weights, 0), weights);
  return kiln_cast(kiln_matmul(weights, kiln_widen(x[2])), attention->dtype);
}

const kiln_rule kiln_attention_rules[] = {
    {"recognise-attention", KILN_MATMUL, recognise_attention},
    {0},
};
