#pragma once

#include "graph/source.h"

/* A tensor's type and rank, or 0 and -1 if they are unknown. */
typedef kiln_tensor (*kiln_type_finder)(void *user, const char *tensor);

/* A model that computes the same in `opset`, which is 13 or 19; the model itself if it is that new already. */
const kiln_model *kiln_model_upgrade(kiln_arena *arena, const kiln_model *model, int opset, kiln_type_finder find,
                                     void *user);
