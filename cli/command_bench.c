#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "commands.h"
#include "engine_flags.h"
#include "json.h"
#include "page.h"
#include "tensor.h"
#include "trace.h"

enum { MOST_PROFILE_RUNS = 50 };

static const flag_group timing_flags = {
    "Timing, which ends once both the iterations and the duration are reached",
    (const flag_spec[]){{"--warmUp", "MS", "Milliseconds of untimed runs first. Default 200."},
                        {"--iterations", "N", "The least number of timed runs. Default 10."},
                        {"--duration", "S", "The least number of seconds. Default 3."},
                        {"--streams", "N", "Afterwards, time N contexts at once, with their transfers."},
                        {"--dumpProfile", NULL, "Afterwards, time each fused group alone."},
                        {"--exportTrace", "FILE", "Write the runs, streams and groups as a trace that Perfetto opens."},
                        {0}}};

typedef struct {
  const input_set *inputs;
  timing runs;
  stream_timing streams; /* with a count of 0 unless asked for */
  const char *profile;   /* in the format that is being written, or NULL */
} benchmark;

static void print_text(const benchmark *b) {
  const input_set *inputs = b->inputs;
  const statistics *latency = &b->runs.latency;
  printf("Target      %s\n", describe_device(inputs->engine));
  for (int i = 0; i < inputs->count; i++)
    printf("Input       %s: %s, from %s\n", printable(kiln_engine_input_name(inputs->engine, i)),
           describe_tensor(&inputs->tensors[i]), inputs->origins[i] ? inputs->origins[i] : "made-up values");
  printf("Latency     %.4g ms (median of %" PRId64 " runs)\n", latency->median, b->runs.iterations);
  printf("            min %.4g, mean %.4g, p90 %.4g, p95 %.4g, p99 %.4g, max %.4g\n", latency->min, latency->mean,
         latency->p90, latency->p95, latency->p99, latency->max);
  printf("Throughput  %.1f runs/s\n", 1e3 / latency->mean);
  if (b->runs.has_transfers)
    printf("Transfers   %.4g ms to the device and %.4g ms back, not counted above\n", b->runs.to_device.median,
           b->runs.to_host.median);
  if (b->streams.count)
    printf("Streams     %.1f runs/s on %d, from host to host; each takes %.4g ms (median), p99 %.4g\n",
           b->streams.runs_per_second, b->streams.count, b->streams.latency.median, b->streams.latency.p99);
  if (b->profile) printf("\n%s\n", printable(b->profile));
}

static void write_statistics(json_writer *json, const char *key, const statistics *times) {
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

static void write_json(json_writer *json, const void *user) {
  const benchmark *b = user;
  const input_set *inputs = b->inputs;
  json_open(json, NULL, '{');
  json_device_members(json, inputs->engine);
  json_open(json, "inputs", '[');
  for (int i = 0; i < inputs->count; i++) {
    json_open(json, NULL, '{');
    json_tensor_members(json, kiln_engine_input_name(inputs->engine, i), &inputs->tensors[i]);
    if (inputs->origins[i]) json_string(json, "file", inputs->origins[i]);
    json_close(json, '}');
  }
  json_close(json, ']');
  json_integer(json, "iterations", b->runs.iterations);
  write_statistics(json, "latency_ms", &b->runs.latency);
  json_number(json, "runs_per_second", 1e3 / b->runs.latency.mean);
  if (b->runs.has_transfers) {
    write_statistics(json, "to_device_ms", &b->runs.to_device);
    write_statistics(json, "to_host_ms", &b->runs.to_host);
  }
  if (b->streams.count) {
    json_open(json, "streams", '{');
    json_integer(json, "count", b->streams.count);
    json_integer(json, "iterations", b->streams.iterations);
    write_statistics(json, "latency_ms", &b->streams.latency);
    json_number(json, "runs_per_second", b->streams.runs_per_second);
    json_close(json, '}');
  }
  if (b->profile) json_verbatim(json, "profile", b->profile);
  json_close(json, '}');
}

/* Only the first call, which uses up `*runs`, times the groups. So every format tells of the same times. */
static const char *describe_groups(kiln_context *context, int *runs, kiln_format format) {
  char *text;
  check(kiln_context_time_groups(context, *runs, format, &text));
  defer(kiln_free, text);
  *runs = 0;
  size_t length = strlen(text);
  if (length > 0 && text[length - 1] == '\n') text[length - 1] = '\0';
  return text;
}

static void report(const command_line *line, kiln_context *context, benchmark b) {
  int runs = b.runs.iterations < MOST_PROFILE_RUNS ? (int)b.runs.iterations : MOST_PROFILE_RUNS;
  const setting *trace = find_setting(line, "--exportTrace");
  if (trace) write_trace(trace->value, &b.runs, &b.streams, describe_groups(context, &runs, KILN_FORMAT_TRACE));
  if (wants_page(line)) {
    b.profile = describe_groups(context, &runs, KILN_FORMAT_JSON);
    write_page(line, b.inputs->engine, "bench", json_text(write_json, &b));
  }
  kiln_format format = find_setting(line, "--json") ? KILN_FORMAT_JSON : KILN_FORMAT_TEXT;
  b.profile = find_setting(line, "--dumpProfile") ? describe_groups(context, &runs, format) : NULL;
  if (format == KILN_FORMAT_JSON) write_json(&(json_writer){stdout}, &b);
  else print_text(&b);
}

static void bench(const command_line *line) {
  timing_plan plan = {.warm_up_milliseconds = number_setting(line, "--warmUp", 0, 1e9, 200),
                      .iterations = integer_setting(line, "--iterations", 1, INT_MAX, 10),
                      .milliseconds = 1e3 * number_setting(line, "--duration", 0, 1e6, 3)};
  int streams = (int)integer_setting(line, "--streams", 1, MOST_STREAMS, 0);
  input_set inputs = read_input_flags(line);
  check_result_file(line, "--exportTrace");
  check_result_file(line, "--html");

  command_line timed = *line;
  timed.only_times = true;
  start_inputs(&inputs, open_engine(&timed));
  load_inputs(&inputs, line);
  make_up_inputs(&inputs);
  kiln_context *context = create_context(&inputs);
  benchmark b = {&inputs, time_context(context, &inputs, plan)};
  if (streams) b.streams = time_streams(&inputs, (stream_plan){streams}, plan);
  report(line, context, b);
}

const command_spec bench_command = {
    .name = "bench",
    .operand = "ENGINE",
    .summary = "Time an engine or ONNX model, on made-up inputs or on yours",
    .examples = "  kiln bench model.kiln --shapes=images:8x3x224x224\n"
                "  kiln bench model.onnx --fp16 --dumpProfile\n",
    .groups =
        (const flag_group *const[]){&timing_flags, &page_flags, &input_flags, &image_flags, ENGINE_FLAG_GROUPS, NULL},
    .run = bench,
};
