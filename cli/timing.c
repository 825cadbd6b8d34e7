#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tensor.h"
#include "terminal.h"

/* Runs are queued in batches: long enough to keep the device busy, short enough to keep the progress bar moving. */
enum { BATCH_MILLISECONDS = 100, LARGEST_BATCH = 1024, TRANSFER_REPEATS = 21 };

double now_milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

void sleep_milliseconds(double milliseconds) {
  nanosleep(&(struct timespec){(time_t)(milliseconds / 1e3), (long)(1e6 * fmod(milliseconds, 1e3))}, NULL);
}

static int compare_times(const void *first, const void *second) {
  double a = *(const double *)first, b = *(const double *)second;
  return (a > b) - (a < b);
}

double percentile(const double *sorted, size_t count, double percent) {
  return sorted[(size_t)fmax(ceil((double)count * percent / 100), 1) - 1];
}

statistics summarize_times(double *times, size_t count) {
  qsort(times, count, sizeof *times, compare_times);
  double total = 0;
  for (size_t i = 0; i < count; i++) total += times[i];
  return (statistics){.min = times[0],
                      .median = (times[(count - 1) / 2] + times[count / 2]) / 2,
                      .mean = total / (double)count,
                      .p90 = percentile(times, count, 90),
                      .p95 = percentile(times, count, 95),
                      .p99 = percentile(times, count, 99),
                      .max = times[count - 1]};
}

typedef struct {
  size_t count, capacity;
  double *times;
} time_list;

static time_list run_until(kiln_context *context, const char *phase, int64_t iterations, double milliseconds) {
  time_list list = {.capacity = LARGEST_BATCH, .times = allocate(LARGEST_BATCH, sizeof(double))};
  double start = now_milliseconds(), elapsed = 0;
  while ((int64_t)list.count < iterations || elapsed < milliseconds) {
    double done = (double)list.count, each = done > 0 ? fmax(elapsed / done, 1e-6) : BATCH_MILLISECONDS;
    double remaining = fmax((double)iterations - done, ceil((milliseconds - elapsed) / each));
    show_progress(phase, (int64_t)done, (int64_t)(done + remaining));
    int batch = (int)fmax(1, fmin(fmin(remaining, BATCH_MILLISECONDS / each), LARGEST_BATCH));
    if (list.count + batch > list.capacity) {
      list.capacity *= 2;
      list.times = memcpy(allocate(list.capacity, sizeof(double)), list.times, list.count * sizeof(double));
    }
    check(kiln_context_time(context, batch, list.times + list.count));
    list.count += batch;
    elapsed = now_milliseconds() - start;
  }
  clear_progress();
  return list;
}

/* A tensor's two homes. One that stays on the host has no bytes. */
typedef struct {
  const kiln_engine *engine;
  void *host, *device;
  size_t bytes;
} transfer;

static void destroy_device_side(void *resource) {
  const transfer *pair = resource;
  kiln_buffer_destroy(pair->engine, pair->device);
}

static void destroy_host_side(void *resource) {
  const transfer *pair = resource;
  kiln_pinned_destroy(pair->engine, pair->host);
}

void *pinned_memory(const kiln_engine *engine, const void *contents, size_t bytes) {
  transfer *owner = allocate(1, sizeof *owner);
  owner->engine = engine;
  check(kiln_pinned_create(engine, bytes, &owner->host));
  defer(destroy_host_side, owner);
  return contents && bytes ? memcpy(owner->host, contents, bytes) : owner->host;
}

static void copy_all(const transfer *pairs, int count, kiln_memory destination) {
  for (const transfer *pair = pairs; pair < pairs + count; pair++) {
    if (pair->bytes == 0) continue;
    if (destination == KILN_MEMORY_DEVICE)
      check(kiln_buffer_copy(pair->engine, pair->device, destination, pair->host, KILN_MEMORY_HOST, pair->bytes));
    else check(kiln_buffer_copy(pair->engine, pair->host, destination, pair->device, KILN_MEMORY_DEVICE, pair->bytes));
  }
}

static statistics time_copies(const transfer *pairs, int count, kiln_memory destination) {
  double times[TRANSFER_REPEATS];
  for (int i = 0; i < TRANSFER_REPEATS; i++) {
    double start = now_milliseconds();
    copy_all(pairs, count, destination);
    times[i] = now_milliseconds() - start;
  }
  return summarize_times(times, TRANSFER_REPEATS);
}

static transfer *make_resident(kiln_context *context, const input_set *inputs) {
  transfer *pairs = allocate(inputs->count, sizeof *pairs);
  for (int i = 0; i < inputs->count; i++) {
    kiln_tensor resident = inputs->tensors[i];
    if (decides_shapes(inputs->engine, i) || tensor_bytes(&resident) == 0) continue;
    size_t bytes = tensor_bytes(&resident);
    pairs[i] = (transfer){inputs->engine, pinned_memory(inputs->engine, resident.data, bytes), NULL, bytes};
    check(kiln_buffer_create(inputs->engine, pairs[i].bytes, &pairs[i].device));
    defer(destroy_device_side, &pairs[i]);
    resident.memory = KILN_MEMORY_DEVICE;
    resident.data = pairs[i].device;
    check(kiln_context_set_input(context, i, &resident));
  }
  copy_all(pairs, inputs->count, KILN_MEMORY_DEVICE);
  for (int i = 0; i < kiln_engine_output_count(inputs->engine); i++)
    check(kiln_context_set_output(context, i, NULL, 0, KILN_MEMORY_DEVICE));
  return pairs;
}

void keep_on_device(kiln_context *context, const input_set *inputs) { make_resident(context, inputs); }

static statistics time_output_copies(const kiln_context *context, const kiln_engine *engine) {
  int count = kiln_engine_output_count(engine);
  transfer *pairs = allocate(count, sizeof *pairs);
  for (int i = 0; i < count; i++) {
    kiln_tensor output;
    check(kiln_context_output(context, i, &output));
    pairs[i] =
        (transfer){engine, pinned_memory(engine, NULL, tensor_bytes(&output)), output.data, tensor_bytes(&output)};
  }
  return time_copies(pairs, count, KILN_MEMORY_HOST);
}

timing time_context(kiln_context *context, const input_set *inputs, timing_plan plan) {
  const transfer *input_pairs = make_resident(context, inputs);
  check(kiln_context_run(context));
  run_until(context, "warming up", 0, plan.warm_up_milliseconds);
  time_list runs = run_until(context, "timing", plan.iterations, plan.milliseconds);

  double *sorted = memcpy(allocate(runs.count, sizeof *sorted), runs.times, runs.count * sizeof *sorted);
  timing result = {(int64_t)runs.count, runs.times, summarize_times(sorted, runs.count)};
  result.has_transfers = kiln_engine_target(inputs->engine) == KILN_TARGET_CUDA;
  if (result.has_transfers) {
    result.to_device = time_copies(input_pairs, inputs->count, KILN_MEMORY_DEVICE);
    result.to_host = time_output_copies(context, inputs->engine);
  }
  return result;
}
