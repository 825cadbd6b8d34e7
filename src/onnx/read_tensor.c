/* Reads a TensorProto. Nothing is allocated for a tensor until the file is known to hold its elements. */
#include <stdlib.h>
#include <string.h>

#include "onnx/identify.h"
#include "onnx/reader.h"
#include "onnx/schema.h"

kiln_dtype kiln_onnx_dtype(int64_t number, const char *label) {
  if (number <= 0) kiln_raise(KILN_INVALID_MODEL, "%s has no element type; export it again", label);
  if (number == DTYPE_STRING)
    kiln_raise(KILN_UNSUPPORTED, "%s holds strings, which are not supported; handle text outside the model", label);
  if (number == DTYPE_COMPLEX64 || number == DTYPE_COMPLEX128)
    kiln_raise(KILN_UNSUPPORTED, "%s holds complex numbers, which are not supported; use pairs of real ones", label);
  if (number > INT16_MAX || !kiln_dtype_bytes((kiln_dtype)number))
    kiln_raise(KILN_UNSUPPORTED, "%s has the unknown element type %" PRId64 "; try a newer TensorKiln", label, number);
  return (kiln_dtype)number;
}

void kiln_onnx_check_size(kiln_arena *scratch, int rank, const int64_t *dims, const char *label) {
  int64_t count = 1;
  for (int i = 0; i < rank; i++)
    if (__builtin_mul_overflow(count, KILN_MAX(dims[i], 1), &count) || count > KILN_MOST_ELEMENTS)
      kiln_raise(KILN_INVALID_MODEL, "%s has the shape %s, which is too large for any machine; export it again", label,
                 kiln_dims_string(scratch, rank, dims));
}

static void read_dims(kiln_reader *reader, kiln_message message, int number, const char *label, kiln_weight *weight) {
  kiln_numbers dims = {message, number, KILN_WIRE_VARINT};
  for (uint64_t bits; kiln_numbers_next(&dims, &bits);) {
    int64_t size = (int64_t)bits;
    if (weight->rank == KILN_MAX_RANK)
      kiln_raise(KILN_UNSUPPORTED, "%s has more than the limit of %d axes; merge some", label, KILN_MAX_RANK);
    if (size < 0)
      kiln_raise(KILN_INVALID_MODEL, "axis %d of %s has the negative size %" PRId64 "; export it again", weight->rank,
                 label, size);
    weight->dims[weight->rank++] = size;
  }
  kiln_onnx_check_size(reader->scratch, weight->rank, weight->dims, label);
}

static size_t encoded_bytes(const kiln_weight *weight) {
  return kiln_onnx_data_bytes(weight->data_dtype, kiln_weight_count(weight));
}

static void check_length(kiln_reader *reader, const kiln_weight *weight, const char *label, uint64_t bytes) {
  if (bytes == encoded_bytes(weight)) return;
  kiln_raise(KILN_INVALID_MODEL, "%s has %" PRIu64 " bytes of data, but %s %s needs %zu; export it again", label, bytes,
             kiln_dtype_name(weight->data_dtype), kiln_dims_string(reader->scratch, weight->rank, weight->dims),
             encoded_bytes(weight));
}

static kiln_numbers typed_numbers(kiln_message message, kiln_dtype dtype) {
  switch (dtype) {
  case KILN_FLOAT32: return (kiln_numbers){message, TENSOR_FLOAT_DATA, KILN_WIRE_FIXED32};
  case KILN_FLOAT64: return (kiln_numbers){message, TENSOR_DOUBLE_DATA, KILN_WIRE_FIXED64};
  case KILN_INT64: return (kiln_numbers){message, TENSOR_INT64_DATA, KILN_WIRE_VARINT};
  case KILN_UINT32:
  case KILN_UINT64: return (kiln_numbers){message, TENSOR_UINT64_DATA, KILN_WIRE_VARINT};
  default: return (kiln_numbers){message, TENSOR_INT32_DATA, KILN_WIRE_VARINT};
  }
}

