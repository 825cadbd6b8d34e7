/* The man page, from the tables that --help prints. */
#include <stdio.h>

#include "commands.h"
#include "text.h"

/* As roff text, in which a dash is a hyphen and a line that starts with a dot is a request. */
static void print_escaped(const char *before, const char *text, const char *after) {
  printf("%s\\&", before);
  for (; *text; text++) {
    if (*text == '-') fputs("\\-", stdout);
    else if (*text == '\\') fputs("\\e", stdout);
    else if (*text == '\'') fputs("\\(aq", stdout);
    else putchar(*text);
  }
  fputs(after, stdout);
}

static void print_flags(const flag_group *group) {
  for (const flag_spec *flag = group->flags; flag->name; flag++) {
    print_escaped(".TP\n\\fB", flag->alias ? append_text(flag->alias, ", ", flag->name) : flag->name, "\\fR");
    if (flag->value) print_escaped("=\\fI", flag->value, "\\fR");
    print_escaped("\n", flag->help, "\n");
  }
}

static bool takes(const command_spec *command, const flag_group *group) {
  const flag_group *const *each = command->groups;
  while (*each && *each != group) each++;
  return *each;
}

static text_list commands_with(const flag_group *group) {
  text_list names = {.items = allocate(command_count, sizeof *names.items)};
  for (int i = 0; i < command_count; i++)
    if (takes(commands[i], group)) names.items[names.count++] = commands[i]->name;
  return names;
}

static void print_command(const command_spec *command) {
  print_escaped(".SS ", describe_usage(command), "\n");
  print_escaped("", command->summary, ".\n");
  print_escaped(".PP\n.EX\n", command->examples, ".EE\n");
  const char *shared = NULL;
  for (const flag_group *const *group = command->groups; *group; group++) {
    if (commands_with(*group).count > 1) {
      shared = append_text(shared, "; ", split_text(split_text((*group)->title, ',').items[0], '(').items[0]);
      continue;
    }
    print_escaped(".PP\n", (*group)->title, ":\n");
    print_flags(*group);
  }
  if (shared) print_escaped(".PP\nShared flags: ", shared, ".\n");
}

static void print_shared_groups(const command_spec *command) {
  for (const flag_group *const *group = command->groups; *group; group++) {
    text_list users = commands_with(*group);
    if (users.count == 1 || users.items[0] != command->name) continue;
    print_escaped(".SS ", (*group)->title, "\n");
    for (int i = 0; i < users.count; i++) print_escaped(i ? ", " : "For ", users.items[i], "");
    puts(".");
    print_flags(*group);
  }
}

static void print_manual(const command_line *line) {
  static const char *const variables[][2] = {
      {"KILN_CACHE_DIR", "Where compiled kernels and their timings are kept; empty for nowhere. Default: tensorkiln in "
                         "$XDG_CACHE_HOME or ~/.cache."},
      {"KILN_CUDA_PATH", "The folder to look in first for NVRTC, which compiles the GPU's kernels."},
      {"KILN_TENSORRT_VERSION", "The release that 'kiln trtexec' follows: 8.6, 10.16 (the default) or 11."}};
  (void)line;
  printf(".TH KILN 1 \"\" \"TensorKiln %s\"\n.nh\n.ad l\n", kiln_version());
  puts(".SH NAME\nkiln \\- compile ONNX models into engines, and run them on an NVIDIA GPU or a CPU\n"
       ".SH SYNOPSIS\n.B kiln\n.I COMMAND FILE\n.RI [ flags ]\n"
       ".SH DESCRIPTION\nAn ONNX file can stand wherever an engine does, and is then built in memory.\n"
       "Results go to stdout, and messages to stderr.\nTensorKiln is not made or endorsed by NVIDIA.\n.SH COMMANDS");
  for (int i = 0; i < command_count; i++) print_command(commands[i]);
  puts(".SH SHARED FLAGS");
  for (int i = 0; i < command_count; i++) print_shared_groups(commands[i]);
  puts(".SH ENVIRONMENT");
  for (int i = 0; i < COUNT_OF(variables); i++) {
    print_escaped(".TP\n.B ", variables[i][0], "\n");
    print_escaped("", variables[i][1], "\n");
  }
  puts(".SH EXIT STATUS\n0 for done, 1 for refused or failed, and 2 for wrong usage.\n"
       "Like its namesake,\n.B kiln trtexec\ngives 1 for wrong usage too.");
}

const command_spec manual_command = {
    .name = "manual",
    .summary = "Print the man page",
    .examples = "  kiln manual | man -l -\n",
    .groups = (const flag_group *const[]){NULL},
    .run = print_manual,
};
