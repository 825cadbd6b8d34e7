/* A product of two dequantized tensors is a product of their steps, times both scales. */
#include <math.h>

#include "passes/quantized.h"

/* 255 * 128 times this still fits in int32. */
enum { DEEPEST_SUM = 65793, SEARCH_DEPTH = 8 };

/* (data - zero_point) * scale, all in one shape. The last two may be NULL. */
typedef struct {
  kiln_factor steps;
  kiln_value *scale;
} scaled_factor;

static bool is_zero_point(const kiln_value *x) {
  const kiln_value *root = kiln_view_root(x);
  if (kiln_widens_steps(root)) return kiln_is_byte(root->inputs[0]->dtype);
  int64_t count = root->primitive == KILN_LITERAL ? kiln_shape_count(&root->shape).constant : 0;
  for (int64_t i = 0; i < count; i++) {
    kiln_scalar number;
    kiln_scalars_load(&number, (const char *)root->as.literal.data + (size_t)i * kiln_dtype_bytes(root->dtype),
                      root->dtype, 1, 1);
    if (number.f != rint(number.f) || fabs(number.f) > UINT8_MAX) return false;
  }
  return count > 0;
}

static bool take_apart(kiln_value *x, scaled_factor *out, int depth) {
  x = kiln_peel_all_casts(x);
  if (!depth--) return false;
  if (kiln_is_view(x)) {
    if (!take_apart(x->inputs[0], out, depth)) return false;
    kiln_value **parts[] = {&out->steps.data, &out->steps.zero_point, &out->scale};
    for (int i = 0; i < KILN_COUNT(parts); i++)
      if (*parts[i]) *parts[i] = kiln_review(x, *parts[i]);
    return true;
  }
  if (kiln_is_map(x, KILN_OP_MUL)) {
    int side = take_apart(x->inputs[0], out, depth) ? 0 : 1;
    if (side && !take_apart(x->inputs[1], out, depth)) return false;
    kiln_value *scale = kiln_cast(x->inputs[!side], KILN_FLOAT32);
    out->scale = out->scale ? kiln_mul(out->scale, scale) : scale;
    return true;
  }
  *out = (scaled_factor){0};
  if (kiln_is_map(x, KILN_OP_SUB) && is_zero_point(x->inputs[1]))
    out->steps.zero_point = x->inputs[1], x = x->inputs[0];
  if (!kiln_widens_steps(x)) return false;
  out->steps.data = x->inputs[0];
  return !out->steps.zero_point || kiln_is_byte(out->steps.data->dtype);
}

/* Leaves the scale with length 1 along `summed`, where it and the zero point must not change. */
static bool find_factor(kiln_value *x, kiln_axis_set summed, scaled_factor *out) {
  if (!take_apart(x, out, SEARCH_DEPTH)) return false;
  if (!out->scale) out->scale = kiln_uniform(x->graph, KILN_FLOAT32, &x->shape, 1);
  kiln_axis_set level = kiln_repeating_axes(out->scale);
  if (out->steps.zero_point) level &= kiln_repeating_axes(out->steps.zero_point);
  out->scale = kiln_peel_broadcast(out->scale);
  return (level & summed) == summed;
}

static bool find_factors(const kiln_value *value, const kiln_pass_options *options, const kiln_axis_set *summed,
                         scaled_factor *out) {
  if (value->tier != KILN_PER_RUN || !kiln_is_fusable_anchor(value) || kiln_is_quantized_product(value)) return false;
  if (value->pin && kiln_is_float(value->pin->precision) && kiln_dtype_bits(value->pin->precision) > 8) return false;
  for (int i = 0; i < 2; i++)
    if (!find_factor(value->inputs[i], summed[i], &out[i])) return false;
  bool integers = kiln_is_byte(out[0].steps.data->dtype);
  if (integers != kiln_is_byte(out[1].steps.data->dtype)) return false;
  if (!integers) return options->float8;
  kiln_size depth = kiln_size_of(1);
  for (int i = 0; i < kiln_rank(value->inputs[1]); i++)
    if (kiln_axis_in(summed[1], i)) depth = kiln_size_mul(depth, kiln_dim(value->inputs[1], i));
  return kiln_size_least(depth) <= DEEPEST_SUM;
}

static kiln_value *rescale(const kiln_value *value, kiln_value *sums, kiln_value *first, kiln_value *second) {
  sums = kiln_cast(sums, KILN_FLOAT32);
  /* A scale for each row and one for each column would make a matrix of scales. */
  bool single = kiln_size_is(kiln_shape_count(&first->shape), 1) || kiln_size_is(kiln_shape_count(&second->shape), 1);
  return kiln_cast(single ? kiln_mul(sums, kiln_mul(first, second)) : kiln_mul(kiln_mul(sums, first), second),
                   value->dtype);
}

static kiln_value *quantize_matmul(kiln_value *value, const kiln_pass_options *options) {
  scaled_factor x[2];
  kiln_axis_set summed[] = {kiln_axis_bit(kiln_rank(value->inputs[0]) - 1),
                            kiln_axis_bit(kiln_rank(value->inputs[1]) - 2)};
  if (!find_factors(value, options, summed, x)) return NULL;
  return rescale(value, kiln_quantized_matmul(x[0].steps, x[1].steps), x[0].scale, x[1].scale);
}

static kiln_value *quantize_conv(kiln_value *value, const kiln_pass_options *options) {
  scaled_factor x[2];
  kiln_axis_set inner = kiln_axis_range(1, kiln_rank(value));
  if (!find_factors(value, options, (kiln_axis_set[]){inner, inner}, x)) return NULL;
  kiln_value *sums = kiln_quantized_conv(x[0].steps, x[1].steps, *value->as.window, value->shape.dims + 2);
  return rescale(value, sums, x[0].scale, kiln_swap_axes(x[1].scale, 0, 1));
}

const kiln_rule kiln_quantized_product_rules[] = {
    {"quantize-matmul", KILN_MATMUL, quantize_matmul},
    {"quantize-conv", KILN_CONV, quantize_conv},
    {0},
};
