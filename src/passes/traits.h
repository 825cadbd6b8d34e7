/* Where each value comes from and what it is used for, as far as that bears on rounding it. */
#pragma once

#include "graph/graph.h"

typedef struct {
  bool learned;   /* It comes from a layer, so it is only as exact as that. */
  bool integral;  /* It is computed from shapes, or from integers that 16 bits may not hold. */
  bool delicate;  /* It decides an integer, an order or an angle. */
  bool delivered; /* It is read as exactly its type: by the caller, by control flow, or as bits. */
} kiln_traits;

/* By value id. */
kiln_traits *kiln_find_traits(kiln_arena *arena, const kiln_graph *graph);

static inline int kiln_factor_count(const kiln_value *work) { return work->primitive == KILN_ATTENTION ? 3 : 2; }

/* Whether matrix work mixes features as a network's layers do. A sum, an outer product of positions and frequencies,
 * and a transform of coordinates do not. */
bool kiln_is_layer(const kiln_value *value);
bool kiln_has_learned_input(const kiln_value *value, const kiln_traits *traits);
