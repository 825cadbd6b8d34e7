#include "json_read.h"

#include <stdlib.h>
#include <string.h>

/* The library escapes only quotes, backslashes and, as \uXXXX, control characters and malformed bytes. */
static const char *read_string(const char **at) {
  const char *from = *at + 1, *end = from;
  while (*end && *end != '"') end += *end == '\\' && end[1] ? 2 : 1;
  char *text = allocate(end - from + 1, 1), *to = text;
  for (; from < end; from++) {
    if (*from != '\\' || *++from != 'u' || end - from < 5) {
      *to++ = *from;
      continue;
    }
    long point = strtol(copy_text(from + 1, 4), NULL, 16);
    *to++ = point < 0x80 ? (char)point : '?';
    from += 4;
  }
  *at = end + (*end != 0);
  return text;
}

static char next_token(const char **at) { return *(*at += strspn(*at, " \n,:")); }

static json_value *read_value(const char **at) {
  json_value *value = allocate(1, sizeof *value), **link = &value->first;
  char opening = next_token(at);
  if (opening == '"') {
    value->text = read_string(at);
  } else if (opening == '[' || opening == '{') {
    for (++*at; !strchr("]}", next_token(at)); value->count++, link = &(*link)->next) {
      const char *key = opening == '{' ? read_string(at) : NULL;
      (*link = read_value(at))->key = key;
    }
    *at += **at != 0;
  } else {
    value->text = copy_text(*at, strcspn(*at, " \n,]}"));
    *at += strlen(value->text);
  }
  return value;
}

const json_value *read_json(const char *text) { return read_value(&text); }

const json_value *json_member(const json_value *object, const char *key) {
  static const json_value missing = {.text = ""};
  JSON_EACH(member, object)
    if (member->key && strcmp(member->key, key) == 0) return member;
  return &missing;
}
