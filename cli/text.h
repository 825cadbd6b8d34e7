/* Strings. Results belong to the innermost scope. */
#pragma once

#include "scope.h"

typedef struct {
  int count;
  const char **items;
} text_list;

/* Cuts at every `separator`, and trims the pieces. There is always at least one. */
text_list split_text(const char *text, char separator);
char *trim_text(const char *text, size_t length);
/* `list`, which may be NULL, with one more item. */
const char *append_text(const char *list, const char *separator, const char *item);

bool starts_with(const char *text, const char *prefix);
/* `pattern` may hold one '*'. */
bool matches_pattern(const char *pattern, const char *name);

/* Finds the likeliest correction: start with {typed}, offer each candidate, then read `best`, which may stay NULL. */
typedef struct {
  const char *typed, *best;
  int distance;
} correction;

void offer_correction(correction *search, const char *candidate);

/* The bytes in the UTF-8 character at `text`, or 0 if it is malformed. */
int utf8_length(const char *text);

/* Names come from files that others wrote, and must not steer the terminal. The first works in place. */
char *mask_control_characters(char *text);
const char *printable(const char *text);
