#include "scope.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "terminal.h"

typedef struct cleanup {
  struct cleanup *next;
  void (*release)(void *);
  void *resource;
} cleanup;

typedef struct scope {
  struct scope *outer;
  jmp_buf end;
  cleanup *volatile cleanups;
  volatile int status;
} scope;

static scope *innermost;

int run_scope(void (*work)(void *), void *argument) {
  scope self = {.outer = innermost};
  innermost = &self;
  if (!setjmp(self.end)) work(argument);
  while (self.cleanups) {
    cleanup *last = self.cleanups;
    self.cleanups = last->next;
    last->release(last->resource);
    free(last);
  }
  innermost = self.outer;
  return self.status;
}

static _Noreturn void end_scope(int status) {
  innermost->status = status;
  longjmp(innermost->end, 1);
}

void run_inner_scope(void (*work)(void *), void *argument) {
  int status = run_scope(work, argument);
  if (status != EXIT_DONE) end_scope(status);
}

void defer(void (*release)(void *), void *resource) {
  cleanup *entry = malloc(sizeof *entry);
  if (!entry) {
    release(resource);
    fail("out of memory");
  }
  *entry = (cleanup){innermost->cleanups, release, resource};
  innermost->cleanups = entry;
}

void *allocate(size_t count, size_t item_bytes) {
  void *memory = calloc(count ? count : 1, item_bytes ? item_bytes : 1);
  if (!memory)
    fail("out of memory: %.0f MiB more are needed; free some, or use smaller shapes",
         (double)count * (double)item_bytes / (1 << 20));
  defer(free, memory);
  return memory;
}

char *format_text(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0) fail("out of memory");
  defer(free, text);
  return text;
}

char *copy_text(const char *text, size_t length) { return memcpy(allocate(length + 1, 1), text, length); }

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message(MESSAGE_ERROR, format, arguments);
  va_end(arguments);
  end_scope(EXIT_FAILED);
}

void fail_usage(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message(MESSAGE_ERROR, format, arguments);
  va_end(arguments);
  end_scope(EXIT_USAGE);
}

static void destroy_status(void *status) { kiln_status_destroy(status); }

void check(kiln_status status) {
  if (status == KILN_OK) return;
  defer(destroy_status, status);
  fail("%s", kiln_status_message(status));
}
