// Scatters as if in order, so the result is the same in every run.
//
// Phase 0 clears a span for each element, and phase 1 widens it to the first and last update that aims there. In phase
// 2 each element combines the updates in its span.
//
// Parameters: LENGTH, UPDATES, HOW, TYPE, THREADS; and for X of DATA, POSITION, UPDATE and RESULT: X_TYPE, X_PITCH.

struct span {
  u64 first, end;
};

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  index_t i = index_t(blockIdx.x) * THREADS + threadIdx.x;
  span *spans = (span *)P.workspace;
  await_inputs_and_admit_next();
  if (i >= (P.phase == 1 ? UPDATES : LENGTH)) return;
  if (P.phase == 0) {
    spans[i] = {~0ULL, 0};
  } else if (P.phase == 1) {
    i64 position = load<POSITION_TYPE>(P.tensors[1], i * POSITION_PITCH);
    if (position >= LENGTH) *P.fault = P.fault_code;
    if (position < 0 || position >= LENGTH) return;
    atomicMin(&spans[position].first, u64(i));
    atomicMax(&spans[position].end, u64(i) + 1);
  } else {
    value_of<TYPE> value = load<DATA_TYPE>(P.tensors[0], i * DATA_PITCH);
    span own = spans[i];
    for (u64 u = HOW == REPLACE ? own.end - 1 : own.first; u < own.end; u++)
      if (load<POSITION_TYPE>(P.tensors[1], index_t(u) * POSITION_PITCH) == i)
        value = combine<HOW, TYPE>(value, value_of<TYPE>(load<UPDATE_TYPE>(P.tensors[2], index_t(u) * UPDATE_PITCH)));
    *element<RESULT_TYPE>(P.tensors[3], i * RESULT_PITCH) = encode<RESULT_TYPE>(value);
  }
}
