/* Values that move no data. Chains of them collapse as they are made. */
#include "base/limits.h"
#include "graph/emit.h"

static const char SAME_COUNTS[] = "the element counts before and after reshaping must match";

static bool is_one(kiln_size size) { return kiln_size_is(size, 1); }

kiln_view kiln_view_identity(int rank) {
  kiln_view view = {0};
  for (int i = 0; i < rank; i++) {
    view.source[i] = i;
    view.step[i] = kiln_size_of(1);
  }
  return view;
}

/* Equal views become equal bytes. */
static kiln_view canonical(const kiln_value *x, const kiln_shape *shape, const kiln_view *view) {
  kiln_view result = {0};
  for (int a = 0; a < kiln_rank(x); a++)
    if (!is_one(kiln_dim(x, a))) result.start[a] = view->start[a];
  for (int i = 0; i < shape->rank; i++) {
    int source = view->source[i];
    bool moves =
        source >= 0 && !is_one(shape->dims[i]) && !kiln_size_is(view->step[i], 0) && !is_one(kiln_dim(x, source));
    result.source[i] = moves ? source : -1;
    if (moves) result.step[i] = view->step[i];
  }
  return result;
}

static bool is_identity(const kiln_value *x, const kiln_shape *shape, const kiln_view *view) {
  if (!kiln_shape_same(&x->shape, shape)) return false;
  for (int i = 0; i < shape->rank; i++)
    if (!is_one(shape->dims[i]) && (view->source[i] != i || !is_one(view->step[i]) || !kiln_size_is(view->start[i], 0)))
      return false;
  return true;
}

kiln_view kiln_view_compose(const kiln_value *inner, int rank, const kiln_view *outer) {
  const kiln_view *view = inner->as.view;
  kiln_view result = *view;
  for (int m = 0; m < kiln_rank(inner); m++) {
    int a = view->source[m];
    if (a >= 0) result.start[a] = kiln_size_add(result.start[a], kiln_size_mul(outer->start[m], view->step[m]));
  }
  for (int i = 0; i < rank; i++) {
    int m = outer->source[i];
    result.source[i] = m < 0 ? -1 : view->source[m];
    result.step[i] = m < 0 ? kiln_size_of(0) : kiln_size_mul(outer->step[i], view->step[m]);
  }
  return result;
}

/* Whether a view of a RESHAPE only permutes and broadcasts whole axes of what was reshaped. */
static bool see_through_reshape(const kiln_value *reshape, const kiln_shape *shape, const kiln_view *view,
                                kiln_view *out) {
  const kiln_value *x = reshape->inputs[0];
  kiln_layout flat = kiln_layout_row_major(&reshape->shape), original = kiln_layout_row_major(&x->shape);
  flat = kiln_view_apply(view, shape->rank, kiln_rank(reshape), &flat);
  *out = (kiln_view){0};
  kiln_axis_set taken = 0;
  for (int i = 0; i < shape->rank; i++) {
    out->source[i] = -1;
    if (view->source[i] < 0) continue;
    for (int a = 0; a < kiln_rank(x) && out->source[i] < 0; a++)
      if (!kiln_axis_in(taken, a) && kiln_size_same(original.strides[a], flat.strides[i]) &&
          kiln_size_same(kiln_dim(x, a), shape->dims[i]))
        out->source[i] = a;
    if (out->source[i] < 0) return false;
    taken |= kiln_axis_bit(out->source[i]);
    out->step[i] = kiln_size_of(1);
  }
  return kiln_size_is(flat.offset, 0);
}

static void note_late(kiln_size size, void *last) { *(int *)last = KILN_MAX(*(int *)last, kiln_size_last_late(size)); }

static int last_late_of(const kiln_value *value) {
  int last = -1;
  kiln_value_sizes(value, note_late, &last);
  return last;
}

/* Returns `view`, which no longer goes through `skipped`. If that had a size which only a run can tell, `view` may be
 * used before the size is known and checked, and so needs a requirement of its own. */
