/* A rough size for the numbers in each float value, from the model's constants alone. An input or the result of
 * ordinary matrix work counts as 1, so a figure far from 1 means that the model's own constants put it there. */
#pragma once

#include "graph/graph.h"

/* By value id. */
double *kiln_estimate_magnitudes(kiln_arena *arena, const kiln_graph *graph);

/* Whether a factor of matrix work can be rounded to float16 without overflow, and without becoming subnormal. */
bool kiln_fits_float16(const kiln_value *factor, const double *magnitudes);
