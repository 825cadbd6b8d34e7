/* POOL, and CONV whose groups have as many filters as channels and are smaller than a vector, a line of output pixels
 * at a time.
 *
 * Lanes are channels. In an image that is stored a plane at a time, they are neighbouring pixels where they can be: in
 * the middle of a line, where all use the same taps. */
#include <string.h>

#include "cpu/window.h"

enum { BLOCK_CHANNELS = 128, BLOCK_ELEMENTS = 4096 };

/* So many products of bytes have a sum that is exact in float32. */
enum { MOST_BYTE_TAPS = (1 << 24) / (255 * 128) };

typedef struct {
  kiln_cpu_kernel base;
  const float *weights;
} slide_kernel;

typedef struct {
  kiln_cpu_window window;
  kiln_slide_kind kind;
  kiln_array weights;
  int32_t group; /* the channels in one */
  bool by_planes;
  int64_t first_run, end_run; /* the pixels of a line that can share a call of the loop */
  int64_t block_pixels, block_channels, blocks_across, block_count;
  const kiln_cpu_sweep *epilogue;
  size_t taps_at, results_at, scratch_bytes, weights_at;
} slide_call;

static bool is_weighted(const slide_call *call) { return call->kind <= KILN_SLIDE_SCALED; }

/* Weights are packed as [members of a group, taps, filters], with room to read a vector from any channel. */
static int64_t weight_pitch(int64_t channels) { return kiln_round_up(channels, KILN_MOST_LANES); }

static int64_t packed_count(const kiln_array *weights) {
  return kiln_cpu_extent(weights, 1, weights->rank) * weight_pitch(weights->dims[0]) + KILN_MOST_LANES;
}

static void pack(const kiln_device *device, const kiln_group *group, const kiln_array *weights, void *to) {
  (void)device, (void)group;
  memset(to, 0, (size_t)packed_count(weights) * sizeof(float));
  kiln_array packed = kiln_array_dense(KILN_FLOAT32, weights->rank, weights->dims, to);
  packed.strides[0] = 1;
  for (int axis = 1; axis < packed.rank; axis++) packed.strides[axis] *= weight_pitch(weights->dims[0]);
  kiln_array_copy(&packed, weights);
}

