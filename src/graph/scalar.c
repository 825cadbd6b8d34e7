#include "graph/scalar.h"

#include <math.h>

typedef enum { ACCEPTS_ANY, ACCEPTS_NUMBER, ACCEPTS_FLOAT, ACCEPTS_BITS } operand_types;

#define DESCRIBE(constant, name, arity, types) {#name, arity, ACCEPTS_##types},
static const struct {
  const char *name;
  int arity;
  operand_types types;
} ops[] = {KILN_SCALAR_OPS(DESCRIBE)};
#undef DESCRIBE

const char *kiln_op_name(kiln_op op) { return ops[op].name; }
int kiln_op_arity(kiln_op op) { return ops[op].arity; }

bool kiln_op_accepts(kiln_op op, kiln_dtype dtype) {
  switch (ops[op].types) {
  case ACCEPTS_NUMBER: return dtype != KILN_BOOL;
  case ACCEPTS_FLOAT: return kiln_is_float(dtype);
  case ACCEPTS_BITS: return !kiln_is_float(dtype);
  default: return true;
  }
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double apply_float(kiln_op op, double a, double b) {
  switch (op) {
  case KILN_OP_NEG: return -a;
  case KILN_OP_ABS: return fabs(a);
  case KILN_OP_SIGN: return isnan(a) ? a : (double)((a > 0) - (a < 0));
  case KILN_OP_FLOOR: return floor(a);
  case KILN_OP_CEIL: return ceil(a);
  case KILN_OP_ROUND: return rint(a);
  case KILN_OP_SQRT: return sqrt(a);
  case KILN_OP_EXP: return exp(a);
  case KILN_OP_EXPM1: return expm1(a);
  case KILN_OP_LOG: return log(a);
  case KILN_OP_LOG1P: return log1p(a);
  case KILN_OP_SIN: return sin(a);
  case KILN_OP_COS: return cos(a);
  case KILN_OP_TAN: return tan(a);
  case KILN_OP_ASIN: return asin(a);
  case KILN_OP_ACOS: return acos(a);
  case KILN_OP_ATAN: return atan(a);
  case KILN_OP_SINH: return sinh(a);
  case KILN_OP_COSH: return cosh(a);
  case KILN_OP_TANH: return tanh(a);
  case KILN_OP_ASINH: return asinh(a);
  case KILN_OP_ACOSH: return acosh(a);
  case KILN_OP_ATANH: return atanh(a);
  case KILN_OP_ERF: return erf(a);
  case KILN_OP_SIGMOID: return sigmoid(a);
  case KILN_OP_SILU: return a * sigmoid(a);
  /* These two avoid 1 + erf and 1 + tanh, which cancel for negative operands. */
  case KILN_OP_GELU: return a * erfc(-a * M_SQRT1_2) / 2;
  case KILN_OP_GELU_TANH: return a * sigmoid(M_2_SQRTPI * M_SQRT2 * (a + 0.044715 * a * a * a));
  case KILN_OP_ADD: return a + b;
  case KILN_OP_SUB: return a - b;
  case KILN_OP_MUL: return a * b;
  case KILN_OP_DIV: return a / b;
  case KILN_OP_REM: return fmod(a, b);
  case KILN_OP_POW: return pow(a, b);
  case KILN_OP_MIN: return a < b || isnan(a) ? a : b;
  case KILN_OP_MAX: return a > b || isnan(a) ? a : b;
  default: return NAN;
  }
}

static uint64_t integer_power(kiln_scalar base, kiln_scalar exponent, bool is_signed) {
  if (is_signed && exponent.i < 0) return base.i == 1 || base.i == -1 ? (exponent.u & 1 ? base.u : 1) : 0;
  uint64_t power = 1;
  for (; exponent.u; exponent.u >>= 1, base.u *= base.u)
    if (exponent.u & 1) power *= base.u;
  return power;
}

static bool integer_less(kiln_scalar a, kiln_scalar b, bool is_signed) { return is_signed ? a.i < b.i : a.u < b.u; }

/* Operands are extended to 64 bits and the caller wraps the result, so nothing here depends on the width. */
static uint64_t apply_integer(kiln_op op, kiln_scalar a, kiln_scalar b, bool is_signed) {
  uint64_t sign = is_signed && a.i < 0 ? UINT64_MAX : 0;
  switch (op) {
  case KILN_OP_NEG: return -a.u;
  case KILN_OP_ABS: return sign ? -a.u : a.u;
  case KILN_OP_SIGN: return sign | (a.u != 0);
  case KILN_OP_NOT: return ~a.u;
  case KILN_OP_ADD: return a.u + b.u;
  case KILN_OP_SUB: return a.u - b.u;
  case KILN_OP_MUL: return a.u * b.u;
  case KILN_OP_DIV: return !b.u ? 0 : !is_signed ? a.u / b.u : b.i == -1 ? -a.u : (uint64_t)(a.i / b.i);
  case KILN_OP_REM: return !b.u ? 0 : !is_signed ? a.u % b.u : b.i == -1 ? 0 : (uint64_t)(a.i % b.i);
  case KILN_OP_POW: return integer_power(a, b, is_signed);
  case KILN_OP_MIN: return integer_less(a, b, is_signed) ? a.u : b.u;
  case KILN_OP_MAX: return integer_less(a, b, is_signed) ? b.u : a.u;
  case KILN_OP_AND: return a.u & b.u;
  case KILN_OP_OR: return a.u | b.u;
  case KILN_OP_XOR: return a.u ^ b.u;
  case KILN_OP_SHIFT_LEFT: return b.u < 64 ? a.u << b.u : 0;
  case KILN_OP_SHIFT_RIGHT: return b.u < 64 ? ((a.u ^ sign) >> b.u) ^ sign : sign;
  default: return 0;
  }
}

static bool compare(kiln_op op, kiln_kind kind, kiln_scalar a, kiln_scalar b) {
  bool equal = kind == KILN_KIND_FLOAT ? a.f == b.f : a.u == b.u;
  bool less = kind == KILN_KIND_FLOAT ? a.f < b.f : integer_less(a, b, kind == KILN_KIND_SIGNED);
  return op == KILN_OP_EQUAL ? equal : op == KILN_OP_LESS ? less : less || equal;
}

static kiln_scalar bitcast(kiln_scalar value, kiln_dtype from, kiln_dtype to) {
  char bits[sizeof value] = {0};
  kiln_scalars_store(bits, from, 1, &value, 1);
  kiln_scalars_load(&value, bits, to, 1, 1);
  return value;
}

static void quantize(kiln_dtype dtype, const kiln_scalar *steps, const kiln_scalar *zero, kiln_scalar *out,
                     int64_t count) {
  double low = kiln_scalar_cast(kiln_dtype_lowest(dtype), dtype, KILN_FLOAT64).f,
         high = kiln_scalar_cast(kiln_dtype_highest(dtype), dtype, KILN_FLOAT64).f;
  bool whole = !kiln_is_float(dtype);
  for (int64_t i = 0; i < count; i++) {
    double sum = (whole ? rint(steps[i].f) : steps[i].f) + zero[i].f;
    out[i].f = sum < low ? low : sum > high ? high : sum;
  }
}

void kiln_op_apply(kiln_op op, kiln_dtype dtype, kiln_dtype operand_dtype, const kiln_scalar *const *operands,
                   kiln_scalar *out, int64_t count) {
  const kiln_scalar *a = operands[0], *b = operands[kiln_op_arity(op) > 1];
  kiln_kind kind = kiln_dtype_kind(operand_dtype);
  if (op == KILN_OP_CAST) {
    for (int64_t i = 0; i < count; i++) out[i] = a[i];
  } else if (op == KILN_OP_BITCAST) {
    for (int64_t i = 0; i < count; i++) out[i] = bitcast(a[i], operand_dtype, dtype);
  } else if (op == KILN_OP_QUANTIZE) {
    quantize(dtype, a, b, out, count);
  } else if (op == KILN_OP_SELECT) {
    for (int64_t i = 0; i < count; i++) out[i] = a[i].u ? b[i] : operands[2][i];
  } else if (kiln_op_compares(op)) {
    for (int64_t i = 0; i < count; i++) out[i].u = compare(op, kind, a[i], b[i]);
  } else if (kind == KILN_KIND_FLOAT) {
    for (int64_t i = 0; i < count; i++) out[i].f = apply_float(op, a[i].f, b[i].f);
  } else {
    uint64_t mask = dtype == KILN_BOOL ? 1 : UINT64_MAX;
    for (int64_t i = 0; i < count; i++) out[i].u = apply_integer(op, a[i], b[i], kind == KILN_KIND_SIGNED) & mask;
  }
  kiln_scalars_cast(out, op == KILN_OP_CAST || op == KILN_OP_QUANTIZE ? operand_dtype : dtype, dtype, count);
}
