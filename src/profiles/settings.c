/* Matches the caller's settings with the model's inputs, and checks them against what the model declares. */
#include <string.h>

#include "base/dtype.h"
#include "formats/format.h"
#include "profiles/ranges.h"

const char *const kiln_bound_names[3] = {"min", "opt", "max"};

enum { MOST_NAMES_LISTED = 12 };

static void make_unknown(kiln_arena *arena, kiln_input_range *range, int count) {
  range->count = count;
  for (int bound = 0; bound < 3; bound++) {
    range->numbers[bound] = KILN_NEW(arena, int64_t, KILN_MAX(count, 0));
    for (int i = 0; i < count; i++) range->numbers[bound][i] = KILN_UNKNOWN;
  }
}

/* -1 unless the shape is fixed, and small enough for a setting. */
static int element_count(const kiln_port *port) {
  int64_t count = port->rank < 0 ? -1 : 1;
  for (int i = 0; i < port->rank && count >= 0; i++) count = port->dims[i] < 0 ? -1 : count * port->dims[i];
  return count > KILN_MOST_SHAPE_VALUES ? -1 : (int)count;
}

kiln_ranges kiln_ranges_create(const kiln_subject *subject, const char *label, bool is_example) {
  int input_count = subject->model->graph.inputs.count;
  kiln_ranges ranges = {label, is_example, KILN_NEW(subject->arena, kiln_input_range, input_count)};
  for (int input = 0; input < input_count; input++) {
    const kiln_port *port = &subject->model->graph.inputs.at[input];
    kiln_input_range *range = &ranges.inputs[input];
    range->holds_values = kiln_is_shape_input(port, &subject->roles[input]);
    make_unknown(subject->arena, range, range->holds_values ? element_count(port) : port->rank);
    for (int i = 0; i < port->rank && !range->holds_values; i++)
      for (int bound = 0; bound < 3 && port->dims[i] >= 0; bound++) range->numbers[bound][i] = port->dims[i];
  }
  return ranges;
}

kiln_ranges kiln_ranges_copy(const kiln_subject *subject, const kiln_ranges *ranges) {
  int input_count = subject->model->graph.inputs.count;
  kiln_ranges copy = *ranges;
  copy.inputs = kiln_duplicate(subject->arena, ranges->inputs, (size_t)input_count * sizeof *ranges->inputs);
  for (kiln_input_range *range = copy.inputs; range < copy.inputs + input_count; range++)
    for (int bound = 0; bound < 3; bound++)
      range->numbers[bound] =
          kiln_duplicate(subject->arena, range->numbers[bound], (size_t)KILN_MAX(range->count, 0) * sizeof(int64_t));
  return copy;
}

/* Lists each name once. */
static const char *names_string(kiln_arena *arena, const kiln_names *names) {
  kiln_table seen = {.arena = arena};
  kiln_text text = {.arena = arena};
  KILN_EACH(name, *names) {
    void **slot = kiln_table_slot(&seen, *name, strlen(*name));
    if (*slot) continue;
    *slot = name;
    if (seen.count <= MOST_NAMES_LISTED) kiln_print(&text, "%s'%s'", text.length ? ", " : "", *name);
  }
  if (seen.count > MOST_NAMES_LISTED) kiln_print(&text, " and %zu more", seen.count - MOST_NAMES_LISTED);
  return kiln_text_string(&text);
}

/* ---- By the name of an axis */

static void apply_axis(const kiln_subject *subject, kiln_ranges *ranges, const kiln_axis_setting *setting) {
  kiln_names others = {0};
  bool found = false;
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    const kiln_port *port = &subject->model->graph.inputs.at[input];
    for (int i = 0; i < port->rank && !ranges->inputs[input].holds_values; i++) {
      if (!port->dim_names[i][0]) continue;
      KILN_PUSH(subject->arena, others, port->dim_names[i]);
      if (strcmp(port->dim_names[i], setting->axis) != 0) continue;
      found = true;
      for (int bound = 0; bound < 3; bound++) ranges->inputs[input].numbers[bound][i] = setting->bounds[bound];
    }
  }
  if (found) return;
  kiln_raise(KILN_INVALID_ARGUMENT, "%s: no input has a dynamic axis named '%s'; %s%s", ranges->label, setting->axis,
             others.count ? "the names are " : "the model names none, so give whole shapes",
             names_string(subject->arena, &others));
}

