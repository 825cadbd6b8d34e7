/* Puts constants where kernels can read them. */
#include <string.h>

#include "graph/reference.h"
#include "plan/memory.h"
#include "plan/program.h"

typedef struct {
  kiln_arena *scratch;
  const kiln_program *program;
  kiln_table seen;
  KILN_LIST(kiln_buffer *) buffers;
} survey;

void **kiln_packed_slot(kiln_workshop *shop, const kiln_value *constant, const void *how, size_t how_bytes) {
  kiln_arena *scratch = kiln_arena_create(shop->arena);
  size_t recipe_bytes;
  const void *recipe = kiln_constant_key(scratch, constant, &recipe_bytes);
  size_t bytes = sizeof how_bytes + how_bytes + recipe_bytes;
  char *key = KILN_NEW(scratch, char, bytes);
  memcpy(mempcpy(mempcpy(key, &how_bytes, sizeof how_bytes), how, how_bytes), recipe, recipe_bytes);
  void **slot = kiln_table_slot(&shop->packed, key, bytes);
  if (!*slot && shop->inherited) *slot = kiln_table_find(shop->inherited, key, bytes);
  kiln_arena_destroy(scratch);
  return slot;
}

static void want(survey *s, kiln_buffer *buffer) {
  if (buffer->kind != KILN_BUFFER_CONSTANT) return;
  void **slot = kiln_table_slot(&s->seen, &buffer, sizeof(void *));
  if (!*slot) KILN_PUSH(s->scratch, s->buffers, buffer);
  *slot = buffer;
}

static void survey_step(void *user, kiln_schedule *schedule, kiln_step *step) {
  survey *s = user;
  for (int shape = -1; shape < s->program->request.shapes.count; shape++) {
    const kiln_kernel *kernel = kiln_step_kernel(step, shape);
    for (int i = 0; kernel && i < step->group->accesses.count; i++)
      if (!(kernel->packed_accesses >> i & 1)) want(s, &schedule->buffers.at[step->group->accesses.at[i].buffer]);
  }
}

static void survey_host_steps(survey *s, kiln_schedule *schedule) {
  KILN_EACH(stage, schedule->stages) {
    for (int i = 0; stage->host && i < stage->host->input_count; i++)
      want(s, &schedule->buffers.at[stage->operands[i]]);
    for (int i = 0; i < 2 && stage->bodies[i]; i++) survey_host_steps(s, stage->bodies[i]);
  }
}

/* The CPU reads a weight where the model file is mapped, so that rows of a table that nobody looks up are never loaded.
 */
static bool is_usable_in_place(const kiln_device *device, const kiln_buffer *buffer) {
  const kiln_value *value = buffer->value;
  return device->backend->target == KILN_TARGET_CPU && value->primitive == KILN_LITERAL &&
         value->dtype == buffer->dtype && (uintptr_t)value->as.literal.data % kiln_dtype_bytes(value->dtype) == 0 &&
         kiln_layout_same(&value->shape, (kiln_layout[]){kiln_layout_dense(&value->shape, buffer->order)},
                          (kiln_layout[]){kiln_layout_row_major(&value->shape)});
}

static void upload(kiln_arena *arena, kiln_device *device, const kiln_buffer *buffer, size_t bytes) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_array found = kiln_constant_evaluate(scratch, buffer->value), wanted = found;
  kiln_layout layout = kiln_layout_dense(&buffer->value->shape, buffer->order);
  bool ready = found.dtype == buffer->dtype;
  wanted.dtype = buffer->dtype;
  for (int i = 0; i < found.rank; i++) {
    wanted.strides[i] = layout.strides[i].constant;
    ready &= found.dims[i] == 1 || found.strides[i] == wanted.strides[i];
  }
  if (!ready) {
    wanted.data = device->backend->target == KILN_TARGET_CPU ? buffer->address : kiln_allocate(scratch, bytes, 1);
    kiln_array_copy(&wanted, &found);
  }
  if (wanted.data != buffer->address)
    device->backend->copy(device, NULL, buffer->address, KILN_MEMORY_DEVICE, wanted.data, KILN_MEMORY_HOST, bytes);
  kiln_arena_destroy(scratch);
  kiln_constant_evict(buffer->value);
}

static void **upload_slot(kiln_workshop *shop, const kiln_buffer *buffer) {
  int how[1 + KILN_MAX_RANK] = {(int)buffer->dtype};
  for (int i = 0; i < buffer->order.count; i++) how[1 + i] = buffer->order.at[i];
  return kiln_packed_slot(shop, buffer->value, how, sizeof how);
}

void kiln_program_load_constants(kiln_workshop *shop, kiln_program *program) {
  kiln_arena *arena = shop->arena;
  kiln_device *device = program->request.device;
  kiln_arena *scratch = kiln_arena_create(arena);
  survey s = {scratch, program, .seen.arena = scratch};
  kiln_schedule_visit(program->schedule, survey_step, &s);
  survey_host_steps(&s, program->schedule);

  KILN_EACH(each, s.buffers) {
    kiln_buffer *buffer = *each;
    bool in_place = is_usable_in_place(device, buffer);
    buffer->address = in_place ? (void *)buffer->value->as.literal.data : *upload_slot(shop, buffer);
    if (!buffer->address)
      program->constant_bytes +=
          (size_t)kiln_round_up((int64_t)kiln_buffer_bytes(scratch, device, buffer, NULL), KILN_BUFFER_ALIGNMENT);
  }
  char *next = kiln_device_memory(arena, device, program->constant_bytes, KILN_MEMORY_DEVICE);
  KILN_EACH(each, s.buffers) {
    kiln_buffer *buffer = *each;
    if (buffer->address) continue;
    size_t bytes = kiln_buffer_bytes(scratch, device, buffer, NULL);
    *upload_slot(shop, buffer) = buffer->address = next;
    next += kiln_round_up((int64_t)bytes, KILN_BUFFER_ALIGNMENT);
    if (bytes) upload(arena, device, buffer, bytes);
  }
  kiln_arena_destroy(scratch);
}
