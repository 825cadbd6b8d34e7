/* Bounds on sizes.
 *
 * Interval arithmetic treats atoms as independent, so alone it cannot see that x - min(x, y) or x - 2 * (x / 2) is
 * never negative. So atoms are also eliminated, youngest first, by putting in their place what they are known to lie
 * between.
 */
#include "graph/size_private.h"

/* Each elimination has up to four branches. */
enum { MAX_ELIMINATIONS = 4 };

static size_range range_union(size_range a, size_range b) {
  return (size_range){KILN_MIN(a.least, b.least), KILN_MAX(a.most, b.most)};
}

/* For an operation that is monotonic in each operand. */
static size_range range_of_corners(size_wide (*operation)(size_wide, size_wide), size_range a, size_range b) {
  size_wide corners[] = {operation(a.least, b.least), operation(a.least, b.most), operation(a.most, b.least),
                         operation(a.most, b.most)};
  size_range range = {corners[0], corners[0]};
  for (int i = 1; i < KILN_COUNT(corners); i++) range = range_union(range, (size_range){corners[i], corners[i]});
  return range;
}

static size_range quotient_range(size_range a, size_range b) {
  if (b.least > 0 || b.most < 0) return range_of_corners(wide_div, a, b);
  size_range range = {0, 0};
  if (b.most > 0) range = range_union(range, range_of_corners(wide_div, a, (size_range){1, b.most}));
  if (b.least < 0) range = range_union(range, range_of_corners(wide_div, a, (size_range){b.least, -1}));
  return range;
}

size_range kiln_size_atom_range(size_kind kind, kiln_size a, kiln_size b) {
  size_range x = size_range_of(a), y = size_range_of(b);
  switch (kind) {
  case SIZE_QUOTIENT: return quotient_range(x, y);
  case SIZE_MINIMUM: return (size_range){KILN_MIN(x.least, y.least), KILN_MIN(x.most, y.most)};
  case SIZE_MAXIMUM: return (size_range){KILN_MAX(x.least, y.least), KILN_MAX(x.most, y.most)};
  case SIZE_SELECT: return range_union(x, y);
  case SIZE_LESS:
  case SIZE_EQUAL: return (size_range){0, 1};
  default: return x;
  }
}

static size_range interval_range(const size_polynomial *p) {
  size_range sum = {0, 0};
  for (const size_term *term = p->terms; term < p->terms + p->count; term++) {
    size_range product = {term->coefficient, term->coefficient};
    for (int i = 0; i < term->degree; i++)
      product = range_of_corners(wide_mul, product, (size_range){term->factors[i]->least, term->factors[i]->most});
    sum.least = KILN_MIN(sum.least, product.least) <= -WIDE_LIMIT ? -WIDE_LIMIT : sum.least + product.least;
    sum.most = KILN_MAX(sum.most, product.most) >= WIDE_LIMIT ? WIDE_LIMIT : sum.most + product.most;
  }
  return sum;
}

static bool is_choice(const size_node *atom) {
  return atom->kind == SIZE_MINIMUM || atom->kind == SIZE_MAXIMUM || atom->kind == SIZE_SELECT;
}

static bool is_quotient_by_constant(const size_node *atom) {
  return atom->kind == SIZE_QUOTIENT && !atom->b.terms && atom->b.constant > 0;
}

static int count_terms_with(const size_polynomial *p, const size_node *atom) {
  int count = 0;
  for (const size_term *term = p->terms; term < p->terms + p->count; term++) {
    bool found = false;
    for (int i = 0; i < term->degree; i++) found |= term->factors[i] == atom;
    count += found;
  }
  return count;
}

