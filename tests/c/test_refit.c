/* Who owns what after a refit, which the sanitizers watch, and wrong calls. tests/test_refit.py checks the results. */
#include "engine/engine.h"
#include "support.h"

enum { CLASSES = 10, FEATURES = 512 };

static const char *const names[] = {"5.weight", "5.bias"};
static float zeros[CLASSES * FEATURES];

static kiln_engine *build(void) {
  kiln_options *options;
  kiln_engine *engine;
  assert_ok(kiln_options_create(&options));
  assert_ok(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CPU));
  assert_ok(kiln_engine_build(EXAMPLE_MODEL, options, &engine));
  kiln_options_destroy(options);
  return engine;
}

static kiln_engine *replace(kiln_engine *old, int which, const kiln_tensor *tensor) {
  kiln_engine *engine;
  assert_ok(kiln_engine_refit(old, 1, &names[which], tensor, NULL, &engine));
  kiln_engine_destroy(old);
  return engine;
}

static float first_score(const kiln_engine *engine) {
  kiln_context *context;
  kiln_tensor output, input = {KILN_FLOAT32, KILN_MEMORY_HOST, 4, (int64_t[]){1, 1, 8, 8}, zeros};
  assert_ok(kiln_context_create(engine, &context));
  assert_ok(kiln_context_set_input(context, 0, &input));
  assert_ok(kiln_context_run(context));
  assert_ok(kiln_context_output(context, 0, &output));
  float score = *(const float *)output.data;
  kiln_context_destroy(context);
  return score;
}

TEST(a_line_of_refits_holds_only_the_weights_that_it_uses) {
  kiln_engine *engine =
      replace(build(), 0, &(kiln_tensor){KILN_FLOAT32, KILN_MEMORY_DEVICE, 2, (int64_t[]){CLASSES, FEATURES}, zeros});
  for (int round = 1; round <= 5; round++) {
    kiln_arena *watcher = kiln_arena_create(arena);
    kiln_store *replaced = engine->weights.at[1].store;
    kiln_store_hold(watcher, replaced);
    float bias[CLASSES] = {(float)round};
    engine = replace(engine, 1, &(kiln_tensor){KILN_FLOAT32, KILN_MEMORY_HOST, 1, (int64_t[]){CLASSES}, bias});
    bias[0] = -1;
    assert_true(first_score(engine) == (float)round);
    assert_true(!replaced || replaced->holders == 1);
    assert_int_equal(engine->store->holders, 1);
    kiln_arena_destroy(watcher);
  }
  kiln_engine *restored, *fresh = build();
  assert_ok(kiln_engine_refit_onnx(engine, EXAMPLE_MODEL, NULL, &restored));
  kiln_engine_destroy(engine);
  assert_true(first_score(restored) == first_score(fresh));
  kiln_engine_destroy(restored);
  kiln_engine_destroy(fresh);
}

static int cancel(void *user, const char *phase, int64_t done, int64_t total) {
  (void)user, (void)done, (void)total;
  return strcmp(phase, "Loading weights") == 0;
}

TEST(wrong_calls_make_no_engine) {
  kiln_engine *engine = build(), *made = engine;
  float before = first_score(engine);
  kiln_tensor bias = {KILN_FLOAT32, KILN_MEMORY_HOST, 1, (int64_t[]){CLASSES}, zeros}, type;
  assert_failure(
      kiln_engine_refit(engine, 2, (const char *[]){names[1], names[1]}, (kiln_tensor[]){bias, bias}, NULL, &made),
      "given twice");
  assert_null(made);
  const struct {
    kiln_tensor tensor;
    const char *words;
  } cases[] = {{{KILN_FLOAT32, KILN_MEMORY_HOST, 1, bias.shape}, "no data"},
               {{KILN_FLOAT32, (kiln_memory)7, 1, bias.shape, zeros}, "host or device memory"},
               {{KILN_FLOAT32, KILN_MEMORY_HOST, 1, NULL, zeros}, "no known shape"},
               {{(kiln_dtype)99, KILN_MEMORY_HOST, 1, bias.shape, zeros}, "an unknown type"}};
  for (int i = 0; i < KILN_COUNT(cases); i++)
    assert_failure(kiln_engine_refit(engine, 1, &names[1], &cases[i].tensor, NULL, &made), cases[i].words);
  assert_failure(kiln_engine_refit(engine, 1, (const char *[]){"bias"}, &bias, NULL, &made), "no weight 'bias'");
  assert_failure(kiln_engine_refit(engine, 1, (const char *[]){NULL}, &bias, NULL, &made), "NULL");
  assert_failure(kiln_engine_refit(engine, -1, NULL, NULL, NULL, &made), "-1 weights");
  assert_failure(kiln_engine_refit_onnx(engine, "missing.onnx", NULL, &made), "missing.onnx");
  assert_failure(kiln_engine_weight(engine, kiln_engine_weight_count(engine), &type, NULL), "no weight 8");
  assert_failure(kiln_engine_save_with(engine, "unused.kiln", (kiln_saved_weights)3), "use 0 to 2");

  kiln_options *options = kiln_options_copy(arena, NULL);
  kiln_options_set_progress(options, cancel, NULL);
  assert_failure(kiln_engine_refit(engine, 1, &names[1], &bias, options, &made), "cancelled");
  assert_null(made);
  assert_true(first_score(engine) == before);
  kiln_engine_destroy(engine);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_line_of_refits_holds_only_the_weights_that_it_uses),
                                     cmocka_unit_test(wrong_calls_make_no_engine)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
