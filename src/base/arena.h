/* An arena owns memory and other resources, and releases them together. It serves one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define KILN_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define KILN_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KILN_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t kiln_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t kiln_round_up(int64_t a, int64_t multiple) { return kiln_ceil_div(a, multiple) * multiple; }

typedef struct kiln_arena kiln_arena;

/* A child ends with its parent at the latest, so temporary memory is released even if its user raises. A root, whose
 * parent is NULL, is returned as NULL when memory runs out; everything else here raises. */
kiln_arena *kiln_arena_create(kiln_arena *parent);
void kiln_arena_destroy(kiln_arena *arena);

/* Runs `work` with an arena that lasts for the call, and catches what it raises. */
kiln_status kiln_call_with_scratch(void (*work)(kiln_arena *scratch, void *user), void *user);

/* Runs `release(resource)` when the arena ends, latest first, after its children. If this raises, it has run already.
 */
void kiln_arena_defer(kiln_arena *arena, void (*release)(void *), void *resource);

/* Zeroed, and aligned to 16 bytes; to 64 from 256 bytes on. */
void *kiln_allocate(kiln_arena *arena, size_t count, size_t element_bytes) __attribute__((returns_nonnull));
#define KILN_NEW(arena, type, count) ((type *)kiln_allocate(arena, (size_t)(count), sizeof(type)))

void *kiln_duplicate(kiln_arena *arena, const void *data, size_t bytes) __attribute__((returns_nonnull));
char *kiln_string(kiln_arena *arena, const char *data, size_t length) __attribute__((returns_nonnull));

/* A growing array; zeroed, it is empty. Growing moves the items. */
#define KILN_LIST(type) \
  struct {              \
    type *at;           \
    int count;          \
    int capacity;       \
  }

#define KILN_PUSH(arena, list, ...)                                                                  \
  do {                                                                                               \
    __typeof__(*(list).at) pushed_ = __VA_ARGS__;                                                    \
    (list).at = kiln_list_reserve(arena, (list).at, (list).count, &(list).capacity, sizeof pushed_); \
    (list).at[(list).count++] = pushed_;                                                             \
  } while (0)

#define KILN_EACH(item, list) \
  for (__typeof__(&*(list).at) item = (list).at; item && item < (list).at + (list).count; item++)

void *kiln_list_reserve(kiln_arena *arena, void *items, int count, int *capacity, size_t item_bytes)
    __attribute__((returns_nonnull));