/* The youngest atom whose elimination might tell more than interval arithmetic does, or NULL. */
static const size_node *atom_to_eliminate(const size_polynomial *p) {
  if (p->count < 2 || !p->terms[1].degree) return NULL;
  const size_node *youngest = NULL;
  for (const size_term *term = p->terms; term < p->terms + p->count; term++)
    for (int i = 0; i < term->degree; i++) {
      const size_node *atom = term->factors[i];
      if (youngest && atom->index <= youngest->index) continue;
      if (is_choice(atom) || is_quotient_by_constant(atom) || count_terms_with(p, atom) > 1) youngest = atom;
    }
  return youngest;
}

/* A polynomial as atom * slope + rest, with what is known of it already. */
typedef struct {
  size_polynomial slope, rest;
  size_wide known_least;
  int eliminations;
} linear_form;

static size_wide lower_bound(const size_polynomial *p, int eliminations);

/* A lower bound of the form with (value + offset) / divisor, as an exact fraction, in the atom's place. */
static size_wide lower_bound_at(const linear_form *form, kiln_size value, size_wide offset, size_wide divisor) {
  size_polynomial numerator, scaled;
  kiln_polynomial_of(&numerator, value);
  kiln_polynomial_add_constant(&numerator, offset);
  kiln_polynomial_clear(&scaled);
  kiln_polynomial_add(&scaled, &form->rest, divisor);
  kiln_polynomial_add_product(&scaled, &form->slope, &numerator);
  if (scaled.overflowed || scaled.saturated) return form->known_least;
  size_wide least = lower_bound(&scaled, form->eliminations);
  return least <= -WIDE_LIMIT ? form->known_least : wide_ceil_div(least, divisor);
}

static size_wide lower_bound_from_operands(const linear_form *form, const size_node *atom, bool rises, bool falls) {
  if (is_choice(atom)) {
    size_wide at_a = lower_bound_at(form, atom->a, 0, 1), at_b = lower_bound_at(form, atom->b, 0, 1);
    bool both_hold = (atom->kind == SIZE_MAXIMUM && rises) || (atom->kind == SIZE_MINIMUM && falls);
    return both_hold ? KILN_MAX(at_a, at_b) : KILN_MIN(at_a, at_b);
  }
  if (is_quotient_by_constant(atom) && (rises || falls))
    return lower_bound_at(form, atom->a, rises ? 1 - atom->b.constant : 0, atom->b.constant);
  return form->known_least;
}

static size_wide lower_bound_from_range(const linear_form *form, const size_node *atom, bool rises, bool falls) {
  size_wide at_end = lower_bound_at(form, kiln_size_of(falls ? atom->most : atom->least), 0, 1);
  if (rises || falls) return at_end;
  size_wide at_other_end = lower_bound_at(form, kiln_size_of(atom->most), 0, 1);
  return KILN_MIN(at_end, at_other_end);
}

static size_wide lower_bound(const size_polynomial *p, int eliminations) {
  size_wide least = interval_range(p).least;
  const size_node *atom = eliminations ? atom_to_eliminate(p) : NULL;
  if (!atom) return least;

  linear_form form;
  form.known_least = least;
  form.eliminations = eliminations - 1;
  kiln_polynomial_split(p, atom, &form.slope, &form.rest);
  size_range slope = interval_range(&form.slope);
  size_wide from_range = lower_bound_from_range(&form, atom, slope.least >= 0, slope.most <= 0);
  size_wide from_operands = lower_bound_from_operands(&form, atom, slope.least >= 0, slope.most <= 0);
  return KILN_MAX(least, KILN_MAX(from_range, from_operands));
}

size_range kiln_polynomial_range(const size_polynomial *p) {
  size_polynomial negated;
  kiln_polynomial_clear(&negated);
  kiln_polynomial_add(&negated, p, -1);
  return (size_range){lower_bound(p, MAX_ELIMINATIONS), -lower_bound(&negated, MAX_ELIMINATIONS)};
}

int64_t kiln_size_least(kiln_size a) { return wide_saturate(size_range_of(a).least); }
int64_t kiln_size_most(kiln_size a) { return wide_saturate(size_range_of(a).most); }
