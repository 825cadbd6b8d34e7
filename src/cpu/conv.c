/* CONV as a product for each group, whose rows are output pixels. The patches are never copied: each tap is a segment
 * of the product, whose table points to the channels of an input pixel, or to zeros.
 *
 * An image with few channels would make those segments very short. It is first staged with its channels last and its
 * lines padded, so that all the taps along a line are one segment. Bytes are also staged unless they are in the
 * type that the processor multiplies. */
#include <string.h>

#include "cpu/product.h"
#include "cpu/winograd.h"

enum { SHORT_SEGMENT = 8, STAGED_LINES_PER_TASK = 8 };

typedef struct {
  kiln_cpu_kernel base;
  const char *panels;
  bool frugal; /* It never uses Winograd's method, whose workspace is the larger. */
} conv_kernel;

typedef struct {
  kiln_cpu_format format;
  kiln_cpu_window window; /* over what the product reads, with its pitches in bytes */
  bool staged;
  kiln_cpu_window given; /* over the input, if it is staged */
  int64_t staged_pad;
  kiln_array weights;
  const kiln_cpu_winograd *winograd; /* or NULL, for the direct method */
  int64_t segments, steps, column_bytes, element_bytes;
  int64_t rows_ahead;
  void *zeros;
  kiln_cpu_tiling tiling;
  const kiln_cpu_sweep *epilogue;
  size_t table_at, sums_at, scratch_bytes, staged_at, panels_at;
} conv_call;

static kiln_cpu_format format_of(const kiln_device *device, const kiln_group *group) {
  return kiln_cpu_format_of(kiln_cpu_isa(device), group->accesses.at[KILN_WINDOW_INPUT].dtype);
}

/* Whether the taps along a line are one segment. */
static bool joins_taps(const kiln_group *group, const kiln_array *weights) {
  const kiln_window *window = &group->window;
  int last = weights->rank - 3;
  return window->groups == 1 && weights->dims[1] < SHORT_SEGMENT && window->taps[last] > 1 &&
         window->dilation[last] == 1 && window->spread[last] == 1;
}

static int64_t segment_elements(const kiln_group *group, const kiln_array *weights) {
  return weights->dims[1] * (joins_taps(group, weights) ? weights->dims[weights->rank - 1] : 1);
}

static int64_t segment_count(const kiln_group *group, const kiln_array *weights) {
  return kiln_cpu_extent(weights, 2, weights->rank - joins_taps(group, weights));
}

static int64_t packed_bytes(const kiln_device *device, const kiln_group *group, const kiln_array *weights) {
  kiln_cpu_format format = format_of(device, group);
  int64_t groups = group->window.groups;
  return groups * kiln_round_up(weights->dims[0] / groups, format.isa->lanes) *
         kiln_cpu_column_bytes(&format, segment_count(group, weights), segment_elements(group, weights));
}

/* As [groups, taps.., channels, filters]. */
static void pack_segments(const kiln_device *device, const kiln_group *group, const kiln_array *weights, void *to,
                          int segment_axes) {
  int rank = weights->rank;
  int64_t filters = weights->dims[0] / group->window.groups;
  kiln_array stack = {weights->dtype, rank + 1, {group->window.groups}, {filters * weights->strides[0]}, weights->data};
  for (int axis = 1; axis <= rank; axis++) {
    int source = axis + 1 < rank ? axis + 1 : rank - axis;
    stack.dims[axis] = source ? weights->dims[source] : filters;
    stack.strides[axis] = weights->strides[source];
  }
  kiln_cpu_format format = format_of(device, group);
  kiln_cpu_pack_stack(device, &format, to, &stack, 1, segment_axes);
}

static void pack_taps(const kiln_device *device, const kiln_group *group, const kiln_array *weights, void *to) {
  pack_segments(device, group, weights, to, 1);
}

static void pack_lines(const kiln_device *device, const kiln_group *group, const kiln_array *weights, void *to) {
  pack_segments(device, group, weights, to, 2);
}

static kiln_cpu_packer packer_for(const kiln_group *group, const kiln_array *weights) {
  return joins_taps(group, weights) ? pack_lines : pack_taps;
}

/* ---- Staging */

static int64_t input_lines(const kiln_cpu_window *window) {
  return window->images * window->depth.inputs * window->height.inputs;
}

