/* The caller's side of IO formats, before there is a model. */
#include <math.h>
#include <string.h>

#include "formats/format.h"

static const char *copy_name(kiln_arena *arena, const char *name) {
  return name ? kiln_string(arena, name, strlen(name)) : NULL;
}

void kiln_recipe_add_format(kiln_arena *arena, kiln_recipe *recipe, const kiln_port_format *format) {
  kiln_port_format copy = *format;
  copy.name = copy.model.name = copy_name(arena, format->name);
  copy.inner = copy_name(arena, format->inner);
  for (int i = 0; i < copy.model.rank; i++) copy.model.dim_names[i] = copy_name(arena, copy.model.dim_names[i]);
  KILN_PUSH(arena, recipe->formats, copy);
}

static kiln_status add(kiln_options *options, const kiln_port_format *format) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  kiln_recipe_add_format(options->arena, &options->recipe, format);
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_io_format(kiln_options *options, kiln_io_side side, const char *name, kiln_dtype dtype,
                                       kiln_io_layout layout) {
  if (!options) return kiln_null_argument(__func__);
  if ((unsigned)side > KILN_SIDE_OUTPUT)
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no side %d; use a kiln_io_side", (int)side);
  if (dtype && !kiln_dtype_name(dtype))
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no type %d; use a kiln_dtype, or 0 for the model's", (int)dtype);
  if (!kiln_layout_rule_of(layout))
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no layout %d; use a kiln_io_layout", (int)layout);
  return add(options, &(kiln_port_format){side, name, dtype, layout});
}

kiln_status kiln_options_set_normalization(kiln_options *options, const char *input, int count, const float *scale,
                                           const float *offset) {
  if (!options || !input || !scale || !offset) return kiln_null_argument(__func__);
  if (count < 1 || count > KILN_MOST_IMAGE_CHANNELS)
    return kiln_fail(KILN_INVALID_ARGUMENT,
                     "'%s' cannot be normalized by %d numbers; give one, or one for each of up to %d channels", input,
                     count, KILN_MOST_IMAGE_CHANNELS);
  kiln_port_format format = {KILN_SIDE_INPUT, input, .normalization.count = count};
  for (int i = 0; i < count; i++) {
    if (!isnormal(scale[i]) || !isfinite(offset[i]))
      return kiln_fail(KILN_INVALID_ARGUMENT,
                       "'%s' cannot be scaled by %g and moved by %g; give finite numbers, and a scale that is not 0",
                       input, scale[i], offset[i]);
    format.normalization.scale[i] = scale[i];
    format.normalization.offset[i] = offset[i];
  }
  return add(options, &format);
}
