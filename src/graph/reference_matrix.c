/* The reference kernels of MATMUL and ATTENTION. Factors are laid out in the workspace so that every result is the dot
 * product of two adjacent runs. */
#include "graph/reference_private.h"

void kiln_factor_load(kiln_scalar *to, const kiln_job *job, int input, int64_t offset, int64_t step, int64_t count) {
  const kiln_array *factor = &job->inputs[input];
  kiln_dtype rounded = job->value->operand_dtype;
  kiln_array_load(to, factor, offset, step, count);
  if (kiln_is_half(rounded) && rounded != factor->dtype) kiln_scalars_cast(to, factor->dtype, rounded, count);
}

static double dot_floats(const kiln_scalar *a, const kiln_scalar *b, int64_t length) {
  double sums[4] = {0}; /* several, so that additions need not wait for each other */
  int64_t i = 0;
  for (; i + 4 <= length; i += 4) {
    sums[0] += a[i].f * b[i].f;
    sums[1] += a[i + 1].f * b[i + 1].f;
    sums[2] += a[i + 2].f * b[i + 2].f;
    sums[3] += a[i + 3].f * b[i + 3].f;
  }
  for (; i < length; i++) sums[0] += a[i].f * b[i].f;
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static uint64_t dot_integers(const kiln_scalar *a, const kiln_scalar *b, int64_t length) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < length; i++) sum += a[i].u * b[i].u;
  return sum;
}

void kiln_store_products(const kiln_job *job, int64_t offset, int64_t step, const kiln_scalar *vector,
                         const kiln_scalar *rows, int64_t length, int64_t count) {
  kiln_scalar products[KILN_PANEL];
  bool is_float = kiln_is_float(job->value->dtype);
  for (int64_t i = 0; i < count; i++) {
    if (is_float) products[i].f = dot_floats(vector, rows + i * length, length);
    else products[i].u = dot_integers(vector, rows + i * length, length);
  }
  kiln_job_store(job, offset, step, products, count);
}

/* Loads `count` lines, from line `first` on, of the matrix at `offset`. They run along axis -1 or -2. */
static void load_lines(kiln_scalar *to, const kiln_job *job, int input, int64_t offset, int along, int64_t first,
                       int64_t count) {
  const kiln_array *matrix = &job->inputs[input];
  int64_t length = kiln_last_dim(matrix, along), pitch = kiln_last_stride(matrix, -3 - along);
  for (int64_t i = 0; i < count; i++)
    kiln_factor_load(to + i * length, job, input, offset + (first + i) * pitch, kiln_last_stride(matrix, along),
                     length);
}

/* Visits the leading axes: array 0 is the result, and the inputs follow. */
static void begin_batches(kiln_walk *batches, const kiln_job *job) {
  static const int64_t shared[KILN_MAX_RANK];
  kiln_walk_begin(batches, job->out, kiln_axis_range(0, job->out->rank - 2), 1);
  for (int i = 0; i < job->value->input_count; i++)
    kiln_walk_add(batches, job->inputs[i].rank == job->out->rank ? job->inputs[i].strides : shared);
}

static bool run_matmul(const kiln_job *job) {
  const kiln_array *out = job->out;
  int64_t depth = kiln_last_dim(&job->inputs[0], -1), columns = kiln_last_dim(out, -1);
  int64_t pitch = kiln_last_stride(out, -2), step = kiln_last_stride(out, -1);
  kiln_scalar *row = job->workspace, *panel = row + depth;
  kiln_walk batches;
  begin_batches(&batches, job);
  while (kiln_walk_next(&batches)) {
    for (int64_t first = 0; first < columns; first += KILN_PANEL) {
      int64_t count = KILN_MIN(columns - first, KILN_PANEL);
      load_lines(panel, job, 1, batches.offset[2], -2, first, count);
      for (int64_t m = 0; m < kiln_last_dim(out, -2); m++) {
        load_lines(row, job, 0, batches.offset[1], -1, m, 1);
        kiln_store_products(job, batches.offset[0] + m * pitch + first * step, step, row, panel, depth, count);
      }
    }
  }
  return true;
}

/* Never 0, so that the kernel's pointers are never NULL. */
static int64_t matmul_workspace(const kiln_job *job) {
  return 1 + kiln_last_dim(&job->inputs[0], -1) * (1 + KILN_MIN(kiln_last_dim(job->out, -1), KILN_PANEL));
}
const kiln_reference_kernel kiln_reference_matmul = {run_matmul, matmul_workspace};

/* ---- Attention */

enum { QUERY, KEY, VALUE, BIAS };

static void softmax_in_place(kiln_scalar *scores, int64_t count, bool zero_if_masked) {
  kiln_scalar greatest = {.f = -INFINITY};
  for (int64_t i = 0; i < count; i++)
    greatest = kiln_reduction_combine(KILN_MAXIMUM, KILN_KIND_FLOAT, greatest, scores[i]);
  bool zero = zero_if_masked && greatest.f == -INFINITY;
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += scores[i].f = exp(scores[i].f - greatest.f);
  for (int64_t i = 0; i < count; i++) scores[i].f = zero ? 0 : scores[i].f / sum;
}

static void attend(const kiln_job *job, const int64_t *offsets) {
  const kiln_array *out = job->out, *bias = job->value->input_count > BIAS ? &job->inputs[BIAS] : NULL;
  int64_t length = kiln_last_dim(&job->inputs[KEY], -2), depth = kiln_last_dim(&job->inputs[KEY], -1);
  int64_t width = kiln_last_dim(out, -1), step = kiln_last_stride(out, -1);
  kiln_scalar *query = job->workspace, *scores = query + depth, *keys = scores + length,
              *values = keys + length * depth;
  load_lines(keys, job, KEY, offsets[1 + KEY], -1, 0, length);
  load_lines(values, job, VALUE, offsets[1 + VALUE], -2, 0, width);
  for (int64_t q = 0; q < kiln_last_dim(out, -2); q++) {
    load_lines(query, job, QUERY, offsets[1 + QUERY], -1, q, 1);
    if (bias)
      kiln_array_load(scores, bias, offsets[1 + BIAS] + q * kiln_last_stride(bias, -2), kiln_last_stride(bias, -1),
                      length);
    for (int64_t s = 0; s < length; s++)
      scores[s].f =
          job->value->as.attention.scale * dot_floats(query, keys + s * depth, depth) + (bias ? scores[s].f : 0);
    softmax_in_place(scores, length, job->value->as.attention.zero_masked_rows);
    for (int64_t first = 0; first < width; first += KILN_PANEL)
      kiln_store_products(job, offsets[0] + q * kiln_last_stride(out, -2) + first * step, step, scores,
                          values + first * length, length, KILN_MIN(width - first, KILN_PANEL));
  }
}

static bool run_attention(const kiln_job *job) {
  kiln_walk batches;
  begin_batches(&batches, job);
  while (kiln_walk_next(&batches)) attend(job, batches.offset);
  return true;
}

static int64_t attention_workspace(const kiln_job *job) {
  int64_t length = kiln_last_dim(&job->inputs[KEY], -2), depth = kiln_last_dim(&job->inputs[KEY], -1);
  return 1 + depth + length * (1 + depth + kiln_last_dim(job->out, -1));
}
const kiln_reference_kernel kiln_reference_attention = {run_attention, attention_workspace};
