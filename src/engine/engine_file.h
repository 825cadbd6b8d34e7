/* The engine file: a stable part that every later release can compile again, and a cache that saves it the trouble.
 * docs/engine-format.md gives the layout. */
#pragma once

#include "engine/options.h"
#include "plan/timing_cache.h"

/* A weight that the engine uses only after rounding it to `dtype`, and so is stored in that type. */
typedef struct {
  const kiln_weight *weight;
  kiln_dtype dtype;
} kiln_narrowed_weight;
typedef KILN_LIST(kiln_narrowed_weight) kiln_narrowed_weights;

typedef struct {
  /* The stable part. */
  const kiln_model *model;
  kiln_recipe recipe;
  kiln_target target;
  kiln_narrowed_weights narrowed; /* writing only; a weight that is read back has its `data_dtype` set */

  /* The cache. Reading leaves it empty if another release wrote it. */
  const char *device; /* the kind of device that the choices were made for */
  kiln_choices choices;
  kiln_code_cache code;

  const char *written_by; /* reading only: a release */
} kiln_engine_file;

/* Whether the bytes start as an engine file does. */
bool kiln_is_engine_file(kiln_bytes file);
/* Verifies every checksum. The result points into `file`. */
kiln_engine_file kiln_engine_file_read(kiln_arena *arena, kiln_bytes file);
/* Consumes a failure to take a file's contents. If a later release wrote them, the result says to upgrade to that. */
kiln_status kiln_advise_upgrade(kiln_status status, const char *written_by);
/* The same contents give the same bytes. */
void kiln_engine_file_write(kiln_arena *scratch, const kiln_engine_file *contents, const char *path);

/* Single sections, for the engine cache: the recipe, and the part of `contents` that is its cache. Decoding copies. */
kiln_bytes kiln_recipe_encode(kiln_arena *arena, const kiln_recipe *recipe, kiln_target target);
kiln_bytes kiln_kernels_encode(kiln_arena *arena, const kiln_engine_file *contents);
void kiln_kernels_decode(kiln_arena *arena, kiln_bytes bytes, kiln_engine_file *contents);
