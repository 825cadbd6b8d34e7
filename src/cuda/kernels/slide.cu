// Pools and depthwise convolutions, which treat each channel alone. A thread computes VECTOR channels of SPAN pixels
// that follow each other in a row. It asks for all its taps before it uses any, and pixels share the taps they overlap
// in.
//
// Parameters: those of window.cuh; PIXELS, CHANNELS, VECTOR, SPAN (divides OUT_2), THREADS, CHANNELS_FIRST
// (neighbouring threads take neighbouring channels), TYPE, X_TYPE, X_SPACING; and HOW for a pool, or W_TYPE for a
// convolution, whose weights are packed as [tap][channel].
#include "window.cuh"

typedef value_of<TYPE> T;
#ifdef W_TYPE
constexpr int HOW = SUM;
#endif
// The columns of taps that a thread reads. Only SPAN 1 allows dilation and spreading.
constexpr int COLUMNS = (SPAN - 1) * STRIDE_2 + TAPS_2;
constexpr int MOST_UNROLLED = 49, ROWS_UNROLLED = TAPS <= MOST_UNROLLED ? TAPS_0 * TAPS_1 : 1;
constexpr int COLUMNS_UNROLLED = TAPS_2 <= MOST_UNROLLED ? COLUMNS : 4;

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  uindex_t thread = uindex_t(blockIdx.x) * THREADS + threadIdx.x, vectors = CHANNELS / VECTOR, spans = PIXELS / SPAN;
  bool active = thread < vectors * spans;
  if (!active) thread = 0;
  index_t pixel = (CHANNELS_FIRST ? thread / vectors : thread % spans) * SPAN;
  index_t channel = (CHANNELS_FIRST ? thread % vectors : thread / spans) * VECTOR;
  window view;
  view.move_to(P, pixel);
  view.offset += channel * CHANNEL_PITCH;
#ifdef W_TYPE
  fetched<W_TYPE, VECTOR, PACKED> weights[TAPS];
  UNROLL for (int tap = 0; tap < TAPS; tap++) weights[tap].fetch(P.weights, tap * CHANNELS + channel, index_t(1));
#endif
  await_inputs_and_admit_next();
  if (!active) return;

  epilogue::inputs inputs[SPAN];
  T results[SPAN][VECTOR];
  UNROLL for (int i = 0; i < SPAN; i++) {
    epilogue::fetch(P, 0, pixel + i, channel, inputs[i]);
    UNROLL for (int v = 0; v < VECTOR; v++) results[i][v] = identity<HOW, TYPE>();
  }
#pragma unroll ROWS_UNROLLED
  for (int row = 0; row < TAPS_0 * TAPS_1; row++) {
#pragma unroll COLUMNS_UNROLLED
    for (int column = 0; column < COLUMNS; column++) {
      window_tap tap(row * TAPS_2);
      tap.x = column * DILATION_2;
      bool inside = view.covers(P, tap);
      fetched<X_TYPE, VECTOR, X_SPACING> x = {};
      if (inside) x.fetch(P.tensors[0], view.offset_of(P, tap), index_t(CHANNEL_PITCH));
      UNROLL for (int i = 0; i < SPAN; i++) {
        int own = column - i * STRIDE_2;
        if (own < 0 || own >= TAPS_2) continue;
        UNROLL for (int v = 0; v < VECTOR; v++) {
#ifdef W_TYPE
          results[i][v] = T(x[v]) * T(weights[row * TAPS_2 + own][v]) + results[i][v];
#else
          results[i][v] = combine<HOW, TYPE>(results[i][v], inside ? T(x[v]) : identity<HOW, TYPE>());
#endif
        }
      }
    }
  }
  UNROLL for (int i = 0; i < SPAN; i++) epilogue::finish(P, 0, pixel + i, channel, inputs[i], results[i]);
}
