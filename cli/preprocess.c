#include "preprocess.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tensor.h"
#include "terminal.h"
#include "values.h"

#define RESIZE_MODES "stretch|crop|letterbox"
#define FILTERS "bilinear|bicubic"
#define LAYOUTS "auto|nchw|nhwc"
#define CHANNEL_ORDERS "rgb|bgr"

const flag_group image_flags = {
    "Images, where each value becomes (pixel * scale - mean) / std",
    (const flag_spec[]){
        {"--resize", RESIZE_MODES, "Distort to fit (the default), keep the centre, or pad the edges."},
        {"--cropFraction", "F", "The share of the shorter side that crop keeps, such as 0.875. Default 1."},
        {"--padValue", "N", "The grey level of letterbox's edges. Default 114."},
        {"--filter", FILTERS, "Antialiased, as in Pillow. Default bilinear."},
        {"--scale", "F", "Default 1/255, or 1 for an integer input."},
        {"--mean", "A,B,C", "One number, or one for each of the model's channels. Default 0."},
        {"--std", "A,B,C", "Likewise. Default 1."},
        {"--channelOrder", CHANNEL_ORDERS, "The order that the model takes. Default rgb."},
        {"--layout", LAYOUTS, "Where the model has its channels. By default its shape tells."},
        {0}}};

static void read_channel_values(const setting *given, double otherwise, double out_values[IMAGE_CHANNELS]) {
  for (int channel = 0; channel < IMAGE_CHANNELS; channel++) out_values[channel] = otherwise;
  if (!given) return;
  text_list numbers = split_text(given->value, ',');
  if (numbers.count != 1 && numbers.count != IMAGE_CHANNELS) reject_setting(given, "give one number, or three");
  for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
    out_values[channel] = parse_number(given, numbers.items[channel % numbers.count]);
}

preprocessing read_image_flags(const command_line *line) {
  const setting *fraction = find_setting(line, "--cropFraction"), *padding = find_setting(line, "--padValue");
  resize_mode implied = fraction ? RESIZE_CROP : padding ? RESIZE_LETTERBOX : RESIZE_STRETCH;
  preprocessing steps = {
      .resize = choice_setting(line, "--resize", RESIZE_MODES, implied),
      .filter = choice_setting(line, "--filter", FILTERS, FILTER_BILINEAR),
      .crop_fraction = number_setting(line, "--cropFraction", 0.01, 1, 1),
      .padding = (uint8_t)integer_setting(line, "--padValue", 0, 255, 114),
      .layout = choice_setting(line, "--layout", LAYOUTS, LAYOUT_AUTO),
      .bgr = choice_setting(line, "--channelOrder", CHANNEL_ORDERS, 0) == 1,
      .scale = number_setting(line, "--scale", -1e6, 1e6, NAN),
  };
  if (fraction && steps.resize != RESIZE_CROP) reject_setting(fraction, "this needs --resize=crop");
  if (padding && steps.resize != RESIZE_LETTERBOX) reject_setting(padding, "this needs --resize=letterbox");

  const setting *deviation = find_setting(line, "--std");
  read_channel_values(find_setting(line, "--mean"), 0, steps.mean);
  read_channel_values(deviation, 1, steps.deviation);
  for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
    if (steps.deviation[channel] == 0) reject_setting(deviation, "values are divided by it, so it cannot be 0");
  return steps;
}

/* Which axis is which; -1 for one that the input lacks. Axes before these are the batch. */
typedef struct {
  int channel, height, width;
} image_axes;

static bool could_be_channels(int64_t size) { return size == 1 || size == IMAGE_CHANNELS; }

static image_axes find_axes(image_layout layout, const char *input, const kiln_tensor *wanted) {
  int rank = wanted->rank;
  if (rank == 2) return (image_axes){-1, 0, 1};
  if (rank >= 3) {
    int64_t first = wanted->shape[rank - 3], last = wanted->shape[rank - 1];
    bool fits_last = layout != LAYOUT_NCHW && (could_be_channels(last) || (last < 0 && layout == LAYOUT_NHWC));
    /* A first axis of 1 may be a batch or a height, and a dynamic one anything, so a last axis of 3 outweighs them. */
    bool prefer_last = fits_last && first != IMAGE_CHANNELS && (first != 1 || last == IMAGE_CHANNELS);
    if (layout != LAYOUT_NHWC && (could_be_channels(first) || first < 0) && !prefer_last)
      return (image_axes){rank - 3, rank - 2, rank - 1};
    if (fits_last) return (image_axes){rank - 1, rank - 3, rank - 2};
  }
  fail("input '%s' is %s, which is not an image of 1 or 3 channels%s; give it a .npy file", input,
       describe_tensor(wanted), layout == LAYOUT_AUTO ? "" : " in that --layout");
}

