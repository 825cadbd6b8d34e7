/* Lowers a model in as many attempts as it takes to learn what its inputs decide, and which of their axes are equal. */
#include <string.h>

#include "graph/emit.h"
#include "ops/scope.h"

/* Each round of aliasing can expose more equalities, though rarely after the second. */
enum { MOST_ALIAS_ROUNDS = 3 };

typedef struct {
  kiln_arena *arena;
  const kiln_model *model;
  const kiln_lowering *lowering;
  kiln_size_pool *sizes;
  int *first_symbols; /* for each input: its dynamic axes, then its elements */
  int symbol_count;   /* of those */
  kiln_size *aliases; /* what stands for each of them */
  const kiln_graph *earlier;
} model_symbols;

struct kiln_open_model {
  model_symbols symbols;
  kiln_attempt attempt;
  kiln_scope scope;
};

static bool needs_inputs(const kiln_model *model, const kiln_lowering *lowering) {
  bool needed = false;
  for (int i = 0; i < model->graph.inputs.count; i++) {
    const kiln_port *port = &model->graph.inputs.at[i];
    if (port->kind != KILN_PORT_TENSOR)
      KILN_DECLINE("input '%s' is a sequence or an optional; export the model with tensors as inputs", port->name);
    if (!port->dtype) KILN_REJECT("input '%s' has no element type; export the model again", port->name);
    lowering->roles[i].pins_shape |= port->rank < 0;
    needed |= lowering->roles[i].pins_shape;
  }
  return needed;
}

static int64_t element_count(const kiln_port *port, const kiln_lowering *lowering, int input) {
  if (lowering->roles[input].pins_shape) return lowering->inputs[input].rank ? lowering->inputs[input].shape[0] : 1;
  return port->rank ? port->dims[0] : 1;
}

static void add_symbols(model_symbols *m, int input) {
  const kiln_port *port = &m->model->graph.inputs.at[input];
  const kiln_input_role *role = &m->lowering->roles[input];
  bool exact = m->lowering->exact;
  m->first_symbols[input] = kiln_symbol_count(m->sizes);
  for (int axis = 0; !role->pins_shape && axis < port->rank; axis++) {
    if (port->dims[axis] >= 0) continue;
    const char *name = port->dim_names[axis];
    if (!name || !*name) name = kiln_sprintf(m->arena, "%s.shape[%d]", port->name, axis);
    kiln_size_add_symbol(
        m->sizes, (kiln_symbol){KILN_SYMBOL_AXIS, input, axis, name, exact ? 0 : 1, exact ? INT64_MAX : INT32_MAX});
  }
  for (int i = 0; role->gives_sizes && !role->pins_value && i < element_count(port, m->lowering, input); i++)
    kiln_size_add_symbol(m->sizes,
                         (kiln_symbol){KILN_SYMBOL_ELEMENT, input, i, kiln_sprintf(m->arena, "%s[%d]", port->name, i),
                                       kiln_dtype_lowest(port->dtype).i, kiln_dtype_highest(port->dtype).i});
}

static void reset_symbols(model_symbols *m) {
  m->sizes = kiln_size_pool_create(m->arena);
  m->earlier = NULL;
  for (int i = 0; i < m->model->graph.inputs.count; i++) add_symbols(m, i);
  m->symbol_count = kiln_symbol_count(m->sizes);
  m->aliases = KILN_NEW(m->arena, kiln_size, m->symbol_count);
  for (int n = 0; n < m->symbol_count; n++) m->aliases[n] = kiln_symbol_size(m->sizes, n);
}

static kiln_size resolve(const model_symbols *m, kiln_size size) {
  for (int n; (n = kiln_size_symbol(size)) >= 0 && n < m->symbol_count && !kiln_size_same(m->aliases[n], size);)
    size = m->aliases[n];
  return size;
}

