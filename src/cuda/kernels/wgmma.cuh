// The warpgroup instructions of sm_90. They run behind the warps' backs: fence, issue, commit, and wait before touching
// their registers or freeing their shared memory.
#pragma once

// A tile of rows of SPAN bytes, in the swizzle of that size, whose groups of 8 rows follow each other. `pitch` leads to
// the next such tile, for a factor whose rows run across the product's depth.
template <int SPAN = 128> INLINE u64 descriptor(u32 address, u32 pitch = 16) {
  constexpr u64 SWIZZLE = SPAN == 128 ? 1 : SPAN == 64 ? 2 : 3;
  return (address & 0x3FFFF) / 16 | pitch / 16 << 16 | u64(8 * SPAN / 16) << 32 | SWIZZLE << 62;
}

INLINE void fence_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void await_warpgroup() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of these registers across this point.
template <int COUNT> INLINE void pin_registers(float (&registers)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(registers[i])::"memory");
}
template <class INTEGER, int COUNT> INLINE void pin_registers(INTEGER (&registers)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(registers[i])::"memory");
}
