/* A node that a plugin computes. Passes know nothing of it but the types of its inputs and results. */
#pragma once

#include "graph/graph.h"
#include "kiln_plugin.h"

struct kiln_custom {
  const kiln_plugin_operator *plugin;
  const char *label; /* such as "node 'n' (Frames)" */
  const void *state;
  kiln_size workspace_bytes;
  const char *cuda_source, *cuda_kernel; /* or NULL */
  int input_count;
  kiln_dtype *input_dtypes; /* as the plugin was told; 0 for one that is left out, and so is no input of the value */
  kiln_values results;      /* also those that nothing reads */
};

static inline bool kiln_is_custom(const kiln_value *value) { return value && value->primitive == KILN_CUSTOM; }
