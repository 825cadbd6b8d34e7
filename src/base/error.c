#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct kiln_error {
  kiln_code code;
  const char *message;
};

static struct kiln_error no_memory = {KILN_OUT_OF_MEMORY, "out of memory; free some, or use smaller shapes"};
static _Thread_local kiln_trap *innermost;
static _Thread_local kiln_status in_flight;

static KILN_PRINTF(2, 0) kiln_status create(kiln_code code, const char *format, va_list arguments, const char *cause) {
  va_list again;
  va_copy(again, arguments);
  size_t length = (size_t)vsnprintf(NULL, 0, format, again);
  va_end(again);
  size_t rest = (cause ? strlen(cause) + 2 : 0) + 1;
  kiln_status status = malloc(sizeof *status + length + rest);
  if (!status) return &no_memory;
  char *message = (char *)(status + 1);
  vsnprintf(message, length + 1, format, arguments);
  if (cause) snprintf(message + length, rest, ": %s", cause);
  *status = (struct kiln_error){code, message};
  return status;
}

kiln_status kiln_fail(kiln_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  kiln_status status = create(code, format, arguments, NULL);
  va_end(arguments);
  return status;
}

kiln_status kiln_status_wrap(kiln_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  kiln_status wrapped = create(status->code, format, arguments, status->message);
  va_end(arguments);
  kiln_status_destroy(status);
  return wrapped;
}

kiln_code kiln_status_code(kiln_status status) { return status ? status->code : 0; }

const char *kiln_status_message(kiln_status status) { return status ? status->message : "success"; }

void kiln_status_destroy(kiln_status status) {
  if (status != &no_memory) free(status);
}

kiln_trap *kiln_trap_begin(kiln_trap *trap) {
  trap->outer = innermost;
  innermost = trap;
  return trap;
}

kiln_status kiln_trap_end(kiln_trap *trap) {
  innermost = trap->outer;
  return KILN_OK;
}

kiln_status kiln_caught(void) {
  kiln_status status = in_flight;
  in_flight = KILN_OK;
  return status;
}

void kiln_raise_status(kiln_status status) {
  kiln_trap *trap = innermost;
  if (!trap) abort(); /* An entry point forgot its trap. */
  innermost = trap->outer;
  in_flight = status;
  longjmp(trap->jump, 1);
}

void kiln_raise(kiln_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  kiln_status status = create(code, format, arguments, NULL);
  va_end(arguments);
  kiln_raise_status(status);
}

void kiln_assertion_failed(const char *condition, const char *file, int line) {
  const char *slash = strrchr(file, '/');
  kiln_raise(KILN_INTERNAL_ERROR, "internal check '%s' failed at %s:%d; please report it, with the model if you can",
             condition, slash ? slash + 1 : file, line);
}

void kiln_free(void *memory) { free(memory); }

const char *kiln_version(void) { return KILN_VERSION; }

kiln_status kiln_null_argument(const char *function) {
  return kiln_fail(KILN_INVALID_ARGUMENT, "%s was given NULL for a required argument; see kiln.h", function);
}

kiln_status kiln_out_of_memory(void) { return kiln_fail(KILN_OUT_OF_MEMORY, "host memory is exhausted; free some"); }
