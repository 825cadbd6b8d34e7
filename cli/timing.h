/* Timing an engine. */
#pragma once

#include "inputs.h"

double now_milliseconds(void);
void sleep_milliseconds(double milliseconds);

typedef struct {
  double min, median, mean, p90, p95, p99, max;
} statistics;

/* The least of the sorted times that `percent` of them stay within. */
double percentile(const double *sorted, size_t count, double percent);
/* Sorts the times, of which there is at least one. */
statistics summarize_times(double *times, size_t count);

typedef struct {
  double warm_up_milliseconds;
  /* Timing ends once both are reached. */
  int64_t iterations;
  double milliseconds;
} timing_plan;

typedef struct {
  int64_t iterations;
  const double *times; /* in the order of the runs */
  statistics latency;
  /* On a GPU: copying all the inputs, and all the outputs, from and to pinned memory, by the host's clock. */
  bool has_transfers;
  statistics to_device, to_host;
} timing;

/* Moves the inputs and outputs of `context`, which is bound to `inputs`, to the device, and times it there. */
timing time_context(kiln_context *context, const input_set *inputs, timing_plan plan);

/* Makes the inputs and outputs of `context`, which is bound to `inputs`, stay on the device. */
void keep_on_device(kiln_context *context, const input_set *inputs);

/* Pinned memory that belongs to the innermost scope, with a copy of `contents` unless that is NULL. */
void *pinned_memory(const kiln_engine *engine, const void *contents, size_t bytes);
