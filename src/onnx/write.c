/* Writes a source graph as a ModelProto. */
#include <string.h>

#include "base/text.h"
#include "onnx/onnx.h"
#include "onnx/schema.h"
#include "onnx/wire.h"

enum {
  LEAST_EXTERNAL_BYTES = 1024, /* ONNX's shape inference needs the values of small tensors, and reads no other file. */
  EXTERNAL_ALIGNMENT = 64,
  PIECE_ELEMENTS = 1 << 20, /* A multiple of 4, so that packed pieces are whole bytes. */
  FIRST_IR_WITHOUT_WEIGHT_INPUTS = 4
};

typedef struct {
  kiln_encoder out;
  kiln_onnx_external *external;
  kiln_names references; /* the attributes that the function being written refers to */
} model_writer;

/* ---- Tensors */

/* Encodes `count` elements from `first` on as `dtype`. `to` has room for them unpacked. */
static void encode_elements(uint8_t *to, kiln_dtype dtype, const kiln_weight *weight, int64_t first, int64_t count) {
  if (weight->packed) {
    const char *from = (const char *)weight->data + kiln_onnx_data_bytes(dtype, first);
    memcpy(to, from, kiln_onnx_data_bytes(dtype, count));
    kiln_file_evict(from, kiln_onnx_data_bytes(dtype, count));
    return;
  }
  size_t width = kiln_dtype_bytes(weight->data_dtype);
  const char *from = (const char *)weight->data + (size_t)first * width;
  if (dtype == weight->data_dtype) memcpy(to, from, (size_t)count * width); /* keeps the bits of every NaN */
  else kiln_cast_elements(to, dtype, 1, from, weight->data_dtype, 1, count);
  kiln_file_evict(from, (size_t)count * width);
  if (kiln_onnx_elements_per_byte(dtype) == 1) return;
  int bits = kiln_dtype_bits(dtype);
  for (int64_t i = 0; i < count; i++) {
    int element = to[i] & ((1 << bits) - 1), shift = (int)(i * bits & 7);
    uint8_t *packed = &to[i * bits >> 3];
    *packed = (uint8_t)((shift ? *packed : 0) | element << shift);
  }
}

static void write_raw_data(kiln_encoder *out, const kiln_weight *weight) {
  int64_t count = kiln_weight_count(weight);
  size_t start = kiln_encode_begin(out, TENSOR_RAW_DATA);
  uint8_t *space = kiln_encode_space(out, (size_t)count * kiln_dtype_bytes(weight->dtype));
  if (count) encode_elements(space, weight->dtype, weight, 0, count);
  out->size = start + kiln_onnx_data_bytes(weight->dtype, count);
  kiln_encode_end(out, start);
}

static void write_entry(kiln_encoder *out, const char *key, const char *value) {
  size_t start = kiln_encode_begin(out, TENSOR_EXTERNAL_ENTRY);
  kiln_encode_string(out, ENTRY_KEY, key);
  kiln_encode_string(out, ENTRY_VALUE, value);
  kiln_encode_end(out, start);
}

static void place_externally(model_writer *writer, const kiln_weight *weight, kiln_dtype stored) {
  kiln_encoder *out = &writer->out;
  kiln_onnx_external *external = writer->external;
  size_t offset = (size_t)kiln_round_up((int64_t)external->size, EXTERNAL_ALIGNMENT);
  size_t bytes = kiln_onnx_data_bytes(stored, kiln_weight_count(weight));
  KILN_PUSH(out->arena, external->placements, (kiln_onnx_placement){weight, stored, offset});
  external->size = offset + bytes;
  write_entry(out, "location", external->location);
  write_entry(out, "offset", kiln_sprintf(out->arena, "%zu", offset));
  write_entry(out, "length", kiln_sprintf(out->arena, "%zu", bytes));
  if (stored != weight->dtype) write_entry(out, ENTRY_STORED_TYPE, kiln_sprintf(out->arena, "%d", stored));
  kiln_encode_integer(out, TENSOR_LOCATION, LOCATION_EXTERNAL);
}

