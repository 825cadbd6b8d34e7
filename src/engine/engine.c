/* Building, loading and destroying engines. */
#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/budget.h"
#include "base/cache.h"
#include "dla/dla.h"
#include "formats/format.h"
#include "onnx/onnx.h"
#include "quantize/quantize.h"
#include "recipe/constraints.h"

static kiln_status call_in(kiln_arena *scratch, void (*work)(kiln_arena *, void *), void *user) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  work(scratch, user);
  return kiln_trap_end(&trap);
}

static void enter(kiln_arena *scratch, void *device) {
  (void)scratch;
  if (((kiln_device *)device)->backend->enter) ((kiln_device *)device)->backend->enter(device);
}

kiln_status kiln_on_device(kiln_device *device, kiln_arena *scratch, void (*work)(kiln_arena *scratch, void *user),
                           void *user) {
  kiln_status status = call_in(scratch, enter, device);
  if (status) return status;
  status = call_in(scratch, work, user);
  if (device->backend->leave) device->backend->leave(device);
  return status;
}

kiln_status kiln_engine_call(const kiln_engine *engine, void (*work)(kiln_arena *scratch, void *user), void *user) {
  kiln_arena *scratch = kiln_arena_create(NULL);
  kiln_status status = scratch ? kiln_on_device(engine->device, scratch, work, user) : kiln_out_of_memory();
  kiln_arena_destroy(scratch);
  return status;
}

static void destroy_arena(kiln_arena *scratch, void *arena) {
  (void)scratch;
  kiln_arena_destroy(*(kiln_arena **)arena);
  *(kiln_arena **)arena = NULL;
}

void kiln_destroy_on_device(kiln_device *device, kiln_arena *arena) {
  if (device) kiln_status_destroy(kiln_on_device(device, NULL, destroy_arena, &arena));
  kiln_arena_destroy(arena); /* It is still there if the device no longer answers. */
}

/* ---- Building and loading */

typedef struct {
  kiln_engine *engine;
  kiln_engine_request request;
  bool uses_cache;
  const char *written_by; /* the release of an engine file */
} job;

static void open_gpu(kiln_arena *arena, void *user) {
  kiln_engine *engine = user;
  const kiln_options *options = engine->options;
  engine->device =
      kiln_cuda_backend.open(arena, &(kiln_device_request){options->device, options->threads, options->gpu_arch});
}

static void open_device(kiln_engine *engine, kiln_target built_for) {
  const kiln_options *options = engine->options;
  bool insists = options->target == KILN_TARGET_CUDA || options->gpu_arch ||
                 (options->device && options->target != KILN_TARGET_CPU);
  if (insists && (options->recipe.reference || options->target == KILN_TARGET_CPU))
    kiln_raise(KILN_INVALID_ARGUMENT, "%s runs on the CPU, but a GPU was asked for too; choose one",
               options->recipe.reference ? "a reference engine" : "the CPU target");
  if (insists) {
    open_gpu(engine->device_arena, engine);
  } else if (options->target == KILN_TARGET_AUTO && built_for != KILN_TARGET_CPU && !options->recipe.reference) {
    kiln_status status = call_in(engine->device_arena, open_gpu, engine);
    if (status) {
      bool unexpected = built_for == KILN_TARGET_CUDA || kiln_cuda_backend.is_installed();
      kiln_log(&options->reporter, unexpected ? KILN_LOG_WARNING : KILN_LOG_VERBOSE, "using the CPU: %s",
               kiln_status_message(status));
    }
    kiln_status_destroy(status);
  }
  if (!engine->device)
    engine->device = kiln_cpu_backend.open(engine->device_arena, &(kiln_device_request){.threads = options->threads});
  engine->target = engine->device->backend->target;
}

/* Returns the kind of device that the choices were made for. */
static const char *inherit(kiln_arena *arena, kiln_engine *engine, const kiln_engine *old) {
  kiln_reporter given = engine->options->reporter;
  engine->options = kiln_options_copy(arena, old->options);
  engine->options->target = kiln_engine_target(old);
  engine->options->timing_cache = NULL;
  engine->options->optimization_level = 0;
  engine->options->reporter.progress = given.progress;
  engine->options->reporter.progress_user = given.progress_user;
  kiln_engine_file contents = kiln_engine_contents(arena, old);
  KILN_EACH(choice, contents.choices) choice->tactic = kiln_string(arena, choice->tactic, strlen(choice->tactic));
  KILN_EACH(entry, contents.code) entry->code.data = kiln_string(arena, entry->code.data, entry->code.size);
  engine->known_choices = contents.choices;
  engine->known_code = contents.code;
  return contents.device;
}

