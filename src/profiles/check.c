/* Checks the corners of a profile against the graph's requirements, and proposes flags that would pass. */
#include "profiles/ranges.h"

static const char *corner_string(const kiln_subject *subject, const kiln_input_range *range, kiln_bound bound) {
  return kiln_numbers_string(subject->arena, range->count, range->numbers[bound]);
}

static void print_flag(kiln_text *text, const kiln_subject *subject, const kiln_ranges *ranges, const char *flag,
                       kiln_bound bound) {
  kiln_print(text, "%s%s", text->length ? " " : "", flag);
  for (int input = 0, listed = 0; input < subject->model->graph.inputs.count; input++) {
    const kiln_port *port = &subject->model->graph.inputs.at[input];
    const kiln_input_range *range = &ranges->inputs[input];
    if (range->count >= 0 && kiln_range_is_free(range, port))
      kiln_print(text, "%c%s:%s", listed++ ? ',' : '=', port->name, corner_string(subject, range, bound));
  }
}

static bool is_one_point(const kiln_subject *subject, const kiln_ranges *ranges) {
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    const kiln_input_range *range = &ranges->inputs[input];
    for (int i = 0; i < range->count; i++)
      if (range->numbers[KILN_BOUND_MIN][i] != range->numbers[KILN_BOUND_MAX][i]) return false;
  }
  return true;
}

const char *kiln_ranges_flags(const kiln_subject *subject, const kiln_ranges *ranges) {
  kiln_text text = {.arena = subject->arena};
  if (is_one_point(subject, ranges)) {
    print_flag(&text, subject, ranges, ranges->is_example ? "--example" : "--shapes", KILN_BOUND_OPT);
  } else {
    print_flag(&text, subject, ranges, "--minShapes", KILN_BOUND_MIN);
    print_flag(&text, subject, ranges, "--optShapes", KILN_BOUND_OPT);
    print_flag(&text, subject, ranges, "--maxShapes", KILN_BOUND_MAX);
  }
  return kiln_text_string(&text);
}

/* Such as "'ids' of 1x3 / 4x3 / 8x3". */
static const char *given_string(const kiln_subject *subject, const kiln_ranges *ranges, const bool *listed) {
  kiln_text text = {.arena = subject->arena};
  bool one_point = is_one_point(subject, ranges);
  for (int input = 0; input < subject->model->graph.inputs.count; input++) {
    const kiln_input_range *range = &ranges->inputs[input];
    if (!listed[input]) continue;
    kiln_print(&text, "%s'%s' %s %s", text.length ? " and " : ", given ", subject->model->graph.inputs.at[input].name,
               range->holds_values ? "holding" : "of", corner_string(subject, range, KILN_BOUND_MIN));
    if (!one_point)
      kiln_print(&text, " / %s / %s", corner_string(subject, range, KILN_BOUND_OPT),
                 corner_string(subject, range, KILN_BOUND_MAX));
  }
  return kiln_text_string(&text);
}

static bool is_at_most(const kiln_solver *solver, const int64_t *low, const int64_t *high) {
  for (int i = 0; i < solver->symbol_count; i++)
    if (low[i] > high[i]) return false;
  return true;
}

/* Repairs one end of the range. If that fails, or ends on the wrong side of opt, the range ends at opt. */
static const int64_t *repaired_end(const kiln_subject *subject, const kiln_ranges *ranges, kiln_bound bound,
                                   const int64_t *opt) {
  bool is_min = bound == KILN_BOUND_MIN;
  int64_t *end = kiln_ranges_symbols(subject, ranges, bound, NULL);
  for (int i = 0; i < subject->solver->symbol_count; i++)
    end[i] = is_min ? KILN_MIN(end[i], opt[i]) : KILN_MAX(end[i], opt[i]);
  if (!kiln_solver_repair(subject->solver, end, bound)) return opt;
  return is_at_most(subject->solver, is_min ? end : opt, is_min ? opt : end) ? end : opt;
}