/* ---- By the name of an input */

static bool matches_pattern(const char *pattern, const char *name) {
  const char *star = strchr(pattern, '*');
  if (!star) return false;
  size_t before = (size_t)(star - pattern), after = strlen(star + 1), length = strlen(name);
  return length >= before + after && strncmp(name, pattern, before) == 0 &&
         strcmp(name + length - after, star + 1) == 0;
}

static const char *declared_shape(kiln_arena *arena, const kiln_port *port) {
  kiln_text text = {.arena = arena};
  for (int i = 0; i < port->rank; i++) {
    if (i) kiln_print(&text, ", ");
    if (port->dims[i] >= 0) kiln_print(&text, "%" PRId64, port->dims[i]);
    else kiln_print(&text, "%s", port->dim_names[i][0] ? port->dim_names[i] : "?");
  }
  return kiln_sprintf(arena, "[%s]", kiln_text_string(&text));
}

/* What is wrong with the values for a shape input, or NULL. */
static const char *fault_in_values(kiln_arena *arena, const kiln_port *port, const kiln_input_range *range,
                                   const kiln_shape_setting *setting) {
  if (range->count < 0 && port->rank > 1) return "its values decide shapes, and can have no range; leave it out";
  if (range->count >= 0 && setting->rank != range->count)
    return kiln_sprintf(arena, "its values decide shapes, and it holds %d; give those values in place of a shape",
                        range->count);
  for (int i = 0; i < setting->rank; i++) {
    kiln_scalar value = {.i = setting->dims[i]};
    if (value.i == KILN_UNKNOWN || kiln_scalar_cast(value, KILN_INT64, port->dtype).i != value.i)
      return kiln_sprintf(arena, "%" PRId64 " is beyond its type, %s; give a value nearer to 0", value.i,
                          kiln_dtype_name(port->dtype));
  }
  return NULL;
}

/* What is wrong with the shape, or NULL. */
static const char *fault_in_shape(kiln_arena *arena, const kiln_port *port, int rank,
                                  const kiln_shape_setting *setting) {
  if (setting->rank > KILN_MAX_RANK) return kiln_sprintf(arena, "the limit is %d axes; give fewer", KILN_MAX_RANK);
  if (rank >= 0 && setting->rank != rank)
    return kiln_sprintf(arena, "%s; give %d sizes",
                        port->rank < 0 ? "another of its corners has a different rank"
                                       : kiln_sprintf(arena, "the model declares %s", declared_shape(arena, port)),
                        rank);
  for (int i = 0; i < setting->rank; i++) {
    if (setting->dims[i] < 0) return kiln_sprintf(arena, "axis %d is negative; give a size of 0 or more", i);
    if (i < port->rank && port->dims[i] >= 0 && port->dims[i] != setting->dims[i])
      return kiln_sprintf(arena,
                          "the model declares %s, which fixes axis %d; give %" PRId64
                          " there, or export the model with that axis dynamic",
                          declared_shape(arena, port), i, port->dims[i]);
  }
  return NULL;
}

