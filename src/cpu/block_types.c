/* Blocks of types other than float32 and int32: how they are held, converted and computed on. What indices, masks and
 * coordinates need has a loop of its own, and the rest goes through the reference. */
#include <math.h>
#include <string.h>

#include "cpu/expression.h"

enum { RUN_LENGTH = 128 };

kiln_dtype kiln_cpu_held_as(kiln_dtype dtype) {
  switch (dtype) {
  case KILN_FLOAT64:
  case KILN_INT64:
  case KILN_UINT64: return dtype;
  case KILN_UINT32: return KILN_INT64;
  default: return kiln_is_float(dtype) ? KILN_FLOAT32 : KILN_INT32;
  }
}

/* ---- Loops over single elements */

#define OPERAND(type, number) ((const type *)(in[number].data + r * in[number].row_bytes))[i & in[number].column_mask]

/* Defines a block function by a formula in its operands a, b and c. */
#define LOOP(name, arity, out_type, a_type, type, formula)                                   \
  static void name(const kiln_block *block) {                                                \
    kiln_block_operand in[3] = {block->in[0], block->in[1], block->in[2]};                   \
    for (int64_t r = 0, columns = block->columns; r < block->rows; r++) {                    \
      typedef out_type result;                                                               \
      result *out = (result *)(block->out + r * block->out_row_bytes);                       \
      for (int64_t i = 0; i < columns; i++) {                                                \
        a_type a = OPERAND(a_type, 0);                                                       \
        type b = (arity) > 1 ? OPERAND(type, 1) : 0, c = (arity) > 2 ? OPERAND(type, 2) : 0; \
        (void)b, (void)c;                                                                    \
        out[i] = (result)(formula);                                                          \
      }                                                                                      \
    }                                                                                        \
  }
#define UNARY(name, out_type, type, formula) LOOP(name, 1, out_type, type, type, formula)
#define BINARY(name, out_type, type, formula) LOOP(name, 2, out_type, type, type, formula)

static inline int64_t truncated(float x) {
  if (fabsf(x) < 0x1p63F) return (int64_t)x;
  return isnan(x) ? 0 : x > 0 ? INT64_MAX : INT64_MIN;
}

// clang-format off
BINARY(long_add, uint64_t, uint64_t, a + b)
BINARY(long_sub, uint64_t, uint64_t, a - b)
BINARY(long_mul, uint64_t, uint64_t, a * b)
BINARY(long_min, int64_t, int64_t, KILN_MIN(a, b))
BINARY(long_max, int64_t, int64_t, KILN_MAX(a, b))
BINARY(long_equal, int32_t, int64_t, a == b)
BINARY(long_less, int32_t, int64_t, a < b)
BINARY(long_less_equal, int32_t, int64_t, a <= b)
LOOP(long_select, 3, int64_t, int32_t, int64_t, a ? b : c)
UNARY(bool_not, int32_t, int32_t, a ^ 1)
BINARY(float_pow, float, float, powf(a, b))
UNARY(float_to_long, int64_t, float, truncated(a))
UNARY(float_to_word, uint32_t, float, truncated(a))
UNARY(float_to_int8, int32_t, float, (int8_t)truncated(a))
UNARY(float_to_uint8, int32_t, float, (uint8_t)truncated(a))
UNARY(float_to_bool, int32_t, float, a != 0)
UNARY(long_to_float, float, int64_t, a)
UNARY(long_to_word, uint32_t, int64_t, a)
UNARY(long_to_bool, int32_t, int64_t, a != 0)
UNARY(word_to_long, int64_t, int32_t, a)
UNARY(word_to_bool, int32_t, int32_t, a != 0)
// clang-format on

static void round_floats(const kiln_block *block, kiln_dtype half) {
  uint16_t narrow[KILN_BLOCK_ELEMENTS];
  const kiln_block_operand *in = block->in;
  for (int64_t r = 0; r < block->rows; r++) {
    kiln_cast_elements(narrow, half, 1, in->data + r * in->row_bytes, KILN_FLOAT32, in->column_mask & 1,
                       block->columns);
    kiln_cast_elements(block->out + r * block->out_row_bytes, KILN_FLOAT32, 1, narrow, half, 1, block->columns);
  }
}

