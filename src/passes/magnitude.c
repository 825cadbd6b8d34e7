#include "passes/magnitude.h"

#include <math.h>

#include "graph/reference.h"

#define FLOAT16_LARGEST 65504.0
#define FLOAT16_LEAST_NORMAL 0x1p-14
/* Activations that count as 1 are taken to reach this. */
#define HEADROOM 16.0
/* What an integer, or an exponential, may reach. */
#define UNBOUNDED 1e9

static double largest_in(const void *data, kiln_dtype dtype, int64_t count) {
  enum { BLOCK = 1024 };
  float block[BLOCK], lanes[8] = {0}, largest = 0;
  for (int64_t start = 0; start < count; start += BLOCK) {
    int length = (int)KILN_MIN(BLOCK, count - start);
    kiln_cast_elements(block, KILN_FLOAT32, 1, (const char *)data + start * (int64_t)kiln_dtype_bytes(dtype), dtype, 1,
                       length);
    for (int i = length; i % 8; i++) block[i] = 0;
    for (int i = 0; i < length; i += 8)
      for (int k = 0; k < 8; k++) lanes[k] = fabsf(block[i + k]) > lanes[k] ? fabsf(block[i + k]) : lanes[k];
  }
  for (int k = 0; k < 8; k++) largest = fmaxf(largest, lanes[k]);
  return largest;
}

/* Exact, so that a tiny weight times a huge scale is judged as their product. */
static double measure(kiln_arena *arena, const kiln_value *constant) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_array array = kiln_constant_evaluate(scratch, constant);
  if (!kiln_array_is_dense(&array)) {
    kiln_array dense =
        kiln_array_dense(KILN_FLOAT32, array.rank, array.dims, KILN_NEW(scratch, float, kiln_array_count(&array)));
    kiln_array_copy(&dense, &array);
    array = dense;
  }
  double largest = largest_in(array.data, array.dtype, kiln_array_count(&array));
  kiln_arena_destroy(scratch);
  kiln_constant_evict(constant);
  return largest;
}

static double estimate_map(const kiln_value *value, const double *x) {
  switch (value->as.op) {
  case KILN_OP_MUL: return x[0] * x[1];
  case KILN_OP_DIV: return x[1] > 0 ? x[0] / x[1] : x[0];
  case KILN_OP_ADD:
  case KILN_OP_SUB: return fmax(x[0], x[1]);
  /* A clamp to huge limits changes nothing, and one to small limits is a bound. */
  case KILN_OP_MIN:
  case KILN_OP_MAX: return fmin(x[0], x[1]) > 0 ? fmin(x[0], x[1]) : fmax(x[0], x[1]);
  case KILN_OP_SELECT: return fmax(x[1], x[2]);
  case KILN_OP_SQRT: return sqrt(x[0]);
  case KILN_OP_EXP:
  case KILN_OP_EXPM1:
  case KILN_OP_SINH:
  case KILN_OP_COSH:
  case KILN_OP_POW: return x[0] > 1 ? UNBOUNDED : 1;
  case KILN_OP_CAST:
    if (kiln_is_float(value->inputs[0]->dtype)) return x[0];
    return kiln_dtype_bits(value->inputs[0]->dtype) <= 16
               ? kiln_scalar_cast(kiln_dtype_highest(value->inputs[0]->dtype), value->inputs[0]->dtype, KILN_FLOAT64).f
               : 1;
  case KILN_OP_NEG:
  case KILN_OP_ABS:
  case KILN_OP_FLOOR:
  case KILN_OP_CEIL:
  case KILN_OP_ROUND:
  case KILN_OP_SILU:
  case KILN_OP_GELU:
  case KILN_OP_GELU_TANH: return x[0];
  default: return 1;
  }
}

bool kiln_fits_float16(const kiln_value *factor, const double *magnitudes) {
  const kiln_value *root = kiln_view_root(factor);
  double magnitude = magnitudes[root->id], headroom = root->tier == KILN_AT_BUILD ? 1 : HEADROOM;
  return magnitude == 0 || (magnitude * headroom <= FLOAT16_LARGEST && magnitude >= FLOAT16_LEAST_NORMAL);
}

static double estimate(kiln_arena *arena, const kiln_value *value, double *magnitudes) {
  double x[3] = {1, 1, 1}, largest = 0;
  for (int i = 0; i < value->input_count; i++) {
    const kiln_value *root = kiln_view_root(value->inputs[i]);
    /* A table that is only looked up in is not worth reading. */
    if (magnitudes[root->id] < 0)
      magnitudes[root->id] = kiln_is_float(root->dtype) && value->primitive != KILN_TAKE ? measure(arena, root) : 1;
    if (i < 3) x[i] = magnitudes[root->id];
    largest = fmax(largest, magnitudes[root->id]);
  }
  switch (value->primitive) {
  case KILN_MAP: return estimate_map(value, x);
  case KILN_MATMUL:
  case KILN_CONV: {
    bool ordinary = kiln_fits_float16(value->inputs[0], magnitudes) && kiln_fits_float16(value->inputs[1], magnitudes);
    /* Small weights are summed in great numbers; large ones are large in the result too. */
    return !ordinary ? x[0] * x[1] : fmax(x[0], x[1]) > HEADROOM * HEADROOM ? fmax(1, x[0] * x[1]) : 1;
  }
  case KILN_CONCAT: return largest;
  case KILN_REDUCE: {
    double count = 1;
    for (int i = 0; i < kiln_rank(value) && value->as.reduce.how == KILN_SUM; i++)
      if (kiln_axis_in(value->as.reduce.axes, i)) count *= (double)kiln_size_typical(kiln_dim(value->inputs[0], i));
    return x[0] * sqrt(count);
  }
  case KILN_TAKE:
  case KILN_POOL:
  case KILN_SCATTER: return x[0];
  default: return 1;
  }
}

double *kiln_estimate_magnitudes(kiln_arena *arena, const kiln_graph *graph) {
  double *magnitudes = KILN_NEW(arena, double, graph->id_limit);
  for (const kiln_value *value = graph->first; value; value = value->next) {
    if (value->tier == KILN_AT_BUILD) magnitudes[value->id] = -1; /* until something needs it */
    else if (!kiln_is_view(value)) magnitudes[value->id] = estimate(arena, value, magnitudes);
  }
  return magnitudes;
}
