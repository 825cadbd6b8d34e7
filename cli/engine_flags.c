#include "engine_flags.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "kiln_plugin.h"
#include "samples.h"
#include "tensor.h"
#include "terminal.h"

#define TARGETS "auto|cpu|cuda|dla"
#define ENGINE_SIGNATURE "\x89KILN"

enum { TARGET_DLA = KILN_TARGET_CUDA + 1 };

const flag_group device_flags = {
    "Device",
    (const flag_spec[]){
        {"--target", TARGETS, "By default cuda where a GPU answers, else cpu. An engine keeps its target if it can."},
        {"--device", "N", "Which GPU. Default 0."},
        {"--threads", "N", "CPU threads. Default: all that the process may use."},
        {"--gpuArch", "N", "Compile for this architecture, such as 90, with no GPU. It cannot run here."},
        {"--plugins", "LIBRARY", "Load custom operators from this shared library.", .repeats = true},
        {"--ignoreEngineCode", NULL, "Compile again instead of trusting the code in an engine file."},
        {"--memoryLimit", "SIZE", "The most host memory that building or loading may take: 512 (MiB), 2GiB."},
        {0}}};

const flag_group build_flags = {
    "Building from ONNX",
    (const flag_spec[]){
        {"--fp16", NULL, "Store weights and the activations around matrix work in float16."},
        {"--bf16", NULL, "The same in bfloat16."},
        {"--stronglyTyped", NULL, "Round each node's results to their types in the model, and to no other."},
        {"--layerPrecisions", "LAYER:TYPE,...",
         "Fix nodes to fp32, fp16, bf16, int8 or fp8. LAYER is a name or operator type, and may hold '*'.",
         .repeats = true},
        {"--layerOutputTypes", "LAYER:TYPE,...", "The same for their outputs. TYPE+TYPE gives one for each.",
         .repeats = true},
        {"--precisionConstraints", "prefer|obey",
         "Whether a rule that matches nothing is a warning, the default, or an error."},
        {"--tf32", NULL, "Let float32 matrix work use TF32 tensor cores."},
        {"--memPoolSize", "workspace:SIZE", "The most temporary memory for any one kernel: 512 (MiB), 64K, 2GiB."},
        {"--builderOptimizationLevel", "N", "How many GPU kernels to time: 0 for none, up to 5. Default 3."},
        {"--timingCacheFile", "FILE", "Take the fastest GPU kernels from this file, and add what is timed now."},
        {"--tacticSources", "+A,-B",
         "+CUDNN lets cuDNN's attention compete while tuning. Other sources change nothing."},
        {"--reference", NULL, "Rewrite and fuse nothing, and run the CPU's plain kernels."},
        {0}}};

const flag_group report_flags = {"Reporting", (const flag_spec[]){{"--json", NULL, "Print the result as JSON."},
                                                                  {"--verbose", NULL, "Show the whole log.", "-v"},
                                                                  {"--help", NULL, "Show this text.", "-h"},
                                                                  {0}}};

static int64_t workspace_bytes(const setting *pools) {
  if (!pools) return -1;
  named_value pool = parse_named_value(pools, pools->value);
  if (!pool.name || strcmp(pool.name, "workspace") != 0) reject_setting(pools, "write workspace:SIZE, the only pool");
  return parse_bytes(pools, pool.value);
}

/* Takes 90, sm_90 and 9.0. */
static int64_t gpu_architecture(const setting *given) {
  const char *number = given->value + (starts_with(given->value, "sm_") ? 3 : 0);
  text_list parts = split_text(number, '.');
  return parse_integer(given, parts.count == 2 ? append_text(parts.items[0], "", parts.items[1]) : number, 10, 999);
}