/* Returns the value that the model's nodes see. */
static kiln_value *lower_input(const model_symbols *m, kiln_attempt *attempt, int input) {
  const kiln_port *port = &m->model->graph.inputs.at[input];
  const kiln_input_role *role = &m->lowering->roles[input];
  const kiln_tensor *given = role->pins_shape ? &m->lowering->inputs[input] : NULL;
  kiln_graph *graph = attempt->graph;
  int symbol = m->first_symbols[input];
  kiln_shape shape = given ? kiln_shape_of(given->rank, given->shape) : (kiln_shape){0};
  for (int axis = 0; !given && axis < port->rank; axis++)
    kiln_shape_push(&shape, port->dims[axis] >= 0 ? kiln_size_of(port->dims[axis]) : resolve(m, m->aliases[symbol++]));
  attempt->inputs[input] = kiln_input(graph, port->dtype, &shape);

  int64_t count = kiln_shape_count(&shape).constant;
  if (given && role->pins_value) {
    if (count && !given->data)
      kiln_raise(KILN_INVALID_ARGUMENT, "the values of input '%s' decide an axis or a rank; give them", port->name);
    const void *data =
        count ? kiln_duplicate(m->arena, given->data, (size_t)count * kiln_dtype_bytes(port->dtype)) : NULL;
    return kiln_literal(graph, port->dtype, given->rank, given->shape, data);
  }
  if (!role->gives_sizes) return attempt->inputs[input];
  kiln_size *elements = KILN_NEW(m->arena, kiln_size, count);
  for (int i = 0; i < count; i++) elements[i] = resolve(m, m->aliases[symbol++]);
  return kiln_from_contents(graph, port->dtype, &shape, elements);
}

static void lower_graph(const model_symbols *m, kiln_scope *scope) {
  kiln_attempt *attempt = scope->attempt;
  const kiln_source_graph *source = &m->model->graph;
  kiln_graph *graph = attempt->graph;
  if (m->earlier) {
    KILN_EACH(known, m->earlier->requirements)
      if (kiln_size_last_late(known->holds) < 0) kiln_graph_require(graph, *known);
    KILN_EACH(known, m->earlier->assumptions) kiln_graph_assume(graph, *known);
  }
  kiln_value **inputs = KILN_NEW(m->arena, kiln_value *, source->inputs.count);
  for (int i = 0; i < source->inputs.count; i++) inputs[i] = lower_input(m, attempt, i);
  kiln_value **outputs = kiln_scope_lower(scope, source, inputs);
  for (int i = 0; i < source->outputs.count; i++) {
    if (outputs[i]->primitive >= KILN_SEQUENCE && i >= source->outputs.count - source->observed)
      outputs[i] = kiln_literal(graph, KILN_BOOL, 1, (const int64_t[]){0}, NULL);
    if (outputs[i]->primitive >= KILN_SEQUENCE)
      KILN_DECLINE("output '%s' is a sequence or an empty optional; export the model with tensors as outputs",
                   source->outputs.at[i].name);
    kiln_graph_add_output(graph, outputs[i]);
  }
  graph->observed = source->observed;
}

static kiln_status try_lowering(const model_symbols *m, kiln_scope *scope) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  lower_graph(m, scope);
  return kiln_trap_end(&trap);
}

/* A symbol may stand for a size made of earlier symbols only, so aliases form no cycle. */
static bool try_alias(model_symbols *m, kiln_size from, kiln_size to) {
  int symbol = kiln_size_symbol(from), count = kiln_symbol_count(m->sizes);
  if (symbol < 0 || symbol >= m->symbol_count) return false;
  bool *used = KILN_NEW(m->arena, bool, count);
  kiln_size_mark_symbols(to, used);
  for (int n = symbol; n < count; n++)
    if (used[n]) return false;
  if (kiln_size_least(to) < kiln_size_least(from)) return false;
  m->aliases[symbol] = to;
  return true;
}

static bool alias_equals(model_symbols *m, const kiln_requirement *conditions, int count) {
  bool found = false;
  for (int i = 0; i < count; i++) {
    const kiln_requirement *condition = &conditions[i];
    if (!condition->equality || !kiln_size_same(condition->holds, kiln_size_equal(condition->left, condition->right)))
      continue;
    kiln_size left = resolve(m, condition->left), right = resolve(m, condition->right);
    found |= try_alias(m, left, right) || try_alias(m, right, left);
  }
  return found;
}

