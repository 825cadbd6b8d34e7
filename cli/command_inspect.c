#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "engine_flags.h"
#include "page.h"
#include "text.h"

static const flag_group listing_flags = {
    "Listing",
    (const flag_spec[]){{"--listWeights", NULL, "List the weights that a refit can replace, and nothing else."}, {0}}};

static void inspect(const command_line *line) {
  kiln_format format = find_setting(line, "--json") ? KILN_FORMAT_JSON : KILN_FORMAT_TEXT;
  check_result_file(line, "--html");
  const kiln_engine *engine = open_engine(line);
  if (wants_page(line)) write_page(line, engine, "inspect", NULL);
  if (find_setting(line, "--listWeights")) {
    list_weights(engine, format == KILN_FORMAT_JSON);
    return;
  }
  char *text;
  check(kiln_engine_describe(engine, format, &text));
  defer(kiln_free, text);
  puts(trim_text(mask_control_characters(text), strlen(text)));
}

const command_spec inspect_command = {
    .name = "inspect",
    .operand = "ENGINE",
    .summary = "List the inputs, outputs, profiles, memory and fused groups of an engine or ONNX model",
    .examples = "  kiln inspect model.kiln\n"
                "  kiln inspect model.onnx --fp16 --json\n",
    .groups = (const flag_group *const[]){&listing_flags, &page_flags, ENGINE_FLAG_GROUPS, NULL},
    .run = inspect,
};
