/* RNN, GRU and LSTM. The inputs of all steps are projected at once, so a step multiplies only the hidden state. */
#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/named_activation.h"
#include "ops/recurrence.h"

typedef enum { RNN, GRU, LSTM } cell_kind;
enum { X, W, R, B, SEQUENCE_LENS, INITIAL_H, INITIAL_C, P, OPERAND_COUNT };
enum { MAX_ACTIVATIONS = 3, UNROLLED_STEPS = 64 };

static const struct {
  int gates, states, activation_count;
  const char *activations[MAX_ACTIVATIONS];
} cells[] = {
    [RNN] = {1, 1, 1, {"Tanh"}},
    [GRU] = {3, 1, 2, {"Sigmoid", "Tanh"}},
    [LSTM] = {4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

/* One direction of a layer. */
typedef struct {
  kiln_site *site;
  kiln_size hidden;
  const kiln_named_activation *activations;
  kiln_value *projected;  /* [steps, batch, gates * hidden], biased, in the order of the trips */
  kiln_value *live;       /* [steps, batch, 1], in that order: whether a step is within its sequence; or NULL */
  kiln_value *weights;    /* [hidden, gates * hidden] */
  kiln_value *reset_bias; /* [hidden]: what a GRU adds before it resets; or NULL */
  kiln_value *peepholes;  /* [3 * hidden], or NULL */
} layer;

static kiln_value *gate(const layer *self, kiln_value *x, int index) {
  return kiln_part(x, kiln_rank(x) - 1, index, self->hidden);
}

static kiln_value *activate(const layer *self, int index, kiln_value *x) {
  const kiln_attribute *clip = kiln_attribute_find(self->site, "clip", KILN_ATTRIBUTE_FLOAT);
  if (clip) x = kiln_clamp(x, kiln_like(x, -clip->floats.at[0]), kiln_like(x, clip->floats.at[0]));
  return kiln_activate(&self->activations[index], x);
}

/* ---- Cells */

static void gru_cell(const layer *self, kiln_trip *trip, kiln_value *input, kiln_value *weights) {
  enum { UPDATE, RESET, CANDIDATE };
  bool linear_first = kiln_attribute_int(self->site, "linear_before_reset", 0);
  kiln_value *h = trip->state[0];
  kiln_size early_width = kiln_size_times(self->hidden, linear_first ? 3 : 2);
  kiln_value *early = kiln_matmul(h, kiln_part(weights, 1, 0, early_width));
  kiln_value *update = activate(self, 0, kiln_add(gate(self, input, UPDATE), gate(self, early, UPDATE)));
  kiln_value *reset = activate(self, 0, kiln_add(gate(self, input, RESET), gate(self, early, RESET)));

  kiln_value *recalled =
      linear_first ? gate(self, early, CANDIDATE) : kiln_matmul(kiln_mul(reset, h), gate(self, weights, CANDIDATE));
  if (self->reset_bias) recalled = kiln_add(recalled, kiln_trip_use(trip, self->reset_bias));
  if (linear_first) recalled = kiln_mul(recalled, reset);
  kiln_value *candidate = activate(self, 1, kiln_add(gate(self, input, CANDIDATE), recalled));
  trip->state[0] = kiln_add(kiln_mul(kiln_sub(kiln_like(h, 1), update), candidate), kiln_mul(update, h));
}

static kiln_value *lstm_gate(const layer *self, const kiln_trip *trip, kiln_value *sums, int index, kiln_value *cell) {
  kiln_value *sum = gate(self, sums, index);
  if (self->peepholes) sum = kiln_add(sum, kiln_mul(gate(self, kiln_trip_use(trip, self->peepholes), index), cell));
  return activate(self, 0, sum);
}

static void lstm_cell(const layer *self, kiln_trip *trip, kiln_value *input, kiln_value *weights) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  kiln_value *sums = kiln_add(kiln_matmul(trip->state[0], weights), input), *cell = trip->state[1];
  kiln_value *admit = lstm_gate(self, trip, sums, INPUT, cell);
  kiln_value *keep = kiln_attribute_flag(self->site, "input_forget", 0) ? kiln_sub(kiln_like(admit, 1), admit)
                                                                        : lstm_gate(self, trip, sums, FORGET, cell);
  cell = kiln_add(kiln_mul(keep, cell), kiln_mul(admit, activate(self, 1, gate(self, sums, CANDIDATE))));
  trip->state[0] = kiln_mul(lstm_gate(self, trip, sums, OUTPUT, cell), kiln_activate(&self->activations[2], cell));
  trip->state[1] = cell;
}

static void step(kiln_trip *trip, const void *context) {
  const layer *self = context;
  cell_kind kind = self->site->variant;
  kiln_value *before[] = {trip->state[0], trip->state[cells[kind].states - 1]};
  kiln_value *input = kiln_trip_element(trip, self->projected), *weights = kiln_trip_use(trip, self->weights);
  switch (kind) {
  case RNN: trip->state[0] = activate(self, 0, kiln_add(kiln_matmul(trip->state[0], weights), input)); break;
  case GRU: gru_cell(self, trip, input, weights); break;
  case LSTM: lstm_cell(self, trip, input, weights); break;
  }
  trip->records[0] = trip->state[0];
  if (!self->live) return;
  kiln_value *live = kiln_trip_element(trip, self->live);
  trip->records[0] = kiln_select(live, trip->state[0], kiln_like(input, 0));
  trip->state[0] = kiln_select(live, trip->state[0], before[0]);
  if (kind == LSTM) trip->state[1] = kiln_select(live, trip->state[1], before[1]);
}

/* ---- The layer */

/* Each activation takes as many parameters from the two lists as it has. */
static void read_activations(const kiln_site *site, int directions, kiln_named_activation *out_activations) {
  const kiln_attribute *names = kiln_attribute_find(site, "activations", KILN_ATTRIBUTE_STRINGS);
  const kiln_attribute *alphas = kiln_attribute_find(site, "activation_alpha", KILN_ATTRIBUTE_FLOATS);
  const kiln_attribute *betas = kiln_attribute_find(site, "activation_beta", KILN_ATTRIBUTE_FLOATS);
  int each = cells[site->variant].activation_count, count = directions * each;
  if (names && names->strings.count < count)
    KILN_REJECT("attribute 'activations' must have %d names, but it has %d", count, names->strings.count);
  for (int i = 0, alpha = 0, beta = 0; i < count; i++) {
    kiln_named_activation *next = &out_activations[i];
    *next = kiln_activation_named(names ? names->strings.at[i] : cells[site->variant].activations[i % each]);
    if (next->parameter_count >= 1 && alphas && alpha < alphas->floats.count) next->alpha = alphas->floats.at[alpha++];
    if (next->parameter_count == 2 && betas && beta < betas->floats.count) next->beta = betas->floats.at[beta++];
  }
}

/* Checks the operands, and gives them widened, with steps or directions first. */
static void read_operands(kiln_site *site, int direction_count, kiln_value **out_operands) {
  bool batch_first = kiln_attribute_flag(site, "layout", 0);
  kiln_value *x = kiln_expect_rank(kiln_expect_float(site->inputs[X], "'X'"), 3, "'X'");
  out_operands[X] = x = kiln_widen(batch_first ? kiln_swap_axes(x, 0, 1) : x);
  kiln_size hidden = kiln_dim(kiln_expect_rank(site->inputs[R], 3, "'R'"), 2);
  if (kiln_attribute_find(site, "hidden_size", KILN_ATTRIBUTE_INT))
    hidden = kiln_size_of(kiln_attribute_count(site, "hidden_size", 1, 0));

  kiln_size directions = kiln_size_of(direction_count), batch = kiln_dim(x, 1);
  kiln_size gates = kiln_size_times(hidden, cells[site->variant].gates);
  kiln_shape state = batch_first ? KILN_SHAPE(batch, directions, hidden) : KILN_SHAPE(directions, batch, hidden);
  const struct {
    const char *name;
    kiln_shape shape;
  } expected[] = {
      [W] = {"W", KILN_SHAPE(directions, gates, kiln_dim(x, 2))},
      [R] = {"R", KILN_SHAPE(directions, gates, hidden)},
      [B] = {"B", KILN_SHAPE(directions, kiln_size_times(gates, 2))},
      [SEQUENCE_LENS] = {"sequence_lens", KILN_SHAPE(batch)},
      [INITIAL_H] = {"initial_h", state},
      [INITIAL_C] = {"initial_c", state},
      [P] = {"P", KILN_SHAPE(directions, kiln_size_times(hidden, 3))},
  };
  for (int i = W; i < site->input_count; i++)
    if (site->inputs[i])
      out_operands[i] = kiln_widen(kiln_expect_shape(site->inputs[i], expected[i].name, expected[i].shape));
  for (int i = INITIAL_H; i <= INITIAL_C; i++) {
    if (!out_operands[i]) out_operands[i] = kiln_filled(site->graph, x->dtype, state, 0);
    if (batch_first) out_operands[i] = kiln_swap_axes(out_operands[i], 0, 1);
  }
}

/* Adds both biases to the projected input, except for what a GRU must add in each step. */
static void apply_biases(layer *self, kiln_value *biases) {
  kiln_size width = kiln_dim(self->projected, 2);
  kiln_value *recurrent = kiln_part(biases, 0, 1, width);
  if (self->site->variant == GRU) {
    self->reset_bias = gate(self, recurrent, 2);
    recurrent = kiln_part(recurrent, 0, 0, kiln_size_times(self->hidden, 2));
    recurrent = kiln_surround(recurrent, 0, kiln_size_of(0), self->hidden, kiln_like(recurrent, 0));
  }
  self->projected = kiln_add(self->projected, kiln_add(kiln_part(biases, 0, 0, width), recurrent));
}

/* Gives Y, Y_h and Y_c of one direction, each with an axis for the directions. */
static void run_direction(kiln_site *site, kiln_value *const *operands, int direction, bool backward,
                          const kiln_named_activation *activations, kiln_value **out_results) {
  kiln_size steps = kiln_dim(operands[X], 0);
  layer self = {.site = site, .hidden = kiln_dim(operands[R], 2), .activations = activations};
  self.weights = kiln_swap_axes(kiln_pick(operands[R], 0, direction), 0, 1);
  self.projected = kiln_matmul(operands[X], kiln_swap_axes(kiln_pick(operands[W], 0, direction), 0, 1));
  if (operands[B]) apply_biases(&self, kiln_pick(operands[B], 0, direction));
  if (backward) self.projected = kiln_reverse(self.projected, 0);
  if (operands[P]) self.peepholes = kiln_pick(operands[P], 0, direction);
  if (operands[SEQUENCE_LENS]) {
    kiln_value *lengths = kiln_cast(kiln_expect_integer(operands[SEQUENCE_LENS], "'sequence_lens'"), KILN_INT64);
    self.live = kiln_less(kiln_iota_along(site->graph, steps, 0, 3), kiln_place_at(lengths, 1, 3));
    if (backward) self.live = kiln_reverse(self.live, 0);
  }

  int states = cells[site->variant].states;
  kiln_value *initial[] = {kiln_pick(operands[INITIAL_H], 0, direction), kiln_pick(operands[INITIAL_C], 0, direction)};
  kiln_value *const *results =
      kiln_recur(site, &(kiln_recurrence){steps, NULL, states, 1, initial, step, &self, UNROLLED_STEPS});
  out_results[0] = kiln_insert_axis(backward ? kiln_reverse(results[states], 0) : results[states], 1);
  for (int i = 0; i < states; i++) out_results[i + 1] = kiln_insert_axis(results[i], 0);
}

static void lower_recurrent(kiln_site *site) {
  enum { FORWARD, REVERSE, BIDIRECTIONAL };
  int direction = kiln_attribute_choice(site, "direction", KILN_CHOICES("forward", "reverse", "bidirectional"));
  int direction_count = direction == BIDIRECTIONAL ? 2 : 1;
  kiln_named_activation activations[2 * MAX_ACTIVATIONS];
  read_activations(site, direction_count, activations);
  kiln_value *operands[OPERAND_COUNT] = {0}, *results[2][3] = {0};
  read_operands(site, direction_count, operands);
  for (int d = 0; d < direction_count; d++)
    run_direction(site, operands, d, d == 1 || direction == REVERSE,
                  &activations[(ptrdiff_t)d * cells[site->variant].activation_count], results[d]);

  for (int i = 0; i <= cells[site->variant].states; i++) {
    int direction_axis = i == 0 ? 1 : 0;
    kiln_value *y = direction_count == 1 ? results[0][i] : kiln_join(results[0][i], results[1][i], direction_axis);
    if (kiln_attribute_flag(site, "layout", 0)) y = kiln_move_axis(y, direction_axis + 1, 0);
    site->outputs[i] = kiln_cast(y, site->inputs[X]->dtype);
  }
}

static const char waits_when[] = "The host takes part only if the number of steps is dynamic or above 64.";

const kiln_operator kiln_recurrent_operators[] = {
    {"GRU", 3, 6, lower_recurrent, GRU, .waits = true, .limits = waits_when},
    {"LSTM", 3, 8, lower_recurrent, LSTM, .waits = true, .limits = waits_when},
    {"RNN", 3, 6, lower_recurrent, RNN, .waits = true, .limits = waits_when},
    {0},
};
