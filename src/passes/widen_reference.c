/* A reference engine follows the model's types. Where a model in 16 bits is pinned to float32, it is widened here, so
 * that only its weights, its Cast nodes and its outputs are rounded. The plain kernels take operands of any type. */
#include <string.h>

#include "passes/passes.h"

static bool is_pinned_wide(const kiln_value *value) {
  bool pinned = false;
  for (const kiln_origin *origin = value->origins; origin; origin = origin->next) {
    if (!strcmp(origin->node->op_type, "Cast") || !strcmp(origin->node->op_type, "CastLike")) return false;
    pinned |= kiln_pin_of(value->graph->pins, origin->node) != NULL;
  }
  return pinned;
}

static bool can_widen(const kiln_value *value) {
  return kiln_is_half(value->dtype) && value->tier != KILN_AT_BUILD && value->primitive >= KILN_CONCAT &&
         value->primitive <= KILN_SCATTER && !kiln_is_map(value, KILN_OP_BITCAST);
}

void kiln_widen_reference(kiln_graph *graph) {
  if (!graph->pins || !graph->pins->by_node.count) return;
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  bool *keeps_type = KILN_NEW(scratch, bool, graph->id_limit);
  for (int i = 0; i < graph->outputs.count - graph->observed; i++)
    keeps_type[kiln_view_root(graph->outputs.at[i])->id] = true;
  for (const kiln_value *value = graph->first; value; value = value->next)
    for (int i = 0; (kiln_is_host_step(value) || kiln_is_map(value, KILN_OP_BITCAST)) && i < value->input_count; i++)
      keeps_type[kiln_view_root(value->inputs[i])->id] = true;

  for (kiln_value *value = graph->first; value; value = value->next) {
    if (kiln_is_view(value)) value->dtype = value->storage = value->inputs[0]->dtype;
    if (!can_widen(value) || !is_pinned_wide(value)) continue;
    value->operand_dtype = KILN_FLOAT32;
    if (!keeps_type[value->id]) value->dtype = value->storage = KILN_FLOAT32;
  }
  kiln_arena_destroy(scratch);
}
