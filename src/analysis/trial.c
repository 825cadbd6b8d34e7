#include "analysis/trial.h"

static void check(kiln_status status) {
  if (status) kiln_raise_status(status);
}

kiln_options *kiln_trial_options(kiln_arena *arena, const kiln_engine *subject) {
  kiln_options *options = kiln_options_copy(arena, subject->options);
  options->target = kiln_engine_target(subject);
  options->reporter = (kiln_reporter){0};
  options->optimization_level = 0; /* A trial runs once or twice. It still takes what has been tuned already. */
  return options;
}

kiln_options *kiln_trial_options_for_part(kiln_arena *arena, const kiln_engine *subject) {
  kiln_options *options = kiln_trial_options(arena, subject);
  options->recipe.shapes.count = options->recipe.axes.count = options->recipe.examples.count = 0;
  options->recipe.strategy = KILN_STRATEGY_RANGE;
  return options;
}

kiln_options *kiln_trial_options_fp32(kiln_arena *arena, const kiln_engine *subject, bool plain) {
  kiln_options *options = kiln_options_copy(arena, NULL);
  options->target = KILN_TARGET_CPU;
  options->threads = subject->options->threads;
  kiln_recipe_set_float32(arena, &options->recipe);
  options->recipe.reference = plain;
  return options;
}

static void destroy_engine(void *engine) { kiln_engine_destroy(engine); }
static void destroy_context(void *context) { kiln_context_destroy(context); }

kiln_engine *kiln_trial_engine(kiln_arena *arena, const kiln_engine *subject, const kiln_model *model,
                               const kiln_options *options) {
  kiln_engine *engine;
  check(kiln_engine_from_model(model, options, subject && subject->first ? &subject->first->program->code : NULL,
                               &engine));
  kiln_arena_defer(arena, destroy_engine, engine);
  return engine;
}

kiln_tensor kiln_tensor_copy(kiln_arena *arena, const kiln_tensor *tensor) {
  kiln_tensor copy = *tensor;
  copy.shape = kiln_duplicate(arena, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
  copy.data = kiln_duplicate(arena, tensor->data, kiln_tensor_bytes(tensor));
  return copy;
}

kiln_tensor *kiln_trial_run(kiln_arena *arena, const kiln_engine *engine, const kiln_tensors *inputs) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_context *context;
  check(kiln_context_create(engine, &context));
  kiln_arena_defer(scratch, destroy_context, context);
  for (int i = 0; i < kiln_engine_input_count(engine); i++)
    check(kiln_context_set_input(context, i, kiln_tensors_find(inputs, kiln_engine_input_name(engine, i))));
  check(kiln_context_run(context));

  kiln_tensor *outputs = KILN_NEW(arena, kiln_tensor, kiln_engine_output_count(engine));
  for (int i = 0; i < kiln_engine_output_count(engine); i++) {
    check(kiln_context_output(context, i, &outputs[i]));
    outputs[i] = kiln_tensor_copy(arena, &outputs[i]);
  }
  kiln_arena_destroy(scratch);
  return outputs;
}

kiln_tensor *kiln_trial(kiln_arena *arena, const kiln_engine *subject, const kiln_model *model,
                        const kiln_options *options, const kiln_tensors *inputs) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_tensor *outputs = kiln_trial_run(arena, kiln_trial_engine(scratch, subject, model, options), inputs);
  kiln_arena_destroy(scratch);
  return outputs;
}

kiln_tensors kiln_name_inputs(kiln_arena *arena, const kiln_model *model, const kiln_tensor *inputs) {
  kiln_tensors named = {.arena = arena};
  for (int i = 0; i < model->graph.inputs.count; i++)
    kiln_tensors_put(&named, model->graph.inputs.at[i].name, &inputs[i]);
  return named;
}

kiln_tensors kiln_copy_inputs(kiln_arena *arena, const kiln_model *model, const kiln_tensors *inputs) {
  kiln_tensors copy = {.arena = arena};
  KILN_EACH(input, model->graph.inputs) kiln_tensors_put(&copy, input->name, kiln_tensors_find(inputs, input->name));
  return copy;
}
