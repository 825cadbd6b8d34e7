/* The reference kernels that follow or produce indices: TAKE, SCATTER, SORT and SUPPRESS. */
#include "graph/reference_private.h"

/* Moves `offsets` along one indexed axis of the data. Returns whether every index was in range. */
static bool follow_indices(const kiln_job *job, const kiln_walk *walk, int axis, int64_t *offsets) {
  int64_t last = job->inputs[0].dims[axis] - 1, stride = job->inputs[0].strides[axis];
  kiln_scalar indices[KILN_BLOCK];
  kiln_array_load(indices, &job->inputs[1 + axis], walk->offset[2 + axis], walk->step[2 + axis], walk->length);
  bool in_range = true;
  for (int64_t i = 0; i < walk->length; i++) {
    in_range &= indices[i].i >= 0 && indices[i].i <= last;
    offsets[i] += KILN_MAX(KILN_MIN(indices[i].i, last), 0) * stride;
  }
  return in_range;
}

static bool run_take(const kiln_job *job) {
  const kiln_array *data = &job->inputs[0];
  int indexed = job->value->input_count - 1;
  bool in_range = true, empty = !kiln_array_count(data);
  kiln_walk walk;
  kiln_walk_begin(&walk, job->out, KILN_ALL_AXES, KILN_BLOCK);
  kiln_walk_add(&walk, data->strides + indexed);
  for (int axis = 0; axis < indexed; axis++) kiln_walk_add(&walk, job->inputs[1 + axis].strides);
  while (kiln_walk_next(&walk)) {
    int64_t offsets[KILN_BLOCK];
    kiln_scalar block[KILN_BLOCK];
    for (int64_t i = 0; i < walk.length; i++) offsets[i] = walk.offset[1] + i * walk.step[1];
    for (int axis = 0; axis < indexed; axis++) in_range &= follow_indices(job, &walk, axis, offsets);
    for (int64_t i = 0; i < walk.length; i++) block[i] = empty ? (kiln_scalar){0} : kiln_array_get(data, offsets[i]);
    kiln_job_store(job, walk.offset[0], walk.step[0], block, walk.length);
  }
  return in_range || !job->value->as.checked;
}
const kiln_reference_kernel kiln_reference_take = {run_take};

static bool run_scatter(const kiln_job *job) {
  const kiln_array *positions = &job->inputs[1], *updates = &job->inputs[2], *out = job->out;
  kiln_reduction how = job->value->as.reduce.how;
  kiln_kind kind = kiln_dtype_kind(out->dtype);
  if (out->data != job->inputs[0].data) kiln_array_copy(out, &job->inputs[0]);
  bool in_range = true;
  for (int64_t i = 0; i < positions->dims[0]; i++) {
    int64_t position = kiln_array_get(positions, i * positions->strides[0]).i;
    in_range &= position < out->dims[0];
    if (position < 0 || position >= out->dims[0]) continue;
    kiln_scalar update = kiln_array_get(updates, i * updates->strides[0]);
    int64_t offset = position * out->strides[0];
    if (how != KILN_REPLACE) update = kiln_reduction_combine(how, kind, kiln_array_get(out, offset), update);
    kiln_job_store(job, offset, 1, &update, 1);
  }
  return in_range;
}
const kiln_reference_kernel kiln_reference_scatter = {run_scatter};

/* ---- Sorting. A heap holds the first elements so far, with the last of them on top. */

typedef struct {
  uint64_t key;
  int64_t position;
} entry;

static bool precedes(entry a, entry b) { return a.key < b.key || (a.key == b.key && a.position < b.position); }

/* Puts `item` in the place of heap[hole] or below it. */
static void sift_down(entry *heap, int64_t count, int64_t hole, entry item) {
  for (int64_t child; (child = 2 * hole + 1) < count; hole = child) {
    child += child + 1 < count && precedes(heap[child], heap[child + 1]);
    if (!precedes(item, heap[child])) break;
    heap[hole] = heap[child];
  }
  heap[hole] = item;
}

