/* Visits the elements of strided arrays that share a shape, in runs along one axis:
 *
 *   kiln_walk walk;
 *   kiln_walk_begin(&walk, to, axes, longest_run);
 *   kiln_walk_add(&walk, from->strides);
 *   while (kiln_walk_next(&walk)) use walk.length elements of array i, walk.step[i] apart from walk.offset[i] on;
 *
 * Runs follow the first array's memory order, and each axis is walked forwards. A walk that has ended starts over. */
#pragma once

#include "graph/reference.h"

enum { KILN_WALK_MAX_ARRAYS = KILN_MAX_RANK + 2 }; /* a TAKE's result, data and indices */

typedef struct {
  int64_t length, offset[KILN_WALK_MAX_ARRAYS], step[KILN_WALK_MAX_ARRAYS];

  int array_count, rank; /* Axes are kept innermost first. */
  int source[KILN_MAX_RANK];
  int64_t longest_run, dims[KILN_MAX_RANK], position[KILN_MAX_RANK], strides[KILN_MAX_RANK][KILN_WALK_MAX_ARRAYS];
  bool merged;
} kiln_walk;

#define KILN_ALL_AXES (~(kiln_axis_set)0)

/* Walks `axes` of `first`, which is array 0; the others stay at 0. */
void kiln_walk_begin(kiln_walk *walk, const kiln_array *first, kiln_axis_set axes, int64_t longest_run);
/* Adds the next array, before the first step. */
void kiln_walk_add(kiln_walk *walk, const int64_t *strides);
bool kiln_walk_next(kiln_walk *walk);

/* The axes from the smallest stride to the largest; among equals, later axes first. */
kiln_axes kiln_array_inner_first(const kiln_array *array);

static inline void *kiln_array_at(const kiln_array *array, int64_t offset) {
  return (char *)array->data + offset * (int64_t)kiln_dtype_bytes(array->dtype);
}
