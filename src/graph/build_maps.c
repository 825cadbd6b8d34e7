/* Maps and indexing: the values that fuse into scalar expressions. */
#include "graph/emit.h"

void kiln_check_same_dtype(const kiln_value *a, const kiln_value *b) {
  if (a->dtype != b->dtype)
    KILN_INVALID("the operands have types %s and %s; cast them to one type", kiln_dtype_name(a->dtype),
                 kiln_dtype_name(b->dtype));
}

/* With such terms, a product of two cannot saturate. */
static bool is_modest_ramp(const kiln_value *x, kiln_layout *out_ramp, bool *out_flat) {
  if (!kiln_as_ramp(x, out_ramp)) return false;
  *out_flat = true;
  for (int i = -1; i < kiln_rank(x); i++) {
    kiln_size term = i < 0 ? out_ramp->offset : out_ramp->strides[i];
    if (kiln_size_least(term) < INT32_MIN || kiln_size_most(term) > INT32_MAX) return false;
    *out_flat &= i < 0 || kiln_size_is(term, 0);
  }
  return true;
}

/* Sums and multiples of ramps are ramps, and indexing by a ramp is a view. */
static kiln_value *combine_ramps(kiln_op op, kiln_value *const *x) {
  if (op != KILN_OP_ADD && op != KILN_OP_SUB && op != KILN_OP_MUL) return NULL;
  kiln_layout a, b, result = {0};
  bool a_flat, b_flat;
  if (!is_modest_ramp(x[0], &a, &a_flat) || !is_modest_ramp(x[1], &b, &b_flat)) return NULL;
  if (op == KILN_OP_MUL && !a_flat && !b_flat) return NULL;
  kiln_size (*combine)(kiln_size, kiln_size) = op == KILN_OP_ADD   ? kiln_size_add
                                               : op == KILN_OP_SUB ? kiln_size_sub
                                                                   : kiln_size_mul;
  result.offset = combine(a.offset, b.offset);
  for (int i = 0; i < kiln_rank(x[0]); i++)
    result.strides[i] = op != KILN_OP_MUL ? combine(a.strides[i], b.strides[i])
                        : a_flat          ? combine(a.offset, b.strides[i])
                                          : combine(a.strides[i], b.offset);
  return kiln_ramp(x[0]->graph, &x[0]->shape, &result);
}

/* Work is done before broadcasting wherever all operands repeat. */
static kiln_value *emit_map(kiln_op op, kiln_dtype dtype, kiln_value *const *operands) {
  kiln_graph *graph = operands[0]->graph;
  int count = kiln_op_arity(op);
  kiln_shape shape = operands[0]->shape;
  for (int i = 1; i < count; i++) shape = kiln_broadcast_shapes(graph, &shape, &operands[i]->shape);
  kiln_value *inputs[3] = {0};
  kiln_axis_set repeating = ~0U;
  for (int i = 0; i < count; i++) {
    inputs[i] = kiln_broadcast(operands[i], &shape);
    repeating &= kiln_repeating_axes(inputs[i]);
  }
  for (int i = 0; i < count; i++) inputs[i] = kiln_unbroadcast(inputs[i], repeating);
  kiln_value *result = combine_ramps(op, inputs);
  if (!result) {
    kiln_value draft = {KILN_MAP, dtype, inputs[0]->shape, count, inputs};
    draft.as.op = op;
    result = kiln_emit(graph, &draft);
  }
  return kiln_broadcast(result, &shape);
}

kiln_value *kiln_map(kiln_op op, kiln_value *const *operands) {
  KILN_ASSERT(!kiln_op_names_type(op));
  int count = kiln_op_arity(op), first = op == KILN_OP_SELECT;
  if (first && operands[0]->dtype != KILN_BOOL)
    KILN_INVALID("the condition has type %s; cast it to bool", kiln_dtype_name(operands[0]->dtype));
  for (int i = first + 1; i < count; i++) kiln_check_same_dtype(operands[first], operands[i]);
  kiln_dtype dtype = operands[first]->dtype;
  if (!kiln_op_accepts(op, dtype))
    KILN_INVALID("'%s' is not defined for type %s; cast the operand first", kiln_op_name(op), kiln_dtype_name(dtype));
  return emit_map(op, kiln_op_compares(op) ? KILN_BOOL : dtype, operands);
}