static void read_model(kiln_arena *arena, void *user) {
  const kiln_engine_request *j = &((const job *)user)->request;
  kiln_engine *engine = ((const job *)user)->engine;
  engine->options = kiln_options_copy(arena, j->options);
  const char *tuned_for = j->old ? inherit(arena, engine, j->old) : NULL;
  kiln_progress(&engine->options->reporter, "Reading", 0, 1);
  if (!j->parsed) engine->store = kiln_store_create(arena);
  kiln_arena *shared = j->parsed ? NULL : engine->store->arena;
  kiln_bytes file = j->model;
  if (j->path) file = kiln_file_map(shared, j->path);
  else if (file.size) file.data = kiln_duplicate(shared, file.data, file.size);

  kiln_target built_for = KILN_TARGET_AUTO;
  if (j->parsed) {
    engine->model = j->parsed;
    if (j->known_code) engine->known_code = *j->known_code;
    if (j->refit) j->refit(engine, j->old, j->user);
  } else if (j->accepts_engine && kiln_is_engine_file(file)) {
    kiln_engine_file contents = kiln_engine_file_read(shared, file);
    engine->model = contents.model;
    engine->options->recipe = contents.recipe;
    built_for = contents.target;
    ((job *)user)->written_by = contents.written_by;
    engine->known_choices = contents.choices;
    tuned_for = contents.device;
    engine->options->optimization_level = 0; /* Loading never tunes. */
    if (!engine->options->ignore_engine_code) engine->known_code = contents.code;
  } else {
    engine->model = j->make   ? j->make(shared, j->user)
                    : j->path ? kiln_onnx_read_file(shared, file, j->path)
                              : kiln_onnx_read(shared, file, &(kiln_onnx_storage){j->folder});
    if (j->refit) j->refit(engine, j->old, j->user);
    kiln_dla_settle(arena, engine->model, engine->options);
    kiln_constraints_check(arena, engine->model, engine->options);
    kiln_quantization_check(arena, engine->model, engine->options);
    kiln_formats_resolve(shared, engine->model, &engine->options->recipe);
    engine->model = kiln_formats_wrap(shared, engine->model, &engine->options->recipe);
    ((job *)user)->uses_cache = engine->options->engine_cache && !j->old;
  }
  if (engine->options->recipe.invents_scales)
    kiln_log(&engine->options->reporter, KILN_LOG_WARNING,
             "the 8-bit scales are made up, so the engine is good for timing only; calibrate it for right results");
  if (!engine->weights.count) engine->weights = kiln_model_weights(arena, engine->model);
  engine->stripped = kiln_count_missing(&engine->weights);
  kiln_model_check_operators(arena, engine->model);
  kiln_progress(&engine->options->reporter, "Reading", 1, 1);
  open_device(engine, built_for);
  if (!tuned_for || strcmp(tuned_for, kiln_engine_device_kind(engine)) != 0) engine->known_choices.count = 0;
  engine->cache_folder = kiln_cache_folder(arena);
  engine->timing_cache = kiln_timing_cache_open(arena, engine->options->timing_cache, engine->cache_folder,
                                                kiln_engine_device_kind(engine));
}

static void compile(kiln_arena *scratch, void *user) {
  (void)scratch;
  kiln_engine *engine = user;
  double start = kiln_seconds();
  kiln_engine_compile(engine);
  kiln_timing_cache_save(engine->timing_cache);
  engine->timing_cache = NULL;
  kiln_log(&engine->options->reporter, KILN_LOG_INFO, "prepared %d nodes for %s in %.3f s",
           engine->model->graph.nodes.count, engine->device->name, kiln_seconds() - start);
}

static void compile_through_cache(kiln_arena *scratch, void *user) {
  kiln_engine *engine = user;
  uint64_t key[2];
  int level = engine->options->optimization_level;
  bool found = kiln_engine_cache_find(engine, key);
  if (found) engine->options->optimization_level = 0;
  compile(scratch, engine);
  engine->options->optimization_level = level; /* The accuracy guard may compile again. */
  if (!found) kiln_engine_cache_add(engine, key);
}

