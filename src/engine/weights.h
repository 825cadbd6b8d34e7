/* A model's weights by name, and the memory that they lie in. */
#pragma once

#include "graph/source.h"

/* Memory that an engine shares with those that were refitted from it. It does not change once it is shared. */
typedef struct {
  kiln_arena *arena;
  int holders;
} kiln_store;

/* A store lasts until the last arena that created or holds it ends. Holding NULL does nothing. */
kiln_store *kiln_store_create(kiln_arena *holder);
void kiln_store_hold(kiln_arena *holder, kiln_store *store);

typedef struct {
  const char *name;
  kiln_weight *weight;
  kiln_store *store; /* of its data, if a refit gave that; NULL if it came with the model */
} kiln_named_weight;
typedef KILN_LIST(kiln_named_weight) kiln_named_weights;

/* The initializers and the larger Constant nodes, also of subgraphs. Names are unique. */
kiln_named_weights kiln_model_weights(kiln_arena *arena, const kiln_model *model);
/* A copy whose weights may be changed. It points only to what the model had when it was read, never to another copy. */
kiln_model *kiln_model_clone(kiln_arena *arena, const kiln_model *model);
/* A copy without the data of any weight, except those that may decide shapes. */
const kiln_model *kiln_model_strip(kiln_arena *arena, const kiln_model *model);
/* A copy with zeros for the weights that are missing, which is enough to lower it. */
const kiln_model *kiln_model_fill(kiln_arena *arena, const kiln_model *model);

int kiln_count_missing(const kiln_named_weights *weights);
/* Such as "3 weights ('a', 'b', 'c')". */
const char *kiln_name_missing(kiln_arena *arena, const kiln_named_weights *weights);
