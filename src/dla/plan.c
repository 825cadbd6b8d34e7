/* Gives each layer a precision and a device. */
#include <stdlib.h>

#include "dla/dla.h"
#include "dla/limits.h"
#include "formats/format.h"
#include "quantize/quantize.h"
#include "recipe/constraints.h"

typedef struct {
  kiln_arena *arena;
  kiln_dla_plan *plan;
  const kiln_draft *d;
  const kiln_options *options;
  bool int8, fp16;    /* what layers without a rule may use */
  int *weights;       /* for each layer: 1 if it is worth a crossing */
  kiln_table results; /* the tensors that are better left in FP16 */
} planner;

/* ---- Precision */

/* The precision that a rule asks for, or 0. On DLA, a layer's output has the layer's type. */
static kiln_dtype ruled_precision(const planner *p, const kiln_dla_layer *layer) {
  const kiln_layer_rule *rule = kiln_rule_for(p->plan->recipe, KILN_LAYER_PRECISION, layer->source);
  if (!rule) rule = kiln_rule_for(p->plan->recipe, KILN_LAYER_OUTPUT_TYPES, layer->source);
  return rule ? rule->dtypes[0] : 0;
}

static const char *first_unscaled(const kiln_draft *d, kiln_names tensors) {
  KILN_EACH(name, tensors)
    if (kiln_draft_is_activation(d, *name) && kiln_draft_port(d, *name)->dtype != KILN_BOOL &&
        kiln_scale_of(d->scales, *name) == 0)
      return *name;
  return NULL;
}

static const char *why_not_int8(const planner *p, const kiln_node *node) {
  if (kiln_dla_needs_fp16(node)) return kiln_sprintf(p->arena, "%s runs only in FP16", node->op_type);
  const char *tensor = first_unscaled(p->d, node->inputs);
  if (!tensor) tensor = first_unscaled(p->d, node->outputs);
  return tensor ? kiln_sprintf(p->arena, "'%s' has no scale", tensor) : NULL;
}

/* A calibration clips rare values, and a model's best scores are just those. So the last layer that computes an output
 * stays in FP16, and so do those that only pass it on. */
static void find_results(planner *p) {
  const kiln_source_graph *graph = &p->d->model->graph;
  KILN_EACH(output, graph->outputs) {
    const kiln_port_format *format = kiln_format_of(p->plan->recipe, KILN_SIDE_OUTPUT, output->name);
    if (!format || format->dtype != KILN_INT8) kiln_names_add(&p->results, output->name);
  }
  for (int n = graph->nodes.count - 1; n >= 0; n--) {
    const kiln_node *node = &graph->nodes.at[n];
    if (!kiln_node_among(node, "Reshape Transpose Concat Slice Softmax Sigmoid") ||
        !kiln_names_have(&p->results, node->outputs.at[0]))
      continue;
    KILN_EACH(name, node->inputs)
      if (kiln_draft_is_private(p->d, *name)) kiln_names_add(&p->results, *name);
  }
}

static void object(const planner *p, kiln_dla_layer *layer, const char *reason, bool breaks_limits) {
  KILN_PUSH(p->arena, layer->reasons, reason);
  layer->breaks_limits |= breaks_limits;
}

static void miss_rule(const planner *p, const kiln_dla_layer *layer, kiln_dtype wanted, const char *why) {
  const char *message = kiln_sprintf(p->arena, "layer '%s' cannot run in %s on DLA: %s", layer->node->label,
                                     kiln_precision_name(wanted), why);
  if (p->options->obey_rules)
    KILN_PUSH(p->arena, p->plan->problems, kiln_sprintf(p->arena, "%s; change its rule", message));
  else kiln_log(&p->options->reporter, KILN_LOG_WARNING, "%s; it runs in fp16", message);
}

static void judge(const planner *p, kiln_dla_layer *layer) {
  const kiln_recipe *recipe = p->plan->recipe;
  const kiln_node *node = layer->node;
  kiln_dtype ruled = ruled_precision(p, layer);
  bool wants_int8 = ruled ? ruled == KILN_INT8 : p->int8,
       is_foreign = ruled && ruled != KILN_INT8 && ruled != KILN_FLOAT16;
  layer->why_fp16 = wants_int8 ? why_not_int8(p, node) : p->int8 ? "a rule says so" : NULL;
  if (wants_int8 && !ruled && !layer->why_fp16 && kiln_names_have(&p->results, node->outputs.at[0]))
    layer->why_fp16 = "it gives an output, whose greatest values a calibrated range would clip";
  layer->precision = wants_int8 && !layer->why_fp16 ? KILN_INT8 : KILN_FLOAT16;
  layer->reasons = kiln_dla_violations(p->d, node, recipe->dla, layer->precision);
  layer->breaks_limits = layer->reasons.count;
  if (layer->breaks_limits) return;

  const kiln_layer_rule *device = kiln_rule_for(recipe, KILN_LAYER_ON_DLA, layer->source);
  bool is_placed = device && device->setting == KILN_LAYER_ON_DLA;
  p->weights[layer - p->plan->layers.at] = is_placed || kiln_is_product(node);
  if (device && !is_placed) {
    object(p, layer, "a rule puts it on the GPU", recipe->dla_standalone);
  } else if (is_foreign && recipe->gpu_fallback && !is_placed) {
    object(p, layer, kiln_sprintf(p->arena, "a rule asks for %s, which DLA lacks", kiln_precision_name(ruled)), false);
  } else if (is_foreign || (ruled == KILN_INT8 && layer->why_fp16)) {
    miss_rule(p, layer, ruled, is_foreign ? "there are only FP16 and INT8" : layer->why_fp16);
  } else if (!ruled && !p->fp16 && layer->why_fp16) {
    object(p, layer, kiln_sprintf(p->arena, "%s; add --fp16", layer->why_fp16), true);
  } else if (kiln_dla_compares(node) && !(is_placed && ruled)) {
    object(p, layer, "it runs on DLA only if told to; name it in --layerDeviceTypes and --layerPrecisions", true);
  }
}

