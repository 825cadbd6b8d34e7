// Asynchronous copies into shared memory, the barriers that count them, and warp-wide matrix instructions.
// Addresses in shared memory are 32-bit offsets.
#pragma once

extern __shared__ __align__(1024) char shared_memory[];
INLINE u32 shared_address() { return __cvta_generic_to_shared(shared_memory); }

// Writes zeros, and reads nothing, unless `valid`.
INLINE void copy_16_bytes(u32 to, const void *from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0) : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
INLINE void await_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

INLINE void store_16_bytes(u32 to, const words<4> &w) {
  asm volatile("st.shared.v4.u32 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(w.at[0]), "r"(w.at[1]), "r"(w.at[2]), "r"(w.at[3])
               : "memory");
}
INLINE words<4> load_16_bytes(u32 from) {
  words<4> w;
  asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(w.at[0]), "=r"(w.at[1]), "=r"(w.at[2]), "=r"(w.at[3])
               : "r"(from)
               : "memory");
  return w;
}
INLINE float4 load_4_floats(u32 from) {
  float4 v;
  asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "r"(from)
               : "memory");
  return v;
}

// ---- Barriers

INLINE void barrier_init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
INLINE void barrier_arrive(u32 barrier) {
  asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(barrier) : "memory");
}
// Arrives once this thread's copies so far have landed.
INLINE void barrier_arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}
// Holds the barrier until then, without counting as an arrival.
INLINE void barrier_hold_for_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(barrier) : "memory");
}
// Waits for the end of the phase with this parity.
INLINE void barrier_wait(u32 barrier, u32 parity) {
#if HOPPER
#define BARRIER_TEST "mbarrier.try_wait.parity.shared.b64"
#else
#define BARRIER_TEST "mbarrier.test_wait.parity.shared.b64"
#endif
  asm volatile("{.reg .pred done; again: " BARRIER_TEST " done, [%0], %1; @!done bra again;}" ::"r"(barrier),
               "r"(parity)
               : "memory");
}

// Orders this thread's ordinary use of shared memory against the copy engine's and wgmma's.
INLINE void fence_async_proxy() {
#if HOPPER
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if HOPPER
INLINE void barrier_arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// True in one lane of the warp.
INLINE bool elect() {
  u32 chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}
INLINE void copy_bulk(u32 to, const void *from, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}
// To the same place in both blocks of a cluster of two, counting on the barrier of each.
INLINE void copy_bulk_to_pair(u32 to, const void *from, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
               "[%3], %4;" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier), "h"(u16(3))
               : "memory");
}
INLINE void prefetch_to_l2(const void *from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}
// The same address in another block of the cluster.
INLINE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
INLINE void barrier_arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)) : "memory");
}
INLINE void push_16_bytes(u32 to, const words<4> &w, u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2,%3,%4,%5}, [%1];" ::"r"(to),
               "r"(barrier), "r"(w.at[0]), "r"(w.at[1]), "r"(w.at[2]), "r"(w.at[3])
               : "memory");
}
INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
#endif

// ---- mma.sync

// Four matrices of 8 rows by 16 bytes. Each lane gives the address of one row.
template <bool TRANSPOSED = false> INLINE void load_matrices(u32 (&r)[4], u32 row) {
  if (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}

// d[16 x 8] += a[16 x 32 bytes] b'. Float32 factors are read as TF32.
template <int TYPE> INLINE void multiply_matrices(float *d, const u32 *a, const u32 *b) {
#define MMA(kind)                                                                           \
  asm("mma.sync.aligned." kind ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (TYPE == FLOAT16) MMA("m16n8k16.row.col.f32.f16.f16");
  else if constexpr (TYPE == BFLOAT16) MMA("m16n8k16.row.col.f32.bf16.bf16");
  else if constexpr (TYPE == FLOAT8_E4M3FN) MMA("m16n8k32.row.col.f32.e4m3.e4m3");
  else MMA("m16n8k8.row.col.f32.tf32.tf32");
#undef MMA
}

// TYPE is that of `a`, and `b` is signed.
template <int TYPE> INLINE void multiply_matrices(i32 *d, const u32 *a, const u32 *b) {
#define MMA(kind)                                                                                                   \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." kind ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                                              \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (TYPE == INT8) MMA("s8");
  else MMA("u8");
#undef MMA
}
