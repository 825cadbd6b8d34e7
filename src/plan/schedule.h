/* A graph as work on buffers: fused groups in order, in stages that steps on the host separate. Sizes are symbolic. */
#pragma once

#include "passes/passes.h"
#include "plan/backend.h"

typedef enum {
  KILN_BUFFER_TEMPORARY, /* lives within one stage, in scratch memory */
  KILN_BUFFER_LASTING,   /* outlives its stage */
  KILN_BUFFER_PER_SHAPE, /* written once for each shape, by the setup stage */
  KILN_BUFFER_CONSTANT,
  KILN_BUFFER_INPUT,
  KILN_BUFFER_OUTPUT,
  KILN_BUFFER_RESULT /* of an IF or LOOP */
} kiln_buffer_kind;

/* The slots that every schedule has; see kiln_address. */
enum { KILN_SLOT_NONE, KILN_SLOT_SCRATCH, KILN_SLOT_PER_SHAPE, KILN_FIXED_SLOTS };

typedef struct {
  kiln_buffer_kind kind;
  kiln_dtype dtype;
  kiln_size count;
  const kiln_value *value;   /* what it holds */
  kiln_axes order;           /* CONSTANT: the order of the value's axes in it */
  void *address;             /* CONSTANT: on the device, once loaded; NULL if every kernel packs its own copy */
  int slot;                  /* KILN_SLOT_NONE, unless it has an address of its own in each run */
  int stage;                 /* the first that uses it, or -1 */
  int first_step, last_step; /* TEMPORARY: within that stage */
  int place;                 /* among the `buffers` of the stage that has it, if one does */
} kiln_buffer;

typedef struct {
  kiln_group *group;
  /* Set when the program is compiled. */
  int number;                /* in the program, from 1 */
  kiln_kernel *generic;      /* for every shape; NULL if the program has only the shapes that it was prepared for */
  kiln_kernel **specialised; /* NULL, or one for each of those */
} kiln_step;

typedef struct kiln_schedule kiln_schedule;

typedef struct {
  KILN_LIST(kiln_step) steps;
  KILN_LIST(int) buffers; /* those that it is the first to write */
  int late_limit;         /* LATE symbols from this number on are not set yet. */
  /* What follows the steps. It is NULL in the last stage. Its buffers are dense and row-major. */
  const kiln_value *host;
  int *operands, *results;
  kiln_schedule *bodies[2];
} kiln_stage;

struct kiln_schedule {
  const kiln_graph *graph;
  KILN_LIST(kiln_buffer) buffers; /* those of the graph's inputs, then those of its outputs, then the rest */
  int slot_count;
  kiln_stage setup;
  KILN_LIST(kiln_stage) stages;
};

/* It may add assumptions to the graph, that tensors are small enough for 32-bit indices. */
kiln_schedule *kiln_schedule_create(kiln_arena *arena, kiln_graph *graph, const kiln_pass_options *options);

static inline int kiln_output_buffer(const kiln_schedule *schedule, int index) {
  return schedule->graph->inputs.count + index;
}

/* Visits the steps of the setup stage, then those of each stage and its bodies. */
typedef void (*kiln_step_visitor)(void *user, kiln_schedule *schedule, kiln_step *step);
void kiln_schedule_visit(kiln_schedule *schedule, kiln_step_visitor visit, void *user);
