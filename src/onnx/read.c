/* Reads a ModelProto into a source graph. Fields that compiling does not need, such as value_info, are skipped. */
#include <limits.h>
#include <string.h>

#include "onnx/identify.h"
#include "onnx/reader.h"
#include "onnx/schema.h"

kiln_reader kiln_reader_create(kiln_arena *arena, const kiln_onnx_storage *storage) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_reader reader = {.arena = arena, .scratch = scratch, .files = {.arena = scratch}};
  if (storage) reader.storage = *storage;
  return reader;
}

static const char *read_domain(kiln_reader *reader, kiln_message message, int number) {
  const char *domain = kiln_message_string(reader->arena, message, number);
  return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static int read_version(kiln_message message, int number) {
  kiln_field field;
  int64_t version = kiln_message_find(message, number, &field) ? kiln_field_integer(&field) : 0;
  return (int)KILN_MAX(0, KILN_MIN(version, INT_MAX));
}

static kiln_opset read_opset(kiln_reader *reader, kiln_message message) {
  return (kiln_opset){read_domain(reader, message, OPSET_DOMAIN), read_version(message, OPSET_VERSION)};
}

/* ---- Attributes */

static void read_graph(kiln_reader *reader, kiln_message message, kiln_source_graph *graph);

/* The field that holds a value of each kind. */
static const int value_fields[] = {
    [KILN_ATTRIBUTE_FLOAT] = ATTRIBUTE_FLOAT,       [KILN_ATTRIBUTE_INT] = ATTRIBUTE_INT,
    [KILN_ATTRIBUTE_STRING] = ATTRIBUTE_STRING,     [KILN_ATTRIBUTE_TENSOR] = ATTRIBUTE_TENSOR,
    [KILN_ATTRIBUTE_GRAPH] = ATTRIBUTE_GRAPH,       [KILN_ATTRIBUTE_FLOATS] = ATTRIBUTE_FLOATS,
    [KILN_ATTRIBUTE_INTS] = ATTRIBUTE_INTS,         [KILN_ATTRIBUTE_STRINGS] = ATTRIBUTE_STRINGS,
    [KIND_SPARSE_TENSOR] = ATTRIBUTE_SPARSE_TENSOR, [KILN_ATTRIBUTE_TYPE] = ATTRIBUTE_TYPE};

/* Old files leave the kind out; then the field that is present tells. */
static int read_kind(kiln_message message, const char *label) {
  int kind = read_version(message, ATTRIBUTE_KIND);
  kiln_field field;
  for (int each = 1; !kind && each < KILN_COUNT(value_fields); each++)
    if (kiln_message_find(message, value_fields[each], &field)) kind = each;
  if (!kind) kiln_raise(KILN_INVALID_MODEL, "%s has no value; export the model again", label);
  if (kind >= KILN_COUNT(value_fields) || !value_fields[kind])
    kiln_raise(KILN_UNSUPPORTED,
               "%s is a list of tensors, graphs or types, which no supported operator takes; replace the node", label);
  return kind;
}

static void read_floats(kiln_reader *reader, kiln_message message, int number, kiln_attribute *attribute) {
  kiln_numbers numbers = {message, number, KILN_WIRE_FIXED32};
  for (uint64_t bits; kiln_numbers_next(&numbers, &bits);) {
    float value;
    memcpy(&value, &bits, sizeof value);
    KILN_PUSH(reader->arena, attribute->floats, value);
  }
}

static void read_ints(kiln_reader *reader, kiln_message message, int number, kiln_attribute *attribute) {
  kiln_numbers numbers = {message, number, KILN_WIRE_VARINT};
  for (uint64_t bits; kiln_numbers_next(&numbers, &bits);) KILN_PUSH(reader->arena, attribute->ints, (int64_t)bits);
}

/* Unlike a name, such a string may hold a zero byte, and then ends there: plug-in exporters write the terminator. */
static void read_strings(kiln_reader *reader, kiln_message message, int number, kiln_attribute *attribute) {
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number != number) continue;
    kiln_bytes bytes = kiln_field_bytes(&field);
    KILN_PUSH(reader->arena, attribute->strings,
              kiln_string(reader->arena, bytes.data, strnlen(bytes.data, bytes.size)));
  }
}

/* A single value is 0 or "" if its field is left out, and the last one counts if the field is repeated. */
#define KEEP_ONE(arena, list, fallback)                  \
  do {                                                   \
    if (!(list).count) KILN_PUSH(arena, list, fallback); \
    (list).at[0] = (list).at[(list).count - 1];          \
    (list).count = 1;                                    \
  } while (0)

