/* Random numbers. An engine has no state, so a number is a hash of the node's seed and of its own position: the
 * elements are independent, but every run draws the same ones. */
#include <math.h>
#include <string.h>

#include "ops/operands.h"

/* Nodes without a seed differ by their place in the graph. */
static uint64_t seed_of(const kiln_site *site) {
  const kiln_attribute *seed = kiln_attribute_find(site, "seed", KILN_ATTRIBUTE_FLOAT);
  if (seed) return kiln_hash(seed->floats.at, sizeof(float), 0);
  return kiln_hash(site->node->label, strlen(site->node->label), (uint64_t)site->graph->id_limit);
}

static kiln_value *word(kiln_graph *graph, uint64_t bits) {
  return kiln_scalar_value(graph, KILN_UINT64, (kiln_scalar){.u = bits});
}

static kiln_value *shift_right(kiln_value *x, int places) {
  return kiln_binary(KILN_OP_SHIFT_RIGHT, x, kiln_like(x, places));
}

static kiln_value *fold_bits(kiln_value *x, int places) { return kiln_binary(KILN_OP_XOR, x, shift_right(x, places)); }

/* SplitMix64, whose n-th output depends on n alone. */
static kiln_value *random_bits(kiln_graph *graph, const kiln_shape *shape, uint64_t seed) {
  kiln_layout row_major = kiln_layout_row_major(shape);
  kiln_value *counter = kiln_cast(kiln_ramp(graph, shape, &row_major), KILN_UINT64);
  kiln_value *x = kiln_add(kiln_mul(counter, word(graph, 0x9E3779B97F4A7C15)), word(graph, seed));
  x = kiln_mul(fold_bits(x, 30), word(graph, 0xBF58476D1CE4E5B9));
  x = kiln_mul(fold_bits(x, 27), word(graph, 0x94D049BB133111EB));
  return fold_bits(x, 31);
}

/* From 0 up to, but without, 1: in float64 if that is `dtype`, and else in float32. */
static kiln_value *unit_uniform(kiln_graph *graph, const kiln_shape *shape, kiln_dtype dtype, uint64_t seed) {
  int digits = dtype == KILN_FLOAT64 ? 53 : 24;
  kiln_value *whole = shift_right(random_bits(graph, shape, seed), 64 - digits);
  whole = kiln_cast(whole, dtype == KILN_FLOAT64 ? KILN_FLOAT64 : KILN_FLOAT32);
  return kiln_mul(whole, kiln_like(whole, ldexp(1, -digits)));
}

/* The Box-Muller transform. */
static kiln_value *unit_normal(kiln_graph *graph, const kiln_shape *shape, kiln_dtype dtype, uint64_t seed) {
  kiln_value *u = unit_uniform(graph, shape, dtype, seed);
  kiln_value *turn = unit_uniform(graph, shape, dtype, kiln_hash(&seed, sizeof seed, 1));
  kiln_value *logarithm = kiln_unary(KILN_OP_LOG, kiln_sub(kiln_like(u, 1), u));
  kiln_value *radius = kiln_unary(KILN_OP_SQRT, kiln_mul(logarithm, kiln_like(u, -2)));
  return kiln_mul(radius, kiln_unary(KILN_OP_COS, kiln_mul(turn, kiln_like(u, 2 * M_PI))));
}

static kiln_shape drawn_shape(kiln_site *site) {
  if (site->input_count) return site->inputs[0]->shape;
  const kiln_attribute *dims = kiln_attribute_get(site, "shape", KILN_ATTRIBUTE_INTS);
  return kiln_need_shape(site, kiln_literal(site->graph, KILN_INT64, 1, &(int64_t){dims->ints.count}, dims->ints.at));
}

enum { UNIFORM, NORMAL };

