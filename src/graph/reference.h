/* The plain implementation of every primitive, on the host. It folds constants and judges the fast kernels. Floats are
 * computed in double precision and rounded once, to the result's type. */
#pragma once

#include "graph/graph.h"

/* A strided array in host memory, of any alignment. `data` is the element whose coordinates are all 0. */
typedef struct {
  kiln_dtype dtype;
  int rank;
  int64_t dims[KILN_MAX_RANK], strides[KILN_MAX_RANK];
  void *data;
} kiln_array;

/* Row-major over `data`. */
kiln_array kiln_array_dense(kiln_dtype dtype, int rank, const int64_t *dims, const void *data);
int64_t kiln_array_count(const kiln_array *array);
bool kiln_array_is_dense(const kiln_array *array);
/* Between arrays of one shape, with a cast if the types differ. It is fast for transposes too. */
void kiln_array_copy(const kiln_array *to, const kiln_array *from);

/* About how many times kiln_reference_run reads an element. Only shapes are read. */
double kiln_reference_steps(const kiln_value *value, const kiln_array *inputs, const kiln_array *out);
/* The temporary memory that kiln_reference_run needs, aligned to 16. Only shapes are read. */
size_t kiln_reference_workspace(const kiln_value *value, const kiln_array *inputs, const kiln_array *out);

/* Computes a RAMP, a CONCAT, or any primitive from MAP to SUPPRESS. The arrays may be stored in other types than the
 * values have, of the same kind. `sizes` is the evaluated size table, or NULL if all sizes are constant. Returns false
 * after a fault, which is an index out of range. It neither allocates nor raises. */
bool kiln_reference_run(const kiln_value *value, const kiln_array *inputs, const kiln_array *out, const int64_t *sizes,
                        void *workspace);

/* Computes a value whose tier is KILN_AT_BUILD, in its `dtype`. Large constants stay in the graph as recipes over the
 * model's weights until this is called, and views are not copied: the result may point into the mapped model. Other
 * memory comes from `arena`, so pass a child and destroy it soon. */
kiln_array kiln_constant_evaluate(kiln_arena *arena, const kiln_value *value);
/* Lets go of the resident pages of the weights behind a constant, once it has been packed or uploaded. */
void kiln_constant_evict(const kiln_value *value);
/* Bytes that spell a constant's recipe. Constants with the same key are equal, in any graphs that are still alive. */
const void *kiln_constant_key(kiln_arena *arena, const kiln_value *value, size_t *out_bytes);
