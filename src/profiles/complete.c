/* Fills in the numbers that the caller left out. In order of trust they come from an equality that a node needs, from
 * an axis of the same name, and from another corner of the same axis. */
#include <string.h>

#include "profiles/ranges.h"

/* The range that holds a symbol's number, or NULL. */
static kiln_input_range *range_of(const kiln_subject *subject, const kiln_ranges *ranges, int number, int *out_index) {
  const kiln_symbol *symbol = kiln_symbol_at(subject->solver->graph->sizes, number);
  if (symbol->kind == KILN_SYMBOL_LATE) return NULL;
  kiln_input_range *range = &ranges->inputs[symbol->input];
  *out_index = symbol->index;
  return range->holds_values == (symbol->kind == KILN_SYMBOL_ELEMENT) && symbol->index < range->count ? range : NULL;
}

int64_t *kiln_ranges_symbols(const kiln_subject *subject, const kiln_ranges *ranges, kiln_bound bound,
                             bool *out_known) {
  int64_t *symbols = KILN_NEW(subject->arena, int64_t, subject->solver->symbol_count);
  for (int i = 0, index; i < subject->solver->symbol_count; i++) {
    const kiln_input_range *range = range_of(subject, ranges, i, &index);
    bool known = range && range->numbers[bound][index] != KILN_UNKNOWN;
    symbols[i] = known ? range->numbers[bound][index] : kiln_symbol_at(subject->solver->graph->sizes, i)->least;
    if (out_known) out_known[i] = known;
  }
  return symbols;
}

void kiln_ranges_set_symbols(const kiln_subject *subject, kiln_ranges *ranges, kiln_bound bound,
                             const int64_t *symbols) {
  for (int i = 0, index; i < subject->solver->symbol_count; i++) {
    kiln_input_range *range = range_of(subject, ranges, i, &index);
    if (range) range->numbers[bound][index] = symbols[i];
  }
}

/* ---- From equalities */

static bool keeps_order(const kiln_input_range *range, int index, int bound, int64_t value) {
  for (int other = 0; other < 3; other++) {
    int64_t number = range->numbers[other][index];
    if (number != KILN_UNKNOWN && (other < bound ? number > value : number < value)) return false;
  }
  return true;
}

static bool follow_list(const kiln_subject *subject, kiln_ranges *ranges, kiln_bound bound,
                        const kiln_requirement *list, int count) {
  bool *known = KILN_NEW(subject->arena, bool, subject->solver->symbol_count), progress = false;
  int64_t *symbols = kiln_ranges_symbols(subject, ranges, bound, known), value;
  for (int i = 0, symbol, index; i < count; i++) {
    if (!kiln_solver_derive(subject->solver, &list[i], symbols, known, &symbol, &value)) continue;
    kiln_input_range *range = range_of(subject, ranges, symbol, &index);
    if (!range || !keeps_order(range, index, bound, value) || (value < 0 && !range->holds_values)) continue;
    range->numbers[bound][index] = symbols[symbol] = value;
    progress = known[symbol] = true;
  }
  return progress;
}

static bool follow_equalities(const kiln_subject *subject, kiln_ranges *ranges) {
  if (!subject->solver) return false;
  const kiln_graph *graph = subject->solver->graph;
  bool progress = false;
  for (kiln_bound bound = KILN_BOUND_MIN; bound <= KILN_BOUND_MAX; bound++) {
    if (ranges->is_example && bound != KILN_BOUND_OPT) continue;
    progress |= follow_list(subject, ranges, bound, graph->requirements.at, graph->requirements.count) ||
                follow_list(subject, ranges, bound, graph->assumptions.at, graph->assumptions.count);
  }
  return progress;
}

/* ---- From other corners, and from names */

static int known_corners(const kiln_input_range *range, int index) {
  int count = 0;
  for (int bound = 0; bound < 3; bound++) count += range->numbers[bound][index] != KILN_UNKNOWN;
  return count;
}

/* As trtexec does: opt from max or else min, and the other two from opt. */
static bool follow_corners(const kiln_subject *subject, kiln_ranges *ranges) {
  bool progress = false;
  for (kiln_input_range *range = ranges->inputs; range < ranges->inputs + subject->model->graph.inputs.count; range++)
    for (int i = 0; i < range->count; i++) {
      if (known_corners(range, i) % 3 == 0) continue;
      int64_t *min = &range->numbers[KILN_BOUND_MIN][i], *max = &range->numbers[KILN_BOUND_MAX][i];
      int64_t *opt = &range->numbers[KILN_BOUND_OPT][i];
      if (*opt == KILN_UNKNOWN) *opt = *max == KILN_UNKNOWN ? *min : *max;
      if (*min == KILN_UNKNOWN) *min = *opt;
      if (*max == KILN_UNKNOWN) *max = *opt;
      progress = true;
    }
  return progress;
}

static const char *axis_name(const kiln_subject *subject, const kiln_ranges *ranges, int input, int index) {
  const kiln_port *port = &subject->model->graph.inputs.at[input];
  return ranges->inputs[input].holds_values || index >= port->rank ? "" : port->dim_names[index];
}

