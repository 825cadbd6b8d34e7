#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "provider.h"

enum { MESSAGE_BYTES = 2048 };

struct resource {
  void (*release)(void *pointer);
  void *pointer;
  struct resource *next;
};

/* The job lives in the caller's frame, so that the jump leaves its members defined. */
static void attempt(job *j, void (*work)(job *j, void *user), void *user) {
  if (!setjmp(j->end)) work(j, user);
}

OrtStatus *job_run(void (*work)(job *j, void *user), void *user) {
  job j = {.status = NULL};
  attempt(&j, work, user);
  for (struct resource *held = j.resources, *next; held; held = next) {
    next = held->next;
    held->release(held->pointer);
    free(held);
  }
  return j.status;
}

static _Noreturn void end_with(job *j, OrtStatus *status) {
  j->status = status;
  longjmp(j->end, 1);
}

void job_fail(job *j, OrtErrorCode code, const char *format, ...) {
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  end_with(j, ort->CreateStatus(code, message));
}

void job_check(job *j, OrtStatus *status) {
  if (status) end_with(j, status);
}

void job_check_kiln(job *j, kiln_status status) {
  if (!status) return;
  OrtErrorCode code = kiln_status_code(status) == KILN_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL;
  OrtStatus *converted = ort->CreateStatus(code, kiln_status_message(status));
  kiln_status_destroy(status);
  end_with(j, converted);
}

void job_defer(job *j, void (*release)(void *pointer), void *pointer) {
  struct resource *held = pointer ? malloc(sizeof *held) : NULL;
  if (!held) {
    if (pointer) release(pointer);
    job_fail(j, ORT_FAIL, "host memory is exhausted; free some");
  }
  *held = (struct resource){release, pointer, j->resources};
  j->resources = held;
}

void *job_allocate(job *j, size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  job_defer(j, free, memory);
  return memory;
}

void provider_log(const provider *p, OrtLoggingLevel level, const char *format, ...) {
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  ort->ReleaseStatus(ort->Logger_LogMessage(p->logger, level, message, "TensorKiln", 0, ""));
}
