/* The subcommands, each in a command_NAME.c and listed in main.c. */
#pragma once

#include "flags.h"

extern const command_spec build_command, run_command, bench_command, inspect_command, verify_command, calibrate_command,
    refit_command, partition_command, serve_command, completion_command, manual_command;

extern const command_spec *const commands[];
extern const int command_count;
