/* Turns a program into a chain, at one shape. The chain has the steps that vary along both axes of a block and are four
 * bytes wide; the others must be able to come before it or after it. A value stays in the accumulator for as long as it
 * can, and goes to a temporary only if it is needed again. */
#include <math.h>

#include "cpu/expression.h"

enum { NOTHING = -1, LEAST_AIDED_OPERATIONS = 2 };

typedef struct {
  kiln_arena *arena;
  kiln_cpu_sweep *sweep;
  const kiln_cpu_step *steps;
  int held; /* the step whose value is in the accumulator */
  struct {
    int uses; /* that are still to come */
    bool by_row, by_column, kept;
  } values[KILN_MAX_INSTRUCTIONS + 1];
} linker;

static void emit(linker *l, int kind, int place) { KILN_PUSH(l->arena, l->sweep->links, (kiln_link){kind, place}); }

static int temporary_of(const linker *l, int step) { return l->sweep->program->step_count + l->steps[step].slot; }

static bool is_immediate(const linker *l, int step) { return l->steps[step].instruction.action == KILN_DO_IMMEDIATE; }

static bool is_anchor(const linker *l, int step) {
  return l->steps[step].stored && l->steps[step].instruction.access == KILN_ANCHOR_ACCESS;
}

/* Whether a link can take it from where it lies. */
static bool is_direct(const linker *l, int step) { return l->sweep->duties[step].role <= KILN_BEFORE; }

/* Whether it varies along every axis that has more than one position. */
static bool is_whole(const linker *l, int step) {
  const kiln_cpu_sweep *sweep = l->sweep;
  return (l->values[step].by_row || sweep->axes[sweep->split - 1].length == 1) &&
         (l->values[step].by_column || sweep->axes[sweep->rank - 1].length == 1);
}

static void emit_with_operand(linker *l, kiln_link_kind kind, int step) {
  if (!is_direct(l, step)) emit(l, (int)kind + KILN_FORM_MATRIX, temporary_of(l, step));
  else if (l->values[step].by_column && is_whole(l, step)) emit(l, (int)kind + KILN_FORM_MATRIX, step);
  else emit(l, (int)kind + (l->values[step].by_row ? KILN_FORM_BY_ROW : KILN_FORM_SAME_ROWS), step);
}

static void keep(linker *l) {
  if (!l->values[l->held].kept) emit(l, KILN_LINK_KEEP, temporary_of(l, l->held));
  l->values[l->held].kept = true;
}

/* Comes before a link that changes the accumulator. */
static void vacate(linker *l) {
  if (l->held != NOTHING && l->values[l->held].uses && !is_direct(l, l->held)) keep(l);
  l->held = NOTHING;
}

static void bring(linker *l, int step) {
  if (l->held == step) return;
  vacate(l);
  emit_with_operand(l, KILN_LINK_LOAD, step);
  l->held = step;
}

static void consume(linker *l, int step) {
  bring(l, step);
  l->values[step].uses--;
  vacate(l);
}

static void link_call(linker *l, int step) {
  const kiln_instruction *instruction = &l->steps[step].instruction;
  kiln_link call = {KILN_LINK_CALL, temporary_of(l, step), .as.call.function = l->steps[step].function};
  for (int k = 0; k < instruction->operand_count; k++) {
    int operand = instruction->operands[k];
    bool immediate = is_immediate(l, operand);
    if (!immediate && !l->values[operand].kept) bring(l, operand), keep(l);
    call.as.call.arguments[k] = (int16_t)(immediate ? operand : temporary_of(l, operand));
    call.as.call.column_masks[k] = (int16_t)(immediate ? 0 : -1);
  }
  for (int k = 0; k < instruction->operand_count; k++) l->values[instruction->operands[k]].uses--;
  vacate(l);
  KILN_PUSH(l->arena, l->sweep->links, call);
  l->values[step].kept = true;
}

static void link_binary(linker *l, int step, kiln_link_kind kind, bool commutes) {
  const int *operands = l->steps[step].instruction.operands;
  bool starts_with_second = l->held == NOTHING && is_anchor(l, operands[1]); /* as a kiln_ending does */
  int side = commutes && (operands[1] == l->held || is_immediate(l, operands[0]) || starts_with_second);
  consume(l, operands[side]);
  emit_with_operand(l, kind, operands[!side]);
  l->values[operands[!side]].uses--;
}

