/* The engine cache. An engine file is a model, a recipe, and the kernels that were chosen and compiled for them.
 * Whoever builds has the first two in hand, so they make the key and an entry holds only the rest: it needs no copy of
 * the weights, and a hit goes on exactly as loading does. */
#include <string.h>

#include "base/cache.h"
#include "base/text.h"
#include "engine/engine.h"
#include "onnx/onnx.h"

static const char kind[] = "engines";

static void absorb(void *user, const void *data, size_t size) {
  uint64_t *key = user;
  for (int i = 0; i < 2; i++) key[i] = kiln_hash(data, size, key[i]);
}

static void find_key(kiln_arena *scratch, const kiln_engine *engine, uint64_t out_key[2]) {
  const kiln_options *options = engine->options;
  kiln_onnx_external weights = {.location = "weights"};
  const char *builder = kiln_sprintf(scratch, "%s level %d for %s", KILN_VERSION, options->optimization_level,
                                     options->gpu_arch ? "an absent GPU" : "this device");
  const char *device = kiln_engine_device_kind(engine);
  const kiln_bytes parts[] = {{builder, strlen(builder)},
                              {device, strlen(device)},
                              kiln_recipe_encode(scratch, &options->recipe, engine->target),
                              kiln_onnx_write(scratch, engine->model, &weights)};
  out_key[0] = 0;
  out_key[1] = 1;
  for (int i = 0; i < KILN_COUNT(parts); i++) absorb(out_key, parts[i].data, parts[i].size);
  kiln_onnx_write_external(scratch, &weights, absorb, out_key);
}

bool kiln_engine_cache_find(kiln_engine *engine, uint64_t out_key[2]) {
  const kiln_options *options = engine->options;
  kiln_arena *scratch = kiln_arena_create(engine->arena);
  find_key(scratch, engine, out_key);
  kiln_bytes entry = kiln_cache_read(scratch, options->engine_cache, kind, out_key);
  if (entry.size) {
    kiln_engine_file contents = {0};
    kiln_kernels_decode(engine->arena, entry, &contents);
    engine->known_choices = contents.choices;
    if (!options->ignore_engine_code) engine->known_code = contents.code;
    kiln_log(&options->reporter, KILN_LOG_INFO, "found the engine in the cache '%s'", options->engine_cache);
  }
  kiln_arena_destroy(scratch);
  return entry.size;
}

void kiln_engine_cache_add(const kiln_engine *engine, const uint64_t key[2]) {
  const kiln_options *options = engine->options;
  kiln_arena *scratch = kiln_arena_create(engine->arena);
  kiln_engine_file contents = kiln_engine_contents(scratch, engine);
  kiln_cache_write(scratch, options->engine_cache, kind, key, kiln_kernels_encode(scratch, &contents));
  if (kiln_cache_read(scratch, options->engine_cache, kind, key).size)
    kiln_log(&options->reporter, KILN_LOG_INFO, "added the engine to the cache '%s'", options->engine_cache);
  else
    kiln_log(&options->reporter, KILN_LOG_WARNING,
             "cannot add the engine to the cache '%s', so it will be built again; name a folder that you can write to",
             options->engine_cache);
  kiln_arena_destroy(scratch);
}
