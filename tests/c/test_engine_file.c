/* The engine file, apart from any engine. */
#include <dirent.h>

#include "engine/engine_file.h"
#include "engine/sections.h"
#include "formats/format.h"
#include "sample_model.h"

static kiln_engine_file sample_contents(kiln_arena *arena) {
  kiln_options *options = kiln_options_copy(arena, NULL);
  assert_ok(kiln_options_set(options, KILN_OPTION_PRECISION, KILN_PRECISION_FP16));
  assert_ok(kiln_options_set_shape(options, 1, "x", KILN_BOUND_MAX, 2, (int64_t[]){8, -1}));
  assert_ok(kiln_options_set_axis(options, 0, "batch", 1, 2, 3));
  assert_ok(kiln_options_set_example(options, 2, "scalar", 0, NULL));
  assert_ok(kiln_options_set_strategy(options, KILN_STRATEGY_OPTIMAL));
  kiln_engine_file contents = {kiln_onnx_read(arena, sample_file(arena), NULL), options->recipe, KILN_TARGET_CUDA,
                               .device = "a device"};
  KILN_PUSH(arena, contents.choices, (kiln_choice){UINT64_MAX, "tiles", {{1, -2}}});
  KILN_PUSH(arena, contents.code, (kiln_code_entry){{3, 4}, {"code", 4}});
  return contents;
}

static kiln_bytes saved(kiln_arena *arena, const kiln_engine_file *contents) {
  const char *path = kiln_sprintf(arena, "%s/sample.kiln", temporary_folder(arena));
  kiln_engine_file_write(arena, contents, path);
  return kiln_file_map(arena, path);
}

static void assert_same_bytes(kiln_bytes a, kiln_bytes b) {
  assert_int_equal(a.size, b.size);
  assert_memory_equal(a.data, b.data, a.size);
}

TEST(contents_come_back_and_give_the_same_file) {
  kiln_engine_file contents = sample_contents(arena);
  kiln_bytes file = saved(arena, &contents);
  kiln_engine_file back = kiln_engine_file_read(arena, file);
  assert_int_equal(back.target, KILN_TARGET_CUDA);
  assert_int_equal(back.recipe.precision, KILN_PRECISION_FP16);
  assert_int_equal(back.recipe.workspace_bytes, -1);
  assert_int_equal(back.recipe.shapes.at[0].dims[1], -1);
  assert_int_equal(back.recipe.axes.at[0].bounds[KILN_BOUND_MAX], 3);
  assert_int_equal(back.recipe.examples.at[0].set, 2);
  assert_int_equal(back.choices.at[0].config.at[1], -2);
  assert_string_equal(back.code.at[0].code.data, "code");

  const char *weight = back.model->graph.weights.at[0].data;
  assert_in_range(weight - (const char *)file.data, 0, file.size);
  assert_int_equal((uintptr_t)weight % 64, 0);
  assert_memory_equal(weight, contents.model->graph.weights.at[0].data, SAMPLE_WEIGHT_COUNT * sizeof(float));
  assert_same_bytes(file, saved(arena, &back));
}

TEST(a_narrowed_weight_is_stored_in_16_bits) {
  kiln_engine_file contents = sample_contents(arena);
  KILN_PUSH(arena, contents.narrowed, (kiln_narrowed_weight){&contents.model->graph.weights.at[0], KILN_FLOAT16});
  kiln_bytes file = saved(arena, &contents);
  kiln_engine_file back = kiln_engine_file_read(arena, file);
  const kiln_weight *weight = &back.model->graph.weights.at[0];
  assert_true(weight->dtype == KILN_FLOAT32 && weight->data_dtype == KILN_FLOAT16);
  assert_memory_equal(weight->data, ((uint16_t[]){0, 0x3555, 0x3955, 0x3c00}), 8);
  assert_same_bytes(file, saved(arena, &back));
}