static double number_of(const linker *l, int step) {
  return is_immediate(l, step) ? l->steps[step].instruction.immediate.f : NAN;
}

static void link_float_operation(linker *l, int step) {
  const kiln_instruction *instruction = &l->steps[step].instruction;
  kiln_op op = instruction->op;
  int first = instruction->operands[0], last = instruction->operands[instruction->operand_count - 1];
  double number = number_of(l, last), lowest = instruction->dtype == KILN_INT8 ? INT8_MIN : 0;
  if (op == KILN_OP_ADD || op == KILN_OP_MUL) {
    link_binary(l, step, op == KILN_OP_ADD ? KILN_LINK_ADD : KILN_LINK_MUL, true);
  } else if (op == KILN_OP_SUB || op == KILN_OP_DIV) {
    link_binary(l, step, op == KILN_OP_SUB ? KILN_LINK_SUB : KILN_LINK_DIV, false);
  } else if ((op == KILN_OP_MAX || op == KILN_OP_MIN) && (!isnan(number) || fabs(number_of(l, first)) > 0)) {
    consume(l, isnan(number) ? last : first);
    emit(l, op == KILN_OP_MAX ? KILN_LINK_AT_LEAST : KILN_LINK_AT_MOST, isnan(number) ? first : last);
  } else if (op == KILN_OP_QUANTIZE && kiln_is_byte(instruction->dtype) && number == rint(number) &&
             fabs(number) <= UINT8_MAX) {
    consume(l, first);
    kiln_link link = {KILN_LINK_QUANTIZE,
                      .as.quantize = {(float)(lowest - number), (float)(lowest + UINT8_MAX - number), (int32_t)number}};
    KILN_PUSH(l->arena, l->sweep->links, link);
  } else {
    link_call(l, step);
  }
}

static void link_operation(linker *l, int step) {
  const kiln_instruction *instruction = &l->steps[step].instruction;
  if (l->steps[instruction->operands[0]].held == KILN_FLOAT32) {
    link_float_operation(l, step);
  } else if (instruction->op == KILN_OP_CAST && instruction->dtype == KILN_FLOAT32) {
    consume(l, instruction->operands[0]);
    emit(l, KILN_LINK_TO_FLOAT, step);
  } else if (instruction->op == KILN_OP_ADD && instruction->dtype == KILN_INT32) {
    link_binary(l, step, KILN_LINK_ADD_WORDS, true);
  } else {
    link_call(l, step);
  }
}

static void link_step(linker *l, int step) {
  const kiln_cpu_step *at = &l->steps[step];
  if (at->instruction.action == KILN_DO_STORE) {
    bring(l, at->instruction.operands[0]);
    l->values[l->held].uses--;
    emit(l,
         l->sweep->duties[step].role == KILN_LINKED && at->stored != at->held ? KILN_LINK_STORE_BYTES : KILN_LINK_STORE,
         step);
    return;
  }
  if (at->instruction.action == KILN_DO_OP) {
    link_operation(l, step);
  } else {
    vacate(l);
    emit(l,
         at->stored == at->held    ? KILN_LINK_GATHER
         : at->stored == KILN_INT8 ? KILN_LINK_LOAD_INT8
                                   : KILN_LINK_LOAD_UINT8,
         step);
  }
  l->held = step;
}

/* ---- Roles */

static kiln_cpu_role role_of(linker *l, int step) {
  const kiln_cpu_sweep *sweep = l->sweep;
  const kiln_cpu_step *at = &l->steps[step];
  const kiln_instruction *instruction = &at->instruction;
  bool anchor = is_anchor(l, step), narrow = at->held_bytes == sizeof(float);
  int64_t across = anchor ? 1 : sweep->axes[sweep->rank - 1].strides[step];
  bool by_row = anchor || sweep->axes[sweep->split - 1].strides[step], by_column = false, narrow_operands = true;
  for (int k = 0; k < instruction->operand_count; k++) {
    by_row |= l->values[instruction->operands[k]].by_row;
    by_column |= l->values[instruction->operands[k]].by_column;
    narrow_operands &= l->steps[instruction->operands[k]].held_bytes == sizeof(float);
  }
  l->values[step].by_row = by_row, l->values[step].by_column = by_column || across;
  bool whole = narrow && is_whole(l, step),
       streams = whole && across == 1 && (at->stored == at->held || kiln_is_byte(at->stored));
  switch (instruction->action) {
  case KILN_DO_IMMEDIATE: return KILN_IN_PLACE;
  case KILN_DO_OP: return whole && narrow_operands && at->function ? KILN_LINKED : KILN_BEFORE;
  case KILN_DO_LOAD:
    return narrow && at->stored == at->held && (across | 1) == 1 ? KILN_IN_PLACE : streams ? KILN_LINKED : KILN_BEFORE;
  case KILN_DO_TAKE:
    return streams && at->stored == at->held && by_row && !by_column && sweep->axes[sweep->split - 1].length > 1
               ? KILN_GATHERED
               : KILN_BEFORE;
  case KILN_DO_STORE:
    return streams                                                      ? KILN_LINKED
           : sweep->duties[instruction->operands[0]].role > KILN_BEFORE ? KILN_AFTER
                                                                        : KILN_BEFORE;
  default: return KILN_BEFORE;
  }
}

