#include "quantize/calibration.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "quantize/channels.h"
#include "recipe/recipe.h"

kiln_scale_entry *kiln_calibration_put(kiln_calibration *calibration, const char *tensor, float scale) {
  kiln_arena *arena = calibration->arena;
  void **slot = kiln_table_slot(&calibration->by_name, tensor, strlen(tensor));
  if (!*slot) {
    kiln_scale_entry *entry = KILN_NEW(arena, kiln_scale_entry, 1);
    entry->tensor = kiln_string(arena, tensor, strlen(tensor));
    KILN_PUSH(arena, calibration->entries, entry);
    *slot = entry;
  }
  kiln_scale_entry *entry = *slot;
  *entry = (kiln_scale_entry){entry->tensor, scale};
  return entry;
}

kiln_calibration *kiln_calibration_copy(kiln_arena *arena, const kiln_calibration *calibration) {
  kiln_calibration *copy = KILN_NEW(arena, kiln_calibration, 1);
  *copy = (kiln_calibration){arena, kiln_cache_header(KILN_CALIBRATE_ENTROPY), .by_name.arena = arena};
  if (!calibration) return copy;
  copy->header = kiln_string(arena, calibration->header, strlen(calibration->header));
  KILN_EACH(entry, calibration->entries)
    kiln_calibration_put(copy, (*entry)->tensor, (*entry)->scale)->channels =
        (*entry)->channels ? kiln_channels_mean(arena, (*entry)->channels, 1) : NULL;
  return copy;
}

static const kiln_scale_entry *find(const kiln_calibration *calibration, const char *tensor) {
  return calibration ? kiln_table_find(&calibration->by_name, tensor, strlen(tensor)) : NULL;
}

float kiln_scale_of(const kiln_calibration *calibration, const char *tensor) {
  const kiln_scale_entry *entry = find(calibration, tensor);
  return entry && isnormal(entry->scale) ? entry->scale : 0;
}

const kiln_channels *kiln_channels_of(const kiln_calibration *calibration, const char *tensor) {
  const kiln_scale_entry *entry = find(calibration, tensor);
  return entry ? entry->channels : NULL;
}

/* ---- In an engine file */

enum { CALIBRATION_HEADER = 1, CALIBRATION_ENTRY = 2 };
enum { ENTRY_TENSOR = 1, ENTRY_SCALE = 2, ENTRY_AXIS = 3, ENTRY_CHANNELS = 4 };

void kiln_calibration_encode(kiln_encoder *out, int number, const kiln_calibration *calibration) {
  size_t whole = kiln_encode_begin(out, number);
  if (calibration) kiln_encode_string(out, CALIBRATION_HEADER, calibration->header);
  for (int i = 0; calibration && i < calibration->entries.count; i++) {
    const kiln_scale_entry *entry = calibration->entries.at[i];
    size_t start = kiln_encode_begin(out, CALIBRATION_ENTRY);
    kiln_encode_string(out, ENTRY_TENSOR, entry->tensor);
    kiln_encode_float(out, ENTRY_SCALE, entry->scale);
    if (entry->channels) {
      kiln_encode_integer(out, ENTRY_AXIS, entry->channels->axis);
      kiln_encode_bytes(out, ENTRY_CHANNELS,
                        (kiln_bytes){entry->channels->at, (size_t)entry->channels->count * sizeof(kiln_channel)});
    }
    kiln_encode_end(out, start);
  }
  kiln_encode_end(out, whole);
}

/* Whoever uses the channels checks them against the tensor. */
static void decode_entry(kiln_calibration *calibration, kiln_message message) {
  kiln_arena *arena = calibration->arena;
  kiln_field field, axis;
  float scale = 0;
  if (kiln_message_find(message, ENTRY_SCALE, &field)) memcpy(&scale, &field.bits, sizeof scale);
  kiln_scale_entry *entry =
      kiln_calibration_put(calibration, kiln_message_string(arena, message, ENTRY_TENSOR), fabsf(scale));
  if (!kiln_message_find(message, ENTRY_AXIS, &axis) || !kiln_message_find(message, ENTRY_CHANNELS, &field)) return;
  kiln_bytes bytes = kiln_field_bytes(&field);
  kiln_channels channels = {(int)kiln_field_integer(&axis), (int)KILN_MIN(bytes.size / sizeof(kiln_channel), INT32_MAX),
                            kiln_duplicate(arena, bytes.data, bytes.size)};
  entry->channels = kiln_duplicate(arena, &channels, sizeof channels);
}

const kiln_calibration *kiln_calibration_decode(kiln_arena *arena, kiln_message message) {
  kiln_calibration *calibration = kiln_calibration_copy(arena, NULL);
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number == CALIBRATION_HEADER) calibration->header = kiln_field_string(arena, &field);
    if (field.number == CALIBRATION_ENTRY) decode_entry(calibration, kiln_field_message(&field));
  }
  return calibration;
}

/* ---- The public functions */

kiln_status kiln_calibration_create(kiln_calibration **out_calibration) {
  if (!out_calibration) return kiln_null_argument(__func__);
  *out_calibration = NULL;
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_out_of_memory();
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
