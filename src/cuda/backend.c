/* An NVIDIA GPU as a device. */
#include <stdlib.h>
#include <string.h>

#include "cuda/compiler.h"
#include "cuda/cuda.h"

enum { OLDEST_ARCH = 80 };

static void describe_arch(kiln_cuda_device *gpu) {
  if (gpu->arch < OLDEST_ARCH)
    kiln_raise(KILN_DEVICE_ERROR,
               "%s has compute capability %d.%d, and 8.0 or later is needed; use a newer GPU, or the CPU target",
               gpu->base.name, gpu->arch / 10, gpu->arch % 10);
  /* For tests: the kernels of every other GPU can be run on this one. */
  const char *isa = getenv("KILN_CUDA_ISA");
  gpu->hopper = gpu->arch == 90 && !(isa && !strcmp(isa, "sm_80"));
  gpu->base.float8 = gpu->arch >= 89;
  bool large = gpu->arch == 90 || gpu->arch / 10 == 10;
  gpu->shared_bytes = (large ? 227 : gpu->arch == 80 || gpu->arch == 87 ? 163 : 99) << 10;
}

static void destroy_stream(void *stream) { kiln_driver.cuStreamDestroy(stream); }

static void *create_stream(kiln_arena *arena) {
  void *stream;
  KILN_CUDA(cuStreamCreate, &stream, CUDA_STREAM_NON_BLOCKING);
  kiln_arena_defer(arena, destroy_stream, stream);
  return stream;
}

static bool is_installed(void) {
  if (!kiln_driver_find() || !kiln_driver.cuInit) return false;
  cuda_result result = kiln_driver.cuInit(0);
  return result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_STUB_LIBRARY;
}

/* The primary context is never released: making it again takes a large part of a second. */
static void connect(kiln_arena *arena, kiln_cuda_device *gpu, int ordinal) {
  kiln_driver_load();
  int count = 0, device, major, minor;
  KILN_CUDA(cuInit, 0);
  KILN_CUDA(cuDeviceGetCount, &count);
  if (!count) kiln_driver_check(CUDA_ERROR_NO_DEVICE, "cuDeviceGetCount");
  if (ordinal >= count) kiln_raise(KILN_DEVICE_ERROR, "there is no GPU %d; use 0 to %d", ordinal, count - 1);
  char *name = KILN_NEW(arena, char, 256);
  size_t memory_bytes;
  KILN_CUDA(cuDeviceGet, &device, ordinal);
  KILN_CUDA(cuDeviceGetName, name, 255, device);
  KILN_CUDA(cuDeviceTotalMem, &memory_bytes, device);
  KILN_CUDA(cuDeviceGetAttribute, &major, CUDA_DEVICE_MAJOR, device);
  KILN_CUDA(cuDeviceGetAttribute, &minor, CUDA_DEVICE_MINOR, device);
  KILN_CUDA(cuDeviceGetAttribute, &gpu->multiprocessors, CUDA_DEVICE_MULTIPROCESSORS, device);
  gpu->base.name = name;
  gpu->base.memory_bytes = (int64_t)memory_bytes;
  gpu->arch = 10 * major + minor;
  describe_arch(gpu);
  KILN_CUDA(cuDevicePrimaryCtxRetain, &gpu->context, device);
}

/* A thread that is inside the library may allocate and wait although some other thread is capturing a stream. */
static _Thread_local struct { int depth, capture_mode; } visit;

static void enter(kiln_device *device) {
  if (device->offline) return;
  KILN_CUDA(cuCtxPushCurrent, kiln_gpu(device)->context);
  if (visit.depth++) return;
  visit.capture_mode = CUDA_CAPTURE_RELAXED;
  kiln_driver.cuThreadExchangeStreamCaptureMode(&visit.capture_mode);
}

static void leave(kiln_device *device) {
  if (device->offline) return;
  if (!--visit.depth) kiln_driver.cuThreadExchangeStreamCaptureMode(&visit.capture_mode);
  kiln_driver.cuCtxPopCurrent(&(void *){NULL});
}

