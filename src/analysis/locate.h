/* Finds the node that makes an engine's error, as against those that pass it on or magnify it.
 *
 * Take the engine's own values for the first k probes, and let exact arithmetic finish the run from there. With k = 0
 * the outputs are right, and with every probe they are the engine's. A node that only passes an error on leaves them as
 * wrong as they were, so the culprit is where they get worse, and bisection over k finds it. */
#pragma once

#include "analysis/probes.h"

typedef struct {
  kiln_trace trace; /* at the ends of groups, and inside the culprit's if that told more */
  int probe;        /* the culprit's result; -1 if the outputs are within the tolerance when the engine is observed */
  const kiln_node *node;
  kiln_nodes group;     /* the nodes that are computed together with it, itself included */
  bool only_when_fused; /* No one node of the group makes the error alone. */
  double before, after; /* the outputs' error with the engine's values up to the culprit, and with its own too */
} kiln_finding;

kiln_finding kiln_locate_error(kiln_arena *arena, const kiln_case *c);

/* Whether the culprit is only the greatest of several causes, none of which breaks the tolerance alone. */
bool kiln_is_diffuse(const kiln_finding *finding, double tolerance);

typedef struct {
  const char *flag; /* for the command, or NULL if none helps */
  const char *advice;
  double error; /* that an engine built with the flag was measured to have; NaN if it was not tried */
} kiln_remedy;

/* ---- remedy.c */

kiln_remedy kiln_find_remedy(kiln_arena *arena, const kiln_case *c, const kiln_finding *finding);

/* ---- reduce.c */

/* Writes model.onnx and input_K.pb into a new or empty folder. Returns the number of nodes. */
int kiln_write_reduced(kiln_arena *scratch, const kiln_case *c, const kiln_finding *finding, const char *folder);
