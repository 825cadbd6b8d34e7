#include "engine/options.h"

#include <limits.h>
#include <string.h>

#include "base/dtype.h"
#include "base/text.h"
#include "formats/format.h"
#include "plan/program.h"
#include "quantize/calibration.h"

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

static void add_rule(kiln_arena *arena, kiln_recipe *recipe, kiln_layer_rule rule) {
  rule.pattern = copy_name(arena, rule.pattern);
  rule.dtypes = kiln_duplicate(arena, rule.dtypes, (size_t)rule.count * sizeof *rule.dtypes);
  if (rule.evidence) rule.evidence = copy_name(arena, rule.evidence);
  KILN_PUSH(arena, recipe->rules, rule);
}

kiln_options *kiln_options_copy(kiln_arena *arena, const kiln_options *options) {
  if (!options) options = &defaults;
  kiln_options *copy = kiln_duplicate(arena, options, sizeof *options);
  copy->arena = arena;
  if (options->timing_cache) copy->timing_cache = copy_name(arena, options->timing_cache);
  if (options->engine_cache) copy->engine_cache = copy_name(arena, options->engine_cache);
  kiln_recipe *recipe = &copy->recipe;
  if (recipe->scales) recipe->scales = kiln_calibration_copy(arena, recipe->scales);
  recipe->shapes = defaults.recipe.shapes;
  recipe->axes = defaults.recipe.axes;
  recipe->examples = defaults.recipe.examples;
  recipe->rules = defaults.recipe.rules;
  recipe->formats = defaults.recipe.formats;
  KILN_EACH(format, options->recipe.formats) kiln_recipe_add_format(arena, recipe, format);
  KILN_EACH(rule, options->recipe.rules) add_rule(arena, recipe, *rule);
  KILN_EACH(shape, options->recipe.shapes) KILN_PUSH(arena, recipe->shapes, copy_setting(arena, *shape));
  KILN_EACH(axis, options->recipe.axes) KILN_PUSH(arena, recipe->axes, copy_axis(arena, *axis));
  KILN_EACH(example, options->recipe.examples) KILN_PUSH(arena, recipe->examples, copy_setting(arena, *example));
  return copy;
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
    [KILN_OPTION_STRONGLY_TYPED] = {"the switch for strong typing", 0, 1, "0 or 1"},
    [KILN_OPTION_OBEY_RULES] = {"the switch to obey layer rules", 0, 1, "0 or 1"},
    [KILN_OPTION_DLA] = {"the DLA", KILN_DLA_NONE, KILN_DLA_XAVIER, "a kiln_dla"},
    [KILN_OPTION_DLA_CORE] = {"the DLA core", 0, 1, "0 or 1"},
    [KILN_OPTION_GPU_FALLBACK] = {"the switch for GPU fallback", 0, 1, "0 or 1"},
    [KILN_OPTION_DLA_STANDALONE] = {"the switch for a standalone loadable", 0, 1, "0 or 1"},
    [KILN_OPTION_QUANTIZATION] = {"the quantized type", KILN_INT8, KILN_FLOAT8_E4M3FN,
                                  "KILN_INT8, KILN_FLOAT8_E4M3FN or 0"},
    [KILN_OPTION_INVENT_SCALES] = {"the switch to invent scales", 0, 1, "0 or 1"},
    [KILN_OPTION_CUDNN] = {"the cuDNN switch", 0, 1, "0 or 1"},
    [KILN_OPTION_MEMORY_LIMIT_BYTES] = {"the memory limit", 0, INT64_MAX, "a number of bytes, or 0 for no limit"},
    [KILN_OPTION_GPU_ARCH] = {"the GPU architecture", 50, 999,
                              "a number such as 90 for sm_90, or 0 for this machine's"},
    [KILN_OPTION_IGNORE_ENGINE_CODE] = {"the switch to ignore engine code", 0, 1, "0 or 1"},
    [KILN_OPTION_OPTIMIZATION_LEVEL] = {"the optimization level", 0, KILN_HIGHEST_LEVEL, "0 to 5"}};

kiln_status kiln_options_set(kiln_options *options, kiln_option option, int64_t value) {
  if (!options) return kiln_null_argument(__func__);
  if ((int)option < 1 || (int)option >= KILN_COUNT(number_options))
    return kiln_fail(KILN_INVALID_ARGUMENT, "TensorKiln %s has no option %d; use a kiln_option of this release",
                     KILN_VERSION, (int)option);
  bool in_range = value >= number_options[option].least && value <= number_options[option].most;
  if (value != 0 && (!in_range || (option == KILN_OPTION_QUANTIZATION && !kiln_is_8_bit((kiln_dtype)value))))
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
  case KILN_OPTION_STRONGLY_TYPED: options->recipe.strongly_typed = value; break;
  case KILN_OPTION_OBEY_RULES: options->obey_rules = value; break;
  case KILN_OPTION_DLA: options->recipe.dla = (kiln_dla)value; break;
  case KILN_OPTION_DLA_CORE: options->recipe.dla_core = (int)value; break;
  case KILN_OPTION_GPU_FALLBACK: options->recipe.gpu_fallback = value; break;
  case KILN_OPTION_DLA_STANDALONE: options->recipe.dla_standalone = value; break;
  case KILN_OPTION_QUANTIZATION: options->recipe.quantization = (kiln_dtype)value; break;
  case KILN_OPTION_INVENT_SCALES: options->recipe.invents_scales = value; break;
  case KILN_OPTION_CUDNN: options->recipe.cudnn = value; break;
  case KILN_OPTION_MEMORY_LIMIT_BYTES: options->memory_limit_bytes = value; break;
  case KILN_OPTION_GPU_ARCH: options->gpu_arch = (int)value; break;
  case KILN_OPTION_OPTIMIZATION_LEVEL: options->optimization_level = (int)value; break;
  case KILN_OPTION_IGNORE_ENGINE_CODE: options->ignore_engine_code = value; break;
  }
  return KILN_OK;
}

