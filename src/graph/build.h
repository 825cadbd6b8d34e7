/* Makes values. Each function checks its operands, infers the result's type, folds small constants and size arithmetic,
 * and returns a value that is already there when it can. So a lowering reads like its formula, and needs no shape rule
 * of its own. A wrong operand raises KILN_INVALID_MODEL; the caller's trap adds the node's name.
 *
 * Axes here are never negative. Operands must belong to one graph. */
#pragma once

#include "graph/graph.h"

/* Integer tensors of up to this many elements carry their `contents`. */
enum { KILN_MAX_CONTENTS = 64 };

/* ---- Conditions on sizes */

/* Raises now if `holds` is provably false, and otherwise checks it for each shape. The message reads "<what>, but they
 * are <left> and <right>". `what` must outlive the graph. */
void kiln_require(kiln_graph *graph, kiln_size holds, kiln_size left, kiln_size right, const char *what);
/* The same for a condition on one size: "<what>, but it is <size>". */
void kiln_require_of(kiln_graph *graph, kiln_size holds, kiln_size size, const char *what);
/* Returns the simpler of the two. */
kiln_size kiln_require_equal(kiln_graph *graph, kiln_size left, kiln_size right, const char *what);
/* Whether the caller may build on `holds`: it is proven, or it is recorded as an assumption. Assume only what nearly
 * every real shape satisfies, since a shape that does not costs a second compilation. */
bool kiln_assume(kiln_graph *graph, kiln_size holds);

/* ---- Leaves */

kiln_value *kiln_input(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape);
/* `data` is copied only if it is small, so it must outlive the graph: allocate it in graph->arena. */
kiln_value *kiln_literal(kiln_graph *graph, kiln_dtype dtype, int rank, const int64_t *dims, const void *data);
kiln_value *kiln_weight_value(kiln_graph *graph, const kiln_weight *weight);
/* Rank 0. The first takes a scalar of the type's kind; the others convert. */
kiln_value *kiln_scalar_value(kiln_graph *graph, kiln_dtype dtype, kiln_scalar scalar);
kiln_value *kiln_float(kiln_graph *graph, kiln_dtype dtype, double number);
kiln_value *kiln_int(kiln_graph *graph, kiln_dtype dtype, int64_t number);
/* A scalar of the type and in the graph of `x`. */
kiln_value *kiln_like(const kiln_value *x, double number);

/* int64 tensors made of sizes: a scalar, a vector, and 0, 1, .. length - 1. */
kiln_value *kiln_size_scalar(kiln_graph *graph, kiln_size size);
kiln_value *kiln_size_vector(kiln_graph *graph, int count, const kiln_size *sizes);
kiln_value *kiln_iota(kiln_graph *graph, kiln_size length);
/* An iota laid along `axis` of a tensor of rank `rank` whose other axes have length 1. */
kiln_value *kiln_iota_along(kiln_graph *graph, kiln_size length, int axis, int rank);
kiln_value *kiln_ramp(kiln_graph *graph, const kiln_shape *shape, const kiln_layout *ramp);

/* ---- Views */

/* The caller guarantees that it stays inside `x`. */
kiln_value *kiln_view_of(kiln_value *x, const kiln_shape *shape, const kiln_view *view);
/* Requires equal element counts. */
kiln_value *kiln_reshape(kiln_value *x, kiln_shape shape);
/* Result axis i is axis order.at[i] of `x`. */
kiln_value *kiln_transpose(kiln_value *x, kiln_axes order);
kiln_value *kiln_swap_axes(kiln_value *x, int a, int b);
kiln_value *kiln_move_axis(kiln_value *x, int from, int to);
/* `length` elements from `start` on, `step` apart. The caller guarantees that they are inside `x`. */
kiln_value *kiln_slice_step(kiln_value *x, int axis, kiln_size start, kiln_size length, kiln_size step);
kiln_value *kiln_slice(kiln_value *x, int axis, kiln_size start, kiln_size length);
kiln_value *kiln_reverse(kiln_value *x, int axis);
/* `axes` are axes of the result when inserting, and of `x` when removing, where they are required to have length 1. */
kiln_value *kiln_unsqueeze(kiln_value *x, kiln_axis_set axes);
kiln_value *kiln_squeeze(kiln_value *x, kiln_axis_set axes);
/* NumPy's rule: between two shapes, and from `x` to exactly `shape`. */
kiln_shape kiln_broadcast_shapes(kiln_graph *graph, const kiln_shape *a, const kiln_shape *b);
kiln_value *kiln_broadcast(kiln_value *x, const kiln_shape *shape);
kiln_value *kiln_concat(int count, kiln_value *const *parts, int axis);

