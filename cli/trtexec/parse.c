/* trtexec's grammar: `--name` or `--name=value`, and nothing else. */
#include <string.h>

#include "terminal.h"
#include "trtexec.h"

static _Noreturn void fail_unknown(const char *name, const char *value, const char *advice) {
  print_help(&trtexec_command);
  fail_usage("Unknown option: %s %s%s", name, value, advice);
}

static setting parse_word(const command_line *line, const char *word) {
  const char *equals = strchrnul(word, '='), *name = copy_text(word, equals - word), *value = *equals ? equals + 1 : "";
  const char *likeliest;
  const flag_spec *known = find_flag(&trtexec_command, name, &likeliest);
  if (*word != '-') fail_unknown(name, value, "(write each value as --name=value)");
  if (!known)
    fail_unknown(name, value, likeliest ? format_text("%s(did you mean %s?)", *value ? " " : "", likeliest) : "");
  if (find_in_group(&refused_flags, name)) fail_usage("%s is refused. %s", name, known->help);
  if (!known->repeats && find_setting(line, known->name)) fail_usage("%s is given twice; keep one", name);

  if (find_in_group(&idle_flags, name)) print_warning("%s has no effect here. %s", name, known->help);
  else if (known->value && !*equals) fail_usage("%s needs a value: %s=%s", name, name, known->value);
  else if (!known->value && *equals)
    print_warning("%s is a switch, so '%s' turns it on; leave it out for off", name, word);
  return (setting){known->name, known->value ? value : ""};
}

command_line parse_trtexec_line(int count, char *const *words) {
  command_line line = {.settings = allocate(count, sizeof(setting))};
  for (int i = 0; i < count; i++) {
    setting parsed = parse_word(&line, words[i]);
    /* Scripts write --calib=$CACHE with nothing in the variable, which trtexec takes as no flag. */
    if (*parsed.value || !find_flag(&trtexec_command, parsed.name, NULL)->value) line.settings[line.count++] = parsed;
  }
  return line;
}

named_list parse_named_list(const setting *source) {
  text_list pieces = source ? split_text(source->value, ',') : (text_list){0};
  named_list list = {pieces.count, allocate(pieces.count, sizeof *list.items)};
  for (int i = 0; i < list.count; i++) {
    list.items[i] = parse_named_value(source, pieces.items[i]);
    if (list.items[i].name && *list.items[i].name) continue;
    const char *grammar = find_flag(&trtexec_command, source->name, NULL)->value;
    reject_setting(source, format_text("'%s' has no name; write %s", pieces.items[i], grammar));
  }
  return list;
}
