/* Finds or makes the binding of each stage, gives it memory, and replays it. */
#include "plan/execution.h"

#include <string.h>

#include "plan/memory.h"

/* For each stage. A binding holds a few hundred bytes for each kernel, and on a GPU a CUDA graph. */
enum { MOST_BINDINGS = 64 };

void kiln_runner_wait(kiln_runner *runner) {
  const kiln_backend *backend = runner->device->backend;
  if (backend->queue_wait) backend->queue_wait(runner->queue);
}

static void forbid_while_capturing(const kiln_runner *runner) {
  if (runner->capturing)
    kiln_raise(KILN_INVALID_ARGUMENT, "the stream is capturing, and this run would have to allocate memory; set the "
                                      "inputs and outputs and bind the context before capturing");
}

void *kiln_block_reserve(kiln_runner *runner, kiln_arena *owner, kiln_block *block, size_t bytes, kiln_memory memory) {
  if (block->address && bytes <= block->capacity) return block->address;
  forbid_while_capturing(runner);
  /* A tensor that has grown once, such as a cache of keys, will probably go on growing. */
  if (block->address && bytes < (size_t)runner->device->memory_bytes / 16) bytes += bytes / 4;
  if (block->address && !runner->captured) kiln_runner_wait(runner);
  if (!runner->captured) kiln_arena_destroy(block->arena);
  *block = (kiln_block){0};
  block->arena = kiln_arena_create(owner);
  block->address = kiln_device_memory(block->arena, runner->device, bytes, memory);
  block->capacity = bytes;
  return block->address;
}

static kiln_frame *frame_create(kiln_arena *arena, const kiln_schedule *schedule) {
  kiln_frame *frame = KILN_NEW(arena, kiln_frame, 1);
  int stage_count = schedule->stages.count;
  *frame = (kiln_frame){schedule,
                        KILN_NEW(arena, void *, schedule->slot_count),
                        KILN_NEW(arena, kiln_block, schedule->buffers.count),
                        KILN_NEW(arena, kiln_block, schedule->graph->outputs.count),
                        KILN_NEW(arena, kiln_binding *, stage_count),
                        KILN_NEW(arena, kiln_frame *, 2 * stage_count)};
  for (int i = 0; i < 2 * stage_count; i++)
    if (schedule->stages.at[i / 2].bodies[i % 2])
      frame->bodies[i] = frame_create(arena, schedule->stages.at[i / 2].bodies[i % 2]);
  return frame;
}

kiln_execution *kiln_execution_create(kiln_arena *arena, kiln_runner *runner, const kiln_program *program) {
  const kiln_size_pool *pool = program->graph->sizes;
  kiln_execution *execution = KILN_NEW(arena, kiln_execution, 1);
  *execution = (kiln_execution){arena,
                                runner,
                                program,
                                KILN_NEW(arena, int64_t, kiln_symbol_count(pool)),
                                KILN_NEW(arena, int64_t, kiln_size_table_length(pool)),
                                .frame = frame_create(arena, program->schedule)};
  return execution;
}

void kiln_execution_check_fault(const kiln_execution *execution, kiln_arena *scratch) {
  int32_t number = *execution->runner->queue->fault;
  if (!number) return;
  *execution->runner->queue->fault = 0;
  const kiln_group *group =
      number <= execution->program->steps.count ? execution->program->steps.at[number - 1]->group : NULL;
  kiln_text nodes = {.arena = scratch};
  for (int i = 0; group && i < group->sources.count; i++) {
    const kiln_node *node = group->sources.at[i];
    if (!strstr(node->op_type, "Gather") && !strstr(node->op_type, "Scatter") && group->sources.count > 1) continue;
    kiln_print(&nodes, "%snode '%s' (%s)", nodes.length ? " or " : "", node->label, node->op_type);
  }
  if (!nodes.length)
    kiln_print(&nodes, "%s",
               group ? kiln_step_label(scratch, execution->program->steps.at[number - 1]) : "an earlier run");
  kiln_raise(KILN_INVALID_ARGUMENT,
             "%s met an index out of range; check the inputs that give indices, such as token ids",
             kiln_text_string(&nodes));
}

/* ---- Bindings */

static size_t symbol_bytes(const kiln_execution *execution) {
  return (size_t)kiln_symbol_count(execution->program->graph->sizes) * sizeof(int64_t);
}

static kiln_binding *find_binding(const kiln_execution *execution, kiln_binding **list) {
  for (kiln_binding **link = list; *link; link = &(*link)->next) {
    kiln_binding *binding = *link;
    if (memcmp(binding->symbols, execution->symbols, symbol_bytes(execution)) != 0) continue;
    *link = binding->next;
    binding->next = *list;
    return *list = binding;
  }
  return NULL;
}

static void evict_oldest(kiln_runner *runner, kiln_binding **list) {
  kiln_binding **oldest = NULL;
  int count = 0;
  for (kiln_binding **link = list; *link; link = &(*link)->next) {
    if ((*link)->captured) continue;
    oldest = link;
    count++;
  }
  if (count < MOST_BINDINGS) return;
  kiln_runner_wait(runner);
  kiln_binding *binding = *oldest;
  *oldest = binding->next;
  kiln_arena_destroy(binding->arena);
}

static void compute_per_shape(const kiln_execution *execution, kiln_frame *frame, kiln_binding *setup) {
  kiln_runner *runner = execution->runner;
  if (!setup->call_count) return;
  setup->per_shape_memory = kiln_device_memory(setup->arena, runner->device, setup->scratch_bytes, KILN_MEMORY_DEVICE);
  frame->slots[KILN_SLOT_PER_SHAPE] = setup->per_shape_memory;
  runner->device->backend->replay(runner->queue, setup->recording, frame->slots);
  kiln_runner_wait(runner);
  kiln_execution_check_fault(execution, setup->arena);
}

