// Attention on tensor cores, with the scores in registers and softmax computed as they pass. Sums are float32.
//
// A block takes 16 * WARPS_Q queries of one head. WARPS_S warps share each 16 of them: in a step each takes KEYS keys,
// and their results are merged at the end, which keeps a short sequence from waiting on one warp.
//
// Parameters: QUERIES, LENGTH (of the keys), DEPTH (of queries and keys), WIDTH (of values), TYPE, SCALE,
// ZERO_MASKED_ROWS;
//   WARPS_Q, WARPS_S, KEYS, STAGES (1 if one step does it all, else 2), VECTOR (1 or 2), SHARED_BYTES;
//   for X of Q, K and V: X_offset(head), X_PITCH, X_ALIGNED; and perhaps BIAS_TYPE and bias_offset(head, query, key).
#include "attention.cuh"

constexpr int THREADS = 32 * WARPS_Q * WARPS_S, BQ = 16 * WARPS_Q, BS = KEYS * WARPS_S;
constexpr int DEPTH_SLICES = (DEPTH + 15) / 16, WIDTH_SLICES = (WIDTH + 15) / 16;
// The 16 spare bytes put the rows that ldmatrix reads together into different banks.
constexpr u32 KEY_ROW = DEPTH_SLICES * 32 + 16, VALUE_ROW = WIDTH_SLICES * 32 + 16;
constexpr u32 KEYS_AT = BQ * KEY_ROW, STAGE_BYTES = BS * (KEY_ROW + VALUE_ROW);
constexpr int MERGED_QUADS = 2 * WIDTH_SLICES + 1; // for each thread: its results, then its peaks and totals
static_assert(KEYS_AT + STAGES * STAGE_BYTES <= SHARED_BYTES, "the host and the kernel must agree on the layout");
static_assert(WARPS_S == 1 || THREADS * MERGED_QUADS * 16 <= SHARED_BYTES,
              "the host and the kernel must agree on the layout");

// Rows from `limit` on, and the padding of a row, become zeros.
template <int COUNT, int COLUMNS, bool ALIGNED>
INLINE void load_rows(u32 to, void *tensor, index_t offset, index_t pitch, index_t first, index_t limit) {
  constexpr int CHUNKS = (COLUMNS + 15) / 16 * 2;
  UNROLL for (int i = 0; i < COUNT * CHUNKS; i += THREADS) {
    u32 row = (i + threadIdx.x) / CHUNKS, column = (i + threadIdx.x) % CHUNKS * 8,
        at = to + row * (CHUNKS + 1) * 16 + column * 2;
    if (i + THREADS > COUNT * CHUNKS && row >= COUNT) break;
    bool exists = first + index_t(row) < limit && column < COLUMNS;
    const u16 *from = element<TYPE>(tensor, exists ? offset + (first + index_t(row)) * pitch + index_t(column) : 0);
    if (ALIGNED) {
      copy_16_bytes(at, from, exists);
      continue;
    }
    words<4> chunk = {};
    UNROLL for (int e = 0; e < 8; e++) if (exists && column + e < COLUMNS) chunk.at[e / 2] |= u32(from[e])
                                                                                              << e % 2 * 16;
    store_16_bytes(at, chunk);
  }
}

// A lane holds two rows, h = 0 and 1. Element 2 h + e of a quad is column 2 (lane % 4) + e of 8.
struct softmax_state {
  float results[2 * WIDTH_SLICES][4] = {};
  float peaks[2], totals[2] = {}; // A total covers only this lane's columns until the end.
};

INLINE void score(float (&scores)[KEYS / 8][4], u32 queries, u32 keys, u32 lane) {
  UNROLL for (int slice = 0; slice < DEPTH_SLICES; slice++) {
    u32 q[4], k[4];
    load_matrices(q, queries + lane % 16 * KEY_ROW + slice * 32 + lane / 16 * 16);
    UNROLL for (int j = 0; j < KEYS / 16; j++) {
      load_matrices(k, keys + (16 * j + lane % 8 + lane / 16 * 8) * KEY_ROW + slice * 32 + lane / 8 % 2 * 16);
      multiply_matrices<TYPE>(scores[2 * j], q, k);
      multiply_matrices<TYPE>(scores[2 * j + 1], q, k + 2);
    }
  }
}

