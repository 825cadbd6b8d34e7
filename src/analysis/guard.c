/* The accuracy guard: measures an engine against float32 on samples, and widens what it must. */
#include "analysis/guard.h"

#include <float.h>
#include <math.h>

#include "analysis/judge.h"

#define FLOAT16_LARGEST 65504.0
/* Other inputs may well give four times what the samples did. */
#define FLOAT16_NEAR_LARGEST (FLOAT16_LARGEST / 4)

typedef struct {
  kiln_engine *engine;
  int sample_count;
  const kiln_tensor *samples;
  double max_error; /* 0 for none */
  kiln_reporter reporter;
  kiln_format format;
  char **report;

  kiln_arena *arena;
  const kiln_options *exact;
  kiln_tensors *inputs;     /* for each sample */
  const kiln_tensor **want; /* for each sample */
  kiln_suspects suspects;
  kiln_dtype middle; /* what quantized suspects are widened to: the engine's 16-bit type for as long as that may do */
  int builds;
  const char *worst_output;          /* in the latest measurement */
  double errors[2], milliseconds[2]; /* before and after */
} guard;

static void check(kiln_status status) {
  if (status) kiln_raise_status(status);
}

/* Without a limit, only what is infinite counts. */
static double error_limit(const guard *g) { return g->max_error > 0 ? g->max_error : FLT_MAX; }

/* ---- Measuring */

static void try_sample(guard *g, int number) {
  kiln_arena *scratch = kiln_arena_create(g->arena);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) kiln_raise_status(kiln_status_wrap(kiln_caught(), "sample %d", number));
  kiln_trial_run(scratch, g->engine, &g->inputs[number]);
  kiln_trap_end(&trap);
  kiln_arena_destroy(scratch);
}

static void read_samples(guard *g) {
  const kiln_model *model = g->engine->model;
  g->inputs = KILN_NEW(g->arena, kiln_tensors, g->sample_count);
  for (int n = 0; n < g->sample_count; n++) {
    const kiln_tensor *sample = g->samples + (size_t)n * (size_t)model->graph.inputs.count;
    for (int i = 0; i < model->graph.inputs.count; i++)
      if (sample[i].memory != KILN_MEMORY_HOST)
        kiln_raise(KILN_INVALID_ARGUMENT, "sample %d: input '%s' is on the device; give samples in host memory", n,
                   model->graph.inputs.at[i].name);
    g->inputs[n] = kiln_name_inputs(g->arena, model, sample);
    try_sample(g, n);
  }
}

static void run_in_float32(guard *g) {
  kiln_arena *scratch = kiln_arena_create(g->arena);
  const kiln_model *watched = kiln_model_with_peaks(scratch, g->engine->model, &g->suspects);
  const kiln_engine *engine = kiln_trial_engine(scratch, NULL, watched, g->exact);
  g->want = KILN_NEW(g->arena, const kiln_tensor *, g->sample_count);
  for (int n = 0; n < g->sample_count; n++) {
    kiln_progress(&g->reporter, "Running in float32", n, g->sample_count);
    g->want[n] = kiln_trial_run(g->arena, engine, &g->inputs[n]);
    kiln_note_peaks(scratch, watched, g->want[n], &g->suspects);
  }
  kiln_arena_destroy(scratch);
}

/* The greatest error of any output in any sample. */
static double measure_engine(guard *g, const kiln_engine *engine) {
  double worst = 0;
  for (int n = 0; n < g->sample_count && isfinite(worst); n++) {
    kiln_arena *scratch = kiln_arena_create(g->arena);
    kiln_verdict verdict = kiln_judge(scratch, engine, &g->inputs[n], g->want[n], g->exact, error_limit(g));
    for (int i = 0, best = 0; verdict.error > worst && i < kiln_engine_output_count(engine); i++) {
      if (verdict.outputs[i].error > verdict.outputs[best].error) best = i;
      g->worst_output = engine->model->graph.outputs.at[best].name;
    }
    worst = fmax(worst, verdict.error);
    kiln_arena_destroy(scratch);
  }
  return worst;
}

static void widen(const guard *g, kiln_options *options, const kiln_suspect *suspect, const char *evidence) {
  bool fits_middle = suspect->quantized && suspect->peak <= FLOAT16_NEAR_LARGEST;
  kiln_options_widen(options, suspect->node->label, fits_middle ? g->middle : KILN_FLOAT32, evidence);
}

static double measure_widened(void *user, const bool *wide) {
  enum { USUAL_BUILDS = 24 };
  guard *g = user;
  kiln_progress(&g->reporter, "Guarding accuracy", g->builds, g->builds + USUAL_BUILDS);
  g->builds++;
  kiln_arena *scratch = kiln_arena_create(g->arena);
  kiln_options *options = kiln_trial_options(scratch, g->engine);
  for (int i = 0; i < g->suspects.count; i++)
    if (wide[i]) widen(g, options, &g->suspects.at[i], "a trial");
  double error = measure_engine(g, kiln_trial_engine(scratch, g->engine, g->engine->model, options));
  kiln_arena_destroy(scratch);
  return error;
}

