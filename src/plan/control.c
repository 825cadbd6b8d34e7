/* The steps that run on the host: reading sizes back, choosing a branch, and looping. */
#include "plan/execution.h"

static void copy(const kiln_execution *execution, void *to, kiln_memory to_memory, const void *from, size_t bytes) {
  kiln_runner *runner = execution->runner;
  if (bytes)
    runner->device->backend->copy(runner->device, runner->queue, to, to_memory, from, KILN_MEMORY_DEVICE, bytes);
}

static void read_back(const kiln_execution *execution, void *to, const void *from, size_t bytes) {
  copy(execution, to, KILN_MEMORY_HOST, from, bytes);
  kiln_runner_wait(execution->runner);
}

static void *operand_address(const kiln_frame *frame, int index) {
  return kiln_address_in(frame->last->operands[index], frame->slots);
}

static void *output_address(const kiln_frame *body, int index) {
  return *kiln_frame_slot(body, kiln_output_buffer(body->schedule, index));
}

/* Gives the axes of `declared` that the node sets the lengths of those of `actual`, from axis `skipped` on. */
static void set_axes(kiln_execution *execution, const kiln_control *control, const kiln_value *declared, int skipped,
                     const kiln_value *actual, const int64_t *sizes) {
  for (int axis = skipped; axis < kiln_rank(declared); axis++) {
    int symbol = kiln_size_symbol(kiln_dim(declared, axis));
    if (symbol >= control->first_symbol)
      execution->symbols[symbol] = kiln_size_value(kiln_dim(actual, axis - skipped), sizes);
  }
}

static void run_read(kiln_execution *execution, const kiln_frame *frame, const kiln_stage *stage) {
  int64_t count = kiln_shape_count(&stage->host->inputs[0]->shape).constant;
  int first = stage->host->as.first_symbol;
  read_back(execution, execution->symbols + first, operand_address(frame, 0), (size_t)count * sizeof(int64_t));
  /* Sizes were simplified by these bounds, and kernels trust them. */
  for (int n = first; n < first + count; n++) {
    const kiln_symbol *symbol = kiln_symbol_at(execution->program->graph->sizes, n);
    execution->symbols[n] = KILN_MIN(KILN_MAX(execution->symbols[n], symbol->least), symbol->most);
  }
}

static void run_if(kiln_execution *execution, kiln_frame *frame, const kiln_stage *stage, kiln_frame *const *bodies) {
  const kiln_control *control = stage->host->as.control;
  int branch = !kiln_size_value(control->count, frame->last->sizes),
      skipped = branch ? control->bodies[0]->inputs.count : 0;
  kiln_frame *body = bodies[branch];
  const kiln_graph *graph = control->bodies[branch];
  for (int i = 0; i < graph->inputs.count; i++) *kiln_frame_slot(body, i) = operand_address(frame, skipped + i);
  kiln_frame_run(execution, body);
  for (int i = 0; i < graph->outputs.count; i++) {
    set_axes(execution, control, control->results.at[i], 0, graph->outputs.at[i], body->last->sizes);
    *kiln_frame_slot(frame, stage->results[i]) = output_address(body, i);
  }
}

/* ---- Loops */

static size_t bytes_of(const kiln_value *value, const int64_t *sizes) {
  size_t bytes = kiln_dtype_bytes(value->dtype);
  for (int i = 0; i < kiln_rank(value); i++) bytes *= (size_t)kiln_size_value(kiln_dim(value, i), sizes);
  return bytes;
}

/* The body's output becomes its input, and the memory of the input before that takes the next output. */
static void carry(kiln_frame *frame, const kiln_stage *stage, kiln_frame *body, int index) {
  kiln_block *written = &body->blocks[kiln_output_buffer(body->schedule, index)],
             *held = &frame->blocks[stage->results[index]];
  kiln_block spare = *held;
  *held = *written;
  *written = spare;
  *kiln_frame_slot(body, index) = held->address;
}

