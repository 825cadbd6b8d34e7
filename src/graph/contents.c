/* Carries symbolic sizes through small integer tensors, so that a model's shape arithmetic is done at build. */
#include "graph/contents.h"

#include "graph/emit.h"

static void unravel(const kiln_shape *shape, int64_t index, int64_t *out_position) {
  for (int i = shape->rank - 1; i >= 0; i--) {
    out_position[i] = index % shape->dims[i].constant;
    index /= shape->dims[i].constant;
  }
}

int64_t kiln_element_index(const kiln_value *value, const int64_t *position) {
  if (!kiln_shape_is_constant(&value->shape) || kiln_shape_count(&value->shape).constant > KILN_MAX_CONTENTS) return -1;
  int64_t index = 0;
  for (int i = 0; i < kiln_rank(value); i++) {
    if (position[i] < 0 || position[i] >= kiln_dim(value, i).constant) return -1;
    index = index * kiln_dim(value, i).constant + position[i];
  }
  return index;
}

static const kiln_value *viewed_source(const kiln_value *value, const int64_t *position, int64_t *out_position) {
  const kiln_view *view = value->as.view;
  for (int a = 0; a < kiln_rank(value->inputs[0]); a++) {
    kiln_size at = view->start[a];
    for (int i = 0; i < kiln_rank(value); i++)
      if (view->source[i] == a) at = kiln_size_add(at, kiln_size_times(view->step[i], position[i]));
    if (!kiln_size_is_constant(at)) return NULL;
    out_position[a] = at.constant;
  }
  return value->inputs[0];
}

static const kiln_value *reshaped_source(const kiln_value *value, const int64_t *position, int64_t *out_position) {
  const kiln_value *x = value->inputs[0];
  int64_t index = kiln_element_index(value, position);
  if (index < 0 || !kiln_shape_is_constant(&x->shape)) return NULL;
  unravel(&x->shape, index, out_position);
  return x;
}

static const kiln_value *joined_source(const kiln_value *value, const int64_t *position, int64_t *out_position) {
  int axis = value->as.axis;
  for (int i = 0; i < kiln_rank(value); i++) out_position[i] = position[i];
  for (int i = 0; i < value->input_count; i++) {
    kiln_size length = kiln_dim(value->inputs[i], axis);
    if (!kiln_size_is_constant(length)) return NULL;
    if (out_position[axis] < length.constant) return value->inputs[i];
    out_position[axis] -= length.constant;
  }
  return NULL;
}

const kiln_value *kiln_element_source(const kiln_value *value, const int64_t *position, int64_t *out_position) {
  switch (value->primitive) {
  case KILN_VIEW: return viewed_source(value, position, out_position);
  case KILN_RESHAPE: return reshaped_source(value, position, out_position);
  case KILN_CONCAT: return joined_source(value, position, out_position);
  default: return NULL;
  }
}

static bool moved_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  int64_t inner[KILN_MAX_RANK];
  const kiln_value *source = kiln_element_source(value, position, inner);
  return source && kiln_element_size(source, inner, out);
}

bool kiln_element_size(const kiln_value *value, const int64_t *position, kiln_size *out) {
  if (value->contents) {
    int64_t index = kiln_element_index(value, position);
    if (index >= 0) *out = value->contents[index];
    return index >= 0;
  }
  if (value->primitive == KILN_VIEW) return moved_element(value, position, out);
  if (value->primitive != KILN_RAMP) return false;
  *out = value->as.ramp->offset;
  for (int i = 0; i < kiln_rank(value); i++)
    *out = kiln_size_add(*out, kiln_size_times(value->as.ramp->strides[i], position[i]));
  return true;
}

static bool apply(const kiln_value *value, const kiln_size *x, kiln_size *out) {
  kiln_size zero = kiln_size_of(0);
  bool logical = value->dtype == KILN_BOOL;
  switch (value->as.op) {
  case KILN_OP_CAST: *out = logical ? kiln_size_not(kiln_size_equal(x[0], zero)) : x[0]; return true;
  case KILN_OP_NEG: *out = kiln_size_sub(zero, x[0]); return true;
  case KILN_OP_ABS: *out = kiln_size_max(x[0], kiln_size_sub(zero, x[0])); return true;
  case KILN_OP_ADD: *out = kiln_size_add(x[0], x[1]); return true;
  case KILN_OP_SUB: *out = kiln_size_sub(x[0], x[1]); return true;
  case KILN_OP_MUL: *out = kiln_size_mul(x[0], x[1]); return true;
  case KILN_OP_DIV: *out = kiln_size_trunc_div(x[0], x[1]); return true;
  case KILN_OP_REM:
    *out = kiln_size_select(kiln_size_equal(x[1], zero), zero,
                            kiln_size_sub(x[0], kiln_size_mul(x[1], kiln_size_trunc_div(x[0], x[1]))));
    return true;
  case KILN_OP_MIN: *out = kiln_size_min(x[0], x[1]); return true;
  case KILN_OP_MAX: *out = kiln_size_max(x[0], x[1]); return true;
  case KILN_OP_EQUAL: *out = kiln_size_equal(x[0], x[1]); return true;
  case KILN_OP_LESS: *out = kiln_size_less(x[0], x[1]); return true;
  case KILN_OP_LESS_EQUAL: *out = kiln_size_at_most(x[0], x[1]); return true;
  case KILN_OP_SELECT: *out = kiln_size_select(x[0], x[1], x[2]); return true;
  case KILN_OP_NOT: *out = kiln_size_not(x[0]); return logical;
  case KILN_OP_AND: *out = kiln_size_and(x[0], x[1]); return logical;
  case KILN_OP_OR: *out = kiln_size_or(x[0], x[1]); return logical;
  case KILN_OP_XOR: *out = kiln_size_not(kiln_size_equal(x[0], x[1])); return logical;
  default: return false;
  }
}

