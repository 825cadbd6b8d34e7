#include "streams.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tensor.h"
#include "terminal.h"

typedef struct {
  double start, milliseconds;
  int64_t iterations;
  _Atomic int64_t begun;
  atomic_bool stopped;
} race;

/* A worker's thread must not use scopes, which belong to the main thread. */
typedef struct {
  race *race;
  kiln_context *context;
  pthread_t thread;
  stream_log log;
  size_t capacity;
  kiln_status status;
  int system_error;
} worker;

static bool log_run(worker *w, run_span run) {
  if (w->log.count == w->capacity) {
    run_span *runs = realloc(w->log.runs, (w->capacity = 2 * w->capacity + 1024) * sizeof *runs);
    if (!runs) return false;
    w->log.runs = runs;
  }
  w->log.runs[w->log.count++] = run;
  return true;
}

static void *work(void *argument) {
  worker *w = argument;
  race *r = w->race;
  while (!r->stopped) {
    double start = now_milliseconds() - r->start;
    if (r->begun++ >= r->iterations && start >= r->milliseconds) break;
    w->status = kiln_context_run(w->context);
    if (!log_run(w, (run_span){start, now_milliseconds() - r->start - start})) w->system_error = ENOMEM;
    if (w->status || w->system_error) r->stopped = true;
  }
  return NULL;
}

static void run_race(worker *workers, int count, int64_t iterations, double milliseconds) {
  race r = {now_milliseconds(), milliseconds, iterations};
  int started = 0;
  for (; started < count; started++) {
    worker *w = &workers[started];
    w->race = &r;
    w->log.count = 0;
    int error = pthread_create(&w->thread, NULL, work, w);
    if (!error) continue;
    w->system_error = error;
    r.stopped = true;
    break;
  }
  for (int i = 0; i < started; i++) pthread_join(workers[i].thread, NULL);
  for (worker *w = workers; w < workers + count; w++) {
    kiln_status status = w->status;
    w->status = KILN_OK;
    w->race = NULL;
    check(status);
    if (w->system_error) fail("cannot run %d streams: %s; use fewer", count, strerror(w->system_error));
  }
}

static void release_worker(void *resource) {
  worker *w = resource;
  kiln_status_destroy(w->status);
  free(w->log.runs);
}

static void prepare_worker(worker *w, const input_set *inputs) {
  input_set pinned = *inputs;
  pinned.tensors = allocate(inputs->count, sizeof *pinned.tensors);
  for (int i = 0; i < inputs->count; i++) {
    pinned.tensors[i] = inputs->tensors[i];
    pinned.tensors[i].data = pinned_memory(inputs->engine, inputs->tensors[i].data, tensor_bytes(&inputs->tensors[i]));
  }
  defer(release_worker, w);
  w->context = create_context(&pinned); /* Its own buffers for outputs are pinned too. */
  check(kiln_context_run(w->context));
}

stream_timing time_streams(const input_set *inputs, int count, timing_plan plan) {
  worker *workers = allocate(count, sizeof *workers);
  for (int i = 0; i < count; i++) prepare_worker(&workers[i], inputs);
  show_progress("timing streams", 0, 1);
  run_race(workers, count, 0, plan.warm_up_milliseconds);
  run_race(workers, count, plan.iterations, plan.milliseconds);
  clear_progress();

  stream_timing result = {count, allocate(count, sizeof *result.logs)};
  for (int i = 0; i < count; i++) {
    result.logs[i] = workers[i].log;
    result.iterations += (int64_t)workers[i].log.count;
  }
  double *times = allocate(result.iterations, sizeof *times), *next = times, end = 0;
  for (const stream_log *log = result.logs; log < result.logs + count; log++) {
    for (size_t i = 0; i < log->count; i++) {
      *next++ = log->runs[i].duration;
      end = fmax(end, log->runs[i].start + log->runs[i].duration);
    }
  }
  result.runs_per_second = 1e3 * (double)result.iterations / end;
  result.latency = summarize_times(times, result.iterations);
  return result;
}
