/* Prints a group's scalar expressions as CUDA C. */
#include "cuda/source.h"

/* The strides of an instruction along the axes of the domain, or NULL if it has none. */
static const kiln_size *strides_of(const kiln_group *group, const kiln_instruction *instruction) {
  if (instruction->action == KILN_DO_RAMP) return instruction->ramp->strides;
  if (instruction->action == KILN_DO_TAKE)
    return group->accesses.at[instruction->access].layout.strides + instruction->operand_count;
  bool accesses = instruction->action == KILN_DO_LOAD || instruction->action == KILN_DO_STORE;
  return accesses ? group->accesses.at[instruction->access].layout.strides : NULL;
}

int kiln_widest_vector(const kiln_group *group, const kiln_expression *expression, kiln_axes axes, int wanted) {
  KILN_EACH(instruction, expression->code) {
    const kiln_size *strides = strides_of(group, instruction);
    if (!strides) continue;
    kiln_run runs[KILN_MAX_RANK];
    if (!kiln_find_runs(&expression->domain, strides, axes, runs)) return 1;
    kiln_size length = kiln_size_of(1);
    for (int i = 0; i < runs[0].axes.count; i++)
      length = kiln_size_mul(length, expression->domain.dims[runs[0].axes.at[i]]);
    while (!kiln_size_divisible(length, wanted)) wanted /= 2;
  }
  return wanted;
}

int kiln_fetched_words(const kiln_group *group, const kiln_expression *expression, int vector, kiln_axes repeated) {
  int words = 0;
  KILN_EACH(instruction, expression->code) {
    if (instruction->action != KILN_DO_LOAD) continue;
    const kiln_access *access = &group->accesses.at[instruction->access];
    bool changes = !repeated.count;
    for (int i = 0; i < repeated.count; i++) changes |= !kiln_size_is(access->layout.strides[repeated.at[i]], 0);
    if (changes) words += (int)kiln_ceil_div(vector * (int64_t)kiln_dtype_bytes(access->dtype), 4);
  }
  return words;
}

typedef struct {
  kiln_source *source;
  const kiln_expression *expression;
  const kiln_coordinates *coordinates;
} printer;

/* How an instruction's elements for one thread lie. */
typedef struct {
  const char *offset, *step, *spacing;
} footprint;

static bool is_aligned(const printer *p, const kiln_access *access) {
  int count = (int)KILN_MIN((size_t)p->coordinates->vector, 16 / kiln_dtype_bytes(access->dtype));
  bool aligned = kiln_size_divisible(access->layout.offset, count);
  for (int c = 0; c < KILN_COORDINATES; c++) {
    kiln_run runs[KILN_MAX_RANK];
    int run_count = kiln_find_runs(&access->shape, access->layout.strides, p->coordinates->axes[c], runs);
    for (int i = c == p->coordinates->vector_coordinate; i < run_count; i++)
      aligned &= kiln_size_divisible(runs[i].stride, count);
  }
  return aligned;
}

static footprint footprint_of(const printer *p, const kiln_instruction *instruction) {
  const kiln_group *group = p->source->group;
  const kiln_coordinates *coordinates = p->coordinates;
  const kiln_size *strides = strides_of(group, instruction);
  bool wide = instruction->action == KILN_DO_RAMP;
  kiln_size step = kiln_size_of(0);
  if (coordinates->vector > 1)
    kiln_single_stride(&p->expression->domain, strides, coordinates->axes[coordinates->vector_coordinate], &step);
  bool packed = (instruction->action == KILN_DO_LOAD || instruction->action == KILN_DO_STORE) &&
                kiln_size_is(step, 1) && is_aligned(p, &group->accesses.at[instruction->access]);
  return (footprint){
      kiln_source_offset(p->source, &p->expression->domain, strides, KILN_COORDINATES, coordinates->axes, wide),
      (wide ? kiln_source_wide_size : kiln_source_size)(p->source, step),
      kiln_size_is(step, 0) ? "SAME"
      : packed              ? "PACKED"
                            : "STRIDED"};
}

static const char *stored_type(const printer *p, const kiln_instruction *instruction) {
  return kiln_source_type(p->source, p->source->group->accesses.at[instruction->access].dtype);
}

#define SIGNATURE "(const parameters &P, index_t c0, index_t c1, index_t c2, "

static void print_fetch(const printer *p) {
  kiln_text *text = &p->source->text, body = {.arena = p->source->arena};
  kiln_print(text, "struct inputs {\n");
  KILN_EACH(instruction, p->expression->code) {
    if (instruction->action != KILN_DO_LOAD) continue;
    int number = (int)(instruction - p->expression->code.at);
    footprint f = footprint_of(p, instruction);
    kiln_print(text, "  fetched<%s, %d, %s> x%d;\n", stored_type(p, instruction), p->coordinates->vector, f.spacing,
               number);
    kiln_print(&body, "  in.x%d.fetch(P.tensors[%d], %s, %s);\n", number, instruction->access, f.offset, f.step);
  }
  kiln_print(text, "};\nINLINE void fetch" SIGNATURE "inputs &in) {\n%s}\n", kiln_text_string(&body));
}

