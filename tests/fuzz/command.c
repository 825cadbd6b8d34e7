/* Stands in for the command's main.c. */
#include <stdio.h>

#include "commands.h"
#include "fuzz.h"
#include "terminal.h"

const command_spec *const commands[] = {&build_command,   &run_command,    &bench_command,
                                        &inspect_command, &verify_command, &calibrate_command};
const int command_count = COUNT_OF(commands);

static void discard(message_level level, bool from_library, const char *text) {
  (void)level, (void)from_library, (void)text;
}

void run_quietly(void (*work)(void *), void *argument) {
  static bool silenced;
  if (!silenced && !freopen("/dev/null", "w", stdout)) found("cannot silence the output");
  silenced = true;
  set_message_writer(discard);
  run_scope(work, argument);
}
