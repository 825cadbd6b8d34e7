/* An ONNX file, built for the mock driver's GPU and run. No kernel is compiled or computes, so this reaches the host's
 * side: tactics, the writing of kernels, the tuner and launches. */
#include <inttypes.h>

#include "../c/mock/driver.h"
#include "fuzz.h"

enum { DEVICE_BYTES = 16 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static mock_driver *driver;
  if (!driver) driver = load_mock_driver();
  if (!driver) found("cannot load the mock driver from %s", MOCK_FOLDER);
  driver->memory_bytes = DEVICE_BYTES;
  kiln_options *options = frugal_options();
  require(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CUDA));
  /* Tuning takes most of the time, so only some inputs get it. */
  require(kiln_options_set(options, KILN_OPTION_OPTIMIZATION_LEVEL, size % 4 ? 0 : 3));
  build_and_exercise((kiln_bytes){data, size}, options);
  kiln_options_destroy(options);
  if (driver->used_bytes) found("%" PRId64 " bytes of the GPU's memory were not freed", driver->used_bytes);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_size, unsigned seed) {
  return mutate_message(data, size, most_size, seed);
}
