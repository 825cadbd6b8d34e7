/* What the rules for quantized models share. QuantizeLinear and DequantizeLinear arrive as ordinary maps. */
#pragma once

#include "passes/rewrite.h"

/* Each list expects the ones before it to have run. */
extern const kiln_rule kiln_centring_rules[], kiln_step_moving_rules[], kiln_quantized_product_rules[],
    kiln_scale_folding_rules[];

/* Whether the graph makes or reads a tensor of 8-bit factors. */
bool kiln_is_quantized(const kiln_graph *graph);

/* A run of maps that converts a whole tensor between real numbers and steps of one size. */
typedef struct {
  kiln_value *top, *bottom; /* the last of the maps, and what the first one reads */
  kiln_value *source;       /* `bottom`, under the views that were found above `top` */
  double scale, zero_point;
} kiln_quantization;

bool kiln_match_quantization(const kiln_value *steps, kiln_quantization *out);
/* From 8 bits. It looks through views. */
bool kiln_match_dequantization(kiln_value *real, kiln_quantization *out);
/* The same maps on another tensor of the source's type. */
kiln_value *kiln_convert_alike(const kiln_quantization *q, kiln_value *source);

/* A quantized product, with or without the terms for its zero points. */
bool kiln_is_integer_sum(const kiln_value *x);

static inline bool kiln_widens_steps(const kiln_value *x) {
  return kiln_is_map(x, KILN_OP_CAST) && kiln_is_8_bit_factor(x->inputs[0]->dtype) && kiln_is_float(x->dtype) &&
         kiln_dtype_bits(x->dtype) >= 16;
}
