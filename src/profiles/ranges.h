/* A profile while it is being made: the numbers of each input, at three corners, of which some may be unknown yet. */
#pragma once

#include "profiles/explain.h"
#include "profiles/profile.h"

#define KILN_UNKNOWN INT64_MIN

/* The numbers are the input's sizes, or its values if it is a shape input. */
typedef struct {
  bool holds_values;
  int count;           /* -1 if not known; in a complete profile that means that any values are accepted */
  int64_t *numbers[3]; /* by kiln_bound */
} kiln_input_range;

typedef struct {
  const char *label;        /* such as "profile 0" */
  bool is_example;          /* then its corners are all the same */
  kiln_input_range *inputs; /* one for each model input */
} kiln_ranges;

/* What ranges are made for. */
typedef struct {
  kiln_arena *arena; /* ends once the profiles are made */
  const kiln_model *model;
  const kiln_input_role *roles;
  kiln_solver *solver; /* NULL without a graph */
  const kiln_recipe *recipe;
} kiln_subject;

extern const char *const kiln_bound_names[3];

/* The settings of one profile or example, in the order in which they were given. */
typedef struct {
  KILN_LIST(const kiln_shape_setting *) shapes;
  KILN_LIST(const kiln_axis_setting *) axes;
} kiln_range_settings;

/* ---- settings.c */

/* Knows only what the model fixes. */
kiln_ranges kiln_ranges_create(const kiln_subject *subject, const char *label, bool is_example);
kiln_ranges kiln_ranges_copy(const kiln_subject *subject, const kiln_ranges *ranges);
/* Refuses settings that contradict the model's declarations, or whose corners are out of order. */
void kiln_ranges_apply(const kiln_subject *subject, kiln_ranges *ranges, const kiln_range_settings *settings);

/* ---- complete.c */

/* Works out every unknown number from the known ones, and refuses ranges where that cannot be done. */
void kiln_ranges_complete(const kiln_subject *subject, kiln_ranges *ranges);
/* Gives every unknown number its default. Returns whether the result meets the graph's requirements. */
bool kiln_ranges_default(const kiln_subject *subject, kiln_ranges *ranges);

/* The value of each symbol at one corner, and back. `out_known` may be NULL. Both need a graph. */
int64_t *kiln_ranges_symbols(const kiln_subject *subject, const kiln_ranges *ranges, kiln_bound bound, bool *out_known);
void kiln_ranges_set_symbols(const kiln_subject *subject, kiln_ranges *ranges, kiln_bound bound,
                             const int64_t *symbols);

/* ---- check.c */

/* False if a requirement is broken, and also if the graph is not right for the corner and so cannot tell. */
bool kiln_ranges_corner_is_valid(const kiln_subject *subject, const kiln_ranges *ranges, kiln_bound bound);
/* Raises for the first corner that breaks a requirement. Skips ranges that only an exact graph can judge. */
void kiln_ranges_check(const kiln_subject *subject, const kiln_ranges *ranges);
/* The flags that give these ranges. */
const char *kiln_ranges_flags(const kiln_subject *subject, const kiln_ranges *ranges);

/* Whether the caller has any say in the input's numbers. */
static inline bool kiln_range_is_free(const kiln_input_range *range, const kiln_port *port) {
  bool dynamic = range->holds_values || port->rank < 0;
  for (int i = 0; i < port->rank; i++) dynamic |= port->dims[i] < 0;
  return dynamic;
}

static inline const char *kiln_range_place(const kiln_subject *subject, const kiln_ranges *ranges, int input,
                                           int index) {
  return kiln_explain_place(subject->arena, &subject->model->graph.inputs.at[input],
                            ranges->inputs[input].holds_values ? KILN_SYMBOL_ELEMENT : KILN_SYMBOL_AXIS, index);
}
