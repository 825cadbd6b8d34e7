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

/* The largest vector up to `wanted` that stays within the innermost run of an instruction's strides. */
static int vector_within_run(const kiln_shape *domain, const kiln_size *strides, kiln_axes axes, int wanted) {
  kiln_run runs[KILN_MAX_RANK];
  if (!kiln_find_runs(domain, strides, axes, runs)) return 1;
  kiln_size length = kiln_size_of(1);
  for (int i = 0; i < runs[0].axes.count; i++) length = kiln_size_mul(length, domain->dims[runs[0].axes.at[i]]);
  while (!kiln_size_divisible(length, wanted)) wanted /= 2;
  return wanted;
}

int kiln_widest_vector(const kiln_group *group, const kiln_expression *expression, kiln_axes axes, int wanted) {
  bool is_map = !group->anchor || (expression == &group->epilogue && kiln_is_norm_factor(group->anchor));
  KILN_EACH(instruction, expression->code) {
    const kiln_size *strides = strides_of(group, instruction);
    if (strides && (!is_map || instruction->action == KILN_DO_STORE))
      wanted = vector_within_run(&expression->domain, strides, axes, wanted);
  }
  return wanted;
}

static bool changes_along(const kiln_access *access, kiln_axes axes) {
  for (int i = 0; i < axes.count; i++)
    if (!kiln_size_is(access->layout.strides[axes.at[i]], 0)) return true;
  return false;
}

int kiln_fetched_words(const kiln_group *group, const kiln_expression *expression, int vector, kiln_axes repeated) {
  int words = 0;
  KILN_EACH(instruction, expression->code) {
    if (instruction->action != KILN_DO_LOAD) continue;
    const kiln_access *access = &group->accesses.at[instruction->access];
    if (!repeated.count || changes_along(access, repeated))
      words += (int)kiln_ceil_div(vector * (int64_t)kiln_dtype_bytes(access->dtype), 4);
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
  const char *first, *step, *spacing;
  const char *each; /* the offset of element v */
  bool irregular;   /* Only `each` describes them. */
} footprint;

/* Whether vectors start aligned, `lead` elements before the first. The innermost `inner` runs lie within a vector. */
static bool is_aligned(const printer *p, const kiln_access *access, int lead, int inner) {
  int count = (int)KILN_MIN((size_t)p->coordinates->vector, 16 / kiln_dtype_bytes(access->dtype));
  bool aligned = kiln_size_divisible(kiln_size_plus(access->layout.offset, -lead), count);
  for (int c = 0; c < KILN_COORDINATES; c++) {
    kiln_run runs[KILN_MAX_RANK];
    int run_count = kiln_find_runs(&access->shape, access->layout.strides, p->coordinates->axes[c], runs);
    for (int i = c == p->coordinates->vector_coordinate ? inner : 0; i < run_count; i++)
      aligned &= kiln_size_divisible(runs[i].stride, count);
  }
  return aligned;
}

/* Adjacent elements with each pair swapped, as rotary embeddings read them. */
static bool is_swapped(const printer *p, const kiln_access *access, kiln_axes axes) {
  kiln_run runs[KILN_MAX_RANK];
  if (kiln_find_runs(&access->shape, access->layout.strides, axes, runs) < 2 || runs[0].axes.count != 1) return false;
  return kiln_size_is(access->shape.dims[runs[0].axes.at[0]], 2) && kiln_size_is(runs[0].stride, -1) &&
         kiln_size_is(runs[1].stride, 2) &&
         kiln_size_divisible(access->shape.dims[runs[1].axes.at[0]], p->coordinates->vector / 2) &&
         is_aligned(p, access, 1, 2);
}

static footprint footprint_of(const printer *p, const kiln_instruction *instruction) {
  kiln_source *source = p->source;
  const kiln_shape *domain = &p->expression->domain;
  const kiln_size *strides = strides_of(source->group, instruction);
  int vector = p->coordinates->vector, c = p->coordinates->vector_coordinate;
  kiln_axes axes = p->coordinates->axes[c];
  bool wide = instruction->action == KILN_DO_RAMP,
       accesses = instruction->action == KILN_DO_LOAD || instruction->action == KILN_DO_STORE;
  const kiln_access *access = accesses ? &source->group->accesses.at[instruction->access] : NULL;
  kiln_size step = kiln_size_of(0);
  if (vector > 1) kiln_single_stride(domain, strides, axes, &step);
  footprint f = {kiln_source_offset(source, domain, strides, KILN_COORDINATES, p->coordinates->axes, wide),
                 (wide ? kiln_source_wide_size : kiln_source_size)(source, step), "STRIDED"};
  f.each = kiln_sprintf(source->arena, "%s + %sv * %s", f.first, wide ? "(u64)" : "", f.step);
  if (vector_within_run(domain, strides, axes, vector) == vector) {
    if (kiln_size_is(step, 0)) f.spacing = "SAME";
    if (kiln_size_is(step, 1) && access && is_aligned(p, access, 0, 1)) f.spacing = "PACKED";
  } else if (access && is_swapped(p, access, axes)) {
    f.spacing = "SWAPPED";
  } else {
    f.irregular = true;
    f.each = kiln_sprintf(source->arena, "[&](index_t c%d) { return %s; }(c%d | v)", c, f.first, c);
  }
  return f;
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
    bool varies = changes_along(&p->source->group->accesses.at[instruction->access], p->coordinates->axes[1]);
    kiln_print(&body, "  if (WHICH & %s)", varies ? "VARYING" : "STEADY");
    if (f.irregular)
      kiln_print(&body, "  in.x%d.gather(P.tensors[%d], [&](int v) { return %s; });\n", number, instruction->access,
                 f.each);
    else kiln_print(&body, "  in.x%d.fetch(P.tensors[%d], %s, %s);\n", number, instruction->access, f.first, f.step);
  }
  kiln_print(text, "};\ntemplate <int WHICH = VARYING | STEADY> INLINE void fetch" SIGNATURE "inputs &in) {\n%s}\n",
             kiln_text_string(&body));
}

