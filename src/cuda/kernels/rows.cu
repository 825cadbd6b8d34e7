// Reductions, softmax and norms. The domain is ROW_COUNT rows of LENGTH positions, and LANES threads share a row.
// Neighbouring threads, and the elements of a vector, run along the row, or ACROSS rows if those are adjacent in
// memory. A row that fits is KEPT in registers, that many vectors for each thread; otherwise each pass reads it again.
//
// Parameters: ROW_COUNT, LENGTH, LANES, THREADS, ACROSS, VECTOR, KEPT, FETCHES_LATE, TYPE; and HOW for a reduction,
// CENTERED, FACTOR_ONLY and EPSILON for a norm, or neither for softmax.

typedef value_of<TYPE> T;
constexpr int TEAMS = THREADS / LANES, OWN_ROWS = ACROSS ? VECTOR : 1, OWN_POSITIONS = ACROSS ? 1 : VECTOR;

// Every thread of a row gets the merged value. All threads of the block must call it.
template <class VALUE, class MERGE> INLINE VALUE merge_lanes(VALUE value, MERGE merge) {
  constexpr int FIRST = ACROSS ? TEAMS : 1, END = FIRST * LANES; // the bits of the thread's number that count lanes
  UNROLL for (int bit = FIRST; bit < END && bit < 32; bit *= 2) {
    VALUE other;
    UNROLL for (int i = 0; i < sizeof value / 4; i++)((u32 *)&other)[i] = __shfl_xor_sync(~0U, ((u32 *)&value)[i], bit);
    value = merge(value, other);
  }
  if constexpr (END > 32 && LANES > 1) {
    constexpr int STEP = FIRST > 32 ? FIRST : 32, DISTINCT = FIRST < 32 ? FIRST : 32;
    __shared__ VALUE shared[THREADS / 32][DISTINCT];
    __syncthreads();
    if (threadIdx.x % 32 < DISTINCT) shared[threadIdx.x / 32][threadIdx.x % 32] = value;
    __syncthreads();
    u32 first = threadIdx.x / END * END + threadIdx.x % FIRST;
    value = shared[first / 32][first % 32];
    UNROLL for (int at = STEP; at < END; at += STEP) value = merge(value, shared[(first + at) / 32][first % 32]);
  }
  return value;
}

template <class VALUE> struct for_rows {
  VALUE at[OWN_ROWS];
  METHOD VALUE &operator[](int v) { return at[ACROSS ? v : 0]; }
};

struct row_walker {
  index_t row, first;
  bool active;
  T kept[KEPT ? KEPT : 1][VECTOR];

  METHOD explicit row_walker(const parameters &P) {
    row = (index_t(blockIdx.x) * TEAMS + (ACROSS ? threadIdx.x % TEAMS : threadIdx.x / LANES)) * OWN_ROWS;
    first = (ACROSS ? threadIdx.x / TEAMS : threadIdx.x % LANES) * OWN_POSITIONS;
    active = row < ROW_COUNT;
    if (!active) row = 0; // It must still reach the barriers.
  }
  METHOD index_t position(int i) const { return first + i * (LANES * OWN_POSITIONS); }
  METHOD index_t clamped(const parameters &P, int i) const { return position(i) < LENGTH ? position(i) : 0; }

  METHOD void read(const parameters &P) {
    prologue::inputs inputs[KEPT ? KEPT : 1];
    UNROLL for (int i = 0; i < KEPT; i++) prologue::fetch(P, 0, row, clamped(P, i), inputs[i]);
    UNROLL for (int i = 0; i < KEPT; i++) prologue::finish(P, 0, row, clamped(P, i), inputs[i], kept[i]);
  }

  // Calls visit(i, position, values) for each of the thread's vectors.
  template <class VISIT> METHOD void walk(const parameters &P, VISIT visit) const {
    UNROLL for (int i = 0; i < KEPT; i++) if (position(i) < LENGTH) visit(i, position(i), kept[i]);
#pragma unroll 4
    for (index_t j = first; !KEPT && j < LENGTH; j += LANES * OWN_POSITIONS) {
      prologue::inputs inputs;
      T values[VECTOR];
      prologue::fetch(P, 0, row, j, inputs);
      prologue::finish(P, 0, row, j, inputs, values);
      visit(0, j, values);
    }
  }