/* Sizes and offsets are rounded as torchvision's Resize and CenterCrop round them. */
static void crop_windows(image picture, double fraction, image_window *across, image_window *down) {
  int64_t width = (int64_t)((double)across->size / fraction), height = (int64_t)((double)down->size / fraction);
  bool width_decides = width * picture.height >= height * picture.width;
  across->scaled = width_decides ? width : height * picture.width / picture.height;
  down->scaled = width_decides ? width * picture.height / picture.width : height;
  across->start = llrint((double)(across->scaled - across->size) / 2);
  down->start = llrint((double)(down->scaled - down->size) / 2);
}

static void letterbox_window(int source_size, double ratio, image_window *window) {
  window->scaled = llrint(fmax(source_size * ratio, 1));
  window->start = -((window->size - window->scaled) / 2);
}

static image fit_image(image picture, const preprocessing *steps, int64_t width, int64_t height) {
  image_window across = {width, 0, width}, down = {height, 0, height};
  if (steps->resize == RESIZE_CROP) crop_windows(picture, steps->crop_fraction, &across, &down);
  if (steps->resize == RESIZE_LETTERBOX) {
    double ratio = fmin((double)width / picture.width, (double)height / picture.height);
    letterbox_window(picture.width, ratio, &across);
    letterbox_window(picture.height, ratio, &down);
  }
  return resample_image(picture, across, down, steps->filter, steps->padding);
}

/* ITU-R BT.601 luma. */
static int grey_level(const uint8_t *pixel) { return (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000; }

static void write_values(image picture, const preprocessing *steps, double scale, int channels, bool channels_last,
                         float *out_values) {
  size_t area = (size_t)picture.width * picture.height;
  for (size_t i = 0; i < area; i++) {
    const uint8_t *pixel = picture.pixels + i * IMAGE_CHANNELS;
    for (int channel = 0; channel < channels; channel++) {
      int level = channels == 1 ? grey_level(pixel) : pixel[steps->bgr ? IMAGE_CHANNELS - 1 - channel : channel];
      double value = (level * scale - steps->mean[channel]) / steps->deviation[channel];
      out_values[channels_last ? i * channels + channel : channel * area + i] = (float)value;
    }
  }
}

double pixel_scale(const preprocessing *steps, kiln_dtype dtype) {
  if (!isnan(steps->scale)) return steps->scale;
  if (!is_float(dtype)) return 1;
  if (steps->mean[0] > 1)
    print_warning("pixels are scaled to 0..1 before --mean=%g is taken off; for 0..255 add --scale=1", steps->mean[0]);
  return 1.0 / 255;
}

kiln_tensor image_to_tensor(image picture, const preprocessing *steps, const char *input, const kiln_tensor *wanted) {
  image_axes axes = find_axes(steps->layout, input, wanted);
  int64_t *shape = allocate(wanted->rank, sizeof *shape);
  for (int axis = 0; axis < wanted->rank; axis++) {
    int natural = axis == axes.width     ? picture.width
                  : axis == axes.height  ? picture.height
                  : axis == axes.channel ? IMAGE_CHANNELS
                                         : 1;
    shape[axis] = wanted->shape[axis] < 0 ? natural : wanted->shape[axis];
  }
  kiln_tensor values = new_tensor(KILN_FLOAT32, wanted->rank, shape);
  size_t total = tensor_count(&values);
  if (total == 0) fail("input '%s' is %s, which has no room for an image", input, describe_tensor(&values));

  int channels = axes.channel < 0 ? 1 : (int)shape[axes.channel];
  image fitted = fit_image(picture, steps, shape[axes.width], shape[axes.height]);
  float *data = values.data;
  write_values(fitted, steps, pixel_scale(steps, wanted->dtype), channels, axes.channel > axes.width, data);
  size_t one_image = (size_t)fitted.width * fitted.height * channels;
  for (size_t copy = one_image; copy < total; copy += one_image) memcpy(data + copy, data, one_image * sizeof *data);
  return convert_tensor_faithfully(&values, wanted->dtype, format_text("the scaled image for input '%s'", input));
}