static kiln_dtype stored_dtype(const kiln_onnx_external *external, const kiln_weight *weight) {
  if (!external || !external->narrowed) return weight->dtype;
  if (weight->data_dtype != weight->dtype) return weight->data_dtype;
  const kiln_dtype *narrowed = kiln_table_find(external->narrowed, &weight, sizeof(const kiln_weight *));
  return narrowed ? *narrowed : weight->dtype;
}

static void write_tensor_fields(model_writer *writer, const kiln_weight *weight) {
  kiln_encoder *out = &writer->out;
  for (int i = 0; i < weight->rank; i++) kiln_encode_integer(out, TENSOR_DIMS, weight->dims[i]);
  kiln_encode_integer(out, TENSOR_DTYPE, weight->dtype);
  kiln_encode_string(out, TENSOR_NAME, weight->name);
  if (weight->dtype == (kiln_dtype)DTYPE_STRING) {
    kiln_field field;
    for (kiln_message tensor = *(const kiln_message *)weight->data; kiln_message_next(&tensor, &field);)
      if (field.number == TENSOR_STRING_DATA) kiln_encode_bytes(out, field.number, kiln_field_bytes(&field));
    return;
  }
  if (kiln_weight_is_missing(weight)) {
    write_entry(out, ENTRY_STRIPPED, "1");
    kiln_encode_integer(out, TENSOR_LOCATION, LOCATION_EXTERNAL);
    return;
  }
  kiln_dtype stored = stored_dtype(writer->external, weight);
  bool large = kiln_onnx_data_bytes(stored, kiln_weight_count(weight)) >= LEAST_EXTERNAL_BYTES;
  if (writer->external && (large || stored != weight->dtype)) place_externally(writer, weight, stored);
  else write_raw_data(out, weight);
}

static void write_tensor(model_writer *writer, int number, const kiln_weight *weight) {
  size_t start = kiln_encode_begin(&writer->out, number);
  write_tensor_fields(writer, weight);
  kiln_encode_end(&writer->out, start);
}

kiln_bytes kiln_onnx_write_tensor(kiln_arena *arena, const kiln_weight *weight) {
  model_writer writer = {.out = {.arena = arena}};
  write_tensor_fields(&writer, weight);
  return (kiln_bytes){writer.out.data, writer.out.size};
}

void kiln_onnx_write_external(kiln_arena *scratch, const kiln_onnx_external *external,
                              void (*write)(void *user, const void *data, size_t size), void *user) {
  static const char padding[EXTERNAL_ALIGNMENT];
  uint8_t *piece = kiln_allocate(scratch, PIECE_ELEMENTS, sizeof(double));
  size_t written = 0;
  KILN_EACH(placement, external->placements) {
    write(user, padding, placement->offset - written);
    int64_t total = kiln_weight_count(placement->weight);
    for (int64_t first = 0; first < total; first += PIECE_ELEMENTS) {
      int64_t count = KILN_MIN(total - first, PIECE_ELEMENTS);
      encode_elements(piece, placement->stored_dtype, placement->weight, first, count);
      write(user, piece, kiln_onnx_data_bytes(placement->stored_dtype, count));
    }
    written = placement->offset + kiln_onnx_data_bytes(placement->stored_dtype, total);
  }
}

/* ---- Types */

static void write_tensor_type(kiln_encoder *out, const kiln_port *port) {
  size_t tensor = kiln_encode_begin(out, TYPE_TENSOR);
  if (port->dtype) kiln_encode_integer(out, TYPE_ELEMENT, port->dtype);
  if (port->rank >= 0) {
    size_t shape = kiln_encode_begin(out, TYPE_SHAPE);
    for (int i = 0; i < port->rank; i++) {
      size_t dim = kiln_encode_begin(out, SHAPE_DIM);
      if (port->dims[i] >= 0) kiln_encode_integer(out, DIM_VALUE, port->dims[i]);
      else if (port->dim_names[i][0]) kiln_encode_string(out, DIM_NAME, port->dim_names[i]);
      kiln_encode_end(out, dim);
    }
    kiln_encode_end(out, shape);
  }
  kiln_encode_end(out, tensor);
}

