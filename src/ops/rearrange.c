/* Operators that show every element again, under another shape or in another order. All but one are views. */
#include "ops/operands.h"

static void lower_identity(kiln_site *site) { site->outputs[0] = site->inputs[0]; }

/* ---- Reshape */

/* One entry of the requested shape. `inferred` is the condition that it is -1; `length` is then 1. */
typedef struct {
  kiln_size length, inferred;
} reshape_entry;

static reshape_entry read_entry(kiln_graph *graph, const kiln_shape *from, int axis, kiln_size entry, bool allow_zero) {
  kiln_size zero = kiln_size_of(0), one = kiln_size_of(1), minus_one = kiln_size_of(-1);
  bool copies_axis = axis < from->rank && kiln_size_same(entry, from->dims[axis]);
  if (copies_axis || kiln_assume(graph, kiln_size_at_most(allow_zero ? zero : one, entry)))
    return (reshape_entry){entry, zero};

  kiln_require_of(graph, kiln_size_at_most(minus_one, entry), entry, "each entry of the shape must be at least -1");
  kiln_size inferred = kiln_size_equal(entry, minus_one), length = kiln_size_select(inferred, one, entry);
  if (allow_zero) return (reshape_entry){length, inferred};
  if (axis < from->rank)
    return (reshape_entry){kiln_size_select(kiln_size_equal(entry, zero), from->dims[axis], length), inferred};
  if (kiln_size_is(entry, 0))
    KILN_REJECT("entry %d of the shape is 0, but the input has no such axis to copy; set allowzero=1 for an empty axis",
                axis);
  return (reshape_entry){length, inferred};
}

static void lower_reshape(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_size_list entries = kiln_need_sizes(site, kiln_expect_integer(site->inputs[1], "the shape"));
  bool allow_zero = kiln_attribute_flag(site, "allowzero", false);

  kiln_shape shape = {0};
  kiln_size inferred[KILN_MAX_RANK] = {0}, inferred_count = kiln_size_of(0);
  for (int axis = 0; axis < entries.count; axis++) {
    reshape_entry entry = read_entry(site->graph, &x->shape, axis, entries.at[axis], allow_zero);
    kiln_shape_push(&shape, entry.length);
    inferred[axis] = entry.inferred;
    inferred_count = kiln_size_add(inferred_count, entry.inferred);
  }
  kiln_require_of(site->graph, kiln_size_at_most(inferred_count, kiln_size_of(1)), inferred_count,
                  "the number of -1 entries in the shape must be at most one");

  kiln_size rest = kiln_size_div(kiln_shape_count(&x->shape), kiln_shape_count(&shape));
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = kiln_size_select(inferred[axis], rest, shape.dims[axis]);
  site->outputs[0] = kiln_reshape(x, shape);
}

/* ---- Adding, removing and permuting axes */

static void lower_flatten(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  int rank = kiln_rank(x);
  int64_t given = kiln_attribute_int(site, "axis", 1);
  int axis = given == rank ? rank : kiln_axis(given, rank);
  site->outputs[0] =
      kiln_reshape(x, KILN_SHAPE(kiln_shape_product(&x->shape, 0, axis), kiln_shape_product(&x->shape, axis, rank)));
}

/* Which axes have length 1 decides a rank, so a dynamic axis makes the engine specialise. */
static kiln_axis_set unit_axes(kiln_site *site, const kiln_value *x) {
  kiln_axis_set axes = 0;
  for (int axis = 0; axis < kiln_rank(x); axis++)
    if (kiln_need_constant(site, kiln_size_equal(kiln_dim(x, axis), kiln_size_of(1)))) axes |= kiln_axis_bit(axis);
  return axes;
}

static void lower_squeeze(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_int_list axes;
  bool named = kiln_operand_ints(site, "axes", 1, &axes) && axes.count > 0;
  site->outputs[0] = kiln_squeeze(x, named ? kiln_axes_as_set(kiln_distinct_axes(axes.count, axes.at, kiln_rank(x)))
                                           : unit_axes(site, x));
}

static void lower_unsqueeze(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_int_list axes;
  if (!kiln_operand_ints(site, "axes", 1, &axes)) KILN_REJECT("'axes' is missing; say where the new axes go");
  site->outputs[0] =
      kiln_unsqueeze(x, kiln_axes_as_set(kiln_distinct_axes(axes.count, axes.at, kiln_rank(x) + axes.count)));
}

static void lower_transpose(kiln_site *site) {
  int rank = kiln_rank(site->inputs[0]);
  const kiln_attribute *perm = kiln_attribute_find(site, "perm", KILN_ATTRIBUTE_INTS);
  kiln_axes order = {.count = rank};
  for (int i = 0; i < rank; i++) order.at[i] = rank - 1 - i;
  if (perm) {
    kiln_expect_entries(perm->ints.count, rank, "'perm'", "axis");
    order = kiln_distinct_axes(rank, perm->ints.at, rank);
  }
  site->outputs[0] = kiln_transpose(site->inputs[0], order);
}

/* ---- Repeating */

static void lower_expand(kiln_site *site) {
  kiln_shape requested = kiln_need_shape(site, site->inputs[1]);
  kiln_shape shape = kiln_broadcast_shapes(site->graph, &site->inputs[0]->shape, &requested);
  site->outputs[0] = kiln_broadcast(site->inputs[0], &shape);
}

