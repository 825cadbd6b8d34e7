/* Scalar operations over blocks of floats and of words. */
#pragma once

#include "cpu/simd/functions.h"

typedef floats (*lane_function)(floats a, floats b, floats c);

/* Beyond its arity, `function` is given operands over again. It ignores them, so their loads cost nothing. */
INLINE void map_block(const kiln_block *block, int arity, lane_function function) {
  kiln_block_operand a = block->in[0], b = block->in[arity > 1], c = block->in[arity - 1];
  int64_t rest = block->columns % LANES, whole_bytes = 4 * (block->columns - rest), out_bytes = block->out_row_bytes;
  char *out = block->out;
  for (int64_t rows = block->rows; rows > 0; rows--) {
    int64_t at = 0;
    for (; at < whole_bytes; at += sizeof(floats))
      store(out + at, function(load(a.data + (at & a.column_mask)), load(b.data + (at & b.column_mask)),
                               load(c.data + (at & c.column_mask))));
    if (rest)
      store_first(out + at,
                  function(load_first(a.data + (at & a.column_mask), rest),
                           load_first(b.data + (at & b.column_mask), rest),
                           load_first(c.data + (at & c.column_mask), rest)),
                  rest);
    out += out_bytes, a.data += a.row_bytes, b.data += b.row_bytes, c.data += c.row_bytes;
  }
}

/* Defines the block function `name` by a formula in the vectors a, b and c of `type`. */
#define BLOCK_FUNCTION(name, arity, type, formula)                        \
  INLINE floats name##_lanes(floats first, floats second, floats third) { \
    type a = (type)first, b = (type)second, c = (type)third;              \
    (void)b, (void)c;                                                     \
    return (floats)(formula);                                             \
  }                                                                       \
  static void name(const kiln_block *block) { map_block(block, arity, name##_lanes); }

/* X(op, arity, formula) */
// clang-format off
#define FLOAT_OPS(X)                                                     \
  X(NEG, 1, -a)                                                          \
  X(ABS, 1, magnitude(a))                                                \
  X(SIGN, 1, choose(magnitude(a) > 0, with_sign_of(a, splat(1)), a + 0)) \
  X(FLOOR, 1, round_down(a))                                             \
  X(CEIL, 1, -round_down(-a))                                            \
  X(ROUND, 1, round_even(a))                                             \
  X(SQRT, 1, square_root(a))                                             \
  X(EXP, 1, exp_of(a))                                                   \
  X(EXPM1, 1, expm1_of(a))                                               \
  X(LOG, 1, log_of(a))                                                   \
  X(LOG1P, 1, log1p_of(a))                                               \
  X(SIN, 1, sine_of(a, 0))                                               \
  X(COS, 1, sine_of(a, 1))                                               \
  X(TANH, 1, tanh_of(a))                                                 \
  X(ERF, 1, erf_of(a))                                                   \
  X(SIGMOID, 1, sigmoid_of(a))                                           \
  X(SILU, 1, silu_of(a))                                                 \
  X(GELU, 1, gelu_of(a))                                                 \
  X(GELU_TANH, 1, gelu_tanh_of(a))                                       \
  X(ADD, 2, a + b)                                                       \
  X(SUB, 2, a - b)                                                       \
  X(MUL, 2, a * b)                                                       \
  X(DIV, 2, a / b)                                                       \
  X(MIN, 2, minimum(a, b))                                               \
  X(MAX, 2, maximum(a, b))                                               \
  X(EQUAL, 2, -(a == b))                                                 \
  X(LESS, 2, -(a < b))                                                   \
  X(LESS_EQUAL, 2, -(a <= b))                                            \
  X(SELECT, 3, choose((words)a == 0, c, b))

/* The operands are unsigned, so that arithmetic wraps. */
#define WORD_OPS(X)                                                      \
  X(NEG, 1, -a)                                                          \
  X(NOT, 1, ~a)                                                          \
  X(ADD, 2, a + b)                                                       \
  X(SUB, 2, a - b)                                                       \
  X(MUL, 2, a * b)                                                       \
  X(MIN, 2, choose((words)a < (words)b, (floats)a, (floats)b))           \
  X(MAX, 2, choose((words)a > (words)b, (floats)a, (floats)b))           \
  X(AND, 2, a & b)                                                       \
  X(OR, 2, a | b)                                                        \
  X(XOR, 2, a ^ b)                                                       \
  X(EQUAL, 2, -(a == b))                                                 \
  X(LESS, 2, -((words)a < (words)b))                                     \
  X(LESS_EQUAL, 2, -((words)a <= (words)b))                              \
  X(SELECT, 3, choose(a == 0, (floats)c, (floats)b))
// clang-format on

#define DEFINE_FLOAT_OP(op, arity, formula) BLOCK_FUNCTION(float_##op, arity, floats, formula)
#define DEFINE_WORD_OP(op, arity, formula) BLOCK_FUNCTION(word_##op, arity, unsigned_words, formula)
FLOAT_OPS(DEFINE_FLOAT_OP)
WORD_OPS(DEFINE_WORD_OP)
BLOCK_FUNCTION(word_to_float, 1, words, __builtin_convertvector(a, floats))
BLOCK_FUNCTION(word_to_int8, 1, words, ((a & 0xFF) ^ 0x80) - 0x80)
BLOCK_FUNCTION(word_to_uint8, 1, words, a & 0xFF)
BLOCK_FUNCTION(quantize_to_int8, 2, floats, quantized(round_even(a) + b, splat(INT8_MIN), splat(INT8_MAX), (words){0}))
BLOCK_FUNCTION(quantize_to_uint8, 2, floats, quantized(round_even(a) + b, splat(0), splat(UINT8_MAX), (words){0}))

#define LIST_FLOAT_OP(op, arity, formula) [KILN_OP_##op] = float_##op,
#define LIST_WORD_OP(op, arity, formula) [KILN_OP_##op] = word_##op,
static const kiln_block_function float_ops[KILN_OP_COUNT] = {FLOAT_OPS(LIST_FLOAT_OP)};
static const kiln_block_function word_ops[KILN_OP_COUNT] = {WORD_OPS(LIST_WORD_OP)};
