/* The one door through which values enter a graph. */
#include "graph/emit.h"

#include <string.h>

#include "base/limits.h"
#include "graph/reference.h"

static void raise_tier(kiln_size size, void *user) {
  kiln_value *value = user;
  if (kiln_size_is_constant(size)) return;
  bool late = value->graph->parent || kiln_size_last_late(size) >= 0;
  value->tier = KILN_MAX(value->tier, late ? KILN_PER_RUN : KILN_PER_SHAPE);
}

void kiln_value_set_tier(kiln_value *value) {
  bool varies = value->primitive == KILN_INPUT || value->primitive == KILN_CUSTOM || kiln_is_host_step(value);
  value->tier = varies ? KILN_PER_RUN : KILN_AT_BUILD;
  for (int i = 0; i < value->input_count; i++) value->tier = KILN_MAX(value->tier, value->inputs[i]->tier);
  if (value->tier != KILN_PER_RUN) kiln_value_sizes(value, raise_tier, value);
}

size_t kiln_value_parameters(const kiln_value *value, const void **out_bytes) {
  switch (value->primitive) {
  case KILN_RAMP: *out_bytes = value->as.ramp; return sizeof(kiln_layout);
  case KILN_VIEW: *out_bytes = value->as.view; return sizeof(kiln_view);
  case KILN_CONV:
  case KILN_POOL: *out_bytes = value->as.window; return sizeof(kiln_window);
  case KILN_LITERAL: {
    int64_t count = kiln_shape_count(&value->shape).constant;
    if (count > KILN_MAX_CONTENTS) break;
    *out_bytes = value->as.literal.data;
    return (size_t)count * kiln_dtype_bytes(value->dtype);
  }
  default: break;
  }
  *out_bytes = &value->as;
  return sizeof value->as;
}

static void **find_slot(const kiln_value *value) {
  enum { MOST_INPUTS = 128 };
  if (value->input_count > MOST_INPUTS || value->primitive == KILN_INPUT || kiln_is_host_step(value)) return NULL;
  struct {
    int primitive, dtype, storage, operand_dtype, pinned, rank, input_count;
    char rest[sizeof(kiln_shape) + MOST_INPUTS * sizeof(int) + sizeof(kiln_view) + KILN_MAX_CONTENTS * sizeof(int64_t)];
  } key;
  key.primitive = (int)value->primitive;
  key.dtype = (int)value->dtype;
  key.storage = (int)value->storage;
  key.operand_dtype = (int)value->operand_dtype;
  key.pinned = value->pin ? (int)value->pin->precision : 0;
  key.rank = kiln_rank(value);
  key.input_count = value->input_count;
  char *end = mempcpy(key.rest, value->shape.dims, (size_t)key.rank * sizeof(kiln_size));
  for (int i = 0; i < value->input_count; i++) end = mempcpy(end, &value->inputs[i]->id, sizeof(int));
  const void *parameters;
  size_t bytes = kiln_value_parameters(value, &parameters);
  if (bytes) end = mempcpy(end, parameters, bytes);
  return kiln_table_slot(&value->graph->common, &key, (size_t)(end - (char *)&key));
}

kiln_value *kiln_intern(kiln_value *value) {
  void **slot = find_slot(value);
  if (!slot) return value;
  if (!*slot || ((kiln_value *)*slot)->removed) *slot = value;
  return *slot;
}

static bool is_small(const kiln_value *value) {
  return kiln_shape_is_constant(&value->shape) && kiln_shape_count(&value->shape).constant <= KILN_MAX_FOLDED;
}

/* A product must still be able to see that they are quantized. */
static bool widens_weights(const kiln_value *value) {
  return kiln_is_map(value, KILN_OP_CAST) && value->dtype == KILN_FLOAT32 && kiln_rank(value) >= 2 &&
         kiln_is_8_bit_factor(value->inputs[0]->dtype) && !kiln_is_uniform(value->inputs[0], &(kiln_scalar){0});
}

static bool should_fold(const kiln_value *value) {
  if (value->tier != KILN_AT_BUILD || !value->input_count || !is_small(value) || widens_weights(value)) return false;
  /* A broadcast is cheaper to read as it is. */
  if (value->primitive == KILN_VIEW)
    for (int i = 0; i < kiln_rank(value); i++)
      if (value->as.view->source[i] < 0 && !kiln_size_is(kiln_dim(value, i), 1)) return false;
  for (int i = 0; i < value->input_count; i++) {
    const kiln_value *root = kiln_view_root(value->inputs[i]);
    if (root->input_count || !is_small(root)) return false;
  }
  return true;
}