static void round_to_float16(const kiln_block *block) { round_floats(block, KILN_FLOAT16); }
static void round_to_bfloat16(const kiln_block *block) { round_floats(block, KILN_BFLOAT16); }

static kiln_block_function cast_function(const kiln_isa *isa, kiln_dtype to, kiln_dtype held) {
  static const struct {
    kiln_dtype held, to;
    kiln_block_function function;
  } casts[] = {{KILN_FLOAT32, KILN_FLOAT16, round_to_float16}, {KILN_FLOAT32, KILN_BFLOAT16, round_to_bfloat16},
               {KILN_FLOAT32, KILN_INT64, float_to_long},      {KILN_FLOAT32, KILN_INT32, float_to_word},
               {KILN_FLOAT32, KILN_INT8, float_to_int8},       {KILN_FLOAT32, KILN_UINT8, float_to_uint8},
               {KILN_FLOAT32, KILN_BOOL, float_to_bool},       {KILN_INT64, KILN_FLOAT32, long_to_float},
               {KILN_INT64, KILN_INT32, long_to_word},         {KILN_INT64, KILN_BOOL, long_to_bool},
               {KILN_INT32, KILN_INT64, word_to_long},         {KILN_INT32, KILN_BOOL, word_to_bool}};
  for (int i = 0; i < KILN_COUNT(casts); i++)
    if (casts[i].held == held && casts[i].to == to) return casts[i].function;
  if (held != KILN_INT32) return NULL;
  return to == KILN_FLOAT32 ? isa->word_to_float
         : to == KILN_INT8  ? isa->word_to_int8
         : to == KILN_UINT8 ? isa->word_to_uint8
                            : NULL;
}

/* Whether the result always lies in the range of the operands' type, so that a wider type needs no wrapping. */
static bool keeps_range(kiln_op op) {
  return op == KILN_OP_MIN || op == KILN_OP_MAX || op == KILN_OP_AND || op == KILN_OP_OR || op == KILN_OP_XOR ||
         op == KILN_OP_SELECT || kiln_op_compares(op);
}

kiln_block_function kiln_cpu_block_function(const kiln_isa *isa, kiln_op op, kiln_dtype to, kiln_dtype from) {
  static const kiln_block_function long_ops[KILN_OP_COUNT] = {
      [KILN_OP_ADD] = long_add,   [KILN_OP_SUB] = long_sub,       [KILN_OP_MUL] = long_mul,
      [KILN_OP_MIN] = long_min,   [KILN_OP_MAX] = long_max,       [KILN_OP_EQUAL] = long_equal,
      [KILN_OP_LESS] = long_less, [KILN_OP_SELECT] = long_select, [KILN_OP_LESS_EQUAL] = long_less_equal};
  kiln_dtype held = kiln_cpu_held_as(from);
  if (op == KILN_OP_CAST) return cast_function(isa, to, held);
  if (op == KILN_OP_QUANTIZE && kiln_is_byte(to))
    return to == KILN_INT8 ? isa->quantize_to_int8 : isa->quantize_to_uint8;
  if (held == KILN_FLOAT32) return op == KILN_OP_POW ? float_pow : isa->float_ops[op];
  if (op == KILN_OP_NOT && from == KILN_BOOL) return bool_not;
  if (op == KILN_OP_BITCAST && kiln_is_byte(to) && kiln_is_byte(from)) return cast_function(isa, to, held);
  if (held != from && !keeps_range(op)) return NULL;
  return held == KILN_INT32 ? isa->word_ops[op] : held == KILN_INT64 ? long_ops[op] : NULL;
}

