/* Aids for developing passes: the verifier and the printer. */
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

static void print_parameters(kiln_text *text, const kiln_value *value) {
  kiln_scalar scalar;
  if (value->primitive == KILN_LITERAL && kiln_is_uniform(value, &scalar))
    kiln_print(text, " %g", kiln_scalar_cast(scalar, value->dtype, KILN_FLOAT64).f);
  if (value->primitive == KILN_CONCAT) kiln_print(text, " axis %d", value->as.axis);
  if (value->primitive == KILN_REDUCE)
    kiln_print(text, " how %d axes %#x", value->as.reduce.how, value->as.reduce.axes);
  if (value->primitive != KILN_VIEW) return;
  for (int i = 0; i < kiln_rank(value); i++) {
    const kiln_view *view = value->as.view;
    if (view->source[i] < 0) kiln_print(text, " -");
    else kiln_print(text, " %d:%s", view->source[i], kiln_size_string(text->arena, view->step[i]));
  }
}

void kiln_graph_print(kiln_text *text, const kiln_graph *graph) {
  static const char *const tiers[] = {" (constant)", " (per shape)", ""};
  for (const kiln_value *value = graph->first; value; value = value->next) {
    kiln_print(text, "%%%d = %s", value->id,
               value->primitive == KILN_MAP ? kiln_op_name(value->as.op) : kiln_primitive_name(value->primitive));
    for (int i = 0; i < value->input_count; i++) kiln_print(text, " %%%d", value->inputs[i]->id);
    print_parameters(text, value);
    kiln_print(text, " : %s %s%s", kiln_dtype_name(value->storage), kiln_shape_string(text->arena, &value->shape),
               tiers[value->tier]);
    kiln_print(text, "%s%s\n", value->origins ? "  # " : "", value->origins ? value->origins->node->label : "");
  }
  kiln_print(text, "outputs");
  KILN_EACH(output, graph->outputs) kiln_print(text, " %%%d", (*output)->id);
  kiln_print(text, "\n");
}
