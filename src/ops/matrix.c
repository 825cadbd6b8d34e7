/* Matrix products and determinants. */
#include "ops/operands.h"

/* A vector is a row on the left and a column on the right, and the result lacks that axis. */
static void lower_matmul(kiln_site *site) {
  kiln_value *a = kiln_expect_least_rank(site->inputs[0], 1, "the first factor");
  kiln_value *b = kiln_expect_least_rank(site->inputs[1], 1, "the second factor");
  bool row = kiln_rank(a) == 1, column = kiln_rank(b) == 1;
  kiln_value *product = kiln_matmul(row ? kiln_place_at(a, 1, 2) : a, column ? kiln_place_at(b, 0, 2) : b);
  int rank = kiln_rank(product);
  site->outputs[0] =
      kiln_squeeze(product, (row ? kiln_axis_bit(rank - 2) : 0) | (column ? kiln_axis_bit(rank - 1) : 0));
}

static kiln_value *scaled(kiln_value *x, float factor) {
  if (factor == 1) return x;
  kiln_value *real = kiln_as_real(x);
  return kiln_cast(kiln_mul(real, kiln_like(real, factor)), x->dtype);
}

static void lower_gemm(kiln_site *site) {
  kiln_value *a = kiln_expect_rank(site->inputs[0], 2, "'A'"), *b = kiln_expect_rank(site->inputs[1], 2, "'B'");
  if (kiln_attribute_flag(site, "transA", false)) a = kiln_swap_axes(a, 0, 1);
  if (kiln_attribute_flag(site, "transB", false)) b = kiln_swap_axes(b, 0, 1);
  kiln_value *y = scaled(kiln_matmul(a, b), kiln_attribute_float(site, "alpha", 1));
  float beta = kiln_attribute_float(site, "beta", 1);
  if (site->inputs[2] && beta != 0) y = kiln_add(y, kiln_broadcast(scaled(site->inputs[2], beta), &y->shape));
  site->outputs[0] = y;
}

/* ---- Det */

/* Elimination is unrolled, one step for each row. */
enum { LARGEST_DETERMINANT = 128 };

static kiln_value *without_first(kiln_value *x, int axis) {
  return kiln_slice(x, axis, kiln_size_of(1), kiln_size_plus(kiln_dim(x, axis), -1));
}

/* One step of Gaussian elimination with partial pivoting. Multiplies `determinant` by the signed pivot, and returns
 * the matrices that remain, which have one row and one column fewer. */
static kiln_value *eliminate(kiln_value *matrices, kiln_value **determinant) {
  int rank = kiln_rank(matrices), rows = rank - 2, columns = rank - 1;
  kiln_value *magnitudes = kiln_unary(KILN_OP_ABS, kiln_slice_at(matrices, columns, 0));
  kiln_value *chosen = kiln_reduce(magnitudes, KILN_ARGMAX, kiln_axis_bit(rows));
  kiln_value *pivot_row = kiln_take_along(matrices, rows, chosen, false), *pivot = kiln_slice_at(pivot_row, columns, 0);
  kiln_value *unswapped = kiln_equal(chosen, kiln_like(chosen, 0));
  *determinant = kiln_mul(*determinant, kiln_select(unswapped, pivot, kiln_unary(KILN_OP_NEG, pivot)));

  kiln_value *row = without_first(kiln_iota_along(matrices->graph, kiln_dim(matrices, rows), rows, rank), rows);
  kiln_value *others =
      kiln_take_along(matrices, rows, kiln_select(kiln_equal(row, chosen), kiln_like(row, 0), row), false);
  /* Under a pivot of 0 the whole column is 0, so any divisor will do. */
  kiln_value *divisor = kiln_select(kiln_equal(pivot, kiln_like(pivot, 0)), kiln_like(pivot, 1), pivot);
  kiln_value *factors = kiln_div(kiln_slice_at(others, columns, 0), divisor);
  return kiln_sub(without_first(others, columns), kiln_mul(factors, without_first(pivot_row, columns)));
}

static void lower_det(kiln_site *site) {
  kiln_value *x = kiln_expect_least_rank(kiln_expect_float(site->inputs[0], "the input"), 2, "the input");
  int rank = kiln_rank(x);
  kiln_size side = kiln_require_equal(site->graph, kiln_dim(x, -2), kiln_dim(x, -1),
                                      "the matrices must have as many rows as columns");
  int64_t order = kiln_need_constant(site, side);
  if (order > LARGEST_DETERMINANT)
    KILN_DECLINE("the matrices have %" PRId64 " rows; the limit is %d", order, LARGEST_DETERMINANT);

  kiln_shape shape = x->shape;
  shape.dims[rank - 2] = shape.dims[rank - 1] = kiln_size_of(order);
  kiln_value *matrices = kiln_reshape(kiln_widen(x), shape);
  shape.dims[rank - 2] = shape.dims[rank - 1] = kiln_size_of(1);
  kiln_value *determinant = kiln_broadcast(kiln_like(matrices, 1), &shape);
  for (int64_t step = 0; step < order; step++) matrices = eliminate(matrices, &determinant);
  site->outputs[0] = kiln_cast(kiln_squeeze(determinant, kiln_axis_range(rank - 2, rank)), x->dtype);
}

const kiln_operator kiln_matrix_operators[] = {
    {"Det", 1, 1, lower_det, .limits = "At most 128 rows. Each number of rows is compiled separately."},
    {"Gemm", 2, 3, lower_gemm},
    {"MatMul", 2, 2, lower_matmul},
    {0},
};
