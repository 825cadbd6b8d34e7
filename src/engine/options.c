#include "engine/options.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "plan/program.h"

enum { MOST_PROFILES = 1024, MOST_EXAMPLES = 1 << 16, MOST_THREADS = 4096 };

static const kiln_options defaults = {.recipe = {.workspace_bytes = -1}, .optimization_level = KILN_DEFAULT_LEVEL};

static const char *copy_name(kiln_arena *arena, const char *name) { return kiln_string(arena, name, strlen(name)); }

static kiln_shape_setting copy_setting(kiln_arena *arena, kiln_shape_setting setting) {
  setting.input = copy_name(arena, setting.input);
  setting.dims = kiln_duplicate(arena, setting.dims, (size_t)setting.rank * sizeof *setting.dims);
  return setting;
}

static kiln_axis_setting copy_axis(kiln_arena *arena, kiln_axis_setting setting) {
  setting.axis = copy_name(arena, setting.axis);
  return setting;
}

kiln_options *kiln_options_copy(kiln_arena *arena, const kiln_options *options) {
  if (!options) options = &defaults;
  kiln_options *copy = kiln_duplicate(arena, options, sizeof *options);
  copy->arena = arena;
  if (options->timing_cache) copy->timing_cache = copy_name(arena, options->timing_cache);
  kiln_recipe *recipe = &copy->recipe;
  recipe->shapes = defaults.recipe.shapes;
  recipe->axes = defaults.recipe.axes;
  recipe->examples = defaults.recipe.examples;
  KILN_EACH(shape, options->recipe.shapes) KILN_PUSH(arena, recipe->shapes, copy_setting(arena, *shape));
  KILN_EACH(axis, options->recipe.axes) KILN_PUSH(arena, recipe->axes, copy_axis(arena, *axis));
  KILN_EACH(example, options->recipe.examples) KILN_PUSH(arena, recipe->examples, copy_setting(arena, *example));
  return copy;
}

static kiln_status null_argument(const char *function) {
  return kiln_fail(KILN_INVALID_ARGUMENT,
                   "%s was given NULL; pass options from kiln_options_create, and every name and shape", function);
}

kiln_status kiln_options_create(kiln_options **out_options) {
  if (!out_options)
    return kiln_fail(KILN_INVALID_ARGUMENT, "kiln_options_create was given NULL; pass a place for the result");
  *out_options = NULL;
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_fail(KILN_OUT_OF_MEMORY, "out of memory; free some");
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(arena);
    return kiln_caught();
  }
  *out_options = kiln_options_copy(arena, NULL);
  return kiln_trap_end(&trap);
}

void kiln_options_destroy(kiln_options *options) {
  if (options) kiln_arena_destroy(options->arena);
}

/* ---- Numbers */

static const struct {
  const char *name;
  int64_t least, most;
  const char *valid;
} number_options[] = {
    [KILN_OPTION_TARGET] = {"the target", KILN_TARGET_AUTO, KILN_TARGET_CUDA, "a kiln_target"},
    [KILN_OPTION_DEVICE] = {"the device", 0, INT_MAX, "a GPU's ordinal, counted from 0"},
    [KILN_OPTION_THREADS] = {"the number of threads", 0, MOST_THREADS, "1 to 4096, or 0 for all processors"},
    [KILN_OPTION_PRECISION] = {"the precision", KILN_PRECISION_FP32, KILN_PRECISION_BF16, "a kiln_precision"},
    [KILN_OPTION_TF32] = {"the TF32 switch", 0, 1, "0 or 1"},
    [KILN_OPTION_WORKSPACE_BYTES] = {"the workspace limit", -1, INT64_MAX, "a number of bytes, or -1 for no limit"},
    [KILN_OPTION_REFERENCE] = {"the reference switch", 0, 1, "0 or 1"},
    [KILN_OPTION_GPU_ARCH] = {"the GPU architecture", 50, 999,
                              "a number such as 90 for sm_90, or 0 for this machine's"},
    [KILN_OPTION_IGNORE_ENGINE_CODE] = {"the switch to ignore engine code", 0, 1, "0 or 1"},
    [KILN_OPTION_OPTIMIZATION_LEVEL] = {"the optimization level", 0, KILN_HIGHEST_LEVEL, "0 to 5"}};