static void close_device(void *device) {
  const kiln_cuda_device *gpu = device;
  if (!gpu->stream || kiln_driver.cuCtxPushCurrent(gpu->context)) return;
  destroy_stream(gpu->stream);
  kiln_driver.cuCtxPopCurrent(&(void *){NULL});
}

static kiln_device *open_device(kiln_arena *arena, const kiln_device_request *request) {
  kiln_cuda_device *gpu = KILN_NEW(arena, kiln_cuda_device, 1);
  gpu->base.backend = &kiln_cuda_backend;
  if (request->gpu_arch) {
    gpu->base = (kiln_device){&kiln_cuda_backend, kiln_sprintf(arena, "sm_%d", request->gpu_arch), (int64_t)192 << 30,
                              .offline = true};
    gpu->arch = request->gpu_arch;
    gpu->multiprocessors = gpu->arch == 80 ? 108 : gpu->arch == 90 ? 132 : 128; /* of the most common large GPU */
    describe_arch(gpu);
  } else {
    connect(arena, gpu, request->ordinal);
    kiln_arena_defer(arena, close_device, gpu);
    enter(&gpu->base);
    cuda_result result = kiln_driver.cuStreamCreate(&gpu->stream, CUDA_STREAM_NON_BLOCKING);
    leave(&gpu->base);
    kiln_driver_check(result, "cuStreamCreate");
  }
  gpu->base.kind =
      kiln_sprintf(arena, "sm_%d, %d SMs%s", gpu->arch, gpu->multiprocessors, gpu->hopper ? ", wgmma" : "");
  gpu->base.threads = kiln_threads_create(arena, request->threads);
  return &gpu->base;
}

/* ---- Memory */

static double mebibytes(size_t bytes) { return (double)bytes / (1 << 20); }

static _Noreturn void out_of_memory(size_t bytes, kiln_memory memory) {
  if (memory == KILN_MEMORY_HOST)
    kiln_raise(KILN_OUT_OF_MEMORY,
               "cannot allocate %.1f MiB of page-locked host memory; free some host memory, or use smaller shapes",
               mebibytes(bytes));
  size_t free_bytes = 0, total_bytes = 0;
  KILN_CUDA(cuMemGetInfo, &free_bytes, &total_bytes);
  kiln_raise(KILN_OUT_OF_MEMORY,
             "the GPU is out of memory: %.1f MiB more are needed, and %.1f of %.0f MiB are free; free some, or use "
             "smaller shapes or 16-bit precision",
             mebibytes(bytes), mebibytes(free_bytes), mebibytes(total_bytes));
}

static void *allocate(kiln_device *device, size_t bytes, kiln_memory memory) {
  (void)device;
  void *address;
  bool on_host = memory == KILN_MEMORY_HOST;
  cuda_result result = (on_host ? kiln_driver.cuMemAllocHost : kiln_driver.cuMemAlloc)(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) out_of_memory(bytes, memory);
  kiln_driver_check(result, on_host ? "cuMemAllocHost" : "cuMemAlloc");
  return address;
}

static void release(kiln_device *device, void *address, kiln_memory memory) {
  (void)device;
  (memory == KILN_MEMORY_HOST ? kiln_driver.cuMemFreeHost : kiln_driver.cuMemFree)(address);
}

/* The driver tells host from device addresses by itself. */
static void copy(kiln_device *device, kiln_queue *queue, void *to, kiln_memory to_memory, const void *from,
                 kiln_memory from_memory, size_t bytes) {
  (void)to_memory, (void)from_memory;
  void *stream = queue ? ((kiln_cuda_queue *)queue)->stream : kiln_gpu(device)->stream;
  KILN_CUDA(cuMemcpyAsync, to, from, bytes, stream);
  if (!queue) KILN_CUDA(cuStreamSynchronize, stream);
}

/* ---- Queues */

