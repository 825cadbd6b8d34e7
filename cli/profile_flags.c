/* From shape flags to optimization profiles. */
#include <string.h>

#include "engine_flags.h"
#include "text.h"
#include "values.h"

#define STRATEGIES "range|optimal|range+optimal|implicitBatch|open"
enum { MOST_PROFILES = 1024 };

const flag_group shape_flags = {
    "Shapes, written NAME:1x3x224x224,NAME:scalar, where NAME may hold one '*'",
    (const flag_spec[]){
        {"--shapes", "SHAPES",
         "The shapes of random inputs and images. Without profile flags, also the only shapes to build for."},
        {0}}};

const flag_group profile_flags = {
    "Optimization profiles (with none, an engine takes every valid shape)",
    (const flag_spec[]){
        {"--minShapes", "SHAPES", "The least shapes.", .repeats = true},
        {"--optShapes", "SHAPES", "The shapes to be fastest at.", .repeats = true},
        {"--maxShapes", "SHAPES", "The greatest shapes. What is left out follows from the rest.", .repeats = true},
        {"--dim", "AXIS=MIN:OPT:MAX", "The range of a named axis, such as batch=1:4:8, batch=1:8 or batch=4.",
         .repeats = true},
        {"--profile", "N", "The four flags above belong to profile N from here on. Count from 0.", .repeats = true},
        {"--example", "SHAPES", "Make profiles from examples. Repeat it for each one.", .repeats = true},
        {"--shapesFrom", "DIR", "Take the examples from sample inputs: subfolders, .npz files or single files."},
        {"--profileStrategy", STRATEGIES,
         "One profile over all examples (the default), one for each, both, or one for each down to batch 1."},
        {0}}};

static const char *const corner_flags[] = {
    [KILN_BOUND_MIN] = "--minShapes", [KILN_BOUND_OPT] = "--optShapes", [KILN_BOUND_MAX] = "--maxShapes"};

static void set_corner(kiln_options *options, int profile, kiln_bound bound, const setting *source) {
  shape_list shapes = parse_shapes(source);
  for (const named_shape *shape = shapes.items; shape < shapes.items + shapes.count; shape++)
    check(kiln_options_set_shape(options, profile, shape->input, bound, shape->rank, shape->dims));
}

static void set_example(kiln_options *options, int example, const setting *source) {
  shape_list shapes = parse_shapes(source);
  for (const named_shape *shape = shapes.items; shape < shapes.items + shapes.count; shape++)
    check(kiln_options_set_example(options, example, shape->input, shape->rank, shape->dims));
}

static void set_axis(kiln_options *options, int profile, const setting *source, const char *entry) {
  const char *equals = strrchr(entry, '=');
  text_list sizes = split_text(equals ? equals + 1 : "", ':');
  if (!equals || equals == entry || sizes.count > 3) reject_setting(source, "write AXIS=MIN:OPT:MAX, as batch=1:4:8");
  int64_t min = parse_integer(source, sizes.items[0], 0, INT64_MAX);
  int64_t opt = parse_integer(source, sizes.items[sizes.count > 1], 0, INT64_MAX);
  int64_t max = parse_integer(source, sizes.items[sizes.count - 1], 0, INT64_MAX);
  if (min > opt || opt > max) reject_setting(source, "the sizes must not fall; write AXIS=MIN:OPT:MAX");
  check(kiln_options_set_axis(options, profile, trim_text(entry, equals - entry), min, opt, max));
}

/* Says whether `source` is a flag that a profile owns. */
static bool apply_range(kiln_options *options, int profile, const setting *source) {
  for (int bound = 0; bound < COUNT_OF(corner_flags); bound++) {
    if (!is_setting(source, corner_flags[bound])) continue;
    set_corner(options, profile, bound, source);
    return true;
  }
  if (!is_setting(source, "--dim")) return false;
  text_list entries = split_text(source->value, ',');
  for (int i = 0; i < entries.count; i++) set_axis(options, profile, source, entries.items[i]);
  return true;
}

static void apply_ranges(const command_line *line, kiln_options *options) {
  bool has_ranges[MOST_PROFILES] = {false};
  int profile = 0, last_profile = -1;
  for (const setting *each = line->settings; each < line->settings + line->count; each++) {
    if (is_setting(each, "--profile")) {
      profile = (int)parse_integer(each, each->value, 0, MOST_PROFILES - 1);
      if (has_ranges[profile]) reject_setting(each, "that profile already has shapes; give each its own number");
      if (profile > last_profile) last_profile = profile;
    } else if (apply_range(options, profile, each)) {
      has_ranges[profile] = true;
    }
  }
  for (int i = 0; i <= last_profile; i++)
    if (!has_ranges[i]) fail_usage("profile %d has no shapes; add --profile=%d, followed by its shape flags", i, i);
}

void apply_profile_flags(const command_line *line, kiln_options *options) {
  const setting *exact = find_setting(line, "--shapes");
  if (exact && !find_setting_in(line, &profile_flags))
    for (int bound = 0; bound < COUNT_OF(corner_flags); bound++) set_corner(options, 0, bound, exact);
  apply_ranges(line, options);

  int examples = 0;
  for (int i = 0; i < line->count; i++)
    if (is_setting(&line->settings[i], "--example")) set_example(options, examples++, &line->settings[i]);
  const setting *strategy = find_setting(line, "--profileStrategy");
  if (!strategy) return;
  if (examples == 0 && !find_setting(line, "--shapesFrom")) reject_setting(strategy, "add --example or --shapesFrom");
  check(kiln_options_set_strategy(options, choice_setting(line, "--profileStrategy", STRATEGIES, 0)));
}