static void write_type(kiln_encoder *out, int number, const kiln_port *port, kiln_port_kind kind) {
  size_t type = kiln_encode_begin(out, number);
  if (kind == KILN_PORT_TENSOR) {
    write_tensor_type(out, port);
  } else {
    size_t wrapper = kiln_encode_begin(out, kind == KILN_PORT_SEQUENCE ? TYPE_SEQUENCE : TYPE_OPTIONAL);
    write_type(out, TYPE_ELEMENT, port, kind == KILN_PORT_OPTIONAL_SEQUENCE ? KILN_PORT_SEQUENCE : KILN_PORT_TENSOR);
    kiln_encode_end(out, wrapper);
  }
  kiln_encode_end(out, type);
}

static void write_port(kiln_encoder *out, int number, const kiln_port *port) {
  size_t start = kiln_encode_begin(out, number);
  kiln_encode_string(out, PORT_NAME, port->name);
  if (port->dtype || port->rank >= 0 || port->kind != KILN_PORT_TENSOR) write_type(out, PORT_TYPE, port, port->kind);
  kiln_encode_end(out, start);
}

/* ---- Graphs */

static void write_graph(model_writer *writer, int number, const kiln_source_graph *graph);

static void write_optional_string(kiln_encoder *out, int number, const char *string) {
  if (string[0]) kiln_encode_string(out, number, string);
}

static void write_attribute(model_writer *writer, int number, const kiln_attribute *attribute) {
  kiln_encoder *out = &writer->out;
  kiln_attribute_kind kind = attribute->kind;
  size_t start = kiln_encode_begin(out, number);
  kiln_encode_string(out, ATTRIBUTE_NAME, attribute->name);
  KILN_EACH(value, attribute->floats)
    kiln_encode_float(out, kind == KILN_ATTRIBUTE_FLOAT ? ATTRIBUTE_FLOAT : ATTRIBUTE_FLOATS, *value);
  KILN_EACH(value, attribute->ints)
    kiln_encode_integer(out, kind == KILN_ATTRIBUTE_INT ? ATTRIBUTE_INT : ATTRIBUTE_INTS, *value);
  KILN_EACH(value, attribute->strings)
    kiln_encode_string(out, kind == KILN_ATTRIBUTE_STRING ? ATTRIBUTE_STRING : ATTRIBUTE_STRINGS, *value);
  if (attribute->tensor) write_tensor(writer, ATTRIBUTE_TENSOR, attribute->tensor);
  if (attribute->graph) write_graph(writer, ATTRIBUTE_GRAPH, attribute->graph);
  if (attribute->type) write_type(out, ATTRIBUTE_TYPE, attribute->type, attribute->type->kind);
  kiln_encode_integer(out, ATTRIBUTE_KIND, kind);
  write_optional_string(out, ATTRIBUTE_REFERENCE, attribute->reference);
  if (attribute->reference[0]) KILN_PUSH(out->arena, writer->references, attribute->reference);
  kiln_encode_end(out, start);
}

static void write_node(model_writer *writer, int number, const kiln_node *node) {
  kiln_encoder *out = &writer->out;
  size_t start = kiln_encode_begin(out, number);
  KILN_EACH(input, node->inputs) kiln_encode_string(out, NODE_INPUT, *input);
  KILN_EACH(output, node->outputs) kiln_encode_string(out, NODE_OUTPUT, *output);
  write_optional_string(out, NODE_NAME, node->name);
  kiln_encode_string(out, NODE_OP_TYPE, node->op_type);
  KILN_EACH(attribute, node->attributes) write_attribute(writer, NODE_ATTRIBUTE, attribute);
  write_optional_string(out, NODE_DOMAIN, node->domain);
  write_optional_string(out, NODE_OVERLOAD, node->overload);
  kiln_encode_end(out, start);
}

