#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "engine_flags.h"
#include "files.h"
#include "kiln_partition.h"
#include "values.h"

static const flag_group partition_flags = {
    "Partitioning",
    (const flag_spec[]){
        {"--allow", "LAYER,...", "Only these nodes may be in a region. LAYER is a name or an operator type, with '*'.",
         .repeats = true},
        {"--deny", "LAYER,...", "These may not.", .repeats = true},
        {"--minSize", "N", "Leave out connected pieces of fewer nodes. Default 1."},
        {"--outputs", "DIR", "Write each part as an ONNX file, and partition.json, into a new or empty folder.", "-o"},
        {"--plugins", "LIBRARY", "Count the operators of this plugin as supported.", .repeats = true},
        {"--json", NULL, "Print the result as JSON."},
        {"--help", NULL, "Show this text.", "-h"},
        {0}}};

/* It ends with NULL, or is NULL if the flag was not given. */
static const char *const *patterns(const command_line *line, const char *flag) {
  const char *joined = NULL;
  for (int i = 0; i < line->count; i++) {
    const setting *given = &line->settings[i];
    if (!is_setting(given, flag)) continue;
    text_list items = split_text(given->value, ',');
    for (int k = 0; k < items.count; k++)
      if (!*items.items[k]) reject_setting(given, "write names or operator types, with one comma between two");
    joined = append_text(joined, ",", given->value);
  }
  if (!joined) return NULL;
  text_list items = split_text(joined, ',');
  return memcpy(allocate((size_t)items.count + 1, sizeof *items.items), items.items,
                (size_t)items.count * sizeof *items.items);
}

static void destroy_partition(void *partition) { kiln_partition_destroy(partition); }

static void partition(const command_line *line) {
  const char *const *allow = patterns(line, "--allow"), *const *deny = patterns(line, "--deny");
  int min_size = (int)integer_setting(line, "--minSize", 1, INT_MAX, 1);
  load_plugins(line);
  kiln_partition *parts;
  check(kiln_partition_create(line->operand, &parts));
  defer(destroy_partition, parts);
  check(kiln_partition_split(parts, allow, deny, min_size));
  const setting *folder = find_setting(line, "--outputs");
  if (folder) {
    create_folder(folder->value);
    hold_signals();
    check(kiln_partition_write(parts, folder->value));
  }
  char *text;
  check(kiln_partition_describe(parts, find_setting(line, "--json") ? KILN_FORMAT_JSON : KILN_FORMAT_TEXT, &text));
  defer(kiln_free, text);
  puts(trim_text(mask_control_characters(text), strlen(text)));
}

const command_spec partition_command = {
    .name = "partition",
    .operand = "MODEL.onnx",
    .summary = "Split a model into regions that TensorKiln can run, and say why each other node is left out",
    .examples = "  kiln partition model.onnx\n"
                "  kiln partition model.onnx --deny=NonMaxSuppression --minSize=3 -o parts\n",
    .groups = (const flag_group *const[]){&partition_flags, NULL},
    .run = partition,
};
