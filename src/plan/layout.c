/* Chooses where each stored value lies. A group prefers some order of axes, channels last for a convolution, and
 * readers may need another; the layout that wins is the one that leaves the least to copy. */
#include "base/stack.h"
#include "passes/rewrite.h"
#include "plan/scheduler.h"

/* A copy is a kernel of its own; writing against the grain only slows down one that runs anyway. */
enum { COST_OF_COPY = 4, COST_OF_STRIDED_WRITE = 2, COST_OF_REORDERING = 1 };

/* Concatenations lie inside each other only this deep, so that a cache that grows step by step cannot overflow the
 * stack. */
enum { MOST_NESTING = 32 };

kiln_need kiln_need_of(const kiln_scheduler *s, const kiln_value *reader, int input) {
  kiln_need need = {-1, 0};
  if (s->options->reference || !kiln_is_fusable_anchor(reader) || kiln_has_prologue(reader)) return need;
  const kiln_value *x = reader->inputs[input];
  bool image = !input && (reader->primitive == KILN_CONV || reader->primitive == KILN_POOL);
  bool few_channels = image && kiln_size_most(kiln_dim(x, 1)) <= KILN_FEW_CHANNELS;
  bool bias = reader->primitive == KILN_ATTENTION && input == 3;
  if (image) need.unit_axis = few_channels ? -1 : 1;
  else if (reader->primitive == KILN_ATTENTION ? !bias : !input) need.unit_axis = kiln_rank(x) - 1;

  if (kiln_is_8_bit_factor(x->dtype)) return need;
  if (!s->options->gpu) need.dtype = KILN_FLOAT32;
  else if (reader->primitive != KILN_POOL && !few_channels && !bias) need.dtype = reader->operand_dtype;
  return need;
}

bool kiln_has_unit_stride(const kiln_shape *shape, const kiln_layout *layout, int axis) {
  return axis < 0 || kiln_size_is(shape->dims[axis], 1) || kiln_size_is(layout->strides[axis], 1);
}

kiln_dtype kiln_stored_dtype(const kiln_scheduler *s, const kiln_value *value) {
  bool plain = value->tier != KILN_AT_BUILD && value->primitive >= KILN_MATMUL && !kiln_is_fusable_anchor(value);
  bool widened = !s->options->gpu && !s->options->reference && !plain && kiln_is_half(value->storage);
  return widened ? KILN_FLOAT32 : value->storage;
}

/* ---- Orders */

kiln_axes kiln_row_major_order(int rank) {
  kiln_axes order = {.count = rank};
  for (int i = 0; i < rank; i++) order.at[i] = i;
  return order;
}

kiln_axes kiln_with_innermost(kiln_axes order, int axis) {
  int kept = 0;
  for (int i = 0; i < order.count; i++)
    if (order.at[i] != axis) order.at[kept++] = order.at[i];
  if (kept < order.count) order.at[kept] = axis;
  return order;
}

static bool moves(const kiln_shape *shape, const kiln_layout *layout, int axis) {
  return !kiln_size_is(shape->dims[axis], 1) && kiln_size_typical(layout->strides[axis]) != 0;
}

kiln_axes kiln_natural_order(const kiln_shape *shape, const kiln_layout *layout) {
  kiln_axes sorted = kiln_layout_order(shape, layout), order = kiln_row_major_order(shape->rank);
  for (int i = shape->rank - 1, next = shape->rank - 1; i >= 0; i--)
    if (moves(shape, layout, i)) order.at[i] = sorted.at[next--];
  return order;
}

/* Follows the load that covers most of the domain. */
static kiln_axes order_of_loads(const kiln_group *group, const kiln_expression *expression) {
  const kiln_shape *domain = &expression->domain;
  kiln_axes best = kiln_row_major_order(domain->rank);
  double most_covered = 1;
  KILN_EACH(instruction, expression->code) {
    if (instruction->action != KILN_DO_LOAD && instruction->action != KILN_DO_TAKE) continue;
    const kiln_access *access = &group->accesses.at[instruction->access];
    int indexed = access->shape.rank - domain->rank, innermost = -1;
    kiln_layout layout = {0};
    double covered = 1;
    for (int i = 0; i < domain->rank; i++) {
      layout.strides[i] = access->layout.strides[indexed + i];
      if (indexed || moves(domain, &layout, i)) covered *= (double)kiln_size_typical(domain->dims[i]);
      if (indexed && kiln_size_is(layout.strides[i], 1)) innermost = i;
    }
    if (covered <= most_covered) continue;
    most_covered = covered;
    best = kiln_with_innermost(kiln_natural_order(domain, &layout), innermost);
  }
  return best;
}

