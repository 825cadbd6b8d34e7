#include <string.h>

#include "base/budget.h"
#include "dla/dla.h"
#include "engine/engine.h"
#include "quantize/quantize.h"
#include "recipe/constraints.h"

/* Of those that no context is using. */
enum { MOST_IDLE_VARIANTS = 16 };

static int input_count(const kiln_engine *engine) { return engine->model->graph.inputs.count; }

static kiln_tensor *copy_pins(kiln_arena *arena, int count, const kiln_input_role *roles, const kiln_tensor *inputs) {
  kiln_tensor *pins = NULL;
  for (int i = 0; i < count; i++) {
    if (!roles[i].pins_shape) continue;
    if (!pins) pins = KILN_NEW(arena, kiln_tensor, count);
    pins[i] = inputs[i];
    if (inputs[i].rank)
      pins[i].shape = kiln_duplicate(arena, inputs[i].shape, (size_t)inputs[i].rank * sizeof(int64_t));
    size_t bytes = roles[i].pins_value ? kiln_tensor_bytes(&inputs[i]) : 0;
    pins[i].data = bytes ? kiln_duplicate(arena, inputs[i].data, bytes) : NULL;
  }
  return pins;
}

bool kiln_variant_matches(const kiln_variant *variant, int count, const kiln_tensor *inputs) {
  for (int i = 0; variant->pins && i < count; i++) {
    const kiln_tensor *pin = &variant->pins[i];
    if (!variant->roles[i].pins_shape) continue;
    if (pin->rank != inputs[i].rank) return false;
    for (int axis = 0; axis < pin->rank; axis++)
      if (pin->shape[axis] != inputs[i].shape[axis]) return false;
    if (pin->data && memcmp(pin->data, inputs[i].data, kiln_tensor_bytes(pin)) != 0) return false;
  }
  return true;
}

/* Its graph is NULL if an input must be pinned and `inputs` is NULL. */
static kiln_variant *lower(const kiln_engine *engine, kiln_arena *arena, const kiln_tensor *inputs, bool exact) {
  kiln_variant *variant = KILN_NEW(arena, kiln_variant, 1);
  *variant = (kiln_variant){
      arena, exact, kiln_duplicate(arena, engine->roles, (size_t)input_count(engine) * sizeof(kiln_input_role))};
  const kiln_model *model = engine->stripped ? kiln_model_fill(arena, engine->model) : engine->compiled;
  variant->graph = kiln_lower_model(arena, model, &(kiln_lowering){variant->roles, inputs, exact, engine->node_pins});
  if (inputs) variant->pins = copy_pins(arena, input_count(engine), variant->roles, inputs);
  return variant;
}

static int64_t *symbols_for(const kiln_variant *variant, const kiln_tensor *inputs) {
  int64_t *symbols = KILN_NEW(variant->arena, int64_t, kiln_symbol_count(variant->graph->sizes));
  kiln_symbols_from_inputs(variant->graph->sizes, inputs, symbols);
  return symbols;
}

static bool is_right_for(const kiln_variant *variant, const kiln_tensor *inputs) {
  const int64_t *symbols = symbols_for(variant, inputs);
  return kiln_assumptions_hold(variant->graph, symbols,
                               kiln_evaluate_sizes(variant->arena, variant->graph->sizes, symbols));
}

static kiln_program_request request_for(const kiln_engine *engine) {
  const kiln_recipe *recipe = &engine->options->recipe;
  return (kiln_program_request){engine->device,
                                &engine->options->reporter,
                                {engine->dla ? KILN_PRECISION_FP32 : recipe->precision,
                                 engine->device->backend->target == KILN_TARGET_CUDA, recipe->reference,
                                 engine->device->float8},
                                recipe->tf32 && !engine->dla,
                                recipe->workspace_bytes,
                                &engine->known_code,
                                engine->first && engine->first->program ? engine->first->program->packed : NULL,
                                .cache_folder = engine->cache_folder,
                                .choices = &engine->known_choices,
                                .timing_cache = engine->timing_cache,
                                .cudnn = recipe->cudnn,
                                .level = engine->timing_cache ? engine->options->optimization_level : 0};
}

/* ---- At build */

static bool is_one_shape(const kiln_variant *variant, const kiln_profile *profile) {
  const int64_t *least = symbols_for(variant, profile->corners[KILN_BOUND_MIN]),
                *most = symbols_for(variant, profile->corners[KILN_BOUND_MAX]);
  return !memcmp(least, most, (size_t)kiln_symbol_count(variant->graph->sizes) * sizeof *least);
}

static void compile_for_profiles(const kiln_engine *engine, kiln_variant *variant) {
  kiln_program_request request = request_for(engine);
  const kiln_profiles *profiles = &engine->profiles;
  request.guessed = !profiles->list.count;
  request.only_these = !request.guessed;
  KILN_EACH(profile, profiles->list) {
    const kiln_tensor *usual = profile->corners[KILN_BOUND_OPT];
    bool served_here = is_right_for(engine->first, usual) == (variant == engine->first);
    if (served_here) KILN_PUSH(variant->arena, request.shapes, symbols_for(variant, usual));
    request.only_these &= served_here && is_one_shape(variant, profile);
  }
  request.specialise = request.shapes.count ||
                       (!profiles->list.count && profiles->usual_is_valid && is_right_for(variant, profiles->usual));
  if (!request.shapes.count) KILN_PUSH(variant->arena, request.shapes, symbols_for(variant, profiles->usual));
  variant->program = kiln_program_create(variant->arena, variant->graph, &request);
}

