/* Decides what is read in 8 bits: the factors of matrix work that has a weight, and in a convolutional network what
 * would otherwise have to be stored twice. A transformer's residual stream has outliers, and stays wide. */
#include "base/text.h"
#include "passes/traits.h"
#include "quantize/quantize.h"
#include "recipe/constraints.h"

/* Batch normalization, a spelled-out activation and a little to spare. */
enum { LONGEST_EPILOGUE = 6, FP8_CHANNEL_MULTIPLE = 16 };

typedef struct {
  const kiln_source_graph *graph;
  const kiln_survey *survey;
  const kiln_recipe *recipe;
  kiln_dtype **reads;
  kiln_table shared; /* from a tensor to the type that all its free readers take */
  kiln_table exact;  /* the results of products that must not be rounded */
  kiln_names unscaled;
  int layer_count;
} placer;

static int number_of(const placer *p, const kiln_node *node) { return (int)(node - p->graph->nodes.at); }

static const kiln_layer_rule *rule_of(const placer *p, const kiln_node *node) {
  return kiln_rule_for(p->recipe, KILN_LAYER_PRECISION, node);
}

/* The 8-bit type that the node may take, or 0. */
static kiln_dtype allowed_dtype(const placer *p, const kiln_node *node) {
  const kiln_layer_rule *rule = rule_of(p, node);
  if (!rule) return p->recipe->quantization;
  return kiln_is_8_bit(rule->dtypes[0]) ? rule->dtypes[0] : 0;
}

static bool is_activation(const placer *p, const char *tensor) {
  return kiln_is_quantizable(kiln_survey_value(p->survey, tensor), KILN_PER_RUN);
}

static bool has_scale(const placer *p, const char *tensor) {
  return kiln_recipe_scale(p->recipe, tensor) > 0 ||
         kiln_node_is(kiln_survey_producer(p->survey, tensor), "DequantizeLinear");
}

static void share(placer *p, const char *tensor, const kiln_dtype *dtype) {
  void **slot = kiln_table_slot(&p->shared, tensor, strlen(tensor));
  if (!*slot) *slot = (void *)dtype;
}

static const kiln_dtype *shared_dtype(const placer *p, const char *tensor) {
  return kiln_table_find(&p->shared, tensor, strlen(tensor));
}

/* ---- Matrix work */

static bool is_weight(const placer *p, const char *tensor) {
  const kiln_value *value = kiln_survey_value(p->survey, tensor);
  return kiln_is_quantizable(value, KILN_AT_BUILD) && kiln_rank(value) >= 2 &&
         kiln_shape_count(&value->shape).constant > 0;
}

/* What 16 bits leave alone, 8 must too: work on positions, for indices or angles, or that is no layer. */
static void find_exact_products(kiln_arena *arena, placer *p) {
  const kiln_traits *traits = kiln_find_traits(arena, p->survey->graph);
  for (const kiln_value *value = p->survey->graph->first; value; value = value->next) {
    if (!kiln_is_matrix_work(value)) continue;
    bool is_exact = !kiln_is_layer(value) || traits[value->inputs[0]->id].integral ||
                    (traits[value->id].delicate && !kiln_has_learned_input(value, traits));
    for (const kiln_origin *origin = value->origins; is_exact && origin; origin = origin->next)
      if (kiln_is_product(origin->node)) kiln_names_add(&p->exact, origin->node->outputs.at[0]);
  }
}

static bool suits(const placer *p, const kiln_node *node, kiln_dtype dtype) {
  const char *left = node->inputs.at[0], *right = node->inputs.at[1];
  const kiln_layer_rule *rule = rule_of(p, node);
  if (rule && strcmp(rule->pattern, "*") != 0) {
    if (is_activation(p, left)) return is_activation(p, right) || is_weight(p, right);
    return !kiln_is_convolution(node) && is_weight(p, left) && is_activation(p, right);
  }
  if (!is_activation(p, left) || !is_weight(p, right) || kiln_names_have(&p->exact, node->outputs.at[0])) return false;
  if (dtype == KILN_INT8 || !kiln_is_convolution(node)) return true;
  /* FP8 gains only on tensor cores, which a first or a depthwise convolution does not fill. */
  return kiln_node_int(node, "group", 1) == 1 &&
         kiln_dim(kiln_survey_value(p->survey, right), kiln_node_is(node, "Conv")).constant % FP8_CHANNEL_MULTIPLE == 0;
}

static void place_product(kiln_arena *arena, placer *p, const kiln_node *node) {
  kiln_dtype dtype = allowed_dtype(p, node), *reads = p->reads[number_of(p, node)];
  if (!dtype || !suits(p, node, dtype)) return;
  for (int i = 0; i < 2; i++) {
    if (!is_activation(p, node->inputs.at[i]) || has_scale(p, node->inputs.at[i])) continue;
    KILN_PUSH(arena, p->unscaled, node->label);
    return;
  }
  reads[0] = reads[1] = dtype;
  p->layer_count++;
  if (dtype == KILN_INT8 && kiln_is_convolution(node)) share(p, node->inputs.at[0], reads);
}

