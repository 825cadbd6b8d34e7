/* What graph.h promises beyond ONNX, and how constants are evaluated. */
#include <math.h>

#include "graph/build.h"
#include "graph/reference.h"
#include "random.h"
#include "support.h"

#define DIMS(...) KILN_COUNT(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})
#define FLOATS(dims, ...) kiln_array_dense(KILN_FLOAT32, dims, (float[]){__VA_ARGS__})
#define INTEGERS(dims, ...) kiln_array_dense(KILN_INT64, dims, (int64_t[]){__VA_ARGS__})
#define ARRAYS(...) KILN_COUNT(((kiln_array[]){__VA_ARGS__})), ((kiln_array[]){__VA_ARGS__})

static kiln_array new_array(kiln_arena *arena, kiln_dtype dtype, int rank, const int64_t *dims) {
  kiln_array array = kiln_array_dense(dtype, rank, dims, NULL);
  array.data = kiln_allocate(arena, (size_t)kiln_array_count(&array), kiln_dtype_bytes(dtype));
  return array;
}

static void assert_arrays_equal(kiln_arena *arena, kiln_array got, kiln_array want) {
  assert_int_equal(got.rank, want.rank);
  assert_memory_equal(got.dims, want.dims, (size_t)got.rank * sizeof *got.dims);
  kiln_array a = new_array(arena, KILN_FLOAT64, got.rank, got.dims),
             b = new_array(arena, KILN_FLOAT64, got.rank, got.dims);
  kiln_array_copy(&a, &got);
  kiln_array_copy(&b, &want);
  const double *x = a.data, *y = b.data;
  for (int i = 0; i < kiln_array_count(&a); i++)
    if (isnan(y[i]) ? !isnan(x[i]) : x[i] != y[i]) fail_msg("element %d is %g, and should be %g", i, x[i], y[i]);
}

/* Checks a primitive's result, and returns whether it ran without a fault. */
static bool gives(kiln_arena *arena, kiln_primitive primitive, kiln_parameters parameters, int count,
                  const kiln_array *inputs, kiln_array want) {
  kiln_value value = {.primitive = primitive, .dtype = want.dtype, .input_count = count, .as = parameters};
  kiln_array got = new_array(arena, want.dtype, want.rank, want.dims);
  void *workspace = kiln_allocate(arena, kiln_reference_workspace(&value, inputs, &got), 1);
  bool sound = kiln_reference_run(&value, inputs, &got, NULL, workspace);
  assert_arrays_equal(arena, got, want);
  return sound;
}

static kiln_parameters over(kiln_axis_set axes, kiln_reduction how) { return (kiln_parameters){.reduce = {axes, how}}; }

TEST(copies_follow_any_strides) {
  uint64_t seed = 1;
  for (int trial = 0; trial < 200; trial++) {
    int64_t dims[3] = {random_between(&seed, 1, 3), random_between(&seed, 1, 40), random_between(&seed, 1, 140)};
    kiln_array source = new_array(arena, KILN_INT32, 3, dims), from = source;
    for (int i = 0; i < kiln_array_count(&source); i++) ((int32_t *)source.data)[i] = i;
    int64_t first = 0, rotation = random_between(&seed, 0, 2);
    for (int axis = 0; axis < 3; axis++) {
      int64_t step = random_between(&seed, -1, 1), walked = (axis + rotation) % 3;
      from.dims[axis] = dims[walked];
      from.strides[axis] = step * source.strides[walked];
      if (step < 0) first -= (from.dims[axis] - 1) * from.strides[axis];
    }
    from.data = (int32_t *)source.data + first;
    kiln_array to = new_array(arena, KILN_INT64, 3, from.dims);
    kiln_array_copy(&to, &from);
    for (int64_t i = 0; i < kiln_array_count(&to); i++) {
      int64_t want = first;
      for (int axis = 0; axis < 3; axis++) want += i / to.strides[axis] % to.dims[axis] * from.strides[axis];
      if (((int64_t *)to.data)[i] != want) fail_msg("trial %d differs", trial);
    }
  }
}

