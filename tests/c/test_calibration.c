/* Calibration and IO formats through kiln.h, on the example model. */
#include <math.h>

#include "support.h"

enum { BATCH = 16, PIXELS = 64, CLASSES = 10 };

static float images[BATCH][PIXELS];
static const kiln_tensor batch = {KILN_FLOAT32, KILN_MEMORY_HOST, 4, (const int64_t[]){BATCH, 1, 8, 8}, images};

static kiln_options *cpu_options(void) {
  kiln_options *options;
  assert_ok(kiln_options_create(&options));
  assert_ok(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CPU));
  return options;
}

/* Packs, runs and unpacks, whatever the engine's formats are. */
static void run(kiln_arena *arena, const kiln_engine *engine, void *out_scores) {
  int64_t input_shape[KILN_MOST_AXES], output_shape[KILN_MOST_AXES];
  kiln_tensor input = {0}, output, scores = {.data = out_scores};
  assert_ok(kiln_engine_pack(engine, KILN_SIDE_INPUT, 0, &batch, &input, input_shape));
  size_t count = 1;
  for (int i = 0; i < input.rank; i++) count *= (size_t)input.shape[i];
  input.data = kiln_allocate(arena, count, kiln_dtype_bytes(input.dtype));
  assert_ok(kiln_engine_pack(engine, KILN_SIDE_INPUT, 0, &batch, &input, input_shape));

  kiln_context *context;
  assert_ok(kiln_context_create(engine, &context));
  assert_ok(kiln_context_set_input(context, 0, &input));
  assert_ok(kiln_context_run(context));
  assert_ok(kiln_context_output(context, 0, &output));
  assert_ok(kiln_engine_unpack(engine, KILN_SIDE_OUTPUT, 0, &output, &scores, output_shape));
  assert_true(scores.dtype == KILN_FLOAT32 && scores.shape[0] == BATCH && scores.shape[1] == CLASSES);
  kiln_context_destroy(context);
}

TEST(an_engine_outlives_what_calibrated_it) {
  for (int i = 0; i < BATCH * PIXELS; i++) images[i / PIXELS][i % PIXELS] = (float)(i * i % 17) / 16;
  kiln_options *options = cpu_options();
  kiln_engine *plain, *quantized;
  kiln_calibrator *calibrator;
  kiln_calibration *calibration;
  assert_ok(kiln_options_set_io_format(options, KILN_SIDE_OUTPUT, NULL, KILN_FLOAT16, KILN_IO_DLA_LINEAR));
  assert_ok(kiln_engine_build(EXAMPLE_MODEL, options, &plain));
  assert_ok(kiln_calibrator_create(plain, NULL, &calibrator));
  assert_ok(kiln_calibration_create(&calibration));
  assert_ok(kiln_calibrator_add(calibrator, &batch));
  assert_ok(kiln_calibrator_scales(calibrator, KILN_CALIBRATE_MIN_MAX, 0, calibration));
  kiln_calibrator_destroy(calibrator);

  assert_ok(kiln_options_set(options, KILN_OPTION_QUANTIZATION, KILN_INT8));
  assert_ok(kiln_options_set_io_format(options, KILN_SIDE_INPUT, "im*", KILN_INT8, KILN_IO_CHW32));
  assert_failure(kiln_engine_build(EXAMPLE_MODEL, options, &quantized), "need a scale");
  assert_ok(kiln_options_set_calibration(options, calibration));
  kiln_calibration_destroy(calibration);
  assert_ok(kiln_engine_build(EXAMPLE_MODEL, options, &quantized));
  kiln_options_destroy(options);

  kiln_io_layout layout;
  float scale, want[BATCH * CLASSES], got[BATCH * CLASSES];
  assert_ok(kiln_engine_io_format(quantized, KILN_SIDE_INPUT, 0, &layout, &scale, NULL));
  assert_true(layout == KILN_IO_CHW32 && scale == 1.0F / 127);
  run(arena, plain, want);
  kiln_engine_destroy(plain);
  run(arena, quantized, got);
  kiln_engine_destroy(quantized);
  double error = 0, size = 0;
  for (int i = 0; i < BATCH * CLASSES; i++) error += pow(got[i] - want[i], 2), size += pow(want[i], 2);
  assert_true(error > 0 && sqrt(error / size) < 0.05);
}

TEST(every_prefix_of_a_cache_is_read_whole_or_not_at_all) {
  static const char cache[] = "\xff\xfe"
                              "a\0:\0"
                              "1\0\n\0\x3d\xd8\0\xde:\0 \0"
                              "2\0\n\0?\0";
  for (size_t bytes = 0; bytes < sizeof cache; bytes++) {
    kiln_calibration *calibration;
    assert_ok(kiln_calibration_create(&calibration));
    kiln_status status = kiln_calibration_read(calibration, cache, bytes);
    assert_int_equal(status == KILN_OK, kiln_calibration_entry(calibration, 0, NULL) != NULL);
    if (bytes == sizeof cache - 1) assert_failure(status, "line 3");
    else kiln_status_destroy(status);
    kiln_calibration_destroy(calibration);
  }
}

TEST(wrong_arguments_are_refused) {
  kiln_options *options = cpu_options();
  kiln_engine *engine;
  int64_t shape[KILN_MOST_AXES];
  assert_failure(kiln_options_set(options, KILN_OPTION_QUANTIZATION, KILN_FLOAT16), "KILN_INT8");
  assert_failure(kiln_options_set_io_format(options, 2, NULL, 0, KILN_IO_HWC), "no side");
  assert_failure(kiln_options_set_io_format(options, KILN_SIDE_INPUT, NULL, 99, KILN_IO_HWC), "no type");
  assert_failure(kiln_options_set_io_format(options, KILN_SIDE_INPUT, NULL, 0, 13), "no layout");
  assert_failure(kiln_options_set_normalization(options, "*", 5, images[0], images[0]), "5 numbers");
  assert_failure(kiln_calibrator_add(NULL, &batch), "NULL");
  assert_ok(kiln_engine_build(EXAMPLE_MODEL, options, &engine));
  assert_failure(kiln_engine_pack(engine, KILN_SIDE_INPUT, 1, &batch, &(kiln_tensor){0}, shape), "no input 1");
  assert_failure(kiln_engine_pack(engine, KILN_SIDE_INPUT, 0, &batch,
                                  &(kiln_tensor){.memory = KILN_MEMORY_DEVICE, .data = images}, shape),
                 "on the host");
  kiln_engine_destroy(engine);
  kiln_options_destroy(options);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_engine_outlives_what_calibrated_it),
                                     cmocka_unit_test(every_prefix_of_a_cache_is_read_whole_or_not_at_all),
                                     cmocka_unit_test(wrong_arguments_are_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
