/* Stands in for a profiler: it attaches as NVTX 3 prescribes, and prints each range. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { EXPORT_CALLBACKS = 1, MODULE_CORE = 1, CORE_PUSH = 9, CORE_POP = 11 };

typedef void (*function)(void);
typedef struct {
  size_t size;
  int (*get_module)(int module, function ***out_table, unsigned *out_size);
} callbacks;

static int push(const char *name) { return fprintf(stderr, "push %s\n", name); }
static int pop(void) { return fprintf(stderr, "pop\n"); }

int InitializeInjectionNvtx2(const void *(*get_export)(uint32_t));
int InitializeInjectionNvtx2(const void *(*get_export)(uint32_t)) {
  const callbacks *exported = get_export(EXPORT_CALLBACKS);
  function **table;
  unsigned size;
  if (!exported || !exported->get_module(MODULE_CORE, &table, &size) || size <= CORE_POP) return 0;
  *table[CORE_PUSH] = (function)push;
  *table[CORE_POP] = (function)pop;
  return 1;
}
