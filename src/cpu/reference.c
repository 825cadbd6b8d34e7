/* Runs any group, slowly and on one thread: its anchor by the reference implementation, and its expressions by
 * kiln_op_apply. It shares no code with the fast tactics, which it judges. */
#include "cpu/cpu.h"

enum { RUN_LENGTH = 128 };

/* A value for each of up to RUN_LENGTH neighbouring positions along the last axis. */
typedef kiln_scalar run_values[RUN_LENGTH];

typedef struct {
  const int64_t *sizes;
  kiln_array *arrays; /* one for each access */
  kiln_value anchor;
  /* These follow the run_values in the workspace. */
  kiln_array prologue_result, anchor_result;
  size_t prologue_result_at, anchor_result_at, anchor_workspace_at;
} reference_call;

typedef struct {
  const kiln_cpu_launch *launch;
  const reference_call *call;
  const kiln_instruction *code;
  run_values *values; /* one for each instruction */
  int rank;
  int64_t position[KILN_MAX_RANK], length;
} interpreter;

static kiln_dtype held_as(kiln_dtype dtype) {
  return kiln_is_float(dtype) && dtype != KILN_FLOAT64 ? KILN_FLOAT32 : dtype;
}

/* In elements, for an array whose last axes are those of the domain. */
static int64_t run_offset(const interpreter *in, const kiln_array *array) {
  int64_t offset = 0;
  for (int axis = 0; axis < in->rank; axis++)
    offset += in->position[axis] * array->strides[array->rank - in->rank + axis];
  return offset;
}

static int64_t run_stride(const interpreter *in, const kiln_array *array) {
  return in->rank ? array->strides[array->rank - 1] : 0;
}

static void *element(const kiln_array *array, int64_t offset) {
  return (char *)array->data + offset * (int64_t)kiln_dtype_bytes(array->dtype);
}

static void load(const interpreter *in, const kiln_array *array, kiln_scalar *out) {
  kiln_scalars_load(out, element(array, run_offset(in, array)), array->dtype, run_stride(in, array), in->length);
}

static void store(const interpreter *in, const kiln_array *array, const kiln_scalar *values) {
  kiln_scalars_store(element(array, run_offset(in, array)), array->dtype, run_stride(in, array), values, in->length);
}

static void apply(const interpreter *in, const kiln_instruction *instruction, kiln_scalar *out) {
  const kiln_scalar *operands[3] = {0};
  for (int i = 0; i < instruction->operand_count; i++) operands[i] = in->values[instruction->operands[i]];
  kiln_op op = instruction->op;
  kiln_dtype to = instruction->dtype, from = in->code[instruction->operands[instruction->operand_count - 1]].dtype;
  kiln_op_apply(op, kiln_op_names_type(op) ? to : held_as(to), op == KILN_OP_BITCAST ? from : held_as(from), operands,
                out, in->length);
}

static void ramp(const interpreter *in, const kiln_layout *layout, kiln_scalar *out) {
  uint64_t first = (uint64_t)kiln_size_value(layout->offset, in->call->sizes), step = 0;
  for (int axis = 0; axis < in->rank; axis++) {
    step = (uint64_t)kiln_size_value(layout->strides[axis], in->call->sizes);
    first += step * (uint64_t)in->position[axis];
  }
  for (int64_t i = 0; i < in->length; i++) out[i].u = first + step * (uint64_t)i;
}

static void take(const interpreter *in, const kiln_instruction *instruction, kiln_scalar *out) {
  const kiln_array *data = &in->call->arrays[instruction->access];
  for (int64_t i = 0; i < in->length; i++) {
    int64_t offset = run_offset(in, data) + i * run_stride(in, data);
    bool empty = false;
    for (int axis = 0; axis < instruction->operand_count; axis++) {
      int64_t index = in->values[instruction->operands[axis]][i].i, length = data->dims[axis];
      if (instruction->checked && (index < 0 || index >= length)) kiln_cpu_fault(in->launch);
      offset += KILN_MAX(KILN_MIN(index, length - 1), 0) * data->strides[axis];
      empty |= length == 0;
    }
    if (empty) out[i].u = 0;
    else kiln_scalars_load(&out[i], element(data, offset), data->dtype, 0, 1);
  }
}

static void execute(const interpreter *in, const kiln_instruction *instruction, kiln_scalar *out) {
  const kiln_array *arrays = in->call->arrays;
  switch (instruction->action) {
  case KILN_DO_OP: apply(in, instruction, out); break;
  case KILN_DO_IMMEDIATE:
    for (int64_t i = 0; i < in->length; i++) out[i] = instruction->immediate;
    break;
  case KILN_DO_RAMP: ramp(in, instruction->ramp, out); break;
  case KILN_DO_LOAD: load(in, &arrays[instruction->access], out); break;
  case KILN_DO_TAKE: take(in, instruction, out); break;
  case KILN_DO_ANCHOR: load(in, &in->call->anchor_result, out); break;
  case KILN_DO_STORE: store(in, &arrays[instruction->access], in->values[instruction->operands[0]]); break;
  }
}