/* Returns whether the roles make a chain that is worth having. */
static bool assign_roles(linker *l) {
  kiln_cpu_sweep *sweep = l->sweep;
  int operations = 0;
  bool possible = true;
  for (int i = 0; i < sweep->program->step_count; i++) {
    const kiln_instruction *instruction = &l->steps[i].instruction;
    kiln_cpu_role role = role_of(l, i);
    sweep->duties[i] = (kiln_cpu_duty){role, l->steps[i].slot};
    sweep->aided |= role != KILN_IN_PLACE && role != KILN_LINKED;
    operations += role == KILN_LINKED && instruction->action == KILN_DO_OP;
    for (int k = 0; k < instruction->operand_count; k++) {
      if (role >= KILN_LINKED) l->values[instruction->operands[k]].uses++;
      else possible &= is_direct(l, instruction->operands[k]);
    }
    possible &= instruction->action != KILN_DO_TAKE || !kiln_cpu_takes_from_nothing(sweep, instruction);
  }
  return possible && (!sweep->aided || operations >= LEAST_AIDED_OPERATIONS);
}

/* Takes a last call of one argument out of the links. An anchor's regions fit in the cache, so they can be read again.
 */
static void defer_last_call(linker *l) {
  kiln_cpu_sweep *sweep = l->sweep;
  if (sweep->links.count < 4 || !sweep->program->group->anchor) return;
  kiln_link *last = &sweep->links.at[sweep->links.count - 1], *call = last - 1, *kept = last - 2;
  if (last->kind != KILN_LINK_STORE || sweep->duties[last->place].role != KILN_LINKED || call->kind != KILN_LINK_CALL ||
      kept->kind != KILN_LINK_KEEP || kept->place != call->as.call.arguments[0])
    return;
  /* Only the instruction set's own loops take more than KILN_BLOCK_ELEMENTS. */
  kiln_op op = l->steps[l->steps[last->place].instruction.operands[0]].instruction.op;
  if (kiln_op_arity(op) != 1 || call->as.call.function != sweep->program->isa->float_ops[op]) return;
  sweep->finish = call->as.call.function, sweep->finished_step = last->place;
  *kept = *last;
  sweep->links.count -= 2;
}

void kiln_cpu_sweep_link(kiln_arena *arena, kiln_cpu_sweep *sweep) {
  const kiln_cpu_program *program = sweep->program;
  linker l = {arena, sweep, program->steps, NOTHING};
  sweep->duties = KILN_NEW(arena, kiln_cpu_duty, program->step_count);
  sweep->links.count = 0, sweep->finish = NULL, sweep->aided = false, sweep->slot_count = program->slot_count;
  if (!assign_roles(&l)) return;
  /* What passes between blocks and the chain has a slot to itself. */
  for (int i = 0; i < program->step_count; i++) {
    kiln_cpu_role role = sweep->duties[i].role;
    if (role == KILN_GATHERED || role == KILN_AFTER || (role == KILN_BEFORE && l.values[i].uses))
      sweep->duties[i].slot = sweep->slot_count++;
  }
  for (int i = 0; i < program->step_count; i++)
    if (!is_direct(&l, i)) link_step(&l, i);
  defer_last_call(&l);
  for (int i = 0; !sweep->aided && program->group->anchor && i < program->step_count; i++) {
    int64_t row_bytes = sweep->axes[sweep->split - 1].strides[i] * l.steps[i].stored_bytes;
    if (l.values[i].by_column && kiln_cpu_is_uncached((double)sweep->rows * (double)row_bytes))
      emit(&l, KILN_LINK_PREFETCH, i);
  }
}
