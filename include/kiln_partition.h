/* Splits a graph between TensorKiln and a host that runs the rest, such as another framework. The conventions are those
 * of kiln.h.
 *
 * A region is a set of supported nodes that can run as one step: no path leaves it and comes back. Regions are maximal,
 * in that no two can be joined without such a path, and so one may hold pieces that no edge connects. */
#ifndef KILN_PARTITION_H
#define KILN_PARTITION_H

#include "kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- On a host's own graph */

typedef enum {
  KILN_NODE_UNSUPPORTED = 0,
  KILN_NODE_SUPPORTED = 1,
  KILN_NODE_CONSTANT = 2 /* It reads only constants. It joins no region: copy it to wherever it is read. */
} kiln_node_kind;

/* Node `to` reads a result of node `from`. */
typedef struct {
  int from, to;
} kiln_edge;

/* Gives each node the number of its region, or -1. Regions are numbered in an order in which they can run. Nodes and
 * edges may come in any order, but must form no cycle. A connected piece of fewer than `min_size` nodes is left out.
 * `out_region_count` may be NULL. */
KILN_API kiln_status kiln_find_regions(int node_count, const kiln_node_kind *kinds, int edge_count,
                                       const kiln_edge *edges, int min_size, int *out_regions, int *out_region_count);

/* ---- On an ONNX model. A partition serves one thread at a time. */

typedef struct kiln_partition kiln_partition;

/* Reads a model, as kiln_engine_build and kiln_engine_build_from_memory do, and splits it by what is supported. */
KILN_API kiln_status kiln_partition_create(const char *path, kiln_partition **out_partition);
KILN_API kiln_status kiln_partition_create_from_memory(const void *model, size_t bytes, const char *folder,
                                                       kiln_partition **out_partition);
KILN_API void kiln_partition_destroy(kiln_partition *partition);

/* Splits the model again. `allow` and `deny` end with NULL, or are NULL for no list. Each entry is a node's name or an
 * operator type, and may hold any number of '*'. A node must be allowed and not denied, except that one which computes
 * a constant needs no allowing. */
KILN_API kiln_status kiln_partition_split(kiln_partition *partition, const char *const *allow, const char *const *deny,
                                          int min_size);

/* A region, or nodes that the host runs between two regions. Running the parts in order computes the model. The names
 * are valid until the partition is split again or destroyed. */
typedef struct {
  int is_region;
  int node_count, input_count, output_count;
  const char *const *nodes; /* without the constants that are copied in */
  const char *const *inputs;
  const char *const *outputs;
  const char *const *reasons; /* why each node was left out; NULL in a region */
} kiln_part;

KILN_API int kiln_partition_part_count(const kiln_partition *partition);
KILN_API kiln_status kiln_partition_part(const kiln_partition *partition, int index, kiln_part *out_part);

/* A part as an ONNX model that holds its own weights and constants. Release it with kiln_free. */
KILN_API kiln_status kiln_partition_serialize(const kiln_partition *partition, int index, void **out_model,
                                              size_t *out_bytes);

/* Writes region_K.onnx, host_K.onnx and partition.json, all or none, into a new or empty folder. */
KILN_API kiln_status kiln_partition_write(const kiln_partition *partition, const char *folder);

/* Describes the parts, and why each node was left out. Release the text with kiln_free. */
KILN_API kiln_status kiln_partition_describe(const kiln_partition *partition, kiln_format format, char **out_text);

#ifdef __cplusplus
}
#endif

#endif
