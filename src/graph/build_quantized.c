/* Products of 8-bit factors. The primitives know no zero points, so those are multiplied out:
 *   sum (a - za)(b - zb) = sum a b - zb sum a - za sum (b - zb)
 * The last term is constant if `b` is, and all three wrap alike in 32 bits. */
#include "graph/emit.h"

static bool is_zero(const kiln_value *x) {
  kiln_scalar scalar;
  return !x || (kiln_is_uniform(x, &scalar) && kiln_scalar_cast(scalar, x->dtype, KILN_FLOAT64).f == 0);
}

static kiln_value *as_int32(kiln_value *x) {
  return kiln_cast(kiln_unbroadcast(x, kiln_repeating_axes(x)), KILN_INT32);
}

/* A second factor is signed, and then its zero point is int32 or NULL. */
static kiln_factor as_signed(kiln_factor b) {
  kiln_value *zero = b.zero_point ? as_int32(b.zero_point) : kiln_int(b.data->graph, KILN_INT32, 0);
  if (b.data->dtype == KILN_UINT8) {
    b.data = kiln_bitcast(kiln_binary(KILN_OP_XOR, b.data, kiln_like(b.data, 128)), KILN_INT8);
    zero = kiln_sub(zero, kiln_like(zero, 128));
  }
  return (kiln_factor){b.data, is_zero(zero) ? NULL : zero};
}

static kiln_value *ones(kiln_graph *graph, kiln_shape shape) { return kiln_uniform(graph, KILN_INT8, &shape, 1); }

/* The product comes last, so that the other terms are ready for its epilogue. */
static kiln_value *add_terms(kiln_value *of_a, kiln_value *of_b, kiln_value *product) {
  if (of_a) product = kiln_sub(product, of_a);
  return of_b ? kiln_add(product, of_b) : product;
}

kiln_value *kiln_quantized_matmul(kiln_factor a, kiln_factor b) {
  if (kiln_is_float(a.data->dtype)) return kiln_matmul_into(KILN_FLOAT32, a.data, b.data);
  kiln_graph *graph = a.data->graph;
  kiln_size depth = kiln_dim(a.data, -1), one = kiln_size_of(1);
  kiln_value *of_a = NULL, *of_b = NULL;
  b = as_signed(b);
  if (b.zero_point)
    of_a = kiln_mul(kiln_matmul_into(KILN_INT32, a.data, ones(graph, KILN_SHAPE(depth, one))), b.zero_point);
  if (!is_zero(a.zero_point)) {
    of_b = kiln_unary(KILN_OP_NEG, kiln_matmul_into(KILN_INT32, ones(graph, KILN_SHAPE(one, depth)), b.data));
    if (b.zero_point) of_b = kiln_add(of_b, kiln_mul(b.zero_point, as_int32(kiln_size_scalar(graph, depth))));
    of_b = kiln_mul(of_b, as_int32(a.zero_point));
  }
  return add_terms(of_a, of_b, kiln_matmul_into(KILN_INT32, a.data, b.data));
}

/* ---- Convolutions */

/* For each filter, the sum of what its window covers. */
static kiln_value *window_sums(kiln_value *x, const kiln_value *weights, kiln_window window, const kiln_size *extent) {
  kiln_shape shape = weights->shape;
  if (window.groups == 1) shape.dims[0] = kiln_size_of(1);
  return kiln_conv_into(KILN_INT32, x, ones(x->graph, shape), window, extent);
}

static bool stays_inside(const kiln_value *x, const kiln_value *weights, const kiln_window *window,
                         const kiln_size *extent) {
  for (int i = 0; i < kiln_rank(x) - 2; i++) {
    kiln_size last = kiln_size_add(kiln_size_times(kiln_size_plus(extent[i], -1), window->stride[i]),
                                   kiln_size_times(kiln_size_plus(kiln_dim(weights, 2 + i), -1), window->dilation[i]));
    if (window->spread[i] > 1 || !kiln_size_is(window->pad[i], 0) ||
        kiln_size_least(kiln_size_less(last, kiln_dim(x, 2 + i))) < 1)
      return false;
  }
  return true;
}

/* Minus the sum of each filter's weights. Taps that lie in the padding do not count, so near an edge that depends on
 * the place. It is stored channels last, as the epilogue reads it. */
static kiln_value *negated_filter_sums(const kiln_value *x, kiln_factor weights, kiln_window window,
                                       const kiln_size *extent) {
  int rank = kiln_rank(x);
  kiln_value *taps = kiln_cast(weights.data, KILN_INT32);
  if (weights.zero_point) taps = kiln_sub(taps, weights.zero_point);
  if (stays_inside(x, weights.data, &window, extent))
    return kiln_swap_axes(kiln_unary(KILN_OP_NEG, kiln_reduce(taps, KILN_SUM, kiln_axis_range(1, rank))), 0, 1);
  kiln_shape plane = x->shape;
  plane.dims[0] = plane.dims[1] = kiln_size_of(1);
  window.groups = 1;
  kiln_value *sums = kiln_conv(kiln_uniform(x->graph, KILN_INT32, &plane, 1),
                               kiln_reduce(taps, KILN_SUM, kiln_axis_bit(1)), window, extent);
  return kiln_move_axis(kiln_unary(KILN_OP_NEG, kiln_move_axis(sums, 1, rank - 1)), rank - 1, 1);
}

kiln_value *kiln_quantized_conv(kiln_factor x, kiln_factor weights, kiln_window window, const kiln_size *extent) {
  if (kiln_is_float(x.data->dtype)) return kiln_conv_into(KILN_FLOAT32, x.data, weights.data, window, extent);
  kiln_value *of_x = NULL, *of_weights = NULL, *zero = NULL;
  weights = as_signed(weights);
  if (weights.zero_point)
    zero = kiln_rank(weights.zero_point) ? kiln_swap_axes(weights.zero_point, 0, 1) : weights.zero_point;
  if (zero) of_x = kiln_mul(window_sums(x.data, weights.data, window, extent), zero);
  if (!is_zero(x.zero_point)) {
    kiln_value *sums = negated_filter_sums(x.data, weights, window, extent);
    int last = kiln_rank(sums) - 1;
    kiln_value *factor = kiln_broadcast(as_int32(x.zero_point), &x.data->shape);
    factor = kiln_move_axis(kiln_unbroadcast(factor, kiln_repeating_axes(factor)), 1, last);
    of_weights = kiln_move_axis(kiln_mul(kiln_move_axis(sums, 1, last), factor), last, 1);
  }
  return add_terms(of_x, of_weights, kiln_conv_into(KILN_INT32, x.data, weights.data, window, extent));
}
