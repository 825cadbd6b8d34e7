#include <stdlib.h>

#include "graph/size.h"
#include "random.h"
#include "support.h"

static kiln_size symbol(kiln_size_pool *pool, const char *name, int64_t least, int64_t most) {
  return kiln_size_add_symbol(pool, (kiln_symbol){.name = name, .least = least, .most = most});
}

#define assert_same(a, b) \
  if (!kiln_size_same(a, b)) fail_msg("%s is not %s", kiln_size_string(arena, a), kiln_size_string(arena, b))

TEST(equal_polynomials_are_the_same_size) {
  kiln_size_pool *pool = kiln_size_pool_create(arena);
  kiln_size a = symbol(pool, "a", 0, 1000), b = symbol(pool, "b", 0, 1000);
  assert_same(kiln_size_mul(kiln_size_add(a, b), kiln_size_sub(a, b)),
              kiln_size_sub(kiln_size_mul(a, a), kiln_size_mul(b, b)));
  assert_same(kiln_size_sub(kiln_size_plus(a, 7), a), kiln_size_of(7));
  assert_false(kiln_size_same(a, b));
}

TEST(exact_factors_cancel) {
  kiln_size_pool *pool = kiln_size_pool_create(arena);
  kiln_size batch = symbol(pool, "batch", 0, 64), tokens = kiln_size_plus(symbol(pool, "tokens", 0, 4096), 512);
  kiln_size count = kiln_size_times(kiln_size_mul(batch, tokens), 768);
  assert_same(kiln_size_div(count, kiln_size_times(batch, 64)), kiln_size_times(tokens, 12));
  assert_same(kiln_size_mod(count, tokens), kiln_size_of(0));
  assert_true(kiln_size_divisible(count, 256));
  assert_false(kiln_size_divisible(count, 512));
}

TEST(strided_layers_make_one_quotient) {
  kiln_size height = symbol(kiln_size_pool_create(arena), "height", 1, 4096), size = height;
  for (int i = 0; i < 5; i++) size = kiln_size_plus(kiln_size_div(kiln_size_plus(size, -1), kiln_size_of(2)), 1);
  assert_same(size, kiln_size_ceil_div(height, kiln_size_of(32)));
  assert_string_equal(kiln_size_string(arena, size), "(height + 31) / 32");
}

TEST(bounds_decide_conditions) {
  kiln_size n = symbol(kiln_size_pool_create(arena), "n", 2, 512);
  assert_same(kiln_size_min(n, kiln_size_of(INT64_MAX)), n);
  assert_same(kiln_size_max(kiln_size_plus(n, INT64_MIN), kiln_size_of(0)), kiln_size_of(0));
  assert_same(kiln_size_equal(n, kiln_size_of(1)), kiln_size_of(0));
  assert_same(kiln_size_at_most(n, kiln_size_of(512)), kiln_size_of(1));
  assert_false(kiln_size_is_constant(kiln_size_less(n, kiln_size_of(512))));
}

TEST(arithmetic_saturates) {
  assert_same(kiln_size_plus(kiln_size_of(INT64_MAX), 1), kiln_size_of(INT64_MAX));
  assert_same(kiln_size_div(kiln_size_of(INT64_MIN), kiln_size_of(-1)), kiln_size_of(INT64_MAX));
  assert_same(kiln_size_div(kiln_size_of(5), kiln_size_of(0)), kiln_size_of(0));
  kiln_size_pool *pool = kiln_size_pool_create(arena);
  kiln_size n = symbol(pool, "n", 0, INT64_MAX), cube = kiln_size_mul(n, kiln_size_mul(n, n));
  int64_t *table = KILN_NEW(arena, int64_t, kiln_size_table_length(pool));
  kiln_size_evaluate(pool, (int64_t[]){INT64_C(1) << 50}, table);
  assert_int_equal(kiln_size_value(cube, table), INT64_MAX);
}

TEST(huge_bounds_do_not_cancel) {
  kiln_size_pool *pool = kiln_size_pool_create(arena);
  kiln_size x = symbol(pool, "x", 0, INT64_MAX), z = symbol(pool, "z", 1, INT64_MAX);
  kiln_size remainder = kiln_size_mod(kiln_size_of(-3), z);
  assert_int_equal(kiln_size_most(kiln_size_mul(kiln_size_mul(x, x), remainder)), INT64_MAX);
}

/* ---- Random expressions against direct evaluation */

enum { SYMBOLS = 3, POINTS = 16, EXPRESSIONS = 24, LIMIT = 1 << 20 };
typedef enum { ADD, SUB, MUL, DIV, CEIL_DIV, TRUNC_DIV, MOD, MIN, MAX, EQUAL, LESS, SELECT } operation;

/* A size, and what it must be at each point. It is undefined after a division by 0, where factors may have cancelled.
 */
typedef struct {
  kiln_size size;
  int64_t values[POINTS];
  bool undefined[POINTS];
} expression;

