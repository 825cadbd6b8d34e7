/* Times runs and groups by the device's clock. */
#include "engine/context.h"

typedef struct {
  int count;
  double *milliseconds;
  kiln_format format;
  char **text;
} request;

static kiln_status check_count(int count) {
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
  kiln_status status = check_count(count);
  return status ? status : kiln_context_call(context, time_runs, &(request){count, out_milliseconds});
}

/* A group never reads what it writes, so it can be repeated. One recording holds all repeats, as it would all groups.
 */
static double time_call(kiln_context *context, const kiln_call *call, int count) {
  const kiln_backend *backend = context->engine->device->backend;
  kiln_queue *queue = context->runner.queue;
  kiln_arena *arena = kiln_arena_create(context->messages);
  kiln_call *calls = KILN_NEW(arena, kiln_call, count);
  for (int i = 0; i < count; i++) calls[i] = *call;
  kiln_recording *recording = backend->record(arena, queue, calls, count, NULL);
  if (backend->queue_wait) backend->replay(queue, recording, context->execution->frame->slots);
  backend->queue_mark(queue, 0);
  backend->replay(queue, recording, context->execution->frame->slots);
  backend->queue_mark(queue, 1);
  kiln_runner_wait(&context->runner);
  kiln_arena_destroy(arena);
  return backend->queue_milliseconds_between(queue, 0, 1) / count;
}

static void time_groups(kiln_context *context, void *user) {
  const request *r = user;
  kiln_context_prepare(context);
  kiln_context_launch(context);
  kiln_context_finish(context);
  const kiln_execution *execution = context->execution;
  const kiln_runner *runner = &context->runner;
  kiln_frame *frame = execution->frame;
  bool json = r->format == KILN_FORMAT_JSON;
  kiln_text text = {.arena = kiln_arena_create(context->messages)};
  kiln_print(&text, json ? "{\"groups\": [" : "       ms  group\n");
  double total = 0;
  int printed = 0;
  for (int stage = 0; stage < frame->schedule->stages.count; stage++) {
    const kiln_binding *binding = frame->bindings[stage];
    frame->slots[KILN_SLOT_SCRATCH] = runner->lent_scratch.capacity >= binding->scratch_bytes
                                          ? runner->lent_scratch.address
                                          : runner->scratch.address;
    for (const kiln_call *call = binding->calls; call < binding->calls + binding->call_count; call++) {
      double milliseconds = time_call(context, call, r->count);
      const kiln_step *step = execution->program->steps.at[call->fault_code - 1];
      total += milliseconds;
      if (json) kiln_print(&text, "%s\n  {\"ms\": %.6f, ", printed++ ? "," : "", milliseconds);
      else kiln_print(&text, "%9.4f  ", milliseconds);
      (json ? kiln_print_step_json : kiln_print_step)(&text, step, call->kernel);
      kiln_print(&text, json ? "}" : "\n");
    }
  }
  if (json) kiln_print(&text, "\n], \"total_ms\": %.6f}\n", total);
  else kiln_print(&text, "%9.4f  in all\n", total);
  *r->text = kiln_text_export(&text);
  kiln_arena_destroy(text.arena);
}

kiln_status kiln_context_time_groups(kiln_context *context, int count, kiln_format format, char **out_text) {
  if (!context || !out_text) return kiln_null_argument(__func__);
  kiln_status status = check_count(count);
  if (!status) status = kiln_check_index("format", (int)format, KILN_FORMAT_JSON + 1);
  return status ? status : kiln_context_call(context, time_groups, &(request){count, NULL, format, out_text});
}
