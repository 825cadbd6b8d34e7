/* The caller's log and progress callbacks. */
#pragma once

#include "base/error.h"

typedef struct {
  kiln_log_callback log;
  void *log_user;
  kiln_progress_callback progress;
  void *progress_user;
} kiln_reporter;

void kiln_log(const kiln_reporter *reporter, kiln_log_level level, const char *format, ...) KILN_PRINTF(3, 4);
/* Raises KILN_CANCELLED if the callback asks for it. */
void kiln_progress(const kiln_reporter *reporter, const char *phase, int64_t done, int64_t total);

/* A monotonic clock. */
double kiln_seconds(void);