kiln_status kiln_options_set(kiln_options *options, kiln_option option, int64_t value) {
  if (!options) return null_argument(__func__);
  if ((int)option < 1 || (int)option >= KILN_COUNT(number_options))
    return kiln_fail(KILN_INVALID_ARGUMENT, "TensorKiln %s has no option %d; use a kiln_option of this release",
                     KILN_VERSION, (int)option);
  if (value != 0 && (value < number_options[option].least || value > number_options[option].most))
    return kiln_fail(KILN_INVALID_ARGUMENT, "%s cannot be %" PRId64 "; use %s", number_options[option].name, value,
                     number_options[option].valid);
  switch (option) {
  case KILN_OPTION_TARGET: options->target = (kiln_target)value; break;
  case KILN_OPTION_DEVICE: options->device = (int)value; break;
  case KILN_OPTION_THREADS: options->threads = (int)value; break;
  case KILN_OPTION_PRECISION: options->recipe.precision = (kiln_precision)value; break;
  case KILN_OPTION_TF32: options->recipe.tf32 = value; break;
  case KILN_OPTION_WORKSPACE_BYTES: options->recipe.workspace_bytes = value; break;
  case KILN_OPTION_REFERENCE: options->recipe.reference = value; break;
  case KILN_OPTION_GPU_ARCH: options->gpu_arch = (int)value; break;
  case KILN_OPTION_OPTIMIZATION_LEVEL: options->optimization_level = (int)value; break;
  case KILN_OPTION_IGNORE_ENGINE_CODE: options->ignore_engine_code = value; break;
  }
  return KILN_OK;
}

kiln_status kiln_options_set_timing_cache(kiln_options *options, const char *path) {
  if (!options) return null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  options->timing_cache = path ? copy_name(options->arena, path) : NULL;
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_strategy(kiln_options *options, kiln_strategy strategy) {
  if (!options) return null_argument(__func__);
  if ((unsigned)strategy > KILN_STRATEGY_IMPLICIT_BATCH)
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no profile strategy %d; use a kiln_strategy", (int)strategy);
  options->recipe.strategy = strategy;
  return KILN_OK;
}

/* ---- Shapes. Settings are only appended; where two speak of the same thing, profiles take the later one. */

static void check_number(const char *what, int number, int limit) {
  if (number < 0 || number >= limit)
    kiln_raise(KILN_INVALID_ARGUMENT, "there is no %s %d; count them from 0 to at most %d", what, number, limit - 1);
}

/* Sizes may be negative here, since they may turn out to be the values of a shape input. */
static kiln_shape_setting checked_setting(kiln_arena *arena, kiln_shape_setting setting) {
  if (setting.rank < 0 || setting.rank > KILN_MOST_SHAPE_VALUES)
    kiln_raise(KILN_INVALID_ARGUMENT, "the shape of '%s' cannot have %d sizes; give 0 to %d", setting.input,
               setting.rank, KILN_MOST_SHAPE_VALUES);
  if ((unsigned)setting.bound > KILN_BOUND_MAX)
    kiln_raise(KILN_INVALID_ARGUMENT, "%d is not min, opt or max; use a kiln_bound", (int)setting.bound);
  return copy_setting(arena, setting);
}

kiln_status kiln_options_set_shape(kiln_options *options, int profile, const char *input, kiln_bound bound, int rank,
                                   const int64_t *shape) {
  if (!options || !input || (rank > 0 && !shape)) return null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  check_number("profile", profile, MOST_PROFILES);
  kiln_shape_setting setting = {profile, input, bound, rank, shape};
  KILN_PUSH(options->arena, options->recipe.shapes, checked_setting(options->arena, setting));
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_example(kiln_options *options, int example, const char *input, int rank,
                                     const int64_t *shape) {
  if (!options || !input || (rank > 0 && !shape)) return null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  check_number("example", example, MOST_EXAMPLES);
  kiln_shape_setting setting = {example, input, KILN_BOUND_OPT, rank, shape};
  KILN_PUSH(options->arena, options->recipe.examples, checked_setting(options->arena, setting));
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_axis(kiln_options *options, int profile, const char *axis, int64_t min, int64_t opt,
                                  int64_t max) {
  if (!options || !axis) return null_argument(__func__);
  if (min < 0 || opt < min || max < opt)
    return kiln_fail(KILN_INVALID_ARGUMENT,
                     "axis '%s' cannot have the range %" PRId64 ":%" PRId64 ":%" PRId64 "; give 0 <= min <= opt <= max",
                     axis, min, opt, max);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  check_number("profile", profile, MOST_PROFILES);
  kiln_axis_setting setting = {profile, axis, {min, opt, max}};
  KILN_PUSH(options->arena, options->recipe.axes, copy_axis(options->arena, setting));
  return kiln_trap_end(&trap);
}

/* ---- Callbacks */

void kiln_options_set_log(kiln_options *options, kiln_log_callback callback, void *user) {
  if (!options) return;
  options->reporter.log = callback;
  options->reporter.log_user = user;
}

void kiln_options_set_progress(kiln_options *options, kiln_progress_callback callback, void *user) {
  if (!options) return;
  options->reporter.progress = callback;
  options->reporter.progress_user = user;
}