/* Floats that are packed in one run look just like raw data. */
static const void *typed_data_in_place(kiln_numbers numbers, size_t bytes) {
  if (numbers.type == KILN_WIRE_VARINT) return NULL;
  kiln_bytes run = {0};
  for (kiln_field field; kiln_message_next(&numbers.message, &field);) {
    if (field.number != numbers.number) continue;
    if (run.data || field.type != KILN_WIRE_BYTES) return NULL;
    run = kiln_field_bytes(&field);
  }
  return run.size == bytes ? run.data : NULL;
}

/* Each number of a typed field holds, in its low bits, what raw data would hold in that place. */
static const void *typed_data(kiln_reader *reader, kiln_message message, const char *label, const kiln_weight *weight) {
  kiln_numbers numbers = typed_numbers(message, weight->dtype);
  const void *in_place = typed_data_in_place(numbers, encoded_bytes(weight));
  if (in_place) return in_place;

  size_t width = kiln_dtype_bytes(weight->dtype), count = 0;
  uint64_t bits;
  for (kiln_numbers counter = numbers; kiln_numbers_next(&counter, &bits);) count++;
  check_length(reader, weight, label, count * width);
  char *data = kiln_allocate(reader->arena, count, width);
  for (size_t i = 0; i < count && kiln_numbers_next(&numbers, &bits); i++) memcpy(data + i * width, &bits, width);
  return data;
}

static uint64_t entry_number(const char *label, const char *key, const char *text) {
  size_t digits = strspn(text, "0123456789");
  if (!digits || digits > 18 || text[digits])
    kiln_raise(KILN_INVALID_MODEL, "the external data of %s has the invalid %s '%s'; export it again", label, key,
               text);
  return strtoull(text, NULL, 10);
}

static const void *external_data(kiln_reader *reader, kiln_message message, const char *label, kiln_weight *weight) {
  const char *location = "";
  uint64_t offset = 0, length = 0;
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number != TENSOR_EXTERNAL_ENTRY) continue;
    const char *key = kiln_message_string(reader->scratch, kiln_field_message(&field), ENTRY_KEY);
    const char *value = kiln_message_string(reader->scratch, kiln_field_message(&field), ENTRY_VALUE);
    if (strcmp(key, ENTRY_STRIPPED) == 0 && reader->storage.embedded.data && kiln_weight_count(weight)) return NULL;
    if (strcmp(key, "location") == 0) location = value;
    if (strcmp(key, "offset") == 0) offset = entry_number(label, key, value);
    if (strcmp(key, "length") == 0) length = entry_number(label, key, value);
    if (strcmp(key, ENTRY_STORED_TYPE) == 0 && reader->storage.embedded.data)
      weight->data_dtype = kiln_onnx_dtype((int64_t)entry_number(label, key, value), label);
  }
  if (length) check_length(reader, weight, label, length); /* It is optional, and some exporters write 0. */
  return kiln_external_data(reader, label, location, offset, encoded_bytes(weight));
}

static const void *encoded_data(kiln_reader *reader, kiln_message message, const char *label, kiln_weight *weight) {
  kiln_field field;
  if (kiln_message_find(message, TENSOR_LOCATION, &field) && kiln_field_integer(&field) == LOCATION_EXTERNAL)
    return external_data(reader, message, label, weight);
  kiln_bytes raw = kiln_message_find(message, TENSOR_RAW_DATA, &field) ? kiln_field_bytes(&field) : (kiln_bytes){0};
  if (!raw.size) return typed_data(reader, message, label, weight);
  check_length(reader, weight, label, raw.size);
  return raw.data;
}

/* Kernels rely on a bool being 0 or 1. */
static const void *strict_bools(kiln_arena *arena, const kiln_weight *weight) {
  int64_t count = kiln_weight_count(weight);
  const uint8_t *loose = weight->data;
  uint8_t seen = 0;
  for (int64_t i = 0; i < count; i++) seen |= loose[i];
  if (seen <= 1) return loose;
  uint8_t *strict = KILN_NEW(arena, uint8_t, count);
  for (int64_t i = 0; i < count; i++) strict[i] = loose[i] != 0;
  return strict;
}

