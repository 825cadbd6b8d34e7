/* The corners of the scalar operations, which ONNX leaves open and its tests do not reach. */
#include <math.h>

#include "graph/scalar.h"
#include "support.h"

static kiln_scalar apply(kiln_op op, kiln_dtype dtype, kiln_scalar a, kiln_scalar b) {
  kiln_op_apply(op, kiln_op_compares(op) ? KILN_BOOL : dtype, dtype, (const kiln_scalar *[]){&a, &b}, &a, 1);
  return a;
}

TEST(integers) {
  static const struct {
    kiln_op op;
    kiln_dtype dtype;
    int64_t a, b, want;
  } cases[] = {
      {KILN_OP_ADD, KILN_INT8, 127, 1, -128},
      {KILN_OP_SUB, KILN_UINT4, 0, 1, 15},
      {KILN_OP_ABS, KILN_INT64, INT64_MIN, 0, INT64_MIN},
      {KILN_OP_SIGN, KILN_INT16, -9, 0, -1},
      {KILN_OP_SIGN, KILN_UINT64, -9, 0, 1},
      {KILN_OP_DIV, KILN_INT32, -7, 2, -3},
      {KILN_OP_DIV, KILN_INT32, 7, 0, 0},
      {KILN_OP_DIV, KILN_INT64, INT64_MIN, -1, INT64_MIN},
      {KILN_OP_DIV, KILN_UINT64, -1, 2, INT64_MAX},
      {KILN_OP_REM, KILN_INT32, -7, 2, -1},
      {KILN_OP_REM, KILN_INT64, INT64_MIN, -1, 0},
      {KILN_OP_POW, KILN_INT64, 3, 39, INT64_C(4052555153018976267)},
      {KILN_OP_POW, KILN_INT32, 2, -1, 0},
      {KILN_OP_POW, KILN_INT32, -1, -3, -1},
      {KILN_OP_POW, KILN_INT32, 0, 0, 1},
      {KILN_OP_MAX, KILN_UINT64, -1, 1, -1},
      {KILN_OP_MAX, KILN_INT64, -1, 1, 1},
      {KILN_OP_NOT, KILN_BOOL, 1, 0, 0},
      {KILN_OP_NOT, KILN_UINT8, 1, 0, 254},
      {KILN_OP_SHIFT_LEFT, KILN_UINT8, 1, 8, 0},
      {KILN_OP_SHIFT_LEFT, KILN_INT64, 1, -1, 0},
      {KILN_OP_SHIFT_RIGHT, KILN_INT32, -8, 2, -2},
      {KILN_OP_SHIFT_RIGHT, KILN_INT32, -8, 64, -1},
      {KILN_OP_SHIFT_RIGHT, KILN_UINT64, -1, 63, 1},
      {KILN_OP_LESS, KILN_UINT64, -1, 1, 0},
      {KILN_OP_LESS_EQUAL, KILN_INT64, -1, -1, 1},
  };
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    int64_t got = apply(cases[i].op, cases[i].dtype, (kiln_scalar){.i = cases[i].a}, (kiln_scalar){.i = cases[i].b}).i;
    if (got != cases[i].want) fail_msg("case %d (%s) gives %lld", i, kiln_op_name(cases[i].op), (long long)got);
  }
}

TEST(floats) {
  static const struct {
    kiln_op op;
    kiln_dtype dtype;
    double a, b, want;
  } cases[] = {
      {KILN_OP_ADD, KILN_FLOAT16, 2048, 1, 2048},
      {KILN_OP_MUL, KILN_FLOAT16, 256, 256, INFINITY},
      {KILN_OP_DIV, KILN_FLOAT32, 1, 3, 1.0F / 3},
      {KILN_OP_REM, KILN_FLOAT32, -7.5, 2, -1.5},
      {KILN_OP_ROUND, KILN_FLOAT32, 2.5, 0, 2},
      {KILN_OP_SIGN, KILN_FLOAT32, NAN, 0, NAN},
      {KILN_OP_MIN, KILN_FLOAT32, NAN, 1, NAN},
      {KILN_OP_MAX, KILN_FLOAT32, 1, NAN, NAN},
      {KILN_OP_SIGMOID, KILN_FLOAT32, -1000, 0, 0},
      {KILN_OP_SILU, KILN_FLOAT32, 1, 0, 0.7310585786F},
      {KILN_OP_GELU, KILN_FLOAT32, -10, 0, -7.619853024e-23F},
      {KILN_OP_GELU_TANH, KILN_FLOAT32, 1, 0, 0.8411919906F},
  };
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    double got = apply(cases[i].op, cases[i].dtype, (kiln_scalar){cases[i].a}, (kiln_scalar){cases[i].b}).f;
    if (isnan(cases[i].want) ? !isnan(got) : got != cases[i].want)
      fail_msg("case %d (%s) gives %.10g", i, kiln_op_name(cases[i].op), got);
  }
  for (kiln_op op = KILN_OP_EQUAL; op <= KILN_OP_LESS_EQUAL; op++)
    assert_false(apply(op, KILN_FLOAT32, (kiln_scalar){NAN}, (kiln_scalar){NAN}).u);
}

TEST(bitcast_keeps_the_bits) {
  kiln_scalar value = {.f = -2};
  kiln_op_apply(KILN_OP_BITCAST, KILN_INT16, KILN_FLOAT16, (const kiln_scalar *[]){&value}, &value, 1);
  assert_int_equal(value.i, -0x4000);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(integers), cmocka_unit_test(floats),
                                     cmocka_unit_test(bitcast_keeps_the_bits)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
