/* Symbolic sizes: integer expressions over input axes, the values of shape inputs, and data-dependent counts.
 *
 * An expression is kept as a polynomial in canonical form over symbols, quotients, minima and maxima, and is interned,
 * so sizes that are equal by ring arithmetic are the same two words. Every symbol has bounds, and every operation uses
 * them to simplify. A condition is a size that is 0 or 1. Arithmetic saturates, and dividing by 0 gives 0. */
#pragma once

#include "base/text.h"

typedef struct kiln_size_pool kiln_size_pool;

/* `constant`, plus `terms` unless that is NULL. It has no padding, so it can be hashed and compared as bytes. */
typedef struct {
  int64_t constant;
  const struct kiln_terms *terms;
} kiln_size;

typedef enum {
  KILN_SYMBOL_AXIS,    /* the length of axis `index` of model input `input` */
  KILN_SYMBOL_ELEMENT, /* element `index` of model input `input` */
  KILN_SYMBOL_LATE     /* set in the course of a run */
} kiln_symbol_kind;

typedef struct {
  kiln_symbol_kind kind;
  int input, index;
  const char *name; /* for printing */
  int64_t least, most;
} kiln_symbol;

kiln_size_pool *kiln_size_pool_create(kiln_arena *arena);

/* Symbols are numbered from 0 in the order in which they are added. */
kiln_size kiln_size_add_symbol(kiln_size_pool *pool, kiln_symbol symbol);
int kiln_symbol_count(const kiln_size_pool *pool);
const kiln_symbol *kiln_symbol_at(const kiln_size_pool *pool, int number);
kiln_size kiln_symbol_size(const kiln_size_pool *pool, int number);

static inline kiln_size kiln_size_of(int64_t constant) { return (kiln_size){constant, NULL}; }
static inline bool kiln_size_is_constant(kiln_size a) { return !a.terms; }
static inline bool kiln_size_is(kiln_size a, int64_t constant) { return !a.terms && a.constant == constant; }
/* Whether the two are provably equal. */
static inline bool kiln_size_same(kiln_size a, kiln_size b) { return a.constant == b.constant && a.terms == b.terms; }

kiln_size kiln_size_add(kiln_size a, kiln_size b);
kiln_size kiln_size_sub(kiln_size a, kiln_size b);
kiln_size kiln_size_mul(kiln_size a, kiln_size b);
kiln_size kiln_size_div(kiln_size a, kiln_size b); /* rounds down; exact factors cancel, symbolic ones too */
kiln_size kiln_size_ceil_div(kiln_size a, kiln_size b);
kiln_size kiln_size_trunc_div(kiln_size a, kiln_size b); /* rounds towards zero, as C and ONNX do */
kiln_size kiln_size_mod(kiln_size a, kiln_size b);       /* a - b * div(a, b) */
kiln_size kiln_size_min(kiln_size a, kiln_size b);
kiln_size kiln_size_max(kiln_size a, kiln_size b);
kiln_size kiln_size_equal(kiln_size a, kiln_size b);
kiln_size kiln_size_less(kiln_size a, kiln_size b);
kiln_size kiln_size_select(kiln_size condition, kiln_size if_true, kiln_size if_false);

static inline kiln_size kiln_size_plus(kiln_size a, int64_t b) { return kiln_size_add(a, kiln_size_of(b)); }
static inline kiln_size kiln_size_times(kiln_size a, int64_t b) { return kiln_size_mul(a, kiln_size_of(b)); }
static inline kiln_size kiln_size_not(kiln_size condition) { return kiln_size_sub(kiln_size_of(1), condition); }
static inline kiln_size kiln_size_and(kiln_size a, kiln_size b) { return kiln_size_min(a, b); }
static inline kiln_size kiln_size_or(kiln_size a, kiln_size b) { return kiln_size_max(a, b); }
static inline kiln_size kiln_size_at_most(kiln_size a, kiln_size b) { return kiln_size_not(kiln_size_less(b, a)); }

/* Bounds that always hold, though they need not be tight. */
int64_t kiln_size_least(kiln_size a);
int64_t kiln_size_most(kiln_size a);
/* Whether `a` is provably a multiple of `factor`. */
bool kiln_size_divisible(kiln_size a, int64_t factor);
/* The number of the symbol if `a` is exactly one symbol, or else -1. */
int kiln_size_symbol(kiln_size a);
/* The highest number of a LATE symbol in `a`, or -1 if there is none. */
int kiln_size_last_late(kiln_size a);
/* Sets used[n] for every symbol n in `a`. */
void kiln_size_mark_symbols(kiln_size a, bool *used);
/* How many operations `a` holds, for preferring the simpler of two equal sizes. */
int kiln_size_complexity(kiln_size a);
/* The value when every symbol is middling, for ordering strides and weighing costs. Only for use while building. */
int64_t kiln_size_typical(kiln_size a);
/* Such as "tokens + 512" or "(height + 31) / 32". Very long expressions are cut short with "...". */
const char *kiln_size_string(kiln_arena *arena, kiln_size a);

/* Evaluation computes every expression of the pool at once, into a table of kiln_size_table_length entries. It neither
 * allocates nor changes the pool, so threads may share a pool that has stopped growing. */
int kiln_size_table_length(const kiln_size_pool *pool);
void kiln_size_evaluate(const kiln_size_pool *pool, const int64_t *symbols, int64_t *out_table);
/* The same, into a new table. */
int64_t *kiln_evaluate_sizes(kiln_arena *arena, const kiln_size_pool *pool, const int64_t *symbols);
/* Constant time. `table` may be NULL for a constant size. */
int64_t kiln_size_value(kiln_size a, const int64_t *table);
