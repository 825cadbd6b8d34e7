/* IO formats: the type and layout in which an engine takes an input or gives an output, where that is not the model's.
 * The model is wrapped in ordinary nodes that convert, so its new ports are dense arrays like any other. */
#pragma once

#include "onnx/wire.h"
#include "recipe/recipe.h"

/* Every layout pads the channels or the width, and leaves the channels first, or moves them last, or does that to
 * blocks of them. */
typedef struct {
  const char *name;
  int spatial;  /* the number of axes after the channels */
  int multiple; /* of the channels */
  enum { KILN_CHANNELS_FIRST, KILN_CHANNELS_LAST, KILN_CHANNEL_BLOCKS } order;
} kiln_layout_rule;

/* A format's layout for one shape. Axes are those of the model's shape. */
typedef struct {
  const kiln_layout_rule *rule;
  int channel_axis;
  int64_t padded[KILN_MAX_RANK];
} kiln_geometry;

/* NULL for a number that is no layout. */
const kiln_layout_rule *kiln_layout_rule_of(kiln_io_layout layout);

bool kiln_format_converts(kiln_dtype model, kiln_dtype to);
/* Why the format does not suit its model's port, and the remedy; or NULL. */
const char *kiln_format_fault(const kiln_port_format *format);

/* `dims` has the rank of the format's model, and may hold -1 for an axis that is not padded. */
kiln_geometry kiln_format_geometry(const kiln_port_format *format, const int64_t *dims);
/* For each axis of the packed tensor, the model's axis that it walks. Returns the packed rank. */
int kiln_packed_axes(const kiln_port_format *format, int *out_axes);
/* The port of a model's tensor of that shape, once it is packed. */
kiln_port kiln_packed_port(const kiln_port_format *format, const int64_t *dims);
/* The model's shape behind a packed one. */
void kiln_unpacked_shape(const kiln_port_format *format, const int64_t *packed, int64_t *out_dims);

/* The resolved format of a port, or NULL if it has none. */
const kiln_port_format *kiln_format_of(const kiln_recipe *recipe, kiln_io_side side, const char *name);
/* Such as "int8:dla_hwc4". */
const char *kiln_format_string(kiln_arena *arena, const kiln_port_format *format);

static inline const char *kiln_side_name(kiln_io_side side) { return side == KILN_SIDE_INPUT ? "input" : "output"; }

/* Whether its elements are a scale's steps, rather than the model's values. */
static inline bool kiln_format_is_scaled(const kiln_port_format *format) {
  return kiln_is_8_bit(format->dtype) && format->dtype != format->model.dtype;
}

/* ---- settings.c */

/* Adds a deep copy. */
void kiln_recipe_add_format(kiln_arena *arena, kiln_recipe *recipe, const kiln_port_format *format);

/* ---- resolve.c */

/* Replaces the recipe's formats with one for each port of the model that differs from it, checked and complete. */
void kiln_formats_resolve(kiln_arena *arena, const kiln_model *model, kiln_recipe *recipe);

/* ---- wrap.c */

/* The model with the resolved formats at its ports, which keep their names. */
const kiln_model *kiln_formats_wrap(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe);
/* The model that was wrapped, less any nodes that no output needs. */
const kiln_model *kiln_formats_unwrap(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe);

/* ---- record.c: a resolved format in an engine file */

void kiln_format_encode(kiln_encoder *out, int number, const kiln_port_format *format);
void kiln_format_decode(kiln_options *options, kiln_message message);
/* Raises unless each format is that of one of the wrapped model's ports, and has an inner tensor of its own. */
void kiln_formats_check_stored(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe);
