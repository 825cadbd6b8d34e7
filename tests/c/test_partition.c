/* The partitioner and the DLA target, through the public headers. */
#include "kiln_partition.h"
#include "support.h"

TEST(a_hosts_graph_is_split_around_what_it_keeps) {
  const kiln_node_kind kinds[] = {KILN_NODE_SUPPORTED, KILN_NODE_SUPPORTED, KILN_NODE_UNSUPPORTED, KILN_NODE_CONSTANT};
  const kiln_edge edges[] = {{1, 2}, {2, 0}, {1, 0}, {3, 0}, {3, 1}, {0, 4}};
  int regions[4], count;
  assert_ok(kiln_find_regions(4, kinds, 5, edges, 1, regions, &count));
  assert_int_equal(count, 2);
  assert_memory_equal(regions, ((int[]){1, 0, -1, -1}), sizeof regions);
  assert_ok(kiln_find_regions(0, NULL, 0, NULL, 1, NULL, &count));
  assert_int_equal(count, 0);
  assert_failure(kiln_find_regions(4, kinds, 6, edges, 1, regions, NULL), "from node 0 to node 4");
  assert_failure(kiln_find_regions(4, NULL, 5, edges, 1, regions, NULL), "NULL");
}

TEST(each_part_of_a_model_builds_with_the_ports_that_it_lists) {
  kiln_partition *partition;
  assert_ok(kiln_partition_create(EXAMPLE_MODEL, &partition));
  assert_int_equal(kiln_partition_part_count(partition), 1);
  assert_ok(kiln_partition_split(partition, NULL, (const char *[]){"Relu", NULL}, 1));
  assert_failure(kiln_partition_split(partition, NULL, NULL, 0), "1 or more");
  int count = kiln_partition_part_count(partition);
  assert_true(count >= 3);
  kiln_part part;
  for (int i = 0; i < count; i++) {
    assert_ok(kiln_partition_part(partition, i, &part));
    assert_int_equal(part.is_region, i % 2 == 0);
    if (!part.is_region) assert_string_equal(part.reasons[0], "it is denied by 'Relu'");
    void *model;
    size_t bytes;
    kiln_engine *engine;
    assert_ok(kiln_partition_serialize(partition, i, &model, &bytes));
    assert_ok(kiln_engine_build_from_memory(model, bytes, NULL, NULL, &engine));
    assert_string_equal(kiln_engine_input_name(engine, part.input_count - 1), part.inputs[part.input_count - 1]);
    assert_string_equal(kiln_engine_output_name(engine, 0), part.outputs[0]);
    kiln_engine_destroy(engine);
    kiln_free(model);
  }
  assert_failure(kiln_partition_part(partition, count, &part), "there is no part");
  kiln_partition_destroy(partition);
  assert_failure(kiln_partition_create_from_memory("", 0, NULL, &partition), "ONNX");
  assert_null(partition);
}

TEST(a_device_rule_splits_an_engine_for_dla) {
  kiln_options *options;
  kiln_engine *engine;
  char *text;
  assert_ok(kiln_options_create(&options));
  assert_ok(kiln_options_set(options, KILN_OPTION_DLA, KILN_DLA_ORIN));
  assert_ok(kiln_options_set(options, KILN_OPTION_GPU_FALLBACK, 1));
  assert_failure(kiln_options_add_layer_rule(options, KILN_LAYER_ON_GPU, "Relu", 1, &(kiln_dtype){KILN_INT8}), "none");
  assert_ok(kiln_options_add_layer_rule(options, KILN_LAYER_ON_GPU, "Relu", 0, NULL));
  assert_ok(kiln_engine_build(EXAMPLE_MODEL, options, &engine));
  assert_non_null(strstr(kiln_engine_device_name(engine), "software model of Orin's DLA"));
  assert_ok(kiln_engine_describe(engine, KILN_FORMAT_TEXT, &text));
  assert_non_null(strstr(text, "a rule puts it on the GPU"));
  assert_non_null(strstr(text, "DLA 1 "));
  kiln_free(text);
  assert_failure(kiln_engine_export_dla(engine, EXAMPLE_MODEL "/folder", KILN_FORMAT_TEXT, NULL), "cannot create");
  kiln_engine_destroy(engine);
  assert_ok(kiln_options_set(options, KILN_OPTION_DLA_STANDALONE, 1));
  assert_failure(kiln_engine_build(EXAMPLE_MODEL, options, &engine), "no GPU to fall back to");
  kiln_options_destroy(options);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_hosts_graph_is_split_around_what_it_keeps),
                                     cmocka_unit_test(each_part_of_a_model_builds_with_the_ports_that_it_lists),
                                     cmocka_unit_test(a_device_rule_splits_an_engine_for_dla)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
