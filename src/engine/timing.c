/* Times runs by the device's clock. */
#include "cuda/nvtx.h"
#include "engine/context.h"

typedef struct {
  int count;
  double *milliseconds;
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

kiln_status kiln_context_time(kiln_context *context, int count, double *out_milliseconds) {
  if (!context || !out_milliseconds) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_run_count(count);
  if (status) return status;
  kiln_nvtx_push(__func__);
  status = kiln_context_call(context, time_runs, &(request){count, out_milliseconds});
  kiln_nvtx_pop();
  return status;
}
