/* Rules that make tensors travel in 8 bits: quantizing moves up to whatever computes the numbers, and dequantizing down
 * to whatever uses them, past all that only moves or picks numbers. */
#include <math.h>

#include "passes/quantized.h"

enum { LONGEST_MOVE = 12, MOST_PARTS = 64, SMALLEST_SHARE = 4 };

static int64_t typical_count(const kiln_value *x) { return kiln_size_typical(kiln_shape_count(&x->shape)); }

/* Whether each result is one of the first input's elements, in a way that an increasing map does not change. */
static bool picks(const kiln_value *value, kiln_dtype steps) {
  if (value->primitive == KILN_POOL) return value->as.window->how == KILN_MAXIMUM && kiln_is_byte(steps);
  if (value->primitive != KILN_TAKE) return false;
  for (int i = 0; i < value->input_count - 1; i++)
    if (kiln_size_least(kiln_dim(value->inputs[0], i)) < 1) return false;
  return true;
}

static kiln_value *pick_from(const kiln_value *value, kiln_value *data) {
  kiln_value *inputs[KILN_MAX_RANK + 1] = {data}, draft = *value;
  for (int i = 1; i < value->input_count; i++) inputs[i] = value->inputs[i];
  draft.dtype = data->dtype;
  const kiln_node *origin = value->graph->origin;
  if (value->origins) value->graph->origin = value->origins->node;
  kiln_value *picked = kiln_remake(value->graph, &draft, inputs);
  value->graph->origin = origin;
  return picked;
}

static bool is_same_step(const kiln_quantization *a, const kiln_quantization *b) {
  return a->zero_point == b->zero_point && fabs(a->scale / b->scale - 1) < 1e-5;
}

/* ---- Upwards */

static bool is_computed(const kiln_value *x) {
  const kiln_value *root = kiln_view_root(x);
  return root->tier == KILN_PER_RUN && root->primitive != KILN_INPUT && root->primitive != KILN_RESULT;
}

static kiln_value *quantize_early(const kiln_quantization *q, kiln_value *x, int reach) {
  kiln_quantization before;
  if (kiln_match_dequantization(x, &before) && before.source->dtype == q->top->dtype && is_same_step(q, &before))
    return before.source;
  if (!reach-- || !is_computed(x)) return kiln_convert_alike(q, x);
  kiln_value *first = x->input_count ? x->inputs[0] : NULL;
  if (kiln_is_view(x) && typical_count(first) / SMALLEST_SHARE <= typical_count(x))
    return kiln_review(x, quantize_early(q, first, reach));
  if (picks(x, q->top->dtype) &&
      (x->primitive == KILN_POOL || (is_computed(first) && typical_count(kiln_view_root(first)) <= typical_count(x))))
    return pick_from(x, quantize_early(q, first, reach));
  if (x->primitive != KILN_CONCAT || x->input_count > MOST_PARTS) return kiln_convert_alike(q, x);
  kiln_value *parts[MOST_PARTS];
  /* Parts may share their own parts, so only a short way is followed from here. */
  for (int i = 0; i < x->input_count; i++) parts[i] = quantize_early(q, x->inputs[i], reach / 2 + 1);
  return kiln_concat(x->input_count, parts, x->as.axis);
}

static kiln_value *raise_quantization(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_quantization q;
  if (!kiln_is_8_bit_factor(value->dtype) || !kiln_match_quantization(value, &q)) return NULL;
  return quantize_early(&q, q.source, LONGEST_MOVE);
}

/* ---- Downwards */

static kiln_value *pick_steps(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_quantization q;
  if (value->tier != KILN_PER_RUN || !kiln_match_dequantization(value->inputs[0], &q)) return NULL;
  return picks(value, q.source->dtype) ? kiln_convert_alike(&q, pick_from(value, q.source)) : NULL;
}

static kiln_value *join_steps(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_quantization first, q;
  kiln_value *parts[MOST_PARTS];
  if (value->input_count > MOST_PARTS || !kiln_match_dequantization(value->inputs[0], &first)) return NULL;
  for (int i = 0; i < value->input_count; i++) {
    if (!kiln_match_dequantization(value->inputs[i], &q) || q.source->dtype != first.source->dtype ||
        q.scale != first.scale || q.zero_point != first.zero_point)
      return NULL;
    parts[i] = q.source;
  }
  return kiln_convert_alike(&first, kiln_concat(value->input_count, parts, value->as.axis));
}

const kiln_rule kiln_step_moving_rules[] = {
    {"raise-quantization", KILN_MAP, raise_quantization},
    {"pool-steps", KILN_POOL, pick_steps},
    {"take-steps", KILN_TAKE, pick_steps},
    {"join-steps", KILN_CONCAT, join_steps},
    {0},
};

/* ---- Zero points */

/* int8 about -128 is uint8 about 0, and uint8 about 128 is int8 about 0, which leaves products nothing to correct. */
static kiln_value *centre_on_zero(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  if (value->as.op != KILN_OP_SUB || !kiln_widens_steps(value->inputs[0]) || value->inputs[0]->uses != 1) return NULL;
  const kiln_value *steps = value->inputs[0]->inputs[0];
  if (!kiln_is_map(steps, KILN_OP_QUANTIZE) || !kiln_is_byte(steps->dtype) || steps->uses != 1) return NULL;
  bool is_signed = steps->dtype == KILN_INT8;
  double zero_point = is_signed ? -128 : 128;
  if (!kiln_is_number(steps->inputs[1], zero_point) || !kiln_is_number(value->inputs[1], zero_point)) return NULL;
  return kiln_cast(kiln_quantize(steps->inputs[0], NULL, is_signed ? KILN_UINT8 : KILN_INT8), value->dtype);
}

const kiln_rule kiln_centring_rules[] = {{"centre-on-zero", KILN_MAP, centre_on_zero}, {0}};
