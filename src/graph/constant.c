/* Evaluates the recipe of a constant. Each value in it is computed once, and its memory is released after its last
 * use, so the peak is the largest step rather than the sum of all. */
#include <string.h>

#include "base/file.h"
#include "base/limits.h"
#include "graph/array_walk.h"
#include "graph/emit.h"

/* Smaller results are not worth an arena of their own. */
enum { LARGE_BYTES = 64 << 10 };

typedef struct step {
  const kiln_value *value;
  struct step **inputs;
  struct step *user; /* the step that first reached this one */
  int inputs_found, number;
  int uses; /* by steps that have yet to run, and by views that are still in use */
  kiln_array array;
  kiln_arena *memory;  /* owns a large result */
  struct step *viewed; /* whose memory a view lies in */
} step;

typedef KILN_LIST(step *) step_list;

/* The values behind a constant, each after its inputs. A recipe may be too deep for recursion. */
static step_list list_steps(kiln_arena *arena, const kiln_value *value) {
  step_list steps = {0};
  kiln_table found = {.arena = arena};
  step *at = KILN_NEW(arena, step, 1);
  at->value = value;
  while (at) {
    if (at->inputs_found == at->value->input_count) {
      at->number = steps.count;
      KILN_PUSH(arena, steps, at);
      at = at->user;
      continue;
    }
    if (!at->inputs) at->inputs = KILN_NEW(arena, step *, at->value->input_count);
    const kiln_value *wanted = at->value->inputs[at->inputs_found];
    void **slot = kiln_table_slot(&found, (const void *)&wanted, sizeof(void *));
    if (!*slot) *slot = kiln_duplicate(arena, &(step){.value = wanted, .user = at}, sizeof(step));
    step *input = at->inputs[at->inputs_found++] = *slot;
    if (!input->uses++) at = input;
  }
  return steps;
}

static void release(step *used) {
  for (; used && !--used->uses; used = used->viewed) kiln_arena_destroy(used->memory);
}

static kiln_array dense_array_of(const kiln_value *value, const void *data) {
  int64_t dims[KILN_MAX_RANK];
  for (int axis = 0; axis < kiln_rank(value); axis++) dims[axis] = kiln_size_value(kiln_dim(value, axis), NULL);
  return kiln_array_dense(value->dtype, kiln_rank(value), dims, data);
}

static void allocate(kiln_arena *arena, step *target) {
  size_t count = (size_t)kiln_array_count(&target->array), bytes = kiln_dtype_bytes(target->array.dtype);
  if (count >= LARGE_BYTES / bytes) arena = target->memory = kiln_arena_create(arena);
  target->array.data = kiln_allocate(arena, count, bytes);
}

static void evaluate_view(kiln_arena *arena, step *target) {
  step *input = target->inputs[0];
  kiln_layout before = {0}, after;
  for (int axis = 0; axis < input->array.rank; axis++) before.strides[axis] = kiln_size_of(input->array.strides[axis]);
  if (!kiln_layout_through(target->value, &before, &after)) {
    allocate(arena, target);
    kiln_array dense = dense_array_of(input->value, target->array.data);
    kiln_array_copy(&dense, &input->array);
    return;
  }
  for (int axis = 0; axis < target->array.rank; axis++) target->array.strides[axis] = after.strides[axis].constant;
  target->array.data = kiln_array_at(&input->array, after.offset.constant);
  target->viewed = input;
  input->uses++;
}

/* Lays the result of a map out like its largest operand, so that both are walked in memory order. An axis along which
 * every operand repeats is cut to length 1, and computed once. */
static void follow_operands(kiln_array *out, kiln_array *operands, int count) {
  const kiln_array *largest = operands;
  int64_t most = 0;
  kiln_axis_set varying = 0;
  for (int i = 0; i < count; i++) {
    int64_t distinct = 1;
    for (int axis = 0; axis < out->rank; axis++) {
      if (!operands[i].strides[axis]) continue;
      distinct *= out->dims[axis];
      varying |= kiln_axis_bit(axis);
    }
    if (distinct > most) most = distinct, largest = &operands[i];
  }
  for (int axis = 0; axis < out->rank; axis++) {
    if (kiln_axis_in(varying, axis)) continue;
    out->dims[axis] = 1;
    for (int i = 0; i < count; i++) operands[i].dims[axis] = 1;
  }
  kiln_axes order = kiln_array_inner_first(most == kiln_array_count(out) ? largest : out);
  int64_t stride = 1;
  for (int i = 0; i < order.count; stride *= out->dims[order.at[i++]])
    out->strides[order.at[i]] = out->dims[order.at[i]] > 1 ? stride : 0;
}