static kiln_value *having_skipped(const kiln_value *skipped, kiln_value *view) {
  if (!kiln_is_view(view) || last_late_of(skipped) <= last_late_of(view)) return view;
  const kiln_value *x = view->inputs[0];
  kiln_size zero = kiln_size_of(0), count = kiln_shape_count(&view->shape);
  if (view->primitive == KILN_RESHAPE) kiln_require_equal(x->graph, kiln_shape_count(&x->shape), count, SAME_COUNTS);
  for (int a = 0; view->primitive == KILN_VIEW && a < kiln_rank(x); a++) {
    kiln_size low = view->as.view->start[a], high = low;
    for (int i = 0; i < kiln_rank(view); i++) {
      if (view->as.view->source[i] != a) continue;
      kiln_size span = kiln_size_mul(view->as.view->step[i], kiln_size_plus(kiln_dim(view, i), -1));
      low = kiln_size_add(low, kiln_size_min(span, zero)), high = kiln_size_add(high, kiln_size_max(span, zero));
    }
    kiln_size inside = kiln_size_and(kiln_size_at_most(zero, low), kiln_size_less(high, kiln_dim(x, a)));
    kiln_require(x->graph, kiln_size_or(kiln_size_equal(count, zero), inside), kiln_size_plus(high, 1), kiln_dim(x, a),
                 "the elements that are read must be no more than the tensor has");
  }
  return view;
}

kiln_value *kiln_view_of(kiln_value *x, const kiln_shape *shape, const kiln_view *given) {
  kiln_view view = canonical(x, shape, given), inner;
  if (is_identity(x, shape, &view)) return x;
  if (x->primitive == KILN_VIEW) {
    inner = kiln_view_compose(x, shape->rank, &view);
    return having_skipped(x, kiln_view_of(x->inputs[0], shape, &inner));
  }
  if (x->primitive == KILN_RESHAPE && see_through_reshape(x, shape, &view, &inner))
    return having_skipped(x, kiln_view_of(x->inputs[0], shape, &inner));
  if (x->primitive == KILN_RAMP) {
    kiln_layout ramp = kiln_view_apply(&view, shape->rank, kiln_rank(x), x->as.ramp);
    return kiln_ramp(x->graph, shape, &ramp);
  }
  return kiln_emit(x->graph, &(kiln_value){KILN_VIEW, x->dtype, *shape, 1, &x, .as.view = &view});
}

kiln_value *kiln_conform(kiln_value *x, const kiln_shape *shape) {
  kiln_view view = kiln_view_identity(shape->rank);
  return kiln_view_of(x, shape, &view);
}

static bool keeps_order(const kiln_value *x) {
  if (x->primitive != KILN_VIEW) return x->primitive == KILN_RESHAPE;
  const kiln_value *input = x->inputs[0];
  if (!kiln_size_same(kiln_shape_count(&x->shape), kiln_shape_count(&input->shape))) return false;
  kiln_layout dense = kiln_layout_row_major(&x->shape), seen = kiln_layout_row_major(&input->shape);
  kiln_layout_through(x, &seen, &seen);
  return kiln_layout_same(&x->shape, &dense, &seen);
}

/* Only a transpose between two reshapes makes a chain of views longer. */
static void check_chain(const kiln_value *x) {
  for (int links = 0; kiln_is_view(x); x = x->inputs[0])
    if (++links == KILN_MOST_CHAINED_VIEWS)
      kiln_raise(KILN_UNSUPPORTED, "more than %d reshapes and transposes follow each other; merge them into a Gather",
                 KILN_MOST_CHAINED_VIEWS);
}

kiln_value *kiln_reshape(kiln_value *x, kiln_shape shape) {
  if (kiln_shape_same(&x->shape, &shape)) return x;
  kiln_size count = kiln_shape_count(&x->shape);
  kiln_require_equal(x->graph, count, kiln_shape_count(&shape), SAME_COUNTS);
  if (kiln_size_is(count, 0)) return kiln_uniform(x->graph, x->dtype, &shape, 0);
  const kiln_value *given = x;
  while (keeps_order(x)) x = x->inputs[0];

  kiln_layout ramp;
  if (x->primitive == KILN_RAMP && kiln_layout_reshape(&x->shape, x->as.ramp, &shape, &ramp))
    return kiln_ramp(x->graph, &shape, &ramp);
  bool viewed = x->primitive == KILN_VIEW;
  kiln_view from = viewed ? *x->as.view : kiln_view_identity(kiln_rank(x)), to = from;
  if (kiln_shape_regroup(&x->shape, from.source, from.step, &shape, to.source, to.step))
    return having_skipped(given, kiln_view_of(viewed ? x->inputs[0] : x, &shape, &to));
  check_chain(x);
  return having_skipped(given, kiln_emit(x->graph, &(kiln_value){KILN_RESHAPE, x->dtype, shape, 1, &x}));
}

