/* The flags that list, replace and save an engine's weights. */
#pragma once

#include "flags.h"

extern const flag_group refit_flags, saving_flags;

/* The engine with the weights that `refit_flags` give, which belongs to the innermost scope; or `engine` itself. */
kiln_engine *refit_engine(const command_line *line, kiln_engine *engine);
/* What `saving_flags` ask for. */
kiln_saved_weights saved_weights(const command_line *line);
/* Says what was written to --saveEngine, as in "Built model.kiln". `guard_report` may be NULL. */
void report_saved(const command_line *line, const char *verb, const kiln_engine *engine, char *guard_report,
                  double seconds);
void list_weights(const kiln_engine *engine, bool as_json);