kiln_axes kiln_preferred_order(const kiln_group *group) {
  if (!group->anchor) return order_of_loads(group, &group->epilogue);
  kiln_axes row_major = kiln_row_major_order(kiln_rank(group->anchor));
  if (group->plain) return row_major;
  if (kiln_has_prologue(group->anchor)) return order_of_loads(group, &group->prologue);
  bool image = group->anchor->primitive == KILN_CONV || group->anchor->primitive == KILN_POOL;
  return image ? kiln_with_innermost(row_major, 1) : row_major;
}

/* ---- Costs */

/* The axis of an image's channels, if the reader samples it at positions that the model computes; or -1. Unless they
 * are adjacent, the CPU takes them one at a time. */
static int sampled_channels(const kiln_scheduler *s, const kiln_value *reader, int input) {
  int indexed = reader->input_count - 1;
  if (s->options->gpu || reader->primitive != KILN_TAKE || input || indexed < 2) return -1;
  kiln_axis_set shared = kiln_axis_range(0, kiln_rank(reader));
  for (int i = 1; i <= indexed; i++)
    shared &= reader->inputs[i]->tier == KILN_PER_RUN ? kiln_repeating_axes(reader->inputs[i]) : 0;
  for (int axis = kiln_rank(reader) - 1; axis >= 0; axis--)
    if (kiln_axis_in(shared, axis) && kiln_size_least(kiln_dim(reader, axis)) > KILN_FEW_CHANNELS)
      return indexed + axis;
  return -1;
}

static int cost_to_readers(const kiln_scheduler *s, const kiln_value *value, const kiln_layout *layout) {
  kiln_stack_check();
  int cost = 0;
  bool copied = false;
  KILN_EACH(each, s->fusion[value->id].readers) {
    const kiln_value *reader = *each;
    kiln_layout seen;
    if (kiln_is_view(reader)) {
      cost += kiln_layout_through(reader, layout, &seen) ? cost_to_readers(s, reader, &seen) : COST_OF_COPY;
      continue;
    }
    if (reader->primitive != KILN_TAKE && !kiln_is_fusable_anchor(reader)) continue;
    for (int i = 0; i < reader->input_count; i++)
      copied |= reader->inputs[i] == value &&
                !(kiln_has_unit_stride(&value->shape, layout, kiln_need_of(s, reader, i).unit_axis) &&
                  kiln_has_unit_stride(&value->shape, layout, sampled_channels(s, reader, i)));
  }
  return cost + (copied ? COST_OF_COPY : 0);
}

static int cost_to_writer(const kiln_shape *shape, kiln_axes preferred, const kiln_layout *layout) {
  kiln_axes actual = kiln_layout_order(shape, layout);
  for (int i = preferred.count - 1, next = actual.count - 1; i >= 0; i--) {
    if (kiln_size_is(shape->dims[preferred.at[i]], 1)) continue;
    if (actual.at[next] != preferred.at[i])
      return next == actual.count - 1 ? COST_OF_STRIDED_WRITE : COST_OF_REORDERING;
    next--;
  }
  return 0;
}

typedef struct {
  const kiln_scheduler *scheduler;
  const kiln_value *value;
  kiln_axes preferred, best;
  int least_cost;
} order_search;

static int cost_of(const order_search *search, const kiln_layout *layout) {
  return cost_to_readers(search->scheduler, search->value, layout) +
         cost_to_writer(&search->value->shape, search->preferred, layout);
}

static void try_order(order_search *search, kiln_axes order) {
  if (!search->least_cost) return;
  kiln_layout layout = kiln_layout_dense(&search->value->shape, order);
  int cost = cost_of(search, &layout);
  if (cost >= search->least_cost) return;
  search->least_cost = cost;
  search->best = order;
}

