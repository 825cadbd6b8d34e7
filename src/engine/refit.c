/* Refitting makes a new engine as loading does: it lowers the model again, with other weights, and takes the old
 * engine's choices and code wherever they still fit. So no rewrite has to be undone, whatever it did to a weight. */
#include <string.h>

#include "engine/engine.h"
#include "formats/format.h"
#include "graph/emit.h"
#include "model/edit.h"

static const char *type_string(kiln_arena *arena, kiln_dtype dtype, int rank, const int64_t *dims) {
  const char *name = kiln_dtype_name(dtype) ? kiln_dtype_name(dtype) : "an unknown type";
  if (rank < 0 || rank > KILN_MAX_RANK || (rank && !dims)) return kiln_sprintf(arena, "%s of no known shape", name);
  return kiln_sprintf(arena, "%s %s", name, kiln_dims_string(arena, rank, dims));
}

static const char *weight_type(kiln_arena *arena, const kiln_weight *weight) {
  return type_string(arena, weight->dtype, weight->rank, weight->dims);
}

static const char *tensor_type(kiln_arena *arena, const kiln_tensor *tensor) {
  return type_string(arena, tensor->dtype, tensor->rank, tensor->shape);
}

/* ---- Weights by name */

typedef struct {
  int count;
  const char *const *names;
  const kiln_tensor *tensors;
} given_weights;

static void replace(kiln_engine *engine, const kiln_engine *old, kiln_arena *scratch, kiln_named_weight *item,
                    const kiln_tensor *tensor) {
  const char *wanted = weight_type(scratch, item->weight), *given = tensor_type(scratch, tensor);
  if (strcmp(wanted, given) != 0)
    kiln_raise(KILN_INVALID_ARGUMENT, "weight '%s' is %s, but was given %s; convert or reshape it", item->name, wanted,
               given);
  if (item->store) kiln_raise(KILN_INVALID_ARGUMENT, "weight '%s' was given twice; give it once", item->name);
  size_t bytes = kiln_tensor_bytes(tensor);
  if ((bytes && !tensor->data) || (unsigned)tensor->memory > KILN_MEMORY_DEVICE)
    kiln_raise(KILN_INVALID_ARGUMENT, "weight '%s' was given no data; give an address in host or device memory",
               item->name);
  item->store = kiln_store_create(engine->arena);
  uint8_t *data = kiln_allocate(item->store->arena, bytes, 1);
  kiln_status status = KILN_OK;
  if (tensor->memory == KILN_MEMORY_DEVICE)
    status = kiln_buffer_copy(old, data, KILN_MEMORY_HOST, tensor->data, KILN_MEMORY_DEVICE, bytes);
  else if (bytes) memcpy(data, tensor->data, bytes);
  if (status) kiln_raise_status(kiln_status_wrap(status, "weight '%s'", item->name));
  for (size_t i = 0; tensor->dtype == KILN_BOOL && i < bytes; i++) data[i] = data[i] != 0;
  item->weight->data = data;
  item->weight->data_dtype = tensor->dtype;
  item->weight->packed = false;
}

static void take_weights(kiln_engine *engine, const kiln_engine *old, const void *user) {
  const given_weights *given = user;
  kiln_store_hold(engine->arena, engine->store = old->store);
  engine->model = kiln_model_clone(engine->arena, old->model);
  engine->weights = kiln_model_weights(engine->arena, engine->model);

  kiln_arena *scratch = kiln_arena_create(engine->arena);
  kiln_table by_name = {.arena = scratch};
  KILN_EACH(item, engine->weights) *kiln_table_slot(&by_name, item->name, strlen(item->name)) = item;
  for (int i = 0; i < given->count; i++) {
    const char *name = given->names[i];
    kiln_named_weight *item = kiln_table_find(&by_name, name, strlen(name));
    if (!item)
      kiln_raise(KILN_INVALID_ARGUMENT, "the engine has no weight '%s'; 'kiln inspect --listWeights' gives their names",
                 name);
    replace(engine, old, scratch, item, &given->tensors[i]);
  }
  /* Each weight has a store of its own, so that a long line of refits keeps only what is still in use. */
  for (int i = 0; i < engine->weights.count; i++)
    if (!engine->weights.at[i].store)
      kiln_store_hold(engine->arena, engine->weights.at[i].store = old->weights.at[i].store);
  if (kiln_count_missing(&engine->weights))
    kiln_raise(KILN_INVALID_ARGUMENT, "the engine was saved without its weights, and still lacks %s; give all of them",
               kiln_name_missing(scratch, &engine->weights));
  kiln_arena_destroy(scratch);
}

