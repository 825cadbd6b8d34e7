/* The promises of kiln.h, kept on the CPU with the example model. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "support.h"

enum { PIXELS = 64, CLASSES = 10, MOST_BATCH = 4 };

/* The linker sends the library's allocations through these. */
static atomic_long allocation_count;

#define COUNT_CALLS(result, name, parameters, arguments) \
  result __real_##name parameters;                       \
  result __wrap_##name parameters;                       \
  result __wrap_##name parameters {                      \
    allocation_count++;                                  \
    return __real_##name arguments;                      \
  }

COUNT_CALLS(void *, malloc, (size_t bytes), (bytes))
COUNT_CALLS(void *, calloc, (size_t count, size_t bytes), (count, bytes))
COUNT_CALLS(void *, realloc, (void *old, size_t bytes), (old, bytes))
COUNT_CALLS(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
COUNT_CALLS(int, posix_memalign, (void **out, size_t alignment, size_t bytes), (out, alignment, bytes))
COUNT_CALLS(void *, mmap, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
            (at, bytes, access, flags, file, offset))

static kiln_engine *engine;
static float images[MOST_BATCH][PIXELS];
static float expected[MOST_BATCH][CLASSES]; /* by the reference kernels */

static kiln_options *cpu_options(void) {
  kiln_options *options;
  assert_ok(kiln_options_create(&options));
  assert_ok(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CPU));
  assert_ok(kiln_options_set(options, KILN_OPTION_THREADS, 2));
  return options;
}

/* Consumes the options. */
static kiln_engine *build(kiln_options *options) {
  kiln_engine *built;
  assert_ok(kiln_engine_build(EXAMPLE_MODEL, options, &built));
  kiln_options_destroy(options);
  return built;
}

static kiln_context *new_context(const kiln_engine *of) {
  kiln_context *context;
  assert_ok(kiln_context_create(of, &context));
  return context;
}

static kiln_status set_images(kiln_context *context, int first, int count) {
  kiln_tensor input = {KILN_FLOAT32, KILN_MEMORY_HOST, 4, (const int64_t[]){count, 1, 8, 8}, images[first]};
  return kiln_context_set_input(context, 0, &input);
}

static kiln_status run_images(kiln_context *context, int first, int count) {
  kiln_status status = set_images(context, first, count);
  return status ? status : kiln_context_run(context);
}

static bool are_scores_of(const float *scores, int first, int count) {
  for (int i = 0; i < count * CLASSES; i++) {
    float error = scores[i] - expected[first + i / CLASSES][i % CLASSES];
    if (!(error > -1e-4f && error < 1e-4f)) return false;
  }
  return true;
}

/* It asserts nothing, so any thread may call it. */
static bool runs_correctly(kiln_context *context, int first, int count) {
  kiln_tensor output;
  kiln_status status = run_images(context, first, count);
  if (!status) status = kiln_context_output(context, 0, &output);
  if (!status) return output.shape[0] == count && are_scores_of(output.data, first, count);
  kiln_status_destroy(status);
  return false;
}

static int set_up(void **state) {
  (void)state;
  for (int i = 0; i < MOST_BATCH * PIXELS; i++) images[i / PIXELS][i % PIXELS] = (float)(i * i % 17) / 16;
  kiln_options *options = cpu_options();
  assert_ok(kiln_options_set(options, KILN_OPTION_REFERENCE, 1));
  kiln_engine *reference = build(options);
  kiln_context *context = new_context(reference);
  assert_ok(kiln_context_set_output(context, 0, expected, sizeof expected, KILN_MEMORY_HOST));
  assert_ok(run_images(context, 0, MOST_BATCH));
  assert_false(are_scores_of(expected[0], 1, 1));
  kiln_context_destroy(context);
  kiln_engine_destroy(reference);
  engine = build(cpu_options());
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  kiln_engine_destroy(engine);
  return 0;
}

TEST(an_engine_describes_its_tensors) {
  kiln_tensor type;
  assert_int_equal(kiln_engine_input_count(engine), 1);
  assert_string_equal(kiln_engine_input_name(engine, 0), "image");
  assert_string_equal(kiln_engine_output_name(engine, 0), "scores");
  assert_null(kiln_engine_output_name(engine, 1));
  assert_ok(kiln_engine_output(engine, 0, &type));
  assert_int_equal(type.rank, 2);
  assert_memory_equal(type.shape, ((const int64_t[]){-1, CLASSES}), 2 * sizeof(int64_t));
  assert_failure(kiln_engine_input(engine, 1, &type), "input");
}

