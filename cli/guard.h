/* The accuracy guard of `kiln build`. */
#pragma once

#include "flags.h"

extern const flag_group guard_flags;

/* Refuses wrong usage before a long build. */
void check_guard_flags(const command_line *line);
/* Returns the report, as JSON under --json; or NULL if the line does not ask for the guard. */
char *guard_engine(const command_line *line, kiln_engine *engine);
