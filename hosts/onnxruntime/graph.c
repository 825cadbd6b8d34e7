/* From ONNX Runtime's graphs, which come through accessors, to networks. */
#include <string.h>

#include "provider.h"

enum { MOST_TRIAL_ELEMENTS = 1024 }; /* A larger constant decides nothing, and is not worth copying for a trial. */

nodes graph_nodes(job *j, const OrtGraph *graph) {
  nodes list;
  ORT(j, Graph_GetNumNodes, graph, &list.count);
  list.at = NEW(j, const OrtNode *, list.count);
  ORT(j, Graph_GetNodes, graph, list.at, list.count);
  return list;
}

values graph_inputs(job *j, const OrtGraph *graph) {
  values list;
  ORT(j, Graph_GetNumInputs, graph, &list.count);
  list.at = NEW(j, const OrtValueInfo *, list.count);
  ORT(j, Graph_GetInputs, graph, list.at, list.count);
  return list;
}

values node_values(job *j, const OrtNode *node, node_side side) {
  values list;
  if (side == NODE_INPUTS) ORT(j, Node_GetNumInputs, node, &list.count);
  else if (side == NODE_OUTPUTS) ORT(j, Node_GetNumOutputs, node, &list.count);
  else ORT(j, Node_GetNumImplicitInputs, node, &list.count);
  list.at = NEW(j, const OrtValueInfo *, list.count);
  if (side == NODE_INPUTS) ORT(j, Node_GetInputs, node, list.at, list.count);
  else if (side == NODE_OUTPUTS) ORT(j, Node_GetOutputs, node, list.at, list.count);
  else ORT(j, Node_GetImplicitInputs, node, list.at, list.count);
  return list;
}

/* ---- Tensors */

const char *value_name(job *j, const OrtValueInfo *value) {
  const char *name = "";
  if (value) ORT(j, GetValueInfoName, value, &name);
  return name;
}

size_t element_count(const kiln_tensor *tensor) {
  size_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= (size_t)tensor->shape[i];
  return count;
}

static kiln_tensor type_from(job *j, const OrtTensorTypeAndShapeInfo *info) {
  ONNXTensorElementDataType element;
  size_t rank;
  ORT(j, GetTensorElementType, info, &element);
  ORT(j, GetDimensionsCount, info, &rank);
  int64_t *shape = NEW(j, int64_t, rank);
  ORT(j, GetDimensions, info, shape, rank);
  return (kiln_tensor){(kiln_dtype)element, KILN_MEMORY_HOST, (int)rank, shape};
}

kiln_tensor value_type(job *j, const OrtValueInfo *value, const char ***out_axis_names) {
  const OrtTypeInfo *type;
  const OrtTensorTypeAndShapeInfo *info = NULL;
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  ORT(j, GetValueInfoTypeInfo, value, &type);
  if (type) ORT(j, GetOnnxTypeFromTypeInfo, type, &kind);
  if (kind != ONNX_TYPE_TENSOR) job_fail(j, ORT_NOT_IMPLEMENTED, "'%s' is not a dense tensor", value_name(j, value));
  ORT(j, CastTypeInfoToTensorInfo, type, &info);
  kiln_tensor tensor = type_from(j, info);
  if (!kiln_dtype_name(tensor.dtype))
    job_fail(j, ORT_NOT_IMPLEMENTED, "'%s' holds strings or another type that is not supported", value_name(j, value));
  if (out_axis_names) {
    *out_axis_names = NEW(j, const char *, (size_t)tensor.rank);
    ORT(j, GetSymbolicDimensions, info, *out_axis_names, (size_t)tensor.rank);
  }
  if (!ort->TensorTypeAndShape_HasShape(info)) tensor.rank = -1;
  return tensor;
}

/* ONNX Runtime packs the types that are narrower than a byte, and engines do not. */
static int packed_bits(kiln_dtype dtype) {
  if (dtype == KILN_INT4 || dtype == KILN_UINT4 || dtype == KILN_FLOAT4_E2M1) return 4;
  return dtype == KILN_INT2 || dtype == KILN_UINT2 ? 2 : 0;
}

static void release_info(void *info) { ort->ReleaseTensorTypeAndShapeInfo(info); }

