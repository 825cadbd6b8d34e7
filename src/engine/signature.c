/* What an engine tells about its inputs, outputs and profiles. */
#include "engine/engine.h"

static kiln_tensor declared_type(const kiln_port *port) {
  return (kiln_tensor){port->dtype, KILN_MEMORY_DEVICE, port->rank, port->dims};
}

kiln_tensor kiln_inferred_type(kiln_arena *arena, const kiln_value *value) {
  int64_t *dims = KILN_NEW(arena, int64_t, kiln_rank(value));
  for (int i = 0; i < kiln_rank(value); i++)
    dims[i] = kiln_size_is_constant(kiln_dim(value, i)) ? kiln_dim(value, i).constant : -1;
  return (kiln_tensor){value->dtype, KILN_MEMORY_DEVICE, kiln_rank(value), dims};
}

/* The input that a user's indices are, beneath casts and the wrapping of negative ones. */
static const kiln_value *input_behind(const kiln_value *index) {
  while (kiln_is_view(index) || kiln_is_map(index, KILN_OP_CAST) || kiln_is_map(index, KILN_OP_SELECT))
    index = index->inputs[index->input_count - 1];
  return index->primitive == KILN_INPUT && kiln_is_integer(index->dtype) ? index : NULL;
}

static void find_index_limits(const kiln_graph *graph, int64_t *limits) {
  for (const kiln_value *value = graph->first; value; value = value->next) {
    for (int i = 1; value->primitive == KILN_TAKE && i < value->input_count; i++) {
      const kiln_value *input = input_behind(value->inputs[i]);
      int64_t length = kiln_size_least(kiln_dim(value->inputs[0], i - 1));
      if (input && length > 0 && (!limits[input->as.index] || length < limits[input->as.index]))
        limits[input->as.index] = length;
    }
  }
}

void kiln_engine_find_signature(kiln_engine *engine) {
  const kiln_source_graph *source = &engine->model->graph;
  const kiln_graph *graph = engine->first ? engine->first->graph : NULL;
  engine->input_types = KILN_NEW(engine->arena, kiln_tensor, source->inputs.count);
  engine->output_types = KILN_NEW(engine->arena, kiln_tensor, source->outputs.count);
  engine->index_limits = KILN_NEW(engine->arena, int64_t, source->inputs.count);
  for (int i = 0; i < source->inputs.count; i++) {
    engine->input_types[i] = declared_type(&source->inputs.at[i]);
    if (engine->roles[i].gives_sizes || engine->roles[i].pins_value) engine->input_types[i].memory = KILN_MEMORY_HOST;
  }
  for (int i = 0; i < source->outputs.count; i++) {
    engine->output_types[i] =
        graph ? kiln_inferred_type(engine->arena, graph->outputs.at[i]) : declared_type(&source->outputs.at[i]);
    if (!graph) engine->output_types[i].rank = -1;
  }
  if (graph) find_index_limits(graph, engine->index_limits);
}

kiln_target kiln_engine_target(const kiln_engine *engine) {
  return engine ? engine->device->backend->target : KILN_TARGET_AUTO;
}
const char *kiln_engine_device_name(const kiln_engine *engine) {
  return !engine ? NULL : engine->dla ? engine->dla_name : engine->device->name;
}
int kiln_engine_input_count(const kiln_engine *engine) { return engine ? engine->model->graph.inputs.count : 0; }
int kiln_engine_output_count(const kiln_engine *engine) { return engine ? engine->model->graph.outputs.count : 0; }
int kiln_engine_profile_count(const kiln_engine *engine) { return engine ? engine->profiles.list.count : 0; }

const char *kiln_engine_input_name(const kiln_engine *engine, int index) {
  return index >= 0 && index < kiln_engine_input_count(engine) ? engine->model->graph.inputs.at[index].name : NULL;
}

const char *kiln_engine_output_name(const kiln_engine *engine, int index) {
  return index >= 0 && index < kiln_engine_output_count(engine) ? engine->model->graph.outputs.at[index].name : NULL;
}

int64_t kiln_engine_input_index_limit(const kiln_engine *engine, int index) {
  return kiln_engine_input_name(engine, index) ? engine->index_limits[index] : 0;
}

kiln_status kiln_check_index(const char *what, int index, int count) {
  if (index >= 0 && index < count) return KILN_OK;
  if (!count) return kiln_fail(KILN_INVALID_ARGUMENT, "there is no %s %d; the engine has none", what, index);
  return kiln_fail(KILN_INVALID_ARGUMENT, "there is no %s %d; use 0 to %d", what, index, count - 1);
}

kiln_status kiln_engine_input(const kiln_engine *engine, int index, kiln_tensor *out_type) {
  if (!engine || !out_type) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("input", index, kiln_engine_input_count(engine));
  if (!status) *out_type = engine->input_types[index];
  return status;
}

kiln_status kiln_engine_output(const kiln_engine *engine, int index, kiln_tensor *out_type) {
  if (!engine || !out_type) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("output", index, kiln_engine_output_count(engine));
  if (!status) *out_type = engine->output_types[index];
  return status;
}

kiln_status kiln_engine_profile_input(const kiln_engine *engine, int profile, int index, kiln_bound bound,
                                      kiln_tensor *out_tensor) {
  if (!engine || !out_tensor) return kiln_null_argument(__func__);
  const kiln_profiles *profiles = &engine->profiles;
  bool usual = !profiles->list.count && !profile && bound == KILN_BOUND_OPT;
  kiln_status status = kiln_check_index("input", index, kiln_engine_input_count(engine));
  if (!status) status = kiln_check_index("bound", (int)bound, KILN_BOUND_MAX + 1);
  if (!status && !usual) status = kiln_check_index("profile", profile, profiles->list.count);
  if (!status) *out_tensor = usual ? profiles->usual[index] : profiles->list.at[profile].corners[bound][index];
  return status;
}
