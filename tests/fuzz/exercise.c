/* A valid model may ask for any amount of work, and may loop for ever. So the linker puts a meter between the library
 * and its kernels, and a build or a run that gets long is cancelled. A timeout then means a fault. */
#include <stdlib.h>

#include "engine/engine.h"
#include "fuzz.h"
#include "graph/reference.h"
#include "plan/execution.h"
#include "plan/usage.h"

enum { MOST_BUILD_BYTES = 8 << 20, MOST_INPUT_ELEMENTS = 1 << 13, MOST_STEPS_OF_WORK = 1 << 17, MOST_TRIPS = 12 };
enum { MOST_STEPS_OF_A_CONSTANT = 1 << 20 };

static struct {
  bool on;
  double work;
  int trips;
} meter;

static double count_of(const kiln_shape *shape, const int64_t *sizes) {
  double count = 1;
  for (int axis = 0; axis < shape->rank; axis++) count *= (double)kiln_size_value(shape->dims[axis], sizes);
  return count;
}

static double work_of(const kiln_group *group, const int64_t *sizes) {
  double work = count_of(kiln_group_domain(group), sizes);
  bool slides = group->anchor && (group->anchor->primitive == KILN_POOL || group->anchor->primitive == KILN_CONV);
  for (int axis = 0; slides && axis < kiln_rank(group->anchor) - 2; axis++) work *= (double)group->window.taps[axis];
  KILN_EACH(access, group->accesses) work += count_of(&access->shape, sizes);
  return work + count_of(&group->prologue.domain, sizes) + kiln_group_work(group, sizes).flops / 8;
}

__typeof__(kiln_binding_create) __real_kiln_binding_create, __wrap_kiln_binding_create;
__typeof__(kiln_frame_run) __real_kiln_frame_run, __wrap_kiln_frame_run;
__typeof__(kiln_reference_run) __real_kiln_reference_run, __wrap_kiln_reference_run;

kiln_binding *__wrap_kiln_binding_create(kiln_arena *arena, const kiln_program *program, const kiln_schedule *schedule,
                                         int stage, const int64_t *symbols, const int64_t *sizes,
                                         const kiln_binding *setup) {
  kiln_binding *binding = __real_kiln_binding_create(arena, program, schedule, stage, symbols, sizes, setup);
  for (int i = 0; meter.on && i < binding->call_count; i++) {
    meter.work += work_of(binding->calls[i].kernel->group, sizes);
    if (meter.work > MOST_STEPS_OF_WORK) kiln_raise(KILN_CANCELLED, "the run is too much work");
  }
  return binding;
}

void __wrap_kiln_frame_run(kiln_execution *execution, kiln_frame *frame) {
  if (++meter.trips > MOST_TRIPS) kiln_raise(KILN_CANCELLED, "the run takes too many trips");
  __real_kiln_frame_run(execution, frame);
}

/* Constants are computed at build. */
bool __wrap_kiln_reference_run(const kiln_value *value, const kiln_array *inputs, const kiln_array *out,
                               const int64_t *sizes, void *workspace) {
  if (!sizes && kiln_reference_steps(value, inputs, out) > MOST_STEPS_OF_A_CONSTANT)
    kiln_raise(KILN_CANCELLED, "the constant is too much work");
  return __real_kiln_reference_run(value, inputs, out, sizes, workspace);
}

void be_frugal(kiln_options *options) {
  require(kiln_options_set(options, KILN_OPTION_DEVICE, 0));
  require(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CPU));
  require(kiln_options_set(options, KILN_OPTION_THREADS, 1));
  require(kiln_options_set(options, KILN_OPTION_MEMORY_LIMIT_BYTES, MOST_BUILD_BYTES));
}

kiln_options *frugal_options(void) {
  kiln_options *options;
  require(kiln_options_create(&options));
  be_frugal(options);
  return options;
}