/* ---- Weights from another export. The new engine takes that model whole, since the names and the sharing of weights
 * differ between exports, and constants may lie in attributes. It only has to be the same network. */

#define NOT_THE_SAME(format, ...)                                                                                \
  kiln_raise(KILN_INVALID_MODEL,                                                                                 \
             "this is not the engine's network: " format "; export it as before, or build a new engine from it", \
             __VA_ARGS__)

/* Exporters merge equal weights and put an Identity for each copy, so a trained model has fewer of those. */
static bool only_names_a_value(const kiln_node *node) {
  return !*node->domain && (!strcmp(node->op_type, "Identity") || !strcmp(node->op_type, "Constant"));
}

static const kiln_node *next_operator(const kiln_source_graph *graph, int *at) {
  while (*at < graph->nodes.count && only_names_a_value(&graph->nodes.at[*at])) ++*at;
  return *at < graph->nodes.count ? &graph->nodes.at[(*at)++] : NULL;
}

static kiln_table initializers(kiln_arena *scratch, const kiln_source_graph *graph) {
  kiln_table table = {.arena = scratch};
  KILN_EACH(weight, graph->weights) *kiln_table_slot(&table, weight->name, strlen(weight->name)) = weight;
  return table;
}

static const kiln_weight *operand(const kiln_table *weights, const kiln_node *node, int index) {
  const char *name = index < node->inputs.count ? node->inputs.at[index] : "";
  return kiln_table_find(weights, name, strlen(name));
}

static void compare_nodes(kiln_arena *scratch, const kiln_source_graph *old, const kiln_source_graph *new) {
  kiln_table old_weights = initializers(scratch, old), new_weights = initializers(scratch, new);
  for (int old_at = 0, new_at = 0;;) {
    const kiln_node *was = next_operator(old, &old_at), *is = next_operator(new, &new_at);
    if (!was && !is) return;
    if (!is) NOT_THE_SAME("it lacks node '%s' (%s)", was->label, was->op_type);
    if (!was) NOT_THE_SAME("node '%s' (%s) is new", is->label, is->op_type);
    if (strcmp(was->op_type, is->op_type) != 0)
      NOT_THE_SAME("it has node '%s' (%s) where the engine has '%s' (%s)", is->label, is->op_type, was->label,
                   was->op_type);
    for (int i = 0; i < was->inputs.count; i++) {
      const kiln_weight *before = operand(&old_weights, was, i), *now = operand(&new_weights, is, i);
      if (before && now && strcmp(weight_type(scratch, before), weight_type(scratch, now)) != 0)
        NOT_THE_SAME("weight '%s' is %s, where the engine has %s", now->name, weight_type(scratch, now),
                     weight_type(scratch, before));
    }
  }
}

static const char *port_names(kiln_arena *arena, const kiln_source_graph *graph) {
  kiln_text text = {.arena = arena};
  KILN_EACH(port, graph->inputs)
    kiln_print(&text, "%s'%s' (%s)", text.length ? ", " : "", port->name,
               type_string(arena, port->dtype, port->rank, port->dims));
  KILN_EACH(port, graph->outputs) kiln_print(&text, "%s'%s'", port == graph->outputs.at ? " to " : ", ", port->name);
  return kiln_text_string(&text);
}

static bool has_quantizers(const kiln_source_graph *graph) {
  KILN_EACH(node, graph->nodes)
    if (!strcmp(node->op_type, "DequantizeLinear")) return true;
  return false;
}

static void check_network(kiln_engine *engine, const kiln_engine *old, const void *user) {
  (void)user;
  kiln_arena *scratch = kiln_arena_create(engine->arena);
  const kiln_recipe *recipe = &old->options->recipe;
  const kiln_source_graph *before = &kiln_formats_unwrap(scratch, old->model, recipe)->graph;
  const char *was = port_names(scratch, before), *is = port_names(scratch, &engine->model->graph);
  if (strcmp(was, is) != 0) NOT_THE_SAME("it takes %s, and the engine %s", is, was);
  if (recipe->quantization && has_quantizers(before) && !has_quantizers(&engine->model->graph))
    kiln_raise(KILN_INVALID_ARGUMENT, "the engine holds its model quantized, and the new one is in floating point; "
                                      "build with --refit, which keeps the float weights and the calibration");
  compare_nodes(scratch, before,
                &(recipe->formats.count ? kiln_model_prune(scratch, engine->model) : engine->model)->graph);
  kiln_arena_destroy(scratch);
}

/* ---- Checks of the result */

