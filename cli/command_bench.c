#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "commands.h"
#include "engine_flags.h"
#include "json.h"
#include "tensor.h"
#include "timing.h"

enum { MOST_PROFILE_RUNS = 50 };

static const flag_group timing_flags = {
    "Timing, which ends once both the iterations and the duration are reached",
    (const flag_spec[]){{"--warmUp", "MS", "Milliseconds of untimed runs first. Default 200."},
                        {"--iterations", "N", "The least number of timed runs. Default 10."},
                        {"--duration", "S", "The least number of seconds. Default 3."},
                        {"--dumpProfile", NULL, "Afterwards, time each fused group alone."},
                        {0}}};

static void print_text(const input_set *inputs, const timing *result, const char *profile) {
  const statistics *latency = &result->latency;
  printf("Target      %s\n", describe_device(inputs->engine));
  for (int i = 0; i < inputs->count; i++)
    printf("Input       %s: %s, from %s\n", printable(kiln_engine_input_name(inputs->engine, i)),
           describe_tensor(&inputs->tensors[i]), inputs->origins[i] ? inputs->origins[i] : "made-up values");
  printf("Latency     %.4g ms (median of %" PRId64 " runs)\n", latency->median, result->iterations);
  printf("            min %.4g, mean %.4g, p90 %.4g, p95 %.4g, p99 %.4g, max %.4g\n", latency->min, latency->mean,
         latency->p90, latency->p95, latency->p99, latency->max);
  printf("Throughput  %.1f runs/s\n", 1e3 / latency->mean);
  if (result->has_transfers)
    printf("Transfers   %.4g ms to the device and %.4g ms back, not counted above\n", result->to_device.median,
           result->to_host.median);
  if (profile) printf("\n%s\n", printable(profile));
}

static void print_statistics_json(json_writer *json, const char *key, const statistics *times) {
  json_open(json, key, '{');
  json_number(json, "min", times->min);
  json_number(json, "median", times->median);
  json_number(json, "mean", times->mean);
  json_number(json, "p90", times->p90);
  json_number(json, "p95", times->p95);
  json_number(json, "p99", times->p99);
  json_number(json, "max", times->max);
  json_close(json, '}');
}

static void print_json(const input_set *inputs, const timing *result, const char *profile) {
  json_writer json = {stdout};
  json_open(&json, NULL, '{');
  json_device_members(&json, inputs->engine);
  json_open(&json, "inputs", '[');
  for (int i = 0; i < inputs->count; i++) {
    json_open(&json, NULL, '{');
    json_tensor_members(&json, kiln_engine_input_name(inputs->engine, i), &inputs->tensors[i]);
    if (inputs->origins[i]) json_string(&json, "file", inputs->origins[i]);
    json_close(&json, '}');
  }
  json_close(&json, ']');
  json_integer(&json, "iterations", result->iterations);
  print_statistics_json(&json, "latency_ms", &result->latency);
  json_number(&json, "runs_per_second", 1e3 / result->latency.mean);
  if (result->has_transfers) {
    print_statistics_json(&json, "to_device_ms", &result->to_device);
    print_statistics_json(&json, "to_host_ms", &result->to_host);
  }
  if (profile) json_verbatim(&json, "profile", profile);
  json_close(&json, '}');
}

static const char *time_groups(kiln_context *context, int64_t runs, kiln_format format) {
  char *text;
  check(kiln_context_time_groups(context, runs < MOST_PROFILE_RUNS ? (int)runs : MOST_PROFILE_RUNS, format, &text));
  defer(kiln_free, text);
  size_t length = strlen(text);
  if (length > 0 && text[length - 1] == '\n') text[length - 1] = '\0';
  return text;
}

static void bench(const command_line *line) {
  timing_plan plan = {.warm_up_milliseconds = number_setting(line, "--warmUp", 0, 1e9, 200),
                      .iterations = integer_setting(line, "--iterations", 1, INT_MAX, 10),
                      .milliseconds = 1e3 * number_setting(line, "--duration", 0, 1e6, 3)};
  kiln_format format = find_setting(line, "--json") ? KILN_FORMAT_JSON : KILN_FORMAT_TEXT;
  input_set inputs = read_input_flags(line);

  start_inputs(&inputs, open_engine(line));
  load_inputs(&inputs, line);
  make_up_inputs(&inputs);
  kiln_context *context = create_context(&inputs);
  timing result = time_context(context, &inputs, plan);
  const char *profile = find_setting(line, "--dumpProfile") ? time_groups(context, result.iterations, format) : NULL;
  if (format == KILN_FORMAT_JSON) print_json(&inputs, &result, profile);
  else print_text(&inputs, &result, profile);
}

const command_spec bench_command = {
    .name = "bench",
    .operand = "ENGINE",
    .summary = "Time an engine or ONNX model, on made-up inputs or on yours",
    .examples = "  kiln bench model.kiln --shapes=images:8x3x224x224\n"
                "  kiln bench model.onnx --fp16 --dumpProfile\n",
    .groups = (const flag_group *const[]){&timing_flags, &input_flags, &image_flags, ENGINE_FLAG_GROUPS, NULL},
    .run = bench,
};
