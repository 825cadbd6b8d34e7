/* If, Loop and Scan. */
#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/recurrence.h"

static const kiln_source_graph *read_body(const kiln_site *site, const char *name, int inputs, int outputs) {
  const kiln_source_graph *body = kiln_attribute_get(site, name, KILN_ATTRIBUTE_GRAPH)->graph;
  if (body->inputs.count != inputs)
    KILN_REJECT("'%s' must have %d inputs for this node, but it has %d", name, inputs, body->inputs.count);
  if (body->outputs.count < outputs)
    KILN_REJECT("'%s' must have %d outputs for this node, but it has %d", name, outputs, body->outputs.count);
  return body;
}

static void set_outputs(kiln_site *site, kiln_value *const *values) {
  for (int i = 0; i < site->output_count; i++) site->outputs[i] = values[i];
}

static kiln_value *tensor_input(const kiln_site *site, int index) {
  kiln_value *x = site->inputs[index];
  if (!x) KILN_REJECT("input %d is missing", index);
  if (!kiln_is_tensor(x)) KILN_REJECT("input %d must be a tensor, not a sequence or an empty optional", index);
  return x;
}

static kiln_value *as_condition(kiln_value *x) {
  if (!kiln_is_tensor(x)) KILN_REJECT("the condition must be a tensor, not a sequence or an empty optional");
  return kiln_expect_scalar(kiln_expect_bool(x, "the condition"), "the condition");
}

/* ---- If */

/* NULL if the branches differ in more than the lengths of axes, so that what follows depends on the choice. */
static kiln_value *const *branch_at_run_time(kiln_site *site, kiln_size condition,
                                             const kiln_source_graph *const *branches) {
  int first_symbol = kiln_symbol_count(site->graph->sizes);
  kiln_graph *bodies[2];
  kiln_value **results[2];
  for (int b = 0; b < 2; b++) {
    bodies[b] = kiln_body_create(site->graph);
    results[b] = kiln_lower_subgraph(site, branches[b], bodies[b], NULL);
  }
  for (int i = 0; i < site->output_count; i++) {
    kiln_value *first = results[0][i], *second = results[1][i];
    if (!kiln_is_tensor(first) || !kiln_is_tensor(second)) return NULL;
    if (first->dtype != second->dtype)
      KILN_REJECT("output %d is %s in one branch and %s in the other; insert a Cast", i, kiln_dtype_name(first->dtype),
                  kiln_dtype_name(second->dtype));
    if (kiln_rank(first) != kiln_rank(second)) return NULL;
    kiln_graph_add_output(bodies[0], first);
    kiln_graph_add_output(bodies[1], second);
  }
  return kiln_if(condition, bodies[0], bodies[1], first_symbol);
}

static void lower_if(kiln_site *site) {
  const kiln_source_graph *branches[] = {read_body(site, "then_branch", 0, site->output_count),
                                         read_body(site, "else_branch", 0, site->output_count)};
  kiln_size condition = kiln_need_sizes(site, as_condition(site->inputs[0])).at[0];
  kiln_value *const *results = kiln_size_is_constant(condition) ? NULL : branch_at_run_time(site, condition, branches);
  if (!results) results = kiln_lower_subgraph(site, branches[!kiln_need_constant(site, condition)], site->graph, NULL);
  set_outputs(site, results);
}

/* ---- Loop */

typedef struct {
  kiln_site *site;
  const kiln_source_graph *body;
  int state_count, record_count;
  kiln_values scanned; /* Scan's, with the scanned axis first and in the order of the trips */
} body_call;

static void keep_results(kiln_trip *trip, const body_call *call, kiln_value *const *results) {
  for (int i = 0; i < call->state_count; i++) trip->state[i] = results[i];
  for (int i = 0; i < call->record_count; i++) trip->records[i] = results[call->state_count + i];
}

