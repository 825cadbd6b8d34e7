/* Rules that compute only the rows which are read. A classifier reads one token of its last layer, and a detector the
 * few proposals that TopK chose, so the picking moves up past all that treats rows apart and has no other reader. */
#include "passes/rewrite.h"

enum { MOST_MEMBERS = 128, NO_AXIS = -1 };

/* `count` rows: those from `start` on, or else those that `take` names. */
typedef struct {
  kiln_size start, count;
  const kiln_value *take;
} picked_rows;

typedef struct {
  kiln_value *value, *picked;
  int axis;    /* of its rows; NO_AXIS if its readers disagree */
  int readers; /* inside the region */
} member;

typedef struct {
  picked_rows rows;
  member met[MOST_MEMBERS], *inside[MOST_MEMBERS]; /* The second has each value before its inputs. */
  int met_count, inside_count;
} region;

/* The one axis of a view that walks `source`, or NO_AXIS. */
static int sole_walker(const kiln_value *view, int source) {
  int walker = NO_AXIS, count = 0;
  for (int i = 0; i < kiln_rank(view); i++)
    if (view->as.view->source[i] == source) walker = i, count++;
  return count == 1 ? walker : NO_AXIS;
}

/* The axis of its input that an axis of a VIEW or RESHAPE shows whole and in order, or NO_AXIS. */
static int axis_beneath(const kiln_value *view, int axis) {
  const kiln_value *x = view->inputs[0];
  if (view->primitive == KILN_VIEW) {
    int source = view->as.view->source[axis];
    return source >= 0 && sole_walker(view, source) == axis && kiln_size_is(view->as.view->step[axis], 1) &&
                   kiln_size_same(kiln_dim(x, source), kiln_dim(view, axis))
               ? source
               : NO_AXIS;
  }
  kiln_layout before = kiln_layout_row_major(&x->shape), after = kiln_layout_row_major(&view->shape);
  for (int source = 0; source < kiln_rank(x); source++)
    if (kiln_size_same(before.strides[source], after.strides[axis]) &&
        kiln_size_same(kiln_dim(x, source), kiln_dim(view, axis)))
      return source;
  return NO_AXIS;
}

static bool keeps_rows_apart(const picked_rows *rows, const kiln_value *x, int axis) {
  if (axis == NO_AXIS || x->tier != KILN_PER_RUN || x->input_count > MOST_MEMBERS) return false;
  kiln_axis_set mixed;
  switch (x->primitive) {
  case KILN_VIEW:
  case KILN_RESHAPE: return !rows->take && axis_beneath(x, axis) != NO_AXIS;
  case KILN_MAP: return true;
  case KILN_CONCAT: mixed = kiln_axis_bit(x->as.axis); break;
  case KILN_NORM: mixed = x->as.norm.axes; break;
  case KILN_REDUCE:
  case KILN_SOFTMAX: mixed = x->as.reduce.axes; break;
  case KILN_MATMUL:
  case KILN_ATTENTION:
    if (axis != kiln_rank(x) - 2) return false;
    mixed = kiln_axis_bit(axis + 1);
    break;
  default: return false;
  }
  return !kiln_axis_in(mixed, axis) && !(rows->take && mixed & ~kiln_repeating_axes(rows->take->inputs[1]));
}

/* Where an input has the rows that `x` has along `axis`. Weights, keys and values have none. */
static int axis_of_input(const kiln_value *x, int axis, int input) {
  enum { ATTENTION_BIAS = 3 };
  if (kiln_is_view(x)) return axis_beneath(x, axis);
  return kiln_is_matrix_work(x) && input != 0 && input != ATTENTION_BIAS ? NO_AXIS : axis;
}

static member *find(region *r, const kiln_value *x) {
  for (int i = 0; i < r->met_count; i++)
    if (r->met[i].value == x) return &r->met[i];
  return NULL;
}

/* A value is inside once all of its readers are. */
static void meet(region *r, kiln_value *x, int axis) {
  member *m = find(r, x);
  if (!m && r->met_count == MOST_MEMBERS) return;
  if (!m) *(m = &r->met[r->met_count++]) = (member){x, .axis = axis};
  if (m->axis != axis) m->axis = NO_AXIS;
  if (++m->readers == x->uses && keeps_rows_apart(&r->rows, x, m->axis)) r->inside[r->inside_count++] = m;
}

static kiln_value *pick_from(const picked_rows *rows, kiln_value *x, int axis) {
  if (!rows->take) return kiln_slice(x, axis, rows->start, rows->count);
  kiln_shape shape = x->shape;
  shape.dims[axis] = rows->count;
  if (kiln_is_constant_data(x) && kiln_axis_in(kiln_repeating_axes(x), axis))
    return kiln_broadcast(kiln_unbroadcast(x, kiln_axis_bit(axis)), &shape);
  kiln_value *indices = rows->take->inputs[1];
  indices = kiln_unbroadcast(indices, kiln_repeating_axes(indices) & ~kiln_axis_bit(axis));
  /* Negative indices have already been turned round, which a checked kiln_take would do again. */
  kiln_value *taken = kiln_take_along(x, axis, indices, false);
  if (taken->primitive != KILN_TAKE) return taken;
  kiln_value draft = *taken;
  draft.as.checked = rows->take->as.checked;
  return kiln_emit(x->graph, &draft);
}

