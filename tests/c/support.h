/* What the C tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* cmocka needs the headers above to come first. */
#include <cmocka.h>

#include "base/arena.h"

static inline void run_trapped(void (*test)(kiln_arena *)) {
  kiln_arena *arena = kiln_arena_create(NULL);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    fail_msg("raised: %s", kiln_status_message(kiln_caught()));
    return;
  }
  test(arena);
  kiln_trap_end(&trap);
  kiln_arena_destroy(arena);
}

/* Defines a cmocka test whose body has an `arena`, and fails if it raises. */
#define TEST(name)                       \
  static void name##_body(kiln_arena *); \
  static void name(void **state) {       \
    (void)state;                         \
    run_trapped(name##_body);            \
  }                                      \
  static void name##_body(kiln_arena *arena __attribute__((unused)))

/* Consumes a status, which must be a failure whose message holds `words`. */
static inline void assert_failure(kiln_status status, const char *words) {
  assert_non_null(status);
  if (!strstr(kiln_status_message(status), words)) fail_msg("'%s' is not in: %s", words, kiln_status_message(status));
  kiln_status_destroy(status);
}

static inline void assert_ok(kiln_status status) {
  if (status) fail_msg("%s", kiln_status_message(status));
}

/* Begins the function that the linker's --wrap=name calls instead. */
#define WRAP(result, name, parameters) \
  result __real_##name parameters;     \
  result __wrap_##name parameters;     \
  result __wrap_##name parameters

#define ASSERT_RAISES(words, ...)            \
  do {                                       \
    kiln_trap expected_;                     \
    if (KILN_CAUGHT(&expected_)) {           \
      assert_failure(kiln_caught(), words);  \
    } else {                                 \
      __VA_ARGS__;                           \
      kiln_trap_end(&expected_);             \
      fail_msg("nothing raised: %s", words); \
    }                                        \
  } while (0)
