/* Makes the engine's profiles: those that the caller spelled out, then those that a strategy makes of examples. */
#include <string.h>

#include "base/dtype.h"
#include "profiles/ranges.h"

typedef KILN_LIST(kiln_ranges) ranges_list;
typedef KILN_LIST(kiln_range_settings) settings_list;

bool kiln_is_shape_input(const kiln_port *port, const kiln_input_role *role) {
  return (role->gives_sizes || role->pins_value) && !kiln_is_float(port->dtype);
}

int64_t kiln_input_element(const kiln_tensor *input, int64_t index) {
  kiln_scalar value;
  kiln_scalars_load(&value, (const char *)input->data + (size_t)index * kiln_dtype_bytes(input->dtype), input->dtype, 1,
                    1);
  return value.i;
}

static kiln_range_settings *settings_at(kiln_arena *arena, settings_list *list, int number) {
  while (list->count <= number) KILN_PUSH(arena, *list, (kiln_range_settings){0});
  return &list->at[number];
}

static kiln_ranges checked_ranges(const kiln_subject *subject, const kiln_range_settings *settings, int number,
                                  bool is_example) {
  const char *label = kiln_sprintf(subject->arena, "%s %d", is_example ? "example" : "profile", number);
  kiln_ranges ranges = kiln_ranges_create(subject, label, is_example);
  kiln_ranges_apply(subject, &ranges, settings);
  kiln_ranges_complete(subject, &ranges);
  kiln_ranges_check(subject, &ranges);
  return ranges;
}

static void add_given_profiles(const kiln_subject *subject, const kiln_recipe *recipe, ranges_list *profiles) {
  kiln_arena *arena = subject->arena;
  settings_list all = {0};
  KILN_EACH(shape, recipe->shapes) {
    kiln_range_settings *settings = settings_at(arena, &all, shape->set);
    KILN_PUSH(arena, settings->shapes, shape);
  }
  KILN_EACH(axis, recipe->axes) {
    kiln_range_settings *settings = settings_at(arena, &all, axis->profile);
    KILN_PUSH(arena, settings->axes, axis);
  }
  for (int i = 0; i < all.count; i++) {
    if (!all.at[i].shapes.count && !all.at[i].axes.count)
      kiln_raise(KILN_INVALID_ARGUMENT, "profile %d has no shapes, but profile %d has; number them from 0 without gaps",
                 i, all.count - 1);
    KILN_PUSH(arena, *profiles, checked_ranges(subject, &all.at[i], i, false));
  }
}

/* ---- Examples. Each must be valid. The corners that a strategy makes of them need not be: they are only bounds. */

static ranges_list distinct_examples(const kiln_subject *subject, const kiln_recipe *recipe) {
  kiln_arena *arena = subject->arena;
  settings_list all = {0};
  KILN_EACH(shape, recipe->examples) {
    kiln_range_settings *settings = settings_at(arena, &all, shape->set);
    KILN_PUSH(arena, settings->shapes, shape);
  }
  ranges_list examples = {0};
  kiln_table seen = {.arena = arena};
  for (int i = 0; i < all.count; i++) {
    if (!all.at[i].shapes.count) continue;
    kiln_ranges example = checked_ranges(subject, &all.at[i], i, true);
    const char *key = kiln_ranges_flags(subject, &example);
    void **slot = kiln_table_slot(&seen, key, strlen(key));
    if (!*slot) KILN_PUSH(arena, examples, example);
    *slot = &all.at[i];
  }
  return examples;
}

static void widen(const kiln_subject *subject, kiln_ranges *span, const kiln_ranges *example) {
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    kiln_input_range *range = &span->inputs[input];
    const kiln_input_range *added = &example->inputs[input];
    if (range->count != added->count && range->holds_values && subject->roles[input].pins_value) range->count = -1;
    else if (range->count != added->count)
      kiln_raise(KILN_INVALID_ARGUMENT,
                 "%s and %s give '%s' %d and %d numbers, so no one range spans them; use the optimal strategy",
                 span->label, example->label, subject->model->graph.inputs.at[input].name, range->count, added->count);
    for (int i = 0; i < range->count; i++) {
      int64_t number = added->numbers[KILN_BOUND_OPT][i];
      range->numbers[KILN_BOUND_MIN][i] = KILN_MIN(range->numbers[KILN_BOUND_MIN][i], number);
      range->numbers[KILN_BOUND_MAX][i] = KILN_MAX(range->numbers[KILN_BOUND_MAX][i], number);
    }
  }
}

static double element_total(const kiln_subject *subject, const kiln_ranges *example) {
  double total = 0;
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    const kiln_input_range *range = &example->inputs[input];
    double count = 1;
    for (int i = 0; i < range->count; i++) count *= (double)KILN_MAX(range->numbers[KILN_BOUND_OPT][i], 1);
    total += count;
  }
  return total;
}

/* Opt is max. Where that is no valid shape, as with a decoder's prompt and its cache, it is the largest example. */
static kiln_ranges spanning(const kiln_subject *subject, const ranges_list *examples) {
  kiln_ranges span = kiln_ranges_copy(subject, &examples->at[0]);
  const kiln_ranges *largest = &examples->at[0];
  KILN_EACH(example, *examples) {
    widen(subject, &span, example);
    if (element_total(subject, example) > element_total(subject, largest)) largest = example;
  }
  bool max_is_valid = kiln_ranges_corner_is_valid(subject, &span, KILN_BOUND_MAX);
  for (int input = 0; input < subject->model->graph.inputs.count; input++)
    span.inputs[input].numbers[KILN_BOUND_OPT] =
        (max_is_valid ? &span : largest)->inputs[input].numbers[KILN_BOUND_MAX];
  return span;
}

