/* Messages and the progress bar, which share stderr. */
#pragma once

#include <stdarg.h>

#include "scope.h"

typedef enum { MESSAGE_ERROR, MESSAGE_WARNING, MESSAGE_NOTE, MESSAGE_DETAIL } message_level;

/* Writes one message, which has no final newline. */
typedef void (*message_writer)(message_level level, bool from_library, const char *text);
/* Replaces the usual "kiln: ..." on stderr. */
void set_message_writer(message_writer writer);

void print_message(message_level level, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
void print_note(const char *format, ...) PRINTF_LIKE(1);
void print_warning(const char *format, ...) PRINTF_LIKE(1);

/* Draws the bar if stderr is a terminal. A message, or clear_progress, wipes it. */
void show_progress(const char *phase, int64_t done, int64_t total);
void clear_progress(void);

/* Sends the library's log and progress here. Only warnings are shown unless `verbose`. */
void report_to_terminal(kiln_options *options, bool verbose);
