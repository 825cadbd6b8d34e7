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

static kiln_address address_of(const kiln_buffer *buffer, const kiln_binding *binding, const kiln_binding *setup) {
  if (buffer->slot) return (kiln_address){buffer->slot, 0};
  if (buffer->kind == KILN_BUFFER_CONSTANT) return (kiln_address){KILN_SLOT_NONE, (int64_t)(intptr_t)buffer->address};
  if (buffer->kind == KILN_BUFFER_PER_SHAPE)
    return (kiln_address){KILN_SLOT_PER_SHAPE, (int64_t)(setup ? setup : binding)->offsets[buffer->place]};
  return (kiln_address){KILN_SLOT_SCRATCH, (int64_t)binding->offsets[buffer->place]};
}

static void address_call(const kiln_schedule *schedule, const kiln_binding *binding, const kiln_binding *setup,
                         kiln_call *call) {
  const kiln_group *group = call->kernel->group;
  call->addresses = KILN_NEW(binding->arena, kiln_address, group->accesses.count);
  for (int i = 0; i < group->accesses.count; i++) {
    const kiln_access *access = &group->accesses.at[i];
    call->addresses[i] = address_of(&schedule->buffers.at[access->buffer], binding, setup);
    call->addresses[i].offset +=
        kiln_size_value(access->layout.offset, binding->sizes) * (int64_t)kiln_dtype_bytes(access->dtype);
  }
}

static kiln_parents *find_parents(kiln_arena *arena, const kiln_order *order, const bool *runs, const int *call_of) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_parents *parents = KILN_NEW(arena, kiln_parents, order->count);
  int *steps = KILN_NEW(scratch, int, order->count);
  for (int step = 0; step < order->count; step++) {
    int count = runs[step] ? kiln_order_parents(scratch, order, step, steps) : 0;
    for (int i = 0; i < count; i++) KILN_PUSH(arena, parents[call_of[step]], call_of[steps[i]]);
  }
  kiln_arena_destroy(scratch);
  return parents;
}

kiln_binding *kiln_binding_create(kiln_arena *arena, const kiln_program *program, const kiln_schedule *schedule,
                                  int stage, const int64_t *symbols, const int64_t *sizes, const kiln_binding *setup) {
  const kiln_stage *work = setup ? &schedule->stages.at[stage] : &schedule->setup;
  int buffer_count = work->buffers.count, slot = setup ? KILN_SLOT_SCRATCH : KILN_SLOT_PER_SHAPE;
  kiln_binding *binding = KILN_NEW(arena, kiln_binding, 1);
  *binding = (kiln_binding){arena,
                            symbols,
                            sizes,
                            KILN_NEW(arena, size_t, buffer_count),
                            KILN_NEW(arena, size_t, buffer_count),
                            KILN_NEW(arena, kiln_address, work->host ? work->host->input_count : 0),
                            .calls = KILN_NEW(arena, kiln_call, work->steps.count)};

  /* A span for each buffer, then one for the workspace of each call. */
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_span *spans = KILN_NEW(scratch, kiln_span, buffer_count + work->steps.count);
  for (int i = 0; i < buffer_count; i++) {
    const kiln_buffer *buffer = &schedule->buffers.at[work->buffers.at[i]];
    binding->bytes[i] = kiln_buffer_bytes(scratch, program->request.device, buffer, sizes);
    if (!setup) spans[i] = (kiln_span){binding->bytes[i], 0, work->steps.count};
    else if (!buffer->slot) spans[i] = (kiln_span){binding->bytes[i], buffer->first_step, buffer->last_step};
  }
  int shape = kiln_program_find_shape(program, symbols), *call_of = KILN_NEW(scratch, int, work->steps.count);
  bool *runs = KILN_NEW(scratch, bool, work->steps.count);
  for (int i = 0; i < work->steps.count; i++) {
    runs[i] = !is_empty(kiln_group_domain(work->steps.at[i].group), sizes);
    if (!runs[i]) continue;
    call_of[i] = binding->call_count;
    bind_step(binding, program, &work->steps.at[i], shape);
    spans[buffer_count + call_of[i]] = (kiln_span){binding->calls[call_of[i]].workspace_bytes, i, i};
  }
  const kiln_order *order =
      setup && program->branches[KILN_MAX(shape, 0)] ? kiln_order_create(scratch, schedule, work, runs, sizes) : NULL;
  if (order) binding->parents = find_parents(arena, order, runs, call_of);
  for (int i = 0; order && i < work->steps.count; i++) {
    if (!runs[i]) continue;
    KILN_EACH(access, work->steps.at[i].group->accesses) {
      const kiln_buffer *buffer = &schedule->buffers.at[access->buffer];
      if (buffer->kind == KILN_BUFFER_TEMPORARY) kiln_span_add_user(scratch, &spans[buffer->place], order, i);
    }
    kiln_span_add_user(scratch, &spans[buffer_count + call_of[i]], order, i);
  }
  binding->scratch_bytes = kiln_pack_spans(scratch, spans, buffer_count + binding->call_count, order);

  for (int i = 0; i < buffer_count; i++) binding->offsets[i] = spans[i].offset;
  for (int i = 0; work->host && i < work->host->input_count; i++)
    binding->operands[i] = address_of(&schedule->buffers.at[work->operands[i]], binding, setup);
  for (int i = 0; i < binding->call_count; i++) {
    address_call(schedule, binding, setup, &binding->calls[i]);
    binding->calls[i].workspace = (kiln_address){slot, (int64_t)spans[buffer_count + i].offset};
  }
  kiln_arena_destroy(scratch);
  return binding;
}
