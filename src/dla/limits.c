#include "dla/limits.h"

#include <math.h>

#include "ops/scope.h"

typedef struct {
  const kiln_draft *d;
  const kiln_node *node;
  kiln_dla chip;
  kiln_dtype precision;
  const kiln_port *x, *y; /* the first input and output */
  kiln_names found;
} inspection;

KILN_PRINTF(2, 3) static void violate(inspection *c, const char *format, ...) {
  kiln_text text = {.arena = c->d->arena};
  va_list arguments;
  va_start(arguments, format);
  kiln_print_list(&text, format, arguments);
  va_end(arguments);
  KILN_EACH(known, c->found)
    if (!strcmp(*known, text.data)) return;
  KILN_PUSH(c->d->arena, c->found, text.data);
}

static const kiln_port *input(const inspection *c, int index) {
  return kiln_draft_port(c->d, c->node->inputs.at[index]);
}
static const char *shape_of(const inspection *c, const kiln_port *port) {
  return kiln_dims_string(c->d->index, port->rank, port->dims);
}

static void at_most(inspection *c, const char *what, int count, const int64_t *values, int64_t most,
                    const char *remedy) {
  for (int i = 0; i < count; i++)
    if (values[i] > most)
      violate(c, "%s is %s, and the most is %" PRId64 "; %s", what, kiln_dims_string(c->d->index, count, values), most,
              remedy);
}

static bool need_images(inspection *c, const kiln_port *port) {
  if (port->rank != 4)
    violate(c, "a tensor has rank %d, and this layer takes 4; keep it as NxCxHxW, or cut the model before it",
            port->rank);
  return port->rank == 4;
}

static bool need_constants(inspection *c, int first, const char *what) {
  for (int i = first; i < c->node->inputs.count; i++) {
    if (!kiln_draft_is_activation(c->d, c->node->inputs.at[i])) continue;
    violate(c, "%s must be constant, but '%s' is computed; make it a weight", what, c->node->inputs.at[i]);
    return false;
  }
  return true;
}

static void need_int8(inspection *c) {
  if (c->precision != KILN_INT8) violate(c, "it runs only in INT8; add --int8, with scales for its tensors");
}

/* Returns whether the sizes are fixed. */
static bool check_tensor(inspection *c, const kiln_port *port) {
  bool is_condition = port->dtype == KILN_BOOL && (kiln_dla_compares(c->node) || kiln_node_is(c->node, "Cast"));
  if (port->dtype != KILN_FLOAT32 && port->dtype != KILN_FLOAT16 && !is_condition)
    violate(c, "a tensor is %s, and DLA has only FP16 and scaled INT8; compute in floats",
            kiln_dtype_name(port->dtype));
  int64_t batch = 1;
  for (int i = 0; i < port->rank; i++) {
    if (port->dims[i] < 1) {
      violate(c, "a tensor is %s, and sizes must be fixed and not 0; cut the model before it", shape_of(c, port));
      return false;
    }
    if (i < port->rank - 3) batch *= port->dims[i];
    else if (port->dims[i] > KILN_DLA_SIZE)
      violate(c, "an axis is %" PRId64 " long, and the most for C, H and W is %d; split the tensor", port->dims[i],
              KILN_DLA_SIZE);
  }
  at_most(c, "the batch", 1, &batch, KILN_DLA_BATCH, "use a smaller one");
  return true;
}

/* ---- Windows */

static int64_t banks_needed(int bytes, int64_t channels, int64_t width, const int64_t *taps, int64_t dilation) {
  int64_t for_weights = kiln_ceil_div(kiln_round_up(channels * taps[0] * taps[1] * bytes, 128), 32768);
  int64_t row_entries = kiln_ceil_div(kiln_ceil_div(channels * bytes, 32) * width, 4);
  return for_weights + kiln_ceil_div(row_entries * ((taps[0] - 1) * dilation + 1), 256);
}

static void check_buffer(inspection *c, int64_t channels, int64_t width, const int64_t *taps, int64_t dilation) {
  enum { BANKS = 16 };
  int64_t banks = banks_needed(c->precision == KILN_INT8 ? 1 : 2, channels, width, taps, dilation);
  if (banks > BANKS)
    violate(c, "it needs %" PRId64 " banks of the convolution buffer, and there are %d; %s", banks, BANKS,
            banks_needed(1, channels, width, taps, dilation) <= BANKS
                ? "run it in INT8"
                : "use a narrower image, fewer input channels or a smaller kernel");
}

