// The scalar operations, with the meaning that graph/scalar.h gives them. TYPE is that of the operands.
#pragma once

#include "types.cuh"

template <int TO, int FROM> INLINE value_of<TO> op_cast(value_of<FROM> x) {
  if constexpr (TO == BOOL) return x != 0;
  else if constexpr (TO == FLOAT32 || TO == FLOAT64) return value_of<TO>(x);
  else if constexpr (is_half(TO) && (is_float(FROM) ? FROM != FLOAT64 : width_of(FROM) <= 16))
    return decode<TO>(encode<TO>(float(x)));
  else if constexpr (is_float(TO)) return minifloat_decode(TO, minifloat_encode(TO, double(x)));
  else if constexpr (is_float(FROM)) return x != x ? 0 : wrap<TO>(is_signed(TO) || x < 0 ? u64(i64(x)) : u64(x));
  else return wrap<TO>(word_of<TO>(x));
}

template <int TO, int FROM> INLINE value_of<TO> op_bitcast(value_of<FROM> x) { return decode<TO>(encode<FROM>(x)); }

// A zero point of 0 is known at compile time, and then costs nothing. Adding the constant rounds to a whole number, for
// all numbers that do not saturate anyway.
template <int TO> INLINE float shifted_steps(float steps, float zero) {
  constexpr float ROUNDER = 0x1.8p23F;
  if (zero == 0) return steps;
  return is_float(TO) ? steps + zero : __fsub_rn(__fadd_rn(steps, ROUNDER), ROUNDER - zero);
}

template <int TO, int FROM> INLINE value_of<TO> op_quantize(float steps, float zero) {
  return decode<TO>(encode_saturated<TO>(shifted_steps<TO>(steps, zero)));
}

#define UNARY(name) template <int TYPE, class T> INLINE T op_##name(T x)
#define BINARY(name) template <int TYPE, class T> INLINE T op_##name(T a, T b)
#define FROM_LIBRARY(name, function)                   \
  UNARY(name) {                                        \
    if constexpr (TYPE == FLOAT64) return function(x); \
    else return function##f(x);                        \
  }

FROM_LIBRARY(floor, floor)
FROM_LIBRARY(ceil, ceil)
FROM_LIBRARY(round, rint)
FROM_LIBRARY(sqrt, sqrt)
FROM_LIBRARY(exp, exp)
FROM_LIBRARY(expm1, expm1)
FROM_LIBRARY(log, log)
FROM_LIBRARY(log1p, log1p)
FROM_LIBRARY(sin, sin)
FROM_LIBRARY(cos, cos)
FROM_LIBRARY(tan, tan)
FROM_LIBRARY(asin, asin)
FROM_LIBRARY(acos, acos)
FROM_LIBRARY(atan, atan)
FROM_LIBRARY(sinh, sinh)
FROM_LIBRARY(cosh, cosh)
FROM_LIBRARY(tanh, tanh)
FROM_LIBRARY(asinh, asinh)
FROM_LIBRARY(acosh, acosh)
FROM_LIBRARY(atanh, atanh)
FROM_LIBRARY(erf, erf)

// The hardware's own approximations, which are within two units in the last place.
INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
constexpr float LOG2_E = 1.4426950408889634F;

UNARY(sigmoid) {
  if constexpr (TYPE == FLOAT64) return 1 / (1 + exp(-x));
  else return fast_reciprocal(1 + fast_exp2(-LOG2_E * x));
}
UNARY(silu) { return x * op_sigmoid<TYPE>(x); }
UNARY(gelu) { return T(0.5) * x * (1 + op_erf<TYPE>(x * T(0.7071067811865476))); }
UNARY(gelu_tanh) { return x * op_sigmoid<TYPE>(x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x)); }

// For results that are next rounded to 16 bits or fewer. The hardware's tanh is within 2^-11, as float16 is.
INLINE float tanh_gate(float x, float argument) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(argument));
  return fmaf(0.5F * x, argument, 0.5F * x);
}
UNARY(rough_silu) { return tanh_gate(x, 0.5F * x); }
UNARY(rough_gelu_tanh) { return tanh_gate(x, x * fmaf(x * x, 0.0356774081F, 0.7978845608F)); }
// A polynomial fitted to atanh(erf(x / sqrt(2))), which leaves GELU within 3e-5. It would turn back beyond the clamp.
UNARY(rough_gelu) {
  float square = fminf(x * x, 50);
  return tanh_gate(x, x * fmaf(square, fmaf(square, -3.53062672e-4F, 3.70151744e-2F), 0.79749739F));
}

UNARY(neg) {
  if constexpr (is_float(TYPE)) return -x;
  else return wrap<TYPE>(0 - word_of<TYPE>(x));
}
UNARY(abs) {
  if constexpr (TYPE == FLOAT64) return fabs(x);
  else if constexpr (is_float(TYPE)) return fabsf(x);
  else return is_signed(TYPE) && x <= 0 ? op_neg<TYPE>(x) : x;
}
UNARY(sign) { return x > 0 ? T(1) : x != x ? x : x == 0 ? T(0) : T(-1); }
template <int TYPE, class T> INLINE T op_not(T x) { return wrap<TYPE>(~x); }