TEST(reductions_pass_nan_on_and_have_identities) {
  kiln_array x = FLOATS(DIMS(2, 3), 1, NAN, NAN, 5, 2, 2), empty = FLOATS(DIMS(1, 0), 0);
  gives(arena, KILN_REDUCE, over(2, KILN_MINIMUM), 1, &x, FLOATS(DIMS(2, 1), NAN, 2));
  gives(arena, KILN_REDUCE, over(2, KILN_ARGMIN), 1, &x, INTEGERS(DIMS(2, 1), 1, 1));
  gives(arena, KILN_REDUCE, over(2, KILN_ARGMAX), 1, &x, INTEGERS(DIMS(2, 1), 1, 0));
  gives(arena, KILN_REDUCE, over(2, KILN_MAXIMUM), 1, &empty, FLOATS(DIMS(1, 1), -INFINITY));
  gives(arena, KILN_REDUCE, over(2, KILN_PRODUCT), 1, &empty, FLOATS(DIMS(1, 1), 1));
  gives(arena, KILN_MATMUL, (kiln_parameters){0}, ARRAYS(empty, FLOATS(DIMS(0, 2), 0)), FLOATS(DIMS(1, 2), 0, 0));
}

TEST(sums_are_rounded_once) {
  kiln_array x = FLOATS(DIMS(3), 1e8F, 1, -1e8F);
  gives(arena, KILN_REDUCE, over(1, KILN_SUM), 1, &x, FLOATS(DIMS(1), 1));
  gives(arena, KILN_SCAN, over(1, KILN_SUM), 1, &x, FLOATS(DIMS(3), 1e8F, 1e8F, 1));
}

TEST(sorting_is_stable_and_nan_is_greatest) {
  kiln_array x = FLOATS(DIMS(7), 2, NAN, 0.0F, -0.0F, 2, -INFINITY, INFINITY);
  gives(arena, KILN_SORT, (kiln_parameters){.descending = 0}, 1, &x, INTEGERS(DIMS(7), 5, 2, 3, 0, 4, 6, 1));
  gives(arena, KILN_SORT, (kiln_parameters){.descending = 1}, 1, &x, INTEGERS(DIMS(5), 1, 6, 0, 4, 2));
}

TEST(indices_out_of_range_are_clamped_skipped_or_faults) {
  kiln_array data = FLOATS(DIMS(3, 2), 1, 2, 3, 4, 5, 6), wild = INTEGERS(DIMS(2), -9, 9);
  kiln_array clamped = FLOATS(DIMS(2), 1, 6), zeros = FLOATS(DIMS(2), 0, 0);
  assert_true(gives(arena, KILN_TAKE, (kiln_parameters){.checked = 0}, ARRAYS(data, wild), clamped));
  assert_false(gives(arena, KILN_TAKE, (kiln_parameters){.checked = 1}, ARRAYS(data, wild), clamped));
  assert_true(gives(arena, KILN_TAKE, (kiln_parameters){.checked = 0}, ARRAYS(FLOATS(DIMS(0, 2), 7), wild), zeros));

  kiln_array updates = FLOATS(DIMS(3), 1, 2, 3);
  assert_true(gives(arena, KILN_SCATTER, over(0, KILN_SUM), ARRAYS(zeros, INTEGERS(DIMS(3), 1, -1, 1), updates),
                    FLOATS(DIMS(2), 0, 4)));
  assert_false(gives(arena, KILN_SCATTER, over(0, KILN_REPLACE), ARRAYS(zeros, INTEGERS(DIMS(3), 0, 0, 2), updates),
                     FLOATS(DIMS(2), 2, 0)));
}

