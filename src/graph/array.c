/* Strided arrays in host memory: walking over them, and copying them. */
#include <stdlib.h>

#include "graph/array_walk.h"

kiln_array kiln_array_dense(kiln_dtype dtype, int rank, const int64_t *dims, const void *data) {
  kiln_array array = {.dtype = dtype, .rank = rank, .data = (void *)data};
  uint64_t stride = 1; /* The other axes of an empty array may have any product. */
  for (int axis = rank - 1; axis >= 0; axis--) {
    array.dims[axis] = dims[axis];
    array.strides[axis] = (int64_t)stride;
    stride *= (uint64_t)dims[axis];
  }
  return array;
}

int64_t kiln_array_count(const kiln_array *array) {
  int64_t count = 1;
  for (int axis = 0; axis < array->rank; axis++)
    if (__builtin_mul_overflow(count, array->dims[axis], &count)) count = INT64_MAX;
  return count;
}

bool kiln_array_is_dense(const kiln_array *array) {
  if (!kiln_array_count(array)) return true;
  kiln_array dense = kiln_array_dense(array->dtype, array->rank, array->dims, NULL);
  for (int axis = 0; axis < array->rank; axis++)
    if (array->dims[axis] > 1 && array->strides[axis] != dense.strides[axis]) return false;
  return true;
}

kiln_axes kiln_array_inner_first(const kiln_array *array) {
  kiln_axes order = {0};
  for (int axis = array->rank - 1; axis >= 0; axis--) {
    int place = order.count++;
    for (; place && llabs(array->strides[order.at[place - 1]]) > llabs(array->strides[axis]); place--)
      order.at[place] = order.at[place - 1];
    order.at[place] = axis;
  }
  return order;
}

/* ---- Walking */

void kiln_walk_begin(kiln_walk *walk, const kiln_array *first, kiln_axis_set axes, int64_t longest_run) {
  walk->length = walk->array_count = walk->rank = 0;
  walk->longest_run = longest_run;
  walk->merged = false;
  kiln_axes order = kiln_array_inner_first(first);
  for (int i = 0; i < order.count; i++) {
    int axis = order.at[i];
    if (!kiln_axis_in(axes, axis) || first->dims[axis] == 1) continue;
    if (!first->dims[axis]) walk->longest_run = 0;
    walk->source[walk->rank] = axis;
    walk->position[walk->rank] = 0;
    walk->dims[walk->rank++] = first->dims[axis];
  }
  kiln_walk_add(walk, first->strides);
}

void kiln_walk_add(kiln_walk *walk, const int64_t *strides) {
  int array = walk->array_count++;
  for (int axis = 0; axis < walk->rank; axis++) walk->strides[axis][array] = strides[walk->source[axis]];
  walk->offset[array] = 0;
  walk->step[array] = walk->rank ? walk->strides[0][array] : 0;
}

static bool continues(const kiln_walk *walk, int inner, int outer) {
  for (int i = 0; i < walk->array_count; i++)
    if (walk->strides[outer][i] != walk->strides[inner][i] * walk->dims[inner]) return false;
  return true;
}

/* Makes runs longer by joining axes that follow each other in every array. */
static void merge_axes(kiln_walk *walk) {
  int last = 0;
  for (int axis = 1; axis < walk->rank; axis++) {
    if (continues(walk, last, axis)) {
      walk->dims[last] *= walk->dims[axis];
      continue;
    }
    walk->dims[++last] = walk->dims[axis];
    for (int i = 0; i < walk->array_count; i++) walk->strides[last][i] = walk->strides[axis][i];
  }
  if (walk->rank) walk->rank = last + 1;
  walk->merged = true;
}

/* Moves past the current run. After the last, it is back at the start and returns false. */
static bool advance(kiln_walk *walk) {
  for (int axis = 0; axis < walk->rank; axis++) {
    int64_t distance = axis ? 1 : walk->length;
    bool wraps = walk->position[axis] + distance == walk->dims[axis];
    if (wraps) distance = -walk->position[axis];
    walk->position[axis] += distance;
    for (int i = 0; i < walk->array_count; i++) walk->offset[i] += distance * walk->strides[axis][i];
    if (!wraps) return true;
  }
  return false;
}

bool kiln_walk_next(kiln_walk *walk) {
  if (!walk->longest_run) return false;
  if (!walk->merged) merge_axes(walk);
  if (walk->length && !advance(walk)) walk->length = 0;
  else walk->length = walk->rank ? KILN_MIN(walk->dims[0] - walk->position[0], walk->longest_run) : 1;
  return walk->length != 0;
}

/* ---- Copying */

/* A tile of a transpose: each line that it reads is used up while it is in the first-level cache. */
enum { TILE_ALONG = 64, TILE_ACROSS = 32 };

/* The axis along which the elements lie closest, or -1 if there is only one element. */
static int innermost_axis(const kiln_array *array) {
  kiln_axes order = kiln_array_inner_first(array);
  for (int i = 0; i < order.count; i++)
    if (array->dims[order.at[i]] > 1 && array->strides[order.at[i]]) return order.at[i];
  return -1;
}

void kiln_array_copy(const kiln_array *to, const kiln_array *from) {
  if (!kiln_array_count(to)) return;
  int across = innermost_axis(from);
  bool transposes = across >= 0 && across != innermost_axis(to);
  int64_t rows = transposes ? to->dims[across] : 1;
  int64_t to_pitch = transposes ? to->strides[across] : 0, from_pitch = transposes ? from->strides[across] : 0;
  kiln_walk walk;
  kiln_walk_begin(&walk, to, transposes ? ~kiln_axis_bit(across) : KILN_ALL_AXES, transposes ? TILE_ALONG : INT64_MAX);
  kiln_walk_add(&walk, from->strides);
  for (int64_t first = 0; first < rows; first += TILE_ACROSS)
    while (kiln_walk_next(&walk))
      for (int64_t row = first; row < KILN_MIN(first + TILE_ACROSS, rows); row++)
        kiln_cast_elements(kiln_array_at(to, walk.offset[0] + row * to_pitch), to->dtype, walk.step[0],
                           kiln_array_at(from, walk.offset[1] + row * from_pitch), from->dtype, walk.step[1],
                           walk.length);
}
