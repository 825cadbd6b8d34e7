/* Failure and ownership in the command.
 *
 * Work runs inside a scope, which owns the memory that the work allocates and the clean-ups that it defers. A failure
 * prints its message and ends the innermost scope, so no caller checks for errors or frees anything. */
#pragma once

#include <stdbool.h>

#include "kiln.h"

#define PRINTF_LIKE(index) __attribute__((format(printf, index, index + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

/* Runs `work`, then its clean-ups in reverse order, and returns the exit status. */
int run_scope(void (*work)(void *), void *argument);

/* The same, for work whose memory should go early. Its failure also ends the enclosing scope. */
void run_inner_scope(void (*work)(void *), void *argument);

/* Calls `release` when the innermost scope ends. It must not fail. */
void defer(void (*release)(void *), void *resource);

/* Zeroed memory, never NULL. */
void *allocate(size_t count, size_t item_bytes);
char *format_text(const char *format, ...) PRINTF_LIKE(1);
char *copy_text(const char *text, size_t length);

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);
/* For a fault in the command line itself, whatever the files hold. */
_Noreturn void fail_usage(const char *format, ...) PRINTF_LIKE(1);
/* Fails with the library's message unless `status` is KILN_OK. */
void check(kiln_status status);
