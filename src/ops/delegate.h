/* For an operator that is a standard one with steps before or after it. */
#pragma once

#include "ops/operator.h"

/* The first output of the ai.onnx operator `name`, as the newest opset defines it, on these inputs and with the
 * attributes of `site`. Inputs that are left out are NULL. */
kiln_value *kiln_delegate(const kiln_site *site, const char *name, int count, kiln_value *const *inputs);
#define KILN_DELEGATE(site, name, ...) \
  kiln_delegate(site, name, KILN_COUNT(((kiln_value *[]){__VA_ARGS__})), (kiln_value *[]){__VA_ARGS__})

/* The domain of ONNX Runtime's own operators. */
#define KILN_MICROSOFT "com.microsoft"
