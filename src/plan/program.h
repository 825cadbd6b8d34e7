/* A graph compiled for a device: a schedule with kernels and constants. It does not change once made. */
#pragma once

#include "plan/schedule.h"
#include "plan/timing_cache.h"

enum { KILN_DEFAULT_LEVEL = 3, KILN_HIGHEST_LEVEL = 5 };

typedef struct {
  kiln_device *device;
  const kiln_reporter *reporter;
  kiln_pass_options passes;
  bool tf32;
  int64_t workspace_bytes; /* -1 for no limit */
  const kiln_code_cache *known_code;
  const kiln_table *inherited; /* the `packed` of a program that outlives this one, or NULL */
  /* The symbols at each shape to be fastest at, of which there is at least one. */
  KILN_LIST(const int64_t *) shapes;
  bool specialise; /* The shapes are valid, and worth kernels of their own. */
  bool guessed;    /* The caller named no shape. */
  bool only_these; /* No other shape will be run. */

  const char *cache_folder;        /* or NULL */
  const kiln_choices *choices;     /* to repeat, from an engine file; or NULL */
  kiln_timing_cache *timing_cache; /* NULL, and then nothing is tuned */
  bool cudnn;                      /* Its kernels may compete. */
  int level;                       /* how hard to tune */
} kiln_program_request;

typedef struct {
  kiln_program_request request;
  kiln_graph *graph;
  kiln_schedule *schedule;
  KILN_LIST(const kiln_step *) steps; /* by their numbers, less 1 */
  bool *branches;                     /* for each of the request's shapes: whether independent steps run side by side */
  kiln_choices choices;
  kiln_code_cache code;
  const kiln_table *packed; /* its constants on the device, for later programs to share */
  size_t constant_bytes;    /* apart from what kernels have packed, and what it inherits */
} kiln_program;

/* Optimizes the graph in place, and compiles it. Unless the device is offline, the result is ready to run. */
kiln_program *kiln_program_create(kiln_arena *arena, kiln_graph *graph, const kiln_program_request *request);

/* The number of the prepared shape that these symbols spell, or -1. */
int kiln_program_find_shape(const kiln_program *program, const int64_t *symbols);
kiln_kernel *kiln_prepare_candidate(kiln_workshop *shop, const kiln_problem *problem, const kiln_candidate *candidate);
const kiln_kernel *kiln_step_kernel(const kiln_step *step, int shape);
/* Such as "node '/head/Gather' (Gather)". */
const char *kiln_step_label(kiln_arena *arena, const kiln_step *step);

/* Uploads the constants that some kernel reads in place. */
void kiln_program_load_constants(kiln_workshop *shop, kiln_program *program);
