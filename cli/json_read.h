/* Reads the JSON that the library writes. Results belong to the innermost scope. */
#pragma once

#include "scope.h"

typedef struct json_value {
  const char *key;  /* in an object */
  const char *text; /* a string's contents, or the spelling of a number, true, false or null */
  int count;
  struct json_value *first, *next; /* of an array's or object's items */
} json_value;

#define JSON_EACH(item, list) for (const json_value *item = (list)->first; item; item = item->next)

const json_value *read_json(const char *text);
/* A missing member is an empty value. */
const json_value *json_member(const json_value *object, const char *key);
