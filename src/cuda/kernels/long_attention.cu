// Attention with wgmma, for problems that fill the GPU. Sums are float32.
//
// Blocks are persistent, and take 128 queries of one head at a time. Two warpgroups take 64 each, while a third copies
// queries, keys and values into rings. A warpgroup computes the softmax of one step while the tensor cores weigh the
// values of the step before; and if they TAKE_TURNS, one multiplies while the other computes.
//
// Parameters: those of attention.cu, with DEPTH and WIDTH multiples of 64, everything aligned, and LENGTH above 0;
//   HEADS, TAKE_TURNS; SCORE_INSTRUCTION and SCORE_SUMS, WEIGH_INSTRUCTION and WEIGH_SUMS
//   MAPPED         the copy engine fetches, from tensor maps of [batch, INNER_HEADS, rows, columns]
//   PAIRED         the two blocks of a cluster take the same head, and each fetches half of a step for both
//   HOLDS_QUERIES  in registers, which spares reading them from shared memory in every step
#include "attention.cuh"
#include "wgmma.cuh"

constexpr int BQ = 128, THREADS = 384, MATH_WARPS = 8;

struct tensor_maps {
  tensor_map at[MAPPED ? 3 : 1];
};

// A ring of tiles. Each is COUNT rows of COLUMNS elements, stored as slabs of 64 columns in the 128-byte swizzle.
template <u32 AT, int NUMBER, int DEPTH_OF_RING, int COUNT, int COLUMNS> struct tile_ring {
  static constexpr u32 SLAB_BYTES = COUNT * 128, BYTES = COLUMNS / 64 * SLAB_BYTES, END = AT + DEPTH_OF_RING * BYTES;
  static constexpr u32 BARRIERS_AT = SHARED_BYTES - 128 * (NUMBER + 1);
  static constexpr bool SHARED = PAIRED && NUMBER > 0;
  u32 base, stage = 0, parity = 0;

  METHOD u32 tile() const { return base + AT + stage * BYTES; }
  METHOD u32 full() const { return base + BARRIERS_AT + 16 * stage; }
  METHOD u32 empty() const { return full() + 8; }
  METHOD void advance() {
    if (++stage == DEPTH_OF_RING) stage = 0, parity ^= 1;
  }
  METHOD void init() {
    do barrier_init(full(), MAPPED ? 1 : 128), barrier_init(empty(), MATH_WARPS << SHARED), advance();
    while (stage);
  }

  // With rows from `first` on. Those past the last become zeros.
#if MAPPED
  METHOD void fill(const parameters &P, const tensor_maps &maps, index_t head, index_t first, u32) {
    u32 skipped = SHARED ? blockIdx.x % 2 * (COUNT / 2) : 0;
    barrier_wait(empty(), parity ^ 1);
    barrier_arrive_expecting(full(), BYTES);
#define COPY(...)                                                                                               \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" __VA_ARGS__ ::"r"( \
                   tile() + slab * SLAB_BYTES + skipped * 128),                                                 \
               "l"(maps.at + NUMBER), "r"(full()), "r"(slab * 64), "r"(int(first + skipped)),                   \
               "r"(int(head % INNER_HEADS)), "r"(int(head / INNER_HEADS)), "h"(u16(3))                          \
               : "memory")
    UNROLL for (int slab = 0; slab < COLUMNS / 64; slab++) {
      if (SHARED) COPY(".multicast::cluster [%0], [%1, {%3,%4,%5,%6}], [%2], %7;");
      else COPY(" [%0], [%1, {%3,%4,%5,%6}], [%2];");
    }
    advance();
  }
