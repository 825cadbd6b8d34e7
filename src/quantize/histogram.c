#include "quantize/histogram.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/arena.h"
#include "base/compare.h"

enum { BINS = KILN_HISTOGRAM_BINS, LEVELS = 128, PIECE = 2048 };
#define LEAST_KEPT 0.999

static double bin_width(float largest) {
  int exponent;
  frexpf(largest, &exponent);
  return ldexp(1, exponent) / BINS;
}

static void grow(kiln_histogram *h, float largest) {
  int merged = h->largest > 0 ? (int)fmin(bin_width(largest) / bin_width(h->largest), BINS) : 1;
  for (int i = 1; merged > 1 && i < BINS; i++) {
    int64_t count = h->bins[i];
    h->bins[i] = 0;
    h->bins[i / merged] += count;
  }
  h->largest = largest;
}

/* Magnitudes order as their bits do, and integers vectorise where floats with NaN do not. */
static void add_piece(kiln_histogram *h, const float *values, int count) {
  enum { INFINITE = 0x7f800000 };
  int32_t bits[PIECE] = {0}, most = 0, zeros = 0;
  memcpy(bits, values, (size_t)count * sizeof *bits);
  for (int i = 0; i < PIECE; i++) {
    int32_t magnitude = bits[i] & INT32_MAX;
    zeros += !magnitude;
    bits[i] = magnitude < INFINITE ? magnitude : 0;
    most = KILN_MAX(most, bits[i]);
  }
  h->zeros += zeros - (PIECE - count);
  float magnitudes[PIECE], largest;
  memcpy(&largest, &most, sizeof largest);
  if (largest > h->largest) grow(h, largest);

  int kept = 0;
  for (int i = 0; i < count; i++) {
    memcpy(&magnitudes[kept], &bits[i], sizeof(float));
    kept += bits[i] != 0;
  }
  double per_unit = 1 / bin_width(h->largest);
  for (int i = 0; i < kept; i++) h->bins[(int)(magnitudes[i] * per_unit)]++;
}

void kiln_histogram_add(kiln_histogram *histogram, const kiln_tensor *tensor) {
  int64_t total = kiln_tensor_count(tensor);
  for (int64_t first = 0; first < total; first += PIECE) {
    float values[PIECE];
    int count = (int)KILN_MIN(total - first, PIECE);
    const char *from = (const char *)tensor->data + (size_t)first * kiln_dtype_bytes(tensor->dtype);
    kiln_cast_elements(values, KILN_FLOAT32, 1, from, tensor->dtype, 1, count);
    add_piece(histogram, values, count);
  }
}

/* ---- Ranges, in bins */

static double percentile_cut(const kiln_histogram *h, int used, double percentile) {
  double total = (double)h->zeros;
  for (int i = 0; i < used; i++) total += (double)h->bins[i];
  double beyond = total * (1 - percentile / 100);
  int bin = used - 1;
  for (; bin > 0 && (double)h->bins[bin] <= beyond; bin--) beyond -= (double)h->bins[bin];
  return h->bins[bin] && bin ? bin + 1 - beyond / (double)h->bins[bin] : 1;
}

/* Over the bins before each index. They make a divergence cost a term for each level, rather than for each bin. */
typedef struct {
  double count[BINS + 1], information[BINS + 1]; /* of n, and of n log n */
  int occupied[BINS + 1];
} running_sums;

static double n_log_n(double n) { return n > 0 ? n * log(n) : 0; }

/* KL(P, Q). P is the bins before `cut`, with the rest added to the last of them. Q is those bins without the rest,
 * merged into levels whose counts are spread evenly over their occupied bins. */
static double divergence(const running_sums *s, int cut, int used) {
  double total = s->count[used], kept = s->count[cut], clipped = total - kept, last = kept - s->count[cut - 1];
  double sum = s->information[cut - 1] + n_log_n(last + clipped);
  for (int level = 0; level < LEVELS; level++) {
    int from = level * cut / LEVELS, to = (level + 1) * cut / LEVELS, occupied = s->occupied[to] - s->occupied[from];
    double q = s->count[to] - s->count[from], p = q + (to == cut ? clipped : 0);
    if (p > 0 && !occupied) return INFINITY;
    if (p > 0) sum -= p * log(q / occupied);
  }
  return sum / total + log(kept / total);
}

static double entropy_cut(const kiln_histogram *h, int used) {
  running_sums s;
  s.count[0] = s.information[0] = s.occupied[0] = 0;
  for (int i = 0; i < used; i++) {
    double n = (double)h->bins[i ? i : 1]; /* What is all but zero would outweigh everything else. */
    s.count[i + 1] = s.count[i] + n;
    s.information[i + 1] = s.information[i] + n_log_n(n);
    s.occupied[i + 1] = s.occupied[i] + (n > 0);
  }
  int best = used;
  double least = divergence(&s, used, used);
  /* Only outliers may go. The divergence alone would cut far into a histogram that is sparse, or has spikes, as from
   * constant channels, or has no small values, as after a sigmoid. */
  for (int cut = used - 1; cut >= used / 16 && s.count[cut] >= s.count[used] * LEAST_KEPT; cut--) {
    double found = h->bins[cut - 1] ? divergence(&s, cut, used) : INFINITY;
    if (found < least - FLT_EPSILON) least = found, best = cut;
  }
  return best;
}

double kiln_histogram_range(const kiln_histogram *histogram, kiln_calibration_method method, double percentile) {
  if (method == KILN_CALIBRATE_MIN_MAX || histogram->largest == 0) return histogram->largest;
  double width = bin_width(histogram->largest);
  int used = (int)(histogram->largest / width) + 1;
  double cut =
      method == KILN_CALIBRATE_ENTROPY ? entropy_cut(histogram, used) : percentile_cut(histogram, used, percentile);
  return fmin(cut * width, histogram->largest);
}
