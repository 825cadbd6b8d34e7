/* The CUDA driver and NVRTC, loaded at run time. The declarations are ours, so building needs no CUDA toolkit.
 * tests/test_cuda_declarations.py compares them with NVIDIA's. */
#pragma once

#include "base/arena.h"

/* Handles are opaque pointers, and so are device addresses. A result of 0 is success. */
typedef int cuda_result;

typedef struct {
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
  void *kernel, *context;
} cuda_kernel_node;

typedef struct {
  int id;
  union {
    int number;
    uint64_t padding[8];
  } value;
} cuda_launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  cuda_launch_attribute *attributes;
  unsigned attribute_count;
} cuda_launch_config;

typedef struct {
  uint8_t from_port, to_port, type, reserved[5];
} cuda_edge;

typedef struct {
  _Alignas(64) uint64_t opaque[16];
} cuda_tensor_map;

/* The failures that have a remedy of their own. */
enum {
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_NOT_INITIALIZED = 3,
  CUDA_ERROR_STUB_LIBRARY = 34,
  CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
  CUDA_ERROR_NO_DEVICE = 100,
  CUDA_ERROR_INVALID_IMAGE = 200,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CUDA_ERROR_ECC_UNCORRECTABLE = 214,
  CUDA_ERROR_CONTAINED = 226,
  CUDA_ERROR_ILLEGAL_ADDRESS = 700,
  CUDA_ERROR_LAUNCH_TIMEOUT = 702,
  CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
  CUDA_ERROR_ASSERT = 710,
  CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
  CUDA_ERROR_ILLEGAL_INSTRUCTION = 715,
  CUDA_ERROR_MISALIGNED_ADDRESS = 716,
  CUDA_ERROR_INVALID_ADDRESS_SPACE = 717,
  CUDA_ERROR_INVALID_PC = 718,
  CUDA_ERROR_LAUNCH_FAILED = 719,
  CUDA_ERROR_TENSOR_MEMORY_LEAK = 721,
  CUDA_ERROR_SYSTEM_NOT_READY = 802,
  CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
  CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE = 804,
  CUDA_ERROR_MPS_CLIENT_TERMINATED = 810,
  CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
  CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,
  CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
  CUDA_ERROR_EXTERNAL_DEVICE = 911,
  NVRTC_ERROR_OUT_OF_MEMORY = 1
};

enum {
  CUDA_DEVICE_MULTIPROCESSORS = 16,
  CUDA_DEVICE_MAJOR = 75,
  CUDA_DEVICE_MINOR = 76,
  CUDA_FUNCTION_DYNAMIC_SHARED_BYTES = 8,
  CUDA_FUNCTION_SHARED_CARVEOUT = 9,
  CUDA_LAUNCH_PROGRAMMATIC = 6,
  CUDA_PORT_PROGRAMMATIC = 1,
  CUDA_EDGE_PROGRAMMATIC = 1,
  CUDA_STREAM_NON_BLOCKING = 1,
  CUDA_CAPTURE_RELAXED = 2,
  CUDA_MAP_UINT8 = 0,
  CUDA_MAP_UINT16 = 1,
  CUDA_MAP_UINT32 = 2,
  CUDA_MAP_TFLOAT32 = 11,
  CUDA_MAP_SWIZZLE_32_BYTES = 1,
  CUDA_MAP_SWIZZLE_64_BYTES = 2,
  CUDA_MAP_SWIZZLE_128_BYTES = 3,
  CUDA_MAP_PROMOTE_128_BYTES = 2
};

