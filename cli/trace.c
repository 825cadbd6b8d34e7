#include "trace.h"

#include <math.h>
#include <string.h>

#include "json.h"

/* The library's groups are process 1. Each process is a separate measurement, whose clock starts at 0. */
enum { PROCESS_RUNS = 2, PROCESS_STREAMS = 3, MOST_RUNS_IN_A_TRACK = 10000 };

static void begin_event(json_writer *json, const char *phase, const char *name, int process, int track) {
  json_open(json, NULL, '{');
  json_string(json, "ph", phase);
  json_string(json, "name", name);
  json_integer(json, "pid", process);
  json_integer(json, "tid", 1000 * process + track);
}

/* `kind` is "process_name" or "thread_name". */
static void write_name(json_writer *json, const char *kind, int process, int track, const char *name) {
  begin_event(json, "M", kind, process, track);
  json_open(json, "args", '{');
  json_string(json, "name", name);
  json_close(json, '}');
  json_close(json, '}');
}

/* Both ends are rounded to whole nanoseconds, so that rounding never makes neighbours overlap. */
static void write_run(json_writer *json, int process, int track, kiln_run_moments run) {
  double start = round(1e6 * run.start), end = round(1e6 * run.end);
  begin_event(json, "X", "run", process, track);
  json_verbatim(json, "ts", format_text("%.3f", start / 1e3));
  json_verbatim(json, "dur", format_text("%.3f", fmax(end - start - 1, 0) / 1e3));
  json_close(json, '}');
}

static void write_runs(json_writer *json, const timing *runs) {
  write_name(json, "process_name", PROCESS_RUNS, 0, "Runs, back to back");
  double start = 0;
  for (int64_t i = 0; i < runs->iterations && i < MOST_RUNS_IN_A_TRACK; i++) {
    write_run(json, PROCESS_RUNS, 0, (kiln_run_moments){.start = start, .end = start + runs->times[i]});
    start += runs->times[i];
  }
}

static void write_streams(json_writer *json, const stream_timing *streams) {
  if (streams->count) write_name(json, "process_name", PROCESS_STREAMS, 0, "Streams, from host to host");
  for (int track = 0; track < streams->count; track++) {
    write_name(json, "thread_name", PROCESS_STREAMS, track, format_text("stream %d", track));
    for (size_t i = 0; i < streams->logs[track].count && i < MOST_RUNS_IN_A_TRACK; i++)
      write_run(json, PROCESS_STREAMS, track, streams->logs[track].runs[i]);
  }
}

void write_trace(const char *path, const timing *runs, const stream_timing *streams, const char *groups) {
  hold_signals();
  staged_file *file = stage_file(path);
  json_writer json = {file->stream};
  json_open(&json, NULL, '[');
  json_verbatim(&json, NULL, copy_text(groups + 1, strrchr(groups, ']') - groups - 1));
  write_runs(&json, runs);
  write_streams(&json, streams);
  json_close(&json, ']');
  finish_file(file);
  publish_file(file);
}