static void loop_step(kiln_trip *trip, const void *context) {
  const body_call *call = context;
  kiln_value **inputs = KILN_NEW(trip->graph->arena, kiln_value *, call->state_count + 2);
  inputs[0] = trip->index;
  inputs[1] = kiln_int(trip->graph, KILN_BOOL, 1);
  for (int i = 0; i < 2; i++)
    if (call->body->inputs.at[i].rank == 1) inputs[i] = kiln_insert_axis(inputs[i], 0);
  for (int i = 0; i < call->state_count; i++) inputs[i + 2] = trip->state[i];
  kiln_value **results = kiln_lower_subgraph(call->site, call->body, trip->graph, inputs);
  trip->again = as_condition(results[0]);
  keep_results(trip, call, results + 1);
}

static void lower_loop(kiln_site *site) {
  int state_count = KILN_MAX(site->input_count - 2, 0), result_count = KILN_MAX(site->output_count, state_count);
  for (int i = 0; i < state_count; i++)
    if (!site->inputs[i + 2]) KILN_REJECT("input %d is missing", i + 2);
  body_call call = {site, read_body(site, "body", state_count + 2, result_count + 1), state_count,
                    result_count - state_count};

  bool counted = site->input_count > 0 && site->inputs[0], guarded = site->input_count > 1 && site->inputs[1];
  kiln_size trips = counted ? kiln_need_size(site, tensor_input(site, 0), "the trip count") : kiln_size_of(INT64_MAX);
  kiln_recurrence recurrence = {
      .trips = kiln_size_max(trips, kiln_size_of(0)),
      .running = guarded ? as_condition(site->inputs[1]) : kiln_int(site->graph, KILN_BOOL, 1),
      .state_count = state_count,
      .record_count = call.record_count,
      .initial = state_count ? site->inputs + 2 : NULL,
      .step = loop_step,
      .context = &call,
  };
  set_outputs(site, kiln_recur(site, &recurrence));
}

/* ---- Scan */

static void scan_step(kiln_trip *trip, const void *context) {
  const body_call *call = context;
  kiln_value **inputs = KILN_NEW(trip->graph->arena, kiln_value *, call->state_count + call->scanned.count);
  for (int i = 0; i < call->state_count; i++) inputs[i] = trip->state[i];
  for (int i = 0; i < call->scanned.count; i++)
    inputs[call->state_count + i] = kiln_trip_element(trip, call->scanned.at[i]);
  keep_results(trip, call, kiln_lower_subgraph(call->site, call->body, trip->graph, inputs));
}

/* An entry of an attribute that has one for each of `count` scan inputs or outputs, or else 0. */
static int64_t scan_setting(const kiln_site *site, const char *name, int index, int count) {
  const kiln_attribute *attribute = kiln_attribute_find(site, name, KILN_ATTRIBUTE_INTS);
  if (!attribute) return 0;
  kiln_expect_entries(attribute->ints.count, count, kiln_sprintf(site->graph->arena, "'%s'", name), "scanned tensor");
  return attribute->ints.at[index];
}

static body_call read_scan(kiln_site *site, int first_input) {
  int operand_count = KILN_MAX(site->input_count - first_input, 0);
  int scanned_count = (int)kiln_attribute_count(site, "num_scan_inputs", 1, 0);
  if (scanned_count > operand_count)
    KILN_REJECT("attribute 'num_scan_inputs' is %d, but there are only %d inputs", scanned_count, operand_count);
  body_call call = {.site = site, .state_count = operand_count - scanned_count};
  call.body = read_body(site, "body", operand_count, KILN_MAX(site->output_count, call.state_count));
  call.record_count = call.body->outputs.count - call.state_count;
  for (int i = 0; i < operand_count; i++) {
    kiln_value *operand = tensor_input(site, first_input + i);
    if (i >= call.state_count) KILN_PUSH(site->graph->arena, call.scanned, operand);
  }
  return call;
}

static kiln_size common_length(kiln_values values, int axis, const char *what) {
  kiln_size length = kiln_dim(values.at[0], axis);
  KILN_EACH(x, values) length = kiln_require_equal((*x)->graph, length, kiln_dim(*x, axis), what);
  return length;
}

static kiln_value *const *scan(const body_call *call, kiln_value *const *initial) {
  kiln_recurrence recurrence = {
      .trips = common_length(call->scanned, 0, "the scan inputs must be equally long"),
      .state_count = call->state_count,
      .record_count = call->record_count,
      .initial = initial,
      .step = scan_step,
      .context = call,
      .unrolled_trips = 1,
  };
  return kiln_recur(call->site, &recurrence);
}

