/* Times each fused group alone, and describes the result. */
#include <math.h>

#include "cuda/nvtx.h"
#include "engine/context.h"
#include "plan/usage.h"

typedef struct {
  const kiln_step *step;
  const kiln_kernel *kernel;
  double milliseconds, tflops, gigabytes_per_second;
} timed_group;

typedef struct {
  KILN_LIST(timed_group) groups;
  double milliseconds;
} profile;

static void pop_range(void *unused) {
  (void)unused;
  kiln_nvtx_pop();
}

/* A group never reads what it writes, so it can be repeated. One recording holds all the repeats. */
static double time_call(kiln_context *context, const kiln_call *call, const kiln_step *step, int count) {
  const kiln_backend *backend = context->engine->device->backend;
  kiln_queue *queue = context->runner.queue;
  kiln_arena *arena = kiln_arena_create(context->messages);
  kiln_nvtx_push(kiln_sprintf(arena, "%d %s: %s", step->number, kiln_group_summary(arena, step->group),
                              kiln_step_label(arena, step)));
  kiln_arena_defer(arena, pop_range, NULL);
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

static profile time_groups(kiln_arena *arena, kiln_context *context, int count) {
  kiln_context_prepare(context);
  kiln_context_launch(context);
  kiln_context_finish(context);
  const kiln_runner *runner = &context->runner;
  kiln_frame *frame = context->execution->frame;
  profile p = {0};
  for (int stage = 0; stage < frame->schedule->stages.count; stage++) {
    const kiln_binding *binding = frame->bindings[stage];
    frame->slots[KILN_SLOT_SCRATCH] = runner->lent_scratch.capacity >= binding->scratch_bytes
                                          ? runner->lent_scratch.address
                                          : runner->scratch.address;
    for (const kiln_call *call = binding->calls; call < binding->calls + binding->call_count; call++) {
      const kiln_step *step = context->execution->program->steps.at[call->fault_code - 1];
      double milliseconds = fmax(time_call(context, call, step, count), 1e-6);
      kiln_work work = kiln_group_work(call->kernel->group, binding->sizes);
      KILN_PUSH(arena, p.groups,
                (timed_group){step, call->kernel, milliseconds, work.flops / milliseconds / 1e9,
                              work.bytes / milliseconds / 1e6});
      p.milliseconds += milliseconds;
    }
  }
  /* Groups ran on scratch memory that later ones had overwritten, so their indices may have been anything. */
  *runner->queue->fault = 0;
  return p;
}

/* ---- Formats */

static void print_table(kiln_text *text, const profile *p) {
  kiln_print(text, "       ms  share  TFLOP/s    GB/s  group\n");
  KILN_EACH(group, p->groups) {
    kiln_print(text, "%9.4f %5.1f%% %8s %7.1f  ", group->milliseconds, 100 * group->milliseconds / p->milliseconds,
               group->tflops > 0 ? kiln_sprintf(text->arena, "%.3f", group->tflops) : "", group->gigabytes_per_second);
    kiln_print_step(text, group->step, group->kernel);
    const kiln_group *fused = group->kernel->group;
    for (int i = 1; i < fused->sources.count; i++)
      kiln_print(text, i == 1 ? "\n%40s%s" : ",%s %s", "", fused->sources.at[i]->label);
    kiln_print(text, "\n");
  }
  kiln_print(text, "%9.4f  in all\n", p->milliseconds);
}

static void print_group_json(kiln_text *text, const timed_group *group) {
  kiln_print(text, "{\"ms\": %.6f, \"tflops\": %.6g, \"gb_per_second\": %.6g, ", group->milliseconds, group->tflops,
             group->gigabytes_per_second);
  kiln_print_step_json(text, group->step, group->kernel);
  kiln_print(text, "}");
}

static void print_json(kiln_text *text, const profile *p) {
  kiln_print(text, "{\"groups\": [");
  KILN_EACH(group, p->groups) {
    kiln_print(text, group == p->groups.at ? "\n  " : ",\n  ");
    print_group_json(text, group);
  }
  kiln_print(text, "\n], \"total_ms\": %.6f}\n", p->milliseconds);
}

/* The groups lie end to end, a nanosecond apart so that no reader's rounding makes them overlap. */
static void print_trace(kiln_text *text, const profile *p) {
  kiln_print(text, "[{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": 1, \"tid\": 1, "
                   "\"args\": {\"name\": \"Groups, each timed alone\"}}");
  double nanoseconds = 0;
  KILN_EACH(group, p->groups) {
    double duration = round(1e6 * group->milliseconds);
    kiln_print(text,
               ",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": 1, \"ts\": %.3f, \"dur\": %.3f, \"name\": ", nanoseconds / 1e3,
               duration / 1e3);
    kiln_print_json_string(text, kiln_group_summary(text->arena, group->kernel->group));
    kiln_print(text, ", \"args\": ");
    print_group_json(text, group);
    kiln_print(text, "}");
    nanoseconds += duration + 1;
  }
  kiln_print(text, "]\n");
}

static void (*const printers[])(kiln_text *, const profile *) = {
    [KILN_FORMAT_TEXT] = print_table, [KILN_FORMAT_JSON] = print_json, [KILN_FORMAT_TRACE] = print_trace};

typedef struct {
  int count;
  kiln_format format;
  char **text;
} request;

/* Every format is kept, rather than the times: the kernels that they speak of may be gone by the next call. */
static void renew_reports(kiln_context *context, int count) {
  kiln_arena_destroy(context->reports_arena);
  context->reports = NULL;
  context->reports_arena = NULL;
  kiln_arena *arena = context->reports_arena = kiln_arena_create(context->arena);
  profile p = time_groups(arena, context, count);
  kiln_text *reports = KILN_NEW(arena, kiln_text, KILN_COUNT(printers));
  for (int format = 0; format < KILN_COUNT(printers); format++) {
    reports[format].arena = arena;
    printers[format](&reports[format], &p);
  }
  context->reports = reports;
}

static void report(kiln_context *context, void *user) {
  const request *r = user;
  if (r->count) renew_reports(context, r->count);
  *r->text = kiln_text_export(&context->reports[r->format]);
}

kiln_status kiln_context_time_groups(kiln_context *context, int count, kiln_format format, char **out_text) {
  if (!context || !out_text) return kiln_null_argument(__func__);
  kiln_status status = !count && context->reports ? KILN_OK : kiln_check_run_count(count);
  if (!status) status = kiln_check_index("format", (int)format, KILN_COUNT(printers));
  return status ? status : kiln_context_call(context, report, &(request){count, format, out_text});
}
