#include "ops/recurrence.h"

#include "base/limits.h"
#include "ops/arrange.h"
#include "ops/scope.h"

kiln_value *kiln_trip_use(const kiln_trip *trip, kiln_value *outer) {
  return outer->graph == trip->graph ? outer : kiln_capture(trip->graph, outer);
}

kiln_value *kiln_trip_element(const kiln_trip *trip, kiln_value *outer) {
  kiln_value *x = kiln_trip_use(trip, outer);
  const kiln_size *index = trip->index->contents;
  return index ? kiln_pick(x, 0, index->constant) : kiln_gather(x, 0, trip->index, false);
}

static kiln_trip blank_trip(kiln_graph *graph, const kiln_recurrence *recurrence) {
  kiln_value **values = KILN_NEW(graph->arena, kiln_value *, recurrence->state_count + recurrence->record_count);
  return (kiln_trip){.graph = graph, .state = values, .records = values + recurrence->state_count};
}

static void take_step(const kiln_recurrence *recurrence, kiln_trip *trip) {
  recurrence->step(trip, recurrence->context);
  for (int i = 0; i < recurrence->record_count; i++)
    if (!kiln_is_tensor(trip->records[i])) KILN_REJECT("scan output %d of the body must be a tensor", i);
}

/* ---- Spelled out */

/* No records, but with the shape that a trip would give each. */
static void record_nothing(const kiln_recurrence *recurrence, kiln_trip *trip) {
  kiln_trip trial = blank_trip(kiln_body_create(trip->graph), recurrence);
  trial.index = kiln_int(trial.graph, KILN_INT64, 0);
  for (int i = 0; i < recurrence->state_count; i++) trial.state[i] = kiln_trip_use(&trial, trip->state[i]);
  take_step(recurrence, &trial);
  for (int i = 0; i < recurrence->record_count; i++) {
    kiln_shape shape = KILN_SHAPE(kiln_size_of(0));
    for (int axis = 0; axis < kiln_rank(trial.records[i]); axis++) {
      kiln_size dim = kiln_dim(trial.records[i], axis);
      kiln_shape_push(&shape, kiln_size_last_late(dim) < 0 ? dim : kiln_size_of(0));
    }
    trip->records[i] = kiln_filled(trip->graph, trial.records[i]->dtype, shape, 0);
  }
}

static kiln_value **unroll(kiln_site *site, const kiln_recurrence *recurrence) {
  kiln_arena *arena = site->graph->arena;
  kiln_trip trip = blank_trip(site->graph, recurrence);
  for (int i = 0; i < recurrence->state_count; i++) trip.state[i] = recurrence->initial[i];
  kiln_values *records = KILN_NEW(arena, kiln_values, recurrence->record_count);

  int64_t most = kiln_need_constant(site, recurrence->trips), count = 0;
  for (trip.again = recurrence->running; count < most; count++) {
    if (trip.again && !kiln_need_ints(site, trip.again).at[0]) break;
    if (count == KILN_MOST_UNROLLED_TRIPS)
      KILN_DECLINE(
          "a loop that changes sequences, axes or ranks may make at most %d trips; collect results in a scan output",
          KILN_MOST_UNROLLED_TRIPS);
    trip.index = kiln_int(site->graph, KILN_INT64, count);
    take_step(recurrence, &trip);
    for (int i = 0; i < recurrence->record_count; i++)
      KILN_PUSH(arena, records[i], kiln_insert_axis(trip.records[i], 0));
  }

  if (count == 0 && recurrence->record_count > 0) record_nothing(recurrence, &trip);
  for (int i = 0; count > 0 && i < recurrence->record_count; i++)
    trip.records[i] = kiln_concat(records[i].count, records[i].at, 0);
  return trip.state;
}

/* ---- As a LOOP, which carries the condition if there is one, the index, and then the states */

/* Lowers a body in which the `varying` axes of each state may have any length. */
static kiln_trip lower_body(kiln_graph *graph, const kiln_recurrence *recurrence, const kiln_axis_set *varying) {
  kiln_trip trip = blank_trip(kiln_body_create(graph), recurrence);
  if (recurrence->running) kiln_input(trip.graph, KILN_BOOL, &(kiln_shape){0});
  trip.index = kiln_input(trip.graph, KILN_INT64, &(kiln_shape){0});
  for (int i = 0; i < recurrence->state_count; i++) {
    kiln_shape shape = recurrence->initial[i]->shape;
    for (int axis = 0; axis < shape.rank; axis++)
      if (kiln_axis_in(varying[i], axis)) shape.dims[axis] = kiln_late_size(trip.graph);
    trip.state[i] = kiln_input(trip.graph, recurrence->initial[i]->dtype, &shape);
  }
  take_step(recurrence, &trip);
  return trip;
}

