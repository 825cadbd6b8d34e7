/* The primitives that combine many elements, and so anchor a fused group. */
#include "graph/emit.h"

static kiln_shape leading_axes(const kiln_value *x) {
  kiln_shape shape = x->shape;
  shape.rank -= 2;
  return shape;
}

static kiln_shape matrices(kiln_shape leading, kiln_size rows, kiln_size columns) {
  kiln_shape_push(&leading, rows);
  kiln_shape_push(&leading, columns);
  return leading;
}

static kiln_value *as_matrices(kiln_value *x, const kiln_shape *leading, kiln_size rows, kiln_size columns) {
  kiln_shape own = matrices(leading_axes(x), rows, columns), shape = matrices(*leading, rows, columns);
  return kiln_broadcast(kiln_conform(x, &own), &shape);
}

static void check_numeric(const kiln_value *x) {
  if (x->dtype == KILN_BOOL) KILN_INVALID("the operand has type bool; cast it to a number type");
}

static void check_float(const kiln_value *x) {
  if (!kiln_is_float(x->dtype))
    KILN_INVALID("the operand has type %s; cast it to a float type", kiln_dtype_name(x->dtype));
}

kiln_value *kiln_matmul(kiln_value *a, kiln_value *b) {
  kiln_check_same_dtype(a, b);
  check_numeric(a);
  return kiln_matmul_into(a->dtype, a, b);
}

kiln_value *kiln_matmul_into(kiln_dtype sums, kiln_value *a, kiln_value *b) {
  kiln_graph *graph = a->graph;
  KILN_ASSERT(kiln_rank(a) >= 2 && kiln_rank(b) >= 2);
  kiln_size depth =
      kiln_require_equal(graph, kiln_dim(a, -1), kiln_dim(b, -2), "the inner sizes of a matrix product must match");
  kiln_shape leading_a = leading_axes(a), leading_b = leading_axes(b);
  kiln_shape leading = kiln_broadcast_shapes(graph, &leading_a, &leading_b);
  kiln_shape shape = matrices(leading, kiln_dim(a, -2), kiln_dim(b, -1));
  if (kiln_size_is(depth, 0)) return kiln_uniform(graph, sums, &shape, 0);

  kiln_value *inputs[] = {as_matrices(a, &leading, kiln_dim(a, -2), depth),
                          as_matrices(b, &leading, depth, kiln_dim(b, -1))};
  kiln_axis_set batch = kiln_axis_range(0, leading.rank);
  if ((kiln_repeating_axes(inputs[1]) & batch) == batch)
    inputs[1] = kiln_squeeze(kiln_unbroadcast(inputs[1], batch), batch);
  return kiln_emit(graph, &(kiln_value){KILN_MATMUL, sums, shape, 2, inputs});
}

kiln_value *kiln_attention(kiln_value *q, kiln_value *k, kiln_value *v, kiln_value *bias, float scale,
                           bool zero_masked_rows) {
  kiln_shape leading = leading_axes(q), others[] = {leading_axes(k), leading_axes(v)};
  for (int i = 0; i < 2; i++) leading = kiln_broadcast_shapes(q->graph, &leading, &others[i]);
  kiln_size queries = kiln_dim(q, -2), keys = kiln_dim(k, -2), depth = kiln_dim(q, -1), width = kiln_dim(v, -1);
  kiln_shape scores = matrices(leading, queries, keys);
  kiln_value *inputs[] = {as_matrices(q, &leading, queries, depth), as_matrices(k, &leading, keys, depth),
                          as_matrices(v, &leading, keys, width), bias ? kiln_broadcast(bias, &scores) : NULL};
  kiln_value draft = {KILN_ATTENTION, q->dtype, matrices(leading, queries, width), bias ? 4 : 3, inputs};
  draft.as.attention.scale = scale;
  draft.as.attention.zero_masked_rows = zero_masked_rows;
  return kiln_emit(q->graph, &draft);
}

/* ---- Windows */

static void clear_window_axis(kiln_window *window, int axis) {
  window->taps[axis] = window->stride[axis] = window->dilation[axis] = window->spread[axis] = 1;
  window->pad[axis] = kiln_size_of(0);
}

kiln_window kiln_window_default(void) {
  kiln_window window = {.groups = 1};
  for (int i = 0; i < KILN_MAX_SPATIAL; i++) clear_window_axis(&window, i);
  return window;
}

/* One spatial axis becomes the second of two. */
static kiln_window lift_window(kiln_window window) {
  window.taps[1] = window.taps[0];
  window.stride[1] = window.stride[0];
  window.dilation[1] = window.dilation[0];
  window.spread[1] = window.spread[0];
  window.pad[1] = window.pad[0];
  clear_window_axis(&window, 0);
  return window;
}

