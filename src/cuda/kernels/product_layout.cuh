// What the warps of product.cu agree on: the tiles, the ring of stages, and its barriers.
//
// A stage holds one step of the depth: BM rows of A, then BN rows of B, each 128 bytes, with 16-byte chunk c of row r
// at chunk c ^ (r % 8). A stage's `full` barrier counts its loaders and its `empty` barrier the math warps.
// If A_SPAN is less than 128, A's part is several such tiles with shorter rows, one after the other.
#pragma once

#include "shared_memory.cuh"

enum { FMA, MMA, WGMMA };                                // MATH
enum { BY_ELEMENT, BY_CHUNK, BY_TENSOR_MAP, PREPACKED }; // A_LOADER, B_LOADER

constexpr int CHUNK = 16 / sizeof(bits_of<TYPE>), BK = 8 * CHUNK;
constexpr int MATH_WARPS = WARPS_M * WARPS_N, LOADER_THREADS = A_LOADER == BY_TENSOR_MAP ? 32 : 128;
constexpr int THREADS = 32 * (MATH_WARPS + WEIGHT_WARPS) + LOADER_THREADS;
constexpr u32 A_BYTES = BM * 128, B_BYTES = BN * 128, STAGE_BYTES = A_BYTES + B_BYTES;

// A piece is 8 rows of the result, with LANE_COLUMNS adjacent columns for each lane of a warp. When the depth is split,
// block r of the cluster owns pieces r, r + SPLIT, and so on, and the others push their sums to it.
constexpr int PIECE_COLUMNS = 4 * LANE_COLUMNS, PIECES = BM / 8 * (BN / PIECE_COLUMNS);
constexpr int MOST_OWNED = (PIECES + SPLIT - 1) / SPLIT, PIECE_BYTES = 32 * LANE_COLUMNS * 4,
              CLUSTER = PAIRED ? 2 : SPLIT;
constexpr u32 SUMS_AT = STAGES * STAGE_BYTES, FULL_AT = SUMS_AT + (SPLIT > 1 ? SPLIT * MOST_OWNED * PIECE_BYTES : 0);
constexpr u32 EMPTY_AT = FULL_AT + 8 * STAGES, SUMMED_AT = EMPTY_AT + 8 * STAGES;
static_assert(SUMMED_AT + 8 <= SHARED_BYTES, "the host and the kernel must agree on the layout");

INLINE u32 swizzle(u32 row, u32 chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

// The column that a row of B's tile holds. The order makes the columns of a lane's accumulators adjacent.
INLINE u32 column_of_row(u32 row) {
  return row / PIECE_COLUMNS * PIECE_COLUMNS + row % 8 / 2 * LANE_COLUMNS + row % PIECE_COLUMNS / 8 * 2 + row % 2;
}

struct ring {
  u32 base, stage = 0, parity = 0;
  METHOD u32 a_tile() const { return base + stage * STAGE_BYTES; }
  METHOD u32 b_tile() const { return a_tile() + A_BYTES; }
  METHOD u32 full() const { return base + FULL_AT + 8 * stage; }
  METHOD u32 empty() const { return base + EMPTY_AT + 8 * stage; }
  METHOD void await_full() const { barrier_wait(full(), parity); }
  // A new barrier counts as having finished the phase before its first.
  METHOD void await_empty() const {
    if (REUSES_STAGES) barrier_wait(empty(), parity ^ 1);
  }
  METHOD void advance() {
    if (++stage == STAGES && REUSES_STAGES) stage = 0, parity ^= 1;
  }
};

struct tile {
  index_t z, m, n;
  int first_step, end_step;
};

// With short rows, the last step loads and multiplies only the LAST_SLICES that the depth reaches into.
INLINE bool is_short(const parameters &P, int step) { return LAST_SLICES < 4 && step == DEPTH / BK; }

INLINE u32 split_rank() { return blockIdx.x % SPLIT; }

// Calls visit(tile, is_first) for each tile of this block.
template <class VISIT> INLINE void for_each_tile(const parameters &P, VISIT visit) {
  constexpr u32 STACKED = PAIRED ? 2 : 1;
  u32 down = (ROWS + STACKED * BM - 1) / (STACKED * BM), across = (COLUMNS + BN - 1) / BN,
      steps = (DEPTH + BK - 1) / BK;
  u32 number = blockIdx.x / CLUSTER;
  do {
    u32 z = BATCH == 1 ? 0 : number / (down * across), within = number - z * down * across;
    u32 row = within / across, column = within % across;
    if (PERSISTENT) {
      // Tiles that run together form a band, whose operands stay in L2.
      constexpr u32 BAND = 2048 / (STACKED * BM);
      u32 top = row / BAND * BAND, height = min(BAND, down - top), in_band = within - top * across;
      row = top + in_band % height, column = in_band / height;
    }
    visit(tile{index_t(z), index_t(row * STACKED + blockIdx.x % STACKED) * BM, index_t(column) * BN,
               int(split_rank() * steps / SPLIT), int((split_rank() + 1) * steps / SPLIT)},
          !PERSISTENT || number == blockIdx.x / CLUSTER);
    number += gridDim.x / CLUSTER;
  } while (PERSISTENT && number < BATCH * down * across);
}
