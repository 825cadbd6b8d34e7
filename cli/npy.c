#include "npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tensor.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are read and written as little-endian");

#define SIGNATURE "\x93NUMPY"
enum { VERSION_OFFSET = 6, LENGTH_OFFSET = 8, HEADER_ALIGNMENT = 64, MOST_AXES = 64 };

static const char *const type_codes[] = {
    [KILN_BOOL] = "b1",   [KILN_INT8] = "i1",    [KILN_INT16] = "i2",   [KILN_INT32] = "i4",
    [KILN_INT64] = "i8",  [KILN_UINT8] = "u1",   [KILN_UINT16] = "u2",  [KILN_UINT32] = "u4",
    [KILN_UINT64] = "u8", [KILN_FLOAT16] = "f2", [KILN_FLOAT32] = "f4", [KILN_FLOAT64] = "f8"};

static bool npy_has_dtype(kiln_dtype dtype) { return (int)dtype < COUNT_OF(type_codes) && type_codes[dtype]; }

bool is_npy(blob contents) { return blob_starts_with(contents, SIGNATURE); }

static _Noreturn void fail_header(const char *file) {
  fail("'%s' has a damaged .npy header; save it again with numpy.save", file);
}

/* The text that follows `'key':` in the header, which is a Python dict. */
static const char *header_value(const char *file, const char *header, const char *key) {
  const char *at = strstr(header, key);
  if (!at || !(at = strchr(at, ':'))) fail_header(file);
  return at + 1 + strspn(at + 1, " ");
}

static kiln_dtype parse_dtype(const char *file, const char *value, bool *out_big_endian) {
  if (*value != '\'' && *value != '"') fail("'%s' holds records; save one plain array of numbers", file);
  const char *description = copy_text(value + 1, strcspn(value + 1, "'\""));
  *out_big_endian = description[0] == '>';
  const char *code = description + strspn(description, "<>|=");
  for (int dtype = 0; dtype < COUNT_OF(type_codes); dtype++)
    if (type_codes[dtype] && strcmp(type_codes[dtype], code) == 0) return dtype;
  if (code[0] == 'O') fail("'%s' holds pickled Python objects; save one plain array of numbers", file);
  fail("'%s' holds elements of type '%s', which is no real number type of NumPy's; save it as float32", file,
       description);
}

static void parse_shape(const char *file, const char *value, kiln_tensor *tensor) {
  int64_t *shape = allocate(MOST_AXES, sizeof *shape);
  tensor->shape = shape;
  if (*value++ != '(') fail_header(file);
  while (*value != ')') {
    if (!isdigit((unsigned char)*value) || tensor->rank == MOST_AXES) fail_header(file);
    char *end;
    shape[tensor->rank++] = strtoll(value, &end, 10);
    value = end + strspn(end, "L, "); /* Python 2 wrote 3L. */
  }
}

static void swap_bytes(uint8_t *data, size_t count, size_t width) {
  for (uint8_t *element = data; element < data + count * width; element += width) {
    for (size_t i = 0; i < width / 2; i++) {
      uint8_t low = element[i];
      element[i] = element[width - 1 - i];
      element[width - 1 - i] = low;
    }
  }
}

static void copy_from_column_major(kiln_tensor *tensor, const uint8_t *source) {
  size_t count = tensor_count(tensor), width = kiln_dtype_bytes(tensor->dtype);
  for (size_t from = 0; from < count; from++) {
    size_t rest = from, to = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
      to = to * tensor->shape[axis] + rest % tensor->shape[axis];
      rest /= tensor->shape[axis];
    }
    memcpy((uint8_t *)tensor->data + to * width, source + from * width, width);
  }
}

kiln_tensor parse_npy(blob contents) {
  const char *file = contents.name;
  if (!is_npy(contents)) fail("'%s' is not a .npy array; save it with numpy.save", file);
  uint64_t version = read_unsigned(contents, VERSION_OFFSET, 1, false);
  if (version < 1 || version > 3) fail_header(file);
  int length_bytes = version == 1 ? 2 : 4;
  size_t header_start = LENGTH_OFFSET + length_bytes;
  size_t header_length = read_unsigned(contents, LENGTH_OFFSET, length_bytes, false);
  if (header_length > contents.size - header_start) fail_header(file);
  const char *header = copy_text((const char *)contents.bytes + header_start, header_length);

  bool big_endian;
  kiln_tensor tensor = {.dtype = parse_dtype(file, header_value(file, header, "descr"), &big_endian)};
  parse_shape(file, header_value(file, header, "shape"), &tensor);
  const uint8_t *data = contents.bytes + header_start + header_length;
  size_t present = contents.size - header_start - header_length, needed = tensor_bytes(&tensor);
  if (present != needed)
    fail("'%s' %s: %s takes %zu bytes, and it has %zu; save it again", file,
         present < needed ? "is cut short" : "holds more than one array", describe_tensor(&tensor), needed, present);

  tensor.data = allocate(needed, 1);
  if (starts_with(header_value(file, header, "fortran_order"), "True")) copy_from_column_major(&tensor, data);
  else memcpy(tensor.data, data, needed);
  if (big_endian) swap_bytes(tensor.data, tensor_count(&tensor), kiln_dtype_bytes(tensor.dtype));
  return tensor;
}

void write_npy(FILE *stream, const kiln_tensor *tensor) {
  kiln_tensor stored = convert_tensor(tensor, npy_has_dtype(tensor->dtype) ? tensor->dtype : KILN_FLOAT32);
  const char *shape = "";
  for (int axis = 0; axis < stored.rank; axis++) shape = format_text("%s%" PRId64 ", ", shape, stored.shape[axis]);
  const char *header = format_text("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s), }",
                                   kiln_dtype_bytes(stored.dtype) == 1 ? '|' : '<', type_codes[stored.dtype], shape);
  int header_start = LENGTH_OFFSET + 2;
  int data_start = (header_start + (int)strlen(header) + HEADER_ALIGNMENT) / HEADER_ALIGNMENT * HEADER_ALIGNMENT;
  int length = data_start - header_start;
  fprintf(stream, SIGNATURE "%c%c%c%c%-*s\n", 1, 0, length & 0xFF, length >> 8, length - 1, header);
  size_t bytes = tensor_bytes(&stored);
  if (bytes > 0) fwrite(stored.data, 1, bytes, stream);
}
