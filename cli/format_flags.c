/* The flags that choose IO formats. */
#include <string.h>
#include <strings.h>

#include "engine_flags.h"
#include "preprocess.h"
#include "text.h"

#define TYPES "fp32, fp16, bf16, int8, fp8, uint8, int32, int64 or bool"

const flag_group format_flags = {
    "IO formats, written TYPE:LAYOUT: one for all, one for each in order, or NAME=TYPE:LAYOUT",
    (const flag_spec[]){
        {"--inputIOFormats", "FORMATS",
         "Such as fp16:hwc8 or int8:dla_hwc4. uint8:hwc builds in --scale, --mean and --std."},
        {"--outputIOFormats", "FORMATS", "Such as fp16:chw16. By default both are the model's type, in chw."},
        {0}}};

static kiln_dtype parse_type(const setting *given, const char *text) {
  static const struct {
    const char *name;
    kiln_dtype dtype;
  } types[] = {{"fp32", KILN_FLOAT32}, {"fp16", KILN_FLOAT16},      {"bf16", KILN_BFLOAT16}, {"int8", KILN_INT8},
               {"uint8", KILN_UINT8},  {"fp8", KILN_FLOAT8_E4M3FN}, {"int32", KILN_INT32},   {"int64", KILN_INT64},
               {"bool", KILN_BOOL},    {"int4", KILN_INT4}};
  for (int i = 0; i < COUNT_OF(types); i++)
    if (strcasecmp(text, types[i].name) == 0) return types[i].dtype;
  reject_setting(given, format_text("'%s' is not a type; use " TYPES, text));
}

static kiln_io_layout parse_layout(const setting *given, const char *text) {
  if (strcasecmp(text, "linear") == 0) return KILN_IO_LINEAR; /* NVIDIA's texts use both of these. */
  if (strcasecmp(text, "hwc4") == 0) return KILN_IO_DLA_HWC4;
  const char *names = NULL;
  for (kiln_io_layout layout = 0; kiln_io_layout_name(layout); layout++) {
    if (strcasecmp(text, kiln_io_layout_name(layout)) == 0) return layout;
    names = append_text(names, ", ", kiln_io_layout_name(layout));
  }
  reject_setting(given, format_text("'%s' is not a layout; write TYPE:LAYOUT, with one of %s", text, names));
}

/* trtexec lets its builder choose among A+B. Here chw is taken if it is offered, since it suits every tensor. */
static kiln_io_layout choose_layout(const setting *given, const char *text) {
  text_list offers = split_text(text, '+');
  kiln_io_layout chosen = parse_layout(given, offers.items[0]);
  for (int i = 1; i < offers.count; i++)
    if (parse_layout(given, offers.items[i]) == KILN_IO_LINEAR) chosen = KILN_IO_LINEAR;
  return chosen;
}

/* Returns whether any is uint8. */
static bool add_formats(kiln_options *options, kiln_io_side side, const setting *given) {
  text_list items = split_text(given->value, ',');
  bool any_bytes = false;
  for (int i = 0; i < items.count; i++) {
    const char *item = items.items[i], *equals = strrchr(item, '='), *format = equals ? equals + 1 : item;
    const char *colon = strchr(format, ':');
    kiln_dtype dtype = colon ? parse_type(given, copy_text(format, colon - format)) : 0;
    check(kiln_options_set_io_format(options, side, equals ? copy_text(item, equals - item) : NULL, dtype,
                                     choose_layout(given, colon ? colon + 1 : format)));
    any_bytes |= dtype == KILN_UINT8;
  }
  return any_bytes;
}

static void build_in_normalization(const command_line *line, kiln_options *options) {
  preprocessing steps = read_image_flags(line);
  float scale[IMAGE_CHANNELS], offset[IMAGE_CHANNELS];
  for (int i = 0; i < IMAGE_CHANNELS; i++) {
    scale[i] = (float)(pixel_scale(&steps, KILN_FLOAT32) / steps.deviation[i]);
    offset[i] = (float)(-steps.mean[i] / steps.deviation[i]);
  }
  check(kiln_options_set_normalization(options, "*", IMAGE_CHANNELS, scale, offset));
}

void apply_format_flags(const command_line *line, kiln_options *options) {
  const setting *inputs = find_setting(line, "--inputIOFormats"), *outputs = find_setting(line, "--outputIOFormats");
  if (inputs && add_formats(options, KILN_SIDE_INPUT, inputs)) build_in_normalization(line, options);
  if (outputs) add_formats(options, KILN_SIDE_OUTPUT, outputs);
}
