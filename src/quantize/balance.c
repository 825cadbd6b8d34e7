#include <math.h>

#include "quantize/channels.h"
#include "quantize/quantize.h"

/* A channel is left room above the peak that the samples showed, and one that they never woke still has some range. */
#define HEADROOM 1.25
#define LEAST_FACTOR (1.0 / 32)
/* Balancing costs a multiplication in an epilogue, so it must take this much off the squared error. */
#define LEAST_GAIN 0.3

enum { MOST_OUTPUTS_JUDGED = 64 };

/* A product's weight: a row of `terms` numbers for each of its `outputs`. */
typedef struct {
  kiln_array array;
  int axis;
  int64_t outputs, terms, taps, groups;
} matrix;

static matrix matrix_of(kiln_arena *arena, const kiln_survey *survey, const kiln_node *node) {
  kiln_array stored = kiln_constant_evaluate(arena, kiln_survey_value(survey, node->inputs.at[1]));
  int64_t count = kiln_array_count(&stored);
  matrix m = {kiln_array_dense(KILN_FLOAT32, stored.rank, stored.dims, KILN_NEW(arena, float, count)),
              kiln_output_axis(node, 1, stored.rank), .taps = 1, .groups = kiln_node_int(node, "group", 1)};
  kiln_array_copy(&m.array, &stored);
  m.outputs = stored.dims[m.axis];
  m.terms = count / m.outputs;
  for (int i = 2; i < stored.rank; i++) m.taps *= stored.dims[i];
  return m;
}

static int64_t place_of(const matrix *m, int64_t output, int64_t term) {
  return m->axis ? term * m->outputs + output : output * m->terms + term;
}

/* The channel of an output's first term. Each channel has `taps` terms in a row. */
static int64_t first_channel(const matrix *m, int64_t output) {
  return output / (m->outputs / m->groups) * (m->terms / m->taps);
}

/* ---- Choosing */

/* The expected squared error of some outputs, but for a constant: rounding adds independent noise of a step's size to
 * both factors. What the means contribute does not count if the bias takes it back. */
static double rounding_error(const matrix *m, const kiln_balance *b, bool corrected) {
  double error = 0;
  for (int64_t output = 0; output < m->outputs; output += kiln_ceil_div(m->outputs, MOST_OUTPUTS_JUDGED)) {
    double weights = 0, peak = 0, activations = 0;
    for (int64_t term = 0; term < m->terms; term++) {
      int64_t i = first_channel(m, output) + term / m->taps;
      const kiln_channel *channel = &b->channels->at[i];
      double factor = b->factors ? b->factors[i] : 1, w = ((float *)m->array.data)[place_of(m, output, term)] * factor;
      weights += w * w;
      peak = KILN_MAX(peak, w * w);
      activations += (channel->square - (corrected ? channel->mean * channel->mean : 0)) / (factor * factor);
    }
    error += b->range * b->range * weights + peak * activations;
  }
  return error;
}

/* A strength of 1 gives all channels the same range, and moves the whole difficulty to the weights. */
static kiln_balance with_strength(kiln_arena *arena, const kiln_channels *channels, double strength) {
  double *factors = KILN_NEW(arena, double, channels->count), peak = 0;
  for (int i = 0; i < channels->count; i++) peak = fmax(peak, channels->at[i].peak);
  for (int i = 0; i < channels->count; i++) {
    double factor = pow(fmin(1, fmax(HEADROOM * channels->at[i].peak / peak, LEAST_FACTOR)), strength);
    /* Its inverse is a number of every float type. */
    factors[i] = 1 / kiln_scalar_cast((kiln_scalar){.f = 1 / factor}, KILN_FLOAT64, KILN_BFLOAT16).f;
  }
  return (kiln_balance){channels, factors, peak};
}

kiln_balance kiln_choose_balance(kiln_arena *arena, const kiln_survey *survey, const kiln_channels *channels,
                                 double range, int reader_count, const kiln_node *const *readers) {
  const kiln_balance choices[] = {{channels, NULL, range},
                                  with_strength(arena, channels, 0.5),
                                  with_strength(arena, channels, 0.75),
                                  with_strength(arena, channels, 1)};
  double shares[KILN_COUNT(choices)] = {1 - LEAST_GAIN};
  for (int r = 0; r < reader_count; r++) {
    kiln_arena *scratch = kiln_arena_create(arena);
    matrix m = matrix_of(scratch, survey, readers[r]);
    double plain = rounding_error(&m, choices, kiln_is_convolution(readers[r]));
    for (int i = 1; i < KILN_COUNT(choices); i++)
      shares[i] += rounding_error(&m, &choices[i], kiln_is_convolution(readers[r])) / plain / reader_count;
    kiln_arena_destroy(scratch);
  }
  int best = 0;
  for (int i = 1; i < KILN_COUNT(choices); i++)
    if (shares[i] < shares[best]) best = i;
  return choices[best];
}

