/* A calibrator runs a float32 engine whose outputs are the model's activations, and keeps a histogram of each. */
#include <math.h>

#include "analysis/compare.h"
#include "analysis/trial.h"
#include "base/threads.h"
#include "formats/format.h"
#include "quantize/calibration.h"
#include "quantize/histogram.h"
#include "quantize/survey.h"

struct kiln_calibrator {
  kiln_arena *arena;
  kiln_engine *engine;
  kiln_context *context;
  kiln_threads *threads;
  kiln_names names;
  kiln_tensor *values; /* of the latest sample */
  kiln_histogram *histograms;
  int sample_count;
};

static void check(kiln_status status) {
  if (status) kiln_raise_status(status);
}

static void destroy_context(void *context) { kiln_context_destroy(context); }

/* A cache for int8 lists every activation, as TensorRT's does: a DLA needs them all. FP8 is for models so large that
 * this would not fit, so there only the factors of weights are watched, and attention stays fused. */
static kiln_names choose_tensors(kiln_arena *arena, const kiln_model *model, bool only_factors) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_survey survey = kiln_survey_model(scratch, model, "calibrate");
  kiln_table factors = {.arena = scratch};
  KILN_EACH(port, model->graph.inputs) kiln_names_add(&factors, port->name);
  KILN_EACH(port, model->graph.outputs) kiln_names_add(&factors, port->name);
  KILN_EACH(node, model->graph.nodes)
    if (kiln_is_product(node) && kiln_is_quantizable(kiln_survey_value(&survey, node->inputs.at[1]), KILN_AT_BUILD))
      kiln_names_add(&factors, node->inputs.at[0]);
  kiln_names all = kiln_tensor_names(scratch, model), chosen = {0};
  KILN_EACH(name, all)
    if (kiln_is_quantizable(kiln_survey_value(&survey, *name), KILN_PER_RUN) &&
        (!only_factors || kiln_names_have(&factors, *name)))
      KILN_PUSH(arena, chosen, *name);
  kiln_arena_destroy(scratch);
  if (!chosen.count)
    kiln_raise(KILN_INVALID_ARGUMENT, "the model has no floating-point activation to calibrate; build it as it is");
  return chosen;
}

static kiln_calibrator *create(kiln_arena *arena, const kiln_engine *subject, const kiln_options *given) {
  if (subject->stripped) kiln_engine_check_runnable(arena, subject);
  kiln_options *options = kiln_options_copy(arena, NULL);
  options->target = given->gpu_arch ? KILN_TARGET_AUTO : given->target; /* That GPU need not be here. */
  options->device = given->device;
  options->threads = given->threads;
  options->optimization_level = 0;
  kiln_recipe_set_float32(arena, &options->recipe);

  kiln_calibrator *c = KILN_NEW(arena, kiln_calibrator, 1);
  c->arena = arena;
  const kiln_model *model = kiln_formats_unwrap(arena, subject->model, &subject->options->recipe);
  c->names = choose_tensors(arena, model, given->recipe.quantization == KILN_FLOAT8_E4M3FN);
  kiln_model *bare = kiln_model_copy(arena, model);
  bare->graph.outputs.count = 0;
  c->engine = kiln_trial_engine(arena, NULL, kiln_model_observe(arena, bare, c->names), options);
  check(kiln_context_create(c->engine, &c->context));
  kiln_arena_defer(arena, destroy_context, c->context);
  c->threads = kiln_threads_create(arena, given->threads);
  c->values = KILN_NEW(arena, kiln_tensor, c->names.count);
  c->histograms = KILN_NEW(arena, kiln_histogram, c->names.count);
  return c;
}

kiln_status kiln_calibrator_create(const kiln_engine *engine, const kiln_options *options,
                                   kiln_calibrator **out_calibrator) {
  if (!engine || !out_calibrator) return kiln_null_argument(__func__);
  *out_calibrator = NULL;
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_fail(KILN_OUT_OF_MEMORY, "host memory is exhausted; free some");
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(arena);
    return kiln_caught();
  }
  *out_calibrator = create(arena, engine, options ? options : kiln_trial_options(arena, engine));
  return kiln_trap_end(&trap);
}

void kiln_calibrator_destroy(kiln_calibrator *calibrator) {
  if (calibrator) kiln_arena_destroy(calibrator->arena);
}

static void add_tensor(void *argument, int64_t index, int thread) {
  (void)thread;
  kiln_calibrator *c = argument;
  kiln_histogram_add(&c->histograms[index], &c->values[index]);
}

static void add_sample(kiln_calibrator *c, const kiln_tensor *inputs) {
  for (int i = 0; i < kiln_engine_input_count(c->engine); i++) check(kiln_context_set_input(c->context, i, &inputs[i]));
  check(kiln_context_run(c->context));
  for (int i = 0; i < c->names.count; i++) {
    check(kiln_context_output(c->context, i, &c->values[i]));
    KILN_EACH(input, c->engine->model->graph.inputs)
      if (!strcmp(input->name, c->names.at[i]) && kiln_range_of(&c->values[i]).nans)
        kiln_raise(KILN_INVALID_ARGUMENT, "input '%s' holds NaN; repair the sample, or leave it out", input->name);
  }
  kiln_threads_run(c->threads, c->names.count, add_tensor, c);
  c->sample_count++;
}

kiln_status kiln_calibrator_add(kiln_calibrator *calibrator, const kiln_tensor *inputs) {
  if (!calibrator || !inputs) return kiln_null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  add_sample(calibrator, inputs);
  return kiln_trap_end(&trap);
}

static void put_scales(const kiln_calibrator *c, kiln_calibration_method method, double percentile,
                       kiln_calibration *calibration) {
  calibration->header = kiln_cache_header(method);
  for (int i = 0; i < c->names.count; i++) {
    float scale = (float)(kiln_histogram_range(&c->histograms[i], method, percentile) / INT8_MAX);
    if (isnormal(scale)) kiln_calibration_put(calibration, c->names.at[i], scale);
  }
}

kiln_status kiln_calibrator_scales(const kiln_calibrator *calibrator, kiln_calibration_method method, double percentile,
                                   kiln_calibration *calibration) {
  if (!calibrator || !calibration) return kiln_null_argument(__func__);
  if (!calibrator->sample_count)
    return kiln_fail(KILN_INVALID_ARGUMENT, "the calibrator has seen no samples; give it one or more");
  if ((unsigned)method > KILN_CALIBRATE_PERCENTILE)
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no calibration method %d; use a kiln_calibration_method",
                     (int)method);
  if (method == KILN_CALIBRATE_PERCENTILE && !(percentile > 50 && percentile <= 100))
    return kiln_fail(KILN_INVALID_ARGUMENT,
                     "the percentile cannot be %g; give one above 50 and up to 100, such as 99.99", percentile);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  put_scales(calibrator, method, percentile, calibration);
  return kiln_trap_end(&trap);
}
