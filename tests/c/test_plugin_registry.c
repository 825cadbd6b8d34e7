/* Which plugins the registry takes. tests/test_plugins.py runs them. */
#include "ops/plugin.h"
#include "support.h"

static const char *infer(kiln_plugin_node *node) {
  node->outputs[0] = node->inputs[0];
  return NULL;
}

static const char *run(const kiln_plugin_call *call) { return call ? NULL : ""; }

TEST(a_faulty_operator_refuses_its_whole_plugin) {
  static const struct {
    kiln_plugin_operator op;
    const char *words;
  } cases[] = {{{"a", NULL, 1, 1, 1, 0, infer, run}, "operator 1 has no name"},
               {{"a", "B", 1, 1, 1, 0, NULL, run}, "'B' has no shape rule"},
               {{"a", "B", 1, 1, 1, 0, infer}, "no implementation"},
               {{"a", "B", 2, 1, 1, 0, infer, run}, "impossible numbers"},
               {{"a", "B", 1, 33, 1, 0, infer, run}, "impossible numbers"},
               {{"a", "B", 1, 1, -1, 0, infer, run}, "impossible numbers"},
               {{NULL, "Good", 1, 1, 1, 0, infer, run}, "listed twice"},
               {{"", "Relu", 1, 1, 1, 0, infer, run}, "built in"},
               {{NULL, "Relu", 1, 1, 1, 0, infer, run}, "built in"},
               {{"a", "EfficientNMS_TRT", 1, 1, 1, 0, infer, run}, "built in"}};
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    kiln_plugin_operator operators[] = {{"a", "Good", 1, 1, 1, 0, infer, run}, cases[i].op};
    assert_failure(kiln_plugin_register(&(kiln_plugin){KILN_PLUGIN_ABI, 2, operators}), cases[i].words);
    assert_null(kiln_operator_find("a", "Good"));
  }
}

TEST(operators_are_found_by_domain_and_added_once) {
  static const kiln_plugin_operator mine[] = {{"mine", "Relu", 1, 1, 1, 0, infer, run}},
                                    rival[] = {{"mine", "Relu", 1, 1, 1, 0, infer, NULL, run}};
  static const kiln_plugin plugin = {KILN_PLUGIN_ABI, 1, mine};
  assert_failure(kiln_plugin_register(&(kiln_plugin){KILN_PLUGIN_ABI + 1, 1, mine}), "version 2 of the interface");
  assert_failure(kiln_plugin_register(NULL), "no operators");
  assert_failure(kiln_plugin_load(NULL), "no path");
  for (int i = 0; i < 2; i++) assert_ok(kiln_plugin_register(&plugin));
  assert_failure(kiln_plugin_register(&(kiln_plugin){KILN_PLUGIN_ABI, 1, rival}), "already loaded");
  assert_ptr_equal(kiln_plugin_at(kiln_operator_find("mine", "Relu")->variant), mine);
  assert_null(kiln_operator_find("other", "Relu"));
  assert_true(kiln_operator_find("", "Relu")->lower != kiln_lower_plugin_node);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_faulty_operator_refuses_its_whole_plugin),
                                     cmocka_unit_test(operators_are_found_by_domain_and_added_once)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
