/* Sequences and optionals. They exist only while lowering: a sequence is a list of values, and an optional that has a
 * value is that value. */
#include "base/limits.h"
#include "ops/arrange.h"
#include "ops/recurrence.h"

static kiln_value *expect_sequence(kiln_value *x) {
  if (x->primitive != KILN_SEQUENCE) KILN_REJECT("input 0 must be a sequence; build one with SequenceConstruct");
  return x;
}

static kiln_value *expect_tensor(kiln_value *x, const char *what) {
  if (!kiln_is_tensor(x)) KILN_REJECT("%s must be a tensor, not a sequence or an empty optional", what);
  return x;
}

static kiln_value *make_sequence(kiln_graph *graph, kiln_dtype dtype, int count, kiln_value *const *items) {
  for (int i = 0; i < count; i++)
    if (expect_tensor(items[i], "an item")->dtype != dtype)
      KILN_REJECT("the items must all be %s, but one is %s; insert a Cast", kiln_dtype_name(dtype),
                  kiln_dtype_name(items[i]->dtype));
  return kiln_sequence(graph, dtype, count, items);
}

static kiln_value *expect_position(kiln_value *x) {
  return kiln_expect_scalar(kiln_expect_integer(expect_tensor(x, "the position"), "the position"), "the position");
}

/* From 0 to `last`, which is also what it is if left out. */
static int read_position(kiln_site *site, int input, int last) {
  int count = site->inputs[0]->input_count;
  if (last < 0) KILN_REJECT("the sequence is empty");
  if (!site->inputs[input]) return last;
  int64_t position = kiln_need_ints(site, expect_position(site->inputs[input])).at[0];
  if (position < -count || position > last)
    KILN_REJECT("position %" PRId64 " is outside a sequence of %d items; use %d to %d", position, count, -count, last);
  return (int)(position < 0 ? position + count : position);
}

static void lower_sequence_empty(kiln_site *site) {
  site->outputs[0] = kiln_sequence(site->graph, kiln_attribute_dtype(site, "dtype", KILN_FLOAT32), 0, NULL);
}

static void lower_sequence_construct(kiln_site *site) {
  site->outputs[0] = make_sequence(site->graph, site->inputs[0]->dtype, site->input_count, site->inputs);
}

static void lower_sequence_length(kiln_site *site) {
  site->outputs[0] = kiln_int(site->graph, KILN_INT64, expect_sequence(site->inputs[0])->input_count);
}

static void lower_sequence_insert(kiln_site *site) {
  const kiln_value *sequence = expect_sequence(site->inputs[0]);
  int count = sequence->input_count, position = read_position(site, 2, count);
  kiln_value **items = KILN_NEW(site->graph->arena, kiln_value *, count + 1);
  for (int i = 0; i < count; i++) items[i + (i >= position)] = sequence->inputs[i];
  items[position] = site->inputs[1];
  site->outputs[0] = make_sequence(site->graph, count ? sequence->dtype : items[0]->dtype, count + 1, items);
}

static void lower_sequence_erase(kiln_site *site) {
  const kiln_value *sequence = expect_sequence(site->inputs[0]);
  int count = sequence->input_count - 1, position = read_position(site, 1, count);
  kiln_value **items = KILN_NEW(site->graph->arena, kiln_value *, count);
  for (int i = 0; i < count; i++) items[i] = sequence->inputs[i + (i >= position)];
  site->outputs[0] = kiln_sequence(site->graph, sequence->dtype, count, items);
}

static kiln_value *stack(const kiln_value *sequence, int axis) {
  kiln_value **parts = KILN_NEW(sequence->graph->arena, kiln_value *, sequence->input_count);
  for (int i = 0; i < sequence->input_count; i++)
    parts[i] =
        kiln_insert_axis(kiln_expect_rank(sequence->inputs[i], kiln_rank(sequence->inputs[0]), "each item"), axis);
  return kiln_concat(sequence->input_count, parts, axis);
}

static bool has_one_shape(const kiln_value *sequence) {
  for (int i = 1; i < sequence->input_count; i++)
    if (!kiln_shape_same(&sequence->inputs[i]->shape, &sequence->inputs[0]->shape)) return false;
  return sequence->input_count > 0;
}

static void lower_sequence_at(kiln_site *site) {
  const kiln_value *sequence = expect_sequence(site->inputs[0]);
  kiln_value *position = expect_position(site->inputs[1]);
  if (position->tier != KILN_AT_BUILD && has_one_shape(sequence))
    site->outputs[0] = kiln_gather(stack(sequence, 0), 0, position, true);
  else site->outputs[0] = sequence->inputs[read_position(site, 1, sequence->input_count - 1)];
}

static void lower_concat_from_sequence(kiln_site *site) {
  const kiln_value *sequence = expect_sequence(site->inputs[0]);
  if (sequence->input_count == 0) KILN_REJECT("the sequence is empty, so there is nothing to join");
  bool new_axis = kiln_attribute_flag(site, "new_axis", 0);
  int64_t given = kiln_attribute_get(site, "axis", KILN_ATTRIBUTE_INT)->ints.at[0];
  int axis = kiln_axis(given, kiln_rank(sequence->inputs[0]) + new_axis);
  site->outputs[0] = new_axis ? stack(sequence, axis) : kiln_concat(sequence->input_count, sequence->inputs, axis);
}