static kiln_weight read_as_stored(kiln_reader *reader, kiln_message message, const char *label) {
  kiln_weight weight = {.name = kiln_message_string(reader->arena, message, TENSOR_NAME)};
  if (!label) label = kiln_sprintf(reader->scratch, "weight '%s'", weight.name);
  kiln_field field;
  int64_t type_number = kiln_message_find(message, TENSOR_DTYPE, &field) ? kiln_field_integer(&field) : 0;
  bool is_text = type_number == DTYPE_STRING && reader->storage.keeps_strings;
  weight.data_dtype = weight.dtype = is_text ? (kiln_dtype)DTYPE_STRING : kiln_onnx_dtype(type_number, label);
  read_dims(reader, message, TENSOR_DIMS, label, &weight);
  if (is_text) {
    weight.data = kiln_duplicate(reader->arena, &message, sizeof message);
    return weight;
  }
  weight.data = encoded_data(reader, message, label, &weight);
  if (kiln_weight_is_missing(&weight)) return weight;
  weight.packed = kiln_onnx_elements_per_byte(weight.data_dtype) > 1;
  if (weight.data_dtype == KILN_BOOL) weight.data = strict_bools(reader->arena, &weight);
  return weight;
}

kiln_weight kiln_read_tensor(kiln_reader *reader, kiln_message message, const char *label) {
  return kiln_weight_unpacked(reader->arena, read_as_stored(reader, message, label));
}

kiln_weight kiln_read_initializer(kiln_reader *reader, kiln_message message) {
  enum { LEAST_PACKED_BYTES = 4096 }; /* The builder would fold smaller ones at once. */
  kiln_weight weight = read_as_stored(reader, message, NULL);
  bool stays = weight.dtype == weight.data_dtype && kiln_weight_bytes(&weight) > LEAST_PACKED_BYTES;
  return stays ? weight : kiln_weight_unpacked(reader->arena, weight);
}

/* ---- Sparse tensors */

static kiln_weight sparse_part(kiln_reader *reader, kiln_message message, int number, const char *label) {
  kiln_field field;
  kiln_weight part = {0};
  if (kiln_message_find(message, number, &field)) part = kiln_read_tensor(reader, kiln_field_message(&field), label);
  if (part.dtype == (kiln_dtype)DTYPE_STRING) kiln_onnx_dtype(DTYPE_STRING, label ? label : "a sparse weight");
  if (kiln_weight_is_missing(&part))
    kiln_raise(KILN_INVALID_MODEL, "%s lacks its values or its indices; export it again",
               label ? label : "a sparse weight");
  return part;
}

/* The row-major position of value number `item`. Indices are either such positions, or rows of coordinates. */
static int64_t sparse_position(const kiln_weight *dense, const kiln_weight *indices, int64_t item, const char *label) {
  int coordinates = indices->rank == 1 ? 1 : dense->rank;
  int64_t position = 0;
  for (int axis = 0; axis < coordinates; axis++) {
    int64_t index, limit = indices->rank == 1 ? kiln_weight_count(dense) : dense->dims[axis];
    memcpy(&index, (const char *)indices->data + (size_t)(item * coordinates + axis) * sizeof index, sizeof index);
    if (index < 0 || index >= limit)
      kiln_raise(KILN_INVALID_MODEL, "%s has the index %" PRId64 ", which is outside its shape; export it again", label,
                 index);
    position = position * limit + index;
  }
  return position;
}

