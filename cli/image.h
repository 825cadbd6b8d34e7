/* Photographs: decoding and resizing. */
#pragma once

#include "files.h"

enum { IMAGE_CHANNELS = 3 };

/* Rows of 8-bit red, green and blue. */
typedef struct {
  int width, height;
  uint8_t *pixels;
} image;

/* `name` is for the refusal of an absurd size. */
image new_image(int64_t width, int64_t height, const char *name);

static inline uint8_t *image_pixel(image picture, int x, int y) {
  return picture.pixels + ((size_t)y * picture.width + x) * IMAGE_CHANNELS;
}

bool is_jpeg(blob contents);
bool is_png(blob contents);
/* Both take every colour type and depth, drop alpha, and turn the picture upright. */
image decode_jpeg(blob contents);
image decode_png(blob contents);

/* Turns and mirrors as the orientation in `exif` says. `exif` starts at its TIFF header; damage there is ignored. */
image turn_upright(image picture, blob exif);

typedef enum { FILTER_BILINEAR, FILTER_BICUBIC } image_filter;

/* Along one axis: the picture is scaled to `scaled` pixels, and the result is the `size` of them from `start` on. */
typedef struct {
  int64_t scaled, start, size;
} image_window;

/* Antialiased when it shrinks, as Pillow's resize is. What a window takes from outside the picture is `padding`. */
image resample_image(image picture, image_window across, image_window down, image_filter filter, uint8_t padding);