static void print_take(const printer *p, const kiln_instruction *instruction) {
  kiln_source *source = p->source;
  const kiln_access *data = &source->group->accesses.at[instruction->access];
  footprint f = footprint_of(p, instruction);
  for (int i = 0; i < instruction->operand_count; i++)
    if (kiln_size_least(data->shape.dims[i]) < 1)
      kiln_print(&source->text, "%s == 0 ? (%s = true, 0) : ", kiln_source_size(source, data->shape.dims[i]),
                 instruction->checked ? "fault" : "clamped");
  kiln_print(&source->text, "load<%s>(P.tensors[%d], %s + v * %s", stored_type(p, instruction), instruction->access,
             f.offset, f.step);
  for (int i = 0; i < instruction->operand_count; i++)
    kiln_print(&source->text, " + clamp_index(t%d, %s, %s) * %s", instruction->operands[i],
               kiln_source_size(source, data->shape.dims[i]), instruction->checked ? "fault" : "clamped",
               kiln_source_size(source, data->layout.strides[i]));
  kiln_print(&source->text, ")");
}

static void print_operation(const printer *p, const kiln_instruction *instruction) {
  kiln_text *text = &p->source->text;
  kiln_dtype operand_dtype = p->expression->code.at[instruction->operands[instruction->operand_count - 1]].dtype;
  kiln_print(text, "op_%s<", kiln_op_name(instruction->op));
  if (instruction->op == KILN_OP_CAST || instruction->op == KILN_OP_BITCAST)
    kiln_print(text, "%s, ", kiln_source_type(p->source, instruction->dtype));
  kiln_print(text, "%s>(", kiln_source_type(p->source, operand_dtype));
  for (int i = 0; i < instruction->operand_count; i++)
    kiln_print(text, "%st%d", i ? ", " : "", instruction->operands[i]);
  kiln_print(text, ")");
}

static void print_instruction(const printer *p, const kiln_instruction *instruction, int number) {
  kiln_source *source = p->source;
  kiln_text *text = &source->text;
  if (instruction->action == KILN_DO_STORE) {
    kiln_print(text, "    y%d[v] = t%d;\n", number, instruction->operands[0]);
    return;
  }
  kiln_print(text, "    value_of<%s> t%d = ", kiln_source_type(source, instruction->dtype), number);
  if (instruction->action == KILN_DO_OP) print_operation(p, instruction);
  if (instruction->action == KILN_DO_IMMEDIATE)
    kiln_print(text, "%s", kiln_source_scalar(source, instruction->dtype, instruction->immediate));
  if (instruction->action == KILN_DO_LOAD) kiln_print(text, "in.x%d[v]", number);
  if (instruction->action == KILN_DO_ANCHOR) kiln_print(text, "values[v]");
  if (instruction->action == KILN_DO_TAKE) print_take(p, instruction);
  if (instruction->action == KILN_DO_RAMP) {
    footprint f = footprint_of(p, instruction);
    kiln_print(text, "%s + %s + u64(v) * %s", kiln_source_wide_size(source, instruction->ramp->offset), f.offset,
               f.step);
  }
  kiln_print(text, ";\n");
}

static void print_finish(const printer *p, bool is_prologue) {
  kiln_text *text = &p->source->text;
  const kiln_instruction *code = p->expression->code.at;
  int count = p->expression->code.count, vector = p->coordinates->vector;
  kiln_print(text, "INLINE void finish" SIGNATURE "const inputs &in, %sanchor_t *values) {\n",
             is_prologue ? "" : "const ");
  kiln_print(text, "  bool fault = false, clamped = false;\n");
  for (int i = 0; i < count; i++)
    if (code[i].action == KILN_DO_STORE)
      kiln_print(text, "  value_of<%s> y%d[%d];\n", stored_type(p, &code[i]), i, vector);
  kiln_print(text, "  UNROLL for (int v = 0; v < %d; v++) {\n", vector);
  for (int i = 0; i < count; i++) print_instruction(p, &code[i], i);
  if (is_prologue) kiln_print(text, "    values[v] = t%d;\n", count - 1);
  kiln_print(text, "  }\n");
  for (int i = 0; i < count; i++) {
    if (code[i].action != KILN_DO_STORE) continue;
    footprint f = footprint_of(p, &code[i]);
    kiln_print(text, "  store<%s, %d, %s>(P.tensors[%d], %s, %s, y%d);\n", stored_type(p, &code[i]), vector, f.spacing,
               code[i].access, f.offset, f.step, i);
  }
  kiln_print(text, "  if (fault) *P.fault = P.fault_code;\n}\n");
}

void kiln_define_expression(kiln_source *source, const kiln_expression *expression,
                            const kiln_coordinates *coordinates) {
  const kiln_value *anchor = source->group->anchor;
  bool is_prologue = expression == &source->group->prologue;
  kiln_dtype dtype = !anchor ? KILN_FLOAT32 : is_prologue ? anchor->inputs[0]->dtype : anchor->dtype;
  printer p = {source, expression, coordinates};
  kiln_print(&source->text, "namespace %s {\ntypedef value_of<%s> anchor_t;\n", is_prologue ? "prologue" : "epilogue",
             kiln_source_type(source, dtype));
  print_fetch(&p);
  print_finish(&p, is_prologue);
  kiln_print(&source->text, "}\n");
}