static void free_pinned(void *address) { kiln_driver.cuMemFreeHost(address); }

static void destroy_events(void *resource) {
  const kiln_cuda_queue *queue = resource;
  for (int i = 0; i < KILN_CLOCK_MARKS; i++)
    if (queue->events[i]) kiln_driver.cuEventDestroy(queue->events[i]);
}

static kiln_queue *queue_create(kiln_arena *arena, kiln_device *device) {
  kiln_cuda_queue *queue = KILN_NEW(arena, kiln_cuda_queue, 1);
  int32_t *fault = allocate(device, sizeof *fault, KILN_MEMORY_HOST);
  kiln_arena_defer(arena, free_pinned, fault);
  kiln_arena_defer(arena, destroy_events, queue);
  *fault = 0;
  queue->base = (kiln_queue){device, fault};
  queue->stream = queue->own_stream = create_stream(arena);
  return &queue->base;
}

static void queue_set_stream(kiln_queue *base, void *stream) {
  kiln_cuda_queue *queue = (kiln_cuda_queue *)base;
  if (queue->stream == queue->own_stream) KILN_CUDA(cuStreamSynchronize, queue->own_stream);
  queue->stream = stream;
}

static void queue_wait(kiln_queue *queue) {
  if (kiln_cuda_is_capturing(queue))
    kiln_raise(KILN_INVALID_ARGUMENT,
               "the stream is capturing, so nothing can wait for it; enqueue the run without waiting");
  KILN_CUDA(cuStreamSynchronize, ((kiln_cuda_queue *)queue)->stream);
}

static void queue_mark(kiln_queue *base, int mark) {
  kiln_cuda_queue *queue = (kiln_cuda_queue *)base;
  if (!queue->events[mark]) KILN_CUDA(cuEventCreate, &queue->events[mark], 0);
  KILN_CUDA(cuEventRecord, queue->events[mark], queue->stream);
}

static double queue_milliseconds_between(kiln_queue *base, int first_mark, int second_mark) {
  const kiln_cuda_queue *queue = (kiln_cuda_queue *)base;
  float milliseconds;
  KILN_CUDA(cuEventElapsedTime, &milliseconds, queue->events[first_mark], queue->events[second_mark]);
  return milliseconds;
}

/* ---- Tactics */

kiln_cuda_launch *kiln_cuda_launch_create(kiln_arena *arena, const int64_t *sizes, kiln_call *call) {
  kiln_cuda_launch *launch = KILN_NEW(arena, kiln_cuda_launch, 1);
  launch->sizes = sizes;
  return call->state = launch;
}

void kiln_cuda_propose(kiln_workshop *shop, const kiln_tactic *tactic, kiln_config config,
                       kiln_candidates *candidates) {
  KILN_PUSH(shop->scratch, *candidates, (kiln_candidate){tactic, config});
}

static const kiln_tactic *const tactics[] = {
    &kiln_cuda_custom, &kiln_cuda_map,  &kiln_cuda_slide, &kiln_cuda_product, &kiln_cuda_attention, &kiln_cuda_direct,
    &kiln_cuda_rows,   &kiln_cuda_scan, &kiln_cuda_sort,  &kiln_cuda_scatter, &kiln_cuda_suppress,  NULL};

const kiln_backend kiln_cuda_backend = {
    .name = "cuda",
    .target = KILN_TARGET_CUDA,
    .tactics = tactics,
    .specialises = true,
    .tunes = true,
    .is_installed = is_installed,
    .open = open_device,
    .enter = enter,
    .leave = leave,
    .compile = kiln_cuda_compile,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .queue_create = queue_create,
    .queue_set_stream = queue_set_stream,
    .queue_is_capturing = kiln_cuda_is_capturing,
    .queue_wait = queue_wait,
    .queue_mark = queue_mark,
    .queue_milliseconds_between = queue_milliseconds_between,
    .record = kiln_cuda_record,
    .prime = kiln_cuda_prime,
    .replay = kiln_cuda_replay,
};
