// A group without an anchor: each thread evaluates the epilogue for VECTOR neighbours of the domain.
//
// Parameters: COUNT elements, VECTOR, THREADS.

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  uindex_t position = (uindex_t(blockIdx.x) * THREADS + threadIdx.x) * VECTOR;
  await_inputs_and_admit_next();
  if (position >= COUNT) return;
  epilogue::inputs inputs;
  epilogue::fetch(P, 0, 0, position, inputs);
  epilogue::finish(P, 0, 0, position, inputs, nullptr);
}
