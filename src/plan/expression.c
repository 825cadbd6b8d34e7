/* Turns maps into the code of a group. Views on the way cost nothing: they change the strides of the loads. */
#include "base/stack.h"
#include "graph/emit.h"
#include "plan/scheduler.h"

kiln_coder kiln_coder_begin(kiln_scheduler *s, kiln_group *group, kiln_expression *expression, const kiln_shape *domain,
                            const kiln_value *leader) {
  expression->domain = *domain;
  return (kiln_coder){s, group, expression, leader, .known.arena = s->scratch};
}

int kiln_add_access(kiln_scheduler *s, kiln_group *group, const kiln_shape *shape, const kiln_place *place) {
  kiln_access access = {place->buffer, s->schedule->buffers.at[place->buffer].dtype, *shape, {place->layout.offset}};
  for (int i = 0; i < shape->rank; i++)
    if (!kiln_size_is(shape->dims[i], 1)) access.layout.strides[i] = place->layout.strides[i];
  KILN_ASSERT(group->accesses.count < KILN_MAX_ACCESSES);
  KILN_PUSH(s->arena, group->accesses, access);
  return group->accesses.count - 1;
}

static int append(kiln_coder *coder, kiln_instruction instruction) {
  KILN_ASSERT(coder->expression->code.count < KILN_MAX_INSTRUCTIONS);
  KILN_PUSH(coder->scheduler->arena, coder->expression->code, instruction);
  return coder->expression->code.count - 1;
}

int kiln_code_load(kiln_coder *coder, kiln_dtype dtype, const kiln_place *place) {
  int access = kiln_add_access(coder->scheduler, coder->group, &coder->expression->domain, place);
  return append(coder, (kiln_instruction){KILN_DO_LOAD, .dtype = dtype, .access = access});
}

void kiln_code_store(kiln_coder *coder, int instruction, kiln_dtype storage, const kiln_place *place) {
  int access = kiln_add_access(coder->scheduler, coder->group, &coder->expression->domain, place);
  kiln_dtype stored = coder->group->accesses.at[access].dtype;
  if (stored != storage)
    instruction = append(coder, (kiln_instruction){KILN_DO_OP, KILN_OP_CAST, storage, 1, {instruction}});
  append(coder, (kiln_instruction){KILN_DO_STORE, .dtype = stored, .operand_count = 1, .operands = {instruction},
                                   .access = access});
}

/* Keeps a function's views and layouts out of the frames of the recursion, which may be hundreds deep. */
#define APART __attribute__((noinline))

/* `at` leads from the domain to the value's coordinates. */
static int code_at(kiln_coder *coder, const kiln_value *value, const kiln_view *at);

APART static int code_take(kiln_coder *coder, const kiln_value *take, const kiln_view *at) {
  const kiln_shape *domain = &coder->expression->domain;
  int count = take->input_count - 1;
  kiln_instruction instruction = {KILN_DO_TAKE, .dtype = take->dtype, .operand_count = count,
                                  .checked = take->as.checked};
  for (int i = 0; i < count; i++) instruction.operands[i] = code_at(coder, take->inputs[1 + i], at);

  kiln_place data = kiln_locate(coder->scheduler, take->inputs[0]);
  kiln_layout rest = {data.layout.offset};
  for (int i = 0; i < kiln_rank(take); i++) rest.strides[i] = data.layout.strides[count + i];
  rest = kiln_view_apply(at, domain->rank, kiln_rank(take), &rest);
  kiln_shape shape = take->inputs[0]->shape;
  shape.rank = count;
  data.layout.offset = rest.offset;
  for (int i = 0; i < domain->rank; i++) {
    kiln_shape_push(&shape, domain->dims[i]);
    data.layout.strides[count + i] = rest.strides[i];
  }
  instruction.access = kiln_add_access(coder->scheduler, coder->group, &shape, &data);
  return append(coder, instruction);
}

APART static int code_view(kiln_coder *coder, const kiln_value *view, const kiln_view *at) {
  kiln_view inner = kiln_view_compose(view, coder->expression->domain.rank, at);
  return code_at(coder, view->inputs[0], &inner);
}

APART static int code_ramp(kiln_coder *coder, const kiln_value *value, const kiln_view *at) {
  kiln_layout ramp = kiln_view_apply(at, coder->expression->domain.rank, kiln_rank(value), value->as.ramp);
  return append(coder, (kiln_instruction){KILN_DO_RAMP, .dtype = KILN_INT64,
                                          .ramp = kiln_duplicate(coder->scheduler->arena, &ramp, sizeof ramp)});
}

APART static int code_stored(kiln_coder *coder, const kiln_value *value, const kiln_view *at) {
  kiln_place place = kiln_locate(coder->scheduler, value);
  place.layout = kiln_view_apply(at, coder->expression->domain.rank, kiln_rank(value), &place.layout);
  return kiln_code_load(coder, value->dtype, &place);
}

static int code_anew(kiln_coder *coder, const kiln_value *value, const kiln_view *at) {
  kiln_instruction instruction = {.dtype = value->dtype};
  if (kiln_is_uniform(value, &instruction.immediate)) {
    instruction.action = KILN_DO_IMMEDIATE;
    return append(coder, instruction);
  }
  if (value->primitive == KILN_VIEW) return code_view(coder, value, at);
  if (value->primitive == KILN_RAMP) return code_ramp(coder, value, at);

  const kiln_value *leader = coder->scheduler->fusion[value->id].leader;
  bool computed_here = value->tier != KILN_AT_BUILD && (!leader || leader == coder->leader);
  if (computed_here && value == coder->group->anchor)
    return append(coder, (kiln_instruction){KILN_DO_ANCHOR, .dtype = value->dtype});
  if (computed_here && value->primitive == KILN_TAKE) return code_take(coder, value, at);
  if (!computed_here || value->primitive != KILN_MAP) return code_stored(coder, value, at);
  instruction = (kiln_instruction){KILN_DO_OP, value->as.op, value->dtype, value->input_count};
  for (int i = 0; i < value->input_count; i++) instruction.operands[i] = code_at(coder, value->inputs[i], at);
  return append(coder, instruction);
}

APART static void **known_slot(kiln_coder *coder, const kiln_value *value, const kiln_view *at) {
  struct {
    const kiln_value *value;
    kiln_view at;
  } key = {value, *at};
  return kiln_table_slot(&coder->known, &key, sizeof key);
}

static int code_at(kiln_coder *coder, const kiln_value *value, const kiln_view *at) {
  kiln_scheduler *s = coder->scheduler;
  kiln_stack_check();
  void **slot = known_slot(coder, value, at);
  s->depth++;
  if (!*slot) *slot = kiln_duplicate(s->scratch, &(int){code_anew(coder, value, at)}, sizeof(int));
  s->depth--;
  return *(int *)*slot;
}

int kiln_code_value(kiln_coder *coder, const kiln_value *value) {
  kiln_view identity = kiln_view_identity(kiln_rank(value));
  return code_at(coder, value, &identity);
}
