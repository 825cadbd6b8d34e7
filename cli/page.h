/* --html: a result as one self-contained web page. */
#pragma once

#include "flags.h"

extern const flag_group page_flags;

bool wants_page(const command_line *line);
/* The page shows the engine's groups, and `result`: the JSON of the subcommand `command`, or NULL. */
void write_page(const command_line *line, const kiln_engine *engine, const char *command, const char *result);
