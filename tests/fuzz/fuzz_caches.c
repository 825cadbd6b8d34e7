/* The calibration cache and the timing cache. What either reader accepts must survive being written and read again. */
#include <string.h>

#include "fuzz.h"
#include "plan/timing_cache.h"

static char *rewritten_calibration(const void *cache, size_t size) {
  kiln_calibration *calibration;
  char *text = NULL;
  require(kiln_calibration_create(&calibration));
  if (succeeded(kiln_calibration_read(calibration, cache, size))) require(kiln_calibration_write(calibration, &text));
  kiln_calibration_destroy(calibration);
  return text;
}

static void check_calibration(kiln_bytes cache) {
  char *first = rewritten_calibration(cache.data, cache.size);
  if (!first) return;
  char *second = rewritten_calibration(first, strlen(first));
  if (!second || strcmp(first, second) != 0) found("this calibration cache does not come back:\n%s", first);
  kiln_free(first);
  kiln_free(second);
}

enum { LEVEL = 3 };
static const kiln_choice added = {.problem = 1, "tiles", {{1, -2, INT32_MAX}}};

static void add_choice(kiln_arena *arena, void *path) {
  kiln_timing_cache *cache = kiln_timing_cache_open(arena, path, NULL, "a device");
  kiln_timing_cache_find(cache, added.problem, LEVEL);
  kiln_timing_cache_add(cache, &added, LEVEL);
  kiln_timing_cache_save(cache);
}

static void find_choice(kiln_arena *arena, void *path) {
  if (!kiln_timing_cache_find(kiln_timing_cache_open(arena, path, NULL, "a device"), added.problem, LEVEL))
    found("the timing cache lost a choice");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  check_calibration((kiln_bytes){data, size});
  void *path = (void *)scratch_file("timing.cache", (kiln_bytes){data, size});
  if (succeeded(kiln_call_with_scratch(add_choice, path))) require(kiln_call_with_scratch(find_choice, path));
  return 0;
}
