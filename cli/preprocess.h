/* From a photograph to an input tensor. */
#pragma once

#include "flags.h"
#include "image.h"

extern const flag_group image_flags;

typedef enum { RESIZE_STRETCH, RESIZE_CROP, RESIZE_LETTERBOX } resize_mode;
typedef enum { LAYOUT_AUTO, LAYOUT_NCHW, LAYOUT_NHWC } image_layout;

typedef struct {
  resize_mode resize;
  image_filter filter;
  double crop_fraction;
  uint8_t padding;
  image_layout layout;
  bool bgr;
  double scale; /* NaN leaves it to the input's type */
  double mean[IMAGE_CHANNELS], deviation[IMAGE_CHANNELS];
} preprocessing;

preprocessing read_image_flags(const command_line *line);

/* What pixels are multiplied by for an input of that type. */
double pixel_scale(const preprocessing *steps, kiln_dtype dtype);

/* `wanted` is the type and shape of the input called `input`. The picture decides any axis that is -1. */
kiln_tensor image_to_tensor(image picture, const preprocessing *steps, const char *input, const kiln_tensor *wanted);
