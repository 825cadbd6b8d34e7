/* Fourier transforms, their windows, and mel filters. */
#include <math.h>

#include "ops/arrange.h"
#include "ops/expect.h"

/* A transform up to this long is one matrix product. A longer one is split by its factors, as an FFT is. */
enum { DENSE_LENGTH = 512 };

/* `imaginary` is NULL for real numbers. */
typedef struct {
  kiln_value *real, *imaginary;
} complex_value;

/* exp(sign * 2 pi i * row * column / period), for real numbers of `dtype`. Quarter turns are exact. */
static complex_value roots_of_unity(kiln_graph *graph, kiln_dtype dtype, kiln_size rows, kiln_size columns,
                                    kiln_size period, int sign) {
  kiln_value *step = kiln_iota(graph, period), *whole = kiln_size_scalar(graph, period);
  kiln_value *turns = kiln_div(kiln_cast(step, KILN_FLOAT64), kiln_cast(whole, KILN_FLOAT64));
  kiln_value *angle = kiln_mul(turns, kiln_like(turns, sign * 2 * M_PI));
  kiln_value *on_axis =
      kiln_equal(kiln_binary(KILN_OP_REM, kiln_mul(step, kiln_like(step, 4)), whole), kiln_like(step, 0));
  kiln_value *product = kiln_mul(kiln_iota_along(graph, rows, 0, 2), kiln_iota(graph, columns));
  kiln_value *parts[] = {kiln_unary(KILN_OP_COS, angle), kiln_unary(KILN_OP_SIN, angle)};
  for (int i = 0; i < 2; i++) {
    kiln_value *table = kiln_cast(kiln_select(on_axis, kiln_unary(KILN_OP_ROUND, parts[i]), parts[i]), dtype);
    parts[i] = kiln_gather(table, 0, kiln_binary(KILN_OP_REM, product, whole), false);
  }
  return (complex_value){parts[0], parts[1]};
}

/* `times` is kiln_mul or kiln_matmul. */
static complex_value multiply(complex_value a, complex_value b, kiln_value *(*times)(kiln_value *, kiln_value *)) {
  complex_value y = {times(a.real, b.real), times(a.real, b.imaginary)};
  if (!a.imaginary) return y;
  return (complex_value){kiln_sub(y.real, times(a.imaginary, b.imaginary)),
                         kiln_add(y.imaginary, times(a.imaginary, b.real))};
}

/* Reads each row as a matrix with so many rows and columns, and gives its columns as rows. */
static complex_value columns_as_rows(complex_value x, kiln_size count, kiln_size rows, kiln_size columns) {
  kiln_value *parts[] = {x.real, x.imaginary};
  for (int i = 0; i < 2 && parts[i]; i++)
    parts[i] = kiln_merge_axes(kiln_swap_axes(kiln_reshape(parts[i], KILN_SHAPE(count, rows, columns)), 1, 2), 0, 2);
  return (complex_value){parts[0], parts[1]};
}

static complex_value reshape(complex_value x, kiln_shape shape) {
  return (complex_value){kiln_reshape(x.real, shape), kiln_reshape(x.imaginary, shape)};
}

/* The greatest factor up to the square root, if splitting by it is worthwhile; or else 1. */
static int64_t split_factor(kiln_size length) {
  if (!kiln_size_is_constant(length) || length.constant <= DENSE_LENGTH) return 1;
  int64_t factor = KILN_MIN((int64_t)sqrt((double)length.constant), DENSE_LENGTH);
  while (length.constant % factor != 0) factor--;
  return factor;
}

/* The first `bins` frequencies of each row of a matrix. */
static complex_value transform_rows(complex_value x, kiln_size bins, int sign) {
  kiln_graph *graph = x.real->graph;
  kiln_dtype dtype = x.real->dtype;
  kiln_size count = kiln_dim(x.real, 0), length = kiln_dim(x.real, 1), outer = kiln_size_of(split_factor(length));
  if (kiln_size_is(outer, 1)) return multiply(x, roots_of_unity(graph, dtype, length, bins, length, sign), kiln_matmul);

  kiln_size inner = kiln_size_div(length, outer);
  x = transform_rows(columns_as_rows(x, count, outer, inner), outer, sign);
  x = multiply(reshape(x, KILN_SHAPE(count, inner, outer)), roots_of_unity(graph, dtype, inner, outer, length, sign),
               kiln_mul);
  x = transform_rows(columns_as_rows(x, count, inner, outer), inner, sign);
  x = reshape(columns_as_rows(x, count, outer, inner), KILN_SHAPE(count, length));
  return (complex_value){kiln_part(x.real, 1, 0, bins), kiln_part(x.imaginary, 1, 0, bins)};
}

