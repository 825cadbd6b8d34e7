#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void kiln_print_list(kiln_text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t room = text->capacity - text->length;
  size_t added = (size_t)vsnprintf(room ? text->data + text->length : NULL, room, format, again);
  va_end(again);
  if (added >= room) {
    size_t capacity = KILN_MAX(2 * text->capacity, text->length + added + 1);
    char *grown = kiln_allocate(text->arena, capacity, 1);
    if (text->length) memcpy(grown, text->data, text->length);
    vsnprintf(grown + text->length, added + 1, format, arguments);
    text->data = grown;
    text->capacity = capacity;
  }
  text->length += added;
}

void kiln_print(kiln_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  kiln_print_list(text, format, arguments);
  va_end(arguments);
}

/* The length of the well-formed multi-byte sequence at `at`, or 0. */
static int utf8_length(const unsigned char *at) {
  int length = at[0] < 0xc2 ? 0 : at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : at[0] < 0xf5 ? 4 : 0;
  int least = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
  int most = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
  for (int i = 1; i < length; i++, least = 0x80, most = 0xbf)
    if (at[i] < least || at[i] > most) return 0;
  return length;
}

void kiln_print_json_string(kiln_text *text, const char *string) {
  kiln_print(text, "\"");
  for (const unsigned char *at = (const unsigned char *)string; *at;) {
    int length = *at < 0x80 ? 1 : utf8_length(at);
    if (*at == '"' || *at == '\\') kiln_print(text, "\\%c", *at);
    else if (*at < 0x20) kiln_print(text, "\\u%04x", *at);
    else if (!length) kiln_print(text, "\\ufffd");
    else kiln_print(text, "%.*s", length, (const char *)at);
    at += length ? length : 1;
  }
  kiln_print(text, "\"");
}

const char *kiln_text_string(const kiln_text *text) { return text->data ? text->data : ""; }

char *kiln_text_export(const kiln_text *text) {
  char *copy = strdup(kiln_text_string(text));
  if (!copy) kiln_raise(KILN_OUT_OF_MEMORY, "cannot allocate %zu bytes of text; free some memory", text->length);
  return copy;
}

const char *kiln_sprintf(kiln_arena *arena, const char *format, ...) {
  kiln_text text = {.arena = arena};
  va_list arguments;
  va_start(arguments, format);
  kiln_print_list(&text, format, arguments);
  va_end(arguments);
  return kiln_text_string(&text);
}

const char *kiln_dims_string(kiln_arena *arena, int rank, const int64_t *dims) {
  kiln_text text = {.arena = arena};
  for (int i = 0; i < rank; i++) {
    if (i) kiln_print(&text, "x");
    if (dims[i] < 0) kiln_print(&text, "?");
    else kiln_print(&text, "%" PRId64, dims[i]);
  }
  return rank > 0 ? kiln_text_string(&text) : rank ? "of any rank" : "scalar";
}

const char *kiln_bytes_string(kiln_arena *arena, double bytes) {
  static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB"};
  int unit = 0;
  for (; bytes >= 1024 && unit + 1 < KILN_COUNT(units); unit++) bytes /= 1024;
  return kiln_sprintf(arena, "%.*f %s", unit > 0, bytes, units[unit]);
}

bool kiln_matches_wildcards(const char *pattern, const char *name) {
  const char *after_star = NULL, *retry = NULL;
  while (*name) {
    if (*pattern == '*') after_star = ++pattern, retry = name;
    else if (*pattern == *name) pattern++, name++;
    else if (after_star) pattern = after_star, name = ++retry;
    else return false;
  }
  return !pattern[strspn(pattern, "*")];
}
