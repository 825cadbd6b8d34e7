#include "ops/delegate.h"

kiln_value *kiln_delegate(const kiln_site *site, const char *name, int count, kiln_value *const *inputs) {
  const kiln_operator *entry = kiln_operator_find("", name);
  KILN_ASSERT(entry && count >= entry->min_inputs);
  kiln_value *outputs[8] = {0};
  kiln_site inner = *site;
  inner.opset = KILN_NEWEST_OPSET;
  inner.variant = entry->variant;
  inner.input_count = count;
  inner.inputs = KILN_NEW(site->graph->arena, kiln_value *, KILN_MAX(count, entry->max_inputs));
  for (int i = 0; i < count; i++) inner.inputs[i] = inputs[i];
  inner.output_count = 1;
  inner.outputs = outputs;
  entry->lower(&inner);
  return outputs[0];
}