kiln_value *kiln_transpose(kiln_value *x, kiln_axes order) {
  KILN_ASSERT(order.count == kiln_rank(x));
  kiln_view view = kiln_view_identity(order.count);
  kiln_shape shape = x->shape;
  for (int i = 0; i < order.count; i++) {
    view.source[i] = order.at[i];
    shape.dims[i] = kiln_dim(x, order.at[i]);
  }
  return kiln_view_of(x, &shape, &view);
}

kiln_value *kiln_swap_axes(kiln_value *x, int a, int b) {
  kiln_axes order = {.count = kiln_rank(x)};
  for (int i = 0; i < order.count; i++) order.at[i] = i == a ? b : i == b ? a : i;
  return kiln_transpose(x, order);
}

kiln_value *kiln_move_axis(kiln_value *x, int from, int to) {
  kiln_axes order = {.count = kiln_rank(x)};
  for (int i = 0, next = 0; i < order.count; i++) {
    if (next == from) next++;
    order.at[i] = i == to ? from : next++;
  }
  return kiln_transpose(x, order);
}

kiln_value *kiln_slice_step(kiln_value *x, int axis, kiln_size start, kiln_size length, kiln_size step) {
  kiln_view view = kiln_view_identity(kiln_rank(x));
  kiln_shape shape = x->shape;
  view.start[axis] = start;
  view.step[axis] = step;
  shape.dims[axis] = length;
  return kiln_view_of(x, &shape, &view);
}

kiln_value *kiln_slice(kiln_value *x, int axis, kiln_size start, kiln_size length) {
  return kiln_slice_step(x, axis, start, length, kiln_size_of(1));
}

kiln_value *kiln_reverse(kiln_value *x, int axis) {
  return kiln_slice_step(x, axis, kiln_size_plus(kiln_dim(x, axis), -1), kiln_dim(x, axis), kiln_size_of(-1));
}

kiln_value *kiln_unsqueeze(kiln_value *x, kiln_axis_set axes) {
  kiln_shape shape = {0};
  kiln_view view = kiln_view_identity(KILN_MAX_RANK);
  for (int i = 0, next = 0; i < kiln_rank(x) + __builtin_popcount(axes); i++) {
    KILN_ASSERT(kiln_axis_in(axes, i) || next < kiln_rank(x));
    kiln_shape_push(&shape, kiln_axis_in(axes, i) ? kiln_size_of(1) : kiln_dim(x, next));
    view.source[i] = kiln_axis_in(axes, i) ? -1 : next++;
  }
  return kiln_view_of(x, &shape, &view);
}

kiln_value *kiln_squeeze(kiln_value *x, kiln_axis_set axes) {
  kiln_shape shape = {0};
  kiln_view view = kiln_view_identity(KILN_MAX_RANK);
  for (int a = 0; a < kiln_rank(x); a++) {
    if (kiln_axis_in(axes, a)) {
      kiln_require_equal(x->graph, kiln_dim(x, a), kiln_size_of(1),
                         "the length of an axis that is removed must equal 1");
      continue;
    }
    view.source[shape.rank] = a;
    kiln_shape_push(&shape, kiln_dim(x, a));
  }
  return kiln_view_of(x, &shape, &view);
}

/* ---- Broadcasting. A dynamic axis is assumed to match its partner; it could also be 1, which needs the exact graph.
 */

static bool assume_equal(kiln_graph *graph, kiln_size a, kiln_size b, kiln_size alternative) {
  kiln_requirement equal = {kiln_size_equal(a, b), a, b, true, "sizes that broadcast must be equal, or 1",
                            graph->origin};
  kiln_requirement either = equal;
  either.holds = kiln_size_or(equal.holds, alternative);
  kiln_graph_require(graph, either);
  return kiln_size_is(alternative, 0) || kiln_graph_assume(graph, equal);
}