static void print_take(const printer *p, const kiln_instruction *instruction) {
  kiln_source *source = p->source;
  const kiln_access *data = &source->group->accesses.at[instruction->access];
  footprint f = footprint_of(p, instruction);
  for (int i = 0; i < instruction->operand_count; i++)
    if (kiln_size_least(data->shape.dims[i]) < 1)
      kiln_print(&source->text, "%s == 0 ? (%s = true, 0) : ", kiln_source_size(source, data->shape.dims[i]),
                 instruction->checked ? "fault" : "clamped");
  kiln_print(&source->text, "load<%s>(P.tensors[%d], %s", stored_type(p, instruction), instruction->access, f.each);
  for (int i = 0; i < instruction->operand_count; i++)
    kiln_print(&source->text, " + clamp_index(t%d, %s, %s) * %s", instruction->operands[i],
               kiln_source_size(source, data->shape.dims[i]), instruction->checked ? "fault" : "clamped",
               kiln_source_size(source, data->layout.strides[i]));
  kiln_print(&source->text, ")");
}

static const kiln_instruction *operand_of(const printer *p, const kiln_instruction *instruction, int index) {
  return &p->expression->code.at[instruction->operands[index]];
}

/* Whether an activation's result is only ever stored in 16 bits or fewer, perhaps after a residual is added. */
static bool is_rounded_next(const printer *p, const kiln_instruction *instruction) {
  const kiln_group *group = p->source->group;
  bool quantizes = false, scales = false, rounded = true;
  for (const kiln_instruction *later = instruction + 1; later < p->expression->code.at + p->expression->code.count;
       later++) {
    if (later->action == KILN_DO_STORE) rounded &= kiln_dtype_bits(group->accesses.at[later->access].dtype) <= 16;
    if (later->action != KILN_DO_OP || later->op == KILN_OP_ADD || later->op == KILN_OP_CAST) continue;
    quantizes |= later->op == KILN_OP_QUANTIZE;
    scales |= later->op == KILN_OP_MUL;
    rounded &= later->op == KILN_OP_QUANTIZE || later->op == KILN_OP_MUL;
  }
  return rounded && quantizes >= scales;
}

