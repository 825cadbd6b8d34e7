#include "inputs.h"

#include <limits.h>
#include <string.h>

#include "tensor.h"

const flag_group input_flags = {
    "Inputs",
    (const flag_spec[]){
        {"--inputs", "DIR", "A folder with input_K.pb, input_K.npy or NAME.npy for each input, or an .npz file."},
        {"--input", "NAME=FILE", "One input from a .npy, .npz, .pb, JPEG or PNG file. With one input, FILE is enough.",
         "-i", .repeats = true},
        {"--useProfile", "N", "Run in this profile. By default the one that fits best is taken."},
        {0}}};

input_set read_input_flags(const command_line *line) {
  return (input_set){.profile = (int)integer_setting(line, "--useProfile", 0, INT_MAX, -1),
                     .shapes = parse_shapes(find_setting(line, "--shapes")),
                     .preprocessing = read_image_flags(line)};
}

kiln_tensor input_type(const kiln_engine *engine, int index) {
  kiln_tensor type;
  check(kiln_engine_input(engine, index, &type));
  return type;
}

bool decides_shapes(const kiln_engine *engine, int index) {
  return input_type(engine, index).memory == KILN_MEMORY_HOST;
}

static const char *describe_input(const input_set *inputs, int index) {
  kiln_tensor type = input_type(inputs->engine, index);
  return format_text("'%s' (%s)", kiln_engine_input_name(inputs->engine, index), describe_tensor(&type));
}

static const char *list_inputs(const input_set *inputs) {
  const char *list = NULL;
  for (int i = 0; i < inputs->count; i++) list = append_text(list, ", ", describe_input(inputs, i));
  return list ? list : "none";
}

static _Noreturn void fail_unknown_input(const input_set *inputs, const char *flag_name, const char *name) {
  fail("%s: the model has no input '%s'; its inputs are %s", flag_name, name, list_inputs(inputs));
}

void start_inputs(input_set *inputs, const kiln_engine *engine) {
  inputs->engine = engine;
  inputs->count = kiln_engine_input_count(engine);
  inputs->tensors = allocate(inputs->count, sizeof *inputs->tensors);
  inputs->origins = allocate(inputs->count, sizeof *inputs->origins);

  int profiles = kiln_engine_profile_count(engine);
  if (inputs->profile > 0 && inputs->profile >= profiles)
    fail("--useProfile=%d: the engine has %d profile%s, counted from 0; 'kiln inspect' lists them", inputs->profile,
         profiles, profiles == 1 ? "" : "s");
  for (int i = 0; i < inputs->shapes.count; i++) {
    const char *pattern = inputs->shapes.items[i].input;
    int match = 0;
    while (match < inputs->count && !matches_pattern(pattern, kiln_engine_input_name(engine, match))) match++;
    if (match == inputs->count) fail_unknown_input(inputs, "--shapes", pattern);
  }
}

/* Names and paths may both hold '=', so the model's names decide where NAME=FILE is cut. */
static void load_named_input(input_set *inputs, const char *value) {
  int index = -1;
  const char *path = value;
  for (int i = 0; i < inputs->count; i++) {
    const char *prefix = format_text("%s=", kiln_engine_input_name(inputs->engine, i));
    if (!starts_with(value, prefix) || value + strlen(prefix) < path) continue;
    index = i;
    path = value + strlen(prefix);
  }
  if (index < 0) {
    const char *equals = strchr(value, '=');
    if (equals && !file_starts_with(value, "")) fail_unknown_input(inputs, "--input", copy_text(value, equals - value));
    if (inputs->count != 1)
      fail("--input=%s: say which input this is, as --input NAME=FILE; the model has %s", value, list_inputs(inputs));
    index = 0;
  }
  if (inputs->tensors[index].data) fail_usage("--input gives %s twice; keep one", describe_input(inputs, index));
  load_input_file(inputs, index, path);
}

void load_inputs(input_set *inputs, const command_line *line) {
  for (int i = 0; i < line->count; i++)
    if (is_setting(&line->settings[i], "--input")) load_named_input(inputs, line->settings[i].value);
  const setting *sample = find_setting(line, "--inputs");
  if (sample) load_sample(inputs, sample->value);
}

void require_inputs(const input_set *inputs) {
  const char *missing = NULL;
  for (int i = 0; i < inputs->count; i++)
    if (!inputs->tensors[i].data) missing = append_text(missing, ", ", describe_input(inputs, i));
  if (missing) fail("no file is given for input %s; use --input NAME=FILE, --inputs=DIR or --random", missing);
}

/* The library's message speaks of inputs; this adds the files behind them. */
static void check_inputs(const input_set *inputs, kiln_status status) {
  if (status == KILN_OK) return;
  const char *message = format_text("%s", kiln_status_message(status));
  kiln_status_destroy(status);
  for (int i = 0; i < inputs->count; i++)
    if (inputs->origins[i])
      message = format_text("%s\n  input '%s' is %s, from '%s'", message, kiln_engine_input_name(inputs->engine, i),
                            describe_tensor(&inputs->tensors[i]), inputs->origins[i]);
  fail("%s", message);
}

static void destroy_context(void *context) { kiln_context_destroy(context); }

kiln_context *create_context(const input_set *inputs) {
  kiln_context *context;
  check(kiln_context_create(inputs->engine, &context));
  defer(destroy_context, context);
  if (kiln_engine_profile_count(inputs->engine) > 0) check(kiln_context_set_profile(context, inputs->profile));
  for (int i = 0; i < inputs->count; i++) check_inputs(inputs, kiln_context_set_input(context, i, &inputs->tensors[i]));
  check_inputs(inputs, kiln_context_bind(context));
  return context;
}
