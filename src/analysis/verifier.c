/* The public functions of a verifier. */
#include "analysis/verifier.h"

#include <math.h>

static double tolerance_of(kiln_dtype dtype) {
  if (kiln_is_8_bit(dtype)) return 1e-1;
  return dtype == KILN_BFLOAT16 ? 3e-2 : dtype == KILN_FLOAT16 ? 1e-2 : 1e-4;
}

/* The reference takes 8-bit tensors as they are, and widens 16-bit ones. */
static double tolerance_of_stored(kiln_dtype dtype) { return kiln_is_8_bit(dtype) ? 0 : tolerance_of(dtype); }

static double usual_tolerance(const kiln_engine *engine) {
  static const kiln_dtype types[] = {[KILN_PRECISION_FP32] = KILN_FLOAT32,
                                     [KILN_PRECISION_FP16] = KILN_FLOAT16,
                                     [KILN_PRECISION_BF16] = KILN_BFLOAT16};
  const kiln_recipe *recipe = &engine->options->recipe;
  const kiln_source_graph *graph = &engine->model->graph;
  /* TF32 has the digits of float16, and DLA has no more. */
  double tolerance =
      fmax(tolerance_of(types[recipe->precision]), recipe->tf32 || recipe->dla ? tolerance_of(KILN_FLOAT16) : 0);
  tolerance = fmax(tolerance, tolerance_of(recipe->quantization));
  KILN_EACH(rule, recipe->rules)
    for (int i = 0; i < rule->count; i++) tolerance = fmax(tolerance, tolerance_of(rule->dtypes[i]));
  KILN_EACH(weight, graph->weights) tolerance = fmax(tolerance, tolerance_of_stored(weight->dtype));
  KILN_EACH(input, graph->inputs) tolerance = fmax(tolerance, tolerance_of_stored(input->dtype));
  KILN_EACH(output, graph->outputs) tolerance = fmax(tolerance, tolerance_of_stored(output->dtype));
  /* An output that lies next to a step's edge may fall on either side. */
  KILN_EACH(format, recipe->formats)
    if (format->side == KILN_SIDE_OUTPUT && kiln_dtype_bytes(format->dtype) == 1)
      tolerance = fmax(tolerance, tolerance_of(KILN_FLOAT16));
  return tolerance;
}

kiln_status kiln_verifier_create(const kiln_engine *engine, double tolerance, kiln_verifier **out_verifier) {
  if (!engine || !out_verifier) return kiln_null_argument(__func__);
  *out_verifier = NULL;
  if (!isfinite(tolerance) || tolerance < 0 || tolerance >= 1)
    return kiln_fail(KILN_INVALID_ARGUMENT, "the tolerance is %g; use a relative error below 1, such as 0.01",
                     tolerance);
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_out_of_memory();
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(arena);
    return kiln_caught();
  }
  kiln_engine_check_runnable(arena, engine);
  kiln_verifier verifier = {arena, engine, tolerance > 0 ? tolerance : usual_tolerance(engine),
                            kiln_trial_options_fp32(arena, engine, true),
                            .outputs = KILN_NEW(arena, kiln_checked_output, kiln_engine_output_count(engine))};
  *out_verifier = kiln_duplicate(arena, &verifier, sizeof verifier);
  return kiln_trap_end(&trap);
}

void kiln_verifier_destroy(kiln_verifier *verifier) {
  if (verifier) kiln_arena_destroy(verifier->arena);
}

typedef void (*task)(kiln_verifier *verifier, kiln_arena *scratch, void *user);

static kiln_status call_in(kiln_verifier *verifier, kiln_arena *scratch, task work, void *user) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  work(verifier, scratch, user);
  return kiln_trap_end(&trap);
}

static kiln_status call(kiln_verifier *verifier, task work, void *user) {
  kiln_arena *scratch = kiln_arena_create(NULL);
  if (!scratch) return kiln_out_of_memory();
  kiln_status status = call_in(verifier, scratch, work, user);
  kiln_arena_destroy(scratch);
  return status;
}

static const kiln_tensor *run_reference(kiln_verifier *verifier, kiln_arena *arena, const kiln_tensors *inputs) {
  const kiln_engine *engine = verifier->engine;
  if (!verifier->reference)
    verifier->reference = kiln_trial_engine(verifier->arena, engine, engine->model, verifier->plain);
  return kiln_trial_run(arena, verifier->reference, inputs);
}

/* ---- Checking samples */

typedef struct {
  const char *name;
  const kiln_tensor *inputs, *saved;
  int *passed;
} sample_request;

