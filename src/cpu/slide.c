/* POOL, and CONV with one filter for each channel. Along a line of output pixels, those in the middle all use the same
 * taps, and those at the ends fewer; each run that shares its taps is one call of the vector loop.
 *
 * Lanes are channels. In an image that is stored a plane at a time, they are neighbouring pixels where they can be. */
#include <string.h>

#include "cpu/window.h"

enum { BLOCK_CHANNELS = 128, BLOCK_ELEMENTS = 4096 };

typedef struct {
  kiln_cpu_kernel base;
  const float *weights;
} slide_kernel;

typedef struct {
  kiln_cpu_window window;
  kiln_slide_kind kind;
  kiln_array weights;
  bool by_planes;
  int64_t first_whole, end_whole; /* the pixels of a line that use every tap along it */
  int64_t block_pixels, block_channels, blocks_across, block_count;
  const kiln_cpu_sweep *epilogue;
  size_t taps_at, results_at, scratch_bytes, weights_at;
} slide_call;

static bool is_weighted(const slide_call *call) { return call->kind <= KILN_SLIDE_SCALED; }

/* Weights are packed as [taps, channels], with room to read a vector from any channel. */
static int64_t weight_pitch(int64_t channels) { return kiln_round_up(channels, KILN_MOST_LANES); }

static int64_t packed_count(const kiln_array *weights) {
  return kiln_cpu_extent(weights, 2, weights->rank) * weight_pitch(weights->dims[0]) + KILN_MOST_LANES;
}

static void pack(const kiln_device *device, const kiln_group *group, const kiln_array *weights, float *to) {
  (void)device, (void)group;
  memset(to, 0, (size_t)packed_count(weights) * sizeof *to);
  kiln_array packed = kiln_array_dense(KILN_FLOAT32, weights->rank, weights->dims, to);
  packed.strides[0] = 1;
  for (int axis = 2; axis < packed.rank; axis++) packed.strides[axis] *= weight_pitch(weights->dims[0]);
  kiln_array_copy(&packed, weights);
}

/* Those of the first pixel of `line` that fall inside the input. */
static int64_t list_taps(const kiln_cpu_window *window, const kiln_cpu_line *line, kiln_tap *out_taps) {
  const kiln_cpu_window_axis *width = &window->width;
  int64_t count = 0, pitch = weight_pitch(window->channels), offset;
  for (int64_t outer = 0; outer < window->depth.taps * window->height.taps; outer++) {
    if (!kiln_cpu_line_source(window, line, outer, &offset)) continue;
    for (int64_t tap = 0; tap < width->taps; tap++) {
      int64_t position = kiln_cpu_tap_position(width, line->x, tap);
      if (position >= 0)
        out_taps[count++] = (kiln_tap){offset + position * width->pitch, (outer * width->taps + tap) * pitch};
    }
  }
  return count;
}

static void run_block(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const slide_kernel *kernel = (const slide_kernel *)launch->call->kernel;
  const slide_call *call = launch->call->state;
  const kiln_cpu_window *window = &call->window;
  int64_t first = index / call->blocks_across * call->block_pixels;
  int64_t channel = index % call->blocks_across * call->block_channels;
  kiln_cpu_region region = {first, KILN_MIN(call->block_pixels, call->epilogue->rows - first), channel,
                            KILN_MIN(call->block_channels, window->channels - channel),
                            (float *)(scratch + call->results_at)};
  region.pitch = call->by_planes ? 1 : kiln_round_up(region.columns, launch->isa->lanes);

  kiln_tap *taps = (kiln_tap *)(scratch + call->taps_at);
  const float *weights = kernel->weights ? kernel->weights : (const float *)(launch->workspace + call->weights_at);
  kiln_slide slide = {.channels = region.columns,
                      .taps = taps,
                      .input = (const float *)launch->addresses[KILN_WINDOW_INPUT] + channel * window->channel_pitch,
                      .weights = is_weighted(call) ? weights + channel : NULL,
                      .pixel_step = window->width.stride * window->width.pitch,
                      .out_pitch = region.pitch};
  for (int64_t done = 0; done < region.rows;) {
    kiln_cpu_line line = kiln_cpu_line_at(window, first + done, region.rows - done);
    for (int64_t end = line.x + line.length, run; line.x < end; line.x += run, done += run) {
      bool whole = line.x >= call->first_whole && line.x < call->end_whole;
      run = whole ? KILN_MIN(call->end_whole, end) - line.x : 1;
      if (call->by_planes) slide.pixels = 1, slide.channels = run;
      else slide.pixels = run;
      slide.tap_count = list_taps(window, &line, taps);
      slide.out = region.anchor + done * region.pitch;
      launch->isa->slide(call->kind, &slide);
    }
  }
  kiln_cpu_evaluate(call->epilogue, launch, scratch, region);
}