kiln_value *kiln_unary(kiln_op op, kiln_value *x) { return kiln_map(op, (kiln_value *[3]){x}); }
kiln_value *kiln_binary(kiln_op op, kiln_value *a, kiln_value *b) { return kiln_map(op, (kiln_value *[3]){a, b}); }
kiln_value *kiln_select(kiln_value *condition, kiln_value *if_true, kiln_value *if_false) {
  return kiln_map(KILN_OP_SELECT, (kiln_value *[]){condition, if_true, if_false});
}

kiln_value *kiln_cast(kiln_value *x, kiln_dtype dtype) {
  return x->dtype == dtype ? x : emit_map(KILN_OP_CAST, dtype, (kiln_value *[3]){x});
}

kiln_value *kiln_bitcast(kiln_value *x, kiln_dtype dtype) {
  if (kiln_dtype_bytes(x->dtype) != kiln_dtype_bytes(dtype))
    KILN_INVALID("%s and %s differ in width; reinterpret only between types of one width", kiln_dtype_name(x->dtype),
                 kiln_dtype_name(dtype));
  return x->dtype == dtype ? x : emit_map(KILN_OP_BITCAST, dtype, (kiln_value *[3]){x});
}

kiln_value *kiln_quantize(kiln_value *steps, kiln_value *zero_point, kiln_dtype dtype) {
  /* Adding -0 changes no number, not even -0. */
  kiln_value *zero = zero_point ? kiln_cast(zero_point, KILN_FLOAT32) : kiln_float(steps->graph, KILN_FLOAT32, -0.0);
  return emit_map(KILN_OP_QUANTIZE, dtype, (kiln_value *[3]){kiln_cast(steps, KILN_FLOAT32), zero});
}

kiln_value *kiln_map_like(const kiln_value *map, kiln_value *const *operands) {
  switch (map->as.op) {
  case KILN_OP_CAST: return kiln_cast(operands[0], map->dtype);
  case KILN_OP_BITCAST: return kiln_bitcast(operands[0], map->dtype);
  case KILN_OP_QUANTIZE: return kiln_quantize(operands[0], operands[1], map->dtype);
  default: return kiln_map(map->as.op, operands);
  }
}

kiln_value *kiln_widen(kiln_value *x) {
  return kiln_is_float(x->dtype) && kiln_dtype_bits(x->dtype) < 32 ? kiln_cast(x, KILN_FLOAT32) : x;
}

/* ---- Indexing */

/* Has `view` walk data axis `axis` as a regular index would, if that index stays in range. */
static bool index_as_view(const kiln_value *index, kiln_size length, bool checked, int axis, int first_result_axis,
                          kiln_view *view) {
  kiln_graph *graph = index->graph;
  kiln_layout ramp;
  if (!kiln_as_ramp(index, &ramp)) return false;
  kiln_size span = kiln_size_of(0);
  for (int i = 0; i < kiln_rank(index); i++) {
    if (kiln_size_is(ramp.strides[i], 0)) continue;
    if (view->source[first_result_axis + i] >= 0 || kiln_size_least(ramp.strides[i]) < 0) return false;
    span = kiln_size_add(span, kiln_size_mul(ramp.strides[i], kiln_size_plus(kiln_dim(index, i), -1)));
  }
  if (checked && kiln_size_is(span, 0) && kiln_size_most(ramp.offset) < 0)
    ramp.offset = kiln_size_add(ramp.offset, length);
  kiln_size last = kiln_size_add(ramp.offset, span);
  kiln_size inside = kiln_size_and(kiln_size_at_most(kiln_size_of(0), ramp.offset), kiln_size_less(last, length));
  bool is_read = kiln_size_least(kiln_shape_count(&index->shape)) > 0;
  if (checked && is_read && kiln_size_least(ramp.offset) >= 0)
    kiln_require(graph, inside, last, length, "an index must be less than the length of its axis");
  else if (checked ? !kiln_assume(graph, inside) : kiln_size_least(inside) < 1) return false;

  view->start[axis] = ramp.offset;
  for (int i = 0; i < kiln_rank(index); i++) {
    if (kiln_size_is(ramp.strides[i], 0)) continue;
    view->source[first_result_axis + i] = axis;
    view->step[first_result_axis + i] = ramp.strides[i];
  }
  return true;
}