static void stage_lines(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  (void)scratch;
  const conv_call *call = launch->call->state;
  const kiln_cpu_window *given = &call->given;
  int64_t channels = given->channels, length = call->window.width.inputs, pad = call->staged_pad,
          pixel_bytes = call->window.width.pitch;
  int64_t first = KILN_MIN(KILN_MAX(pad, 0), length),
          end = KILN_MAX(KILN_MIN(given->width.inputs + pad, length), first);
  int64_t end_line = KILN_MIN((task + 1) * STAGED_LINES_PER_TASK, input_lines(given));
  for (int64_t line = task * STAGED_LINES_PER_TASK; line < end_line; line++) {
    char *to = launch->workspace + call->staged_at + line * length * pixel_bytes;
    kiln_cpu_stage_zeros(&call->format, to, first * channels);
    kiln_cpu_stage_zeros(&call->format, to + end * pixel_bytes, (length - end) * channels);
    if (end == first) continue;
    int64_t plane = line / given->height.inputs;
    int64_t offset = plane / given->depth.inputs * given->image_pitch +
                     plane % given->depth.inputs * given->depth.pitch +
                     line % given->height.inputs * given->height.pitch + (first - pad) * given->width.pitch;
    char *from = (char *)launch->addresses[KILN_WINDOW_INPUT] + offset * (int64_t)kiln_dtype_bytes(call->format.given);
    kiln_cpu_stage(&call->format, to + first * pixel_bytes,
                   (kiln_matrix){from, given->width.pitch, given->channel_pitch}, end - first, channels);
  }
}

static void plan_staging(conv_call *call, bool joins) {
  kiln_cpu_window *window = &call->window;
  kiln_cpu_window_axis *width = &window->width;
  int64_t bytes = call->element_bytes = (int64_t)kiln_dtype_bytes(call->format.multiplier->first);
  call->staged = joins || window->channel_pitch != 1 || !kiln_cpu_reads_in_place(&call->format, call->weights.dims[1]);
  call->given = *window;
  if (!call->staged) {
    width->pitch *= bytes, window->height.pitch *= bytes, window->depth.pitch *= bytes, window->image_pitch *= bytes;
    return;
  }
  if (joins) {
    call->staged_pad = width->pad;
    width->inputs = KILN_MAX(width->outputs - 1, 0) * width->stride + width->taps;
    width->taps = 1;
    width->pad = 0;
  }
  width->pitch = window->channels * bytes;
  window->height.pitch = width->inputs * width->pitch;
  window->depth.pitch = window->height.inputs * window->height.pitch;
  window->image_pitch = window->depth.inputs * window->depth.pitch;
}

/* ---- Multiplying */

/* Points to what one tap reads for every `step`th pixel of a line, where `step` is the window's spread. `source` is
 * NULL if the tap's line is outside the input. */
static void point_along(const conv_call *call, const void **table, const char *source, int64_t tap, int64_t x,
                        int64_t step, int64_t count) {
  const kiln_cpu_window_axis *width = &call->window.width;
  int64_t first = 0, end = count;
  while (first < end && (!source || kiln_cpu_tap_position(width, x + first * step, tap) < 0))
    table[first++] = call->zeros;
  while (first < end && kiln_cpu_tap_position(width, x + (end - 1) * step, tap) < 0) table[--end] = call->zeros;
  if (first == end) return;
  source += kiln_cpu_tap_position(width, x + first * step, tap) * width->pitch;
  int64_t distance = width->stride * width->pitch;
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < end - first; i++) table[first + i] = source + i * distance;
}

static void point_to_patches(const kiln_cpu_launch *launch, const char *input, int64_t first_pixel, const void **table,
                             const kiln_cpu_product *product) {
  const conv_call *call = launch->call->state;
  int64_t taps = call->window.width.taps, offset;
  for (int64_t row = 0; row < product->rows;) {
    kiln_cpu_line line = kiln_cpu_line_at(&call->window, first_pixel + row, product->rows - row);
    for (int64_t outer = 0; outer * taps < call->segments; outer++) {
      const char *source = kiln_cpu_line_source(&call->window, &line, outer, &offset) ? input + offset : NULL;
      int64_t run = call->window.width.spread > 1 ? 1 : line.length;
      for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t done = 0; done < line.length; done += run)
          point_along(call, table + (outer * taps + tap) * product->table_pitch + row + done, source, tap,
                      line.x + done, 1, run);
    }
    row += line.length;
  }
}