static void stack(kiln_execution *execution, kiln_frame *frame, const kiln_stage *stage, const kiln_frame *body,
                  int index, int64_t trip) {
  const kiln_control *control = stage->host->as.control;
  const kiln_value *result = control->results.at[index], *item = control->bodies[0]->outputs.at[index];
  for (int axis = 1; trip && axis < kiln_rank(result); axis++) {
    int symbol = kiln_size_symbol(kiln_dim(result, axis));
    int64_t length = kiln_size_value(kiln_dim(item, axis - 1), body->last->sizes);
    if (symbol >= control->first_symbol && execution->symbols[symbol] != length)
      kiln_raise(KILN_INVALID_ARGUMENT,
                 "node '%s' stacks outputs whose axis %d is %" PRId64 " long in one trip and %" PRId64
                 " in another; pad them to one shape",
                 stage->host->origins->node->label, axis - 1, execution->symbols[symbol], length);
  }
  set_axes(execution, control, result, 1, item, body->last->sizes);

  kiln_block *block = &frame->blocks[stage->results[index]];
  size_t bytes = bytes_of(item, body->last->sizes), filled = bytes * (size_t)trip;
  if (filled + bytes > block->capacity) {
    kiln_block larger = {0};
    kiln_block_reserve(execution->runner, execution->arena, &larger, 2 * (filled + bytes), KILN_MEMORY_DEVICE);
    copy(execution, larger.address, KILN_MEMORY_DEVICE, block->address, filled);
    kiln_runner_wait(execution->runner);
    kiln_arena_destroy(block->arena);
    *block = larger;
  }
  if (bytes) copy(execution, (char *)block->address + filled, KILN_MEMORY_DEVICE, output_address(body, index), bytes);
}

static bool should_go_on(const kiln_execution *execution, const kiln_control *control, const kiln_frame *body) {
  unsigned char flag = 1;
  if (control->conditional) read_back(execution, &flag, *kiln_frame_slot(body, 0), sizeof flag);
  return flag;
}

static void run_loop(kiln_execution *execution, kiln_frame *frame, const kiln_stage *stage, kiln_frame *body) {
  const kiln_control *control = stage->host->as.control;
  const kiln_graph *graph = control->bodies[0];
  const int64_t *sizes = frame->last->sizes;
  for (int i = 0; i < graph->inputs.count; i++) *kiln_frame_slot(body, i) = operand_address(frame, i);
  for (int i = 0; i < control->carried; i++)
    set_axes(execution, control, graph->inputs.at[i], 0, stage->host->inputs[i], sizes);
  for (int i = control->carried; i < graph->outputs.count; i++)
    for (int axis = 0; axis < kiln_rank(control->results.at[i]); axis++) {
      int symbol = kiln_size_symbol(kiln_dim(control->results.at[i], axis));
      if (symbol >= control->first_symbol) execution->symbols[symbol] = 0;
    }

  int64_t trip = 0;
  for (; trip < kiln_size_value(control->count, sizes) && should_go_on(execution, control, body); trip++) {
    kiln_frame_run(execution, body);
    for (int i = control->carried; i < graph->outputs.count; i++) stack(execution, frame, stage, body, i, trip);
    for (int i = 0; i < control->carried; i++) {
      set_axes(execution, control, graph->inputs.at[i], 0, graph->outputs.at[i], body->last->sizes);
      carry(frame, stage, body, i);
    }
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    bool carried = i < control->carried;
    *kiln_frame_slot(frame, stage->results[i]) =
        carried ? *kiln_frame_slot(body, i) : frame->blocks[stage->results[i]].address;
    if (!carried && control->conditional)
      execution->symbols[kiln_size_symbol(kiln_dim(control->results.at[i], 0))] = trip;
  }
}

void kiln_run_host_step(kiln_execution *execution, kiln_frame *frame, int number) {
  const kiln_stage *stage = &frame->schedule->stages.at[number];
  kiln_frame *const *bodies = frame->bodies + 2 * (ptrdiff_t)number;
  if (stage->host->primitive == KILN_READ) run_read(execution, frame, stage);
  else if (stage->host->primitive == KILN_IF) run_if(execution, frame, stage, bodies);
  else run_loop(execution, frame, stage, bodies[0]);
}
