/* Repeats a step that carries state: the common ground of Loop, Scan and the recurrent layers. */
#pragma once

#include "ops/operands.h"

/* One trip. All its values belong to `graph`, which may be a body; kiln_trip_use brings others in. */
typedef struct {
  kiln_graph *graph;
  kiln_value *index;    /* int64 scalar */
  kiln_value **state;   /* the step replaces each with its next value */
  kiln_value **records; /* the step sets each */
  kiln_value *again;    /* bool scalar; set by the step of a recurrence that has `running` */
} kiln_trip;

typedef struct {
  kiln_size trips;     /* at most */
  kiln_value *running; /* bool scalar: whether to begin. NULL if all trips are always made. */
  int state_count, record_count;
  kiln_value *const *initial;
  /* May be called for trial lowerings too, so it must change nothing but the trip. */
  void (*step)(kiln_trip *trip, const void *context);
  const void *context;
  int unrolled_trips; /* A constant number of trips up to this is spelled out, so that no run waits for the host. */
} kiln_recurrence;

/* Returns the final states, and then the records, each stacked along a new first axis. A state that is a sequence or an
 * optional, or a rank or axis that depends on the trip, makes the trips be spelled out, whatever their number. */
kiln_value *const *kiln_recur(kiln_site *site, const kiln_recurrence *recurrence);

kiln_value *kiln_trip_use(const kiln_trip *trip, kiln_value *outer);
/* The trip's element along the first axis of an outer value, without that axis. */
kiln_value *kiln_trip_element(const kiln_trip *trip, kiln_value *outer);

static inline bool kiln_is_tensor(const kiln_value *x) {
  return x->primitive != KILN_SEQUENCE && x->primitive != KILN_ABSENT;
}