/* The engine's default shape, with `dynamic_length` for each dynamic axis unless that is negative. The values serve as
 * sizes and as indices. Returns false if the tensor would be large. */
static bool make_input(kiln_arena *arena, const kiln_engine *engine, int index, int dynamic_length, kiln_tensor *out) {
  kiln_tensor declared;
  if (!succeeded(kiln_engine_input(engine, index, &declared)) ||
      !succeeded(kiln_engine_profile_input(engine, 0, index, KILN_BOUND_OPT, out)) || out->rank < 0)
    return false;
  if (out->data) return true;
  int64_t *shape = kiln_duplicate(arena, out->shape, (size_t)out->rank * sizeof *shape), count = 1;
  for (int axis = 0; axis < out->rank; axis++) {
    if (dynamic_length >= 0 && axis < declared.rank && declared.shape[axis] < 0) shape[axis] = dynamic_length;
    if (__builtin_mul_overflow(count, shape[axis], &count) || count < 0 || count > MOST_INPUT_ELEMENTS) return false;
  }
  int32_t *values = KILN_NEW(arena, int32_t, count);
  for (int i = 0; i < count; i++) values[i] = (i + index + 1) % 3;
  *out = (kiln_tensor){out->dtype, KILN_MEMORY_HOST, out->rank, shape};
  out->data = kiln_allocate(arena, (size_t)count, kiln_dtype_bytes(out->dtype));
  return succeeded(kiln_convert(out->data, out->dtype, values, KILN_INT32, (size_t)count));
}

/* This also has the sanitizer check that the output is all there. */
static void unpack(kiln_arena *arena, const kiln_engine *engine, int index, const kiln_tensor *output) {
  int64_t shape[KILN_MOST_AXES];
  kiln_tensor plain = {0};
  if (!succeeded(kiln_engine_unpack(engine, KILN_SIDE_OUTPUT, index, output, &plain, shape))) return;
  plain.data = kiln_allocate(arena, kiln_tensor_bytes(&plain), 1);
  require(kiln_engine_unpack(engine, KILN_SIDE_OUTPUT, index, output, &plain, shape));
}

static void run(kiln_arena *arena, const kiln_engine *engine, kiln_context *context, int dynamic_length) {
  for (int i = 0; i < kiln_engine_input_count(engine); i++) {
    kiln_tensor input;
    if (!make_input(arena, engine, i, dynamic_length, &input) || !succeeded(kiln_context_set_input(context, i, &input)))
      return;
  }
  meter = (__typeof__(meter)){.on = true};
  bool ran = succeeded(kiln_context_run(context));
  meter.on = false;
  for (int i = 0; ran && i < kiln_engine_output_count(engine); i++) {
    kiln_tensor output;
    require(kiln_context_output(context, i, &output));
    for (int axis = 0; axis < output.rank; axis++)
      if (output.shape[axis] < 0) found("axis %d of output %d has the length %" PRId64, axis, i, output.shape[axis]);
    unpack(arena, engine, i, &output);
  }
}

static bool has_dynamic_axis(const kiln_engine *engine) {
  kiln_tensor input;
  for (int i = 0; i < kiln_engine_input_count(engine) && succeeded(kiln_engine_input(engine, i, &input)); i++)
    for (int axis = 0; axis < input.rank; axis++)
      if (input.shape[axis] < 0) return true;
  return false;
}

void exercise(const kiln_engine *engine) {
  char *text;
  if (succeeded(kiln_engine_describe(engine, KILN_FORMAT_JSON, &text))) kiln_free(text);
  kiln_context *context;
  if (!succeeded(kiln_context_create(engine, &context))) return;
  kiln_arena *arena = kiln_arena_create(NULL);
  run(arena, engine, context, -1);
  if (has_dynamic_axis(engine)) {
    run(arena, engine, context, 3);
    run(arena, engine, context, 0);
  }
  kiln_context_destroy(context);
  kiln_arena_destroy(arena);
}
