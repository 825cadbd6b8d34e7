/* Small networks with dynamic shapes, and inputs for them. Whoever includes this defines CALL, which makes a call that
 * returns a status, and deals with a failure. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "kiln_network.h"

enum { CHANNELS = 8, HEIGHT = 3, MOST_ROWS = 12, MOST_WIDTH = 16 };
enum { NUMBER_COUNT = MOST_ROWS * CHANNELS * HEIGHT * MOST_WIDTH };

/* Between -0.5 and 0.5, with some zeros. Call it first on one thread. */
static inline float *numbers(void) {
  static float values[NUMBER_COUNT];
  for (int i = values[NUMBER_COUNT - 1] == 0 ? 0 : NUMBER_COUNT; i < NUMBER_COUNT; i++)
    values[i] = i == NUMBER_COUNT - 1 ? 0.5F : (float)((i * i + i / 7) % 17 - 8) / 16;
  return values;
}

static inline int split_names(char *text, const char **out_names) {
  int count = 0;
  for (char *rest, *name = strtok_r(text, " ", &rest); name; name = strtok_r(NULL, " ", &rest))
    out_names[count++] = name;
  return count;
}

static inline void add_node_with(kiln_network *network, const char *outputs, const char *op_type, const char *inputs,
                                 int attribute_count, const kiln_network_attribute *attributes) {
  char text[2][64];
  const char *names[2][4];
  snprintf(text[0], sizeof text[0], "%s", inputs);
  snprintf(text[1], sizeof text[1], "%s", outputs);
  kiln_network_node node = {
      op_type,   split_names(text[0], names[0]), names[0], split_names(text[1], names[1]), names[1], attribute_count,
      attributes};
  CALL(kiln_network_add_node(network, &node));
}

static inline void add_node(kiln_network *network, const char *outputs, const char *op_type, const char *inputs) {
  add_node_with(network, outputs, op_type, inputs, 0, NULL);
}

static inline void add_input(kiln_network *network, const char *name, kiln_dtype dtype, int rank,
                             const int64_t *shape) {
  int index = kiln_network_count(network, KILN_NETWORK_INPUTS);
  CALL(kiln_network_set_input(network, index, name, dtype, rank, shape, NULL));
}

static inline void add_weight(kiln_network *network, const char *name, int rank, const int64_t *shape) {
  CALL(kiln_network_set_constant(network, name, &(kiln_tensor){KILN_FLOAT32, .rank = rank, shape, numbers() + 5}));
}

static inline kiln_network *new_network(void) {
  kiln_network *network;
  CALL(kiln_network_create(18, &network));
  return network;
}

/* From x [rows, 8, 3, width] to y [rows, 8]. */
static inline kiln_network *plain_network(void) {
  kiln_network *network = new_network();
  add_input(network, "x", KILN_FLOAT32, 4, (int64_t[]){-1, CHANNELS, HEIGHT, -1});
  add_weight(network, "filters", 4, (int64_t[]){CHANNELS, CHANNELS, 3, 1});
  add_weight(network, "matrix", 2, (int64_t[]){CHANNELS, CHANNELS});
  add_node(network, "convolved", "Conv", "x filters");
  add_node(network, "activated", "Relu", "convolved");
  add_node(network, "pooled", "GlobalAveragePool", "activated");
  add_node(network, "flat", "Flatten", "pooled");
  add_node(network, "y", "MatMul", "flat matrix");
  CALL(kiln_network_mark_output(network, "y"));
  return network;
}

static inline kiln_network *branch(const char *op_type) {
  kiln_network *network = new_network();
  add_node(network, "taken", op_type, "shifted");
  CALL(kiln_network_mark_output(network, "taken"));
  return network;
}

