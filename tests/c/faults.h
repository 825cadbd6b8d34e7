/* Runs a scenario again and again, with another host allocation or driver call failing each time. The call that meets
 * the failure must report it, and must succeed when it is made again. Then the scenario must come to the same results
 * as without a failure, and leave no memory, mapping, file or GPU resource behind.
 *
 * The linker sends the library's allocations through the functions here. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/table.h"
#include "cuda/libraries.h"
#include "mock/driver.h"
#include "support.h"

typedef enum {
  FAIL_ONE_ALLOCATION,
  FAIL_ALLOCATIONS_FROM_THEN_ON, /* until the call returns, so that even its message finds no memory */
  FAIL_ONE_DRIVER_CALL,
  FAIL_ONE_DRIVER_CALL_FOR_MEMORY
} fault_kind;

static struct {
  fault_kind kind;
  bool enabled, in_call, struck_in_call, struck;
  bool may_pass;        /* The scenario makes a failure of its own and drops it, so its message is not missed. */
  long chances, passed; /* so far in this run of the scenario; and those that earlier runs have dealt with */
  long live;            /* blocks and mappings */
  uint64_t results;
  mock_driver *driver;
} fault;

/* Under AddressSanitizer an arena takes a block for every object, which makes some hundred times as many allocations.
 * There, one fails for each distinct path of calls that ends in it. */
#ifdef __SANITIZE_ADDRESS__
enum { PATH_FRAMES = 6, PATH_BITS = 1 << 22 };
static uint8_t known_paths[PATH_BITS / 8];

static bool is_worth_failing(void) {
  if (fault.kind >= FAIL_ONE_DRIVER_CALL) return true;
  void *frames[PATH_FRAMES] = {0};
  backtrace(frames, PATH_FRAMES);
  uint64_t bit = kiln_hash(frames, sizeof frames, 0) % PATH_BITS;
  bool known = known_paths[bit / 8] >> bit % 8 & 1;
  known_paths[bit / 8] |= 1 << bit % 8;
  return !known;
}
#else
static bool is_worth_failing(void) { return true; }
#endif

static bool strikes(bool in_driver) {
  if (!fault.enabled || !fault.in_call || in_driver != (fault.kind >= FAIL_ONE_DRIVER_CALL)) return false;
  if (fault.struck) return fault.struck_in_call && fault.kind == FAIL_ALLOCATIONS_FROM_THEN_ON;
  if (++fault.chances <= fault.passed) return false;
  fault.passed = fault.chances;
  return fault.struck = fault.struck_in_call = is_worth_failing();
}

static int intercept_driver(const char *function) {
  (void)function;
  enum { UNKNOWN_ERROR = 999 };
  return !strikes(true) ? 0 : fault.kind == FAIL_ONE_DRIVER_CALL ? UNKNOWN_ERROR : CUDA_ERROR_OUT_OF_MEMORY;
}

#define WRAP_ALLOCATOR(result, name, parameters, arguments, failure) \
  WRAP(result, name, parameters) {                                   \
    if (strikes(false)) return errno = ENOMEM, failure;              \
    result made = __real_##name arguments;                           \
    fault.live += made != failure;                                   \
    return made;                                                     \
  }

WRAP_ALLOCATOR(void *, malloc, (size_t bytes), (bytes), NULL)
WRAP_ALLOCATOR(void *, calloc, (size_t count, size_t bytes), (count, bytes), NULL)
WRAP_ALLOCATOR(char *, strdup, (const char *text), (text), NULL)
WRAP_ALLOCATOR(int, posix_memalign, (void **out, size_t alignment, size_t bytes), (out, alignment, bytes), ENOMEM)
WRAP_ALLOCATOR(void *, mmap, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
               (at, bytes, access, flags, file, offset), MAP_FAILED) // NOLINT(performance-no-int-to-ptr)

WRAP(void, free, (void *block)) {
  fault.live -= block != NULL;
  __real_free(block);
}

WRAP(int, munmap, (void *at, size_t bytes)) {
  fault.live--;
  return __real_munmap(at, bytes);
}

/* Waiting for the disk would take most of the time. */
WRAP(int, fsync, (int file)) {
  (void)file;
  return 0;
}

/* Returns whether the call is to be made again. */
static bool end_call(kiln_status status, const char *call) {
  bool struck = fault.struck_in_call;
  fault.in_call = fault.struck_in_call = false;
  if (!status && fault.may_pass) return false;
  kiln_code expected = !struck ? 0 : fault.kind == FAIL_ONE_DRIVER_CALL ? KILN_DEVICE_ERROR : KILN_OUT_OF_MEMORY;
  if (kiln_status_code(status) != expected)
    fail_msg("%s failure number %ld: %s: %s", struck ? "at" : "after", fault.passed, call, kiln_status_message(status));
  if (struck && !strstr(kiln_status_message(status), "; ")) fail_msg("no remedy in: %s", kiln_status_message(status));
  kiln_status_destroy(status);
  return struck;
}

#define CALL(...)          \
  do fault.in_call = true; \
  while (end_call(__VA_ARGS__, #__VA_ARGS__))

/* Makes these bytes part of the scenario's results. */
static void note(const void *data, size_t bytes) { fault.results = kiln_hash(data, bytes, fault.results); }

static int count_entries(const char *folder) {
  DIR *listing = opendir(folder);
  int count = 0;
  while (listing && readdir(listing)) count++;
  if (listing) closedir(listing);
  return count;
}

static uint64_t run_scenario(void (*scenario)(void), bool enabled) {
  long live = fault.live, unreleased = fault.driver->unreleased;
  int files = count_entries("/proc/self/fd");
  fault.chances = fault.results = fault.struck = 0;
  fault.enabled = enabled;
  scenario();
  fault.enabled = false;
  if (fault.live != live || fault.driver->unreleased != unreleased || count_entries("/proc/self/fd") != files)
    fail_msg("failure number %ld leaks %ld blocks, %ld GPU resources and %d files", fault.passed, fault.live - live,
             fault.driver->unreleased - unreleased, count_entries("/proc/self/fd") - files);
  return fault.results;
}

/* Returns how many failures there were. */
static long fail_in_turn(void (*scenario)(void), fault_kind kind) {
  fault.kind = kind;
  fault.passed = 0;
  fault.driver->intercept = intercept_driver;
  uint64_t expected = run_scenario(scenario, false);
  for (long count = 0;; count++) {
    if (run_scenario(scenario, true) != expected) fail_msg("failure number %ld changes the results", fault.passed);
    assert_true(fault.passed > 0);
    if (!fault.struck) return count;
  }
}
