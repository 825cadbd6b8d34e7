/* A small ONNX file that uses every part of the reader, and a folder to put files in. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "onnx/onnx.h"
#include "onnx/schema.h"
#include "onnx/wire.h"
#include "support.h"

/* Encodes the statements that follow as the content of field `number`. */
#define IN_FIELD(out, number) \
  for (size_t start_ = kiln_encode_begin(out, number), once_ = 1; once_; once_ = 0, kiln_encode_end(out, start_))

enum { SAMPLE_WEIGHT_COUNT = 256 };

static inline float sample_weight(int index) { return (float)index / 3; }

/* A float32 input or output of shape [batch, 256]. */
static inline void encode_port(kiln_encoder *out, int number, const char *name) {
  IN_FIELD(out, number) {
    kiln_encode_string(out, PORT_NAME, name);
    size_t type = kiln_encode_begin(out, PORT_TYPE), tensor = kiln_encode_begin(out, TYPE_TENSOR);
    kiln_encode_integer(out, TYPE_ELEMENT, KILN_FLOAT32);
    size_t shape = kiln_encode_begin(out, TYPE_SHAPE), dim = kiln_encode_begin(out, SHAPE_DIM);
    kiln_encode_string(out, DIM_NAME, "batch");
    kiln_encode_end(out, dim);
    dim = kiln_encode_begin(out, SHAPE_DIM);
    kiln_encode_integer(out, DIM_VALUE, SAMPLE_WEIGHT_COUNT);
    kiln_encode_end(out, dim);
    kiln_encode_end(out, shape);
    kiln_encode_end(out, tensor);
    kiln_encode_end(out, type);
  }
}

static inline void encode_node_head(kiln_encoder *out, const char *op_type, const char *input, const char *output) {
  kiln_encode_string(out, NODE_OP_TYPE, op_type);
  kiln_encode_string(out, NODE_INPUT, input);
  kiln_encode_string(out, NODE_OUTPUT, output);
}

static inline void encode_tensor_head(kiln_encoder *out, const char *name, kiln_dtype dtype, int64_t count) {
  kiln_encode_string(out, TENSOR_NAME, name);
  kiln_encode_integer(out, TENSOR_DTYPE, dtype);
  kiln_encode_integer(out, TENSOR_DIMS, count);
}

static inline void encode_opset(kiln_encoder *out, int number) {
  IN_FIELD(out, number) kiln_encode_integer(out, OPSET_VERSION, 17);
}

/* Holds 7 and 9 at positions 1 and 3 of 4. */
static inline void encode_sparse_weight(kiln_encoder *out) {
  IN_FIELD(out, SPARSE_VALUES) {
    encode_tensor_head(out, "sparse", KILN_INT8, 2);
    kiln_encode_bytes(out, TENSOR_RAW_DATA, (kiln_bytes){"\7\11", 2});
  }
  IN_FIELD(out, SPARSE_INDICES) {
    encode_tensor_head(out, "", KILN_INT64, 2);
    kiln_encode_integer(out, TENSOR_INT64_DATA, 1);
    kiln_encode_integer(out, TENSOR_INT64_DATA, 3);
  }
  kiln_encode_integer(out, SPARSE_DIMS, 4);
}

static inline void encode_weights(kiln_encoder *out) {
  float values[SAMPLE_WEIGHT_COUNT];
  for (int i = 0; i < SAMPLE_WEIGHT_COUNT; i++) values[i] = sample_weight(i);
  IN_FIELD(out, GRAPH_INITIALIZER) {
    encode_tensor_head(out, "w", KILN_FLOAT32, SAMPLE_WEIGHT_COUNT);
    kiln_encode_bytes(out, TENSOR_RAW_DATA, (kiln_bytes){values, sizeof values});
  }
  IN_FIELD(out, GRAPH_INITIALIZER) {
    encode_tensor_head(out, "nibbles", KILN_UINT4, 3);
    kiln_encode_bytes(out, TENSOR_RAW_DATA, (kiln_bytes){"\x21\x03", 2});
  }
  IN_FIELD(out, GRAPH_INITIALIZER) {
    encode_tensor_head(out, "flag", KILN_BOOL, 1);
    kiln_encode_integer(out, TENSOR_INT32_DATA, 5);
  }
  IN_FIELD(out, GRAPH_SPARSE_INITIALIZER) encode_sparse_weight(out);
}