static void check_tensor(const kiln_tensor *tensor, const char *kind, const char *name) {
  bool valid = kiln_dtype_bytes(tensor->dtype) && tensor->rank >= 0 && (!tensor->rank || tensor->shape);
  for (int i = 0; valid && i < tensor->rank; i++) valid = tensor->shape[i] >= 0;
  if (!valid || (!tensor->data && kiln_tensor_bytes(tensor)))
    kiln_raise(KILN_INVALID_ARGUMENT, "%s '%s' lacks a type, a shape or data; give a whole tensor", kind, name);
  if (tensor->memory != KILN_MEMORY_HOST)
    kiln_raise(KILN_INVALID_ARGUMENT, "%s '%s' is in device memory; verifying needs it in host memory", kind, name);
}

static const kiln_tensor *copy_tensors(kiln_arena *arena, int count, const kiln_tensor *tensors) {
  kiln_tensor *copies = KILN_NEW(arena, kiln_tensor, count);
  for (int i = 0; i < count; i++) copies[i] = kiln_tensor_copy(arena, &tensors[i]);
  return copies;
}

/* These two describe the sample that is about to be added, and change nothing yet. */

static kiln_worst_sample *as_worst(const kiln_verifier *verifier, const kiln_tensor *inputs, const kiln_tensor *want) {
  const kiln_model *model = verifier->engine->model;
  kiln_arena *arena = kiln_arena_create(verifier->arena);
  kiln_worst_sample *worst = KILN_NEW(arena, kiln_worst_sample, 1);
  *worst = (kiln_worst_sample){arena, verifier->samples.count,
                               kiln_name_inputs(arena, model, copy_tensors(arena, model->graph.inputs.count, inputs))};
  worst->subject =
      (kiln_case){verifier->engine, &worst->inputs, want ? copy_tensors(arena, model->graph.outputs.count, want) : NULL,
                  .tolerance = verifier->tolerance};
  return worst;
}

static kiln_checked_output worst_output(const kiln_verifier *verifier, const kiln_verdict *verdict, int i) {
  int sample = verifier->samples.count;
  if (sample && verdict->outputs[i].error <= verifier->outputs[i].difference.error) return verifier->outputs[i];
  return (kiln_checked_output){sample, verdict->outputs[i],
                               kiln_dims_string(verifier->arena, verdict->got[i].rank, verdict->got[i].shape),
                               kiln_dims_string(verifier->arena, verdict->want[i].rank, verdict->want[i].shape)};
}

static void check_sample(kiln_verifier *verifier, kiln_arena *scratch, void *user) {
  const sample_request *r = user;
  const kiln_engine *engine = verifier->engine;
  int count = kiln_engine_output_count(engine);
  for (int i = 0; i < kiln_engine_input_count(engine); i++)
    check_tensor(&r->inputs[i], "input", kiln_engine_input_name(engine, i));
  for (int i = 0; r->saved && i < count; i++)
    check_tensor(&r->saved[i], "saved output", kiln_engine_output_name(engine, i));
  kiln_tensors inputs = kiln_name_inputs(scratch, engine->model, r->inputs);

  /* The engine runs first, so that a sample that it refuses is refused at once. */
  const kiln_tensor *got = kiln_trial_run(scratch, engine, &inputs), *want = NULL;
  kiln_verdict verdict = r->saved ? kiln_judge_plainly(scratch, count, got, r->saved) : (kiln_verdict){INFINITY};
  kiln_checked_sample sample = {.saved = r->saved != NULL};
  if (verdict.error > verifier->tolerance) {
    want = run_reference(verifier, scratch, &inputs);
    if (r->saved) sample.saved_error = kiln_judge_plainly(scratch, count, want, r->saved).error;
    if (sample.saved_error <= verifier->tolerance) {
      kiln_verdict judged = kiln_judge(scratch, engine, &inputs, want, verifier->plain, verifier->tolerance);
      if (!r->saved || judged.chooser) verdict = judged;
    }
  }
  sample.name = kiln_string(verifier->arena, r->name, strlen(r->name));
  sample.error = verdict.error;
  sample.chooser = verdict.chooser;
  sample.score_error = verdict.score_error;
  kiln_checked_output *outputs = KILN_NEW(scratch, kiln_checked_output, count);
  for (int i = 0; i < count; i++) outputs[i] = worst_output(verifier, &verdict, i);
  kiln_worst_sample *worst = verifier->worst;
  if (!worst || sample.error > verifier->samples.at[worst->sample].error) worst = as_worst(verifier, r->inputs, want);

  KILN_PUSH(verifier->arena, verifier->samples, sample); /* Nothing fails after this. */
  for (int i = 0; i < count; i++) verifier->outputs[i] = outputs[i];
  if (verifier->worst && verifier->worst != worst) kiln_arena_destroy(verifier->worst->arena);
  verifier->worst = worst;
  if (r->passed) *r->passed = sample.error <= verifier->tolerance;
}