/* From [.., length, 1 or 2] to [.., bins, 2], without scaling. */
static kiln_value *transform(kiln_site *site, kiln_value *x, kiln_size bins, int sign) {
  int64_t parts = kiln_need_constant(site, kiln_dim(x, -1));
  if (parts != 1 && parts != 2)
    KILN_REJECT("the input's last axis is %" PRId64 " long; use 1 for real numbers or 2 for complex ones", parts);
  kiln_value *rows = kiln_merge_axes(x, 0, kiln_rank(x) - 2);
  complex_value y = {kiln_pick(rows, 2, 0), parts == 2 ? kiln_pick(rows, 2, 1) : NULL};
  y = transform_rows(y, bins, sign);
  kiln_shape shape = x->shape;
  shape.dims[shape.rank - 2] = bins;
  shape.dims[shape.rank - 1] = kiln_size_of(2);
  return kiln_reshape(kiln_join(kiln_insert_axis(y.real, 2), kiln_insert_axis(y.imaginary, 2), 2), shape);
}

static kiln_size one_sided_bins(kiln_size length) { return kiln_size_plus(kiln_size_div(length, kiln_size_of(2)), 1); }

/* Cuts the axis before the last to `length`, or fills it up with zeros. */
static kiln_value *fit_length(kiln_value *x, kiln_size length) {
  int axis = kiln_rank(x) - 2;
  kiln_size kept = kiln_size_min(kiln_dim(x, axis), length);
  return kiln_surround(kiln_part(x, axis, 0, kept), axis, kiln_size_of(0), kiln_size_sub(length, kept),
                       kiln_like(x, 0));
}

/* The real signal of a one-sided spectrum. A bin whose mirror image is left out counts twice. */
static kiln_value *inverse_one_sided(kiln_site *site, kiln_value *x, kiln_size length) {
  x = fit_length(fit_length(x, one_sided_bins(length)), length);
  kiln_value *twice_bin = kiln_place_at(kiln_steps(x->graph, kiln_size_of(0), kiln_size_of(2), length), 0, 2);
  kiln_value *own_mirror =
      kiln_or(kiln_equal(twice_bin, kiln_like(twice_bin, 0)), kiln_equal(twice_bin, kiln_size_like(twice_bin, length)));
  kiln_value *y = transform(site, kiln_select(own_mirror, x, kiln_add(x, x)), length, 1);
  return kiln_slice_at(y, kiln_rank(y) - 1, 0);
}

static kiln_size positive_size(kiln_site *site, kiln_value *x, const char *what) {
  kiln_size size = kiln_need_size(site, x, what);
  kiln_expect_at_most(site->graph, kiln_size_of(1), size,
                      kiln_sprintf(site->graph->arena, "1 must not exceed %s", what));
  return kiln_size_max(size, kiln_size_of(1));
}

static void lower_dft(kiln_site *site) {
  kiln_value *x = kiln_widen(kiln_expect_least_rank(kiln_expect_float(site->inputs[0], "the input"), 2, "the input"));
  int rank = kiln_rank(x);
  int64_t given = kiln_attribute_int(site, "axis", site->opset >= 20 ? -2 : 1);
  if (site->inputs[2]) given = kiln_need_constant(site, kiln_need_size(site, site->inputs[2], "'axis'"));
  int axis = kiln_axis(given, rank);
  if (axis == rank - 1) KILN_REJECT("the last axis holds real and imaginary parts; transform another");
  bool inverse = kiln_attribute_flag(site, "inverse", 0), one_sided = kiln_attribute_flag(site, "onesided", 0);

  kiln_size length = kiln_dim(x, axis);
  if (inverse && one_sided) length = kiln_size_max(kiln_size_times(kiln_size_plus(length, -1), 2), kiln_size_of(0));
  if (site->inputs[1]) length = positive_size(site, site->inputs[1], "'dft_length'");
  x = kiln_move_axis(x, axis, rank - 2);
  kiln_value *y = inverse && one_sided ? inverse_one_sided(site, x, length)
                                       : transform(site, fit_length(x, length),
                                                   one_sided ? one_sided_bins(length) : length, inverse ? 1 : -1);
  if (inverse) y = kiln_div(y, kiln_size_like(y, length));
  site->outputs[0] = kiln_cast(kiln_move_axis(y, rank - 2, axis), site->inputs[0]->dtype);
}

static void lower_stft(kiln_site *site) {
  kiln_value *x = kiln_widen(kiln_expect_float(site->inputs[0], "'signal'")), *window = site->inputs[2];
  if (kiln_rank(x) == 2) x = kiln_insert_axis(x, 2); /* as PyTorch exports it */
  kiln_expect_rank(x, 3, "'signal'");
  kiln_size step = positive_size(site, site->inputs[1], "'frame_step'"), length = kiln_dim(x, 1);
  if (window) length = kiln_dim(kiln_expect_rank(window, 1, "'window'"), 0);
  if (site->inputs[3]) {
    kiln_size given = positive_size(site, site->inputs[3], "'frame_length'");
    length = window ? kiln_require_equal(site->graph, length, given, "the window's length must match 'frame_length'")
                    : given;
  }
  kiln_expect_at_most(site->graph, length, kiln_dim(x, 1), "a frame must be no longer than the signal");

  kiln_size one = kiln_size_of(1),
            count = kiln_size_plus(kiln_size_div(kiln_size_sub(kiln_dim(x, 1), length), step), 1);
  kiln_view view = {.source = {0, 1, 1, 2}, .step = {one, step, one, one}};
  kiln_value *frames = kiln_view_of(x, &KILN_SHAPE(kiln_dim(x, 0), count, length, kiln_dim(x, 2)), &view);
  if (window) frames = kiln_mul(frames, kiln_insert_axis(kiln_widen(window), 1));
  kiln_size bins = kiln_attribute_flag(site, "onesided", 1) ? one_sided_bins(length) : length;
  site->outputs[0] = kiln_cast(transform(site, frames, bins, -1), site->inputs[0]->dtype);
}

