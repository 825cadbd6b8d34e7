/* Turns a program into a chain, where at one shape all its values are four bytes wide and its accesses run along the
 * columns. A value stays in the accumulator for as long as it can, and goes to its slot only if it is needed again. */
#include <math.h>

#include "cpu/expression.h"

enum { NOTHING = -1 };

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

/* Whether a link can take it from where it lies. */
static bool is_direct(const linker *l, int step) {
  const kiln_cpu_step *at = &l->steps[step];
  return is_immediate(l, step) || (at->instruction.action == KILN_DO_LOAD && at->stored == at->held);
}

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

static bool link_call(linker *l, int step) {
  const kiln_instruction *instruction = &l->steps[step].instruction;
  kiln_link call = {KILN_LINK_CALL, temporary_of(l, step), .as.call.function = l->steps[step].function};
  if (!call.as.call.function) return false;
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
  return l->values[step].kept = true;
}

static bool link_unary(linker *l, int step, kiln_link_kind kind) {
  consume(l, l->steps[step].instruction.operands[0]);
  emit(l, (int)kind, step);
  return true;
}

static bool link_binary(linker *l, int step, kiln_link_kind kind, bool commutes) {
  const int *operands = l->steps[step].instruction.operands;
  int side = commutes && (operands[1] == l->held || is_immediate(l, operands[0]));
  consume(l, operands[side]);
  emit_with_operand(l, kind, operands[!side]);
  l->values[operands[!side]].uses--;
  return true;
}

static bool link_bound(linker *l, int step, bool lower) {
  const int *operands = l->steps[step].instruction.operands;
  int side = is_immediate(l, operands[0]), x = operands[side], bound = operands[!side];
  double number = l->steps[bound].instruction.immediate.f;
  if (!is_immediate(l, bound) || isnan(number)) return link_call(l, step);
  consume(l, x);
  emit(l, lower ? KILN_LINK_AT_LEAST : KILN_LINK_AT_MOST, bound);
  return true;
}

static bool link_quantize(linker *l, int step) {
  const kiln_instruction *instruction = &l->steps[step].instruction;
  double zero = l->steps[instruction->operands[1]].instruction.immediate.f,
         lowest = instruction->dtype == KILN_INT8 ? INT8_MIN : 0;
  if (!kiln_is_byte(instruction->dtype) || !is_immediate(l, instruction->operands[1]) || zero != rint(zero) ||
      fabs(zero) > UINT8_MAX)
    return link_call(l, step);
  consume(l, instruction->operands[0]);
  KILN_PUSH(l->arena, l->sweep->links,
            (kiln_link){KILN_LINK_QUANTIZE,
                        .as.quantize = {(float)(lowest - zero), (float)(lowest + UINT8_MAX - zero), (int32_t)zero}});
  return true;
}

static bool link_operation(linker *l, int step) {
  const kiln_cpu_step *at = &l->steps[step];
  kiln_op op = at->instruction.op;
  int x = at->instruction.operands[0];
  if (l->steps[x].held == KILN_INT32) {
    if (op == KILN_OP_CAST && at->instruction.dtype == KILN_FLOAT32) return link_unary(l, step, KILN_LINK_TO_FLOAT);
    if (op == KILN_OP_ADD && at->instruction.dtype == KILN_INT32)
      return link_binary(l, step, KILN_LINK_ADD_WORDS, true);
    return link_call(l, step);
  }
  switch (op) {
  case KILN_OP_ADD: return link_binary(l, step, KILN_LINK_ADD, true);
  case KILN_OP_SUB: return link_binary(l, step, KILN_LINK_SUB, false);
  case KILN_OP_MUL: return link_binary(l, step, KILN_LINK_MUL, true);
  case KILN_OP_DIV: return link_binary(l, step, KILN_LINK_DIV, false);
  case KILN_OP_MAX: return link_bound(l, step, true);
  case KILN_OP_MIN: return link_bound(l, step, false);
  case KILN_OP_QUANTIZE: return link_quantize(l, step);
  default: return link_call(l, step);
  }
}

static bool link_access(linker *l, int step) {
  const kiln_cpu_sweep *sweep = l->sweep;
  const kiln_cpu_step *at = &l->steps[step];
  const kiln_cpu_axis *down = &sweep->axes[sweep->split - 1], *across = &sweep->axes[sweep->rank - 1];
  bool anchor = at->instruction.access == KILN_ANCHOR_ACCESS, bytes = kiln_is_byte(at->stored);
  l->values[step].by_row = anchor || down->strides[step];
  l->values[step].by_column = anchor || across->strides[step];
  bool matrix = l->values[step].by_column && is_whole(l, step);
  if ((across->strides[step] | 1) != 1 || (at->stored != at->held && !bytes)) return false;
  if (is_direct(l, step) && !matrix) return true;
  if (!matrix) return false;

  if (at->instruction.action == KILN_DO_STORE) {
    bring(l, at->instruction.operands[0]);
    l->values[l->held].uses--;
    emit(l, bytes ? KILN_LINK_STORE_BYTES : KILN_LINK_STORE, step);
    return true;
  }
  if (!bytes) return true;
  vacate(l);
  emit(l, at->stored == KILN_INT8 ? KILN_LINK_LOAD_INT8 : KILN_LINK_LOAD_UINT8, step);
  l->held = step;
  return true;
}

static bool link_step(linker *l, int step) {
  const kiln_instruction *instruction = &l->steps[step].instruction;
  if (l->steps[step].held_bytes != sizeof(float)) return false;
  if (instruction->action == KILN_DO_LOAD || instruction->action == KILN_DO_STORE) return link_access(l, step);
  if (instruction->action != KILN_DO_OP) return instruction->action == KILN_DO_IMMEDIATE;
  for (int k = 0; k < instruction->operand_count; k++) {
    l->values[step].by_row |= l->values[instruction->operands[k]].by_row;
    l->values[step].by_column |= l->values[instruction->operands[k]].by_column;
  }
  /* Blocks would compute it once for a whole row or column. */
  if (!is_whole(l, step) || !link_operation(l, step)) return false;
  l->held = step;
  return true;
}

void kiln_cpu_sweep_link(kiln_arena *arena, kiln_cpu_sweep *sweep) {
  const kiln_cpu_program *program = sweep->program;
  linker l = {arena, sweep, program->steps, NOTHING};
  for (int i = 0; i < program->step_count; i++)
    for (int k = 0; k < l.steps[i].instruction.operand_count; k++) l.values[l.steps[i].instruction.operands[k]].uses++;
  bool linked = true;
  sweep->links.count = 0;
  for (int i = 0; linked && i < program->step_count; i++) linked = link_step(&l, i);
  if (!linked) sweep->links.count = 0;
}