static void read_nested_value(kiln_reader *reader, kiln_message message, int kind, const char *label,
                              kiln_attribute *attribute) {
  kiln_field field;
  if (!kiln_message_find(message, value_fields[kind], &field))
    kiln_raise(KILN_INVALID_MODEL, "%s has no value; export the model again", label);
  kiln_message value = kiln_field_message(&field);
  if (kind == KILN_ATTRIBUTE_GRAPH) {
    kiln_source_graph *graph = KILN_NEW(reader->arena, kiln_source_graph, 1);
    if (++reader->depth > KILN_MOST_GRAPH_DEPTH)
      kiln_raise(KILN_UNSUPPORTED, "%s is nested more than the limit of %d graphs deep; flatten the control flow",
                 label, KILN_MOST_GRAPH_DEPTH);
    read_graph(reader, value, graph);
    reader->depth--;
    attribute->graph = graph;
  } else if (kind == KILN_ATTRIBUTE_TYPE) {
    kiln_port type = kiln_undeclared_port("");
    kiln_read_type(reader, value, label, &type);
    attribute->type = kiln_duplicate(reader->arena, &type, sizeof type);
  } else {
    kiln_weight tensor =
        (kind == KIND_SPARSE_TENSOR ? kiln_read_sparse_tensor : kiln_read_tensor)(reader, value, label);
    attribute->tensor = kiln_duplicate(reader->arena, &tensor, sizeof tensor);
  }
}

static kiln_attribute read_attribute(kiln_reader *reader, kiln_message message, const char *owner) {
  kiln_attribute attribute = {.name = kiln_message_string(reader->arena, message, ATTRIBUTE_NAME),
                              .reference = kiln_message_string(reader->arena, message, ATTRIBUTE_REFERENCE)};
  const char *label = kiln_sprintf(reader->scratch, "attribute '%s' of '%.200s'", attribute.name, owner);
  int kind = read_kind(message, label);
  attribute.kind = kind == KIND_SPARSE_TENSOR ? KILN_ATTRIBUTE_TENSOR : (kiln_attribute_kind)kind;
  if (attribute.reference[0]) {
    if (reader->in_function) return attribute;
    kiln_raise(KILN_INVALID_MODEL, "%s refers to a function's attribute, but is in no function; export the model again",
               label);
  }
  switch (kind) {
  case KILN_ATTRIBUTE_FLOAT:
  case KILN_ATTRIBUTE_FLOATS: read_floats(reader, message, value_fields[kind], &attribute); break;
  case KILN_ATTRIBUTE_INT:
  case KILN_ATTRIBUTE_INTS: read_ints(reader, message, value_fields[kind], &attribute); break;
  case KILN_ATTRIBUTE_STRING:
  case KILN_ATTRIBUTE_STRINGS: read_strings(reader, message, value_fields[kind], &attribute); break;
  default: read_nested_value(reader, message, kind, label, &attribute);
  }
  if (kind == KILN_ATTRIBUTE_FLOAT) KEEP_ONE(reader->arena, attribute.floats, 0);
  if (kind == KILN_ATTRIBUTE_INT) KEEP_ONE(reader->arena, attribute.ints, 0);
  if (kind == KILN_ATTRIBUTE_STRING) KEEP_ONE(reader->arena, attribute.strings, "");
  return attribute;
}

/* ---- Nodes and graphs */

static void add_attribute(kiln_reader *reader, kiln_message message, kiln_node *node) {
  kiln_attribute attribute = read_attribute(reader, message, node->label);
  /* The tensor is dense by now. */
  if (strcmp(node->op_type, "Constant") == 0 && strcmp(attribute.name, "sparse_value") == 0) attribute.name = "value";
  if (node->attributes.count == KILN_MOST_ATTRIBUTES)
    kiln_raise(KILN_UNSUPPORTED,
               "node '%s' has more than the limit of %d attributes; remove those that it does not use", node->label,
               KILN_MOST_ATTRIBUTES);
  KILN_EACH(earlier, node->attributes) {
    if (strcmp(earlier->name, attribute.name) == 0)
      kiln_raise(KILN_INVALID_MODEL, "node '%s' (%s) has the attribute '%s' twice; remove one", node->label,
                 node->op_type, attribute.name);
  }
  KILN_PUSH(reader->arena, node->attributes, attribute);
}

