/* The magnitudes of a tensor over any number of samples, in fixed memory. Nothing here allocates or raises. */
#pragma once

#include "kiln.h"

enum { KILN_HISTOGRAM_BINS = 4096 };

/* The bins span the least power of two above `largest`, and merge in pairs as that grows. So one pass is enough, and
 * the order of the samples does not matter. Zeroed, it is empty. */
typedef struct {
  float largest;
  int64_t zeros; /* They are in no bin, and nor are infinities and NaN, as in an attention mask. */
  int64_t bins[KILN_HISTOGRAM_BINS];
} kiln_histogram;

/* Takes a tensor of floats in host memory. */
void kiln_histogram_add(kiln_histogram *histogram, const kiln_tensor *tensor);

/* The magnitude at which to clip; 0 if there were only zeros. */
double kiln_histogram_range(const kiln_histogram *histogram, kiln_calibration_method method, double percentile);