/* In a transposed convolution most taps fall between the inputs. Pixels `spread` apart use the same taps, so they are
 * multiplied together, by those alone. A flipped format cannot do that: it makes up for all taps at once. */
static void multiply_spread_pixels(const kiln_cpu_launch *launch, const char *input, int64_t first_pixel,
                                   const void **table, const kiln_cpu_product *whole) {
  const conv_call *call = launch->call->state;
  const kiln_cpu_window_axis *width = &call->window.width;
  memset(whole->out, 0, (size_t)(whole->rows * whole->out_pitch) * sizeof(float));
  kiln_cpu_product part = *whole;
  part.segments = 1, part.accumulate = true, part.out_pitch *= width->spread;
  for (int64_t row = 0, offset; row < whole->rows;) {
    kiln_cpu_line line = kiln_cpu_line_at(&call->window, first_pixel + row, whole->rows - row);
    for (int64_t segment = 0; segment < call->segments; segment++) {
      if (!kiln_cpu_line_source(&call->window, &line, segment / width->taps, &offset)) continue;
      int64_t tap = segment % width->taps;
      for (int64_t phase = 0; phase < KILN_MIN(width->spread, line.length); phase++) {
        if (((line.x + phase) * width->stride + tap * width->dilation - width->pad) % width->spread) continue;
        part.rows = kiln_ceil_div(line.length - phase, width->spread);
        part.first_step = segment * call->steps;
        part.out = whole->out + (row + phase) * whole->out_pitch;
        point_along(call, table, input + offset, tap, line.x + phase, width->spread, part.rows);
        kiln_cpu_multiply(&call->format, &part);
      }
    }
    row += line.length;
  }
}

static const char *panels_of(const kiln_cpu_launch *launch) {
  const char *packed = ((const conv_kernel *)launch->call->kernel)->panels;
  return packed ? packed : launch->workspace + ((const conv_call *)launch->call->state)->panels_at;
}

static void run_block(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const conv_call *call = launch->call->state;
  const kiln_cpu_window *window = &call->window;
  kiln_cpu_tile tile = kiln_cpu_tile_at(&call->tiling, index);
  const char *input =
      call->staged ? (void *)(launch->workspace + call->staged_at) : launch->addresses[KILN_WINDOW_INPUT];
  const char *panels = panels_of(launch);
  const void **table = (const void **)(scratch + call->table_at);
  int64_t filters = call->tiling.columns;
  input += tile.matrix * call->weights.dims[1] * call->element_bytes;
  panels += (tile.matrix * kiln_round_up(filters, launch->isa->lanes) + tile.first_column) * call->column_bytes;

  kiln_cpu_product product = {.rows = tile.rows,
                              .columns = tile.columns,
                              .segments = call->segments,
                              .depth = call->steps,
                              .table = table,
                              .table_pitch = tile.rows,
                              .rows_ahead = call->rows_ahead,
                              .panels = panels,
                              .column_bytes = call->column_bytes,
                              .out = (float *)(scratch + call->sums_at),
                              .out_pitch = kiln_round_up(tile.columns, launch->isa->lanes)};
  int64_t first_filter = tile.matrix * filters + tile.first_column;
  if ((window->depth.spread > 1 || window->height.spread > 1 || window->width.spread > 1) && !call->format.flipped) {
    multiply_spread_pixels(launch, input, tile.first_row, table, &product);
    kiln_cpu_evaluate(
        call->epilogue, launch, scratch,
        (kiln_cpu_region){tile.first_row, tile.rows, first_filter, tile.columns, product.out, product.out_pitch});
  } else {
    point_to_patches(launch, input, tile.first_row, table, &product);
    kiln_cpu_multiply_into(launch, &call->format, product, call->epilogue, scratch, tile.first_row, first_filter);
  }
}

static void run(const kiln_cpu_launch *launch) {
  const kiln_kernel *kernel = launch->call->kernel;
  const conv_call *call = launch->call->state;
  if (!kernel->packed_accesses) {
    kiln_array weights = call->weights;
    weights.data = launch->addresses[KILN_WINDOW_WEIGHTS];
    packer_for(kernel->group, &weights)(launch->queue->device, kernel->group, &weights,
                                        launch->workspace + call->panels_at);
  }
  if (call->staged)
    kiln_cpu_parallel(launch, kiln_ceil_div(input_lines(&call->given), STAGED_LINES_PER_TASK), stage_lines, 0);
  if (call->winograd) kiln_cpu_winograd_run(call->winograd, launch, (const float *)panels_of(launch));
  else kiln_cpu_parallel(launch, call->tiling.block_count, run_block, call->scratch_bytes);
}

