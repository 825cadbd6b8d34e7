/* The timing trace, the performance summary and --exportTimes. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "terminal.h"
#include "trtexec.h"

performance_plan read_performance_flags(const command_line *line) {
  reject_together(line, "--noDataTransfers", "--includeDataTransfers");
  bool on_device = presented_release()->major >= 11 ? !find_setting(line, "--includeDataTransfers")
                                                    : find_setting(line, "--noDataTransfers") != NULL;
  int streams = (int)integer_setting(line, "--infStreams", 1, MOST_STREAMS, 1);
  double seconds = number_setting(line, "--duration", -1, 1e6, 3);
  if (seconds < 0 && seconds != -1) reject_setting(find_setting(line, "--duration"), "use 0 or more, or -1 for no end");
  performance_plan plan = {{streams, .by_phase = true, on_device, number_setting(line, "--idleTime", 0, 1e9, 0)},
                           {number_setting(line, "--warmUp", 0, 1e9, 200),
                            streams * (int64_t)fmax((double)integer_setting(line, "--iterations", 0, INT32_MAX, 10), 1),
                            1e3 * seconds},
                           .endless = seconds < 0,
                           .sleep_milliseconds = number_setting(line, "--sleepTime", 0, 1e9, 0),
                           .runs_per_average = (int)integer_setting(line, "--avgRuns", 1, INT32_MAX, 10)};

  const setting *given = find_setting(line, "--percentile");
  text_list percentiles = split_text(given ? given->value : "90,95,99", ',');
  plan.percentiles = allocate(plan.percentile_count = percentiles.count, sizeof *plan.percentiles);
  for (int i = 0; i < percentiles.count; i++) {
    plan.percentiles[i] = parse_number(given, percentiles.items[i]);
    if (plan.percentiles[i] < 0 || plan.percentiles[i] > 100) reject_setting(given, "a percentile is from 0 to 100");
  }
  return plan;
}

/* ---- The trace */

typedef enum { LATENCY, ENQUEUE, TO_DEVICE, COMPUTE, TO_HOST, PHASE_COUNT } phase;

static double duration(const kiln_run_moments *run, phase which) {
  const double durations[] = {run->end - run->start, run->enqueue_end - run->enqueue_start,
                              run->compute_start - run->start, run->compute_end - run->compute_start,
                              run->end - run->compute_end};
  return durations[which];
}

static double mean_duration(const kiln_run_moments *runs, size_t count, phase which) {
  double total = 0;
  for (size_t i = 0; i < count; i++) total += duration(&runs[i], which);
  return total / (double)count;
}

static int compare_starts(const void *first, const void *second) {
  double a = ((const kiln_run_moments *)first)->start, b = ((const kiln_run_moments *)second)->start;
  return (a > b) - (a < b);
}

/* The queries of all streams, in the order in which they start. */
static stream_log merge_streams(const stream_timing *timed, bool on_device) {
  stream_log all = {.runs = allocate(timed->iterations, sizeof *all.runs)};
  for (const stream_log *log = timed->logs; log < timed->logs + timed->count; log++)
    for (size_t i = 0; i < log->count; i++) all.runs[all.count++] = log->runs[i];
  /* With nothing to copy, those phases hold only the cost of reading the clock. */
  for (kiln_run_moments *run = all.runs; on_device && run < all.runs + all.count; run++) {
    run->start = run->compute_start;
    run->end = run->compute_end;
  }
  qsort(all.runs, all.count, sizeof *all.runs, compare_starts);
  return all;
}

