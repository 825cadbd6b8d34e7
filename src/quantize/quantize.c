#include "quantize/quantize.h"

#include "base/text.h"
#include "quantize/calibration.h"
#include "quantize/channels.h"

enum { FP8_HEADROOM = 4 };

/* What the tensor was called before an IO format took its name. */
static const char *outer_name(const kiln_recipe *recipe, const char *tensor) {
  KILN_EACH(format, recipe->formats)
    if (format->inner && !strcmp(format->inner, tensor)) return format->name;
  return tensor;
}

float kiln_recipe_scale(const kiln_recipe *recipe, const char *tensor) {
  float scale = kiln_scale_of(recipe->scales, outer_name(recipe, tensor));
  return scale == 0 && recipe->invents_scales ? 4.0F / INT8_MAX : scale;
}

/* ---- Checking */

static bool is_quantized(const kiln_source_graph *graph) {
  KILN_EACH(node, graph->nodes) {
    const char *type = node->op_type;
    if (strstr(type, "uantizeLinear") || !strncmp(type, "QLinear", 7) || !strcmp(type, "MatMulInteger") ||
        !strcmp(type, "ConvInteger"))
      return true;
    KILN_EACH(attribute, node->attributes)
      if (attribute->graph && is_quantized(attribute->graph)) return true;
  }
  return false;
}

static bool asks_for_8_bits(const kiln_recipe *recipe) {
  KILN_EACH(rule, recipe->rules)
    for (int i = 0; i < rule->count; i++)
      if (kiln_is_8_bit(rule->dtypes[i])) return true;
  return recipe->quantization;
}

static void report_strangers(kiln_arena *arena, const kiln_model *model, const kiln_options *options) {
  enum { SHOWN = 5 };
  const kiln_calibration *scales = options->recipe.scales;
  kiln_table known = kiln_compose(arena, model).taken;
  kiln_text list = {.arena = arena};
  int count = 0;
  KILN_EACH(entry, scales->entries) {
    if (kiln_names_have(&known, (*entry)->tensor)) continue;
    if (++count <= SHOWN) kiln_print(&list, "%s'%s'", count > 1 ? ", " : "", (*entry)->tensor);
    else kiln_log(&options->reporter, KILN_LOG_VERBOSE, "the calibration's '%s' matches no tensor", (*entry)->tensor);
  }
  if (count > SHOWN) kiln_print(&list, " and %d more", count - SHOWN);
  if (count == scales->entries.count)
    kiln_raise(KILN_INVALID_ARGUMENT, "the calibration is of another model: none of %s is a tensor; calibrate this one",
               kiln_text_string(&list));
  if (count)
    kiln_log(&options->reporter, KILN_LOG_WARNING, "%d of the calibration's %d entries match%s no tensor: %s", count,
             scales->entries.count, count == 1 ? "es" : "", kiln_text_string(&list));
}

void kiln_quantization_check(kiln_arena *arena, const kiln_model *model, kiln_options *options) {
  kiln_recipe *recipe = &options->recipe;
  const kiln_reporter *reporter = &options->reporter;
  bool has_scales = recipe->scales && recipe->scales->entries.count, is_explicit = is_quantized(&model->graph);
  recipe->quantizes =
      asks_for_8_bits(recipe) && (!is_explicit || (recipe->dla && has_scales)) && !recipe->strongly_typed;
  bool uses_scales = recipe->quantizes;
  KILN_EACH(format, recipe->formats) uses_scales |= kiln_is_8_bit(format->dtype) && (has_scales || !is_explicit);
  recipe->invents_scales &= uses_scales && !has_scales;
  if (recipe->quantization && recipe->strongly_typed && !is_explicit)
    kiln_log(reporter, KILN_LOG_WARNING, "%s has no effect with strong typing, which follows the model's types",
             recipe->quantization == KILN_INT8 ? "int8" : "fp8");
  else if (has_scales && !uses_scales && !recipe->dla)
    kiln_log(reporter, KILN_LOG_WARNING, "the calibration quantizes no layer: %s",
             is_explicit ? "the model is quantized already, with scales of its own" : "add --int8 or --fp8");
  if (recipe->quantizes && !has_scales && !recipe->invents_scales)
    kiln_raise(KILN_INVALID_ARGUMENT, "8 bits need a scale for each activation, and the model has no QuantizeLinear "
                                      "nodes; calibrate it on samples (--samples=DIR), or give a cache (--calib=FILE)");
  if (!has_scales) return;
  kiln_arena *scratch = kiln_arena_create(arena);
  report_strangers(scratch, model, options);
  kiln_arena_destroy(scratch);
}

