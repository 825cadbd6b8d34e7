#include "engine/weights.h"

#include <string.h>

#include "engine/engine.h"

/* Floats and 32-bit integers that decide shapes, such as the scales of a Resize, come one or two to an axis. */
enum { MOST_SHAPE_ELEMENTS = 16 };

/* ---- Stores */

static void let_go(void *resource) {
  kiln_store *store = resource;
  if (!__atomic_sub_fetch(&store->holders, 1, __ATOMIC_ACQ_REL)) kiln_arena_destroy(store->arena);
}

void kiln_store_hold(kiln_arena *holder, kiln_store *store) {
  if (!store) return;
  __atomic_add_fetch(&store->holders, 1, __ATOMIC_RELAXED);
  kiln_arena_defer(holder, let_go, store);
}

kiln_store *kiln_store_create(kiln_arena *holder) {
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) kiln_raise_status(kiln_out_of_memory());
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(arena);
    kiln_raise_status(kiln_caught());
  }
  kiln_store *store = kiln_duplicate(arena, &(kiln_store){arena}, sizeof *store);
  kiln_trap_end(&trap);
  kiln_store_hold(holder, store);
  return store;
}

/* ---- Listing */

static bool may_decide_shapes(const kiln_weight *weight) {
  return weight->dtype == KILN_INT64 || weight->dtype == KILN_BOOL || kiln_weight_count(weight) <= MOST_SHAPE_ELEMENTS;
}

typedef struct {
  kiln_arena *arena;
  kiln_table taken;
  kiln_named_weights weights;
} listing;

/* Two branches may each have a weight of the same name. */
static void list_weight(listing *l, const char *name, const kiln_weight *weight) {
  const char *unique = name;
  for (int n = 2; kiln_table_find(&l->taken, unique, strlen(unique)); n++)
    unique = kiln_sprintf(l->arena, "%s#%d", name, n);
  *kiln_table_slot(&l->taken, unique, strlen(unique)) = l;
  KILN_PUSH(l->arena, l->weights, (kiln_named_weight){unique, (kiln_weight *)weight});
}

static void list_graph(listing *l, const kiln_source_graph *graph) {
  KILN_EACH(weight, graph->weights) list_weight(l, weight->name, weight);
  KILN_EACH(node, graph->nodes) {
    bool constant = !*node->domain && !strcmp(node->op_type, "Constant") && node->outputs.count == 1;
    KILN_EACH(attribute, node->attributes) {
      if (constant && attribute->tensor && !may_decide_shapes(attribute->tensor))
        list_weight(l, node->outputs.at[0], attribute->tensor);
      if (attribute->graph) list_graph(l, attribute->graph);
    }
  }
}

kiln_named_weights kiln_model_weights(kiln_arena *arena, const kiln_model *model) {
  listing l = {arena, .taken.arena = kiln_arena_create(arena)};
  list_graph(&l, &model->graph);
  kiln_arena_destroy(l.taken.arena);
  return l.weights;
}

int kiln_count_missing(const kiln_named_weights *weights) {
  int count = 0;
  KILN_EACH(item, *weights) count += kiln_weight_is_missing(item->weight);
  return count;
}

const char *kiln_name_missing(kiln_arena *arena, const kiln_named_weights *weights) {
  enum { MOST_NAMED = 5 };
  int count = kiln_count_missing(weights), named = 0;
  kiln_text text = {.arena = arena};
  kiln_print(&text, "%d weight%s (", count, count == 1 ? "" : "s");
  KILN_EACH(item, *weights)
    if (kiln_weight_is_missing(item->weight) && named < MOST_NAMED)
      kiln_print(&text, "%s'%s'", named++ ? ", " : "", item->name);
  if (count > named) kiln_print(&text, " and %d more", count - named);
  kiln_print(&text, ")");
  return kiln_text_string(&text);
}

/* ---- Copies */

#define OWN_LIST(arena, list)                                                              \
  ((list).at = kiln_duplicate(arena, (list).at, (size_t)(list).count * sizeof *(list).at), \
   (list).capacity = (list).count)

static void own_graph(kiln_arena *arena, kiln_source_graph *graph) {
  OWN_LIST(arena, graph->weights);
  OWN_LIST(arena, graph->nodes);
  KILN_EACH(node, graph->nodes) {
    OWN_LIST(arena, node->attributes);
    KILN_EACH(attribute, node->attributes) {
      if (attribute->tensor) attribute->tensor = kiln_duplicate(arena, attribute->tensor, sizeof(kiln_weight));
      if (!attribute->graph) continue;
      kiln_source_graph *inner = kiln_duplicate(arena, attribute->graph, sizeof *inner);
      own_graph(arena, inner);
      attribute->graph = inner;
    }
  }
}

kiln_model *kiln_model_clone(kiln_arena *arena, const kiln_model *model) {
  kiln_model *copy = kiln_duplicate(arena, model, sizeof *model);
  own_graph(arena, &copy->graph);
  return copy;
}

const kiln_model *kiln_model_strip(kiln_arena *arena, const kiln_model *model) {
  kiln_model *copy = kiln_model_clone(arena, model);
  kiln_named_weights weights = kiln_model_weights(arena, copy);
  KILN_EACH(item, weights) {
    if (may_decide_shapes(item->weight)) continue;
    item->weight->data = NULL;
    item->weight->data_dtype = item->weight->dtype;
    item->weight->packed = false;
  }
  return copy;
}

const kiln_model *kiln_model_fill(kiln_arena *arena, const kiln_model *model) {
  kiln_model *copy = kiln_model_clone(arena, model);
  kiln_named_weights weights = kiln_model_weights(arena, copy);
  size_t most = 0;
  KILN_EACH(item, weights)
    if (kiln_weight_is_missing(item->weight)) most = KILN_MAX(most, kiln_weight_bytes(item->weight));
  const void *zeros = kiln_allocate(arena, most, 1); /* Pages that are never written take no memory. */
  KILN_EACH(item, weights)
    if (kiln_weight_is_missing(item->weight)) item->weight->data = zeros;
  return copy;
}

/* ---- What an engine tells about its weights */

int kiln_engine_weight_count(const kiln_engine *engine) { return engine ? engine->weights.count : 0; }

const char *kiln_engine_weight_name(const kiln_engine *engine, int index) {
  return index >= 0 && index < kiln_engine_weight_count(engine) ? engine->weights.at[index].name : NULL;
}

kiln_status kiln_engine_weight(const kiln_engine *engine, int index, kiln_tensor *out_type, int *out_missing) {
  if (!engine || !out_type) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("weight", index, engine->weights.count);
  if (status) return status;
  const kiln_weight *weight = engine->weights.at[index].weight;
  *out_type = (kiln_tensor){weight->dtype, KILN_MEMORY_HOST, weight->rank, weight->dims};
  if (out_missing) *out_missing = kiln_weight_is_missing(weight);
  return KILN_OK;
}

void kiln_engine_check_runnable(kiln_arena *scratch, const kiln_engine *engine) {
  kiln_engine_check_online(engine);
  if (engine->stripped)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "the engine was saved without %s, and cannot run; refit it first, as with --refitFromOnnx=MODEL.onnx",
               kiln_name_missing(scratch, &engine->weights));
}
