/* Measures tensors in host memory, and how far apart two of them are. */
#pragma once

#include "base/dtype.h"

typedef struct {
  /* What a tolerance is held against. It is infinite if the shapes, or the places of NaN and infinity, differ.
   *   floats, and integers of up to 8 bits   the relative L2 error
   *   bool                                   the share of elements that differ
   *   wider integers, which count or index   1 if any element differs */
  double error;
  /* Over the elements that are finite on both sides; NaN if they all differ in that. Where the wanted tensor is all
   * zeros, `relative_l2` is the root mean square of the other. */
  double relative_l2, largest, cosine;
  int64_t differing;
  int64_t nans, infinities; /* on either side, where the other has something else */
  bool shapes_differ;
} kiln_difference;

/* The types need not be the same; `got` decides the measure. */
kiln_difference kiln_compare(const kiln_tensor *got, const kiln_tensor *want);

typedef struct {
  double least, greatest; /* of the finite elements; 0 if there are none */
  int64_t nans, infinities;
  bool any_finite;
} kiln_range;

kiln_range kiln_range_of(const kiln_tensor *tensor);

static inline int64_t kiln_tensor_count(const kiln_tensor *tensor) {
  int64_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= tensor->shape[i];
  return count;
}
