/* From trtexec's flags to those of `kiln build`. */
#include <stdlib.h>
#include <string.h>

#include "terminal.h"
#include "trtexec.h"

typedef struct {
  const command_line *given;
  command_line native;
  bool for_dla;
} translation;

static void add(translation *t, const char *name, const char *value) {
  command_line *native = &t->native;
  int count = native->count;
  if ((count & (count - 1)) == 0) { /* It is full at each power of two. */
    setting *grown = allocate(2 * count, sizeof *grown);
    native->settings = count ? memcpy(grown, native->settings, count * sizeof *grown) : grown;
  }
  native->settings[native->count++] = (setting){name, value};
}

static bool has(const translation *t, const char *name) { return find_setting(t->given, name); }

/* Copies the flags that mean the same on both lines, in their order. `names` are joined by '|'. */
static void pass_on(translation *t, const char *names) {
  for (const setting *each = t->given->settings; each < t->given->settings + t->given->count; each++)
    if (find_choice(names, each->name) >= 0) add(t, each->name, each->value);
}

/* ---- Shapes */

#define RANGE_FLAGS "--minShapes|--optShapes|--maxShapes"

static bool has_range(const command_line *line, const char *input) {
  for (const setting *each = line->settings; each < line->settings + line->count; each++) {
    if (find_choice(RANGE_FLAGS, each->name) < 0) continue;
    shape_list shapes = parse_shapes(each);
    for (int i = 0; i < shapes.count; i++)
      if (matches_pattern(shapes.items[i].input, input) || matches_pattern(input, shapes.items[i].input)) return true;
  }
  return false;
}

static void translate_shapes(translation *t) {
  pass_on(t, RANGE_FLAGS "|--profile|--shapes");
  int corners = has(t, "--minShapes") + has(t, "--optShapes") + has(t, "--maxShapes");
  if (corners == 1 || corners == 2)
    print_warning(
        "Not all of --minShapes, --optShapes and --maxShapes are given. The rest follow from those that are.");
  if (corners == 0 || has(t, "--profile")) return;
  /* An input that only --shapes names is built for that shape. */
  named_list shapes = parse_named_list(find_setting(t->given, "--shapes"));
  for (const named_value *shape = shapes.items; shape < shapes.items + shapes.count; shape++)
    if (!has_range(t->given, shape->name)) add(t, "--optShapes", format_text("'%s':%s", shape->name, shape->value));
}

/* ---- Precision */

static bool names_an_integer_type(const char *types) {
  text_list each = split_text(types, '+');
  for (int i = 0; i < each.count; i++)
    if (find_choice("int32|int64|uint8|bool", each.items[i]) >= 0) return true;
  return false;
}

static void translate_rules(translation *t, const char *flag, bool constrained) {
  named_list rules = parse_named_list(find_setting(t->given, flag));
  if (rules.count && !constrained) {
    print_warning("%s has no effect under --precisionConstraints=none, the default; use prefer or obey", flag);
    return;
  }
  for (const named_value *rule = rules.items; rule < rules.items + rules.count; rule++) {
    if (!names_an_integer_type(rule->value)) add(t, flag, format_text("'%s':%s", rule->name, rule->value));
    else
      print_warning("%s: '%s:%s' has no effect here. Integers keep the model's types.", flag, rule->name, rule->value);
  }
}

/* trtexec makes up scales for int8. Its --fp8 only permits what a model's own nodes ask for, and makes up nothing. */
static void translate_quantization(translation *t) {
  reject_together(t->given, "--int8", "--fp8");
  t->native.only_times = (has(t, "--int8") || has(t, "--best")) && !has(t, "--fp8");
  if (t->native.only_times) add(t, "--int8", "");
  else if (has(t, "--calib")) pass_on(t, "--fp8");
  else if (has(t, "--fp8")) print_warning("Without --calib, only what the model quantizes itself runs in FP8.");
  pass_on(t, "--calib");
}

static void translate_precision(translation *t) {
  static const char *const dropped[] = {
      "--fp16", "--bf16", "--int8", "--fp8", "--calib", "--layerPrecisions", "--layerOutputTypes"};
  bool constrained = choice_setting(t->given, "--precisionConstraints", "none|prefer|obey", 0) > 0 || t->for_dla;
  if (!has(t, "--noTF32")) add(t, "--tf32", "");
  if (has(t, "--stronglyTyped")) {
    reject_together(t->given, "--best", "--stronglyTyped");
    add(t, "--stronglyTyped", "");
    for (int i = 0; i < COUNT_OF(dropped); i++)
      if (has(t, dropped[i]))
        print_warning("%s has no effect with --stronglyTyped, which follows the model", dropped[i]);
    return;
  }
  if (has(t, "--fp16") && has(t, "--bf16"))
    print_warning("An engine has one 16-bit type: --fp16 is taken over --bf16.");
  if (has(t, "--fp16") || has(t, "--best") || (t->for_dla && !has(t, "--int8") && !has(t, "--bf16")))
    add(t, "--fp16", "");
  else pass_on(t, "--bf16");
  translate_quantization(t);
  /* A rule is always obeyed. The native "obey" would also fail on a name that matches nothing, which trtexec allows. */
  translate_rules(t, "--layerPrecisions", constrained);
  translate_rules(t, "--layerOutputTypes", constrained);
}