kiln_status kiln_options_set_timing_cache(kiln_options *options, const char *path) {
  if (!options) return kiln_null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  options->timing_cache = path ? copy_name(options->arena, path) : NULL;
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_engine_cache(kiln_options *options, const char *folder) {
  if (!options) return kiln_null_argument(__func__);
  if (folder && !*folder) return kiln_fail(KILN_INVALID_ARGUMENT, "the engine cache has an empty path; name a folder");
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  options->engine_cache = folder ? copy_name(options->arena, folder) : NULL;
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_strategy(kiln_options *options, kiln_strategy strategy) {
  if (!options) return kiln_null_argument(__func__);
  if ((unsigned)strategy > KILN_STRATEGY_OPEN)
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no profile strategy %d; use a kiln_strategy", (int)strategy);
  options->recipe.strategy = strategy;
  return KILN_OK;
}

/* ---- Layer rules */

kiln_status kiln_options_add_layer_rule(kiln_options *options, kiln_layer_setting setting, const char *pattern,
                                        int count, const kiln_dtype *dtypes) {
  if (!options || !pattern || (count && !dtypes)) return kiln_null_argument(__func__);
  if ((unsigned)setting > KILN_LAYER_ON_GPU)
    return kiln_fail(KILN_INVALID_ARGUMENT, "there is no layer setting %d; use a kiln_layer_setting", (int)setting);
  bool places = setting >= KILN_LAYER_ON_DLA;
  if (places && count)
    return kiln_fail(KILN_INVALID_ARGUMENT, "the rule that places '%s' has %d types; give none", pattern, count);
  if (!places && (count < 1 || (count > 1 && setting == KILN_LAYER_PRECISION)))
    return kiln_fail(KILN_INVALID_ARGUMENT, "the rule for '%s' has %d types; give one%s", pattern, count,
                     setting == KILN_LAYER_PRECISION ? "" : ", or one for each output");
  for (int i = 0; i < count; i++)
    if (dtypes[i] != KILN_FLOAT32 && !kiln_is_half(dtypes[i]) && !kiln_is_8_bit(dtypes[i]))
      return kiln_fail(KILN_INVALID_ARGUMENT,
                       "the rule for '%s' has type %d; use float32, float16, bfloat16, int8 or float8_e4m3fn", pattern,
                       (int)dtypes[i]);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  add_rule(options->arena, &options->recipe, (kiln_layer_rule){setting, pattern, count, dtypes});
  return kiln_trap_end(&trap);
}

static const kiln_dtype float32 = KILN_FLOAT32;

void kiln_options_pin_node(kiln_options *options, const char *pattern, kiln_dtype dtype) {
  add_rule(options->arena, &options->recipe, (kiln_layer_rule){KILN_LAYER_PRECISION, pattern, 1, &dtype});
}

void kiln_options_widen(kiln_options *options, const char *label, kiln_dtype dtype, const char *evidence) {
  add_rule(options->arena, &options->recipe, (kiln_layer_rule){KILN_LAYER_PRECISION, label, 1, &dtype, evidence});
}

void kiln_recipe_set_float32(kiln_arena *arena, kiln_recipe *recipe) {
  recipe->precision = KILN_PRECISION_FP32;
  recipe->quantization = 0;
  recipe->tf32 = recipe->strongly_typed = recipe->quantizes = false;
  recipe->rules = defaults.recipe.rules;
  add_rule(arena, recipe, (kiln_layer_rule){KILN_LAYER_PRECISION, "*", 1, &float32});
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
  if (!options || !input || (rank > 0 && !shape)) return kiln_null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  check_number("profile", profile, MOST_PROFILES);
  kiln_shape_setting setting = {profile, input, bound, rank, shape};
  KILN_PUSH(options->arena, options->recipe.shapes, checked_setting(options->arena, setting));
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_example(kiln_options *options, int example, const char *input, int rank,
                                     const int64_t *shape) {
  if (!options || !input || (rank > 0 && !shape)) return kiln_null_argument(__func__);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  check_number("example", example, MOST_EXAMPLES);
  kiln_shape_setting setting = {example, input, KILN_BOUND_OPT, rank, shape};
  KILN_PUSH(options->arena, options->recipe.examples, checked_setting(options->arena, setting));
  return kiln_trap_end(&trap);
}

kiln_status kiln_options_set_axis(kiln_options *options, int profile, const char *axis, int64_t min, int64_t opt,
                                  int64_t max) {
  if (!options || !axis) return kiln_null_argument(__func__);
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