#else
  METHOD void fill(const parameters &P, const tensor_maps &, index_t head, index_t first, u32 thread) {
    index_t pitch = NUMBER == 0 ? Q_PITCH : NUMBER == 1 ? K_PITCH : V_PITCH;
    index_t start = NUMBER == 0 ? Q_offset(P, head) : NUMBER == 1 ? K_offset(P, head) : V_offset(P, head);
    index_t limit = (NUMBER == 0 ? QUERIES : LENGTH) - first;
    u32 row = thread / 8, to = tile() + row * 128 + (thread % 8 ^ row % 8) * 16;
    const u16 *rows = element<TYPE>(P.tensors[NUMBER], start + first * pitch);
    const u16 *from = rows + index_t(row) * pitch + thread % 8 * 8;
    barrier_wait(empty(), parity ^ 1);
    UNROLL for (int i = 0; i < COUNT; i += 16) {
      bool exists = index_t(row + i) < limit;
      UNROLL for (int slab = 0; slab < COLUMNS / 64; slab++)
          copy_16_bytes(to + slab * SLAB_BYTES + i * 128, (exists ? from + i * pitch : rows) + slab * 64, exists);
    }
    barrier_arrive_after_copies(full());
    advance();
  }
#endif
  // A block must not end while the other may still arrive on its barriers.
  METHOD void drain() {
    for (int i = 0; i < DEPTH_OF_RING && SHARED; i++, advance()) barrier_wait(empty(), parity ^ 1);
  }
  METHOD void await() const { barrier_wait(full(), parity); }
  METHOD void release() {
    if (SHARED && threadIdx.x % 32 < 2) barrier_arrive_in_block(empty(), threadIdx.x % 32);
    if (!SHARED && threadIdx.x % 32 == 0) barrier_arrive(empty());
    advance();
  }
};

typedef tile_ring<0, 0, 2, BQ, DEPTH> query_ring;
typedef tile_ring<query_ring::END, 1, STAGES, KEYS, DEPTH> key_ring;
typedef tile_ring<key_ring::END, 2, STAGES, KEYS, WIDTH> value_ring;
static_assert(value_ring::END <= value_ring::BARRIERS_AT && STAGES <= 8,
              "the host and the kernel must agree on the layout");

// Calls visit(head, first query) for each of the block's tiles.
template <class VISIT> INLINE void for_each_tile(const parameters &P, VISIT visit) {
  u32 tiles = (QUERIES + (BQ << PAIRED) - 1) / (BQ << PAIRED) << PAIRED;
  for (u32 number = blockIdx.x; number < HEADS * tiles; number += gridDim.x)
    visit(index_t(number / tiles), index_t(number % tiles * BQ));
}

INLINE void load(const parameters &P, const tensor_maps &maps, u32 base, u32 thread) {
  if (MAPPED && (thread >= 32 || !elect())) return;
  query_ring queries = {base};
  key_ring keys = {base};
  value_ring values = {base};
  for_each_tile(P, [&](index_t head, index_t query) {
    queries.fill(P, maps, head, query, thread);
    // Values are needed one step after their keys.
#pragma unroll 1
    for (index_t key = 0; key < LENGTH + KEYS; key += KEYS) {
      if (key < LENGTH) keys.fill(P, maps, head, key, thread);
      if (key) values.fill(P, maps, head, key - KEYS, thread);
    }
  });
  keys.drain();
  values.drain();
  await_all_copies();
}

// What was copied through the load and store unit must be shown to wgmma.
INLINE void fence_copies() {
  if (!MAPPED) fence_async_proxy();
}

// A lane holds two rows, h = 0 and 1. Element 4 j + 2 h + e of scores or results is in column 8 j + 2 (lane % 4) + e.
struct attender {
  query_ring queries;
  key_ring keys;
  value_ring values;
  u32 warpgroup;
  float scores[KEYS / 2], results[WIDTH / 2];
  u32 weights[KEYS / 4], held[DEPTH / 16][4];
  float peaks[2], totals[2], shrinks[2];

  METHOD void await_turn() const {
    if (TAKE_TURNS) asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
  }
  METHOD void pass_turn() const {
    if (TAKE_TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(2 - warpgroup) : "memory");
  }

