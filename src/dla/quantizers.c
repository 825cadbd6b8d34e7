/* DLA takes INT8 as a float graph and one symmetric scale for each tensor. */
#include <math.h>

#include "dla/draft.h"

static bool same_numbers(const kiln_draft *d, const char *first, const char *second) {
  kiln_float_list a = kiln_draft_numbers(d, first), b = kiln_draft_numbers(d, second);
  for (int i = 0; i < KILN_MAX(a.count, b.count); i++)
    if ((a.count ? a.at[i % a.count] : 0) != (b.count ? b.at[i % b.count] : 0)) return false;
  return !kiln_draft_is_activation(d, first) && !kiln_draft_is_activation(d, second);
}

/* The quantizer that `node` undoes, if the two can become a scale. */
static const kiln_node *partner_of(const kiln_draft *d, const kiln_node *node) {
  const kiln_node *q = kiln_node_is(node, "DequantizeLinear") ? kiln_draft_producer(d, node->inputs.at[0]) : NULL;
  if (!q || !kiln_node_is(q, "QuantizeLinear")) return NULL;
  kiln_dtype codes = kiln_draft_port(d, q->outputs.at[0])->dtype;
  bool undoes = same_numbers(d, q->inputs.at[1], node->inputs.at[1]) &&
                same_numbers(d, kiln_operand(q, 2), kiln_operand(node, 2)) &&
                kiln_draft_port(d, q->inputs.at[0])->dtype == kiln_draft_port(d, node->outputs.at[0])->dtype;
  return undoes && (codes == KILN_INT8 || codes == KILN_UINT8) ? q : NULL;
}

static bool remove_pair(kiln_draft_pass *p, const kiln_node *q) {
  kiln_draft *d = p->d;
  kiln_float_list scales = kiln_draft_numbers(d, q->inputs.at[1]), zeros = kiln_draft_numbers(d, kiln_operand(q, 2));
  double lowest = kiln_draft_port(d, q->outputs.at[0])->dtype == KILN_INT8 ? INT8_MIN : 0, scale = 0;
  bool symmetric = true, rectifies = true;
  for (int i = 0; i < scales.count; i++) {
    double below = (zeros.count ? zeros.at[i % zeros.count] : 0) - lowest;
    scale = fmax(scale, fabs(scales.at[i]) * (fmax(below - 1, UINT8_MAX - below) / INT8_MAX));
    symmetric &= below == -INT8_MIN;
    rectifies &= below == 0;
  }
  /* Quantizers drop a Relu where the codes have no room for negative numbers, so it must come back. */
  const char *x = q->inputs.at[0];
  bool needs_relu = rectifies && !kiln_names_have(&d->non_negative, x);
  if (rectifies) kiln_names_add(&d->non_negative, p->node->outputs.at[0]);
  KILN_ADD(p, needs_relu ? "Relu" : "Identity", NULL, x);
  kiln_calibration_put(d->scales, p->node->outputs.at[0], (float)scale);
  if (needs_relu) kiln_draft_note(p, q, "becomes a Relu and a scale, since it has no codes for negative numbers");
  else if (!symmetric)
    kiln_draft_note(p, q, "becomes a symmetric scale that covers its range, at up to twice the step");
  if (scales.count > 1) kiln_draft_note(p, q, "becomes one scale, the largest of those of its channels");
  d->removed_quantizers += 1 + (kiln_draft_readers(d, q->outputs.at[0]).at[0] == p->node);
  return true;
}

static bool does_nothing(const kiln_draft *d, const kiln_node *node) {
  if (kiln_node_is(node, "Cast"))
    return kiln_draft_port(d, node->inputs.at[0])->dtype == kiln_draft_port(d, node->outputs.at[0])->dtype;
  if (!kiln_node_is(node, "Dropout")) return kiln_node_among(node, "Concat Sum Max Min") && node->inputs.count == 1;
  const char *mask = node->outputs.count > 1 ? node->outputs.at[1] : "";
  return same_numbers(d, kiln_operand(node, 2), "") && !kiln_draft_readers(d, mask).count &&
         !kiln_names_have(&d->fixed, mask);
}

static void follow_signs(kiln_draft *d, const kiln_node *node) {
  bool keeps =
      kiln_node_among(node, "MaxPool AveragePool GlobalAveragePool Flatten Reshape Transpose Identity Concat Add Mul");
  KILN_EACH(name, node->inputs)
    keeps &= kiln_names_have(&d->non_negative, *name) || (name > node->inputs.at && kiln_node_is(node, "Reshape"));
  if (node->outputs.count && (keeps || kiln_node_among(node, "Relu Sigmoid HardSigmoid Softmax Abs")))
    kiln_names_add(&d->non_negative, node->outputs.at[0]);
}

static bool remove_node(kiln_draft_pass *p) {
  follow_signs(p->d, p->node);
  const kiln_node *q = partner_of(p->d, p->node);
  if (q) return remove_pair(p, q);
  return does_nothing(p->d, p->node) && KILN_ADD(p, "Identity", NULL, p->node->inputs.at[0]);
}

void kiln_dla_remove_quantizers(kiln_draft *d, const kiln_calibration *calibration) {
  kiln_draft_apply(d, remove_node);
  kiln_draft_drop_identities(d, calibration);
}
