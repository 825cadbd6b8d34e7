/* From the rules of a recipe to a pin for each node. */
#pragma once

#include "graph/pin.h"
#include "recipe/recipe.h"

/* Never NULL. A reference engine has no pins. */
const kiln_pins *kiln_pins_resolve(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe);

/* The rule that governs a node, or NULL. KILN_LAYER_ON_DLA finds one that places it on either device. */
const kiln_layer_rule *kiln_rule_for(const kiln_recipe *recipe, kiln_layer_setting setting, const kiln_node *node);

/* For a new build: reports rules that match nothing and settings that work against the model, and drops the
 * precision from a recipe that is strongly typed. */
void kiln_constraints_check(kiln_arena *arena, const kiln_model *model, kiln_options *options);

/* As rules spell it, such as "fp16". */
const char *kiln_precision_name(kiln_dtype dtype);

/* ---- source_norms.c */

/* For each node of the graph, whether it is part of a normalization that is spelled out in smaller operators. */
const bool *kiln_find_spelled_norms(kiln_arena *arena, const kiln_source_graph *graph);
