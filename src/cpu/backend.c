/* The CPU as a device. Work is done by the time that `replay` returns. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "cpu/cpu.h"
#include "cpu/custom.h"

enum { ALIGNMENT = 256, HUGE_PAGE_BYTES = 2 << 20 };

typedef struct {
  kiln_queue base;
  int32_t fault;
  double marks[KILN_CLOCK_MARKS];
} cpu_queue;

struct kiln_recording {
  const kiln_call *calls;
  int count;
};

static const char *processor_name(kiln_arena *arena) {
#if defined(__x86_64__)
  unsigned words[3][4] = {0};
  for (unsigned i = 0; i < 3; i++) __get_cpuid(0x80000002 + i, &words[i][0], &words[i][1], &words[i][2], &words[i][3]);
  char *name = kiln_string(arena, (const char *)words, sizeof words);
  name += strspn(name, " ");
  for (size_t length = strlen(name); length && name[length - 1] == ' '; length--) name[length - 1] = 0;
  if (*name) return name;
#endif
  (void)arena;
  return "CPU";
}

/* Not every C library knows it, and some virtual machines make it up. */
static int64_t second_level_cache_bytes(void) {
  int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return bytes > 0 ? KILN_MIN(KILN_MAX(bytes, 256 << 10), 2 << 20) : 512 << 10;
}

static kiln_device *open_device(kiln_arena *arena, const kiln_device_request *request) {
  kiln_cpu_device *cpu = KILN_NEW(arena, kiln_cpu_device, 1);
  cpu->isa = kiln_isa_choose();
  cpu->cache_bytes = second_level_cache_bytes();
  kiln_device *device = &cpu->base;
  device->backend = &kiln_cpu_backend;
  device->name = processor_name(arena);
  device->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  device->threads = kiln_threads_create(arena, request->threads);
  return device;
}

/* Large blocks ask for huge pages, which take fewer faults to fill and fewer TLB misses to stream through. */
static void *allocate(kiln_device *device, size_t bytes, kiln_memory memory) {
  (void)device, (void)memory;
  void *address;
  bool huge = bytes >= HUGE_PAGE_BYTES;
  if (bytes > PTRDIFF_MAX / 2 || posix_memalign(&address, huge ? HUGE_PAGE_BYTES : ALIGNMENT, KILN_MAX(bytes, 1)) != 0)
    kiln_raise(KILN_OUT_OF_MEMORY, "cannot allocate %.1f MiB of host memory; free some, or use smaller shapes",
               (double)bytes / (1 << 20));
  if (huge) madvise(address, bytes, MADV_HUGEPAGE);
  return address;
}

static void release(kiln_device *device, void *address, kiln_memory memory) {
  (void)device, (void)memory;
  free(address);
}

static void copy(kiln_device *device, kiln_queue *queue, void *to, kiln_memory to_memory, const void *from,
                 kiln_memory from_memory, size_t bytes) {
  (void)device, (void)queue, (void)to_memory, (void)from_memory;
  if (bytes) memmove(to, from, bytes);
}

static kiln_queue *queue_create(kiln_arena *arena, kiln_device *device) {
  cpu_queue *queue = KILN_NEW(arena, cpu_queue, 1);
  queue->base = (kiln_queue){device, &queue->fault};
  return &queue->base;
}

static void queue_mark(kiln_queue *queue, int mark) { ((cpu_queue *)queue)->marks[mark] = kiln_seconds(); }

static double queue_milliseconds_between(kiln_queue *queue, int first_mark, int second_mark) {
  const double *marks = ((cpu_queue *)queue)->marks;
  return 1e3 * (marks[second_mark] - marks[first_mark]);
}

static kiln_recording *record(kiln_arena *arena, kiln_queue *queue, const kiln_call *calls, int count,
                              const kiln_parents *parents) {
  (void)queue, (void)parents;
  kiln_recording *recording = KILN_NEW(arena, kiln_recording, 1);
  *recording = (kiln_recording){calls, count};
  return recording;
}

/* What is empty may lie at NULL. Kernels add offsets even to that, which C forbids. */
static void *pointer_to(kiln_address address, void *const *slots) {
  static _Alignas(ALIGNMENT) char nothing[1];
  void *pointer = kiln_address_in(address, slots);
  return pointer ? pointer : nothing;
}

static void replay(kiln_queue *queue, kiln_recording *recording, void *const *slots) {
  kiln_cpu_launch launch = {.queue = queue, .isa = kiln_cpu_isa(queue->device)};
  for (int i = 0; i < recording->count; i++) {
    const kiln_call *call = &recording->calls[i];
    launch.call = call;
    launch.workspace = pointer_to(call->workspace, slots);
    for (int k = 0; k < call->kernel->group->accesses.count; k++)
      launch.addresses[k] = pointer_to(call->addresses[k], slots);
    ((const kiln_cpu_kernel *)call->kernel)->run(&launch);
  }
}

static const kiln_tactic *const tactics[] = {&kiln_cpu_custom,
                                             &kiln_cpu_map,
                                             &kiln_cpu_matmul_int4,
                                             &kiln_cpu_matmul,
                                             &kiln_cpu_slide,
                                             &kiln_cpu_conv,
                                             &kiln_cpu_attention,
                                             &kiln_cpu_image_norm,
                                             &kiln_cpu_rows,
                                             &kiln_cpu_rank,
                                             &kiln_cpu_lines,
                                             &kiln_cpu_reference,
                                             NULL};

const kiln_backend kiln_cpu_backend = {
    .name = "cpu",
    .target = KILN_TARGET_CPU,
    .tactics = tactics,
    .open = open_device,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .queue_create = queue_create,
    .queue_mark = queue_mark,
    .queue_milliseconds_between = queue_milliseconds_between,
    .record = record,
    .replay = replay,
};
