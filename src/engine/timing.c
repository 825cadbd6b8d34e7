/* Times runs by the device's clock. */
#include "cuda/nvtx.h"
#include "engine/context.h"

typedef struct {
  int count;
  double *milliseconds;
  kiln_run_moments *moments;
} request;

kiln_status kiln_check_run_count(int count) {
  return count > 0 ? KILN_OK
                   : kiln_fail(KILN_INVALID_ARGUMENT, "the number of runs to time is %d; use 1 or more", count);
}

static void time_runs(kiln_context *context, void *user) {
  const request *r = user;
  const kiln_backend *backend = context->engine->device->backend;
  kiln_queue *queue = context->runner.queue;
  kiln_context_prepare(context);
  for (int done = 0; done < r->count;) {
    int batch = KILN_MIN(r->count - done, KILN_CLOCK_MARKS - 1);
    backend->queue_mark(queue, 0);
    for (int i = 0; i < batch; i++) {
      kiln_context_launch(context);
      backend->queue_mark(queue, i + 1);
    }
    kiln_context_finish(context);
    for (int i = 0; i < batch; i++) r->milliseconds[done++] = backend->queue_milliseconds_between(queue, i, i + 1);
  }
}

static void time_phases(kiln_context *context, void *user) {
  enum { PHASES = 3 };
  const request *r = user;
  const kiln_backend *backend = context->engine->device->backend;
  kiln_queue *queue = context->runner.queue;
  double origin = kiln_seconds();
  kiln_context_prepare(context);
  for (int done = 0; done < r->count;) {
    int batch = KILN_MIN(r->count - done, (KILN_CLOCK_MARKS - 1) / PHASES);
    kiln_run_moments *runs = r->moments + done;
    /* The queue is idle, so the device reaches this mark at once. That ties the two clocks together. */
    double now = 1e3 * (kiln_seconds() - origin);
    backend->queue_mark(queue, 0);
    for (int i = 0; i < batch; i++) {
      kiln_context_send(context);
      backend->queue_mark(queue, PHASES * i + 1);
      runs[i].enqueue_start = 1e3 * (kiln_seconds() - origin);
      kiln_execution_run(context->execution);
      runs[i].enqueue_end = 1e3 * (kiln_seconds() - origin);
      backend->queue_mark(queue, PHASES * i + 2);
      kiln_context_receive(context);
      backend->queue_mark(queue, PHASES * i + 3);
    }
    kiln_context_finish(context);
    for (int i = 0, mark = 0; i < batch; i++) {
      runs[i].start = now;
      double *ends[PHASES] = {&runs[i].compute_start, &runs[i].compute_end, &runs[i].end};
      for (int phase = 0; phase < PHASES; phase++, mark++)
        *ends[phase] = now += backend->queue_milliseconds_between(queue, mark, mark + 1);
    }
    done += batch;
  }
}

static kiln_status measure(const char *function, kiln_context *context, void (*work)(kiln_context *, void *),
                           request r) {
  if (!context || !(r.milliseconds || r.moments)) return kiln_null_argument(function);
  kiln_status status = kiln_check_run_count(r.count);
  if (status) return status;
  kiln_nvtx_push(function);
  status = kiln_context_call(context, work, &r);
  kiln_nvtx_pop();
  return status;
}

kiln_status kiln_context_time(kiln_context *context, int count, double *out_milliseconds) {
  return measure(__func__, context, time_runs, (request){count, out_milliseconds});
}

kiln_status kiln_context_time_phases(kiln_context *context, int count, kiln_run_moments *out_runs) {
  return measure(__func__, context, time_phases, (request){count, .moments = out_runs});
}
