/* What to do about each of the driver's failures. */
#include <string.h>

#include "cuda/libraries.h"

static const char *remedy_for(cuda_result result, const char *function) {
  switch (result) {
  case CUDA_ERROR_NOT_INITIALIZED:
    return "CUDA does not work in a process that was forked after using it, so start workers with spawn or exec, or "
           "fork before the first engine is made";
  case CUDA_ERROR_STUB_LIBRARY:
    return "libcuda.so.1 is the toolkit's stub, so take its 'stubs' folder off the library path";
  case CUDA_ERROR_DEVICE_UNAVAILABLE:
    return "another process has this GPU to itself, so wait for it, or choose another GPU";
  case CUDA_ERROR_SYSTEM_NOT_READY: return "start NVIDIA's fabric manager, or wait until it is ready";
  case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    return "libcuda.so.1 and the kernel's module differ in version, so reboot if the driver was just updated, or "
           "install it again";
  case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
    return "take CUDA's 'compat' folder off the library path, or update the driver";
  case CUDA_ERROR_CONTEXT_IS_DESTROYED: return "the GPU was reset, so destroy the engine and load it again";
  case CUDA_ERROR_ECC_UNCORRECTABLE: return "the GPU's memory is faulty, so restart the process, and check the GPU";
  case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
  case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
  case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
    return "a capture is in the way, so end it, and capture again with only kiln_context_enqueue on that stream";
  /* These are sticky: every later call returns them, whoever launched the kernel. */
  case CUDA_ERROR_CONTAINED:
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_LAUNCH_TIMEOUT:
  case CUDA_ERROR_ASSERT:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_LAUNCH_FAILED:
  case CUDA_ERROR_TENSOR_MEMORY_LEAK:
  case CUDA_ERROR_MPS_CLIENT_TERMINATED:
  case CUDA_ERROR_EXTERNAL_DEVICE:
    return "a kernel of this process has failed, and CUDA stays unusable in it, so restart the process, and check "
           "that every device address given to TensorKiln is valid";
  default:
    return strcmp(function, "cuInit") != 0
               ? "check the GPU, and that every device address and stream given to TensorKiln is valid"
               : "check the driver with nvidia-smi, or use the CPU target";
  }
}

void kiln_driver_check(cuda_result result, const char *function) {
  if (!result) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    kiln_raise(KILN_OUT_OF_MEMORY, "the GPU is out of memory; free some, or use smaller shapes or 16-bit precision");
  if (result == CUDA_ERROR_NO_DEVICE)
    kiln_raise(KILN_DEVICE_ERROR,
               "no NVIDIA GPU answers; check the driver and CUDA_VISIBLE_DEVICES, or use the CPU target");
  const char *reason = NULL;
  kiln_driver.cuGetErrorString(result, &reason);
  kiln_raise(KILN_DEVICE_ERROR, "the GPU driver failed in %s: %s (%d); %s", function, reason ? reason : "unknown error",
             result, remedy_for(result, function));
}