static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b && (a < 0) != (b < 0)); }

static int64_t compute(operation op, int64_t a, int64_t b, int64_t c) {
  switch (op) {
  case ADD: return a + b;
  case SUB: return a - b;
  case MUL: return a * b;
  case DIV: return floor_div(a, b);
  case CEIL_DIV: return -floor_div(-a, b);
  case TRUNC_DIV: return a / b;
  case MOD: return a - b * floor_div(a, b);
  case MIN: return KILN_MIN(a, b);
  case MAX: return KILN_MAX(a, b);
  case EQUAL: return a == b;
  case LESS: return a < b;
  default: return c ? a : b;
  }
}

static expression combine(operation op, const expression *a, const expression *b, const expression *c) {
  static kiln_size (*const binary[])(kiln_size, kiln_size) = {
      kiln_size_add, kiln_size_sub, kiln_size_mul, kiln_size_div,   kiln_size_ceil_div, kiln_size_trunc_div,
      kiln_size_mod, kiln_size_min, kiln_size_max, kiln_size_equal, kiln_size_less};
  expression result = {op == SELECT ? kiln_size_select(c->size, a->size, b->size) : binary[op](a->size, b->size)};
  for (int p = 0; p < POINTS; p++) {
    result.undefined[p] = a->undefined[p] || b->undefined[p] || (op == SELECT && c->undefined[p]) ||
                          (op >= DIV && op <= MOD && !b->values[p]);
    if (!result.undefined[p]) result.values[p] = compute(op, a->values[p], b->values[p], c->values[p]);
    result.undefined[p] |= llabs(result.values[p]) > LIMIT;
  }
  return result;
}

static expression random_symbol(kiln_size_pool *pool, const char *name, uint64_t *seed) {
  int64_t least = random_between(seed, -3, 3), most = least + random_between(seed, 1, 40);
  const int64_t limits[] = {most, most, INT32_MAX, INT64_MAX, INT64_MAX};
  expression result = {symbol(pool, name, least, limits[random_between(seed, 0, KILN_COUNT(limits) - 1)])};
  for (int p = 0; p < POINTS; p++) result.values[p] = random_between(seed, least, p % 2 ? most : least + 1);
  return result;
}

static expression random_operand(const expression *earlier, int count, uint64_t *seed) {
  if (random_between(seed, 0, 3)) return earlier[random_between(seed, 0, count - 1)];
  expression constant = {kiln_size_of(random_between(seed, -4, 8))};
  for (int p = 0; p < POINTS; p++) constant.values[p] = constant.size.constant;
  return constant;
}

static void check_random_expressions(kiln_arena *arena, uint64_t number) {
  uint64_t seed = number;
  kiln_size_pool *pool = kiln_size_pool_create(arena);
  expression all[EXPRESSIONS];
  for (int i = 0; i < SYMBOLS; i++) all[i] = random_symbol(pool, kiln_sprintf(arena, "%c", 'x' + i), &seed);
  for (int i = SYMBOLS; i < EXPRESSIONS; i++) {
    expression a = random_operand(all, i, &seed), b = random_operand(all, i, &seed), c = random_operand(all, i, &seed);
    all[i] = combine((operation)random_between(&seed, ADD, SELECT), &a, &b, &c);
  }
  int64_t *table = KILN_NEW(arena, int64_t, kiln_size_table_length(pool));
  for (int p = 0; p < POINTS; p++) {
    kiln_size_evaluate(pool, (int64_t[]){all[0].values[p], all[1].values[p], all[2].values[p]}, table);
    for (const expression *e = all; e < all + EXPRESSIONS; e++) {
      int64_t got = kiln_size_value(e->size, table), want = e->values[p];
      bool within = kiln_size_least(e->size) <= want && want <= kiln_size_most(e->size);
      if (!e->undefined[p] && (got != want || !within || (kiln_size_divisible(e->size, 2) && want % 2)))
        fail_msg(
            "seed %" PRIu64 ": %s at point %d is %" PRId64 " in [%" PRId64 ", %" PRId64 "], and should be %" PRId64,
            number, kiln_size_string(arena, e->size), p, got, kiln_size_least(e->size), kiln_size_most(e->size), want);
    }
  }
}

TEST(simplifying_keeps_values_and_bounds_hold) {
  for (uint64_t seed = 0; seed < 5000; seed++) {
    kiln_arena *scratch = kiln_arena_create(arena);
    check_random_expressions(scratch, seed);
    kiln_arena_destroy(scratch);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(equal_polynomials_are_the_same_size),
      cmocka_unit_test(exact_factors_cancel),
      cmocka_unit_test(strided_layers_make_one_quotient),
      cmocka_unit_test(bounds_decide_conditions),
      cmocka_unit_test(arithmetic_saturates),
      cmocka_unit_test(huge_bounds_do_not_cancel),
      cmocka_unit_test(simplifying_keeps_values_and_bounds_hold),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
