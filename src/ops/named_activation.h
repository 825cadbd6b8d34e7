/* Activations that a node names in an attribute, as the recurrent layers and ONNX Runtime's fused nodes do. */
#pragma once

#include "ops/operator.h"

typedef struct {
  const char *name;
  int parameter_count; /* none, alpha, or both */
  float alpha, beta;
  kiln_value *(*apply)(kiln_value *x, kiln_value *alpha, kiln_value *beta);
} kiln_named_activation;

/* With its default parameters. The name may have any case; an unknown one is refused. */
kiln_named_activation kiln_activation_named(const char *name);
kiln_value *kiln_activate(const kiln_named_activation *activation, kiln_value *x);
