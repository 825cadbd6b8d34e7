/* Decides which matrix work rounds its factors to 16 bits. Nothing else is rounded, so residual streams, statistics,
 * masks, coordinates and outputs stay in float32. The decision is left in each value's `pin`. */
#include "passes/magnitude.h"
#include "passes/rewrite.h"
#include "passes/storage.h"

static const kiln_pin as_typed = {0, "the model's type"}, as_float16 = {KILN_FLOAT16, "its factors are safe to round"},
                      as_bfloat16 = {KILN_BFLOAT16, "its factors are safe to round"},
                      quantized = {0, "its factors are quantized"},
                      per_shape = {KILN_FLOAT32, "it is computed once for each shape"},
                      no_layer = {KILN_FLOAT32, "it sums or transforms, and is no layer"},
                      integral = {KILN_FLOAT32, "a factor comes from integers or shapes"},
                      delicate = {KILN_FLOAT32, "it feeds indices, coordinates or angles"},
                      misfits[] = {[KILN_TOO_LARGE] = {KILN_FLOAT32, "a factor may be too large for float16"},
                                   [KILN_TOO_SMALL] = {KILN_FLOAT32, "a factor is too small for float16"},
                                   [KILN_TOO_STEEP] = {KILN_FLOAT32, "a factor is a square or an exponential"}};

typedef struct {
  kiln_arena *arena;
  const kiln_graph *graph;
  kiln_dtype asked; /* by the options, or 0 */
  const kiln_traits *traits;
  const kiln_magnitude *magnitudes; /* NULL until needed, since finding them reads the weights */
} analysis;

static const kiln_pin *check_range(analysis *a, const kiln_value *value) {
  if (!a->magnitudes) a->magnitudes = kiln_estimate_magnitudes(a->arena, a->graph);
  for (int i = 0; i < kiln_factor_count(value); i++) {
    kiln_fit fit = kiln_float16_fit(value->inputs[i], a->magnitudes);
    /* A weight that the model holds in float16 has nothing more to lose. */
    if (fit && !kiln_is_exactly(kiln_view_root(value->inputs[i]), KILN_FLOAT16)) return &misfits[fit];
  }
  return &as_float16;
}

static const kiln_pin *decide(analysis *a, const kiln_value *value) {
  kiln_dtype half = a->asked ? a->asked : value->dtype;
  bool strongly_typed = a->graph->pins && a->graph->pins->strongly_typed;
  if (strongly_typed || !kiln_is_half(half) || !kiln_is_fusable_anchor(value)) return &as_typed;
  if (value->tier != KILN_PER_RUN) return &per_shape;
  for (int i = 0; i < kiln_factor_count(value); i++) {
    const kiln_pin *pin = kiln_wide_output_pin(value->inputs[i]);
    if (pin) return kiln_duplicate(a->graph->arena, &(kiln_pin){KILN_FLOAT32, pin->output_reason}, sizeof *pin);
    if (a->traits[value->inputs[i]->id].integral) return &integral;
  }
  /* A layer on learned input may round whatever it feeds: its input is no more exact than that. */
  bool layer = kiln_is_layer(value), deep = kiln_has_learned_input(value, a->traits);
  if (a->traits[value->id].delicate && !(layer && deep)) return &delicate;
  if (!layer && !deep) return &no_layer;
  return half == KILN_FLOAT16 ? check_range(a, value) : &as_bfloat16;
}

static kiln_value *spell_out_wide_attention(kiln_value *value, void *user) {
  (void)user;
  if (value->primitive != KILN_ATTENTION || value->pin->precision != KILN_FLOAT32) return NULL;
  value->graph->pin = value->pin;
  kiln_value *result = kiln_spell_out_attention(value);
  value->graph->pin = NULL;
  return result;
}

void kiln_assign_precision(kiln_graph *graph, const kiln_pass_options *options) {
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  analysis a = {scratch, graph, kiln_half_of(options->precision), kiln_find_traits(scratch, graph)};
  bool wide_attention = false;
  for (kiln_value *value = graph->first; value; value = value->next) {
    /* Constants, shapes, integers and float64 are exact under any rule. */
    if (value->tier != KILN_PER_RUN || !kiln_is_fusable_anchor(value)) value->pin = NULL;
    if (!kiln_is_matrix_work(value) || value->tier == KILN_AT_BUILD) continue;
    if (kiln_is_quantized_product(value)) value->pin = &quantized;
    if (!value->pin) value->pin = decide(&a, value);
    wide_attention |= value->primitive == KILN_ATTENTION && value->pin->precision == KILN_FLOAT32;
  }
  /* A GPU fuses attention only on tensor cores. */
  if (wide_attention && options->gpu) {
    kiln_sweep(graph, spell_out_wide_attention, NULL);
    a.traits = kiln_find_traits(scratch, graph);
  }
  if (!graph->pins || !graph->pins->strongly_typed) kiln_assign_storage(scratch, graph, options, a.traits);
  kiln_arena_destroy(scratch);
}

/* ---- Reasons */

static bool stores_rounded(const kiln_group *group) {
  KILN_EACH(instruction, group->epilogue.code) {
    if (instruction->action != KILN_DO_STORE) continue;
    if (kiln_is_half(instruction->dtype) || kiln_is_half(group->epilogue.code.at[instruction->operands[0]].dtype))
      return true;
  }
  return false;
}

const char *kiln_explain_precision(const kiln_graph *graph, const kiln_pass_options *options, const kiln_group *group) {
  if (group->anchor && group->anchor->pin) return group->anchor->pin->reason;
  KILN_EACH(source, group->sources) {
    const kiln_pin *pin = kiln_pin_of(graph->pins, *source);
    if (pin) return pin->precision ? pin->reason : pin->output_reason;
  }
  kiln_dtype result = group->accesses.at[group->accesses.count - 1].dtype;
  if (options->precision == KILN_PRECISION_FP32 || options->reference) return as_typed.reason;
  if (stores_rounded(group)) return "computed in float32, and rounded for matrix work";
  return result == KILN_FLOAT32 ? "only factors of matrix work are rounded" : as_typed.reason;
}