static void write_times(json_writer *json, const void *user) {
  const stream_log *trace = user;
  json_open(json, NULL, '[');
  for (const kiln_run_moments *run = trace->runs; run < trace->runs + trace->count; run++) {
    json_open(json, NULL, '{');
    json_number(json, "startEnqMs", run->enqueue_start);
    json_number(json, "endEnqMs", run->enqueue_end);
    json_number(json, "startH2dMs", run->start);
    json_number(json, "endH2dMs", run->compute_start);
    json_number(json, "startComputeMs", run->compute_start);
    json_number(json, "endComputeMs", run->compute_end);
    json_number(json, "startD2hMs", run->compute_end);
    json_number(json, "endD2hMs", run->end);
    json_number(json, "h2dMs", duration(run, TO_DEVICE));
    json_number(json, "computeMs", duration(run, COMPUTE));
    json_number(json, "d2hMs", duration(run, TO_HOST));
    json_number(json, "latencyMs", duration(run, LATENCY));
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void print_averages(stream_log trace, size_t each) {
  print_note("%s", "");
  print_note("=== Trace details ===");
  print_note("Trace averages of %zu runs:", each);
  for (const kiln_run_moments *runs = trace.runs; trace.count >= each; runs += each, trace.count -= each)
    print_note("Average on %zu runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)", each,
               mean_duration(runs, each, COMPUTE), mean_duration(runs, each, LATENCY),
               mean_duration(runs, each, ENQUEUE));
}

/* ---- The summary */

static statistics print_phase(stream_log trace, phase which, const performance_plan *plan) {
  static const char *const titles[] = {"Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"};
  double *times = allocate(trace.count, sizeof *times);
  for (size_t i = 0; i < trace.count; i++) times[i] = duration(&trace.runs[i], which);
  statistics s = summarize_times(times, trace.count);
  const char *text =
      format_text("min = %g ms, max = %g ms, mean = %g ms, median = %g ms", s.min, s.max, s.mean, s.median);
  for (const double *p = plan->percentiles; p < plan->percentiles + plan->percentile_count; p++)
    text = format_text("%s, percentile(%g%%) = %g ms", text, *p, percentile(times, trace.count, *p));
  print_note("%s: %s", titles[which], text);
  return s;
}

static void warn_about_bounds(const statistics *phases, int streams) {
  if (phases[ENQUEUE].median > 0.8 * phases[COMPUTE].median)
    print_warning(
        "* Throughput may be bound by Enqueue Time rather than GPU Compute and the GPU may be under-utilized.");
  for (phase copy = TO_DEVICE; copy <= TO_HOST; copy += TO_HOST - TO_DEVICE)
    if (phases[copy].median >= phases[COMPUTE].median)
      print_warning("* Throughput may be bound by %s transfers rather than GPU Compute. Add %s--noDataTransfers.",
                    copy == TO_DEVICE ? "host-to-device" : "device-to-host", streams == 1 ? "--infStreams=2, or " : "");
}

static void warn_about_spread(stream_log trace, double mean) {
  double squares = 0;
  for (size_t i = 0; i < trace.count; i++) squares += pow(duration(&trace.runs[i], COMPUTE) - mean, 2);
  double percent = 100 * sqrt(squares / (double)trace.count) / mean;
  if (percent > 2.5) print_warning("* GPU compute time is unstable, with coefficient of variance = %g%%.", percent);
}

typedef struct {
  const input_set *inputs;
  stream_plan streams;
} endless_run;

/* A scope ends now and then, so that the times do not pile up. */
static void run_for_a_while(void *argument) {
  const endless_run *run = argument;
  time_streams(run->inputs, run->streams, (timing_plan){0, 1, 10000});
}

int64_t report_performance(const command_line *line, const input_set *inputs, const performance_plan *plan) {
  print_note("Starting inference");
  sleep_milliseconds(plan->sleep_milliseconds);
  if (plan->endless) {
    print_warning("--duration=-1 runs until it is interrupted.");
    for (;;) run_inner_scope(run_for_a_while, &(endless_run){inputs, plan->streams});
  }
  stream_timing timed = time_streams(inputs, plan->streams, plan->timing);
  stream_log trace = merge_streams(&timed, plan->streams.on_device);
  double seconds = 0;
  for (size_t i = 0; i < trace.count; i++) seconds = fmax(seconds, (trace.runs[i].end - trace.runs[0].start) / 1e3);
  print_note("Warmup completed %" PRId64 " queries over %g ms", timed.warm_up_iterations,
             plan->timing.warm_up_milliseconds);
  print_note("Timing trace has %zu queries over %g s", trace.count, seconds);
  print_averages(trace, plan->runs_per_average);

  print_note("%s", "");
  print_note("=== Performance summary ===");
  print_note("Throughput: %g qps", (double)trace.count / seconds);
  statistics phases[PHASE_COUNT];
  for (phase which = 0; which < PHASE_COUNT; which++) phases[which] = print_phase(trace, which, plan);
  print_note("Total Host Walltime: %g s", seconds);
  print_note("Total GPU Compute Time: %g s", phases[COMPUTE].mean * (double)trace.count / 1e3);
  if (is_for_dla(inputs->engine)) {
    print_warning("* These times are those of %s, and not of a DLA.", describe_device(inputs->engine));
  } else if (kiln_engine_target(inputs->engine) == KILN_TARGET_CUDA) {
    warn_about_bounds(phases, plan->streams.count);
    warn_about_spread(trace, phases[COMPUTE].mean);
  } else {
    print_warning("* These times are those of %s, and not of a GPU.", describe_device(inputs->engine));
  }
  export_json(line, "--exportTimes", write_times, &trace);
  return timed.iterations;
}
