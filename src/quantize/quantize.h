/* Implicit quantization: from a float model and a calibration to a model with QuantizeLinear and DequantizeLinear. */
#pragma once

#include "base/threads.h"
#include "graph/reference.h"
#include "model/survey.h"
#include "onnx/compose.h"
#include "recipe/recipe.h"

/* For a new build: decides whether the recipe `quantizes`, and reports scales that are missing or match nothing. */
void kiln_quantization_check(kiln_arena *arena, const kiln_model *model, kiln_options *options);

/* The model itself unless the recipe `quantizes`. Its nodes keep their names. */
const kiln_model *kiln_quantize_model(kiln_arena *arena, const kiln_model *model, const kiln_options *options);

/* The calibration's scale, or a made-up one if the recipe allows that, or 0. */
float kiln_recipe_scale(const kiln_recipe *recipe, const char *tensor);

/* Adds a quantizer and its dequantizer for a tensor of type `real`, and returns the name of their result. */
const char *kiln_quantize_activation(kiln_composer *c, const char *name, double step, kiln_dtype real,
                                     kiln_dtype dtype);

/* ---- placement.c */

/* For each node of the main graph and each of its inputs, the 8-bit type that it is read through, or 0. */
kiln_dtype **kiln_place_quantizers(kiln_arena *arena, const kiln_model *model, const kiln_survey *survey,
                                   const kiln_options *options);

/* ---- weights.c */

/* The scale at which `range` becomes the largest value of `dtype`, rounded up to a number of `scale_dtype`. */
double kiln_scale_for(double range, kiln_dtype dtype, kiln_dtype scale_dtype);

/* The axis of a product's factor that is not summed over. */
int kiln_output_axis(const kiln_node *node, int input, int rank);

/* Adds a constant in 8 bits, with a scale for each index of `axis`, and returns the name of its dequantized value. */
const char *kiln_quantize_weight(kiln_composer *c, kiln_threads *threads, const char *name, const kiln_value *value,
                                 int axis, kiln_dtype dtype);

typedef struct {
  const char *name;
  kiln_dtype real;
  const void *codes;
  const double *scales; /* in the scratch arena */
} kiln_coded_weight;

/* The same for a dense array that stands for a constant of type `real`. */
kiln_coded_weight kiln_code_weight(kiln_composer *c, kiln_arena *scratch, kiln_threads *threads, const char *name,
                                   const kiln_array *weight, kiln_dtype real, int axis, kiln_dtype dtype);
