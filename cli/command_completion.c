/* Completion scripts for shells, from the tables that --help prints. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "trtexec/trtexec.h"

#define SHELLS "bash|zsh|fish"

typedef enum { TAKES_NOTHING, TAKES_CHOICE, TAKES_FILE, TAKES_TEXT } value_kind;

/* The help spells choices in lower case, and placeholders in capitals. */
static value_kind kind_of(const char *value) {
  static const char *const file_words[] = {"FILE", "DIR", "ENGINE", "MODEL", "LIB"};
  if (!value) return TAKES_NOTHING;
  if (islower((unsigned char)*value) && strchr(value, '|')) return TAKES_CHOICE;
  for (int i = 0; i < COUNT_OF(file_words); i++)
    if (strstr(value, file_words[i])) return TAKES_FILE;
  return TAKES_TEXT;
}

/* With `escape` in front of each of the `special` characters. */
static const char *escaped(const char *text, const char *special, const char *escape) {
  char *result = allocate(strlen(text) + 1, strlen(escape) + 1), *end = result;
  for (; *text; *end++ = *text++)
    if (strchr(special, *text)) end = stpcpy(end, escape);
  return result;
}

static const char *spaced(const char *choices) {
  char *words = format_text("%s", choices);
  for (char *at = words; (at = strchr(at, '|'));) *at = ' ';
  return words;
}

static const char *operand_of(const command_spec *command) {
  return command == &completion_command ? SHELLS : command->operand;
}

static void visit_flags(const command_spec *command, void (*visit)(const command_spec *, const flag_spec *)) {
  for (const flag_group *const *group = command->groups; *group; group++)
    for (const flag_spec *flag = (*group)->flags; flag->name && *group != &refused_flags; flag++) visit(command, flag);
}

/* ---- bash */

static void print_bash_name(const command_spec *command, const flag_spec *flag) {
  (void)command;
  printf(" %s%s", flag->name, flag->value ? "=" : "");
}

static void print_bash_value(const command_spec *command, const flag_spec *flag) {
  value_kind kind = kind_of(flag->value);
  if (kind == TAKES_NOTHING) return;
  printf("  %s:%s", command->name, flag->name);
  if (flag->alias) printf(" | %s:%s", command->name, flag->alias);
  if (kind == TAKES_CHOICE) printf(") words='%s' ;;\n", spaced(flag->value));
  else puts(kind == TAKES_FILE ? ") return ;;" : ") words= ;;");
}

/* bash cuts words at '='. Returning with no reply falls back to file names. */
static void print_bash(void) {
  puts("_kiln() {\n"
       "  local command=${COMP_WORDS[1]} word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} words\n"
       "  [[ $word == = ]] && word=\n"
       "  [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
       "  ((COMP_CWORD == 1)) && command=\n"
       "  case $command:$flag in");
  printf("  :* | help:*) words='--help --version");
  for (int i = 0; i < command_count; i++) printf(" %s", commands[i]->name);
  puts("' ;;");
  for (int i = 0; i < command_count; i++) {
    visit_flags(commands[i], print_bash_value);
    const char *operand = operand_of(commands[i]);
    printf("  %s:*)%s words='%s", commands[i]->name,
           kind_of(operand) == TAKES_FILE ? " [[ $word == -* ]] || return;" : "",
           kind_of(operand) == TAKES_CHOICE ? spaced(operand) : "");
    visit_flags(commands[i], print_bash_name);
    puts("' ;;");
  }
  puts("  esac\n"
       "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
       "  compopt +o default 2>/dev/null\n"
       "  if [[ ${COMPREPLY[0]-} == *= ]]; then compopt -o nospace 2>/dev/null; fi\n"
       "}\n"
       "complete -o default -F _kiln kiln");
}

/* ---- zsh */

static const char *zsh_action(const char *value) {
  value_kind kind = kind_of(value);
  if (kind == TAKES_NOTHING) return "";
  return format_text(":%s:%s", escaped(value, ":", "\\"),
                     kind == TAKES_CHOICE ? format_text("(%s)", spaced(value))
                     : kind == TAKES_FILE ? "_files"
                                          : " ");
}

static void print_zsh_word(const char *text) { printf(" \\\n    \"%s\"", escaped(text, "\"$`\\", "\\")); }

static void print_zsh_flag(const command_spec *command, const flag_spec *flag) {
  const char *names[] = {flag->name, flag->alias};
  for (int i = 0; i < COUNT_OF(names) && names[i]; i++) {
    const char *joint = !flag->value || names[i][1] != '-' ? "" : command == &trtexec_command ? "=-" : "=";
    print_zsh_word(format_text("%s%s%s[%s]%s", flag->repeats ? "*" : "", names[i], joint,
                               escaped(flag->help, "[]:", "\\"), zsh_action(flag->value)));
  }
}

static void print_zsh(void) {
  printf("#compdef kiln\n_kiln() {\n  local -a choices=(");
  for (int i = 0; i < command_count; i++) print_zsh_word(append_text(commands[i]->name, ":", commands[i]->summary));
  puts(")\n"
       "  ((CURRENT > 2)) || { _describe command choices; return; }\n"
       "  shift words\n"
       "  ((CURRENT--))\n"
       "  case $words[1] in");
  for (int i = 0; i < command_count; i++) {
    printf("  %s) _arguments :", commands[i]->name);
    visit_flags(commands[i], print_zsh_flag);
    if (commands[i]->operand) print_zsh_word(zsh_action(operand_of(commands[i])));
    puts(" ;;");
  }
  puts("  esac\n}\n"
       "if [[ $funcstack[1] == _kiln ]]; then _kiln \"$@\"; else compdef _kiln kiln; fi");
}

/* ---- fish */

static void print_fish_rule(const command_spec *command, const char *value) {
  value_kind kind = kind_of(value);
  printf("complete -c kiln -n '__fish_seen_subcommand_from %s'", command->name);
  if (kind == TAKES_CHOICE) printf(" -a '%s'", spaced(value));
  if (kind != TAKES_NOTHING) fputs(kind == TAKES_FILE ? " -F" : " -f", stdout);
}

static void print_fish_flag(const command_spec *command, const flag_spec *flag) {
  print_fish_rule(command, flag->value);
  if (flag->alias) printf(flag->alias[1] == '-' ? " -l %s" : " -s %s", flag->alias + strspn(flag->alias, "-"));
  printf(" -l %s%s -d '%s'\n", flag->name + 2, flag->value ? " -r" : "", escaped(flag->help, "'\\", "\\"));
}

static void print_fish(void) {
  for (int i = 0; i < command_count; i++) {
    printf("complete -c kiln -n __fish_use_subcommand -f -a %s -d '%s'\n", commands[i]->name,
           escaped(commands[i]->summary, "'\\", "\\"));
    if (kind_of(operand_of(commands[i])) == TAKES_CHOICE) {
      print_fish_rule(commands[i], operand_of(commands[i]));
      putchar('\n');
    }
    visit_flags(commands[i], print_fish_flag);
  }
}

static void print_completion(const command_line *line) {
  static void (*const printers[])(void) = {print_bash, print_zsh, print_fish};
  int shell = find_choice(SHELLS, line->operand);
  if (shell < 0) fail_usage("there is no completion for '%s'; use bash, zsh or fish", line->operand);
  printers[shell]();
}

const command_spec completion_command = {
    .name = "completion",
    .operand = "SHELL",
    .summary = "Print the completion script for bash, zsh or fish",
    .examples = "  source <(kiln completion bash)\n"
                "  kiln completion fish | source\n",
    .groups = (const flag_group *const[]){NULL},
    .run = print_completion,
};
