/* Chooses the profile for a run. */
#include <math.h>

#include "profiles/explain.h"
#include "profiles/profile.h"

enum { MOST_PROFILES_LISTED = 8 };

/* The numbers that a profile bounds are the values of a shape input, and the sizes of any other. */
static int64_t number_count(const kiln_tensor *tensor, bool values) {
  if (!values) return tensor->rank;
  int64_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= tensor->shape[i];
  return count;
}

static int64_t number_at(const kiln_tensor *tensor, bool values, int64_t index) {
  return values ? kiln_input_element(tensor, index) : tensor->shape[index];
}

/* How far an input is from opt, in ratios, so that every axis counts alike. Infinite outside the range. */
static double input_distance(const kiln_profile *profile, const kiln_tensor *inputs, int input) {
  const kiln_tensor *min = &profile->corners[KILN_BOUND_MIN][input], *opt = &profile->corners[KILN_BOUND_OPT][input];
  const kiln_tensor *max = &profile->corners[KILN_BOUND_MAX][input], *given = &inputs[input];
  bool values = opt->data;
  if (opt->rank < 0) return 0;
  int64_t count = number_count(opt, values);
  if (number_count(given, values) != count) return INFINITY;
  double distance = 0;
  for (int64_t i = 0; i < count; i++) {
    int64_t number = number_at(given, values, i), best = number_at(opt, values, i);
    if (!values && best < 0) continue;
    if (number < number_at(min, values, i) || number > number_at(max, values, i)) return INFINITY;
    if (number != best) distance += fabs(log((fabs((double)number) + 1) / (fabs((double)best) + 1)));
  }
  return distance;
}

static const char *numbers_of(kiln_arena *arena, const kiln_tensor *tensor, bool values) {
  int count = (int)KILN_MIN(number_count(tensor, values), KILN_MOST_SHAPE_VALUES);
  int64_t *numbers = KILN_NEW(arena, int64_t, count);
  for (int i = 0; i < count; i++) numbers[i] = number_at(tensor, values, i);
  return kiln_numbers_string(arena, count, numbers);
}

/* Names the first input that the profile does not accept. */
static void print_misfit(kiln_text *text, const kiln_profile *profile, int number, const kiln_model *model,
                         const kiln_tensor *inputs) {
  int input = 0;
  while (isfinite(input_distance(profile, inputs, input))) input++;
  bool values = profile->corners[KILN_BOUND_OPT][input].data;
  const char *min = numbers_of(text->arena, &profile->corners[KILN_BOUND_MIN][input], values);
  const char *max = numbers_of(text->arena, &profile->corners[KILN_BOUND_MAX][input], values);
  kiln_print(text, "%sprofile %d takes '%s' %s %s to %s, not %s", text->length ? ", and " : "", number,
             model->graph.inputs.at[input].name, values ? "holding" : "from", min, max,
             numbers_of(text->arena, &inputs[input], values));
}

static _Noreturn void refuse(kiln_arena *scratch, const kiln_profiles *profiles, const kiln_model *model,
                             const kiln_tensor *inputs, int wanted) {
  kiln_text text = {.arena = scratch};
  int first = KILN_MAX(wanted, 0), count = wanted < 0 ? profiles->list.count : 1;
  for (int i = first; i < first + KILN_MIN(count, MOST_PROFILES_LISTED); i++)
    print_misfit(&text, &profiles->list.at[i], i, model, inputs);
  if (count > MOST_PROFILES_LISTED) kiln_print(&text, ", and %d more do not fit", count - MOST_PROFILES_LISTED);
  kiln_raise(KILN_INVALID_ARGUMENT, "the inputs are outside %s: %s; keep within the range, %sor build with a wider one",
             wanted < 0 ? "every profile" : "the chosen profile", kiln_text_string(&text),
             count < profiles->list.count ? "choose another profile, " : "");
}

int kiln_profiles_pick(kiln_arena *scratch, const kiln_profiles *profiles, const kiln_model *model,
                       const kiln_tensor *inputs, int wanted) {
  if (!profiles->list.count) return -1;
  if (wanted >= profiles->list.count)
    kiln_raise(KILN_INVALID_ARGUMENT, "the engine has no profile %d; choose 0 to %d", wanted, profiles->list.count - 1);
  int best = -1;
  double least = INFINITY;
  for (int i = 0; i < profiles->list.count && least > 0; i++) {
    if (wanted >= 0 && i != wanted) continue;
    double distance = 0;
    for (int input = 0; input < model->graph.inputs.count && distance < least; input++)
      distance += input_distance(&profiles->list.at[i], inputs, input);
    if (distance >= least) continue;
    least = distance;
    best = i;
  }
  if (best < 0) refuse(scratch, profiles, model, inputs, wanted);
  return best;
}
