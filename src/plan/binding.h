/* One stage at one shape: its kernels with their sizes, and its temporaries with their offsets. */
#pragma once

#include "plan/program.h"

typedef struct kiln_binding {
  kiln_arena *arena;
  const int64_t *symbols, *sizes;
  size_t *bytes, *offsets; /* of each of the stage's buffers; an offset counts only if the buffer has no slot */
  kiln_address *operands;  /* of the stage's host step */
  size_t scratch_bytes;    /* For the setup stage, this is the memory behind KILN_SLOT_PER_SHAPE. */
  kiln_call *calls;
  int call_count;
  const kiln_parents *parents; /* for each call; NULL if they run in a single line */

  /* The executor's. */
  kiln_recording *recording;
  void *per_shape_memory;
  bool captured; /* A graph of the caller's may still use it. */
  struct kiln_binding *next;
} kiln_binding;

/* Touches no device. `sizes` is the table for `symbols`, and both must last as long as the arena. `setup` is the setup
 * stage's binding at the same input shapes, or NULL when binding that stage itself, whose number is -1. */
kiln_binding *kiln_binding_create(kiln_arena *arena, const kiln_program *program, const kiln_schedule *schedule,
                                  int stage, const int64_t *symbols, const int64_t *sizes, const kiln_binding *setup);
