/* The contents of an engine file's sections. All but the weights are protocol buffers, so that they can gain fields. */
#include "engine/engine_file.h"

#include <limits.h>
#include <string.h>

#include "engine/sections.h"
#include "formats/format.h"
#include "onnx/onnx.h"
#include "onnx/wire.h"
#include "quantize/calibration.h"

enum { SECTION_MODEL, SECTION_WEIGHTS, SECTION_RECIPE, SECTION_CACHE, SECTION_COUNT };

/* Each with the newest version that this release knows, which is also the one that it writes. */
static const kiln_section_entry known_sections[SECTION_COUNT] = {
    [SECTION_MODEL] = {"model", .version = 1, .required = 1},
    [SECTION_WEIGHTS] = {"weights", .version = 1, .required = 1},
    [SECTION_RECIPE] = {"recipe", .version = 1, .required = 1},
    [SECTION_CACHE] = {"cache", .version = 1, .required = 0}};

enum { RECIPE_OPTION = 1, RECIPE_SHAPE = 2, RECIPE_AXIS = 3, RECIPE_EXAMPLE = 4, RECIPE_STRATEGY = 5, RECIPE_RULE = 6 };
enum { RECIPE_SCALES = 7, RECIPE_FORMAT = 8 };
enum { RULE_SETTING = 1, RULE_PATTERN = 2, RULE_TYPES = 3, RULE_EVIDENCE = 4 };
enum { OPTION_NUMBER = 1, OPTION_VALUE = 2 };
enum { SETTING_SET = 1, SETTING_NAME = 2, SETTING_BOUND = 3, SETTING_SIZES = 4 };
enum { CACHE_DEVICE = 1, CACHE_CHOICE = 2, CACHE_CODE = 3 };
enum { CHOICE_PROBLEM = 1, CHOICE_TACTIC = 2, CHOICE_CONFIG = 3 };
enum { CODE_KEY = 1, CODE_BYTES = 2 };

bool kiln_is_engine_file(kiln_bytes file) { return kiln_has_engine_magic(file); }

/* ---- Writing */

static void write_option(kiln_encoder *out, kiln_option option, int64_t value) {
  size_t start = kiln_encode_begin(out, RECIPE_OPTION);
  kiln_encode_integer(out, OPTION_NUMBER, option);
  kiln_encode_integer(out, OPTION_VALUE, value);
  kiln_encode_end(out, start);
}

static void write_setting(kiln_encoder *out, int number, const kiln_shape_setting *setting) {
  size_t start = kiln_encode_begin(out, number);
  kiln_encode_integer(out, SETTING_SET, setting->set);
  kiln_encode_string(out, SETTING_NAME, setting->input);
  kiln_encode_integer(out, SETTING_BOUND, setting->bound);
  for (int i = 0; i < setting->rank; i++) kiln_encode_integer(out, SETTING_SIZES, setting->dims[i]);
  kiln_encode_end(out, start);
}

static void write_rule(kiln_encoder *out, const kiln_layer_rule *rule) {
  size_t start = kiln_encode_begin(out, RECIPE_RULE);
  kiln_encode_integer(out, RULE_SETTING, rule->setting);
  kiln_encode_string(out, RULE_PATTERN, rule->pattern);
  for (int i = 0; i < rule->count; i++) kiln_encode_integer(out, RULE_TYPES, rule->dtypes[i]);
  if (rule->evidence) kiln_encode_string(out, RULE_EVIDENCE, rule->evidence);
  kiln_encode_end(out, start);
}