static bool asks_for_cudnn(const setting *sources) {
  static const char *const names[] = {"CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS"};
  if (!sources) return false;
  bool cudnn = false;
  text_list items = split_text(sources->value, ',');
  for (int i = 0; i < items.count; i++) {
    const char *item = items.items[i];
    bool known = false;
    for (int k = 0; k < COUNT_OF(names); k++)
      known |= (*item == '+' || *item == '-') && !strcasecmp(item + 1, names[k]);
    if (!known)
      reject_setting(sources,
                     "write + or - before CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS or JIT_CONVOLUTIONS");
    if (!strcasecmp(item + 1, "CUDNN")) cudnn = *item == '+';
  }
  return cudnn;
}

static kiln_precision precision(const command_line *line) {
  reject_together(line, "--fp16", "--bf16");
  if (find_setting(line, "--fp16")) return KILN_PRECISION_FP16;
  return find_setting(line, "--bf16") ? KILN_PRECISION_BF16 : KILN_PRECISION_FP32;
}

static void destroy_options(void *options) { kiln_options_destroy(options); }
static void destroy_engine(void *engine) { kiln_engine_destroy(engine); }

kiln_options *create_options(void) {
  kiln_options *options;
  check(kiln_options_create(&options));
  defer(destroy_options, options);
  return options;
}

typedef kiln_status (*engine_maker)(const char *path, const kiln_options *options, kiln_engine **out_engine);

kiln_engine *keep_engine(kiln_engine *engine) {
  defer(destroy_engine, engine);
  clear_progress();
  return engine;
}

static kiln_engine *make_engine(engine_maker make, const char *path, const kiln_options *options) {
  kiln_engine *engine;
  check(make(path, options, &engine));
  return keep_engine(engine);
}

typedef struct {
  const command_line *line;
  kiln_options *options;
} example_source;

static void add_example(void *user, int number, const input_set *sample) {
  const example_source *source = user;
  for (int i = 0; i < sample->count; i++) {
    kiln_tensor tensor = sample->tensors[i];
    if (decides_shapes(sample->engine, i) && !is_float(tensor.dtype)) {
      tensor.shape = convert_tensor(&sample->tensors[i], KILN_INT64).data;
      tensor.rank = (int)tensor_count(&sample->tensors[i]);
    }
    check(kiln_options_set_example(source->options, number, kiln_engine_input_name(sample->engine, i), tensor.rank,
                                   tensor.shape));
  }
}

kiln_engine *build_reference_engine(const command_line *line, kiln_options *options) {
  if (!options) options = create_options();
  check(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CPU));
  check(kiln_options_set(options, KILN_OPTION_GPU_ARCH, 0));
  check(kiln_options_set(options, KILN_OPTION_REFERENCE, 1));
  return make_engine(kiln_engine_build, line->operand, options);
}

static void add_examples_from_samples(void *argument) {
  const command_line *line = ((const example_source *)argument)->line;
  kiln_engine *engine = build_reference_engine(line, NULL);
  input_set flags = {.profile = -1, .preprocessing = read_image_flags(line)};
  visit_samples(find_setting(line, "--shapesFrom")->value, engine, &flags, add_example, argument);
}