// Turns scores into weights, and rescales what has been summed so far.
INLINE void soften(softmax_state &state, float (&scores)[KEYS / 8][4]) {
  UNROLL for (int h = 0; h < 2; h++) {
    float peak = state.peaks[h];
    UNROLL for (int j = 0; j < KEYS / 8; j++) peak = fmaxf(peak, fmaxf(scores[j][2 * h], scores[j][2 * h + 1]));
    peak = row_maximum(peak);
    float reference = reference_of(peak), shrink = fast_exp2(LOG2_E * (state.peaks[h] - reference));
    state.peaks[h] = peak;
    state.totals[h] *= shrink;
    UNROLL for (int e = 2 * h; e < 2 * h + 2; e++) {
      UNROLL for (int j = 0; j < KEYS / 8; j++) state.totals[h] += scores[j][e] =
          fast_exp2(LOG2_E * (scores[j][e] - reference));
      UNROLL for (int j = 0; j < 2 * WIDTH_SLICES && STAGES > 1; j++) state.results[j][e] *= shrink;
    }
  }
}

INLINE void weigh(softmax_state &state, const float (&weights)[KEYS / 8][4], u32 values, u32 lane) {
  UNROLL for (int slice = 0; slice < KEYS / 16; slice++) {
    u32 p[4], v[4];
    UNROLL for (int i = 0; i < 4; i++) p[i] =
        encode_pair<TYPE>(weights[2 * slice + i / 2][i % 2 * 2], weights[2 * slice + i / 2][i % 2 * 2 + 1]);
    UNROLL for (int j = 0; j < WIDTH_SLICES; j++) {
      load_matrices<true>(v, values + (16 * slice + lane % 16) * VALUE_ROW + j * 32 + lane / 16 * 16);
      multiply_matrices<TYPE>(state.results[2 * j], p, v);
      multiply_matrices<TYPE>(state.results[2 * j + 1], p, v + 2);
    }
  }
}

INLINE void finish(const parameters &P, index_t head, index_t query, index_t column, float4 quad) {
  float results[] = {quad.x, quad.y, quad.z, quad.w};
  UNROLL for (int e = 0; e < 4; e += VECTOR) {
    index_t row = query + e / 2 * 8;
    if (row >= QUERIES || column + e % 2 >= WIDTH) continue;
    epilogue::inputs inputs;
    epilogue::fetch(P, head, row, column + e % 2, inputs);
    epilogue::finish(P, head, row, column + e % 2, inputs, results + e);
  }
}

