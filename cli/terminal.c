#include "terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "text.h"

enum { PHASE_COLUMNS = 24, BAR_COLUMNS = 30 };

static char shown_bar[96]; /* empty while no bar is on the screen */

void print_message(const char *label, const char *format, va_list arguments) {
  char *text;
  if (vasprintf(&text, format, arguments) < 0) text = NULL;
  flockfile(stderr);
  clear_progress();
  fprintf(stderr, "kiln: %s%s\n", label, text ? mask_control_characters(text) : "out of memory");
  funlockfile(stderr);
  free(text);
}

void print_note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message("", format, arguments);
  va_end(arguments);
}

void print_warning(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message("warning: ", format, arguments);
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

static void log_warnings(void *user, kiln_log_level level, const char *message) {
  (void)user;
  if (level == KILN_LOG_WARNING) print_warning("%s", message);
}

static void log_everything(void *user, kiln_log_level level, const char *message) {
  if (level == KILN_LOG_WARNING) log_warnings(user, level, message);
  else print_note("%s", message);
}

void report_to_terminal(kiln_options *options, bool verbose) {
  kiln_options_set_log(options, verbose ? log_everything : log_warnings, NULL);
  kiln_options_set_progress(options, on_progress, NULL);
}
