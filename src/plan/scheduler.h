/* What the parts of the scheduler share: schedule.c orders the work, layout.c places values, expression.c writes the
 * code of groups. */
#pragma once

#include "passes/fuse.h"
#include "plan/schedule.h"

typedef struct {
  int buffer;
  kiln_layout layout;
} kiln_place;

typedef struct {
  kiln_arena *arena, *scratch;
  kiln_graph *graph;
  const kiln_pass_options *options;
  const kiln_fusion *fusion;
  kiln_schedule *schedule;
  kiln_place **places; /* by value id, once decided */
  bool *computed;      /* by value id */
  int *output_buffers; /* by value id: that of the first output that it is, or -1 */
  kiln_table copies;   /* of values that a reader needed in another form */
  kiln_table parts;    /* from a placed concatenation and one of its inputs to that part's first offset */
  kiln_table listed;   /* from a source node or an inlined value to the last group that lists it */
  int late_limit;
  int nesting; /* of the concatenations that are being placed */
  int depth;   /* of the recursion from a value to those that it needs, in levels of an expression */
} kiln_scheduler;

/* What an anchor needs of an operand. */
typedef struct {
  int unit_axis;    /* has stride 1; or -1 */
  kiln_dtype dtype; /* or 0 */
} kiln_need;

/* ---- schedule.c */

/* Schedules whatever it takes to have the value in memory. */
kiln_place kiln_locate(kiln_scheduler *s, const kiln_value *value);
int kiln_add_buffer(kiln_scheduler *s, const kiln_value *value, kiln_dtype dtype, kiln_axes order);

/* ---- layout.c */

kiln_need kiln_need_of(const kiln_scheduler *s, const kiln_value *reader, int input);
bool kiln_has_unit_stride(const kiln_shape *shape, const kiln_layout *layout, int axis);
/* The type that a value has in a buffer of its own. */
kiln_dtype kiln_stored_dtype(const kiln_scheduler *s, const kiln_value *value);

kiln_axes kiln_row_major_order(int rank);
kiln_axes kiln_with_innermost(kiln_axes order, int axis);
/* The order of a layout's axes. Those that do not move keep their row-major places. */
kiln_axes kiln_natural_order(const kiln_shape *shape, const kiln_layout *layout);
/* The order in which a group writes fastest. */
kiln_axes kiln_preferred_order(const kiln_group *group);

/* Decides where a value is stored, if that is still open: inside an output or a concatenation that it is part of, or in
 * a buffer of its own, whichever leaves the fewest copies to make. */
kiln_place kiln_place_value(kiln_scheduler *s, const kiln_value *value, kiln_axes preferred);

/* ---- expression.c */

/* Writes one expression of a group. */
typedef struct {
  kiln_scheduler *scheduler;
  kiln_group *group;
  kiln_expression *expression;
  const kiln_value *leader; /* whose members are computed rather than loaded; or NULL */
  kiln_table known;
} kiln_coder;

kiln_coder kiln_coder_begin(kiln_scheduler *s, kiln_group *group, kiln_expression *expression, const kiln_shape *domain,
                            const kiln_value *leader);
/* These return the instruction that holds the value, which has the domain's shape. */
int kiln_code_value(kiln_coder *coder, const kiln_value *value);
int kiln_code_load(kiln_coder *coder, kiln_dtype dtype, const kiln_place *place);
/* Rounds to `storage` even if the buffer is wider. */
void kiln_code_store(kiln_coder *coder, int instruction, kiln_dtype storage, const kiln_place *place);
int kiln_add_access(kiln_scheduler *s, kiln_group *group, const kiln_shape *shape, const kiln_place *place);