kiln_status kiln_verifier_check(kiln_verifier *verifier, const char *name, const kiln_tensor *inputs,
                                const kiln_tensor *saved_outputs, int *out_passed) {
  if (!verifier || !name || (!inputs && kiln_engine_input_count(verifier->engine))) return kiln_null_argument(__func__);
  kiln_status status = call(verifier, check_sample, &(sample_request){name, inputs, saved_outputs, out_passed});
  return status ? kiln_status_wrap(status, "sample '%s'", name) : KILN_OK;
}

/* ---- Diagnosing */

static void require_samples(const kiln_verifier *verifier) {
  if (!verifier->worst)
    kiln_raise(KILN_INVALID_ARGUMENT, "the verifier has no samples; call kiln_verifier_check first");
}

/* A diagnosis takes dozens of exact runs. The CPU's fast kernels make them, once they are seen to be right here. */
static const kiln_options *choose_exact(const kiln_verifier *verifier, kiln_arena *scratch) {
  const kiln_case *c = &verifier->worst->subject;
  const kiln_options *fast = kiln_trial_options_fp32(verifier->worst->arena, c->engine, false);
  const kiln_tensor *got = kiln_trial(scratch, c->engine, c->engine->model, fast, c->inputs);
  double error = kiln_judge_plainly(scratch, kiln_engine_output_count(c->engine), got, c->want).error;
  return error <= c->tolerance / 4 ? fast : verifier->plain;
}

static void diagnose(kiln_verifier *verifier, kiln_arena *scratch, void *user) {
  (void)user;
  require_samples(verifier);
  kiln_worst_sample *worst = verifier->worst;
  kiln_case *c = &worst->subject;
  if (worst->diagnosed) return;
  if (verifier->engine->dla) {
    worst->finding = (kiln_finding){kiln_trace_dla(worst->arena, c), -1};
    worst->diagnosed = true;
    return;
  }
  if (!c->want) c->want = run_reference(verifier, worst->arena, c->inputs);
  c->exact = choose_exact(verifier, scratch);
  if (kiln_verifier_passes(verifier)) {
    worst->finding = (kiln_finding){kiln_trace_nodes(worst->arena, c, kiln_find_group_ends(scratch, c->engine)), -1};
  } else {
    worst->finding = kiln_locate_error(worst->arena, c);
    if (worst->finding.node) worst->remedy = kiln_find_remedy(worst->arena, c, &worst->finding);
  }
  worst->diagnosed = true;
}

kiln_status kiln_verifier_diagnose(kiln_verifier *verifier) {
  return verifier ? call(verifier, diagnose, NULL) : kiln_null_argument(__func__);
}

static void reduce(kiln_verifier *verifier, kiln_arena *scratch, void *folder) {
  require_samples(verifier);
  if (kiln_verifier_passes(verifier))
    kiln_raise(KILN_INVALID_ARGUMENT, "every sample passes, so there is nothing to reduce; use a lower tolerance");
  if (verifier->engine->dla)
    kiln_raise(KILN_UNSUPPORTED, "an engine for DLA cannot be reduced; cut the model, and verify the part");
  diagnose(verifier, scratch, NULL);
  kiln_worst_sample *worst = verifier->worst;
  if (!worst->finding.node && verifier->samples.at[worst->sample].saved) return;
  const char *kept = kiln_string(worst->arena, folder, strlen(folder)); /* Nothing may fail once it is written. */
  worst->reduced_nodes = kiln_write_reduced(scratch, &worst->subject, &worst->finding, folder);
  worst->reduced_folder = kept;
}

kiln_status kiln_verifier_reduce(kiln_verifier *verifier, const char *folder) {
  return verifier && folder ? call(verifier, reduce, (void *)folder) : kiln_null_argument(__func__);
}

typedef struct {
  kiln_format format;
  char **text;
} text_request;

static void describe(kiln_verifier *verifier, kiln_arena *scratch, void *user) {
  const text_request *r = user;
  require_samples(verifier);
  kiln_text text = {.arena = scratch};
  (r->format == KILN_FORMAT_JSON ? kiln_print_verification_json : kiln_print_verification)(&text, verifier);
  *r->text = kiln_text_export(&text);
}

kiln_status kiln_verifier_describe(const kiln_verifier *verifier, kiln_format format, char **out_text) {
  if (!verifier || !out_text) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("format", (int)format, KILN_FORMAT_JSON + 1);
  return status ? status : call((kiln_verifier *)verifier, describe, &(text_request){format, out_text});
}
