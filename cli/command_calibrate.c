#include <string.h>

#include "calibration.h"
#include "commands.h"
#include "engine_flags.h"
#include "files.h"
#include "json.h"
#include "preprocess.h"
#include "timing.h"

static const flag_group calibrate_flags = {
    "Samples and results",
    (const flag_spec[]){
        {"--samples", "DIR", "A folder of images, tensors, or a subfolder or .npz file for each sample."},
        {"--saveCalib", "FILE", "Write the scales as a calibration cache, in TensorRT's format.", "-o"},
        {"--saveOnnx", "FILE", "Write the model with QuantizeLinear and DequantizeLinear nodes."},
        {"--layerPrecisions", "LAYER:TYPE,...", "Keep nodes out of 8 bits (fp32), or put them in (int8, fp8).",
         .repeats = true},
        {0}}};

static void save_cache(const kiln_calibration *calibration, const char *path) {
  char *cache;
  check(kiln_calibration_write(calibration, &cache));
  defer(kiln_free, cache);
  staged_file *file = stage_file(path);
  fputs(cache, file->stream);
  finish_file(file);
  publish_file(file);
}

static void report(const command_line *line, const kiln_calibration *calibration, int samples, double seconds) {
  const setting *cache = find_setting(line, "--saveCalib"), *model = find_setting(line, "--saveOnnx");
  int count = 0;
  while (kiln_calibration_entry(calibration, count, NULL)) count++;
  if (!find_setting(line, "--json")) {
    if (samples)
      printf("Calibrated %d tensors on %d sample%s in %.2f s\n", count, samples, samples > 1 ? "s" : "", seconds);
    if (cache) printf("Wrote %s\n", cache->value);
    if (model) printf("Wrote %s\n", model->value);
    return;
  }
  json_writer json = {stdout};
  json_open(&json, NULL, '{');
  json_integer(&json, "samples", samples);
  json_number(&json, "seconds", seconds);
  if (cache) json_string(&json, "cache", cache->value);
  if (model) json_string(&json, "model", model->value);
  json_open(&json, "scales", '{');
  for (int i = 0; i < count; i++) {
    float scale;
    const char *tensor = kiln_calibration_entry(calibration, i, &scale);
    json_number(&json, tensor, scale);
  }
  json_close(&json, '}');
  json_close(&json, '}');
}

static void calibrate(const command_line *line) {
  const setting *cache = find_setting(line, "--saveCalib"), *model = find_setting(line, "--saveOnnx");
  reject_together(line, "--samples", "--calib");
  if (!find_setting(line, "--samples") && !find_setting(line, "--calib"))
    fail_usage("say what to calibrate on: kiln calibrate %s --samples=DIR -o model.cache", line->operand);
  if (!cache && !model && !find_setting(line, "--json"))
    fail_usage("say where the result goes: -o model.cache, --saveOnnx=quantized.onnx, or both");
  if (cache && model && !strcmp(cache->value, model->value)) reject_setting(model, "the cache goes to that file");
  check_result_file(line, "--saveCalib");
  check_result_file(line, "--saveOnnx");

  double start = now_milliseconds();
  kiln_options *options = read_basic_options(line);
  check(kiln_options_set(options, KILN_OPTION_QUANTIZATION, quantized_type(line) ? quantized_type(line) : KILN_INT8));
  apply_precision_flags(line, options);
  int samples;
  const kiln_calibration *calibration = obtain_calibration(line, options, &samples);
  double seconds = (now_milliseconds() - start) / 1e3;
  check(kiln_options_set_calibration(options, calibration));
  /* Building checks a cache against the model. */
  const kiln_engine *engine = model || !samples ? build_reference_engine(line, options) : NULL;
  hold_signals();
  if (model) check(kiln_engine_export(engine, model->value));
  if (cache) save_cache(calibration, cache->value);
  report(line, calibration, samples, seconds);
}

const command_spec calibrate_command = {
    .name = "calibrate",
    .operand = "MODEL.onnx",
    .summary = "Measure the scales for int8 or FP8, and write a cache or a quantized model",
    .examples =
        "  kiln calibrate model.onnx --samples=photos --mean=0.485,0.456,0.406 --std=0.229,0.224,0.225 -o model.cache\n"
        "  kiln calibrate model.onnx --samples=inputs --fp8 --saveOnnx=model.fp8.onnx\n"
        "  kiln calibrate model.onnx --calib=model.cache --saveOnnx=model.int8.onnx\n",
    .groups = (const flag_group *const[]){&calibrate_flags, &quantization_flags, &calibration_flags, &image_flags,
                                          &device_flags, &shape_flags, &report_flags, NULL},
    .run = calibrate,
};
