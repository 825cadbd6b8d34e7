/* Every part of the public API survives each of its allocations failing, and on the GPU each of its driver calls. */
#include "faults.h"
#include "kiln_partition.h"
#include "networks.h"
#include "sample_model.h"

static kiln_target target;
static const char *folder, *model_path, *foreign_path, *engine_path;
static kiln_arena *fixtures;
static kiln_network *plain, *control, *pinned, *single;
static kiln_engine *plain_engine;
static kiln_calibration *scales;

static const kiln_tensor *sample(void) {
  static const int64_t shape[] = {2, CHANNELS, HEIGHT, 4};
  static kiln_tensor tensor = {KILN_FLOAT32, .rank = 4, shape};
  tensor.data = numbers();
  return &tensor;
}

/* A path in the test's folder at which nothing is. */
static const char *fresh_path(const char *name) {
  static char paths[4][512];
  static int turn;
  char *path = paths[turn++ % 4];
  snprintf(path, sizeof *paths, "%s/%s", folder, name);
  remove_folder(path);
  return path;
}

static void note_text(char *text) {
  note(text, strlen(text));
  kiln_free(text);
}

static void note_file(const char *path) {
  char block[4096];
  FILE *file = fopen(path, "rb");
  assert_non_null(file);
  for (size_t bytes; (bytes = fread(block, 1, sizeof block, file));) note(block, bytes);
  fclose(file);
}

static kiln_options *new_options(void) {
  kiln_options *options;
  CALL(kiln_options_create(&options));
  CALL(kiln_options_set(options, KILN_OPTION_TARGET, target));
  CALL(kiln_options_set(options, KILN_OPTION_THREADS, 1));
  CALL(kiln_options_set(options, KILN_OPTION_OPTIMIZATION_LEVEL, 0));
  return options;
}

/* Consumes the options. */
static kiln_engine *build(const kiln_network *network, kiln_options *options) {
  kiln_engine *engine;
  CALL(kiln_engine_build_from_network(network, options, &engine));
  kiln_options_destroy(options);
  return engine;
}

/* For a step that another scenario puts to the test. */
#define SPARED(...)               \
  do {                            \
    bool enabled = fault.enabled; \
    fault.enabled = false;        \
    __VA_ARGS__;                  \
    fault.enabled = enabled;      \
  } while (0)

static void run(const kiln_engine *engine, kiln_context *context, network_inputs inputs) {
  set_inputs(engine, context, &inputs);
  CALL(kiln_context_run(context));
  for (int i = 0; i < kiln_engine_output_count(engine); i++) {
    kiln_tensor output;
    CALL(kiln_context_output(context, i, &output));
    note(output.shape, (size_t)output.rank * sizeof *output.shape);
    if (target == KILN_TARGET_CPU) note(output.data, element_count(&output) * kiln_dtype_bytes(output.dtype));
  }
}

