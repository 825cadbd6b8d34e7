#include "graph/source.h"

#include "base/dtype.h"
#include "base/file.h"

size_t kiln_weight_bytes(const kiln_weight *weight) {
  int64_t count = kiln_weight_count(weight);
  if (weight->packed) return (size_t)kiln_ceil_div(count, 8 / kiln_dtype_bits(weight->data_dtype));
  return (size_t)count * kiln_dtype_bytes(weight->data_dtype);
}

kiln_weight kiln_weight_unpacked(kiln_arena *arena, kiln_weight weight) {
  if (!weight.packed) return weight;
  int bits = kiln_dtype_bits(weight.data_dtype);
  int64_t count = kiln_weight_count(&weight);
  const uint8_t *packed = weight.data;
  uint8_t *elements = KILN_NEW(arena, uint8_t, count);
  for (int64_t i = 0; i < count; i++) elements[i] = (packed[i * bits >> 3] >> (i * bits & 7)) & ((1 << bits) - 1);
  kiln_file_evict(packed, kiln_weight_bytes(&weight));
  weight.data = elements;
  weight.packed = false;
  return weight;
}