kiln_bytes kiln_recipe_encode(kiln_arena *arena, const kiln_recipe *recipe, kiln_target target) {
  kiln_encoder out = {.arena = arena};
  write_option(&out, KILN_OPTION_TARGET, target);
  write_option(&out, KILN_OPTION_PRECISION, recipe->precision);
  write_option(&out, KILN_OPTION_TF32, recipe->tf32);
  write_option(&out, KILN_OPTION_WORKSPACE_BYTES, recipe->workspace_bytes);
  write_option(&out, KILN_OPTION_REFERENCE, recipe->reference);
  write_option(&out, KILN_OPTION_STRONGLY_TYPED, recipe->strongly_typed);
  if (recipe->dla) {
    write_option(&out, KILN_OPTION_DLA, recipe->dla);
    write_option(&out, KILN_OPTION_DLA_CORE, recipe->dla_core);
    write_option(&out, KILN_OPTION_GPU_FALLBACK, recipe->gpu_fallback);
    write_option(&out, KILN_OPTION_DLA_STANDALONE, recipe->dla_standalone);
  }
  if (recipe->cudnn) write_option(&out, KILN_OPTION_CUDNN, 1);
  if (recipe->quantization) write_option(&out, KILN_OPTION_QUANTIZATION, recipe->quantization);
  if (recipe->invents_scales) write_option(&out, KILN_OPTION_INVENT_SCALES, 1);
  if (recipe->quantizes) kiln_calibration_encode(&out, RECIPE_SCALES, recipe->scales);
  KILN_EACH(format, recipe->formats) kiln_format_encode(&out, RECIPE_FORMAT, format);
  KILN_EACH(rule, recipe->rules) write_rule(&out, rule);
  KILN_EACH(shape, recipe->shapes) write_setting(&out, RECIPE_SHAPE, shape);
  KILN_EACH(axis, recipe->axes)
    write_setting(&out, RECIPE_AXIS, &(kiln_shape_setting){axis->profile, axis->axis, .rank = 3, .dims = axis->bounds});
  KILN_EACH(example, recipe->examples) write_setting(&out, RECIPE_EXAMPLE, example);
  kiln_encode_integer(&out, RECIPE_STRATEGY, recipe->strategy);
  return (kiln_bytes){out.data, out.size};
}

kiln_bytes kiln_kernels_encode(kiln_arena *arena, const kiln_engine_file *contents) {
  kiln_encoder out = {.arena = arena};
  kiln_encode_string(&out, CACHE_DEVICE, contents->device ? contents->device : "");
  KILN_EACH(choice, contents->choices) {
    size_t start = kiln_encode_begin(&out, CACHE_CHOICE);
    kiln_encode_integer(&out, CHOICE_PROBLEM, (int64_t)choice->problem);
    kiln_encode_string(&out, CHOICE_TACTIC, choice->tactic);
    kiln_encode_bytes(&out, CHOICE_CONFIG, (kiln_bytes){&choice->config, sizeof choice->config});
    kiln_encode_end(&out, start);
  }
  KILN_EACH(entry, contents->code) {
    size_t start = kiln_encode_begin(&out, CACHE_CODE);
    kiln_encode_bytes(&out, CODE_KEY, (kiln_bytes){entry->key, sizeof entry->key});
    kiln_encode_bytes(&out, CODE_BYTES, entry->code);
    kiln_encode_end(&out, start);
  }
  return (kiln_bytes){out.data, out.size};
}

void kiln_engine_file_write(kiln_arena *scratch, const kiln_engine_file *contents, const char *path) {
  kiln_arena *arena = kiln_arena_create(scratch);
  kiln_table narrowed = {.arena = arena};
  KILN_EACH(item, contents->narrowed)
    *kiln_table_slot(&narrowed, &item->weight, sizeof(const kiln_weight *)) = &item->dtype;
  kiln_onnx_external weights = {.location = "weights", .narrowed = &narrowed};
  kiln_bytes parts[SECTION_COUNT] = {[SECTION_MODEL] = kiln_onnx_write(arena, contents->model, &weights),
                                     [SECTION_RECIPE] = kiln_recipe_encode(arena, &contents->recipe, contents->target),
                                     [SECTION_CACHE] = kiln_kernels_encode(arena, contents)};
  kiln_section_entry entries[SECTION_COUNT];
  for (int i = 0; i < SECTION_COUNT; i++) {
    entries[i] = known_sections[i];
    entries[i].size = i == SECTION_WEIGHTS ? weights.size : parts[i].size;
  }

  kiln_section_writer *writer = kiln_sections_create(arena, path, entries, SECTION_COUNT);
  for (int i = 0; i < SECTION_COUNT; i++) {
    if (i == SECTION_WEIGHTS) kiln_onnx_write_external(arena, &weights, kiln_sections_append, writer);
    else kiln_sections_append(writer, parts[i].data, parts[i].size);
    kiln_sections_next(writer);
  }
  kiln_sections_commit(writer);
  kiln_arena_destroy(arena);
}

/* ---- Reading. A checksum proves no good will, so everything is checked again. */