static inline kiln_network *loop_body(void) {
  kiln_network *body = new_network();
  add_input(body, "trip", KILN_INT64, 0, NULL);
  add_input(body, "go_on", KILN_BOOL, 0, NULL);
  add_input(body, "state", KILN_FLOAT32, 2, (int64_t[]){-1, CHANNELS});
  add_node(body, "still", "Identity", "go_on");
  add_node(body, "product", "MatMul", "state matrix");
  add_node(body, "next", "Tanh", "product");
  CALL(kiln_network_mark_output(body, "still"));
  CALL(kiln_network_mark_output(body, "next"));
  CALL(kiln_network_mark_output(body, "product"));
  return body;
}

/* The same, and then a branch, a loop with a trip for each row, and a size that depends on the data. It takes the exact
 * variant if `shift` has one row and x has more, or if there are no rows. */
static inline kiln_network *control_network(void) {
  kiln_network *network = plain_network(), *bodies[] = {branch("Softmax"), branch("Neg"), loop_body()};
  add_input(network, "shift", KILN_FLOAT32, 2, (int64_t[]){-1, CHANNELS});
  add_input(network, "flag", KILN_BOOL, 0, NULL);
  CALL(kiln_network_set_constant(network, "zero", &(kiln_tensor){KILN_INT64, .data = &(int64_t){0}}));
  CALL(kiln_network_set_constant(network, "true", &(kiln_tensor){KILN_BOOL, .data = &(char){1}}));
  add_node(network, "shifted", "Add", "y shift");
  add_node_with(network, "chosen", "If", "flag", 2,
                (kiln_network_attribute[]){{"then_branch", KILN_HOLDS_GRAPH, bodies[0]},
                                           {"else_branch", KILN_HOLDS_GRAPH, bodies[1]}});
  add_node(network, "shape", "Shape", "x");
  add_node(network, "rows", "Gather", "shape zero");
  add_node_with(network, "last trips", "Loop", "rows true chosen", 1,
                &(kiln_network_attribute){"body", KILN_HOLDS_GRAPH, bodies[2]});
  add_node(network, "places", "NonZero", "shift");
  for (int i = 0; i < 3; i++) {
    CALL(kiln_network_mark_output(network, (const char *[]){"last", "trips", "places"}[i]));
    kiln_network_destroy(bodies[i]);
  }
  return network;
}

/* The values of `axes` decide the output's shape, so each pair of them gets a variant. */
static inline kiln_network *pinned_network(void) {
  kiln_network *network = new_network();
  add_input(network, "x", KILN_FLOAT32, 4, (int64_t[]){-1, CHANNELS, HEIGHT, -1});
  add_input(network, "axes", KILN_INT64, 1, (int64_t[]){2});
  add_node(network, "y", "ReduceSum", "x axes");
  CALL(kiln_network_mark_output(network, "y"));
  return network;
}

/* What any of the networks is given in one run. */
typedef struct {
  int64_t rows, width, shift_rows;
  char flag;
  int64_t axes[2];
} network_inputs;

/* The context reads `given` until its run is complete. */
static inline void set_inputs(const kiln_engine *engine, kiln_context *context, network_inputs *given) {
  for (int i = 0; i < kiln_engine_input_count(engine); i++) {
    const char *name = kiln_engine_input_name(engine, i);
    int64_t image[] = {given->rows, CHANNELS, HEIGHT, given->width}, shift[] = {given->shift_rows, CHANNELS}, pair = 2;
    kiln_tensor tensor = {KILN_FLOAT32, .rank = 4, image, numbers()};
    if (!strcmp(name, "shift")) tensor = (kiln_tensor){KILN_FLOAT32, .rank = 2, shift, numbers() + given->width};
    if (!strcmp(name, "flag")) tensor = (kiln_tensor){KILN_BOOL, .data = &given->flag};
    if (!strcmp(name, "axes")) tensor = (kiln_tensor){KILN_INT64, .rank = 1, &pair, given->axes};
    CALL(kiln_context_set_input(context, i, &tensor));
  }
}

static inline size_t element_count(const kiln_tensor *tensor) {
  size_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= (size_t)tensor->shape[i];
  return count;
}
