/* What DLA can run, as NVIDIA documents it for TensorRT 8.6 to 10.x. docs/dla.md has the table. */
#pragma once

#include "dla/draft.h"

enum {
  KILN_DLA_BATCH = 4096,
  KILN_DLA_SIZE = 8192,
  KILN_DLA_KERNEL = 32,
  KILN_DLA_STRIDE = 8,
  KILN_DLA_POOL_WINDOW = 8,
  KILN_DLA_CLIP = 127,
  KILN_DLA_LOADABLES = 16
};

/* Every limit that the node breaks in this precision, each as "what is wrong; what to do". */
kiln_names kiln_dla_violations(const kiln_draft *d, const kiln_node *node, kiln_dla chip, kiln_dtype precision);

static inline bool kiln_dla_needs_fp16(const kiln_node *node) {
  return kiln_node_among(node, "Softmax Slice Split Cast");
}
/* These take and give INT8, but compute in FP16. */
static inline bool kiln_dla_widens(const kiln_node *node) { return kiln_node_among(node, "Sigmoid Tanh LRN"); }
static inline bool kiln_dla_compares(const kiln_node *node) { return kiln_node_among(node, "Equal Greater Less"); }