kiln_status kiln_engine_create(kiln_engine_request request, kiln_engine **out_engine) {
  *out_engine = NULL;
  kiln_engine *engine = calloc(1, sizeof *engine);
  job j = {engine, request};
  if (!engine) return kiln_out_of_memory();
  pthread_mutex_init(&engine->lock, NULL);
  engine->arena = kiln_arena_create(NULL);
  engine->device_arena = kiln_arena_create(NULL);
  const kiln_options *options = request.old ? request.old->options : request.options;
  kiln_budget budget;
  kiln_budget_begin(&budget, options ? options->memory_limit_bytes : 0);
  kiln_status status =
      engine->arena && engine->device_arena ? call_in(engine->arena, read_model, &j) : kiln_out_of_memory();
  if (!status) status = kiln_on_device(engine->device, NULL, j.uses_cache ? compile_through_cache : compile, engine);
  kiln_budget_end(&budget);
  if (!status) {
    engine->options->reporter.progress = NULL;
    *out_engine = engine;
    return KILN_OK;
  }
  status = kiln_advise_upgrade(status, j.written_by);
  kiln_engine_destroy(engine);
  kiln_code code = kiln_status_code(status);
  bool about_model = code == KILN_INVALID_MODEL || code == KILN_UNSUPPORTED || code == KILN_OUT_OF_MEMORY;
  return request.path && about_model ? kiln_status_wrap(status, "%s", request.path) : status;
}

kiln_status kiln_engine_build(const char *path, const kiln_options *options, kiln_engine **out_engine) {
  if (!path || !out_engine) return kiln_null_argument(__func__);
  return kiln_engine_create((kiln_engine_request){.options = options, .path = path}, out_engine);
}

kiln_status kiln_engine_build_from_memory(const void *model, size_t bytes, const char *folder,
                                          const kiln_options *options, kiln_engine **out_engine) {
  if ((!model && bytes) || !out_engine) return kiln_null_argument(__func__);
  return kiln_engine_create((kiln_engine_request){.options = options, .folder = folder, .model = {model, bytes}},
                            out_engine);
}

kiln_status kiln_engine_load(const char *path, const kiln_options *options, kiln_engine **out_engine) {
  if (!path || !out_engine) return kiln_null_argument(__func__);
  return kiln_engine_create((kiln_engine_request){.options = options, .path = path, .accepts_engine = true},
                            out_engine);
}

kiln_status kiln_engine_load_from_memory(const void *file, size_t bytes, const kiln_options *options,
                                         kiln_engine **out_engine) {
  if ((!file && bytes) || !out_engine) return kiln_null_argument(__func__);
  return kiln_engine_create((kiln_engine_request){.options = options, .model = {file, bytes}, .accepts_engine = true},
                            out_engine);
}

kiln_status kiln_engine_from_model(const kiln_model *model, const kiln_options *options,
                                   const kiln_code_cache *known_code, kiln_engine **out_engine) {
  return kiln_engine_create((kiln_engine_request){.options = options, .parsed = model, .known_code = known_code},
                            out_engine);
}

void kiln_engine_recompile(kiln_engine *engine, const kiln_options *options) {
  const kiln_engine before = *engine;
  kiln_options *changed = kiln_duplicate(engine->arena, engine->options, sizeof *changed);
  changed->recipe.rules = kiln_options_copy(engine->arena, options)->recipe.rules;
  changed->reporter = options->reporter;
  changed->reporter.log = NULL; /* It would only repeat itself. */
  engine->timing_cache = kiln_timing_cache_open(engine->arena, changed->timing_cache, engine->cache_folder,
                                                kiln_engine_device_kind(engine));
  engine->options = changed;
  engine->first = engine->others = NULL;
  kiln_budget budget;
  kiln_budget_begin(&budget, changed->memory_limit_bytes);
  kiln_status status = call_in(NULL, compile, engine);
  kiln_budget_end(&budget);
  if (status) {
    *engine = before;
    kiln_raise_status(status);
  }
  changed->reporter = before.options->reporter;
  for (kiln_variant *old = before.others, *next; old; old = next) {
    next = old->next;
    kiln_arena_destroy(old->arena);
  }
  if (before.first) kiln_arena_destroy(before.first->arena);
}

void kiln_engine_destroy(kiln_engine *engine) {
  if (!engine) return;
  kiln_destroy_on_device(engine->device, engine->arena);
  kiln_arena_destroy(engine->device_arena);
  pthread_mutex_destroy(&engine->lock);
  free(engine);
}