static const char *remedy(const kiln_subject *subject, const kiln_ranges *ranges) {
  int64_t *opt = kiln_ranges_symbols(subject, ranges, KILN_BOUND_OPT, NULL);
  if (!kiln_solver_repair(subject->solver, opt, KILN_BOUND_OPT)) return "give shapes that the model was exported for";
  kiln_ranges repaired = kiln_ranges_copy(subject, ranges);
  bool one_point = is_one_point(subject, ranges);
  for (kiln_bound bound = KILN_BOUND_MIN; bound <= KILN_BOUND_MAX; bound++)
    kiln_ranges_set_symbols(subject, &repaired, bound,
                            one_point || bound == KILN_BOUND_OPT ? opt : repaired_end(subject, ranges, bound, opt));
  return kiln_sprintf(subject->arena, "this would work: %s", kiln_ranges_flags(subject, &repaired));
}

/* Leaves the solver's table at these symbols. */
static bool graph_applies(kiln_solver *solver, const int64_t *symbols) {
  kiln_size_evaluate(solver->graph->sizes, symbols, solver->sizes);
  return kiln_assumptions_hold(solver->graph, symbols, solver->sizes);
}

bool kiln_ranges_corner_is_valid(const kiln_subject *subject, const kiln_ranges *ranges, kiln_bound bound) {
  kiln_solver *solver = subject->solver;
  return solver && graph_applies(solver, kiln_ranges_symbols(subject, ranges, bound, NULL)) &&
         !kiln_broken_requirement(solver->graph, solver->sizes, 0);
}

static void check_extent(const kiln_subject *subject, const kiln_ranges *ranges, int input) {
  const kiln_input_range *range = &ranges->inputs[input];
  double count = 1;
  for (int i = 0; i < range->count && !range->holds_values; i++)
    count *= (double)KILN_MAX(range->numbers[KILN_BOUND_MAX][i], 1);
  if (count > 0x1p56)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "%s lets input '%s' be %s, which is too large for any machine; give smaller sizes", ranges->label,
               subject->model->graph.inputs.at[input].name, corner_string(subject, range, KILN_BOUND_MAX));
}

static void check_corner(const kiln_subject *subject, const kiln_ranges *ranges, kiln_bound bound) {
  kiln_solver *solver = subject->solver;
  const int64_t *symbols = kiln_ranges_symbols(subject, ranges, bound, NULL);
  kiln_size_evaluate(solver->graph->sizes, symbols, solver->sizes);
  const kiln_requirement *broken = kiln_broken_requirement(solver->graph, solver->sizes, 0);
  if (!broken) return;
  const char *corner = is_one_point(subject, ranges) ? "" : kiln_bound_names[bound];
  const char *cause = kiln_explain_requirement(solver, subject->model, broken, symbols);
  kiln_raise(KILN_INVALID_ARGUMENT, "%s is invalid%s%s: %s%s; %s", ranges->label, corner[0] ? " at " : "", corner,
             cause, given_string(subject, ranges, kiln_requirement_inputs(solver, subject->model, broken)),
             remedy(subject, ranges));
}

void kiln_ranges_check(const kiln_subject *subject, const kiln_ranges *ranges) {
  for (int input = 0; input < subject->model->graph.inputs.count; input++) check_extent(subject, ranges, input);
  if (!subject->solver) return;
  /* A remedy has to hold at every corner, so one that the graph cannot judge leaves them all to the exact graph. */
  for (kiln_bound bound = KILN_BOUND_MIN; bound <= KILN_BOUND_MAX; bound++)
    if (!graph_applies(subject->solver, kiln_ranges_symbols(subject, ranges, bound, NULL))) return;
  check_corner(subject, ranges, KILN_BOUND_OPT);
  if (ranges->is_example) return;
  check_corner(subject, ranges, KILN_BOUND_MIN);
  check_corner(subject, ranges, KILN_BOUND_MAX);
}