/* ---- Residual connections */

static bool fits_an_epilogue(const placer *p, const kiln_node *node) {
  static const char *const types[] = {
      "BatchNormalization", "Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Mish", "Gelu",
      "Identity",           "Mul",  "Div"};
  for (int i = 0; i < KILN_COUNT(types); i++)
    if (kiln_node_is(node, types[i])) return true;
  return kiln_node_is(node, "Add") && !is_activation(p, node->inputs.at[1]);
}

/* The number of the int8 convolution whose epilogue computes the tensor, or -1. */
static int int8_convolution_behind(const placer *p, const char *tensor) {
  const kiln_node *node = kiln_survey_producer(p->survey, tensor);
  for (int steps = 0; steps < LONGEST_EPILOGUE && fits_an_epilogue(p, node); steps++)
    node = kiln_survey_producer(p->survey, node->inputs.at[!is_activation(p, node->inputs.at[0])]);
  return kiln_is_convolution(node) && p->reads[number_of(p, node)][0] == KILN_INT8 ? number_of(p, node) : -1;
}

/* The later convolution does the sum, so its own term is never stored, and rounding it would gain nothing. */
static void place_residual(placer *p, const kiln_node *add) {
  static const kiln_dtype int8 = KILN_INT8;
  const char *const *terms = add->inputs.at;
  if (!is_activation(p, terms[0]) || !is_activation(p, terms[1])) return;
  int first = int8_convolution_behind(p, terms[0]), second = int8_convolution_behind(p, terms[1]);
  const char *stored = terms[second < first];
  if (KILN_MIN(first, second) >= 0 && has_scale(p, stored)) share(p, stored, &int8);
}

/* ---- The whole */

static void place_output_rules(kiln_arena *arena, placer *p) {
  KILN_EACH(node, p->graph->nodes) {
    const kiln_layer_rule *rule = kiln_rule_for(p->recipe, KILN_LAYER_OUTPUT_TYPES, node);
    for (int i = 0; rule && i < node->outputs.count; i++) {
      const kiln_dtype *dtype = &rule->dtypes[KILN_MIN(i, rule->count - 1)];
      if (!kiln_is_8_bit(*dtype) || !is_activation(p, node->outputs.at[i])) continue;
      if (has_scale(p, node->outputs.at[i])) share(p, node->outputs.at[i], dtype);
      else KILN_PUSH(arena, p->unscaled, node->label);
    }
  }
}

static void report(const placer *p, const kiln_reporter *reporter) {
  int count = p->unscaled.count;
  if (count == 1)
    kiln_log(reporter, KILN_LOG_WARNING,
             "node '%s' stays in floating point, for want of a scale; calibrate this model on samples that reach it",
             p->unscaled.at[0]);
  else if (count)
    kiln_log(reporter, KILN_LOG_WARNING,
             "node '%s' and %d more stay in floating point, for want of scales; calibrate this model on samples that "
             "reach them",
             p->unscaled.at[0], count - 1);
  else if (!p->layer_count && !p->shared.count)
    kiln_log(reporter, KILN_LOG_WARNING,
             "nothing is quantized: the main graph has no Conv, Gemm or MatMul layer with a weight that is free to be");
  kiln_log(reporter, KILN_LOG_INFO, "quantized %d layers", p->layer_count);
}

kiln_dtype **kiln_place_quantizers(kiln_arena *arena, const kiln_model *model, const kiln_survey *survey,
                                   const kiln_options *options) {
  const kiln_source_graph *graph = &model->graph;
  placer p = {
      graph,           survey, &options->recipe, KILN_NEW(arena, kiln_dtype *, graph->nodes.count), {.arena = arena},
      {.arena = arena}};
  find_exact_products(arena, &p);
  place_output_rules(arena, &p);
  KILN_EACH(node, graph->nodes) {
    p.reads[number_of(&p, node)] = KILN_NEW(arena, kiln_dtype, node->inputs.count);
    if (kiln_is_product(node)) place_product(arena, &p, node);
  }
  KILN_EACH(node, graph->nodes)
    if (kiln_node_is(node, "Add") && allowed_dtype(&p, node) == KILN_INT8) place_residual(&p, node);
  KILN_EACH(node, graph->nodes) {
    bool is_pinned = rule_of(&p, node) && !allowed_dtype(&p, node);
    kiln_dtype *reads = p.reads[number_of(&p, node)];
    for (int i = 0; !is_pinned && !kiln_node_is(node, "Shape") && i < node->inputs.count; i++)
      if (!reads[i] && shared_dtype(&p, node->inputs.at[i])) reads[i] = *shared_dtype(&p, node->inputs.at[i]);
  }
  report(&p, &options->reporter);
  return p.reads;
}