/* In opset 8 every operand has a batch axis, and each row is scanned by itself, to a length of its own. */
static void scan_row(kiln_trip *trip, const void *context) {
  const body_call *batch = context;
  kiln_site site = *batch->site;
  site.graph = trip->graph;
  kiln_size most = kiln_dim(batch->scanned.at[0], 1), length = most, zero = kiln_size_of(0);
  if (site.inputs[0]) {
    length = kiln_need_size(&site, kiln_trip_element(trip, site.inputs[0]), "each of 'sequence_lens'");
    length = kiln_size_min(kiln_size_max(length, zero), most);
  }

  body_call row = {&site, batch->body, batch->state_count, batch->record_count};
  for (int i = 0; i < batch->scanned.count; i++) {
    kiln_value *x = kiln_slice(kiln_trip_element(trip, batch->scanned.at[i]), 0, zero, length);
    if (scan_setting(&site, "directions", i, batch->scanned.count)) x = kiln_reverse(x, 0);
    KILN_PUSH(trip->graph->arena, row.scanned, x);
  }
  for (int i = 0; i < row.state_count; i++) trip->records[i] = kiln_trip_element(trip, site.inputs[i + 1]);
  kiln_value *const *results = scan(&row, trip->records);
  for (int i = 0; i < row.state_count + row.record_count; i++) {
    kiln_value *y = results[i];
    trip->records[i] =
        i < row.state_count ? y : kiln_surround(y, 0, zero, kiln_size_sub(most, length), kiln_like(y, 0));
  }
}

static void lower_batched_scan(kiln_site *site) {
  body_call call = read_scan(site, 1);
  KILN_EACH(x, call.scanned) kiln_expect_least_rank(*x, 2, "a scan input");
  common_length(call.scanned, 1, "the scan inputs must be equally long");
  kiln_values rows = {0};
  for (int i = !site->inputs[0]; i < site->input_count; i++)
    KILN_PUSH(site->graph->arena, rows, kiln_expect_least_rank(tensor_input(site, i), 1, "every input"));
  kiln_recurrence recurrence = {
      .trips = common_length(rows, 0, "the inputs' batch sizes must match"),
      .record_count = call.state_count + call.record_count,
      .step = scan_row,
      .context = &call,
      .unrolled_trips = 1,
  };
  set_outputs(site, kiln_recur(site, &recurrence));
}

static void lower_scan(kiln_site *site) {
  if (site->opset < 9) {
    lower_batched_scan(site);
    return;
  }
  body_call call = read_scan(site, 0);
  for (int i = 0; i < call.scanned.count; i++) {
    kiln_value *x = kiln_expect_least_rank(call.scanned.at[i], 1, "a scan input");
    x = kiln_move_axis(x, kiln_axis(scan_setting(site, "scan_input_axes", i, call.scanned.count), kiln_rank(x)), 0);
    call.scanned.at[i] = scan_setting(site, "scan_input_directions", i, call.scanned.count) ? kiln_reverse(x, 0) : x;
  }
  set_outputs(site, scan(&call, site->inputs));
  for (int i = 0; call.state_count + i < site->output_count; i++) {
    kiln_value *y = site->outputs[call.state_count + i];
    if (scan_setting(site, "scan_output_directions", i, call.record_count)) y = kiln_reverse(y, 0);
    int axis = kiln_axis(scan_setting(site, "scan_output_axes", i, call.record_count), kiln_rank(y));
    site->outputs[call.state_count + i] = kiln_move_axis(y, 0, axis);
  }
}

const kiln_operator kiln_control_operators[] = {
    {"If", 1, 1, lower_if, .waits = true,
     .limits = "If the branches differ in rank or give sequences, the engine is specialised by the condition."},
    {"Loop", 0, KILN_VARIADIC, lower_loop, .takes_sequences = true, .waits = true,
     .limits = "One that carries a sequence or changes a rank is unrolled, to at most 4096 trips."},
    {"Scan", 0, KILN_VARIADIC, lower_scan, .takes_sequences = true, .waits = true},
    {0},
};
