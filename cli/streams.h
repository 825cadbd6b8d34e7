/* Throughput with several contexts at work at once. */
#pragma once

#include "timing.h"

enum { MOST_STREAMS = 256 };

typedef struct {
  int count;
  /* Runs are queued ahead, and their phases timed by the device. Otherwise the host times each whole run, and only its
   * `start` and `end` are set. */
  bool by_phase;
  bool on_device;           /* Inputs and outputs are not copied. */
  double idle_milliseconds; /* between the runs of a stream */
} stream_plan;

typedef struct {
  size_t count;
  kiln_run_moments *runs; /* from the start of timing */
} stream_log;

typedef struct {
  int count;
  stream_log *logs; /* one for each stream */
  int64_t warm_up_iterations, iterations;
  double runs_per_second;
  statistics latency;
} stream_timing;

/* Each stream is a thread with a context of its own, whose runs go from pinned host memory to pinned host memory. On a
 * GPU, one stream's copies overlap the others' kernels. */
stream_timing time_streams(const input_set *inputs, stream_plan streams, timing_plan plan);