// The warps that share queries each merge and finish some of the columns.
INLINE void merge_and_finish(const parameters &P, const softmax_state &state, index_t head, index_t query, u32 warp,
                             u32 lane) {
  float4(*quads)[MERGED_QUADS][32] = (float4(*)[MERGED_QUADS][32])shared_memory;
  __syncthreads();
  UNROLL for (int j = 0; j < MERGED_QUADS - 1; j++) quads[warp][j][lane] =
      make_float4(state.results[j][0], state.results[j][1], state.results[j][2], state.results[j][3]);
  quads[warp][MERGED_QUADS - 1][lane] = make_float4(state.peaks[0], state.peaks[1], state.totals[0], state.totals[1]);
  __syncthreads();

  quads += warp / WARPS_S * WARPS_S;
  float4 statistics[WARPS_S];
  float2 peak = {-infinity(), -infinity()}, total = {}, shares[WARPS_S];
  UNROLL for (int s = 0; s < WARPS_S; s++) {
    statistics[s] = quads[s][MERGED_QUADS - 1][lane];
    peak = {fmaxf(peak.x, statistics[s].x), fmaxf(peak.y, statistics[s].y)};
  }
  UNROLL for (int s = 0; s < WARPS_S; s++) {
    shares[s] = {fast_exp2(LOG2_E * (statistics[s].x - reference_of(peak.x))),
                 fast_exp2(LOG2_E * (statistics[s].y - reference_of(peak.y)))};
    total.x += shares[s].x * statistics[s].z, total.y += shares[s].y * statistics[s].w;
  }
  total = {normaliser(total.x), normaliser(total.y)};
  UNROLL for (int first = 0; first < MERGED_QUADS - 1; first += WARPS_S) {
    u32 j = first + warp % WARPS_S;
    if (j >= MERGED_QUADS - 1) break;
    float4 sum = {};
    UNROLL for (int s = 0; s < WARPS_S; s++) {
      float4 part = quads[s][j][lane];
      sum.x += shares[s].x * part.x, sum.y += shares[s].x * part.y, sum.z += shares[s].y * part.z,
          sum.w += shares[s].y * part.w;
    }
    finish(P, head, query, 8 * j + lane % 4 * 2,
           make_float4(sum.x * total.x, sum.y * total.x, sum.z * total.y, sum.w * total.y));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) NAME(const __grid_constant__ parameters P) {
  u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, base = shared_address(), tiles = (QUERIES + BQ - 1) / BQ;
  index_t head = blockIdx.x / tiles, first_query = blockIdx.x % tiles * BQ,
          query = first_query + warp / WARPS_S * 16 + lane / 4;
  index_t keys = K_offset(P, head), values = V_offset(P, head);
  auto load_step = [&](index_t first, u32 stage) {
    u32 to = base + KEYS_AT + stage * STAGE_BYTES;
    if (first < LENGTH) load_rows<BS, DEPTH, K_ALIGNED>(to, P.tensors[1], keys, K_PITCH, first, LENGTH);
    commit_copies();
    if (first < LENGTH)
      load_rows<BS, WIDTH, V_ALIGNED>(to + BS * KEY_ROW, P.tensors[2], values, V_PITCH, first, LENGTH);
    commit_copies();
  };
  await_inputs_and_admit_next();
  load_rows<BQ, DEPTH, Q_ALIGNED>(base, P.tensors[0], Q_offset(P, head), Q_PITCH, first_query, QUERIES);
  load_step(0, 0);

  softmax_state state;
  state.peaks[0] = state.peaks[1] = -infinity();
  u32 stage = 0;
#pragma unroll 1
  for (index_t first = 0; first < LENGTH; first += BS, stage ^= STAGES - 1) {
    u32 own = warp % WARPS_S * KEYS, tile = base + KEYS_AT + stage * STAGE_BYTES;
    index_t key = first + own + lane % 4 * 2;
    float scores[KEYS / 8][4] = {};
#ifdef BIAS_TYPE
    bits_of<BIAS_TYPE> biases[KEYS / 8][4];
    UNROLL for (int i = 0; i < KEYS / 2; i++) biases[i / 4][i % 4] =
        fetch_bias(P, head, query + i % 4 / 2 * 8, key + i / 4 * 8 + i % 2);
#endif
    // With one stage the values may still be on their way; with two, this barrier also frees the other stage.
    await_copies<STAGES == 1>();
    __syncthreads();
    if (STAGES > 1) load_step(first + BS, stage ^ 1);
    score(scores, base + warp / WARPS_S * 16 * KEY_ROW, tile + own * KEY_ROW, lane);
    UNROLL for (int i = 0; i < KEYS / 2; i++) {
      float &s = scores[i / 4][i % 4];
      s *= SCALE;
#ifdef BIAS_TYPE
      s += decode<BIAS_TYPE>(biases[i / 4][i % 4]);
#endif
    }
    if (first + BS > LENGTH) {
      UNROLL for (int i = 0; i < KEYS / 2; i++) if (key + i / 4 * 8 + i % 2 >= LENGTH) scores[i / 4][i % 4] =
          -infinity();
    }
    soften(state, scores);
    if (STAGES == 1) {
      await_copies<0>();
      __syncthreads();
    }
    weigh(state, scores, tile + BS * KEY_ROW + own * VALUE_ROW, lane);
  }
  await_all_copies();

  UNROLL for (int h = 0; h < 2; h++) {
    state.totals[h] = row_sum(state.totals[h]);
    if (LENGTH == 0) state.totals[h] = 1, state.peaks[h] = 0; // A sum over no keys is 0.
  }
  if (WARPS_S > 1) return merge_and_finish(P, state, head, query, warp, lane);
  float upper = normaliser(state.totals[0]), lower = normaliser(state.totals[1]);
  UNROLL for (int j = 0; j < 2 * WIDTH_SLICES; j++) {
    const float *r = state.results[j];
    finish(P, head, query, 8 * j + lane % 4 * 2, make_float4(r[0] * upper, r[1] * upper, r[2] * lower, r[3] * lower));
  }
}
