/* A calibrator runs a float32 engine whose outputs are the model's activations, and keeps a histogram of each. */
#include <math.h>

#include "analysis/trial.h"
#include "base/compare.h"
#include "base/threads.h"
#include "formats/format.h"
#include "model/survey.h"
#include "quantize/calibration.h"
#include "quantize/channels.h"
#include "quantize/histogram.h"

/* With fewer images or sequences than this, too many channels have yet to show their range. */
enum { LEAST_ROWS_FOR_CHANNELS = 16 };

typedef struct {
  kiln_tensor value; /* in the latest batch */
  kiln_histogram histogram;
  kiln_channels channels; /* with a count of 0 unless weights multiply it */
  int64_t element_count, row_count;
} watch;

struct kiln_calibrator {
  kiln_arena *arena;
  kiln_engine *engine;
  kiln_context *context;
  kiln_threads *threads;
  kiln_names names;
  watch *watches; /* for each name */
  int sample_count;
};

static void check(kiln_status status) {
  if (status) kiln_raise_status(status);
}

static void destroy_context(void *context) { kiln_context_destroy(context); }

/* A cache for int8 lists every activation, as TensorRT's does: a DLA needs them all. FP8 is for models so large that
 * this would not fit, so there only the factors of weights are watched, and attention stays fused. */
static void choose_tensors(kiln_calibrator *c, const kiln_model *model, bool only_factors) {
  kiln_arena *scratch = kiln_arena_create(c->arena);
  kiln_survey survey = kiln_survey_model(scratch, model, "calibrate");
  kiln_table factors = {.arena = scratch}, products = {.arena = scratch};
  KILN_EACH(port, model->graph.inputs) kiln_names_add(&factors, port->name);
  KILN_EACH(port, model->graph.outputs) kiln_names_add(&factors, port->name);
  KILN_EACH(node, model->graph.nodes) {
    if (kiln_is_product(node) && kiln_is_quantizable(kiln_survey_value(&survey, node->inputs.at[1]), KILN_AT_BUILD))
      kiln_names_add(&factors, node->inputs.at[0]);
    if (!only_factors && kiln_summed_axis(&survey, node) >= 0)
      *kiln_table_slot(&products, node->inputs.at[0], strlen(node->inputs.at[0])) = node;
  }
  kiln_names all = kiln_tensor_names(scratch, model);
  KILN_EACH(name, all)
    if (kiln_is_quantizable(kiln_survey_value(&survey, *name), KILN_PER_RUN) &&
        (!only_factors || kiln_names_have(&factors, *name)))
      KILN_PUSH(c->arena, c->names, *name);
  if (!c->names.count)
    kiln_raise(KILN_INVALID_ARGUMENT, "the model has no floating-point activation to calibrate; build it as it is");

  c->watches = KILN_NEW(c->arena, watch, c->names.count);
  for (int i = 0; i < c->names.count; i++) {
    const kiln_node *product = kiln_table_find(&products, c->names.at[i], strlen(c->names.at[i]));
    if (!product) continue;
    int axis = kiln_summed_axis(&survey, product);
    int count = (int)kiln_dim(kiln_survey_value(&survey, c->names.at[i]), axis).constant;
    c->watches[i].channels = (kiln_channels){axis, count, KILN_NEW(c->arena, kiln_channel, count)};
  }
  kiln_arena_destroy(scratch);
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
  choose_tensors(c, model, given->recipe.quantization == KILN_FLOAT8_E4M3FN);
  kiln_model *bare = kiln_model_copy(arena, model);
  bare->graph.outputs.count = 0;
  c->engine = kiln_trial_engine(arena, NULL, kiln_model_observe(arena, bare, c->names), options);
  check(kiln_context_create(c->engine, &c->context));
  kiln_arena_defer(arena, destroy_context, c->context);
  c->threads = kiln_threads_create(arena, given->threads);
  return c;
}

kiln_status kiln_calibrator_create(const kiln_engine *engine, const kiln_options *options,
                                   kiln_calibrator **out_calibrator) {
  if (!engine || !out_calibrator) return kiln_null_argument(__func__);
  *out_calibrator = NULL;
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_out_of_memory();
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
  watch *w = &c->watches[index];
  kiln_histogram_add(&w->histogram, &w->value);
  if (!w->channels.count) return;
  kiln_channels_add(&w->channels, &w->value);
  w->element_count += kiln_tensor_count(&w->value);
  w->row_count += w->channels.axis ? w->value.shape[0] : 1;
}

static void add_sample(kiln_calibrator *c, const kiln_tensor *inputs) {
  for (int i = 0; i < kiln_engine_input_count(c->engine); i++) check(kiln_context_set_input(c->context, i, &inputs[i]));
  check(kiln_context_run(c->context));
  for (int i = 0; i < c->names.count; i++) {
    check(kiln_context_output(c->context, i, &c->watches[i].value));
    KILN_EACH(input, c->engine->model->graph.inputs)
      if (!strcmp(input->name, c->names.at[i]) && kiln_range_of(&c->watches[i].value).nans)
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
    const watch *w = &c->watches[i];
    float scale = (float)(kiln_histogram_range(&w->histogram, method, percentile) / INT8_MAX);
    if (!isnormal(scale)) continue;
    kiln_scale_entry *entry = kiln_calibration_put(calibration, c->names.at[i], scale);
    bool known = w->row_count >= LEAST_ROWS_FOR_CHANNELS;
    for (int k = 0; k < w->channels.count; k++) known &= isfinite(w->channels.at[k].square) != 0;
    if (known)
      entry->channels =
          kiln_channels_mean(calibration->arena, &w->channels, (double)w->element_count / w->channels.count);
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
