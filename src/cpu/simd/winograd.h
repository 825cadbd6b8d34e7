/* The three transforms of Winograd's F(4x4, 3x3). Each is one formula, applied down and then across. The points are 0,
 * infinity, and plus and minus P and Q, which lose less to rounding than the customary 1 and 2. The divisors
 * of the interpolation are in the transform of the results, which is the least often taken. */
#pragma once

#include "cpu/simd/vector.h"

#define P 0.625F
#define Q 1.5F

INLINE floats scaled_sum(float scale, floats a, floats b) { return multiply_add(splat(scale), a, b); }

INLINE void transform_six_inputs(floats *out, int step, const floats *d) {
  floats even_p = scaled_sum(-Q * Q, d[2], d[4]), odd_p = scaled_sum(-Q * Q, d[1], d[3]);
  floats even_q = scaled_sum(-P * P, d[2], d[4]), odd_q = scaled_sum(-P * P, d[1], d[3]);
  floats results[6] = {scaled_sum(P * P * Q * Q, d[0], scaled_sum(-P * P - Q * Q, d[2], d[4])),
                       scaled_sum(P, odd_p, even_p),
                       scaled_sum(-P, odd_p, even_p),
                       scaled_sum(Q, odd_q, even_q),
                       scaled_sum(-Q, odd_q, even_q),
                       scaled_sum(P * P * Q * Q, d[1], scaled_sum(-P * P - Q * Q, d[3], d[5]))};
  UNROLLED for (int i = 0; i < 6; i++, out += step) *out = results[i];
}

INLINE void transform_three_taps(floats *out, int step, const floats *g) {
  floats even_p = scaled_sum(P * P, g[2], g[0]), even_q = scaled_sum(Q * Q, g[2], g[0]);
  floats results[6] = {g[0],
                       scaled_sum(P, g[1], even_p),
                       scaled_sum(-P, g[1], even_p),
                       scaled_sum(Q, g[1], even_q),
                       scaled_sum(-Q, g[1], even_q),
                       g[2]};
  UNROLLED for (int i = 0; i < 6; i++, out += step) *out = results[i];
}

INLINE void transform_six_sums(floats *out, int step, const floats *m) {
  const float by_0 = 1 / (P * P * Q * Q), by_p = 0.5F / (P * P * (P * P - Q * Q)),
              by_q = 0.5F / (Q * Q * (Q * Q - P * P));
  floats even_p = m[1] + m[2], odd_p = m[1] - m[2], even_q = m[3] + m[4], odd_q = m[3] - m[4];
  floats results[4] = {scaled_sum(by_p, even_p, scaled_sum(by_q, even_q, by_0 * m[0])),
                       scaled_sum(by_p * P, odd_p, by_q * Q * odd_q),
                       scaled_sum(by_p * P * P, even_p, by_q * Q * Q * even_q),
                       scaled_sum(by_p * P * P * P, odd_p, scaled_sum(by_q * Q * Q * Q, odd_q, m[5]))};
  UNROLLED for (int i = 0; i < 4; i++, out += step) *out = results[i];
}

#undef P
#undef Q

INLINE void transform_input_vector(float *out, int64_t step, const float *const *pixels, int64_t at, int64_t lanes) {
  floats half[6][6], line[6];
  UNROLLED for (int x = 0; x < 6; x++) {
    UNROLLED for (int y = 0; y < 6; y++) {
      line[y] = lanes < LANES ? load_first(pixels[6 * y + x] + at, lanes) : load(pixels[6 * y + x] + at);
    }
    transform_six_inputs(&half[0][x], 6, line);
  }
  for (int y = 0; y < 6; y++) {
    transform_six_inputs(line, 1, half[y]);
    UNROLLED for (int x = 0; x < 6; x++, out += step) store(out + at, line[x]);
  }
}

static void winograd_input(float *out, int64_t step, const float *const *pixels, int64_t channels) {
  int64_t at = 0;
  for (; at + LANES <= channels; at += LANES) transform_input_vector(out, step, pixels, at, LANES);
  if (at < channels) transform_input_vector(out, step, pixels, at, channels - at);
}

static void winograd_filters(float *out, int64_t step, const float *taps, int64_t tap_step, int64_t count) {
  for (int64_t at = 0; at < count; at += LANES) {
    floats half[6][3], line[6];
    UNROLLED for (int x = 0; x < 3; x++) {
      UNROLLED for (int y = 0; y < 3; y++) line[y] = load(taps + (3 * y + x) * tap_step + at);
      transform_three_taps(&half[0][x], 3, line);
    }
    float *to = out + at;
    UNROLLED for (int y = 0; y < 6; y++) {
      transform_three_taps(line, 1, half[y]);
      UNROLLED for (int x = 0; x < 6; x++, to += step) store(to, line[x]);
    }
  }
}

static void winograd_output(kiln_matrix out, const float *sums, int64_t step, int64_t filters) {
  for (int64_t at = 0; at < filters; at += LANES) {
    floats half[6][4], line[6];
    const float *from = sums + at;
    for (int y = 0; y < 6; y++) {
      UNROLLED for (int x = 0; x < 6; x++, from += step) line[x] = load(from);
      transform_six_sums(half[y], 1, line);
    }
    for (int x = 0; x < 4; x++) {
      UNROLLED for (int y = 0; y < 6; y++) line[y] = half[y][x];
      transform_six_sums(line, 1, line);
      UNROLLED for (int y = 0; y < 4; y++)
          store((float *)out.data + y * out.row_step + x * out.column_step + at, line[y]);
    }
  }
}