static inline void encode_branch(kiln_encoder *out) {
  IN_FIELD(out, GRAPH_NODE) encode_node_head(out, "Neg", "sum", "negated");
  encode_port(out, GRAPH_OUTPUT, "negated");
}

static inline void encode_choice(kiln_encoder *out) {
  encode_node_head(out, "If", "flag", "y");
  IN_FIELD(out, NODE_ATTRIBUTE) {
    kiln_encode_string(out, ATTRIBUTE_NAME, "then_branch");
    size_t graph = kiln_encode_begin(out, ATTRIBUTE_GRAPH);
    encode_branch(out);
    kiln_encode_end(out, graph);
  }
  IN_FIELD(out, NODE_ATTRIBUTE) {
    kiln_encode_string(out, ATTRIBUTE_NAME, "numbers");
    kiln_encode_integer(out, ATTRIBUTE_INTS, -1);
    kiln_encode_integer(out, ATTRIBUTE_INTS, INT64_MAX);
  }
}

/* The If comes first, though its branch reads what the Add gives. */
static inline void encode_main_graph(kiln_encoder *out) {
  IN_FIELD(out, GRAPH_NODE) encode_choice(out);
  IN_FIELD(out, GRAPH_NODE) {
    encode_node_head(out, "Add", "x", "sum");
    kiln_encode_string(out, NODE_INPUT, "w");
  }
  encode_weights(out);
  encode_port(out, GRAPH_INPUT, "x");
  encode_port(out, GRAPH_INPUT, "w");
  encode_port(out, GRAPH_OUTPUT, "y");
}

static inline void encode_function(kiln_encoder *out) {
  kiln_encode_string(out, FUNCTION_NAME, "Leak");
  kiln_encode_string(out, FUNCTION_INPUT, "a");
  kiln_encode_string(out, FUNCTION_OUTPUT, "b");
  IN_FIELD(out, FUNCTION_NODE) {
    encode_node_head(out, "LeakyRelu", "a", "b");
    size_t attribute = kiln_encode_begin(out, NODE_ATTRIBUTE);
    kiln_encode_string(out, ATTRIBUTE_NAME, "alpha");
    kiln_encode_string(out, ATTRIBUTE_REFERENCE, "slope");
    kiln_encode_integer(out, ATTRIBUTE_KIND, KILN_ATTRIBUTE_FLOAT);
    kiln_encode_end(out, attribute);
  }
  encode_opset(out, FUNCTION_OPSET);
}

/* The graph comes last, so that no shorter part of the file is a whole model. */
static inline kiln_bytes sample_file(kiln_arena *arena) {
  kiln_encoder out = {.arena = arena};
  kiln_encode_integer(&out, MODEL_IR_VERSION, 8);
  encode_opset(&out, MODEL_OPSET);
  IN_FIELD(&out, MODEL_FUNCTION) encode_function(&out);
  IN_FIELD(&out, MODEL_GRAPH) encode_main_graph(&out);
  return (kiln_bytes){out.data, out.size};
}

/* A copy that the sanitizer guards on both sides, which it does not do for an arena's memory. */
static inline uint8_t *guarded_copy(kiln_arena *arena, kiln_bytes bytes) {
  uint8_t *copy = malloc(bytes.size + !bytes.size);
  assert_non_null(copy);
  kiln_arena_defer(arena, free, copy);
  return memcpy(copy, bytes.data, bytes.size);
}

static inline int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
  (void)about, (void)kind, (void)place;
  return remove(path);
}

static inline void remove_folder(void *path) { nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

/* For tests that make thousands of files, where a disk would take most of the time. */
static inline void prefer_memory_for_files(void) {
  if (!access("/dev/shm", W_OK)) setenv("TMPDIR", "/dev/shm", 0);
}

/* It ends with the arena. */
static inline const char *temporary_folder(kiln_arena *arena) {
  const char *parent = getenv("TMPDIR");
  char *path = (char *)kiln_sprintf(arena, "%s/kiln-test-XXXXXX", parent ? parent : "/tmp");
  assert_non_null(mkdtemp(path));
  kiln_arena_defer(arena, remove_folder, path);
  return path;
}

static inline const char *write_file(kiln_arena *arena, const char *folder, const char *name, kiln_bytes bytes) {
  const char *path = kiln_sprintf(arena, "%s/%s", folder, name);
  kiln_writer *writer = kiln_writer_create(arena, path);
  kiln_writer_write(writer, bytes.data, bytes.size);
  kiln_writer_commit(writer);
  return path;
}