/* Whether the operation may take the form that trades its last bits for speed. */
static bool may_be_rough(const printer *p, const kiln_instruction *instruction) {
  const kiln_value *anchor = p->source->group->anchor;
  kiln_op op = instruction->op;
  if (!anchor || !kiln_is_matrix_work(anchor) || kiln_dtype_bits(anchor->operand_dtype) > 16 ||
      !kiln_is_float(instruction->dtype) || instruction->dtype == KILN_FLOAT64)
    return false;
  if (op == KILN_OP_ADD || op == KILN_OP_MUL) return kiln_is_quantized_product(anchor);
  return (op == KILN_OP_SILU || op == KILN_OP_GELU || op == KILN_OP_GELU_TANH) && is_rounded_next(p, instruction);
}

/* The quantization whose result a STORE writes, and which it can do best itself; or NULL. */
static const kiln_instruction *stored_quantization(const printer *p, const kiln_instruction *store) {
  const kiln_instruction *stored = operand_of(p, store, 0);
  return stored->action == KILN_DO_OP && stored->op == KILN_OP_QUANTIZE && stored->dtype == store->dtype ? stored
                                                                                                         : NULL;
}

static void print_operation(const printer *p, const kiln_instruction *instruction) {
  kiln_text *text = &p->source->text;
  kiln_dtype operand_dtype = operand_of(p, instruction, instruction->operand_count - 1)->dtype;
  kiln_print(text, "op_%s%s<", may_be_rough(p, instruction) ? "rough_" : "", kiln_op_name(instruction->op));
  if (kiln_op_names_type(instruction->op)) kiln_print(text, "%s, ", kiln_source_type(p->source, instruction->dtype));
  kiln_print(text, "%s>(", kiln_source_type(p->source, operand_dtype));
  for (int i = 0; i < instruction->operand_count; i++)
    kiln_print(text, "%st%d", i ? ", " : "", instruction->operands[i]);
  kiln_print(text, ")");
}

static void print_instruction(const printer *p, const kiln_instruction *instruction, int number) {
  kiln_source *source = p->source;
  kiln_text *text = &source->text;
  if (instruction->action == KILN_DO_STORE) {
    const kiln_instruction *quantization = stored_quantization(p, instruction);
    if (quantization)
      kiln_print(text, "    y%d[v] = shifted_steps<%s>(t%d, t%d);\n", number, stored_type(p, instruction),
                 quantization->operands[0], quantization->operands[1]);
    else kiln_print(text, "    y%d[v] = t%d;\n", number, instruction->operands[0]);
    return;
  }
  kiln_print(text, "    value_of<%s> t%d = ", kiln_source_type(source, instruction->dtype), number);
  if (instruction->action == KILN_DO_OP) print_operation(p, instruction);
  if (instruction->action == KILN_DO_IMMEDIATE)
    kiln_print(text, "%s", kiln_source_scalar(source, instruction->dtype, instruction->immediate));
  if (instruction->action == KILN_DO_LOAD) kiln_print(text, "in.x%d[v]", number);
  if (instruction->action == KILN_DO_ANCHOR) kiln_print(text, "values[v]");
  if (instruction->action == KILN_DO_TAKE) print_take(p, instruction);
  if (instruction->action == KILN_DO_RAMP)
    kiln_print(text, "%s + %s", kiln_source_wide_size(source, instruction->ramp->offset),
               footprint_of(p, instruction).each);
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
      kiln_print(text, "  value_of<%s> y%d[%d];\n",
                 stored_quantization(p, &code[i]) ? "FLOAT32" : stored_type(p, &code[i]), i, vector);
  kiln_print(text, "  UNROLL for (int v = 0; v < %d; v++) {\n", vector);
  for (int i = 0; i < count; i++) print_instruction(p, &code[i], i);
  if (is_prologue) kiln_print(text, "    values[v] = t%d;\n", count - 1);
  kiln_print(text, "  }\n");
  for (int i = 0; i < count; i++) {
    if (code[i].action != KILN_DO_STORE) continue;
    footprint f = footprint_of(p, &code[i]);
    kiln_print(text, "  store%s<%s, %d, %s>(P.tensors[%d], %s, %s, y%d);\n",
               stored_quantization(p, &code[i]) ? "_saturated" : "", stored_type(p, &code[i]), vector, f.spacing,
               code[i].access, f.first, f.step, i);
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