static _Noreturn void invalid(const char *what) {
  kiln_raise(KILN_INVALID_MODEL, "the engine file is damaged: %s; build it again", what);
}

static kiln_field required_field(kiln_message message, int number) {
  kiln_field field;
  if (!kiln_message_find(message, number, &field)) invalid("a record is incomplete");
  return field;
}

static int64_t read_integer(kiln_message message, int number) {
  kiln_field field = required_field(message, number);
  return kiln_field_integer(&field);
}

static int narrow_to_int(int64_t value) {
  if (value < 0 || value > INT_MAX) invalid("a number is out of range");
  return (int)value;
}

static void read_exactly(kiln_message message, int number, void *to, size_t size) {
  kiln_field field = required_field(message, number);
  kiln_bytes bytes = kiln_field_bytes(&field);
  if (bytes.size != size) invalid("a record has the wrong size");
  memcpy(to, bytes.data, size);
}

static kiln_status read_setting(kiln_options *options, const kiln_field *field) {
  kiln_message message = kiln_field_message(field);
  int set = narrow_to_int(read_integer(message, SETTING_SET));
  const char *name = kiln_message_string(options->arena, message, SETTING_NAME);
  KILN_LIST(int64_t) sizes = {0};
  kiln_numbers numbers = {message, SETTING_SIZES, KILN_WIRE_VARINT};
  for (uint64_t bits; kiln_numbers_next(&numbers, &bits);) KILN_PUSH(options->arena, sizes, (int64_t)bits);

  if (field->number == RECIPE_EXAMPLE) return kiln_options_set_example(options, set, name, sizes.count, sizes.at);
  if (field->number == RECIPE_SHAPE) {
    kiln_bound bound = (kiln_bound)narrow_to_int(read_integer(message, SETTING_BOUND));
    return kiln_options_set_shape(options, set, name, bound, sizes.count, sizes.at);
  }
  if (sizes.count != 3) invalid("the range of an axis is incomplete");
  return kiln_options_set_axis(options, set, name, sizes.at[0], sizes.at[1], sizes.at[2]);
}

static kiln_status read_rule(kiln_options *options, kiln_message message) {
  kiln_arena *arena = options->arena;
  KILN_LIST(kiln_dtype) dtypes = {0};
  kiln_numbers numbers = {message, RULE_TYPES, KILN_WIRE_VARINT};
  for (uint64_t bits; kiln_numbers_next(&numbers, &bits);)
    KILN_PUSH(arena, dtypes, (kiln_dtype)narrow_to_int((int64_t)bits));
  kiln_layer_setting setting = (kiln_layer_setting)narrow_to_int(read_integer(message, RULE_SETTING));
  const char *evidence = kiln_message_string(arena, message, RULE_EVIDENCE);
  kiln_status status = kiln_options_add_layer_rule(options, setting, kiln_message_string(arena, message, RULE_PATTERN),
                                                   dtypes.count, dtypes.at);
  if (!status && *evidence) options->recipe.rules.at[options->recipe.rules.count - 1].evidence = evidence;
  return status;
}

/* The recipe is replayed through the public setters, which validate it. */
static kiln_status read_recipe_field(kiln_options *options, const kiln_field *field) {
  switch (field->number) {
  case RECIPE_OPTION: {
    kiln_message option = kiln_field_message(field);
    return kiln_options_set(options, (kiln_option)narrow_to_int(read_integer(option, OPTION_NUMBER)),
                            read_integer(option, OPTION_VALUE));
  }
  case RECIPE_SHAPE:
  case RECIPE_AXIS:
  case RECIPE_EXAMPLE: return read_setting(options, field);
  case RECIPE_RULE: return read_rule(options, kiln_field_message(field));
  case RECIPE_FORMAT: kiln_format_decode(options, kiln_field_message(field)); return KILN_OK;
  case RECIPE_SCALES:
    options->recipe.scales = kiln_calibration_decode(options->arena, kiln_field_message(field));
    options->recipe.quantizes = true;
    return KILN_OK;
  case RECIPE_STRATEGY:
    return kiln_options_set_strategy(options, (kiln_strategy)narrow_to_int(kiln_field_integer(field)));
  default: return KILN_OK;
  }
}