static void check_padding(inspection *c, const kiln_sliding *sliding, int64_t most, bool below_kernel) {
  for (int i = 0; i < 2; i++) {
    int64_t pad = KILN_MAX(sliding->window.pad[i].constant, sliding->end_pad[i].constant);
    at_most(c, "the padding", 1, &pad, most, "pad less");
    if (below_kernel && pad >= sliding->window.taps[i])
      violate(c,
              "the padding is %" PRId64 ", and must be less than the kernel's %" PRId64
              "; pad less, or use a larger kernel",
              pad, sliding->window.taps[i]);
  }
}

static void check_convolution(inspection *c) {
  need_constants(c, 1, "the weights");
  if (!need_images(c, c->x)) return;
  kiln_sliding sliding = kiln_draft_window(c->d, c->node);
  const kiln_window *window = &sliding.window;
  at_most(c, "the kernel", 2, window->taps, KILN_DLA_KERNEL, "use several smaller ones");
  at_most(c, "the stride", 2, window->stride, KILN_DLA_STRIDE, "reach it in several layers");
  at_most(c, "the dilation", 2, window->dilation, 32, "use a smaller one");
  check_padding(c, &sliding, 31, true);
  check_buffer(c, c->x->dims[1], c->x->dims[3], window->taps, window->dilation[0]);
}

static void check_product(inspection *c) {
  if (kiln_draft_is_activation(c->d, c->node->inputs.at[1]))
    violate(c, "DLA multiplies only by constant matrices, so it has no attention; cut the model before it");
  else if (input(c, 1)->rank != 2 || kiln_node_int(c->node, "transA", 0))
    violate(c, "it must multiply rows by one matrix; write it as a 1x1 Conv");
  else need_constants(c, 2, "the bias");
}

static void check_deconvolution_window(inspection *c, const char *what, const int64_t *sizes) {
  int64_t most = KILN_MAX(sizes[0], sizes[1]);
  bool is_line = KILN_MIN(sizes[0], sizes[1]) == 1 && (most == 64 || most == 96 || most == 128);
  if ((most > KILN_DLA_KERNEL && !is_line) || (sizes[0] == sizes[1] && most >= 23))
    violate(c, "%s is %s, and may be 1 to 32 but no square from 23 on, or 64, 96 or 128 by 1; upsample in steps", what,
            kiln_dims_string(c->d->index, 2, sizes));
}

static void check_deconvolution(inspection *c) {
  need_constants(c, 1, "the weights");
  if (!need_images(c, c->x)) return;
  const int64_t *taps = input(c, 1)->dims + 2;
  kiln_graph *graph = kiln_fact_of(&c->d->facts, c->x->name)->value->graph;
  kiln_sliding sliding = kiln_sliding_read(&(kiln_site){graph, c->node, c->d->opset}, 2, taps);
  check_deconvolution_window(c, "the kernel", taps);
  check_deconvolution_window(c, "the stride", sliding.window.stride);
  at_most(c, "the dilation", 2, sliding.window.dilation, 1, "spread the kernel out with zeros");
  at_most(c, "the number of groups", 1, &(int64_t){kiln_node_int(c->node, "group", 1)}, 1, "use a Resize and a Conv");
  for (int i = 0; i < 2; i++)
    if (sliding.window.pad[i].constant ||
        c->y->dims[2 + i] != (c->x->dims[2 + i] - 1) * sliding.window.stride[i] + kiln_window_span(&sliding.window, i))
      violate(c, "it pads or extends its result, and the padding must be 0; crop with a Slice after it");
}

static void check_pool(inspection *c) {
  if (!need_images(c, c->x)) return;
  kiln_sliding sliding = kiln_draft_window(c->d, c->node);
  at_most(c, "the window", 2, sliding.window.taps, KILN_DLA_POOL_WINDOW, "pool in several steps");
  at_most(c, "the stride", 2, sliding.window.stride, 16, "pool in several steps");
  at_most(c, "the dilation", 2, sliding.window.dilation, 1, "pool without it");
  check_padding(c, &sliding, KILN_DLA_POOL_WINDOW - 1, false);
}

/* ---- Layout */

static void check_concat(inspection *c) {
  int axis = kiln_axis(kiln_node_int(c->node, "axis", 1), c->y->rank);
  if (need_images(c, c->y) && axis != 1)
    violate(c, "it joins axis %d, and DLA joins only channels; keep the parts as separate outputs", axis);
}