TEST(a_loaded_engine_gives_the_same_bits) {
  char path[] = "engine-XXXXXX";
  close(mkstemp(path));
  kiln_engine *loaded;
  kiln_options *options = cpu_options();
  assert_ok(kiln_engine_save(engine, path));
  assert_ok(kiln_engine_load(path, options, &loaded));
  kiln_options_destroy(options);
  unlink(path);

  float scores[2][MOST_BATCH * CLASSES];
  for (int i = 0; i < 2; i++) {
    kiln_context *context = new_context(i ? loaded : engine);
    assert_ok(kiln_context_set_output(context, 0, scores[i], sizeof scores[i], KILN_MEMORY_HOST));
    assert_ok(run_images(context, 0, MOST_BATCH));
    kiln_context_destroy(context);
  }
  assert_memory_equal(scores[0], scores[1], sizeof scores[0]);
  kiln_engine_destroy(loaded);
}

static void *count_wrong_runs(void *out_count) {
  kiln_context *context = NULL;
  kiln_status_destroy(kiln_context_create(engine, &context));
  for (int i = 0; i < 50; i++) {
    int count = 1 + i % MOST_BATCH;
    *(int *)out_count += !runs_correctly(context, MOST_BATCH - count, count);
  }
  kiln_context_destroy(context);
  return NULL;
}

TEST(contexts_on_many_threads_share_an_engine) {
  enum { THREADS = 8 };
  pthread_t threads[THREADS];
  int wrong[THREADS] = {0};
  for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, count_wrong_runs, &wrong[i]), 0);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < THREADS; i++) assert_int_equal(wrong[i], 0);
}

TEST(a_run_at_a_bound_shape_allocates_nothing) {
  long at_start = allocation_count;
  kiln_context *context = new_context(engine);
  for (int count = 1; count <= 2; count++) {
    assert_ok(set_images(context, 0, count));
    assert_ok(kiln_context_bind(context));
  }
  long once_bound = allocation_count;
  assert_true(once_bound > at_start);
  for (int i = 0; i < 6; i++) assert_true(runs_correctly(context, i % 3, 2 - i % 2));
  assert_int_equal(allocation_count, once_bound);
  kiln_context_destroy(context);
}

TEST(contexts_share_lent_scratch) {
  kiln_context *first = new_context(engine), *second = new_context(engine);
  assert_ok(set_images(first, 0, MOST_BATCH));
  assert_ok(kiln_context_bind(first));
  size_t bytes = kiln_context_scratch_bytes(first);
  assert_true(bytes > 0);
  void *scratch, *untouched = memset(KILN_NEW(arena, char, bytes), 0xFF, bytes);
  assert_ok(kiln_buffer_create(engine, bytes, &scratch));
  assert_ok(kiln_context_set_scratch(first, scratch, bytes));
  assert_ok(kiln_context_set_scratch(second, scratch, bytes));
  for (int i = 0; i < 4; i++) {
    memcpy(scratch, untouched, bytes);
    assert_true(i % 2 ? runs_correctly(second, 1, 2) : runs_correctly(first, 0, MOST_BATCH));
    assert_memory_not_equal(scratch, untouched, bytes);
  }

  assert_ok(kiln_context_set_scratch(first, NULL, 0));
  kiln_context_destroy(second);
  kiln_buffer_destroy(engine, scratch);
  assert_true(runs_correctly(first, 0, MOST_BATCH));
  kiln_context_destroy(first);
}

TEST(scratch_that_is_too_small_or_misaligned_is_refused) {
  static _Alignas(256) char scratch[256];
  kiln_context *context = new_context(engine);
  assert_failure(kiln_context_set_scratch(context, scratch + 4, 16), "256");
  assert_ok(kiln_context_set_scratch(context, scratch, sizeof scratch));
  assert_failure(run_images(context, 0, MOST_BATCH), "scratch");
  kiln_context_destroy(context);
}

TEST(outputs_go_to_the_callers_memory_and_no_further) {
  float scores[3][CLASSES] = {{0}}, zeros[CLASSES] = {0};
  kiln_context *context = new_context(engine);
  assert_ok(kiln_context_set_output(context, 0, scores[1], sizeof scores[1], KILN_MEMORY_HOST));
  assert_ok(run_images(context, 2, 1));
  assert_failure(run_images(context, 0, 2), "scores");
  assert_true(are_scores_of(scores[1], 2, 1));
  assert_memory_equal(scores[0], zeros, sizeof zeros);
  assert_memory_equal(scores[2], zeros, sizeof zeros);

  assert_ok(kiln_context_set_output(context, 0, NULL, 0, KILN_MEMORY_HOST));
  assert_true(runs_correctly(context, 0, 2));
  assert_true(are_scores_of(scores[1], 2, 1));
  kiln_context_destroy(context);
}