// The intrinsics keep the compiler from fusing a product into a sum, which would move ties in index arithmetic.
#define ARITHMETIC(name, operator)                                      \
  BINARY(name) {                                                        \
    if constexpr (TYPE == FLOAT64) return __d##name##_rn(a, b);         \
    else if constexpr (is_float(TYPE)) return __f##name##_rn(a, b);     \
    else return wrap<TYPE>(word_of<TYPE>(a) operator word_of<TYPE>(b)); \
  }
ARITHMETIC(add, +)
ARITHMETIC(sub, -)
ARITHMETIC(mul, *)

// After a quantized product, whose sums are scaled and shifted, it may.
BINARY(rough_add) { return a + b; }
BINARY(rough_mul) { return a * b; }

BINARY(div) {
  if constexpr (is_float(TYPE)) return a / b;
  else return !b ? 0 : is_signed(TYPE) && b == T(-1) ? op_neg<TYPE>(a) : a / b;
}
BINARY(rem) {
  if constexpr (TYPE == FLOAT64) return fmod(a, b);
  else if constexpr (is_float(TYPE)) return fmodf(a, b);
  else return !b || (is_signed(TYPE) && b == T(-1)) ? 0 : a % b;
}
BINARY(pow) {
  if constexpr (TYPE == FLOAT64) return pow(a, b);
  else if constexpr (is_float(TYPE)) return powf(a, b);
  else {
    if (is_signed(TYPE) && b <= 0 && b) return a == 1 || a == T(-1) ? (b & 1 ? a : 1) : 0;
    word_of<TYPE> power = 1, square = a;
    for (; b; b >>= 1, square *= square) power *= b & 1 ? square : 1;
    return wrap<TYPE>(power);
  }
}
BINARY(min) {
  if constexpr (is_float(TYPE) && TYPE != FLOAT64) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  else if (b < a || b != b) a = b;
  return a;
}
BINARY(max) {
  if constexpr (is_float(TYPE) && TYPE != FLOAT64) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  else if (b > a || b != b) a = b;
  return a;
}
template <int TYPE, class T> INLINE T op_and(T a, T b) { return a & b; }
template <int TYPE, class T> INLINE T op_or(T a, T b) { return a | b; }
template <int TYPE, class T> INLINE T op_xor(T a, T b) { return a ^ b; }
BINARY(shift_left) { return word_of<TYPE>(b) < width_of(TYPE) ? wrap<TYPE>(word_of<TYPE>(a) << b) : 0; }
BINARY(shift_right) {
  return word_of<TYPE>(b) < width_of(TYPE) ? a >> b : is_signed(TYPE) ? a >> (8 * sizeof a - 1) : 0;
}

template <int TYPE, class T> INLINE u32 op_equal(T a, T b) { return a == b; }
template <int TYPE, class T> INLINE u32 op_less(T a, T b) { return a < b; }
template <int TYPE, class T> INLINE u32 op_less_equal(T a, T b) { return a <= b; }
template <int TYPE, class T> INLINE T op_select(u32 condition, T a, T b) { return condition ? a : b; }

// ---- Indexing

template <class INDEX> INLINE INDEX clamp_index(i64 index, INDEX length, bool &outside) {
  outside |= u64(index) >= u64(length);
  return INDEX(max(min(index, i64(length) - 1), 0LL));
}

// ---- Reductions, numbered as kiln_reduction

enum { SUM, PRODUCT, MAXIMUM, MINIMUM, ARGMAX, ARGMIN, REPLACE };

template <int HOW, int TYPE> INLINE value_of<TYPE> identity() {
  constexpr bool LOWEST = HOW == MAXIMUM || HOW == ARGMAX;
  if constexpr (HOW == SUM || HOW == PRODUCT) return HOW == PRODUCT;
  else if constexpr (is_float(TYPE)) return LOWEST ? -infinity() : infinity();
  else {
    word_of<TYPE> lowest = word_of<TYPE>(is_signed(TYPE)) << (width_of(TYPE) - 1);
    return wrap<TYPE>(LOWEST ? lowest : ~lowest);
  }
}

template <int HOW, int TYPE, class T> INLINE T combine(T a, T b) {
  if constexpr (HOW == SUM) return TYPE == BOOL ? T(a || b) : op_add<TYPE>(a, b);
  else if constexpr (HOW == PRODUCT) return op_mul<TYPE>(a, b);
  else if constexpr (HOW == MAXIMUM) return op_max<TYPE>(a, b);
  else if constexpr (HOW == MINIMUM) return op_min<TYPE>(a, b);
  else return b;
}