/* ---- The rest */

static void translate_dla(translation *t) {
  t->for_dla = integer_setting(t->given, "--useDLACore", -1, 1, -1) >= 0;
  if (t->for_dla) pass_on(t, "--useDLACore|--allowGPUFallback|--layerDeviceTypes|--buildDLAStandalone|--dlaChip");
  else if (has(t, "--buildDLAStandalone")) fail_usage("--buildDLAStandalone is for DLA; add --useDLACore=0");
  for (const setting *each = t->given->settings; !t->for_dla && each < t->given->settings + t->given->count; each++)
    if (find_choice("--allowGPUFallback|--layerDeviceTypes|--dlaChip", each->name) >= 0)
      print_warning("%s has no effect without --useDLACore", each->name);
}

static void translate_pools(translation *t) {
  const char *workspace = NULL;
  for (const setting *each = t->given->settings; each < t->given->settings + t->given->count; each++) {
    if (is_setting(each, "--workspace")) parse_bytes(each, workspace = each->value);
    named_list pools = parse_named_list(is_setting(each, "--memPoolSize") ? each : NULL);
    for (const named_value *pool = pools.items; pool < pools.items + pools.count; pool++) {
      int kind = find_choice("workspace|dlaSRAM|dlaLocalDRAM|dlaGlobalDRAM|tacticSharedMem", pool->name);
      if (kind < 0)
        reject_setting(each, "the pools are workspace, dlaSRAM, dlaLocalDRAM, dlaGlobalDRAM and tacticSharedMem");
      parse_bytes(each, pool->value);
      if (kind == 0) workspace = pool->value;
      else print_warning("The pool %s has no effect here. Only the workspace is limited.", pool->name);
    }
  }
  if (workspace) add(t, "--memPoolSize", format_text("workspace:%s", workspace));
}

/* A script that ran TensorRT before names a file of TensorRT's, which must neither stop it nor be overwritten. */
static void translate_timing_cache(translation *t) {
  const setting *file = find_setting(t->given, "--timingCacheFile");
  blob contents = file && file_starts_with(file->value, "") ? read_file(file->value) : (blob){0};
  if (!contents.size || !memchr(contents.bytes, 0, contents.size)) pass_on(t, "--timingCacheFile");
  else print_warning("'%s' is no timing cache of TensorKiln's, and is left alone. Name a new file.", contents.name);
}

static void translate_building(translation *t) {
  translate_shapes(t);
  translate_dla(t);
  pass_on(t, "--inputIOFormats|--outputIOFormats");
  add(t, "--scale", "1"); /* A uint8 input reaches the model as the number that it is. */
  translate_precision(t);
  translate_pools(t);
  translate_timing_cache(t);
  pass_on(t, "--builderOptimizationLevel|--tacticSources");
  pass_on(t, "--refit|--stripWeights");
  if (has(t, "--stripAllWeights")) add(t, "--stripWeights", "");
  if (has(t, "--heuristic") && !has(t, "--builderOptimizationLevel")) add(t, "--builderOptimizationLevel", "0");
}

command_line translate_loading(const command_line *line, const char *path) {
  translation t = {line, {path}};
  pass_on(&t, "--device|--target|--gpuArch|--ignoreEngineCode|--verbose");
  for (const setting *each = line->settings; each < line->settings + line->count; each++)
    if (is_setting(each, "--staticPlugins") || is_setting(each, "--dynamicPlugins")) add(&t, "--plugins", each->value);
  const char *target = getenv("KILN_TENSORRT_TARGET");
  if (target && *target && !has(&t, "--target")) add(&t, "--target", target);
  if (has(&t, "--cpuThreads"))
    add(&t, "--threads", format_text("%d", (int)integer_setting(line, "--cpuThreads", 0, INT32_MAX, 0)));
  return t.native;
}

command_line translate_line(const command_line *line) {
  const setting *model = find_setting(line, "--onnx"), *engine = find_setting(line, "--loadEngine");
  if (!model && !engine) fail_usage("Model missing or format not recognized; give --onnx=FILE or --loadEngine=FILE");
  reject_together(line, "--loadEngine", "--saveEngine");
  reject_together(line, "--loadEngine", "--buildDLAStandalone");
  if (find_setting(line, "--noBuilderCache")) setenv("KILN_CACHE_DIR", "", true);
  translation t = {line, translate_loading(line, engine ? engine->value : model->value)};
  if (!engine || !is_engine_file(engine->value)) translate_building(&t);
  return t.native;
}
