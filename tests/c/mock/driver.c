/* A libcuda.so.1 with one H100 that computes nothing. It ends the process at a call that breaks the real driver's
 * rules: a handle that is dead or of another kind, or no current context. It takes no lock, and counts with relaxed
 * atomics, so that it hides no race from ThreadSanitizer. */
#include "driver.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "cuda/libraries.h"

mock_driver kiln_mock_driver = {.version = 13000, .memory_bytes = (int64_t)80 << 30};

#define ADD(counter, amount) __atomic_add_fetch(&kiln_mock_driver.counter, amount, __ATOMIC_RELAXED)

static _Thread_local int context_depth, capture_mode;
static bool initialized, forked;

static void require(bool condition, const char *function, const char *complaint) {
  if (condition) return;
  fprintf(stderr, "mock driver: %s was called %s\n", function, complaint);
  abort();
}

static cuda_result intercept(const char *function) {
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  return kiln_mock_driver.intercept ? kiln_mock_driver.intercept(function) : 0;
}

#define NEEDS_CONTEXT() require(context_depth > 0 || forked, __func__, "without a current context")
#define MAY_FAIL()                             \
  do {                                         \
    cuda_result failure = intercept(__func__); \
    if (failure) return failure;               \
  } while (0)
#define BEGIN()    \
  NEEDS_CONTEXT(); \
  MAY_FAIL()

/* ---- Handles. Each points just after its header. */

typedef enum { DEVICE_MEMORY = 0x4B490001, HOST_MEMORY, STREAM, EVENT, MODULE, GRAPH, EXECUTABLE } kind;

enum { ALIGNMENT = 256 };

typedef struct {
  kind kind;
  size_t bytes;
  void *block;
} header;

static cuda_result create(void **out_handle, kind of_kind, size_t bytes) {
  char *block = calloc(1, sizeof(header) + ALIGNMENT + bytes);
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  char *start = block + sizeof(header);
  *out_handle = start + (-(uintptr_t)start & (ALIGNMENT - 1));
  ((header *)*out_handle)[-1] = (header){of_kind, bytes, block};
  ADD(unreleased, 1);
  return 0; // NOLINT(clang-analyzer-unix.Malloc): the header keeps it.
}

static header *header_of(void *handle, kind of_kind, const char *function) {
  require(handle && ((header *)handle)[-1].kind == of_kind, function, "with a handle that is dead or of another kind");
  return (header *)handle - 1;
}

#define CHECK(handle, of_kind) header_of(handle, of_kind, __func__)
#define CHECK_STREAM(stream) ((stream) ? (void)CHECK(stream, STREAM) : (void)0)

static cuda_result destroy(header *ending) {
  *(volatile kind *)&ending->kind = 0;
  free(ending->block);
  ADD(unreleased, -1);
  return 0;
}

#define DESTROYER(name, of_kind)            \
  cuda_result name(void *handle) {          \
    NEEDS_CONTEXT();                        \
    return destroy(CHECK(handle, of_kind)); \
  }

DESTROYER(cuMemFreeHost, HOST_MEMORY)
DESTROYER(cuStreamDestroy_v2, STREAM)
DESTROYER(cuEventDestroy_v2, EVENT)
DESTROYER(cuModuleUnload, MODULE)
DESTROYER(cuGraphDestroy, GRAPH)
DESTROYER(cuGraphExecDestroy, EXECUTABLE)

/* ---- The device and its context */

static void note_fork(void) { forked = true; }

cuda_result cuInit(unsigned flags) {
  MAY_FAIL();
  if (!__atomic_exchange_n(&initialized, true, __ATOMIC_RELAXED)) pthread_atfork(NULL, NULL, note_fork);
  return 0;
}

cuda_result cuDriverGetVersion(int *out_version) {
  *out_version = kiln_mock_driver.version;
  return 0;
}

cuda_result cuGetErrorString(cuda_result result, const char **out_text) {
  *out_text = "mock failure";
  return 0;
}

cuda_result cuDeviceGetCount(int *out_count) {
  MAY_FAIL();
  *out_count = 1;
  return 0;
}

cuda_result cuDeviceGet(int *out_device, int ordinal) {
  MAY_FAIL();
  *out_device = ordinal;
  return 0;
}

