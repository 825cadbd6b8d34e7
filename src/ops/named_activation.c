#include "ops/named_activation.h"

#include <float.h>
#include <strings.h>

#define ACTIVATION(name, formula)                                               \
  static kiln_value *name(kiln_value *x, kiln_value *alpha, kiln_value *beta) { \
    (void)alpha, (void)beta;                                                    \
    return formula;                                                             \
  }

static kiln_value *is_negative(kiln_value *x) { return kiln_less(x, kiln_like(x, 0)); }

/* log(1 + exp(-|x|)), which cannot overflow. */
static kiln_value *softplus_tail(kiln_value *x) {
  return kiln_unary(KILN_OP_LOG1P, kiln_unary(KILN_OP_EXP, kiln_unary(KILN_OP_NEG, kiln_unary(KILN_OP_ABS, x))));
}

ACTIVATION(affine, kiln_add(kiln_mul(x, alpha), beta))
ACTIVATION(clip, kiln_clamp(x, alpha, beta))
ACTIVATION(elu, kiln_select(is_negative(x), kiln_mul(kiln_unary(KILN_OP_EXPM1, x), alpha), x))
ACTIVATION(hard_sigmoid, kiln_clamp(affine(x, alpha, beta), kiln_like(x, 0), kiln_like(x, 1)))
ACTIVATION(hyperbolic_tangent, kiln_unary(KILN_OP_TANH, x))
ACTIVATION(leaky_relu, kiln_select(is_negative(x), kiln_mul(x, alpha), x))
ACTIVATION(relu, kiln_max(x, kiln_like(x, 0)))
ACTIVATION(scaled_tanh, kiln_mul(kiln_unary(KILN_OP_TANH, kiln_mul(x, beta)), alpha))
ACTIVATION(sigmoid, kiln_unary(KILN_OP_SIGMOID, x))
ACTIVATION(softplus, kiln_add(relu(x, alpha, beta), softplus_tail(x)))
ACTIVATION(softsign, kiln_div(x, kiln_add(kiln_unary(KILN_OP_ABS, x), kiln_like(x, 1))))
ACTIVATION(thresholded_relu, kiln_select(kiln_less(alpha, x), x, kiln_like(x, 0)))

static const kiln_named_activation activations[] = {
    {"Affine", 2, 1, 0, affine},
    {"Clip", 2, -FLT_MAX, FLT_MAX, clip},
    {"Elu", 1, 1, 0, elu},
    {"HardSigmoid", 2, 0.2F, 0.5F, hard_sigmoid},
    {"LeakyRelu", 1, 0.01F, 0, leaky_relu},
    {"Relu", 0, 0, 0, relu},
    {"ScaledTanh", 2, 1, 1, scaled_tanh},
    {"Sigmoid", 0, 0, 0, sigmoid},
    {"Softplus", 0, 0, 0, softplus},
    {"Softsign", 0, 0, 0, softsign},
    {"Tanh", 0, 0, 0, hyperbolic_tangent},
    {"ThresholdedRelu", 1, 1, 0, thresholded_relu},
};

kiln_named_activation kiln_activation_named(const char *name) {
  for (int i = 0; i < KILN_COUNT(activations); i++)
    if (strcasecmp(activations[i].name, name) == 0) return activations[i];
  KILN_DECLINE("activation '%s' is unknown; use one such as Relu, Sigmoid or Tanh", name);
}

kiln_value *kiln_activate(const kiln_named_activation *activation, kiln_value *x) {
  return activation->apply(x, kiln_like(x, activation->alpha), kiln_like(x, activation->beta));
}
