/* A command line, with a word on each line of the input. The first word is a subcommand, or "json" for the reader of
 * the library's JSON. The options that come of it are tried on a small network in memory.
 *
 * No subcommand is run, and no word may pick a file or a library: only readers that open none are called, and trtexec's
 * translation, which looks into two files, is given a name of our own for each. */
#include <string.h>

#include "commands.h"
#include "fuzz.h"
#include "guard.h"
#include "json_read.h"
#include "trtexec/trtexec.h"

static void add_node(kiln_network *network, const char *op_type, const char *a, const char *b, const char *output) {
  require(kiln_network_add_node(network, &(kiln_network_node){op_type, 2, (const char *[]){a, b}, 1, &output}));
}

/* z = Reshape(Conv(x, w) + y, s) */
static const kiln_network *small_network(void) {
  static kiln_network *network;
  if (network) return network;
  require(kiln_network_create(17, &network));
  require(kiln_network_set_input(network, 0, "x", KILN_FLOAT32, 4, (int64_t[]){-1, 3, -1, -1},
                                 (const char *[]){"batch", NULL, "height", "width"}));
  require(kiln_network_set_input(network, 1, "y", KILN_FLOAT32, 4, (int64_t[]){-1, 2, 1, 1},
                                 (const char *[]){"batch", NULL, NULL, NULL}));
  require(kiln_network_set_input(network, 2, "s", KILN_INT64, 1, (int64_t[]){3}, NULL));
  require(kiln_network_set_constant(
      network, "w", &(kiln_tensor){KILN_FLOAT32, .rank = 4, (int64_t[]){2, 3, 2, 1}, (float[12]){1, -2, 3}}));
  add_node(network, "Conv", "x", "w", "conv");
  add_node(network, "Add", "conv", "y", "sum");
  add_node(network, "Reshape", "sum", "s", "z");
  require(kiln_network_mark_output(network, "z"));
  return network;
}

static void try_options(const command_line *line) {
  kiln_options *options = read_basic_options(line);
  apply_precision_flags(line, options);
  apply_profile_flags(line, options);
  apply_dla_flags(line, options, false);
  apply_format_flags(line, options);
  calibrates_on_samples(line);
  require(kiln_options_set(options, KILN_OPTION_QUANTIZATION, quantized_type(line)));
  require(kiln_options_set(options, KILN_OPTION_INVENT_SCALES, 1));
  require(kiln_options_set_timing_cache(options, NULL));
  require(kiln_options_set(options, KILN_OPTION_GPU_ARCH, 0));
  be_frugal(options);
  kiln_engine *engine;
  if (succeeded(kiln_engine_build_from_network(small_network(), options, &engine))) exercise(engine);
  kiln_engine_destroy(engine);
}

static void read_trtexec_line(int count, char *const *words) {
  command_line line = parse_trtexec_line(count, words);
  for (setting *each = line.settings; each < line.settings + line.count; each++)
    if (find_choice("--onnx|--loadEngine|--timingCacheFile", each->name) >= 0) each->value = scratch_path("absent");
  command_line native = translate_line(&line);
  read_performance_flags(&line);
  read_input_flags(&line);
  wants_details(&line);
  check_accuracy_flags(&line);
  try_options(&native);
}

static void read_native_line(const command_spec *command, int count, char *const *words) {
  if (asks_for_help(count, words)) return;
  command_line line = parse_command_line(command, count, words);
  find_shape(read_input_flags(&line).shapes, "x");
  if (command == &build_command) check_guard_flags(&line);
  try_options(&line);
}

static void read_words(void *argument) {
  const kiln_bytes *input = argument;
  char *rest = copy_text(input->data, input->size), **words = allocate(input->size + 1, sizeof *words);
  const char *first = strsep(&rest, "\n");
  if (strcmp(first, "json") == 0) {
    json_member(json_member(read_json(rest ? rest : ""), "groups"), "name");
    return;
  }
  int count = 0;
  while (rest) words[count++] = strsep(&rest, "\n");
  if (strcmp(first, trtexec_command.name) == 0) read_trtexec_line(count, words);
  else
    for (int i = 0; i < command_count; i++)
      if (strcmp(first, commands[i]->name) == 0) read_native_line(commands[i], count, words);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  run_quietly(read_words, &(kiln_bytes){data, size});
  return 0;
}
