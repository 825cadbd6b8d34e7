/* The wire format of protocol buffers. Reading copies nothing, and checks every length against what encloses it. */
#pragma once

#include "base/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are used as they lie in the file");

typedef enum { KILN_WIRE_VARINT = 0, KILN_WIRE_FIXED64 = 1, KILN_WIRE_BYTES = 2, KILN_WIRE_FIXED32 = 5 } kiln_wire_type;

/* ---- Reading. Damage raises KILN_INVALID_MODEL. */

/* The unread part of a message. */
typedef struct {
  const uint8_t *at, *end;
  const uint8_t *file; /* for the positions in messages */
  bool outermost;      /* so that running past its end means that the file was cut short */
} kiln_message;

typedef struct {
  int number;
  kiln_wire_type type;
  uint64_t bits;        /* unless the type is BYTES */
  kiln_message content; /* the bytes after the tag and the length */
} kiln_field;

kiln_message kiln_message_of(kiln_bytes file);
/* False at the end of the message. */
bool kiln_message_next(kiln_message *message, kiln_field *out_field);
/* Finds the last field with that number, which is the one that counts. */
bool kiln_message_find(kiln_message message, int number, kiln_field *out_field);

int64_t kiln_field_integer(const kiln_field *field);
kiln_message kiln_field_message(const kiln_field *field);
kiln_bytes kiln_field_bytes(const kiln_field *field);
/* A copy. It must hold no zero byte, which would make different names look alike. */
const char *kiln_field_string(kiln_arena *arena, const kiln_field *field);
/* The string in a message's field, or "". */
const char *kiln_message_string(kiln_arena *arena, kiln_message message, int number);

/* Walks the numbers of a repeated field, packed or not. Start with the first three members set. */
typedef struct {
  kiln_message message;
  int number;
  kiln_wire_type type;
  kiln_message run;
} kiln_numbers;

bool kiln_numbers_next(kiln_numbers *numbers, uint64_t *out_bits);

/* ---- Writing */

/* Start as `kiln_encoder encoder = {.arena = arena}`. */
typedef struct {
  kiln_arena *arena;
  uint8_t *data;
  size_t size, capacity;
} kiln_encoder;

/* Appends room for the caller to fill. It moves when the encoder next grows. */
void *kiln_encode_space(kiln_encoder *encoder, size_t bytes);
void kiln_encode_integer(kiln_encoder *encoder, int number, int64_t value);
void kiln_encode_float(kiln_encoder *encoder, int number, float value);
void kiln_encode_bytes(kiln_encoder *encoder, int number, kiln_bytes bytes);
void kiln_encode_string(kiln_encoder *encoder, int number, const char *string);
/* Bracket a field whose length is not known yet, such as a message: pass what `begin` returns to `end`. */
size_t kiln_encode_begin(kiln_encoder *encoder, int number);
void kiln_encode_end(kiln_encoder *encoder, size_t start);
