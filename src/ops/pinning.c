/* Spells a 16-bit pin, and strong typing, as casts at a node's boundary. A rewrite sees them like any other value, so
 * it cannot lose them. */
#include <string.h>

#include "graph/emit.h"
#include "ops/scope.h"

static bool is_ordinary_float(const kiln_value *x) {
  return x && x->primitive < KILN_SEQUENCE && (x->dtype == KILN_FLOAT32 || kiln_is_half(x->dtype));
}

static kiln_value *round_to(kiln_value *x, kiln_dtype half) {
  const kiln_value *root = kiln_view_root(x);
  if (kiln_is_map(root, KILN_OP_CAST) && root->dtype == KILN_FLOAT32) root = kiln_view_root(root->inputs[0]);
  if (kiln_is_exactly(root, half)) return x;
  return kiln_cast(kiln_cast(kiln_widen(x), half), x->dtype);
}

/* Arithmetic on constants and shapes is exact under any pin, and the nodes of a subgraph have pins of their own. */
static bool computes_on_data(const kiln_site *site) {
  KILN_EACH(attribute, site->node->attributes)
    if (attribute->graph) return false;
  for (int i = 0; i < site->input_count; i++)
    if (site->inputs[i] && site->inputs[i]->tier == KILN_PER_RUN) return true;
  return false;
}

void kiln_pin_inputs(kiln_site *site, const kiln_pin *pin) {
  if (!pin || !kiln_is_half(pin->precision) || !computes_on_data(site)) return;
  const char *type = site->node->op_type;
  bool rest_are_sizes = !strcmp(type, "Resize") || !strcmp(type, "Upsample");
  for (int i = 0; i < (rest_are_sizes ? 1 : site->input_count); i++)
    if (is_ordinary_float(site->inputs[i])) site->inputs[i] = round_to(site->inputs[i], pin->precision);
}

void kiln_pin_outputs(kiln_site *site, const kiln_pin *pin) {
  bool strongly_typed = site->graph->pins && site->graph->pins->strongly_typed;
  for (int i = 0; i < site->output_count && (pin || strongly_typed); i++) {
    kiln_value *y = site->outputs[i];
    if (!is_ordinary_float(y) || kiln_view_root(y)->tier == KILN_AT_BUILD) continue;
    kiln_dtype dtype = strongly_typed ? y->dtype : kiln_pinned_output(pin, i);
    if (kiln_is_half(dtype) && (strongly_typed || computes_on_data(site))) site->outputs[i] = round_to(y, dtype);
    /* The node may have made no value of its own. */
    if (pin && dtype == KILN_FLOAT32) kiln_add_origin(kiln_view_root(y), site->graph->origin);
  }
}
