#include "quantize/calibration.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "engine/engine.h"

void kiln_calibration_put(kiln_calibration *calibration, const char *tensor, float scale) {
  kiln_arena *arena = calibration->arena;
  void **slot = kiln_table_slot(&calibration->by_name, tensor, strlen(tensor));
  if (!*slot) {
    kiln_scale_entry *entry = KILN_NEW(arena, kiln_scale_entry, 1);
    entry->tensor = kiln_string(arena, tensor, strlen(tensor));
    KILN_PUSH(arena, calibration->entries, entry);
    *slot = entry;
  }
  ((kiln_scale_entry *)*slot)->scale = scale;
}

kiln_calibration *kiln_calibration_copy(kiln_arena *arena, const kiln_calibration *calibration) {
  kiln_calibration *copy = KILN_NEW(arena, kiln_calibration, 1);
  *copy = (kiln_calibration){arena, kiln_cache_header(KILN_CALIBRATE_ENTROPY), .by_name.arena = arena};
  if (!calibration) return copy;
  copy->header = kiln_string(arena, calibration->header, strlen(calibration->header));
  KILN_EACH(entry, calibration->entries) kiln_calibration_put(copy, (*entry)->tensor, (*entry)->scale);
  return copy;
}

float kiln_scale_of(const kiln_calibration *calibration, const char *tensor) {
  const kiln_scale_entry *entry = calibration ? kiln_table_find(&calibration->by_name, tensor, strlen(tensor)) : NULL;
  return entry && isnormal(entry->scale) ? entry->scale : 0;
}

/* ---- The public functions */

kiln_status kiln_calibration_create(kiln_calibration **out_calibration) {
  if (!out_calibration) return kiln_null_argument(__func__);
  *out_calibration = NULL;
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_fail(KILN_OUT_OF_MEMORY, "host memory is exhausted; free some");
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(arena);
    return kiln_caught();
  }
  *out_calibration = kiln_calibration_copy(arena, NULL);
  return kiln_trap_end(&trap);
}

void kiln_calibration_destroy(kiln_calibration *calibration) {
  if (calibration) kiln_arena_destroy(calibration->arena);
}

kiln_status kiln_calibration_set(kiln_calibration *calibration, const char *tensor, float scale) {
  if (!calibration || !tensor) return kiln_null_argument(__func__);
  if (!isnormal(scale) || scale < 0)
    return kiln_fail(KILN_INVALID_ARGUMENT, "the scale of '%s' cannot be %g; give its largest magnitude over 127",
                     tensor, scale);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  kiln_calibration_put(calibration, tensor, scale);
  return kiln_trap_end(&trap);
}

const char *kiln_calibration_entry(const kiln_calibration *calibration, int index, float *out_scale) {
  if (!calibration || index < 0 || index >= calibration->entries.count) return NULL;
  if (out_scale) *out_scale = calibration->entries.at[index]->scale;
  return calibration->entries.at[index]->tensor;
}

kiln_status kiln_calibration_read(kiln_calibration *calibration, const void *cache, size_t bytes) {
  if (!calibration || (!cache && bytes)) return kiln_null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  kiln_calibration_parse(calibration, (kiln_bytes){cache, bytes});
  return kiln_trap_end(&trap);
}

typedef struct {
  const kiln_calibration *calibration;
  char **cache;
} writing;

static void write_cache(kiln_arena *scratch, void *user) {
  const writing *w = user;
  kiln_text text = {.arena = scratch};
  kiln_print(&text, "%s", kiln_calibration_text(scratch, w->calibration));
  *w->cache = kiln_text_export(&text);
}

kiln_status kiln_calibration_write(const kiln_calibration *calibration, char **out_cache) {
  if (!calibration || !out_cache) return kiln_null_argument(__func__);
  return kiln_call_with_scratch(write_cache, &(writing){calibration, out_cache});
}

kiln_status kiln_options_set_calibration(kiln_options *options, const kiln_calibration *calibration) {
  if (!options) return kiln_null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  options->recipe.scales = calibration ? kiln_calibration_copy(options->arena, calibration) : NULL;
  return kiln_trap_end(&trap);
}
