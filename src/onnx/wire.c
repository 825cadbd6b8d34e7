#include "onnx/wire.h"

#include <string.h>

enum { LONGEST_VARINT = 10, LARGEST_FIELD_NUMBER = (1 << 29) - 1 };

static size_t remaining(const kiln_message *message) { return (size_t)(message->end - message->at); }

static _Noreturn void damaged(const kiln_message *where, const char *what) {
  kiln_raise(KILN_INVALID_MODEL, "the file is damaged, or is not ONNX: %s at byte %td; download or export it again",
             what, where->at - where->file);
}

static const uint8_t *take(kiln_message *message, uint64_t bytes) {
  if (bytes > remaining(message)) {
    if (!message->outermost) damaged(message, "a field runs past the end of its message");
    kiln_raise(KILN_INVALID_MODEL,
               "the file is truncated, or is not ONNX: it ends after %td bytes, at least %llu too soon; download, copy "
               "or export it again",
               message->end - message->file, (unsigned long long)(bytes - remaining(message)));
  }
  message->at += bytes;
  return message->at - bytes;
}

static uint64_t take_varint(kiln_message *message) {
  uint64_t value = 0;
  for (int i = 0; i < LONGEST_VARINT; i++) {
    uint8_t byte = *take(message, 1);
    value |= (uint64_t)(byte & 0x7f) << 7 * i;
    if (byte < 0x80) return value;
  }
  damaged(message, "a number has too many digits");
}

static uint64_t take_number(kiln_message *message, kiln_wire_type type) {
  if (type == KILN_WIRE_VARINT) return take_varint(message);
  uint64_t bits = 0;
  size_t bytes = type == KILN_WIRE_FIXED32 ? 4 : 8;
  memcpy(&bits, take(message, bytes), bytes);
  return bits;
}

kiln_message kiln_message_of(kiln_bytes file) {
  const uint8_t *start = file.size ? file.data : (const void *)"";
  return (kiln_message){start, start + file.size, start, true};
}

bool kiln_message_next(kiln_message *message, kiln_field *out_field) {
  if (message->at == message->end) return false;
  kiln_message before = *message;
  uint64_t tag = take_varint(message), number = tag >> 3, bits = 0;
  if (number == 0 || number > LARGEST_FIELD_NUMBER) damaged(&before, "a field has no valid number");
  kiln_wire_type type = (kiln_wire_type)(tag & 7);
  const uint8_t *content = message->at;
  switch (type) {
  case KILN_WIRE_BYTES: content = take(message, take_varint(message)); break;
  case KILN_WIRE_VARINT:
  case KILN_WIRE_FIXED32:
  case KILN_WIRE_FIXED64: bits = take_number(message, type); break;
  default: damaged(&before, "a field has no valid type");
  }
  *out_field = (kiln_field){(int)number, type, bits, {content, message->at, message->file, false}};
  return true;
}

bool kiln_message_find(kiln_message message, int number, kiln_field *out_field) {
  bool found = false;
  for (kiln_field field; kiln_message_next(&message, &field);) {
    if (field.number != number) continue;
    *out_field = field;
    found = true;
  }
  return found;
}

static void expect_type(const kiln_field *field, kiln_wire_type type) {
  if (field->type != type) damaged(&field->content, "a field has the wrong type");
}

int64_t kiln_field_integer(const kiln_field *field) {
  expect_type(field, KILN_WIRE_VARINT);
  return (int64_t)field->bits;
}

kiln_message kiln_field_message(const kiln_field *field) {
  expect_type(field, KILN_WIRE_BYTES);
  return field->content;
}

kiln_bytes kiln_field_bytes(const kiln_field *field) {
  expect_type(field, KILN_WIRE_BYTES);
  return (kiln_bytes){field->content.at, remaining(&field->content)};
}

const char *kiln_field_string(kiln_arena *arena, const kiln_field *field) {
  kiln_bytes bytes = kiln_field_bytes(field);
  if (memchr(bytes.data, 0, bytes.size)) damaged(&field->content, "a name holds a zero byte");
  return bytes.size ? kiln_string(arena, bytes.data, bytes.size) : "";
}

const char *kiln_message_string(kiln_arena *arena, kiln_message message, int number) {
  kiln_field field;
  return kiln_message_find(message, number, &field) ? kiln_field_string(arena, &field) : "";
}

bool kiln_numbers_next(kiln_numbers *numbers, uint64_t *out_bits) {
  while (numbers->run.at == numbers->run.end) {
    kiln_field field;
    if (!kiln_message_next(&numbers->message, &field)) return false;
    if (field.number != numbers->number) continue;
    if (field.type != KILN_WIRE_BYTES) expect_type(&field, numbers->type);
    numbers->run = field.content; /* An unpacked number is a run of one. */
  }
  *out_bits = take_number(&numbers->run, numbers->type);
  return true;
}

/* ---- Writing */

void *kiln_encode_space(kiln_encoder *encoder, size_t bytes) {
  if (!encoder->data || bytes > encoder->capacity - encoder->size) {
    encoder->capacity = KILN_MAX(2 * encoder->capacity, encoder->size + bytes);
    uint8_t *grown = kiln_allocate(encoder->arena, encoder->capacity, 1);
    if (encoder->data) memcpy(grown, encoder->data, encoder->size);
    encoder->data = grown;
  }
  encoder->size += bytes;
  return encoder->data + encoder->size - bytes;
}

static size_t varint_bytes(uint64_t value) {
  size_t bytes = 1;
  while (value >>= 7) bytes++;
  return bytes;
}

static void store_varint(uint8_t *at, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *at++ = (uint8_t)(value | 0x80);
  *at = (uint8_t)value;
}

static void put_varint(kiln_encoder *encoder, uint64_t value) {
  store_varint(kiln_encode_space(encoder, varint_bytes(value)), value);
}

static void put_tag(kiln_encoder *encoder, int number, kiln_wire_type type) {
  put_varint(encoder, (uint64_t)number << 3 | type);
}

void kiln_encode_integer(kiln_encoder *encoder, int number, int64_t value) {
  put_tag(encoder, number, KILN_WIRE_VARINT);
  put_varint(encoder, (uint64_t)value);
}

void kiln_encode_float(kiln_encoder *encoder, int number, float value) {
  put_tag(encoder, number, KILN_WIRE_FIXED32);
  memcpy(kiln_encode_space(encoder, sizeof value), &value, sizeof value);
}

void kiln_encode_bytes(kiln_encoder *encoder, int number, kiln_bytes bytes) {
  put_tag(encoder, number, KILN_WIRE_BYTES);
  put_varint(encoder, bytes.size);
  if (bytes.size) memcpy(kiln_encode_space(encoder, bytes.size), bytes.data, bytes.size);
}

void kiln_encode_string(kiln_encoder *encoder, int number, const char *string) {
  kiln_encode_bytes(encoder, number, (kiln_bytes){string, strlen(string)});
}

size_t kiln_encode_begin(kiln_encoder *encoder, int number) {
  put_tag(encoder, number, KILN_WIRE_BYTES);
  return encoder->size;
}

void kiln_encode_end(kiln_encoder *encoder, size_t start) {
  size_t length = encoder->size - start, prefix = varint_bytes(length);
  kiln_encode_space(encoder, prefix);
  memmove(encoder->data + start + prefix, encoder->data + start, length);
  store_varint(encoder->data + start, length);
}
