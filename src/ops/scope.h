/* The state of one attempt at lowering a model. */
#pragma once

#include "ops/lower.h"
#include "ops/operator.h"

typedef struct {
  const kiln_model *model;
  const kiln_lowering *lowering;
  kiln_graph *graph;
  kiln_value **inputs; /* the INPUT value of each model input */
  bool abandoned;      /* An input's role has grown, so lowering must start again. */
  bool needs_trips;    /* Lowering failed because an axis or a rank depends on what a loop carries. */
  int depth;
  int64_t node_count;
} kiln_attempt;

/* The names of one graph or function body. */
typedef struct kiln_scope {
  kiln_attempt *attempt;
  const struct kiln_scope *outer;
  kiln_graph *graph;
  kiln_table values, weights;
  const kiln_opsets *opsets;
  /* Inside a function: what attribute references resolve to. */
  const kiln_node *caller;
  const kiln_function *function;
} kiln_scope;

/* 0 if the domain is not imported. */
int kiln_opset_version(const kiln_opsets *opsets, const char *domain);

/* Refuses a model that has come to so many nodes, or to a body inside so many others. */
void kiln_check_expansion(int64_t node_count, int depth);

/* Lowers the nodes of `source` in a scope whose attempt, graph and opsets are set. Returns its outputs. */
kiln_value **kiln_scope_lower(kiln_scope *scope, const kiln_source_graph *source, kiln_value *const *inputs);

/* ---- pinning.c. `pin` may be NULL. */

void kiln_pin_inputs(kiln_site *site, const kiln_pin *pin);
void kiln_pin_outputs(kiln_site *site, const kiln_pin *pin);
