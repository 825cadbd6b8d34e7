/* From an engine to the contents of its file. */
#include "engine/engine.h"

const char *kiln_engine_device_kind(const kiln_engine *engine) {
  return engine->device->kind ? engine->device->kind : engine->device->name;
}

static void add_cache(kiln_arena *arena, kiln_engine_file *contents, const kiln_choices *choices,
                      const kiln_code_cache *code) {
  KILN_EACH(choice, *choices) KILN_PUSH(arena, contents->choices, *choice);
  KILN_EACH(entry, *code) KILN_PUSH(arena, contents->code, *entry);
}

kiln_engine_file kiln_engine_contents(kiln_arena *scratch, const kiln_engine *engine) {
  kiln_engine_file contents = {engine->model, engine->options->recipe, engine->target,
                               .device = kiln_engine_device_kind(engine)};
  if (engine->stripped) {
    add_cache(scratch, &contents, &engine->known_choices, &engine->known_code);
    return contents;
  }
  if (engine->first) add_cache(scratch, &contents, &engine->first->program->choices, &engine->first->program->code);
  /* A variant without pins is never evicted, so it can be read once the lock is released. */
  pthread_mutex_t *lock = (pthread_mutex_t *)&engine->lock;
  pthread_mutex_lock(lock);
  const kiln_variant *exact = engine->others;
  while (exact && exact->pins) exact = exact->next;
  pthread_mutex_unlock(lock);
  if (exact) add_cache(scratch, &contents, &exact->program->choices, &exact->program->code);
  return contents;
}

typedef struct {
  const kiln_engine *engine;
  const char *path;
  kiln_saved_weights weights;
  kiln_arena *arena;
  kiln_engine_file contents;
} saving;

static void add_narrowed(void *user, const kiln_weight *weight, kiln_dtype dtype) {
  saving *s = user;
  KILN_PUSH(s->arena, s->contents.narrowed, (kiln_narrowed_weight){weight, dtype});
}

/* Loading will lower the model with zeros for what is missing, so a file for which that fails must not be written. */
static void check_stripped(kiln_arena *scratch, const kiln_model *model) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap))
    kiln_raise_status(kiln_status_wrap(kiln_caught(), "the engine cannot be saved without its weights, since their "
                                                      "values decide shapes; with zeros in their place"));
  kiln_lower_model(scratch, kiln_model_fill(scratch, model),
                   &(kiln_lowering){KILN_NEW(scratch, kiln_input_role, model->graph.inputs.count)});
  kiln_trap_end(&trap);
}

static void save(kiln_arena *scratch, void *user) {
  saving *s = user;
  const kiln_engine *engine = s->engine;
  s->arena = scratch;
  s->contents = kiln_engine_contents(scratch, engine);
  if (s->weights == KILN_WEIGHTS_STRIPPED) {
    s->contents.model = kiln_model_strip(scratch, engine->model);
    check_stripped(scratch, s->contents.model);
  }
  /* Loading plans for DLA again, which takes the model as it was. */
  if (s->weights == KILN_WEIGHTS_COMPACT && engine->dla) s->weights = KILN_WEIGHTS_EXACT;
  /* Refitting quantizes again, from float weights and the scales. */
  if (s->weights == KILN_WEIGHTS_COMPACT && engine->compiled != engine->model) {
    s->contents.model = engine->compiled;
    s->contents.recipe.quantizes = false;
  }
  if (s->weights == KILN_WEIGHTS_COMPACT && engine->first && !engine->stripped)
    kiln_find_narrowed_weights(scratch, engine->first->graph, add_narrowed, s);
  kiln_engine_file_write(scratch, &s->contents, s->path);
}

kiln_status kiln_engine_save_with(const kiln_engine *engine, const char *path, kiln_saved_weights weights) {
  if (!engine || !path) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("kiln_saved_weights", (int)weights, KILN_WEIGHTS_STRIPPED + 1);
  return status ? status : kiln_engine_call(engine, save, &(saving){engine, path, weights});
}

kiln_status kiln_engine_save(const kiln_engine *engine, const char *path) {
  return engine && path ? kiln_engine_save_with(engine, path, KILN_WEIGHTS_COMPACT) : kiln_null_argument(__func__);
}
