/* Compiles an expression to steps: it drops casts that change nothing, and gives each result a slot of scratch memory.
 */
#include "cpu/expression.h"

enum { MOST_STEPS = KILN_MAX_INSTRUCTIONS + 1 };

typedef struct {
  kiln_arena *arena;
  kiln_cpu_program *program;
  int step_of[MOST_STEPS]; /* by instruction */
  int uses[MOST_STEPS];    /* by step */
} compiler;

static const void *repeat_immediate(kiln_arena *arena, const kiln_cpu_step *step) {
  char *copies = kiln_allocate(arena, KILN_MOST_LANES, (size_t)step->held_bytes);
  for (int64_t i = 0; i < KILN_MOST_LANES; i++)
    kiln_scalars_store(copies + i * step->held_bytes, step->held, 1, &step->instruction.immediate, 1);
  return copies;
}

static bool has_access(kiln_action action) {
  return action == KILN_DO_LOAD || action == KILN_DO_TAKE || action == KILN_DO_STORE;
}

/* Returns the step that has the instruction's result. */
static int add_step(compiler *c, kiln_instruction instruction) {
  kiln_cpu_program *program = c->program;
  if (instruction.action == KILN_DO_ANCHOR) instruction.action = KILN_DO_LOAD, instruction.access = KILN_ANCHOR_ACCESS;
  if (instruction.action == KILN_DO_STORE) instruction.operand_count = 1;
  kiln_cpu_step step = {.instruction = instruction};
  kiln_dtype last_dtype = 0;
  for (int i = 0; i < instruction.operand_count; i++) {
    last_dtype = program->expression->code.at[instruction.operands[i]].dtype;
    if (i < KILN_COUNT(step.operand_dtypes)) step.operand_dtypes[i] = last_dtype;
    step.instruction.operands[i] = c->step_of[instruction.operands[i]];
  }
  step.held = kiln_cpu_held_as(instruction.action == KILN_DO_STORE ? last_dtype : instruction.dtype);
  step.held_bytes = (int)kiln_dtype_bytes(step.held);
  if (has_access(instruction.action)) {
    bool anchor = instruction.access == KILN_ANCHOR_ACCESS;
    step.stored = anchor ? step.held : program->group->accesses.at[instruction.access].dtype;
    step.stored_bytes = (int)kiln_dtype_bytes(step.stored);
  } else if (instruction.action == KILN_DO_IMMEDIATE) {
    step.immediate = repeat_immediate(c->arena, &step);
  } else if (instruction.action == KILN_DO_OP) {
    if (instruction.op == KILN_OP_CAST && instruction.dtype == kiln_cpu_held_as(last_dtype))
      return step.instruction.operands[0];
    step.function = kiln_cpu_block_function(program->isa, instruction.op, instruction.dtype, last_dtype);
  }
  for (int i = 0; i < instruction.operand_count; i++) c->uses[step.instruction.operands[i]]++;
  program->steps[program->step_count] = step;
  return program->step_count++;
}

/* A checked TAKE stays for the fault that it may find. */
static void drop_unused(compiler *c) {
  kiln_cpu_program *program = c->program;
  int moved_to[MOST_STEPS], count = 0;
  for (int i = 0; i < program->step_count; i++) {
    kiln_cpu_step step = program->steps[i];
    if (!c->uses[i] && step.instruction.action != KILN_DO_STORE && step.instruction.action != KILN_DO_TAKE) continue;
    for (int k = 0; k < step.instruction.operand_count; k++)
      step.instruction.operands[k] = moved_to[step.instruction.operands[k]];
    program->steps[moved_to[i] = count++] = step;
  }
  program->step_count = count;
}

/* A result never takes the slot of an operand, which may be a row that every row of the result reads. */
static void assign_slots(kiln_cpu_program *program) {
  int last_use[MOST_STEPS] = {0}, busy_until[MOST_STEPS] = {0};
  for (int i = 0; i < program->step_count; i++) {
    const kiln_instruction *instruction = &program->steps[i].instruction;
    for (int k = 0; k < instruction->operand_count; k++) last_use[instruction->operands[k]] = i;
  }
  for (int i = 0; i < program->step_count; i++) {
    kiln_cpu_step *step = &program->steps[i];
    if (step->instruction.action == KILN_DO_IMMEDIATE) continue;
    if (step->instruction.action == KILN_DO_STORE) {
      if (step->stored == step->held) program->steps[step->instruction.operands[0]].store = i;
      continue;
    }
    while (step->slot < program->slot_count && busy_until[step->slot] >= i) step->slot++;
    busy_until[step->slot] = last_use[i];
    program->slot_count = KILN_MAX(program->slot_count, step->slot + 1);
  }
}

const kiln_cpu_program *kiln_cpu_compile(kiln_arena *arena, const kiln_isa *isa, const kiln_group *group,
                                         const kiln_expression *expression) {
  int count = expression->code.count;
  KILN_ASSERT(count <= KILN_MAX_INSTRUCTIONS);
  kiln_cpu_program *program = KILN_NEW(arena, kiln_cpu_program, 1);
  *program = (kiln_cpu_program){isa, group, expression, KILN_NEW(arena, kiln_cpu_step, count + 1)};
  compiler c = {arena, program};
  for (int i = 0; i < count; i++) c.step_of[i] = add_step(&c, expression->code.at[i]);
  if (expression == &group->prologue)
    add_step(&c, (kiln_instruction){.action = KILN_DO_STORE, .operands = {count - 1}, .access = KILN_ANCHOR_ACCESS});
  drop_unused(&c);
  assign_slots(program);
  return program;
}
