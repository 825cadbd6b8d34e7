#include "calibration.h"

#include <string.h>
#include <strings.h>

#include "engine_flags.h"
#include "samples.h"
#include "terminal.h"

#define METHODS "entropy|minmax|percentile"

const flag_group quantization_flags = {
    "8 bits", (const flag_spec[]){
                  {"--int8", NULL, "Run matrix work in int8. Without Q/DQ nodes, this needs --samples or --calib."},
                  {"--fp8", NULL, "The same in FP8 E4M3. Either combines with --fp16 or --bf16."},
                  {"--calib", "FILE", "Take the scales from this calibration cache, in TensorRT's format."},
                  {0}}};

const flag_group calibration_flags = {
    "Calibrating on samples",
    (const flag_spec[]){{"--calibMethod", METHODS, "How ranges are chosen. Default entropy, or minmax for --fp8."},
                        {"--calibPercentile", "P", "The share of magnitudes that is not clipped. Default 99.99."},
                        {0}}};

kiln_dtype quantized_type(const command_line *line) {
  reject_together(line, "--int8", "--fp8");
  return find_setting(line, "--int8") ? KILN_INT8 : find_setting(line, "--fp8") ? KILN_FLOAT8_E4M3FN : 0;
}

static bool needs_scales(const command_line *line) {
  for (const setting *given = line->settings; given < line->settings + line->count; given++) {
    if (!starts_with(given->name, "--layer") && !strstr(given->name, "IOFormats")) continue;
    text_list items = split_text(given->value, ',');
    for (int i = 0; i < items.count; i++) {
      const char *item = items.items[i], *colon = strrchr(item, ':');
      const char *types = !starts_with(given->name, "--layer") ? item : colon ? colon : "";
      const char *int8 = strcasestr(types, "int8");
      if (strcasestr(types, "fp8") || (int8 && (int8 == types || !strchr("uU", int8[-1])))) return true;
    }
  }
  return quantized_type(line);
}

bool calibrates_on_samples(const command_line *line) {
  return find_setting(line, "--samples") && !find_setting(line, "--calib") && needs_scales(line);
}

static void destroy_calibration(void *calibration) { kiln_calibration_destroy(calibration); }
static void destroy_calibrator(void *calibrator) { kiln_calibrator_destroy(calibrator); }

/* The library's message does not know which file it is about. */
static void check_file(const char *path, kiln_status status) {
  if (status == KILN_OK) return;
  const char *message = format_text("%s: %s", path, kiln_status_message(status));
  kiln_status_destroy(status);
  fail("%s", message);
}

typedef struct {
  const command_line *line;
  const kiln_options *options;
  kiln_calibration *calibration;
  kiln_calibrator *calibrator;
  int sample_count;
} measurement;

static void add_sample(void *user, int number, const input_set *sample) {
  measurement *m = user;
  check_file(sample->path, kiln_calibrator_add(m->calibrator, sample->tensors));
  m->sample_count = number + 1;
}

static void measure(void *argument) {
  measurement *m = argument;
  const command_line *line = m->line;
  const setting *share = find_setting(line, "--calibPercentile");
  kiln_calibration_method usual = find_setting(line, "--fp8") ? KILN_CALIBRATE_MIN_MAX : KILN_CALIBRATE_ENTROPY;
  kiln_calibration_method method =
      choice_setting(line, "--calibMethod", METHODS, share ? KILN_CALIBRATE_PERCENTILE : (int)usual);
  double percentile = number_setting(line, "--calibPercentile", 51, 100, 99.99);
  if (share && method != KILN_CALIBRATE_PERCENTILE) reject_setting(share, "this needs --calibMethod=percentile");
  input_set flags = {.profile = -1, .preprocessing = read_image_flags(line)};

  const kiln_engine *engine = build_reference_engine(line, NULL);
  check(kiln_calibrator_create(engine, m->options, &m->calibrator));
  defer(destroy_calibrator, m->calibrator);
  visit_samples(find_setting(line, "--samples")->value, engine, &flags, add_sample, m);
  check(kiln_calibrator_scales(m->calibrator, method, percentile, m->calibration));
}

kiln_calibration *obtain_calibration(const command_line *line, const kiln_options *options, int *out_sample_count) {
  measurement m = {line, options};
  check(kiln_calibration_create(&m.calibration));
  defer(destroy_calibration, m.calibration);
  const setting *file = find_setting(line, "--calib");
  if (file) {
    blob cache = read_file(file->value);
    check_file(file->value, kiln_calibration_read(m.calibration, cache.bytes, cache.size));
  } else {
    run_inner_scope(measure, &m);
  }
  if (out_sample_count) *out_sample_count = m.sample_count;
  return m.calibration;
}

void apply_quantization_flags(const command_line *line, kiln_options *options) {
  const setting *method = find_setting_in(line, &calibration_flags);
  if (method && !calibrates_on_samples(line))
    reject_setting(method, "this needs --samples and --int8 or --fp8, and no --calib");
  check(kiln_options_set(options, KILN_OPTION_QUANTIZATION, quantized_type(line)));
  check(kiln_options_set(options, KILN_OPTION_INVENT_SCALES, line->only_times));
  if (find_setting(line, "--calib") || calibrates_on_samples(line))
    check(kiln_options_set_calibration(options, obtain_calibration(line, options, NULL)));
}