cuda_result cuDeviceGetName(char *out_name, int capacity, int device) {
  MAY_FAIL();
  snprintf(out_name, (size_t)capacity, "Mock GPU");
  return 0;
}

cuda_result cuDeviceGetAttribute(int *out_value, int attribute, int device) {
  MAY_FAIL();
  *out_value = attribute == CUDA_DEVICE_MAJOR ? 9 : attribute == CUDA_DEVICE_MULTIPROCESSORS ? 132 : 0;
  return 0;
}

cuda_result cuDeviceTotalMem_v2(size_t *out_bytes, int device) {
  MAY_FAIL();
  *out_bytes = (size_t)kiln_mock_driver.memory_bytes;
  return 0;
}

cuda_result cuDevicePrimaryCtxRetain(void **out_context, int device) {
  MAY_FAIL();
  *out_context = &kiln_mock_driver;
  return 0;
}

/* Releasing begins with it, so it fails only where the real one does. */
cuda_result cuCtxPushCurrent_v2(void *context) {
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  require(context == &kiln_mock_driver, __func__, "with another context than the primary one");
  context_depth++;
  ADD(unreleased, 1);
  return 0;
}

cuda_result cuCtxPopCurrent_v2(void **out_context) {
  NEEDS_CONTEXT();
  require(--context_depth || !capture_mode, __func__, "before the thread's capture mode was restored");
  ADD(unreleased, -1);
  *out_context = &kiln_mock_driver;
  return 0;
}

cuda_result cuThreadExchangeStreamCaptureMode(int *mode) {
  int before = capture_mode;
  capture_mode = *mode;
  *mode = before;
  return 0;
}

/* ---- Memory */

#define NEEDS_RELAXED_MODE() \
  require(capture_mode == CUDA_CAPTURE_RELAXED, __func__, "in a mode that would break another thread's capture")

cuda_result cuMemGetInfo_v2(size_t *out_free_bytes, size_t *out_total_bytes) {
  NEEDS_CONTEXT();
  *out_total_bytes = (size_t)kiln_mock_driver.memory_bytes;
  *out_free_bytes = *out_total_bytes - (size_t)ADD(used_bytes, 0);
  return 0;
}

cuda_result cuMemAlloc_v2(void **out_address, size_t bytes) {
  BEGIN();
  NEEDS_RELAXED_MODE();
  require(bytes > 0, __func__, "for no bytes");
  bool fits = ADD(used_bytes, (int64_t)bytes) <= kiln_mock_driver.memory_bytes;
  cuda_result result = fits ? create(out_address, DEVICE_MEMORY, bytes) : CUDA_ERROR_OUT_OF_MEMORY;
  if (result) ADD(used_bytes, -(int64_t)bytes);
  return result;
}

cuda_result cuMemFree_v2(void *address) {
  NEEDS_CONTEXT();
  ADD(used_bytes, -(int64_t)CHECK(address, DEVICE_MEMORY)->bytes);
  return destroy(CHECK(address, DEVICE_MEMORY));
}

cuda_result cuMemAllocHost_v2(void **out_address, size_t bytes) {
  BEGIN();
  NEEDS_RELAXED_MODE();
  return create(out_address, HOST_MEMORY, bytes);
}

cuda_result cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream) {
  BEGIN();
  CHECK_STREAM(stream);
  memcpy(to, from, bytes);
  return 0;
}

/* ---- Streams and events */

cuda_result cuStreamCreate(void **out_stream, unsigned flags) {
  BEGIN();
  return create(out_stream, STREAM, 0);
}

cuda_result cuStreamSynchronize(void *stream) {
  BEGIN();
  NEEDS_RELAXED_MODE();
  CHECK_STREAM(stream);
  return 0;
}

cuda_result cuStreamIsCapturing(void *stream, int *out_status) {
  BEGIN();
  CHECK_STREAM(stream);
  *out_status = 0;
  return 0;
}

cuda_result cuStreamBeginCapture_v2(void *stream, int mode) {
  BEGIN();
  CHECK(stream, STREAM);
  return 0;
}

cuda_result cuStreamEndCapture(void *stream, void **out_graph) {
  BEGIN();
  CHECK(stream, STREAM);
  return create(out_graph, GRAPH, 0);
}

cuda_result cuEventCreate(void **out_event, unsigned flags) {
  BEGIN();
  return create(out_event, EVENT, 0);
}