static kiln_array dense_floats(const kiln_shape *shape, const int64_t *sizes) {
  int64_t dims[KILN_MAX_RANK];
  for (int axis = 0; axis < shape->rank; axis++) dims[axis] = kiln_size_value(shape->dims[axis], sizes);
  return kiln_array_dense(KILN_FLOAT32, shape->rank, dims, NULL);
}

/* The values of the last instruction go to `result`, unless that is NULL. */
static void interpret(const kiln_cpu_launch *launch, const kiln_expression *expression, const kiln_array *result) {
  interpreter in = {launch, launch->call->state, expression->code.at, (run_values *)launch->workspace,
                    expression->domain.rank};
  kiln_array domain = dense_floats(&expression->domain, in.call->sizes);
  int64_t count = kiln_array_count(&domain);
  for (int64_t first = 0; first < count; first += in.length) {
    int64_t rest = first;
    for (int axis = in.rank - 1; axis >= 0; rest /= domain.dims[axis--]) in.position[axis] = rest % domain.dims[axis];
    in.length = in.rank ? KILN_MIN(domain.dims[in.rank - 1] - in.position[in.rank - 1], RUN_LENGTH) : 1;
    for (int i = 0; i < expression->code.count; i++) execute(&in, &in.code[i], in.values[i]);
    if (result) store(&in, result, in.values[expression->code.count - 1]);
  }
}

static const kiln_array *anchor_inputs(const kiln_group *group, const reference_call *call) {
  return group->prologue.code.count ? &call->prologue_result : call->arrays;
}

static const kiln_array *anchor_output(const kiln_group *group, const reference_call *call) {
  return group->plain ? &call->arrays[group->accesses.count - 1] : &call->anchor_result;
}

static void run(const kiln_cpu_launch *launch) {
  const kiln_group *group = launch->call->kernel->group;
  reference_call *call = launch->call->state;
  for (int i = 0; i < group->accesses.count; i++) call->arrays[i].data = launch->addresses[i];
  call->prologue_result.data = launch->workspace + call->prologue_result_at;
  call->anchor_result.data = launch->workspace + call->anchor_result_at;

  if (group->prologue.code.count) interpret(launch, &group->prologue, &call->prologue_result);
  if (group->anchor && !kiln_reference_run(&call->anchor, anchor_inputs(group, call), anchor_output(group, call),
                                           call->sizes, launch->workspace + call->anchor_workspace_at))
    kiln_cpu_fault(launch);
  if (!group->plain) interpret(launch, &group->epilogue, NULL);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  (void)problem;
  kiln_cpu_propose(shop, &kiln_cpu_reference, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)problem, (void)config;
  kiln_cpu_kernel *kernel = KILN_NEW(shop->arena, kiln_cpu_kernel, 1);
  kernel->run = run;
  return &kernel->base;
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  const kiln_group *group = call->kernel->group;
  reference_call *state = call->state = KILN_NEW(arena, reference_call, 1);
  state->sizes = sizes;
  state->arrays = KILN_NEW(arena, kiln_array, group->accesses.count);
  for (int i = 0; i < group->accesses.count; i++) state->arrays[i] = kiln_cpu_array(&group->accesses.at[i], sizes);

  size_t *bytes = &call->workspace_bytes;
  *bytes = (size_t)KILN_MAX(group->prologue.code.count, group->epilogue.code.count) * sizeof(run_values);
  if (!group->anchor) return;
  state->anchor = *group->anchor;
  if (state->anchor.primitive == KILN_CONV || state->anchor.primitive == KILN_POOL)
    state->anchor.as.window = &group->window;
  if (group->prologue.code.count) {
    state->prologue_result = dense_floats(&group->prologue.domain, sizes);
    state->prologue_result_at = kiln_cpu_reserve(bytes, kiln_array_count(&state->prologue_result), sizeof(float));
  }
  if (!group->plain) {
    state->anchor_result = dense_floats(&group->epilogue.domain, sizes);
    if (!kiln_is_float(group->anchor->dtype)) state->anchor_result.dtype = group->anchor->dtype;
    state->anchor_result_at = kiln_cpu_reserve(bytes, kiln_array_count(&state->anchor_result), sizeof(float));
  }
  state->anchor_workspace_at = *bytes;
  *bytes += kiln_reference_workspace(&state->anchor, anchor_inputs(group, state), anchor_output(group, state));
}

const kiln_tactic kiln_cpu_reference = {.name = "reference", .propose = propose, .prepare = prepare, .bind = bind};