static kiln_status try_reading(kiln_arena *arena, kiln_bytes file) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  kiln_engine_file_read(arena, file);
  return kiln_trap_end(&trap);
}

TEST(every_truncation_and_changed_byte_is_refused) {
  kiln_engine_file contents = sample_contents(arena);
  kiln_bytes file = saved(arena, &contents);
  uint8_t *changed = guarded_copy(arena, file);
  for (size_t at = 0; at < file.size; at++) {
    kiln_arena *scratch = kiln_arena_create(arena);
    kiln_bytes cut = {guarded_copy(scratch, (kiln_bytes){file.data, at}), at};
    assert_failure(try_reading(scratch, cut), at < 2 ? "not a TensorKiln engine" : "truncated");
    changed[at] ^= 1U << at % 8;
    assert_failure(try_reading(scratch, (kiln_bytes){changed, file.size}), "damaged");
    changed[at] ^= 1U << at % 8;
    kiln_arena_destroy(scratch);
  }
}

/* The sample's sections and an empty one more, as a later release might write them. */
static kiln_bytes with_section(kiln_arena *arena, kiln_section_entry added) {
  kiln_engine_file contents = sample_contents(arena);
  kiln_sections sections = kiln_sections_read(arena, saved(arena, &contents));
  kiln_section_entry *entries = KILN_NEW(arena, kiln_section_entry, sections.count + 1);
  for (int i = 0; i < sections.count; i++) {
    entries[i] = sections.at[i].entry;
    entries[i].checksum = 0;
  }
  entries[sections.count] = added;
  const char *path = kiln_sprintf(arena, "%s/later.kiln", temporary_folder(arena));
  kiln_section_writer *writer = kiln_sections_create(arena, path, entries, sections.count + 1);
  KILN_EACH(section, sections) {
    kiln_sections_append(writer, section->bytes.data, section->bytes.size);
    kiln_sections_next(writer);
  }
  kiln_sections_next(writer);
  kiln_sections_commit(writer);
  return kiln_file_map(arena, path);
}

TEST(an_unknown_section_is_skipped_unless_required) {
  assert_ok(try_reading(arena, with_section(arena, (kiln_section_entry){"notes", .version = 1})));
  assert_failure(try_reading(arena, with_section(arena, (kiln_section_entry){"pins", 1, .required = 1})), "upgrade");
  assert_failure(try_reading(arena, with_section(arena, (kiln_section_entry){"model", 2, .required = 1})), "upgrade");
}

static kiln_bytes with_recipe(kiln_arena *arena, kiln_bytes recipe) {
  enum { RECIPE = 2 };
  kiln_engine_file contents = sample_contents(arena);
  kiln_sections sections = kiln_sections_read(arena, saved(arena, &contents));
  sections.at[RECIPE].bytes = recipe;
  kiln_section_entry *entries = KILN_NEW(arena, kiln_section_entry, sections.count);
  for (int i = 0; i < sections.count; i++) {
    entries[i] = sections.at[i].entry;
    entries[i].size = sections.at[i].bytes.size;
    entries[i].checksum = 0;
  }
  const char *path = kiln_sprintf(arena, "%s/forged.kiln", temporary_folder(arena));
  kiln_section_writer *writer = kiln_sections_create(arena, path, entries, sections.count);
  KILN_EACH(section, sections) {
    kiln_sections_append(writer, section->bytes.data, section->bytes.size);
    kiln_sections_next(writer);
  }
  kiln_sections_commit(writer);
  return kiln_file_map(arena, path);
}

/* It has no type, and its evidence is a number. A sanitized build sees if either failure leaks. */
TEST(a_rule_with_two_faults_is_refused) {
  static const char rule[] = "\x32\x07\x08\x00\x12\x01*\x20\x01";
  assert_failure(try_reading(arena, with_recipe(arena, (kiln_bytes){rule, sizeof rule - 1})), "damaged");
}

