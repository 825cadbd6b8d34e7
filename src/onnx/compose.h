/* Writes new nodes and weights into a copy of a model. The copy shares what it has not changed, so the model must
 * outlive it. */
#pragma once

#include "base/table.h"
#include "graph/source.h"

typedef struct {
  kiln_arena *arena;
  kiln_model *model;
  kiln_source_graph *graph; /* takes what is added: at first the model's */
  kiln_table taken;         /* the names of all tensors and nodes */
} kiln_composer;

/* The copy has the model's inputs, outputs and weights, and no nodes yet. */
kiln_composer kiln_compose(kiln_arena *arena, const kiln_model *model);

/* "<base>_<suffix>", with a number after it if that is taken. */
const char *kiln_compose_name(kiln_composer *c, const char *base, const char *suffix);

/* Both borrow `name`, and return it. The first borrows its data too. */
const char *kiln_compose_weight(kiln_composer *c, const char *name, kiln_dtype dtype, int rank, const int64_t *dims,
                                const void *data);
/* A vector of the numbers as `dtype`, or a scalar if `count` is -1. */
const char *kiln_compose_numbers(kiln_composer *c, const char *name, kiln_dtype dtype, int count,
                                 const double *numbers);

/* Both return the new node, which moves when the next one is added. A copy's lists may be changed. */
kiln_node *kiln_compose_copy(kiln_composer *c, const kiln_node *node);
kiln_node *kiln_compose_node(kiln_composer *c, const char *op_type, const char *output, const char *const *inputs);
#define KILN_COMPOSE(c, op_type, output, ...) \
  kiln_compose_node(c, op_type, output, (const char *const[]){__VA_ARGS__, NULL})

void kiln_compose_int(kiln_composer *c, kiln_node *node, const char *attribute, int64_t value);
void kiln_compose_ints(kiln_composer *c, kiln_node *node, const char *attribute, int count, const int64_t *values);

/* NULL if the node does not have it. */
const kiln_attribute *kiln_node_attribute(const kiln_node *node, const char *name);
int64_t kiln_node_int(const kiln_node *node, const char *name, int64_t otherwise);
/* Whether it is one of these operators of ai.onnx, which are joined by spaces. `node` may be NULL. */
bool kiln_node_among(const kiln_node *node, const char *types);