/* Collects the weights that an engine file stored rounded, and that the graph computes with in a wider type. */
static void find_widened(kiln_table *found, const kiln_graph *graph) {
  for (const kiln_value *value = graph->first; value; value = value->next) {
    for (int i = 0; i < value->input_count; i++) {
      const kiln_value *root = kiln_view_root(value->inputs[i]);
      const kiln_weight *weight = root->primitive == KILN_LITERAL ? root->as.literal.weight : NULL;
      if (weight && weight->data_dtype != weight->dtype && kiln_is_map(value, KILN_OP_CAST) &&
          value->dtype != weight->data_dtype)
        *kiln_table_slot(found, &weight->data, sizeof weight->data) = found;
    }
    if (value->primitive == KILN_IF || value->primitive == KILN_LOOP)
      for (int i = 0; i < 2 && value->as.control->bodies[i]; i++) find_widened(found, value->as.control->bodies[i]);
  }
}

static void check_rounded_weights(kiln_arena *scratch, const kiln_engine *old, const kiln_engine *new) {
  kiln_table before = {.arena = scratch}, now = {.arena = scratch};
  if (old->first) find_widened(&before, old->first->graph);
  if (new->first) find_widened(&now, new->first->graph);
  KILN_EACH(item, new->weights) {
    const kiln_weight *weight = item->weight;
    if (kiln_table_find(&now, &weight->data, sizeof weight->data) &&
        !kiln_table_find(&before, &weight->data, sizeof weight->data))
      kiln_raise(KILN_INVALID_ARGUMENT,
                 "the engine file holds weight '%s' rounded to %s, and the new weights need it exact; give it too, or "
                 "build with --refit",
                 item->name, kiln_dtype_name(weight->data_dtype));
  }
}

static void check_result(kiln_arena *scratch, void *user) {
  const kiln_engine *const *engines = user, *old = engines[0], *new = engines[1];
  if (old->stripped) return; /* What it knows of its outputs came from zeros. */
  for (int i = 0; i < kiln_engine_output_count(old); i++) {
    const char *was = tensor_type(scratch, &old->output_types[i]), *is = tensor_type(scratch, &new->output_types[i]);
    if (strcmp(was, is) != 0)
      kiln_raise(KILN_INVALID_ARGUMENT, "the new weights change output '%s' from %s to %s; build a new engine for that",
                 kiln_engine_output_name(old, i), was, is);
  }
  check_rounded_weights(scratch, old, new);
  bool guarded = false;
  KILN_EACH(rule, new->options->recipe.rules) guarded |= rule->evidence != NULL;
  if (guarded)
    kiln_log(&new->options->reporter, KILN_LOG_WARNING,
             "the accuracy guard chose this engine's float32 nodes for the old weights; verify it with the new ones");
}

static kiln_status refit(kiln_engine_request request, kiln_engine **out_engine) {
  kiln_engine *engine;
  kiln_status status = kiln_engine_create(request, &engine);
  if (!status) status = kiln_engine_call(engine, check_result, (const kiln_engine *[]){request.old, engine});
  if (status) kiln_engine_destroy(engine);
  else engine->options->optimization_level = request.old->options->optimization_level; /* for the guard */
  *out_engine = status ? NULL : engine;
  return status;
}

kiln_status kiln_engine_refit(const kiln_engine *engine, int count, const char *const *names,
                              const kiln_tensor *weights, const kiln_options *options, kiln_engine **out_engine) {
  if (out_engine) *out_engine = NULL;
  if (!engine || !out_engine || (count > 0 && (!names || !weights))) return kiln_null_argument(__func__);
  if (count < 0) return kiln_fail(KILN_INVALID_ARGUMENT, "a refit cannot have %d weights; give 0 or more", count);
  for (int i = 0; i < count; i++)
    if (!names[i]) return kiln_null_argument(__func__);
  return refit((kiln_engine_request){options, .parsed = engine->model, .old = engine, .refit = take_weights,
                                     .user = &(given_weights){count, names, weights}},
               out_engine);
}

kiln_status kiln_engine_refit_onnx(const kiln_engine *engine, const char *path, const kiln_options *options,
                                   kiln_engine **out_engine) {
  if (!engine || !path || !out_engine) return kiln_null_argument(__func__);
  return refit((kiln_engine_request){options, path, .old = engine, .refit = check_network}, out_engine);
}

kiln_status kiln_engine_refit_onnx_from_memory(const kiln_engine *engine, const void *model, size_t bytes,
                                               const char *folder, const kiln_options *options,
                                               kiln_engine **out_engine) {
  if (!engine || (!model && bytes) || !out_engine) return kiln_null_argument(__func__);
  return refit(
      (kiln_engine_request){options, .folder = folder, .model = {model, bytes}, .old = engine, .refit = check_network},
      out_engine);
}