/* Loads the file with another header, at the offsets of docs/engine-format.md. */
static kiln_status load_from_release(kiln_arena *arena, kiln_bytes file, const char *release, uint32_t format) {
  enum { FORMAT = 8, COUNT = 12, WRITTEN_BY = 16, NEEDS = 32, RELEASE_BYTES = 16, CHECKSUM = 56 };
  char *bytes = kiln_duplicate(arena, file.data, file.size), *end = bytes + file.size - sizeof(uint64_t);
  memcpy(bytes + FORMAT, &format, sizeof format);
  strncpy(bytes + WRITTEN_BY, release, RELEASE_BYTES);
  if (format > 1) strncpy(bytes + NEEDS, "98.0.0", RELEASE_BYTES);
  uint64_t checksum = kiln_hash(bytes, CHECKSUM, 0);
  memcpy(bytes + CHECKSUM, &checksum, sizeof checksum);
  size_t table_bytes = (size_t)bytes[COUNT] * sizeof(kiln_section_entry);
  checksum = kiln_hash(end - table_bytes, table_bytes, checksum);
  memcpy(end, &checksum, sizeof checksum);
  kiln_engine *engine;
  kiln_status status = kiln_engine_load_from_memory(bytes, file.size, NULL, &engine);
  kiln_engine_destroy(engine);
  return status;
}

/* y = OPERATOR(x), with a precision that need not be one of this release's. */
static kiln_engine_file one_node_contents(kiln_arena *arena, const char *op_type, int precision) {
  kiln_encoder encoder = {.arena = arena}, *out = &encoder;
  kiln_encode_integer(out, MODEL_IR_VERSION, 8);
  encode_opset(out, MODEL_OPSET);
  size_t graph = kiln_encode_begin(out, MODEL_GRAPH);
  IN_FIELD(out, GRAPH_NODE) encode_node_head(out, op_type, "x", "y");
  encode_port(out, GRAPH_INPUT, "x");
  encode_port(out, GRAPH_OUTPUT, "y");
  kiln_encode_end(out, graph);
  kiln_engine_file contents = {kiln_onnx_read(arena, (kiln_bytes){out->data, out->size}, NULL),
                               kiln_options_copy(arena, NULL)->recipe, KILN_TARGET_CPU};
  contents.recipe.precision = precision;
  return contents;
}

static kiln_bytes one_node(kiln_arena *arena, const char *op_type, int precision) {
  kiln_engine_file contents = one_node_contents(arena, op_type, precision);
  return saved(arena, &contents);
}

TEST(a_stored_format_must_be_that_of_one_port) {
  kiln_engine_file contents = one_node_contents(arena, "Relu", 0);
  kiln_port port = contents.model->graph.inputs.at[0];
  const kiln_port_format right[] = {{KILN_SIDE_INPUT, "x", KILN_FLOAT16, .model = port, .inner = "x_inner"},
                                    {KILN_SIDE_OUTPUT, "y", KILN_FLOAT16, .model = port, .inner = "y_inner"}};
  for (int i = 0; i < 2; i++) kiln_recipe_add_format(arena, &contents.recipe, &right[i]);
  contents.model = kiln_formats_wrap(arena, contents.model, &contents.recipe);
  assert_ok(try_reading(arena, saved(arena, &contents)));

  for (int i = 0; i < 2; i++) {
    kiln_port_format wrong[9];
    for (size_t n = 0; n < KILN_COUNT(wrong); n++) wrong[n] = right[i];
    wrong[0].name = "";
    wrong[1].side = right[!i].side;
    wrong[2].dtype = KILN_BFLOAT16;
    wrong[3].model.dims[0] = 3;
    wrong[4].model.rank = 0;
    wrong[5].inner = "nowhere";
    wrong[6].inner = right[!i].inner;
    wrong[7].inner = "y";
    wrong[8] = right[!i];
    for (size_t n = 0; n < KILN_COUNT(wrong); n++) {
      contents.recipe.formats.at[i] = wrong[n];
      assert_failure(try_reading(arena, saved(arena, &contents)), "does not fit its model");
    }
    contents.recipe.formats.at[i] = right[i];
  }
}

