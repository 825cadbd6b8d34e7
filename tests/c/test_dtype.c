#include <float.h>
#include <math.h>

#include "base/dtype.h"
#include "base/minifloat.h"
#include "random.h"
#include "support.h"

static const struct {
  kiln_dtype dtype;
  double smallest, largest, overflow;
} minifloats[] = {
    {KILN_FLOAT16, 0x1p-24, 65504, INFINITY},
    {KILN_BFLOAT16, 0x1p-133, 0x1.FEp127, INFINITY},
    {KILN_FLOAT8_E4M3FN, 0x1p-9, 448, NAN},
    {KILN_FLOAT8_E4M3FNUZ, 0x1p-10, 240, NAN},
    {KILN_FLOAT8_E5M2, 0x1p-16, 57344, INFINITY},
    {KILN_FLOAT8_E5M2FNUZ, 0x1p-17, 57344, NAN},
    {KILN_FLOAT4_E2M1, 0.5, 6, 6},
};

static bool same(double a, double b) { return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b); }
static double rounded(double value, kiln_dtype to) {
  return kiln_scalar_cast((kiln_scalar){value}, KILN_FLOAT64, to).f;
}
static int64_t truncated(double value, kiln_dtype to) {
  return kiln_scalar_cast((kiln_scalar){value}, KILN_FLOAT64, to).i;
}

TEST(small_floats_have_their_published_ranges) {
  for (int i = 0; i < KILN_COUNT(minifloats); i++) {
    kiln_dtype dtype = minifloats[i].dtype;
    assert_true(minifloat_decode(dtype, 1) == minifloats[i].smallest);
    assert_true(kiln_dtype_highest(dtype).f == minifloats[i].largest);
    assert_true(kiln_dtype_lowest(dtype).f == -minifloats[i].largest);
    assert_true(same(rounded(2 * minifloats[i].largest, dtype), minifloats[i].overflow));
    assert_true(same(rounded(-INFINITY, dtype), -minifloats[i].overflow));
    assert_true(same(rounded(NAN, dtype), dtype == KILN_FLOAT4_E2M1 ? 0 : NAN));
    bool has_one_zero = dtype == KILN_FLOAT8_E4M3FNUZ || dtype == KILN_FLOAT8_E5M2FNUZ;
    assert_true(same(rounded(-DBL_TRUE_MIN, dtype), has_one_zero ? 0.0 : -0.0));
  }
}

TEST(every_gap_between_small_floats_rounds_to_nearest_even) {
  for (int i = 0; i < KILN_COUNT(minifloats); i++) {
    kiln_dtype dtype = minifloats[i].dtype;
    minifloat_format format = minifloat_format_of(dtype);
    for (unsigned low = 0, high = 1; high <= format.largest; low++, high++) {
      double above = minifloat_decode(dtype, high), middle = (minifloat_decode(dtype, low) + above) / 2;
      assert_int_equal(minifloat_encode(dtype, -above), format.sign | high);
      assert_true(minifloat_decode(dtype, format.sign | high) == -above);
      assert_int_equal(minifloat_encode(dtype, nextafter(middle, 0)), low);
      assert_int_equal(minifloat_encode(dtype, middle), low % 2 ? high : low);
      assert_int_equal(minifloat_encode(dtype, nextafter(middle, INFINITY)), high);
    }
  }
  assert_true(rounded(65519.99, KILN_FLOAT16) == 65504 && isinf(rounded(65520, KILN_FLOAT16)));
}

TEST(e8m0_holds_powers_of_two) {
  static const double cases[][2] = {{1.49, 1},      {1.5, 2},  {0x1p-127, 0x1p-127}, {0, 0x1p-127}, {0x1p127, 0x1p127},
                                    {0x1p128, NAN}, {-1, NAN}, {INFINITY, NAN},      {NAN, NAN}};
  for (int i = 0; i < KILN_COUNT(cases); i++) assert_true(same(rounded(cases[i][0], KILN_FLOAT8_E8M0), cases[i][1]));
}