kiln_tensor tensor_of(job *j, const OrtValue *value) {
  OrtTensorTypeAndShapeInfo *info;
  const void *data;
  ORT(j, GetTensorTypeAndShape, value, &info);
  job_defer(j, release_info, info);
  ORT(j, GetTensorData, value, &data);
  kiln_tensor tensor = type_from(j, info);
  tensor.data = (void *)data;
  size_t bits = (size_t)packed_bits(tensor.dtype), count = element_count(&tensor);
  if (!bits) return tensor;
  uint8_t *unpacked = tensor.data = NEW(j, uint8_t, count);
  for (size_t i = 0; i < count; i++)
    unpacked[i] = ((const uint8_t *)data)[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
  return tensor;
}

/* ---- Nodes */

static void *read_attribute(job *j, const OrtOpAttr *attribute, OrtOpAttrType type, size_t *out_bytes) {
  *out_bytes = 0;
  ort->ReleaseStatus(ort->ReadOpAttr(attribute, type, NULL, 0, out_bytes)); /* It fails, and gives the size. */
  void *data = job_allocate(j, *out_bytes, 1);
  if (*out_bytes) ORT(j, ReadOpAttr, attribute, type, data, *out_bytes, out_bytes);
  return data;
}

static void release_value(void *value) { ort->ReleaseValue(value); }

static kiln_network_attribute convert_attribute(job *j, const OrtOpAttr *attribute) {
  const char *name;
  OrtOpAttrType type;
  ORT(j, OpAttr_GetName, attribute, &name);
  ORT(j, OpAttr_GetType, attribute, &type);
  if (type == ORT_OP_ATTR_TENSOR) {
    OrtValue *value;
    ORT(j, OpAttr_GetTensorAttributeAsOrtValue, attribute, &value);
    job_defer(j, release_value, value);
    kiln_tensor *tensor = NEW(j, kiln_tensor, 1);
    *tensor = tensor_of(j, value);
    return (kiln_network_attribute){name, KILN_HOLDS_TENSOR, tensor};
  }
  if (type < ORT_OP_ATTR_INT || type > ORT_OP_ATTR_STRINGS)
    job_fail(j, ORT_NOT_IMPLEMENTED, "attribute '%s' is a graph or a type", name);
  size_t bytes;
  const char *data = read_attribute(j, attribute, type, &bytes);
  switch (type) {
  case ORT_OP_ATTR_INT: return (kiln_network_attribute){name, KILN_HOLDS_INT, data};
  case ORT_OP_ATTR_FLOAT: return (kiln_network_attribute){name, KILN_HOLDS_FLOAT, data};
  case ORT_OP_ATTR_INTS: return (kiln_network_attribute){name, KILN_HOLDS_INTS, data, (int)(bytes / sizeof(int64_t))};
  case ORT_OP_ATTR_FLOATS: return (kiln_network_attribute){name, KILN_HOLDS_FLOATS, data, (int)(bytes / sizeof(float))};
  default: break;
  }
  const char **strings = NEW(j, const char *, bytes);
  int count = 0;
  for (const char *at = strings[0] = data; at < data + bytes; at += strlen(at) + 1) strings[count++] = at;
  return (kiln_network_attribute){name, type == ORT_OP_ATTR_STRING ? KILN_HOLDS_STRING : KILN_HOLDS_STRINGS, strings,
                                  count};
}

static const char **names_of(job *j, values list) {
  const char **names = NEW(j, const char *, list.count);
  for (size_t i = 0; i < list.count; i++) names[i] = value_name(j, list.at[i]);
  return names;
}

static void add_node(job *j, kiln_network *network, const OrtNode *node) {
  values inputs = node_values(j, node, NODE_INPUTS), outputs = node_values(j, node, NODE_OUTPUTS);
  size_t count;
  ORT(j, Node_GetNumAttributes, node, &count);
  const OrtOpAttr **given = NEW(j, const OrtOpAttr *, count);
  ORT(j, Node_GetAttributes, node, given, count);
  kiln_network_attribute *attributes = NEW(j, kiln_network_attribute, count);
  for (size_t i = 0; i < count; i++) {
    /* They come in a hash table's order, on which the key in the engine cache must not depend. */
    kiln_network_attribute next = convert_attribute(j, given[i]);
    size_t place = i;
    for (; place && strcmp(attributes[place - 1].name, next.name) > 0; place--)
      attributes[place] = attributes[place - 1];
    attributes[place] = next;
  }
  kiln_network_node made = {
      NULL, (int)inputs.count, names_of(j, inputs), (int)outputs.count, names_of(j, outputs), (int)count, attributes};
  ORT(j, Node_GetOperatorType, node, &made.op_type);
  ORT(j, Node_GetName, node, &made.name);
  ORT(j, Node_GetDomain, node, &made.domain);
  job_check_kiln(j, kiln_network_add_node(network, &made));
}

/* ---- Networks */

static void release_network(void *network) { kiln_network_destroy(network); }

static kiln_network *empty_network(job *j, const OrtGraph *graph) {
  size_t count;
  ORT(j, Graph_GetNumOperatorSets, graph, &count);
  const char **domains = NEW(j, const char *, count);
  int64_t *versions = NEW(j, int64_t, count), opset = 0;
  ORT(j, Graph_GetOperatorSets, graph, domains, versions, count);
  for (size_t i = 0; i < count; i++)
    if (!*domains[i] || !strcmp(domains[i], "ai.onnx")) opset = versions[i];
  kiln_network *network;
  job_check_kiln(j, kiln_network_create((int)opset, &network));
  job_defer(j, release_network, network);
  return network;
}

static bool has(const kiln_network *network, kiln_network_list list, const char *name) {
  for (int i = 0; i < kiln_network_count(network, list); i++)
    if (!strcmp(kiln_network_name(network, list, i), name)) return true;
  return false;
}

static bool is_constant(job *j, const OrtValueInfo *value) {
  bool constant = false;
  if (value) ORT(j, ValueInfo_IsConstantInitializer, value, &constant);
  return constant;
}

static void add_input(job *j, kiln_network *network, const OrtValueInfo *value) {
  const char **axes;
  kiln_tensor type = value_type(j, value, &axes);
  job_check_kiln(j, kiln_network_set_input(network, kiln_network_count(network, KILN_NETWORK_INPUTS),
                                           value_name(j, value), type.dtype, type.rank, type.shape, axes));
}

static void add_constant(job *j, kiln_network *network, const OrtValueInfo *value) {
  const OrtValue *held;
  ORT(j, ValueInfo_GetInitializerValue, value, &held);
  kiln_tensor tensor = tensor_of(j, held);
  job_check_kiln(j, kiln_network_set_constant(network, value_name(j, value), &tensor));
}

static bool is_new(job *j, const kiln_network *network, const OrtValueInfo *value) {
  const char *name = value_name(j, value);
  return *name && !has(network, KILN_NETWORK_INPUTS, name) && !has(network, KILN_NETWORK_CONSTANTS, name);
}

static void require_whole_bytes(job *j, const OrtValueInfo *value) {
  if (packed_bits(value_type(j, value, NULL).dtype))
    job_fail(j, ORT_NOT_IMPLEMENTED, "'%s' is narrower than a byte, and no constant", value_name(j, value));
}

kiln_network *network_of_node(job *j, const OrtGraph *graph, const OrtNode *node) {
  kiln_network *network = empty_network(j, graph);
  values inputs = node_values(j, node, NODE_INPUTS), outputs = node_values(j, node, NODE_OUTPUTS);
  for (size_t i = 0; i < inputs.count; i++) {
    if (!is_new(j, network, inputs.at[i])) continue;
    bool constant = is_constant(j, inputs.at[i]);
    kiln_tensor type = value_type(j, inputs.at[i], NULL);
    if (!constant) require_whole_bytes(j, inputs.at[i]);
    if (constant && element_count(&type) <= MOST_TRIAL_ELEMENTS) add_constant(j, network, inputs.at[i]);
    else add_input(j, network, inputs.at[i]);
  }
  for (size_t i = 0; i < outputs.count; i++)
    if (outputs.at[i]) require_whole_bytes(j, outputs.at[i]);
  add_node(j, network, node);
  return network;
}

kiln_network *network_of_region(job *j, const OrtGraph *graph, const OrtNode *fused) {
  kiln_network *network = empty_network(j, graph);
  values inputs = node_values(j, fused, NODE_INPUTS), outputs = node_values(j, fused, NODE_OUTPUTS);
  for (size_t i = 0; i < inputs.count; i++) add_input(j, network, inputs.at[i]);
  nodes members = graph_nodes(j, graph);
  for (size_t n = 0; n < members.count; n++) {
    values read = node_values(j, members.at[n], NODE_INPUTS);
    for (size_t i = 0; i < read.count; i++)
      if (is_constant(j, read.at[i]) && is_new(j, network, read.at[i])) add_constant(j, network, read.at[i]);
    add_node(j, network, members.at[n]);
  }
  for (size_t i = 0; i < outputs.count; i++)
    job_check_kiln(j, kiln_network_mark_output(network, value_name(j, outputs.at[i])));
  return network;
}