/* Returns false if the body can only be lowered for one trip at a time. */
static bool try_body(kiln_site *site, const kiln_recurrence *recurrence, const kiln_axis_set *varying,
                     kiln_trip *out_trip) {
  kiln_attempt *attempt = site->scope->attempt;
  int depth = attempt->depth;
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_status status = kiln_caught();
    if (!attempt->needs_trips) kiln_raise_status(status);
    kiln_status_destroy(status);
    attempt->needs_trips = false;
    attempt->depth = depth;
    return false;
  }
  *out_trip = lower_body(site->graph, recurrence, varying);
  kiln_trap_end(&trap);
  return true;
}

static bool keeps_ranks(const kiln_recurrence *recurrence, const kiln_trip *trip) {
  for (int i = 0; i < recurrence->state_count; i++) {
    const kiln_value *before = recurrence->initial[i], *after = trip->state[i];
    if (!kiln_is_tensor(after) || kiln_rank(after) != kiln_rank(before)) return false;
    if (after->dtype != before->dtype)
      KILN_REJECT("state %d enters the body as %s but leaves it as %s; insert a Cast", i,
                  kiln_dtype_name(before->dtype), kiln_dtype_name(after->dtype));
  }
  return true;
}

/* Adds the axes that the trip may change to `varying`, and returns whether any is new. */
static bool find_varying(const kiln_recurrence *recurrence, const kiln_trip *trip, kiln_axis_set *varying) {
  bool found = false;
  for (int i = 0; i < recurrence->state_count; i++) {
    for (int axis = 0; axis < kiln_rank(trip->state[i]); axis++) {
      if (kiln_size_same(kiln_dim(trip->state[i], axis), kiln_dim(recurrence->initial[i], axis))) continue;
      found |= !kiln_axis_in(varying[i], axis);
      varying[i] |= kiln_axis_bit(axis);
    }
  }
  return found;
}

static bool is_always_true(const kiln_value *condition) {
  return condition->contents && kiln_size_is(condition->contents[0], 1);
}

static kiln_value *const *close_loop(kiln_graph *graph, const kiln_recurrence *recurrence, const kiln_trip *trip,
                                     int first_symbol) {
  kiln_values initial = {0};
  if (recurrence->running) {
    KILN_PUSH(graph->arena, initial, recurrence->running);
    kiln_graph_add_output(trip->graph, trip->again);
  }
  KILN_PUSH(graph->arena, initial, kiln_int(graph, KILN_INT64, 0));
  kiln_graph_add_output(trip->graph, kiln_add(trip->index, kiln_like(trip->index, 1)));
  int hidden = initial.count;
  for (int i = 0; i < recurrence->state_count; i++) {
    KILN_PUSH(graph->arena, initial, recurrence->initial[i]);
    kiln_graph_add_output(trip->graph, trip->state[i]);
  }
  for (int i = 0; i < recurrence->record_count; i++) kiln_graph_add_output(trip->graph, trip->records[i]);
  bool conditional = recurrence->running && !(is_always_true(recurrence->running) && is_always_true(trip->again));
  return kiln_loop(recurrence->trips, conditional, initial.count, initial.at, trip->graph, first_symbol) + hidden;
}

kiln_value *const *kiln_recur(kiln_site *site, const kiln_recurrence *recurrence) {
  kiln_size trips = recurrence->trips;
  if (kiln_size_is_constant(trips) && trips.constant > 0 && trips.constant <= recurrence->unrolled_trips)
    return unroll(site, recurrence);
  for (int i = 0; i < recurrence->state_count; i++)
    if (!kiln_is_tensor(recurrence->initial[i])) return unroll(site, recurrence);

  /* Begin by supposing that no state changes its shape, and give that up axis by axis. */
  kiln_axis_set *varying = KILN_NEW(site->graph->arena, kiln_axis_set, recurrence->state_count);
  for (;;) {
    int first_symbol = kiln_symbol_count(site->graph->sizes);
    kiln_trip trip;
    if (!try_body(site, recurrence, varying, &trip) || !keeps_ranks(recurrence, &trip)) return unroll(site, recurrence);
    if (!find_varying(recurrence, &trip, varying)) return close_loop(site->graph, recurrence, &trip, first_symbol);
  }
}