static void write_graph(model_writer *writer, int number, const kiln_source_graph *graph) {
  kiln_encoder *out = &writer->out;
  size_t start = kiln_encode_begin(out, number);
  KILN_EACH(node, graph->nodes) write_node(writer, GRAPH_NODE, node);
  kiln_encode_string(out, GRAPH_NAME, graph->name);
  KILN_EACH(weight, graph->weights) write_tensor(writer, GRAPH_INITIALIZER, weight);
  KILN_EACH(input, graph->inputs) write_port(out, GRAPH_INPUT, input);
  KILN_EACH(output, graph->outputs) write_port(out, GRAPH_OUTPUT, output);
  kiln_encode_end(out, start);
}

/* ---- Functions and the model */

static void write_opsets(kiln_encoder *out, int number, const kiln_opsets *opsets) {
  KILN_EACH(opset, *opsets) {
    size_t start = kiln_encode_begin(out, number);
    kiln_encode_string(out, OPSET_DOMAIN, opset->domain);
    kiln_encode_integer(out, OPSET_VERSION, opset->version);
    kiln_encode_end(out, start);
  }
}

/* ONNX wants each attribute that the body refers to declared once: by its default, or else by name. */
static void declare_attributes(model_writer *writer, const kiln_function *function) {
  kiln_table declared = {.arena = writer->out.arena};
  KILN_EACH(attribute, function->defaults) {
    *kiln_table_slot(&declared, attribute->name, strlen(attribute->name)) = attribute;
    write_attribute(writer, FUNCTION_DEFAULT, attribute);
  }
  KILN_EACH(name, writer->references) {
    void **slot = kiln_table_slot(&declared, *name, strlen(*name));
    if (!*slot) kiln_encode_string(&writer->out, FUNCTION_ATTRIBUTE_NAME, *name);
    *slot = name;
  }
  writer->references.count = 0;
}

static void write_function(model_writer *writer, const kiln_function *function) {
  kiln_encoder *out = &writer->out;
  size_t start = kiln_encode_begin(out, MODEL_FUNCTION);
  kiln_encode_string(out, FUNCTION_NAME, function->name);
  KILN_EACH(input, function->body.inputs) kiln_encode_string(out, FUNCTION_INPUT, input->name);
  KILN_EACH(output, function->body.outputs) kiln_encode_string(out, FUNCTION_OUTPUT, output->name);
  KILN_EACH(node, function->body.nodes) write_node(writer, FUNCTION_NODE, node);
  write_opsets(out, FUNCTION_OPSET, &function->opsets);
  kiln_encode_string(out, FUNCTION_DOMAIN, function->domain);
  declare_attributes(writer, function);
  write_optional_string(out, FUNCTION_OVERLOAD, function->overload);
  kiln_encode_end(out, start);
}

kiln_bytes kiln_onnx_write(kiln_arena *arena, const kiln_model *model, kiln_onnx_external *external) {
  model_writer writer = {.out = {.arena = arena}, .external = external};
  kiln_encode_integer(&writer.out, MODEL_IR_VERSION, KILN_MAX(model->ir_version, FIRST_IR_WITHOUT_WEIGHT_INPUTS));
  kiln_encode_string(&writer.out, MODEL_PRODUCER, model->producer);
  write_graph(&writer, MODEL_GRAPH, &model->graph);
  write_opsets(&writer.out, MODEL_OPSET, &model->opsets);
  KILN_EACH(function, model->functions) write_function(&writer, function);
  return (kiln_bytes){writer.out.data, writer.out.size};
}
