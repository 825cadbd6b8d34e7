/* Runs programs. Everything here belongs to one context, and so to one thread at a time. */
#pragma once

#include "plan/binding.h"

/* Memory that grows on demand. Zeroed, it is empty. */
typedef struct {
  kiln_arena *arena;
  void *address;
  size_t capacity;
} kiln_block;

/* What the executions of one context share. */
typedef struct {
  kiln_arena *arena;
  kiln_device *device;
  kiln_queue *queue;
  kiln_block scratch, lent_scratch;
  bool capturing; /* now, so nothing may allocate or wait */
  bool captured;  /* ever, so memory that is outgrown must be kept */
  /* Raises if the sizes break one of the graph's requirements. */
  void (*check)(void *user, kiln_arena *scratch, const kiln_graph *graph, const int64_t *symbols, const int64_t *sizes,
                int late_limit);
  void *check_user;
} kiln_runner;

/* The block's memory comes from a child of `owner`. Its contents are lost if it grows. */
void *kiln_block_reserve(kiln_runner *runner, kiln_arena *owner, kiln_block *block, size_t bytes, kiln_memory memory);
void kiln_runner_wait(kiln_runner *runner);

/* The state of one schedule. */
typedef struct kiln_frame {
  const kiln_schedule *schedule;
  void **slots;
  kiln_block *blocks;         /* for each buffer that has a slot */
  kiln_block *lent_outputs;   /* for each output: memory to use instead, if it is large enough */
  kiln_binding **bindings;    /* for each stage, latest first */
  struct kiln_frame **bodies; /* two for each stage */
  const kiln_binding *last;   /* of the stage that was bound last */
} kiln_frame;

typedef struct {
  kiln_arena *arena;
  kiln_runner *runner;
  const kiln_program *program;
  int64_t *symbols, *sizes; /* The caller sets the symbols; the table is working space. */
  kiln_binding *setups;     /* latest first */
  kiln_frame *frame;
} kiln_execution;

kiln_execution *kiln_execution_create(kiln_arena *arena, kiln_runner *runner, const kiln_program *program);
/* Prepares the first stage for the symbols, so that running it allocates nothing. */
const kiln_binding *kiln_execution_bind(kiln_execution *execution);
/* Runs what is bound, once the slots of the inputs are set. Outputs end up in their slots, with the sizes of `last`. */
void kiln_execution_run(kiln_execution *execution);
/* Raises if a kernel has met an index out of range. Call it after waiting. */
void kiln_execution_check_fault(const kiln_execution *execution, kiln_arena *scratch);

static inline void **kiln_frame_slot(const kiln_frame *frame, int buffer) {
  return &frame->slots[frame->schedule->buffers.at[buffer].slot];
}

/* ---- For control.c */

void kiln_frame_run(kiln_execution *execution, kiln_frame *frame);
void kiln_run_host_step(kiln_execution *execution, kiln_frame *frame, int number);
