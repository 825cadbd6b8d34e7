// The warps of product.cu that fill the stages.
#pragma once

#include "product_layout.cuh"
#if WINDOWED
#include "window.cuh"
#endif

// ---- Rows of the factors. `locate` finds element k of a row, and says whether it exists.

#if WINDOWED
struct a_row {
  window view;
  bool exists;
  METHOD void move_to(const parameters &P, const tile &t, u32 row) {
    exists = t.m + row < ROWS;
    view.move_to(P, exists ? t.m + row : 0);
    view.offset += t.z * GROUP_CHANNELS * CHANNEL_PITCH;
  }
  METHOD bool locate(const parameters &P, u32 k, index_t &offset) const {
    u32 channels = GROUP_CHANNELS;
    window_tap tap(CHANNELS_FIRST ? k % TAPS : TAPS == 1 ? 0 : k / channels);
    offset = view.offset_of(P, tap) + index_t(CHANNELS_FIRST ? k / TAPS : TAPS == 1 ? k : k % channels) * CHANNEL_PITCH;
    return exists & (k < DEPTH) & view.covers(P, tap);
  }
};
#else
struct a_row {
  index_t start;
  bool exists;
  METHOD void move_to(const parameters &P, const tile &t, u32 row) {
    exists = t.m + row < ROWS;
    start = a_offset(P, t.z, exists ? t.m + row : 0);
  }
  METHOD bool locate(const parameters &P, u32 k, index_t &offset) const {
    offset = start + index_t(k) * A_DEPTH_PITCH;
    return exists & (k < DEPTH);
  }
};
#endif

#if !B_IS_PREPACKED
struct b_row {
  index_t start;
  bool exists;
  METHOD void move_to(const parameters &P, const tile &t, u32 row) {
    index_t n = t.n + column_of_row(row);
    exists = n < COLUMNS;
    start = b_offset(P, t.z, (GROUPED ? t.z * COLUMNS : 0) + (exists ? n : 0));
  }
  METHOD bool locate(const parameters &P, u32 k, index_t &offset) const {
    offset = start + b_depth_offset(P, k);
    return exists & (k < DEPTH);
  }
};
#endif

// ---- Loaders, each for 128 threads

// Eight neighbouring threads copy one row's step, without passing it through registers.
template <class ROW, int COUNT, int SOURCE_TYPE> struct chunk_loader {
  ROW rows[COUNT / 16];
  METHOD void move_to(const parameters &P, const tile &t, u32 thread) {
    UNROLL for (int i = 0; i < COUNT / 16; i++) rows[i].move_to(P, t, thread / 8 + 16 * i);
  }
  METHOD void load(const parameters &P, void *source, u32 to, u32 step, u32 thread) const {
    if (thread % 8 >= 2 * SLICES) return;
    UNROLL for (int i = 0; i < COUNT / 16; i++) {
      index_t offset;
      bool exists = rows[i].locate(P, step * BK + thread % 8 * CHUNK, offset);
      copy_16_bytes(to + swizzle(thread / 8, thread % 8) + i * 16 * 128, element<TYPE>(source, exists ? offset : 0),
                    exists);
    }
  }
};

// For any strides, and a float of any width from 16 bits on. Neighbouring lanes take neighbouring rows, which in an
// image are neighbouring pixels, and a warp shares its k.
template <class ROW, int COUNT, int SOURCE_TYPE> struct element_loader {
  static constexpr int OWN_ROWS = (COUNT + 31) / 32, OWN_CHUNKS = (2 * SLICES + 3) / 4;
  ROW rows[OWN_ROWS];
  METHOD void move_to(const parameters &P, const tile &t, u32 thread) {
    UNROLL for (int i = 0; i < OWN_ROWS; i++) rows[i].move_to(P, t, thread % 32 + 32 * i);
  }
  METHOD void load(const parameters &P, void *source, u32 to, u32 step, u32 thread) const {
    u32 warp = __shfl_sync(~0U, thread / 32, 0);
    bits_of<SOURCE_TYPE> found[OWN_CHUNKS][OWN_ROWS][CHUNK];
    UNROLL for (int c = 0; c < OWN_CHUNKS; c++) {
      UNROLL for (int e = 0; e < CHUNK; e++) {
        UNROLL for (int i = 0; i < OWN_ROWS; i++) {
          index_t offset;
          bool exists = rows[i].locate(P, step * BK + (warp + 4 * c) * CHUNK + e, offset);
          found[c][i][e] = exists ? *element<SOURCE_TYPE>(source, offset) : 0;
        }
      }
    }
    UNROLL for (int c = 0; c < OWN_CHUNKS; c++) {
      UNROLL for (int i = 0; i < OWN_ROWS; i++) {
        words<4> chunk;
        UNROLL for (int w = 0; w < 4; w++) {
          const bits_of<SOURCE_TYPE> *x = found[c][i] + w * CHUNK / 4;
          if constexpr (CHUNK == 4) chunk.at[w] = __float_as_uint(decode<SOURCE_TYPE>(x[0]));
          else if constexpr (CHUNK == 16) chunk.at[w] = x[0] | u32(x[1]) << 8 | u32(x[2]) << 16 | u32(x[3]) << 24;
          else if constexpr (SOURCE_TYPE == TYPE) chunk.at[w] = x[0] | u32(x[1]) << 16;
          else chunk.at[w] = encode_pair<TYPE>(decode<SOURCE_TYPE>(x[0]), decode<SOURCE_TYPE>(x[1]));
        }
        u32 row = thread % 32 + 32 * i;
        if (row < COUNT) store_16_bytes(to + swizzle(row, warp + 4 * c), chunk);
      }
    }
  }
};

