/* Messages and the progress bar, which share stderr. */
#pragma once

#include <stdarg.h>

#include "scope.h"

void print_message(const char *label, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
void print_note(const char *format, ...) PRINTF_LIKE(1);
void print_warning(const char *format, ...) PRINTF_LIKE(1);

/* Draws the bar if stderr is a terminal. A message, or clear_progress, wipes it. */
void show_progress(const char *phase, int64_t done, int64_t total);
void clear_progress(void);

/* Sends the library's log and progress here. Only warnings are shown unless `verbose`. */
void report_to_terminal(kiln_options *options, bool verbose);