static kiln_size_list split_lengths(kiln_site *site, kiln_size whole) {
  kiln_value *split = site->inputs[1];
  if (split && kiln_rank(split) > 0) return kiln_need_sizes(site, kiln_expect_integer(split, "'split'"));
  kiln_size each = split ? kiln_need_size(site, split, "'split'") : kiln_size_of(1);
  kiln_expect_at_most(site->graph, kiln_size_of(1), each, "1 must not exceed 'split'");
  int64_t count = kiln_need_constant(site, kiln_size_ceil_div(whole, each));
  if (count > KILN_MOST_SEQUENCE_ITEMS)
    KILN_DECLINE("the sequence would have %" PRId64 " items; the limit is %d", count, KILN_MOST_SEQUENCE_ITEMS);
  kiln_size_list lengths = {0};
  for (int64_t i = 0; i < count; i++)
    KILN_PUSH(site->graph->arena, lengths, i < count - 1 ? each : kiln_size_sub(whole, kiln_size_times(each, i)));
  return lengths;
}

static void lower_split_to_sequence(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  int axis = kiln_axis_attribute(site, 0, kiln_rank(x));
  kiln_size_list lengths = split_lengths(site, kiln_dim(x, axis));
  kiln_size total = kiln_size_of(0), start = kiln_size_of(0);
  KILN_EACH(length, lengths) {
    kiln_expect_not_negative(site->graph, *length, "each entry of 'split' must be at least zero");
    total = kiln_size_add(total, *length);
  }
  kiln_require_equal(site->graph, total, kiln_dim(x, axis), "the sum of 'split' must match the length of the axis");

  bool drops_axis = !site->inputs[1] && !kiln_attribute_flag(site, "keepdims", 1);
  kiln_value **items = KILN_NEW(site->graph->arena, kiln_value *, lengths.count);
  for (int i = 0; i < lengths.count; i++) {
    items[i] = drops_axis ? kiln_pick(x, axis, i) : kiln_slice(x, axis, start, lengths.at[i]);
    start = kiln_size_add(start, lengths.at[i]);
  }
  site->outputs[0] = kiln_sequence(site->graph, x->dtype, lengths.count, items);
}

static void lower_sequence_map(kiln_site *site) {
  kiln_arena *arena = site->graph->arena;
  const kiln_source_graph *body = kiln_attribute_get(site, "body", KILN_ATTRIBUTE_GRAPH)->graph;
  kiln_expect_entries(body->inputs.count, site->input_count, "the body's inputs", "input of the node");
  kiln_expect_entries(body->outputs.count, site->output_count, "the body's outputs", "output of the node");
  int count = expect_sequence(site->inputs[0])->input_count;
  for (int i = 1; i < site->input_count; i++)
    if (site->inputs[i]->primitive == KILN_SEQUENCE)
      kiln_expect_entries(site->inputs[i]->input_count, count, "every sequence", "item of the first");

  kiln_values *mapped = KILN_NEW(arena, kiln_values, site->output_count);
  kiln_value **inputs = KILN_NEW(arena, kiln_value *, site->input_count);
  for (int item = 0; item < count; item++) {
    for (int i = 0; i < site->input_count; i++)
      inputs[i] = site->inputs[i]->primitive == KILN_SEQUENCE ? site->inputs[i]->inputs[item] : site->inputs[i];
    kiln_value **results = kiln_lower_subgraph(site, body, site->graph, inputs);
    for (int i = 0; i < site->output_count; i++) KILN_PUSH(arena, mapped[i], results[i]);
  }
  for (int i = 0; i < site->output_count; i++) {
    kiln_dtype dtype = count ? mapped[i].at[0]->dtype : body->outputs.at[i].dtype;
    site->outputs[i] = make_sequence(site->graph, dtype ? dtype : KILN_FLOAT32, count, mapped[i].at);
  }
}

/* ---- Optionals */

static void lower_optional(kiln_site *site) {
  site->outputs[0] = site->inputs[0] ? site->inputs[0] : kiln_absent(site->graph);
}

static void lower_optional_has_element(kiln_site *site) {
  site->outputs[0] = kiln_int(site->graph, KILN_BOOL, site->inputs[0] && site->inputs[0]->primitive != KILN_ABSENT);
}

static void lower_optional_get_element(kiln_site *site) {
  if (site->inputs[0]->primitive == KILN_ABSENT)
    KILN_REJECT("the optional is empty; test it with OptionalHasElement first");
  site->outputs[0] = site->inputs[0];
}

const kiln_operator kiln_sequence_operators[] = {
    {"ConcatFromSequence", 1, 1, lower_concat_from_sequence, .takes_sequences = true},
    {"Optional", 0, 1, lower_optional, .takes_sequences = true},
    {"OptionalGetElement", 1, 1, lower_optional_get_element, .takes_sequences = true},
    {"OptionalHasElement", 0, 1, lower_optional_has_element, .takes_sequences = true},
    {"SequenceAt", 2, 2, lower_sequence_at, .takes_sequences = true},
    {"SequenceConstruct", 1, KILN_VARIADIC, lower_sequence_construct},
    {"SequenceEmpty", 0, 0, lower_sequence_empty},
    {"SequenceErase", 1, 2, lower_sequence_erase, .takes_sequences = true},
    {"SequenceInsert", 2, 3, lower_sequence_insert, .takes_sequences = true},
    {"SequenceLength", 1, 1, lower_sequence_length, .takes_sequences = true},
    {"SequenceMap", 1, KILN_VARIADIC, lower_sequence_map, .takes_sequences = true},
    {"SplitToSequence", 1, 2, lower_split_to_sequence, .limits = "The engine is specialised by the number of items."},
    {0},
};
