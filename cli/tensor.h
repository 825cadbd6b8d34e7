/* Tensors in host memory, owned by the innermost scope. */
#pragma once

#include "scope.h"

/* Zeroed. It borrows `shape`. */
kiln_tensor new_tensor(kiln_dtype dtype, int rank, const int64_t *shape);

/* Both fail for a size that no memory could hold. */
size_t tensor_count(const kiln_tensor *tensor);
size_t tensor_bytes(const kiln_tensor *tensor);

bool is_float(kiln_dtype dtype);

/* Such as "1x3x?x?" and "float32 1x3x?x?", where ? is a dynamic axis. */
const char *describe_shape(int rank, const int64_t *dims);
const char *describe_tensor(const kiln_tensor *tensor);

/* The result shares the data if the type is already right. */
kiln_tensor convert_tensor(const kiln_tensor *tensor, kiln_dtype dtype);

/* The same, but fails if a value is lost, other than by rounding between float types. `origin` names the data. */
kiln_tensor convert_tensor_faithfully(const kiln_tensor *tensor, kiln_dtype dtype, const char *origin);
