/* Sums, products, extremes and conditions of sizes, each simplified as it is made. */
#include "graph/size_private.h"

static kiln_size add_multiple(kiln_size a, kiln_size b, int64_t factor) {
  int64_t constant = wide_saturate(a.constant + (size_wide)factor * b.constant);
  if (!b.terms) return (kiln_size){constant, a.terms};
  if (!a.terms && factor == 1) return (kiln_size){constant, b.terms};
  size_polynomial sum;
  kiln_polynomial_of(&sum, a);
  kiln_polynomial_add_size(&sum, b, factor);
  return kiln_polynomial_intern(b.terms->pool, &sum);
}

kiln_size kiln_size_add(kiln_size a, kiln_size b) { return add_multiple(a, b, 1); }
kiln_size kiln_size_sub(kiln_size a, kiln_size b) { return add_multiple(a, b, -1); }

static bool is_condition(kiln_size a) { return kiln_size_least(a) >= 0 && kiln_size_most(a) <= 1; }

kiln_size kiln_size_mul(kiln_size a, kiln_size b) {
  if (!b.terms) return add_multiple(kiln_size_of(0), a, b.constant);
  if (!a.terms) return add_multiple(kiln_size_of(0), b, a.constant);
  if (kiln_size_same(a, b) && is_condition(a)) return a;
  size_polynomial x, y, product;
  kiln_polynomial_of(&x, a);
  kiln_polynomial_of(&y, b);
  kiln_polynomial_clear(&product);
  kiln_polynomial_add_product(&product, &x, &y);
  if (!product.overflowed) return kiln_polynomial_intern(a.terms->pool, &product);
  bool wrap_a = size_has_kind(a, SIZE_SUM) && (!size_has_kind(b, SIZE_SUM) || x.count >= y.count);
  return wrap_a ? kiln_size_mul(kiln_size_wrap(a), b) : kiln_size_mul(a, kiln_size_wrap(b));
}

/* ---- Minima and maxima */

static size_range difference_range(kiln_size a, kiln_size b) {
  size_polynomial difference;
  kiln_polynomial_of_difference(&difference, a, b);
  size_range range = kiln_polynomial_range(&difference);
  /* The operands' own bounds know that they saturate, and may have come from a longer proof. */
  return (size_range){KILN_MAX(range.least, (size_wide)kiln_size_least(a) - kiln_size_most(b)),
                      KILN_MIN(range.most, (size_wide)kiln_size_most(a) - kiln_size_least(b))};
}

/* Whether the minimum or maximum of the two is provably `a`. */
static bool wins(size_kind kind, kiln_size a, kiln_size b) {
  size_range difference = difference_range(a, b);
  return kind == SIZE_MINIMUM ? difference.most <= 0 : difference.least >= 0;
}

static bool can_shift(kiln_size a, size_wide shift) { return a.constant + shift == wide_saturate(a.constant + shift); }

/* min(min(x, y), b) = min(x, b) where b <= y. Returns whether it replaced `a` by such an x. */
static bool drop_beaten_operand(size_kind kind, kiln_size *a, kiln_size b) {
  if (!size_has_kind(*a, kind) || !can_shift(a->terms->a, a->constant) || !can_shift(a->terms->b, a->constant))
    return false;
  kiln_size x = kiln_size_plus(a->terms->a, a->constant), y = kiln_size_plus(a->terms->b, a->constant);
  if (wins(kind, b, y)) *a = x;
  else if (wins(kind, b, x)) *a = y;
  else return false;
  return true;
}

static bool comes_first(kiln_size a, kiln_size b) { return !b.terms || (a.terms && a.terms->index < b.terms->index); }

static kiln_size extreme(size_kind kind, kiln_size a, kiln_size b) {
  do {
    size_range difference = difference_range(a, b);
    if (difference.most <= 0) return kind == SIZE_MINIMUM ? a : b;
    if (difference.least >= 0) return kind == SIZE_MINIMUM ? b : a;
  } while (drop_beaten_operand(kind, &a, b) || drop_beaten_operand(kind, &b, a));

  kiln_size first = comes_first(a, b) ? a : b, second = comes_first(a, b) ? b : a;
  /* min(x + 1, 5) = min(x, 4) + 1, so that the two are one size. */
  bool shifts = second.terms ? second.constant == first.constant : can_shift(second, -(size_wide)first.constant);
  int64_t shift = shifts ? first.constant : 0;
  first.constant -= shift;
  second.constant -= shift;
  return kiln_size_plus(kiln_size_atom(size_pool_of(a, b), kind, first, second, kiln_size_of(0)), shift);
}

kiln_size kiln_size_min(kiln_size a, kiln_size b) { return extreme(SIZE_MINIMUM, a, b); }
kiln_size kiln_size_max(kiln_size a, kiln_size b) { return extreme(SIZE_MAXIMUM, a, b); }

/* ---- Conditions. A comparison is kept as terms against a constant, where the terms have no common factor and the
 * first is positive. */