static int spatial_rank(const kiln_value *x) {
  int count = kiln_rank(x) - 2;
  if (count < 1 || count > KILN_MAX_SPATIAL)
    kiln_raise(count < 1 ? KILN_INVALID_MODEL : KILN_UNSUPPORTED,
               "the input has rank %d; give it a batch axis, a channel axis and 1 to 3 spatial axes", kiln_rank(x));
  return count;
}

static kiln_value *emit_window(kiln_primitive primitive, kiln_dtype dtype, kiln_value **inputs, kiln_size channels,
                               kiln_window window, const kiln_size *extent) {
  kiln_shape shape = KILN_SHAPE(kiln_dim(inputs[0], 0), channels);
  int count = kiln_rank(inputs[0]) - 2;
  for (int i = 0; i < count; i++) kiln_shape_push(&shape, extent[i]);
  for (int i = count; i < KILN_MAX_SPATIAL; i++) clear_window_axis(&window, i);
  kiln_value draft = {primitive, dtype, shape, primitive == KILN_CONV ? 2 : 1, inputs, .as.window = &window};
  return kiln_emit(inputs[0]->graph, &draft);
}

kiln_value *kiln_conv(kiln_value *x, kiln_value *weights, kiln_window window, const kiln_size *extent) {
  kiln_check_same_dtype(x, weights);
  check_numeric(x);
  return kiln_conv_into(x->dtype, x, weights, window, extent);
}

kiln_value *kiln_conv_into(kiln_dtype sums, kiln_value *x, kiln_value *weights, kiln_window window,
                           const kiln_size *extent) {
  kiln_graph *graph = x->graph;
  int count = spatial_rank(x);
  if (kiln_rank(weights) != kiln_rank(x))
    KILN_INVALID("the input has rank %d and the weights have rank %d; give them one rank", kiln_rank(x),
                 kiln_rank(weights));
  if (count == 1) {
    kiln_axis_set height = kiln_axis_bit(2);
    return kiln_squeeze(kiln_conv_into(sums, kiln_unsqueeze(x, height), kiln_unsqueeze(weights, height),
                                       lift_window(window), (kiln_size[]){kiln_size_of(1), extent[0]}),
                        height);
  }
  if (window.groups < 1) KILN_INVALID("the group count is %d; use 1 or more", window.groups);
  for (int i = 0; i < count; i++) {
    if (!kiln_size_is_constant(kiln_dim(weights, 2 + i)))
      kiln_raise(KILN_UNSUPPORTED, "the size of the kernel is dynamic; export the model with a fixed one");
    window.taps[i] = kiln_dim(weights, 2 + i).constant;
  }
  kiln_size groups = kiln_size_of(window.groups), filters = kiln_dim(weights, 0);
  kiln_require(graph, kiln_size_equal(kiln_size_mod(filters, groups), kiln_size_of(0)), filters, groups,
               "the number of filters must be a multiple of the number of groups");
  kiln_shape shape = x->shape;
  shape.dims[1] = kiln_require_equal(graph, kiln_dim(x, 1), kiln_size_mul(kiln_dim(weights, 1), groups),
                                     "the input's channels and those that the weights expect must match");
  window.how = KILN_SUM;
  return emit_window(KILN_CONV, sums, (kiln_value *[]){kiln_conform(x, &shape), weights}, filters, window, extent);
}

kiln_value *kiln_pool(kiln_value *x, kiln_window window, const kiln_size *extent) {
  window.groups = 1;
  if (spatial_rank(x) > 1) return emit_window(KILN_POOL, x->dtype, &x, kiln_dim(x, 1), window, extent);
  kiln_axis_set height = kiln_axis_bit(2);
  return kiln_squeeze(
      kiln_pool(kiln_unsqueeze(x, height), lift_window(window), (kiln_size[]){kiln_size_of(1), extent[0]}), height);
}

/* ---- Work along axes */

static kiln_axis_set without_unit_axes(const kiln_value *x, kiln_axis_set axes) {
  for (int i = 0; i < kiln_rank(x); i++)
    if (kiln_size_is(kiln_dim(x, i), 1)) axes &= ~kiln_axis_bit(i);
  return axes;
}

static kiln_value *emit_along(kiln_primitive primitive, kiln_value *x, kiln_dtype dtype, const kiln_shape *shape,
                              kiln_reduction how, kiln_axis_set axes) {
  kiln_value draft = {primitive, dtype, *shape, 1, &x};
  draft.as.reduce.axes = axes;
  draft.as.reduce.how = how;
  return kiln_emit(x->graph, &draft);
}

