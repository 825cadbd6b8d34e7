/* The source graph: a model as its author wrote it, in ONNX's operators, with its names and weights. Compiling never
 * changes it. Strings are never NULL, and an arena owns everything. */
#pragma once

#include "base/arena.h"

/* Of any tensor, in the source graph or after it. */
enum { KILN_MAX_RANK = KILN_MOST_AXES };

typedef KILN_LIST(const char *) kiln_names;

typedef struct {
  const char *name;
  kiln_dtype dtype;
  int rank;
  int64_t dims[KILN_MAX_RANK];
  const void *data;      /* Dense, row-major, and perhaps unaligned: it usually points into a mapped file. */
  kiln_dtype data_dtype; /* `dtype`, unless an engine file stored the weight narrowed. */
  bool packed;           /* Elements share bytes, low bits first, as in a file. Only large initializers stay so. */
} kiln_weight;

typedef enum { KILN_PORT_TENSOR, KILN_PORT_SEQUENCE, KILN_PORT_OPTIONAL, KILN_PORT_OPTIONAL_SEQUENCE } kiln_port_kind;

/* An input or output of a graph, as declared. Only the declarations of a model's inputs are binding. */
typedef struct {
  const char *name;
  kiln_port_kind kind;
  kiln_dtype dtype;            /* 0 if not declared */
  int rank;                    /* -1 if not declared */
  int64_t dims[KILN_MAX_RANK]; /* -1 for a dynamic axis */
  const char *dim_names[KILN_MAX_RANK];
} kiln_port;

typedef enum {
  KILN_ATTRIBUTE_FLOAT = 1,
  KILN_ATTRIBUTE_INT = 2,
  KILN_ATTRIBUTE_STRING = 3,
  KILN_ATTRIBUTE_TENSOR = 4,
  KILN_ATTRIBUTE_GRAPH = 5,
  KILN_ATTRIBUTE_FLOATS = 6,
  KILN_ATTRIBUTE_INTS = 7,
  KILN_ATTRIBUTE_STRINGS = 8,
  KILN_ATTRIBUTE_TYPE = 13
} kiln_attribute_kind;

typedef struct kiln_source_graph kiln_source_graph;

/* A single float, int or string is a list of one. */
typedef struct {
  const char *name;
  kiln_attribute_kind kind;
  const char *reference; /* In a function's body: the name of the caller's attribute that gives the value, or "". */
  KILN_LIST(float) floats;
  KILN_LIST(int64_t) ints;
  kiln_names strings;
  const kiln_weight *tensor;
  const kiln_source_graph *graph;
  const kiln_port *type;
} kiln_attribute;

typedef struct {
  const char *name;  /* as in the file; may be "" */
  const char *label; /* for messages: the name, or else that of the first output */
  const char *op_type;
  const char *domain; /* "" for ai.onnx */
  const char *overload;
  kiln_names inputs, outputs; /* "" for one that is left out */
  KILN_LIST(kiln_attribute) attributes;
} kiln_node;

/* Listing no outputs is the same as omitting the first, and a build counts on one being listed. */
static inline void kiln_list_first_output(kiln_arena *arena, kiln_node *node) {
  if (!node->outputs.count) KILN_PUSH(arena, node->outputs, "");
}

/* Every name that is read is defined exactly once, here or in an enclosing graph. */
struct kiln_source_graph {
  const char *name;
  KILN_LIST(kiln_port) inputs; /* without those that have an initializer */
  KILN_LIST(kiln_port) outputs;
  KILN_LIST(kiln_weight) weights;
  KILN_LIST(kiln_node) nodes; /* in an order where each follows all that it, or a subgraph of it, reads */
  int observed;               /* The last so many outputs are there only to be watched. No file has any. */
};

typedef struct {
  const char *domain;
  int version;
} kiln_opset;
typedef KILN_LIST(kiln_opset) kiln_opsets;

/* An operator that the model defines itself. The ports of its body have names only. */
typedef struct {
  const char *name, *domain, *overload;
  kiln_opsets opsets;
  KILN_LIST(kiln_attribute) defaults;
  kiln_source_graph body;
} kiln_function;

typedef struct {
  const char *producer;
  int ir_version;
  kiln_opsets opsets;
  KILN_LIST(kiln_function) functions;
  kiln_source_graph graph;
  const int *function_order; /* their numbers, sorted by name */
} kiln_model;

/* Sets `function_order`, once the model has all its functions. Raises if one is defined twice. */
void kiln_model_index_functions(kiln_arena *arena, kiln_model *model);
/* The function that the node calls, or NULL. */
const kiln_function *kiln_function_find(const kiln_model *model, const kiln_node *node);

static inline int64_t kiln_weight_count(const kiln_weight *weight) {
  int64_t count = 1;
  for (int i = 0; i < weight->rank; i++) count *= weight->dims[i];
  return count;
}

size_t kiln_weight_bytes(const kiln_weight *weight);
/* The weight with a byte or more for each element. */
kiln_weight kiln_weight_unpacked(kiln_arena *arena, kiln_weight weight);

/* Only an engine file that was saved without its weights has such a weight. */
static inline bool kiln_weight_is_missing(const kiln_weight *weight) {
  return !weight->data && kiln_weight_count(weight);
}
