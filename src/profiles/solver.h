/* Searches for sizes that meet a graph's requirements. It only evaluates, so it never changes the graph's pool. */
#pragma once

#include "graph/graph.h"

typedef struct {
  kiln_arena *arena;
  const kiln_graph *graph;
  int symbol_count;
  int64_t *sizes; /* the table of the last evaluation */
} kiln_solver;

kiln_solver kiln_solver_create(kiln_arena *arena, const kiln_graph *graph);

/* The first requirement that is broken, or NULL. It skips those with a LATE symbol numbered `late_limit` or higher. */
const kiln_requirement *kiln_broken_requirement(const kiln_graph *graph, const int64_t *sizes, int late_limit);

/* For each symbol, whether the requirement depends on it. */
bool *kiln_requirement_symbols(const kiln_solver *solver, const kiln_requirement *requirement);

/* Whether the requirement comes down to two symbols being equal, and which, the lower first. */
bool kiln_solver_find_pair(kiln_solver *solver, const kiln_requirement *requirement, int out_pair[2]);

/* If just one symbol of an equality is not `known`, and just one value of it fits, gives both. */
bool kiln_solver_derive(kiln_solver *solver, const kiln_requirement *equality, const int64_t *symbols,
                        const bool *known, int *out_symbol, int64_t *out_value);

/* Moves the symbols to nearby values that meet every requirement and assumption. It is a search, and may fail. Of two
 * values that are as good, it takes the nearer for OPT, the lower for MIN and the higher for MAX. */
bool kiln_solver_repair(kiln_solver *solver, int64_t *symbols, kiln_bound bound);
