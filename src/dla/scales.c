/* A model that was quantized for a GPU has scales only before its weighted layers, and DLA wants one on every tensor.
 * Forwards, a scale is a bound on what a layer can give. Backwards, it is how much of a tensor its readers can tell
 * apart: clipping beyond that changes their results by about a step at most. */
#include <math.h>

#include "dla/draft.h"

#define MOVERS "Identity Reshape Flatten Squeeze Unsqueeze Transpose DepthToSpace SpaceToDepth Slice Split Pad Concat "
#define SELECTORS "Relu MaxPool GlobalMaxPool ReduceMax "

static double peak_of(const kiln_draft *d, const char *constant) {
  kiln_float_list numbers = kiln_draft_numbers(d, constant);
  double peak = 0;
  KILN_EACH(number, numbers) peak = fmax(peak, fabs(*number));
  return peak;
}

/* The largest magnitude; NAN if it is not known, which then spreads through the arithmetic below. */
static double range_of(const kiln_draft *d, const char *tensor) {
  if (kiln_draft_constant(d, tensor)) return peak_of(d, tensor);
  float scale = kiln_scale_of(d->scales, tensor);
  return scale == 0 ? NAN : (double)scale * INT8_MAX;
}

static double larger(double a, double b) { return isnan(a) || a > b ? a : b; }

static double largest_range(const kiln_draft *d, kiln_names tensors) {
  double range = 0;
  KILN_EACH(name, tensors)
    if (**name) range = larger(range, range_of(d, *name));
  return range;
}

static bool is_nearest_resize(const kiln_node *node) {
  return kiln_node_among(node, "Resize Upsample") && !strcmp(kiln_node_string(node, "mode", "nearest"), "nearest");
}

static double clip_range(const kiln_draft *d, const kiln_node *clip) {
  double low, high;
  return kiln_draft_clip_bounds(d, clip, &low, &high) ? fmax(fabs(low), fabs(high)) : NAN;
}

static double range_after(const kiln_draft *d, const kiln_node *node) {
  if (kiln_node_among(node, "Sigmoid HardSigmoid Tanh Sin Cos")) return 1;
  if (kiln_node_among(node, "Concat Max Min")) return largest_range(d, node->inputs);
  if (!node->inputs.count || kiln_is_product(node)) return NAN;
  double x = range_of(d, node->inputs.at[0]);
  if (kiln_node_is(node, "Clip")) return fmin(x, clip_range(d, node));
  if (kiln_node_among(node, "Add Sub")) return x + range_of(d, node->inputs.at[1]);
  if (kiln_node_is(node, "Mul")) return x * range_of(d, node->inputs.at[1]);
  if (kiln_node_is(node, "LeakyRelu")) return x * fmax(1, fabsf(kiln_node_float(node, "alpha", 0)));
  if (kiln_node_is(node, "PRelu")) return x * larger(range_of(d, node->inputs.at[1]), 1);
  bool bounded =
      kiln_node_among(node, MOVERS SELECTORS "AveragePool GlobalAveragePool ReduceMean Resize Upsample Abs Neg "
                                             "HardSwish");
  return bounded ? x : NAN;
}

/* The activation that `tensor` gates itself with, as in x * Sigmoid(x), if `mul` is such a product. */
static const kiln_node *gate_of(const kiln_draft *d, const kiln_node *mul, const char *tensor) {
  for (int i = 0; kiln_node_is(mul, "Mul") && i < 2; i++) {
    const kiln_node *gate = kiln_draft_producer(d, mul->inputs.at[i]);
    if (kiln_node_among(gate, "Sigmoid HardSigmoid") && !strcmp(gate->inputs.at[0], tensor) &&
        !strcmp(mul->inputs.at[!i], tensor))
      return gate;
  }
  return NULL;
}

/* Beyond this, a hard sigmoid is flat. */
static double hard_knee(const kiln_node *gate) {
  double beta = kiln_node_float(gate, "beta", 0.5F);
  return fmax(fabs(beta), fabs(1 - beta)) / fabsf(kiln_node_float(gate, "alpha", 0.2F));
}

/* SiLU is at most 0.28 below its input, and its negative tail must have faded to a step. */
static double range_before_silu(double after) {
  double range = after + 0.28;
  while (range / (1 + exp(range)) > after / INT8_MAX) range += 0.25;
  return range;
}

/* Whether it comes from rectifiers, such as Relu and SiLU, and so is never far below 0. It looks only so far back. */
static bool is_rectified(const kiln_draft *d, const char *tensor, int *budget) {
  const kiln_node *node = kiln_draft_producer(d, tensor);
  if (!node || --*budget < 0) return false;
  if (kiln_node_among(node, "Relu HardSwish")) return true;
  if (kiln_node_is(node, "Mul")) return gate_of(d, node, node->inputs.at[0]) || gate_of(d, node, node->inputs.at[1]);
  if (kiln_node_is(node, "Add") && !is_rectified(d, node->inputs.at[1], budget)) return false;
  return kiln_node_among(node, "Add MaxPool AveragePool Slice Split") && is_rectified(d, node->inputs.at[0], budget);
}

/* A term is at most the sum and the other term together. In a residual block neither can cancel the other, or only
 * where a Relu hides it, and then the larger of the two is enough. */