/* Tries the orders in which some view of the value is row-major. */
static void try_orders_of_views(order_search *search, const kiln_value *value) {
  kiln_stack_check();
  KILN_EACH(reader, search->scheduler->fusion[value->id].readers) {
    if (!kiln_is_view(*reader)) continue;
    const kiln_value *view = *reader;
    kiln_layout layout = kiln_layout_row_major(&view->shape);
    while (view != search->value && kiln_layout_before(view, &layout, &layout)) view = view->inputs[0];
    if (view == search->value) try_order(search, kiln_natural_order(&view->shape, &layout));
    try_orders_of_views(search, *reader);
  }
}

/* ---- Destinations */

static void **part_slot(kiln_scheduler *s, const kiln_value *concat, const kiln_value *part) {
  return kiln_table_slot(&s->parts, (int[]){concat->id, part->id}, 2 * sizeof(int));
}

static kiln_place place_of_part(kiln_scheduler *s, const kiln_value *concat, const kiln_value *part, kiln_place whole) {
  void **wanted = part_slot(s, concat, part);
  int axis = concat->as.axis, unplaced = *wanted ? 0 : concat->input_count;
  kiln_size offset = whole.layout.offset;
  for (int i = 0; i < unplaced; i++) {
    void **slot = part_slot(s, concat, concat->inputs[i]);
    if (!*slot) *slot = kiln_duplicate(s->scratch, &offset, sizeof offset);
    offset = kiln_size_add(offset, kiln_size_mul(kiln_dim(concat->inputs[i], axis), whole.layout.strides[axis]));
  }
  KILN_ASSERT(*wanted);
  whole.layout.offset = *(const kiln_size *)*wanted;
  return whole;
}

static bool has_known_size(const kiln_scheduler *s, const kiln_value *value) {
  for (int i = 0; i < kiln_rank(value); i++)
    if (kiln_size_last_late(kiln_dim(value, i)) >= s->late_limit) return false;
  return true;
}

/* Finds the memory that `value`, which is `root` or a view of it, would otherwise be copied to. */
static bool find_destination(kiln_scheduler *s, const kiln_value *root, const kiln_value *value, kiln_axes preferred,
                             kiln_place *out) {
  kiln_stack_check();
  if (s->output_buffers[value->id] >= 0 && root->tier == KILN_PER_RUN && root->storage == root->dtype) {
    *out = (kiln_place){s->output_buffers[value->id], kiln_layout_row_major(&value->shape)};
    return true;
  }
  KILN_EACH(each, s->fusion[value->id].readers) {
    const kiln_value *reader = *each;
    if (reader->tier != root->tier || !has_known_size(s, reader)) continue;
    if (reader->primitive == KILN_CONCAT && s->nesting < MOST_NESTING && reader->storage == root->storage &&
        kiln_stored_dtype(s, reader) == kiln_stored_dtype(s, root)) {
      s->nesting++;
      kiln_place whole = kiln_place_value(s, reader, preferred);
      s->nesting--;
      *out = place_of_part(s, reader, value, whole);
      return true;
    }
    if (!kiln_is_view(reader) || !kiln_is_one_to_one(reader, &(kiln_axes){0})) continue;
    kiln_layout seen = kiln_layout_dense(&value->shape, preferred);
    kiln_axes order = kiln_layout_through(reader, &seen, &seen) ? kiln_natural_order(&reader->shape, &seen)
                                                                : kiln_row_major_order(kiln_rank(reader));
    if (find_destination(s, root, reader, order, out) && kiln_layout_before(reader, &out->layout, &out->layout))
      return true;
  }
  return false;
}

kiln_place kiln_place_value(kiln_scheduler *s, const kiln_value *value, kiln_axes preferred) {
  if (s->places[value->id]) return *s->places[value->id];
  order_search search = {s, value, preferred, preferred, INT32_MAX};
  try_order(&search, preferred);
  try_order(&search, kiln_row_major_order(kiln_rank(value)));
  for (int axis = 0; axis < kiln_rank(value); axis++) try_order(&search, kiln_with_innermost(preferred, axis));
  if (search.least_cost) try_orders_of_views(&search, value);

  kiln_place place;
  if (!find_destination(s, value, value, preferred, &place) ||
      cost_of(&search, &place.layout) > search.least_cost + COST_OF_COPY) {
    place.buffer = kiln_add_buffer(s, value, kiln_stored_dtype(s, value), search.best);
    place.layout = kiln_layout_dense(&value->shape, search.best);
  }
  s->places[value->id] = kiln_duplicate(s->scratch, &place, sizeof place);
  return place;
}
