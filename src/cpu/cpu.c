#include "cpu/cpu.h"

#include "cpu/expression.h"
#include "plan/memory.h"

void *kiln_cpu_kernel_create(kiln_workshop *shop, const kiln_group *group, size_t bytes,
                             void (*run)(const kiln_cpu_launch *launch)) {
  kiln_cpu_kernel *kernel = kiln_allocate(shop->arena, 1, bytes);
  const kiln_isa *isa = kiln_cpu_isa(shop->device);
  kernel->run = run;
  if (group->prologue.code.count) kernel->prologue = kiln_cpu_compile(shop->arena, isa, group, &group->prologue);
  kernel->epilogue = kiln_cpu_compile(shop->arena, isa, group, &group->epilogue);
  return kernel;
}

void kiln_cpu_propose(kiln_workshop *shop, const kiln_tactic *tactic, kiln_candidates *candidates) {
  KILN_PUSH(shop->scratch, *candidates, (kiln_candidate){.tactic = tactic});
}

kiln_array kiln_cpu_array(const kiln_access *access, const int64_t *sizes) {
  kiln_array array = {.dtype = access->dtype, .rank = access->shape.rank};
  for (int axis = 0; axis < array.rank; axis++) {
    array.dims[axis] = kiln_size_value(access->shape.dims[axis], sizes);
    array.strides[axis] = kiln_size_value(access->layout.strides[axis], sizes);
  }
  return array;
}

int64_t kiln_cpu_extent(const kiln_array *array, int first, int end) {
  int64_t extent = 1;
  for (int axis = first; axis < end; axis++) extent *= array->dims[axis];
  return extent;
}

int64_t kiln_cpu_offset(const kiln_array *array, int axes, int64_t index) {
  int64_t offset = 0;
  for (int axis = axes - 1; axis >= 0 && index; index /= array->dims[axis--])
    offset += index % array->dims[axis] * array->strides[axis];
  return offset;
}

typedef struct {
  const kiln_cpu_launch *launch;
  kiln_cpu_task task;
  size_t scratch_bytes;
} parallel_loop;

static void run_task(void *argument, int64_t index, int thread) {
  const parallel_loop *loop = argument;
  loop->task(loop->launch, index, loop->launch->workspace + (size_t)thread * loop->scratch_bytes);
}

void kiln_cpu_parallel(const kiln_cpu_launch *launch, int64_t count, kiln_cpu_task task, size_t scratch_bytes) {
  kiln_threads_run(launch->queue->device->threads, count, run_task, &(parallel_loop){launch, task, scratch_bytes});
}

/* Weights share slabs, so that small ones get huge pages too. Slabs grow with the model, and what is unused is never
 * touched. */
enum { FIRST_SLAB_BYTES = 1 << 20, LARGEST_SLAB_BYTES = 64 << 20 };

typedef struct {
  char *next;
  int64_t left, bytes;
} slab;

void *kiln_cpu_allocate_weights(kiln_workshop *shop, int64_t bytes) {
  static const char key[] = "slab";
  void **slot = kiln_table_slot(&shop->packed, key, sizeof key);
  slab *last = *slot = *slot ? *slot : KILN_NEW(shop->arena, slab, 1);
  bytes = kiln_round_up(KILN_MAX(bytes, 1), KILN_BUFFER_ALIGNMENT);
  if (bytes > last->left) {
    int64_t size = KILN_MAX(last->bytes ? KILN_MIN(16 * last->bytes, LARGEST_SLAB_BYTES) : FIRST_SLAB_BYTES, bytes);
    *last = (slab){kiln_device_memory(shop->arena, shop->device, (size_t)size, KILN_MEMORY_HOST), size, size};
  }
  last->left -= bytes, last->next += bytes;
  return last->next - bytes;
}

const void *kiln_cpu_pack_constant(kiln_workshop *shop, const kiln_group *group, int access, kiln_cpu_packer pack,
                                   int64_t bytes) {
  const kiln_value *constant = group->accesses.at[access].constant;
  uint64_t how[] = {(uintptr_t)pack, (uint64_t)bytes, (uint64_t)group->window.groups, group->accesses.at[0].dtype};
  void **slot = kiln_packed_slot(shop, constant, how, sizeof how);
  if (*slot) return *slot;

  void *packed = kiln_cpu_allocate_weights(shop, bytes);
  kiln_arena *temporary = kiln_arena_create(shop->arena);
  kiln_array weights = kiln_constant_evaluate(temporary, constant);
  pack(shop->device, group, &weights, packed);
  kiln_arena_destroy(temporary);
  kiln_constant_evict(constant);
  return *slot = packed;
}