kiln_value *kiln_take(kiln_value *data, int count, kiln_value *const *indices, bool checked) {
  kiln_graph *graph = data->graph;
  KILN_ASSERT(count <= kiln_rank(data));
  kiln_shape shape = {0}, whole = {0};
  for (int a = count; a < kiln_rank(data); a++) kiln_shape_push(&shape, kiln_dim(data, a));
  kiln_axis_set added = shape.rank;
  for (int i = 0; i < count; i++) {
    if (!kiln_is_integer(indices[i]->dtype))
      KILN_INVALID("the indices have type %s; cast them to int64", kiln_dtype_name(indices[i]->dtype));
    shape = kiln_broadcast_shapes(graph, &shape, &indices[i]->shape);
  }
  added = kiln_axis_range(count, count + shape.rank - (int)added);
  for (int i = 0; i < count + shape.rank; i++)
    kiln_shape_push(&whole, i < count ? kiln_dim(data, i) : shape.dims[i - count]);
  data = kiln_broadcast(kiln_unsqueeze(data, added), &whole);

  kiln_view view = kiln_view_identity(whole.rank);
  kiln_axis_set repeating = kiln_repeating_axes(data), viewed = 0;
  for (int a = count; a < whole.rank; a++)
    if (kiln_axis_in(repeating, a)) view.source[a] = -1;
  kiln_value *inputs[KILN_MAX_RANK + 1];
  int input_count = 1;
  for (int i = 0; i < count; i++) {
    kiln_value *index = kiln_cast(indices[i], KILN_INT64);
    if (index_as_view(kiln_broadcast(index, &shape), whole.dims[i], checked, i, count, &view)) {
      viewed |= kiln_axis_bit(i);
      whole.dims[i] = kiln_size_of(1);
      continue;
    }
    if (checked)
      index = kiln_select(kiln_less(index, kiln_like(index, 0)),
                          kiln_add(index, kiln_size_scalar(graph, whole.dims[i])), index);
    inputs[input_count++] = kiln_broadcast(index, &shape);
  }
  inputs[0] = kiln_squeeze(kiln_view_of(data, &whole, &view), viewed);
  if (input_count == 1) return inputs[0];
  kiln_value draft = {KILN_TAKE, data->dtype, shape, input_count, inputs};
  draft.as.checked = checked;
  return kiln_emit(graph, &draft);
}

kiln_value *kiln_gather(kiln_value *data, int axis, kiln_value *indices, bool checked) {
  int count = kiln_rank(indices), after = kiln_rank(data) - axis - 1;
  data = kiln_unsqueeze(kiln_move_axis(data, axis, 0), kiln_axis_range(1 + axis, 1 + axis + count));
  indices = kiln_unsqueeze(indices, kiln_axis_range(count, count + after));
  return kiln_take(data, 1, &indices, checked);
}

kiln_value *kiln_take_along(kiln_value *data, int axis, kiln_value *indices, bool checked) {
  if (kiln_rank(data) != kiln_rank(indices))
    KILN_INVALID("the data has rank %d and the indices have rank %d; give them one rank", kiln_rank(data),
                 kiln_rank(indices));
  return kiln_take(kiln_unsqueeze(kiln_move_axis(data, axis, 0), kiln_axis_bit(axis + 1)), 1, &indices, checked);
}

/* Joining the parts afterwards lets each be computed in long runs. */
kiln_value *kiln_unpack_bits(kiln_value *bytes, int bits) {
  if (bits == 8) return bytes;
  int count = 8 / bits, rank = kiln_rank(bytes);
  kiln_value *parts[8];
  for (int i = 0; i < count; i++) {
    kiln_value *part = i ? kiln_binary(KILN_OP_SHIFT_RIGHT, bytes, kiln_like(bytes, i * bits)) : bytes;
    if (i < count - 1) part = kiln_and(part, kiln_like(bytes, (1 << bits) - 1));
    parts[i] = kiln_unsqueeze(part, kiln_axis_bit(rank));
  }
  kiln_shape shape = bytes->shape;
  shape.dims[rank - 1] = kiln_size_times(shape.dims[rank - 1], count);
  return kiln_reshape(kiln_concat(count, parts, rank), shape);
}
