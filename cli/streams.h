/* Throughput with several contexts at work at once. */
#pragma once

#include "timing.h"

/* One run, by the host's clock, in milliseconds from the start of timing. */
typedef struct {
  double start, duration;
} run_span;

typedef struct {
  size_t count;
  run_span *runs;
} stream_log;

typedef struct {
  int count;
  stream_log *logs; /* one for each stream */
  int64_t iterations;
  double runs_per_second;
  statistics latency;
} stream_timing;

/* Each stream is a thread with a context of its own, whose runs go from pinned host memory to pinned host memory. On a
 * GPU, one stream's copies overlap the others' kernels. */
stream_timing time_streams(const input_set *inputs, int count, timing_plan plan);
