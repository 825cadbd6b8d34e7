/* Looks at the tensors inside an engine, beside those of exact arithmetic. */
#pragma once

#include "analysis/judge.h"

typedef KILN_LIST(const kiln_node *) kiln_nodes;

/* An engine on one sample. */
typedef struct {
  const kiln_engine *engine;
  const kiln_tensors *inputs;
  const kiln_tensor *want;   /* the reference's outputs */
  const kiln_options *exact; /* for runs that stand in for the reference */
  double tolerance;
} kiln_case;

typedef struct {
  const char *name;
  const kiln_node *node; /* that computes it */
  kiln_tensor value;     /* the engine's */
  kiln_difference difference;
  kiln_range range, exact_range;
} kiln_probe;

typedef struct {
  KILN_LIST(kiln_probe) probes; /* in the order of the model's nodes */
  /* The model as it follows the engine's choices (judge.h), with its inputs and its exact outputs. */
  const kiln_model *model;
  kiln_tensors inputs;
  const kiln_tensor *want;
} kiln_trace;

/* For each node of the main graph: whether its results leave a fused group, and so can be observed without changing
 * what is fused. */
bool *kiln_find_group_ends(kiln_arena *arena, const kiln_engine *engine);

/* Probes the results of the `chosen` nodes, apart from empty ones and integers that follow from shapes alone. */
kiln_trace kiln_trace_nodes(kiln_arena *arena, const kiln_case *c, const bool *chosen);

/* The trace's inputs, and the engine's values for its first `count` probes. */
kiln_tensors kiln_trace_prefix(kiln_arena *arena, const kiln_trace *trace, int count);

/* For each node of the main graph: whether it depends on the values of the inputs. */
bool *kiln_find_live_nodes(kiln_arena *arena, const kiln_model *model);

/* ---- dla_trace.c, for an engine that was built for DLA */

/* Probes every layer. The probes have no data, and the trace has nothing else. */
kiln_trace kiln_trace_dla(kiln_arena *arena, const kiln_case *c);
void kiln_print_dla_trace(kiln_text *text, const kiln_engine *engine, const kiln_trace *trace);
