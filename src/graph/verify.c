/* Checks what every pass must leave true of a graph. */
#include "graph/graph.h"

void kiln_graph_verify(const kiln_graph *graph) {
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  int *uses = KILN_NEW(scratch, int, graph->id_limit);
  bool *defined = KILN_NEW(scratch, bool, graph->id_limit);
  for (const kiln_value *value = graph->first; value; value = value->next) {
    KILN_ASSERT(!value->removed);
    for (int i = 0; i < value->input_count; i++) {
      const kiln_value *input = value->inputs[i];
      KILN_ASSERT(input->graph == graph && defined[input->id]);
      KILN_ASSERT(value->primitive != KILN_MAP || kiln_shape_same(&input->shape, &value->shape));
      uses[input->id]++;
    }
    defined[value->id] = true;
  }
  KILN_EACH(output, graph->outputs) {
    KILN_ASSERT(defined[(*output)->id]);
    uses[(*output)->id]++;
  }
  for (const kiln_value *value = graph->first; value; value = value->next) KILN_ASSERT(uses[value->id] == value->uses);
  kiln_arena_destroy(scratch);
}