cuda_result cuEventRecord(void *event, void *stream) {
  BEGIN();
  CHECK(event, EVENT);
  CHECK_STREAM(stream);
  return 0;
}

/* Long enough for the tuner to take an interest. */
cuda_result cuEventElapsedTime(float *out_milliseconds, void *start, void *end) {
  BEGIN();
  CHECK(start, EVENT);
  CHECK(end, EVENT);
  *out_milliseconds = 1;
  return 0;
}

/* ---- Modules. A function is its module's handle, so it dies with it. */

cuda_result cuModuleLoadData(void **out_module, const void *code) {
  BEGIN();
  bool understood = !strncmp(code, MOCK_CODE, strlen(MOCK_CODE)) &&
                    ((const char *)code)[strlen(MOCK_CODE)] <= kiln_mock_driver.version / 1000;
  return understood ? create(out_module, MODULE, 0) : CUDA_ERROR_INVALID_IMAGE;
}

cuda_result cuModuleGetFunction(void **out_function, void *module, const char *name) {
  BEGIN();
  CHECK(module, MODULE);
  *out_function = module;
  return 0;
}

cuda_result cuFuncSetAttribute(void *function, int attribute, int value) {
  BEGIN();
  CHECK(function, MODULE);
  return 0;
}

cuda_result cuLaunchKernelEx(const cuda_launch_config *config, void *function, void **arguments, void **extra) {
  BEGIN();
  CHECK(function, MODULE);
  CHECK_STREAM(config->stream);
  ADD(launches, 1);
  return 0;
}

cuda_result cuTensorMapEncodeTiled(cuda_tensor_map *out_map, int type, uint32_t rank, void *address, ...) {
  BEGIN();
  require((uintptr_t)out_map % 64 == 0 && (uintptr_t)address % 16 == 0, __func__, "with a misaligned address");
  return 0;
}

cuda_result cuTensorMapEncodeIm2col(cuda_tensor_map *out_map, int type, uint32_t rank, void *address, ...) {
  return cuTensorMapEncodeTiled(out_map, type, rank, address);
}

/* ---- Graphs. A node is its graph's handle, since the real driver too needs that graph alive to patch the node. */

cuda_result cuGraphCreate(void **out_graph, unsigned flags) {
  BEGIN();
  return create(out_graph, GRAPH, 0);
}

cuda_result cuGraphAddKernelNode_v2(void **out_node, void *graph, void *const *parents, size_t count,
                                    const cuda_kernel_node *launch) {
  BEGIN();
  CHECK(graph, GRAPH);
  CHECK(launch->function, MODULE);
  *out_node = graph;
  return 0;
}

cuda_result cuGraphAddChildGraphNode(void **out_node, void *graph, void *const *parents, size_t count, void *child) {
  BEGIN();
  CHECK(graph, GRAPH);
  CHECK(child, GRAPH);
  *out_node = graph;
  return 0;
}

cuda_result cuGraphAddDependencies_v2(void *graph, void *const *from, void *const *to, const cuda_edge *edges,
                                      size_t count) {
  BEGIN();
  for (size_t i = 0; i < count; i++) require(from[i] == graph && to[i] == graph, __func__, "with a foreign node");
  return 0;
}

cuda_result cuGraphInstantiateWithFlags(void **out_executable, void *graph, unsigned long long flags) {
  BEGIN();
  CHECK(graph, GRAPH);
  return create(out_executable, EXECUTABLE, 0);
}

cuda_result cuGraphExecKernelNodeSetParams_v2(void *executable, void *node, const cuda_kernel_node *launch) {
  BEGIN();
  CHECK(executable, EXECUTABLE);
  CHECK(node, GRAPH);
  CHECK(launch->function, MODULE);
  return 0;
}

cuda_result cuGraphExecChildGraphNodeSetParams(void *executable, void *node, void *child) {
  BEGIN();
  CHECK(executable, EXECUTABLE);
  CHECK(node, GRAPH);
  CHECK(child, GRAPH);
  return 0;
}

cuda_result cuGraphLaunch(void *executable, void *stream) {
  BEGIN();
  CHECK(executable, EXECUTABLE);
  CHECK_STREAM(stream);
  ADD(launches, 1);
  return 0;
}