kiln_options *read_basic_options(const command_line *line) {
  int target = choice_setting(line, "--target", TARGETS, KILN_TARGET_AUTO);
  const struct {
    kiln_option option;
    int64_t value;
  } values[] = {
      {KILN_OPTION_TARGET, target == TARGET_DLA ? KILN_TARGET_AUTO : target},
      {KILN_OPTION_DEVICE, integer_setting(line, "--device", 0, INT_MAX, 0)},
      {KILN_OPTION_THREADS, integer_setting(line, "--threads", 0, INT_MAX, 0)},
      {KILN_OPTION_IGNORE_ENGINE_CODE, find_setting(line, "--ignoreEngineCode") != NULL},
      {KILN_OPTION_PRECISION, precision(line)},
      {KILN_OPTION_TF32, find_setting(line, "--tf32") != NULL},
      {KILN_OPTION_WORKSPACE_BYTES, workspace_bytes(find_setting(line, "--memPoolSize"))},
      {KILN_OPTION_OPTIMIZATION_LEVEL, integer_setting(line, "--builderOptimizationLevel", 0, 5, 3)},
      {KILN_OPTION_CUDNN, asks_for_cudnn(find_setting(line, "--tacticSources"))},
      {KILN_OPTION_REFERENCE, find_setting(line, "--reference") != NULL},
  };
  kiln_options *options = create_options();
  for (int i = 0; i < COUNT_OF(values); i++) check(kiln_options_set(options, values[i].option, values[i].value));
  const setting *architecture = find_setting(line, "--gpuArch");
  if (architecture) check(kiln_options_set(options, KILN_OPTION_GPU_ARCH, gpu_architecture(architecture)));
  const setting *limit = find_setting(line, "--memoryLimit");
  if (limit) check(kiln_options_set(options, KILN_OPTION_MEMORY_LIMIT_BYTES, parse_bytes(limit, limit->value)));
  const setting *timing_cache = find_setting(line, "--timingCacheFile");
  if (timing_cache) check(kiln_options_set_timing_cache(options, timing_cache->value));
  report_to_terminal(options, find_setting(line, "--verbose") != NULL);
  return options;
}

void load_plugins(const command_line *line) {
  for (const setting *given = line->settings; given < line->settings + line->count; given++)
    if (is_setting(given, "--plugins")) check(kiln_plugin_load(given->value));
}

static kiln_options *read_engine_flags(const command_line *line, bool is_building) {
  kiln_options *options = read_basic_options(line);
  load_plugins(line);
  if (!is_building) return options;
  reject_together(line, "--example", "--shapesFrom");
  apply_precision_flags(line, options);
  apply_profile_flags(line, options);
  apply_dla_flags(line, options, choice_setting(line, "--target", TARGETS, KILN_TARGET_AUTO) == TARGET_DLA);
  apply_format_flags(line, options);
  apply_quantization_flags(line, options);
  if (find_setting(line, "--shapesFrom")) run_inner_scope(add_examples_from_samples, &(example_source){line, options});
  return options;
}

kiln_engine *build_engine(const command_line *line) {
  return refit_engine(line, make_engine(kiln_engine_build, line->operand, read_engine_flags(line, true)));
}

kiln_engine *build_engine_from_network(const command_line *line, const kiln_network *network) {
  kiln_engine *engine;
  check(kiln_engine_build_from_network(network, read_engine_flags(line, true), &engine));
  return keep_engine(engine);
}

bool is_engine_file(const char *path) { return file_starts_with(path, ENGINE_SIGNATURE); }

kiln_engine *open_engine(const command_line *line) {
  bool is_engine = is_engine_file(line->operand);
  const setting *unused = find_setting_in(line, &build_flags);
  if (!unused) unused = find_setting_in(line, &quantization_flags);
  if (!unused) unused = find_setting_in(line, &format_flags);
  if (!unused) unused = find_setting_in(line, &profile_flags);
  if (!unused) unused = find_setting_in(line, &dla_flags);
  if (is_engine && unused)
    print_warning("%s has no effect on '%s', which is already built; give the ONNX file instead", unused->name,
                  line->operand);
  return refit_engine(line, make_engine(kiln_engine_load, line->operand, read_engine_flags(line, !is_engine)));
}

void check_result_file(const command_line *line, const char *flag) {
  const setting *file = find_setting(line, flag);
  if (!file) return;
  if (is_same_file(line->operand, file->value))
    fail("%s would overwrite '%s'; choose another name", flag, line->operand);
  require_writable(file->value);
}

const char *describe_device(const kiln_engine *engine) {
  return format_text("%s (%s)", kiln_engine_target(engine) == KILN_TARGET_CUDA ? "cuda" : "cpu",
                     kiln_engine_device_name(engine));
}
