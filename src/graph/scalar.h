/* The scalar operations that maps are made of. */
#pragma once

#include "base/dtype.h"

/* X(constant, name, operand count, operand types). Operands share one type, which is also the result's, except:
 *   comparisons give bool; SELECT takes a bool first; CAST, BITCAST and QUANTIZE name their result's type.
 * Integers wrap. Integer DIV and REM truncate, and give 0 for a divisor of 0. Float REM is fmod. Integer POW with a
 * negative exponent truncates. MIN and MAX pass NaN on. ROUND goes to even. SIGN keeps NaN. AND, OR, XOR and NOT are
 * bitwise on integers and logical on bool. Shifts by the width or more, or by less than 0, shift everything out.
 * CAST is kiln_scalar_cast; BITCAST keeps the bits between types of one width. QUANTIZE takes a float32 number of
 * steps and a zero point, and gives an 8-bit float or an integer of up to 16 bits. For an integer it rounds the first
 * to even before it adds the second. The sum saturates, and NaN becomes the integer 0. */
#define KILN_SCALAR_OPS(X)             \
  X(CAST, cast, 1, ANY)                \
  X(BITCAST, bitcast, 1, ANY)          \
  X(NEG, neg, 1, NUMBER)               \
  X(ABS, abs, 1, NUMBER)               \
  X(SIGN, sign, 1, NUMBER)             \
  X(NOT, not, 1, BITS)                 \
  X(FLOOR, floor, 1, FLOAT)            \
  X(CEIL, ceil, 1, FLOAT)              \
  X(ROUND, round, 1, FLOAT)            \
  X(SQRT, sqrt, 1, FLOAT)              \
  X(EXP, exp, 1, FLOAT)                \
  X(EXPM1, expm1, 1, FLOAT)            \
  X(LOG, log, 1, FLOAT)                \
  X(LOG1P, log1p, 1, FLOAT)            \
  X(SIN, sin, 1, FLOAT)                \
  X(COS, cos, 1, FLOAT)                \
  X(TAN, tan, 1, FLOAT)                \
  X(ASIN, asin, 1, FLOAT)              \
  X(ACOS, acos, 1, FLOAT)              \
  X(ATAN, atan, 1, FLOAT)              \
  X(SINH, sinh, 1, FLOAT)              \
  X(COSH, cosh, 1, FLOAT)              \
  X(TANH, tanh, 1, FLOAT)              \
  X(ASINH, asinh, 1, FLOAT)            \
  X(ACOSH, acosh, 1, FLOAT)            \
  X(ATANH, atanh, 1, FLOAT)            \
  X(ERF, erf, 1, FLOAT)                \
  X(SIGMOID, sigmoid, 1, FLOAT)        \
  X(SILU, silu, 1, FLOAT)              \
  X(GELU, gelu, 1, FLOAT)              \
  X(GELU_TANH, gelu_tanh, 1, FLOAT)    \
  X(ADD, add, 2, NUMBER)               \
  X(SUB, sub, 2, NUMBER)               \
  X(MUL, mul, 2, NUMBER)               \
  X(DIV, div, 2, NUMBER)               \
  X(REM, rem, 2, NUMBER)               \
  X(POW, pow, 2, NUMBER)               \
  X(MIN, min, 2, ANY)                  \
  X(MAX, max, 2, ANY)                  \
  X(AND, and, 2, BITS)                 \
  X(OR, or, 2, BITS)                   \
  X(XOR, xor, 2, BITS)                 \
  X(SHIFT_LEFT, shift_left, 2, BITS)   \
  X(SHIFT_RIGHT, shift_right, 2, BITS) \
  X(QUANTIZE, quantize, 2, FLOAT)      \
  X(EQUAL, equal, 2, ANY)              \
  X(LESS, less, 2, ANY)                \
  X(LESS_EQUAL, less_equal, 2, ANY)    \
  X(SELECT, select, 3, ANY)

#define KILN_SCALAR_OP_CONSTANT(constant, name, arity, types) KILN_OP_##constant,
typedef enum { KILN_SCALAR_OPS(KILN_SCALAR_OP_CONSTANT) KILN_OP_COUNT } kiln_op;
#undef KILN_SCALAR_OP_CONSTANT

const char *kiln_op_name(kiln_op op);
int kiln_op_arity(kiln_op op);
/* Whether the operation is defined on operands of this type. */
bool kiln_op_accepts(kiln_op op, kiln_dtype dtype);
static inline bool kiln_op_compares(kiln_op op) { return op >= KILN_OP_EQUAL && op <= KILN_OP_LESS_EQUAL; }
static inline bool kiln_op_names_type(kiln_op op) { return op <= KILN_OP_BITCAST || op == KILN_OP_QUANTIZE; }

/* The reference meaning, over `count` elements: computed in 64 bits, then rounded or wrapped to `dtype`.
 * `operand_dtype` is the type of the last operand. `out` may be one of the operands. */
void kiln_op_apply(kiln_op op, kiln_dtype dtype, kiln_dtype operand_dtype, const kiln_scalar *const *operands,
                   kiln_scalar *out, int64_t count);