TEST(a_context_survives_wrong_calls) {
  kiln_options *options = cpu_options();
  assert_ok(kiln_options_set_axis(options, 0, "batch", 1, 2, 3));
  kiln_engine *bounded = build(options);
  kiln_context *context = new_context(bounded);
  kiln_tensor bytes = {KILN_UINT8, KILN_MEMORY_HOST, 4, (const int64_t[]){1, 1, 8, 8}, images};
  assert_failure(kiln_context_run(context), "image");
  assert_failure(kiln_context_set_input(context, 0, &bytes), "float32");
  assert_failure(kiln_context_set_input(context, 1, &bytes), "input");
  assert_failure(kiln_context_set_input(context, 0, NULL), "NULL");
  assert_failure(kiln_context_set_profile(context, 1), "profile");
  assert_failure(run_images(context, 0, 4), "3x1x8x8");
  assert_true(runs_correctly(context, 0, 3));
  kiln_context_destroy(context);
  kiln_engine_destroy(bounded);
}

TEST(a_workspace_limit_is_kept_or_refused) {
  kiln_engine *frugal;
  kiln_options *options = cpu_options();
  assert_ok(kiln_options_set(options, KILN_OPTION_WORKSPACE_BYTES, 0));
  assert_failure(kiln_engine_build(EXAMPLE_MODEL, options, &frugal), "(Conv) needs a workspace");
  assert_ok(kiln_options_set(options, KILN_OPTION_WORKSPACE_BYTES, 1 << 20));
  frugal = build(options);
  kiln_context *context = new_context(frugal);
  assert_true(runs_correctly(context, 0, MOST_BATCH));
  kiln_context_destroy(context);
  kiln_engine_destroy(frugal);
}

typedef struct {
  int messages, steps, last_step;
} observer;

static void on_log(void *user, kiln_log_level level, const char *message) {
  assert_in_range(level, KILN_LOG_WARNING, KILN_LOG_VERBOSE);
  assert_true(*message);
  ((observer *)user)->messages++;
}

static int on_progress(void *user, const char *phase, int64_t done, int64_t total) {
  observer *seen = user;
  assert_true(*phase);
  assert_in_range(done, 0, total);
  return ++seen->steps == seen->last_step;
}

TEST(a_build_reports_and_can_be_cancelled_at_every_step) {
  observer seen = {0};
  kiln_options *options = cpu_options();
  kiln_options_set_log(options, on_log, &seen);
  kiln_options_set_progress(options, on_progress, &seen);
  kiln_engine *built;
  assert_ok(kiln_engine_build(EXAMPLE_MODEL, options, &built));
  kiln_engine_destroy(built);
  assert_true(seen.messages > 0 && seen.steps > 0);

  for (int step = seen.steps; step > 0; step--) {
    seen = (observer){.last_step = step};
    kiln_status status = kiln_engine_build(EXAMPLE_MODEL, options, &built);
    assert_int_equal(kiln_status_code(status), KILN_CANCELLED);
    assert_int_equal(seen.steps, step);
    kiln_status_destroy(status);
  }
  kiln_options_destroy(options);
}

static void the_guard_widens_an_engine_in_place(void **state) {
  (void)state;
  kiln_options *options = cpu_options();
  assert_ok(kiln_options_set(options, KILN_OPTION_PRECISION, KILN_PRECISION_BF16));
  assert_ok(kiln_options_add_layer_rule(options, KILN_LAYER_PRECISION, "Conv", 1, &(kiln_dtype){KILN_FLOAT32}));
  kiln_engine *guarded = build(options);
  kiln_tensor sample = {KILN_FLOAT32, KILN_MEMORY_HOST, 4, (const int64_t[]){MOST_BATCH, 1, 8, 8}, images};
  char *report = NULL;
  kiln_status status = kiln_engine_guard(guarded, NULL, 1, &sample, -1, KILN_FORMAT_TEXT, &report);
  assert_int_equal(kiln_status_code(status), KILN_INVALID_ARGUMENT);
  kiln_status_destroy(status);
  assert_ok(kiln_engine_guard(guarded, NULL, 1, &sample, 1e-5, KILN_FORMAT_JSON, &report));
  assert_non_null(strstr(report, "\"widened\": [{\"node\": "));
  kiln_free(report);

  kiln_context *context = new_context(guarded);
  kiln_tensor scores;
  assert_ok(run_images(context, 0, MOST_BATCH));
  assert_ok(kiln_context_output(context, 0, &scores));
  assert_true(are_scores_of(scores.data, 0, MOST_BATCH));
  kiln_context_destroy(context);
  kiln_engine_destroy(guarded);
}