template <int KIND, class ROW, int COUNT, int SOURCE_TYPE>
using loader = choice<KIND == BY_CHUNK, chunk_loader<ROW, COUNT, SOURCE_TYPE>, element_loader<ROW, COUNT, SOURCE_TYPE>>;

#if !A_HAS_TENSOR_MAP
INLINE void load_factors(const parameters &P, const tensor_map &, ring stages, u32 thread) {
  for_each_tile(P, [&](const tile &t, bool is_first) {
    loader<A_LOADER, a_row, BM, A_TYPE> a;
    a.move_to(P, t, thread);
#if !B_IS_PREPACKED
    loader<B_LOADER, b_row, BN, B_TYPE> b;
    b.move_to(P, t, thread);
#endif
    if (is_first) await_inputs();
#pragma unroll 1
    for (int step = t.first_step; step < t.end_step; step++, stages.advance()) {
      stages.await_empty();
      a.load(P, P.tensors[0], stages.a_tile(), step, thread);
#if !B_IS_PREPACKED
      b.load(P, P.tensors[1], stages.b_tile(), step, thread);
#endif
      if (A_LOADER != BY_ELEMENT && B_LOADER != BY_ELEMENT) {
        barrier_arrive_after_copies(stages.full());
        continue;
      }
      if (A_LOADER == BY_CHUNK || B_LOADER == BY_CHUNK) barrier_hold_for_copies(stages.full());
      if (MATH == WGMMA) fence_async_proxy();
      barrier_arrive(stages.full());
    }
  });
  await_all_copies();
}
#else
// One lane has the copy engine fetch A: a box of a matrix, or for a convolution one tap of BM pixels.
INLINE void load_factors(const parameters &P, const tensor_map &map, ring stages, u32) {
  if (!elect()) return;
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
  for_each_tile(P, [&](const tile &t, bool is_first) {
#if WINDOWED
    window view;
    view.move_to(P, t.m);
#endif
    if (is_first) await_inputs();
#pragma unroll 1
    for (int step = t.first_step; step < t.end_step; step++, stages.advance()) {
      stages.await_empty();
      constexpr u32 SPANS = 128 / A_SPAN, SPAN_LENGTH = BK / SPANS;
      u32 spans = is_short(P, step) ? LAST_SLICES * 32 / A_SPAN : SPANS;
      barrier_arrive_expecting(stages.full(), spans * BM * A_SPAN);
#if WINDOWED
      u32 spans_per_tap = GROUP_CHANNELS / SPAN_LENGTH;
      UNROLL for (u32 i = 0; i < SPANS; i++) {
        if (i == spans) break;
        u32 span = step * SPANS + i;
        window_tap tap(span / spans_per_tap);
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(stages.a_tile() + i * BM * A_SPAN),
                     "l"(&map), "r"(stages.full()), "r"(int(t.z * GROUP_CHANNELS + span % spans_per_tap * SPAN_LENGTH)),
                     "r"(int(view.x)), "r"(int(view.y)), "r"(int(view.image)), "h"(u16(tap.x)), "h"(u16(tap.y))
                     : "memory");
      }
#else
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3,%4}], [%2];"
                   ::"r"(stages.a_tile()), "l"(&map), "r"(stages.full()), "r"(step * BK), "r"(int(t.m)) : "memory");
#endif
    }
  });
}
#endif

#ifdef BLOCK_LENGTH
#include "product_expand.cuh"
#else
// Packed weights are [batch][step][column], in the form of a stage. They are constant, so this warp never waits for the
// kernels before: by the time that the inputs are ready, the first stages of weights are there.
INLINE void load_weights(const parameters &P, ring stages, u32 lane) {
#if HOPPER
  if (!elect()) return;
#endif
  for_each_tile(P, [&](const tile &t, bool) {
    u64 pitch = u64(COLUMNS + 15) / 16 * 16 * 128, steps = (DEPTH + BK - 1) / BK;
    const char *from = (const char *)P.weights + t.z * steps * pitch + t.n * 128;
#pragma unroll 1
    for (int step = t.first_step; step < t.end_step; step++, stages.advance()) {
#if HOPPER
      // What does not fit in the ring yet can still come as far as L2. Tiles of one column share that work.
      if (!PERSISTENT && step == t.first_step + STAGES)
        for (int later = step + t.m / BM; later < t.end_step; later += (ROWS + BM - 1) / BM)
          prefetch_to_l2(from + later * pitch, B_BYTES);
      stages.await_empty();
      barrier_arrive_expecting(stages.full(), B_BYTES);
      u32 half = blockIdx.x % 2 * (B_BYTES / 2);
      if (PAIRED) copy_bulk_to_pair(stages.b_tile() + half, from + step * pitch + half, B_BYTES / 2, stages.full());
      else copy_bulk(stages.b_tile(), from + step * pitch, B_BYTES, stages.full());
#else
      stages.await_empty();
      UNROLL for (int i = 0; i < B_BYTES; i += 512) copy_16_bytes(stages.b_tile() + i + lane * 16, from + step * pitch + i + lane * 16, true);
      barrier_arrive_after_copies(stages.full());
#endif
    }
  });
#if HOPPER
  // A block must not end while the other may still arrive on its barriers.
  for (int i = 0; i < STAGES && PAIRED; i++, stages.advance()) stages.await_empty();
  u32 share = (P.next_weight_bytes / gridDim.x + 127) & ~127U, start = share * blockIdx.x;
  if (share && start < P.next_weight_bytes)
    prefetch_to_l2((const char *)P.next_weights + start, min(share, P.next_weight_bytes - start));
#else
  await_all_copies();
#endif
}
#endif
