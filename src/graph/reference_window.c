/* The reference kernels that slide a window: CONV and POOL. */
#include <string.h>

#include "graph/reference_private.h"

enum { BATCH, CHANNEL, SPATIAL };

/* Steps `position` through `dims` in row-major order. After the last, it is back at 0 and returns false. */
static bool next_position(int64_t *position, const int64_t *dims, int rank) {
  for (int axis = rank - 1; axis >= 0; axis--) {
    if (++position[axis] < dims[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

static int64_t spatial_offset(const kiln_array *array, const int64_t *position) {
  int64_t offset = 0;
  for (int axis = SPATIAL; axis < array->rank; axis++) offset += position[axis - SPATIAL] * array->strides[axis];
  return offset;
}

/* Adds to `*offset` the place in the input that a tap of an output reads, or returns false if it reads nothing. */
static bool locate_tap(const kiln_job *job, const int64_t *output, const int64_t *tap, int64_t *offset) {
  const kiln_window *window = job->value->as.window;
  const kiln_array *in = &job->inputs[0];
  for (int axis = 0; axis < in->rank - SPATIAL; axis++) {
    int64_t at = output[axis] * window->stride[axis] + tap[axis] * window->dilation[axis] -
                 kiln_size_value(window->pad[axis], job->sizes);
    if (window->spread[axis] > 1) {
      if (at % window->spread[axis]) return false;
      at /= window->spread[axis];
    }
    if (at < 0 || at >= in->dims[SPATIAL + axis]) return false;
    *offset += at * in->strides[SPATIAL + axis];
  }
  return true;
}

/* ---- Convolution. Filters and patches are laid out alike, tap by tap, so that a result is their dot product. */

static int64_t filter_length(const kiln_job *job) {
  return kiln_array_count(&job->inputs[1]) / job->out->dims[CHANNEL];
}

static void load_filter(kiln_scalar *to, const kiln_job *job, int64_t filter) {
  const kiln_array *weights = &job->inputs[1];
  int64_t tap[KILN_MAX_SPATIAL] = {0}, channels = weights->dims[CHANNEL];
  for (const kiln_scalar *end = to + filter_length(job); to < end; to += channels) {
    kiln_factor_load(to, job, 1, filter * weights->strides[0] + spatial_offset(weights, tap), weights->strides[CHANNEL],
                     channels);
    next_position(tap, weights->dims + SPATIAL, weights->rank - SPATIAL);
  }
}

static void load_patch(kiln_scalar *to, const kiln_job *job, int64_t image_offset, const int64_t *output) {
  const kiln_array *weights = &job->inputs[1];
  int64_t tap[KILN_MAX_SPATIAL] = {0}, channels = weights->dims[CHANNEL];
  for (const kiln_scalar *end = to + filter_length(job); to < end; to += channels) {
    int64_t offset = image_offset;
    if (locate_tap(job, output, tap, &offset))
      kiln_factor_load(to, job, 0, offset, job->inputs[0].strides[CHANNEL], channels);
    else memset(to, 0, (size_t)channels * sizeof *to);
    next_position(tap, weights->dims + SPATIAL, weights->rank - SPATIAL);
  }
}

/* Computes `count` output channels, from `first` on, which all belong to `group`. */
static void convolve_panel(const kiln_job *job, int64_t group, int64_t first, int64_t count) {
  const kiln_array *in = &job->inputs[0], *out = job->out;
  int64_t length = filter_length(job), group_offset = group * job->inputs[1].dims[CHANNEL] * in->strides[CHANNEL];
  kiln_scalar *patch = job->workspace, *filters = patch + length;
  for (int64_t i = 0; i < count; i++) load_filter(filters + i * length, job, first + i);
  for (int64_t image = 0; image < out->dims[BATCH]; image++) {
    int64_t output[KILN_MAX_SPATIAL] = {0}, out_offset = image * out->strides[BATCH] + first * out->strides[CHANNEL];
    do {
      load_patch(patch, job, image * in->strides[BATCH] + group_offset, output);
      kiln_store_products(job, out_offset + spatial_offset(out, output), out->strides[CHANNEL], patch, filters, length,
                          count);
    } while (next_position(output, out->dims + SPATIAL, out->rank - SPATIAL));
  }
}

static bool run_conv(const kiln_job *job) {
  int64_t groups = job->value->as.window->groups, filters = job->out->dims[CHANNEL] / groups;
  for (int64_t group = 0; group < groups; group++)
    for (int64_t first = 0; first < filters; first += KILN_PANEL)
      convolve_panel(job, group, group * filters + first, KILN_MIN(filters - first, KILN_PANEL));
  return true;
}

/* Never 0, so that the kernel's pointers are never NULL. */
static int64_t conv_workspace(const kiln_job *job) {
  return 1 + filter_length(job) * (1 + KILN_MIN(job->out->dims[CHANNEL], KILN_PANEL));
}
const kiln_reference_kernel kiln_reference_conv = {run_conv, conv_workspace};

/* ---- Pooling */

/* Computes `count` channels of one output, from `first` on. */
static void pool_block(const kiln_job *job, int64_t image, const int64_t *output, int64_t first, int64_t count) {
  const kiln_window *window = job->value->as.window;
  const kiln_array *in = &job->inputs[0], *out = job->out;
  kiln_kind kind = kiln_dtype_kind(in->dtype);
  kiln_scalar totals[KILN_BLOCK], block[KILN_BLOCK], identity = kiln_reduction_identity(window->how, job->value->dtype);
  for (int64_t i = 0; i < count; i++) totals[i] = identity;
  int64_t tap[KILN_MAX_SPATIAL] = {0};
  do {
    int64_t offset = image * in->strides[BATCH] + first * in->strides[CHANNEL];
    if (!locate_tap(job, output, tap, &offset)) continue;
    kiln_array_load(block, in, offset, in->strides[CHANNEL], count);
    for (int64_t i = 0; i < count; i++) totals[i] = kiln_reduction_combine(window->how, kind, totals[i], block[i]);
  } while (next_position(tap, window->taps, out->rank - SPATIAL));
  kiln_job_store(job, image * out->strides[BATCH] + first * out->strides[CHANNEL] + spatial_offset(out, output),
                 out->strides[CHANNEL], totals, count);
}

static bool run_pool(const kiln_job *job) {
  const kiln_array *out = job->out;
  for (int64_t image = 0; image < out->dims[BATCH]; image++) {
    int64_t output[KILN_MAX_SPATIAL] = {0};
    do {
      for (int64_t first = 0; first < out->dims[CHANNEL]; first += KILN_BLOCK)
        pool_block(job, image, output, first, KILN_MIN(out->dims[CHANNEL] - first, KILN_BLOCK));
    } while (next_position(output, out->dims + SPATIAL, out->rank - SPATIAL));
  }
  return true;
}
const kiln_reference_kernel kiln_reference_pool = {run_pool};
