/* Writing updates into a copy of a tensor. Each operator only works out the updates' row-major positions. */
#include "ops/operands.h"

static kiln_size stride_of(const kiln_value *data, int axis) {
  return kiln_shape_product(&data->shape, axis + 1, kiln_rank(data));
}

/* What an index along `axis` adds to a position. One out of range adds the whole element count, so that it fails the
 * run instead of landing in a neighbouring row. */
static kiln_value *offset_along(const kiln_value *data, int axis, kiln_value *index) {
  kiln_graph *graph = data->graph;
  kiln_value *inside = kiln_and(kiln_at_most(kiln_like(index, 0), index),
                                kiln_less(index, kiln_size_scalar(graph, kiln_dim(data, axis))));
  return kiln_select(inside, kiln_mul(index, kiln_size_scalar(graph, stride_of(data, axis))),
                     kiln_size_scalar(graph, kiln_shape_count(&data->shape)));
}

/* The position of each element of `updates` if its coordinate along `axis` is replaced by `index`. */
static kiln_value *positions_along(const kiln_value *data, int axis, kiln_value *index, const kiln_value *updates) {
  kiln_shape shape = updates->shape;
  shape.dims[axis] = kiln_size_of(1);
  kiln_layout others = {0};
  for (int i = 0; i < shape.rank; i++)
    if (i != axis) others.strides[i] = stride_of(data, i);
  return kiln_add(kiln_ramp(data->graph, &shape, &others), offset_along(data, axis, index));
}

/* Empty data runs no kernel, which would have found every index out of range. */
static kiln_value *scatter(kiln_value *data, kiln_value *positions, kiln_value *updates, kiln_reduction how) {
  kiln_size zero = kiln_size_of(0), room = kiln_shape_count(&data->shape), count = kiln_shape_count(&updates->shape);
  kiln_require(data->graph, kiln_size_or(kiln_size_less(zero, room), kiln_size_equal(count, zero)), count, room,
               "every index is out of range in empty data, so there must be no updates");
  return kiln_scatter(data, positions, updates, how);
}

static kiln_reduction reduction_of(const kiln_site *site) {
  static const kiln_reduction reductions[] = {KILN_REPLACE, KILN_SUM, KILN_PRODUCT, KILN_MAXIMUM, KILN_MINIMUM};
  return reductions[kiln_attribute_choice(site, "reduction", KILN_CHOICES("none", "add", "mul", "max", "min"))];
}

static void lower_scatter_elements(kiln_site *site) {
  kiln_value *data = site->inputs[0], *updates = site->inputs[2];
  kiln_value *indices = kiln_expect_integer(site->inputs[1], "the indices");
  int axis = kiln_axis_attribute(site, 0, kiln_rank(data));
  kiln_expect_rank(indices, kiln_rank(data), "the indices");
  kiln_expect_same_shape(updates, &indices->shape, "the updates and the indices must have one shape");
  for (int other = 0; other < kiln_rank(data); other++)
    if (other != axis)
      kiln_expect_at_most(site->graph, kiln_dim(indices, other), kiln_dim(data, other),
                          "apart from 'axis', the updates must be no longer than the data");
  kiln_value *positions = positions_along(data, axis, kiln_wrap_indices(indices, kiln_dim(data, axis)), updates);
  site->outputs[0] = scatter(data, positions, updates, reduction_of(site));
}

/* The data is [indexed.., rest..], the indices [picks.., depth], and the updates [picks.., rest..]. */
static void lower_scatter_nd(kiln_site *site) {
  kiln_value *data = site->inputs[0], *updates = site->inputs[2];
  kiln_value *indices = kiln_expect_integer(site->inputs[1], "the indices");
  int last = kiln_rank(kiln_expect_least_rank(indices, 1, "the indices")) - 1;
  int64_t depth = kiln_need_constant(site, kiln_dim(indices, last));
  if (depth > kiln_rank(data))
    KILN_REJECT("the last axis of the indices has length %" PRId64 "; the data allows at most %d", depth,
                kiln_rank(data));
  kiln_shape rest = {0}, expected = {0};
  kiln_shape_append(&rest, &data->shape, (int)depth, kiln_rank(data));
  kiln_shape_append(&expected, &indices->shape, 0, last);
  kiln_shape_append(&expected, &rest, 0, rest.rank);
  kiln_expect_same_shape(updates, &expected, "the updates must match the parts of the data that the indices select");

  kiln_value *start = kiln_int(site->graph, KILN_INT64, 0);
  for (int axis = 0; axis < depth; axis++) {
    kiln_value *index = kiln_squeeze(kiln_slice_at(indices, last, axis), kiln_axis_bit(last));
    start = kiln_add(start, offset_along(data, axis, kiln_wrap_indices(index, kiln_dim(data, axis))));
  }
  kiln_layout within = kiln_layout_row_major(&rest);
  kiln_value *positions = kiln_add(kiln_place_at(start, 0, expected.rank), kiln_ramp(site->graph, &rest, &within));
  site->outputs[0] = scatter(data, positions, updates, reduction_of(site));
}

static void lower_tensor_scatter(kiln_site *site) {
  kiln_value *cache = site->inputs[0], *update = site->inputs[1], *starts = site->inputs[2];
  int rank = kiln_rank(cache), axis = kiln_axis_attribute(site, -2, rank);
  if (axis == 0) KILN_REJECT("'axis' names the batch axis; name the sequence axis");
  kiln_shape expected = cache->shape;
  expected.dims[axis] = kiln_dim(kiln_expect_rank(update, rank, "the update"), axis);
  kiln_expect_same_shape(update, &expected, "apart from 'axis', the update and the cache must have one shape");
  kiln_expect_at_most(site->graph, expected.dims[axis], kiln_dim(cache, axis),
                      "the update must be no longer than the cache");

  kiln_value *index = kiln_iota_along(site->graph, expected.dims[axis], axis, rank);
  if (starts) {
    kiln_expect_integer(starts, "'write_indices'");
    kiln_expect_same_shape(starts, &KILN_SHAPE(kiln_dim(cache, 0)), "'write_indices' must be as long as the batch");
    index = kiln_add(index, kiln_place_at(kiln_cast(starts, KILN_INT64), 0, rank));
  }
  if (kiln_attribute_choice(site, "mode", KILN_CHOICES("linear", "circular")))
    index = kiln_floor_mod(index, kiln_size_scalar(site->graph, kiln_dim(cache, axis)));
  site->outputs[0] = kiln_scatter(cache, positions_along(cache, axis, index, update), update, KILN_REPLACE);
}

const kiln_operator kiln_scatter_operators[] = {
    {"Scatter", 3, 3, lower_scatter_elements},
    {"ScatterElements", 3, 3, lower_scatter_elements},
    {"ScatterND", 3, 3, lower_scatter_nd},
    {"TensorScatter", 2, 3, lower_tensor_scatter},
    {0},
};
