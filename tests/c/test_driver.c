/* What a user is told when the driver, NVRTC or the GPU's memory is lacking, and that the process goes on working. Each
 * case has a process of its own, since the libraries are loaded once. */
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/libraries.h"
#include "mock/driver.h"
#include "sample_model.h"

#define CALL(...) assert_ok(__VA_ARGS__)
#include "networks.h"

/* The library does not find a file or a symbol whose name holds this. */
static const char *hidden;

static bool is_hidden(const char *name) { return hidden && strstr(name, hidden); }

WRAP(void *, dlopen, (const char *path, int flags)) { return is_hidden(path) ? NULL : __real_dlopen(path, flags); }
WRAP(void *, dlsym, (void *library, const char *name)) { return is_hidden(name) ? NULL : __real_dlsym(library, name); }

static mock_driver *driver;
static const char *engine_path;
static char warning[512];

static void keep_warning(void *user, kiln_log_level level, const char *message) {
  (void)user;
  if (level == KILN_LOG_WARNING) snprintf(warning, sizeof warning, "%s", message);
}

/* Builds, or with a path loads. */
static kiln_status open_engine(kiln_target target, const char *path, kiln_engine **out_engine) {
  kiln_options *options;
  kiln_network *network = plain_network();
  CALL(kiln_options_create(&options));
  CALL(kiln_options_set(options, KILN_OPTION_TARGET, target));
  CALL(kiln_options_set(options, KILN_OPTION_THREADS, 1));
  kiln_options_set_log(options, keep_warning, NULL);
  kiln_status status =
      path ? kiln_engine_load(path, options, out_engine) : kiln_engine_build_from_network(network, options, out_engine);
  kiln_options_destroy(options);
  kiln_network_destroy(network);
  return status;
}

static kiln_status run(const kiln_engine *engine, kiln_context *context, int64_t rows) {
  set_inputs(engine, context, &(network_inputs){rows, MOST_WIDTH});
  return kiln_context_run(context);
}

