/* What the builder's files and the rewrite driver share. */
#pragma once

#include "graph/build.h"

/* Constants of up to this many elements are computed at once. Larger ones stay recipes. */
enum { KILN_MAX_FOLDED = 4096 };

#define KILN_INVALID(...) kiln_raise(KILN_INVALID_MODEL, __VA_ARGS__)

/* Adds the value that the primitive, dtype, shape, inputs and parameters of `draft` describe, unless it folds or is
 * already there. Everything that the draft points to is copied. It checks no operand. */
kiln_value *kiln_emit(kiln_graph *graph, const kiln_value *draft);
/* Makes a value known to later calls of kiln_emit. Returns an equal one that already is, or else the value. */
kiln_value *kiln_intern(kiln_value *value);
/* The same operation on other inputs, which have the shapes and types of the old ones. */
kiln_value *kiln_remake(kiln_graph *graph, const kiln_value *value, kiln_value **inputs);

/* kiln_matmul and kiln_conv for factors that need not have the type of their `sums`. */
kiln_value *kiln_matmul_into(kiln_dtype sums, kiln_value *a, kiln_value *b);
kiln_value *kiln_conv_into(kiln_dtype sums, kiln_value *x, kiln_value *weights, kiln_window window,
                           const kiln_size *extent);

/* The bytes that tell apart values of one primitive. Returns how many there are. */
size_t kiln_value_parameters(const kiln_value *value, const void **out_bytes);
void kiln_add_origin(kiln_value *value, const kiln_node *node);
void kiln_value_set_tier(kiln_value *value);
/* The `contents` that follow from those of the inputs, or NULL. */
const kiln_size *kiln_contents_infer(const kiln_value *value);
/* A tensor of constant shape with these contents. */
kiln_value *kiln_from_contents(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape, const kiln_size *contents);

/* Visits each size in the value's shape and parameters. */
void kiln_value_sizes(const kiln_value *value, void (*visit)(kiln_size size, void *user), void *user);

kiln_layout kiln_view_apply(const kiln_view *view, int rank, int input_rank, const kiln_layout *input);
kiln_view kiln_view_identity(int rank);
/* `outer`, a view with `rank` axes of the VIEW `inner`, as a view of the input of that. */
kiln_view kiln_view_compose(const kiln_value *inner, int rank, const kiln_view *outer);
/* `x` under a shape that is required to equal its own, but is spelled differently. */
kiln_value *kiln_conform(kiln_value *x, const kiln_shape *shape);
/* The axes along which `x` provably does not change, including those of length 1. */
kiln_axis_set kiln_repeating_axes(const kiln_value *x);
/* Cuts axes along which `x` repeats down to length 1. */
kiln_value *kiln_unbroadcast(kiln_value *x, kiln_axis_set axes);
/* Whether `x` is an int64 ramp or uniform, and which. */
bool kiln_as_ramp(const kiln_value *x, kiln_layout *out_ramp);
kiln_value *kiln_uniform(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape, double number);
void kiln_check_same_dtype(const kiln_value *a, const kiln_value *b);

/* kiln_require and kiln_assume, for a record that is already filled in. */
void kiln_graph_require(kiln_graph *graph, kiln_requirement requirement);
bool kiln_graph_assume(kiln_graph *graph, kiln_requirement assumption);
/* Which of two equal sizes to go on with. */
kiln_size kiln_size_simpler(kiln_size a, kiln_size b);
