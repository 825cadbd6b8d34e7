/* A tile is 4 x 4 outputs, from 6 x 6 inputs. Transformed, the inputs and the filters meet in 36 products.
 *
 * A task transforms the inputs of some tiles, and then takes its filters through them a panel at a time. Filters are
 * transformed as they are needed, in the cache: that costs less than fetching four times as many bytes from memory
 * would, and the engine stays the size of its weights. */
#include "cpu/winograd.h"

#include <math.h>

enum { TILE = 4, PATCH = 6, PRODUCTS = PATCH * PATCH, TAPS = 9 };

enum {
  USUAL_TILES = 30,
  MOST_TILES = 60,    /* in a task, if their transformed inputs fit in the cache */
  PASS_CHANNELS = 64, /* of the filters, that are transformed at once */
  FLUSH_FILTERS = 64, /* of the results, that the epilogue takes at once */
  STAGGER = 16        /* floats between the 36 matrices, which would otherwise share sets of the cache */
};

struct kiln_cpu_winograd {
  kiln_cpu_window window;
  const kiln_cpu_sweep *epilogue;
  const float *zeros;
  int64_t tiles_across, tiles_down, tiles, filters;
  int64_t task_tiles, task_filters, tile_blocks, task_count, pass_channels;
  /* Distances in floats: between the rows of transformed inputs, and between the 36 matrices of each kind. */
  int64_t input_pitch, input_step, filter_step, sum_step;
  size_t inputs_at, filters_at, sums_at, results_at, scratch_bytes;
};

typedef struct {
  const kiln_cpu_winograd *plan;
  const kiln_cpu_launch *launch;
  const float *panels;
  char *scratch;
  int64_t first_tile, tiles;
  const void *rows[MOST_TILES]; /* of the first matrix of transformed inputs */
} task;

/* The corner of a tile, with the number of tiles from it to the end of its line as the length. */
static kiln_cpu_line tile_at(const kiln_cpu_winograd *plan, int64_t tile) {
  int64_t line = tile / plan->tiles_across, across = tile % plan->tiles_across;
  return (kiln_cpu_line){line / plan->tiles_down, 0, line % plan->tiles_down * TILE, across * TILE,
                         plan->tiles_across - across};
}

static void transform_inputs(task *t) {
  const kiln_cpu_winograd *plan = t->plan;
  const kiln_cpu_window_axis *height = &plan->window.height, *width = &plan->window.width;
  for (int64_t i = 0; i < t->tiles; i++) {
    kiln_cpu_line corner = tile_at(plan, t->first_tile + i);
    const float *image = (float *)t->launch->addresses[KILN_WINDOW_INPUT] + corner.image * plan->window.image_pitch;
    const float *pixels[PRODUCTS];
    int64_t top = corner.y - height->pad, left = corner.x - width->pad, pitch = width->pitch;
    for (int64_t y = 0; y < PATCH; y++) {
      uint64_t length = top + y >= 0 && top + y < height->inputs ? (uint64_t)width->inputs : 0;
      int64_t offset = (top + y) * height->pitch + left * pitch;
      _Pragma("GCC unroll 6") for (int64_t x = 0; x < PATCH; x++) pixels[y * PATCH + x] =
          (uint64_t)(left + x) < length ? image + (offset + x * pitch) : plan->zeros;
    }
    float *row = (float *)(t->scratch + plan->inputs_at) + i * plan->input_pitch;
    t->launch->isa->winograd_input(row, plan->input_step, pixels, plan->window.channels);
    t->rows[i] = row;
  }
}

