/* How sizes are represented. Only the size*.c files include this. */
#pragma once

#include "base/table.h"
#include "graph/size.h"

/* Coefficients and bounds are worked out in 128 bits, so that INT64_MIN and INT64_MAX are ordinary numbers. */
__extension__ typedef __int128 size_wide;

static inline int64_t wide_saturate(size_wide a) { return (int64_t)KILN_MIN(KILN_MAX(a, INT64_MIN), INT64_MAX); }
static inline size_wide wide_abs(size_wide a) { return a < 0 ? -a : a; }

/* Products saturate here, which leaves room for any sum of them. A bound that reaches it means "unbounded". */
#define WIDE_LIMIT ((size_wide)1 << 100)

static inline size_wide wide_mul(size_wide a, size_wide b) {
  if (a == (int32_t)a && b == (int64_t)b) return a * b;
  double estimate = (double)a * (double)b;
  if (estimate > 0x1p100) return WIDE_LIMIT;
  if (estimate < -0x1p100) return -WIDE_LIMIT;
  return a * b;
}

/* Rounds down, and gives 0 for a divisor of 0. */
static inline size_wide wide_div(size_wide a, size_wide b) {
  if (!b) return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
static inline size_wide wide_ceil_div(size_wide a, size_wide b) { return -wide_div(-a, b); }

static inline size_wide wide_gcd(size_wide a, size_wide b) {
  while (b) {
    size_wide rest = a % b;
    a = b;
    b = rest;
  }
  return wide_abs(a);
}

typedef struct {
  size_wide least, most;
} size_range;

/* A size with more terms or a higher degree is wrapped as an atom, so no expression can blow up. */
enum { SIZE_MAX_TERMS = 24, SIZE_MAX_DEGREE = 13 };

typedef struct kiln_terms size_node;

/* A coefficient times atoms, oldest first. Unused factors are NULL and there is no padding, so it can be hashed. */
typedef struct {
  size_wide coefficient;
  int64_t degree;
  const size_node *factors[SIZE_MAX_DEGREE];
} size_term;

/* Every kind but SUM is an atom: something that ring arithmetic cannot look into. */
typedef enum {
  SIZE_SUM,      /* of `terms` */
  SIZE_SYMBOL,   /* `symbol` */
  SIZE_OPAQUE,   /* a */
  SIZE_QUOTIENT, /* a / b */
  SIZE_MINIMUM,  /* min(a, b) */
  SIZE_MAXIMUM,  /* max(a, b) */
  SIZE_SELECT,   /* condition ? a : b */
  SIZE_LESS,     /* a < b, where b is constant */
  SIZE_EQUAL     /* a == b, where b is constant */
} size_kind;

/* A node is younger than all that it refers to, and `index` is its place in an evaluated table. */
struct kiln_terms {
  size_kind kind;
  int index;
  kiln_size_pool *pool;
  kiln_size a, b, condition;
  const size_term *terms;
  int term_count;
  kiln_symbol symbol;
  int symbol_number;

  int64_t least, most;
  int complexity;
  bool *uses; /* for each of the `use_count` symbols that are older */
  int use_count;
};

/* Working space: terms in graded lexicographic order, so the constant is last. Nothing enters the pool until it is
 * interned, which keeps the evaluated table short. */
typedef struct {
  int count;
  bool overflowed; /* Terms were lost. Sums of two sizes never overflow. */
  bool saturated;  /* A coefficient reached WIDE_LIMIT, so what it cancels proves nothing. */
  size_term terms[2 * SIZE_MAX_TERMS];
} size_polynomial;

static inline kiln_size_pool *size_pool_of(kiln_size a, kiln_size b) { return (a.terms ? a.terms : b.terms)->pool; }
static inline bool size_has_kind(kiln_size a, size_kind kind) { return a.terms && a.terms->kind == kind; }
/* Not saturated. */
static inline size_range size_range_of(kiln_size a) {
  if (!a.terms) return (size_range){a.constant, a.constant};
  return (size_range){(size_wide)a.constant + a.terms->least, (size_wide)a.constant + a.terms->most};
}

/* ---- size_polynomial.c */

static inline void kiln_polynomial_clear(size_polynomial *p) {
  p->count = 0;
  p->overflowed = p->saturated = false;
}
void kiln_polynomial_of(size_polynomial *out, kiln_size a);
void kiln_polynomial_of_difference(size_polynomial *out, kiln_size a, kiln_size b);
/* These add to `p`. */
void kiln_polynomial_add_term(size_polynomial *p, const size_term *term);
void kiln_polynomial_add_constant(size_polynomial *p, size_wide constant);
void kiln_polynomial_add_size(size_polynomial *p, kiln_size a, size_wide factor);
void kiln_polynomial_add(size_polynomial *p, const size_polynomial *a, size_wide factor);
void kiln_polynomial_add_product(size_polynomial *p, const size_polynomial *a, const size_polynomial *b);

void kiln_polynomial_negate(size_polynomial *p);
/* Divides every coefficient by a factor of them all. */
void kiln_polynomial_shrink(size_polynomial *p, size_wide factor);
/* Removes the constant term, and returns it. */
size_wide kiln_polynomial_take_constant(size_polynomial *p);
/* The greatest common divisor of the coefficients. */
size_wide kiln_polynomial_content(const size_polynomial *p);
static inline bool kiln_polynomial_is_constant(const size_polynomial *p) { return !p->count || !p->terms[0].degree; }
/* p = atom * out_with + out_without */
void kiln_polynomial_split(const size_polynomial *p, const size_node *atom, size_polynomial *out_with,
                           size_polynomial *out_without);
/* Fails unless there is no remainder. `b` is not 0. */
bool kiln_polynomial_divide(const size_polynomial *a, const size_polynomial *b, size_polynomial *out);

/* ---- size_bounds.c */

size_range kiln_polynomial_range(const size_polynomial *p);
/* From the operands of an atom other than a symbol. */
size_range kiln_size_atom_range(size_kind kind, kiln_size a, kiln_size b);

/* ---- size_pool.c */

kiln_size kiln_polynomial_intern(kiln_size_pool *pool, const size_polynomial *p);
/* Simplifies nothing, except that an atom which can have only one value is that constant. */
kiln_size kiln_size_atom(kiln_size_pool *pool, size_kind kind, kiln_size a, kiln_size b, kiln_size condition);
/* The same value as one atom plus a constant. */
kiln_size kiln_size_wrap(kiln_size a);