/* Returns the workspace that it needs. */
static size_t bind_directly(kiln_arena *arena, const kiln_device *device, conv_call *call, const kiln_group *group) {
  const kiln_cpu_window *window = &call->window;
  int64_t groups = group->window.groups, elements = segment_elements(group, &call->weights);
  plan_staging(call, joins_taps(group, &call->weights));
  call->segments = segment_count(group, &call->weights);
  call->steps = kiln_cpu_steps(&call->format, elements);
  call->column_bytes = kiln_cpu_column_bytes(&call->format, call->segments, elements);
  if (!joins_taps(group, &call->weights) &&
      kiln_cpu_is_uncached((double)window->images * (double)window->height.inputs * (double)window->height.pitch))
    call->rows_ahead = KILN_ROWS_AHEAD * window->width.stride * window->width.pitch;
  call->zeros = KILN_NEW(arena, float, call->steps);
  kiln_cpu_stage_zeros(&call->format, call->zeros, elements);
  call->tiling = kiln_cpu_tiling_choose(device, groups, call->epilogue->rows, call->weights.dims[0] / groups,
                                        call->segments * call->steps);
  int64_t rows = call->tiling.block_rows;
  call->scratch_bytes = call->epilogue->scratch_bytes;
  call->table_at = kiln_cpu_reserve(&call->scratch_bytes, rows * call->segments, sizeof(float *));
  call->sums_at = kiln_cpu_reserve(&call->scratch_bytes, rows * call->tiling.block_columns, sizeof(float));
  size_t bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
  if (call->staged)
    call->staged_at = kiln_cpu_reserve(&bytes, window->images * window->image_pitch + (int64_t)sizeof(float), 1);
  return bytes;
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_group *group = out->kernel->group;
  conv_call *call = out->state = KILN_NEW(arena, conv_call, 1);
  size_t *bytes = &out->workspace_bytes;
  call->format = format_of(device, group);
  call->window = kiln_cpu_window_at(group, sizes);
  call->weights = kiln_cpu_array(&group->accesses.at[KILN_WINDOW_WEIGHTS], sizes);
  call->epilogue = kiln_cpu_window_epilogue(arena, out->kernel, sizes);
  if (group->window.groups == 1 && call->format.given == KILN_FLOAT32 && !((const conv_kernel *)out->kernel)->frugal)
    call->winograd = kiln_cpu_winograd_bind(arena, device, &call->window, call->epilogue, bytes);
  if (!call->winograd) *bytes = bind_directly(arena, device, call, group);
  if (!out->kernel->packed_accesses)
    call->panels_at = kiln_cpu_reserve(bytes, packed_bytes(device, group, &call->weights), 1);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  for (int frugal = 0; frugal < 2 && kiln_cpu_is_fused(shop, problem->group, KILN_CONV); frugal++)
    KILN_PUSH(shop->arena, *candidates, (kiln_candidate){.tactic = &kiln_cpu_conv, .config = {{frugal}}});
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  kiln_kernel *kernel = kiln_cpu_kernel_create(shop, problem->group, sizeof(conv_kernel), run);
  ((conv_kernel *)kernel)->frugal = config->at[0];
  if (problem->group->accesses.at[KILN_WINDOW_WEIGHTS].constant) kernel->packed_accesses = 1U << KILN_WINDOW_WEIGHTS;
  return kernel;
}

static void load(kiln_workshop *shop, kiln_kernel *kernel) {
  if (!kernel->packed_accesses) return;
  const kiln_group *group = kernel->group;
  kiln_array weights = kiln_cpu_array(&group->accesses.at[KILN_WINDOW_WEIGHTS], NULL);
  ((conv_kernel *)kernel)->panels = kiln_cpu_pack_constant(
      shop, group, KILN_WINDOW_WEIGHTS, packer_for(group, &weights), packed_bytes(shop->device, group, &weights));
}

const kiln_tactic kiln_cpu_conv = {.name = "conv", .propose = propose, .prepare = prepare, .load = load, .bind = bind};
