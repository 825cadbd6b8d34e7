#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "text.h"

static void write_string(FILE *stream, const char *text) {
  fputc('"', stream);
  while (*text) {
    int length = utf8_length(text);
    if (length == 0) fputs("\\ufffd", stream);
    else if (*text == '"' || *text == '\\') fprintf(stream, "\\%c", *text);
    else if ((unsigned char)*text < ' ') fprintf(stream, "\\u%04x", (unsigned)*text);
    else fwrite(text, 1, length, stream);
    text += length ? length : 1;
  }
  fputc('"', stream);
}

static void start_value(json_writer *json, const char *key) {
  if (json->needs_comma) fputs(", ", json->stream);
  json->needs_comma = true;
  if (!key) return;
  write_string(json->stream, key);
  fputs(": ", json->stream);
}

void json_open(json_writer *json, const char *key, char bracket) {
  start_value(json, key);
  fputc(bracket, json->stream);
  json->depth++;
  json->needs_comma = false;
}

void json_close(json_writer *json, char bracket) {
  fputc(bracket, json->stream);
  json->needs_comma = true;
  if (--json->depth == 0) fputc('\n', json->stream);
}

void json_string(json_writer *json, const char *key, const char *text) {
  start_value(json, key);
  write_string(json->stream, text);
}

void json_integer(json_writer *json, const char *key, int64_t value) {
  start_value(json, key);
  fprintf(json->stream, "%" PRId64, value);
}

void json_number(json_writer *json, const char *key, double value) {
  start_value(json, key);
  if (isfinite(value)) fprintf(json->stream, "%.9g", value);
  else fputs("null", json->stream);
}

void json_verbatim(json_writer *json, const char *key, const char *text) {
  start_value(json, key);
  fputs(text, json->stream);
}

void json_tensor_members(json_writer *json, const char *name, const kiln_tensor *tensor) {
  json_string(json, "name", name);
  json_string(json, "dtype", kiln_dtype_name(tensor->dtype));
  json_open(json, "shape", '[');
  for (int axis = 0; axis < tensor->rank; axis++) json_integer(json, NULL, tensor->shape[axis]);
  json_close(json, ']');
}

void json_device_members(json_writer *json, const kiln_engine *engine) {
  json_string(json, "target", kiln_engine_target(engine) == KILN_TARGET_CUDA ? "cuda" : "cpu");
  json_string(json, "device", kiln_engine_device_name(engine));
}

typedef struct {
  FILE *stream;
  char *text;
  size_t length;
} memory_file;

static void close_memory_file(void *resource) {
  memory_file *file = resource;
  fclose(file->stream);
  free(file->text);
}

const char *json_text(void (*write)(json_writer *json, const void *user), const void *user) {
  memory_file *file = allocate(1, sizeof *file);
  file->stream = open_memstream(&file->text, &file->length);
  if (!file->stream) fail("out of memory");
  defer(close_memory_file, file);
  write(&(json_writer){file->stream}, user);
  if (fflush(file->stream) != 0 || ferror(file->stream)) fail("out of memory");
  return file->text;
}
