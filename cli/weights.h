/* The flags that list and replace an engine's weights. */
#pragma once

#include "flags.h"

extern const flag_group refit_flags;

/* The engine with the weights that `refit_flags` give, which belongs to the innermost scope; or `engine` itself. */
kiln_engine *refit_engine(const command_line *line, kiln_engine *engine);
void list_weights(const kiln_engine *engine, bool as_json);
