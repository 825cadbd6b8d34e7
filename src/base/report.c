#include "base/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void kiln_log(const kiln_reporter *reporter, kiln_log_level level, const char *format, ...) {
  if (!reporter->log) return;
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  reporter->log(reporter->log_user, level, message);
}

void kiln_progress(const kiln_reporter *reporter, const char *phase, int64_t done, int64_t total) {
  if (reporter->progress && reporter->progress(reporter->progress_user, phase, done, total))
    kiln_raise(KILN_CANCELLED, "cancelled by the progress callback during '%s'", phase);
}

double kiln_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
