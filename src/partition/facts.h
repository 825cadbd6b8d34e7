/* What can be known of a model without compiling it: each tensor's type, and which nodes cannot be lowered. Unlike
 * lowering, it carries on past such a node, with the types that the model declares. */
#pragma once

#include "base/file.h"
#include "graph/graph.h"

typedef struct {
  kiln_port port;          /* as much as is known; an axis is fixed only if it is so for every input */
  const kiln_value *value; /* NULL if the shape is not known */
} kiln_fact;

typedef struct {
  kiln_table by_name;    /* for each tensor of the main graph */
  const char **refusals; /* for each node: why it cannot be lowered, or NULL */
} kiln_facts;

/* The `value_info` of a file that has been read without fault: a table of `const kiln_port *`. */
kiln_table kiln_read_declarations(kiln_arena *arena, kiln_bytes file);

/* `declarations` may be NULL. */
kiln_facts kiln_find_facts(kiln_arena *arena, const kiln_model *model, const kiln_table *declarations);

/* NULL for a name that is not of the main graph. */
const kiln_fact *kiln_fact_of(const kiln_facts *facts, const char *name);