static void sort_row(const kiln_job *job, int64_t out_offset, int64_t in_offset) {
  const kiln_array *in = &job->inputs[0];
  int64_t length = kiln_last_dim(in, -1), step = kiln_last_stride(in, -1), count = kiln_last_dim(job->out, -1);
  kiln_kind kind = kiln_dtype_kind(in->dtype);
  uint64_t flip = job->value->as.descending ? UINT64_MAX : 0;
  entry *heap = job->workspace;
  kiln_scalar block[KILN_BLOCK];
  for (int64_t i = 0; i < length; i++) {
    if (i % KILN_BLOCK == 0) kiln_array_load(block, in, in_offset + i * step, step, KILN_MIN(length - i, KILN_BLOCK));
    entry item = {kiln_order_key(block[i % KILN_BLOCK], kind) ^ flip, i};
    if (i < count) sift_down(heap, count, count - 1 - i, item); /* builds the heap from its leaves up */
    else if (precedes(item, heap[0])) sift_down(heap, count, 0, item);
  }
  for (int64_t last = count - 1; last >= 0; last--) {
    kiln_job_store(job, out_offset + last * kiln_last_stride(job->out, -1), 1, &(kiln_scalar){.i = heap[0].position},
                   1);
    sift_down(heap, last, 0, heap[last]);
  }
}

static bool run_sort(const kiln_job *job) {
  kiln_walk rows;
  kiln_walk_begin(&rows, job->out, kiln_axis_range(0, job->out->rank - 1), 1);
  kiln_walk_add(&rows, job->inputs[0].strides);
  while (kiln_walk_next(&rows)) sort_row(job, rows.offset[0], rows.offset[1]);
  return true;
}

static int64_t sort_workspace(const kiln_job *job) { return 2 * kiln_last_dim(job->out, -1); }
const kiln_reference_kernel kiln_reference_sort = {run_sort, sort_workspace};

/* ---- Non-maximum suppression */

enum { BOX = 4 };

static double area(const kiln_scalar *box) { return (box[2].f - box[0].f) * (box[3].f - box[1].f); }

/* Rounded to the threshold's type, so that an overlap of 1/7 does not exceed a threshold of 1/7. */
static float intersection_over_union(const kiln_scalar *a, const kiln_scalar *b) {
  double intersection = 1;
  for (int axis = 0; axis < 2; axis++) {
    double shared = KILN_MIN(a[2 + axis].f, b[2 + axis].f) - KILN_MAX(a[axis].f, b[axis].f);
    if (shared <= 0) return 0;
    intersection *= shared;
  }
  return (float)(intersection / (area(a) + area(b) - intersection));
}

static void suppress_group(const kiln_job *job, int64_t group) {
  const kiln_array *boxes = &job->inputs[0], *candidates = &job->inputs[1], *out = job->out;
  double threshold = kiln_array_get(&job->inputs[2], group * job->inputs[2].strides[0]).f;
  kiln_scalar *kept = job->workspace, *box = kept;
  for (int64_t i = 0; i < out->dims[1]; i++) {
    kiln_scalar keep = kiln_array_get(candidates, group * candidates->strides[0] + i * candidates->strides[1]);
    if (keep.u) kiln_array_load(box, boxes, group * boxes->strides[0] + i * boxes->strides[1], boxes->strides[2], BOX);
    for (const kiln_scalar *other = kept; keep.u && other < box; other += BOX)
      if (intersection_over_union(box, other) > threshold) keep.u = 0;
    if (keep.u) box += BOX;
    kiln_job_store(job, group * out->strides[0] + i * out->strides[1], 1, &keep, 1);
  }
}

static bool run_suppress(const kiln_job *job) {
  for (int64_t group = 0; group < job->out->dims[0]; group++) suppress_group(job, group);
  return true;
}

static int64_t suppress_workspace(const kiln_job *job) { return BOX * job->out->dims[1]; }
const kiln_reference_kernel kiln_reference_suppress = {run_suppress, suppress_workspace};
