/* Rules for deformable attention on a GPU. It samples each level of a pyramid, joins the samples, and sums them with
 * weights. Zipped, the sampling fuses into the sum. */
#include "passes/rewrite.h"

static bool samples(const kiln_value *x) {
  enum { DEEPEST = 8 };
  for (int i = 0; i < DEEPEST && x->primitive == KILN_MAP; i++) x = x->inputs[0];
  return x->primitive == KILN_TAKE;
}

static bool is_joined_samples(const kiln_value *x) {
  return x->primitive == KILN_CONCAT && x->uses == 1 && x->input_count <= KILN_MOST_ZIPPED && samples(x->inputs[0]);
}

static kiln_value *sum_all_levels(kiln_value *sum, const kiln_pass_options *options) {
  kiln_value *levels, *weights;
  if (!options->gpu || !kiln_match_either(sum->inputs[0], KILN_OP_MUL, is_joined_samples, &levels, &weights))
    return NULL;
  kiln_value *joined = kiln_zip(levels->input_count, levels->inputs, levels->as.axis);
  return joined ? kiln_remake(sum->graph, sum, (kiln_value *[]){kiln_mul(joined, weights)}) : NULL;
}

const kiln_rule kiln_sampling_rules[] = {{"sum-all-levels", KILN_REDUCE, sum_all_levels}, {0}};

/* ---- Heads that were merged into the batch. No strides can do that while channels are adjacent, so the table would be
 * laid out against its reader. Indexing by image and by head needs no such merging. */

/* The first of the two axes of its input that a RESHAPE makes one, if that is all that it does; or -1. */
static int merged_axis(const kiln_value *reshape) {
  const kiln_value *x = reshape->inputs[0];
  if (kiln_rank(x) != kiln_rank(reshape) + 1) return -1;
  int axis = 0;
  while (axis < kiln_rank(reshape) && kiln_size_same(kiln_dim(reshape, axis), kiln_dim(x, axis))) axis++;
  for (int i = axis + 1; i < kiln_rank(reshape); i++)
    if (!kiln_size_same(kiln_dim(reshape, i), kiln_dim(x, i + 1))) return -1;
  return axis < kiln_rank(reshape) && kiln_size_is_constant(kiln_dim(x, axis + 1)) ? axis : -1;
}

static kiln_value *index_heads(kiln_value *take, const kiln_pass_options *options) {
  const kiln_value *data = take->inputs[0];
  int count = take->input_count - 1;
  if (!options->gpu || take->as.checked || data->primitive != KILN_VIEW || data->tier != KILN_PER_RUN ||
      data->inputs[0]->primitive != KILN_RESHAPE || kiln_rank(data) + 2 > KILN_MAX_RANK)
    return NULL;
  const kiln_view *old = data->as.view;
  kiln_value *merged = data->inputs[0], *x = merged->inputs[0];
  int axis = merged_axis(merged), walker = count;
  while (walker < kiln_rank(data) && old->source[walker] != axis) walker++;
  if (axis < 0 || walker == kiln_rank(data) || !kiln_size_same(kiln_dim(data, walker), kiln_dim(merged, axis)) ||
      !kiln_size_is(old->step[walker], 1) || kiln_size_least(kiln_dim(merged, axis)) < 1)
    return NULL;

  kiln_shape shape = KILN_SHAPE(kiln_dim(x, axis), kiln_dim(x, axis + 1));
  kiln_view view = {{axis, axis + 1}, {kiln_size_of(1), kiln_size_of(1)}};
  for (int i = 0; i < kiln_rank(data); i++) {
    int source = old->source[i];
    view.source[shape.rank] = source == axis ? -1 : source + (source > axis);
    view.step[shape.rank] = source == axis ? kiln_size_of(0) : old->step[i];
    kiln_shape_push(&shape, kiln_dim(data, i));
  }
  for (int i = 0; i < kiln_rank(merged); i++) view.start[i + (i > axis)] = old->start[i];
  kiln_value *place = kiln_iota_along(take->graph, kiln_dim(merged, axis), walker - count, kiln_rank(take));
  kiln_value *heads = kiln_size_scalar(take->graph, shape.dims[1]);
  kiln_value *indices[KILN_MAX_RANK] = {kiln_div(place, heads), kiln_binary(KILN_OP_REM, place, heads)};
  for (int i = 0; i < count; i++) indices[2 + i] = take->inputs[1 + i];
  return kiln_take(kiln_view_of(x, &shape, &view), count + 2, indices, false);
}

const kiln_rule kiln_head_indexing_rules[] = {{"index-heads", KILN_TAKE, index_heads}, {0}};