/* Whether the source's range is whole, and agrees with what is known of the other. */
static bool can_lend(const kiln_input_range *source, int source_index, const kiln_input_range *range, int index) {
  for (int bound = 0; bound < 3; bound++) {
    int64_t offered = source->numbers[bound][source_index], own = range->numbers[bound][index];
    if (offered == KILN_UNKNOWN || (own != KILN_UNKNOWN && own != offered)) return false;
  }
  return true;
}

static bool copy_namesake(const kiln_subject *subject, kiln_ranges *ranges, int input, int index) {
  kiln_input_range *range = &ranges->inputs[input];
  const char *name = axis_name(subject, ranges, input, index);
  for (int other = 0; name[0] && other < subject->model->graph.inputs.count; other++) {
    const kiln_input_range *source = &ranges->inputs[other];
    for (int i = 0; i < source->count; i++) {
      if (!can_lend(source, i, range, index) || strcmp(axis_name(subject, ranges, other, i), name) != 0) continue;
      for (int bound = 0; bound < 3; bound++) range->numbers[bound][index] = source->numbers[bound][i];
      return true;
    }
  }
  return false;
}

/* Takes one step only, since equalities may settle the rest. */
static bool follow_names(const kiln_subject *subject, kiln_ranges *ranges) {
  for (int input = 0; input < subject->model->graph.inputs.count; input++)
    for (int i = 0; i < ranges->inputs[input].count; i++)
      if (known_corners(&ranges->inputs[input], i) < 3 && copy_namesake(subject, ranges, input, i)) return true;
  return false;
}

/* ---- Defaults */

static int64_t default_number(const kiln_input_range *range, int index) {
  if (range->holds_values || index == 0) return 1;
  return range->count >= 4 ? 256 : 128;
}

bool kiln_ranges_default(const kiln_subject *subject, kiln_ranges *ranges) {
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    kiln_input_range *range = &ranges->inputs[input];
    if (range->holds_values && subject->roles[input].pins_value) range->count = -1; /* No guess is any good. */
    for (int i = 0; i < range->count; i++)
      if (!known_corners(range, i))
        for (int bound = 0; bound < 3; bound++) range->numbers[bound][i] = default_number(range, i);
  }
  if (!subject->solver) return false;
  int64_t *symbols = kiln_ranges_symbols(subject, ranges, KILN_BOUND_OPT, NULL);
  if (!kiln_solver_repair(subject->solver, symbols, KILN_BOUND_OPT)) return false;
  for (kiln_bound bound = KILN_BOUND_MIN; bound <= KILN_BOUND_MAX; bound++)
    kiln_ranges_set_symbols(subject, ranges, bound, symbols);
  return kiln_ranges_corner_is_valid(subject, ranges, KILN_BOUND_OPT);
}

/* ---- What is still missing */

static _Noreturn void refuse_missing(const kiln_subject *subject, const kiln_ranges *ranges, int input, int index) {
  kiln_arena *arena = subject->arena;
  const char *name = subject->model->graph.inputs.at[input].name, *axis = axis_name(subject, ranges, input, index);
  const char *what = ranges->inputs[input].holds_values ? "values" : "shape";
  const char *remedy = kiln_sprintf(arena, "give the %s of '%s' too", what, name);
  if (axis[0] && !ranges->is_example) remedy = kiln_sprintf(arena, "add --dim %s=MIN:OPT:MAX, or %s", axis, remedy);
  kiln_raise(KILN_INVALID_ARGUMENT, "%s says nothing of %s, which does not follow from the rest; %s", ranges->label,
             kiln_range_place(subject, ranges, input, index), remedy);
}

static bool has_unknowns(const kiln_subject *subject, const kiln_ranges *ranges) {
  for (int input = 0; input < subject->model->graph.inputs.count; input++)
    for (int i = 0; i < ranges->inputs[input].count; i++)
      if (known_corners(&ranges->inputs[input], i) < 3) return true;
  return false;
}

void kiln_ranges_complete(const kiln_subject *subject, kiln_ranges *ranges) {
  if (ranges->is_example) follow_corners(subject, ranges);
  while (has_unknowns(subject, ranges))
    if (!follow_equalities(subject, ranges) && !follow_names(subject, ranges) && !follow_corners(subject, ranges))
      break;

  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    kiln_input_range *range = &ranges->inputs[input];
    if (range->count < 0 && !range->holds_values)
      kiln_raise(KILN_INVALID_ARGUMENT, "%s says nothing of '%s', whose rank the model leaves open; give its shape too",
                 ranges->label, subject->model->graph.inputs.at[input].name);
    for (int i = 0; i < range->count; i++) {
      if (known_corners(range, i)) continue;
      if (!range->holds_values || !subject->roles[input].pins_value) refuse_missing(subject, ranges, input, i);
      range->count = -1; /* Each value gets a plan of its own, so it needs no range. */
    }
  }
}
