/* An ONNX file, built for the CPU and run. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  kiln_options *options = frugal_options();
  build_and_exercise((kiln_bytes){data, size}, options);
  kiln_options_destroy(options);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_size, unsigned seed) {
  return mutate_message(data, size, most_size, seed);
}