static void run(const kiln_cpu_launch *launch) {
  const kiln_kernel *kernel = launch->call->kernel;
  const slide_call *call = launch->call->state;
  if (is_weighted(call) && !kernel->packed_accesses) {
    kiln_array weights = call->weights;
    weights.data = launch->addresses[KILN_WINDOW_WEIGHTS];
    pack(launch->queue->device, kernel->group, &weights, (float *)(launch->workspace + call->weights_at));
  }
  kiln_cpu_parallel(launch, call->block_count, run_block, call->scratch_bytes);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_group *group = out->kernel->group;
  slide_call *call = out->state = KILN_NEW(arena, slide_call, 1);
  const kiln_cpu_window *window = &call->window;
  const kiln_cpu_window_axis *width = &window->width;
  call->window = kiln_cpu_window_at(group, sizes);
  call->by_planes = (window->channel_pitch != 1 || window->channels == 1) && width->stride * width->pitch == 1;
  call->kind = group->anchor->primitive == KILN_CONV ? (call->by_planes ? KILN_SLIDE_SCALED : KILN_SLIDE_WEIGHTED)
               : group->window.how == KILN_SUM       ? KILN_SLIDE_SUM
                                                     : KILN_SLIDE_MAXIMUM;
  int64_t last_start = width->inputs - 1 + width->pad - (width->taps - 1) * width->dilation;
  call->first_whole = kiln_ceil_div(KILN_MAX(width->pad, 0), width->stride);
  call->end_whole = width->spread == 1 && last_start >= 0 ? last_start / width->stride + 1 : 0;

  call->epilogue = kiln_cpu_window_epilogue(arena, out->kernel, sizes);
  int64_t lanes = kiln_cpu_isa(device)->lanes;
  call->block_channels =
      window->channel_pitch == 1 && !call->by_planes ? kiln_cpu_piece(window->channels, BLOCK_CHANNELS, 2 * lanes) : 1;
  int64_t pitch = call->by_planes ? 1 : kiln_round_up(call->block_channels, lanes),
          most_pixels = BLOCK_ELEMENTS / pitch;
  bool whole_lines = width->outputs > 0 && width->outputs <= 2 * most_pixels;
  call->block_pixels = kiln_cpu_piece(call->epilogue->rows, most_pixels, whole_lines ? width->outputs : 4);
  call->blocks_across = kiln_ceil_div(window->channels, call->block_channels);
  call->block_count = call->blocks_across * kiln_ceil_div(call->epilogue->rows, call->block_pixels);

  int64_t taps = KILN_MIN(window->depth.taps, window->depth.inputs) *
                 KILN_MIN(window->height.taps, window->height.inputs) * KILN_MIN(width->taps, width->inputs);
  call->scratch_bytes = call->epilogue->scratch_bytes;
  call->taps_at = kiln_cpu_reserve(&call->scratch_bytes, taps, sizeof(kiln_tap));
  call->results_at = kiln_cpu_reserve(&call->scratch_bytes, call->block_pixels * pitch + lanes, sizeof(float));
  out->workspace_bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
  if (!is_weighted(call) || out->kernel->packed_accesses) return;
  call->weights = kiln_cpu_array(&group->accesses.at[KILN_WINDOW_WEIGHTS], sizes);
  call->weights_at = kiln_cpu_reserve(&out->workspace_bytes, packed_count(&call->weights), sizeof(float));
}

static bool is_depthwise(const kiln_group *group) {
  const kiln_size *dims = group->accesses.at[KILN_WINDOW_WEIGHTS].shape.dims;
  return kiln_size_is(dims[0], group->window.groups) && kiln_size_is(dims[1], 1);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (kiln_cpu_is_fused(shop, group, KILN_POOL) || (kiln_cpu_is_fused(shop, group, KILN_CONV) && is_depthwise(group)))
    kiln_cpu_propose(shop, &kiln_cpu_slide, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  const kiln_group *group = problem->group;
  kiln_kernel *kernel = kiln_cpu_kernel_create(shop, group, sizeof(slide_kernel), run);
  if (group->anchor->primitive == KILN_CONV && group->accesses.at[KILN_WINDOW_WEIGHTS].constant)
    kernel->packed_accesses = 1U << KILN_WINDOW_WEIGHTS;
  return kernel;
}

static void load(kiln_workshop *shop, kiln_kernel *kernel) {
  if (!kernel->packed_accesses) return;
  kiln_array weights = kiln_cpu_array(&kernel->group->accesses.at[KILN_WINDOW_WEIGHTS], NULL);
  ((slide_kernel *)kernel)->weights =
      kiln_cpu_pack_constant(shop, kernel->group, KILN_WINDOW_WEIGHTS, pack, packed_count(&weights));
}

const kiln_tactic kiln_cpu_slide = {
    .name = "slide", .propose = propose, .prepare = prepare, .load = load, .bind = bind};