static kiln_size broadcast_size(kiln_graph *graph, kiln_size a, kiln_size b) {
  if (kiln_size_same(a, b) || is_one(b)) return a;
  if (is_one(a)) return b;
  kiln_size a_is_one = kiln_size_equal(a, kiln_size_of(1)), b_is_one = kiln_size_equal(b, kiln_size_of(1));
  if (assume_equal(graph, a, b, kiln_size_or(a_is_one, b_is_one))) return kiln_size_simpler(a, b);
  return kiln_size_is(b_is_one, 0) ? b : kiln_size_select(a_is_one, b, a);
}

kiln_shape kiln_broadcast_shapes(kiln_graph *graph, const kiln_shape *a, const kiln_shape *b) {
  kiln_shape shape = {.rank = KILN_MAX(a->rank, b->rank)};
  for (int i = 1; i <= shape.rank; i++)
    shape.dims[shape.rank - i] = broadcast_size(graph, i <= a->rank ? a->dims[a->rank - i] : kiln_size_of(1),
                                                i <= b->rank ? b->dims[b->rank - i] : kiln_size_of(1));
  return shape;
}

kiln_value *kiln_broadcast(kiln_value *x, const kiln_shape *shape) {
  int added = shape->rank - kiln_rank(x);
  if (added < 0)
    KILN_INVALID("a tensor of shape %s cannot broadcast to %s, which has fewer axes; check the shapes in the model",
                 kiln_shape_string(x->graph->arena, &x->shape), kiln_shape_string(x->graph->arena, shape));
  kiln_view view = kiln_view_identity(shape->rank);
  for (int i = 0; i < shape->rank; i++) {
    view.source[i] = i < added ? -1 : i - added;
    if (i < added || kiln_size_same(kiln_dim(x, i - added), shape->dims[i]) || is_one(kiln_dim(x, i - added))) continue;
    kiln_size length = kiln_dim(x, i - added), single = kiln_size_equal(length, kiln_size_of(1));
    if (!assume_equal(x->graph, length, shape->dims[i], single)) view.step[i] = kiln_size_not(single);
  }
  return kiln_view_of(x, shape, &view);
}

kiln_axis_set kiln_repeating_axes(const kiln_value *x) {
  kiln_axis_set axes = 0;
  for (int i = 0; i < kiln_rank(x); i++)
    if (is_one(kiln_dim(x, i)) || (x->primitive == KILN_VIEW && x->as.view->source[i] < 0) ||
        (x->primitive == KILN_RAMP && kiln_size_is(x->as.ramp->strides[i], 0)))
      axes |= kiln_axis_bit(i);
  return axes;
}

kiln_value *kiln_unbroadcast(kiln_value *x, kiln_axis_set axes) {
  kiln_shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++)
    if (kiln_axis_in(axes, i)) shape.dims[i] = kiln_size_of(1);
  return kiln_conform(x, &shape);
}

kiln_value *kiln_concat(int count, kiln_value *const *parts, int axis) {
  kiln_graph *graph = parts[0]->graph;
  kiln_shape shape = parts[0]->shape;
  kiln_size total = kiln_size_of(0);
  for (int i = 0; i < count; i++) {
    kiln_check_same_dtype(parts[0], parts[i]);
    if (kiln_rank(parts[i]) != shape.rank)
      KILN_INVALID("the parts to be joined have ranks %d and %d; give them one rank", shape.rank, kiln_rank(parts[i]));
    for (int a = 0; a < shape.rank; a++)
      if (a != axis)
        shape.dims[a] = kiln_require_equal(graph, shape.dims[a], kiln_dim(parts[i], a),
                                           "the sizes of joined tensors must match along their other axes");
    total = kiln_size_add(total, kiln_dim(parts[i], axis));
  }
  kiln_values kept = {0};
  for (int i = 0; i < count; i++) {
    shape.dims[axis] = kiln_dim(parts[i], axis);
    if (!kiln_size_is(shape.dims[axis], 0)) KILN_PUSH(graph->arena, kept, kiln_conform(parts[i], &shape));
  }
  if (kept.count == 1) return kept.at[0];
  shape.dims[axis] = total;
  kiln_value draft = {KILN_CONCAT, parts[0]->dtype, shape, kept.count, kept.at};
  draft.as.axis = axis;
  return kiln_emit(graph, &draft);
}