static kiln_array dense_array(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape) {
  int64_t dims[KILN_MAX_RANK];
  for (int i = 0; i < shape->rank; i++) dims[i] = shape->dims[i].constant;
  void *data = kiln_allocate(graph->arena, (size_t)kiln_shape_count(shape).constant, kiln_dtype_bytes(dtype));
  return kiln_array_dense(dtype, shape->rank, dims, data);
}

static kiln_value *fold(const kiln_value *value) {
  kiln_graph *graph = value->graph;
  kiln_array result = dense_array(graph, value->dtype, &value->shape);
  if (kiln_array_count(&result)) {
    kiln_arena *scratch = kiln_arena_create(graph->arena);
    kiln_array computed = kiln_constant_evaluate(scratch, value);
    kiln_array_copy(&result, &computed);
    kiln_arena_destroy(scratch);
  }
  return kiln_literal(graph, value->dtype, result.rank, result.dims, result.data);
}

static bool all_constant(const kiln_size *sizes, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (!kiln_size_is_constant(sizes[i])) return false;
  return true;
}

kiln_value *kiln_from_contents(kiln_graph *graph, kiln_dtype dtype, const kiln_shape *shape,
                               const kiln_size *contents) {
  int64_t count = kiln_shape_count(shape).constant;
  if (!all_constant(contents, count))
    return kiln_cast(kiln_reshape(kiln_size_vector(graph, (int)count, contents), *shape), dtype);
  kiln_array array = dense_array(graph, dtype, shape);
  for (int64_t i = 0; i < count; i++)
    kiln_scalars_store((char *)array.data + (size_t)i * kiln_dtype_bytes(dtype), dtype, 1,
                       &(kiln_scalar){.i = contents[i].constant}, 1);
  return kiln_literal(graph, dtype, array.rank, array.dims, array.data);
}

/* Whether a VIEW provably reads outside its input. That happens in code that never runs: the body of a loop of no
 * trips, or a graph whose requirements no shape meets. */
static bool leaves_input(const kiln_value *value) {
  const kiln_view *view = value->as.view;
  if (!kiln_shape_is_constant(&value->shape)) return false;
  for (int a = 0; a < kiln_rank(value->inputs[0]); a++) {
    kiln_size low = view->start[a], high = low;
    for (int i = 0; i < kiln_rank(value); i++) {
      if (view->source[i] != a) continue;
      if (!kiln_size_is_constant(view->step[i])) return false;
      kiln_size *end = view->step[i].constant < 0 ? &low : &high;
      *end = kiln_size_add(*end, kiln_size_times(view->step[i], kiln_dim(value, i).constant - 1));
    }
    kiln_size length = kiln_dim(value->inputs[0], a);
    if (kiln_size_is_constant(low) && kiln_size_is_constant(length) &&
        (low.constant < 0 || high.constant >= length.constant))
      return true;
  }
  return false;
}

/* Empty weights take no room in a file, however long their other axes are, so no kernel may walk those. */
static bool sums_nothing(const kiln_value *value) {
  return (value->primitive == KILN_MATMUL || value->primitive == KILN_CONV) &&
         kiln_size_is(kiln_shape_count(&value->inputs[1]->shape), 0);
}

/* A simpler value with the same elements, or NULL. Sets the value's contents on the way. */
static kiln_value *simplify(kiln_value *value) {
  kiln_graph *graph = value->graph;
  kiln_size count = kiln_shape_count(&value->shape);
  bool computed = value->primitive >= KILN_RAMP && value->primitive <= KILN_SUPPRESS;
  if (computed && kiln_size_is(count, 0)) {
    if (kiln_shape_is_constant(&value->shape)) return fold(value);
    if (value->primitive != KILN_VIEW) return kiln_uniform(graph, value->dtype, &value->shape, 0);
  }
  if (sums_nothing(value) || (value->primitive == KILN_VIEW && leaves_input(value)))
    return kiln_uniform(graph, value->dtype, &value->shape, 0);
  if (computed && should_fold(value)) return fold(value);

  value->contents = kiln_contents_infer(value);
  if (!value->contents || !computed) return NULL;
  if (all_constant(value->contents, count.constant)) {
    bool regular = value->primitive == KILN_RAMP || value->primitive == KILN_VIEW;
    if (regular && count.constant > 1 && value->tier == KILN_AT_BUILD) return NULL;
    return kiln_from_contents(graph, value->dtype, &value->shape, value->contents);
  }
  if (count.constant == 1 && value->dtype == KILN_INT64 && value->primitive != KILN_RAMP)
    return kiln_ramp(graph, &value->shape, &(kiln_layout){.offset = value->contents[0]});
  return NULL;
}

