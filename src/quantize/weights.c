#include <math.h>

#include "quantize/quantize.h"

enum { PIECE = 1024, PARTS = 64 };

double kiln_scale_for(double range, kiln_dtype dtype, kiln_dtype scale_dtype) {
  double exact = range / (dtype == KILN_INT8 ? INT8_MAX : kiln_dtype_highest(dtype).f);
  /* Rounding a 16-bit scale down would clip, and the least ones would vanish. */
  double raised = scale_dtype == KILN_FLOAT16    ? fmax(exact * (1 + 0x1p-11), exact + 0x1p-25)
                  : scale_dtype == KILN_BFLOAT16 ? exact * (1 + 0x1p-8)
                                                 : exact;
  raised = fmin(fmax(raised, scale_dtype == KILN_FLOAT16 ? 0x1p-24 : 0x1p-100), kiln_dtype_highest(scale_dtype).f);
  return kiln_scalar_cast((kiln_scalar){.f = raised}, KILN_FLOAT64, scale_dtype).f;
}

int kiln_output_axis(const kiln_node *node, int input, int rank) {
  if (kiln_is_convolution(node)) return kiln_node_is(node, "ConvTranspose");
  if (kiln_node_is(node, "Gemm") && kiln_node_int(node, input ? "transB" : "transA", 0)) return !input;
  return rank - 2 + input;
}

/* A dense weight, in PARTS runs of elements. Element i belongs to channel i / inner % channels. */
typedef struct {
  kiln_array weight;
  int64_t count, channels, inner;
  float *peaks;         /* for each thread and channel */
  const double *scales; /* NULL while the peaks are being found */
  kiln_dtype dtype;
  char *codes;
} job;

static void do_piece(const job *j, int64_t first, int count, int thread) {
  float values[PIECE], *peaks = j->peaks + thread * j->channels;
  kiln_cast_elements(values, KILN_FLOAT32, 1,
                     (const char *)j->weight.data + (size_t)first * kiln_dtype_bytes(j->weight.dtype), j->weight.dtype,
                     1, count);
  int64_t channel = first / j->inner % j->channels, left = j->inner - first % j->inner;
  for (int i = 0; i < count; i++) {
    if (j->scales) values[i] /= (float)j->scales[channel];
    else if (!(fabsf(values[i]) <= peaks[channel])) peaks[channel] = isnan(values[i]) ? INFINITY : fabsf(values[i]);
    if (!--left) left = j->inner, channel = channel + 1 < j->channels ? channel + 1 : 0;
  }
  if (!j->scales) return;
  /* No value is beyond the type's range by as much as half a step. Adding 1.5 * 2^23 rounds to nearest even. */
  for (int i = 0; j->dtype == KILN_INT8 && i < count; i++)
    ((int8_t *)j->codes)[first + i] = (int8_t)(values[i] + 0x1.8p23F - 0x1.8p23F);
  if (j->dtype != KILN_INT8) kiln_cast_elements(j->codes + first, j->dtype, 1, values, KILN_FLOAT32, 1, count);
}

static void do_part(void *argument, int64_t part, int thread) {
  const job *j = argument;
  int64_t length = kiln_ceil_div(j->count, PARTS), end = KILN_MIN(j->count, (part + 1) * length);
  for (int64_t first = part * length; first < end; first += PIECE)
    do_piece(j, first, (int)KILN_MIN(end - first, PIECE), thread);
}

static kiln_array evaluate_dense(kiln_arena *arena, const kiln_value *value) {
  kiln_array array = kiln_constant_evaluate(arena, value);
  if (kiln_array_is_dense(&array)) return array;
  void *data = kiln_allocate(arena, (size_t)kiln_array_count(&array), kiln_dtype_bytes(array.dtype));
  kiln_array dense = kiln_array_dense(array.dtype, array.rank, array.dims, data);
  kiln_array_copy(&dense, &array);
  return dense;
}

kiln_coded_weight kiln_code_weight(kiln_composer *c, kiln_arena *scratch, kiln_threads *threads, const char *name,
                                   const kiln_array *weight, kiln_dtype real, int axis, kiln_dtype dtype) {
  job j = {*weight, .inner = 1, .dtype = dtype};
  j.count = kiln_array_count(&j.weight);
  j.channels = j.weight.dims[axis];
  for (int i = axis + 1; i < j.weight.rank; i++) j.inner *= j.weight.dims[i];
  j.peaks = KILN_NEW(scratch, float, kiln_threads_count(threads) * j.channels);
  kiln_threads_run(threads, PARTS, do_part, &j);

  double *scales = KILN_NEW(scratch, double, j.channels);
  for (int64_t channel = 0; channel < j.channels; channel++) {
    float peak = 0;
    for (int thread = 0; thread < kiln_threads_count(threads); thread++)
      peak = fmaxf(peak, j.peaks[thread * j.channels + channel]);
    if (isinf(peak))
      kiln_raise(KILN_INVALID_MODEL, "weight '%s' holds infinity or NaN; repair it, or pin its layer to fp32", name);
    scales[channel] = kiln_scale_for(peak > 0 ? peak : 1, dtype, real);
  }
  j.scales = scales;
  j.codes = KILN_NEW(c->arena, char, j.count);
  kiln_threads_run(threads, PARTS, do_part, &j);

  const char *codes =
      kiln_compose_weight(c, kiln_compose_name(c, name, "quantized"), dtype, j.weight.rank, j.weight.dims, j.codes);
  const char *scale = kiln_compose_numbers(c, kiln_compose_name(c, name, "scale"), real, (int)j.channels, scales);
  const char *zero = kiln_compose_weight(c, kiln_compose_name(c, name, "zero_point"), dtype, 1, &j.channels,
                                         KILN_NEW(c->arena, char, j.channels));
  const char *result = kiln_compose_name(c, name, "dequantized");
  kiln_compose_int(c, KILN_COMPOSE(c, "DequantizeLinear", result, codes, scale, zero), "axis", axis);
  return (kiln_coded_weight){result, real, j.codes, scales};
}

const char *kiln_quantize_weight(kiln_composer *c, kiln_threads *threads, const char *name, const kiln_value *value,
                                 int axis, kiln_dtype dtype) {
  kiln_arena *scratch = kiln_arena_create(c->arena);
  kiln_array weight = evaluate_dense(scratch, value);
  const char *result = kiln_code_weight(c, scratch, threads, name, &weight, value->dtype, axis, dtype).name;
  kiln_constant_evict(value);
  kiln_arena_destroy(scratch);
  return result;
}
