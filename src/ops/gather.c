/* Reading a tensor at given indices. An index out of range fails the run. */
#include "ops/operands.h"

/* ---- Gather */

/* Indices that are `first`, `first + step` and so on. */
typedef struct {
  kiln_size first, step;
} progression;

static kiln_size index_at(const kiln_value *indices, int64_t position) {
  if (indices->contents) return indices->contents[position];
  const char *element = (const char *)indices->as.literal.data + position * (int64_t)kiln_dtype_bytes(indices->dtype);
  kiln_scalar index;
  kiln_scalars_load(&index, element, indices->dtype, 1, 1);
  return kiln_size_of(index.i);
}

static bool find_progression(const kiln_value *indices, progression *out) {
  if (indices->primitive == KILN_RAMP && kiln_rank(indices) == 1) {
    *out = (progression){indices->as.ramp->offset, indices->as.ramp->strides[0]};
    return true;
  }
  if (!indices->contents && indices->primitive != KILN_LITERAL) return false;
  int64_t count = kiln_shape_count(&indices->shape).constant;
  if (count == 0) return false;
  out->first = index_at(indices, 0);
  out->step = count > 1 ? kiln_size_sub(index_at(indices, 1), out->first) : kiln_size_of(1);
  for (int64_t i = 2; i < count; i++)
    if (!kiln_size_same(kiln_size_sub(index_at(indices, i), index_at(indices, i - 1)), out->step)) return false;
  return true;
}

/* A view that does the work of the gather, or NULL unless the indices are evenly spaced and of one known sign. */
static kiln_value *gather_as_slice(kiln_value *data, int axis, const kiln_value *indices) {
  progression run;
  if (!find_progression(indices, &run) || !kiln_size_is_constant(run.step) || run.step.constant == 0) return NULL;
  kiln_size count = kiln_shape_count(&indices->shape), length = kiln_dim(data, axis), zero = kiln_size_of(0);
  kiln_size last = kiln_size_add(run.first, kiln_size_mul(kiln_size_plus(count, -1), run.step));
  kiln_size low = run.step.constant > 0 ? run.first : last, high = run.step.constant > 0 ? last : run.first;
  kiln_size empty = kiln_size_equal(count, zero), start = run.first;

  if (kiln_size_least(low) >= 0) {
    kiln_require(data->graph, kiln_size_or(empty, kiln_size_less(high, length)), high, length,
                 "each index must be less than the length of the axis");
  } else if (kiln_size_most(high) < 0) {
    kiln_require(data->graph, kiln_size_or(empty, kiln_size_at_most(zero, kiln_size_add(low, length))), low, length,
                 "a negative index must stay within the length of the axis");
    start = kiln_size_add(start, length);
  } else {
    return NULL;
  }

  kiln_shape shape = {0};
  kiln_shape_append(&shape, &data->shape, 0, axis);
  kiln_shape_append(&shape, &indices->shape, 0, kiln_rank(indices));
  kiln_shape_append(&shape, &data->shape, axis + 1, kiln_rank(data));
  return kiln_reshape(kiln_slice_step(data, axis, start, count, run.step), shape);
}

static void lower_gather(kiln_site *site) {
  kiln_value *data = site->inputs[0], *indices = kiln_expect_integer(site->inputs[1], "the indices");
  int axis = kiln_axis_attribute(site, 0, kiln_rank(data));
  kiln_value *slice = gather_as_slice(data, axis, indices);
  site->outputs[0] = slice ? slice : kiln_gather(data, axis, indices, true);
}

/* ---- GatherElements and GatherND */

static void lower_gather_elements(kiln_site *site) {
  kiln_value *data = site->inputs[0], *indices = kiln_expect_integer(site->inputs[1], "the indices");
  int axis = kiln_axis_attribute(site, 0, kiln_rank(data));
  kiln_expect_rank(indices, kiln_rank(data), "the indices");
  for (int other = 0; other < kiln_rank(data); other++) {
    if (other == axis) continue;
    kiln_expect_at_most(site->graph, kiln_dim(indices, other), kiln_dim(data, other),
                        "apart from 'axis', the indices must be no longer than the data");
    data = kiln_slice(data, other, kiln_size_of(0), kiln_dim(indices, other));
  }
  site->outputs[0] = kiln_take_along(data, axis, indices, true);
}

/* The data is [batch.., indexed.., rest..], the indices [batch.., picks.., depth], and the result
 * [batch.., picks.., rest..]. */
static void lower_gather_nd(kiln_site *site) {
  kiln_value *data = site->inputs[0], *indices = kiln_expect_integer(site->inputs[1], "the indices");
  int last = kiln_rank(kiln_expect_least_rank(indices, 1, "the indices")) - 1;
  int64_t batch_dims = kiln_attribute_int(site, "batch_dims", 0);
  if (batch_dims < 0 || batch_dims > last || batch_dims >= kiln_rank(data))
    KILN_REJECT("'batch_dims' is %" PRId64 "; it must be at least 0 and below both ranks, %d and %d", batch_dims,
                kiln_rank(data), kiln_rank(indices));
  int batch = (int)batch_dims;
  int64_t tuple_length = kiln_need_constant(site, kiln_dim(indices, last));
  if (tuple_length < 1 || tuple_length > kiln_rank(data) - batch)
    KILN_REJECT("the last axis of the indices has length %" PRId64 "; the data allows 1 to %d", tuple_length,
                kiln_rank(data) - batch);
  int depth = (int)tuple_length, rest = kiln_rank(data) - batch - depth;
  for (int axis = 0; axis < batch; axis++)
    kiln_require_equal(site->graph, kiln_dim(data, axis), kiln_dim(indices, axis),
                       "the batch axes of the data and the indices must match");

  kiln_value *coordinates[KILN_MAX_RANK];
  for (int i = 0; i < depth; i++) {
    coordinates[i] = kiln_place_at(kiln_squeeze(kiln_slice_at(indices, last, i), kiln_axis_bit(last)), 0, last + rest);
    data = kiln_move_axis(data, batch + i, i);
  }
  data = kiln_unsqueeze(data, kiln_axis_range(depth + batch, depth + last));
  site->outputs[0] = kiln_take(data, depth, coordinates, true);
}

const kiln_operator kiln_gather_operators[] = {
    {"Gather", 2, 2, lower_gather},
    {"GatherElements", 2, 2, lower_gather_elements},
    {"GatherND", 2, 2, lower_gather_nd},
    {0},
};
