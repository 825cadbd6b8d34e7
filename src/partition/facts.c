#include "partition/facts.h"

#include <string.h>

#include "graph/emit.h"
#include "model/edit.h"
#include "onnx/compose.h"
#include "onnx/reader.h"
#include "onnx/schema.h"
#include "ops/scope.h"

enum { MOST_SHAPE_ELEMENTS = 2 * KILN_MAX_RANK };

static bool is_text(kiln_dtype dtype) { return dtype == (kiln_dtype)DTYPE_STRING; }

kiln_table kiln_read_declarations(kiln_arena *arena, kiln_bytes file) {
  kiln_table declarations = {.arena = arena};
  kiln_reader reader = kiln_reader_create(arena, &(kiln_onnx_storage){.keeps_strings = true});
  kiln_field field, type;
  kiln_message_find(kiln_message_of(file), MODEL_GRAPH, &field);
  for (kiln_message graph = kiln_field_message(&field); kiln_message_next(&graph, &field);) {
    if (field.number != GRAPH_VALUE_INFO && field.number != GRAPH_OUTPUT) continue;
    kiln_message message = kiln_field_message(&field);
    kiln_port port = kiln_undeclared_port(kiln_message_string(arena, message, PORT_NAME));
    if (kiln_message_find(message, PORT_TYPE, &type)) kiln_read_type(&reader, kiln_field_message(&type), NULL, &port);
    if (port.dtype)
      *kiln_table_slot(&declarations, port.name, strlen(port.name)) = kiln_duplicate(arena, &port, sizeof port);
  }
  return declarations;
}

const kiln_fact *kiln_fact_of(const kiln_facts *facts, const char *name) {
  return kiln_table_find(&facts->by_name, name, strlen(name));
}

typedef struct {
  kiln_arena *arena;
  kiln_facts facts;
  const kiln_table *declarations;
  kiln_model model; /* Its inputs grow by each tensor that is only declared. */
  kiln_attempt attempt;
  kiln_scope scope;
  kiln_table axes; /* from an axis's name to its kiln_size */
  bool functions_hold_text;
} finder;

static void record(finder *s, kiln_port port, const kiln_value *value) {
  *kiln_table_slot(&s->facts.by_name, port.name, strlen(port.name)) =
      kiln_duplicate(s->arena, &(kiln_fact){port, value}, sizeof(kiln_fact));
}

static void record_value(finder *s, const char *name, const kiln_value *value) {
  kiln_port port = kiln_undeclared_port(name);
  port.dtype = value->dtype;
  if (value->primitive >= KILN_SEQUENCE)
    port.kind = value->primitive == KILN_SEQUENCE ? KILN_PORT_SEQUENCE : KILN_PORT_OPTIONAL;
  else port.rank = kiln_rank(value);
  for (int i = 0; i < port.rank; i++) {
    kiln_size size = kiln_dim(value, i);
    int number = kiln_size_symbol(size);
    const kiln_symbol *symbol = number < 0 ? NULL : kiln_symbol_at(value->graph->sizes, number);
    port.dims[i] = kiln_size_is_constant(size) ? size.constant : -1;
    if (symbol && symbol->kind == KILN_SYMBOL_AXIS) port.dim_names[i] = symbol->name;
  }
  record(s, port, value);
}

static kiln_size axis_size(finder *s, const kiln_port *port, int axis) {
  if (port->dims[axis] >= 0) return kiln_size_of(port->dims[axis]);
  const char *name = port->dim_names[axis];
  if (!name || !*name) name = kiln_sprintf(s->arena, "%s.shape[%d]", port->name, axis);
  void **known = kiln_table_slot(&s->axes, name, strlen(name));
  if (!*known) {
    kiln_symbol symbol = {KILN_SYMBOL_AXIS, s->model.graph.inputs.count, axis, name, 1, INT32_MAX};
    kiln_size size = kiln_size_add_symbol(s->scope.graph->sizes, symbol);
    *known = kiln_duplicate(s->arena, &size, sizeof size);
  }
  return *(kiln_size *)*known;
}

