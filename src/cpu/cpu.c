#include "cpu/cpu.h"

kiln_array kiln_cpu_array(const kiln_access *access, const int64_t *sizes) {
  kiln_array array = {.dtype = access->dtype, .rank = access->shape.rank};
  for (int axis = 0; axis < array.rank; axis++) {
    array.dims[axis] = kiln_size_value(access->shape.dims[axis], sizes);
    array.strides[axis] = kiln_size_value(access->layout.strides[axis], sizes);
  }
  return array;
}

void kiln_cpu_propose(kiln_workshop *shop, const kiln_tactic *tactic, kiln_candidates *candidates) {
  KILN_PUSH(shop->arena, *candidates, (kiln_candidate){.tactic = tactic});
}