static void assert_works(kiln_target asked, const char *path, kiln_target given) {
  kiln_engine *engine;
  kiln_context *context;
  CALL(open_engine(asked, path, &engine));
  assert_int_equal(kiln_engine_target(engine), given);
  CALL(kiln_context_create(engine, &context));
  CALL(run(engine, context, 2));
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

static void assert_fails_with(kiln_status status, kiln_code code, const char *words) {
  assert_int_equal(kiln_status_code(status), code);
  assert_failure(status, words);
}

static void assert_gpu_is_refused(const char *words) {
  kiln_engine *engine;
  for (int attempt = 0; attempt < 2; attempt++)
    assert_fails_with(open_engine(KILN_TARGET_CUDA, NULL, &engine), KILN_DEVICE_ERROR, words);
  assert_works(KILN_TARGET_CPU, NULL, KILN_TARGET_CPU);
}

static void in_child(void (*work)(void)) {
  fflush(NULL);
  pid_t child = fork();
  if (!child) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    work();
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

#define ALONE(name)                   \
  static void name##_work(void);      \
  static void name##_checked(void) {  \
    name##_work();                    \
    assert_false(driver->unreleased); \
  }                                   \
  static void name(void **state) {    \
    (void)state;                      \
    in_child(name##_checked);         \
  }                                   \
  static void name##_work(void)

ALONE(a_missing_driver) {
  hidden = "libcuda.so";
  assert_gpu_is_refused("no NVIDIA GPU driver was found (libcuda.so.1); install one, or use the CPU target");
  assert_works(KILN_TARGET_AUTO, NULL, KILN_TARGET_CPU);
  assert_string_equal(warning, "");
  assert_works(KILN_TARGET_AUTO, engine_path, KILN_TARGET_CPU);
  assert_non_null(strstr(warning, "using the CPU: no NVIDIA GPU driver"));
}

ALONE(an_old_driver) {
  hidden = "cuGraphAddDependencies_v2";
  assert_gpu_is_refused("too old, and lacks cuGraphAddDependencies_v2; install version 545 or later");
  assert_works(KILN_TARGET_AUTO, NULL, KILN_TARGET_CPU);
  assert_non_null(strstr(warning, "using the CPU: the NVIDIA GPU driver is too old"));
}

ALONE(a_missing_nvrtc_stops_only_what_must_compile) {
  hidden = "libnvrtc";
  assert_gpu_is_refused("install the CUDA toolkit or the nvidia-cuda-nvrtc wheel");
  kiln_engine *engine;
  kiln_context *context;
  CALL(open_engine(KILN_TARGET_CUDA, engine_path, &engine));
  CALL(kiln_context_create(engine, &context));
  assert_fails_with(run(engine, context, 0), KILN_DEVICE_ERROR, "NVRTC 12 or 13");
  CALL(run(engine, context, 2));
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

ALONE(a_driver_for_cuda_12_gets_nvrtc_12_and_compiles_newer_code_again) {
  driver->version = 12040;
  assert_works(KILN_TARGET_CUDA, NULL, KILN_TARGET_CUDA);
  assert_works(KILN_TARGET_CUDA, engine_path, KILN_TARGET_CUDA);
}

ALONE(a_driver_that_is_older_than_the_only_nvrtc) {
  driver->version = 12040;
  hidden = "libnvrtc.so.12";
  assert_gpu_is_refused("for CUDA 12.4, cannot load what NVRTC 13.0 compiles; update the driver, or install NVRTC 12");
}

static struct {
  const char *function; /* or NULL for all */
  int result;
} failing;

static int intercept(const char *function) {
  return !failing.function || !strcmp(function, failing.function) ? failing.result : 0;
}

ALONE(each_reason_for_not_starting_has_its_remedy) {
  static const struct {
    int result;
    const char *words;
  } cases[] = {{CUDA_ERROR_NO_DEVICE, "CUDA_VISIBLE_DEVICES"},
               {CUDA_ERROR_STUB_LIBRARY, "'stubs' folder"},
               {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "reboot"},
               {CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, "'compat' folder"},
               {CUDA_ERROR_SYSTEM_NOT_READY, "fabric manager"},
               {CUDA_ERROR_DEVICE_UNAVAILABLE, "another process"},
               {999, "nvidia-smi"}};
  driver->intercept = intercept;
  failing.function = "cuInit";
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    failing.result = cases[i].result;
    assert_gpu_is_refused(cases[i].words);
  }
  failing.result = 0;
  assert_works(KILN_TARGET_AUTO, NULL, KILN_TARGET_CUDA);
}

ALONE(a_full_gpu_serves_smaller_shapes_and_recovers) {
  kiln_engine *engine, *second;
  kiln_context *context;
  void *rest;
  driver->memory_bytes = 4 << 20;
  CALL(open_engine(KILN_TARGET_CUDA, NULL, &engine));
  CALL(kiln_context_create(engine, &context));
  assert_fails_with(kiln_buffer_create(engine, 5 << 20, &rest), KILN_OUT_OF_MEMORY,
                    "5.0 MiB more are needed, and 3.9 of 4 MiB are free; free some");
  CALL(run(engine, context, 1));
  CALL(kiln_buffer_create(engine, (size_t)(driver->memory_bytes - driver->used_bytes), &rest));
  assert_fails_with(open_engine(KILN_TARGET_CUDA, engine_path, &second), KILN_OUT_OF_MEMORY, "the GPU is out of");
  assert_fails_with(run(engine, context, MOST_ROWS), KILN_OUT_OF_MEMORY, "the GPU is out of memory");
  CALL(run(engine, context, 1));
  kiln_buffer_destroy(engine, rest);
  CALL(run(engine, context, MOST_ROWS));

  driver->intercept = intercept;
  failing.function = "cuMemAllocHost_v2";
  failing.result = CUDA_ERROR_OUT_OF_MEMORY;
  assert_fails_with(kiln_pinned_create(engine, 1 << 20, &rest), KILN_OUT_OF_MEMORY, "1.0 MiB of page-locked host");
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

/* Builds the softmax of a column plus a row of that length, or for no length of two open images. */
static int64_t launches_to_build(int64_t length) {
  kiln_options *options;
  kiln_engine *engine;
  kiln_network *network = new_network();
  add_input(network, "column", KILN_FLOAT32, 5, (int64_t[]){1, length ? 1 : -1, length ? 1 : 17, -1, 1});
  add_input(network, "row", KILN_FLOAT32, 5, (int64_t[]){1, 1, 1, 1, -1});
  add_node(network, "sum", "Add", "column row");
  add_node(network, "y", "Softmax", "sum");
  CALL(kiln_network_mark_output(network, "y"));
  CALL(kiln_options_create(&options));
  CALL(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CUDA));
  for (kiln_bound bound = KILN_BOUND_MIN; length && bound <= KILN_BOUND_MAX; bound++) {
    CALL(kiln_options_set_shape(options, 0, "column", bound, 5, (int64_t[]){1, 1, 1, length, 1}));
    CALL(kiln_options_set_shape(options, 0, "row", bound, 5, (int64_t[]){1, 1, 1, 1, length}));
  }
  int64_t before = driver->launches;
  CALL(kiln_engine_build_from_network(network, options, &engine));
  kiln_engine_destroy(engine);
  kiln_options_destroy(options);
  kiln_network_destroy(network);
  return driver->launches - before;
}

ALONE(huge_shapes_are_not_tuned) {
  assert_true(launches_to_build(256) > 0);
  assert_int_equal(launches_to_build(1 << 16), 0); /* The kernels have 32-bit indices. */
  assert_int_equal(launches_to_build(0), 0);       /* The default shape has 17 * 2^24 elements. */
}

ALONE(falling_back_from_a_full_gpu_is_a_warning) {
  driver->intercept = intercept;
  failing.function = "cuDevicePrimaryCtxRetain";
  failing.result = CUDA_ERROR_OUT_OF_MEMORY;
  assert_works(KILN_TARGET_AUTO, NULL, KILN_TARGET_CPU);
  assert_non_null(strstr(warning, "using the CPU: the GPU is out of memory"));
}

ALONE(a_driver_without_a_gpu_is_no_news) {
  driver->intercept = intercept;
  failing.result = CUDA_ERROR_NO_DEVICE;
  assert_works(KILN_TARGET_AUTO, NULL, KILN_TARGET_CPU);
  assert_string_equal(warning, "");
}

ALONE(a_failed_kernel_asks_for_a_restart_and_leaves_the_cpu) {
  kiln_engine *engine;
  kiln_context *context;
  CALL(open_engine(KILN_TARGET_CUDA, NULL, &engine));
  CALL(kiln_context_create(engine, &context));
  CALL(run(engine, context, 2));
  driver->intercept = intercept;
  failing.result = CUDA_ERROR_ILLEGAL_ADDRESS;
  assert_fails_with(run(engine, context, 2), KILN_DEVICE_ERROR, "restart the process");
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
  assert_gpu_is_refused("restart the process");
}

static struct {
  kiln_engine *engine;
  kiln_context *context;
} inherited;

static void use_the_gpu_after_a_fork(void) {
  assert_fails_with(kiln_context_run(inherited.context), KILN_DEVICE_ERROR, "forked");
  kiln_context_destroy(inherited.context);
  kiln_engine_destroy(inherited.engine);
  assert_gpu_is_refused("start workers with spawn or exec");
}

ALONE(a_forked_child_is_told_why_it_has_no_gpu) {
  CALL(open_engine(KILN_TARGET_CUDA, NULL, &inherited.engine));
  CALL(kiln_context_create(inherited.engine, &inherited.context));
  CALL(run(inherited.engine, inherited.context, 2));
  in_child(use_the_gpu_after_a_fork);
  CALL(run(inherited.engine, inherited.context, 2));
  kiln_context_destroy(inherited.context);
  kiln_engine_destroy(inherited.engine);
}

static void save_gpu_engine(void) {
  kiln_engine *engine;
  CALL(open_engine(KILN_TARGET_CUDA, NULL, &engine));
  CALL(kiln_engine_save(engine, engine_path));
}

static int set_up(void **state) {
  kiln_arena *arena = *state = kiln_arena_create(NULL);
  setenv("KILN_CACHE_DIR", "", 1);
  driver = load_mock_driver();
  assert_non_null(driver);
  engine_path = kiln_sprintf(arena, "%s/gpu.kiln", temporary_folder(arena));
  in_child(save_gpu_engine);
  return 0;
}

static int tear_down(void **state) {
  kiln_arena_destroy(*state);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_missing_driver),
      cmocka_unit_test(an_old_driver),
      cmocka_unit_test(a_missing_nvrtc_stops_only_what_must_compile),
      cmocka_unit_test(a_driver_for_cuda_12_gets_nvrtc_12_and_compiles_newer_code_again),
      cmocka_unit_test(a_driver_that_is_older_than_the_only_nvrtc),
      cmocka_unit_test(each_reason_for_not_starting_has_its_remedy),
      cmocka_unit_test(a_full_gpu_serves_smaller_shapes_and_recovers),
      cmocka_unit_test(huge_shapes_are_not_tuned),
      cmocka_unit_test(falling_back_from_a_full_gpu_is_a_warning),
      cmocka_unit_test(a_driver_without_a_gpu_is_no_news),
      cmocka_unit_test(a_failed_kernel_asks_for_a_restart_and_leaves_the_cpu),
      cmocka_unit_test(a_forked_child_is_told_why_it_has_no_gpu),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
