/* Conversions between real and quantized tensors. */
#include "ops/quantization.h"

#include <string.h>

#include "ops/arrange.h"
#include "ops/delegate.h"
#include "ops/expect.h"

kiln_value *kiln_quantize_steps(kiln_value *steps, kiln_value *zero_point, kiln_dtype dtype) {
  if (kiln_is_integer(dtype) && kiln_dtype_bits(dtype) <= 16) return kiln_quantize(steps, zero_point, dtype);
  steps = kiln_widen(steps);
  if (zero_point) steps = kiln_add(kiln_unary(KILN_OP_ROUND, steps), kiln_cast(zero_point, steps->dtype));
  return kiln_round_to(steps, dtype);
}

kiln_value *kiln_dequantize(kiln_value *x, kiln_value *scale, kiln_value *zero_point) {
  x = kiln_cast(x, KILN_FLOAT32);
  if (zero_point) x = kiln_sub(x, kiln_cast(zero_point, KILN_FLOAT32));
  return kiln_mul(x, kiln_cast(kiln_expect_float(scale, "a scale"), KILN_FLOAT32));
}

kiln_value *kiln_per_axis(kiln_value *parameter, const char *name, const kiln_value *x, int64_t axis) {
  if (!parameter) return NULL;
  if (kiln_size_is(kiln_shape_count(&parameter->shape), 1)) return kiln_reshape(parameter, (kiln_shape){0});
  bool dynamic = kiln_rank(parameter) == 1 && !kiln_size_is_constant(kiln_dim(parameter, 0));
  if (dynamic && axis >= kiln_rank(x)) return kiln_expect_scalar(parameter, name);
  int along = kiln_axis(axis, kiln_rank(x));
  if (dynamic) return kiln_broadcast(kiln_place_at(parameter, along, kiln_rank(x)), &x->shape);
  return kiln_place_at(kiln_expect_shape(parameter, name, KILN_SHAPE(kiln_dim(x, along))), along, kiln_rank(x));
}

kiln_value *kiln_per_block(kiln_value *parameter, const char *name, const kiln_value *x, int axis, int64_t block_size) {
  if (!parameter) return NULL;
  kiln_shape shape = x->shape;
  shape.dims[axis] = kiln_size_ceil_div(shape.dims[axis], kiln_size_of(block_size));
  parameter = kiln_repeat_each(kiln_expect_shape(parameter, name, shape), axis, kiln_size_of(block_size));
  return kiln_part(parameter, axis, 0, kiln_dim(x, axis));
}

kiln_quantized kiln_quantize_to_range(kiln_value *x) {
  x = kiln_cast(kiln_expect_float(x, "the input"), KILN_FLOAT32);
  kiln_value *zero = kiln_like(x, 0);
  kiln_value *low = kiln_min(kiln_reduce_leading(x, KILN_MINIMUM, kiln_rank(x)), zero);
  kiln_value *range = kiln_sub(kiln_max(kiln_reduce_leading(x, KILN_MAXIMUM, kiln_rank(x)), zero), low);
  range = kiln_select(kiln_equal(range, zero), kiln_like(x, 1), range);
  kiln_value *scale = kiln_div(range, kiln_like(x, UINT8_MAX));
  kiln_value *zero_point = kiln_quantize(kiln_sub(zero, kiln_div(low, scale)), NULL, KILN_UINT8);
  return (kiln_quantized){kiln_quantize_steps(kiln_div(x, scale), zero_point, KILN_UINT8), scale, zero_point};
}

/* ---- The operators */

/* Passes see that a tensor is one number only if it is small, and a wide layer has a long list of equal zero points. */
static kiln_value *as_one_number(kiln_value *parameter) {
  const kiln_value *root = kiln_view_root(parameter);
  int64_t count = root->primitive == KILN_LITERAL ? kiln_shape_count(&root->shape).constant : 0;
  const char *data = root->as.literal.data;
  size_t bytes = kiln_dtype_bytes(root->dtype);
  if (count < 2 || memcmp(data, data + bytes, (size_t)(count - 1) * bytes) != 0) return parameter;
  return kiln_broadcast(kiln_literal(root->graph, root->dtype, 0, NULL, data), &parameter->shape);
}

