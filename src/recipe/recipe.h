/* What the caller asked for, before any of it is checked against a model. */
#pragma once

#include "base/report.h"
#include "graph/source.h"

enum { KILN_MOST_SHAPE_VALUES = 1024 };

/* One corner of an input's range in a profile, or an input's shape in an example. */
typedef struct {
  int set; /* the number of the profile or example */
  const char *input;
  kiln_bound bound;
  int rank;
  const int64_t *dims;
} kiln_shape_setting;

typedef struct {
  int profile;
  const char *axis;
  int64_t bounds[3]; /* by kiln_bound */
} kiln_axis_setting;

typedef struct {
  kiln_layer_setting setting;
  const char *pattern;
  int count;
  const kiln_dtype *dtypes;
  const char *evidence; /* If the accuracy guard made the rule: why. The pattern is then just a node's label. */
} kiln_layer_rule;

enum { KILN_MOST_IMAGE_CHANNELS = 4 };

typedef struct {
  int count, axis; /* `count` is 0 for none, and 1 for all channels alike */
  float scale[KILN_MOST_IMAGE_CHANNELS], offset[KILN_MOST_IMAGE_CHANNELS];
} kiln_normalization;

/* An IO format. As the caller sets it, it has a type and layout or else a normalization, and its name may be a pattern
 * or NULL. The build resolves it to one port, and fills in the rest. */
typedef struct {
  kiln_io_side side;
  const char *name;
  kiln_dtype dtype;
  kiln_io_layout layout;
  kiln_normalization normalization;
  kiln_port model;   /* the port without the format; its type is 0 until then */
  float scale;       /* of int8 and FP8 */
  int row_bytes;     /* what rows are padded to a multiple of, or 0 */
  const char *inner; /* what the wrapped model calls the tensor that was the port */
} kiln_port_format;

/* The settings that an engine file keeps. */
typedef struct {
  kiln_precision precision;
  bool tf32, cudnn, reference, strongly_typed;
  KILN_LIST(kiln_layer_rule) rules;
  int64_t workspace_bytes; /* -1 for no limit */
  KILN_LIST(kiln_shape_setting) shapes;
  KILN_LIST(kiln_axis_setting) axes;
  KILN_LIST(kiln_shape_setting) examples;
  kiln_strategy strategy;
  kiln_dla dla;
  int dla_core;
  bool gpu_fallback, dla_standalone;
  kiln_dtype quantization;        /* an 8-bit type, or 0 */
  const kiln_calibration *scales; /* or NULL */
  KILN_LIST(kiln_port_format) formats;
  bool invents_scales;
  bool quantizes; /* The model is in floating point, and compiling gives it quantizers. Set by the build. */
} kiln_recipe;

static inline bool kiln_is_8_bit(kiln_dtype dtype) { return dtype == KILN_INT8 || dtype == KILN_FLOAT8_E4M3FN; }

struct kiln_options {
  kiln_arena *arena;
  kiln_recipe recipe;
  kiln_target target;
  int device, threads, gpu_arch;
  bool ignore_engine_code, obey_rules;
  int optimization_level;
  int64_t memory_limit_bytes;              /* 0 for none */
  const char *timing_cache, *engine_cache; /* paths, or NULL */
  kiln_reporter reporter;
};