/* Lowering would start again on finding that such an input gives sizes, so here every one that could does. */
static kiln_value *as_sizes(finder *s, kiln_value *input) {
  kiln_size count = kiln_shape_count(&input->shape);
  if ((input->dtype != KILN_INT64 && input->dtype != KILN_INT32) || kiln_rank(input) > 1 ||
      !kiln_size_is_constant(count) || count.constant > MOST_SHAPE_ELEMENTS)
    return input;
  kiln_size elements[MOST_SHAPE_ELEMENTS];
  for (int i = 0; i < count.constant; i++)
    elements[i] = kiln_size_add_symbol(
        input->graph->sizes, (kiln_symbol){KILN_SYMBOL_ELEMENT, input->as.index, i, "an input's element",
                                           kiln_dtype_lowest(input->dtype).i, kiln_dtype_highest(input->dtype).i});
  return kiln_from_contents(input->graph, input->dtype, &input->shape,
                            kiln_duplicate(s->arena, elements, sizeof elements));
}

static void declare(finder *s, const kiln_port *port) {
  kiln_value *value = NULL;
  if (port->kind == KILN_PORT_TENSOR && port->dtype && !is_text(port->dtype) && port->rank >= 0) {
    kiln_shape shape = {0};
    for (int axis = 0; axis < port->rank; axis++) kiln_shape_push(&shape, axis_size(s, port, axis));
    kiln_value *input = s->attempt.inputs[s->model.graph.inputs.count] =
        kiln_input(s->scope.graph, port->dtype, &shape);
    KILN_PUSH(s->arena, s->model.graph.inputs, *port);
    value = as_sizes(s, input);
  }
  *kiln_table_slot(&s->scope.values, port->name, strlen(port->name)) = value;
  record(s, *port, value);
}

/* For a node that cannot be lowered for want of shapes: its first result's type, if that is plain to see; or 0. */
static kiln_dtype evident_type(const finder *s, const kiln_node *node) {
  if (kiln_node_among(node, "Shape Size ArgMax ArgMin NonZero")) return KILN_INT64;
  if (kiln_node_among(node, "Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not")) return KILN_BOOL;
  bool keeps = kiln_node_among(
      node, "Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Concat Expand Tile Pad Gather GatherElements "
            "GatherND ScatterElements ScatterND Resize Add Sub Mul Div Pow Neg Abs Sqrt Exp Log Erf Min Max Clip Relu "
            "Sigmoid Tanh Softmax MatMul Gemm Conv MaxPool AveragePool ReduceSum ReduceMean ReduceMax ReduceMin");
  const kiln_fact *first = keeps && node->inputs.count ? kiln_fact_of(&s->facts, node->inputs.at[0]) : NULL;
  return first && first->port.kind == KILN_PORT_TENSOR ? first->port.dtype : 0;
}

static kiln_port declaration_of(const finder *s, const kiln_node *node, const char *name) {
  const kiln_port *declared = s->declarations ? kiln_table_find(s->declarations, name, strlen(name)) : NULL;
  if (declared) return *declared;
  kiln_port port = kiln_undeclared_port(name);
  if (name == node->outputs.at[0]) port.dtype = evident_type(s, node);
  KILN_EACH(attribute, node->attributes) {
    if (!strcmp(node->op_type, "Constant") && attribute->tensor) port.dtype = attribute->tensor->dtype;
    if (strcmp(node->op_type, "Cast") != 0 || strcmp(attribute->name, "to") != 0 || !attribute->ints.count) continue;
    int64_t to = attribute->ints.at[0];
    if (to > 0 && to <= INT16_MAX && (to == DTYPE_STRING || kiln_dtype_bytes((kiln_dtype)to)))
      port.dtype = (kiln_dtype)to;
  }
  return port;
}

static bool has_shapes(const finder *s, const kiln_node *node) {
  kiln_names reads = kiln_node_reads(s->arena, node);
  KILN_EACH(name, reads) {
    const kiln_fact *fact = kiln_fact_of(&s->facts, *name);
    if (fact && !fact->value) return false;
  }
  return true;
}

static bool graph_holds_text(const kiln_source_graph *graph);

static bool attribute_holds_text(const kiln_attribute *attribute) {
  return (attribute->tensor && is_text(attribute->tensor->dtype)) ||
         (attribute->type && is_text(attribute->type->dtype)) ||
         (attribute->graph && graph_holds_text(attribute->graph));
}

static bool graph_holds_text(const kiln_source_graph *graph) {
  bool found = false;
  KILN_EACH(weight, graph->weights) found |= is_text(weight->dtype);
  KILN_EACH(port, graph->inputs) found |= is_text(port->dtype);
  KILN_EACH(port, graph->outputs) found |= is_text(port->dtype);
  KILN_EACH(node, graph->nodes)
    KILN_EACH(attribute, node->attributes) found |= attribute_holds_text(attribute);
  return found;
}

