/* Symbolic shapes, and the strided layouts that place their elements in memory. */
#pragma once

#include "graph/size.h"
#include "graph/source.h"

typedef struct {
  int rank;
  kiln_size dims[KILN_MAX_RANK];
} kiln_shape;

/* A list of axes, such as a permutation. */
typedef struct {
  int count;
  int at[KILN_MAX_RANK];
} kiln_axes;

/* A set of axes: bit i stands for axis i. */
typedef uint32_t kiln_axis_set;
static inline kiln_axis_set kiln_axis_bit(int axis) { return 1U << axis; }
static inline bool kiln_axis_in(kiln_axis_set set, int axis) { return set >> axis & 1; }
/* Axes `first` up to, but without, `end`. */
static inline kiln_axis_set kiln_axis_range(int first, int end) { return (1U << end) - (1U << first); }

/* Raises KILN_UNSUPPORTED beyond KILN_MAX_RANK. */
void kiln_shape_push(kiln_shape *shape, kiln_size dim);
kiln_shape kiln_shape_of(int rank, const int64_t *dims);
#define KILN_SHAPE(...) ((kiln_shape){KILN_COUNT(((kiln_size[]){__VA_ARGS__})), {__VA_ARGS__}})
#define KILN_AXES(...) ((kiln_axes){KILN_COUNT(((int[]){__VA_ARGS__})), {__VA_ARGS__}})

kiln_size kiln_shape_product(const kiln_shape *shape, int first, int end);
kiln_size kiln_shape_count(const kiln_shape *shape);
bool kiln_shape_same(const kiln_shape *a, const kiln_shape *b);
bool kiln_shape_is_constant(const kiln_shape *shape);
/* Such as "[batch, 3, 224, 224]". */
const char *kiln_shape_string(kiln_arena *arena, const kiln_shape *shape);

/* Element p lies at offset + sum(strides[i] * p[i]), in elements. A stride may be 0 or negative. */
typedef struct {
  kiln_size offset;
  kiln_size strides[KILN_MAX_RANK];
} kiln_layout;

/* Dense layouts. `order` lists the axes from the outermost to the innermost. Axes of length 1 get stride 0. */
kiln_layout kiln_layout_dense(const kiln_shape *shape, kiln_axes order);
kiln_layout kiln_layout_row_major(const kiln_shape *shape);
/* Whether the two provably give every element the same place. */
bool kiln_layout_same(const kiln_shape *shape, const kiln_layout *a, const kiln_layout *b);
/* The axes from the largest stride to the smallest, judged at typical sizes. Those with stride 0 come first. */
kiln_axes kiln_layout_order(const kiln_shape *shape, const kiln_layout *layout);
/* The same elements under a new shape, if strides can provably express that. */
bool kiln_layout_reshape(const kiln_shape *from, const kiln_layout *layout, const kiln_shape *to, kiln_layout *out);

/* The general form of that. Axis i of `from` moves `steps[i]` along line `lines[i]`; neighbouring axes can merge only
 * if one continues the other on the same line. Finds the lines and steps for `to`, which has as many elements. An axis
 * that does not move gets line -1. */
bool kiln_shape_regroup(const kiln_shape *from, const int *lines, const kiln_size *steps, const kiln_shape *to,
                        int *out_lines, kiln_size *out_steps);
