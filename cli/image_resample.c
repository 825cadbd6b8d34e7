/* Models are trained on what Pillow's resize gives, so this follows its method: a filter that widens with the
 * reduction, one axis at a time, across first, with 8-bit pixels between the passes. */
#include <math.h>
#include <string.h>

#include "image.h"

static double filter_radius(image_filter filter) { return filter == FILTER_BICUBIC ? 2 : 1; }

static double filter_weight(image_filter filter, double distance) {
  double x = fabs(distance);
  if (x >= filter_radius(filter)) return 0;
  if (filter == FILTER_BILINEAR) return 1 - x;
  /* Keys' cubic with a = -1/2. */
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

/* The source pixels that make one result pixel. Their weights sum to 1. */
typedef struct {
  int first, count;
  double *weights;
} tap_list;

static void find_taps(tap_list *taps, image_filter filter, int source_size, int64_t scaled_size, int64_t position) {
  double step = (double)source_size / (double)scaled_size, spread = fmax(step, 1);
  double centre = ((double)position + 0.5) * step, reach = filter_radius(filter) * spread;
  taps->first = (int)fmax(centre - reach + 0.5, 0);
  taps->count = (int)fmin(centre + reach + 0.5, source_size) - taps->first;
  double total = 0;
  for (int i = 0; i < taps->count; i++) {
    taps->weights[i] = filter_weight(filter, (taps->first + i + 0.5 - centre) / spread);
    total += taps->weights[i];
  }
  for (int i = 0; i < taps->count; i++) taps->weights[i] /= total;
}

static void blend(const tap_list *taps, const uint8_t *pixels, uint8_t *out_pixel) {
  for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
    double sum = 0.5;
    for (int i = 0; i < taps->count; i++) sum += taps->weights[i] * pixels[i * IMAGE_CHANNELS + channel];
    out_pixel[channel] = (uint8_t)fmin(fmax(sum, 0), 255);
  }
}

/* Resamples each row and writes it as a column, so that two calls do both axes. */
static image resample_rows(image source, image_window window, image_filter filter, uint8_t padding) {
  image result = new_image(source.height, window.size, "the resized image");
  tap_list taps = {.weights = allocate(source.width, sizeof(double))};
  for (int x = 0; x < result.height; x++) {
    int64_t position = window.start + x;
    if (position < 0 || position >= window.scaled) {
      memset(image_pixel(result, 0, x), padding, (size_t)result.width * IMAGE_CHANNELS);
      continue;
    }
    find_taps(&taps, filter, source.width, window.scaled, position);
    for (int y = 0; y < source.height; y++) blend(&taps, image_pixel(source, taps.first, y), image_pixel(result, y, x));
  }
  return result;
}

image resample_image(image picture, image_window across, image_window down, image_filter filter, uint8_t padding) {
  return resample_rows(resample_rows(picture, across, filter, padding), down, filter, padding);
}
