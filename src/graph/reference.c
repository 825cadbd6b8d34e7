/* Finds the reference kernel of a primitive, and has those that work element by element. */
#include <string.h>

#include "graph/reference_private.h"

static const kiln_reference_kernel *const kernels[KILN_PRIMITIVE_COUNT] = {
    [KILN_RAMP] = &kiln_reference_ramp,         [KILN_CONCAT] = &kiln_reference_concat,
    [KILN_MAP] = &kiln_reference_map,           [KILN_TAKE] = &kiln_reference_take,
    [KILN_MATMUL] = &kiln_reference_matmul,     [KILN_CONV] = &kiln_reference_conv,
    [KILN_POOL] = &kiln_reference_pool,         [KILN_ATTENTION] = &kiln_reference_attention,
    [KILN_REDUCE] = &kiln_reference_reduce,     [KILN_SOFTMAX] = &kiln_reference_softmax,
    [KILN_NORM] = &kiln_reference_norm,         [KILN_SCAN] = &kiln_reference_scan,
    [KILN_SORT] = &kiln_reference_sort,         [KILN_SCATTER] = &kiln_reference_scatter,
    [KILN_SUPPRESS] = &kiln_reference_suppress,
};

double kiln_reference_steps(const kiln_value *value, const kiln_array *inputs, const kiln_array *out) {
  double results = (double)kiln_array_count(out), first = value->input_count ? (double)kiln_array_count(inputs) : 0;
  switch (value->primitive) {
  case KILN_MATMUL: return results * (double)inputs[0].dims[inputs[0].rank - 1];
  case KILN_ATTENTION: return (first + results) * (double)inputs[1].dims[inputs[1].rank - 2];
  case KILN_CONV:
  case KILN_POOL:
    for (int axis = 0; axis < out->rank - 2; axis++) results *= (double)value->as.window->taps[axis];
    return value->primitive == KILN_CONV ? results * (double)inputs[1].dims[1] : results;
  case KILN_SCATTER: return results + (double)kiln_array_count(&inputs[1]);
  case KILN_SUPPRESS: return results * (double)out->dims[1];
  case KILN_TAKE: return results;
  default: return KILN_MAX(first, results);
  }
}

size_t kiln_reference_workspace(const kiln_value *value, const kiln_array *inputs, const kiln_array *out) {
  const kiln_reference_kernel *kernel = kernels[value->primitive];
  KILN_ASSERT(kernel);
  if (!kernel->workspace || !kiln_array_count(out)) return 0;
  return (size_t)kernel->workspace(&(kiln_job){value, inputs, out}) * sizeof(kiln_scalar);
}

bool kiln_reference_run(const kiln_value *value, const kiln_array *inputs, const kiln_array *out, const int64_t *sizes,
                        void *workspace) {
  return !kiln_array_count(out) || kernels[value->primitive]->run(&(kiln_job){value, inputs, out, sizes, workspace});
}

static bool run_ramp(const kiln_job *job) {
  const kiln_layout *ramp = job->value->as.ramp;
  int64_t strides[KILN_MAX_RANK];
  for (int axis = 0; axis < job->out->rank; axis++) strides[axis] = kiln_size_value(ramp->strides[axis], job->sizes);
  uint64_t start = (uint64_t)kiln_size_value(ramp->offset, job->sizes);
  kiln_walk walk;
  kiln_walk_begin(&walk, job->out, KILN_ALL_AXES, KILN_BLOCK);
  kiln_walk_add(&walk, strides);
  while (kiln_walk_next(&walk)) {
    kiln_scalar block[KILN_BLOCK];
    for (int64_t i = 0; i < walk.length; i++)
      block[i].u = start + (uint64_t)walk.offset[1] + (uint64_t)i * (uint64_t)walk.step[1];
    kiln_job_store(job, walk.offset[0], walk.step[0], block, walk.length);
  }
  return true;
}
const kiln_reference_kernel kiln_reference_ramp = {run_ramp};

static bool run_concat(const kiln_job *job) {
  int axis = job->value->as.axis;
  int64_t start = 0;
  for (int i = 0; i < job->value->input_count; i++) {
    kiln_array part = *job->out;
    part.dims[axis] = job->inputs[i].dims[axis];
    if (!part.dims[axis]) continue;
    part.data = kiln_array_at(job->out, start * part.strides[axis]);
    kiln_array_copy(&part, &job->inputs[i]);
    start += part.dims[axis];
  }
  return true;
}
const kiln_reference_kernel kiln_reference_concat = {run_concat};

/* ---- Maps */

static bool is_stored_as_typed(const kiln_job *job) {
  for (int i = 0; i < job->value->input_count; i++)
    if (job->inputs[i].dtype != job->value->inputs[i]->dtype) return false;
  return job->out->dtype == job->value->dtype;
}

/* Scaling is nearly all the arithmetic that large weights meet. The product of two floats is exact in double precision,
 * so this gives the same bits as the general path. */
static void multiply_floats(const kiln_job *job, const kiln_walk *walk) {
  const int64_t bytes = sizeof(float), length = walk->length;
  const int64_t out_step = walk->step[0] * bytes, a_step = walk->step[1] * bytes, b_step = walk->step[2] * bytes;
  char *out = kiln_array_at(job->out, walk->offset[0]);
  const char *a = kiln_array_at(&job->inputs[0], walk->offset[1]), *b = kiln_array_at(&job->inputs[1], walk->offset[2]);
  for (int64_t i = 0; i < length; i++) {
    float x, y;
    memcpy(&x, a + i * a_step, sizeof x);
    memcpy(&y, b + i * b_step, sizeof y);
    x *= y;
    memcpy(out + i * out_step, &x, sizeof x);
  }
}

static void map_block(const kiln_job *job, const kiln_walk *walk) {
  const kiln_value *value = job->value;
  kiln_scalar blocks[3][KILN_BLOCK];
  for (int i = 0; i < value->input_count; i++)
    kiln_array_load(blocks[i], &job->inputs[i], walk->offset[1 + i], walk->step[1 + i], walk->length);
  kiln_op_apply(value->as.op, value->dtype, value->inputs[value->input_count - 1]->dtype,
                (const kiln_scalar *[]){blocks[0], blocks[1], blocks[2]}, blocks[0], walk->length);
  kiln_job_store(job, walk->offset[0], walk->step[0], blocks[0], walk->length);
}

static bool run_map(const kiln_job *job) {
  const kiln_value *value = job->value;
  bool direct = is_stored_as_typed(job);
  if (direct && (value->as.op == KILN_OP_CAST || value->as.op == KILN_OP_BITCAST)) {
    kiln_array from = job->inputs[0];
    if (value->as.op == KILN_OP_BITCAST) from.dtype = value->dtype;
    kiln_array_copy(job->out, &from);
    return true;
  }
  bool scales = direct && value->as.op == KILN_OP_MUL && value->dtype == KILN_FLOAT32 &&
                job->inputs[0].dtype == KILN_FLOAT32 && job->inputs[1].dtype == KILN_FLOAT32;
  kiln_walk walk;
  kiln_walk_begin(&walk, job->out, KILN_ALL_AXES, KILN_BLOCK);
  for (int i = 0; i < value->input_count; i++) kiln_walk_add(&walk, job->inputs[i].strides);
  while (kiln_walk_next(&walk)) (scales ? multiply_floats : map_block)(job, &walk);
  return true;
}
const kiln_reference_kernel kiln_reference_map = {run_map};