  METHOD void hold_queries() {
    u32 row = threadIdx.x / 32 * 16 + threadIdx.x % 16;
    UNROLL for (int slice = 0; slice < DEPTH / 16; slice++)
        load_matrices(held[slice], queries.tile() + slice / 4 * query_ring::SLAB_BYTES + row * 128 +
                                       ((slice % 4 * 2 + threadIdx.x % 32 / 16) ^ row % 8) * 16);
    fence_async_proxy();
    __syncwarp();
    queries.release();
  }

  METHOD void start_scoring() {
    u64 q = descriptor(queries.tile() + warpgroup * 64 * 128), k = descriptor(keys.tile());
    float *d = scores;
    fence_multiplies();
    UNROLL for (int slice = 0; slice < DEPTH / 16; slice++) {
      u64 b = k + (slice / 4 * key_ring::SLAB_BYTES + slice % 4 * 32) / 16;
#if HOLDS_QUERIES
#define QUERY "r"(held[slice][0]), "r"(held[slice][1]), "r"(held[slice][2]), "r"(held[slice][3])
#else
#define QUERY "l"(q + (slice / 4 * query_ring::SLAB_BYTES + slice % 4 * 32) / 16)
#endif
      if (slice) asm volatile(SCORE_INSTRUCTION : SCORE_SUMS("+f") : QUERY, "l"(b), "n"(1));
      else asm volatile(SCORE_INSTRUCTION : SCORE_SUMS("=f") : QUERY, "l"(b), "n"(0));
    }
    commit_multiplies();
  }

  METHOD void start_weighing() {
    u64 v = descriptor(values.tile(), value_ring::SLAB_BYTES);
    float *d = results;
    pin_registers(results);
    pin_registers(weights);
    fence_multiplies();
    UNROLL for (int slice = 0; slice < KEYS / 16; slice++) {
      const u32 *p = weights + 4 * slice;
      asm volatile(WEIGH_INSTRUCTION
                   : WEIGH_SUMS("+f")
                   : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "l"(v + slice * 16 * 128 / 16), "n"(1));
    }
    commit_multiplies();
  }

  // Without a bias, scores and peaks stay unscaled, and the scale joins the exponential's own factor.
  METHOD void soften(const parameters &P, index_t head, index_t query, index_t first) {
    index_t key = first + threadIdx.x % 4 * 2;
    pin_registers(scores);
#ifdef BIAS_TYPE
    UNROLL for (int i = 0; i < KEYS / 2; i++) scores[i] =
        scores[i] * SCALE + decode<BIAS_TYPE>(fetch_bias(P, head, query + i % 4 / 2 * 8, key + i / 4 * 8 + i % 2));
    const float UNIT = 1;
    auto weight_of = [](float score, float reference) { return fast_exp2(LOG2_E * (score - reference)); };
#else
    const float UNIT = SCALE;
    auto weight_of = [](float score, float reference) {
      return fast_exp2(fmaf(score, SCALE * LOG2_E, -reference * (SCALE * LOG2_E)));
    };
#endif
    if (LENGTH % KEYS && first + KEYS > LENGTH) {
      UNROLL for (int i = 0; i < KEYS / 2; i++) if (key + i / 4 * 8 + i % 2 >= LENGTH) scores[i] = -infinity();
    }
    UNROLL for (int h = 0; h < 2; h++) {
      float even = peaks[h], odd = peaks[h];
      UNROLL for (int i = 2 * h; i < KEYS / 2; i += 4) even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
      // A peak that has risen only a little stays where it was, which leaves weights below 256.
      float peak = row_maximum(fmaxf(even, odd));
      if ((peak - peaks[h]) * (LOG2_E * UNIT) <= 8) peak = peaks[h];
      float reference = reference_of(peak);
      shrinks[h] = peak == peaks[h] ? 1 : weight_of(peaks[h], reference);
      peaks[h] = peak;
      even = totals[h] * shrinks[h], odd = 0;
      UNROLL for (int i = 2 * h; i < KEYS / 2; i += 4) {
        even += scores[i] = weight_of(scores[i], reference);
        odd += scores[i + 1] = weight_of(scores[i + 1], reference);
      }
      totals[h] = even + odd;
    }
  }