static void read_recipe(kiln_arena *arena, kiln_message message, kiln_engine_file *contents) {
  kiln_options *options = kiln_options_copy(arena, NULL);
  for (kiln_field field; kiln_message_next(&message, &field);) {
    kiln_status status = read_recipe_field(options, &field);
    if (!status) continue;
    if (kiln_status_code(status) != KILN_INVALID_ARGUMENT) kiln_raise_status(status);
    kiln_status_destroy(status);
    invalid("it holds an invalid build setting");
  }
  contents->recipe = options->recipe;
  contents->target = options->target;
}

static kiln_choice read_choice(kiln_arena *arena, kiln_message message) {
  kiln_choice choice = {.problem = (uint64_t)read_integer(message, CHOICE_PROBLEM),
                        .tactic = kiln_message_string(arena, message, CHOICE_TACTIC)};
  read_exactly(message, CHOICE_CONFIG, &choice.config, sizeof choice.config);
  return choice;
}

static kiln_code_entry read_code(kiln_arena *arena, kiln_message message) {
  kiln_field field = required_field(message, CODE_BYTES);
  kiln_code_entry entry = {.code = kiln_field_bytes(&field)};
  entry.code.data = kiln_string(arena, entry.code.data, entry.code.size); /* Drivers want it aligned and terminated. */
  read_exactly(message, CODE_KEY, entry.key, sizeof entry.key);
  return entry;
}

void kiln_kernels_decode(kiln_arena *arena, kiln_bytes bytes, kiln_engine_file *contents) {
  kiln_message message = kiln_message_of(bytes);
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number == CACHE_DEVICE) contents->device = kiln_field_string(arena, &field);
    if (field.number == CACHE_CHOICE)
      KILN_PUSH(arena, contents->choices, read_choice(arena, kiln_field_message(&field)));
    if (field.number == CACHE_CODE) KILN_PUSH(arena, contents->code, read_code(arena, kiln_field_message(&field)));
  }
}

/* The index in known_sections, or -1. */
static int recognise(const kiln_section_entry *entry) {
  for (int i = 0; i < SECTION_COUNT; i++)
    if (memcmp(entry->name, known_sections[i].name, sizeof entry->name) == 0)
      return entry->version <= known_sections[i].version ? i : -1;
  return -1;
}

kiln_status kiln_advise_upgrade(kiln_status status, const char *written_by) {
  kiln_code code = kiln_status_code(status);
  bool is_later = written_by && strverscmp(written_by, KILN_VERSION) > 0;
  if (!is_later || (code != KILN_UNSUPPORTED && code != KILN_INVALID_MODEL)) return status;
  kiln_status advice = kiln_fail(KILN_UNSUPPORTED,
                                 "the engine file was written by TensorKiln %s, and holds something that %s cannot "
                                 "take; upgrade to %s or later. This release says: %s",
                                 written_by, KILN_VERSION, written_by, kiln_status_message(status));
  kiln_status_destroy(status);
  return advice;
}

static void read_stable_part(kiln_arena *arena, const kiln_bytes *parts, kiln_engine_file *contents) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) kiln_raise_status(kiln_advise_upgrade(kiln_caught(), contents->written_by));
  read_recipe(arena, kiln_message_of(parts[SECTION_RECIPE]), contents);
  contents->model =
      kiln_onnx_read(arena, parts[SECTION_MODEL], &(kiln_onnx_storage){.embedded = parts[SECTION_WEIGHTS]});
  kiln_formats_check_stored(arena, contents->model, &contents->recipe);
  kiln_trap_end(&trap);
}

kiln_engine_file kiln_engine_file_read(kiln_arena *arena, kiln_bytes file) {
  kiln_sections sections = kiln_sections_read(arena, file);
  kiln_bytes parts[SECTION_COUNT] = {0};
  KILN_EACH(section, sections) {
    int known = recognise(&section->entry);
    if (known >= 0) parts[known] = section->bytes;
    else if (section->entry.required) kiln_sections_refuse_newer(&sections);
  }
  for (int i = 0; i < SECTION_COUNT; i++)
    if (known_sections[i].required && !parts[i].data) invalid("a section is missing");

  kiln_engine_file contents = {.device = "", .written_by = sections.written_by};
  read_stable_part(arena, parts, &contents);
  if (strcmp(sections.written_by, KILN_VERSION) == 0) kiln_kernels_decode(arena, parts[SECTION_CACHE], &contents);
  return contents;
}
