/* Operators that choose elements by their values. */
#include "ops/operands.h"

static void lower_top_k(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  int axis = kiln_axis_attribute(site, -1, kiln_rank(x));
  if (site->opset >= 10 && !site->inputs[1]) KILN_REJECT("input 'K' is missing; say how many elements to keep");
  kiln_size k = site->inputs[1] ? kiln_need_size(site, site->inputs[1], "'K'")
                                : kiln_size_of(kiln_attribute_get(site, "k", KILN_ATTRIBUTE_INT)->ints.at[0]);
  kiln_expect_not_negative(site->graph, k, "K must be at least zero");
  kiln_expect_at_most(site->graph, k, kiln_dim(x, axis), "K must be at most the length of the axis");
  site->outputs[1] = kiln_sort(x, axis, k, kiln_attribute_flag(site, "largest", true));
  site->outputs[0] = kiln_take_along(x, axis, site->outputs[1], false);
}

/* ---- NonZero and Compress */

/* For each place along the last axis: how many are true up to and including it, minus 1. */
static kiln_value *number_true(kiln_value *mask) {
  kiln_value *totals = kiln_scan(kiln_cast(mask, KILN_INT64), KILN_SUM, kiln_rank(mask) - 1);
  return kiln_sub(totals, kiln_like(totals, 1));
}

/* The positions in a bool vector that are true, in order. Their number is read back. */
static kiln_value *true_positions(kiln_value *mask) {
  kiln_size length = kiln_dim(mask, 0);
  kiln_value *total = kiln_reduce(kiln_cast(mask, KILN_INT64), KILN_SUM, kiln_axis_bit(0));
  kiln_size count = kiln_read(total, 0, kiln_size_most(length))[0];
  kiln_value *slots = kiln_select(mask, number_true(mask), kiln_like(total, -1));
  kiln_value *blank = kiln_broadcast(kiln_like(total, 0), &KILN_SHAPE(count));
  return kiln_scatter(blank, slots, kiln_iota(mask->graph, length), KILN_REPLACE);
}

static void lower_non_zero(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  int rank = kiln_rank(x);
  kiln_size strides[KILN_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) strides[axis] = kiln_shape_product(&x->shape, axis + 1, rank);
  kiln_value *positions = true_positions(kiln_flatten(kiln_cast(x, KILN_BOOL)));
  kiln_value *quotients = kiln_div(positions, kiln_place_at(kiln_size_vector(site->graph, rank, strides), 0, 2));
  kiln_value *lengths = kiln_place_at(kiln_size_vector(site->graph, rank, x->shape.dims), 0, 2);
  site->outputs[0] = kiln_binary(KILN_OP_REM, quotients, lengths);
}

/* The input and its attribute `axis`; without that attribute, the flattened input and 0. */
static kiln_value *input_along_axis(kiln_site *site, int *out_axis) {
  kiln_value *x = site->inputs[0];
  if (!kiln_attribute_find(site, "axis", KILN_ATTRIBUTE_INT)) x = kiln_flatten(x);
  *out_axis = kiln_axis_attribute(site, 0, kiln_rank(x));
  return x;
}

static void lower_compress(kiln_site *site) {
  int axis;
  kiln_value *x = input_along_axis(site, &axis);
  kiln_value *condition = kiln_expect_rank(kiln_expect_bool(site->inputs[1], "the condition"), 1, "the condition");
  site->outputs[0] = kiln_gather(x, axis, true_positions(condition), true);
}

/* ---- Unique */

static kiln_value *ascending_order(kiln_value *x) { return kiln_sort(x, kiln_rank(x) - 1, kiln_dim(x, -1), false); }

static kiln_value *pick(kiln_value *x, kiln_value *positions) {
  return kiln_take_along(x, kiln_rank(x) - 1, positions, false);
}

/* Keys sorted along their last axis, into groups of equal ones. */
typedef struct {
  kiln_value *order;  /* for each sorted place: where its key came from */
  kiln_value *begins; /* for each sorted place: whether a group begins there */
  kiln_value *group;  /* for each key: the number of its group */
} grouping;

static grouping group_equal_keys(kiln_value *keys) {
  kiln_value *order = ascending_order(keys), *sorted = pick(keys, order);
  kiln_value *place = kiln_iota_along(keys->graph, kiln_dim(keys, -1), kiln_rank(keys) - 1, kiln_rank(keys));
  kiln_value *previous = pick(sorted, kiln_sub(place, kiln_like(place, 1)));
  kiln_value *begins = kiln_or(kiln_equal(place, kiln_like(place, 0)), kiln_not(kiln_equal(sorted, previous)));
  return (grouping){order, begins, pick(number_true(begins), ascending_order(order))};
}

/* One key for each slice of `x` along `axis`, ordered as the slices are lexicographically. Each round replaces the
 * elements by their group numbers and packs two neighbours into one, so the rounds grow as the slices' logarithm. */
static kiln_value *slice_keys(kiln_site *site, kiln_value *x, int axis) {
  kiln_size count = kiln_dim(x, axis), zero = kiln_size_of(0), two = kiln_size_of(2);
  kiln_value *keys = kiln_merge_axes(kiln_move_axis(x, axis, kiln_rank(x) - 1), 0, kiln_rank(x) - 1);
  int64_t width = kiln_need_constant(site, kiln_dim(keys, 0));
  if (width == 0) return kiln_broadcast(kiln_like(x, 0), &KILN_SHAPE(count));
  keys = kiln_reshape(keys, KILN_SHAPE(kiln_size_of(width), count));
  while (width > 1) {
    kiln_value *digits = group_equal_keys(keys).group;
    digits = kiln_surround(digits, 0, zero, kiln_size_of(width % 2), kiln_like(digits, 0));
    width = width / 2 + width % 2;
    kiln_value *high = kiln_slice_step(digits, 0, zero, kiln_size_of(width), two);
    kiln_value *low = kiln_slice_step(digits, 0, kiln_size_of(1), kiln_size_of(width), two);
    keys = kiln_add(kiln_mul(high, kiln_size_scalar(site->graph, count)), low);
  }
  return kiln_flatten(keys);
}

static void lower_unique(kiln_site *site) {
  int axis;
  kiln_value *x = input_along_axis(site, &axis);
  grouping groups = group_equal_keys(slice_keys(site, x, axis));
  kiln_value *starts = true_positions(groups.begins), *first = pick(groups.order, starts), *inverse = groups.group;
  kiln_size one = kiln_size_of(1);
  kiln_value *bounds = kiln_surround(starts, 0, kiln_size_of(0), one, kiln_size_scalar(site->graph, kiln_dim(x, axis)));
  kiln_value *counts = kiln_sub(kiln_slice(bounds, 0, one, kiln_dim(starts, 0)), starts);

  if (!kiln_attribute_flag(site, "sorted", true)) {
    kiln_value *by_appearance = ascending_order(first);
    first = pick(first, by_appearance);
    counts = pick(counts, by_appearance);
    inverse = pick(ascending_order(by_appearance), inverse);
  }
  site->outputs[0] = kiln_gather(x, axis, first, false);
  site->outputs[1] = first;
  site->outputs[2] = inverse;
  site->outputs[3] = counts;
}

const kiln_operator kiln_selection_operators[] = {
    {"Compress", 2, 2, lower_compress, .waits = true},
    {"NonZero", 1, 1, lower_non_zero, .waits = true},
    {"TopK", 1, 2, lower_top_k, .limits = "Of equal elements the lower index comes first. NaN is the greatest value."},
    {"Unique", 1, 1, lower_unique, .waits = true, .limits = "Each NaN counts as a value of its own."},
    {0},
};