/* The format and the declared port agree on four axes, but the node gives two. */
TEST(a_stored_format_must_fit_the_computed_tensor_on_dla) {
  kiln_engine_file contents = one_node_contents(arena, "Relu", KILN_PRECISION_FP16);
  contents.model->graph.inputs.at[0].dims[0] = 1;
  contents.recipe.dla = KILN_DLA_ORIN;
  contents.recipe.gpu_fallback = true;
  kiln_port port = {"y", KILN_PORT_TENSOR, KILN_FLOAT32, 4, .dims = {1, 2, 3, 4}, .dim_names = {"", "", "", ""}};
  kiln_port_format format = {KILN_SIDE_OUTPUT, "y", KILN_FLOAT16, KILN_IO_CHW16, .model = port, .inner = "y_inner"};
  kiln_recipe_add_format(arena, &contents.recipe, &format);
  contents.model = kiln_formats_wrap(arena, contents.model, &contents.recipe);
  kiln_bytes file = saved(arena, &contents);
  kiln_engine *engine;
  assert_failure(kiln_engine_load_from_memory(file.data, file.size, NULL, &engine), "does not fit the tensor");
}

TEST(a_file_from_a_later_release_loads_or_names_the_release_that_it_needs) {
  kiln_bytes plain = one_node(arena, "Relu", 0);
  assert_ok(load_from_release(arena, plain, "99.10.0", 1));
  assert_failure(load_from_release(arena, plain, "99.10.0", 2), "by TensorKiln 99.10.0 and needs release 98.0.0");
  kiln_bytes novel[] = {one_node(arena, "Foresee", 0), one_node(arena, "Relu", 77)};
  for (int i = 0; i < KILN_COUNT(novel); i++) {
    assert_failure(load_from_release(arena, novel[i], "99.10.0", 1), "upgrade to 99.10.0 or later");
    kiln_status status = load_from_release(arena, novel[i], "0.0.9", 1);
    assert_null(strstr(kiln_status_message(status), "upgrade to"));
    assert_failure(status, i ? "invalid build setting" : "Foresee");
  }
}

TEST(checksums_never_change) {
  assert_int_equal(kiln_hash("Engine files of every release depend on this number.", 52, 7),
                   UINT64_C(0x6842e3a5fb223cd6));
}

TEST(an_abandoned_file_leaves_the_old_one) {
  const char *folder = temporary_folder(arena), *path = write_file(arena, folder, "kept", (kiln_bytes){"old", 3});
  kiln_arena *attempt = kiln_arena_create(arena);
  kiln_writer_write(kiln_writer_create(attempt, path), "new!", 4);
  kiln_arena_destroy(attempt);
  assert_same_bytes(kiln_file_map(arena, path), (kiln_bytes){"old", 3});

  DIR *listing = opendir(folder);
  assert_non_null(listing);
  int count = 0;
  while (readdir(listing)) count++;
  closedir(listing);
  assert_int_equal(count, 3); /* with "." and ".." */
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(contents_come_back_and_give_the_same_file),
      cmocka_unit_test(a_narrowed_weight_is_stored_in_16_bits),
      cmocka_unit_test(every_truncation_and_changed_byte_is_refused),
      cmocka_unit_test(an_unknown_section_is_skipped_unless_required),
      cmocka_unit_test(a_rule_with_two_faults_is_refused),
      cmocka_unit_test(a_stored_format_must_be_that_of_one_port),
      cmocka_unit_test(a_stored_format_must_fit_the_computed_tensor_on_dla),
      cmocka_unit_test(a_file_from_a_later_release_loads_or_names_the_release_that_it_needs),
      cmocka_unit_test(checksums_never_change),
      cmocka_unit_test(an_abandoned_file_leaves_the_old_one),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
