/* The field numbers of ONNX's messages, and how its tensors are encoded. */
#pragma once

#include "base/dtype.h"

enum { MODEL_IR_VERSION = 1, MODEL_PRODUCER = 2, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_FUNCTION = 25 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };

enum {
  FUNCTION_NAME = 1,
  FUNCTION_INPUT = 4,
  FUNCTION_OUTPUT = 5,
  FUNCTION_ATTRIBUTE_NAME = 6,
  FUNCTION_NODE = 7,
  FUNCTION_OPSET = 9,
  FUNCTION_DOMAIN = 10,
  FUNCTION_DEFAULT = 11,
  FUNCTION_OVERLOAD = 13
};

enum {
  GRAPH_NODE = 1,
  GRAPH_NAME = 2,
  GRAPH_INITIALIZER = 5,
  GRAPH_INPUT = 11,
  GRAPH_OUTPUT = 12,
  GRAPH_VALUE_INFO = 13,
  GRAPH_SPARSE_INITIALIZER = 15
};

enum {
  NODE_INPUT = 1,
  NODE_OUTPUT = 2,
  NODE_NAME = 3,
  NODE_OP_TYPE = 4,
  NODE_ATTRIBUTE = 5,
  NODE_DOMAIN = 7,
  NODE_OVERLOAD = 8
};

enum {
  ATTRIBUTE_NAME = 1,
  ATTRIBUTE_FLOAT = 2,
  ATTRIBUTE_INT = 3,
  ATTRIBUTE_STRING = 4,
  ATTRIBUTE_TENSOR = 5,
  ATTRIBUTE_GRAPH = 6,
  ATTRIBUTE_FLOATS = 7,
  ATTRIBUTE_INTS = 8,
  ATTRIBUTE_STRINGS = 9,
  ATTRIBUTE_TYPE = 14,
  ATTRIBUTE_KIND = 20,
  ATTRIBUTE_REFERENCE = 21,
  ATTRIBUTE_SPARSE_TENSOR = 22
};
/* A value of ATTRIBUTE_KIND beyond those of kiln_attribute_kind. */
enum { KIND_SPARSE_TENSOR = 11 };

enum { PORT_NAME = 1, PORT_TYPE = 2 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_OPTIONAL = 9 };
/* Within each of those three. The element of a tensor is a number type, and that of the others is a type. */
enum { TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_DIM = 1 };
enum { DIM_VALUE = 1, DIM_NAME = 2 };

enum {
  TENSOR_DIMS = 1,
  TENSOR_DTYPE = 2,
  TENSOR_FLOAT_DATA = 4,
  TENSOR_INT32_DATA = 5,
  TENSOR_STRING_DATA = 6,
  TENSOR_INT64_DATA = 7,
  TENSOR_NAME = 8,
  TENSOR_RAW_DATA = 9,
  TENSOR_DOUBLE_DATA = 10,
  TENSOR_UINT64_DATA = 11,
  TENSOR_EXTERNAL_ENTRY = 13,
  TENSOR_LOCATION = 14
};
enum { DTYPE_STRING = 8, DTYPE_COMPLEX64 = 14, DTYPE_COMPLEX128 = 15 };
enum { LOCATION_EXTERNAL = 1 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };

/* In engine files only: an external data entry that gives the number of the type that the data is stored in. */
#define ENTRY_STORED_TYPE "stored_type"
/* In engine files only: the one external data entry of a weight that is left out. */
#define ENTRY_STRIPPED "stripped"

/* Types of 2 and 4 bits are packed, the first element in the lowest bits. */
static inline int kiln_onnx_elements_per_byte(kiln_dtype dtype) {
  int bits = kiln_dtype_bits(dtype);
  return bits == 2 || bits == 4 ? 8 / bits : 1;
}

static inline size_t kiln_onnx_data_bytes(kiln_dtype dtype, int64_t count) {
  size_t per_byte = (size_t)kiln_onnx_elements_per_byte(dtype);
  return ((size_t)count + per_byte - 1) / per_byte * kiln_dtype_bytes(dtype);
}