/* A bool cannot enter or leave DLA, so a comparison and its Cast go together. */
static void keep_conditions_inside(const planner *p) {
  KILN_EACH(cast, p->plan->layers) {
    const kiln_node *before =
        kiln_node_is(cast->node, "Cast") ? kiln_draft_producer(p->d, cast->node->inputs.at[0]) : NULL;
    if (!kiln_dla_compares(before)) continue;
    kiln_dla_layer *pair[] = {cast, (kiln_dla_layer *)kiln_dla_layer_of(p->plan, before)};
    for (int i = 0; i < 2; i++)
      if (!pair[i]->reasons.count && pair[!i]->reasons.count)
        object(p, pair[i], "a bool cannot enter or leave DLA", false);
  }
}

/* ---- Regions */

static const char *first_reason(void *user, const kiln_node *node, bool is_constant) {
  (void)is_constant;
  const kiln_dla_layer *layer = kiln_dla_layer_of(user, node);
  return layer->reasons.count ? layer->reasons.at[0] : NULL;
}

static int64_t bytes_of(const kiln_draft *d, const char *tensor, kiln_dtype precision) {
  const kiln_port *port = kiln_draft_port(d, tensor);
  int64_t bytes = (int64_t)kiln_dtype_bytes(precision);
  for (int i = 0; i < port->rank; i++) bytes *= port->dims[i];
  return bytes;
}

typedef struct {
  const kiln_split_part *part;
  double work; /* products, in multiplications */
} candidate;

static int compare_candidates(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  return a->work != b->work ? (a->work < b->work) - (a->work > b->work) : a->part->number - b->part->number;
}

static double work_of(const kiln_draft *d, const kiln_node *node) {
  if (!kiln_is_product(node)) return 0;
  const kiln_port *y = kiln_draft_port(d, node->outputs.at[0]);
  int64_t channels = y->dims[kiln_is_convolution(node) ? 1 : y->rank - 1];
  return (double)bytes_of(d, y->name, KILN_INT8) * (double)bytes_of(d, node->inputs.at[1], KILN_INT8) /
         (double)channels;
}

static void keep_busiest_regions(const planner *p) {
  kiln_dla_plan *plan = p->plan;
  KILN_LIST(candidate) regions = {0};
  KILN_EACH(part, plan->split.parts) {
    if (!part->is_region) continue;
    candidate region = {part};
    KILN_EACH(n, part->nodes) region.work += work_of(p->d, plan->layers.at[*n].node);
    KILN_PUSH(p->arena, regions, region);
  }
  if (regions.count) qsort(regions.at, (size_t)regions.count, sizeof *regions.at, compare_candidates);
  for (int i = KILN_DLA_LOADABLES; i < regions.count; i++)
    KILN_EACH(n, regions.at[i].part->nodes)
      object(p, &plan->layers.at[*n], "a core holds 16 loadables, and other regions have more work", false);
}

static void place(const planner *p) {
  kiln_dla_plan *plan = p->plan;
  bool uses_gpu = false;
  KILN_EACH(layer, plan->layers) uses_gpu |= layer->reasons.count;
  for (;; keep_busiest_regions(p)) {
    plan->split =
        kiln_split_model(p->arena, p->d->model, &p->d->facts, first_reason, plan, uses_gpu ? p->weights : NULL, 1);
    if (plan->split.region_count <= KILN_DLA_LOADABLES) break;
  }
  for (int n = 0; n < plan->layers.count; n++) {
    kiln_dla_layer *layer = &plan->layers.at[n];
    const kiln_split_part *part = plan->split.part_of[n] < 0 ? NULL : &plan->split.parts.at[plan->split.part_of[n]];
    layer->region = part && part->is_region ? part->number : -1;
    if (layer->region < 0 && !layer->reasons.count)
      object(p, layer, "with no convolution beside it on DLA, it is not worth the crossings", false);
  }
}