/* ---- Rewriting */

typedef struct {
  kiln_composer c;
  kiln_survey survey;
  const kiln_recipe *recipe;
  kiln_threads *threads;
  kiln_table done;     /* from "<type> <axis> <tensor>" to the name of its dequantized value */
  kiln_table balances; /* for each tensor whose channels are known */
} quantizer;

const char *kiln_quantize_activation(kiln_composer *c, const char *name, double step, kiln_dtype real,
                                     kiln_dtype dtype) {
  const char *scale = kiln_compose_numbers(c, kiln_compose_name(c, name, "scale"), real, -1, &step);
  const char *zero = kiln_compose_numbers(c, kiln_compose_name(c, name, "zero_point"), dtype, -1, &(double){0});
  const char *codes = kiln_compose_name(c, name, "quantized"), *result = kiln_compose_name(c, name, "dequantized");
  KILN_COMPOSE(c, "QuantizeLinear", codes, name, scale, zero);
  KILN_COMPOSE(c, "DequantizeLinear", result, codes, scale, zero);
  return result;
}

static const char *quantize_activation(quantizer *q, const char *name, kiln_dtype real, kiln_dtype dtype) {
  if (kiln_node_is(kiln_survey_producer(&q->survey, name), "DequantizeLinear")) return name; /* an int8 input */
  const kiln_balance *balance = kiln_table_find(&q->balances, name, strlen(name));
  bool is_balanced = balance && balance->factors;
  double range = is_balanced ? balance->range : (double)kiln_recipe_scale(q->recipe, name) * INT8_MAX;
  /* A float is as fine at any size, so room for more than the samples reached costs nothing. */
  if (dtype != KILN_INT8) range *= FP8_HEADROOM;
  if (is_balanced) name = kiln_balance_tensor(&q->c, &q->survey, name, balance);
  return kiln_quantize_activation(&q->c, name, kiln_scale_for(range, dtype, real), real, dtype);
}

/* NULL unless the node is an int8 product whose first input was measured along the axis that it sums over. */
static const kiln_channels *channels_for(const quantizer *q, const kiln_node *node, const kiln_dtype *reads) {
  int axis = kiln_summed_axis(&q->survey, node);
  if (axis < 0 || reads[1] != KILN_INT8) return NULL;
  const kiln_channels *channels = kiln_channels_of(q->recipe->scales, outer_name(q->recipe, node->inputs.at[0]));
  const kiln_value *x = kiln_survey_value(&q->survey, node->inputs.at[0]);
  return channels && channels->axis == axis && kiln_size_is(kiln_dim(x, axis), channels->count) ? channels : NULL;
}

/* Balancing what is only moved or handed in would take a pass of its own, and keep the tensor from travelling in 8
 * bits. */
static bool is_computed(const quantizer *q, const char *name) {
  static const char *const movers[] = {"Concat", "DequantizeLinear", "Resize", "Slice", "Split", "Upsample"};
  const kiln_node *node = kiln_survey_producer(&q->survey, name);
  while (kiln_node_is(node, "MaxPool")) node = kiln_survey_producer(&q->survey, node->inputs.at[0]);
  for (int i = 0; i < KILN_COUNT(movers); i++)
    if (kiln_node_is(node, movers[i])) return false;
  return node && outer_name(q->recipe, name) == name;
}

