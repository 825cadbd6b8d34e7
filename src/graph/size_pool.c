/* The pool: it interns the nodes of sizes, and evaluates them in the order in which they were made. */
#include <string.h>

#include "base/limits.h"
#include "graph/size_private.h"

/* Shared operands are counted each time, so a count could otherwise grow exponentially. */
enum { MAX_COMPLEXITY = 1 << 20 };

struct kiln_size_pool {
  kiln_arena *arena;
  kiln_table sums, atoms;
  KILN_LIST(const size_node *) nodes, symbols;
  KILN_LIST(int64_t) typical_symbols, typical_table; /* filled on demand */
};

kiln_size_pool *kiln_size_pool_create(kiln_arena *arena) {
  kiln_size_pool *pool = KILN_NEW(arena, kiln_size_pool, 1);
  pool->arena = pool->sums.arena = pool->atoms.arena = arena;
  return pool;
}

static size_node *add_node(kiln_size_pool *pool, size_kind kind, size_range range) {
  size_node *node = KILN_NEW(pool->arena, size_node, 1);
  node->kind = kind;
  node->index = pool->nodes.count;
  node->pool = pool;
  node->least = wide_saturate(range.least);
  node->most = wide_saturate(range.most);
  node->use_count = pool->symbols.count + (kind == SIZE_SYMBOL);
  node->uses = KILN_NEW(pool->arena, bool, node->use_count);
  KILN_PUSH(pool->arena, pool->nodes, node);
  return node;
}

static void inherit(size_node *node, kiln_size operand) {
  kiln_size_mark_symbols(operand, node->uses);
  int complexity = node->complexity + kiln_size_complexity(operand);
  node->complexity = KILN_MIN(complexity, MAX_COMPLEXITY);
}

kiln_size kiln_size_add_symbol(kiln_size_pool *pool, kiln_symbol symbol) {
  if (pool->symbols.count == KILN_MOST_SYMBOLS)
    kiln_raise(KILN_UNSUPPORTED,
               "the model has more than the limit of %d dynamic axes and data-dependent sizes; fix some of its shapes",
               KILN_MOST_SYMBOLS);
  size_node *node = add_node(pool, SIZE_SYMBOL, (size_range){symbol.least, symbol.most});
  node->symbol = symbol;
  if (symbol.name) node->symbol.name = kiln_string(pool->arena, symbol.name, strlen(symbol.name));
  node->symbol_number = pool->symbols.count;
  node->uses[node->symbol_number] = true;
  node->complexity = 1;
  KILN_PUSH(pool->arena, pool->symbols, node);
  return (kiln_size){0, node};
}

int kiln_symbol_count(const kiln_size_pool *pool) { return pool->symbols.count; }
const kiln_symbol *kiln_symbol_at(const kiln_size_pool *pool, int number) { return &pool->symbols.at[number]->symbol; }
kiln_size kiln_symbol_size(const kiln_size_pool *pool, int number) { return (kiln_size){0, pool->symbols.at[number]}; }

kiln_size kiln_size_atom(kiln_size_pool *pool, size_kind kind, kiln_size a, kiln_size b, kiln_size condition) {
  size_range range = kiln_size_atom_range(kind, a, b);
  if (wide_saturate(range.least) == wide_saturate(range.most)) return kiln_size_of(wide_saturate(range.least));
  kiln_size key[] = {kiln_size_of(kind), a, b, condition};
  void **slot = kiln_table_slot(&pool->atoms, key, sizeof key);
  if (!*slot) {
    size_node *node = add_node(pool, kind, range);
    node->a = a;
    node->b = b;
    node->condition = condition;
    node->complexity = 1;
    for (int i = 1; i < KILN_COUNT(key); i++) inherit(node, key[i]);
    *slot = node;
  }
  return (kiln_size){0, *slot};
}

kiln_size kiln_size_wrap(kiln_size a) {
  if (!size_has_kind(a, SIZE_SUM)) return a;
  kiln_size none = kiln_size_of(0),
            atom = kiln_size_atom(a.terms->pool, SIZE_OPAQUE, (kiln_size){0, a.terms}, none, none);
  return (kiln_size){wide_saturate((size_wide)atom.constant + a.constant), atom.terms};
}

/* The sum of the first `count` terms, none of which is constant. */
static const size_node *intern_sum(kiln_size_pool *pool, const size_polynomial *p, int count) {
  size_t bytes = (size_t)count * sizeof *p->terms;
  void **slot = kiln_table_slot(&pool->sums, p->terms, bytes);
  if (*slot) return *slot;

  size_range range = kiln_polynomial_range(p);
  size_wide constant = count < p->count ? p->terms[count].coefficient : 0;
  size_node *node = add_node(pool, SIZE_SUM, (size_range){range.least - constant, range.most - constant});
  node->terms = kiln_duplicate(pool->arena, p->terms, bytes);
  node->term_count = count;
  node->complexity = -1; /* one operation fewer than there are operands */
  for (const size_term *term = p->terms; term < p->terms + count; term++) {
    node->complexity += (int)term->degree + (term->coefficient != 1);
    for (int i = 0; i < term->degree; i++) inherit(node, (kiln_size){0, term->factors[i]});
  }
  return *slot = node;
}

