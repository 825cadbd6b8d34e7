// Any product or convolution, one result for each thread. It serves what tensor cores cannot: wide integers, float64,
// and groups of a few channels.
//
// Parameters: BATCH, ROWS, COLUMNS, THREADS, TYPE, A_TYPE, B_TYPE, and the functions b_offset and b_depth_offset.
//   a product       DEPTH, a_offset, A_DEPTH_PITCH
//   a convolution   those of window.cuh, GROUP_CHANNELS, GROUP_COLUMNS; depth runs through the channels of each tap
#ifdef GROUP_CHANNELS
#include "window.cuh"
#endif

typedef value_of<TYPE> T;

INLINE T multiply_add(T a, T b, T sum) {
  if constexpr (is_float(TYPE)) return a * b + sum;
  else return op_add<TYPE>(op_mul<TYPE>(a, b), sum);
}

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  uindex_t thread = uindex_t(blockIdx.x) * THREADS + threadIdx.x;
  index_t n = thread % COLUMNS, m = thread / COLUMNS % ROWS, z = thread / COLUMNS / ROWS;
  await_inputs_and_admit_next();
  if (z >= BATCH) return;
  epilogue::inputs inputs;
  epilogue::fetch(P, z, m, n, inputs);
  T sum = 0;
  index_t b = b_offset(P, z, n);
#ifdef GROUP_CHANNELS
  window view;
  view.move_to(P, m);
  view.offset += n / GROUP_COLUMNS * GROUP_CHANNELS * CHANNEL_PITCH;
  for (int tap = 0; tap < TAPS; tap++) {
    if (!view.covers(P, window_tap(tap))) continue;
    index_t a = view.offset_of(P, window_tap(tap));
    for (index_t c = 0; c < GROUP_CHANNELS; c++)
      sum = multiply_add(load<A_TYPE>(P.tensors[0], a + c * CHANNEL_PITCH),
                         load<B_TYPE>(P.tensors[1], b + b_depth_offset(P, tap * GROUP_CHANNELS + c)), sum);
  }
#else
  index_t a = a_offset(P, z, m);
  for (index_t k = 0; k < DEPTH; k++)
    sum = multiply_add(load<A_TYPE>(P.tensors[0], a + k * A_DEPTH_PITCH),
                       load<B_TYPE>(P.tensors[1], b + b_depth_offset(P, k)), sum);
#endif
  epilogue::finish(P, z, m, n, inputs, &sum);
}
