#include "tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "text.h"

size_t tensor_count(const kiln_tensor *tensor) {
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] == 0) return 0;
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++)
    if (__builtin_mul_overflow(count, tensor->shape[axis], &count) || count > PTRDIFF_MAX / sizeof(double))
      fail("a tensor of %s is too large for any memory; check the shape", describe_tensor(tensor));
  return count;
}

size_t tensor_bytes(const kiln_tensor *tensor) { return tensor_count(tensor) * kiln_dtype_bytes(tensor->dtype); }

kiln_tensor new_tensor(kiln_dtype dtype, int rank, const int64_t *shape) {
  kiln_tensor tensor = {.dtype = dtype, .rank = rank, .shape = shape};
  tensor.data = allocate(tensor_bytes(&tensor), 1);
  return tensor;
}

bool is_float(kiln_dtype dtype) { return strstr(kiln_dtype_name(dtype), "float") != NULL; }

const char *describe_shape(int rank, const int64_t *dims) {
  const char *shape = rank < 0 ? "of any rank" : rank == 0 ? "scalar" : NULL;
  for (int axis = 0; axis < rank; axis++)
    shape = append_text(shape, "x", dims[axis] < 0 ? "?" : format_text("%" PRId64, dims[axis]));
  return shape;
}

const char *describe_tensor(const kiln_tensor *tensor) {
  return append_text(kiln_dtype_name(tensor->dtype), " ", describe_shape(tensor->rank, tensor->shape));
}

kiln_tensor convert_tensor(const kiln_tensor *tensor, kiln_dtype dtype) {
  if (tensor->dtype == dtype) return *tensor;
  kiln_tensor result = new_tensor(dtype, tensor->rank, tensor->shape);
  size_t count = tensor_count(tensor);
  if (count > 0) check(kiln_convert(result.data, dtype, tensor->data, tensor->dtype, count));
  return result;
}

static void read_doubles(const kiln_tensor *tensor, size_t first, size_t count, double *out_values) {
  const char *data = (const char *)tensor->data + first * kiln_dtype_bytes(tensor->dtype);
  check(kiln_convert(out_values, KILN_FLOAT64, data, tensor->dtype, count));
}

kiln_tensor convert_tensor_faithfully(const kiln_tensor *tensor, kiln_dtype dtype, const char *origin) {
  if (tensor->dtype == dtype) return *tensor;
  kiln_tensor result = convert_tensor(tensor, dtype);
  bool may_round = is_float(tensor->dtype) && is_float(dtype);
  enum { BLOCK = 1024 };
  double before[BLOCK], after[BLOCK];
  for (size_t first = 0, total = tensor_count(tensor); first < total; first += BLOCK) {
    size_t count = total - first < BLOCK ? total - first : BLOCK;
    read_doubles(tensor, first, count, before);
    read_doubles(&result, first, count, after);
    for (size_t i = 0; i < count; i++) {
      if (may_round ? isfinite(after[i]) || !isfinite(before[i]) : after[i] == before[i]) continue;
      fail("%s is %s, but the model takes %s, which cannot hold element %zu (%.15g); save it as %s", origin,
           kiln_dtype_name(tensor->dtype), kiln_dtype_name(dtype), first + i, before[i], kiln_dtype_name(dtype));
    }
  }
  return result;
}
