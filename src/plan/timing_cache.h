/* What the tuner has found, kept in the user's cache folder and, on request, in a file that can be passed around. */
#pragma once

#include "plan/backend.h"

/* The tactic that was chosen for a group, by a hash of the problem. */
typedef struct {
  uint64_t problem;
  const char *tactic;
  kiln_config config;
} kiln_choice;
typedef KILN_LIST(kiln_choice) kiln_choices;

typedef struct kiln_timing_cache kiln_timing_cache;

/* `path` and `folder` may be NULL, and the file need not exist yet. Choices hold for one kind of device. */
kiln_timing_cache *kiln_timing_cache_open(kiln_arena *arena, const char *path, const char *folder,
                                          const char *device_kind);
/* A choice that was tuned at `level` or higher, or NULL. The file's comes first. */
const kiln_choice *kiln_timing_cache_find(kiln_timing_cache *cache, uint64_t problem, int level);
void kiln_timing_cache_add(kiln_timing_cache *cache, const kiln_choice *choice, int level);
/* Writes the file, if it has gained anything, along with what other processes have added to it meanwhile. */
void kiln_timing_cache_save(kiln_timing_cache *cache);