/* Lowering must never see a string. */
static bool handles_text(const finder *s, const kiln_node *node) {
  bool found = false, may_call = kiln_function_find(&s->model, node);
  KILN_EACH(attribute, node->attributes) {
    found |= attribute_holds_text(attribute);
    may_call |= attribute->graph != NULL;
  }
  kiln_names reads = kiln_node_reads(s->arena, node);
  KILN_EACH(name, reads) found |= kiln_fact_of(&s->facts, *name) && is_text(kiln_fact_of(&s->facts, *name)->port.dtype);
  KILN_EACH(name, node->outputs) found |= is_text(declaration_of(s, node, *name).dtype);
  return found || (may_call && s->functions_hold_text);
}

static kiln_status try_node(finder *s, kiln_node *node, bool lower) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) return kiln_caught();
  kiln_model alone = s->model;
  alone.graph = (kiln_source_graph){"", .nodes = {node, 1}};
  kiln_model_check_operators(s->arena, &alone);
  s->attempt.depth = 0;
  s->attempt.abandoned = s->attempt.needs_trips = false;
  if (lower) kiln_scope_lower(&s->scope, &alone.graph, NULL);
  return kiln_trap_end(&trap);
}

static void destroy_status(void *status) { kiln_status_destroy(status); }

/* The arena takes the status. */
static const char *refusal_from(const finder *s, const kiln_node *node, kiln_status status) {
  if (kiln_status_code(status) == KILN_OUT_OF_MEMORY) kiln_raise_status(status);
  kiln_arena_defer(s->arena, destroy_status, status);
  if (!kiln_function_find(&s->model, node) && !kiln_operator_find(node->domain, node->op_type))
    return kiln_sprintf(s->arena, "the operator %s%s%s is not supported", node->domain, *node->domain ? "." : "",
                        node->op_type);
  const char *message = kiln_status_message(status);
  const char *place = kiln_sprintf(s->arena, "node '%s' (%s): ", node->label, node->op_type);
  return strncmp(message, place, strlen(place)) ? message : message + strlen(place);
}

static const char *examine(finder *s, kiln_node *node) {
  bool text = handles_text(s, node), lower = !text && has_shapes(s, node);
  kiln_status status = try_node(s, node, lower);
  const char *refusal = status ? refusal_from(s, node, status) : text ? "strings are not supported" : NULL;
  KILN_EACH(name, node->outputs) {
    if (!**name) continue;
    kiln_port declared = declaration_of(s, node, *name);
    if (lower && !refusal) record_value(s, *name, kiln_table_find(&s->scope.values, *name, strlen(*name)));
    else declare(s, &declared);
  }
  /* An engine can be specialised for the input that decides this node's rank, which is not possible here. */
  return refusal && s->attempt.abandoned ? NULL : refusal;
}

kiln_facts kiln_find_facts(kiln_arena *arena, const kiln_model *model, const kiln_table *declarations) {
  const kiln_source_graph *source = &model->graph;
  int most_inputs = source->inputs.count;
  KILN_EACH(node, source->nodes) most_inputs += node->outputs.count;
  kiln_graph *graph = kiln_graph_create(arena, kiln_size_pool_create(arena));
  graph->exact = true;
  kiln_lowering lowering = {KILN_NEW(arena, kiln_input_role, most_inputs), .exact = true};
  finder s = {arena, {{.arena = arena}, KILN_NEW(arena, const char *, source->nodes.count)}, declarations, *model};
  s.model.graph = (kiln_source_graph){source->name};
  s.attempt = (kiln_attempt){&s.model, &lowering, graph, KILN_NEW(arena, kiln_value *, most_inputs)};
  s.scope = (kiln_scope){.attempt = &s.attempt, .graph = graph, .opsets = &model->opsets};
  s.axes.arena = arena;
  KILN_EACH(function, model->functions) {
    s.functions_hold_text |= graph_holds_text(&function->body);
    KILN_EACH(attribute, function->defaults) s.functions_hold_text |= attribute_holds_text(attribute);
  }

  kiln_scope_lower(&s.scope, &(kiln_source_graph){"", .weights = source->weights}, NULL);
  KILN_EACH(weight, source->weights) {
    if (is_text(weight->dtype)) record(&s, (kiln_port){weight->name, .dtype = weight->dtype, .rank = -1}, NULL);
    else record_value(&s, weight->name, kiln_weight_value(graph, weight));
  }
  KILN_EACH(input, source->inputs) declare(&s, input);
  for (int i = 0; i < source->nodes.count; i++) s.facts.refusals[i] = examine(&s, &source->nodes.at[i]);
  return s.facts;
}