static kiln_binding *make_binding(kiln_arena *arena, kiln_execution *execution, kiln_frame *frame, int stage) {
  kiln_runner *runner = execution->runner;
  const kiln_schedule *schedule = frame->schedule;
  const int64_t *symbols = kiln_duplicate(arena, execution->symbols, symbol_bytes(execution));
  const int64_t *sizes = kiln_evaluate_sizes(arena, schedule->graph->sizes, symbols);
  runner->check(runner->check_user, arena, schedule->graph, symbols, sizes,
                schedule->stages.at[KILN_MAX(stage, 0)].late_limit);
  kiln_binding *binding = kiln_binding_create(arena, execution->program, schedule, stage, symbols, sizes,
                                              stage < 0 ? NULL : execution->setups);
  if (binding->call_count)
    binding->recording =
        runner->device->backend->record(arena, runner->queue, binding->calls, binding->call_count, binding->parents);
  if (stage < 0) compute_per_shape(execution, frame, binding);
  return binding;
}

static kiln_binding *obtain_binding(kiln_execution *execution, kiln_frame *frame, int stage) {
  kiln_binding **list = stage < 0 ? &execution->setups : &frame->bindings[stage];
  if (find_binding(execution, list)) return *list;
  forbid_while_capturing(execution->runner);
  evict_oldest(execution->runner, list);
  kiln_arena *arena = kiln_arena_create(execution->arena);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(arena);
    kiln_raise_status(kiln_caught());
  }
  kiln_binding *binding = make_binding(arena, execution, frame, stage);
  kiln_trap_end(&trap);
  binding->next = *list;
  return *list = binding;
}

/* ---- Stages */

static void *scratch_for(kiln_execution *execution, const kiln_frame *frame, int stage, size_t bytes) {
  kiln_runner *runner = execution->runner;
  const kiln_block *lent = &runner->lent_scratch;
  if (!bytes || (lent->address && bytes <= lent->capacity)) return lent->address;
  /* The caller cannot know what the stages after a data-dependent size will need. */
  if (lent->address && frame == execution->frame && !stage)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "this shape needs %zu bytes of scratch memory, and %zu were lent; lend more, or lend none", bytes,
               lent->capacity);
  return kiln_block_reserve(runner, runner->arena, &runner->scratch, bytes, KILN_MEMORY_DEVICE);
}

static kiln_binding *prepare_stage(kiln_execution *execution, kiln_frame *frame, int stage) {
  const kiln_schedule *schedule = frame->schedule;
  kiln_binding *binding = obtain_binding(execution, frame, stage);
  frame->last = binding;
  KILN_EACH(number, schedule->stages.at[stage].buffers) {
    const kiln_buffer *buffer = &schedule->buffers.at[*number];
    if (!buffer->slot) continue;
    size_t bytes = binding->bytes[buffer->place];
    const kiln_block *lent =
        buffer->kind == KILN_BUFFER_OUTPUT ? &frame->lent_outputs[*number - kiln_output_buffer(schedule, 0)] : NULL;
    frame->slots[buffer->slot] = lent && lent->address && bytes <= lent->capacity
                                     ? lent->address
                                     : kiln_block_reserve(execution->runner, execution->arena, &frame->blocks[*number],
                                                          bytes, KILN_MEMORY_DEVICE);
  }
  return binding;
}

void kiln_frame_run(kiln_execution *execution, kiln_frame *frame) {
  kiln_runner *runner = execution->runner;
  for (int stage = 0; stage < frame->schedule->stages.count; stage++) {
    kiln_binding *binding = prepare_stage(execution, frame, stage);
    frame->slots[KILN_SLOT_SCRATCH] = scratch_for(execution, frame, stage, binding->scratch_bytes);
    if (binding->recording) runner->device->backend->replay(runner->queue, binding->recording, frame->slots);
    if (frame->schedule->stages.at[stage].host) kiln_run_host_step(execution, frame, stage);
  }
}

static void reset_late_symbols(kiln_execution *execution) {
  const kiln_size_pool *pool = execution->program->graph->sizes;
  for (int n = 0; n < kiln_symbol_count(pool); n++) {
    const kiln_symbol *symbol = kiln_symbol_at(pool, n);
    if (symbol->kind == KILN_SYMBOL_LATE) execution->symbols[n] = symbol->least;
  }
}

const kiln_binding *kiln_execution_bind(kiln_execution *execution) {
  reset_late_symbols(execution);
  kiln_frame *frame = execution->frame;
  frame->slots[KILN_SLOT_PER_SHAPE] = obtain_binding(execution, frame, -1)->per_shape_memory;
  const kiln_binding *binding = prepare_stage(execution, frame, 0);
  kiln_runner *runner = execution->runner;
  void *lent = runner->lent_scratch.address;
  frame->slots[KILN_SLOT_SCRATCH] = lent ? lent : scratch_for(execution, frame, 0, binding->scratch_bytes);
  if (binding->recording && runner->device->backend->prime)
    runner->device->backend->prime(runner->queue, binding->recording, frame->slots);
  return binding;
}

void kiln_execution_run(kiln_execution *execution) {
  reset_late_symbols(execution);
  kiln_frame_run(execution, execution->frame);
  if (execution->runner->capturing) execution->runner->captured = execution->setups->captured = true;
}
