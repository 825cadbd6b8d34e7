#include "guard.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine_flags.h"
#include "samples.h"
#include "tensor.h"
#include "terminal.h"

const flag_group guard_flags = {
    "Calibration and the accuracy guard",
    (const flag_spec[]){
        {"--samples", "DIR", "Calibrate 8 bits on these inputs; or else widen what overflows or comes close."},
        {"--maxError", "E", "Widen the least that brings every output's relative error within E, or fail."},
        {0}}};

/* Samples outlive the scopes in which they are read. */
typedef struct {
  int sample_count;
  size_t count;
  kiln_tensor *tensors;
} sample_store;

static void release_samples(void *argument) {
  sample_store *store = argument;
  for (size_t i = 0; i < store->count; i++) {
    free((void *)store->tensors[i].shape);
    free(store->tensors[i].data);
  }
  free(store->tensors);
}

static void *copy_bytes(const void *data, size_t bytes) {
  void *copy = malloc(bytes + 1);
  return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

static void store_sample(void *user, int number, const input_set *sample) {
  sample_store *store = user;
  create_context(sample); /* It names the files of a sample that does not fit. */
  kiln_tensor *grown = realloc(store->tensors, (store->count + sample->count + 1) * sizeof *grown);
  if (!grown) fail("the samples do not fit in memory; give fewer");
  store->tensors = grown;
  for (int i = 0; i < sample->count; i++) {
    size_t bytes = tensor_bytes(&sample->tensors[i]);
    kiln_tensor *copy = &store->tensors[store->count++];
    *copy = sample->tensors[i];
    copy->shape = copy_bytes(copy->shape, copy->rank * sizeof *copy->shape);
    copy->data = copy_bytes(copy->data, bytes);
    if (!copy->shape || !copy->data) fail("the samples do not fit in memory; give fewer");
  }
  store->sample_count = number + 1;
}

static double max_error(const command_line *line) {
  const setting *given = find_setting(line, "--maxError");
  double limit = given ? parse_number(given, given->value) : 0;
  if (given && limit <= 0) reject_setting(given, "give a relative error above 0, such as 0.01");
  return limit;
}

/* The guard keeps its samples in memory, and calibrating takes many. */
static bool wants_guard(const command_line *line) {
  return find_setting(line, "--samples") && (max_error(line) > 0 || !calibrates_on_samples(line));
}

void check_guard_flags(const command_line *line) {
  const setting *samples = find_setting(line, "--samples");
  if (max_error(line) > 0 && !samples) fail_usage("--maxError needs inputs to measure on; add --samples=DIR");
  if (wants_guard(line)) reject_together(line, "--samples", "--gpuArch");
  if (samples && access(samples->value, R_OK) != 0)
    fail("cannot read the samples in '%s'; give a folder of input files", samples->value);
}

char *guard_engine(const command_line *line, kiln_engine *engine) {
  const setting *samples = find_setting(line, "--samples");
  if (!wants_guard(line)) return NULL;
  sample_store *store = allocate(1, sizeof *store);
  defer(release_samples, store);
  input_set flags = {.profile = -1, .preprocessing = read_image_flags(line)};
  visit_samples(samples->value, engine, &flags, store_sample, store);

  kiln_options *options = create_options();
  report_to_terminal(options, false);
  char *report;
  check(kiln_engine_guard(engine, options, store->sample_count, store->tensors, max_error(line),
                          find_setting(line, "--json") ? KILN_FORMAT_JSON : KILN_FORMAT_TEXT, &report));
  defer(kiln_free, report);
  clear_progress();
  return report;
}
