/* Division of sizes. What divides exactly is taken out, and the rest becomes a quotient atom in one normal form. */
#include "graph/size_private.h"

static kiln_size quotient_atom(kiln_size_pool *pool, const size_polynomial *a, kiln_size b) {
  return kiln_size_atom(pool, SIZE_QUOTIENT, kiln_polynomial_intern(pool, a), b, kiln_size_of(0));
}

static kiln_size divide_by_constant(kiln_size_pool *pool, const size_polynomial *a, int64_t divisor);

/* (terms + constant) / divisor, where the divisor divides no term, the first term is positive, and the constant is
 * from 0 to divisor - 1. */
static kiln_size divide_reduced(kiln_size_pool *pool, size_polynomial *terms, int64_t constant, int64_t divisor) {
  int64_t common = (int64_t)wide_gcd(kiln_polynomial_content(terms), divisor);
  kiln_polynomial_shrink(terms, common);
  constant /= common;
  divisor /= common;

  /* (x / d + c) / e = (x + c * d) / (d * e), so a chain of strided layers stays one quotient. */
  const size_term *first = &terms->terms[0];
  const size_node *inner = first->factors[0];
  bool nested = terms->count == 1 && first->degree == 1 && first->coefficient == 1 && inner->kind == SIZE_QUOTIENT;
  if (nested && !inner->b.terms && inner->b.constant > 0 && inner->b.constant <= INT64_MAX / divisor) {
    kiln_polynomial_of(terms, inner->a);
    kiln_polynomial_add_constant(terms, (size_wide)constant * inner->b.constant);
    return divide_by_constant(pool, terms, divisor * inner->b.constant);
  }
  kiln_polynomial_add_constant(terms, constant);
  return quotient_atom(pool, terms, kiln_size_of(divisor));
}

/* The divisor is positive. */
static kiln_size divide_by_constant(kiln_size_pool *pool, const size_polynomial *a, int64_t divisor) {
  size_polynomial whole, rest;
  kiln_polynomial_clear(&whole);
  kiln_polynomial_clear(&rest);
  for (const size_term *term = a->terms; term < a->terms + a->count; term++)
    kiln_polynomial_add_term(term->coefficient % divisor ? &rest : &whole, term);
  kiln_polynomial_shrink(&whole, divisor);

  size_wide constant = kiln_polynomial_take_constant(&rest);
  int sign = rest.count && rest.terms[0].coefficient < 0 ? -1 : 1;
  if (sign < 0) { /* -x / d = -((x + d - 1) / d) */
    kiln_polynomial_negate(&rest);
    constant = divisor - 1 - constant;
  }
  size_wide carried = wide_div(constant, divisor);
  kiln_polynomial_add_constant(&whole, sign * carried);
  int64_t remainder = (int64_t)(constant - carried * divisor);
  if (rest.count) kiln_polynomial_add_size(&whole, divide_reduced(pool, &rest, remainder, divisor), sign);
  return kiln_polynomial_intern(pool, &whole);
}

/* Divides both by the atoms and the number that all their terms share. */
static void cancel_common_factors(size_polynomial *a, size_polynomial *b) {
  size_term candidates = b->terms[0];
  for (int i = 0; i < candidates.degree; i++) {
    size_polynomial a_with, b_with, without;
    kiln_polynomial_split(a, candidates.factors[i], &a_with, &without);
    if (without.count) continue;
    kiln_polynomial_split(b, candidates.factors[i], &b_with, &without);
    if (without.count) continue;
    *a = a_with;
    *b = b_with;
  }
  size_wide common = wide_gcd(kiln_polynomial_content(a), kiln_polynomial_content(b));
  kiln_polynomial_shrink(a, common);
  kiln_polynomial_shrink(b, common);
}

/* sign * a / b, where one of the two is not constant. */
static kiln_size divide(kiln_size a, kiln_size b, int sign) {
  if (kiln_size_is(a, 0) || kiln_size_is(b, 0)) return kiln_size_of(0);
  kiln_size_pool *pool = size_pool_of(a, b);
  size_polynomial x, y, quotient;
  kiln_polynomial_of(&x, a);
  kiln_polynomial_of(&y, b);
  if (sign < 0) kiln_polynomial_negate(&x);
  cancel_common_factors(&x, &y);

  /* The divisor is content * y. If y goes into x, a division by a constant is left. */
  size_wide content = kiln_polynomial_content(&y);
  kiln_polynomial_shrink(&y, content);
  if (content <= INT64_MAX && kiln_polynomial_divide(&x, &y, &quotient))
    return divide_by_constant(pool, &quotient, (int64_t)content);
  kiln_polynomial_clear(&quotient);
  kiln_polynomial_add(&quotient, &y, content);
  return quotient_atom(pool, &x, kiln_polynomial_intern(pool, &quotient));
}

kiln_size kiln_size_div(kiln_size a, kiln_size b) {
  if (!a.terms && !b.terms) return kiln_size_of(wide_saturate(wide_div(a.constant, b.constant)));
  return divide(a, b, 1);
}

kiln_size kiln_size_ceil_div(kiln_size a, kiln_size b) {
  if (!a.terms && !b.terms) return kiln_size_of(wide_saturate(wide_ceil_div(a.constant, b.constant)));
  return kiln_size_sub(kiln_size_of(0), divide(a, b, -1));
}

/* A condition that holds where `a` is negative and fails where it is positive. At 0 it may do either. */
static kiln_size is_negative(kiln_size a) {
  return kiln_size_most(a) <= 0 ? kiln_size_of(1) : kiln_size_less(a, kiln_size_of(0));
}

kiln_size kiln_size_trunc_div(kiln_size a, kiln_size b) {
  kiln_size same_sign = kiln_size_equal(is_negative(a), is_negative(b));
  if (kiln_size_is_constant(same_sign)) return same_sign.constant ? kiln_size_div(a, b) : kiln_size_ceil_div(a, b);
  kiln_size down = kiln_size_div(a, b);
  return kiln_size_select(same_sign, down, kiln_size_ceil_div(a, b));
}

kiln_size kiln_size_mod(kiln_size a, kiln_size b) {
  if (!a.terms && !b.terms) return kiln_size_of((int64_t)(a.constant - b.constant * wide_div(a.constant, b.constant)));
  return kiln_size_sub(a, kiln_size_mul(b, kiln_size_div(a, b)));
}

bool kiln_size_divisible(kiln_size a, int64_t factor) {
  size_polynomial p;
  kiln_polynomial_of(&p, a);
  return factor ? kiln_polynomial_content(&p) % factor == 0 : !p.count;
}
