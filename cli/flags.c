#include "flags.h"

#include <stdio.h>
#include <string.h>

#include "text.h"

enum { HELP_INDENT = 30, HELP_COLUMNS = 100 };

const flag_spec *find_in_group(const flag_group *group, const char *name) {
  for (const flag_spec *each = group->flags; each->name; each++)
    if (strcmp(each->name, name) == 0 || (each->alias && strcmp(each->alias, name) == 0)) return each;
  return NULL;
}

/* trtexec's flags that have another form here, or none. */
static const struct {
  const char *name, *advice;
} foreign_flags[] = {
    {"--onnx", "name the file without a flag"},
    {"--loadEngine", "name the file without a flag"},
    {"--saveEngine", "use 'kiln build'"},
    {"--loadInputs", "use --input NAME=FILE with 'kiln run' or 'kiln bench'"},
    {"--workspace", "use --memPoolSize=workspace:SIZE"},
    {"--noTF32", "TF32 is off unless you give --tf32"},
    {"--useCudaGraph", "runs on a GPU always use a CUDA graph"},
    {"--noDataTransfers", "'kiln bench' always times transfers apart"},
    {"--skipInference", "'kiln build' runs nothing"},
    {"--buildOnly", "'kiln build' runs nothing"},
    {"--explicitBatch", "the batch is always an axis of the inputs"},
    {"--dumpLayerInfo", "use 'kiln inspect'"},
    {"--dumpOutput", "use 'kiln run --outputs=DIR'"},
};

const flag_spec *find_flag(const command_spec *command, const char *name, const char **out_likeliest) {
  correction search = {name};
  for (const flag_group *const *group = command->groups; *group; group++) {
    const flag_spec *found = find_in_group(*group, name);
    if (found) return found;
    for (const flag_spec *each = (*group)->flags; each->name; each++) offer_correction(&search, each->name);
  }
  if (out_likeliest) *out_likeliest = search.best;
  return NULL;
}

static const flag_spec *require_flag(const command_spec *command, const char *name) {
  const char *likeliest;
  const flag_spec *found = find_flag(command, name, &likeliest);
  if (found) return found;
  for (int i = 0; i < COUNT_OF(foreign_flags); i++)
    if (strcmp(foreign_flags[i].name, name) == 0)
      fail_usage("'kiln %s' has no flag %s; %s", command->name, name, foreign_flags[i].advice);
  if (likeliest) fail_usage("'kiln %s' has no flag %s; did you mean %s?", command->name, name, likeliest);
  fail_usage("'kiln %s' has no flag %s; see 'kiln %s --help'", command->name, name, command->name);
}

/* Adds the flag in `word` to the line, and says whether its value was `next_word`, which may be NULL. */
static bool add_setting(const command_spec *command, const char *word, const char *next_word, command_line *line) {
  const char *equals = strchrnul(word, '=');
  const flag_spec *known = require_flag(command, copy_text(word, equals - word));
  if (!known->repeats && find_setting(line, known->name)) fail_usage("%s is given twice; keep one", known->name);
  if (!known->value && *equals) fail_usage("%s takes no value: give it alone, or leave it out", known->name);

  bool takes_next = known->value && !*equals && next_word && !starts_with(next_word, "--");
  const char *value = takes_next ? next_word : *equals ? equals + 1 : "";
  if (known->value && !*value) fail_usage("%s needs a value: %s=%s", known->name, known->name, known->value);
  line->settings[line->count++] = (setting){known->name, value};
  return takes_next;
}

command_line parse_command_line(const command_spec *command, int count, char *const *words) {
  command_line line = {.settings = allocate(count, sizeof(setting))};
  bool flags_ended = false;
  for (int i = 0; i < count; i++) {
    if (!flags_ended && strcmp(words[i], "--") == 0) {
      flags_ended = true;
    } else if (!flags_ended && words[i][0] == '-') {
      i += add_setting(command, words[i], i + 1 < count ? words[i + 1] : NULL, &line);
    } else if (!command->operand) {
      fail_usage("'kiln %s' takes no file, but got '%s'; see 'kiln %s --help'", command->name, words[i], command->name);
    } else if (line.operand) {
      fail_usage("'kiln %s' takes one %s, but got both '%s' and '%s'; see 'kiln %s --help'", command->name,
                 command->operand, line.operand, words[i], command->name);
    } else {
      line.operand = words[i];
    }
  }
  if (command->operand && !line.operand)
    fail_usage("%s is missing; see 'kiln %s --help'", command->operand, command->name);
  return line;
}

bool asks_for_help(int count, char *const *words) {
  for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++)
    if (strcmp(words[i], "--help") == 0 || strcmp(words[i], "-h") == 0) return true;
  return false;
}

static void print_flag(const flag_spec *flag) {
  int column = printf("  ");
  if (flag->alias) column += printf("%s, ", flag->alias);
  column += printf("%s", flag->name);
  if (flag->value) column += printf("=%s", flag->value);
  if (column + 2 > HELP_INDENT) column = HELP_COLUMNS;

  text_list words = split_text(flag->help, ' ');
  for (int i = 0; i < words.count; i++) {
    if (column + 1 + (int)strlen(words.items[i]) > HELP_COLUMNS) {
      putchar('\n');
      column = 0;
    }
    column += printf("%*s%s", column < HELP_INDENT ? HELP_INDENT - column : 1, "", words.items[i]);
  }
  putchar('\n');
}

const char *describe_usage(const command_spec *command) {
  return format_text(command->groups[0] ? "kiln %s [flags]" : "kiln %s",
                     command->operand ? append_text(command->name, " ", command->operand) : command->name);
}

void print_help(const command_spec *command) {
  printf("Usage: %s\n\n%s.\n\n%s", describe_usage(command), command->summary, command->examples);
  for (const flag_group *const *group = command->groups; *group; group++) {
    printf("\n%s:\n", (*group)->title);
    for (const flag_spec *each = (*group)->flags; each->name; each++) print_flag(each);
  }
}

bool is_setting(const setting *given, const char *name) { return strcmp(given->name, name) == 0; }

const setting *find_setting(const command_line *line, const char *name) {
  for (int i = 0; i < line->count; i++)
    if (is_setting(&line->settings[i], name)) return &line->settings[i];
  return NULL;
}

const setting *find_setting_in(const command_line *line, const flag_group *group) {
  for (int i = 0; i < line->count; i++)
    if (find_in_group(group, line->settings[i].name)) return &line->settings[i];
  return NULL;
}

void reject_setting(const setting *given, const char *problem) {
  fail_usage("%s=%s: %s", given->name, given->value, problem);
}

void reject_together(const command_line *line, const char *first, const char *second) {
  if (find_setting(line, first) && find_setting(line, second))
    fail_usage("%s and %s exclude each other; keep one", first, second);
}