kiln_value *kiln_reduce(kiln_value *x, kiln_reduction how, kiln_axis_set axes) {
  bool finds_position = how == KILN_ARGMAX || how == KILN_ARGMIN;
  if (how == KILN_SUM || how == KILN_PRODUCT) check_numeric(x);
  axes = without_unit_axes(x, axes);
  if (!axes) return finds_position ? kiln_uniform(x->graph, KILN_INT64, &x->shape, 0) : x;
  kiln_shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++)
    if (kiln_axis_in(axes, i)) shape.dims[i] = kiln_size_of(1);
  return emit_along(KILN_REDUCE, x, finds_position ? KILN_INT64 : x->dtype, &shape, how, axes);
}

kiln_value *kiln_mean(kiln_value *x, kiln_axis_set axes) {
  kiln_size count = kiln_size_of(1);
  for (int i = 0; i < kiln_rank(x); i++)
    if (kiln_axis_in(axes, i)) count = kiln_size_mul(count, kiln_dim(x, i));
  kiln_value *sum = kiln_reduce(kiln_widen(x), KILN_SUM, axes);
  return kiln_cast(kiln_div(sum, kiln_cast(kiln_size_scalar(x->graph, count), sum->dtype)), x->dtype);
}

kiln_value *kiln_softmax(kiln_value *x, kiln_axis_set axes) {
  check_float(x);
  return emit_along(KILN_SOFTMAX, x, x->dtype, &x->shape, KILN_SUM, axes);
}

kiln_value *kiln_norm(kiln_value *x, kiln_axis_set axes, bool centered, double epsilon) {
  check_float(x);
  return kiln_emit(
      x->graph, &(kiln_value){KILN_NORM, x->dtype, x->shape, 1, &x, .as.norm = {axes, centered, .epsilon = epsilon}});
}

kiln_value *kiln_scan(kiln_value *x, kiln_reduction how, int axis) {
  check_numeric(x);
  int last = kiln_rank(x) - 1;
  x = kiln_move_axis(x, axis, last);
  return kiln_move_axis(emit_along(KILN_SCAN, x, x->dtype, &x->shape, how, kiln_axis_bit(last)), last, axis);
}

kiln_value *kiln_sort(kiln_value *x, int axis, kiln_size count, bool descending) {
  int last = kiln_rank(x) - 1;
  x = kiln_move_axis(x, axis, last);
  kiln_require(x->graph, kiln_size_at_most(count, kiln_dim(x, last)), count, kiln_dim(x, last),
               "the number of elements to select must be at most the length of the axis");
  kiln_value draft = {KILN_SORT, KILN_INT64, x->shape, 1, &x};
  draft.shape.dims[last] = count;
  draft.as.descending = descending;
  return kiln_move_axis(kiln_emit(x->graph, &draft), last, axis);
}

static kiln_value *flatten(kiln_value *x) { return kiln_reshape(x, KILN_SHAPE(kiln_shape_count(&x->shape))); }

kiln_value *kiln_scatter(kiln_value *data, kiln_value *positions, kiln_value *updates, kiln_reduction how) {
  kiln_check_same_dtype(data, updates);
  kiln_shape shape = kiln_broadcast_shapes(data->graph, &positions->shape, &updates->shape);
  if (kiln_size_is(kiln_shape_count(&shape), 0)) return data;
  kiln_value *inputs[] = {flatten(data), flatten(kiln_broadcast(kiln_cast(positions, KILN_INT64), &shape)),
                          flatten(kiln_broadcast(updates, &shape))};
  kiln_value draft = {KILN_SCATTER, data->dtype, inputs[0]->shape, 3, inputs};
  draft.as.reduce.how = how;
  return kiln_reshape(kiln_emit(data->graph, &draft), data->shape);
}

kiln_value *kiln_suppress(kiln_value *boxes, kiln_value *candidate, kiln_value *threshold) {
  KILN_ASSERT(kiln_rank(candidate) == 2 && candidate->dtype == KILN_BOOL);
  kiln_size groups = kiln_dim(candidate, 0), count = kiln_dim(candidate, 1);
  kiln_value *inputs[] = {kiln_broadcast(kiln_cast(boxes, KILN_FLOAT32), &KILN_SHAPE(groups, count, kiln_size_of(4))),
                          candidate, kiln_broadcast(kiln_cast(threshold, KILN_FLOAT32), &KILN_SHAPE(groups))};
  return kiln_emit(boxes->graph, &(kiln_value){KILN_SUPPRESS, KILN_BOOL, candidate->shape, 3, inputs});
}