kiln_weight kiln_read_sparse_tensor(kiln_reader *reader, kiln_message message, const char *label) {
  kiln_weight values = sparse_part(reader, message, SPARSE_VALUES, label);
  if (!label) label = kiln_sprintf(reader->scratch, "sparse weight '%s'", values.name);
  kiln_weight dense = {.name = values.name, .dtype = values.dtype, .data_dtype = values.data_dtype};
  read_dims(reader, message, SPARSE_DIMS, label, &dense);
  int64_t count = kiln_weight_count(&values), width = (int64_t)kiln_dtype_bytes(dense.data_dtype);
  int64_t bytes = kiln_weight_count(&dense) * width;
  if (bytes > KILN_MOST_SPARSE_BYTES)
    kiln_raise(KILN_UNSUPPORTED, "%s would take %s once dense, which exceeds the limit of %s; store it dense", label,
               kiln_bytes_string(reader->scratch, (double)bytes),
               kiln_bytes_string(reader->scratch, KILN_MOST_SPARSE_BYTES));
  char *data = KILN_NEW(reader->arena, char, bytes);
  dense.data = data;
  if (!count) return dense;

  kiln_weight indices = sparse_part(reader, message, SPARSE_INDICES, label);
  bool shaped = indices.rank == 1 || (indices.rank == 2 && indices.dims[1] == dense.rank);
  if (indices.data_dtype != KILN_INT64 || !shaped || indices.dims[0] != count)
    kiln_raise(KILN_INVALID_MODEL, "%s needs int64 indices for each of its %" PRId64 " values; export it again", label,
               count);
  for (int64_t i = 0; i < count; i++)
    memcpy(data + sparse_position(&dense, &indices, i, label) * width, (const char *)values.data + i * width,
           (size_t)width);
  return dense;
}

/* ---- Files that hold one tensor */

/* One allocation: the tensor, its shape, and its data at a multiple of 64. */
static kiln_tensor *export_tensor(const kiln_weight *weight) {
  size_t head_bytes = (size_t)kiln_round_up(sizeof(kiln_tensor) + sizeof weight->dims, 64);
  size_t data_bytes = (size_t)kiln_weight_count(weight) * kiln_dtype_bytes(weight->dtype);
  void *memory;
  if (posix_memalign(&memory, 64, head_bytes + data_bytes))
    kiln_raise(KILN_OUT_OF_MEMORY, "cannot allocate %zu bytes for the tensor; free some memory", data_bytes);
  kiln_tensor *tensor = memory;
  *tensor = (kiln_tensor){.dtype = weight->dtype,
                          .rank = weight->rank,
                          .shape = memcpy(tensor + 1, weight->dims, sizeof weight->dims),
                          .data = memcpy((char *)memory + head_bytes, weight->data, data_bytes)};
  return tensor;
}

static kiln_tensor *read_tensor_file(kiln_arena *arena, const char *path) {
  kiln_bytes file = kiln_file_map(arena, path);
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_status status = kiln_caught();
    kiln_file_kind kind = kiln_identify_file(file);
    if (kind.what && kiln_status_code(status) == KILN_INVALID_MODEL) {
      kiln_status_destroy(status);
      status = kiln_fail(KILN_INVALID_MODEL, "the file is %s; give a serialized ONNX TensorProto", kind.what);
    }
    kiln_raise_status(kiln_status_wrap(status, "%s", path));
  }
  kiln_reader reader = kiln_reader_create(arena, &(kiln_onnx_storage){.folder = kiln_path_folder(arena, path)});
  kiln_weight weight = kiln_read_tensor(&reader, kiln_message_of(file), "the tensor");
  kiln_tensor *tensor = export_tensor(&weight);
  kiln_trap_end(&trap);
  return tensor;
}

kiln_status kiln_tensor_read_onnx(const char *path, kiln_tensor **out_tensor) {
  if (!path || !out_tensor) return kiln_fail(KILN_INVALID_ARGUMENT, "kiln_tensor_read_onnx was given NULL");
  *out_tensor = NULL;
  kiln_arena *arena = kiln_arena_create(NULL);
  if (!arena) return kiln_fail(KILN_OUT_OF_MEMORY, "out of memory; free some");
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_arena_destroy(arena);
    return kiln_caught();
  }
  *out_tensor = read_tensor_file(arena, path);
  kiln_arena_destroy(arena);
  return kiln_trap_end(&trap);
}