/* ---- Applying */

/* It goes before a max pool, where the layer that computes the tensor can do it, and still store 8 bits. */
const char *kiln_balance_tensor(kiln_composer *c, const kiln_survey *survey, const char *name,
                                const kiln_balance *balance) {
  const kiln_channels *channels = balance->channels;
  const kiln_value *value = kiln_survey_value(survey, name);
  const kiln_node *pool = kiln_survey_producer(survey, name);
  const char *result = kiln_compose_name(c, name, "balanced");
  if (kiln_node_is(pool, "MaxPool") && pool->outputs.count == 1 && channels->axis == 1) {
    const char *input = kiln_balance_tensor(c, survey, pool->inputs.at[0], balance);
    kiln_node *copy = kiln_compose_copy(c, pool);
    copy->name = copy->label = copy->outputs.at[0] = result;
    copy->inputs.at[0] = input;
    return result;
  }
  void *gains = kiln_allocate(c->arena, (size_t)channels->count, kiln_dtype_bytes(value->dtype));
  for (int i = 0; i < channels->count; i++)
    kiln_cast_elements((char *)gains + (size_t)i * kiln_dtype_bytes(value->dtype), value->dtype, 1,
                       &(double){1 / balance->factors[i]}, KILN_FLOAT64, 1, 1);
  int64_t dims[KILN_MAX_RANK];
  for (int i = 0; i < KILN_MAX_RANK; i++) dims[i] = i ? 1 : channels->count;
  int rank = kiln_rank(value) - channels->axis;
  KILN_COMPOSE(c, "Mul", result, name,
               kiln_compose_weight(c, kiln_compose_name(c, name, "gains"), value->dtype, rank, dims, gains));
  return result;
}

static void correct_bias(kiln_composer *c, kiln_arena *scratch, const kiln_survey *survey, kiln_node *node,
                         const matrix *m, const kiln_coded_weight *coded, const kiln_balance *b) {
  const kiln_value *old = node->inputs.count > 2 ? kiln_survey_value(survey, node->inputs.at[2]) : NULL;
  if (old && (old->tier != KILN_AT_BUILD || kiln_rank(old) != 1 || !kiln_size_is(kiln_dim(old, 0), m->outputs))) return;
  double *bias = KILN_NEW(scratch, double, m->outputs);
  if (old) {
    kiln_array stored = kiln_constant_evaluate(scratch, old),
               wide = kiln_array_dense(KILN_FLOAT64, 1, stored.dims, bias);
    kiln_array_copy(&wide, &stored);
  }
  for (int64_t output = 0, at = 0; output < m->outputs; output++) {
    for (int64_t i = first_channel(m, output), end = i + m->terms / m->taps; i < end; i++) {
      double error = 0;
      for (int64_t tap = 0; tap < m->taps; tap++, at++)
        error += ((const int8_t *)coded->codes)[at] * coded->scales[output] - ((float *)m->array.data)[at];
      bias[output] -= error * b->channels->at[i].mean / (b->factors ? b->factors[i] : 1);
    }
  }
  node->inputs.count = 2;
  KILN_PUSH(c->arena, node->inputs,
            kiln_compose_numbers(c, kiln_compose_name(c, node->label, "bias"), coded->real, (int)m->outputs, bias));
}

void kiln_fit_weights(kiln_composer *c, kiln_threads *threads, const kiln_survey *survey, kiln_node *node,
                      const kiln_balance *balance) {
  kiln_arena *scratch = kiln_arena_create(c->arena);
  const kiln_value *value = kiln_survey_value(survey, node->inputs.at[1]);
  matrix m = matrix_of(scratch, survey, node);
  kiln_constant_evict(value);
  float *w = m.array.data;
  /* In the order in which they lie. */
  for (int64_t at = 0; balance->factors && at < m.outputs * m.terms;) {
    int64_t channel = m.axis ? at / m.outputs : first_channel(&m, at / m.terms) + at % m.terms / m.taps;
    for (int64_t end = at + (m.axis ? m.outputs : m.taps); at < end; at++) w[at] *= (float)balance->factors[channel];
  }
  kiln_coded_weight coded =
      kiln_code_weight(c, scratch, threads, node->inputs.at[1], &m.array, value->dtype, m.axis, KILN_INT8);
  node->inputs.at[1] = coded.name;
  if (kiln_is_convolution(node)) correct_bias(c, scratch, survey, node, &m, &coded, balance);
  kiln_arena_destroy(scratch);
}
