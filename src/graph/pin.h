/* Precisions that are fixed for nodes of the source graph, by the user's rules or by the accuracy guard. */
#pragma once

#include "base/table.h"
#include "graph/source.h"

typedef struct {
  kiln_dtype precision; /* of the node's operands and, by default, its results; or 0 */
  const char *reason;   /* for kiln_engine_describe */
  int output_count;     /* 0, or 1 for all outputs, or one for each */
  const kiln_dtype *outputs;
  const char *output_reason;
} kiln_pin;

typedef struct {
  kiln_table by_node; /* from a node's address to its pin */
  bool strongly_typed;
  bool rounds; /* Some rounding is demanded, so no rewrite may skip one. */
} kiln_pins;

/* NULL if the node is free. `pins` may be NULL. */
static inline const kiln_pin *kiln_pin_of(const kiln_pins *pins, const kiln_node *node) {
  return pins ? kiln_table_find(&pins->by_node, (const void *)&node, sizeof(void *)) : NULL;
}

static inline kiln_dtype kiln_pinned_output(const kiln_pin *pin, int index) {
  if (!pin->output_count) return pin->precision;
  return pin->outputs[KILN_MIN(index, pin->output_count - 1)];
}