static void lower_random(kiln_site *site) {
  kiln_shape shape = drawn_shape(site);
  kiln_dtype dtype = kiln_attribute_dtype(site, "dtype", site->input_count ? site->inputs[0]->dtype : KILN_FLOAT32);
  if (!kiln_is_float(dtype))
    KILN_REJECT("it would draw %s numbers; set 'dtype' to a float type", kiln_dtype_name(dtype));
  bool normal = site->variant == NORMAL;
  double offset = kiln_attribute_float(site, normal ? "mean" : "low", 0);
  double scale = normal ? kiln_attribute_float(site, "scale", 1) : kiln_attribute_float(site, "high", 1) - offset;
  kiln_value *unit = (normal ? unit_normal : unit_uniform)(site->graph, &shape, dtype, seed_of(site));
  site->outputs[0] = kiln_cast(kiln_add(kiln_mul(unit, kiln_like(unit, scale)), kiln_like(unit, offset)), dtype);
}

static void lower_bernoulli(kiln_site *site) {
  kiln_value *p = kiln_expect_float(site->inputs[0], "the probabilities");
  kiln_value *hit = kiln_less(unit_uniform(site->graph, &p->shape, p->dtype, seed_of(site)), kiln_widen(p));
  site->outputs[0] = kiln_cast(hit, kiln_attribute_dtype(site, "dtype", p->dtype));
}

/* Each sample is the first class whose cumulative probability exceeds a uniform number. */
static void lower_multinomial(kiln_site *site) {
  kiln_value *logits = kiln_widen(kiln_expect_rank(kiln_expect_float(site->inputs[0], "the input"), 2, "the input"));
  kiln_size samples = kiln_size_of(kiln_attribute_int(site, "sample_size", 1)), one = kiln_size_of(1);
  kiln_expect_not_negative(site->graph, samples, "'sample_size' must be at least zero");
  kiln_expect_positive(site->graph, kiln_dim(logits, 1), "the number of classes must be at least one");
  kiln_dtype dtype = kiln_attribute_dtype(site, "dtype", KILN_INT32);
  if (!kiln_is_integer(dtype)) KILN_REJECT("'dtype' is %s; use int32 or int64", kiln_dtype_name(dtype));

  kiln_axis_set classes = kiln_axis_bit(2);
  kiln_value *cumulative = kiln_scan(kiln_softmax(kiln_unsqueeze(logits, kiln_axis_bit(1)), classes), KILN_SUM, 2);
  kiln_value *u =
      unit_uniform(site->graph, &KILN_SHAPE(kiln_dim(logits, 0), samples, one), logits->dtype, seed_of(site));
  kiln_value *mark = kiln_mul(u, kiln_reduce(cumulative, KILN_MAXIMUM, classes)); /* rounding leaves the total off 1 */
  kiln_value *chosen = kiln_reduce(kiln_cast(kiln_less(mark, cumulative), KILN_INT32), KILN_ARGMAX, classes);
  site->outputs[0] = kiln_cast(kiln_squeeze(chosen, classes), dtype);
}

static bool drops_elements(kiln_site *site) {
  kiln_value *ratio = site->inputs[1], *training = site->inputs[2];
  if (!training || !kiln_need_ints(site, kiln_expect_scalar(training, "'training_mode'")).at[0]) return false;
  return !ratio || kiln_need_floats(site, kiln_expect_scalar(ratio, "'ratio'")).at[0] != 0;
}

static void lower_dropout(kiln_site *site) {
  if (drops_elements(site)) KILN_DECLINE("training mode is not supported; export the model in evaluation mode");
  kiln_value *x = site->inputs[0];
  site->outputs[0] = x;
  site->outputs[1] = kiln_broadcast(kiln_int(site->graph, site->opset < 10 ? x->dtype : KILN_BOOL, 1), &x->shape);
}

static const char same_draw[] = "Every run draws the same numbers; for fresh noise, make it an input.";

const kiln_operator kiln_random_operators[] = {
    {"Bernoulli", 1, 1, lower_bernoulli, .limits = same_draw},
    {"Dropout", 1, 3, lower_dropout, .limits = "Training mode is refused unless the ratio is 0."},
    {"Multinomial", 1, 1, lower_multinomial, .limits = same_draw},
    {"RandomNormal", 0, 0, lower_random, NORMAL, .limits = same_draw},
    {"RandomNormalLike", 1, 1, lower_random, NORMAL, .limits = same_draw},
    {"RandomUniform", 0, 0, lower_random, UNIFORM, .limits = same_draw},
    {"RandomUniformLike", 1, 1, lower_random, UNIFORM, .limits = same_draw},
    {0},
};