static kiln_node read_node(kiln_reader *reader, kiln_message message) {
  if (++reader->node_count > KILN_MOST_NODES)
    kiln_raise(KILN_UNSUPPORTED, "the model has more than the limit of %d nodes; split it", KILN_MOST_NODES);
  kiln_arena *arena = reader->arena;
  kiln_node node = {.name = kiln_message_string(arena, message, NODE_NAME),
                    .op_type = kiln_message_string(arena, message, NODE_OP_TYPE),
                    .domain = read_domain(reader, message, NODE_DOMAIN),
                    .overload = kiln_message_string(arena, message, NODE_OVERLOAD)};
  kiln_field field;
  for (kiln_message rest = message; kiln_message_next(&rest, &field);) {
    if (field.number == NODE_INPUT) KILN_PUSH(arena, node.inputs, kiln_field_string(arena, &field));
    if (field.number == NODE_OUTPUT) KILN_PUSH(arena, node.outputs, kiln_field_string(arena, &field));
  }
  kiln_list_first_output(arena, &node);
  node.label = node.name;
  for (int i = 0; i < node.outputs.count && !node.label[0]; i++) node.label = node.outputs.at[i];
  if (!node.op_type[0])
    kiln_raise(KILN_INVALID_MODEL, "node '%s' names no operator; export the model again", node.label);
  while (kiln_message_next(&message, &field))
    if (field.number == NODE_ATTRIBUTE) add_attribute(reader, kiln_field_message(&field), &node);
  return node;
}

static const char *required_name(const char *name, const char *what) {
  if (!name[0]) kiln_raise(KILN_INVALID_MODEL, "%s has no name; export the model again", what);
  return name;
}

static kiln_port read_port(kiln_reader *reader, kiln_message message, const char *name, bool binding) {
  kiln_port port = kiln_undeclared_port(required_name(name, "an input or output of a graph"));
  kiln_field field;
  kiln_message type = kiln_message_find(message, PORT_TYPE, &field) ? kiln_field_message(&field) : (kiln_message){0};
  kiln_read_type(reader, type, binding ? kiln_sprintf(reader->scratch, "input '%s'", name) : NULL, &port);
  return port;
}

static void read_ports(kiln_reader *reader, kiln_message message, kiln_source_graph *graph) {
  kiln_table weights = {.arena = reader->scratch};
  KILN_EACH(weight, graph->weights) {
    const char *name = required_name(weight->name, "a weight");
    *kiln_table_slot(&weights, name, strlen(name)) = weight;
  }
  bool outermost = reader->depth == 0;
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number != GRAPH_INPUT && field.number != GRAPH_OUTPUT) continue;
    kiln_message port = kiln_field_message(&field);
    const char *name = kiln_message_string(reader->arena, port, PORT_NAME);
    if (field.number == GRAPH_OUTPUT) KILN_PUSH(reader->arena, graph->outputs, read_port(reader, port, name, false));
    else if (!kiln_table_find(&weights, name, strlen(name)))
      KILN_PUSH(reader->arena, graph->inputs, read_port(reader, port, name, outermost));
  }
}

static void read_graph(kiln_reader *reader, kiln_message message, kiln_source_graph *graph) {
  kiln_arena *arena = reader->arena;
  graph->name = "";
  kiln_message rest = message;
  for (kiln_field field; kiln_message_next(&rest, &field);) {
    switch (field.number) {
    case GRAPH_NAME: graph->name = kiln_field_string(arena, &field); break;
    case GRAPH_NODE: KILN_PUSH(arena, graph->nodes, read_node(reader, kiln_field_message(&field))); break;
    case GRAPH_INITIALIZER:
      KILN_PUSH(arena, graph->weights, kiln_read_initializer(reader, kiln_field_message(&field)));
      break;
    case GRAPH_SPARSE_INITIALIZER:
      KILN_PUSH(arena, graph->weights, kiln_read_sparse_tensor(reader, kiln_field_message(&field), NULL));
      break;
    default: break;
    }
  }
  read_ports(reader, message, graph);
}

/* ---- Functions and the model */

static kiln_port function_port(kiln_reader *reader, const kiln_field *field) {
  return kiln_undeclared_port(
      required_name(kiln_field_string(reader->arena, field), "an input or output of a function"));
}

