/* A run, from the caller's tensors to a program and back. */
#include <string.h>

#include "engine/context.h"
#include "graph/emit.h"

enum { MOST_VISITS = 8, MOST_EXAMPLES = 1024, GPU_ALIGNMENT = 16 };

static bool is_gpu(const kiln_context *context) { return context->engine->device->backend->target == KILN_TARGET_CUDA; }

static void copy(const kiln_context *context, void *to, kiln_memory to_memory, const void *from,
                 kiln_memory from_memory, size_t bytes) {
  kiln_device *device = context->engine->device;
  if (bytes && to != from)
    device->backend->copy(device, context->runner.queue, to, to_memory, from, from_memory, bytes);
}

static void *reserve(kiln_context *context, kiln_block *block, size_t bytes, kiln_memory memory) {
  return kiln_block_reserve(&context->runner, context->arena, block, bytes, memory);
}

static bool is_usable_in_place(const kiln_context *context, const void *address, kiln_memory memory, kiln_dtype dtype) {
  if (!is_gpu(context)) return (uintptr_t)address % kiln_dtype_bytes(dtype) == 0;
  return memory == KILN_MEMORY_DEVICE && (uintptr_t)address % GPU_ALIGNMENT == 0;
}

static void require_data(const kiln_context *context, int index) {
  if (!context->inputs[index].data && kiln_tensor_bytes(&context->inputs[index]))
    kiln_raise(KILN_INVALID_ARGUMENT, "input '%s' has no data; set it again with an address",
               kiln_engine_input_name(context->engine, index));
}

/* ---- Choosing the variant */

/* Returns whether any input's values may decide shapes, so that binding must look at them for every run. */
static bool gather_inputs(kiln_context *context) {
  const kiln_engine *engine = context->engine;
  bool by_value = false;
  for (int i = 0; i < context->input_count; i++) {
    const char *name = kiln_engine_input_name(engine, i);
    if (!context->input_state[i].given)
      kiln_raise(KILN_INVALID_ARGUMENT, "input '%s' is not set; give every input", name);
    kiln_tensor *input = &context->host_inputs[i];
    *input = context->inputs[i];
    size_t bytes = kiln_tensor_bytes(input);
    /* With one input pinned, lowering goes further, and may find that it needs any other small one. */
    bool needed = engine->roles[i].gives_sizes || engine->roles[i].pins_value;
    bool possible = !engine->first && input->data &&
                    (input->rank <= 1 || bytes <= KILN_MAX_FOLDED * kiln_dtype_bytes(input->dtype));
    if (!needed && !possible) continue;
    by_value = true;
    require_data(context, i);
    if (!is_gpu(context) || input->memory == KILN_MEMORY_HOST) continue;
    if (context->runner.capturing)
      kiln_raise(KILN_INVALID_ARGUMENT,
                 "the values of input '%s' decide shapes, and the stream is capturing; give it in host memory", name);
    input->data = reserve(context, &context->input_state[i].fetched, bytes, KILN_MEMORY_HOST);
    input->memory = KILN_MEMORY_HOST;
    copy(context, input->data, KILN_MEMORY_HOST, context->inputs[i].data, KILN_MEMORY_DEVICE, bytes);
    kiln_runner_wait(&context->runner);
  }
  return by_value;
}

static void end_visit(void *resource) {
  const kiln_visit *visit = resource;
  if (visit->variant) kiln_variant_release(visit->engine, visit->variant);
}

static void evict_visits(kiln_context *context) {
  kiln_visit **link = &context->visits;
  for (int count = 1; *link && count < MOST_VISITS; count++) link = &(*link)->next;
  if (!*link || context->runner.captured) return;
  kiln_runner_wait(&context->runner);
  kiln_arena_destroy((*link)->execution->arena);
  *link = NULL;
}

static kiln_execution *execution_for(kiln_context *context, bool exact) {
  for (kiln_visit **link = &context->visits; *link; link = &(*link)->next) {
    kiln_visit *visit = *link;
    if (visit->variant->exact != exact ||
        !kiln_variant_matches(visit->variant, context->input_count, context->host_inputs))
      continue;
    *link = visit->next;
    visit->next = context->visits;
    return (context->visits = visit)->execution;
  }
  evict_visits(context);
  kiln_variant *variant = kiln_variant_acquire(context->engine, context->host_inputs, exact);
  if (!variant) return NULL;
  kiln_arena *arena = kiln_arena_create(context->arena);
  kiln_visit *visit =
      kiln_duplicate(arena, &(kiln_visit){context->engine, variant, .next = context->visits}, sizeof *visit);
  kiln_arena_defer(arena, end_visit, visit);
  visit->execution = kiln_execution_create(arena, &context->runner, variant->program);
  return (context->visits = visit)->execution;
}

