/* The ONNX reader and writer. The tests of damaged files mean most under AddressSanitizer. */
#include <sys/stat.h>
#include <unistd.h>

#include "sample_model.h"

static void assert_is_sample(const kiln_model *model) {
  const kiln_source_graph *graph = &model->graph;
  assert_int_equal(graph->inputs.count, 1);
  assert_string_equal(graph->inputs.at[0].dim_names[0], "batch");
  assert_int_equal(graph->inputs.at[0].dims[0], -1);
  assert_int_equal(graph->inputs.at[0].dims[1], SAMPLE_WEIGHT_COUNT);
  assert_string_equal(graph->nodes.at[0].op_type, "Add");
  assert_string_equal(graph->nodes.at[1].label, "y");
  assert_string_equal(graph->nodes.at[1].attributes.at[0].graph->nodes.at[0].op_type, "Neg");
  assert_memory_equal(graph->nodes.at[1].attributes.at[1].ints.at, ((int64_t[]){-1, INT64_MAX}), 16);
  assert_memory_equal((const char *)graph->weights.at[0].data + 4 * sizeof(float), &(float){sample_weight(4)}, 4);
  assert_memory_equal(graph->weights.at[1].data, "\1\2\3", 3);
  assert_memory_equal(graph->weights.at[2].data, "\1", 1);
  assert_memory_equal(graph->weights.at[3].data, "\0\7\0\11", 4);
  assert_string_equal(model->functions.at[0].body.nodes.at[0].attributes.at[0].reference, "slope");
}

TEST(a_model_is_read_with_its_weights_in_place) {
  kiln_bytes file = sample_file(arena);
  const kiln_model *model = kiln_onnx_read(arena, file, NULL);
  assert_is_sample(model);
  assert_in_range((const char *)model->graph.weights.at[0].data - (const char *)file.data, 0, file.size);
}

TEST(writing_loses_nothing) {
  kiln_bytes first = kiln_onnx_write(arena, kiln_onnx_read(arena, sample_file(arena), NULL), NULL);
  const kiln_model *again = kiln_onnx_read(arena, first, NULL);
  assert_is_sample(again);
  kiln_bytes second = kiln_onnx_write(arena, again, NULL);
  assert_int_equal(first.size, second.size);
  assert_memory_equal(first.data, second.data, first.size);
}

/* Writing a model reads every byte that it points to. */
static kiln_status read_and_write(kiln_arena *arena, kiln_bytes file) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  kiln_onnx_write(arena, kiln_onnx_read(arena, file, NULL), NULL);
  return kiln_trap_end(&trap);
}

TEST(every_truncation_is_refused) {
  kiln_bytes file = sample_file(arena);
  for (size_t size = 1; size < file.size; size++) {
    kiln_arena *scratch = kiln_arena_create(arena);
    kiln_bytes cut = {guarded_copy(scratch, (kiln_bytes){file.data, size}), size};
    assert_failure(read_and_write(scratch, cut), "truncated");
    kiln_arena_destroy(scratch);
  }
}

TEST(a_changed_byte_is_read_or_refused) {
  static const uint8_t masks[] = {1, 2, 4, 8, 16, 32, 64, 128, 255};
  kiln_bytes file = sample_file(arena);
  uint8_t *changed = guarded_copy(arena, file);
  size_t refused = 0;
  for (size_t at = 0; at < file.size; at++)
    for (int i = 0; i < KILN_COUNT(masks); i++) {
      kiln_arena *scratch = kiln_arena_create(arena);
      changed[at] ^= masks[i];
      kiln_status status = read_and_write(scratch, (kiln_bytes){changed, file.size});
      changed[at] ^= masks[i];
      kiln_code code = kiln_status_code(status);
      if (status && code != KILN_INVALID_MODEL && code != KILN_UNSUPPORTED)
        fail_msg("byte %zu: %s", at, kiln_status_message(status));
      refused += status != KILN_OK;
      kiln_status_destroy(status);
      kiln_arena_destroy(scratch);
    }
  assert_true(refused > 1000);
}

