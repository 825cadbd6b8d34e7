/* The reference kernels that run along axes: REDUCE, SCAN, SOFTMAX and NORM. */
#include "graph/reference_private.h"

kiln_scalar kiln_reduction_identity(kiln_reduction how, kiln_dtype dtype) {
  bool is_float = kiln_is_float(dtype);
  switch (how) {
  case KILN_PRODUCT: return is_float ? (kiln_scalar){.f = 1} : (kiln_scalar){.u = 1};
  case KILN_MAXIMUM: return is_float ? (kiln_scalar){.f = -INFINITY} : kiln_dtype_lowest(dtype);
  case KILN_MINIMUM: return is_float ? (kiln_scalar){.f = INFINITY} : kiln_dtype_highest(dtype);
  default: return (kiln_scalar){0};
  }
}

/* Whether `next` takes the place of the greatest, or the least, value so far. */
static bool beats(kiln_scalar next, kiln_scalar best, kiln_kind kind, bool greatest) {
  if (kind == KILN_KIND_FLOAT && (isnan(next.f) || isnan(best.f))) return !isnan(best.f);
  uint64_t next_key = kiln_order_key(next, kind), best_key = kiln_order_key(best, kind);
  return greatest ? next_key > best_key : next_key < best_key;
}

kiln_scalar kiln_reduction_combine(kiln_reduction how, kiln_kind kind, kiln_scalar total, kiln_scalar next) {
  bool is_float = kind == KILN_KIND_FLOAT;
  switch (how) {
  case KILN_SUM: return is_float ? (kiln_scalar){.f = total.f + next.f} : (kiln_scalar){.u = total.u + next.u};
  case KILN_PRODUCT: return is_float ? (kiln_scalar){.f = total.f * next.f} : (kiln_scalar){.u = total.u * next.u};
  case KILN_MAXIMUM:
  case KILN_MINIMUM: return beats(next, total, kind, how == KILN_MAXIMUM) ? next : total;
  default: return next;
  }
}

/* A row is the elements that share their coordinates outside the axes. It is read in blocks, as often as needed. */
typedef struct {
  const kiln_job *job;
  kiln_walk rows, within; /* array 0 is the input, and array 1 the result */
  int64_t length;         /* of `block` */
  kiln_scalar block[KILN_BLOCK];
} row_reader;

static bool next_block(row_reader *row) {
  if (!kiln_walk_next(&row->within)) return false;
  row->length = row->within.length;
  kiln_array_load(row->block, &row->job->inputs[0], row->rows.offset[0] + row->within.offset[0], row->within.step[0],
                  row->length);
  return true;
}

/* Writes the block to the result, where it came from in the input. */
static void store_block(row_reader *row) {
  kiln_job_store(row->job, row->rows.offset[1] + row->within.offset[1], row->within.step[1], row->block, row->length);
}

static bool for_each_row(const kiln_job *job, kiln_axis_set axes, void (*compute)(row_reader *)) {
  row_reader row = {.job = job};
  kiln_walk_begin(&row.rows, &job->inputs[0], ~axes, 1);
  kiln_walk_add(&row.rows, job->out->strides);
  kiln_walk_begin(&row.within, &job->inputs[0], axes, KILN_BLOCK);
  kiln_walk_add(&row.within, job->out->strides);
  while (kiln_walk_next(&row.rows)) compute(&row);
  return true;
}

static kiln_scalar total_of(row_reader *row, kiln_reduction how) {
  kiln_dtype dtype = row->job->value->dtype;
  kiln_kind kind = kiln_dtype_kind(dtype);
  kiln_scalar total = kiln_reduction_identity(how, dtype);
  while (next_block(row))
    for (int64_t i = 0; i < row->length; i++) total = kiln_reduction_combine(how, kind, total, row->block[i]);
  return total;
}

static kiln_scalar position_of_best(row_reader *row, bool greatest) {
  kiln_kind kind = kiln_dtype_kind(row->job->inputs[0].dtype);
  kiln_scalar best = {0}, best_position = {0};
  for (int64_t position = 0; next_block(row);) {
    for (int64_t i = 0; i < row->length; i++, position++) {
      if (position && !beats(row->block[i], best, kind, greatest)) continue;
      best = row->block[i];
      best_position.i = position;
    }
  }
  return best_position;
}

static void reduce_row(row_reader *row) {
  kiln_reduction how = row->job->value->as.reduce.how;
  bool wants_position = how == KILN_ARGMAX || how == KILN_ARGMIN;
  kiln_scalar result = wants_position ? position_of_best(row, how == KILN_ARGMAX) : total_of(row, how);
  kiln_job_store(row->job, row->rows.offset[1], 1, &result, 1);
}

static void scan_row(row_reader *row) {
  const kiln_value *value = row->job->value;
  kiln_kind kind = kiln_dtype_kind(value->dtype);
  kiln_scalar total = kiln_reduction_identity(value->as.reduce.how, value->dtype);
  while (next_block(row)) {
    for (int64_t i = 0; i < row->length; i++)
      row->block[i] = total = kiln_reduction_combine(value->as.reduce.how, kind, total, row->block[i]);
    store_block(row);
  }
}

static void softmax_row(row_reader *row) {
  double greatest = total_of(row, KILN_MAXIMUM).f, sum = 0;
  while (next_block(row))
    for (int64_t i = 0; i < row->length; i++) sum += exp(row->block[i].f - greatest);
  while (next_block(row)) {
    for (int64_t i = 0; i < row->length; i++) row->block[i].f = exp(row->block[i].f - greatest) / sum;
    store_block(row);
  }
}

static void norm_row(row_reader *row) {
  const kiln_value *value = row->job->value;
  double count = 0, sum = 0, squares = 0;
  for (; next_block(row); count += (double)row->length)
    for (int64_t i = 0; i < row->length; i++) sum += row->block[i].f;
  double mean = value->as.norm.centered ? sum / count : 0;
  while (next_block(row))
    for (int64_t i = 0; i < row->length; i++) squares += (row->block[i].f - mean) * (row->block[i].f - mean);
  double deviation = sqrt(squares / count + value->as.norm.epsilon);
  while (next_block(row)) {
    for (int64_t i = 0; i < row->length; i++)
      row->block[i].f = (value->as.norm.factor_only ? 1 : row->block[i].f - mean) / deviation;
    store_block(row);
  }
}

static bool run_reduce(const kiln_job *job) { return for_each_row(job, job->value->as.reduce.axes, reduce_row); }
static bool run_scan(const kiln_job *job) { return for_each_row(job, kiln_axis_bit(job->out->rank - 1), scan_row); }
static bool run_softmax(const kiln_job *job) { return for_each_row(job, job->value->as.reduce.axes, softmax_row); }
static bool run_norm(const kiln_job *job) { return for_each_row(job, job->value->as.norm.axes, norm_row); }

const kiln_reference_kernel kiln_reference_reduce = {run_reduce};
const kiln_reference_kernel kiln_reference_scan = {run_scan};
const kiln_reference_kernel kiln_reference_softmax = {run_softmax};
const kiln_reference_kernel kiln_reference_norm = {run_norm};
