/* Building for NVIDIA's DLA. The source graph is rewritten into what DLA takes, each layer gets a device and a
 * precision, and the result is rewritten once more into a model that rounds as DLA does. An ordinary backend runs that.
 */
#pragma once

#include "dla/draft.h"
#include "partition/split.h"
#include "recipe/recipe.h"

typedef struct {
  const kiln_node *node, *source; /* in the draft, and in the user's model */
  kiln_dtype precision;           /* on DLA: int8 or float16 */
  const char *why_fp16;           /* NULL, unless INT8 was asked for and the layer is not in it */
  kiln_names reasons;             /* why it is not on DLA */
  bool breaks_limits;             /* as against being left to the GPU by choice */
  int region;                     /* -1 on the GPU */
} kiln_dla_layer;

typedef struct kiln_dla_plan {
  const kiln_model *source; /* without IO formats */
  const kiln_recipe *recipe;
  kiln_draft draft;
  KILN_LIST(kiln_dla_layer) layers; /* one for each node of the draft */
  kiln_split split;
  kiln_names problems;          /* that are no one layer's */
  const kiln_model *observable; /* rounds as DLA does, and still gives every tensor of the draft */
  const kiln_model *simulation; /* what the outputs need of that, in the IO formats */
  const kiln_pins *pins;        /* for the nodes of the simulation */
} kiln_dla_plan;

/* For a new build, which need not be for DLA: checks the settings, and gives the recipe the one shape that the engine
 * will take. */
void kiln_dla_settle(kiln_arena *arena, const kiln_model *model, kiln_options *options);

/* Raises, with every violation, if the recipe does not let the model be placed. It borrows the model and the recipe. */
const kiln_dla_plan *kiln_dla_plan_create(kiln_arena *arena, const kiln_model *model, const kiln_options *options);

static inline const kiln_dla_layer *kiln_dla_layer_of(const kiln_dla_plan *plan, const kiln_node *node) {
  return &plan->layers.at[node - plan->draft.model->graph.nodes.at];
}

/* ---- settings.c */

/* A copy of the model whose inputs have the one shape that the recipe gives them. */
kiln_model *kiln_dla_fix_shapes(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe);

/* ---- ports.c */

/* The type and layout of an input or output on the board: as given, or else DLA's own if no GPU may reformat it. */
kiln_port_format kiln_dla_port_format(const kiln_dla_plan *plan, kiln_io_side side, const char *name);
/* Adds to the plan's problems. */
void kiln_dla_check_ports(kiln_dla_plan *plan, const kiln_reporter *reporter);
/* A model with the draft's ports, in the recipe's IO formats. */
const kiln_model *kiln_dla_wrap(kiln_arena *arena, const kiln_dla_plan *plan, const kiln_model *model);

/* ---- arithmetic.c */

/* Sets the plan's two models that round, and its pins. */
void kiln_dla_simulate(kiln_arena *arena, kiln_dla_plan *plan, const kiln_options *options);

/* ---- report.c */

const char *kiln_dla_name(kiln_dla chip);
/* All violations, and where to cut the model. */
const char *kiln_dla_refusal(kiln_arena *arena, const kiln_dla_plan *plan);
/* One line, without its end. */
const char *kiln_dla_summary(kiln_arena *arena, const kiln_dla_plan *plan);
/* Lines for kiln_engine_describe, or a JSON object. */
void kiln_dla_describe(kiln_text *text, const kiln_dla_plan *plan, bool json);
