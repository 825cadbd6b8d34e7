/* The public functions of a context. */
#include "engine/context.h"

#include <string.h>

#include "cuda/nvtx.h"
#include "formats/format.h"

typedef struct {
  kiln_context *context;
  void (*work)(kiln_context *context, void *user);
  void *user;
} call;

static void dispatch(kiln_arena *scratch, void *user) {
  (void)scratch;
  const call *c = user;
  if (!c->context->messages) c->context->messages = kiln_arena_create(c->context->arena);
  c->work(c->context, c->user);
}

kiln_status kiln_context_call(kiln_context *context, void (*work)(kiln_context *context, void *user), void *user) {
  kiln_status status = kiln_on_device(context->engine->device, NULL, dispatch, &(call){context, work, user});
  if (status) {
    kiln_arena_destroy(context->messages);
    context->messages = NULL;
  }
  return status;
}

static void check_requirements(void *user, kiln_arena *scratch, const kiln_graph *graph, const int64_t *symbols,
                               const int64_t *sizes, int late_limit) {
  kiln_requirements_check(scratch, ((const kiln_engine *)user)->model, graph, symbols, sizes, late_limit);
}

typedef struct {
  kiln_engine *engine;
  kiln_context *context;
} creation;

static void create(kiln_arena *arena, void *user) {
  creation *c = user;
  kiln_engine *engine = c->engine;
  kiln_engine_check_runnable(arena, engine);
  int inputs = kiln_engine_input_count(engine), outputs = kiln_engine_output_count(engine);
  kiln_context *context = KILN_NEW(arena, kiln_context, 1);
  *context =
      (kiln_context){.arena = arena,
                     .messages = kiln_arena_create(arena),
                     .engine = engine,
                     .runner = {arena, engine->device, engine->device->backend->queue_create(arena, engine->device),
                                .check = check_requirements, .check_user = engine},
                     .profile = -1,
                     .input_count = inputs,
                     .output_count = outputs,
                     .inputs = KILN_NEW(arena, kiln_tensor, inputs),
                     .host_inputs = KILN_NEW(arena, kiln_tensor, inputs),
                     .input_state = KILN_NEW(arena, kiln_context_input, inputs),
                     .outputs = KILN_NEW(arena, kiln_context_result, outputs),
                     .stale = true,
                     .seen_shapes.arena = arena};
  c->context = context;
}

kiln_status kiln_context_create(const kiln_engine *engine, kiln_context **out_context) {
  if (!engine || !out_context) return kiln_null_argument(__func__);
  *out_context = NULL;
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_out_of_memory();
  creation c = {(kiln_engine *)engine};
  kiln_status status = kiln_on_device(engine->device, arena, create, &c);
  if (status) kiln_destroy_on_device(engine->device, arena);
  else *out_context = c.context;
  return status;
}

void kiln_context_destroy(kiln_context *context) {
  if (!context) return;
  /* Leaving the context's own stream waits for it. The caller's stream may be gone by now. */
  kiln_status_destroy(kiln_context_set_stream(context, NULL));
  kiln_destroy_on_device(context->engine->device, context->arena);
}

static void set_stream(kiln_context *context, void *stream) {
  const kiln_backend *backend = context->engine->device->backend;
  if (backend->queue_set_stream) backend->queue_set_stream(context->runner.queue, stream);
}

kiln_status kiln_context_set_stream(kiln_context *context, void *stream) {
  return context ? kiln_context_call(context, set_stream, stream) : kiln_null_argument(__func__);
}

kiln_status kiln_context_set_profile(kiln_context *context, int profile) {
  if (!context) return kiln_null_argument(__func__);
  kiln_status status =
      profile == -1 ? KILN_OK : kiln_check_index("profile", profile, kiln_engine_profile_count(context->engine));
  if (status) return status;
  context->stale |= profile != context->profile;
  context->profile = profile;
  return KILN_OK;
}

/* ---- Inputs and outputs */

typedef struct {
  int index;
  const kiln_tensor *tensor;
} input_setting;

static void check_input(kiln_context *context, const kiln_port *port, const kiln_tensor *tensor) {
  if (tensor->dtype != port->dtype)
    kiln_raise(KILN_INVALID_ARGUMENT, "input '%s' has type %s, but was given %s; convert it", port->name,
               kiln_dtype_name(port->dtype),
               kiln_dtype_name(tensor->dtype) ? kiln_dtype_name(tensor->dtype) : "an unknown type");
  if (tensor->rank < 0 || tensor->rank > KILN_MAX_RANK || (tensor->rank && !tensor->shape))
    kiln_raise(KILN_INVALID_ARGUMENT, "input '%s' was given rank %d; give a shape of 0 to %d axes", port->name,
               tensor->rank, KILN_MAX_RANK);
  if (tensor->memory != KILN_MEMORY_HOST && tensor->memory != KILN_MEMORY_DEVICE)
    kiln_raise(KILN_INVALID_ARGUMENT, "input '%s' was given memory kind %d; use host or device memory", port->name,
               tensor->memory);
  bool fits = port->rank < 0 || port->rank == tensor->rank;
  double bytes = (double)kiln_dtype_bytes(tensor->dtype);
  for (int i = 0; fits && i < tensor->rank; i++) {
    if (tensor->shape[i] < 0)
      kiln_raise(KILN_INVALID_ARGUMENT, "axis %d of input '%s' was given length %" PRId64 "; use 0 or more", i,
                 port->name, tensor->shape[i]);
    fits = port->rank < 0 || port->dims[i] < 0 || port->dims[i] == tensor->shape[i];
    bytes *= (double)tensor->shape[i];
  }
  if (!fits)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "input '%s' has shape %s, but was given %s; give it that shape, or export the model with dynamic axes",
               port->name, kiln_dims_string(context->messages, port->rank, port->dims),
               kiln_dims_string(context->messages, tensor->rank, tensor->shape));
  if (bytes > 0x1p60)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "input '%s' was given shape %s, which is too large for any memory; check the shape", port->name,
               kiln_dims_string(context->messages, tensor->rank, tensor->shape));
}

