#include "passes/passes.h"

#include "passes/quantized.h"

bool kiln_is_fusable_anchor(const kiln_value *value) {
  if (kiln_is_quantized_product(value)) return true;
  if (value->primitive == KILN_POOL && kiln_is_byte(value->dtype)) return value->as.window->how == KILN_MAXIMUM;
  return value->primitive >= KILN_MATMUL && value->primitive <= KILN_NORM &&
         (value->dtype == KILN_FLOAT32 || kiln_is_half(value->dtype));
}

#define SIMPLIFY_AND_APPLY(...) \
  kiln_rewrite(graph, options, (const kiln_rule *const[]){kiln_simplifying_rules, __VA_ARGS__, NULL})

static void rewrite(kiln_graph *graph, const kiln_pass_options *options) {
  /* Idioms are recognised before any rule can rearrange their parts. */
  SIMPLIFY_AND_APPLY(kiln_centring_rules);
  SIMPLIFY_AND_APPLY(kiln_idiom_rules, kiln_attention_rules);
  bool quantized = kiln_is_quantized(graph);
  if (quantized) {
    SIMPLIFY_AND_APPLY(kiln_step_moving_rules);
    SIMPLIFY_AND_APPLY(kiln_quantized_product_rules);
    SIMPLIFY_AND_APPLY(kiln_scale_folding_rules);
  }
  SIMPLIFY_AND_APPLY(kiln_arranging_rules, kiln_rotation_rules);
  if (!options->gpu) SIMPLIFY_AND_APPLY(kiln_upsampling_rules);
  if (options->gpu) SIMPLIFY_AND_APPLY(kiln_stem_rules, kiln_norm_rotation_rules, kiln_sampling_rules);
  if (options->gpu) SIMPLIFY_AND_APPLY(kiln_head_indexing_rules);
  SIMPLIFY_AND_APPLY(kiln_picking_rules);
  kiln_merge_siblings(graph, options);
  kiln_assign_precision(graph, options);
}

void kiln_optimize(kiln_graph *graph, const kiln_pass_options *options) {
  graph->pin = NULL;
  kiln_graph_prune(graph);
  if (options->reference) kiln_widen_reference(graph);
  else rewrite(graph, options);
  kiln_graph_verify(graph);
  for (kiln_value *value = graph->first; value; value = value->next) {
    if (value->primitive != KILN_IF && value->primitive != KILN_LOOP) continue;
    for (int i = 0; i < 2 && value->as.control->bodies[i]; i++) kiln_optimize(value->as.control->bodies[i], options);
  }
}
