#include "model/survey.h"

#include "ops/lower.h"

kiln_names kiln_tensor_names(kiln_arena *arena, const kiln_model *model) {
  kiln_names names = {0};
  KILN_EACH(input, model->graph.inputs) KILN_PUSH(arena, names, input->name);
  KILN_EACH(node, model->graph.nodes)
    KILN_EACH(output, node->outputs)
      if (**output) KILN_PUSH(arena, names, *output);
  return names;
}

kiln_survey kiln_survey_model(kiln_arena *arena, const kiln_model *model, const char *purpose) {
  kiln_model_check_operators(arena, model);
  kiln_names names = kiln_tensor_names(arena, model);
  KILN_EACH(weight, model->graph.weights) KILN_PUSH(arena, names, weight->name);
  kiln_lowering lowering = {KILN_NEW(arena, kiln_input_role, model->graph.inputs.count)};
  const kiln_graph *graph = kiln_lower_model(arena, kiln_model_observe(arena, model, names), &lowering);
  KILN_EACH(input, model->graph.inputs)
    if (!graph && lowering.roles[input - model->graph.inputs.at].pins_shape)
      kiln_raise(KILN_UNSUPPORTED,
                 "cannot %s a model whose ranks or axes depend on input '%s'; declare its shape, or make it a constant",
                 purpose, input->name);
  KILN_ASSERT(graph);

  kiln_survey survey = {{.arena = arena}, {.arena = arena}, graph};
  for (int i = 0; i < names.count; i++)
    *kiln_table_slot(&survey.values, names.at[i], strlen(names.at[i])) =
        graph->outputs.at[model->graph.outputs.count + i];
  KILN_EACH(node, model->graph.nodes)
    KILN_EACH(output, node->outputs)
      if (**output) *kiln_table_slot(&survey.producers, *output, strlen(*output)) = node;
  return survey;
}
