#include "ops/sample.h"

#include "ops/arrange.h"

kiln_taps kiln_taps_single(kiln_value *index) { return (kiln_taps){1, {index}}; }

kiln_taps kiln_taps_linear(kiln_value *position) {
  kiln_value *one = kiln_like(position, 1);
  kiln_value *before = kiln_unary(KILN_OP_FLOOR, position);
  kiln_value *fraction = kiln_sub(position, before);
  return (kiln_taps){2, {before, kiln_add(before, one)}, {kiln_sub(one, fraction), fraction}};
}

/* The polynomial with these coefficients, from the third power down. */
static kiln_value *cubic(kiln_value *x, const double coefficients[4]) {
  kiln_value *y = kiln_like(x, coefficients[0]);
  for (int i = 1; i < 4; i++) y = kiln_add(kiln_mul(y, x), kiln_like(x, coefficients[i]));
  return y;
}

static kiln_value *kernel_below_one(kiln_value *x, double a) { return cubic(x, (double[]){a + 2, -a - 3, 0, 1}); }

/* The kernel at 1 + x. */
static kiln_value *kernel_beyond_one(kiln_value *x, double a) { return cubic(x, (double[]){a, -2 * a, a, 0}); }

kiln_value *kiln_cubic_kernel(kiln_value *distance, double coefficient) {
  kiln_value *one = kiln_like(distance, 1);
  kiln_value *beyond = kernel_beyond_one(kiln_min(kiln_sub(distance, one), one), coefficient);
  return kiln_select(kiln_less(distance, one), kernel_below_one(distance, coefficient), beyond);
}

kiln_taps kiln_taps_cubic(kiln_value *position, double coefficient) {
  kiln_taps linear = kiln_taps_linear(position);
  kiln_value *one = kiln_like(position, 1), *to_before = linear.weight[1], *to_after = linear.weight[0];
  return (kiln_taps){
      .count = 4,
      .index = {kiln_sub(linear.index[0], one), linear.index[0], linear.index[1], kiln_add(linear.index[1], one)},
      .weight = {kernel_beyond_one(to_before, coefficient), kernel_below_one(to_before, coefficient),
                 kernel_below_one(to_after, coefficient), kernel_beyond_one(to_after, coefficient)},
  };
}

void kiln_taps_drop_outside(kiln_taps *taps, kiln_size length) {
  for (int t = 0; t < taps->count; t++) {
    kiln_value *weight = taps->weight[t];
    taps->weight[t] = kiln_select(kiln_is_inside(taps->index[t], length), weight, kiln_like(weight, 0));
  }
}

typedef struct {
  kiln_value *x;
  kiln_axis_set axes;
  const kiln_taps *taps;
  kiln_op combine;
  kiln_value *chosen[KILN_MAX_RANK];
} sampler;

/* Interpolates along the sampled axes from number `depth` on, at the taps chosen for those before it. */
static kiln_value *sample_from(sampler *state, int depth) {
  if (depth == __builtin_popcount(state->axes)) return kiln_take_axes(state->x, state->axes, state->chosen);
  const kiln_taps *taps = &state->taps[depth];
  kiln_value *total = NULL;
  for (int t = 0; t < taps->count; t++) {
    state->chosen[depth] = kiln_cast(taps->index[t], KILN_INT64);
    kiln_value *term = sample_from(state, depth + 1);
    if (taps->weight[t]) {
      term = kiln_widen(term);
      term = kiln_mul(term, kiln_cast(taps->weight[t], term->dtype));
    }
    total = total ? kiln_binary(state->combine, total, term) : term;
  }
  return total;
}

kiln_value *kiln_sample(kiln_value *x, kiln_axis_set axes, const kiln_taps *taps, kiln_op combine) {
  return sample_from(&(sampler){x, axes, taps, combine}, 0);
}