static bool profiles_need_exact(const kiln_engine *engine) {
  KILN_EACH(profile, engine->profiles.list)
    for (int bound = KILN_BOUND_MIN; bound <= KILN_BOUND_MAX; bound++)
      if (!is_right_for(engine->first, profile->corners[bound])) return true;
  return false;
}

void kiln_engine_compile(kiln_engine *engine) {
  const kiln_options *options = engine->options;
  kiln_arena *arena = kiln_arena_create(engine->arena); /* No variant outlives the first. */
  if (options->recipe.dla && !engine->stripped) {
    engine->dla = kiln_dla_plan_create(arena, engine->model, options);
    engine->dla_name = kiln_sprintf(arena, "a software model of %s's DLA on %s", kiln_dla_name(options->recipe.dla),
                                    engine->device->name);
    engine->compiled = engine->dla->simulation;
    engine->node_pins = engine->dla->pins;
  } else {
    engine->compiled = engine->stripped ? engine->model : kiln_quantize_model(arena, engine->model, options);
    engine->node_pins = kiln_pins_resolve(engine->arena, engine->compiled, &options->recipe);
  }
  engine->roles = KILN_NEW(engine->arena, kiln_input_role, input_count(engine));
  kiln_variant *first = lower(engine, arena, NULL, false), *exact = NULL;
  engine->roles = first->roles;
  engine->profiles = kiln_profiles_resolve(engine->arena, engine->model, engine->roles, first->graph, &options->recipe,
                                           &options->reporter);
  if (first->graph) engine->first = first;
  if (first->graph && profiles_need_exact(engine)) exact = lower(engine, kiln_arena_create(engine->arena), NULL, true);
  if (exact && exact->graph)
    engine->profiles = kiln_profiles_resolve(engine->arena, engine->model, engine->roles, exact->graph,
                                             &options->recipe, &(kiln_reporter){0});
  kiln_engine_find_signature(engine);
  if (engine->stripped) return;

  if (first->graph) compile_for_profiles(engine, first);
  if (exact && exact->graph) compile_for_profiles(engine, engine->others = exact);
}

/* ---- At run time, with the lock held */

static void evict_idle(kiln_engine *engine) {
  int idle = 0;
  for (kiln_variant **link = &engine->others; *link;) {
    kiln_variant *variant = *link;
    if (!variant->pins || variant->users || ++idle < MOST_IDLE_VARIANTS) {
      link = &variant->next;
      continue;
    }
    *link = variant->next;
    kiln_arena_destroy(variant->arena);
  }
}

static int first_late_symbol(const kiln_size_pool *pool) {
  int n = 0;
  while (n < kiln_symbol_count(pool) && kiln_symbol_at(pool, n)->kind != KILN_SYMBOL_LATE) n++;
  return n;
}

static kiln_variant *compile_for_inputs(kiln_engine *engine, kiln_arena *arena, const kiln_tensor *inputs, bool exact) {
  kiln_variant *variant = lower(engine, arena, inputs, exact);
  if (!is_right_for(variant, inputs) && !exact) return NULL;
  const int64_t *symbols = symbols_for(variant, inputs);
  const kiln_size_pool *pool = variant->graph->sizes;
  kiln_requirements_check(arena, engine->model, variant->graph, symbols, kiln_evaluate_sizes(arena, pool, symbols),
                          first_late_symbol(pool));
  kiln_log(&engine->options->reporter, KILN_LOG_INFO, "compiling the model again, for %s",
           variant->pins ? "these values of the inputs that decide its axes and ranks"
                         : "unusual shapes, such as empty ones");
  kiln_program_request request = request_for(engine);
  KILN_PUSH(arena, request.shapes, symbols);
  variant->program = kiln_program_create(arena, variant->graph, &request);
  return variant;
}

static kiln_variant *find_or_compile(kiln_engine *engine, const kiln_tensor *inputs, bool exact) {
  for (kiln_variant *variant = engine->others; variant; variant = variant->next)
    if (variant->exact == exact && kiln_variant_matches(variant, input_count(engine), inputs)) return variant;
  evict_idle(engine);
  kiln_arena *arena = kiln_arena_create(engine->arena);
  kiln_budget budget;
  kiln_budget_begin(&budget, engine->options->memory_limit_bytes);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_budget_end(&budget);
    kiln_arena_destroy(arena);
    kiln_raise_status(kiln_caught());
  }
  kiln_variant *variant = compile_for_inputs(engine, arena, inputs, exact);
  kiln_trap_end(&trap);
  kiln_budget_end(&budget);
  if (!variant) {
    kiln_arena_destroy(arena);
    return NULL;
  }
  variant->next = engine->others;
  return engine->others = variant;
}

kiln_variant *kiln_variant_acquire(kiln_engine *engine, const kiln_tensor *inputs, bool exact) {
  if (engine->first && !exact) return engine->first;
  pthread_mutex_lock(&engine->lock);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    pthread_mutex_unlock(&engine->lock);
    kiln_raise_status(kiln_caught());
  }
  kiln_variant *variant = find_or_compile(engine, inputs, exact);
  kiln_trap_end(&trap);
  if (variant) variant->users++;
  pthread_mutex_unlock(&engine->lock);
  return variant;
}

void kiln_variant_release(kiln_engine *engine, kiln_variant *variant) {
  if (variant == engine->first) return;
  pthread_mutex_lock(&engine->lock);
  variant->users--;
  pthread_mutex_unlock(&engine->lock);
}
