/* Activation functions. A formula of several steps is computed in at least float32, and rounded once. */
#include "ops/operands.h"

static kiln_value *wide_input(kiln_site *site) { return kiln_widen(kiln_expect_float(site->inputs[0], "the input")); }

static void set_output(kiln_site *site, kiln_value *y) { site->outputs[0] = kiln_cast(y, site->inputs[0]->dtype); }

static kiln_value *coefficient(const kiln_site *site, const kiln_value *x, const char *name, float fallback) {
  return kiln_like(x, kiln_attribute_float(site, name, fallback));
}

static kiln_value *where_negative(kiln_value *x, kiln_value *y) {
  return kiln_select(kiln_less(x, kiln_like(x, 0)), y, x);
}

static void lower_scalar_op(kiln_site *site) { site->outputs[0] = kiln_unary((kiln_op)site->variant, site->inputs[0]); }

static void lower_relu(kiln_site *site) { site->outputs[0] = kiln_max(site->inputs[0], kiln_like(site->inputs[0], 0)); }

static void lower_leaky_relu(kiln_site *site) {
  kiln_value *x = wide_input(site);
  set_output(site, where_negative(x, kiln_mul(x, coefficient(site, x, "alpha", 0.01F))));
}

static void lower_prelu(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  site->outputs[0] = where_negative(x, kiln_mul(x, kiln_broadcast(site->inputs[1], &x->shape)));
}

static void lower_thresholded_relu(kiln_site *site) {
  kiln_value *x = wide_input(site);
  set_output(site, kiln_select(kiln_less(coefficient(site, x, "alpha", 1), x), x, kiln_like(x, 0)));
}

static kiln_value *elu(kiln_value *x, kiln_value *alpha) {
  return where_negative(x, kiln_mul(kiln_unary(KILN_OP_EXPM1, x), alpha));
}

static void lower_elu(kiln_site *site) {
  kiln_value *x = wide_input(site);
  set_output(site, elu(x, coefficient(site, x, "alpha", 1)));
}

static void lower_selu(kiln_site *site) {
  kiln_value *x = wide_input(site);
  kiln_value *y = elu(x, coefficient(site, x, "alpha", 1.6732632F));
  set_output(site, kiln_mul(y, coefficient(site, x, "gamma", 1.050701F)));
}

static void lower_celu(kiln_site *site) {
  kiln_value *x = wide_input(site), *alpha = coefficient(site, x, "alpha", 1);
  set_output(site, where_negative(x, kiln_mul(kiln_unary(KILN_OP_EXPM1, kiln_div(x, alpha)), alpha)));
}

static kiln_value *hard_sigmoid(kiln_value *x, double slope, double offset) {
  kiln_value *line = kiln_add(kiln_mul(x, kiln_like(x, slope)), kiln_like(x, offset));
  return kiln_clamp(line, kiln_like(x, 0), kiln_like(x, 1));
}

static void lower_hard_sigmoid(kiln_site *site) {
  float alpha = kiln_attribute_float(site, "alpha", 0.2F), beta = kiln_attribute_float(site, "beta", 0.5F);
  set_output(site, hard_sigmoid(wide_input(site), alpha, beta));
}

static void lower_hard_swish(kiln_site *site) {
  kiln_value *x = wide_input(site);
  set_output(site, kiln_mul(x, hard_sigmoid(x, 1.0 / 6, 0.5)));
}

/* log(1 + exp(x)), in a form that cannot overflow. */
static kiln_value *softplus(kiln_value *x) {
  kiln_value *small = kiln_unary(KILN_OP_EXP, kiln_unary(KILN_OP_NEG, kiln_unary(KILN_OP_ABS, x)));
  return kiln_add(kiln_max(x, kiln_like(x, 0)), kiln_unary(KILN_OP_LOG1P, small));
}

static void lower_softplus(kiln_site *site) { set_output(site, softplus(wide_input(site))); }

static void lower_mish(kiln_site *site) {
  kiln_value *x = wide_input(site);
  set_output(site, kiln_mul(x, kiln_unary(KILN_OP_TANH, softplus(x))));
}

static void lower_softsign(kiln_site *site) {
  kiln_value *x = wide_input(site);
  set_output(site, kiln_div(x, kiln_add(kiln_unary(KILN_OP_ABS, x), kiln_like(x, 1))));
}

static void lower_swish(kiln_site *site) {
  float alpha = kiln_attribute_float(site, "alpha", 1);
  if (alpha == 1) {
    site->outputs[0] = kiln_unary(KILN_OP_SILU, site->inputs[0]);
    return;
  }
  kiln_value *x = wide_input(site);
  set_output(site, kiln_mul(x, kiln_unary(KILN_OP_SIGMOID, kiln_mul(x, kiln_like(x, alpha)))));
}

static void lower_gelu(kiln_site *site) {
  bool approximate = kiln_attribute_choice(site, "approximate", KILN_CHOICES("none", "tanh"));
  site->outputs[0] = kiln_unary(approximate ? KILN_OP_GELU_TANH : KILN_OP_GELU, site->inputs[0]);
}

static void lower_shrink(kiln_site *site) {
  kiln_value *x = kiln_as_real(site->inputs[0]);
  kiln_value *bias = coefficient(site, x, "bias", 0), *limit = coefficient(site, x, "lambd", 0.5F);
  kiln_value *upper = kiln_select(kiln_less(limit, x), kiln_sub(x, bias), kiln_like(x, 0));
  set_output(site, kiln_select(kiln_less(x, kiln_unary(KILN_OP_NEG, limit)), kiln_add(x, bias), upper));
}

const kiln_operator kiln_activation_operators[] = {
    {"Celu", 1, 1, lower_celu},
    {"Elu", 1, 1, lower_elu},
    {"Gelu", 1, 1, lower_gelu},
    {"HardSigmoid", 1, 1, lower_hard_sigmoid},
    {"HardSwish", 1, 1, lower_hard_swish},
    {"LeakyRelu", 1, 1, lower_leaky_relu},
    {"Mish", 1, 1, lower_mish},
    {"PRelu", 2, 2, lower_prelu},
    {"Relu", 1, 1, lower_relu},
    {"Selu", 1, 1, lower_selu},
    {"Shrink", 1, 1, lower_shrink},
    {"Sigmoid", 1, 1, lower_scalar_op, KILN_OP_SIGMOID},
    {"Softplus", 1, 1, lower_softplus},
    {"Softsign", 1, 1, lower_softsign},
    {"Swish", 1, 1, lower_swish},
    {"Tanh", 1, 1, lower_scalar_op, KILN_OP_TANH},
    {"ThresholdedRelu", 1, 1, lower_thresholded_relu},
    {0},
};