void kiln_cpu_apply_slowly(const kiln_cpu_step *step, const kiln_block *block) {
  kiln_op op = step->instruction.op;
  int count = step->instruction.operand_count;
  kiln_dtype to = step->instruction.dtype, from = step->operand_dtypes[count - 1];
  if (op != KILN_OP_BITCAST && kiln_is_float(from)) from = kiln_cpu_held_as(from);
  if (!kiln_op_names_type(op) && kiln_is_float(to)) to = step->held;
  kiln_scalar values[3][RUN_LENGTH];
  for (int64_t r = 0; r < block->rows; r++)
    for (int64_t first = 0; first < block->columns; first += RUN_LENGTH) {
      int64_t length = KILN_MIN(block->columns - first, RUN_LENGTH);
      for (int i = 0; i < count; i++) {
        const kiln_block_operand *in = &block->in[i];
        kiln_dtype held = kiln_cpu_held_as(step->operand_dtypes[i]);
        int64_t offset = r * in->row_bytes + (first & in->column_mask) * (int64_t)kiln_dtype_bytes(held);
        kiln_scalars_load(values[i], in->data + offset, held, in->column_mask & 1, length);
      }
      kiln_op_apply(op, to, from, (const kiln_scalar *[]){values[0], values[1], values[2]}, values[0], length);
      kiln_scalars_store(block->out + r * block->out_row_bytes + first * step->held_bytes, step->held, 1, values[0],
                         length);
    }
}

/* ---- Copies */

static void transfer_row(void *to, kiln_dtype to_dtype, int64_t to_step, const void *from, kiln_dtype from_dtype,
                         int64_t step, int64_t count) {
  const uint8_t *bytes = from;
  int32_t *words = to;
  if (to_dtype == KILN_INT32 && from_dtype == KILN_BOOL)
    for (int64_t i = 0; i < count; i++) words[i * to_step] = bytes[i * step] != 0;
  else if (to_dtype == KILN_INT32 && from_dtype == KILN_UINT8)
    for (int64_t i = 0; i < count; i++) words[i * to_step] = bytes[i * step];
  else if (to_dtype == KILN_INT32 && from_dtype == KILN_INT8)
    for (int64_t i = 0; i < count; i++) words[i * to_step] = (bytes[i * step] ^ 0x80) - 0x80;
  else if (from_dtype == KILN_INT32 && (to_dtype == KILN_BOOL || to_dtype == KILN_UINT8 || to_dtype == KILN_INT8))
    for (int64_t i = 0; i < count; i++) ((uint8_t *)to)[i * to_step] = (uint8_t)((const int32_t *)from)[i * step];
  else kiln_cast_elements(to, to_dtype, to_step, from, from_dtype, step, count);
}

void kiln_cpu_transfer(const kiln_isa *isa, kiln_matrix to, kiln_dtype to_dtype, kiln_matrix from,
                       kiln_dtype from_dtype, int64_t rows, int64_t columns) {
  if (to_dtype == from_dtype && (to_dtype == KILN_FLOAT32 || to_dtype == KILN_INT32)) {
    isa->copy(to, from, rows, columns);
    return;
  }
  bool adjacent = to.column_step == 1 && from.column_step == 1;
  if (adjacent && to_dtype == KILN_INT32 && kiln_is_byte(from_dtype)) {
    isa->widen(to, from, rows, columns, from_dtype == KILN_INT8);
    return;
  }
  if (adjacent && from_dtype == KILN_INT32 && (kiln_is_byte(to_dtype) || to_dtype == KILN_BOOL)) {
    isa->narrow(to, from, rows, columns);
    return;
  }
  int64_t to_pitch = to.row_step * (int64_t)kiln_dtype_bytes(to_dtype);
  int64_t pitch = from.row_step * (int64_t)kiln_dtype_bytes(from_dtype);
  for (int64_t r = 0; r < rows; r++)
    transfer_row((char *)to.data + r * to_pitch, to_dtype, to.column_step, (const char *)from.data + r * pitch,
                 from_dtype, from.column_step, columns);
}