static void check_and_destroy(kiln_engine *engine) {
  kiln_context *context;
  SPARED(CALL(kiln_context_create(engine, &context)); run(engine, context, (network_inputs){2, 4, 2}));
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

/* ---- Scenarios */

static void making_networks(void) {
  kiln_network *network = control_network(), *copy;
  kiln_network_node node;
  kiln_tensor type;
  const char *const *axes;
  CALL(kiln_network_copy(network, &copy));
  kiln_network_destroy(network);
  CALL(kiln_network_input(copy, 0, &type, &axes));
  CALL(kiln_network_rename(copy, "shifted", "moved"));
  CALL(kiln_network_get_node(copy, 1, &node));
  CALL(kiln_network_set_node(copy, 1, &(kiln_network_node){"Abs", 1, node.inputs, 1, node.outputs}));
  CALL(kiln_network_unmark_output(copy, "places"));
  CALL(kiln_network_remove_node(copy, kiln_network_count(copy, KILN_NETWORK_NODES) - 1));
  CALL(kiln_network_tensor(copy, "flat", &type));
  note(type.shape, (size_t)type.rank * sizeof *type.shape);
  CALL(kiln_network_check(copy));
  kiln_engine *engine;
  SPARED(engine = build(copy, new_options()));
  kiln_network_destroy(copy);
  check_and_destroy(engine);
}

static void reading_onnx(void) {
  kiln_network *network;
  kiln_tensor *tensor;
  static kiln_bytes odd_model;
  static const char *tensor_path;
  if (!tensor_path) {
    long live = fault.live;
    odd_model = sample_file(fixtures);
    kiln_encoder out = {.arena = fixtures};
    encode_tensor_head(&out, "t", KILN_INT8, 2);
    kiln_encode_bytes(&out, TENSOR_RAW_DATA, (kiln_bytes){"\7\11", 2});
    tensor_path = write_file(fixtures, folder, "tensor.pb", (kiln_bytes){out.data, out.size});
    fault.live = live;
  }
  CALL(kiln_network_read_from_memory(odd_model.data, odd_model.size, NULL, &network));
  kiln_network_destroy(network);
  CALL(kiln_network_read(model_path, &network));
  note(&(int){kiln_network_count(network, KILN_NETWORK_NODES)}, sizeof(int));
  kiln_network_destroy(network);
  CALL(kiln_tensor_read_onnx(tensor_path, &tensor));
  note(tensor->data, 2);
  kiln_free(tensor);
}

static void building_with_profiles_and_rules(void) {
  kiln_options *options = new_options();
  kiln_engine *engine;
  char *text;
  CALL(kiln_options_set(options, KILN_OPTION_PRECISION, KILN_PRECISION_FP16));
  CALL(kiln_options_add_layer_rule(options, KILN_LAYER_PRECISION, "MatMul", 1, &(kiln_dtype){KILN_FLOAT32}));
  CALL(kiln_options_set_shape(options, 0, "x", KILN_BOUND_MIN, 4, (int64_t[]){1, CHANNELS, HEIGHT, 1}));
  CALL(kiln_options_set_shape(options, 0, "x", KILN_BOUND_MAX, 4, (int64_t[]){4, CHANNELS, HEIGHT, 8}));
  CALL(kiln_engine_build(model_path, options, &engine));
  kiln_options_destroy(options);
  CALL(kiln_engine_describe(engine, KILN_FORMAT_JSON, &text));
  note_text(text);
  CALL(kiln_engine_describe(engine, KILN_FORMAT_TEXT, &text));
  note_text(text);
  check_and_destroy(engine);
}

static void building_control_flow(void) { check_and_destroy(build(control, new_options())); }

static void saving(void) {
  for (kiln_saved_weights weights = KILN_WEIGHTS_COMPACT; weights <= KILN_WEIGHTS_STRIPPED; weights++) {
    const char *path = fresh_path("saved.kiln");
    CALL(kiln_engine_save_with(plain_engine, path, weights));
    note_file(path);
  }
  const char *path = fresh_path("exported.onnx");
  CALL(kiln_engine_export(plain_engine, path));
  note_file(path);
  note(&(int){count_entries(folder)}, sizeof(int));
}

static void loading(void) {
  kiln_options *options = new_options();
  kiln_engine *engine;
  CALL(kiln_engine_load(engine_path, options, &engine));
  kiln_options_destroy(options);
  check_and_destroy(engine);
}

static void running_control_flow(void) {
  kiln_engine *engine;
  kiln_context *context;
  SPARED(engine = build(control, new_options()));
  CALL(kiln_context_create(engine, &context));
  run(engine, context, (network_inputs){2, 4, 2, true});
  run(engine, context, (network_inputs){4, 5, 1, false}); /* Memory grows, and the exact variant is compiled. */
  run(engine, context, (network_inputs){3, 4, 3, false});
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

static void running_with_pinned_inputs(void) {
  fault.may_pass = true; /* Lowering gives up when it finds that it needs an input's value. */
  kiln_engine *engine = build(pinned, new_options());
  fault.may_pass = false;
  kiln_context *context;
  CALL(kiln_context_create(engine, &context));
  for (int axis = 1; axis <= 2; axis++) run(engine, context, (network_inputs){2, 4, .axes = {0, axis}});
  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
}

static void lending_memory_and_timing(void) {
  kiln_context *context;
  void *scratch, *input, *output;
  double milliseconds[2];
  kiln_run_moments moments[2];
  char *text;
  kiln_tensor x = *sample();
  size_t bytes = element_count(&x) * sizeof(float);
  CALL(kiln_context_create(plain_engine, &context));
  CALL(kiln_context_set_stream(context, NULL));
  CALL(kiln_buffer_create(plain_engine, bytes, &input));
  CALL(kiln_buffer_copy(plain_engine, input, KILN_MEMORY_DEVICE, x.data, KILN_MEMORY_HOST, bytes));
  CALL(kiln_pinned_create(plain_engine, bytes, &output));
  CALL(kiln_context_set_input(context, 0, &(kiln_tensor){x.dtype, KILN_MEMORY_DEVICE, x.rank, x.shape, input}));
  CALL(kiln_context_set_output(context, 0, output, bytes, KILN_MEMORY_HOST));
  CALL(kiln_context_bind(context));
  CALL(kiln_buffer_create(plain_engine, kiln_context_scratch_bytes(context), &scratch));
  CALL(kiln_context_set_scratch(context, scratch, kiln_context_scratch_bytes(context)));
  CALL(kiln_context_enqueue(context));
  CALL(kiln_context_wait(context));
  CALL(kiln_context_time(context, 2, milliseconds));
  CALL(kiln_context_time_phases(context, 2, moments));
  CALL(kiln_context_time_groups(context, 1, KILN_FORMAT_TRACE, &text));
  kiln_free(text);
  if (target == KILN_TARGET_CPU) note(output, sizeof(float[2][CHANNELS]));
  kiln_options *options = new_options();
  CALL(kiln_context_export_shapes(context, options));
  kiln_engine *fitted;
  SPARED(fitted = build(plain, options));
  note(&(int){kiln_engine_profile_count(fitted)}, sizeof(int));
  kiln_engine_destroy(fitted);
  kiln_context_destroy(context);
  kiln_buffer_destroy(plain_engine, scratch);
  kiln_buffer_destroy(plain_engine, input);
  kiln_pinned_destroy(plain_engine, output);
}

static void refitting(void) {
  kiln_tensor matrix = {KILN_FLOAT32, .rank = 2, (int64_t[]){CHANNELS, CHANNELS}, numbers() + 100};
  kiln_engine *engine;
  CALL(kiln_engine_refit(plain_engine, 1, (const char *[]){"matrix"}, &matrix, NULL, &engine));
  check_and_destroy(engine);
  CALL(kiln_engine_refit_onnx(plain_engine, model_path, NULL, &engine));
  check_and_destroy(engine);
}

static void partitioning(void) {
  kiln_partition *partition;
  kiln_part part;
  void *model;
  size_t bytes;
  char *text;
  int regions[2];
  CALL(kiln_find_regions(2, (kiln_node_kind[]){KILN_NODE_SUPPORTED, KILN_NODE_SUPPORTED}, 1, &(kiln_edge){0, 1}, 1,
                         regions, NULL));
  note(regions, sizeof regions);
  CALL(kiln_partition_create(model_path, &partition));
  CALL(kiln_partition_split(partition, NULL, (const char *[]){"Relu", NULL}, 1));
  CALL(kiln_partition_part(partition, 2, &part));
  CALL(kiln_partition_serialize(partition, 2, &model, &bytes));
  note(model, bytes);
  kiln_free(model);
  CALL(kiln_partition_describe(partition, KILN_FORMAT_JSON, &text));
  note_text(text);
  const char *parts = fresh_path("parts");
  CALL(kiln_partition_write(partition, parts));
  note(&(int){count_entries(parts)}, sizeof(int));
  kiln_partition_destroy(partition);
}

static void partitioning_around_an_unknown_operator(void) {
  kiln_partition *partition;
  char *text;
  CALL(kiln_partition_create(foreign_path, &partition));
  CALL(kiln_partition_split(partition, NULL, NULL, 1));
  CALL(kiln_partition_describe(partition, KILN_FORMAT_TEXT, &text));
  assert_non_null(strstr(text, "Relx is not supported"));
  note_text(text);
  kiln_partition_destroy(partition);
}

static void calibrate(kiln_calibration *calibration) {
  kiln_calibrator *calibrator;
  CALL(kiln_calibrator_create(plain_engine, NULL, &calibrator));
  CALL(kiln_calibrator_add(calibrator, sample()));
  CALL(kiln_calibrator_scales(calibrator, KILN_CALIBRATE_PERCENTILE, 99, calibration));
  kiln_calibrator_destroy(calibrator);
}

static void calibrating(void) {
  kiln_calibration *measured, *read;
  char *text;
  CALL(kiln_calibration_create(&measured));
  calibrate(measured);
  CALL(kiln_calibration_write(measured, &text));
  CALL(kiln_calibration_create(&read));
  CALL(kiln_calibration_set(read, "other", 0.5F));
  CALL(kiln_calibration_read(read, text, strlen(text)));
  note_text(text);
  CALL(kiln_calibration_write(read, &text));
  note_text(text);
  kiln_calibration_destroy(measured);
  kiln_calibration_destroy(read);
}

static void quantizing(void) {
  kiln_options *options = new_options();
  CALL(kiln_options_set(options, KILN_OPTION_QUANTIZATION, KILN_INT8));
  CALL(kiln_options_set_calibration(options, scales));
  kiln_engine *engine = build(plain, options);
  const char *path = fresh_path("quantized.onnx");
  CALL(kiln_engine_export(engine, path));
  note_file(path);
  check_and_destroy(engine);
}

static void building_for_dla(void) {
  kiln_options *options = new_options();
  char *report;
  CALL(kiln_options_set(options, KILN_OPTION_DLA, KILN_DLA_ORIN));
  CALL(kiln_options_set(options, KILN_OPTION_GPU_FALLBACK, 1));
  CALL(kiln_options_set(options, KILN_OPTION_PRECISION, KILN_PRECISION_FP16));
  CALL(kiln_options_set_example(options, 0, "x", 4, sample()->shape));
  kiln_engine *engine = build(plain, options);
  const char *handover = fresh_path("dla");
  CALL(kiln_engine_export_dla(engine, handover, KILN_FORMAT_JSON, &report));
  note_text(report);
  note(&(int){count_entries(handover)}, sizeof(int));
  check_and_destroy(engine);
}

static void packing_formats(void) {
  kiln_options *options = new_options();
  CALL(kiln_options_set_io_format(options, KILN_SIDE_INPUT, "x", KILN_UINT8, KILN_IO_HWC));
  CALL(kiln_options_set_normalization(options, "x", 1, &(float){1.0F / 128}, &(float){-1}));
  CALL(kiln_options_set_io_format(options, KILN_SIDE_OUTPUT, NULL, KILN_FLOAT16, KILN_IO_LINEAR));
  kiln_engine *engine = build(plain, options);
  int64_t shapes[2][KILN_MOST_AXES];
  uint8_t pixels[2 * CHANNELS * HEIGHT * 4];
  float restored[sizeof pixels];
  kiln_tensor packed = {.data = pixels}, unpacked = {.data = restored};
  CALL(kiln_engine_pack(engine, KILN_SIDE_INPUT, 0, sample(), &packed, shapes[0]));
  CALL(kiln_engine_unpack(engine, KILN_SIDE_INPUT, 0, &packed, &unpacked, shapes[1]));
  note(restored, sizeof restored);
  kiln_engine_destroy(engine);
}

/* One node, for scenarios that build their model many times. */
static kiln_network *single_network(void) {
  kiln_network *network = new_network();
  add_input(network, "x", KILN_FLOAT32, 4, sample()->shape);
  float filters[CHANNELS * CHANNELS];
  for (int i = 0; i < KILN_COUNT(filters); i++) filters[i] = 1 / (float)(i + 3);
  kiln_tensor weight = {KILN_FLOAT32, .rank = 4, (int64_t[]){CHANNELS, CHANNELS, 1, 1}, filters};
  CALL(kiln_network_set_constant(network, "filters", &weight));
  add_node(network, "y", "Conv", "x filters");
  CALL(kiln_network_mark_output(network, "y"));
  return network;
}

static kiln_engine *build_coarsely(void) {
  kiln_options *options = new_options();
  CALL(kiln_options_set(options, KILN_OPTION_PRECISION, KILN_PRECISION_BF16));
  return build(single, options);
}

static void verifying(void) {
  kiln_engine *engine;
  kiln_verifier *verifier;
  char *text;
  int passed;
  SPARED(engine = build_coarsely());
  CALL(kiln_verifier_create(engine, 1e-6, &verifier));
  CALL(kiln_verifier_check(verifier, "sample", sample(), NULL, &passed));
  assert_false(passed);
  CALL(kiln_verifier_diagnose(verifier));
  const char *reduced = fresh_path("reduced");
  CALL(kiln_verifier_reduce(verifier, reduced));
  note(&(int){count_entries(reduced)}, sizeof(int));
  CALL(kiln_verifier_describe(verifier, KILN_FORMAT_JSON, &text));
  note_text(text);
  kiln_verifier_destroy(verifier);
  kiln_engine_destroy(engine);
}

static void guarding(void) {
  kiln_engine *engine;
  char *text;
  SPARED(engine = build_coarsely());
  CALL(kiln_engine_guard(engine, NULL, 1, sample(), 1e-6, KILN_FORMAT_JSON, &text));
  kiln_free(text);
  check_and_destroy(engine);
}

/* On the GPU the first build tunes. The second finds the engine, and the third the choices and kernels. */
static void caching(void) {
  const char *engines = fresh_path("engines"), *timings = fresh_path("timings");
  setenv("KILN_CACHE_DIR", fresh_path("cache"), 1);
  for (int round = 0; round < 3; round++) {
    kiln_options *options = new_options();
    CALL(kiln_options_set(options, KILN_OPTION_OPTIMIZATION_LEVEL, 1));
    CALL(kiln_options_set_timing_cache(options, timings));
    CALL(kiln_options_set_engine_cache(options, round < 2 ? engines : NULL));
    check_and_destroy(build(single, options));
  }
  setenv("KILN_CACHE_DIR", "", 1);
  note_file(timings);
}

/* ---- The table */

typedef struct {
  void (*scenario)(void);
  kiln_target target;
} row;

static void survives(void **state) {
  const row *r = *state;
  target = r->target;
  plain_engine = build(plain, new_options());
  engine_path = kiln_sprintf(fixtures, "%s/plain.kiln", folder);
  CALL(kiln_engine_save(plain_engine, engine_path));
  long counts[4] = {0};
  fault_kind last = target == KILN_TARGET_CUDA ? FAIL_ONE_DRIVER_CALL_FOR_MEMORY : FAIL_ALLOCATIONS_FROM_THEN_ON;
  for (fault_kind kind = 0; kind <= last; kind++) counts[kind] = fail_in_turn(r->scenario, kind);
  print_message("failed %ld allocations and %ld driver calls\n", counts[FAIL_ONE_ALLOCATION],
                counts[FAIL_ONE_DRIVER_CALL]);
  kiln_engine_destroy(plain_engine);
}

#define ON(target, scenario)                                                                       \
  {                                                                                                \
#scenario " on " #target, survives, .initial_state = &(row) { scenario, KILN_TARGET_##target } \
  }

static int set_up(void **state) {
  (void)state;
  setenv("KILN_CACHE_DIR", "", 1);
  prefer_memory_for_files();
  fault.driver = load_mock_driver();
  assert_non_null(fault.driver);
  fixtures = kiln_arena_create(NULL);
  folder = temporary_folder(fixtures);
  plain = plain_network();
  control = control_network();
  pinned = pinned_network();
  single = single_network();
  target = KILN_TARGET_CPU;
  plain_engine = build(plain, new_options());
  model_path = kiln_sprintf(fixtures, "%s/plain.onnx", folder);
  CALL(kiln_engine_export(plain_engine, model_path));
  kiln_bytes model = kiln_file_map(fixtures, model_path);
  char *foreign = kiln_duplicate(fixtures, model.data, model.size);
  for (char *at; (at = memmem(foreign, model.size, "Relu", 4));) at[3] = 'x';
  foreign_path = write_file(fixtures, folder, "foreign.onnx", (kiln_bytes){foreign, model.size});
  CALL(kiln_calibration_create(&scales));
  calibrate(scales);
  kiln_engine_destroy(plain_engine);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  kiln_calibration_destroy(scales);
  kiln_network_destroy(plain);
  kiln_network_destroy(control);
  kiln_network_destroy(pinned);
  kiln_network_destroy(single);
  kiln_arena_destroy(fixtures);
  return 0;
}

int main(int count, char **arguments) {
  const struct CMUnitTest tests[] = {
      ON(CPU, lending_memory_and_timing), /* First, since it checks the most of what a failed run leaves behind. */
      ON(CPU, making_networks),
      ON(CPU, reading_onnx),
      ON(CPU, building_with_profiles_and_rules),
      ON(CPU, building_control_flow),
      ON(CPU, saving),
      ON(CPU, loading),
      ON(CPU, running_control_flow),
      ON(CPU, running_with_pinned_inputs),
      ON(CPU, refitting),
      ON(CPU, partitioning),
      ON(CPU, partitioning_around_an_unknown_operator),
      ON(CPU, calibrating),
      ON(CPU, quantizing),
      ON(CPU, building_for_dla),
      ON(CPU, packing_formats),
      ON(CPU, verifying),
      ON(CPU, guarding),
      ON(CPU, caching),
      ON(CUDA, building_with_profiles_and_rules),
      ON(CUDA, loading),
      ON(CUDA, running_control_flow),
      ON(CUDA, running_with_pinned_inputs),
      ON(CUDA, lending_memory_and_timing),
      ON(CUDA, refitting),
      ON(CUDA, caching),
  };
  if (count > 1) cmocka_set_test_filter(arguments[1]);
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