/* ---- Maps. Operands broadcast against each other, and must have one type. */

kiln_value *kiln_map(kiln_op op, kiln_value *const *operands);
kiln_value *kiln_unary(kiln_op op, kiln_value *x);
kiln_value *kiln_binary(kiln_op op, kiln_value *a, kiln_value *b);
kiln_value *kiln_select(kiln_value *condition, kiln_value *if_true, kiln_value *if_false);
kiln_value *kiln_cast(kiln_value *x, kiln_dtype dtype);
kiln_value *kiln_bitcast(kiln_value *x, kiln_dtype dtype);
/* KILN_OP_QUANTIZE. Operands of any type are cast first, and `zero_point` may be NULL. */
kiln_value *kiln_quantize(kiln_value *steps, kiln_value *zero_point, kiln_dtype dtype);
/* Takes each uint8 of the last axis apart into numbers of so many bits, the low ones first. */
kiln_value *kiln_unpack_bits(kiln_value *bytes, int bits);
/* The operation of a MAP, on other operands. */
kiln_value *kiln_map_like(const kiln_value *map, kiln_value *const *operands);
/* Casts floats narrower than float32 up to it, for formulas whose steps must not round. Other types pass unchanged. */
kiln_value *kiln_widen(kiln_value *x);

static inline kiln_value *kiln_add(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_ADD, a, b); }
static inline kiln_value *kiln_sub(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_SUB, a, b); }
static inline kiln_value *kiln_mul(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_MUL, a, b); }
static inline kiln_value *kiln_div(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_DIV, a, b); }
static inline kiln_value *kiln_min(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_MIN, a, b); }
static inline kiln_value *kiln_max(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_MAX, a, b); }
static inline kiln_value *kiln_and(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_AND, a, b); }
static inline kiln_value *kiln_or(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_OR, a, b); }
static inline kiln_value *kiln_not(kiln_value *x) { return kiln_unary(KILN_OP_NOT, x); }
static inline kiln_value *kiln_equal(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_EQUAL, a, b); }
static inline kiln_value *kiln_less(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_LESS, a, b); }
static inline kiln_value *kiln_at_most(kiln_value *a, kiln_value *b) { return kiln_binary(KILN_OP_LESS_EQUAL, a, b); }
static inline kiln_value *kiln_is_nan(kiln_value *x) { return kiln_not(kiln_equal(x, x)); }
static inline kiln_value *kiln_clamp(kiln_value *x, kiln_value *low, kiln_value *high) {
  return kiln_min(kiln_max(x, low), high);
}

/* ---- Indexing. These fuse like maps, so padding, resizing and sampling need no primitive of their own. */

/* KILN_TAKE. `data` has `count` indexed axes in front; its other axes and the indices broadcast against each other,
 * aligned at the right. With `checked`, as for a user's indices, negative ones count from the end and one out of range
 * fails the run. Without it they are clamped. Indices may have any integer type. */
kiln_value *kiln_take(kiln_value *data, int count, kiln_value *const *indices, bool checked);
/* ONNX's Gather: the axes of `indices` replace `axis`. */
kiln_value *kiln_gather(kiln_value *data, int axis, kiln_value *indices, bool checked);
/* out[p] = data[p with p[axis] = indices[p]]. The two have one rank, and their other axes broadcast. */
kiln_value *kiln_take_along(kiln_value *data, int axis, kiln_value *indices, bool checked);

/* ---- The other primitives; graph.h gives their meaning. */

