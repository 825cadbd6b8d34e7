#include "streams.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tensor.h"
#include "terminal.h"

enum { BATCH_MILLISECONDS = 10, LARGEST_BATCH = 256 };

typedef struct {
  stream_plan plan;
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

static bool reserve_batch(worker *w) {
  if (w->log.count + LARGEST_BATCH <= w->capacity) return true;
  kiln_run_moments *runs = realloc(w->log.runs, (w->capacity = 2 * w->capacity + LARGEST_BATCH) * sizeof *runs);
  if (runs) w->log.runs = runs;
  else w->system_error = ENOMEM;
  return runs;
}

static void run_batch(worker *w, int count) {
  kiln_run_moments *runs = w->log.runs + w->log.count;
  double start = now_milliseconds() - w->race->start;
  if (w->race->plan.by_phase) {
    w->status = kiln_context_time_phases(w->context, count, runs);
    for (kiln_run_moments *r = runs; !w->status && r < runs + count; r++)
      *r = (kiln_run_moments){start + r->enqueue_start, start + r->enqueue_end, start + r->start,
                              start + r->compute_start, start + r->compute_end, start + r->end};
  } else {
    w->status = kiln_context_run(w->context);
    *runs = (kiln_run_moments){.start = start, .end = now_milliseconds() - w->race->start};
  }
  if (!w->status) w->log.count += count;
}

/* How many runs the worker is to queue next; 0 once the race is over. */
static int claim_batch(const worker *w) {
  race *r = w->race;
  double elapsed = now_milliseconds() - r->start;
  bool queues_ahead = r->plan.by_phase && r->plan.idle_milliseconds == 0;
  double fitting = queues_ahead ? BATCH_MILLISECONDS * (double)w->log.count / elapsed : 1;
  int count = (int)fmin(fmax(fitting, 1), LARGEST_BATCH);
  int64_t owed = r->iterations - atomic_fetch_add(&r->begun, count);
  return elapsed < r->milliseconds || owed > count ? count : owed > 0 ? (int)owed : 0;
}

static void *work(void *argument) {
  worker *w = argument;
  race *r = w->race;
  for (int count; !r->stopped && (count = claim_batch(w)) > 0;) {
    if (reserve_batch(w)) run_batch(w, count);
    if (w->status || w->system_error) r->stopped = true;
    else if (r->plan.idle_milliseconds > 0) sleep_milliseconds(r->plan.idle_milliseconds);
  }
  return NULL;
}

/* Returns the number of runs. */
static int64_t run_race(worker *workers, stream_plan plan, int64_t iterations, double milliseconds) {
  race r = {plan, now_milliseconds(), milliseconds, iterations};
  int count = plan.count;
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
  int64_t runs = 0;
  for (worker *w = workers; w < workers + count; w++) {
    runs += (int64_t)w->log.count;
    kiln_status status = w->status;
    w->status = KILN_OK;
    w->race = NULL;
    check(status);
    if (w->system_error) fail("cannot run %d streams: %s; use fewer", count, strerror(w->system_error));
  }
  return runs;
}

static void release_worker(void *resource) {
  worker *w = resource;
  kiln_status_destroy(w->status);
  free(w->log.runs);
}

static void prepare_worker(worker *w, const input_set *inputs, bool on_device) {
  input_set pinned = *inputs;
  pinned.tensors = allocate(inputs->count, sizeof *pinned.tensors);
  for (int i = 0; i < inputs->count; i++) {
    pinned.tensors[i] = inputs->tensors[i];
    pinned.tensors[i].data = pinned_memory(inputs->engine, inputs->tensors[i].data, tensor_bytes(&inputs->tensors[i]));
  }
  defer(release_worker, w);
  w->context = create_context(&pinned); /* Its own buffers for outputs are pinned too. */
  if (on_device) keep_on_device(w->context, &pinned);
  check(kiln_context_run(w->context));
}

stream_timing time_streams(const input_set *inputs, stream_plan streams, timing_plan plan) {
  int count = streams.count;
  worker *workers = allocate(count, sizeof *workers);
  for (int i = 0; i < count; i++) prepare_worker(&workers[i], inputs, streams.on_device);
  stream_timing result = {count, allocate(count, sizeof *result.logs)};
  show_progress("timing streams", 0, 1);
  result.warm_up_iterations = run_race(workers, streams, 0, plan.warm_up_milliseconds);
  result.iterations = run_race(workers, streams, plan.iterations, plan.milliseconds);
  clear_progress();

  for (int i = 0; i < count; i++) result.logs[i] = workers[i].log;
  double *times = allocate(result.iterations, sizeof *times), *next = times, end = 0;
  for (const stream_log *log = result.logs; log < result.logs + count; log++) {
    for (size_t i = 0; i < log->count; i++) {
      *next++ = log->runs[i].end - log->runs[i].start;
      end = fmax(end, log->runs[i].end);
    }
  }
  result.runs_per_second = 1e3 * (double)result.iterations / end;
  result.latency = summarize_times(times, result.iterations);
  return result;
}