kiln_size kiln_polynomial_intern(kiln_size_pool *pool, const size_polynomial *p) {
  KILN_ASSERT(!p->overflowed);
  int count = p->count;
  kiln_size size = kiln_size_of(0);
  if (count && !p->terms[count - 1].degree) size.constant = wide_saturate(p->terms[--count].coefficient);
  if (count == 1 && p->terms[0].coefficient == 1 && p->terms[0].degree == 1) size.terms = p->terms[0].factors[0];
  else if (count) size.terms = intern_sum(pool, p, count);
  return count < SIZE_MAX_TERMS ? size : kiln_size_wrap(size);
}

int kiln_size_symbol(kiln_size a) { return size_has_kind(a, SIZE_SYMBOL) && !a.constant ? a.terms->symbol_number : -1; }

int kiln_size_last_late(kiln_size a) {
  for (int n = a.terms ? a.terms->use_count - 1 : -1; n >= 0; n--)
    if (a.terms->uses[n] && kiln_symbol_at(a.terms->pool, n)->kind == KILN_SYMBOL_LATE) return n;
  return -1;
}

void kiln_size_mark_symbols(kiln_size a, bool *used) {
  for (int n = 0; a.terms && n < a.terms->use_count; n++)
    if (a.terms->uses[n]) used[n] = true;
}

int kiln_size_complexity(kiln_size a) { return a.terms ? a.terms->complexity + (a.constant != 0) : 0; }

static size_wide wide_value(kiln_size a, const int64_t *table) {
  return (size_wide)a.constant + (a.terms ? table[a.terms->index] : 0);
}

static size_wide evaluate_sum(const size_node *node, const int64_t *table) {
  size_wide sum = 0;
  for (const size_term *term = node->terms; term < node->terms + node->term_count; term++) {
    size_wide product = term->coefficient;
    for (int i = 0; i < term->degree; i++) product = wide_mul(product, table[term->factors[i]->index]);
    sum += product;
  }
  return sum;
}

static size_wide evaluate_node(const size_node *node, const int64_t *symbols, const int64_t *table) {
  size_wide a = wide_value(node->a, table), b = wide_value(node->b, table);
  switch (node->kind) {
  case SIZE_SUM: return evaluate_sum(node, table);
  case SIZE_SYMBOL: return symbols[node->symbol_number];
  case SIZE_OPAQUE: break;
  case SIZE_QUOTIENT: return wide_div(a, b);
  case SIZE_MINIMUM: return KILN_MIN(a, b);
  case SIZE_MAXIMUM: return KILN_MAX(a, b);
  case SIZE_SELECT: return wide_value(node->condition, table) ? a : b;
  case SIZE_LESS: return a < b;
  case SIZE_EQUAL: return a == b;
  }
  return a;
}

int kiln_size_table_length(const kiln_size_pool *pool) { return pool->nodes.count; }

void kiln_size_evaluate(const kiln_size_pool *pool, const int64_t *symbols, int64_t *out_table) {
  for (int i = 0; i < pool->nodes.count; i++)
    out_table[i] = wide_saturate(evaluate_node(pool->nodes.at[i], symbols, out_table));
}

int64_t kiln_size_value(kiln_size a, const int64_t *table) { return wide_saturate(wide_value(a, table)); }

int64_t kiln_size_typical(kiln_size a) {
  if (!a.terms) return a.constant;
  kiln_size_pool *pool = a.terms->pool;
  for (int n = pool->typical_symbols.count; n < pool->symbols.count; n++) {
    const kiln_symbol *symbol = kiln_symbol_at(pool, n);
    KILN_PUSH(pool->arena, pool->typical_symbols, KILN_MIN(KILN_MAX(256, symbol->least), symbol->most));
  }
  for (int i = pool->typical_table.count; i <= a.terms->index; i++)
    KILN_PUSH(pool->arena, pool->typical_table,
              wide_saturate(evaluate_node(pool->nodes.at[i], pool->typical_symbols.at, pool->typical_table.at)));
  return kiln_size_value(a, pool->typical_table.at);
}

int64_t *kiln_evaluate_sizes(kiln_arena *arena, const kiln_size_pool *pool, const int64_t *symbols) {
  int64_t *table = KILN_NEW(arena, int64_t, kiln_size_table_length(pool));
  kiln_size_evaluate(pool, symbols, table);
  return table;
}