/* Both have rank 2 or more, and leading axes broadcast. Integers wrap in their own type. */
kiln_value *kiln_matmul(kiln_value *a, kiln_value *b);
/* A window with every stride, dilation, spread, tap count and the group count at 1, and no padding. */
kiln_window kiln_window_default(void);
/* These take 1 to 3 spatial axes; `extent` holds the result's. kiln_conv takes the taps from the weights. */
kiln_value *kiln_conv(kiln_value *x, kiln_value *weights, kiln_window window, const kiln_size *extent);
kiln_value *kiln_pool(kiln_value *x, kiln_window window, const kiln_size *extent);
/* For rewrites. A lowering spells attention out, and recognition decides whether to fuse it. `bias` may be NULL. */
kiln_value *kiln_attention(kiln_value *q, kiln_value *k, kiln_value *v, kiln_value *bias, float scale,
                           bool zero_masked_rows);
/* The reduced axes keep length 1. Sums of 16-bit floats accumulate in float32. */
kiln_value *kiln_reduce(kiln_value *x, kiln_reduction how, kiln_axis_set axes);
kiln_value *kiln_mean(kiln_value *x, kiln_axis_set axes);
kiln_value *kiln_softmax(kiln_value *x, kiln_axis_set axes);
kiln_value *kiln_norm(kiln_value *x, kiln_axis_set axes, bool centered, double epsilon);
kiln_value *kiln_scan(kiln_value *x, kiln_reduction how, int axis);
/* The positions of the first `count` elements in sorted order along `axis`. */
kiln_value *kiln_sort(kiln_value *x, int axis, kiln_size count, bool descending);
/* `positions` count elements of `data` in row-major order, and broadcast against `updates`. Any ranks. */
kiln_value *kiln_scatter(kiln_value *data, kiln_value *positions, kiln_value *updates, kiln_reduction how);
kiln_value *kiln_suppress(kiln_value *boxes, kiln_value *candidate, kiln_value *threshold);

/* ---- Products of 8-bit factors */

/* The zero point is a whole number in any type, or NULL. It broadcasts against the data, and does not change along the
 * axes that a product sums over. */
typedef struct {
  kiln_value *data, *zero_point;
} kiln_factor;

/* Of integers less their zero points, in int32; or of two float8_e4m3fn tensors that have none, in float32. */
kiln_value *kiln_quantized_matmul(kiln_factor a, kiln_factor b);
kiln_value *kiln_quantized_conv(kiln_factor x, kiln_factor weights, kiln_window window, const kiln_size *extent);

/* ---- Data-dependent sizes and control flow. Each makes a run wait for the device. */

/* The elements of an integer or bool tensor of constant shape, as sizes between `least` and `most`. */
const kiln_size *kiln_read(kiln_value *x, int64_t least, int64_t most);

/* A graph for the body of an IF or LOOP in `parent`. Add its explicit inputs first; then kiln_capture gives the body's
 * counterpart of a value of any enclosing graph. */
kiln_graph *kiln_body_create(kiln_graph *parent);
kiln_value *kiln_capture(kiln_graph *body, kiln_value *outer);
/* A new LATE symbol, for an axis of a carried input that changes from trip to trip. */
kiln_size kiln_late_size(kiln_graph *graph);

/* The bodies have no explicit inputs, and outputs that agree in type and rank. `first_symbol` is the pool's symbol
 * count from before the bodies were made. Returns one value for each output. */
kiln_value *const *kiln_if(kiln_size condition, kiln_graph *if_true, kiln_graph *if_false, int first_symbol);
/* `initial` gives the body's explicit inputs, which are the carried ones. Each axis of one is the same size in the
 * initial value, the input and the output, or else is a kiln_late_size in the input. */
kiln_value *const *kiln_loop(kiln_size most_trips, bool conditional, int carried, kiln_value *const *initial,
                             kiln_graph *body, int first_symbol);

kiln_value *kiln_sequence(kiln_graph *graph, kiln_dtype dtype, int count, kiln_value *const *items);
kiln_value *kiln_absent(kiln_graph *graph);
