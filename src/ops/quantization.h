/* The arithmetic of linear quantization. Scales and zero points broadcast against the data; a zero point may be NULL.
 */
#pragma once

#include "ops/operands.h"

/* `steps` is a real tensor that has been divided by its scale. */
kiln_value *kiln_quantize_steps(kiln_value *steps, kiln_value *zero_point, kiln_dtype dtype);
/* Gives float32. */
kiln_value *kiln_dequantize(kiln_value *x, kiln_value *scale, kiln_value *zero_point);

/* A scale or zero point for the whole of `x`, or for each place along `axis`, laid out to broadcast. NULL stays NULL.
 */
kiln_value *kiln_per_axis(kiln_value *parameter, const char *name, const kiln_value *x, int64_t axis);
/* One for each block along `axis`. */
kiln_value *kiln_per_block(kiln_value *parameter, const char *name, const kiln_value *x, int axis, int64_t block_size);

typedef struct {
  kiln_value *data, *scale, *zero_point;
} kiln_quantized;

/* DynamicQuantizeLinear. */
kiln_quantized kiln_quantize_to_range(kiln_value *x);
