/* The graph API: what only C can get wrong. tests/test_network.py has the rest. */
#include "kiln_network.h"
#include "support.h"

#define NAMES(...) \
  (int)(sizeof(const char *[]){__VA_ARGS__} / sizeof(char *)), (const char *[]) { __VA_ARGS__ }

/* y = LeakyRelu(x + w), with the nodes out of order. */
static kiln_network *small_network(void) {
  kiln_network *network;
  assert_ok(kiln_network_create(21, &network));
  assert_ok(
      kiln_network_set_input(network, 0, "x", KILN_FLOAT32, 2, (int64_t[]){-1, 2}, (const char *[]){"rows", NULL}));
  assert_ok(kiln_network_set_constant(
      network, "w", &(kiln_tensor){KILN_FLOAT32, KILN_MEMORY_HOST, 1, (int64_t[]){2}, (float[]){1, -10}}));
  kiln_network_attribute alpha = {"alpha", KILN_HOLDS_FLOAT, &(float){0.5F}};
  assert_ok(kiln_network_add_node(network, &(kiln_network_node){"LeakyRelu", NAMES("sum"), NAMES("y"), 1, &alpha}));
  assert_ok(kiln_network_add_node(network, &(kiln_network_node){"Add", NAMES("x", "w"), NAMES("sum")}));
  assert_ok(kiln_network_mark_output(network, "y"));
  return network;
}

static kiln_engine *build(const kiln_network *network) {
  kiln_options *options;
  kiln_engine *engine;
  assert_ok(kiln_options_create(&options));
  assert_ok(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CPU));
  assert_ok(kiln_engine_build_from_network(network, options, &engine));
  kiln_options_destroy(options);
  return engine;
}

/* An empty input makes the engine go back to its model. */
static void expect(kiln_engine *engine, float first, float second) {
  kiln_context *context;
  kiln_tensor y;
  assert_ok(kiln_context_create(engine, &context));
  float x[] = {2, 4};
  for (int64_t rows = 0; rows < 2; rows++) {
    assert_ok(
        kiln_context_set_input(context, 0, &(kiln_tensor){KILN_FLOAT32, KILN_MEMORY_HOST, 2, (int64_t[]){rows, 2}, x}));
    assert_ok(kiln_context_run(context));
  }
  assert_ok(kiln_context_output(context, 0, &y));
  assert_memory_equal(y.data, ((float[]){first, second}), 2 * sizeof(float));
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

TEST(engines_and_copies_outlive_changes_and_the_network) {
  kiln_network *network = small_network(), *copy;
  kiln_engine *before = build(network);
  assert_ok(kiln_network_copy(network, &copy));

  kiln_network_node node;
  assert_ok(kiln_network_get_node(network, 1, &node));
  node.op_type = "Mul";
  assert_ok(kiln_network_set_node(network, 1, &node));
  assert_ok(kiln_network_rename(network, "w", "factor"));
  assert_ok(kiln_network_rename(network, kiln_network_name(network, KILN_NETWORK_OUTPUTS, 0), "z"));
  kiln_engine *after = build(network);
  kiln_network_destroy(network);

  assert_string_equal(kiln_engine_output_name(before, 0), "y");
  assert_string_equal(kiln_engine_output_name(after, 0), "z");
  expect(before, 3, -3);
  expect(after, 2, -20);
  expect(build(copy), 3, -3);
  kiln_network_destroy(copy);
}

TEST(types_are_found) {
  kiln_network *network = small_network();
  kiln_tensor type;
  const char *const *axes;
  assert_ok(kiln_network_check(network));
  assert_ok(kiln_network_tensor(network, "sum", &type));
  assert_int_equal(type.dtype, KILN_FLOAT32);
  assert_memory_equal(type.shape, ((int64_t[]){-1, 2}), 2 * sizeof(int64_t));
  assert_ok(kiln_network_input(network, 0, &type, &axes));
  assert_string_equal(axes[0], "rows");
  assert_string_equal(axes[1], "");
  assert_string_equal(kiln_network_name(network, KILN_NETWORK_NODES, 1), "sum");
  assert_null(kiln_network_name(network, KILN_NETWORK_NODES, 2));
  assert_int_equal(kiln_network_count(network, (kiln_network_list)4), 0);
  kiln_network_destroy(network);
}

TEST(bad_arguments_are_refused_and_change_nothing) {
  kiln_network *network = small_network(), *other;
  kiln_tensor type;
  assert_failure(kiln_network_create(6, &other), "use 7 to");
  assert_null(other);
  assert_failure(kiln_network_read_from_memory("junk", 4, NULL, &other), "");
  assert_failure(kiln_network_add_node(network, NULL), "was given NULL");
  assert_failure(kiln_network_add_node(network, &(kiln_network_node){0}), "names no operator");
  assert_failure(kiln_network_add_node(network, &(kiln_network_node){"Relu", 1}), "1 inputs at NULL");
  assert_failure(kiln_network_set_node(network, 3, &(kiln_network_node){"Relu"}), "there is no node 3");
  assert_failure(kiln_network_remove_node(network, -1), "there is no node -1");
  const struct {
    kiln_network_attribute attribute;
    const char *words;
  } cases[] = {{{"a"}, "holds nothing"},
               {{"a", KILN_HOLDS_INT}, "at NULL"},
               {{"a", KILN_HOLDS_INTS, &type, -1}, "-1 values"},
               {{"a", (kiln_holds)9, &type}, "holds kind 9"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    assert_failure(
        kiln_network_set_node(network, 0, &(kiln_network_node){"Relu", NAMES("x"), NAMES("y"), 1, &cases[i].attribute}),
        cases[i].words);
  assert_failure(kiln_network_set_input(network, 0, "x", (kiln_dtype)8, 0, NULL, NULL), "type 8");
  assert_failure(kiln_network_set_input(network, 0, "x", KILN_FLOAT32, 1, NULL, NULL), "rank 1");
  assert_failure(kiln_network_set_constant(network, "w", &(kiln_tensor){KILN_FLOAT32}), "has no data");
  assert_failure(kiln_network_set_constant(network, "w",
                                           &(kiln_tensor){KILN_FLOAT32, .rank = 2, (int64_t[]){INT64_MAX, 9}, &type}),
                 "constant 'w'");
  expect(build(network), 3, -3);
  kiln_network_destroy(network);
  kiln_network_destroy(NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(engines_and_copies_outlive_changes_and_the_network),
                                     cmocka_unit_test(types_are_found),
                                     cmocka_unit_test(bad_arguments_are_refused_and_change_nothing)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
