/* Decides what is rounded to 16 bits: the factors of matrix work, and nothing else. A factor is stored narrow if that
 * is safe for all its readers; otherwise the matrix work gets a rounded copy, made by a cast that fuses with the
 * producer. So residual streams, statistics, masks, coordinates and outputs stay in float32. */
#include "passes/group.h"
#include "passes/magnitude.h"
#include "passes/rewrite.h"

typedef struct {
  bool learned;   /* It comes from a weight layer, so it is only as exact as that. */
  bool delicate;  /* It decides an integer, an order or an angle. */
  bool delivered; /* It is an output, or control flow reads it. */
  bool rounds;    /* Matrix work whose factors are rounded. */
} traits;

typedef struct {
  const kiln_pass_options *options;
  kiln_dtype half;
  traits *traits; /* by id */
} analysis;

static bool magnifies_errors(const kiln_value *value) {
  if (value->primitive == KILN_SORT || value->primitive == KILN_SUPPRESS) return true;
  if (value->primitive == KILN_REDUCE) return value->dtype == KILN_INT64;
  if (value->primitive != KILN_MAP) return false;
  kiln_op op = value->as.op;
  return (op == KILN_OP_CAST && kiln_is_integer(value->dtype)) || op == KILN_OP_BITCAST || op == KILN_OP_FLOOR ||
         op == KILN_OP_CEIL || op == KILN_OP_ROUND || op == KILN_OP_REM || op == KILN_OP_SIN || op == KILN_OP_COS ||
         op == KILN_OP_TAN;
}

static int factor_count(const kiln_value *value) { return value->primitive == KILN_ATTENTION ? 3 : 2; }

static void find_traits(const analysis *a, const kiln_graph *graph) {
  for (const kiln_value *value = graph->first; value; value = value->next) {
    traits *own = &a->traits[value->id];
    for (int i = 0; i < value->input_count; i++) own->learned |= a->traits[value->inputs[i]->id].learned;
    /* An outer product, as of positions and frequencies, is not a layer. */
    if (kiln_is_matrix_work(value) && value->tier == KILN_PER_RUN)
      own->learned |= value->primitive != KILN_MATMUL || !kiln_size_is(kiln_dim(value->inputs[0], -1), 1);
  }
  for (int i = 0; i < graph->outputs.count - graph->observed; i++)
    a->traits[kiln_view_root(graph->outputs.at[i])->id].delivered = true;
  for (const kiln_value *value = graph->last; value; value = value->previous) {
    const traits *own = &a->traits[value->id];
    bool passes_on = own->delicate && kiln_is_float(value->dtype) && !(kiln_is_matrix_work(value) && own->learned);
    for (int i = 0; i < value->input_count; i++) {
      a->traits[value->inputs[i]->id].delicate |= passes_on || magnifies_errors(value);
      a->traits[kiln_view_root(value->inputs[i])->id].delivered |=
          kiln_is_host_step(value) || (value->primitive == KILN_CONCAT && own->delivered);
    }
  }
}

static bool should_round(const analysis *a, const kiln_value *value, const double *magnitudes) {
  if (!kiln_is_matrix_work(value) || value->dtype != KILN_FLOAT32) return false;
  if (value->primitive == KILN_ATTENTION && a->options->gpu) return true;
  if (!a->traits[value->id].learned) return false;
  for (int i = 0; i < factor_count(value) && magnitudes; i++)
    if (!kiln_fits_float16(value->inputs[i], magnitudes)) return false;
  return true;
}

static void store_narrow(const analysis *a, kiln_value *value) {
  const traits *own = &a->traits[value->id];
  bool fuses = value->primitive == KILN_MAP || value->primitive == KILN_TAKE || value->primitive == KILN_CONCAT ||
               kiln_is_fusable_anchor(value);
  if (!fuses || value->tier == KILN_AT_BUILD || value->storage != KILN_FLOAT32 || own->delicate || own->delivered)
    return;
  if (!own->learned && value->uses > 1) return;
  value->storage = a->half;
  /* These only move numbers, so their inputs may as well be rounded. */
  if (value->primitive == KILN_CONCAT || (value->primitive == KILN_POOL && value->as.window->how == KILN_MAXIMUM))
    for (int i = 0; i < value->input_count; i++) store_narrow(a, kiln_view_root(value->inputs[i]));
}

static kiln_value *rounded(kiln_value *x, kiln_dtype half) {
  if (kiln_is_view(x)) return kiln_review(x, rounded(x->inputs[0], half));
  return kiln_is_map(x, KILN_OP_CAST) && x->inputs[0]->dtype == half ? x->inputs[0] : kiln_cast(x, half);
}

/* A GPU's convolution rounds an image as it reads it. */
static bool rounds_while_loading(const analysis *a, const kiln_value *value, int input) {
  return a->options->gpu && value->primitive == KILN_CONV && !input &&
         kiln_size_most(kiln_dim(value->inputs[0], 1)) <= KILN_FEW_CHANNELS;
}

static void round_factors(const analysis *a, kiln_value *value) {
  value->graph->cursor = value;
  value->graph->origin = value->origins ? value->origins->node : NULL;
  value->operand_dtype = a->half;
  for (int i = 0; i < factor_count(value); i++)
    if (kiln_view_root(value->inputs[i])->storage != a->half && !rounds_while_loading(a, value, i))
      value->inputs[i] = rounded(value->inputs[i], a->half);
}

void kiln_assign_precision(kiln_graph *graph, const kiln_pass_options *options) {
  if (options->precision == KILN_PRECISION_FP32) return;
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  analysis a = {options, options->precision == KILN_PRECISION_FP16 ? KILN_FLOAT16 : KILN_BFLOAT16,
                KILN_NEW(scratch, traits, graph->id_limit)};
  const double *magnitudes = a.half == KILN_FLOAT16 ? kiln_estimate_magnitudes(scratch, graph) : NULL;
  find_traits(&a, graph);
  for (kiln_value *value = graph->first; value; value = value->next) {
    a.traits[value->id].rounds = value->tier != KILN_AT_BUILD && should_round(&a, value, magnitudes);
    for (int i = 0; a.traits[value->id].rounds && i < factor_count(value); i++)
      store_narrow(&a, kiln_view_root(value->inputs[i]));
  }
  for (kiln_value *value = graph->first; value; value = value->next)
    if (a.traits[value->id].rounds) round_factors(&a, value);
  for (kiln_value *value = graph->first; value; value = value->next)
    if (kiln_is_view(value)) value->storage = value->inputs[0]->storage;
  graph->cursor = NULL;
  graph->origin = NULL;
  kiln_graph_prune(graph);
  kiln_arena_destroy(scratch);
}