TEST(a_fully_masked_row_is_nan_or_zero) {
  kiln_array q = FLOATS(DIMS(2, 1), 1, 1), v = FLOATS(DIMS(2, 1), 2, 4);
  kiln_array bias = FLOATS(DIMS(2, 2), 0, 0, -INFINITY, -INFINITY);
  gives(arena, KILN_ATTENTION, (kiln_parameters){.attention = {1, 0}}, ARRAYS(q, q, v, bias),
        FLOATS(DIMS(2, 1), 3, NAN));
  gives(arena, KILN_ATTENTION, (kiln_parameters){.attention = {1, 1}}, ARRAYS(q, q, v, bias), FLOATS(DIMS(2, 1), 3, 0));
}

/* ---- Constants. They are too large for the builder to fold. */

enum { SIDE = 200 };

static kiln_value *counting_matrix(kiln_arena *arena) {
  float *data = KILN_NEW(arena, float, SIDE *SIDE);
  for (int i = 0; i < SIDE * SIDE; i++) data[i] = (float)i;
  return kiln_literal(kiln_graph_create(arena, kiln_size_pool_create(arena)), KILN_FLOAT32, DIMS(SIDE, SIDE), data);
}

static float element(const kiln_array *matrix, int row, int column) {
  return ((const float *)matrix->data)[row * matrix->strides[0] + column * matrix->strides[1]];
}

TEST(views_of_a_weight_are_not_copied) {
  kiln_value *weight = counting_matrix(arena);
  kiln_array view = kiln_constant_evaluate(arena, kiln_reverse(kiln_swap_axes(weight, 0, 1), 0));
  assert_ptr_equal(view.data, (const float *)weight->as.literal.data + SIDE - 1);
  assert_true(element(&view, 2, 3) == 3 * SIDE + SIDE - 3);
}

TEST(what_repeats_is_computed_once) {
  kiln_value *row = kiln_slice(counting_matrix(arena), 0, kiln_size_of(1), kiln_size_of(1));
  kiln_value *rows = kiln_broadcast(row, &KILN_SHAPE(kiln_size_of(1 << 30), kiln_size_of(SIDE)));
  kiln_array sum = kiln_constant_evaluate(arena, kiln_add(rows, rows));
  assert_int_equal(sum.dims[0], 1 << 30);
  assert_true(element(&sum, 1 << 29, 5) == 2 * (SIDE + 5));
}

TEST(shared_steps_are_computed_once_and_outlive_their_views) {
  kiln_value *x = counting_matrix(arena);
  for (int i = 0; i < 64; i++) x = kiln_max(x, kiln_swap_axes(x, 0, 1));
  kiln_value *halves = kiln_concat(2, (kiln_value *[]){x, kiln_mul(x, kiln_like(x, 0.5))}, 1);
  kiln_array result = kiln_constant_evaluate(arena, kiln_swap_axes(halves, 0, 1));
  assert_true(element(&result, 7, 2) == 7 * SIDE + 2);
  assert_true(element(&result, SIDE + 2, 7) == (7 * SIDE + 2) * 0.5F);
}

TEST(a_constant_index_out_of_range_is_refused) {
  kiln_value *matrix = counting_matrix(arena), *indices = kiln_cast(matrix, KILN_INT64);
  ASSERT_RAISES("out of range", kiln_constant_evaluate(arena, kiln_take_along(matrix, 0, indices, true)));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(copies_follow_any_strides),
      cmocka_unit_test(reductions_pass_nan_on_and_have_identities),
      cmocka_unit_test(sums_are_rounded_once),
      cmocka_unit_test(sorting_is_stable_and_nan_is_greatest),
      cmocka_unit_test(indices_out_of_range_are_clamped_skipped_or_faults),
      cmocka_unit_test(a_fully_masked_row_is_nan_or_zero),
      cmocka_unit_test(views_of_a_weight_are_not_copied),
      cmocka_unit_test(what_repeats_is_computed_once),
      cmocka_unit_test(shared_steps_are_computed_once_and_outlive_their_views),
      cmocka_unit_test(a_constant_index_out_of_range_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