static _Noreturn void refuse(const kiln_value *value, kiln_status status) {
  const kiln_node *node = value->origins ? value->origins->node : NULL;
  /* A value that is still being made has no origin yet, and its maker names the node. */
  kiln_raise_status(node ? kiln_status_wrap(status, "node '%s' (%s)", node->label, node->op_type) : status);
}

static void compute(kiln_arena *arena, step *target) {
  const kiln_value *value = target->value;
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_array *inputs = KILN_NEW(scratch, kiln_array, value->input_count), *out = &target->array;
  for (int i = 0; i < value->input_count; i++) inputs[i] = target->inputs[i]->array;
  if (value->primitive == KILN_MAP) follow_operands(out, inputs, value->input_count);
  allocate(arena, target);
  double steps = kiln_reference_steps(value, inputs, out);
  if (steps > (double)KILN_MOST_CONSTANT_STEPS)
    refuse(value,
           kiln_fail(KILN_UNSUPPORTED,
                     "computing a constant takes %.2g steps, and the limit is %.2g; store its result in the model",
                     steps, (double)KILN_MOST_CONSTANT_STEPS));
  void *workspace = kiln_allocate(scratch, kiln_reference_workspace(value, inputs, out), 1);
  if (!kiln_reference_run(value, inputs, out, NULL, workspace))
    refuse(value, kiln_fail(KILN_INVALID_MODEL, "a constant index is out of range; correct the model's indices"));
  for (int axis = 0; axis < out->rank; axis++) out->dims[axis] = kiln_dim(value, axis).constant;
  kiln_arena_destroy(scratch);
}

kiln_array kiln_constant_evaluate(kiln_arena *arena, const kiln_value *value) {
  step_list steps = list_steps(arena, value);
  KILN_EACH(item, steps) {
    step *target = *item;
    target->array = dense_array_of(target->value, NULL);
    if (!kiln_array_count(&target->array)) allocate(arena, target);
    else if (target->value->primitive == KILN_LITERAL) target->array.data = (void *)target->value->as.literal.data;
    else if (kiln_is_view(target->value)) evaluate_view(arena, target);
    else compute(arena, target);
    for (int i = 0; i < target->value->input_count; i++) release(target->inputs[i]);
  }
  return steps.at[steps.count - 1]->array;
}

void kiln_constant_evict(const kiln_value *value) {
  kiln_arena *scratch = kiln_arena_create(value->graph->arena);
  step_list steps = list_steps(scratch, value);
  KILN_EACH(item, steps) {
    const kiln_value *leaf = (*item)->value;
    if (leaf->primitive != KILN_LITERAL) continue;
    kiln_array stored = dense_array_of(leaf, leaf->as.literal.data);
    kiln_file_evict(stored.data, (size_t)kiln_array_count(&stored) * kiln_dtype_bytes(stored.dtype));
  }
  kiln_arena_destroy(scratch);
}

/* Returns how many bytes the step adds to a key. With a NULL `to`, it only counts them. */
static size_t spell_step(char *to, const step *source) {
  const kiln_value *value = source->value;
  const void *parameters;
  size_t parameter_bytes = kiln_value_parameters(value, &parameters);
  /* Each graph folds its own small constants, so their addresses say nothing. */
  bool folded = value->primitive == KILN_LITERAL && !value->as.literal.weight &&
                kiln_shape_count(&value->shape).constant <= KILN_MAX_FOLDED;
  if (folded) {
    parameters = value->as.literal.data;
    parameter_bytes = (size_t)kiln_shape_count(&value->shape).constant * kiln_dtype_bytes(value->dtype);
  }
  int head[] = {(int)value->primitive,
                (int)value->dtype,
                (int)value->storage,
                (int)value->operand_dtype,
                kiln_rank(value),
                value->input_count,
                folded};
  size_t shape_bytes = (size_t)kiln_rank(value) * sizeof(kiln_size);
  if (to) {
    to = mempcpy(mempcpy(to, head, sizeof head), value->shape.dims, shape_bytes);
    for (int i = 0; i < value->input_count; i++) to = mempcpy(to, &source->inputs[i]->number, sizeof(int));
    if (parameter_bytes) memcpy(to, parameters, parameter_bytes);
  }
  return sizeof head + shape_bytes + (size_t)value->input_count * sizeof(int) + parameter_bytes;
}

const void *kiln_constant_key(kiln_arena *arena, const kiln_value *value, size_t *out_bytes) {
  step_list steps = list_steps(arena, value);
  *out_bytes = 0;
  KILN_EACH(item, steps) *out_bytes += spell_step(NULL, *item);
  char *key = KILN_NEW(arena, char, *out_bytes), *end = key;
  KILN_EACH(item, steps) end += spell_step(end, *item);
  return key;
}
