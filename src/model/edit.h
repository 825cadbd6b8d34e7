/* Edited copies of a model. They share its weights, attributes and strings, so it must outlive them. Only tensors of
 * the main graph can be named. */
#pragma once

#include <string.h>

#include "base/table.h"
#include "graph/source.h"

/* Tensors in host memory, by name. Start as `kiln_tensors tensors = {.arena = arena}`. */
typedef kiln_table kiln_tensors;

static inline const kiln_tensor *kiln_tensors_find(const kiln_tensors *tensors, const char *name) {
  return kiln_table_find(tensors, name, strlen(name));
}

/* It borrows the tensor. */
static inline void kiln_tensors_put(kiln_tensors *tensors, const char *name, const kiln_tensor *tensor) {
  *kiln_table_slot(tensors, name, strlen(name)) = (void *)tensor;
}

/* A table as a set of names. */
static inline void kiln_names_add(kiln_table *set, const char *name) {
  *kiln_table_slot(set, name, strlen(name)) = set;
}
static inline bool kiln_names_have(const kiln_table *set, const char *name) {
  return kiln_table_find(set, name, strlen(name));
}

/* An input or output with this tensor's type and shape. */
kiln_port kiln_port_for(const char *name, const kiln_tensor *tensor);

/* Every name that a node reads, itself or in its subgraphs. */
kiln_names kiln_node_reads(kiln_arena *arena, const kiln_node *node);
kiln_names kiln_output_names(kiln_arena *arena, const kiln_model *model);
/* For each node, whether an output depends on it. */
bool *kiln_find_needed_nodes(kiln_arena *arena, const kiln_model *model);

/* A copy whose lists of inputs, outputs and nodes may be changed. */
kiln_model *kiln_model_copy(kiln_arena *arena, const kiln_model *model);

/* The model with `names` as further outputs. Observing a tensor does not change the precision that it is kept in,
 * though one from the middle of a fused pattern splits that pattern. A sequence shows as an empty tensor. */
kiln_model *kiln_model_observe(kiln_arena *arena, const kiln_model *model, kiln_names names);

/* Just the part that computes `outputs`. Whatever it reads of `given` becomes an input, with that shape. */
kiln_model *kiln_model_cut(kiln_arena *arena, const kiln_model *model, const kiln_tensors *given, kiln_names outputs);
/* Without the weights and nodes that no output needs. */
kiln_model *kiln_model_prune(kiln_arena *arena, const kiln_model *model);