/* Each repeated axis is broadcast along a new axis in front of it, and the two are merged. */
static void lower_tile(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_size_list repeats = kiln_need_sizes(site, kiln_expect_integer(site->inputs[1], "'repeats'"));
  kiln_expect_entries(repeats.count, kiln_rank(x), "'repeats'", "axis");

  kiln_shape spread = {0}, shape = {0};
  kiln_axis_set new_axes = 0;
  for (int axis = 0; axis < kiln_rank(x); axis++) {
    kiln_size times = repeats.at[axis], length = kiln_dim(x, axis), total = kiln_size_mul(times, length);
    kiln_expect_not_negative(site->graph, times, "each entry of 'repeats' must be at least zero");
    bool needs_axis = !kiln_size_is(times, 1) && !kiln_size_is(length, 1);
    if (needs_axis) {
      new_axes |= kiln_axis_bit(spread.rank);
      kiln_shape_push(&spread, times);
    }
    kiln_shape_push(&spread, needs_axis ? length : total);
    kiln_shape_push(&shape, total);
  }
  site->outputs[0] = kiln_reshape(kiln_broadcast(kiln_unsqueeze(x, new_axes), &spread), shape);
}

/* ---- Between channels and pixels */

static kiln_size block_size(const kiln_site *site) {
  int64_t size = kiln_attribute_get(site, "blocksize", KILN_ATTRIBUTE_INT)->ints.at[0];
  if (size < 1) KILN_REJECT("'blocksize' is %" PRId64 "; it must be at least 1", size);
  return kiln_size_of(size);
}

static void lower_depth_to_space(kiln_site *site) {
  kiln_value *x = kiln_expect_rank(site->inputs[0], 4, "the input");
  kiln_size block = block_size(site), batch = kiln_dim(x, 0), height = kiln_dim(x, 2), width = kiln_dim(x, 3);
  kiln_size channels = kiln_exact_quotient(site->graph, kiln_dim(x, 1), kiln_size_mul(block, block),
                                           "the channels must be a multiple of the square of 'blocksize'");
  if (kiln_attribute_choice(site, "mode", KILN_CHOICES("DCR", "CRD"))) {
    x = kiln_reshape(x, KILN_SHAPE(batch, channels, block, block, height, width));
    x = kiln_transpose(x, KILN_AXES(0, 1, 4, 2, 5, 3));
  } else {
    x = kiln_reshape(x, KILN_SHAPE(batch, block, block, channels, height, width));
    x = kiln_transpose(x, KILN_AXES(0, 3, 4, 1, 5, 2));
  }
  site->outputs[0] =
      kiln_reshape(x, KILN_SHAPE(batch, channels, kiln_size_mul(height, block), kiln_size_mul(width, block)));
}

static void lower_space_to_depth(kiln_site *site) {
  kiln_value *x = kiln_expect_rank(site->inputs[0], 4, "the input");
  kiln_size block = block_size(site);
  kiln_size height =
      kiln_exact_quotient(site->graph, kiln_dim(x, 2), block, "the height must be a multiple of 'blocksize'");
  kiln_size width =
      kiln_exact_quotient(site->graph, kiln_dim(x, 3), block, "the width must be a multiple of 'blocksize'");
  x = kiln_reshape(x, KILN_SHAPE(kiln_dim(x, 0), kiln_dim(x, 1), height, block, width, block));
  site->outputs[0] = kiln_merge_axes(kiln_transpose(x, KILN_AXES(0, 3, 5, 1, 2, 4)), 1, 4);
}

static void lower_reverse_sequence(kiln_site *site) {
  kiln_value *x = kiln_expect_least_rank(site->inputs[0], 2, "the input");
  int64_t batch_axis = kiln_attribute_int(site, "batch_axis", 1), time_axis = kiln_attribute_int(site, "time_axis", 0);
  if (!(batch_axis == 0 && time_axis == 1) && !(batch_axis == 1 && time_axis == 0))
    KILN_REJECT("'batch_axis' is %" PRId64 " and 'time_axis' is %" PRId64 "; one must be 0 and the other 1", batch_axis,
                time_axis);
  int batch = (int)batch_axis, time = (int)time_axis, rank = kiln_rank(x);
  kiln_value *lengths = kiln_cast(kiln_expect_integer(site->inputs[1], "'sequence_lens'"), KILN_INT64);
  kiln_expect_same_shape(lengths, &KILN_SHAPE(kiln_dim(x, batch)), "'sequence_lens' must be as long as the batch");

  kiln_value *last = kiln_place_at(kiln_sub(lengths, kiln_like(lengths, 1)), batch, rank);
  kiln_value *step = kiln_iota_along(site->graph, kiln_dim(x, time), time, rank);
  site->outputs[0] = kiln_take_along(x, time, kiln_select(kiln_at_most(step, last), kiln_sub(last, step), step), true);
}

const kiln_operator kiln_rearrange_operators[] = {
    {"DepthToSpace", 1, 1, lower_depth_to_space},
    {"Expand", 2, 2, lower_expand},
    {"Flatten", 1, 1, lower_flatten},
    {"Identity", 1, 1, lower_identity, .takes_sequences = true},
    {"Reshape", 2, 2, lower_reshape},
    {"ReverseSequence", 2, 2, lower_reverse_sequence},
    {"SpaceToDepth", 1, 1, lower_space_to_depth},
    {"Squeeze", 1, 2, lower_squeeze, .limits = "Without `axes`, each shape of a dynamic input is compiled separately."},
    {"Tile", 2, 2, lower_tile},
    {"Transpose", 1, 1, lower_transpose},
    {"Unsqueeze", 1, 2, lower_unsqueeze},
    {0},
};