static double range_of_term(const kiln_draft *d, const kiln_node *add, const char *term, double sum) {
  const char *other = add->inputs.at[!strcmp(add->inputs.at[0], term)], *result = add->outputs.at[0];
  bool before_relu = kiln_draft_is_private(d, result) && kiln_node_is(kiln_draft_readers(d, result).at[0], "Relu");
  int budget = 64;
  bool is_residual =
      kiln_node_is(add, "Add") && is_rectified(d, other, &budget) && (before_relu || is_rectified(d, term, &budget));
  return is_residual ? larger(range_of(d, other), sum) : sum + range_of(d, other);
}

static double range_before(const kiln_draft *d, const kiln_node *reader, const char *tensor) {
  double y = largest_range(d, reader->outputs);
  if (isnan(y)) return NAN;
  const kiln_node *gate = gate_of(d, reader, tensor);
  if (gate) return kiln_node_is(gate, "Sigmoid") ? range_before_silu(y) : fmax(y, hard_knee(gate));
  if (kiln_node_is(reader, "Sigmoid")) return log(INT8_MAX);
  if (kiln_node_is(reader, "Tanh")) return log(2 * INT8_MAX) / 2;
  if (kiln_node_is(reader, "HardSigmoid")) return hard_knee(reader);
  if (kiln_node_is(reader, "HardSwish")) return fmax(y, 3);
  if (kiln_node_among(reader, "Add Sub")) return range_of_term(d, reader, tensor, y);
  return kiln_node_among(reader, MOVERS SELECTORS "Clip Abs Neg") || is_nearest_resize(reader) ? y : NAN;
}

static bool lacks_scale(const kiln_draft *d, const char *tensor) {
  return kiln_draft_is_activation(d, tensor) && kiln_scale_of(d->scales, tensor) == 0 &&
         kiln_is_float(kiln_draft_port(d, tensor)->dtype);
}

static void infer(kiln_draft *d, const char *tensor, double range) {
  float scale = (float)(range / INT8_MAX);
  if (!isnormal(scale)) return;
  kiln_calibration_put(d->scales, tensor, scale);
  d->inferred_scales++;
}

static void infer_from_readers(kiln_draft *d, const char *tensor) {
  if (!lacks_scale(d, tensor) || kiln_names_have(&d->fixed, tensor)) return;
  kiln_node_list readers = kiln_draft_readers(d, tensor);
  double range = 0;
  KILN_EACH(reader, readers) range = larger(range, range_before(d, *reader, tensor));
  infer(d, tensor, range);
}

/* An output of the model gets a scale only from a layer that adds no digits: it is better left in FP16. */
static void infer_from_producer(kiln_draft *d, const kiln_node *node) {
  KILN_EACH(name, node->outputs)
    if (lacks_scale(d, *name) && (!kiln_names_have(&d->fixed, *name) || kiln_node_among(node, MOVERS SELECTORS)))
      infer(d, *name, range_after(d, node));
}

/* A range that was measured before a Relu spends its steps on numbers that the Relu drops, and rounds the rest twice.
 */
static void look_through_relu(kiln_draft *d, const kiln_node *relu) {
  const char *x = relu->inputs.at[0];
  float scale = kiln_scale_of(d->scales, relu->outputs.at[0]);
  if (scale != 0 && !lacks_scale(d, x) && kiln_draft_producer(d, x) && kiln_draft_is_private(d, x))
    kiln_calibration_put(d->scales, x, scale);
}

void kiln_dla_infer_scales(kiln_draft *d) {
  const kiln_source_graph *graph = &d->model->graph;
  KILN_EACH(node, graph->nodes)
    if (kiln_node_is(node, "Relu")) look_through_relu(d, node);
  for (int before = -1; d->scales->entries.count && before != d->inferred_scales;) {
    before = d->inferred_scales;
    KILN_EACH(node, graph->nodes) infer_from_producer(d, node);
    for (int n = graph->nodes.count - 1; graph->nodes.at && n >= 0; n--)
      KILN_EACH(name, graph->nodes.at[n].outputs) infer_from_readers(d, *name);
    KILN_EACH(input, graph->inputs) infer_from_readers(d, input->name);
  }
}

void kiln_dla_share_scales(kiln_draft *d, kiln_node_list layers) {
  kiln_table raised = {.arena = d->index};
  for (bool changed = true; changed;) {
    changed = false;
    KILN_EACH(layer, layers) {
      kiln_names tensors = kiln_node_reads(d->index, *layer);
      KILN_PUSH(d->index, tensors, (*layer)->outputs.at[0]);
      float scale = 0;
      KILN_EACH(name, tensors) scale = fmaxf(scale, kiln_scale_of(d->scales, *name));
      KILN_EACH(name, tensors) {
        if (kiln_draft_constant(d, *name) || kiln_scale_of(d->scales, *name) == scale) continue;
        kiln_calibration_put(d->scales, *name, scale);
        kiln_names_add(&raised, *name);
        changed = true;
      }
    }
  }
  d->raised_scales = (int)raised.count;
}

kiln_calibration *kiln_scales_within(kiln_arena *arena, const kiln_calibration *scales, const kiln_model *model) {
  kiln_calibration *within = kiln_calibration_copy(arena, NULL);
  kiln_names tensors = kiln_tensor_names(arena, model);
  KILN_EACH(name, tensors)
    if (kiln_scale_of(scales, *name) != 0) kiln_calibration_put(within, *name, kiln_scale_of(scales, *name));
  return within;
}
