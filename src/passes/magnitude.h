/* What the model alone says about the size of the numbers in each float value. */
#pragma once

#include "graph/graph.h"

typedef struct {
  /* An input or the result of ordinary matrix work counts as 1, so a figure far from 1 means that the model's own
   * constants put it there. */
  double size;
  /* The power by which it grows with the activations: 0 if it is bounded, 1 for an activation, 2 for its square. The
   * size of activations is unknown, and outliers of a few hundred are common, so no square is safe in float16. */
  double growth;
} kiln_magnitude;

/* By value id. */
kiln_magnitude *kiln_estimate_magnitudes(kiln_arena *arena, const kiln_graph *graph);

typedef enum { KILN_FITS, KILN_TOO_LARGE, KILN_TOO_SMALL, KILN_TOO_STEEP } kiln_fit;

/* Whether a factor of matrix work can be rounded to float16 without overflow, and without becoming subnormal. */
kiln_fit kiln_float16_fit(const kiln_value *factor, const kiln_magnitude *magnitudes);
