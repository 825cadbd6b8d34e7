#include "passes/blocks.h"

#include "graph/reference.h"
#include "passes/rewrite.h"

/* Signed steps are raised by this much, and so are their zero points. */
static float offset_of(const kiln_value *steps) { return kiln_dtype_kind(steps->dtype) == KILN_KIND_SIGNED ? 8 : 0; }

/* Whether a VIEW of a matrix starts at its corner and walks its axes in steps of 1, swapped or not. */
static bool is_corner(const kiln_value *view, bool swapped) {
  if (view->primitive != KILN_VIEW || kiln_rank(view) != 2 || kiln_rank(view->inputs[0]) != 2) return false;
  for (int i = 0; i < 2; i++)
    if (view->as.view->source[i] != (i ^ swapped) || !kiln_size_is(view->as.view->step[i], 1) ||
        !kiln_size_is(view->as.view->start[i], 0))
      return false;
  return true;
}

/* Finds the tensor that shows each number of a parameter once for each place in its block, and the blocks' length. It
 * is the parameter itself if one block takes in the whole depth, and otherwise has an axis for those places. */
static const kiln_value *find_repeats(const kiln_value *x, const kiln_blocks *blocks, int64_t *out_length) {
  int axis = blocks->depth_axis;
  *out_length = kiln_round_up(blocks->depth, KILN_BLOCK_RUN);
  if (kiln_axis_in(kiln_repeating_axes(x), axis)) return x;
  if (kiln_is_map(x, KILN_OP_CAST) && x->dtype == KILN_FLOAT32) x = x->inputs[0];
  if (is_corner(x, false)) x = x->inputs[0];
  if (x->primitive != KILN_RESHAPE || kiln_rank(x->inputs[0]) != 3) return NULL;
  const kiln_value *repeats = x->inputs[0];
  *out_length = kiln_dim(repeats, axis + 1).constant;
  bool merges_depth = kiln_size_is(kiln_dim(repeats, axis ? 0 : 2), blocks->columns) &&
                      kiln_size_is(kiln_dim(x, !axis), blocks->columns);
  return merges_depth && kiln_axis_in(kiln_repeating_axes(repeats), axis + 1) ? repeats : NULL;
}

bool kiln_match_blocks(const kiln_value *weights, kiln_blocks *out) {
  if (!weights || weights->tier != KILN_AT_BUILD || kiln_rank(weights) != 2) return false;
  *out = (kiln_blocks){kiln_dim(weights, 0).constant, kiln_dim(weights, 1).constant};
  kiln_value *x = kiln_peel_all_casts((kiln_value *)weights);
  for (; is_corner(x, true); x = kiln_peel_all_casts(x->inputs[0])) out->depth_axis ^= 1;
  if (!kiln_is_map(x, KILN_OP_MUL) || !kiln_size_is(kiln_dim(x, out->depth_axis), out->depth) ||
      !kiln_size_is(kiln_dim(x, !out->depth_axis), out->columns))
    return false;
  const kiln_value *steps = x->inputs[0], *zeros = NULL;
  if (kiln_is_map(steps, KILN_OP_SUB)) zeros = steps->inputs[1], steps = steps->inputs[0];
  if (!kiln_is_map(steps, KILN_OP_CAST)) return false;
  out->steps = steps->inputs[0];
  if (!kiln_is_integer(out->steps->dtype) || kiln_dtype_bits(out->steps->dtype) > 4) return false;
  out->scales = find_repeats(x->inputs[1], out, &out->length);
  if (!out->scales || out->length % KILN_BLOCK_RUN) return false;
  out->count = kiln_ceil_div(out->depth, out->length);

  double zero_point = 0;
  int64_t length;
  out->shifted = zeros && !kiln_match_number(zeros, &zero_point);
  out->zero_point = (float)zero_point + offset_of(out->steps);
  if (!out->shifted) return true;
  out->zeros = find_repeats(zeros, out, &length);
  return out->zeros && (length == out->length || length >= out->depth);
}

/* As [columns, `length`], from a matrix or from what find_repeats gives. */
static void *by_columns(kiln_arena *arena, const kiln_blocks *blocks, const kiln_value *x, kiln_dtype dtype,
                        int64_t length) {
  int axis = blocks->depth_axis;
  kiln_array to = kiln_array_dense(dtype, 2, (int64_t[]){blocks->columns, length},
                                   kiln_allocate(arena, (size_t)(blocks->columns * length), kiln_dtype_bytes(dtype)));
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_array found = kiln_constant_evaluate(scratch, x);
  kiln_array from = kiln_array_dense(found.dtype, 2, to.dims, found.data);
  from.strides[0] = found.strides[axis ? 0 : found.rank - 1];
  from.strides[1] = found.dims[axis] > 1 ? found.strides[axis] : 0;
  kiln_array_copy(&to, &from);
  kiln_arena_destroy(scratch);
  return to.data;
}

kiln_block_numbers kiln_blocks_evaluate(kiln_arena *arena, const kiln_blocks *blocks) {
  int64_t count = blocks->columns * blocks->count;
  float offset = offset_of(blocks->steps);
  uint8_t *steps = by_columns(arena, blocks, blocks->steps, KILN_UINT8, blocks->depth);
  for (int64_t i = 0; offset != 0 && i < blocks->columns * blocks->depth; i++) steps[i] += 8;
  float *zeros = blocks->shifted ? by_columns(arena, blocks, blocks->zeros, KILN_FLOAT32, blocks->count)
                                 : KILN_NEW(arena, float, count);
  for (int64_t i = 0; i < count; i++) zeros[i] += blocks->shifted ? offset : blocks->zero_point;
  return (kiln_block_numbers){steps, by_columns(arena, blocks, blocks->scales, KILN_FLOAT32, blocks->count), zeros};
}
