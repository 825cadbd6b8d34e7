/* Transcendental functions on vectors, without branches or tables. Most polynomials are minimax fits over the ranges
 * named. docs/cpu.md gives the error bounds, and tests/c/test_cpu_tactics.c checks them. */
#pragma once

#include "cpu/simd/vector.h"

/* The coefficients come from the highest power down. */
#define POLYNOMIAL(x, ...) horner(x, (const float[]){__VA_ARGS__}, KILN_COUNT(((const float[]){__VA_ARGS__})))

INLINE floats horner(floats x, const float *coefficients, int count) {
  floats sum = splat(coefficients[0]);
  UNROLLED for (int i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
  return sum;
}

static const float LOG2_E = 1.44269504F;
/* ln 2 in two parts. The first is short, so its products with exponents are exact. */
static const float LN2_HIGH = 0.693359375F, LN2_LOW = -2.12194440e-4F;
/* Adding this rounds a number to an integer n, and leaves the exponent field of 2^n in the low bits. */
static const float ROUNDER = 0x1.8p23F + 127;

INLINE floats power_of_two(floats rounded) { return (floats)((unsigned_words)rounded << 23); }

/* e^x / 2^n, where n is the integer nearest to x / ln 2. */
INLINE floats exp_fraction(floats x, floats n) {
  floats r = multiply_add(n, splat(-LN2_LOW), multiply_add(n, splat(-LN2_HIGH), x));
  return POLYNOMIAL(r, 0.0082902927F, 0.0418981202F, 0.166676372F, 0.499991477F, 0.999999702F, 1);
}

/* For x <= 0. A result that would be subnormal is 0. */
INLINE floats exp_of_negative(floats x) {
  floats rounded = multiply_add(x, splat(LOG2_E), splat(ROUNDER));
  return zero_where(x < -87.33F, exp_fraction(x, rounded - ROUNDER) * power_of_two(rounded));
}

/* For -126 <= x <= 127. */
INLINE floats exp2_of(floats x) {
  floats rounded = x + ROUNDER, r = x - (rounded - ROUNDER);
  return POLYNOMIAL(r, 0.00132647424F, 0.00967151765F, 0.0555073358F, 0.240222424F, 0.693147004F, 1) *
         power_of_two(rounded);
}

/* Scaling in two halves lets the result overflow, or become subnormal, as it should. */
INLINE floats exp_of(floats x) {
  x = lesser_of(splat(89), greater_of(splat(-105), x));
  floats n = multiply_add(x, splat(LOG2_E), splat(ROUNDER)) - ROUNDER;
  floats half = multiply_add(n, splat(0.5F), splat(ROUNDER));
  return exp_fraction(x, n) * power_of_two(half) * power_of_two(n - (half - ROUNDER) + ROUNDER);
}

INLINE floats expm1_of(floats x) {
  floats series = POLYNOMIAL(x, 1 / 40320.0F, 1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1);
  return choose(magnitude(x) < 0.5F, x * series, exp_of(x) - 1);
}

/* With x = m * 2^n and m between sqrt(1/2) and sqrt(2), ln m = 2 atanh((m - 1) / (m + 1)). */
INLINE floats log_of(floats x) {
  const uint32_t root_half = 0x3F3504F3;
  words subnormal = x < 0x1p-126F;
  unsigned_words bits = (unsigned_words)choose(subnormal, x * 0x1p23F, x) - root_half;
  floats n = __builtin_convertvector(((words)bits >> 23) - (subnormal & 23), floats);
  floats m = (floats)((bits & 0x7FFFFF) + root_half), s = (m - 1) / (m + 1);
  floats y = s * POLYNOMIAL(s * s, 0.298722237F, 0.399775237F, 0.666667759F, 2);
  y = multiply_add(n, splat(LN2_HIGH), multiply_add(n, splat(LN2_LOW), y));
  floats special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
  return choose((x > 0) & (x < INFINITY), y, special);
}

/* The quotient undoes the rounding of 1 + x. */
INLINE floats log1p_of(floats x) {
  floats u = x + 1;
  return choose((u == 1) | (x == INFINITY), x, log_of(u) * (x / (u - 1)));
}

INLINE floats sigmoid_of(floats x) {
  floats e = exp_of_negative(negative_magnitude(x));
  return choose(x < 0, e, splat(1)) / (e + 1);
}

/* From -x = 88.4 on, the power of two is infinite and the result 0. */
INLINE floats silu_of(floats x) {
  floats t = greater_of(splat(-88.7F), lesser_of(splat(87), x)),
         rounded = multiply_add(t, splat(-LOG2_E), splat(ROUNDER));
  floats n = rounded - ROUNDER, r = multiply_add(n, splat(LN2_LOW), multiply_add(n, splat(LN2_HIGH), t));
  floats fraction = POLYNOMIAL(r, -0.0082902927F, 0.0418981202F, -0.166676372F, 0.499991477F, -0.999999702F, 1);
  return x / multiply_add(fraction, power_of_two(rounded), splat(1));
}

INLINE floats tanh_of(floats x) {
  floats a = magnitude(x), square = x * x, e = exp_of_negative(a * -2);
  floats series = POLYNOMIAL(square, -0.00570493331F, 0.0206390414F, -0.0537397005F, 0.133314416F, -0.333332807F);
  return with_sign_of(x, choose(a < 0.625F, multiply_add(a * square, series, a), (1 - e) / (1 + e)));
}

/* Below 1, a series. From 1 to 4, where erf rounds to 1, the fit is of log2(1 - erf). */
INLINE floats erf_of(floats x) {
  floats a = lesser_of(splat(4), magnitude(x));
  floats series = POLYNOMIAL(a * a, 7.85379962e-05F, -0.000801017624F, 0.00518832589F, -0.026853811F, 0.112835854F,
                             -0.37612626F, 0.128379166F);
  floats tail = exp2_of(POLYNOMIAL(a, 0.00019211015F, -0.00346507179F, 0.028246047F, -0.141764939F, -0.928845465F,
                                   -1.6210444F, -0.00173509168F));
  return with_sign_of(x, choose(a < 1, multiply_add(a, series, a), 1 - tail));
}

/* The fit is of log2 of the normal distribution's tail beyond |x|, up to 6.5, where that is 4e-11. */
INLINE floats gelu_of(floats x) {
  floats a = magnitude(x);
  floats tail = exp2_of(POLYNOMIAL(a, 1.52068168e-07F, -3.86517195e-06F, 3.85258172e-05F, -0.00016260265F,
                                   -0.000213136795F, 0.00717113353F, -0.0525688119F, -0.459186882F, -1.15110719F, -1));
  tail = zero_where(a > 6.5F, tail);
  return x * choose(x < 0, tail, 1 - tail);
}

/* (1 + tanh u) / 2 = sigmoid(2u) */
INLINE floats gelu_tanh_of(floats x) { return x * sigmoid_of(x * POLYNOMIAL(x * x, 0.0713548163F, 1.59576912F)); }

/* sin(x + quarters * pi / 2). The three parts of pi / 2 are short, so their products are exact up to the limit, beyond
 * which the C library takes over. */
INLINE floats sine_of(floats x, int quarters) {
  const float rounder = 0x1.8p23F, limit = 8192;
  floats rounded = multiply_add(x, splat(0.636619772F), splat(rounder)), n = rounded - rounder, r = x;
  r = multiply_add(n, splat(-1.5703125F), r);
  r = multiply_add(n, splat(-4.837512969970703125e-4F), r);
  r = multiply_add(n, splat(-7.54978995489188216e-8F), r);
  floats square = r * r;
  floats sine = r * POLYNOMIAL(square, 1 / 362880.0F, -1 / 5040.0F, 1 / 120.0F, -1 / 6.0F, 1);
  floats cosine = POLYNOMIAL(square, -1 / 3628800.0F, 1 / 40320.0F, -1 / 720.0F, 1 / 24.0F, -0.5F, 1);
  unsigned_words quadrant = (unsigned_words)rounded + quarters;
  floats y = (floats)((unsigned_words)choose((quadrant & 1) == 0, sine, cosine) ^ (quadrant & 2) << 30);
  if (!quarters) y = choose(x == 0, x, y);
  if (!any(magnitude(x) > limit)) return y;
  for (int i = 0; i < LANES; i++)
    if (fabsf(x[i]) > limit) y[i] = quarters ? cosf(x[i]) : sinf(x[i]);
  return y;
}
