/* Softmax and its relatives, and the losses built on them. */
#include "ops/operands.h"

/* Before opset 13 these work on every axis from `axis` on. */
static void axis_span(const kiln_site *site, int *out_first, int *out_end) {
  int rank = kiln_rank(kiln_expect_float(site->inputs[0], "the input"));
  *out_first = kiln_axis_attribute(site, site->opset < 13 ? 1 : -1, rank);
  *out_end = site->opset < 13 ? rank : *out_first + 1;
}

static kiln_axis_set softmax_axes(const kiln_site *site) {
  int first, end;
  axis_span(site, &first, &end);
  return kiln_axis_range(first, end);
}

static void lower_softmax(kiln_site *site) { site->outputs[0] = kiln_softmax(site->inputs[0], softmax_axes(site)); }

/* In at least float32. */
static kiln_value *log_softmax(kiln_value *x, kiln_axis_set axes) {
  x = kiln_widen(x);
  kiln_value *shifted = kiln_sub(x, kiln_reduce(x, KILN_MAXIMUM, axes));
  return kiln_sub(shifted, kiln_unary(KILN_OP_LOG, kiln_reduce(kiln_unary(KILN_OP_EXP, shifted), KILN_SUM, axes)));
}

static void lower_log_softmax(kiln_site *site) {
  site->outputs[0] = kiln_cast(log_softmax(site->inputs[0], softmax_axes(site)), site->inputs[0]->dtype);
}

static void lower_hardmax(kiln_site *site) {
  int axis, end;
  axis_span(site, &axis, &end);
  kiln_value *x = site->inputs[0], *rows = kiln_merge_axes(x, axis, end);
  kiln_value *places = kiln_iota_along(site->graph, kiln_dim(rows, axis), axis, kiln_rank(rows));
  kiln_value *hot = kiln_equal(places, kiln_reduce(rows, KILN_ARGMAX, kiln_axis_bit(axis)));
  site->outputs[0] = kiln_reshape(kiln_cast(hot, x->dtype), x->shape);
}

/* ---- Losses. Scores are [N, classes, rest..] and targets [N, rest..]. */

static kiln_value *loss_scores(const kiln_site *site) {
  return kiln_expect_least_rank(kiln_expect_float(site->inputs[0], "the scores"), 2, "the scores");
}

static kiln_value *loss_targets(const kiln_site *site) {
  const kiln_shape *scores = &site->inputs[0]->shape;
  kiln_shape expected = KILN_SHAPE(scores->dims[0]);
  kiln_shape_append(&expected, scores, 2, scores->rank);
  kiln_expect_same_shape(site->inputs[1], &expected, "the targets must match the scores without their class axis");
  return kiln_cast(kiln_expect_integer(site->inputs[1], "the targets"), KILN_INT64);
}

/* The weight of each target. */
static kiln_value *loss_weights(const kiln_site *site, const kiln_value *scores, kiln_value *targets) {
  kiln_value *weights = site->inputs[2];
  if (!weights) return kiln_broadcast(kiln_like(scores, 1), &targets->shape);
  kiln_expect_same_shape(weights, &KILN_SHAPE(kiln_dim(scores, 1)), "there must be as many weights as classes");
  return kiln_gather(kiln_widen(weights), 0, targets, true);
}

static kiln_value *likelihood_loss(kiln_site *site, kiln_value *log_probabilities) {
  enum { MEAN, SUM, NONE };
  int reduction = kiln_attribute_choice(site, "reduction", KILN_CHOICES("mean", "sum", "none"));
  const kiln_attribute *ignore = kiln_attribute_find(site, "ignore_index", KILN_ATTRIBUTE_INT);
  kiln_value *targets = loss_targets(site), *ignored = kiln_int(site->graph, KILN_BOOL, 0);
  if (ignore) ignored = kiln_equal(targets, kiln_int(site->graph, KILN_INT64, ignore->ints.at[0]));
  targets = kiln_select(ignored, kiln_like(targets, 0), targets);

  kiln_axis_set class_axis = kiln_axis_bit(1), all = kiln_axis_range(0, kiln_rank(targets));
  kiln_value *chosen = kiln_take_along(log_probabilities, 1, kiln_unsqueeze(targets, class_axis), true);
  kiln_value *weights = loss_weights(site, log_probabilities, targets), *zero = kiln_like(chosen, 0);
  kiln_value *loss = kiln_mul(kiln_unary(KILN_OP_NEG, kiln_squeeze(chosen, class_axis)), weights);
  loss = kiln_select(ignored, zero, loss);
  if (reduction != NONE) loss = kiln_reduce(loss, KILN_SUM, all);
  if (reduction == MEAN) loss = kiln_div(loss, kiln_reduce(kiln_select(ignored, zero, weights), KILN_SUM, all));
  return kiln_cast(reduction == NONE ? loss : kiln_squeeze(loss, all), site->inputs[0]->dtype);
}

static void lower_likelihood_loss(kiln_site *site) {
  site->outputs[0] = likelihood_loss(site, kiln_widen(loss_scores(site)));
}

static void lower_cross_entropy_loss(kiln_site *site) {
  kiln_value *log_probabilities = log_softmax(loss_scores(site), kiln_axis_bit(1));
  site->outputs[0] = likelihood_loss(site, log_probabilities);
  site->outputs[1] = kiln_cast(log_probabilities, site->inputs[0]->dtype);
}

const kiln_operator kiln_softmax_operators[] = {
    {"Hardmax", 1, 1, lower_hardmax},
    {"LogSoftmax", 1, 1, lower_log_softmax},
    {"NegativeLogLikelihoodLoss", 2, 3, lower_likelihood_loss},
    {"Softmax", 1, 1, lower_softmax},
    {"SoftmaxCrossEntropyLoss", 2, 3, lower_cross_entropy_loss},
    {0},
};
