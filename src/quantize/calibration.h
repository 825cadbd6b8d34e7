/* A calibration: one scale for each activation, by name. A scale is that of int8, so the range is 127 times as much. */
#pragma once

#include "base/file.h"
#include "base/table.h"

typedef struct {
  const char *tensor;
  float scale;
} kiln_scale_entry;

struct kiln_calibration {
  kiln_arena *arena;
  const char *header; /* the first line of its cache */
  KILN_LIST(kiln_scale_entry *) entries;
  kiln_table by_name;
};

/* A deep copy in `arena`; an empty calibration if `calibration` is NULL. */
kiln_calibration *kiln_calibration_copy(kiln_arena *arena, const kiln_calibration *calibration);
void kiln_calibration_put(kiln_calibration *calibration, const char *tensor, float scale);
/* 0 if the tensor has no entry, or one that cannot be used: TensorRT writes 0 and infinity too. `calibration` may be
 * NULL. */
float kiln_scale_of(const kiln_calibration *calibration, const char *tensor);

/* ---- cache.c */

const char *kiln_cache_header(kiln_calibration_method method);
/* Adds the entries of a cache: all of them or, if it raises, none. */
void kiln_calibration_parse(kiln_calibration *calibration, kiln_bytes cache);
const char *kiln_calibration_text(kiln_arena *arena, const kiln_calibration *calibration);
