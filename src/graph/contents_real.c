/* Follows sizes through float arithmetic, which is how exporters spell ceil(width / 7) or int(height * 1.5).
 *
 * Floats are followed as fractions, and only while rounding cannot matter. With a numerator below 2^23 and a power of
 * two as the denominator, a float32 is exact. Any other quotient is rounded, but by less than its distance from the
 * next whole number, so it can still be floored, ceiled or truncated. */
#include <math.h>

#include "graph/contents.h"

enum { NUMERATOR_LIMIT = 1 << 23, DENOMINATOR_LIMIT = 1 << 20, MOST_STEPS = 100 };

/* The denominator is positive. */
typedef struct {
  kiln_size over, under;
} fraction;

typedef struct {
  kiln_size small; /* the condition that every numerator so far is below the limit */
  int steps;
} walk;

static fraction whole(kiln_size size) { return (fraction){size, kiln_size_of(1)}; }

static bool is_exact(fraction x) {
  int64_t under = x.under.constant;
  return kiln_size_is_constant(x.under) && under <= DENOMINATOR_LIMIT && (under & (under - 1)) == 0;
}

static bool literal_fraction(const kiln_value *value, const int64_t *position, fraction *out) {
  int64_t index = kiln_element_index(value, position);
  if (index < 0) return false;
  kiln_scalar number;
  const char *data = value->as.literal.data;
  kiln_scalars_load(&number, data + (size_t)index * kiln_dtype_bytes(value->dtype), value->dtype, 1, 1);
  for (int under = 1; under <= DENOMINATOR_LIMIT; under *= 2) {
    double over = number.f * under;
    if (over != floor(over) || fabs(over) >= NUMERATOR_LIMIT) continue;
    *out = (fraction){kiln_size_of((int64_t)over), kiln_size_of(under)};
    return true;
  }
  return false;
}

static bool combine(kiln_op op, fraction a, fraction b, fraction *out) {
  if (!is_exact(a) || !is_exact(b)) return false;
  kiln_size left = kiln_size_mul(a.over, b.under), right = kiln_size_mul(b.over, a.under);
  kiln_size under = kiln_size_mul(a.under, b.under);
  switch (op) {
  case KILN_OP_ADD: *out = (fraction){kiln_size_add(left, right), under}; return true;
  case KILN_OP_SUB: *out = (fraction){kiln_size_sub(left, right), under}; return true;
  case KILN_OP_MUL: *out = (fraction){kiln_size_mul(a.over, b.over), under}; return true;
  case KILN_OP_MIN: *out = (fraction){kiln_size_min(left, right), under}; return true;
  case KILN_OP_MAX: *out = (fraction){kiln_size_max(left, right), under}; return true;
  case KILN_OP_DIV: {
    int sign = kiln_size_most(right) < 0 ? -1 : 1;
    *out = (fraction){kiln_size_times(left, sign), kiln_size_times(right, sign)};
    return kiln_size_least(out->under) > 0;
  }
  default: return false;
  }
}

static bool fraction_at(walk *w, const kiln_value *value, const int64_t *position, fraction *out);

static bool mapped_fraction(walk *w, const kiln_value *value, const int64_t *position, fraction *out) {
  fraction a, b;
  if (!fraction_at(w, value->inputs[0], position, &a)) return false;
  switch (value->as.op) {
  case KILN_OP_CAST: *out = a; return true;
  case KILN_OP_NEG: *out = (fraction){kiln_size_times(a.over, -1), a.under}; return true;
  case KILN_OP_FLOOR: *out = whole(kiln_size_div(a.over, a.under)); return true;
  case KILN_OP_CEIL: *out = whole(kiln_size_ceil_div(a.over, a.under)); return true;
  default:
    return value->input_count == 2 && fraction_at(w, value->inputs[1], position, &b) &&
           combine(value->as.op, a, b, out);
  }
}

static bool find_fraction(walk *w, const kiln_value *value, const int64_t *position, fraction *out) {
  if (!kiln_is_float(value->dtype)) {
    out->under = kiln_size_of(1);
    return kiln_element_size(value, position, &out->over);
  }
  if (kiln_dtype_bits(value->dtype) < 32) return false;
  if (value->primitive == KILN_LITERAL) return literal_fraction(value, position, out);
  if (value->primitive == KILN_MAP) return mapped_fraction(w, value, position, out);
  int64_t inner[KILN_MAX_RANK];
  const kiln_value *source = kiln_element_source(value, position, inner);
  return source && fraction_at(w, source, inner, out);
}

static bool fraction_at(walk *w, const kiln_value *value, const int64_t *position, fraction *out) {
  if (++w->steps > MOST_STEPS || !find_fraction(w, value, position, out)) return false;
  w->small = kiln_size_and(w->small, kiln_size_and(kiln_size_less(kiln_size_of(-NUMERATOR_LIMIT), out->over),
                                                   kiln_size_less(out->over, kiln_size_of(NUMERATOR_LIMIT))));
  return true;
}

bool kiln_truncated_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  walk w = {.small = kiln_size_of(1)};
  fraction x;
  if (!fraction_at(&w, value, position, &x) || !kiln_assume(value->graph, w.small)) return false;
  *out = kiln_size_trunc_div(x.over, x.under);
  return true;
}