TEST(other_files_are_named) {
  static const char *const cases[][2] = {{"", "empty"},
                                         {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
                                         {"\n<!DOCTYPE html><html>", "HTML"},
                                         {"PK\3\4archive/data.pkl", "PyTorch"},
                                         {"\x1f\x8b\x08", "gzip"},
                                         {"{\"error\": 1}", "JSON"}};
  for (int i = 0; i < KILN_COUNT(cases); i++)
    assert_failure(read_and_write(arena, (kiln_bytes){cases[i][0], strlen(cases[i][0])}), cases[i][1]);
}

/* ---- External data */

/* A model whose output is a weight of four bytes in another file. */
static kiln_bytes external_model(kiln_arena *arena, const char *location, const char *offset) {
  const char *entries[][2] = {{"location", location}, {"offset", offset}};
  kiln_encoder out = {.arena = arena};
  encode_opset(&out, MODEL_OPSET);
  size_t graph = kiln_encode_begin(&out, MODEL_GRAPH), weight = kiln_encode_begin(&out, GRAPH_INITIALIZER);
  encode_tensor_head(&out, "w", KILN_UINT8, 4);
  kiln_encode_integer(&out, TENSOR_LOCATION, LOCATION_EXTERNAL);
  for (int i = 0; i < KILN_COUNT(entries); i++) {
    IN_FIELD(&out, TENSOR_EXTERNAL_ENTRY) {
      kiln_encode_string(&out, ENTRY_KEY, entries[i][0]);
      kiln_encode_string(&out, ENTRY_VALUE, entries[i][1]);
    }
  }
  kiln_encode_end(&out, weight);
  encode_port(&out, GRAPH_OUTPUT, "w");
  kiln_encode_end(&out, graph);
  return (kiln_bytes){out.data, out.size};
}

static const void *read_external(kiln_arena *arena, const char *folder, const char *location, const char *offset) {
  kiln_onnx_storage storage = {.folder = folder};
  return kiln_onnx_read(arena, external_model(arena, location, offset), &storage)->graph.weights.at[0].data;
}

TEST(external_data_is_found_beyond_four_gigabytes) {
  const char *folder = temporary_folder(arena);
  FILE *sparse = fopen(kiln_sprintf(arena, "%s/large.data", folder), "wb");
  assert_non_null(sparse);
  assert_int_equal(fseek(sparse, 5000000001, SEEK_SET), 0);
  assert_true(fputs("kiln", sparse) >= 0);
  assert_int_equal(fclose(sparse), 0);
  assert_memory_equal(read_external(arena, folder, "large.data", "5000000001"), "kiln", 4);
  ASSERT_RAISES("too short", read_external(arena, folder, "large.data", "5000000002"));
  ASSERT_RAISES("invalid offset", read_external(arena, folder, "large.data", "-1"));
}

TEST(external_data_stays_in_the_models_folder) {
  const char *parent = temporary_folder(arena), *folder = kiln_sprintf(arena, "%s/model", parent);
  const char *outside = write_file(arena, parent, "outside.data", (kiln_bytes){"kiln", 4});
  assert_int_equal(mkdir(folder, 0700), 0);
  assert_int_equal(symlink(outside, kiln_sprintf(arena, "%s/link.data", folder)), 0);
  ASSERT_RAISES("outside the model's folder", read_external(arena, folder, "../outside.data", "0"));
  ASSERT_RAISES("outside the model's folder", read_external(arena, folder, outside, "0"));
  ASSERT_RAISES("is a link", read_external(arena, folder, "link.data", "0"));
  ASSERT_RAISES("is missing", read_external(arena, folder, "absent.data", "0"));
  ASSERT_RAISES("give the folder", read_external(arena, NULL, "outside.data", "0"));
}

TEST(a_tensor_file_is_read) {
  kiln_encoder out = {.arena = arena};
  encode_tensor_head(&out, "t", KILN_INT16, 2);
  kiln_encode_integer(&out, TENSOR_INT32_DATA, -2);
  kiln_encode_integer(&out, TENSOR_INT32_DATA, 300);
  const char *folder = temporary_folder(arena);
  kiln_tensor *tensor;
  assert_ok(kiln_tensor_read_onnx(write_file(arena, folder, "t.pb", (kiln_bytes){out.data, out.size}), &tensor));
  assert_true(tensor->dtype == KILN_INT16 && tensor->rank == 1 && tensor->shape[0] == 2);
  assert_memory_equal(tensor->data, ((int16_t[]){-2, 300}), 4);
  kiln_free(tensor);

  const char *cut = write_file(arena, folder, "cut.pb", (kiln_bytes){out.data, out.size - 3});
  assert_failure(kiln_tensor_read_onnx(cut, &tensor), "cut.pb: the tensor has 2 bytes of data");
  assert_null(tensor);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_model_is_read_with_its_weights_in_place),
      cmocka_unit_test(writing_loses_nothing),
      cmocka_unit_test(every_truncation_is_refused),
      cmocka_unit_test(a_changed_byte_is_read_or_refused),
      cmocka_unit_test(other_files_are_named),
      cmocka_unit_test(external_data_is_found_beyond_four_gigabytes),
      cmocka_unit_test(external_data_stays_in_the_models_folder),
      cmocka_unit_test(a_tensor_file_is_read),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
