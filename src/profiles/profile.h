/* Optimization profiles: from what the caller gave to checked ranges for every input, and back to plain words when a
 * shape does not fit. */
#pragma once

#include "ops/lower.h"
#include "recipe/recipe.h"

/* Whether profiles and examples speak of the input's values, rather than of its shape. */
bool kiln_is_shape_input(const kiln_port *port, const kiln_input_role *role);
/* An element of such an input, which is in host memory. */
int64_t kiln_input_element(const kiln_tensor *input, int64_t index);

/* A profile that a strategy made of examples is valid at opt, but its min and max are only bounds. */
typedef struct {
  /* By kiln_bound, one tensor for each model input. `data` holds the values of a shape input, and is otherwise NULL.
   * An input that pins its value need not be given: then it has no data, and its shape is as declared. */
  kiln_tensor *corners[3];
} kiln_profile;

typedef struct {
  KILN_LIST(kiln_profile) list; /* empty if every valid shape is accepted */
  /* The default inputs, or the first profile's opt. `usual_is_valid` says whether the graph is known to accept them. */
  kiln_tensor *usual;
  bool usual_is_valid;
} kiln_profiles;

/* Completes the recipe's ranges and checks every corner against the graph's requirements. `graph` is NULL if the model
 * cannot be lowered without pinning an input; then only ranks, fixed axes and the order of the corners are checked.
 * A profile with a corner that breaks the graph's assumptions is skipped: call this again with the exact graph. */
kiln_profiles kiln_profiles_resolve(kiln_arena *arena, const kiln_model *model, const kiln_input_role *roles,
                                    const kiln_graph *graph, const kiln_recipe *recipe, const kiln_reporter *reporter);

/* The profile that fits `inputs` best, or profile `wanted` unless that is -1. Raises with the ranges if none fits.
 * Without profiles, returns -1. It allocates only to raise. */
int kiln_profiles_pick(kiln_arena *scratch, const kiln_profiles *profiles, const kiln_model *model,
                       const kiln_tensor *inputs, int wanted);

/* Sets each AXIS and ELEMENT symbol of the pool from `inputs`, and each LATE one to its least value. */
void kiln_symbols_from_inputs(const kiln_size_pool *pool, const kiln_tensor *inputs, int64_t *out_symbols);

/* Raises for the first requirement that is broken, in terms of the caller's inputs. Those that involve a LATE symbol
 * numbered `late_limit` or higher are left for later. `sizes` is the evaluated table. */
void kiln_requirements_check(kiln_arena *scratch, const kiln_model *model, const kiln_graph *graph,
                             const int64_t *symbols, const int64_t *sizes, int late_limit);
