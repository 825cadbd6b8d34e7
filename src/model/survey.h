/* What lowering knows about each tensor of a model's main graph: its type and shape, and whether it is constant. */
#pragma once

#include "graph/graph.h"
#include "model/edit.h"

typedef struct {
  kiln_table values;    /* by name */
  kiln_table producers; /* by the name of an output */
  const kiln_graph *graph;
} kiln_survey;

/* Raises for a model that cannot be lowered without the values of its inputs. `purpose` is such as "quantize". */
kiln_survey kiln_survey_model(kiln_arena *arena, const kiln_model *model, const char *purpose);

/* Both are NULL for a name that they do not know. */
static inline const kiln_value *kiln_survey_value(const kiln_survey *survey, const char *name) {
  return kiln_table_find(&survey->values, name, strlen(name));
}
static inline const kiln_node *kiln_survey_producer(const kiln_survey *survey, const char *name) {
  return kiln_table_find(&survey->producers, name, strlen(name));
}

static inline bool kiln_is_quantizable(const kiln_value *value, kiln_tier tier) {
  return value && value->tier == tier && (value->dtype == KILN_FLOAT32 || kiln_is_half(value->dtype));
}

static inline bool kiln_node_is(const kiln_node *node, const char *op_type) {
  return node && !*node->domain && !strcmp(node->op_type, op_type);
}
static inline bool kiln_is_convolution(const kiln_node *node) {
  return kiln_node_is(node, "Conv") || kiln_node_is(node, "ConvTranspose");
}
/* Whether its first two inputs are the factors of matrix work. */
static inline bool kiln_is_product(const kiln_node *node) {
  return kiln_is_convolution(node) || kiln_node_is(node, "MatMul") || kiln_node_is(node, "Gemm");
}

/* The main graph's inputs, then the outputs of its nodes. */
kiln_names kiln_tensor_names(kiln_arena *arena, const kiln_model *model);
