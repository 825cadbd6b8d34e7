/* From a lowered graph to one that is ready to be fused. Bodies of control flow are included. */
#pragma once

#include "passes/group.h"

typedef struct {
  kiln_precision precision;
  /* A launch costs more than some repeated arithmetic, 16-bit floats are stored as such, and attention is fused only
   * where tensor cores can take it. */
  bool gpu;
  bool reference;               /* nothing is rewritten or fused */
  bool float8;                  /* The device multiplies float8_e4m3fn. */
  const int64_t *usual_symbols; /* of the shape to be fastest at, or NULL */
} kiln_pass_options;

/* The 16-bit type that a precision asks for, or 0. */
static inline kiln_dtype kiln_half_of(kiln_precision precision) {
  return precision == KILN_PRECISION_FP16 ? KILN_FLOAT16 : precision == KILN_PRECISION_BF16 ? KILN_BFLOAT16 : 0;
}

void kiln_optimize(kiln_graph *graph, const kiln_pass_options *options);

/* Whether an anchor takes an epilogue; see kiln_group. */
bool kiln_is_fusable_anchor(const kiln_value *value);

/* Sets each value's `storage` and `operand_dtype`. It comes last, since rewriting does not keep them. */
void kiln_assign_precision(kiln_graph *graph, const kiln_pass_options *options);

/* Why a group of the graph works in the type that it does. */
const char *kiln_explain_precision(const kiln_graph *graph, const kiln_pass_options *options, const kiln_group *group);

/* The same for a reference engine, which only ever widens. */
void kiln_widen_reference(kiln_graph *graph);

/* Calls `visit` for each large weight that the graph uses only after rounding it to a 16-bit type. */
void kiln_find_narrowed_weights(kiln_arena *scratch, const kiln_graph *graph,
                                void (*visit)(void *user, const kiln_weight *weight, kiln_dtype dtype), void *user);
