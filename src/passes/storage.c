/* A factor is stored narrow if that is safe for all its readers; otherwise the matrix work gets a rounded copy, made by
 * a cast that fuses with the producer. A model that is typed in 16 bits is widened first, and then treated alike. */
#include "passes/storage.h"

#include <string.h>

#include "passes/quantized.h"

typedef struct {
  kiln_arena *scratch;
  const kiln_pass_options *options;
  const kiln_traits *traits;
  bool *wide; /* by id: a pin, or matrix work in float32, needs it unrounded */
} planner;

static bool can_fuse_a_store(const kiln_value *value) {
  if (value->tier == KILN_AT_BUILD) return false;
  return value->primitive == KILN_MAP || value->primitive == KILN_TAKE || value->primitive == KILN_CONCAT ||
         kiln_is_fusable_anchor(value);
}

/* ---- Models in 16 bits */

/* Lowerings also cast, to return from the float32 that they work in. */
static bool is_demanded_cast(const planner *p, const kiln_value *cast) {
  if (p->traits[cast->id].delicate || (cast->graph->pins && cast->graph->pins->rounds)) return true;
  for (const kiln_origin *origin = cast->origins; origin; origin = origin->next)
    if (!strcmp(origin->node->op_type, "Cast") || !strcmp(origin->node->op_type, "CastLike")) return true;
  return false;
}

static bool gains_from_widening(const planner *p, const kiln_value *value) {
  if (!kiln_is_half(value->dtype) || !can_fuse_a_store(value) || p->traits[value->id].delivered) return false;
  if (kiln_is_map(value, KILN_OP_CAST)) return !is_demanded_cast(p, value);
  if (value->primitive != KILN_TAKE && value->primitive != KILN_CONCAT) return !kiln_is_map(value, KILN_OP_BITCAST);
  for (int i = 0; i < value->input_count; i++)
    if (value->inputs[i]->dtype == KILN_FLOAT32) return true;
  return false;
}

/* Expressions hold 16-bit floats as float32, so operands may be of either type from here on. */
static void widen(const planner *p, kiln_graph *graph) {
  for (kiln_value *value = graph->first; value; value = value->next) {
    if (kiln_is_view(value)) value->dtype = value->storage = value->inputs[0]->dtype;
    else if (gains_from_widening(p, value)) value->dtype = value->storage = KILN_FLOAT32;
  }
  /* Only an output that is watched can have been widened. Its `operand_dtype` is still its old type. */
  for (int i = graph->outputs.count - graph->observed; i < graph->outputs.count; i++)
    graph->outputs.at[i] = kiln_cast(graph->outputs.at[i], graph->outputs.at[i]->operand_dtype);
}

/* ---- Factors */

static kiln_dtype factor_dtype(const kiln_value *value) { return value->pin ? value->pin->precision : 0; }

static void find_wide(const planner *p, const kiln_graph *graph) {
  for (const kiln_value *value = graph->last; value; value = value->previous) {
    bool *own = &p->wide[kiln_view_root(value)->id];
    bool reads_wide = factor_dtype(value) == KILN_FLOAT32 || (value->primitive == KILN_CONCAT && *own);
    for (const kiln_origin *origin = value->origins; origin; origin = origin->next) {
      const kiln_pin *pin = kiln_pin_of(graph->pins, origin->node);
      *own |= pin && kiln_pinned_output(pin, 0) == KILN_FLOAT32;
      reads_wide |= pin && pin->precision == KILN_FLOAT32 && !kiln_is_matrix_work(value);
    }
    for (int i = 0; i < value->input_count; i++) p->wide[kiln_view_root(value->inputs[i])->id] |= reads_wide;
  }
}

static bool may_store_narrow(const planner *p, const kiln_value *value) {
  const kiln_traits *own = &p->traits[value->id];
  if (!can_fuse_a_store(value) || value->storage != KILN_FLOAT32) return false;
  return !own->delicate && !own->delivered && !p->wide[value->id] && (own->learned || value->uses <= 1);
}

static void store_narrow(const planner *p, kiln_value *value, kiln_dtype half) {
  kiln_values waiting = {0};
  for (; value; value = waiting.count ? waiting.at[--waiting.count] : NULL) {
    if (!may_store_narrow(p, value)) continue;
    value->storage = half;
    /* These only move numbers, so their inputs may as well be rounded. */
    if (value->primitive == KILN_CONCAT || (value->primitive == KILN_POOL && value->as.window->how == KILN_MAXIMUM))
      for (int i = 0; i < value->input_count; i++) KILN_PUSH(p->scratch, waiting, kiln_view_root(value->inputs[i]));
  }
}

/* What is quantized for one reader may be kept in 16 bits for the others, such as a residual sum. The scale tells its
 * range, within a margin for what was clipped. */
static void narrow_source(const planner *p, const kiln_value *value) {
  kiln_dtype half = kiln_half_of(p->options->precision);
  kiln_quantization q;
  if (!half || !kiln_match_quantization(value, &q) || kiln_dtype_bits(value->dtype) > 8) return;
  bool fits = half == KILN_BFLOAT16 || (q.scale >= 0x1p-14 && q.scale <= 2);
  if (fits && p->traits[kiln_view_root(q.source)->id].learned) store_narrow(p, kiln_view_root(q.source), half);
}

static kiln_value *rounded(kiln_value *x, kiln_dtype half) {
  if (kiln_is_view(x)) return kiln_review(x, rounded(x->inputs[0], half));
  return kiln_is_map(x, KILN_OP_CAST) && x->inputs[0]->dtype == half ? x->inputs[0] : kiln_cast(x, half);
}

/* A GPU's convolution rounds an image as it reads it. */
static bool rounds_while_loading(const planner *p, const kiln_value *value, int input) {
  return p->options->gpu && value->primitive == KILN_CONV && !input &&
         kiln_size_most(kiln_dim(value->inputs[0], 1)) <= KILN_FEW_CHANNELS;
}

static void convert_factors(const planner *p, kiln_value *value) {
  kiln_dtype dtype = value->operand_dtype = factor_dtype(value);
  value->graph->cursor = value;
  value->graph->origin = value->origins ? value->origins->node : NULL;
  for (int i = 0; i < kiln_factor_count(value); i++) {
    if (kiln_view_root(value->inputs[i])->storage == dtype || rounds_while_loading(p, value, i)) continue;
    value->inputs[i] = rounded(value->inputs[i], dtype);
  }
}

void kiln_assign_storage(kiln_arena *scratch, kiln_graph *graph, const kiln_pass_options *options,
                         const kiln_traits *traits) {
  planner p = {scratch, options, traits, KILN_NEW(scratch, bool, graph->id_limit)};
  find_wide(&p, graph);
  widen(&p, graph);
  for (kiln_value *value = graph->first; value; value = value->next)
    for (int i = 0; kiln_is_half(factor_dtype(value)) && i < kiln_factor_count(value); i++)
      store_narrow(&p, kiln_view_root(value->inputs[i]), factor_dtype(value));
  for (kiln_value *value = graph->first; value; value = value->next) narrow_source(&p, value);
  for (kiln_value *value = graph->first; value; value = value->next)
    if (factor_dtype(value)) convert_factors(&p, value);
  for (kiln_value *value = graph->first; value; value = value->next)
    if (kiln_is_view(value)) value->storage = value->inputs[0]->storage;
  graph->cursor = NULL;
  graph->origin = NULL;
  kiln_graph_prune(graph);
}