static kiln_ranges down_to_batch_one(const kiln_subject *subject, const kiln_ranges *example) {
  kiln_ranges ranges = kiln_ranges_copy(subject, example);
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    const kiln_port *port = &subject->model->graph.inputs.at[input];
    kiln_input_range *range = &ranges.inputs[input];
    bool fixed = range->holds_values ? subject->roles[input].pins_value : port->rank > 0 && port->dims[0] >= 0;
    int64_t *min = range->numbers[KILN_BOUND_MIN];
    if (range->count > 0 && !fixed) min[0] = KILN_MIN(min[0], 1);
  }
  return ranges;
}

static void add_example_profiles(const kiln_subject *subject, const kiln_recipe *recipe, ranges_list *profiles) {
  ranges_list examples = distinct_examples(subject, recipe);
  kiln_strategy strategy = recipe->strategy;
  for (int i = 0; i < examples.count && strategy != KILN_STRATEGY_RANGE; i++)
    KILN_PUSH(subject->arena, *profiles,
              strategy == KILN_STRATEGY_IMPLICIT_BATCH ? down_to_batch_one(subject, &examples.at[i]) : examples.at[i]);
  /* The span of a single example would only repeat its own profile. */
  if ((strategy == KILN_STRATEGY_RANGE && examples.count) ||
      (strategy == KILN_STRATEGY_RANGE_OPTIMAL && examples.count > 1))
    KILN_PUSH(subject->arena, *profiles, spanning(subject, &examples));
}

/* NULL if there is none. */
static const kiln_ranges *open_example(const kiln_subject *subject, const kiln_recipe *recipe, int profile_count) {
  ranges_list examples = distinct_examples(subject, recipe);
  if (profile_count || examples.count > 1)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "the open strategy prepares for one shape and bounds none; give one example and no profile");
  return examples.count ? examples.at : NULL;
}

/* ---- The result */

static kiln_tensor shape_input_tensor(kiln_arena *arena, const kiln_port *port, const kiln_input_range *range,
                                      kiln_bound bound) {
  kiln_tensor tensor = {.dtype = port->dtype, .rank = port->rank, .shape = port->dims};
  if (range->count < 0) return tensor;
  if (port->rank < 0 || (port->rank == 1 && port->dims[0] < 0)) {
    tensor.rank = 1;
    tensor.shape = kiln_duplicate(arena, &(int64_t){range->count}, sizeof(int64_t));
  }
  tensor.data = kiln_allocate(arena, (size_t)range->count, kiln_dtype_bytes(port->dtype));
  kiln_cast_elements(tensor.data, port->dtype, 1, range->numbers[bound], KILN_INT64, 1, range->count);
  return tensor;
}

static kiln_tensor *corner_tensors(kiln_arena *arena, const kiln_model *model, const kiln_ranges *ranges,
                                   kiln_bound bound) {
  kiln_tensor *tensors = KILN_NEW(arena, kiln_tensor, model->graph.inputs.count);
  for (int input = 0; input < model->graph.inputs.count; input++) {
    const kiln_port *port = &model->graph.inputs.at[input];
    const kiln_input_range *range = &ranges->inputs[input];
    size_t bytes = (size_t)KILN_MAX(range->count, 0) * sizeof(int64_t);
    if (range->holds_values) tensors[input] = shape_input_tensor(arena, port, range, bound);
    else
      tensors[input] = (kiln_tensor){
          .dtype = port->dtype, .rank = range->count, .shape = kiln_duplicate(arena, range->numbers[bound], bytes)};
  }
  return tensors;
}

kiln_profiles kiln_profiles_resolve(kiln_arena *arena, const kiln_model *model, const kiln_input_role *roles,
                                    const kiln_graph *graph, const kiln_recipe *recipe, const kiln_reporter *reporter) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_solver solver = graph ? kiln_solver_create(scratch, graph) : (kiln_solver){0};
  kiln_subject subject = {scratch, model, roles, graph ? &solver : NULL, recipe};
  ranges_list all = {0};
  add_given_profiles(&subject, recipe, &all);
  const kiln_ranges *first = NULL;
  if (recipe->strategy == KILN_STRATEGY_OPEN) first = open_example(&subject, recipe, all.count);
  else add_example_profiles(&subject, recipe, &all);
  if (all.count) first = all.at;

  kiln_profiles profiles = {0};
  KILN_EACH(ranges, all) {
    kiln_log(reporter, KILN_LOG_VERBOSE, "profile %d: %s", profiles.list.count, kiln_ranges_flags(&subject, ranges));
    kiln_profile profile;
    for (kiln_bound bound = KILN_BOUND_MIN; bound <= KILN_BOUND_MAX; bound++)
      profile.corners[bound] = corner_tensors(arena, model, ranges, bound);
    KILN_PUSH(arena, profiles.list, profile);
  }
  if (first) {
    profiles.usual = corner_tensors(arena, model, first, KILN_BOUND_OPT);
    profiles.usual_is_valid = kiln_ranges_corner_is_valid(&subject, first, KILN_BOUND_OPT);
  } else {
    kiln_ranges usual = kiln_ranges_create(&subject, "the default shape", false);
    profiles.usual_is_valid = kiln_ranges_default(&subject, &usual);
    profiles.usual = corner_tensors(arena, model, &usual, KILN_BOUND_OPT);
  }
  kiln_arena_destroy(scratch);
  return profiles;
}
