// Running sums and products. A warp takes a row, 32 elements at a time.
//
// Parameters: ROW_COUNT, LENGTH, HOW, TYPE, THREADS, X_TYPE, Y_TYPE, x_offset(row, position), y_offset(row, position).

// The reference sums in 64 bits, and a running sum of floats drifts without that.
constexpr int WIDE = is_float(TYPE) ? FLOAT64 : TYPE;

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  index_t row = index_t(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  await_inputs_and_admit_next();
  if (row >= ROW_COUNT) return;
  value_of<WIDE> carried = identity<HOW, WIDE>();
  for (index_t first = 0; first < LENGTH; first += 32) {
    index_t j = first + lane;
    value_of<WIDE> value =
        j < LENGTH ? value_of<WIDE>(load<X_TYPE>(P.tensors[0], x_offset(P, row, j))) : identity<HOW, WIDE>();
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      value_of<WIDE> before = __shfl_up_sync(~0U, value, distance);
      if (lane >= distance) value = combine<HOW, WIDE>(before, value);
    }
    value = combine<HOW, WIDE>(carried, value);
    if (j < LENGTH) *element<Y_TYPE>(P.tensors[1], y_offset(P, row, j)) = encode<Y_TYPE>(op_cast<Y_TYPE, WIDE>(value));
    carried = __shfl_sync(~0U, value, 31);
  }
}