static void remake(region *r, member *m) {
  kiln_value *x = m->value, **inputs = KILN_NEW(x->graph->arena, kiln_value *, x->input_count), draft = *x;
  for (int i = 0; i < x->input_count; i++) {
    const member *input = find(r, x->inputs[i]);
    int axis = axis_of_input(x, m->axis, i);
    inputs[i] = input && input->picked ? input->picked
                : axis == NO_AXIS      ? x->inputs[i]
                                       : pick_from(&r->rows, x->inputs[i], axis);
  }
  draft.shape.dims[m->axis] = r->rows.count;
  int first_id = x->graph->id_limit;
  m->picked = kiln_is_view(x) ? kiln_review(&draft, inputs[0]) : kiln_remake(x->graph, &draft, inputs);
  if (m->picked->id < first_id) return;
  m->picked->origins = x->origins, m->picked->last_origin = x->last_origin;
  x->origins = NULL;
}

/* A slice is free, but may part products that would have been merged. Gathering costs a pass over the rows. */
static bool spares_enough(const picked_rows *rows, kiln_size length) {
  int64_t all = kiln_size_typical(length);
  return rows->take ? kiln_size_most(rows->count) <= all / 2 : kiln_size_typical(rows->count) < all - all / 16;
}

/* Those rows of `x`, which has one reader; or NULL if that would spare no matrix work. */
static kiln_value *compute_rows(kiln_value *x, int axis, picked_rows rows) {
  if (!spares_enough(&rows, kiln_dim(x, axis))) return NULL;
  region r = {rows};
  bool worthwhile = false;
  meet(&r, x, axis);
  for (int next = 0; next < r.inside_count; next++) {
    const member *m = r.inside[next];
    worthwhile |= kiln_is_matrix_work(m->value);
    for (int i = 0; i < m->value->input_count; i++) meet(&r, m->value->inputs[i], axis_of_input(m->value, m->axis, i));
  }
  if (!worthwhile) return NULL;
  for (int i = r.inside_count - 1; i >= 0; i--) remake(&r, r.inside[i]);
  return r.inside[0]->picked;
}

static kiln_value *slice_rows_early(kiln_value *value, const kiln_pass_options *options) {
  (void)options;
  kiln_value *x = value->inputs[0];
  for (int axis = 0; x->uses == 1 && axis < kiln_rank(x); axis++) {
    kiln_view view = *value->as.view;
    picked_rows rows = {view.start[axis], kiln_size_of(1)};
    bool adjacent = true;
    for (int i = 0; i < kiln_rank(value); i++) {
      if (view.source[i] != axis) continue;
      adjacent &= sole_walker(value, axis) == i && kiln_size_is(view.step[i], 1);
      rows.count = kiln_dim(value, i);
    }
    kiln_value *picked = adjacent ? compute_rows(x, axis, rows) : NULL;
    view.start[axis] = kiln_size_of(0);
    if (picked) return kiln_view_of(picked, &value->shape, &view);
  }
  return NULL;
}

/* The axis of `x` along which a TAKE of a view of it picks, if that is all that it does; or NO_AXIS. */
static int axis_taken(const kiln_value *take, const kiln_value *data, const kiln_value *x) {
  int axis = axis_beneath(data, 0);
  if (kiln_rank(x) != kiln_rank(take) || axis == NO_AXIS || data->as.view->source[1 + axis] >= 0) return NO_AXIS;
  for (int i = 0; i < kiln_rank(x); i++) {
    bool single = kiln_size_is(kiln_dim(x, i), 1) && kiln_size_is(kiln_dim(take, i), 1);
    if (i != axis && !single && axis_beneath(data, 1 + i) != i) return NO_AXIS;
  }
  return axis;
}

static kiln_value *take_rows_early(kiln_value *take, const kiln_pass_options *options) {
  (void)options;
  const kiln_value *data = take->inputs[0];
  if (take->input_count != 2 || data->primitive != KILN_VIEW || data->uses != 1) return NULL;
  int axis = axis_taken(take, data, data->inputs[0]);
  if (axis == NO_AXIS || (!take->as.checked && kiln_size_least(kiln_dim(data, 0)) < 1)) return NULL;
  return compute_rows(data->inputs[0], axis, (picked_rows){.count = kiln_dim(take, axis), .take = take});
}

const kiln_rule kiln_picking_rules[] = {
    {"slice-rows-early", KILN_VIEW, slice_rows_early}, {"take-rows-early", KILN_TAKE, take_rows_early}, {0}};
