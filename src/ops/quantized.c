/* Operators that compute on quantized tensors. */
#include <string.h>

#include "graph/emit.h"
#include "ops/arrange.h"
#include "ops/delegate.h"
#include "ops/expect.h"
#include "ops/quantization.h"
#include "ops/sliding.h"

static kiln_value *as_float(kiln_value *x) { return kiln_cast(x, KILN_FLOAT32); }

/* A scale or zero point for a whole tensor. NULL stays NULL. */
static kiln_value *per_tensor(kiln_value *x) { return x ? kiln_expect_scalar(x, "this scale or zero point") : NULL; }

static kiln_value *needed_input(const kiln_site *site, int index) {
  if (!site->inputs[index]) KILN_REJECT("input %d is missing", index);
  return site->inputs[index];
}

/* `sums` counts units of `scale`. The output's scale is input `first`, and its zero point the next. */
static kiln_value *requantize(const kiln_site *site, kiln_value *sums, kiln_value *scale, int first, kiln_dtype dtype) {
  kiln_value *zero_point = per_tensor(site->inputs[first + 1]);
  kiln_value *factor = kiln_div(scale, as_float(per_tensor(needed_input(site, first))));
  return kiln_quantize_steps(kiln_mul(as_float(sums), factor), zero_point, zero_point ? zero_point->dtype : dtype);
}

static kiln_factor integer_factor(kiln_value *x, kiln_value *zero_point) {
  if (!kiln_is_byte(x->dtype))
    KILN_REJECT("a factor must be an 8-bit integer, not %s; quantize it", kiln_dtype_name(x->dtype));
  if (zero_point && zero_point->dtype != x->dtype)
    KILN_REJECT("a factor is %s, but its zero point is %s; give them one type", kiln_dtype_name(x->dtype),
                kiln_dtype_name(zero_point->dtype));
  return (kiln_factor){x, zero_point ? kiln_broadcast(zero_point, &x->shape) : NULL};
}

/* ---- Convolution */

static kiln_value *integer_convolution(kiln_site *site, kiln_value *x, kiln_value *x_zero, kiln_value *weights,
                                       kiln_value *weights_zero) {
  kiln_sliding sliding = kiln_place_kernel(site, x, weights);
  return kiln_quantized_conv(integer_factor(x, per_tensor(x_zero)),
                             integer_factor(weights, kiln_per_axis(weights_zero, "w_zero_point", weights, 0)),
                             sliding.window, sliding.extent);
}

static void lower_conv_integer(kiln_site *site) {
  kiln_value **in = site->inputs;
  site->outputs[0] = integer_convolution(site, in[0], in[2], in[1], in[3]);
}

static void lower_qlinear_conv(kiln_site *site) {
  kiln_value **in = site->inputs;
  kiln_value *sums = kiln_add_channel_bias(integer_convolution(site, in[0], in[2], in[3], in[5]), in[8]);
  kiln_value *scale = kiln_mul(as_float(per_tensor(in[1])), as_float(kiln_per_axis(in[4], "w_scale", sums, 1)));
  site->outputs[0] = requantize(site, sums, scale, 6, in[0]->dtype);
}

/* ---- Matrix products. A vector of parameters has one for each row of the first factor, or column of the second. */

static kiln_value *per_row(kiln_value *x) {
  if (!x || kiln_rank(x) != 1) return x;
  return kiln_size_is(kiln_dim(x, 0), 1) ? per_tensor(x) : kiln_insert_axis(x, 1);
}

static bool is_level_along(const kiln_value *x, int axis) {
  return !x || kiln_axis_in(kiln_repeating_axes(x), kiln_rank(x) + axis);
}

/* As for MatMul, a vector is a row on the left and a column on the right, and the result lacks that axis. */
static kiln_value *integer_product(kiln_quantized a, kiln_quantized b) {
  bool row = kiln_rank(kiln_expect_least_rank(a.data, 1, "the first factor")) == 1,
       column = kiln_rank(kiln_expect_least_rank(b.data, 1, "the second factor")) == 1;
  kiln_factor left = integer_factor(row ? kiln_place_at(a.data, 1, 2) : a.data, per_row(a.zero_point)),
              right = integer_factor(column ? kiln_place_at(b.data, 0, 2) : b.data, b.zero_point);
  if (!is_level_along(left.zero_point, -1) || !is_level_along(right.zero_point, -2))
    KILN_REJECT("a zero point changes along the inner axis; give one for each row of A, or column of B");
  kiln_value *sums = kiln_quantized_matmul(left, right);
  int rank = kiln_rank(sums);
  return kiln_squeeze(sums, (row ? kiln_axis_bit(rank - 2) : 0) | (column ? kiln_axis_bit(rank - 1) : 0));
}

