/* Copying and changing options inside the library. */
#pragma once

#include "recipe/recipe.h"

/* A deep copy in `arena`; the defaults if `options` is NULL. */
kiln_options *kiln_options_copy(kiln_arena *arena, const kiln_options *options);

/* These raise. The first two add a precision rule: as a user would, and as the accuracy guard does,
 * whose 16-bit rule only takes a node out of 8 bits. */
void kiln_options_pin_node(kiln_options *options, const char *pattern, kiln_dtype dtype);
void kiln_options_widen(kiln_options *options, const char *label, kiln_dtype dtype, const char *evidence);
/* Has everything computed in float32, in a model that is typed in 16 bits too. */
void kiln_recipe_set_float32(kiln_arena *arena, kiln_recipe *recipe);
