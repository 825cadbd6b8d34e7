// Greedy non-maximum suppression. A block takes a group, and the result doubles as the list of boxes still in the
// running: the block finds the next of those, which is kept, and strikes out the later ones that overlap it.
//
// Parameters: LENGTH, THREADS, box_offset(group, box, corner), candidate_offset(group, box), threshold_offset(group),
// kept_offset(group, box).

struct box {
  double low[2], high[2];
  METHOD box(const parameters &P, index_t group, index_t i) {
    UNROLL for (int axis = 0; axis < 2; axis++) {
      low[axis] = load<FLOAT32>(P.tensors[0], box_offset(P, group, i, axis));
      high[axis] = load<FLOAT32>(P.tensors[0], box_offset(P, group, i, 2 + axis));
    }
  }
  METHOD double area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

// Rounded as the reference rounds it, so that both agree at a threshold that an overlap meets exactly.
INLINE float intersection_over_union(const box &a, const box &b) {
  double intersection = 1;
  UNROLL for (int axis = 0; axis < 2; axis++) {
    double common = fmin(a.high[axis], b.high[axis]) - fmax(a.low[axis], b.low[axis]);
    if (common <= 0) return 0;
    intersection *= common;
  }
  return intersection / (a.area() + b.area() - intersection);
}

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  __shared__ u64 next;
  index_t group = blockIdx.x;
  auto running = [&](index_t i) -> u8 & { return *element<BOOL>(P.tensors[3], kept_offset(P, group, i)); };
  await_inputs_and_admit_next();
  float threshold = load<FLOAT32>(P.tensors[2], threshold_offset(P, group));
  // A box always belongs to the same thread.
  index_t earliest = LENGTH;
  for (index_t i = threadIdx.x; i < LENGTH; i += THREADS) {
    running(i) = load<BOOL>(P.tensors[1], candidate_offset(P, group, i));
    if (running(i)) earliest = min(earliest, i);
  }
  for (;;) {
    if (threadIdx.x == 0) next = LENGTH;
    __syncthreads();
    if (earliest < LENGTH) atomicMin(&next, u64(earliest));
    __syncthreads();
    index_t kept = next;
    __syncthreads();
    if (kept == LENGTH) return;
    box winner(P, group, kept);
    index_t i = earliest == kept ? earliest + THREADS : earliest;
    for (earliest = LENGTH; i < LENGTH; i += THREADS) {
      if (running(i) && intersection_over_union(winner, box(P, group, i)) > threshold) running(i) = 0;
      if (running(i)) earliest = min(earliest, i);
    }
  }
}
