#include "profiles/explain.h"

#include <string.h>

#include "profiles/profile.h"

enum { MOST_PLACES_LISTED = 6 };

const char *kiln_explain_place(kiln_arena *arena, const kiln_port *input, kiln_symbol_kind kind, int index) {
  if (kind == KILN_SYMBOL_ELEMENT) return kiln_sprintf(arena, "element %d of '%s'", index, input->name);
  const char *name = index < input->rank ? input->dim_names[index] : "";
  if (!name[0]) return kiln_sprintf(arena, "axis %d of '%s'", index, input->name);
  return kiln_sprintf(arena, "axis %d of '%s' (%s)", index, input->name, name);
}

const char *kiln_numbers_string(kiln_arena *arena, int count, const int64_t *numbers) {
  kiln_text text = {.arena = arena};
  for (int i = 0; i < count; i++) kiln_print(&text, "%s%" PRId64, i ? "x" : "", numbers[i]);
  return count ? kiln_text_string(&text) : "scalar";
}

static const char *symbol_place(const kiln_solver *solver, const kiln_model *model, int number) {
  const kiln_symbol *symbol = kiln_symbol_at(solver->graph->sizes, number);
  return kiln_explain_place(solver->arena, &model->graph.inputs.at[symbol->input], symbol->kind, symbol->index);
}

static bool is_late(const kiln_solver *solver, int number) {
  return kiln_symbol_at(solver->graph->sizes, number)->kind == KILN_SYMBOL_LATE;
}

/* Such as "100 for axis 2 of 'x' and 7 for axis 0 of 'y'". */
static const char *culprits(const kiln_solver *solver, const kiln_model *model, const kiln_requirement *broken,
                            const int64_t *symbols) {
  if (kiln_size_last_late(broken->holds) >= 0) return "the sizes that this run's data led to";
  const bool *involved = kiln_requirement_symbols(solver, broken);
  kiln_text text = {.arena = solver->arena};
  for (int i = 0, listed = 0; i < solver->symbol_count && listed < MOST_PLACES_LISTED; i++)
    if (involved[i])
      kiln_print(&text, "%s%" PRId64 " for %s", listed++ ? " and " : "", symbols[i], symbol_place(solver, model, i));
  return text.length ? kiln_text_string(&text) : "these inputs";
}

const char *kiln_explain_requirement(kiln_solver *solver, const kiln_model *model, const kiln_requirement *broken,
                                     const int64_t *symbols) {
  kiln_arena *arena = solver->arena;
  const char *who =
      broken->node ? kiln_sprintf(arena, "node '%s' (%s)", broken->node->label, broken->node->op_type) : "the model";
  int pair[2];
  if (kiln_solver_find_pair(solver, broken, pair))
    return kiln_sprintf(arena, "%s and %s must be equal for %s, but they are %" PRId64 " and %" PRId64,
                        symbol_place(solver, model, pair[0]), symbol_place(solver, model, pair[1]), who,
                        symbols[pair[0]], symbols[pair[1]]);
  kiln_size_evaluate(solver->graph->sizes, symbols, solver->sizes);
  const char *rule =
      kiln_sprintf(arena, "%s cannot take %s: %s", who, culprits(solver, model, broken, symbols), broken->what);
  int64_t left = kiln_size_value(broken->left, solver->sizes), right = kiln_size_value(broken->right, solver->sizes);
  if (broken->single) return kiln_sprintf(arena, "%s, but it is %" PRId64, rule, left);
  return kiln_sprintf(arena, "%s, but they are %" PRId64 " and %" PRId64, rule, left, right);
}

const bool *kiln_requirement_inputs(const kiln_solver *solver, const kiln_model *model,
                                    const kiln_requirement *requirement) {
  const bool *involved = kiln_requirement_symbols(solver, requirement);
  bool *inputs = KILN_NEW(solver->arena, bool, model->graph.inputs.count);
  for (int i = 0; i < solver->symbol_count; i++)
    if (involved[i] && !is_late(solver, i)) inputs[kiln_symbol_at(solver->graph->sizes, i)->input] = true;
  return inputs;
}