/* Sizes saturate where tensors wrap, so a result counts only if it stays in its type. For int64 that is in doubt only
 * when a huge constant takes part, as in a hash. */
static bool stays_in_type(const kiln_value *value, const kiln_size *operands, kiln_size result) {
  if (value->dtype == KILN_INT32)
    return kiln_assume(value->graph, kiln_size_and(kiln_size_at_most(kiln_size_of(INT32_MIN), result),
                                                   kiln_size_at_most(result, kiln_size_of(INT32_MAX))));
  if (value->as.op != KILN_OP_ADD && value->as.op != KILN_OP_SUB && value->as.op != KILN_OP_MUL) return true;
  if (kiln_size_least(result) > INT64_MIN && kiln_size_most(result) < INT64_MAX) return true;
  for (int i = 0; i < value->input_count; i++)
    if (operands[i].constant > INT32_MAX || operands[i].constant < INT32_MIN) return false;
  return true;
}

static bool mapped_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  if (value->as.op == KILN_OP_CAST && value->dtype != KILN_BOOL && kiln_is_float(value->inputs[0]->dtype))
    return kiln_truncated_element(value->inputs[0], position, out);
  kiln_size operands[3] = {0};
  for (int i = 0; i < value->input_count; i++)
    if (!kiln_element_size(value->inputs[i], position, &operands[i])) return false;
  return apply(value, operands, out) && stays_in_type(value, operands, *out);
}

static bool taken_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  int count = value->input_count - 1;
  int64_t inner[KILN_MAX_RANK];
  for (int i = 0; i < count; i++) {
    kiln_size index, length = kiln_dim(value->inputs[0], i);
    if (!kiln_element_size(value->inputs[1 + i], position, &index) || !kiln_size_is_constant(index)) return false;
    if (index.constant < 0 || index.constant >= kiln_size_least(length)) return false;
    inner[i] = index.constant;
  }
  for (int i = 0; i < kiln_rank(value); i++) inner[count + i] = position[i];
  return kiln_element_size(value->inputs[0], inner, out);
}

static bool reduced_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  static kiln_size (*const combine[])(kiln_size, kiln_size) = {[KILN_SUM] = kiln_size_add,
                                                               [KILN_PRODUCT] = kiln_size_mul,
                                                               [KILN_MAXIMUM] = kiln_size_max,
                                                               [KILN_MINIMUM] = kiln_size_min};
  const kiln_value *x = value->inputs[0];
  if (!x->contents || (int)value->as.reduce.how >= KILN_COUNT(combine) || value->dtype == KILN_INT32) return false;
  bool found = false;
  for (int64_t index = 0; index < kiln_shape_count(&x->shape).constant; index++) {
    int64_t inner[KILN_MAX_RANK];
    unravel(&x->shape, index, inner);
    bool belongs = true;
    for (int i = 0; i < kiln_rank(x); i++) belongs &= kiln_axis_in(value->as.reduce.axes, i) || inner[i] == position[i];
    if (!belongs) continue;
    *out = found ? combine[value->as.reduce.how](*out, x->contents[index]) : x->contents[index];
    found = true;
  }
  return found;
}

static bool infer_element(const kiln_value *value, int64_t index, kiln_size *out) {
  int64_t position[KILN_MAX_RANK];
  unravel(&value->shape, index, position);
  switch (value->primitive) {
  case KILN_LITERAL: {
    kiln_scalar scalar;
    const char *data = value->as.literal.data;
    kiln_scalars_load(&scalar, data + (size_t)index * kiln_dtype_bytes(value->dtype), value->dtype, 1, 1);
    *out = kiln_size_of(scalar.i);
    return true;
  }
  case KILN_RAMP: return kiln_element_size(value, position, out);
  case KILN_VIEW:
  case KILN_RESHAPE:
  case KILN_CONCAT: return moved_element(value, position, out);
  case KILN_MAP: return mapped_element(value, position, out);
  case KILN_TAKE: return taken_element(value, position, out);
  case KILN_REDUCE: return reduced_element(value, position, out);
  default: return false;
  }
}

const kiln_size *kiln_contents_infer(const kiln_value *value) {
  if (value->dtype != KILN_INT64 && value->dtype != KILN_INT32 && value->dtype != KILN_BOOL) return NULL;
  if (!kiln_shape_is_constant(&value->shape)) return NULL;
  int64_t count = kiln_shape_count(&value->shape).constant;
  if (count > KILN_MAX_CONTENTS) return NULL;
  kiln_size contents[KILN_MAX_CONTENTS] = {0};
  for (int64_t i = 0; i < count; i++)
    if (!infer_element(value, i, &contents[i])) return NULL;
  return kiln_duplicate(value->graph->arena, contents, (size_t)KILN_MAX(count, 1) * sizeof *contents);
}
