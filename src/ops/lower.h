/* Lowers a whole model to primitives. */
#pragma once

#include "graph/graph.h"

/* What a model input decides, beyond being data. Lowering finds this out, and only ever adds to it. */
typedef struct {
  bool gives_sizes; /* Its elements are symbols: it is a shape input. */
  bool pins_shape;  /* The graph holds for one shape of it. */
  bool pins_value;  /* The graph holds for one value of it, and so for one shape. */
} kiln_input_role;

/* A lowered model to which nodes can still be added. */
typedef struct kiln_open_model kiln_open_model;

typedef struct {
  kiln_input_role *roles;    /* one for each model input; updated */
  const kiln_tensor *inputs; /* what pinned inputs are pinned to, in host memory; or NULL */
  bool exact;                /* assume nothing about sizes */
  const kiln_pins *pins;     /* or NULL */
  /* If it is given, the graph is not pruned, and is offered here unless only the exact form could be lowered. The model
   * and this struct must then live as long as the arena. */
  kiln_open_model **out_open;
} kiln_lowering;

/* Refuses a model with operators or opsets that cannot be lowered, listing them all at once. */
void kiln_model_check_operators(kiln_arena *arena, const kiln_model *model);

/* Returns NULL if an input must be pinned and `inputs` is NULL.
 *
 * Each dynamic axis of an input, and each element of a shape input, is a symbol of its own. Names in the model do not
 * tie axes together: nodes do. Where a node makes two symbols equal, the graph uses the first for both, and keeps the
 * equality among its requirements or assumptions. Unless `exact` is set, no input axis is assumed to be 0. */
kiln_graph *kiln_lower_model(kiln_arena *arena, const kiln_model *model, const kiln_lowering *lowering);

/* Adds the nodes and weights of `more`, as if the model had always ended with them. Returns false, after which `open`
 * is of no use, if they are wrong or out of order, have subgraphs, or would change how what came before is lowered. */
bool kiln_lower_more(kiln_open_model *open, const kiln_source_graph *more);
/* What an input or a node gave that name to, or NULL. */
const kiln_value *kiln_open_value(const kiln_open_model *open, const char *name);