/* ---- Checks at run time */

void kiln_symbols_from_inputs(const kiln_size_pool *pool, const kiln_tensor *inputs, int64_t *out_symbols) {
  for (int i = 0; i < kiln_symbol_count(pool); i++) {
    const kiln_symbol *symbol = kiln_symbol_at(pool, i);
    /* Tactics take a late size's stand-in as likely, so it must not be the INT64_MIN that bounds one read from data. */
    if (symbol->kind == KILN_SYMBOL_LATE) out_symbols[i] = KILN_MIN(KILN_MAX(symbol->least, 0), symbol->most);
    else if (symbol->kind == KILN_SYMBOL_AXIS) out_symbols[i] = inputs[symbol->input].shape[symbol->index];
    else out_symbols[i] = kiln_input_element(&inputs[symbol->input], symbol->index);
  }
}

/* Such as "'x' of 2x3", or "'size' holding 2x-1" for a shape input. */
static const char *input_string(const kiln_solver *solver, const kiln_model *model, int input, const int64_t *symbols) {
  const kiln_port *port = &model->graph.inputs.at[input];
  int64_t dims[KILN_MAX_RANK];
  memcpy(dims, port->dims, sizeof dims);
  KILN_LIST(int64_t) values = {0};
  for (int i = 0; i < solver->symbol_count; i++) {
    const kiln_symbol *symbol = kiln_symbol_at(solver->graph->sizes, i);
    if (symbol->kind == KILN_SYMBOL_AXIS && symbol->input == input) dims[symbol->index] = symbols[i];
    if (symbol->kind == KILN_SYMBOL_ELEMENT && symbol->input == input) KILN_PUSH(solver->arena, values, symbols[i]);
  }
  kiln_arena *arena = solver->arena;
  if (values.count)
    return kiln_sprintf(arena, "'%s' holding %s", port->name, kiln_numbers_string(arena, values.count, values.at));
  return kiln_sprintf(arena, "'%s' of %s", port->name, kiln_dims_string(arena, KILN_MAX(port->rank, 0), dims));
}

static const char *inputs_string(const kiln_solver *solver, const kiln_model *model, const bool *listed,
                                 const int64_t *symbols) {
  kiln_text text = {.arena = solver->arena};
  for (int i = 0; i < model->graph.inputs.count; i++)
    if (listed[i]) kiln_print(&text, "%s%s", text.length ? " and " : "", input_string(solver, model, i, symbols));
  return kiln_text_string(&text);
}

static const char *remedy(kiln_solver *solver, const kiln_model *model, const kiln_requirement *broken,
                          const int64_t *symbols) {
  if (kiln_size_last_late(broken->holds) >= 0) return "check the values of the inputs";
  int64_t *repaired = kiln_duplicate(solver->arena, symbols, (size_t)solver->symbol_count * sizeof *symbols);
  if (!kiln_solver_repair(solver, repaired, KILN_BOUND_OPT)) return "give shapes that the model was exported for";
  bool *changed = KILN_NEW(solver->arena, bool, model->graph.inputs.count);
  for (int i = 0; i < solver->symbol_count; i++)
    if (repaired[i] != symbols[i]) changed[kiln_symbol_at(solver->graph->sizes, i)->input] = true;
  return kiln_sprintf(solver->arena, "%s would fit", inputs_string(solver, model, changed, repaired));
}

void kiln_requirements_check(kiln_arena *scratch, const kiln_model *model, const kiln_graph *graph,
                             const int64_t *symbols, const int64_t *sizes, int late_limit) {
  const kiln_requirement *broken = kiln_broken_requirement(graph, sizes, late_limit);
  if (!broken) return;
  kiln_solver solver = kiln_solver_create(scratch, graph);
  const char *cause = kiln_explain_requirement(&solver, model, broken, symbols);
  const char *given = inputs_string(&solver, model, kiln_requirement_inputs(&solver, model, broken), symbols);
  kiln_raise(KILN_INVALID_ARGUMENT, "%s%s%s; %s", cause, given[0] ? ", given " : "", given,
             remedy(&solver, model, broken, symbols));
}