static void a_verifier_survives_wrong_calls_and_keeps_its_worst_sample(void **state) {
  (void)state;
  kiln_verifier *verifier;
  char *text;
  int passed;
  assert_ok(kiln_verifier_create(engine, 0, &verifier));
  assert_failure(kiln_verifier_diagnose(verifier), "no samples");
  assert_failure(kiln_verifier_describe(verifier, KILN_FORMAT_TEXT, &text), "no samples");
  kiln_tensor input = {KILN_FLOAT32, KILN_MEMORY_HOST, 4, (const int64_t[]){1, 1, 8, 8}, NULL};
  assert_failure(kiln_verifier_check(verifier, "no data", &input, NULL, &passed), "input 'image' lacks");

  input.data = images[0];
  assert_ok(kiln_verifier_check(verifier, "right", &input, NULL, &passed));
  assert_true(passed);
  assert_failure(kiln_verifier_reduce(verifier, "nothing fails"), "nothing to reduce");
  kiln_tensor other = {KILN_FLOAT32, KILN_MEMORY_HOST, 2, (const int64_t[]){1, CLASSES}, expected[1]};
  assert_ok(kiln_verifier_check(verifier, "mixed up", &input, &other, &passed));
  assert_false(passed);
  assert_ok(kiln_verifier_check(verifier, "right again", &input, NULL, NULL));
  assert_ok(kiln_verifier_diagnose(verifier));
  assert_ok(kiln_verifier_describe(verifier, KILN_FORMAT_TEXT, &text));
  assert_non_null(strstr(text, "FAILS on mixed up"));
  assert_non_null(strstr(text, "FAILED on 1 of 3 samples"));
  kiln_free(text);
  kiln_verifier_destroy(verifier);
}

static void the_last_timing_of_groups_can_be_described_again(void **state) {
  (void)state;
  kiln_context *context = new_context(engine);
  char *first, *again;
  assert_ok(set_images(context, 0, 1));
  assert_failure(kiln_context_time_groups(context, 0, KILN_FORMAT_JSON, &first), "use 1 or more");
  assert_ok(kiln_context_time_groups(context, 2, KILN_FORMAT_JSON, &first));
  assert_ok(kiln_context_time_groups(context, 0, KILN_FORMAT_JSON, &again));
  assert_string_equal(first, again);
  kiln_free(first);
  kiln_free(again);
  kiln_context_destroy(context);
}

static void the_phases_of_runs_follow_each_other(void **state) {
  (void)state;
  kiln_context *context = new_context(engine);
  kiln_run_moments runs[50]; /* more than the device's clock has marks for */
  assert_ok(set_images(context, 0, 1));
  assert_failure(kiln_context_time_phases(context, 0, runs), "use 1 or more");
  assert_failure(kiln_context_time_phases(context, 1, NULL), "NULL");
  assert_ok(kiln_context_time_phases(context, 50, runs));
  for (const kiln_run_moments *r = runs; r < runs + 50; r++) {
    assert_true(r->start >= (r == runs ? 0 : r[-1].end) && r->enqueue_end > r->enqueue_start);
    assert_true(r->start <= r->compute_start && r->compute_start < r->compute_end && r->compute_end <= r->end);
  }
  kiln_context_destroy(context);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_engine_describes_its_tensors),
      cmocka_unit_test(a_loaded_engine_gives_the_same_bits),
      cmocka_unit_test(contexts_on_many_threads_share_an_engine),
      cmocka_unit_test(a_run_at_a_bound_shape_allocates_nothing),
      cmocka_unit_test(contexts_share_lent_scratch),
      cmocka_unit_test(scratch_that_is_too_small_or_misaligned_is_refused),
      cmocka_unit_test(outputs_go_to_the_callers_memory_and_no_further),
      cmocka_unit_test(a_context_survives_wrong_calls),
      cmocka_unit_test(the_guard_widens_an_engine_in_place),
      cmocka_unit_test(a_verifier_survives_wrong_calls_and_keeps_its_worst_sample),
      cmocka_unit_test(the_last_timing_of_groups_can_be_described_again),
      cmocka_unit_test(the_phases_of_runs_follow_each_other),
      cmocka_unit_test(a_workspace_limit_is_kept_or_refused),
      cmocka_unit_test(a_build_reports_and_can_be_cancelled_at_every_step),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