  METHOD void round_weights() {
    UNROLL for (int i = 0; i < KEYS / 4; i++) weights[i] = encode_pair<TYPE>(scores[2 * i], scores[2 * i + 1]);
  }

  METHOD void end_weighing() {
    await_warpgroup<0>();
    pin_registers(results);
    pin_registers(weights);
    values.release();
  }

  METHOD void attend(const parameters &P, index_t head, index_t query) {
    UNROLL for (int h = 0; h < 2; h++) peaks[h] = -infinity(), totals[h] = 0;
    queries.await();
    if (HOLDS_QUERIES) hold_queries();
    keys.await();
    fence_copies();
    start_scoring();
    await_warpgroup<0>();
    keys.release();
    soften(P, head, query, 0);
    round_weights();
    UNROLL for (int i = 0; i < WIDTH / 2; i++) results[i] = 0;
#pragma unroll 1
    for (index_t first = KEYS; first < LENGTH; first += KEYS) {
      keys.await();
      values.await();
      fence_copies();
      await_turn();
      start_scoring();
      start_weighing();
      pass_turn();
      await_warpgroup<1>();
      keys.release();
      soften(P, head, query, first);
      end_weighing();
      // After the first steps a peak rarely moves.
      if (__any_sync(~0U, shrinks[0] != 1 || shrinks[1] != 1)) {
        UNROLL for (int i = 0; i < WIDTH / 2; i++) results[i] *= shrinks[i / 2 % 2];
      }
      round_weights();
    }
    if (!HOLDS_QUERIES) queries.release();
    values.await();
    fence_copies();
    start_weighing();
    end_weighing();
  }

  // Neighbouring lanes trade pairs, so that each has four adjacent columns.
  METHOD void finish(const parameters &P, index_t head, index_t query) const {
    bool odd = threadIdx.x % 2;
    UNROLL for (int h = 0; h < 2; h++) {
      float factor = normaliser(row_sum(totals[h]));
      UNROLL for (int j = 0; j < WIDTH / 16; j++) {
        const float *low = results + 8 * j + 2 * h, *high = low + 4;
        float quad[4];
        UNROLL for (int e = 0; e < 2; e++) {
          float traded = __shfl_xor_sync(~0U, odd ? low[e] : high[e], 1);
          quad[e] = factor * (odd ? traded : low[e]);
          quad[2 + e] = factor * (odd ? high[e] : traded);
        }
        UNROLL for (int v = 0; v < 4 && query + 8 * h < QUERIES; v += VECTOR) {
          index_t column = 16 * j + 8 * odd + threadIdx.x % 4 / 2 * 4 + v;
          epilogue::inputs inputs;
          epilogue::fetch(P, head, query + 8 * h, column, inputs);
          epilogue::finish(P, head, query + 8 * h, column, inputs, quad + v);
        }
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
#if PAIRED
    __cluster_dims__(2, 1, 1)
#endif
        NAME(const __grid_constant__ parameters P, const __grid_constant__ tensor_maps maps) {
  u32 base = shared_address(), warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);
  if (threadIdx.x == 0) query_ring{base}.init();
  if (threadIdx.x == 32) key_ring{base}.init();
  if (threadIdx.x == 64) value_ring{base}.init();
  publish_barriers();
  __syncthreads();
  if (PAIRED) sync_cluster();
  await_inputs_and_admit_next();
  // The loaders give most of their registers to the others.
  if (warpgroup == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    load(P, maps, base, threadIdx.x % 128);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    attender a = {{base}, {base}, {base}, warpgroup};
    if (warpgroup == 1) a.pass_turn();
    for_each_tile(P, [&](index_t head, index_t first_query) {
      index_t query = first_query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
      a.attend(P, head, query);
      a.finish(P, head, query);
    });
    if (warpgroup == 0) a.await_turn();
  }
}
