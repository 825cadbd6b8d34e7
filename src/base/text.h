/* Text that grows in an arena. */
#pragma once

#include <inttypes.h>
#include <stdarg.h>

#include "base/arena.h"

/* Start as `kiln_text text = {.arena = arena}`. */
typedef struct {
  kiln_arena *arena;
  char *data;
  size_t length, capacity;
} kiln_text;

void kiln_print(kiln_text *text, const char *format, ...) KILN_PRINTF(2, 3);
void kiln_print_list(kiln_text *text, const char *format, va_list arguments) KILN_PRINTF(2, 0);
/* In quotes and escaped. Bytes that are not UTF-8 become U+FFFD. */
void kiln_print_json_string(kiln_text *text, const char *string);

/* Never NULL. */
const char *kiln_text_string(const kiln_text *text);
/* A copy for the caller of a public function, who releases it with kiln_free. */
char *kiln_text_export(const kiln_text *text);

const char *kiln_sprintf(kiln_arena *arena, const char *format, ...) KILN_PRINTF(2, 3);
/* Such as "1x3x224x224", with "?" for a negative size; "scalar" for rank 0. */
const char *kiln_dims_string(kiln_arena *arena, int rank, const int64_t *dims);
/* Such as "1.5 GiB". */
const char *kiln_bytes_string(kiln_arena *arena, double bytes);

/* `pattern` may hold any number of '*'. */
bool kiln_matches_wildcards(const char *pattern, const char *name);
