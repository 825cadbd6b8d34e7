/* The flags that write an engine file. */
#pragma once

#include "flags.h"

extern const flag_group saving_flags;

/* What `saving_flags` ask for. */
kiln_saved_weights saved_weights(const command_line *line);
/* Says what was written to --saveEngine, as in "Built model.kiln". `guard_report` may be NULL. */
void report_saved(const command_line *line, const char *verb, const kiln_engine *engine, char *guard_report,
                  double seconds);
