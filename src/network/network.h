/* A network: a source graph that may change.
 *
 * Its lists are its own, down through the subgraphs, and are changed in place. Strings, attribute values and the data
 * of weights never change, so copies and engines share them and keep their owner alive. */
#pragma once

#include <stdatomic.h>

#include "kiln_network.h"
#include "model/edit.h"
#include "ops/lower.h"

/* The last lowering of the whole, which can go on while nodes and constants are only added. */
typedef struct {
  kiln_arena *arena; /* NULL if there is none */
  kiln_open_model *open;
  const kiln_input_role *roles;
  int node_count, weight_count, opset_count;
  bool is_sound; /* False if adding to it has begun, and not succeeded. */
} kiln_network_lowering;

struct kiln_network {
  kiln_arena *arena;
  atomic_int owners;
  kiln_model model;

  kiln_arena *answers; /* what has been found out since the last change, or NULL */
  kiln_tensors types;
  bool surveyed; /* The whole has been tried, whether or not that gave every type. */
  kiln_network_lowering lowered;
};

/* Runs `work` under a trap. A change also ends the answers, once it has succeeded. */
typedef void (*kiln_network_work)(kiln_network *network, void *user);
kiln_status kiln_network_ask(kiln_network *network, kiln_network_work work, void *user);
kiln_status kiln_network_change(kiln_network *network, kiln_network_work work, void *user);
/* Work calls it if it does more than add a node, a constant or an output. */
void kiln_network_forget_lowering(kiln_network *network);

/* The model with lists of its own, valid for as long as `arena` lives. */
kiln_model *kiln_network_snapshot(kiln_arena *arena, const kiln_network *network);

/* Raises unless 0 <= index < limit. `what` is such as "node". */
void kiln_network_check_index(const char *what, int index, int limit);
/* A copy in the network's arena; NULL stands for "". */
const char *kiln_network_string(kiln_network *network, const char *string);
/* Checks and copies a tensor in host memory. `label` is for messages. */
kiln_weight kiln_network_weight(kiln_network *network, const char *label, const kiln_tensor *tensor);

static inline kiln_tensor kiln_weight_tensor(const kiln_weight *weight) {
  return (kiln_tensor){weight->dtype, KILN_MEMORY_DEVICE, weight->rank, weight->dims, (void *)weight->data};
}

static inline const char *kiln_node_label(const kiln_node *node) {
  const char *label = node->name;
  for (int i = 0; i < node->outputs.count && !*label; i++) label = node->outputs.at[i];
  return label;
}