static void destroy_context(void *context) { kiln_context_destroy(context); }

/* The best time of the first sample. */
static double time_engine(const guard *g) {
  enum { LEAST_RUNS = 3, MOST_RUNS = 200, ENOUGH_MILLISECONDS = 200 };
  kiln_arena *scratch = kiln_arena_create(g->arena);
  kiln_context *context;
  check(kiln_context_create(g->engine, &context));
  kiln_arena_defer(scratch, destroy_context, context);
  for (int i = 0; i < kiln_engine_input_count(g->engine); i++)
    check(kiln_context_set_input(context, i, &g->samples[i]));
  double best = INFINITY, total = 0, milliseconds;
  for (int n = 0; n < LEAST_RUNS || (n < MOST_RUNS && total < ENOUGH_MILLISECONDS); n++) {
    check(kiln_context_time(context, 1, &milliseconds));
    best = fmin(best, milliseconds);
    total += milliseconds;
  }
  kiln_arena_destroy(scratch);
  return best;
}

/* ---- Deciding */

static int quantized_count(const guard *g) {
  int count = 0;
  KILN_EACH(suspect, g->suspects) count += suspect->quantized;
  return count;
}

/* With a limit, a factor that only came close is widened if the error calls for it. Returns the error afterwards. */
static double widen_by_range(guard *g) {
  if (g->max_error > 0 && g->errors[0] <= g->max_error) return g->errors[0];
  bool *wide = KILN_NEW(g->arena, bool, g->suspects.count), any = false;
  KILN_EACH(suspect, g->suspects) {
    if (suspect->quantized || suspect->peak <= (g->max_error > 0 ? FLOAT16_LARGEST : FLOAT16_NEAR_LARGEST)) continue;
    suspect->evidence = kiln_sprintf(g->arena, "a factor reaches %.3g, %s the limit of float16", suspect->peak,
                                     suspect->peak > FLOAT16_LARGEST ? "beyond" : "close to");
    any = wide[suspect - g->suspects.at] = true;
  }
  return any ? measure_widened(g, wide) : g->errors[0];
}

static double search(guard *g, const kiln_error_gauge *gauge) {
  kiln_precision precision = g->engine->options->recipe.precision;
  g->middle = KILN_FLOAT32;
  if (quantized_count(g) && precision != KILN_PRECISION_FP32)
    g->middle = precision == KILN_PRECISION_FP16 ? KILN_FLOAT16 : KILN_BFLOAT16;
  double start = widen_by_range(g), error = kiln_search_widening(g->arena, &g->suspects, start, gauge);
  if (error <= gauge->limit || g->middle == KILN_FLOAT32) return error;
  g->middle = KILN_FLOAT32;
  return kiln_search_widening(g->arena, &g->suspects, start, gauge);
}

static _Noreturn void give_up(const guard *g) {
  const kiln_recipe *recipe = &g->engine->options->recipe;
  const char *remedy = recipe->strongly_typed ? "drop strong typing, which forbids widening"
                       : recipe->rules.count  ? "drop the layer rules that ask for 8 or 16 bits, or allow more"
                                              : "allow more";
  if (!isfinite(g->errors[1]))
    kiln_raise(KILN_INVALID_ARGUMENT,
               "output '%s' overflows or changes its shape even with all %d nodes widened that can be; %s",
               g->worst_output, g->suspects.count, recipe->strongly_typed || recipe->rules.count ? remedy : "use fp32");
  kiln_raise(KILN_INVALID_ARGUMENT,
             "an error of %g cannot be met: output '%s' is off by %.2g even with all %d nodes widened that can be; %s",
             g->max_error, g->worst_output, g->errors[1], g->suspects.count, remedy);
}

/* ---- Reporting */

static int widened_count(const guard *g) {
  int count = 0;
  KILN_EACH(suspect, g->suspects) count += suspect->evidence != NULL;
  return count;
}

static const char *error_text(kiln_arena *arena, double error, const char *if_infinite) {
  return isfinite(error) ? kiln_sprintf(arena, "%.3g", error) : if_infinite;
}

static void report_json(kiln_text *text, const guard *g) {
  kiln_print(text, "{\"samples\": %d, \"rounded_nodes\": %d, \"error_before\": %s, \"error\": %s, ", g->sample_count,
             g->suspects.count, error_text(g->arena, g->errors[0], "null"), error_text(g->arena, g->errors[1], "null"));
  kiln_print(text, "\"ms_before\": %.6g, \"ms\": %.6g, \"widened\": [", g->milliseconds[0], g->milliseconds[1]);
  const char *separator = "";
  KILN_EACH(suspect, g->suspects) {
    if (!suspect->evidence) continue;
    kiln_print(text, "%s{\"node\": ", separator);
    kiln_print_json_string(text, suspect->node->label);
    kiln_print(text, ", \"reason\": ");
    kiln_print_json_string(text, suspect->evidence);
    kiln_print(text, "}");
    separator = ", ";
  }
  kiln_print(text, "]}");
}

