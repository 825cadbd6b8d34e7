/* What the CPU's tactics share. */
#pragma once

#include "graph/reference.h"
#include "plan/backend.h"

/* A call, with the addresses that it has in one run. */
typedef struct {
  const kiln_call *call;
  kiln_queue *queue;
  char *workspace;
  void *addresses[KILN_MAX_ACCESSES];
} kiln_cpu_launch;

/* Every CPU kernel starts with this. */
typedef struct {
  kiln_kernel base;
  void (*run)(const kiln_cpu_launch *launch);
} kiln_cpu_kernel;

/* Reports an index out of range. Any thread may call it. */
static inline void kiln_cpu_fault(const kiln_cpu_launch *launch) {
  __atomic_store_n(launch->queue->fault, launch->call->fault_code, __ATOMIC_RELAXED);
}

/* An access at one shape, without its address. */
kiln_array kiln_cpu_array(const kiln_access *access, const int64_t *sizes);

/* Adds an array to a block of `*bytes` bytes, and returns its offset. The block stays a whole number of cache lines. */
static inline size_t kiln_cpu_reserve(size_t *bytes, int64_t count, size_t element_bytes) {
  size_t offset = *bytes;
  *bytes += (size_t)kiln_round_up(count * (int64_t)element_bytes, 64);
  return offset;
}

/* Proposes a tactic that has no parameters. */
void kiln_cpu_propose(kiln_workshop *shop, const kiln_tactic *tactic, kiln_candidates *candidates);

extern const kiln_tactic kiln_cpu_reference;
