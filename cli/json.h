/* Writes one JSON value to a stream. `key` is NULL for the outermost value and inside arrays. */
#pragma once

#include <stdio.h>

#include "scope.h"

typedef struct {
  FILE *stream;
  int depth;
  bool needs_comma;
} json_writer;

/* `bracket` is '{' or '[' to open, and '}' or ']' to close. */
void json_open(json_writer *json, const char *key, char bracket);
void json_close(json_writer *json, char bracket);

void json_string(json_writer *json, const char *key, const char *text);
void json_integer(json_writer *json, const char *key, int64_t value);
/* NaN and the infinities, which JSON lacks, become null. */
void json_number(json_writer *json, const char *key, double value);
/* `text` is JSON already. */
void json_verbatim(json_writer *json, const char *key, const char *text);

/* The members "name", "dtype" and "shape". */
void json_tensor_members(json_writer *json, const char *name, const kiln_tensor *tensor);
/* The members "target" and "device". */
void json_device_members(json_writer *json, const kiln_engine *engine);

/* What `write` writes, as a string. */
const char *json_text(void (*write)(json_writer *json, const void *user), const void *user);
