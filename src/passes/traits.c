#include "passes/traits.h"

/* Homogeneous coordinates have up to this many components. */
enum { MOST_COORDINATES = 4 };

bool kiln_is_layer(const kiln_value *value) {
  if (!kiln_is_matrix_work(value) || value->tier != KILN_PER_RUN) return false;
  if (value->primitive == KILN_ATTENTION) return true;
  for (int i = 0; i < 2; i++)
    if (kiln_is_uniform(value->inputs[i], &(kiln_scalar){0})) return false;
  return value->primitive == KILN_CONV || kiln_size_most(kiln_dim(value->inputs[0], -1)) > MOST_COORDINATES;
}

bool kiln_has_learned_input(const kiln_value *value, const kiln_traits *traits) {
  for (int i = 0; i < value->input_count; i++)
    if (traits[value->inputs[i]->id].learned) return true;
  return false;
}

/* Its results are near 1 whatever goes in, so they are no longer counts or positions. */
static bool squashes(const kiln_value *value) {
  if (value->primitive == KILN_MAP) return value->as.op >= KILN_OP_LOG && value->as.op <= KILN_OP_SIGMOID;
  return value->primitive == KILN_NORM || value->primitive == KILN_SOFTMAX || kiln_is_layer(value);
}

static bool is_integral(const kiln_value *value, const kiln_traits *traits) {
  if (value->tier == KILN_AT_BUILD || kiln_dtype_bits(value->dtype) <= 8 || squashes(value)) return false;
  if (!value->input_count || value->primitive == KILN_RESULT) return kiln_is_integer(value->dtype);
  bool any = false, all = true;
  for (int i = 0; i < (value->primitive == KILN_TAKE ? 1 : value->input_count); i++) {
    const kiln_value *input = kiln_view_root(value->inputs[i]);
    if (input->tier == KILN_AT_BUILD || input->dtype == KILN_BOOL) continue;
    any |= traits[input->id].integral;
    all &= traits[input->id].integral;
  }
  /* Data that is masked, or divided by a count, is still data. */
  return any && (all || value->primitive == KILN_CONCAT);
}

static bool magnifies_errors(const kiln_value *value) {
  if (value->primitive == KILN_SORT || value->primitive == KILN_SUPPRESS) return true;
  if (value->primitive == KILN_REDUCE) return value->dtype == KILN_INT64;
  if (value->primitive != KILN_MAP) return false;
  kiln_op op = value->as.op;
  return (op == KILN_OP_CAST && kiln_is_integer(value->dtype)) || op == KILN_OP_BITCAST || op == KILN_OP_FLOOR ||
         op == KILN_OP_CEIL || op == KILN_OP_ROUND || op == KILN_OP_REM || op == KILN_OP_SIN || op == KILN_OP_COS ||
         op == KILN_OP_TAN;
}

static void pass_back(const kiln_value *value, kiln_traits *traits) {
  const kiln_traits *own = &traits[value->id];
  /* A layer on learned input is no more exact than that input, so nothing before it needs to be. */
  bool passes_on =
      own->delicate && kiln_is_float(value->dtype) && !(kiln_is_layer(value) && kiln_has_learned_input(value, traits));
  bool reads_exactly = kiln_is_host_step(value) || value->primitive == KILN_CUSTOM ||
                       kiln_is_map(value, KILN_OP_BITCAST) || (value->primitive == KILN_CONCAT && own->delivered);
  for (int i = 0; i < value->input_count; i++) {
    traits[value->inputs[i]->id].delicate |= passes_on || magnifies_errors(value);
    traits[kiln_view_root(value->inputs[i])->id].delivered |= reads_exactly;
  }
}

kiln_traits *kiln_find_traits(kiln_arena *arena, const kiln_graph *graph) {
  kiln_traits *traits = KILN_NEW(arena, kiln_traits, graph->id_limit);
  for (const kiln_value *value = graph->first; value; value = value->next) {
    traits[value->id].learned = kiln_is_layer(value) || kiln_has_learned_input(value, traits);
    traits[value->id].integral = is_integral(value, traits);
  }
  for (int i = 0; i < graph->outputs.count - graph->observed; i++)
    traits[kiln_view_root(graph->outputs.at[i])->id].delivered = true;
  for (const kiln_value *value = graph->last; value; value = value->previous) pass_back(value, traits);
  return traits;
}
