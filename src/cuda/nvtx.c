/* NVTX 3 has no library. A profiler names one of its own in the environment, and that one, once called, asks for tables
 * of function pointers and fills them in. This is the caller's side of that handshake. */
#include "cuda/nvtx.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NVTX_VERSION = 3, EXPORT_CALLBACKS = 1, EXPORT_VERSION = 3 };
enum { MODULE_CORE = 1, MODULE_COUNT = 7, CORE_PUSH = 9, CORE_POP = 11, LARGEST_MODULE = 16 };

typedef void (*function)(void);

/* A profiler fills in every module that it knows, so each needs a place. Entry 0 of a table is unused. */
static const unsigned module_sizes[MODULE_COUNT] = {0, 16, 9, 15, 7, 16, 7};
static function functions[MODULE_COUNT][LARGEST_MODULE];
static function *tables[MODULE_COUNT][LARGEST_MODULE + 1];

static int get_module(int module, function ***out_table, unsigned *out_size) {
  if (module < MODULE_CORE || module >= MODULE_COUNT) return 0;
  for (unsigned i = 1; i < module_sizes[module]; i++) tables[module][i] = &functions[module][i];
  if (out_table) *out_table = tables[module];
  if (out_size) *out_size = module_sizes[module];
  return 1;
}

static void note_profiler_version(uint32_t version) { (void)version; }

static const void *get_export(uint32_t which) {
  static const struct {
    size_t size;
    int (*get_module)(int, function ***, unsigned *);
  } callbacks = {sizeof callbacks, get_module};
  static const struct {
    size_t size;
    uint32_t version, reserved;
    void (*note_profiler_version)(uint32_t);
  } version = {sizeof version, NVTX_VERSION, 0, note_profiler_version};
  if (which == EXPORT_CALLBACKS) return &callbacks;
  return which == EXPORT_VERSION ? &version : NULL;
}

static bool attached;

static void attach(void) {
  const char *path = secure_getenv("NVTX_INJECTION64_PATH");
  void *library = path && *path ? dlopen(path, RTLD_LAZY) : NULL;
  void *symbol = library ? dlsym(library, "InitializeInjectionNvtx2") : NULL;
  int (*initialize)(const void *(*)(uint32_t));
  memcpy(&initialize, &symbol, sizeof symbol);
  attached = symbol && initialize(get_export);
}

static bool is_active(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attach);
  return attached && functions[MODULE_CORE][CORE_PUSH] && functions[MODULE_CORE][CORE_POP];
}

void kiln_nvtx_push(const char *name) {
  if (is_active()) ((int (*)(const char *))functions[MODULE_CORE][CORE_PUSH])(name);
}

void kiln_nvtx_pop(void) {
  if (is_active()) ((int (*)(void))functions[MODULE_CORE][CORE_POP])();
}