static void check_memory(const planner *p, const kiln_split_part *region) {
  static const int64_t most_intermediates = 1000000000, most_weights = 512 << 20;
  int64_t intermediates = 0, weights = 0;
  KILN_EACH(n, region->nodes) {
    const kiln_dla_layer *layer = &p->plan->layers.at[*n];
    KILN_EACH(name, layer->node->inputs)
      if (kiln_draft_constant(p->d, *name)) weights += bytes_of(p->d, *name, layer->precision);
    KILN_EACH(name, layer->node->outputs)
      if (kiln_draft_readers(p->d, *name).count) intermediates += bytes_of(p->d, *name, layer->precision);
  }
  /* How much of either the compiler saves by fusing and by sharing is not published, so these are only warnings. */
  if (intermediates >= most_intermediates)
    kiln_log(&p->options->reporter, KILN_LOG_WARNING,
             "DLA region %d has %s of intermediate tensors before fusion, and the limit is 1 GB; use a smaller batch",
             region->number, kiln_bytes_string(p->arena, (double)intermediates));
  if (weights > most_weights)
    kiln_log(&p->options->reporter, KILN_LOG_WARNING,
             "DLA region %d has %s of weights, and their pool is 512 MiB by default; raise dlaGlobalDRAM in trtexec",
             region->number, kiln_bytes_string(p->arena, (double)weights));
}

/* ---- The whole */

static void invent_scales(kiln_draft *d, const kiln_recipe *recipe) {
  kiln_names tensors = kiln_tensor_names(d->index, d->model);
  KILN_EACH(name, tensors) kiln_calibration_put(d->scales, *name, kiln_recipe_scale(recipe, *name));
}

static void share_scales(kiln_dla_plan *plan) {
  kiln_node_list sharing = {0};
  KILN_EACH(layer, plan->layers)
    if (layer->region >= 0 && layer->precision == KILN_INT8 &&
        kiln_node_among(layer->node, "Concat MaxPool AveragePool GlobalMaxPool"))
      KILN_PUSH(plan->draft.arena, sharing, layer->node);
  kiln_dla_share_scales(&plan->draft, sharing);
}

const kiln_dla_plan *kiln_dla_plan_create(kiln_arena *arena, const kiln_model *model, const kiln_options *options) {
  const kiln_recipe *recipe = &options->recipe;
  kiln_dla_plan *plan = KILN_NEW(arena, kiln_dla_plan, 1);
  model = kiln_formats_unwrap(arena, model, recipe);
  *plan = (kiln_dla_plan){model, recipe};
  kiln_progress(&options->reporter, "Checking for DLA", 0, 1);
  plan->draft = kiln_draft_create(arena, model, kiln_dla_fix_shapes(arena, model, recipe));
  kiln_draft *d = &plan->draft;
  kiln_dla_fold_constants(d);
  /* Such an image goes straight to a convolution, so its unsigned quantizer must not leave a Relu. */
  KILN_EACH(format, recipe->formats)
    if (format->layout == KILN_IO_DLA_HWC4) kiln_names_add(&d->non_negative, format->name);
  kiln_dla_remove_quantizers(d, recipe->quantizes ? recipe->scales : NULL);
  bool int8 = recipe->quantization || (d->removed_quantizers && d->scales->entries.count);
  if (recipe->invents_scales) invent_scales(d, recipe);
  KILN_EACH(format, recipe->formats)
    if (format->dtype == KILN_INT8 && kiln_format_is_scaled(format))
      kiln_calibration_put(d->scales, format->name, format->scale);
  kiln_dla_infer_scales(d); /* while activations such as HardSwish are still whole */
  kiln_dla_rewrite(d);
  kiln_dla_infer_scales(d);

  planner p = {arena,
               plan,
               d,
               options,
               int8,
               !recipe->quantization || recipe->precision == KILN_PRECISION_FP16,
               KILN_NEW(arena, int, d->model->graph.nodes.count),
               {.arena = arena}};
  if (p.fp16 && recipe->quantizes) find_results(&p);
  KILN_EACH(node, d->model->graph.nodes)
    KILN_PUSH(arena, plan->layers, (kiln_dla_layer){node, kiln_draft_source(d, node)});
  KILN_EACH(layer, plan->layers) judge(&p, layer);
  keep_conditions_inside(&p);
  place(&p);
  share_scales(plan);
  kiln_dla_check_ports(plan, &options->reporter);

  bool refused = plan->problems.count;
  KILN_EACH(layer, plan->layers) refused |= layer->breaks_limits && !recipe->gpu_fallback;
  if (refused) kiln_raise(KILN_UNSUPPORTED, "%s", kiln_dla_refusal(arena, plan));
  KILN_EACH(part, plan->split.parts)
    if (part->is_region) check_memory(&p, part);
  kiln_log(&options->reporter, plan->split.region_count ? KILN_LOG_INFO : KILN_LOG_WARNING, "%s",
           kiln_dla_summary(arena, plan));
  kiln_dla_simulate(arena, plan, options);
  kiln_progress(&options->reporter, "Checking for DLA", 1, 1);
  return plan;
}