static kiln_execution *choose_execution(kiln_context *context) {
  for (int exact = 0;; exact++) {
    kiln_execution *execution = execution_for(context, exact);
    if (!execution) continue;
    const kiln_graph *graph = execution->program->graph;
    kiln_symbols_from_inputs(graph->sizes, context->host_inputs, execution->symbols);
    kiln_size_evaluate(graph->sizes, execution->symbols, execution->sizes);
    if (exact || kiln_assumptions_hold(graph, execution->symbols, execution->sizes)) return execution;
  }
}

/* Profiles speak of the values of a shape input, and of the shape of any other. */
static int describe_for_profile(const kiln_context *context, int index, int64_t *out_numbers) {
  const kiln_engine *engine = context->engine;
  const kiln_tensor *input = &context->host_inputs[index];
  bool by_value = kiln_is_shape_input(&engine->model->graph.inputs.at[index], &engine->roles[index]);
  int count = by_value ? (int)KILN_MIN(kiln_tensor_bytes(input) / kiln_dtype_bytes(input->dtype),
                                       (size_t)KILN_MOST_SHAPE_VALUES)
                       : input->rank;
  for (int i = 0; i < count; i++) out_numbers[i] = by_value ? kiln_input_element(input, i) : input->shape[i];
  return count;
}

static void remember_shapes(kiln_context *context) {
  if (context->examples.count == MOST_EXAMPLES) return;
  int64_t numbers[KILN_MOST_SHAPE_VALUES];
  uint64_t key = 0;
  for (int i = 0; i < context->input_count; i++)
    key = kiln_hash(numbers, (size_t)describe_for_profile(context, i, numbers) * sizeof *numbers, key);
  void **slot = kiln_table_slot(&context->seen_shapes, &key, sizeof key);
  if (*slot) return;
  kiln_tensor *example = KILN_NEW(context->arena, kiln_tensor, context->input_count);
  for (int i = 0; i < context->input_count; i++) {
    example[i].rank = describe_for_profile(context, i, numbers);
    example[i].shape = kiln_duplicate(context->arena, numbers, (size_t)example[i].rank * sizeof *numbers);
  }
  KILN_PUSH(context->arena, context->examples, example);
  *slot = example;
}

/* ---- Phases */

/* Axes that depend on the data are -1 unless the run is `complete`. */
static void describe_outputs(kiln_context *context, bool complete) {
  const kiln_frame *frame = context->execution->frame;
  for (int i = 0; i < context->output_count; i++) {
    const kiln_value *value = frame->schedule->graph->outputs.at[i];
    kiln_context_result *output = &context->outputs[i];
    for (int axis = 0; axis < kiln_rank(value); axis++) {
      kiln_size dim = kiln_dim(value, axis);
      output->shape[axis] = complete || kiln_size_last_late(dim) < 0 ? kiln_size_value(dim, frame->last->sizes) : -1;
    }
    output->result = (kiln_tensor){value->dtype, output->memory, kiln_rank(value), output->shape};
  }
}

static void lend_outputs(kiln_context *context, const kiln_execution *execution) {
  for (int i = 0; i < context->output_count; i++) {
    const kiln_context_result *output = &context->outputs[i];
    bool usable = is_usable_in_place(context, output->destination, output->memory,
                                     execution->program->graph->outputs.at[i]->dtype);
    execution->frame->lent_outputs[i] = (kiln_block){NULL, usable ? output->destination : NULL, output->capacity};
  }
}

/* For DLA the model's axes were fixed before it was compiled, and no profile need say so. */
static void check_dla_shapes(const kiln_context *context) {
  for (int i = 0; i < context->input_count; i++) {
    const kiln_port *port = &context->engine->compiled->graph.inputs.at[i];
    const kiln_tensor *given = &context->inputs[i];
    if (given->rank != port->rank || memcmp(given->shape, port->dims, (size_t)port->rank * sizeof *port->dims) != 0)
      kiln_raise(KILN_INVALID_ARGUMENT,
                 "DLA runs one shape, so input '%s' is %s, but was given %s; build an engine for that, with --shapes",
                 port->name, kiln_dims_string(context->messages, port->rank, port->dims),
                 kiln_dims_string(context->messages, given->rank, given->shape));
  }
}

