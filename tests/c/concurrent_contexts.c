/* concurrent_contexts cpu|cuda|mock
 *
 * Eight threads, each with contexts of its own, run one engine at changing shapes, and must get what one thread got
 * from an equal engine. They race to compile its variants, and some save and describe it meanwhile. The mock driver
 * computes nothing, so with it only failures and leaks count. This links no test library, so that it can be copied to
 * any machine with a GPU. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "kiln.h"
#include "mock/driver.h"

static void require_ok(kiln_status status, const char *call) {
  if (!status) return;
  fprintf(stderr, "%s: %s\n", call, kiln_status_message(status));
  _exit(1);
}

#define CALL(...) require_ok(__VA_ARGS__, #__VA_ARGS__)
#include "networks.h"

enum { THREADS = 8, CASES = 96, RUNS_PER_CONTEXT = 80, RUNS = 120, MOST_OUTPUTS = 4 };

typedef struct {
  int rank;
  int64_t shape[KILN_MOST_AXES];
  void *data;
} result;

static struct {
  kiln_target target;
  const mock_driver *mock;
  const kiln_engine *engine;
  result expected[CASES][MOST_OUTPUTS];
  pthread_barrier_t start;
} shared;

/* There are more shapes than a context keeps bindings for, and more pairs of axes than an engine keeps variants for. */
static network_inputs inputs_of(int number) {
  int64_t rows = number % MOST_ROWS, axis = number % 4, other = (axis + 1 + number / 4 % 3) % 4;
  return (network_inputs){rows,
                          1 + number / MOST_ROWS * 2,
                          number % 5 ? rows : 1,
                          (char)(number % 7 % 2),
                          {number / 12 % 2 ? axis - 4 : axis, other}};
}

static kiln_engine *build(const kiln_network *network, int threads) {
  kiln_options *options;
  kiln_engine *engine;
  CALL(kiln_options_create(&options));
  CALL(kiln_options_set(options, KILN_OPTION_TARGET, shared.target));
  CALL(kiln_options_set(options, KILN_OPTION_THREADS, threads));
  CALL(kiln_options_set(options, KILN_OPTION_OPTIMIZATION_LEVEL, 0)); /* Tuning could give the two other kernels. */
  CALL(kiln_engine_build_from_network(network, options, &engine));
  kiln_options_destroy(options);
  return engine;
}

static void run(const kiln_engine *engine, kiln_context *context, int number, kiln_tensor *out_outputs) {
  network_inputs inputs = inputs_of(number);
  set_inputs(engine, context, &inputs);
  CALL(kiln_context_run(context));
  for (int i = 0; i < kiln_engine_output_count(engine); i++) CALL(kiln_context_output(context, i, &out_outputs[i]));
}

static size_t bytes_of(const kiln_tensor *tensor) { return element_count(tensor) * kiln_dtype_bytes(tensor->dtype); }

