/* Reads a TypeProto. A label makes the declaration binding; without one it is a hint, and is never refused. */
#include "onnx/reader.h"
#include "onnx/schema.h"

kiln_port kiln_undeclared_port(const char *name) {
  kiln_port port = {.name = name, .rank = -1};
  for (int i = 0; i < KILN_MAX_RANK; i++) port.dim_names[i] = "";
  return port;
}

/* Steps from a sequence or optional type to the type that it holds. */
static bool unwrap(kiln_message *type, int number) {
  kiln_field wrapper, element;
  if (!kiln_message_find(*type, number, &wrapper)) return false;
  *type = kiln_message_find(kiln_field_message(&wrapper), TYPE_ELEMENT, &element) ? kiln_field_message(&element)
                                                                                  : (kiln_message){0};
  return true;
}

static void read_shape(kiln_reader *reader, kiln_message shape, const char *label, kiln_port *port) {
  int rank = 0;
  for (kiln_field field, value; kiln_message_next(&shape, &field);) {
    if (field.number != SHAPE_DIM) continue;
    if (rank == KILN_MAX_RANK) {
      if (!label) return;
      kiln_raise(KILN_UNSUPPORTED, "%s has more than the limit of %d axes; merge some", label, KILN_MAX_RANK);
    }
    kiln_message dim = kiln_field_message(&field);
    int64_t size = kiln_message_find(dim, DIM_VALUE, &value) ? kiln_field_integer(&value) : -1;
    if (size < 0) port->dim_names[rank] = kiln_message_string(reader->arena, dim, DIM_NAME);
    port->dims[rank++] = KILN_MAX(size, -1);
  }
  if (label) kiln_onnx_check_size(reader->scratch, rank, port->dims, label);
  port->rank = rank;
}

void kiln_read_type(kiln_reader *reader, kiln_message message, const char *label, kiln_port *port) {
  bool optional = unwrap(&message, TYPE_OPTIONAL), sequence = unwrap(&message, TYPE_SEQUENCE);
  if (optional) port->kind = sequence ? KILN_PORT_OPTIONAL_SEQUENCE : KILN_PORT_OPTIONAL;
  else port->kind = sequence ? KILN_PORT_SEQUENCE : KILN_PORT_TENSOR;

  kiln_field field;
  if (!kiln_message_find(message, TYPE_TENSOR, &field)) {
    if (!label) return;
    if (message.at == message.end) kiln_raise(KILN_INVALID_MODEL, "%s has no type; export the model again", label);
    kiln_raise(KILN_UNSUPPORTED,
               "%s is a map, a sparse tensor or a nested sequence, which is not supported; use tensors", label);
  }
  kiln_message tensor = kiln_field_message(&field);
  int64_t element = kiln_message_find(tensor, TYPE_ELEMENT, &field) ? kiln_field_integer(&field) : 0;
  bool known = element > 0 && element <= INT16_MAX && kiln_dtype_bytes((kiln_dtype)element);
  if (element == DTYPE_STRING && reader->storage.keeps_strings) port->dtype = (kiln_dtype)DTYPE_STRING;
  else if (known || label) port->dtype = kiln_onnx_dtype(element, label);
  if (kiln_message_find(tensor, TYPE_SHAPE, &field)) read_shape(reader, kiln_field_message(&field), label, port);
}
