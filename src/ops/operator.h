/* An operator is a function that checks one node and lowers it to primitives; the builder infers the shapes. */
#pragma once

#include "graph/build.h"

/* The newest version of ai.onnx that this release knows. */
enum { KILN_NEWEST_OPSET = 27, KILN_OLDEST_OPSET = 7 };

/* One node, while it is lowered. */
typedef struct {
  kiln_graph *graph;
  const kiln_node *node; /* with references to a calling function's attributes resolved */
  int opset;             /* of the node's domain */
  int variant;           /* from the operator's entry */
  int input_count, output_count;
  kiln_value **inputs;  /* NULL where left out; at least max_inputs long, so optional ones can be read directly */
  kiln_value **outputs; /* to fill; at least 8 long. Unused ones cost nothing. */
  struct kiln_scope *scope;
} kiln_site;

enum { KILN_VARIADIC = -1 };

typedef struct {
  const char *name;
  /* The first `min_inputs` are there. Beyond them a variadic operator has no gaps either. */
  int min_inputs, max_inputs;
  void (*lower)(kiln_site *site);
  int variant;          /* tells apart operators that share a function */
  const char *domain;   /* NULL for ai.onnx; "*" for a plugin node that exporters put in any domain */
  bool takes_sequences; /* otherwise every input is checked to be a tensor */
  bool waits;           /* for the manual: it has a data-dependent size or control flow, so the host takes part */
  const char *limits;   /* for the manual: what is not supported, if anything */
} kiln_operator;

/* Each family is an array that ends with a zeroed entry. registry.c lists the families. */
const kiln_operator *kiln_operator_find(const char *domain, const char *name);
/* Every operator in turn; NULL past the last. */
const kiln_operator *kiln_operator_at(int index);

/* Refuses the node. The driver puts its name and operator in front. */
#define KILN_REJECT(...) kiln_raise(KILN_INVALID_MODEL, __VA_ARGS__)
#define KILN_DECLINE(...) kiln_raise(KILN_UNSUPPORTED, __VA_ARGS__)

/* Whether the node names output `index`. */
bool kiln_wants_output(const kiln_site *site, int index);

/* ---- Attributes. One of the wrong kind is refused. */

/* NULL if absent. */
const kiln_attribute *kiln_attribute_find(const kiln_site *site, const char *name, kiln_attribute_kind kind);
/* Refuses the node if absent. */
const kiln_attribute *kiln_attribute_get(const kiln_site *site, const char *name, kiln_attribute_kind kind);
int64_t kiln_attribute_int(const kiln_site *site, const char *name, int64_t fallback);
/* Refuses anything but 0 and 1: runtimes disagree on what other numbers mean. */
bool kiln_attribute_flag(const kiln_site *site, const char *name, bool fallback);
float kiln_attribute_float(const kiln_site *site, const char *name, float fallback);
const char *kiln_attribute_string(const kiln_site *site, const char *name, const char *fallback);
/* The position of a string attribute in `choices`, which ends with NULL; 0 if absent. Refuses any other string. */
int kiln_attribute_choice(const kiln_site *site, const char *name, const char *const *choices);
#define KILN_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
/* An attribute that holds an ONNX element type. With a fallback of 0 it is required. */
kiln_dtype kiln_attribute_dtype(const kiln_site *site, const char *name, kiln_dtype fallback);

/* Checks an axis from -rank to rank - 1, and makes it non-negative. */
int kiln_axis(int64_t axis, int rank);

/* ---- Operands that decide shapes. Use the first of these that will do: each further one costs more at run time. */

typedef KILN_LIST(kiln_size) kiln_size_list;
typedef KILN_LIST(int64_t) kiln_int_list;
typedef KILN_LIST(double) kiln_float_list;

/* The elements of an integer or bool tensor, as sizes. If they come from a model input, that becomes a shape input; if
 * they depend on data, they are read back during the run. Such sizes may have any sign. */
kiln_size_list kiln_need_sizes(kiln_site *site, kiln_value *value);

/* The elements as constants, for what decides an axis or a rank. If they are not constant, the engine is specialised
 * for each value that it meets. These may abandon the lowering and start it again. */
kiln_int_list kiln_need_ints(kiln_site *site, kiln_value *value);
kiln_float_list kiln_need_floats(kiln_site *site, kiln_value *value);
int64_t kiln_need_constant(kiln_site *site, kiln_size size);

/* Integers that older opsets give as an attribute and newer ones as input number `input`. Returns false if neither is
 * there. */
bool kiln_operand_sizes(kiln_site *site, const char *attribute, int input, kiln_size_list *out_sizes);
bool kiln_operand_ints(kiln_site *site, const char *attribute, int input, kiln_int_list *out_ints);

/* ---- Subgraphs */

/* Lowers a graph attribute into `graph`, which is site->graph to inline it or else a body within it. `inputs` has one
 * value of `graph` for each declared input. Returns one value for each output. */
kiln_value **kiln_lower_subgraph(kiln_site *site, const kiln_source_graph *source, kiln_graph *graph,
                                 kiln_value *const *inputs);