static kiln_value *product_scale(kiln_quantized a, kiln_quantized b) {
  return kiln_mul(as_float(per_row(a.scale)), as_float(b.scale));
}

static kiln_quantized quantized_inputs(const kiln_site *site, int data, int scale, int zero_point) {
  return (kiln_quantized){needed_input(site, data), needed_input(site, scale), site->inputs[zero_point]};
}

static void lower_matmul_integer(kiln_site *site) {
  kiln_value **in = site->inputs;
  site->outputs[0] = integer_product((kiln_quantized){in[0], NULL, in[2]}, (kiln_quantized){in[1], NULL, in[3]});
}

static void lower_qlinear_matmul(kiln_site *site) {
  kiln_quantized a = quantized_inputs(site, 0, 1, 2), b = quantized_inputs(site, 3, 4, 5);
  site->outputs[0] = requantize(site, integer_product(a, b), product_scale(a, b), 6, a.data->dtype);
}

static kiln_value *real_product(kiln_site *site, kiln_quantized a, kiln_quantized b, kiln_value *bias) {
  kiln_value *y = KILN_DELEGATE(site, "MatMul", kiln_dequantize(a.data, per_row(a.scale), per_row(a.zero_point)),
                                kiln_dequantize(b.data, b.scale, b.zero_point));
  return kiln_cast(bias ? kiln_add(y, as_float(bias)) : y, b.scale->dtype);
}

static void lower_matmul_integer_to_float(kiln_site *site) {
  site->outputs[0] =
      real_product(site, quantized_inputs(site, 0, 2, 4), quantized_inputs(site, 1, 3, 5), site->inputs[6]);
}

static void lower_dynamic_quantize_matmul(kiln_site *site) {
  site->outputs[0] =
      real_product(site, kiln_quantize_to_range(site->inputs[0]), quantized_inputs(site, 1, 2, 3), site->inputs[4]);
}

static void lower_qgemm(kiln_site *site) {
  kiln_quantized a = quantized_inputs(site, 0, 1, 2), b = quantized_inputs(site, 3, 4, 5);
  kiln_expect_rank(a.data, 2, "'A'");
  kiln_expect_rank(b.data, 2, "'B'");
  if (kiln_attribute_int(site, "transA", 0)) a.data = kiln_swap_axes(a.data, 0, 1);
  if (kiln_attribute_int(site, "transB", 0)) b.data = kiln_swap_axes(b.data, 0, 1);
  kiln_value *sums = integer_product(a, b), *scale = product_scale(a, b);
  if (site->inputs[6]) sums = kiln_add(sums, kiln_broadcast(site->inputs[6], &sums->shape));
  scale = kiln_mul(scale, kiln_like(scale, kiln_attribute_float(site, "alpha", 1)));
  site->outputs[0] =
      site->inputs[7] ? requantize(site, sums, scale, 7, a.data->dtype) : kiln_mul(as_float(sums), scale);
}

/* ---- ONNX Runtime's QLinearX: the operator X between dequantizing and quantizing */

/* The data, scale and zero point are the inputs from `first` on. */
static kiln_value *real_input(const kiln_site *site, int first) {
  kiln_quantized x = quantized_inputs(site, first, first + 1, first + 2);
  return kiln_dequantize(x.data, per_tensor(x.scale), per_tensor(x.zero_point));
}

static kiln_value *quantized_output(const kiln_site *site, kiln_value *y, int first, kiln_dtype dtype) {
  kiln_value *steps = kiln_div(y, as_float(per_tensor(needed_input(site, first))));
  return kiln_quantize_steps(steps, per_tensor(site->inputs[first + 1]), dtype);
}