static void run_alone(const kiln_network *network) {
  kiln_engine *engine = build(network, 1);
  kiln_context *context;
  CALL(kiln_context_create(engine, &context));
  for (int number = 0; number < CASES; number++) {
    kiln_tensor outputs[MOST_OUTPUTS];
    run(engine, context, number, outputs);
    for (int i = 0; i < kiln_engine_output_count(engine); i++) {
      result *kept = &shared.expected[number][i];
      size_t bytes = bytes_of(&outputs[i]);
      free(kept->data);
      *kept = (result){outputs[i].rank, .data = malloc(bytes + 1)};
      memcpy(kept->shape, outputs[i].shape, (size_t)kept->rank * sizeof *kept->shape);
      if (bytes) memcpy(kept->data, outputs[i].data, bytes);
    }
  }
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

/* A variant that is compiled in a run gets the kernels that suit that run's shape, so its sums may be in another order
 * than the other engine's. All else must have the same bits. */
static bool is_expected(const kiln_tensor *found, const result *expected, bool compiled_in_a_run) {
  if (found->rank != expected->rank ||
      memcmp(found->shape, expected->shape, (size_t)found->rank * sizeof(int64_t)) != 0)
    return false;
  if (!compiled_in_a_run || found->dtype != KILN_FLOAT32)
    return !bytes_of(found) || !memcmp(found->data, expected->data, bytes_of(found));
  for (size_t i = 0; i < element_count(found); i++)
    if (!(fabsf(((const float *)found->data)[i] - ((const float *)expected->data)[i]) <= 1e-5F)) return false;
  return true;
}

static void save_and_describe(void) {
  char path[] = "concurrent-XXXXXX", *text;
  close(mkstemp(path));
  CALL(kiln_engine_save(shared.engine, path));
  unlink(path);
  CALL(kiln_engine_describe(shared.engine, KILN_FORMAT_JSON, &text));
  kiln_free(text);
}

typedef struct {
  pthread_t handle;
  int number, wrong;
} worker;

static void *work(void *argument) {
  static const int strides[THREADS] = {1, 5, 7, 11, 13, 17, 19, 23}; /* Each visits every case. */
  worker *self = argument;
  const kiln_engine *engine = shared.engine;
  kiln_context *context = NULL;
  pthread_barrier_wait(&shared.start);
  for (int i = 0; i < RUNS; i++) {
    if (i % RUNS_PER_CONTEXT == 0) {
      kiln_context_destroy(context);
      CALL(kiln_context_create(engine, &context));
    }
    if (i == self->number && i % 2) save_and_describe();
    int number = (self->number * 5 + i * strides[self->number]) % CASES;
    network_inputs inputs = inputs_of(number);
    bool compiled_in_a_run = kiln_engine_input_count(engine) == 2 || !inputs.rows || inputs.shift_rows != inputs.rows;
    kiln_tensor outputs[MOST_OUTPUTS];
    run(engine, context, number, outputs);
    for (int n = 0; !shared.mock && n < kiln_engine_output_count(engine); n++) {
      if (is_expected(&outputs[n], &shared.expected[number][n], compiled_in_a_run)) continue;
      fprintf(stderr, "thread %d, case %d: output '%s' differs\n", self->number, number,
              kiln_engine_output_name(engine, n));
      self->wrong++;
    }
  }
  kiln_context_destroy(context);
  return NULL;
}

/* Consumes the network. */
static int count_wrong_outputs(const char *name, kiln_network *network) {
  run_alone(network);
  kiln_engine *engine = build(network, 3);
  kiln_network_destroy(network);
  shared.engine = engine;
  worker workers[THREADS];
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (worker){.number = i};
    if (pthread_create(&workers[i].handle, NULL, work, &workers[i])) _exit(1);
  }
  int wrong = 0;
  for (int i = 0; i < THREADS; i++) {
    pthread_join(workers[i].handle, NULL);
    wrong += workers[i].wrong;
  }
  printf("%s on %s: %d wrong outputs in %d runs\n", name, kiln_engine_device_name(engine), wrong, THREADS * RUNS);
  kiln_engine_destroy(engine);
  return wrong;
}

int main(int count, char **arguments) {
  const char *target = count == 2 ? arguments[1] : "";
  if (!strcmp(target, "mock")) shared.mock = load_mock_driver();
  shared.target = shared.mock || !strcmp(target, "cuda") ? KILN_TARGET_CUDA : KILN_TARGET_CPU;
  if (shared.target == KILN_TARGET_CPU && strcmp(target, "cpu") != 0) {
    fprintf(stderr, "usage: concurrent_contexts cpu|cuda|mock\n");
    return 2;
  }
  if (shared.mock) setenv("KILN_CACHE_DIR", "", 1); /* Its code must not reach the user's cache. */
  pthread_barrier_init(&shared.start, NULL, THREADS);
  int wrong = count_wrong_outputs("control flow", control_network());
  wrong += count_wrong_outputs("axes from an input", pinned_network());
  if (shared.mock) printf("%ld launches, %ld left unreleased\n", shared.mock->launches, shared.mock->unreleased);
  return wrong || (shared.mock && (shared.mock->unreleased || !shared.mock->launches));
}
