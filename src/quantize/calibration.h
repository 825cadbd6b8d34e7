/* A calibration: one scale for each activation, by name. A scale is that of int8, so the range is 127 times as much. */
#pragma once

#include "base/file.h"
#include "base/table.h"
#include "onnx/wire.h"

typedef struct {
  const char *tensor;
  float scale;
  const struct kiln_channels *channels; /* if a calibrator measured them: a cache has no room for them */
} kiln_scale_entry;

struct kiln_calibration {
  kiln_arena *arena;
  const char *header; /* the first line of its cache */
  KILN_LIST(kiln_scale_entry *) entries;
  kiln_table by_name;
};

/* A deep copy in `arena`; an empty calibration if `calibration` is NULL. */
kiln_calibration *kiln_calibration_copy(kiln_arena *arena, const kiln_calibration *calibration);
/* The entry then has no channels. */
kiln_scale_entry *kiln_calibration_put(kiln_calibration *calibration, const char *tensor, float scale);
/* 0 if the tensor has no entry, or one that cannot be used: TensorRT writes 0 and infinity too. `calibration` may be
 * NULL. */
float kiln_scale_of(const kiln_calibration *calibration, const char *tensor);

/* NULL if they are not known. */
const struct kiln_channels *kiln_channels_of(const kiln_calibration *calibration, const char *tensor);

/* For an engine file, which keeps the channels too. */
void kiln_calibration_encode(kiln_encoder *out, int number, const kiln_calibration *calibration);
const kiln_calibration *kiln_calibration_decode(kiln_arena *arena, kiln_message message);

/* ---- cache.c */

const char *kiln_cache_header(kiln_calibration_method method);
/* Adds the entries of a cache: all of them or, if it raises, none. */
void kiln_calibration_parse(kiln_calibration *calibration, kiln_bytes cache);
const char *kiln_calibration_text(kiln_arena *arena, const kiln_calibration *calibration);
