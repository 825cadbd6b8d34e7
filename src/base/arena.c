#include "base/arena.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/budget.h"

#if defined(__SANITIZE_ADDRESS__)
#define ADDRESS_SANITIZER
#elif defined(__has_feature) /* as clang tells it */
#if __has_feature(address_sanitizer)
#define ADDRESS_SANITIZER
#endif
#endif

#ifdef ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
enum { SHARED_BLOCK_LIMIT = 0 }; /* A block for each allocation, so that the sanitizer sees overruns. */
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
enum { SHARED_BLOCK_LIMIT = 16 << 10 };
#endif
enum { FIRST_BLOCK_BYTES = 4 << 10, LARGEST_BLOCK_BYTES = 256 << 10 };

typedef struct block {
  struct block *next;
  size_t bytes;
} block;

typedef struct deferred {
  struct deferred *next;
  void (*release)(void *);
  void *resource;
} deferred;

struct kiln_arena {
  kiln_arena *first_child, *next_sibling, **link; /* `link` is the pointer that leads here, if there is a parent. */
  block *blocks;
  deferred *deferred;
  char *free_at;
  size_t free_bytes, block_bytes;
};

static _Noreturn void out_of_memory(double bytes) {
  kiln_raise(KILN_OUT_OF_MEMORY, "cannot allocate %.1f MiB of host memory; free some, or use smaller shapes",
             bytes / (1 << 20));
}

kiln_arena *kiln_arena_create(kiln_arena *parent) {
  kiln_arena *arena = calloc(1, sizeof *arena);
  if (!parent) return arena;
  if (!arena) out_of_memory(sizeof *arena);
  arena->next_sibling = parent->first_child;
  if (arena->next_sibling) arena->next_sibling->link = &arena->next_sibling;
  arena->link = &parent->first_child;
  parent->first_child = arena;
  return arena;
}

void kiln_arena_destroy(kiln_arena *arena) {
  if (!arena) return;
  for (kiln_arena *child = arena->first_child, *next; child; child = next) {
    next = child->next_sibling;
    kiln_arena_destroy(child);
  }
  for (deferred *item = arena->deferred, *next; item; item = next) {
    next = item->next;
    item->release(item->resource);
    free(item);
  }
  for (block *item = arena->blocks, *next; item; item = next) {
    next = item->next;
    kiln_budget_refund(item->bytes);
    free(item);
  }
  if (arena->link) *arena->link = arena->next_sibling;
  if (arena->next_sibling) arena->next_sibling->link = arena->link;
  free(arena);
}

void kiln_arena_defer(kiln_arena *arena, void (*release)(void *), void *resource) {
  deferred *item = malloc(sizeof *item);
  if (!item) {
    release(resource);
    out_of_memory(sizeof *item);
  }
  *item = (deferred){arena->deferred, release, resource};
  arena->deferred = item;
}

static size_t padding(const char *at, size_t alignment) { return -(uintptr_t)at & (alignment - 1); }

static char *add_block(kiln_arena *arena, size_t bytes, size_t alignment) {
  kiln_budget_charge(bytes);
  block *added = calloc(1, alignment + bytes); /* calloc aligns to 16, which leaves room for the link. */
  if (!added) {
    kiln_budget_refund(bytes);
    out_of_memory((double)bytes);
  }
  *added = (block){arena->blocks, bytes};
  arena->blocks = added;
  char *start = (char *)(added + 1);
  start += padding(start, alignment);
  ASAN_POISON_MEMORY_REGION(start + bytes, (size_t)((char *)added + alignment - start));
  return start;
}

void *kiln_allocate(kiln_arena *arena, size_t count, size_t element_bytes) {
  size_t bytes;
  if (__builtin_mul_overflow(count, element_bytes, &bytes) || bytes > PTRDIFF_MAX / 2)
    out_of_memory((double)count * (double)element_bytes);
  size_t alignment = bytes >= 256 ? 64 : 16;
  if (bytes + 1 > SHARED_BLOCK_LIMIT) return add_block(arena, bytes, alignment);
  size_t skipped = padding(arena->free_at, alignment);
  if (!arena->free_at || skipped + bytes > arena->free_bytes) {
    arena->block_bytes = arena->block_bytes ? KILN_MIN(2 * arena->block_bytes, LARGEST_BLOCK_BYTES) : FIRST_BLOCK_BYTES;
    size_t block_bytes = KILN_MAX(arena->block_bytes, bytes);
    arena->free_at = add_block(arena, block_bytes, 64);
    arena->free_bytes = block_bytes;
    skipped = 0;
  }
  char *result = arena->free_at + skipped;
  arena->free_at = result + bytes;
  arena->free_bytes -= skipped + bytes;
  return result;
}

void *kiln_duplicate(kiln_arena *arena, const void *data, size_t bytes) {
  void *copy = kiln_allocate(arena, bytes, 1);
  if (bytes) memcpy(copy, data, bytes);
  return copy;
}

char *kiln_string(kiln_arena *arena, const char *data, size_t length) {
  char *copy = kiln_allocate(arena, length + 1, 1);
  if (length) memcpy(copy, data, length);
  return copy;
}

void *kiln_list_reserve(kiln_arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
  if (count < *capacity) return items;
  if (count > INT_MAX / 2) out_of_memory(2.0 * count * (double)item_bytes);
  int grown_capacity = count ? 2 * count : 4;
  void *grown = kiln_allocate(arena, (size_t)grown_capacity, item_bytes);
  if (count) memcpy(grown, items, (size_t)count * item_bytes);
  *capacity = grown_capacity;
  return grown;
}

kiln_status kiln_call_with_scratch(void (*work)(kiln_arena *scratch, void *user), void *user) {
  kiln_arena *scratch = kiln_arena_create(NULL);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(scratch);
    return kiln_caught();
  }
  if (!scratch) out_of_memory(sizeof *scratch);
  work(scratch, user);
  kiln_arena_destroy(scratch);
  return kiln_trap_end(&trap);
}
