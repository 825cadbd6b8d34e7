/* Carries symbolic sizes through small integer tensors, so that a model's shape arithmetic is done at build. */
#include "graph/emit.h"

static bool element_at(const kiln_value *value, const int64_t *position, kiln_size *out);

static bool viewed_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  const kiln_value *x = value->inputs[0];
  const kiln_view *view = value->as.view;
  int64_t inner[KILN_MAX_RANK];
  for (int a = 0; a < kiln_rank(x); a++) {
    kiln_size at = view->start[a];
    for (int i = 0; i < kiln_rank(value); i++)
      if (view->source[i] == a) at = kiln_size_add(at, kiln_size_times(view->step[i], position[i]));
    if (!kiln_size_is_constant(at)) return false;
    inner[a] = at.constant;
  }
  return element_at(x, inner, out);
}

/* Views and ramps of any size can be looked into. */
static bool element_at(const kiln_value *value, const int64_t *position, kiln_size *out) {
  if (value->contents) {
    int64_t index = 0;
    for (int i = 0; i < kiln_rank(value); i++) {
      if (position[i] < 0 || position[i] >= kiln_dim(value, i).constant) return false;
      index = index * kiln_dim(value, i).constant + position[i];
    }
    *out = value->contents[index];
    return true;
  }
  if (value->primitive == KILN_VIEW) return viewed_element(value, position, out);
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
  kiln_size operands[3] = {0};
  for (int i = 0; i < value->input_count; i++)
    if (!element_at(value->inputs[i], position, &operands[i])) return false;
  return apply(value, operands, out) && stays_in_type(value, operands, *out);
}

static bool joined_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  int64_t inner[KILN_MAX_RANK];
  int axis = value->as.axis;
  for (int i = 0; i < kiln_rank(value); i++) inner[i] = position[i];
  for (int i = 0; i < value->input_count; i++) {
    kiln_size length = kiln_dim(value->inputs[i], axis);
    if (!kiln_size_is_constant(length)) return false;
    if (inner[axis] < length.constant) return element_at(value->inputs[i], inner, out);
    inner[axis] -= length.constant;
  }
  return false;
}

static bool taken_element(const kiln_value *value, const int64_t *position, kiln_size *out) {
  int count = value->input_count - 1;
  int64_t inner[KILN_MAX_RANK];
  for (int i = 0; i < count; i++) {
    kiln_size index, length = kiln_dim(value->inputs[0], i);
    if (!element_at(value->inputs[1 + i], position, &index) || !kiln_size_is_constant(index)) return false;
    if (index.constant < 0 || index.constant >= kiln_size_least(length)) return false;
    inner[i] = index.constant;
  }
  for (int i = 0; i < kiln_rank(value); i++) inner[count + i] = position[i];
  return element_at(value->inputs[0], inner, out);
}

static void unravel(const kiln_shape *shape, int64_t index, int64_t *out_position) {
  for (int i = shape->rank - 1; i >= 0; i--) {
    out_position[i] = index % shape->dims[i].constant;
    index /= shape->dims[i].constant;
  }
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
  case KILN_RAMP:
  case KILN_VIEW: return element_at(value, position, out);
  case KILN_RESHAPE:
    if (!value->inputs[0]->contents) return false;
    *out = value->inputs[0]->contents[index];
    return true;
  case KILN_CONCAT: return joined_element(value, position, out);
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