/* X(name, suffix of the symbol, parameters) */
#define KILN_DRIVER_FUNCTIONS(X)                                                                               \
  X(cuInit, "", unsigned)                                                                                      \
  X(cuDriverGetVersion, "", int *)                                                                             \
  X(cuGetErrorString, "", cuda_result, const char **)                                                          \
  X(cuDeviceGetCount, "", int *)                                                                               \
  X(cuDeviceGet, "", int *, int)                                                                               \
  X(cuDeviceGetName, "", char *, int, int)                                                                     \
  X(cuDeviceGetAttribute, "", int *, int, int)                                                                 \
  X(cuDeviceTotalMem, "_v2", size_t *, int)                                                                    \
  X(cuDevicePrimaryCtxRetain, "", void **, int)                                                                \
  X(cuCtxPushCurrent, "_v2", void *)                                                                           \
  X(cuCtxPopCurrent, "_v2", void **)                                                                           \
  X(cuThreadExchangeStreamCaptureMode, "", int *)                                                              \
  X(cuMemGetInfo, "_v2", size_t *, size_t *)                                                                   \
  X(cuMemAlloc, "_v2", void **, size_t)                                                                        \
  X(cuMemFree, "_v2", void *)                                                                                  \
  X(cuMemAllocHost, "_v2", void **, size_t)                                                                    \
  X(cuMemFreeHost, "", void *)                                                                                 \
  X(cuMemcpyAsync, "", void *, const void *, size_t, void *)                                                   \
  X(cuStreamCreate, "", void **, unsigned)                                                                     \
  X(cuStreamDestroy, "_v2", void *)                                                                            \
  X(cuStreamSynchronize, "", void *)                                                                           \
  X(cuStreamIsCapturing, "", void *, int *)                                                                    \
  X(cuStreamBeginCapture, "_v2", void *, int)                                                                  \
  X(cuStreamEndCapture, "", void *, void **)                                                                   \
  X(cuEventCreate, "", void **, unsigned)                                                                      \
  X(cuEventDestroy, "_v2", void *)                                                                             \
  X(cuEventRecord, "", void *, void *)                                                                         \
  X(cuEventElapsedTime, "", float *, void *, void *)                                                           \
  X(cuModuleLoadData, "", void **, const void *)                                                               \
  X(cuModuleUnload, "", void *)                                                                                \
  X(cuModuleGetFunction, "", void **, void *, const char *)                                                    \
  X(cuFuncSetAttribute, "", void *, int, int)                                                                  \
  X(cuLaunchKernelEx, "", const cuda_launch_config *, void *, void **, void **)                                \
  X(cuGraphCreate, "", void **, unsigned)                                                                      \
  X(cuGraphDestroy, "", void *)                                                                                \
  X(cuGraphAddKernelNode, "_v2", void **, void *, void *const *, size_t, const cuda_kernel_node *)             \
  X(cuGraphAddChildGraphNode, "", void **, void *, void *const *, size_t, void *)                              \
  X(cuGraphAddDependencies, "_v2", void *, void *const *, void *const *, const cuda_edge *, size_t)            \
  X(cuGraphInstantiateWithFlags, "", void **, void *, unsigned long long)                                      \
  X(cuGraphExecDestroy, "", void *)                                                                            \
  X(cuGraphExecKernelNodeSetParams, "_v2", void *, void *, const cuda_kernel_node *)                           \
  X(cuGraphExecChildGraphNodeSetParams, "", void *, void *, void *)                                            \
  X(cuGraphLaunch, "", void *, void *)                                                                         \
  X(cuTensorMapEncodeTiled, "", cuda_tensor_map *, int, uint32_t, void *, const uint64_t *, const uint64_t *,  \
    const uint32_t *, const uint32_t *, int, int, int, int)                                                    \
  X(cuTensorMapEncodeIm2col, "", cuda_tensor_map *, int, uint32_t, void *, const uint64_t *, const uint64_t *, \
    const int *, const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int)

#define KILN_NVRTC_FUNCTIONS(X)                                                                                 \
  X(nvrtcVersion, "", int *, int *)                                                                             \
  X(nvrtcCreateProgram, "", void **, const char *, const char *, int, const char *const *, const char *const *) \
  X(nvrtcCompileProgram, "", void *, int, const char *const *)                                                  \
  X(nvrtcGetProgramLogSize, "", void *, size_t *)                                                               \
  X(nvrtcGetProgramLog, "", void *, char *)                                                                     \
  X(nvrtcGetCUBINSize, "", void *, size_t *)                                                                    \
  X(nvrtcGetCUBIN, "", void *, char *)                                                                          \
  X(nvrtcDestroyProgram, "", void **)

#define KILN_FUNCTION_POINTER(name, suffix, ...) cuda_result (*name)(__VA_ARGS__);
typedef struct {
  KILN_DRIVER_FUNCTIONS(KILN_FUNCTION_POINTER)
} kiln_driver_functions;
typedef struct {
  KILN_NVRTC_FUNCTIONS(KILN_FUNCTION_POINTER)
} kiln_nvrtc_functions;

/* Each is filled once, by the function that follows it, which raises if the library is missing or too old. */
extern kiln_driver_functions kiln_driver;
void kiln_driver_load(void);
extern kiln_nvrtc_functions kiln_nvrtc;
void kiln_nvrtc_load(void);
/* Fills in what the driver has, however old, and returns whether there is one. */
bool kiln_driver_find(void);

/* ---- driver_errors.c */

void kiln_driver_check(cuda_result result, const char *function);
/* Calls the driver, and raises if it fails. */
#define KILN_CUDA(name, ...) kiln_driver_check(kiln_driver.name(__VA_ARGS__), #name)