/* Brings a - b into the form scale * terms + constant, and returns the terms. They must not cancel. */
static kiln_size normalize_difference(kiln_size a, kiln_size b, size_wide *out_scale, size_wide *out_constant) {
  size_polynomial difference;
  kiln_polynomial_of_difference(&difference, a, b);
  *out_constant = kiln_polynomial_take_constant(&difference);
  *out_scale = kiln_polynomial_content(&difference) * (difference.terms[0].coefficient < 0 ? -1 : 1);
  kiln_polynomial_shrink(&difference, *out_scale);
  return kiln_polynomial_intern(size_pool_of(a, b), &difference);
}

static kiln_size equal_to_constant(kiln_size terms, size_wide constant) {
  size_range range = size_range_of(terms);
  if (constant < range.least || constant > range.most) return kiln_size_of(0);
  if (range.least == range.most) return kiln_size_of(1);
  if (range.least == 0 && range.most == 1) return constant ? terms : kiln_size_not(terms);
  return kiln_size_atom(terms.terms->pool, SIZE_EQUAL, terms, kiln_size_of((int64_t)constant), kiln_size_of(0));
}

static kiln_size less_than_constant(kiln_size terms, size_wide limit) {
  size_range range = size_range_of(terms);
  if (limit <= range.least || limit > range.most) return kiln_size_of(limit > range.most);
  if (limit == range.least + 1) return equal_to_constant(terms, range.least);
  if (limit == range.most) return kiln_size_not(equal_to_constant(terms, range.most));
  return kiln_size_atom(terms.terms->pool, SIZE_LESS, terms, kiln_size_of((int64_t)limit), kiln_size_of(0));
}

kiln_size kiln_size_equal(kiln_size a, kiln_size b) {
  if (a.terms == b.terms) return kiln_size_of(a.constant == b.constant);
  size_range difference = difference_range(a, b);
  if (difference.least > 0 || difference.most < 0) return kiln_size_of(0);
  if (difference.least == difference.most) return kiln_size_of(1);
  size_wide scale, constant;
  kiln_size terms = normalize_difference(a, b, &scale, &constant);
  return constant % scale ? kiln_size_of(0) : equal_to_constant(terms, -constant / scale);
}

kiln_size kiln_size_less(kiln_size a, kiln_size b) {
  if (a.terms == b.terms) return kiln_size_of(a.constant < b.constant);
  size_range difference = difference_range(a, b);
  if (difference.least >= 0 || difference.most < 0) return kiln_size_of(difference.most < 0);
  size_wide scale, constant;
  kiln_size terms = normalize_difference(a, b, &scale, &constant);
  if (scale > 0) return less_than_constant(terms, wide_ceil_div(-constant, scale));
  return kiln_size_not(less_than_constant(terms, wide_div(constant, -scale) + 1));
}

/* Whether `gap` is a multiple of the difference between a comparison's operands, less `slack`; and which. */
static bool is_multiple_of_margin(const size_polynomial *gap, const size_node *comparison, int slack,
                                  size_polynomial *out_multiple) {
  size_polynomial margin;
  kiln_polynomial_of_difference(&margin, comparison->a, comparison->b);
  kiln_polynomial_add_constant(&margin, slack);
  return kiln_polynomial_divide(gap, &margin, out_multiple);
}

/* 1 if the comparison holds just where the gap is negative, -1 if just where it is positive, and otherwise 0. Where
 * the gap is 0 it may go either way. */
static int tests_sign_of(const size_node *comparison, const size_polynomial *gap) {
  size_polynomial multiple;
  for (int slack = 0; slack < 2; slack++)
    if (is_multiple_of_margin(gap, comparison, slack, &multiple) && kiln_polynomial_is_constant(&multiple))
      return multiple.terms[0].coefficient > 0 ? 1 : -1;
  return 0;
}

kiln_size kiln_size_select(kiln_size condition, kiln_size if_true, kiln_size if_false) {
  if (!condition.terms) return condition.constant ? if_true : if_false;
  if (kiln_size_same(if_true, if_false)) return if_true;
  if (!is_condition(condition)) return kiln_size_select(kiln_size_equal(condition, kiln_size_of(0)), if_false, if_true);
  if (condition.constant == 1) return kiln_size_select(kiln_size_not(condition), if_false, if_true);

  size_polynomial gap, multiple;
  kiln_polynomial_of_difference(&gap, if_true, if_false);
  if (kiln_polynomial_is_constant(&gap) && wide_abs(gap.terms[0].coefficient) <= INT32_MAX)
    return add_multiple(if_false, condition, (int64_t)gap.terms[0].coefficient);
  const size_node *test = condition.terms;
  /* x == y ? x : y is y, and x < y ? x : y is min(x, y). */
  if (test->kind == SIZE_EQUAL && is_multiple_of_margin(&gap, test, 0, &multiple)) return if_false;
  int sign = test->kind == SIZE_LESS ? tests_sign_of(test, &gap) : 0;
  if (sign) return extreme(sign > 0 ? SIZE_MINIMUM : SIZE_MAXIMUM, if_true, if_false);
  return kiln_size_atom(test->pool, SIZE_SELECT, if_true, if_false, condition);
}
