/* The caller's limit on host memory. A budget belongs to one thread, and counts what that thread allocates, less what
 * it releases, from _begin to _end. Nothing may raise past the _end. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct kiln_budget {
  size_t limit_bytes, used_bytes;
  struct kiln_budget *outer;
} kiln_budget;

/* A limit of 0 is none. */
void kiln_budget_begin(kiln_budget *budget, int64_t limit_bytes);
void kiln_budget_end(kiln_budget *budget);

/* Call this before allocating. It raises if the thread's innermost budget has no room. */
void kiln_budget_charge(size_t bytes);
void kiln_budget_refund(size_t bytes);
