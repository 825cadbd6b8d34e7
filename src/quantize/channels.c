#include "quantize/channels.h"

#include <math.h>

#include "base/compare.h"

enum { PIECE = 2048 };

int kiln_summed_axis(const kiln_survey *survey, const kiln_node *node) {
  if (!kiln_is_product(node) || kiln_node_is(node, "ConvTranspose") || kiln_node_int(node, "transA", 0)) return -1;
  const kiln_value *x = kiln_survey_value(survey, node->inputs.at[0]),
                   *w = kiln_survey_value(survey, node->inputs.at[1]);
  if (!kiln_is_quantizable(x, KILN_PER_RUN) || !kiln_is_quantizable(w, KILN_AT_BUILD)) return -1;
  int axis = kiln_is_convolution(node) ? 1 : kiln_rank(w) == 2 ? kiln_rank(x) - 1 : -1;
  if (axis < 0 || !kiln_size_is_constant(kiln_dim(x, axis))) return -1;
  return kiln_dim(x, axis).constant <= INT32_MAX && kiln_shape_count(&w->shape).constant ? axis : -1;
}

static void add_run(kiln_channel *channel, const float *values, int64_t count) {
  float peak = 0, sum = 0, square = 0;
  for (int64_t i = 0; i < count; i++) {
    peak = KILN_MAX(peak, fabsf(values[i]));
    sum += values[i];
    square += values[i] * values[i];
  }
  *channel = (kiln_channel){KILN_MAX(channel->peak, peak), channel->mean + sum, channel->square + square};
}

void kiln_channels_add(kiln_channels *sums, const kiln_tensor *tensor) {
  int64_t total = kiln_tensor_count(tensor), inner = 1;
  for (int i = sums->axis + 1; i < tensor->rank; i++) inner *= tensor->shape[i];
  int64_t left = inner; /* of this channel's run */
  for (int64_t first = 0, channel = 0; first < total; first += PIECE) {
    float values[PIECE];
    int64_t count = KILN_MIN(total - first, PIECE);
    const char *from = (const char *)tensor->data + (size_t)first * kiln_dtype_bytes(tensor->dtype);
    kiln_cast_elements(values, KILN_FLOAT32, 1, from, tensor->dtype, 1, count);
    for (int64_t at = 0, run; at < count; at += run) {
      run = KILN_MIN(left, count - at);
      add_run(&sums->at[channel], values + at, run);
      left -= run;
      if (!left) left = inner, channel = channel + 1 < sums->count ? channel + 1 : 0;
    }
  }
}

kiln_channels *kiln_channels_mean(kiln_arena *arena, const kiln_channels *sums, double count) {
  kiln_channels *means = kiln_duplicate(arena, sums, sizeof *sums);
  means->at = KILN_NEW(arena, kiln_channel, sums->count);
  for (int i = 0; i < sums->count; i++)
    means->at[i] = (kiln_channel){sums->at[i].peak, sums->at[i].mean / count, sums->at[i].square / count};
  return means;
}
