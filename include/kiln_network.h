/* Networks: make a model without an ONNX file, or look into one and change it, and build an engine from it.
 *
 * A network is an ONNX graph: nodes are operators by name, and refer to tensors by name. Nodes may come in any order,
 * and a name need not be defined until the network is checked or built. Everything that is given is copied. What a
 * network hands out is valid until it is next changed. It serves one thread at a time; kiln.h has the other rules. */
#ifndef KILN_NETWORK_H
#define KILN_NETWORK_H

#include "kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_network kiln_network;

/* An empty network, whose operators mean what they do in that version of ai.onnx. */
KILN_API kiln_status kiln_network_create(int opset, kiln_network **out_network);

/* As kiln_engine_build and kiln_engine_build_from_memory read a model, but unsupported operators are not refused yet.
 */
KILN_API kiln_status kiln_network_read(const char *path, kiln_network **out_network);
KILN_API kiln_status kiln_network_read_from_memory(const void *model, size_t bytes, const char *folder,
                                                   kiln_network **out_network);

/* The two share the data of their constants, and change independently. */
KILN_API kiln_status kiln_network_copy(const kiln_network *network, kiln_network **out_network);

/* Copies and engines that were made from it stay valid. */
KILN_API void kiln_network_destroy(kiln_network *network);

KILN_API int kiln_network_opset(const kiln_network *network);

/* Finds what a build would refuse whatever its options: names, operators, attributes, types and fixed sizes. */
KILN_API kiln_status kiln_network_check(kiln_network *network);

/* Later changes to the network do not reach the engine. Constants that nothing reads are left out. */
KILN_API kiln_status kiln_engine_build_from_network(const kiln_network *network, const kiln_options *options,
                                                    kiln_engine **out_engine);

/* ---- Tensors */

typedef enum {
  KILN_NETWORK_INPUTS = 0,
  KILN_NETWORK_OUTPUTS = 1,
  KILN_NETWORK_CONSTANTS = 2,
  KILN_NETWORK_NODES = 3
} kiln_network_list;

KILN_API int kiln_network_count(const kiln_network *network, kiln_network_list list);
/* NULL past the last index. A node without a name goes by that of its first output, here and in layer rules. */
KILN_API const char *kiln_network_name(const kiln_network *network, kiln_network_list list, int index);

/* Declares input number `index` anew, or a further one if `index` is their count. A dynamic axis is -1, as is an open
 * rank. `axis_names` is NULL, or has a name or NULL for each axis. Nodes that read the input's earlier name are not
 * changed. */
KILN_API kiln_status kiln_network_set_input(kiln_network *network, int index, const char *name, kiln_dtype dtype,
                                            int rank, const int64_t *shape, const char *const *axis_names);
/* The input as it is declared. `out_axis_names` may be NULL; an axis without a name has "". */
KILN_API kiln_status kiln_network_input(const kiln_network *network, int index, kiln_tensor *out_type,
                                        const char *const **out_axis_names);

/* Adds a constant, or replaces the one of that name. `tensor` is in host memory. */
KILN_API kiln_status kiln_network_set_constant(kiln_network *network, const char *name, const kiln_tensor *tensor);

/* A new output comes last. Marking an output again, or unmarking what is none, does nothing. */
KILN_API kiln_status kiln_network_mark_output(kiln_network *network, const char *name);
KILN_API kiln_status kiln_network_unmark_output(kiln_network *network, const char *name);

/* Renames a tensor wherever it is defined or read. The new name must not be in use. */
KILN_API kiln_status kiln_network_rename(kiln_network *network, const char *name, const char *new_name);

/* Any tensor's type and shape, as kiln_engine_input and kiln_engine_output give them. `data` is NULL, except that a
 * constant has its own there, which is read-only and may be unaligned. Only the nodes that lead to the tensor have to
 * be valid. The first call after a change works through the whole network. */
KILN_API kiln_status kiln_network_tensor(kiln_network *network, const char *name, kiln_tensor *out_tensor);

/* ---- Nodes */

/* The numbers are ONNX's, but for OPAQUE. */
typedef enum {
  KILN_HOLDS_OPAQUE = 0, /* a subgraph or a type that was read. To kiln_network_set_node: keep what the node has */
  KILN_HOLDS_FLOAT = 1,
  KILN_HOLDS_INT = 2,
  KILN_HOLDS_STRING = 3,
  KILN_HOLDS_TENSOR = 4,
  KILN_HOLDS_GRAPH = 5,
  KILN_HOLDS_FLOATS = 6,
  KILN_HOLDS_INTS = 7,
  KILN_HOLDS_STRINGS = 8
} kiln_holds;

/* `values` points to floats, int64_ts or `const char *`s, to a kiln_tensor in host memory, or is a kiln_network, which
 * may read the tensors of the one that it is put in. `count` matters only for the last three kinds. */
typedef struct {
  const char *name;
  kiln_holds holds;
  const void *values;
  int count;
} kiln_network_attribute;

/* `name` and `domain` may be NULL. An input or output that is left out is "". */
typedef struct {
  const char *op_type;
  int input_count;
  const char *const *inputs;
  int output_count;
  const char *const *outputs;
  int attribute_count;
  const kiln_network_attribute *attributes;
  const char *name, *domain;
} kiln_network_node;

/* Replaces node number `index`, or adds one if `index` is their count. */
KILN_API kiln_status kiln_network_set_node(kiln_network *network, int index, const kiln_network_node *node);
KILN_API kiln_status kiln_network_add_node(kiln_network *network, const kiln_network_node *node);
KILN_API kiln_status kiln_network_get_node(kiln_network *network, int index, kiln_network_node *out_node);
/* Later nodes move up by one. */
KILN_API kiln_status kiln_network_remove_node(kiln_network *network, int index);

#ifdef __cplusplus
}
#endif

#endif