static void apply_to_input(const kiln_subject *subject, kiln_ranges *ranges, int input,
                           const kiln_shape_setting *setting) {
  kiln_arena *arena = subject->arena;
  const kiln_port *port = &subject->model->graph.inputs.at[input];
  kiln_input_range *range = &ranges->inputs[input];
  /* A setting has the model's shape, and a range the packed one. */
  const kiln_port_format *format =
      range->holds_values ? NULL : kiln_format_of(subject->recipe, KILN_SIDE_INPUT, port->name);
  const char *fault = range->holds_values ? fault_in_values(arena, port, range, setting)
                      : format            ? fault_in_shape(arena, &format->model, format->model.rank, setting)
                                          : fault_in_shape(arena, port, range->count, setting);
  if (fault)
    kiln_raise(KILN_INVALID_ARGUMENT, "%s gives input '%s' %s%s%s, but %s", ranges->label, port->name,
               kiln_numbers_string(arena, setting->rank, setting->dims), ranges->is_example ? "" : " at ",
               ranges->is_example ? "" : kiln_bound_names[setting->bound], fault);
  if (range->count < 0) make_unknown(arena, range, setting->rank);
  kiln_port packed = format ? kiln_packed_port(format, setting->dims) : *port;
  for (int i = 0; i < range->count; i++) range->numbers[setting->bound][i] = format ? packed.dims[i] : setting->dims[i];
}

static _Noreturn void refuse_name(const kiln_subject *subject, const kiln_ranges *ranges, const char *name) {
  kiln_names names = {0};
  KILN_EACH(port, subject->model->graph.inputs) KILN_PUSH(subject->arena, names, port->name);
  kiln_raise(KILN_INVALID_ARGUMENT, "%s: the model has no input %s '%s'; %s%s", ranges->label,
             strchr(name, '*') ? "that matches" : "named", name,
             names.count ? "its inputs are " : "it has no inputs, so give no shapes",
             names_string(subject->arena, &names));
}

/* An exact name beats a pattern, and otherwise the later setting wins. A pattern passes over fixed inputs. */
static void apply_shapes(const kiln_subject *subject, kiln_ranges *ranges, const kiln_range_settings *settings) {
  bool *used = KILN_NEW(subject->arena, bool, settings->shapes.count);
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    const kiln_port *port = &subject->model->graph.inputs.at[input];
    const kiln_shape_setting *exact[3] = {0}, *matching[3] = {0};
    for (int i = 0; i < settings->shapes.count; i++) {
      const kiln_shape_setting *setting = settings->shapes.at[i];
      if (strcmp(setting->input, port->name) == 0) exact[setting->bound] = setting;
      else if (!matches_pattern(setting->input, port->name)) continue;
      else if (kiln_range_is_free(&ranges->inputs[input], port)) matching[setting->bound] = setting;
      used[i] = true;
    }
    for (int bound = 0; bound < 3; bound++)
      if (exact[bound] || matching[bound])
        apply_to_input(subject, ranges, input, exact[bound] ? exact[bound] : matching[bound]);
  }
  for (int i = 0; i < settings->shapes.count; i++)
    if (!used[i]) refuse_name(subject, ranges, settings->shapes.at[i]->input);
}

static void check_order(const kiln_subject *subject, const kiln_ranges *ranges, int input, int index) {
  int64_t *const *numbers = ranges->inputs[input].numbers;
  for (int low = 0; low < 2; low++)
    for (int high = low + 1; high < 3; high++)
      if (numbers[high][index] != KILN_UNKNOWN && numbers[low][index] > numbers[high][index])
        kiln_raise(KILN_INVALID_ARGUMENT, "%s: %s is %" PRId64 " at %s but %" PRId64 " at %s; give min <= opt <= max",
                   ranges->label, kiln_range_place(subject, ranges, input, index), numbers[low][index],
                   kiln_bound_names[low], numbers[high][index], kiln_bound_names[high]);
}

void kiln_ranges_apply(const kiln_subject *subject, kiln_ranges *ranges, const kiln_range_settings *settings) {
  KILN_EACH(axis, settings->axes) apply_axis(subject, ranges, *axis);
  apply_shapes(subject, ranges, settings);
  for (int input = 0; input < subject->model->graph.inputs.count; input++)
    for (int i = 0; i < ranges->inputs[input].count; i++) check_order(subject, ranges, input, i);
}