static const char *real_operator(const kiln_site *site) { return site->node->op_type + strlen("QLinear"); }

static void lower_qlinear_unary(kiln_site *site) {
  kiln_value *x = real_input(site, 0);
  bool channels_last = kiln_attribute_flag(site, "channels_last", 0);
  if (channels_last) x = kiln_move_axis(kiln_expect_least_rank(x, 3, "'X'"), kiln_rank(x) - 1, 1);
  kiln_value *y = KILN_DELEGATE(site, real_operator(site), x);
  if (channels_last) y = kiln_move_axis(y, 1, kiln_rank(y) - 1);
  site->outputs[0] = quantized_output(site, y, 3, site->inputs[0]->dtype);
}

static void lower_qlinear_binary(kiln_site *site) {
  kiln_value *y = KILN_DELEGATE(site, real_operator(site), real_input(site, 0), real_input(site, 3));
  site->outputs[0] = quantized_output(site, y, 6, site->inputs[0]->dtype);
}

static void lower_qlinear_softmax(kiln_site *site) {
  kiln_value *x = real_input(site, 0);
  int axis = kiln_axis_attribute(site, -1, kiln_rank(x));
  int end = kiln_attribute_int(site, "opset", 13) < 13 ? kiln_rank(x) : axis + 1;
  site->outputs[0] = quantized_output(site, kiln_softmax(x, kiln_axis_range(axis, end)), 3, site->inputs[0]->dtype);
}

static void lower_qlinear_concat(kiln_site *site) {
  if (site->input_count % 3 != 2) KILN_REJECT("each tensor must come with a scale and a zero point");
  kiln_values parts = {0};
  for (int i = 2; i < site->input_count; i += 3) KILN_PUSH(site->graph->arena, parts, real_input(site, i));
  site->outputs[0] =
      quantized_output(site, kiln_delegate(site, "Concat", parts.count, parts.at), 0, site->inputs[2]->dtype);
}

/* ---- Weights packed in blocks */

/* Takes the bytes of the last axis apart, low bits first, and keeps `length` numbers. */
static kiln_value *unpack(kiln_value *bytes, int bits, kiln_size length) {
  int last = kiln_rank(bytes) - 1;
  kiln_value *numbers = kiln_unpack_bits(bytes, bits);
  kiln_expect_at_most(bytes->graph, length, kiln_dim(numbers, last), "the numbers must fit in the packed tensor");
  return kiln_part(numbers, last, 0, length);
}

static int read_bits(const kiln_site *site) {
  int64_t bits = kiln_attribute_int(site, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) KILN_DECLINE("attribute 'bits' is %" PRId64 "; use 2, 4 or 8", bits);
  return (int)bits;
}

/* Older files give these operands as vectors. */
static kiln_value *as_rows(kiln_value *x, kiln_size rows, const char *what) {
  return kiln_reshape(x, KILN_SHAPE(rows, kiln_exact_quotient(x->graph, kiln_shape_count(&x->shape), rows, what)));
}

static void lower_matmul_n_bits(kiln_site *site) {
  if (site->inputs[4]) KILN_DECLINE("input 'g_idx' is not supported; quantize without reordering the activations");
  int bits = read_bits(site);
  int64_t block_size = kiln_attribute_count(site, "block_size", 1, 0);
  kiln_size depth = kiln_size_of(kiln_attribute_count(site, "K", 1, 0));
  kiln_size width = kiln_size_of(kiln_attribute_count(site, "N", 1, 0));
  kiln_value *weights = unpack(as_rows(site->inputs[1], width, "the size of 'B' must be a multiple of N"), bits, depth);
  kiln_value *scales = as_rows(site->inputs[2], width, "the size of 'scales' must be a multiple of N");

  kiln_value *zero_points = kiln_int(site->graph, KILN_UINT8, 1 << (bits - 1));
  if (site->inputs[3]) {
    zero_points = as_rows(site->inputs[3], width, "the size of 'zero_points' must be a multiple of N");
    if (zero_points->dtype == KILN_UINT8) zero_points = unpack(zero_points, bits, kiln_dim(scales, 1));
    zero_points = kiln_per_block(zero_points, "zero_points", weights, 1, block_size);
  }
  if (bits <= 4) weights = kiln_bitcast(weights, KILN_UINT4);
  weights = kiln_dequantize(weights, kiln_per_block(scales, "scales", weights, 1, block_size), zero_points);
  kiln_value *a = kiln_expect_float(site->inputs[0], "'A'");
  kiln_value *y = KILN_DELEGATE(site, "MatMul", a, kiln_swap_axes(kiln_cast(weights, a->dtype), 0, 1));
  site->outputs[0] = site->inputs[5] ? kiln_add(y, kiln_expect_shape(site->inputs[5], "bias", KILN_SHAPE(width))) : y;
}

