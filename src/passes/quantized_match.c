#include <math.h>

#include "passes/quantized.h"

enum { LONGEST_RUN = 5 };

bool kiln_is_quantized(const kiln_graph *graph) {
  for (const kiln_value *value = graph->first; value; value = value->next)
    if (kiln_is_8_bit_factor(value->dtype)) return true;
  return false;
}

bool kiln_is_integer_sum(const kiln_value *x) {
  for (int i = 0; i < LONGEST_RUN && (kiln_is_map(x, KILN_OP_ADD) || kiln_is_map(x, KILN_OP_SUB)); i++)
    x = x->inputs[0];
  return x->dtype == KILN_INT32 && kiln_is_quantized_product(x);
}

/* Strips casts among floats, and positive factors, whose product it gives. */
static kiln_value *peel_factors(kiln_value *x, double *out_factor) {
  *out_factor = 1;
  for (int i = 0; i < LONGEST_RUN; i++) {
    double number;
    x = kiln_peel_all_casts(x);
    bool divides = kiln_is_map(x, KILN_OP_DIV);
    if (!divides && !kiln_is_map(x, KILN_OP_MUL)) break;
    if (!kiln_is_float(x->dtype) || !kiln_match_number(x->inputs[1], &number) || !(number > 0) || isinf(number)) break;
    *out_factor = divides ? *out_factor / number : *out_factor * number;
    x = x->inputs[0];
  }
  return x;
}

bool kiln_match_quantization(const kiln_value *steps, kiln_quantization *out) {
  double factor, zero_point;
  if (!kiln_is_map(steps, KILN_OP_QUANTIZE) || !kiln_match_number(steps->inputs[1], &zero_point)) return false;
  kiln_value *source = peel_factors(steps->inputs[0], &factor);
  *out = (kiln_quantization){(kiln_value *)steps, source, source, 1 / factor, zero_point};
  return true;
}

bool kiln_match_dequantization(kiln_value *real, kiln_quantization *out) {
  if (kiln_is_view(real)) {
    if (!kiln_match_dequantization(real->inputs[0], out)) return false;
    out->source = kiln_review(real, out->source);
    return true;
  }
  *out = (kiln_quantization){real};
  kiln_value *x = peel_factors(real, &out->scale);
  if (kiln_is_map(x, KILN_OP_SUB) && kiln_match_number(x->inputs[1], &out->zero_point)) x = x->inputs[0];
  if (!kiln_widens_steps(x)) return false;
  out->bottom = out->source = x->inputs[0];
  return true;
}

static kiln_value *redo(const kiln_value *map, const kiln_value *bottom, kiln_value *source) {
  if (map == bottom) return source;
  kiln_value *operands[2] = {redo(map->inputs[0], bottom, source)};
  kiln_scalar number;
  if (map->input_count > 1 && kiln_is_uniform(map->inputs[1], &number))
    operands[1] = kiln_scalar_value(map->graph, map->inputs[1]->dtype, number);
  return kiln_map_like(map, operands);
}

kiln_value *kiln_convert_alike(const kiln_quantization *q, kiln_value *source) {
  return redo(q->top, q->bottom, source);
}
