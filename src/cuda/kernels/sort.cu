// Sorts by ranking: an element's place is the number of elements that come before it. Ties keep their order.
//
// Phase 0 ranks each element within its run of RUN elements, by counting. If a row has several runs it writes them out
// sorted, and phase 1 adds to each rank what a binary search finds in the other runs. Only the first COUNT of a run can
// be among the first COUNT of the row, so the rest stop early.
//
// Parameters: ROW_COUNT, LENGTH, COUNT, DESCENDING, RUN (also the block's size; shorter rows share a block), X_TYPE,
// x_offset(row, position), y_offset(row, position).

typedef word_of<X_TYPE> key_t;
struct entry {
  key_t key;
  index_t position;
};
static_assert(sizeof(entry) <= ENTRY_BYTES, "the host and the kernel must agree on the workspace");

// An unsigned number that orders as the element does.
INLINE key_t key_of(value_of<X_TYPE> x) {
  constexpr key_t SIGN = key_t(1) << (8 * sizeof(key_t) - 1);
  key_t key;
  if constexpr (is_float(X_TYPE)) {
    key = encode < X_TYPE == FLOAT64 ? FLOAT64 : FLOAT32 > (x == 0 ? 0 : x);
    key = x != x ? ~key_t(0) : key & SIGN ? ~key : key | SIGN;
  } else {
    key = key_t(x) ^ (is_signed(X_TYPE) ? SIGN : 0);
  }
  return DESCENDING ? ~key : key;
}

INLINE void emit(const parameters &P, index_t row, index_t rank, index_t position) {
  if (rank < COUNT) *element<INT64>(P.tensors[1], y_offset(P, row, rank)) = position;
}

INLINE void rank_in_run(const parameters &P) {
  __shared__ key_t keys[RUN];
  u32 runs = (LENGTH + RUN - 1) / RUN, width = min(index_t(LENGTH), index_t(RUN)), rows_per_block = RUN / width;
  u32 own = threadIdx.x % width, first = threadIdx.x - own;
  index_t row = index_t(blockIdx.x / runs) * rows_per_block + threadIdx.x / width,
          start = index_t(blockIdx.x % runs) * RUN;
  bool active = threadIdx.x / width < rows_per_block && row < ROW_COUNT && start + index_t(own) < LENGTH;
  key_t key = keys[threadIdx.x] = active ? key_of(load<X_TYPE>(P.tensors[0], x_offset(P, row, start + own))) : 0;
  __syncthreads();
  if (!active) return;
  u32 rank = 0, length = min(LENGTH - start, index_t(RUN));
#pragma unroll 8
  for (u32 i = 0; i < length; i++) rank += keys[first + i] < key || (keys[first + i] == key && i < own);
  if (runs == 1) emit(P, row, rank, own);
  else ((entry *)P.workspace)[row * LENGTH + start + rank] = {key, start + index_t(own)};
}

// A warp takes one element, and each lane some of the runs.
INLINE void rank_in_row(const parameters &P) {
  index_t runs = (LENGTH + RUN - 1) / RUN, leaders = min(index_t(COUNT), index_t(RUN));
  u64 number = u64(blockIdx.x) * (RUN / 32) + threadIdx.x / 32;
  index_t place = number % leaders, own_run = number / leaders % runs, row = number / leaders / runs;
  if (row >= ROW_COUNT || own_run * RUN + place >= LENGTH) return;
  const entry *entries = (const entry *)P.workspace + row * LENGTH;
  entry own = entries[own_run * RUN + place];
  index_t rank = 0;
  for (index_t run = threadIdx.x % 32; run < runs; run += 32) {
    u32 low = 0, high = run == own_run ? 0 : min(LENGTH - run * RUN, leaders);
    while (low < high) {
      u32 middle = (low + high) / 2;
      key_t key = entries[run * RUN + middle].key;
      if (key < own.key || (key == own.key && run < own_run)) low = middle + 1;
      else high = middle;
    }
    rank += low;
  }
  UNROLL for (int bit = 1; bit < 32; bit *= 2) rank += __shfl_xor_sync(~0U, rank, bit);
  if (threadIdx.x % 32 == 0) emit(P, row, place + rank, own.position);
}

extern "C" __global__ void __launch_bounds__(RUN) NAME(const __grid_constant__ parameters P) {
  await_inputs_and_admit_next();
  if (P.phase == 0) rank_in_run(P);
  else rank_in_row(P);
}