static kiln_function read_function(kiln_reader *reader, kiln_message message) {
  kiln_arena *arena = reader->arena;
  kiln_function function = {.name = required_name(kiln_message_string(arena, message, FUNCTION_NAME), "a function"),
                            .domain = read_domain(reader, message, FUNCTION_DOMAIN),
                            .overload = kiln_message_string(arena, message, FUNCTION_OVERLOAD)};
  kiln_source_graph *body = &function.body;
  body->name = function.name;
  for (kiln_field field; kiln_message_next(&message, &field);) {
    reader->in_function = field.number == FUNCTION_NODE;
    switch (field.number) {
    case FUNCTION_INPUT: KILN_PUSH(arena, body->inputs, function_port(reader, &field)); break;
    case FUNCTION_OUTPUT: KILN_PUSH(arena, body->outputs, function_port(reader, &field)); break;
    case FUNCTION_NODE: KILN_PUSH(arena, body->nodes, read_node(reader, kiln_field_message(&field))); break;
    case FUNCTION_OPSET: KILN_PUSH(arena, function.opsets, read_opset(reader, kiln_field_message(&field))); break;
    case FUNCTION_DEFAULT:
      KILN_PUSH(arena, function.defaults, read_attribute(reader, kiln_field_message(&field), function.name));
      break;
    default: break;
    }
  }
  reader->in_function = false;
  kiln_sort_graph(reader->scratch, body);
  KILN_EACH(attribute, function.defaults) {
    if (attribute->graph) kiln_sort_graph(reader->scratch, (kiln_source_graph *)attribute->graph);
  }
  return function;
}

static kiln_message only_graph(kiln_message message) {
  kiln_message graph = {0};
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number != MODEL_GRAPH) continue;
    if (graph.at) kiln_raise(KILN_INVALID_MODEL, "the file holds two models, one after the other; save it afresh");
    graph = kiln_field_message(&field);
  }
  if (graph.at) return graph;
  kiln_raise(KILN_INVALID_MODEL,
             "the file holds no ONNX graph: it is truncated, or is another kind of protocol buffer, "
             "such as a tensor or a TensorFlow model; give a model that was exported to ONNX");
}

/* Walks the outermost fields. That is where a file of another kind fails, and then it is told what it is. */
static kiln_message find_graph(kiln_bytes file) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_status status = kiln_caught();
    kiln_file_kind kind = kiln_identify_file(file);
    if (!kind.what) kiln_raise_status(status);
    kiln_status_destroy(status);
    kiln_raise(KILN_INVALID_MODEL, "the file is not an ONNX model: it is %s; %s", kind.what, kind.remedy);
  }
  kiln_message graph = only_graph(kiln_message_of(file));
  kiln_trap_end(&trap);
  return graph;
}

const kiln_model *kiln_onnx_read(kiln_arena *arena, kiln_bytes file, const kiln_onnx_storage *storage) {
  kiln_message graph = find_graph(file), message = kiln_message_of(file);
  kiln_reader reader = kiln_reader_create(arena, storage);
  kiln_model *model = KILN_NEW(arena, kiln_model, 1);
  model->ir_version = read_version(message, MODEL_IR_VERSION);
  model->producer = kiln_message_string(arena, message, MODEL_PRODUCER);
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number == MODEL_OPSET) KILN_PUSH(arena, model->opsets, read_opset(&reader, kiln_field_message(&field)));
    if (field.number == MODEL_FUNCTION)
      KILN_PUSH(arena, model->functions, read_function(&reader, kiln_field_message(&field)));
  }
  if (!model->opsets.count)
    kiln_raise(KILN_INVALID_MODEL,
               "the model names no opset, so it is truncated or very old; download or export it again");
  kiln_model_index_functions(arena, model);

  read_graph(&reader, graph, &model->graph);
  if (!model->graph.outputs.count) kiln_raise(KILN_INVALID_MODEL, "the model has no outputs; mark at least one");
  kiln_sort_graph(reader.scratch, &model->graph);
  kiln_arena_destroy(reader.scratch);
  return model;
}

kiln_onnx_storage kiln_onnx_storage_beside(kiln_arena *arena, const char *path) {
  const char *resolved = kiln_path_resolve(arena, path);
  return (kiln_onnx_storage){.folder = kiln_path_folder(arena, path),
                             .linked_folder = resolved ? kiln_path_folder(arena, resolved) : NULL};
}

const kiln_model *kiln_onnx_read_file(kiln_arena *arena, kiln_bytes file, const char *path) {
  kiln_onnx_storage storage = kiln_onnx_storage_beside(arena, path);
  return kiln_onnx_read(arena, file, &storage);
}
