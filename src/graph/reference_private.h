/* What the files of the reference implementation share. */
#pragma once

#include <math.h>

#include "graph/array_walk.h"

/* Elements that are held on the stack at a time, and rows of a matrix that are held in the workspace. */
enum { KILN_BLOCK = 256, KILN_PANEL = 64 };

/* The arguments of kiln_reference_run. The result is never empty, though an input may be. */
typedef struct {
  const kiln_value *value;
  const kiln_array *inputs, *out;
  const int64_t *sizes;
  void *workspace;
} kiln_job;

typedef struct {
  bool (*run)(const kiln_job *job);          /* false after a fault */
  int64_t (*workspace)(const kiln_job *job); /* in kiln_scalars; may be NULL */
} kiln_reference_kernel;

extern const kiln_reference_kernel kiln_reference_ramp, kiln_reference_concat, kiln_reference_map, kiln_reference_take,
    kiln_reference_matmul, kiln_reference_conv, kiln_reference_pool, kiln_reference_attention, kiln_reference_reduce,
    kiln_reference_softmax, kiln_reference_norm, kiln_reference_scan, kiln_reference_sort, kiln_reference_scatter,
    kiln_reference_suppress;

/* An axis that is counted from the end, where -1 is the last. */
static inline int64_t kiln_last_dim(const kiln_array *array, int axis) { return array->dims[array->rank + axis]; }
static inline int64_t kiln_last_stride(const kiln_array *array, int axis) { return array->strides[array->rank + axis]; }

static inline void kiln_array_load(kiln_scalar *to, const kiln_array *array, int64_t offset, int64_t step,
                                   int64_t count) {
  if (count) kiln_scalars_load(to, kiln_array_at(array, offset), array->dtype, step, count);
}

static inline kiln_scalar kiln_array_get(const kiln_array *array, int64_t offset) {
  kiln_scalar element;
  kiln_array_load(&element, array, offset, 1, 1);
  return element;
}

/* Writes to the job's result, and may round `values` in place. */
static inline void kiln_job_store(const kiln_job *job, int64_t offset, int64_t step, kiln_scalar *values,
                                  int64_t count) {
  kiln_dtype dtype = job->value->dtype;
  if (job->out->dtype != dtype) kiln_scalars_cast(values, dtype, dtype, count);
  kiln_scalars_store(kiln_array_at(job->out, offset), job->out->dtype, step, values, count);
}

/* Loads from a factor of a MATMUL, CONV or ATTENTION, rounded to the value's `operand_dtype`. */
void kiln_factor_load(kiln_scalar *to, const kiln_job *job, int input, int64_t offset, int64_t step, int64_t count);
/* Stores the dot products of `vector` with `count` rows, which are at most KILN_PANEL and follow each other. */
void kiln_store_products(const kiln_job *job, int64_t offset, int64_t step, const kiln_scalar *vector,
                         const kiln_scalar *rows, int64_t length, int64_t count);

/* For every reduction but ARGMAX and ARGMIN. Combining neither rounds nor wraps. */
kiln_scalar kiln_reduction_identity(kiln_reduction how, kiln_dtype dtype);
kiln_scalar kiln_reduction_combine(kiln_reduction how, kiln_kind kind, kiln_scalar total, kiln_scalar next);

/* An unsigned number that orders values as SORT does: NaN is the greatest, and the two zeros are equal. */
static inline uint64_t kiln_order_key(kiln_scalar value, kiln_kind kind) {
  const uint64_t top = UINT64_C(1) << 63;
  if (kind != KILN_KIND_FLOAT) return kind == KILN_KIND_SIGNED ? value.u ^ top : value.u;
  return isnan(value.f) ? UINT64_MAX : value.f < 0 ? ~value.u : value.u | top;
}