static void multiply_panel(const task *t, int64_t first_filter, int64_t filters) {
  const kiln_cpu_winograd *plan = t->plan;
  const kiln_isa *isa = t->launch->isa;
  int64_t channels = plan->window.channels, width = kiln_round_up(filters, isa->lanes), tap_step = channels * width;
  const float *panel = t->panels + first_filter * TAPS * channels;
  float *transformed = (float *)(t->scratch + plan->filters_at), *sums = (float *)(t->scratch + plan->sums_at);
  kiln_panel_product product = {
      .rows = t->tiles, .columns = filters, .segments = 1, .table = t->rows, .addend_pitch = width, .out_pitch = width};
  for (int64_t channel = 0; channel < channels; channel += product.depth) {
    product.depth = KILN_MIN(plan->pass_channels, channels - channel);
    int64_t count = product.depth * width;
    isa->winograd_filters(transformed, plan->filter_step, panel + channel * width, tap_step, count);
    /* Each product fetches a quarter of one tap of the next pass. */
    const float *next = panel + (channel + product.depth < channels ? channel * width + count : TAPS * tap_step);
    for (int64_t i = 0; i < PRODUCTS; i++) {
      product.first = i * plan->input_step + channel;
      product.panel = (const char *)(transformed + i * plan->filter_step);
      product.next_panel = (const char *)(next + i / 4 * tap_step + i % 4 * count / 4);
      product.out = sums + i * plan->sum_step;
      product.addend = channel ? product.out : NULL;
      isa->floats.multiply(&product);
    }
  }
}

/* The results are four lines, each with four pixels from every tile of the task. */
static void flush(const task *t, int64_t first_filter, int64_t filters, int64_t pitch) {
  const kiln_cpu_winograd *plan = t->plan;
  int64_t height = plan->window.height.outputs, width = plan->window.width.outputs;
  for (int64_t i = 0, run; i < t->tiles; i += run) {
    kiln_cpu_line corner = tile_at(plan, t->first_tile + i);
    run = KILN_MIN(corner.length, t->tiles - i);
    for (int64_t y = 0; y < KILN_MIN(TILE, height - corner.y); y++)
      kiln_cpu_evaluate(plan->epilogue, t->launch, t->scratch,
                        (kiln_cpu_region){(corner.image * height + corner.y + y) * width + corner.x,
                                          KILN_MIN(run * TILE, width - corner.x), first_filter, filters,
                                          (float *)(t->scratch + plan->results_at) + (y * t->tiles + i) * TILE * pitch,
                                          pitch});
  }
}

static void run_task(void *argument, int64_t index, int thread) {
  task t = *(const task *)argument;
  const kiln_cpu_winograd *plan = t.plan;
  const kiln_isa *isa = t.launch->isa;
  t.scratch = t.launch->workspace + (size_t)thread * plan->scratch_bytes;
  t.first_tile = index % plan->tile_blocks * plan->task_tiles;
  t.tiles = KILN_MIN(plan->task_tiles, plan->tiles - t.first_tile);
  transform_inputs(&t);

  const float *sums = (float *)(t.scratch + plan->sums_at);
  int64_t first = index / plan->tile_blocks * plan->task_filters,
          end = KILN_MIN(first + plan->task_filters, plan->filters);
  for (; first < end; first += FLUSH_FILTERS) {
    int64_t filters = KILN_MIN(FLUSH_FILTERS, end - first), pitch = kiln_round_up(filters, isa->lanes);
    for (int64_t column = 0; column < filters; column += isa->panel_columns) {
      int64_t width = KILN_MIN(isa->panel_columns, pitch - column);
      multiply_panel(&t, first + column, width);
      for (int64_t i = 0; i < t.tiles; i++) {
        kiln_matrix results = {(float *)(t.scratch + plan->results_at) + i * TILE * pitch + column,
                               t.tiles * TILE * pitch, pitch};
        isa->winograd_output(results, sums + i * width, plan->sum_step, width);
      }
    }
    flush(&t, first, filters, pitch);
  }
}

void kiln_cpu_winograd_run(const kiln_cpu_winograd *plan, const kiln_cpu_launch *launch, const float *panels) {
  kiln_threads_run(launch->queue->device->threads, plan->task_count, run_task, &(task){plan, launch, panels});
}

static bool is_three_adjacent_taps(const kiln_cpu_window_axis *axis) {
  return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && axis->spread == 1;
}

/* In multiplications of the direct method. The weights of the transforms were measured with AVX2 on a Zen 3. */
static bool is_faster(const kiln_cpu_winograd *plan) {
  double channels = (double)plan->window.channels, filters = (double)plan->filters, tiles = (double)plan->tiles;
  double products = PRODUCTS * tiles * (channels + 8) * filters, edges = 300 * tiles * (channels + filters);
  double filter_transforms = 200 * (double)kiln_ceil_div(plan->tiles, USUAL_TILES) * channels * filters;
  return products + edges + filter_transforms < 0.8 * TAPS * (double)plan->epilogue->rows * (channels + 2) * filters;
}

