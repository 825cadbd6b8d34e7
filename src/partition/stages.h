/* The partitioner's core, on a graph that is only numbers. */
#pragma once

#include "base/arena.h"
#include "kiln_partition.h"

typedef KILN_LIST(kiln_edge) kiln_edges;
typedef KILN_LIST(int) kiln_node_numbers;

/* Gives each node a stage, and a constant -1. No edge leads to an earlier stage. The odd stages are the regions, with
 * none empty below the last; the even ones are the host's. A node adds its weight to the size of its piece, or 1 if
 * `weights` is NULL. */
int *kiln_find_stages(kiln_arena *arena, int node_count, const kiln_node_kind *kinds, kiln_edges edges,
                      const int *weights, int min_size);

static inline bool kiln_is_region_stage(int stage) { return stage > 0 && stage % 2; }