static void lower_gather_block_quantized(kiln_site *site) {
  kiln_value *data = kiln_expect_least_rank(site->inputs[0], 1, "'data'"), *zero_points = site->inputs[3];
  kiln_value *scales = kiln_expect_rank(site->inputs[2], kiln_rank(data), "'scales'");
  int axis = kiln_axis(kiln_attribute_int(site, "quantize_axis", 1), kiln_rank(data));
  int64_t block_size = kiln_attribute_count(site, "block_size", 1, 128);
  bool packed = data->dtype == KILN_UINT8;
  int bits = read_bits(site);
  if (packed) data = unpack(data, bits, kiln_size_times(kiln_dim(data, -1), 8 / bits));
  if (packed && zero_points)
    zero_points = unpack(kiln_expect_rank(zero_points, kiln_rank(data), "'zero_points'"), bits, kiln_dim(scales, -1));
  zero_points = zero_points ? kiln_per_block(zero_points, "zero_points", data, axis, block_size)
                            : kiln_int(site->graph, KILN_UINT8, packed ? 1 << (bits - 1) : 0);
  kiln_value *table = kiln_dequantize(data, kiln_per_block(scales, "scales", data, axis, block_size), zero_points);
  int gather_axis = kiln_axis(kiln_attribute_int(site, "gather_axis", 0), kiln_rank(data));
  site->outputs[0] = kiln_gather(kiln_cast(table, scales->dtype), gather_axis, site->inputs[1], true);
}

static const char expanded[] = "The weights are expanded to floats when the engine is loaded.";

const kiln_operator kiln_quantized_operators[] = {
    {"ConvInteger", 2, 4, lower_conv_integer},
    {"DynamicQuantizeMatMul", 3, 5, lower_dynamic_quantize_matmul, .domain = KILN_MICROSOFT},
    {"GatherBlockQuantized", 3, 4, lower_gather_block_quantized, .domain = KILN_MICROSOFT, .limits = expanded},
    {"MatMulInteger", 2, 4, lower_matmul_integer},
    {"MatMulIntegerToFloat", 4, 7, lower_matmul_integer_to_float, .domain = KILN_MICROSOFT},
    {"MatMulNBits", 3, 6, lower_matmul_n_bits, .domain = KILN_MICROSOFT,
     .limits = "Weights of 8 bits are expanded to floats when the engine is loaded."},
    {"QGemm", 6, 9, lower_qgemm, .domain = KILN_MICROSOFT},
    {"QLinearAdd", 2, 8, lower_qlinear_binary, .domain = KILN_MICROSOFT},
    {"QLinearAveragePool", 2, 5, lower_qlinear_unary, .domain = KILN_MICROSOFT},
    {"QLinearConcat", 5, KILN_VARIADIC, lower_qlinear_concat, .domain = KILN_MICROSOFT},
    {"QLinearConv", 8, 9, lower_qlinear_conv},
    {"QLinearGlobalAveragePool", 5, 5, lower_qlinear_unary, .domain = KILN_MICROSOFT},
    {"QLinearLeakyRelu", 2, 5, lower_qlinear_unary, .domain = KILN_MICROSOFT},
    {"QLinearMatMul", 8, 8, lower_qlinear_matmul},
    {"QLinearMul", 2, 8, lower_qlinear_binary, .domain = KILN_MICROSOFT},
    {"QLinearSigmoid", 2, 5, lower_qlinear_unary, .domain = KILN_MICROSOFT},
    {"QLinearSoftmax", 2, 5, lower_qlinear_softmax, .domain = KILN_MICROSOFT},
    {0},
};
