/* The controls of the mock libcuda.so.1. Its device memory is host memory, and its launches do nothing. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
  /* Set by a test. */
  int version;          /* such as 12040 */
  int64_t memory_bytes; /* of the GPU */
  /* Asked before each call that acquires or does something; a result other than 0 is returned in its place. */
  int (*intercept)(const char *function);

  /* Kept by the driver. */
  int64_t used_bytes;
  int64_t unreleased; /* allocations, streams, events, modules, graphs, and pushed contexts */
  int64_t launches;
} mock_driver;

/* The mock NVRTC's "code" is this, then its major version as one byte. */
#define MOCK_CODE "mock code "

#ifdef MOCK_FOLDER
/* The library's own dlopen then finds the mocks, whatever is installed. NULL if they were not built. */
static inline mock_driver *load_mock_driver(void) {
  setenv("KILN_CUDA_PATH", MOCK_FOLDER, 1);
  void *library = dlopen(MOCK_FOLDER "/libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return library ? dlsym(library, "kiln_mock_driver") : NULL;
}
#endif
