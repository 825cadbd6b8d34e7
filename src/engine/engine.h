/* An engine: a model, and the programs that it has been compiled to.
 *
 * Nearly every run uses the first variant, which assumes ordinary shapes. A shape that breaks an assumption, such as an
 * empty axis, gets the exact variant; a model whose ranks depend on its inputs gets one variant for each value that it
 * meets. Those are compiled when a profile or a run first needs them. */
#pragma once

#include <pthread.h>

#include "engine/engine_file.h"
#include "engine/options.h"
#include "engine/weights.h"
#include "plan/program.h"
#include "profiles/profile.h"

typedef struct kiln_variant {
  kiln_arena *arena;
  bool exact;
  kiln_input_role *roles;
  kiln_tensor *pins; /* NULL, unless some input is pinned */
  kiln_graph *graph;
  kiln_program *program; /* NULL until it is compiled */
  int users;
  struct kiln_variant *next;
} kiln_variant;

struct kiln_engine {
  kiln_arena *arena, *device_arena;
  kiln_options *options;
  kiln_target target; /* that it was built for, which may not be its device's */
  kiln_device *device;
  const kiln_model *model;
  const kiln_model *compiled;      /* the model with the quantizers that the recipe adds, if any */
  const struct kiln_dla_plan *dla; /* NULL, unless `compiled` is a software model of DLA */
  const char *dla_name;            /* with `dla`: the device's name, and that it only stands in */
  kiln_store *store;               /* of the model, as it was read; NULL if it is the caller's */
  kiln_named_weights weights;
  bool stripped; /* Some weights are missing, so it is lowered, to learn its outputs, but not compiled. */
  const kiln_pins *node_pins;
  kiln_input_role *roles;
  kiln_profiles profiles;
  kiln_code_cache known_code;
  kiln_choices known_choices;
  const char *cache_folder;
  kiln_timing_cache *timing_cache; /* only while it is built */
  kiln_tensor *input_types, *output_types;
  int64_t *index_limits;
  kiln_variant *first; /* NULL if the model has pinned inputs */

  pthread_mutex_t lock; /* for what follows, and for adding children to `arena` */
  kiln_variant *others; /* latest first */
};

typedef struct {
  const kiln_options *options;
  const char *path, *folder;
  kiln_bytes model; /* if there is no path */
  bool accepts_engine;
  const kiln_model *parsed; /* in place of either */
  const kiln_code_cache *known_code;

  /* For a refit: the engine whose settings, choices and code to take, and what to do once the model is read. */
  const kiln_engine *old;
  void (*refit)(kiln_engine *engine, const kiln_engine *old, const void *user);
  const void *user;
  /* In place of a file: makes a new model from `user`, in an arena that lasts as long as the model must. */
  const kiln_model *(*make)(kiln_arena *arena, const void *user);
} kiln_engine_request;

kiln_status kiln_engine_create(kiln_engine_request request, kiln_engine **out_engine);

/* Builds from a model, which must outlive the engine, as must `known_code`, which may be NULL. */
kiln_status kiln_engine_from_model(const kiln_model *model, const kiln_options *options,
                                   const kiln_code_cache *known_code, kiln_engine **out_engine);

/* Compiles and tunes again, under the layer rules of `options` and with its progress callback. No context may exist.
 * If it raises, the engine is as it was. */
void kiln_engine_recompile(kiln_engine *engine, const kiln_options *options);

/* Runs `work` with the device current, and catches what it raises. */
kiln_status kiln_on_device(kiln_device *device, kiln_arena *scratch, void (*work)(kiln_arena *scratch, void *user),
                           void *user);
/* The same, with scratch memory that lasts for the call. */
kiln_status kiln_engine_call(const kiln_engine *engine, void (*work)(kiln_arena *scratch, void *user), void *user);
void kiln_destroy_on_device(kiln_device *device, kiln_arena *arena);
/* Raises if the engine was compiled for a GPU that is not here. */
void kiln_engine_check_online(const kiln_engine *engine);
/* The same, and if it lacks weights. */
void kiln_engine_check_runnable(kiln_arena *scratch, const kiln_engine *engine);
/* `what` is such as "input". */
kiln_status kiln_check_index(const char *what, int index, int count);

/* ---- save.c */

/* Such as a GPU's name: the choices of one engine serve another if this is the same. */
const char *kiln_engine_device_kind(const kiln_engine *engine);
/* What a file of the engine holds, with no weight narrowed. It points into the engine. */
kiln_engine_file kiln_engine_contents(kiln_arena *scratch, const kiln_engine *engine);

/* ---- engine_cache.c, for an engine whose options name a cache */

/* Gives an engine that is not compiled yet the choices and code of an equal build, if there was one. */
bool kiln_engine_cache_find(kiln_engine *engine, uint64_t out_key[2]);
void kiln_engine_cache_add(const kiln_engine *engine, const uint64_t key[2]);

/* ---- variants.c */

/* Lowers the model, resolves the profiles, and compiles what they need. */
void kiln_engine_compile(kiln_engine *engine);
/* The compiled variant for these inputs, which are in host memory if they might be pinned. Returns NULL if it is not
 * compiled yet and they break its assumptions. Release it with kiln_variant_release. */
kiln_variant *kiln_variant_acquire(kiln_engine *engine, const kiln_tensor *inputs, bool exact);
void kiln_variant_release(kiln_engine *engine, kiln_variant *variant);
bool kiln_variant_matches(const kiln_variant *variant, int input_count, const kiln_tensor *inputs);

/* ---- signature.c */

/* With -1 for each axis that is not constant. */
kiln_tensor kiln_inferred_type(kiln_arena *arena, const kiln_value *value);
/* Fills in the types of the inputs and outputs. */
void kiln_engine_find_signature(kiln_engine *engine);

static inline size_t kiln_tensor_bytes(const kiln_tensor *tensor) {
  size_t bytes = kiln_dtype_bytes(tensor->dtype);
  for (int i = 0; i < tensor->rank; i++) bytes *= (size_t)tensor->shape[i];
  return bytes;
}

/* ---- describe.c */

/* The members of a step's JSON object, without the braces. */
void kiln_print_step_json(kiln_text *text, const kiln_step *step, const kiln_kernel *kernel);
/* One line, without its end. */
void kiln_print_step(kiln_text *text, const kiln_step *step, const kiln_kernel *kernel);