/* A tensor is balanced only if every reader of its steps can undo that in a weight. */
static void choose_balances(quantizer *q, const kiln_source_graph *graph, kiln_dtype *const *reads) {
  typedef KILN_LIST(const kiln_node *) reader_list;
  kiln_arena *arena = q->balances.arena;
  kiln_table readers = {.arena = arena}, unsuited = {.arena = arena};
  for (int n = 0; n < graph->nodes.count; n++) {
    const kiln_node *node = &graph->nodes.at[n];
    for (int i = 0; i < node->inputs.count; i++) {
      const char *name = node->inputs.at[i];
      if (!reads[n][i]) continue;
      if (i || !channels_for(q, node, reads[n])) kiln_names_add(&unsuited, name);
      void **list = kiln_table_slot(&readers, name, strlen(name));
      if (!*list) *list = KILN_NEW(arena, reader_list, 1);
      KILN_PUSH(arena, *(reader_list *)*list, node);
    }
  }
  for (int n = 0; n < graph->nodes.count; n++) {
    const kiln_channels *channels = channels_for(q, &graph->nodes.at[n], reads[n]);
    const char *name = channels ? graph->nodes.at[n].inputs.at[0] : NULL;
    void **slot = name ? kiln_table_slot(&q->balances, name, strlen(name)) : NULL;
    if (!slot || *slot) continue;
    const reader_list *list = kiln_table_find(&readers, name, strlen(name));
    kiln_balance balance = {channels, NULL, (double)kiln_recipe_scale(q->recipe, name) * INT8_MAX};
    if (!kiln_names_have(&unsuited, name) && is_computed(q, name))
      balance = kiln_choose_balance(arena, &q->survey, channels, balance.range, list->count, list->at);
    *slot = kiln_duplicate(arena, &balance, sizeof balance);
  }
}

static const char *read_through(quantizer *q, const kiln_node *node, int input, kiln_dtype dtype) {
  const char *name = node->inputs.at[input];
  const kiln_value *value = kiln_survey_value(&q->survey, name);
  int axis = value->tier == KILN_AT_BUILD ? kiln_output_axis(node, input, kiln_rank(value)) : -1;
  const char *key = kiln_sprintf(q->done.arena, "%d %d %s", (int)dtype, axis, name);
  void **slot = kiln_table_slot(&q->done, key, strlen(key));
  if (!*slot)
    *slot = (void *)(axis < 0 ? quantize_activation(q, name, value->dtype, dtype)
                              : kiln_quantize_weight(&q->c, q->threads, name, value, axis, dtype));
  return *slot;
}

static void add_node(quantizer *q, const kiln_node *node, const kiln_dtype *reads) {
  const char *x = channels_for(q, node, reads) ? node->inputs.at[0] : NULL;
  const kiln_balance *balance = x ? kiln_table_find(&q->balances, x, strlen(x)) : NULL;
  bool is_fitted = balance && (balance->factors || kiln_is_convolution(node));
  kiln_node changed = *node;
  changed.inputs = (kiln_names){0};
  for (int i = 0; i < node->inputs.count; i++)
    KILN_PUSH(q->c.arena, changed.inputs,
              reads[i] && !(is_fitted && i == 1) ? read_through(q, node, i, reads[i]) : node->inputs.at[i]);
  if (is_fitted) kiln_fit_weights(&q->c, q->threads, &q->survey, &changed, balance);
  kiln_compose_copy(&q->c, &changed);
}

const kiln_model *kiln_quantize_model(kiln_arena *arena, const kiln_model *model, const kiln_options *options) {
  if (!options->recipe.quantizes) return model;
  kiln_arena *scratch = kiln_arena_create(arena);
  quantizer q = {kiln_compose(arena, model), kiln_survey_model(scratch, model, "quantize"),
                 &options->recipe,           kiln_threads_create(scratch, options->threads),
                 {.arena = scratch},         {.arena = scratch}};
  kiln_dtype **reads = kiln_place_quantizers(scratch, model, &q.survey, options);
  choose_balances(&q, &model->graph, reads);
  for (int n = 0; n < model->graph.nodes.count; n++) {
    kiln_progress(&options->reporter, "Quantizing", n, model->graph.nodes.count);
    add_node(&q, &model->graph.nodes.at[n], reads[n]);
  }
  kiln_progress(&options->reporter, "Quantizing", 1, 1);
  kiln_arena_destroy(scratch);
  return kiln_model_prune(arena, q.c.model);
}
