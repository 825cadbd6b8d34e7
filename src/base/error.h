/* Failures inside the library unwind to the nearest trap, and every public function sets one.
 *
 * That is safe because code which may raise owns nothing directly: memory, mappings and device resources belong to an
 * arena (arena.h), and the arena to whoever set the trap. Never raise while holding a lock, or on a pool thread that
 * has no trap of its own.
 *
 *     kiln_trap trap;
 *     if (KILN_CAUGHT(&trap)) return kiln_caught();
 *     ...work that may raise; it must not return past the next line...
 *     return kiln_trap_end(&trap);
 *
 * As with any setjmp, the handler must not read a local variable that the work changed. */
#pragma once

#include <setjmp.h>

#include "kiln.h"

#define KILN_PRINTF(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))

typedef struct kiln_trap {
  jmp_buf jump;
  struct kiln_trap *outer;
} kiln_trap;

#define KILN_CAUGHT(trap) setjmp(kiln_trap_begin(trap)->jump)

kiln_trap *kiln_trap_begin(kiln_trap *trap);
/* Returns KILN_OK. A trap that caught something has already ended. */
kiln_status kiln_trap_end(kiln_trap *trap);
/* Hands over the failure that this thread's trap just caught. */
kiln_status kiln_caught(void);

/* Messages start in lower case, name the culprit, and end with the remedy after a semicolon. */
kiln_status kiln_fail(kiln_code code, const char *format, ...) KILN_PRINTF(2, 3) __attribute__((returns_nonnull));
kiln_status kiln_null_argument(const char *function) __attribute__((returns_nonnull));
kiln_status kiln_out_of_memory(void) __attribute__((returns_nonnull));
_Noreturn void kiln_raise(kiln_code code, const char *format, ...) KILN_PRINTF(2, 3);
_Noreturn void kiln_raise_status(kiln_status status);

/* Consumes `status` and returns it with "<place>: " in front. */
kiln_status kiln_status_wrap(kiln_status status, const char *format, ...) KILN_PRINTF(2, 3);

/* For our own bugs. It raises, so a fault in one model's build does not end the caller's process. */
#define KILN_ASSERT(condition) ((condition) ? (void)0 : kiln_assertion_failed(#condition, __FILE__, __LINE__))
_Noreturn void kiln_assertion_failed(const char *condition, const char *file, int line);