static kiln_value *read_parameter(const kiln_site *site, int index, const char *name) {
  kiln_value *x = site->inputs[0], *parameter = site->inputs[index] ? as_one_number(site->inputs[index]) : NULL;
  int64_t block_size = kiln_attribute_count(site, "block_size", 0, 0);
  if (block_size == 0) return kiln_per_axis(parameter, name, x, kiln_attribute_int(site, "axis", 1));
  return kiln_per_block(parameter, name, x, kiln_axis_attribute(site, 1, kiln_rank(x)), block_size);
}

/* For an attribute in which 0 stands for the default. */
static kiln_dtype dtype_or(const kiln_site *site, const char *name, kiln_dtype fallback) {
  return kiln_attribute_int(site, name, 0) ? kiln_attribute_dtype(site, name, 0) : fallback;
}

static void lower_quantize_linear(kiln_site *site) {
  kiln_value *scale = read_parameter(site, 1, "y_scale"), *zero_point = read_parameter(site, 2, "y_zero_point");
  kiln_dtype dtype = dtype_or(site, "output_dtype", zero_point ? zero_point->dtype : KILN_UINT8);
  if (zero_point && zero_point->dtype != dtype)
    KILN_REJECT("'output_dtype' is %s, but the zero point is %s; give one type", kiln_dtype_name(dtype),
                kiln_dtype_name(zero_point->dtype));
  kiln_dtype precision = dtype_or(site, "precision", kiln_is_half(scale->dtype) ? scale->dtype : KILN_FLOAT32);
  kiln_value *steps = kiln_div(kiln_cast(site->inputs[0], precision), kiln_cast(scale, precision));
  if (!kiln_is_float(dtype)) {
    site->outputs[0] = kiln_quantize_steps(kiln_expect_float(steps, "'precision'"), zero_point, dtype);
    return;
  }
  if (dtype == KILN_FLOAT8_E4M3FN && kiln_attribute_flag(site, "saturate", true)) {
    site->outputs[0] = kiln_quantize(steps, zero_point, dtype);
    return;
  }
  steps = kiln_widen(steps);
  if (zero_point) steps = kiln_add(steps, kiln_cast(zero_point, steps->dtype));
  site->outputs[0] = KILN_DELEGATE(site, "CastLike", steps, kiln_float(site->graph, dtype, 0));
}

static void lower_dequantize_linear(kiln_site *site) {
  kiln_value *scale = read_parameter(site, 1, "x_scale"), *zero_point = read_parameter(site, 2, "x_zero_point");
  kiln_value *y = kiln_dequantize(site->inputs[0], scale, zero_point);
  site->outputs[0] = kiln_cast(y, dtype_or(site, "output_dtype", scale->dtype));
}

static void lower_dynamic_quantize_linear(kiln_site *site) {
  kiln_quantized y = kiln_quantize_to_range(site->inputs[0]);
  site->outputs[0] = y.data;
  site->outputs[1] = y.scale;
  site->outputs[2] = y.zero_point;
}

const kiln_operator kiln_quantization_operators[] = {
    {"DequantizeLinear", 2, 3, lower_dequantize_linear},
    {"DequantizeLinear", 2, 3, lower_dequantize_linear, .domain = KILN_MICROSOFT},
    {"DynamicQuantizeLinear", 1, 1, lower_dynamic_quantize_linear},
    {"QuantizeLinear", 2, 3, lower_quantize_linear},
    {"QuantizeLinear", 2, 3, lower_quantize_linear, .domain = KILN_MICROSOFT},
    {0},
};
