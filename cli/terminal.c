#include "terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "text.h"

enum { PHASE_COLUMNS = 24, BAR_COLUMNS = 30 };

static char shown_bar[96]; /* empty while no bar is on the screen */

static void write_plainly(message_level level, bool from_library, const char *text) {
  (void)from_library;
  fprintf(stderr, "kiln: %s%s\n",
          level == MESSAGE_ERROR     ? "error: "
          : level == MESSAGE_WARNING ? "warning: "
                                     : "",
          text);
}

static message_writer current_writer = write_plainly;

void set_message_writer(message_writer writer) { current_writer = writer; }

/* Takes `text`, which is NULL if memory ran out. */
static void deliver(message_level level, bool from_library, char *text) {
  flockfile(stderr);
  clear_progress();
  current_writer(level, from_library, text ? mask_control_characters(text) : "out of memory");
  funlockfile(stderr);
  free(text);
}

void print_message(message_level level, const char *format, va_list arguments) {
  char *text;
  deliver(level, false, vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

void print_note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message(MESSAGE_NOTE, format, arguments);
  va_end(arguments);
}

void print_warning(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message(MESSAGE_WARNING, format, arguments);
  va_end(arguments);
}

/* 0 where a line cannot be redrawn. */
static int terminal_columns(void) {
  const char *kind = getenv("TERM");
  if (!isatty(STDERR_FILENO) || (kind && strcmp(kind, "dumb") == 0)) return 0;
  struct winsize size;
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void show_progress(const char *phase, int64_t done, int64_t total) {
  int columns = terminal_columns();
  if (columns == 0) return;
  double fraction = total <= 0 || done < 0 ? 0 : done >= total ? 1 : (double)done / (double)total;
  char cells[BAR_COLUMNS + 1] = {0};
  for (int i = 0; i < BAR_COLUMNS; i++) cells[i] = i < (int)(fraction * BAR_COLUMNS) ? '#' : '.';
  char bar[sizeof shown_bar];
  snprintf(bar, sizeof bar, "%-*.*s %3d%% [%s]", PHASE_COLUMNS, PHASE_COLUMNS, phase, (int)(fraction * 100), cells);

  flockfile(stderr);
  if (strcmp(bar, shown_bar) != 0) fprintf(stderr, "\r%.*s\033[K", columns - 1, bar);
  memcpy(shown_bar, bar, sizeof bar);
  funlockfile(stderr);
}

void clear_progress(void) {
  if (shown_bar[0]) fputs("\r\033[K", stderr);
  shown_bar[0] = '\0';
}

static int on_progress(void *user, const char *phase, int64_t done, int64_t total) {
  (void)user;
  show_progress(phase, done, total);
  return 0;
}

static void log_everything(void *user, kiln_log_level level, const char *message) {
  (void)user;
  deliver(level == KILN_LOG_WARNING ? MESSAGE_WARNING
          : level == KILN_LOG_INFO  ? MESSAGE_NOTE
                                    : MESSAGE_DETAIL,
          true, strdup(message));
}

static void log_warnings(void *user, kiln_log_level level, const char *message) {
  if (level == KILN_LOG_WARNING) log_everything(user, level, message);
}

void report_to_terminal(kiln_options *options, bool verbose) {
  kiln_options_set_log(options, verbose ? log_everything : log_warnings, NULL);
  kiln_options_set_progress(options, on_progress, NULL);
}
