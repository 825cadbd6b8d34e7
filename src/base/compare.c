#include "base/compare.h"

#include <math.h>

#include "base/arena.h"

enum { RUN_LENGTH = 512 };

/* Values this large are markers, such as FLT_MAX in a mask. In a norm they would hide every other element, so each is
 * held to the tolerance by itself. */
static const double MARKER = 1e30;

static void load(void *to, kiln_dtype dtype, const kiln_tensor *tensor, int64_t start, int64_t count) {
  const char *from = (const char *)tensor->data + (size_t)start * kiln_dtype_bytes(tensor->dtype);
  kiln_cast_elements(to, dtype, 1, from, tensor->dtype, 1, count);
}

static bool have_same_shape(const kiln_tensor *a, const kiln_tensor *b) {
  bool same = a->rank == b->rank;
  for (int i = 0; same && i < a->rank; i++) same = a->shape[i] == b->shape[i];
  return same;
}

typedef struct {
  double got_squares, want_squares, products, error_squares, marker_error;
} sums;

static void add_pair(kiln_difference *difference, sums *s, double got, double want) {
  bool same = got == want || (isnan(got) && isnan(want));
  difference->differing += !same;
  if (!isfinite(got) || !isfinite(want)) {
    if (!same) ++*(isnan(got) || isnan(want) ? &difference->nans : &difference->infinities);
    return;
  }
  double gap = fabs(got - want);
  if (gap > difference->largest) difference->largest = gap;
  if (fabs(want) >= MARKER) {
    s->marker_error = fmax(s->marker_error, gap / fabs(want));
    return;
  }
  s->got_squares += got * got;
  s->want_squares += want * want;
  s->products += got * want;
  s->error_squares += gap * gap;
}

/* Doubles cannot tell all 64-bit integers apart. */
static int64_t count_differing_integers(const kiln_tensor *got, const kiln_tensor *want, int64_t count) {
  int64_t a[RUN_LENGTH], b[RUN_LENGTH], differing = 0;
  for (int64_t start = 0; start < count; start += RUN_LENGTH) {
    int64_t length = KILN_MIN(count - start, RUN_LENGTH);
    load(a, KILN_INT64, got, start, length);
    load(b, KILN_INT64, want, start, length);
    for (int64_t i = 0; i < length; i++) differing += a[i] != b[i];
  }
  return differing;
}

static double error_of(const kiln_difference *difference, kiln_dtype dtype, int64_t count) {
  if (difference->nans || difference->infinities) return INFINITY;
  if (!difference->differing) return 0;
  if (dtype == KILN_BOOL) return (double)difference->differing / (double)count;
  return kiln_is_float(dtype) || kiln_dtype_bits(dtype) <= 8 ? difference->relative_l2 : 1;
}

kiln_difference kiln_compare(const kiln_tensor *got, const kiln_tensor *want) {
  if (!have_same_shape(got, want))
    return (kiln_difference){INFINITY, .relative_l2 = NAN, .largest = NAN, .cosine = NAN, .shapes_differ = true};
  kiln_difference difference = {0};
  sums s = {0};
  int64_t count = kiln_tensor_count(got);
  double a[RUN_LENGTH], b[RUN_LENGTH];
  for (int64_t start = 0; start < count; start += RUN_LENGTH) {
    int64_t length = KILN_MIN(count - start, RUN_LENGTH);
    load(a, KILN_FLOAT64, got, start, length);
    load(b, KILN_FLOAT64, want, start, length);
    for (int64_t i = 0; i < length; i++) add_pair(&difference, &s, a[i], b[i]);
  }
  if (kiln_is_integer(got->dtype) && kiln_is_integer(want->dtype))
    difference.differing = count_differing_integers(got, want, count);

  double scale = s.want_squares > 0 ? s.want_squares : (double)KILN_MAX(count, 1);
  double lengths = sqrt(s.got_squares) * sqrt(s.want_squares);
  difference.relative_l2 = fmax(sqrt(s.error_squares / scale), s.marker_error);
  difference.cosine = lengths > 0 ? s.products / lengths : s.error_squares == 0;
  difference.error = error_of(&difference, got->dtype, count);
  if (count && difference.nans + difference.infinities == count)
    difference.relative_l2 = difference.largest = difference.cosine = NAN;
  return difference;
}

kiln_range kiln_range_of(const kiln_tensor *tensor) {
  kiln_range range = {INFINITY, -INFINITY};
  int64_t count = kiln_tensor_count(tensor);
  double values[RUN_LENGTH];
  for (int64_t start = 0; start < count; start += RUN_LENGTH) {
    int64_t length = KILN_MIN(count - start, RUN_LENGTH);
    load(values, KILN_FLOAT64, tensor, start, length);
    for (const double *value = values; value < values + length; value++) {
      if (!isfinite(*value)) {
        ++*(isnan(*value) ? &range.nans : &range.infinities);
        continue;
      }
      range.least = KILN_MIN(range.least, *value);
      range.greatest = KILN_MAX(range.greatest, *value);
    }
  }
  range.any_finite = range.least <= range.greatest;
  if (!range.any_finite) range.least = range.greatest = 0;
  return range;
}
