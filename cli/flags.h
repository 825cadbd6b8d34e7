/* The command line: tables of flags in, a list of settings out. */
#pragma once

#include "scope.h"

typedef struct {
  const char *name;  /* with its dashes */
  const char *value; /* what the help calls the value; NULL for a switch */
  const char *help;
  const char *alias;
  bool repeats;
} flag_spec;

typedef struct {
  const char *title;
  const flag_spec *flags; /* ends with {0} */
} flag_group;

typedef struct {
  const char *name;  /* the flag's name in its table, even if the alias was typed */
  const char *value; /* empty for a switch */
} setting;

typedef struct {
  const char *operand;
  int count;
  setting *settings; /* in the order typed */
  bool only_times;   /* The engine's results will not be used, so 8-bit scales may be made up. */
} command_line;

typedef struct {
  const char *name;
  const char *operand; /* what the help calls the one word that is not a flag, if it takes one */
  const char *summary;
  const char *examples;
  const flag_group *const *groups; /* ends with NULL */
  void (*run)(const command_line *line);
} command_spec;

/* Takes `--name=value` and `--name value`. Every word after `--` is an operand. */
command_line parse_command_line(const command_spec *command, int count, char *const *words);
bool asks_for_help(int count, char *const *words);
void print_help(const command_spec *command);
/* Such as "kiln run ENGINE [flags]". */
const char *describe_usage(const command_spec *command);

/* By name or alias. Where there is no such flag the result is NULL, and `out_likeliest` gets a correction or NULL. */
const flag_spec *find_flag(const command_spec *command, const char *name, const char **out_likeliest);
const flag_spec *find_in_group(const flag_group *group, const char *name);

/* NULL if the flag was not given. */
const setting *find_setting(const command_line *line, const char *name);
/* The first setting that belongs to `group`, or NULL. */
const setting *find_setting_in(const command_line *line, const flag_group *group);
bool is_setting(const setting *given, const char *name);

/* Fails with "--name=value: problem". */
_Noreturn void reject_setting(const setting *given, const char *problem);
void reject_together(const command_line *line, const char *first, const char *second);