static void check_batch_stays(inspection *c, bool stays) {
  if (!stays) violate(c, "it changes or moves the batch axis, which must take no part; do that outside the model");
}

static void check_reshape(inspection *c) {
  if (kiln_dla_is_last_reshape(c->d, c->node)) return;
  if (need_images(c, c->x) && need_images(c, c->y)) check_batch_stays(c, c->x->dims[0] == c->y->dims[0]);
}

static void check_transpose(inspection *c) {
  if (need_images(c, c->x)) check_batch_stays(c, kiln_node_int(c->node, "perm", 3) == 0);
}

static void check_slice(inspection *c) {
  if (!need_constants(c, 1, "the bounds") || !need_images(c, c->x)) return;
  check_batch_stays(c, c->x->dims[0] == c->y->dims[0]);
  kiln_float_list steps = kiln_draft_numbers(c->d, kiln_operand(c->node, 4));
  KILN_EACH(step, steps)
    if (*step != 1)
      violate(c, "it takes steps of %g, and the step must be 1; use a strided Conv or SpaceToDepth", *step);
}

static void check_resize(inspection *c) {
  if (!need_constants(c, 1, "the scales") || !need_images(c, c->x)) return;
  bool is_old = c->d->opset < 11;
  const char *mode = kiln_node_string(c->node, "mode", "nearest");
  const char *mapping =
      kiln_node_string(c->node, "coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  const char *rounding = kiln_node_string(c->node, "nearest_mode", is_old ? "floor" : "round_prefer_floor");
  bool nearest = !strcmp(mode, "nearest"), centred = !strcmp(mapping, "half_pixel");
  if (!nearest && strcmp(mode, "linear") != 0) violate(c, "its mode is %s; use nearest or linear", mode);
  else if (!nearest && !centred)
    violate(c, "it maps by %s, and linear needs half_pixel; set align_corners=False", mapping);
  else if (nearest && (centred ? strncmp(rounding, "round", 5) != 0
                               : strcmp(mapping, "asymmetric") != 0 || strcmp(rounding, "floor") != 0))
    violate(c, "it maps by %s with %s; use asymmetric with floor, or half_pixel with rounding", mapping, rounding);

  kiln_float_list given = kiln_draft_numbers(c->d, kiln_operand(c->node, is_old ? 1 : 2));
  bool fits = c->x->dims[0] == c->y->dims[0] && c->x->dims[1] == c->y->dims[1];
  KILN_EACH(scale, given) fits &= *scale == floor(*scale);
  int most = nearest ? 32 : 4;
  for (int i = 2; i < 4; i++) fits &= c->y->dims[i] % c->x->dims[i] == 0 && c->y->dims[i] / c->x->dims[i] <= most;
  if (!fits)
    violate(c,
            "it goes from %s to %s, and DLA multiplies only H and W, by a whole 1 to %d; resize in steps, or outside "
            "the model",
            shape_of(c, c->x), shape_of(c, c->y), most);
}

/* ---- The rest */

static void check_softmax(inspection *c) {
  if (c->chip == KILN_DLA_XAVIER) violate(c, "Xavier has no softmax; cut the model before it, or use Orin");
  int rank = c->x->rank, axis = kiln_axis(kiln_node_int(c->node, "axis", c->d->opset < 13 ? 1 : -1), rank);
  int64_t before = 1, after = 1;
  for (int i = KILN_MAX(rank - 3, 1); i < rank; i++)
    if (i != axis) *(i < axis ? &before : &after) *= c->x->dims[i];
  if (axis < KILN_MAX(rank - 3, 1) || (c->d->opset < 13 && after > 1))
    violate(c, "it must span just one of C, H and W; transpose that axis there");
  else if (before * after > 1)
    at_most(c, "the axis", 1, &c->x->dims[axis], 1024, "make the other axes 1, which raises that to 8192");
}

static void check_lrn(inspection *c) {
  int64_t size = kiln_node_int(c->node, "size", 0);
  if (need_images(c, c->x) && (size < 3 || size > 9 || size % 2 == 0))
    violate(c, "the window is %" PRId64 "; use 3, 5, 7 or 9", size);
}

static void check_parameters(inspection *c) { need_constants(c, 1, "its parameters"); }

static void check_power(inspection *c) {
  bool single = kiln_draft_numbers(c->d, c->node->inputs.at[0]).count == 1 ||
                kiln_draft_numbers(c->d, c->node->inputs.at[1]).count == 1;
  if (single) need_int8(c);
  else violate(c, "one operand must be a single constant; cut the model before it");
}

static bool casts_comparison(const kiln_draft *d, const kiln_node *cast) {
  return kiln_node_is(cast, "Cast") && kiln_is_float(kiln_draft_port(d, cast->outputs.at[0])->dtype) &&
         kiln_dla_compares(kiln_draft_producer(d, cast->inputs.at[0])) && kiln_draft_is_private(d, cast->inputs.at[0]);
}

static void check_comparison(inspection *c) {
  need_int8(c);
  kiln_node_list readers = kiln_draft_readers(c->d, c->y->name);
  if (!readers.count || !casts_comparison(c->d, readers.at[0]))
    violate(c, "its only reader must be a Cast to a float; add one, and compute with that");
}

static void check_cast(inspection *c) {
  if (c->x->dtype == KILN_BOOL && !casts_comparison(c->d, c->node))
    violate(c, "DLA casts a bool only straight after its comparison; compute in floats");
}

static const struct {
  const char *types;
  void (*check)(inspection *c);
} layers[] = {{"Conv", check_convolution},
              {"Gemm MatMul", check_product},
              {"ConvTranspose", check_deconvolution},
              {"MaxPool AveragePool", check_pool},
              {"Relu LeakyRelu Sigmoid Tanh Abs Add Sub Mul Max Min Identity GlobalMaxPool", NULL},
              {"Clip PRelu BatchNormalization ReduceMax", check_parameters},
              {"Div Pow", check_power},
              {"Sin Cos Atan", need_int8},
              {"Equal Greater Less", check_comparison},
              {"Cast", check_cast},
              {"LRN", check_lrn},
              {"Concat", check_concat},
              {"Resize Upsample", check_resize},
              {"Slice Split", check_slice},
              {"Reshape", check_reshape},
              {"Transpose", check_transpose},
              {"Softmax", check_softmax}};

static const char *remedy_for(const kiln_draft *d, const kiln_node *node) {
  if (kiln_function_find(d->model, node)) return "it is a function of the model, so inline those with onnx.inliner";
  static const char *const remedies[][2] = {
      {"QuantizeLinear DequantizeLinear",
       "only an 8-bit QuantizeLinear with its own DequantizeLinear can become a scale"},
      {"QLinearConv QLinearMatMul ConvInteger MatMulInteger DynamicQuantizeLinear", "quantize in the Q/DQ format"},
      {"GlobalAveragePool ReduceMean", "average over H and W, at sizes with no prime factor above 31"},
      {"Pad", "pad H and W with zeros, by less than the kernel of a Conv that follows"},
      {"Gelu Erf Elu Selu Celu Mish Softplus Softsign", "train with ReLU, SiLU or HardSwish instead"},
      {"LayerNormalization GroupNormalization InstanceNormalization", "train with BatchNormalization instead"},
      {"Where And Or Xor Not", "compute with masks of 0 and 1, by Mul, Add and Max"},
      {"Gather", "use a Slice, or a Conv with one-hot weights"}};
  for (int i = 0; i < KILN_COUNT(remedies); i++)
    if (kiln_node_among(node, remedies[i][0])) return remedies[i][1];
  return "cut the model before it";
}

kiln_names kiln_dla_violations(const kiln_draft *d, const kiln_node *node, kiln_dla chip, kiln_dtype precision) {
  inspection c = {d, node, chip, precision};
  int kind = 0;
  while (kind < KILN_COUNT(layers) && !kiln_node_among(node, layers[kind].types)) kind++;
  if (kind == KILN_COUNT(layers) || !*node->outputs.at[0]) {
    violate(&c, "DLA has no such layer; %s", remedy_for(d, node));
    return c.found;
  }
  c.x = input(&c, 0);
  c.y = kiln_draft_port(d, node->outputs.at[0]);
  bool fixed = true;
  KILN_EACH(name, node->inputs)
    if (kiln_draft_is_activation(d, *name)) fixed &= check_tensor(&c, kiln_draft_port(d, *name));
  KILN_EACH(name, node->outputs)
    if (**name) fixed &= check_tensor(&c, kiln_draft_port(d, *name));
  if (fixed && layers[kind].check) layers[kind].check(&c);
  return c.found;
}