/* ---- Windows and filters */

enum { HANN, HAMMING, BLACKMAN };

static void lower_window(kiln_site *site) {
  static const double cosine_terms[][3] = {
      [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
  const double *terms = cosine_terms[site->variant];
  kiln_size size = kiln_need_size(site, site->inputs[0], "'size'");
  kiln_expect_not_negative(site->graph, size, "'size' must be at least zero");
  kiln_value *place = kiln_cast(kiln_iota(site->graph, size), KILN_FLOAT64);
  kiln_size period = kiln_size_plus(size, kiln_attribute_flag(site, "periodic", 1) ? 0 : -1);
  kiln_value *turns = kiln_div(place, kiln_size_like(place, period)), *y = kiln_like(place, terms[0]);
  for (int k = 1; k < 3 && terms[k] != 0; k++) {
    kiln_value *cosine = kiln_unary(KILN_OP_COS, kiln_mul(turns, kiln_like(y, 2 * M_PI * k)));
    y = kiln_add(y, kiln_mul(cosine, kiln_like(y, terms[k])));
  }
  site->outputs[0] = kiln_cast(y, kiln_attribute_dtype(site, "output_datatype", KILN_FLOAT32));
}

static kiln_value *real_input(kiln_site *site, int index, const char *what) {
  return kiln_cast(kiln_expect_scalar(site->inputs[index], what), KILN_FLOAT64);
}

/* Triangles whose corners are evenly spaced in log(1 + hertz / 700), and rounded down to bins. */
static void lower_mel_weight_matrix(kiln_site *site) {
  kiln_size filters = positive_size(site, site->inputs[0], "'num_mel_bins'");
  kiln_size length = positive_size(site, site->inputs[1], "'dft_length'");
  kiln_value *rate = real_input(site, 2, "'sample_rate'"), *knee = kiln_like(rate, 700), *one = kiln_like(rate, 1);
  kiln_value *low = kiln_unary(KILN_OP_LOG1P, kiln_div(real_input(site, 3, "'lower_edge_hertz'"), knee));
  kiln_value *high = kiln_unary(KILN_OP_LOG1P, kiln_div(real_input(site, 4, "'upper_edge_hertz'"), knee));
  kiln_size corner_count = kiln_size_plus(filters, 2);
  kiln_value *spacing = kiln_div(kiln_sub(high, low), kiln_size_like(rate, corner_count));
  kiln_value *mels = kiln_add(kiln_mul(kiln_cast(kiln_iota(site->graph, corner_count), KILN_FLOAT64), spacing), low);
  kiln_value *hertz = kiln_mul(kiln_unary(KILN_OP_EXPM1, mels), knee);
  kiln_value *corners =
      kiln_unary(KILN_OP_FLOOR, kiln_div(kiln_mul(hertz, kiln_size_like(rate, kiln_size_plus(length, 1))), rate));

  kiln_value *left = kiln_slice(corners, 0, kiln_size_of(0), filters);
  kiln_value *peak = kiln_slice(corners, 0, kiln_size_of(1), filters);
  kiln_value *right = kiln_slice(corners, 0, kiln_size_of(2), filters);
  kiln_value *bin = kiln_cast(kiln_iota_along(site->graph, one_sided_bins(length), 0, 2), KILN_FLOAT64);
  kiln_value *slope = kiln_max(kiln_select(kiln_less(bin, peak), kiln_sub(peak, left), kiln_sub(right, peak)), one);
  kiln_value *y = kiln_div(kiln_sub(slope, kiln_unary(KILN_OP_ABS, kiln_sub(bin, peak))), slope);
  site->outputs[0] =
      kiln_cast(kiln_max(y, kiln_like(y, 0)), kiln_attribute_dtype(site, "output_datatype", KILN_FLOAT32));
}

static const char dense_limit[] = "A length that is dynamic, or a large prime, takes quadratic time and memory.";

const kiln_operator kiln_signal_operators[] = {
    {"BlackmanWindow", 1, 1, lower_window, BLACKMAN},
    {"DFT", 1, 3, lower_dft, .limits = dense_limit},
    {"HammingWindow", 1, 1, lower_window, HAMMING},
    {"HannWindow", 1, 1, lower_window, HANN},
    {"MelWeightMatrix", 5, 5, lower_mel_weight_matrix},
    {"STFT", 2, 4, lower_stft, .limits = dense_limit},
    {0},
};
