/* Ring arithmetic on polynomials whose variables are atoms. */
#include <string.h>

#include "base/stack.h"
#include "graph/size_private.h"

/* Negative if `a` comes first. Multiplying both by one atom keeps their order, which long division relies on. */
static int compare_factors(const size_term *a, const size_term *b) {
  if (a->degree != b->degree) return a->degree > b->degree ? -1 : 1;
  for (int i = 0; i < a->degree; i++)
    if (a->factors[i] != b->factors[i]) return a->factors[i]->index - b->factors[i]->index;
  return 0;
}

static bool multiply_by_atom(size_term *term, const size_node *atom) {
  int at = 0;
  while (at < term->degree && term->factors[at]->index < atom->index) at++;
  bool is_condition = atom->least >= 0 && atom->most <= 1;
  if (is_condition && at < term->degree && term->factors[at] == atom) return true; /* c * c = c */
  if (term->degree == SIZE_MAX_DEGREE) return false;
  for (int64_t i = term->degree++; i > at; i--) term->factors[i] = term->factors[i - 1];
  term->factors[at] = atom;
  return true;
}

static bool divide_by_atom(size_term *term, const size_node *atom) {
  int at = 0;
  while (at < term->degree && term->factors[at] != atom) at++;
  if (at == term->degree) return false;
  for (term->degree--; at < term->degree; at++) term->factors[at] = term->factors[at + 1];
  term->factors[at] = NULL;
  return true;
}

void kiln_polynomial_add_term(size_polynomial *p, const size_term *term) {
  if (!term->coefficient) return;
  p->saturated |= wide_abs(term->coefficient) >= WIDE_LIMIT;
  int at = p->count;
  while (at > 0 && compare_factors(&p->terms[at - 1], term) >= 0) at--;
  size_term *place = p->terms + at;
  size_t bytes_from_place = (size_t)(p->count - at) * sizeof *place;
  if (at < p->count && compare_factors(place, term) == 0) {
    place->coefficient += term->coefficient;
    if (place->coefficient) return;
    memmove(place, place + 1, bytes_from_place - sizeof *place);
    p->count--;
  } else if (p->count == KILN_COUNT(p->terms)) {
    p->overflowed = true;
  } else {
    memmove(place + 1, place, bytes_from_place);
    *place = *term;
    p->count++;
  }
}

void kiln_polynomial_add_constant(size_polynomial *p, size_wide constant) {
  kiln_polynomial_add_term(p, &(size_term){.coefficient = constant});
}

/* Adds `factor` times each of the terms. */
static void add_multiples(size_polynomial *p, const size_term *terms, int count, const size_term *factor) {
  for (int i = 0; i < count; i++) {
    size_term product = terms[i];
    product.coefficient = wide_mul(product.coefficient, factor->coefficient);
    for (int j = 0; j < factor->degree; j++) p->overflowed |= !multiply_by_atom(&product, factor->factors[j]);
    kiln_polynomial_add_term(p, &product);
  }
}

void kiln_polynomial_add_size(size_polynomial *p, kiln_size a, size_wide factor) {
  if (size_has_kind(a, SIZE_SUM)) add_multiples(p, a.terms->terms, a.terms->term_count, &(size_term){factor});
  else if (a.terms) kiln_polynomial_add_term(p, &(size_term){factor, 1, {a.terms}});
  kiln_polynomial_add_constant(p, wide_mul(factor, a.constant));
}

void kiln_polynomial_add(size_polynomial *p, const size_polynomial *a, size_wide factor) {
  add_multiples(p, a->terms, a->count, &(size_term){factor});
}

void kiln_polynomial_add_product(size_polynomial *p, const size_polynomial *a, const size_polynomial *b) {
  for (int i = 0; i < b->count && !p->overflowed; i++) add_multiples(p, a->terms, a->count, &b->terms[i]);
}

void kiln_polynomial_of(size_polynomial *out, kiln_size a) {
  kiln_stack_check(); /* Every large frame of size arithmetic begins here. */
  kiln_polynomial_clear(out);
  kiln_polynomial_add_size(out, a, 1);
}

void kiln_polynomial_of_difference(size_polynomial *out, kiln_size a, kiln_size b) {
  kiln_polynomial_of(out, a);
  kiln_polynomial_add_size(out, b, -1);
}

void kiln_polynomial_negate(size_polynomial *p) { kiln_polynomial_shrink(p, -1); }

void kiln_polynomial_shrink(size_polynomial *p, size_wide factor) {
  for (int i = 0; i < p->count; i++) p->terms[i].coefficient /= factor;
}

size_wide kiln_polynomial_take_constant(size_polynomial *p) {
  if (!p->count || p->terms[p->count - 1].degree) return 0;
  return p->terms[--p->count].coefficient;
}

size_wide kiln_polynomial_content(const size_polynomial *p) {
  size_wide content = 0;
  for (int i = 0; i < p->count; i++) content = wide_gcd(content, p->terms[i].coefficient);
  return content;
}

void kiln_polynomial_split(const size_polynomial *p, const size_node *atom, size_polynomial *out_with,
                           size_polynomial *out_without) {
  kiln_polynomial_clear(out_with);
  kiln_polynomial_clear(out_without);
  for (int i = 0; i < p->count; i++) {
    size_term term = p->terms[i];
    kiln_polynomial_add_term(divide_by_atom(&term, atom) ? out_with : out_without, &term);
  }
}

bool kiln_polynomial_divide(const size_polynomial *a, const size_polynomial *b, size_polynomial *out) {
  const size_term *leading = &b->terms[0];
  size_polynomial rest;
  kiln_polynomial_clear(&rest);
  kiln_polynomial_add(&rest, a, 1);
  kiln_polynomial_clear(out);
  for (int step = 0; rest.count && step < SIZE_MAX_TERMS; step++) {
    size_term quotient = rest.terms[0];
    if (quotient.coefficient % leading->coefficient) return false;
    quotient.coefficient /= leading->coefficient;
    for (int i = 0; i < leading->degree; i++)
      if (!divide_by_atom(&quotient, leading->factors[i])) return false;
    kiln_polynomial_add_term(out, &quotient);
    quotient.coefficient = -quotient.coefficient;
    add_multiples(&rest, b->terms, b->count, &quotient);
  }
  return !rest.count && !rest.overflowed;
}