kiln_graph *kiln_lower_model(kiln_arena *arena, const kiln_model *model, const kiln_lowering *lowering) {
  int input_count = model->graph.inputs.count;
  model_symbols m = {arena, model, lowering, .first_symbols = KILN_NEW(arena, int, input_count)};
  for (int round = 0;; round++) {
    if (needs_inputs(model, lowering) && !lowering->inputs) return NULL;
    if (!round) reset_symbols(&m);
    kiln_graph *graph = kiln_graph_create(arena, m.sizes);
    graph->exact = lowering->exact;
    graph->pins = lowering->pins;
    kiln_attempt attempt = {model, lowering, graph, KILN_NEW(arena, kiln_value *, input_count)};
    kiln_scope scope = {.attempt = &attempt, .graph = graph, .opsets = &model->opsets};
    kiln_status status = try_lowering(&m, &scope);

    if (status && attempt.abandoned) {
      kiln_status_destroy(status);
      round = -1;
      continue;
    }
    /* The model may be valid only where an assumption is wrong, or an input is empty. */
    if (kiln_status_code(status) == KILN_INVALID_MODEL && !lowering->exact) {
      kiln_status_destroy(status);
      return kiln_lower_model(arena, model, &(kiln_lowering){lowering->roles, lowering->inputs, true, lowering->pins});
    }
    if (status) kiln_raise_status(status);

    bool aliased = round < MOST_ALIAS_ROUNDS && alias_equals(&m, graph->requirements.at, graph->requirements.count);
    aliased |= round < MOST_ALIAS_ROUNDS && alias_equals(&m, graph->assumptions.at, graph->assumptions.count);
    if (!aliased) {
      if (lowering->out_open)
        *lowering->out_open = kiln_duplicate(arena, &(kiln_open_model){m, attempt, scope}, sizeof(kiln_open_model));
      else kiln_graph_prune(graph);
      return graph;
    }
    m.earlier = graph;
  }
}

/* ---- Adding to a lowered model */

const kiln_value *kiln_open_value(const kiln_open_model *open, const char *name) {
  return kiln_table_find(&open->scope.values, name, strlen(name));
}

static bool is_defined(const kiln_open_model *open, const kiln_table *added, const char *name) {
  size_t length = strlen(name);
  return kiln_open_value(open, name) || kiln_table_find(&open->scope.weights, name, length) ||
         kiln_table_find(added, name, length);
}

static bool add_name(const kiln_open_model *open, kiln_table *added, const char *name) {
  if (is_defined(open, added, name)) return false;
  if (*name) *kiln_table_slot(added, name, strlen(name)) = added;
  return true;
}

/* Whether each name is new where it is defined, and known where it is read. */
static bool follows_on(kiln_arena *scratch, const kiln_open_model *open, const kiln_source_graph *more) {
  kiln_table added = {.arena = scratch};
  bool follows = true;
  KILN_EACH(weight, more->weights) follows &= add_name(open, &added, weight->name);
  KILN_EACH(node, more->nodes) {
    KILN_EACH(attribute, node->attributes) follows &= !attribute->graph;
    KILN_EACH(input, node->inputs) follows &= !**input || is_defined(open, &added, *input);
    KILN_EACH(output, node->outputs) follows &= add_name(open, &added, *output);
  }
  return follows;
}

static bool lower_more(kiln_open_model *open, const kiln_source_graph *more) {
  kiln_graph *graph = open->attempt.graph;
  kiln_arena *scratch = kiln_arena_create(graph->arena);
  if (!follows_on(scratch, open, more)) return false;
  kiln_model added = *open->attempt.model;
  added.graph = *more;
  kiln_model_check_operators(scratch, &added);
  kiln_arena_destroy(scratch);

  int required = graph->requirements.count, assumed = graph->assumptions.count;
  open->scope.attempt = &open->attempt;
  kiln_scope_lower(&open->scope, more, NULL);
  for (int i = required; i < graph->requirements.count; i++)
    if (alias_equals(&open->symbols, &graph->requirements.at[i], 1)) return false;
  for (int i = assumed; i < graph->assumptions.count; i++)
    if (alias_equals(&open->symbols, &graph->assumptions.at[i], 1)) return false;
  return true;
}

bool kiln_lower_more(kiln_open_model *open, const kiln_source_graph *more) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_status status = kiln_caught();
    if (kiln_status_code(status) == KILN_OUT_OF_MEMORY) kiln_raise_status(status);
    kiln_status_destroy(status);
    return false;
  }
  bool added = lower_more(open, more);
  kiln_trap_end(&trap);
  return added;
}
