/* The kiln command. Results go to stdout, and messages and progress to stderr. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "text.h"
#include "trtexec/trtexec.h"

const command_spec *const commands[] = {&build_command,  &run_command,       &bench_command,      &inspect_command,
                                        &verify_command, &calibrate_command, &refit_command,      &partition_command,
                                        &serve_command,  &trtexec_command,   &completion_command, &manual_command};
const int command_count = COUNT_OF(commands);

typedef struct {
  int count;
  char **words;
} arguments;

static void print_overview(FILE *stream) {
  fputs("Usage: kiln COMMAND FILE [flags]\n\n"
        "TensorKiln compiles ONNX models into engines, and runs them on an NVIDIA GPU or a CPU.\n\n",
        stream);
  for (int i = 0; i < command_count; i++) fprintf(stream, "  %-11s %s\n", commands[i]->name, commands[i]->summary);
  fputs("\n'kiln COMMAND --help' lists the flags of a command, and 'kiln --version' gives the release.\n"
        "Exit status: 0 done, 1 refused or failed, 2 wrong usage.\n",
        stream);
}

static const command_spec *find_command(const char *name) {
  correction search = {name};
  for (int i = 0; i < command_count; i++) {
    if (strcmp(commands[i]->name, name) == 0) return commands[i];
    offer_correction(&search, commands[i]->name);
  }
  if (search.best) fail_usage("there is no command '%s'; did you mean '%s'?", name, search.best);
  fail_usage("there is no command '%s'; see 'kiln --help'", name);
}

static void dispatch(void *argument) {
  const arguments *given = argument;
  const char *first = given->words[0];
  if (strcmp(first, "--version") == 0) {
    printf("kiln %s\n", kiln_version());
  } else if (asks_for_help(1, given->words) || strcmp(first, "help") == 0) {
    if (given->count > 1) print_help(find_command(given->words[1]));
    else print_overview(stdout);
  } else if (asks_for_help(given->count, given->words)) {
    print_help(find_command(first));
  } else {
    const command_spec *chosen = find_command(first);
    command_line line = parse_command_line(chosen, given->count - 1, given->words + 1);
    chosen->run(&line);
  }
  if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write the results: %s", strerror(errno));
}

int main(int count, char **words) {
  signal(SIGXFSZ, SIG_IGN); /* so that a file size limit is an error, with a clean-up, rather than the end */
  if (count > 0 && strcmp(basename(words[0]), trtexec_command.name) == 0) return run_trtexec(1, count, words);
  if (count > 1 && strcmp(words[1], trtexec_command.name) == 0) return run_trtexec(2, count, words);
  if (count < 2) {
    print_overview(stderr);
    return EXIT_USAGE;
  }
  return run_scope(dispatch, &(arguments){count - 1, words + 1});
}
