/* What the CPU's tactics share. */
#pragma once

#include "cpu/isa.h"
#include "graph/reference.h"
#include "plan/backend.h"

typedef struct {
  kiln_device base;
  const kiln_isa *isa;
  int64_t cache_bytes; /* of the second level, for one core */
} kiln_cpu_device;

static inline const kiln_isa *kiln_cpu_isa(const kiln_device *device) { return ((const kiln_cpu_device *)device)->isa; }

static inline int64_t kiln_cpu_cache_bytes(const kiln_device *device) {
  return ((const kiln_cpu_device *)device)->cache_bytes;
}

/* A call, with the addresses that it has in one run. */
typedef struct {
  const kiln_call *call;
  kiln_queue *queue;
  const kiln_isa *isa;
  char *workspace;
  void *addresses[KILN_MAX_ACCESSES];
} kiln_cpu_launch;

typedef struct kiln_cpu_program kiln_cpu_program;

/* Every CPU kernel starts with this. */
typedef struct {
  kiln_kernel base;
  void (*run)(const kiln_cpu_launch *launch);
  const kiln_cpu_program *prologue, *epilogue; /* or NULL */
} kiln_cpu_kernel;

/* A zeroed kernel of `bytes` bytes, with the group's expressions compiled. */
void *kiln_cpu_kernel_create(kiln_workshop *shop, const kiln_group *group, size_t bytes,
                             void (*run)(const kiln_cpu_launch *launch));

/* Proposes a tactic that has no parameters. */
void kiln_cpu_propose(kiln_workshop *shop, const kiln_tactic *tactic, kiln_candidates *candidates);

/* Whether a fast tactic may take the group, and it is in the fused form with this anchor, on float32 or bytes. */
static inline bool kiln_cpu_is_fused(const kiln_workshop *shop, const kiln_group *group, kiln_primitive anchor) {
  return !shop->reference && !group->plain && group->anchor && group->anchor->primitive == anchor &&
         (group->prologue.code.count || group->accesses.at[0].dtype != KILN_FLOAT8_E4M3FN);
}

/* An access at one shape, without its address. */
kiln_array kiln_cpu_array(const kiln_access *access, const int64_t *sizes);

/* The product of the lengths of axes `first` up to, but without, `end`. */
int64_t kiln_cpu_extent(const kiln_array *array, int first, int end);
/* The offset of position number `index` among the first `axes` axes, counted in row-major order. */
int64_t kiln_cpu_offset(const kiln_array *array, int axes, int64_t index);

/* Whether a tensor is too large to be found in a cache. Loops that read or write it in short runs then fetch it ahead;
 * for a smaller one, that would cost 2% on a Zen 5. */
static inline bool kiln_cpu_is_uncached(double bytes) { return bytes > 8 << 20; }

/* Reports an index out of range. Any thread may call it. */
static inline void kiln_cpu_fault(const kiln_cpu_launch *launch) {
  __atomic_store_n(launch->queue->fault, launch->call->fault_code, __ATOMIC_RELAXED);
}

/* ---- Threads. A kernel's workspace starts with the scratch memory of each thread; what they share follows. */

/* Adds an array to a block of `*bytes` bytes, and returns its offset. The block stays a whole number of cache lines. */
static inline size_t kiln_cpu_reserve(size_t *bytes, int64_t count, size_t element_bytes) {
  size_t offset = *bytes;
  *bytes += (size_t)kiln_round_up(count * (int64_t)element_bytes, 64);
  return offset;
}

typedef void (*kiln_cpu_task)(const kiln_cpu_launch *launch, int64_t index, char *scratch);
void kiln_cpu_parallel(const kiln_cpu_launch *launch, int64_t count, kiln_cpu_task task, size_t scratch_bytes);

/* A size for the pieces of `length` that is a multiple of `unit`, and otherwise at most `most`. It makes them as equal
 * as they can be. */
static inline int64_t kiln_cpu_piece(int64_t length, int64_t most, int64_t unit) {
  int64_t pieces = kiln_ceil_div(KILN_MAX(length, 1), KILN_MAX(most / unit, 1) * unit);
  return kiln_round_up(kiln_ceil_div(KILN_MAX(length, 1), pieces), unit);
}

/* How long `count` equal tasks take, in tasks. Threads never run quite in step, so the last leaves some waiting. */
static inline double kiln_cpu_rounds(const kiln_device *device, int64_t count) {
  int threads = kiln_threads_count(device->threads);
  return (double)kiln_ceil_div(count, threads) + (threads > 1 ? 0.25 : 0);
}

/* ---- Weights */

/* It lives as long as the kernels. */
void *kiln_cpu_allocate_weights(kiln_workshop *shop, int64_t bytes);

/* Writes a kernel's form of `weights` to `to`. It may use the device's threads, and must not raise. */
typedef void (*kiln_cpu_packer)(const kiln_device *device, const kiln_group *group, const kiln_array *weights,
                                void *to);

/* Packs a constant access into `bytes` bytes that live as long as the kernel. Kernels that pack one constant with the
 * same packer and size, for first factors of one type, share them. */
const void *kiln_cpu_pack_constant(kiln_workshop *shop, const kiln_group *group, int access, kiln_cpu_packer pack,
                                   int64_t bytes);

extern const kiln_tactic kiln_cpu_map, kiln_cpu_matmul_int4, kiln_cpu_matmul, kiln_cpu_conv, kiln_cpu_slide,
    kiln_cpu_attention, kiln_cpu_image_norm, kiln_cpu_rows, kiln_cpu_rank, kiln_cpu_lines, kiln_cpu_reference;