/* Every block of tiles transforms its filters anew, and every block of filters its inputs. Costs are in multiplications
 * of vectors, as measured on a Zen 5. */
static void choose_tasks(kiln_cpu_winograd *plan, const kiln_device *device) {
  const kiln_isa *isa = kiln_cpu_isa(device);
  int64_t fitting = kiln_cpu_cache_bytes(device) / (PRODUCTS * plan->window.channels * (int64_t)sizeof(float));
  double least = INFINITY;
  for (int64_t most = KILN_MIN(KILN_MAX(fitting, USUAL_TILES), MOST_TILES); most >= TILE; most--)
    for (int64_t filter_blocks = 1; filter_blocks <= kiln_threads_count(device->threads); filter_blocks *= 2) {
      int64_t tiles = kiln_cpu_piece(plan->tiles, most, 1), blocks = kiln_ceil_div(plan->tiles, tiles);
      int64_t filters = kiln_round_up(kiln_ceil_div(plan->filters, filter_blocks), isa->panel_columns);
      int64_t count = blocks * kiln_ceil_div(plan->filters, filters);
      double cost = kiln_cpu_rounds(device, count) *
                    (double)(KILN_MIN(filters, plan->filters) * (PRODUCTS * tiles + 220) + 300 * tiles);
      if (cost >= least) continue;
      least = cost;
      plan->task_tiles = tiles, plan->tile_blocks = blocks, plan->task_filters = filters, plan->task_count = count;
    }
}

const kiln_cpu_winograd *kiln_cpu_winograd_bind(kiln_arena *arena, const kiln_device *device,
                                                const kiln_cpu_window *window, const kiln_cpu_sweep *epilogue,
                                                size_t *out_workspace_bytes) {
  const kiln_cpu_window_axis *depth = &window->depth;
  if (!is_three_adjacent_taps(&window->height) || !is_three_adjacent_taps(&window->width) || depth->outputs != 1 ||
      depth->taps != 1 || kiln_cpu_tap_position(depth, 0, 0) != 0 || window->channel_pitch != 1)
    return NULL;
  kiln_cpu_winograd plan = {*window, epilogue, .filters = epilogue->columns};
  plan.tiles_across = kiln_ceil_div(window->width.outputs, TILE);
  plan.tiles_down = kiln_ceil_div(window->height.outputs, TILE);
  plan.tiles = window->images * plan.tiles_down * plan.tiles_across;
  if (!is_faster(&plan)) return NULL;

  const kiln_isa *isa = kiln_cpu_isa(device);
  int64_t threads = kiln_threads_count(device->threads);
  plan.zeros = KILN_NEW(arena, float, window->channels);
  choose_tasks(&plan, device);
  plan.pass_channels = kiln_cpu_piece(window->channels, PASS_CHANNELS, 4);

  plan.input_pitch = kiln_round_up(window->channels, isa->lanes);
  plan.input_step = kiln_round_up(plan.task_tiles * plan.input_pitch, 2 * (int64_t)STAGGER) + STAGGER;
  plan.filter_step = plan.pass_channels * isa->panel_columns + STAGGER;
  plan.sum_step = kiln_round_up(plan.task_tiles * isa->panel_columns, 2 * (int64_t)STAGGER) + STAGGER;
  plan.scratch_bytes = epilogue->scratch_bytes;
  plan.inputs_at = kiln_cpu_reserve(&plan.scratch_bytes, PRODUCTS * plan.input_step, sizeof(float));
  plan.filters_at = kiln_cpu_reserve(&plan.scratch_bytes, PRODUCTS * plan.filter_step, sizeof(float));
  plan.sums_at = kiln_cpu_reserve(&plan.scratch_bytes, PRODUCTS * plan.sum_step, sizeof(float));
  plan.results_at = kiln_cpu_reserve(&plan.scratch_bytes, plan.task_tiles * TILE * TILE * FLUSH_FILTERS, sizeof(float));
  *out_workspace_bytes = (size_t)threads * plan.scratch_bytes;
  return kiln_duplicate(arena, &plan, sizeof plan);
}