  // Merges term(value, v, position) over each row.
  template <class VALUE, class TERM, class MERGE>
  METHOD for_rows<VALUE> reduce(const parameters &P, VALUE start, TERM term, MERGE merge) const {
    for_rows<VALUE> result;
    UNROLL for (int v = 0; v < OWN_ROWS; v++) result[v] = start;
    walk(P, [&](int, index_t j, const T *values) {
      UNROLL for (int v = 0; v < VECTOR; v++) result[v] = merge(result[v], term(values[v], v, ACROSS ? j : j + v));
    });
    return merge_lanes(result, [&](for_rows<VALUE> a, for_rows<VALUE> b) {
      UNROLL for (int v = 0; v < OWN_ROWS; v++) a[v] = merge(a[v], b[v]);
      return a;
    });
  }

  template <int WAY, class TERM> METHOD for_rows<T> reduce(const parameters &P, TERM term) const {
    return reduce(
        P, identity<WAY, TYPE>(), [&](T x, int v, index_t) { return term(x, v); },
        [](T a, T b) { return combine<WAY, TYPE>(a, b); });
  }
};

#ifdef HOW
template <int WAY> INLINE void reduce_rows(const parameters &P, row_walker &walker) {
  epilogue::inputs inputs;
  epilogue::fetch(P, 0, walker.row, 0, inputs);
  walker.read(P);
  epilogue::anchor_t results[OWN_ROWS];
  if constexpr (WAY == ARGMAX || WAY == ARGMIN) {
    struct candidate {
      T value;
      index_t position; // -1 for none
    };
    auto best = walker.reduce(
        P, candidate{0, -1},
        [](T x, int, index_t j) {
          return candidate{x, j};
        },
        [](candidate a, candidate b) {
          bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value,
               tie = a.value == b.value || (a_is_nan && b_is_nan);
          bool b_wins =
              tie ? b.position < a.position : b_is_nan || (WAY == ARGMAX ? b.value > a.value : b.value < a.value);
          return a.position < 0 || (b.position >= 0 && b_wins) ? b : a;
        });
    UNROLL for (int v = 0; v < OWN_ROWS; v++) results[v] = best[v].position < 0 ? 0 : best[v].position;
  } else {
    auto merged = walker.reduce<WAY>(P, [](T x, int) { return x; });
    UNROLL for (int v = 0; v < OWN_ROWS; v++) results[v] = merged[v];
  }
  if (walker.active && !walker.first) epilogue::finish(P, 0, walker.row, 0, inputs, results);
}
#else
INLINE T exponential(T x) { return TYPE == FLOAT64 ? T(exp(double(x))) : T(fast_exp2(LOG2_E * x)); }

INLINE void normalise_rows(const parameters &P, row_walker &walker) {
  epilogue::inputs inputs[KEPT ? KEPT : 1];
  UNROLL for (int i = 0; i < KEPT && !FETCHES_LATE; i++)
      epilogue::fetch(P, 0, walker.row, walker.clamped(P, i), inputs[i]);
  walker.read(P);
#ifdef EPSILON
  for_rows<T> centre = {};
  if (CENTERED) centre = walker.reduce<SUM>(P, [](T x, int) { return x; });
  UNROLL for (int v = 0; v < OWN_ROWS; v++) centre[v] /= T(LENGTH);
  auto term = [&](T x, int v) { return x - centre[v]; };
  for_rows<T> scale = walker.reduce<SUM>(P, [&](T x, int v) { return term(x, v) * term(x, v); });
  UNROLL for (int v = 0; v < OWN_ROWS; v++) scale[v] = rsqrt(scale[v] / T(LENGTH) + T(EPSILON));
#else
  constexpr bool FACTOR_ONLY = false;
  for_rows<T> peak = walker.reduce<MAXIMUM>(P, [](T x, int) { return x; });
  auto term = [&](T x, int v) { return exponential(x - peak[v]); };
  for_rows<T> scale = walker.reduce<SUM>(P, term);
  UNROLL for (int v = 0; v < OWN_ROWS; v++) scale[v] = 1 / scale[v];
#endif
  if (!walker.active) return;
  walker.walk(P, [&](int i, index_t j, const T *values) {
    T results[VECTOR];
    UNROLL for (int v = 0; v < VECTOR; v++) results[v] = FACTOR_ONLY ? scale[v] : term(values[v], v) * scale[v];
    if (!KEPT || FETCHES_LATE) epilogue::fetch(P, 0, walker.row, j, inputs[i]);
    epilogue::finish(P, 0, walker.row, j, inputs[i], results);
  });
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  row_walker walker(P);
  await_inputs_and_admit_next();
#ifdef HOW
  reduce_rows<HOW>(P, walker);
#else
  normalise_rows(P, walker);
#endif
}
