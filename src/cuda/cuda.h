/* What the parts of the CUDA backend share. */
#pragma once

#include "cuda/libraries.h"
#include "plan/backend.h"

typedef struct {
  kiln_device base;
  void *context; /* the primary one; NULL if offline */
  void *stream;  /* for copies that belong to no queue */
  int arch;      /* such as 90 */
  int multiprocessors;
  int shared_bytes; /* the most for one block */
  bool hopper;      /* wgmma, the copy engine and clusters may be used */
} kiln_cuda_device;

typedef struct {
  kiln_queue base;
  void *stream, *own_stream;
  void *events[KILN_CLOCK_MARKS];
} kiln_cuda_queue;

static inline const kiln_cuda_device *kiln_gpu(const kiln_device *device) { return (const kiln_cuda_device *)device; }

/* ---- Kernels */

/* A kernel's first argument begins like this. The addresses of the group's accesses follow, then the sizes. */
typedef struct {
  const void *weights, *next_weights;
  void *workspace;
  volatile int32_t *fault;
  int32_t fault_code, phase;
  uint32_t next_weight_bytes, unused;
} kiln_cuda_arguments;

enum { KILN_MOST_PHASES = 3 };

/* How a kernel is launched at one shape. Phase i is a launch of blocks[i] blocks, unless that is 0. */
typedef struct {
  const int64_t *sizes;
  int64_t blocks[KILN_MOST_PHASES];
} kiln_cuda_launch;

typedef struct kiln_cuda_kernel {
  kiln_kernel base;
  const char *name, *source;
  KILN_LIST(kiln_size) sizes; /* that the source reads from its arguments */
  int threads, shared_bytes;
  /* Its second argument holds a tensor map for each of its first so many accesses. */
  int map_count;
  void (*encode)(const struct kiln_cuda_kernel *kernel, int access, const int64_t *sizes, void *address,
                 cuda_tensor_map *out_map);
  /* For work that is no kernel of ours: puts it on a stream, and returns NULL or what went wrong. `tensors` has an
   * address for each access of the group. */
  const char *(*enqueue)(const kiln_call *call, void *const *tensors, void *workspace, void *stream);

  void *function;      /* once compiled, unless the device is offline */
  const void *weights; /* once loaded */
  size_t weight_bytes;
} kiln_cuda_kernel;

/* Starts a tactic's `bind`. */
kiln_cuda_launch *kiln_cuda_launch_create(kiln_arena *arena, const int64_t *sizes, kiln_call *call);
void kiln_cuda_propose(kiln_workshop *shop, const kiln_tactic *tactic, kiln_config config, kiln_candidates *candidates);

extern const kiln_tactic kiln_cuda_map, kiln_cuda_product, kiln_cuda_attention, kiln_cuda_slide, kiln_cuda_direct,
    kiln_cuda_rows, kiln_cuda_scan, kiln_cuda_sort, kiln_cuda_scatter, kiln_cuda_suppress, kiln_cuda_custom;

/* ---- recording.c */

kiln_recording *kiln_cuda_record(kiln_arena *arena, kiln_queue *queue, const kiln_call *calls, int count,
                                 const kiln_parents *parents);
void kiln_cuda_prime(kiln_queue *queue, kiln_recording *recording, void *const *slots);
void kiln_cuda_replay(kiln_queue *queue, kiln_recording *recording, void *const *slots);
bool kiln_cuda_is_capturing(kiln_queue *queue);
