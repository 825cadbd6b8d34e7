/* Splits the main graph of a model into parts that run one after the other. */
#pragma once

#include "partition/facts.h"
#include "partition/stages.h"

typedef struct {
  bool is_region;
  int number;              /* among the regions, or among the host's parts */
  kiln_node_numbers nodes; /* without constants */
  kiln_names inputs, outputs;
} kiln_split_part;

typedef struct {
  const kiln_model *model;
  const kiln_facts *facts;
  kiln_table producers; /* from a tensor's name to its `const kiln_node *` */
  kiln_table weights;   /* from a weight's name to its `const kiln_weight *` */
  bool *constant;       /* for each node: it is copied to its readers */
  int *part_of;         /* for each node; -1 for a constant, and for one that no output needs */
  const char **reasons; /* for each node of the host's: why it is in no region */
  KILN_LIST(kiln_split_part) parts;
  int region_count;
} kiln_split;

/* Why a node may not be in a region, or NULL. `is_constant` says that it would be copied rather than placed. */
typedef const char *(*kiln_objection)(void *user, const kiln_node *node, bool is_constant);

/* `weights` and `min_size` are as for kiln_find_stages. */
kiln_split kiln_split_model(kiln_arena *arena, const kiln_model *model, const kiln_facts *facts,
                            kiln_objection objection, void *user, const int *weights, int min_size);

/* Such as "region_0". */
static inline const char *kiln_split_part_name(kiln_arena *arena, const kiln_split_part *part) {
  return kiln_sprintf(arena, "%s_%d", part->is_region ? "region" : "host", part->number);
}

/* A part as a model, with the weights and constant nodes that it needs. It borrows from the whole one. */
kiln_model *kiln_split_extract(kiln_arena *arena, const kiln_split *split, int index);
