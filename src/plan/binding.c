#include "plan/binding.h"

#include "plan/memory.h"

static bool is_empty(const kiln_shape *shape, const int64_t *sizes) {
  for (int i = 0; i < shape->rank; i++)
    if (kiln_size_value(shape->dims[i], sizes) <= 0) return true;
  return false;
}

static void bind_step(kiln_binding *binding, const kiln_program *program, const kiln_step *step, int shape) {
  const kiln_program_request *request = &program->request;
  kiln_call *call = &binding->calls[binding->call_count++];
  *call = (kiln_call){kiln_step_kernel(step, shape), .fault_code = step->number};
  KILN_ASSERT(call->kernel);
  call->kernel->tactic->bind(binding->arena, request->device, binding->sizes, call);
  if (request->workspace_bytes >= 0 && call->workspace_bytes > (size_t)request->workspace_bytes)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "%s needs a workspace of %zu bytes at this shape, and the limit is %" PRId64
               "; build the engine with a higher limit",
               kiln_step_label(binding->arena, step), call->workspace_bytes, request->workspace_bytes);
}

static void address_call(const kiln_binding *binding, kiln_call *call) {
  const kiln_group *group = call->kernel->group;
  call->addresses = KILN_NEW(binding->arena, kiln_address, group->accesses.count);
  for (int i = 0; i < group->accesses.count; i++) {
    const kiln_access *access = &group->accesses.at[i];
    call->addresses[i] = binding->addresses[access->buffer];
    call->addresses[i].offset +=
        kiln_size_value(access->layout.offset, binding->sizes) * (int64_t)kiln_dtype_bytes(access->dtype);
  }
}

kiln_binding *kiln_binding_create(kiln_arena *arena, const kiln_program *program, const kiln_schedule *schedule,
                                  int stage, const int64_t *symbols, const int64_t *sizes, const kiln_binding *setup) {
  const kiln_stage *work = setup ? &schedule->stages.at[stage] : &schedule->setup;
  int buffer_count = schedule->buffers.count, slot = setup ? KILN_SLOT_SCRATCH : KILN_SLOT_PER_SHAPE;
  kiln_binding *binding = KILN_NEW(arena, kiln_binding, 1);
  *binding = (kiln_binding){arena,
                            symbols,
                            sizes,
                            KILN_NEW(arena, kiln_address, buffer_count),
                            KILN_NEW(arena, size_t, buffer_count),
                            .calls = KILN_NEW(arena, kiln_call, work->steps.count)};

  /* A span for each buffer, then one for the workspace of each call. */
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_span *spans = KILN_NEW(scratch, kiln_span, buffer_count + work->steps.count);
  for (int i = 0; i < buffer_count; i++) {
    const kiln_buffer *buffer = &schedule->buffers.at[i];
    bool per_shape = buffer->kind == KILN_BUFFER_PER_SHAPE;
    bool written_here = buffer->kind <= KILN_BUFFER_LASTING || buffer->kind == KILN_BUFFER_OUTPUT;
    if (setup ? !written_here || buffer->stage != stage : !per_shape) continue;
    binding->bytes[i] = kiln_buffer_bytes(scratch, program->request.device, buffer, sizes);
    if (per_shape) spans[i] = (kiln_span){binding->bytes[i], 0, work->steps.count};
    else if (!buffer->slot) spans[i] = (kiln_span){binding->bytes[i], buffer->first_step, buffer->last_step};
  }
  int shape = kiln_program_find_shape(program, symbols);
  for (int i = 0; i < work->steps.count; i++) {
    if (is_empty(kiln_group_domain(work->steps.at[i].group), sizes)) continue;
    bind_step(binding, program, &work->steps.at[i], shape);
    spans[buffer_count + binding->call_count - 1] =
        (kiln_span){binding->calls[binding->call_count - 1].workspace_bytes, i, i};
  }
  binding->scratch_bytes = kiln_pack_spans(scratch, spans, buffer_count + binding->call_count);

  for (int i = 0; i < buffer_count; i++) {
    const kiln_buffer *buffer = &schedule->buffers.at[i];
    if (buffer->slot) binding->addresses[i] = (kiln_address){buffer->slot, 0};
    else if (buffer->kind == KILN_BUFFER_CONSTANT)
      binding->addresses[i] = (kiln_address){KILN_SLOT_NONE, (int64_t)(intptr_t)buffer->address};
    else if (buffer->kind == KILN_BUFFER_PER_SHAPE && setup) binding->addresses[i] = setup->addresses[i];
    else binding->addresses[i] = (kiln_address){slot, (int64_t)spans[i].offset};
  }
  for (int i = 0; i < binding->call_count; i++) {
    address_call(binding, &binding->calls[i]);
    binding->calls[i].workspace = (kiln_address){slot, (int64_t)spans[buffer_count + i].offset};
  }
  kiln_arena_destroy(scratch);
  return binding;
}