static void report_text(kiln_text *text, const guard *g) {
  kiln_print(text, "Widened %d of the %d nodes that ran in %s bits, by %d sample%s\n", widened_count(g),
             g->suspects.count,
             !quantized_count(g)                       ? "16"
             : quantized_count(g) == g->suspects.count ? "8"
                                                       : "8 or 16",
             g->sample_count, g->sample_count == 1 ? "" : "s");
  KILN_EACH(suspect, g->suspects)
    if (suspect->evidence)
      kiln_print(text, "  %s (%s): %s\n", suspect->node->label, suspect->node->op_type, suspect->evidence);
  kiln_print(text, "Error  %.3g", g->errors[1]);
  if (!widened_count(g)) return;
  kiln_print(text, ", from %s\n", error_text(g->arena, g->errors[0], "overflow"));
  kiln_print(text, "Time   %.3f ms, from %.3f ms (%+.1f%%)", g->milliseconds[1], g->milliseconds[0],
             100 * (g->milliseconds[1] / g->milliseconds[0] - 1));
}

/* ---- The whole */

static void check_weights(const kiln_engine *engine) {
  KILN_EACH(weight, engine->model->graph.weights)
    if (weight->data_dtype != weight->dtype)
      kiln_raise(KILN_INVALID_ARGUMENT, "the engine's file holds its weights rounded; guard one built from the model");
}

static void run_guard(kiln_arena *scratch, void *user) {
  guard *g = user;
  g->arena = scratch;
  kiln_engine_check_runnable(scratch, g->engine);
  check_weights(g->engine);
  read_samples(g);
  g->exact = kiln_trial_options_fp32(scratch, g->engine, false);
  if (!g->engine->dla) g->suspects = kiln_find_suspects(scratch, g->engine, g->samples);
  run_in_float32(g);
  g->errors[0] = measure_engine(g, g->engine);
  if (g->engine->dla && g->errors[0] > error_limit(g))
    kiln_raise(KILN_INVALID_ARGUMENT,
               "output '%s' is off by %.2g, and the guard widens no layer of DLA; "
               "choose layers with --layerPrecisions or --layerDeviceTypes",
               g->worst_output, g->errors[0]);
  kiln_error_gauge gauge = {measure_widened, g, error_limit(g)};
  g->errors[1] = search(g, &gauge);
  if (g->errors[1] > gauge.limit) give_up(g);

  g->milliseconds[0] = g->milliseconds[1] = time_engine(g);
  kiln_options *options = kiln_trial_options(scratch, g->engine);
  options->optimization_level = g->engine->options->optimization_level; /* This one is the result. */
  KILN_EACH(suspect, g->suspects) {
    if (suspect->evidence) widen(g, options, suspect, suspect->evidence);
    else if (!suspect->quantized && suspect->peak > FLOAT16_NEAR_LARGEST)
      kiln_log(&g->engine->options->reporter, KILN_LOG_WARNING,
               "node '%s' stays in float16 with a factor that reaches %.3g; pin it to fp32 if inputs may be larger",
               suspect->node->label, suspect->peak);
  }
  kiln_progress(&g->reporter, "Guarding accuracy", 1, 1);
  if (widened_count(g)) {
    options->reporter = g->reporter;
    kiln_engine_recompile(g->engine, options);
    g->milliseconds[1] = time_engine(g);
    /* Tuned kernels sum in another order than those of the trials. */
    g->errors[1] = measure_engine(g, g->engine);
    if (g->errors[1] > gauge.limit)
      kiln_raise(KILN_INVALID_ARGUMENT, "with the tuned kernels, output '%s' is off by %.3g; allow a little more",
                 g->worst_output, g->errors[1]);
  }
  kiln_text text = {.arena = scratch};
  (g->format == KILN_FORMAT_JSON ? report_json : report_text)(&text, g);
  *g->report = kiln_text_export(&text);
}

kiln_status kiln_engine_guard(kiln_engine *engine, const kiln_options *options, int sample_count,
                              const kiln_tensor *samples, double max_error, kiln_format format, char **out_report) {
  if (!engine || !samples || !out_report) return kiln_null_argument(__func__);
  if (sample_count < 1) return kiln_fail(KILN_INVALID_ARGUMENT, "the guard has no samples; give it one or more");
  if (!(max_error >= 0))
    return kiln_fail(KILN_INVALID_ARGUMENT, "the error cannot be held to %g; give a limit such as 0.01", max_error);
  kiln_status status = kiln_check_index("format", (int)format, KILN_FORMAT_JSON + 1);
  guard g = {engine, sample_count, samples, max_error, options ? options->reporter : (kiln_reporter){0},
             format, out_report};
  return status ? status : kiln_engine_call(engine, run_guard, &g);
}