static void set_input(kiln_context *context, void *user) {
  const input_setting *setting = user;
  const kiln_tensor *tensor = setting->tensor;
  check_input(context, &context->engine->model->graph.inputs.at[setting->index], tensor);
  kiln_context_input *state = &context->input_state[setting->index];
  kiln_tensor *input = &context->inputs[setting->index];
  context->stale |= !state->given || input->rank != tensor->rank;
  for (int i = 0; i < tensor->rank; i++) {
    context->stale |= state->shape[i] != tensor->shape[i];
    state->shape[i] = tensor->shape[i];
  }
  *input = *tensor;
  input->shape = state->shape;
  state->given = true;
}

kiln_status kiln_context_set_input(kiln_context *context, int index, const kiln_tensor *tensor) {
  if (!context || !tensor) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("input", index, context->input_count);
  return status ? status : kiln_context_call(context, set_input, &(input_setting){index, tensor});
}

kiln_status kiln_context_set_output(kiln_context *context, int index, void *data, size_t capacity_bytes,
                                    kiln_memory memory) {
  if (!context) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("output", index, context->output_count);
  if (!status) status = kiln_check_index("memory kind", (int)memory, KILN_MEMORY_DEVICE + 1);
  if (status) return status;
  kiln_context_result *output = &context->outputs[index];
  output->destination = data;
  output->capacity = data ? capacity_bytes : 0;
  output->memory = memory;
  return KILN_OK;
}

kiln_status kiln_context_output(const kiln_context *context, int index, kiln_tensor *out_tensor) {
  if (!context || !out_tensor) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("output", index, context->output_count);
  if (status) return status;
  if (!context->execution)
    return kiln_fail(KILN_INVALID_ARGUMENT,
                     "output '%s' has no shape yet; set the inputs, then bind or run the context",
                     kiln_engine_output_name(context->engine, index));
  *out_tensor = context->outputs[index].result;
  return KILN_OK;
}

size_t kiln_context_scratch_bytes(const kiln_context *context) {
  return context && context->execution ? context->scratch_bytes : 0;
}

static void release_own_scratch(kiln_context *context, void *user) {
  (void)user;
  kiln_runner *runner = &context->runner;
  if (!runner->scratch.address || runner->captured) return;
  kiln_arena_destroy(runner->scratch.arena);
  runner->scratch = (kiln_block){0};
}

kiln_status kiln_context_set_scratch(kiln_context *context, void *address, size_t bytes) {
  if (!context) return kiln_null_argument(__func__);
  if ((uintptr_t)address % 256)
    return kiln_fail(KILN_INVALID_ARGUMENT, "the scratch memory at %p is not aligned to 256 bytes; align it", address);
  context->runner.lent_scratch = (kiln_block){NULL, address, address ? bytes : 0};
  return address ? kiln_context_call(context, release_own_scratch, NULL) : KILN_OK;
}

/* ---- Running */

enum { PREPARE = 1, LAUNCH = 2, FINISH = 4 };

static void perform(kiln_context *context, void *user) {
  int phases = *(const int *)user;
  if (phases & PREPARE) kiln_context_prepare(context);
  if (phases & LAUNCH) kiln_context_launch(context);
  if (phases & FINISH) kiln_context_finish(context);
}

static kiln_status perform_as(const char *function, kiln_context *context, int phases) {
  if (!context) return kiln_null_argument(function);
  kiln_nvtx_push(function);
  kiln_status status = kiln_context_call(context, perform, &phases);
  kiln_nvtx_pop();
  return status;
}

kiln_status kiln_context_bind(kiln_context *context) { return perform_as(__func__, context, PREPARE); }

kiln_status kiln_context_enqueue(kiln_context *context) { return perform_as(__func__, context, PREPARE | LAUNCH); }

kiln_status kiln_context_wait(kiln_context *context) { return perform_as(__func__, context, FINISH); }

kiln_status kiln_context_run(kiln_context *context) { return perform_as(__func__, context, PREPARE | LAUNCH | FINISH); }

kiln_status kiln_context_export_shapes(const kiln_context *context, kiln_options *options) {
  if (!context || !options) return kiln_null_argument(__func__);
  int number = 0, count_before = options->recipe.examples.count;
  KILN_EACH(setting, options->recipe.examples) number = KILN_MAX(number, setting->set + 1);
  KILN_EACH(example, context->examples) {
    for (int i = 0; i < context->input_count; i++) {
      const kiln_tensor *input = &(*example)[i];
      const char *name = kiln_engine_input_name(context->engine, i);
      const kiln_port_format *format = kiln_format_of(&context->engine->options->recipe, KILN_SIDE_INPUT, name);
      bool is_packed = format && format->layout != KILN_IO_LINEAR;
      int64_t shape[KILN_MAX_RANK];
      if (is_packed) kiln_unpacked_shape(format, input->shape, shape);
      kiln_status status = kiln_options_set_example(options, number, name, is_packed ? format->model.rank : input->rank,
                                                    is_packed ? shape : input->shape);
      if (!status) continue;
      options->recipe.examples.count = count_before;
      return status;
    }
    number++;
  }
  return KILN_OK;
}