TEST(casts_to_integers_truncate_saturate_and_wrap) {
  assert_int_equal(truncated(-2.9, KILN_INT32), -2);
  assert_int_equal(truncated(NAN, KILN_INT32), 0);
  assert_int_equal(truncated(1e30, KILN_INT64), INT64_MAX);
  assert_int_equal(truncated(-INFINITY, KILN_INT64), INT64_MIN);
  assert_int_equal(truncated(0x1.8p63, KILN_UINT64), UINT64_C(3) << 62);
  assert_int_equal(truncated(200, KILN_INT8), -56);
  assert_int_equal(truncated(-1, KILN_UINT4), 15);
  assert_int_equal(truncated(2, KILN_INT2), -2);
  assert_int_equal(truncated(0.25, KILN_BOOL), 1);
  assert_int_equal(truncated(-0.0, KILN_BOOL), 0);
  assert_int_equal(kiln_scalar_cast((kiln_scalar){.i = 256}, KILN_INT32, KILN_BOOL).u, 1);
  assert_int_equal(kiln_dtype_lowest(KILN_INT4).i, -8);
  assert_int_equal(kiln_dtype_highest(KILN_UINT64).u, UINT64_MAX);
}

TEST(large_integers_are_rounded_once) {
  kiln_scalar just_above_a_tie = {.i = (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1};
  assert_true(kiln_scalar_cast(just_above_a_tie, KILN_INT64, KILN_FLOAT32).f == 0x1p60 + 0x1p37);
}

/* Any bits, at odd addresses, against one scalar cast at a time. */
static void check_cast(kiln_dtype to, int64_t to_stride, kiln_dtype from, int64_t from_stride, uint64_t *seed) {
  enum { COUNT = 150, BYTES = 3 * COUNT * 8 };
  char source[BYTES], target[BYTES];
  for (int i = 0; i < BYTES; i++) source[i] = (char)random_bits(seed);
  const char *first = source + (from_stride < 0 ? BYTES - 9 : 1);
  kiln_cast_elements(target + 1, to, to_stride, first, from, from_stride, COUNT);
  kiln_scalar got[COUNT], want[COUNT];
  kiln_scalars_load(got, target + 1, to, to_stride, COUNT);
  kiln_scalars_load(want, first, from, from_stride, COUNT);
  kiln_scalars_cast(want, from, to, COUNT);
  for (int i = 0; i < COUNT; i++)
    if (kiln_is_float(to) ? !same(got[i].f, want[i].f) : got[i].u != want[i].u)
      fail_msg("%s to %s differs at element %d", kiln_dtype_name(from), kiln_dtype_name(to), i);
}

TEST(runs_convert_as_single_values_do) {
  uint64_t seed = 1;
  for (kiln_dtype from = KILN_FLOAT32; from <= KILN_INT2; from++) {
    for (kiln_dtype to = KILN_FLOAT32; to <= KILN_INT2; to++) {
      if (!kiln_dtype_name(from) || !kiln_dtype_name(to)) continue;
      check_cast(to, 1, from, 1, &seed);
      check_cast(to, 2, from, -2, &seed);
    }
  }
}

TEST(types_narrower_than_a_byte_use_its_low_bits) {
  uint8_t packed[2];
  assert_ok(kiln_convert(packed, KILN_INT4, (int32_t[]){-1, 7}, KILN_INT32, 2));
  assert_memory_equal(packed, ((uint8_t[]){0x0F, 0x07}), 2);
}

TEST(convert_refuses_bad_arguments) {
  float value = 0;
  assert_null(kiln_dtype_name((kiln_dtype)-1));
  assert_int_equal(kiln_dtype_bytes((kiln_dtype)8), 0);
  assert_failure(kiln_convert(&value, (kiln_dtype)99, &value, KILN_FLOAT32, 1), "99 is not a type");
  assert_failure(kiln_convert(&value, KILN_FLOAT32, NULL, KILN_FLOAT32, 1), "'from' is NULL");
  assert_ok(kiln_convert(NULL, KILN_FLOAT32, NULL, KILN_FLOAT32, 0));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(small_floats_have_their_published_ranges),
      cmocka_unit_test(every_gap_between_small_floats_rounds_to_nearest_even),
      cmocka_unit_test(e8m0_holds_powers_of_two),
      cmocka_unit_test(casts_to_integers_truncate_saturate_and_wrap),
      cmocka_unit_test(large_integers_are_rounded_once),
      cmocka_unit_test(runs_convert_as_single_values_do),
      cmocka_unit_test(types_narrower_than_a_byte_use_its_low_bits),
      cmocka_unit_test(convert_refuses_bad_arguments),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
