/* An execution context: the caller's tensors, and an execution for each variant that has run here. */
#pragma once

#include "engine/engine.h"
#include "plan/execution.h"

typedef struct {
  int64_t shape[KILN_MAX_RANK];
  bool given;
  kiln_block staged;  /* its copy on the device, if it cannot be read in place */
  kiln_block fetched; /* its copy on the host, if it is on the device and its values may decide shapes */
} kiln_context_input;

typedef struct {
  void *destination; /* the caller's, or NULL */
  size_t capacity;
  kiln_memory memory;
  kiln_block host; /* the context's own */
  int64_t shape[KILN_MAX_RANK];
  kiln_tensor result;
} kiln_context_result;

typedef struct kiln_visit {
  kiln_engine *engine;
  kiln_variant *variant;
  kiln_execution *execution;
  struct kiln_visit *next;
} kiln_visit;

struct kiln_context {
  kiln_arena *arena;
  kiln_arena *messages; /* Only failures use it, and it is emptied after each. */
  kiln_engine *engine;
  kiln_runner runner;
  int profile;
  int input_count, output_count;
  kiln_tensor *inputs;      /* as given */
  kiln_tensor *host_inputs; /* the same, but in host memory wherever values may decide shapes */
  kiln_context_input *input_state;
  kiln_context_result *outputs;

  kiln_visit *visits;        /* latest first */
  kiln_execution *execution; /* what is bound, or NULL */
  bool stale;                /* Something that binding depends on has changed. */
  size_t scratch_bytes;

  kiln_table seen_shapes;
  KILN_LIST(kiln_tensor *) examples;

  kiln_arena *reports_arena;
  const kiln_text *reports; /* the last timing of groups, by kiln_format; or NULL */
};

/* Runs `work(context, user)` with the device current. */
kiln_status kiln_context_call(kiln_context *context, void (*work)(kiln_context *context, void *user), void *user);

/* ---- run.c. These raise. */

void kiln_context_prepare(kiln_context *context);
/* Launching is sending the inputs, running the execution and receiving the outputs. */
void kiln_context_launch(kiln_context *context);
void kiln_context_send(kiln_context *context);
void kiln_context_receive(kiln_context *context);
void kiln_context_finish(kiln_context *context);

/* ---- timing.c */

kiln_status kiln_check_run_count(int count);
