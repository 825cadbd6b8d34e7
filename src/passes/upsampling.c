/* A rule for feature pyramids, which enlarge a coarse level, join it to a fine one, and mix their channels. Mixing and
 * repeating pixels commute, so the coarse level's share of the work can be done while it is small. */
#include "passes/rewrite.h"

enum { CHANNELS = 1, IMAGE_RANK = 4, LEAST_CHANNELS = 64 };

/* The image whose pixels `x` repeats a constant number of times down and across, or NULL. */
static kiln_value *enlarged_image(const kiln_value *x) {
  static const int sources[] = {0, 1, 2, -1, 3, -1};
  if (x->primitive != KILN_RESHAPE || x->uses != 1) return NULL;
  const kiln_value *view = x->inputs[0];
  if (view->primitive != KILN_VIEW || kiln_rank(view) != KILN_COUNT(sources)) return NULL;
  kiln_value *small = view->inputs[0];
  if (kiln_rank(small) != IMAGE_RANK) return NULL;
  for (int i = 0; i < kiln_rank(view); i++) {
    int source = sources[i];
    kiln_size length = kiln_dim(view, i);
    if (source < 0) {
      kiln_size whole = kiln_size_mul(kiln_dim(view, i - 1), length);
      if (view->as.view->source[i] >= 0 || !kiln_size_is_constant(length) || length.constant < 1 ||
          !kiln_size_same(whole, kiln_dim(x, sources[i - 1])))
        return NULL;
    } else if (!kiln_size_same(length, kiln_dim(small, source)) ||
               (!kiln_size_is(length, 1) &&
                (view->as.view->source[i] != source || !kiln_size_is(view->as.view->step[i], 1)))) {
      return NULL;
    }
  }
  return kiln_size_same(kiln_dim(x, CHANNELS), kiln_dim(small, CHANNELS)) ? small : NULL;
}

static bool mixes_channels_only(const kiln_value *conv) {
  const kiln_window *window = conv->as.window;
  bool pointwise = kiln_rank(conv) == IMAGE_RANK && window->groups == 1;
  for (int i = 0; pointwise && i < 2; i++)
    pointwise = window->taps[i] == 1 && window->stride[i] == 1 && window->spread[i] == 1 &&
                kiln_size_is(window->pad[i], 0) &&
                kiln_size_same(kiln_dim(conv, 2 + i), kiln_dim(conv->inputs[0], 2 + i));
  return pointwise;
}

/* The share of `conv` that comes from `x`, which stands for its channels from `first` on. */
static kiln_value *share_of(const kiln_value *conv, kiln_value *x, kiln_size first) {
  kiln_value draft = *conv;
  draft.shape = x->shape;
  draft.shape.dims[CHANNELS] = kiln_dim(conv, CHANNELS);
  kiln_value *inputs[] = {x, kiln_slice(conv->inputs[1], CHANNELS, first, kiln_dim(x, CHANNELS))};
  return kiln_remake(conv->graph, &draft, inputs);
}

/* As an indexed load, which an epilogue can do. `repeats` is the view that enlarged_image matched. */
static kiln_value *enlarge(kiln_value *x, const kiln_value *repeats, const kiln_shape *shape) {
  kiln_value *indices[2];
  for (int i = 0; i < 2; i++)
    indices[i] = kiln_div(kiln_iota_along(x->graph, shape->dims[2 + i], 2 + i, IMAGE_RANK),
                          kiln_size_scalar(x->graph, kiln_dim(repeats, 3 + 2 * i)));
  x = kiln_unsqueeze(kiln_transpose(x, (kiln_axes){IMAGE_RANK, {2, 3, 0, 1}}), kiln_axis_range(4, 6));
  return kiln_take(x, 2, indices, false);
}

/* conv(concat(enlarge(a), b), w) = enlarge(conv(a, w')) + conv(b, w''), with the parts in either order. It splits a
 * sum, so it is for float32 alone. */
static kiln_value *mix_before_enlarging(kiln_value *conv, const kiln_pass_options *options) {
  const kiln_value *joined = conv->inputs[0];
  if (kiln_half_of(options->precision) || conv->dtype != KILN_FLOAT32 || conv->pin || kiln_is_quantized_product(conv) ||
      conv->inputs[1]->tier != KILN_AT_BUILD || !mixes_channels_only(conv) || joined->primitive != KILN_CONCAT ||
      joined->as.axis != CHANNELS || joined->input_count != 2 || joined->uses != 1)
    return NULL;
  kiln_size firsts[] = {kiln_size_of(0), kiln_dim(joined->inputs[0], CHANNELS)};
  for (int part = 0; part < 2; part++) {
    kiln_value *small = enlarged_image(joined->inputs[part]);
    if (!small || kiln_size_least(kiln_dim(small, CHANNELS)) < LEAST_CHANNELS) continue;
    kiln_value *coarse = enlarge(share_of(conv, small, firsts[part]), joined->inputs[part]->inputs[0], &conv->shape);
    return kiln_add(share_of(conv, joined->inputs[!part], firsts[!part]), coarse);
  }
  return NULL;
}

const kiln_rule kiln_upsampling_rules[] = {{"mix-before-enlarging", KILN_CONV, mix_before_enlarging}, {0}};
