/* The flags that constrain precision layer by layer. */
#include <string.h>
#include <strings.h>

#include "engine_flags.h"
#include "text.h"
#include "values.h"

static kiln_dtype parse_type(const setting *given, const char *text) {
  if (strcasecmp(text, "fp32") == 0) return KILN_FLOAT32;
  if (strcasecmp(text, "fp16") == 0) return KILN_FLOAT16;
  if (strcasecmp(text, "bf16") == 0) return KILN_BFLOAT16;
  if (strcasecmp(text, "int8") == 0) return KILN_INT8;
  if (strcasecmp(text, "fp8") == 0) return KILN_FLOAT8_E4M3FN;
  reject_setting(given, format_text("'%s' is not a precision; use fp32, fp16, bf16, int8 or fp8", text));
}

static void add_device_rule(kiln_options *options, const setting *given, named_value rule) {
  bool on_dla = strcasecmp(rule.value, "DLA") == 0;
  if (!rule.name || !*rule.name || (!on_dla && strcasecmp(rule.value, "GPU") != 0))
    reject_setting(given, "write LAYER:GPU or LAYER:DLA");
  check(kiln_options_add_layer_rule(options, on_dla ? KILN_LAYER_ON_DLA : KILN_LAYER_ON_GPU, rule.name, 0, NULL));
}

static void add_rule(kiln_options *options, kiln_layer_setting kind, const setting *given, const char *text) {
  named_value rule = parse_named_value(given, text);
  if (kind == KILN_LAYER_ON_DLA) {
    add_device_rule(options, given, rule);
    return;
  }
  if (!rule.name || !*rule.name) reject_setting(given, format_text("'%s' is not a rule; write LAYER:fp32", text));
  text_list names = split_text(rule.value, '+');
  if (kind == KILN_LAYER_PRECISION && names.count > 1) reject_setting(given, "a layer has one precision");
  kiln_dtype *dtypes = allocate(names.count, sizeof *dtypes);
  for (int i = 0; i < names.count; i++) dtypes[i] = parse_type(given, names.items[i]);
  check(kiln_options_add_layer_rule(options, kind, rule.name, names.count, dtypes));
}

/* A comma inside a quoted name separates nothing. */
static void add_rules(kiln_options *options, kiln_layer_setting kind, const setting *given) {
  for (const char *at = given->value;; at++) {
    at += strspn(at, " ");
    const char *quote = *at == '\'' ? strchr(at + 1, '\'') : NULL, *end = quote ? quote : at;
    end += strcspn(end, ",");
    add_rule(options, kind, given, trim_text(at, end - at));
    if (!*(at = end)) return;
  }
}

void apply_precision_flags(const command_line *line, kiln_options *options) {
  reject_together(line, "--stronglyTyped", "--layerPrecisions");
  reject_together(line, "--stronglyTyped", "--layerOutputTypes");
  check(kiln_options_set(options, KILN_OPTION_STRONGLY_TYPED, find_setting(line, "--stronglyTyped") != NULL));
  check(kiln_options_set(options, KILN_OPTION_OBEY_RULES,
                         choice_setting(line, "--precisionConstraints", "prefer|obey", 0)));
  for (const setting *given = line->settings; given < line->settings + line->count; given++) {
    if (is_setting(given, "--layerPrecisions")) add_rules(options, KILN_LAYER_PRECISION, given);
    if (is_setting(given, "--layerOutputTypes")) add_rules(options, KILN_LAYER_OUTPUT_TYPES, given);
    if (is_setting(given, "--layerDeviceTypes")) add_rules(options, KILN_LAYER_ON_DLA, given);
  }
}