void kiln_context_prepare(kiln_context *context) {
  const kiln_engine *engine = context->engine;
  const kiln_backend *backend = engine->device->backend;
  kiln_execution *execution = context->execution;
  context->execution = NULL;
  context->runner.capturing = backend->queue_is_capturing && backend->queue_is_capturing(context->runner.queue);
  bool changed = gather_inputs(context) || context->stale || !execution;
  if (changed) {
    kiln_profiles_pick(context->messages, &engine->profiles, engine->model, context->host_inputs, context->profile);
    if (engine->dla) check_dla_shapes(context);
    execution = choose_execution(context);
  }
  lend_outputs(context, execution);
  context->scratch_bytes = kiln_execution_bind(execution)->scratch_bytes;
  if (changed) remember_shapes(context);
  context->execution = execution;
  context->stale = false;
  describe_outputs(context, false);
}

static void check_capturable(const kiln_context *context) {
  const kiln_schedule *schedule = context->execution->program->schedule;
  if (schedule->stages.count > 1)
    kiln_raise(KILN_UNSUPPORTED,
               "the stream is capturing, but the model has control flow or a size that depends on the data; "
               "run it outside the capture");
  for (int i = 0; i < context->input_count + context->output_count; i++) {
    int output = i - context->input_count;
    kiln_memory memory = output < 0 ? context->inputs[i].memory : context->outputs[output].memory;
    if (memory == KILN_MEMORY_HOST && schedule->buffers.at[i].stage >= 0)
      kiln_raise(
          KILN_INVALID_ARGUMENT, "the stream is capturing, but %s '%s' is in host memory; put it in device memory",
          output < 0 ? "input" : "output",
          output < 0 ? kiln_engine_input_name(context->engine, i) : kiln_engine_output_name(context->engine, output));
  }
}

static void check_capacity(const kiln_context *context, int index) {
  const kiln_context_result *output = &context->outputs[index];
  for (int axis = 0; axis < output->result.rank; axis++)
    if (output->shape[axis] < 0) return;
  size_t bytes = kiln_tensor_bytes(&output->result);
  if (output->destination && bytes > output->capacity)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "output '%s' has shape %s and needs %zu bytes, but its buffer holds %zu; give it a larger one",
               kiln_engine_output_name(context->engine, index),
               kiln_dims_string(context->messages, output->result.rank, output->shape), bytes, output->capacity);
}

static void send_input(kiln_context *context, int index) {
  const kiln_frame *frame = context->execution->frame;
  const kiln_tensor *input = &context->inputs[index];
  require_data(context, index);
  if (frame->schedule->buffers.at[index].stage < 0) return;
  void *address = input->data;
  if (!is_usable_in_place(context, address, input->memory, input->dtype)) {
    size_t bytes = kiln_tensor_bytes(input);
    address = reserve(context, &context->input_state[index].staged, bytes, KILN_MEMORY_DEVICE);
    copy(context, address, KILN_MEMORY_DEVICE, input->data, input->memory, bytes);
  }
  *kiln_frame_slot(frame, index) = address;
}

static void receive_output(kiln_context *context, int index) {
  const kiln_frame *frame = context->execution->frame;
  kiln_context_result *output = &context->outputs[index];
  void *computed = *kiln_frame_slot(frame, kiln_output_buffer(frame->schedule, index)), *to = output->destination;
  size_t bytes = kiln_tensor_bytes(&output->result);
  check_capacity(context, index);
  if (!to && is_gpu(context) && output->memory == KILN_MEMORY_HOST)
    to = reserve(context, &output->host, bytes, KILN_MEMORY_HOST);
  if (!to) to = computed;
  copy(context, to, output->memory, computed, KILN_MEMORY_DEVICE, bytes);
  output->result.data = to;
}

void kiln_context_send(kiln_context *context) {
  if (context->runner.capturing) check_capturable(context);
  for (int i = 0; i < context->output_count; i++) check_capacity(context, i);
  for (int i = 0; i < context->input_count; i++) send_input(context, i);
}

void kiln_context_receive(kiln_context *context) {
  describe_outputs(context, true);
  for (int i = 0; i < context->output_count; i++) receive_output(context, i);
}

void kiln_context_launch(kiln_context *context) {
  kiln_context_send(context);
  kiln_execution_run(context->execution);
  kiln_context_receive(context);
}

void kiln_context_finish(kiln_context *context) {
  kiln_runner_wait(&context->runner);
  if (context->visits) kiln_execution_check_fault(context->visits->execution, context->messages);
}
