/* A model on its way to what DLA takes: fixed shapes, constants as weights, no Q/DQ, and a scale beside each tensor
 * that has one. Each pass makes a new model from the last. */
#pragma once

#include "model/survey.h"
#include "onnx/compose.h"
#include "ops/sliding.h"
#include "partition/facts.h"
#include "quantize/calibration.h"

typedef KILN_LIST(const kiln_node *) kiln_node_list;

typedef struct {
  const kiln_node *source;
  const char *how; /* reads after the node's name, as in "is folded into its convolution" */
} kiln_change;

typedef struct {
  kiln_arena *arena;
  const kiln_model *model;
  kiln_node_list sources; /* for each node, the one of the user's model that it stands for */
  int opset;
  kiln_calibration *scales;
  kiln_table non_negative; /* tensors that are known to be, while quantizers are removed */
  KILN_LIST(kiln_change) changes;
  int removed_quantizers, inferred_scales, raised_scales;

  kiln_arena *index; /* owns what follows, until the next pass ends */
  kiln_facts facts;
  kiln_table producers, readers;
  kiln_table fixed; /* names that must stay: the outputs, and what subgraphs read */
} kiln_draft;

/* It takes over `copy`, which has the nodes of `model` and inputs of fixed shapes. */
kiln_draft kiln_draft_create(kiln_arena *arena, const kiln_model *model, kiln_model *copy);

/* ---- Looking */

/* "" if it is left out. */
const char *kiln_operand(const kiln_node *node, int index);
float kiln_node_float(const kiln_node *node, const char *name, float otherwise);
const char *kiln_node_string(const kiln_node *node, const char *name, const char *otherwise);

const kiln_port *kiln_draft_port(const kiln_draft *d, const char *tensor);
/* NULL for an input or a weight. */
const kiln_node *kiln_draft_producer(const kiln_draft *d, const char *tensor);
kiln_node_list kiln_draft_readers(const kiln_draft *d, const char *tensor);
/* Whether one node alone needs the tensor. */
bool kiln_draft_is_private(const kiln_draft *d, const char *tensor);
static inline const kiln_node *kiln_draft_source(const kiln_draft *d, const kiln_node *node) {
  return d->sources.at[node - d->model->graph.nodes.at];
}

/* NULL for "", and for what is not known at build. */
const kiln_value *kiln_draft_constant(const kiln_draft *d, const char *tensor);
static inline bool kiln_draft_is_activation(const kiln_draft *d, const char *tensor) {
  return *tensor && !kiln_draft_constant(d, tensor);
}
/* A copy of a constant's elements, which lasts until the pass ends; empty for anything else. */
kiln_float_list kiln_draft_numbers(const kiln_draft *d, const char *tensor);

/* The window of a 2-D Conv, MaxPool or AveragePool, with automatic padding worked out. */
kiln_sliding kiln_draft_window(const kiln_draft *d, const kiln_node *node);
/* False if a bound is not a constant. One that is left out is infinite. */
bool kiln_draft_clip_bounds(const kiln_draft *d, const kiln_node *clip, double *out_low, double *out_high);

/* ---- Changing */

typedef struct {
  kiln_draft *d;
  kiln_composer c;
  const kiln_node *node; /* that is being replaced */
  const kiln_node *heir; /* whose name and source the new nodes take: `node`, unless the rule says otherwise */
  kiln_table memory;     /* the rule's own, from node to node */
} kiln_draft_pass;

/* Adds nodes that give the outputs of `pass->node`, and returns true; or adds nothing, and the node is kept. */
typedef bool (*kiln_draft_rule)(kiln_draft_pass *pass);

/* Applies the rule to each node in turn, and drops what is then unused. */
void kiln_draft_apply(kiln_draft *d, kiln_draft_rule rule);
/* Removes Identity nodes. The scales of what become one tensor merge to the largest; those in `spare`, which may be
 * NULL, go to tensors that then have none. */
void kiln_draft_drop_identities(kiln_draft *d, const kiln_calibration *spare);

/* Adds a node, which moves when the next is added. With a NULL `suffix` it gives the replaced node's output. */
kiln_node *kiln_draft_add(kiln_draft_pass *p, const char *op_type, const char *suffix, const char *const *inputs);
#define KILN_ADD(p, op_type, suffix, ...) kiln_draft_add(p, op_type, suffix, (const char *const[]){__VA_ARGS__, NULL})
/* The same, for the name of its result. */
#define KILN_RESULT_OF(...) (KILN_ADD(__VA_ARGS__)->outputs.at[0])

/* These add a weight and return its name. With a `dtype` of 0 it has that of the node's first output. */
const char *kiln_draft_weight(kiln_draft_pass *p, kiln_dtype dtype, int rank, const int64_t *dims,
                              const double *numbers);
const char *kiln_draft_scalar(kiln_draft_pass *p, double number);
const char *kiln_draft_integers(kiln_draft_pass *p, int count, const int64_t *integers);

/* Replaces the node's attribute, or with a NULL value removes it. */
void kiln_draft_set_string(kiln_draft_pass *p, kiln_node *node, const char *attribute, const char *value);
/* Gives a new tensor the scale of the replaced node's output, if that has one. */
void kiln_draft_pass_scale(kiln_draft_pass *p, const char *tensor);
/* Gives the replaced node's output as a Reshape of `tensor`. */
void kiln_draft_reshape(kiln_draft_pass *p, const char *tensor);
/* Records what became of `node`, for the report. It returns true. */
bool kiln_draft_note(kiln_draft_pass *p, const kiln_node *node, const char *how);

/* ---- The passes */

/* constants.c: computes what is known at build. A weight loses its Q/DQ. */
void kiln_dla_fold_constants(kiln_draft *d);
/* quantizers.c: turns each other Q/DQ pair into a scale. `calibration`, which may be NULL, fills gaps. */
void kiln_dla_remove_quantizers(kiln_draft *d, const kiln_calibration *calibration);
/* equivalents.c: spells what DLA lacks in layers that it has. */
void kiln_dla_rewrite(kiln_draft *d);
/* matrices.c: one of those rules, which keeps a classifier's matrices as images of one pixel. */
bool kiln_dla_lift_matrices(kiln_draft_pass *p);
/* Whether the node only drops the last two axes of such an image, for an output of the model. */
bool kiln_dla_is_last_reshape(const kiln_draft *d, const kiln_node *node);
/* scales.c: gives a scale to each tensor whose neighbours imply one. */
void kiln_dla_infer_scales(kiln_draft *d);
/* Raises scales until each of these layers has the same one on all its inputs and outputs. */
void kiln_dla_share_scales(kiln_draft *d, kiln_node_list layers);
/* The scales that are usable and belong to a tensor of the model, in its order. */
kiln_calibration *kiln_scales_within(kiln_arena *arena, const kiln_calibration *scales, const kiln_model *model);
