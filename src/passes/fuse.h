/* Decides which values share a kernel, and which reach memory. It leaves the graph as it is.
 *
 * A map joins the epilogue of the latest anchor that it depends on, if it reads that group's values in place. Any other
 * map is computed inside the expressions that read it, unless storing it is cheaper; then it leads a group of its own.
 */
#pragma once

#include "passes/passes.h"

typedef struct {
  /* The anchor or map whose group computes this value. NULL for inputs, constants, views, concatenations, host steps
   * and their results, and for a map that is computed wherever it is read. */
  const kiln_value *leader;
  bool stored;
  kiln_values members; /* of a leader: all values of its group, in order, itself first */
  kiln_values readers;
} kiln_fusion;

/* By value id. */
kiln_fusion *kiln_fuse(kiln_arena *arena, kiln_graph *graph, const kiln_pass_options *options);

static inline bool kiln_has_prologue(const kiln_value *anchor) {
  return anchor->primitive >= KILN_REDUCE && anchor->primitive <= KILN_NORM;
}