/* Those that fall inside the input for some pixel of the run that starts `line`. */
static int64_t list_taps(const kiln_cpu_window *window, const kiln_cpu_line *line, const kiln_slide *slide,
                         kiln_tap *out_taps) {
  const kiln_cpu_window_axis *width = &window->width;
  int64_t lines = window->depth.taps * window->height.taps;
  int64_t count = 0, reach = (slide->pixels - 1) * width->stride + slide->across, offset;
  for (int64_t outer = 0; outer < lines; outer++) {
    if (!kiln_cpu_line_source(window, line, outer, &offset)) continue;
    for (int64_t tap = 0; tap < width->taps; tap += slide->across) {
      int64_t x = width->spread > 1 ? kiln_cpu_tap_position(width, line->x, tap)
                                    : line->x * width->stride + tap * width->dilation - width->pad;
      for (int32_t member = 0; x + reach > 0 && x < width->inputs && member < slide->group; member++)
        out_taps[count++] =
            (kiln_tap){offset, x, ((member * lines + outer) * width->taps + tap) * slide->weight_pitch, member};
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
  const kiln_cpu_window_axis *width = &window->width;
  kiln_dtype dtype = kernel->base.base.group->accesses.at[KILN_WINDOW_INPUT].dtype;
  bool joined = call->kind == KILN_SLIDE_WEIGHTED && region.columns >= launch->isa->lanes && width->dilation == 1 &&
                width->spread == 1 && kiln_slides_across(width->taps, width->stride, call->group);
  kiln_slide slide = {.kind = call->kind,
                      .dtype = dtype,
                      .group = call->group,
                      .channels = region.columns,
                      .across = joined ? width->taps : 1,
                      .taps = taps,
                      .input = (char *)launch->addresses[KILN_WINDOW_INPUT] +
                               channel * window->channel_pitch * (int64_t)kiln_dtype_bytes(dtype),
                      .length = width->inputs,
                      .stride = width->stride,
                      .pitch = width->pitch,
                      .weights = is_weighted(call) ? weights + channel : NULL,
                      .weight_pitch = weight_pitch(window->channels),
                      .out_pitch = region.pitch};
  kiln_chain chain;
  if (joined && dtype == KILN_FLOAT32 && region.columns % launch->isa->lanes == 0 &&
      kiln_cpu_chain_at(call->epilogue, launch, scratch, region, &chain) && chain.ending.kind)
    slide.ending = &chain.ending;
  for (int64_t done = 0; done < region.rows;) {
    kiln_cpu_line line = kiln_cpu_line_at(window, first + done, region.rows - done);
    for (int64_t end = line.x + line.length, run; line.x < end; line.x += run, done += run) {
      run = line.x >= call->first_run && line.x < call->end_run ? KILN_MIN(call->end_run, end) - line.x : 1;
      if (call->by_planes) slide.pixels = 1, slide.channels = run;
      else slide.pixels = run;
      slide.tap_count = list_taps(window, &line, &slide, taps);
      slide.out = region.anchor + done * region.pitch, slide.ending_row = done;
      launch->isa->slide(&slide);
    }
  }
  if (slide.ending) kiln_cpu_finish_chain(call->epilogue, &chain, region.rows, region.columns);
  else kiln_cpu_evaluate(call->epilogue, launch, scratch, region);
}

static void run(const kiln_cpu_launch *launch) {
  const kiln_kernel *kernel = launch->call->kernel;
  const slide_call *call = launch->call->state;
  if (is_weighted(call) && !kernel->packed_accesses) {
    kiln_array weights = call->weights;
    weights.data = launch->addresses[KILN_WINDOW_WEIGHTS];
    pack(launch->queue->device, kernel->group, &weights, launch->workspace + call->weights_at);
  }
  kiln_cpu_parallel(launch, call->block_count, run_block, call->scratch_bytes);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_group *group = out->kernel->group;
  slide_call *call = out->state = KILN_NEW(arena, slide_call, 1);
  const kiln_cpu_window *window = &call->window;
  const kiln_cpu_window_axis *width = &window->width;
  call->window = kiln_cpu_window_at(group, sizes);
  call->group = group->anchor->primitive == KILN_CONV
                    ? (int32_t)group->accesses.at[KILN_WINDOW_WEIGHTS].shape.dims[1].constant
                    : 1;
  call->by_planes = (window->channel_pitch != 1 || window->channels == 1) && width->stride * width->pitch == 1;
  call->kind = group->anchor->primitive == KILN_CONV ? (call->by_planes ? KILN_SLIDE_SCALED : KILN_SLIDE_WEIGHTED)
               : group->window.how == KILN_SUM       ? KILN_SLIDE_SUM
                                                     : KILN_SLIDE_MAXIMUM;
  int64_t last_start = width->inputs - 1 + width->pad - (width->taps - 1) * width->dilation;
  call->first_run = call->by_planes ? kiln_ceil_div(KILN_MAX(width->pad, 0), width->stride) : 0;
  if (width->spread == 1)
    call->end_run = !call->by_planes ? width->outputs : last_start >= 0 ? last_start / width->stride + 1 : 0;

  call->epilogue = kiln_cpu_window_epilogue(arena, out->kernel, sizes);
  int64_t lanes = kiln_cpu_isa(device)->lanes;
  call->block_channels =
      window->channel_pitch == 1 && !call->by_planes ? kiln_cpu_piece(window->channels, BLOCK_CHANNELS, 2 * lanes) : 1;
  int64_t pitch = call->by_planes ? 1 : kiln_round_up(call->block_channels, lanes),
          most_pixels = BLOCK_ELEMENTS / pitch;
  bool whole_lines = width->outputs > 0 && width->outputs <= 2 * most_pixels;
  call->block_pixels = kiln_cpu_piece(call->epilogue->rows, most_pixels, whole_lines ? width->outputs : 7);
  call->blocks_across = kiln_ceil_div(window->channels, call->block_channels);
  call->block_count = call->blocks_across * kiln_ceil_div(call->epilogue->rows, call->block_pixels);

  int64_t taps = KILN_MIN(window->depth.taps, window->depth.inputs) *
                 KILN_MIN(window->height.taps, window->height.inputs) *
                 KILN_MIN(width->taps, width->inputs + KILN_MAX(width->outputs - 1, 0) * width->stride);
  call->scratch_bytes = call->epilogue->scratch_bytes;
  call->taps_at = kiln_cpu_reserve(&call->scratch_bytes, taps * call->group, sizeof(kiln_tap));
  call->results_at = kiln_cpu_reserve(&call->scratch_bytes, call->block_pixels * pitch + lanes, sizeof(float));
  out->workspace_bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
  if (!is_weighted(call) || out->kernel->packed_accesses) return;
  call->weights = kiln_cpu_array(&group->accesses.at[KILN_WINDOW_WEIGHTS], sizes);
  call->weights_at = kiln_cpu_reserve(&out->workspace_bytes, packed_count(&call->weights), sizeof(float));
}

static bool has_small_groups(const kiln_isa *isa, const kiln_group *group) {
  const kiln_size *dims = group->accesses.at[KILN_WINDOW_WEIGHTS].shape.dims;
  int64_t members = kiln_size_is_constant(dims[1]) ? dims[1].constant : 0, channels = members * group->window.groups,
          taps = members;
  for (int axis = 0; axis < group->epilogue.domain.rank - 2; axis++) taps *= group->window.taps[axis];
  /* An image with more than a few channels has them adjacent. */
  bool fits =
      members == 1 || (members && members < isa->lanes && isa->lanes % members == 0 && channels > KILN_FEW_CHANNELS);
  return fits && kiln_size_is(dims[0], channels) &&
         (group->accesses.at[KILN_WINDOW_INPUT].dtype == KILN_FLOAT32 || taps <= MOST_BYTE_TAPS);
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (kiln_cpu_is_fused(shop, group, KILN_POOL) ||
      (kiln_cpu_is_fused(shop, group, KILN_CONV) && has_small_groups(kiln_cpu_isa(shop->device), group)))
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
  ((slide_kernel *)kernel)->weights = kiln_cpu_pack_constant(shop, kernel->group, KILN_WINDOW_WEIGHTS, pack,
                                                             packed_count(&weights) * (int64_t)sizeof(float));
}

const kiln_tactic kiln_cpu_slide = {
    .name = "slide", .propose = propose, .prepare = prepare, .load = load, .bind = bind};