static void own_parameters(kiln_value *value) {
  kiln_arena *arena = value->graph->arena;
  if (value->input_count) value->inputs = kiln_duplicate(arena, value->inputs, value->input_count * sizeof(void *));
  if (value->primitive == KILN_RAMP) value->as.ramp = kiln_duplicate(arena, value->as.ramp, sizeof(kiln_layout));
  if (value->primitive == KILN_VIEW) value->as.view = kiln_duplicate(arena, value->as.view, sizeof(kiln_view));
  if (value->primitive == KILN_CONV || value->primitive == KILN_POOL)
    value->as.window = kiln_duplicate(arena, value->as.window, sizeof(kiln_window));
}

void kiln_add_origin(kiln_value *value, const kiln_node *node) {
  if (value->origins && value->last_origin->node == node) return;
  kiln_origin *origin = kiln_duplicate(value->graph->arena, &(kiln_origin){node}, sizeof *origin);
  *(value->origins ? &value->last_origin->next : &value->origins) = origin;
  value->last_origin = origin;
}

static void insert(kiln_value *value) {
  kiln_graph *graph = value->graph;
  value->next = graph->cursor;
  value->position = graph->cursor ? graph->cursor->position : value->id;
  value->previous = graph->cursor ? graph->cursor->previous : graph->last;
  *(value->previous ? &value->previous->next : &graph->first) = value;
  *(value->next ? &value->next->previous : &graph->last) = value;
  for (int i = 0; i < value->input_count; i++) value->inputs[i]->uses++;
  if (graph->origin) kiln_add_origin(value, graph->origin);
}

/* Dynamic axes are checked for each shape, against the device's memory. */
static void check_size(kiln_arena *arena, const kiln_shape *shape) {
  int64_t count = 1;
  for (int i = 0; i < shape->rank; i++) {
    if (!kiln_size_is_constant(shape->dims[i])) continue;
    if (__builtin_mul_overflow(count, KILN_MAX(shape->dims[i].constant, 1), &count) || count > KILN_MOST_ELEMENTS)
      kiln_raise(KILN_UNSUPPORTED, "a tensor of shape %s is too large: the limit is 2^56 elements; use smaller shapes",
                 kiln_shape_string(arena, shape));
  }
}

kiln_value *kiln_emit(kiln_graph *graph, const kiln_value *draft) {
  check_size(graph->arena, &draft->shape);
  kiln_value value = {.primitive = draft->primitive,
                      .dtype = draft->dtype,
                      .shape = draft->shape,
                      .input_count = draft->input_count,
                      .inputs = draft->inputs,
                      .storage = draft->dtype,
                      .operand_dtype = draft->dtype,
                      .graph = graph,
                      .id = graph->id_limit++};
  memcpy(&value.as, &draft->as, sizeof value.as);
  if (kiln_is_quantized_product(&value)) value.operand_dtype = value.inputs[0]->dtype;
  if (kiln_is_matrix_work(&value)) value.pin = draft->pin ? draft->pin : graph->pin;
  for (int i = 0; i < value.input_count; i++) {
    KILN_ASSERT(value.inputs[i]->graph == graph && !value.inputs[i]->removed);
    if (value.inputs[i]->primitive >= KILN_SEQUENCE)
      KILN_INVALID("a sequence or an empty optional is given where a tensor is needed; take a tensor out of it first");
  }
  kiln_value_set_tier(&value);
  void **slot = find_slot(&value);
  if (slot && *slot && !((kiln_value *)*slot)->removed) {
    if (kiln_is_matrix_work(&value) && graph->origin) kiln_add_origin(*slot, graph->origin);
    return *slot;
  }

  kiln_value *result = simplify(&value);
  if (result) return result;
  result = kiln_duplicate(graph->arena, &value, sizeof value);
  own_parameters(result);
  insert(result);
  if (slot) *slot = result;
  return result;
}

kiln_value *kiln_remake(kiln_graph *graph, const kiln_value *value, kiln_value **inputs) {
  kiln_value draft = *value;
  draft.inputs = inputs;
  return kiln_emit(graph, &draft);
}
