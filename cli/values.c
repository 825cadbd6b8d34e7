#include "values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "text.h"

int64_t parse_integer(const setting *source, const char *text, int64_t min, int64_t max) {
  char *end;
  errno = 0;
  int64_t value = strtoll(text, &end, 10);
  if (end == text || *end) reject_setting(source, format_text("'%s' is not a whole number", text));
  if (value < min) reject_setting(source, format_text("%s is too small; use %" PRId64 " or more", text, min));
  if (value > max || errno) reject_setting(source, format_text("%s is too large; use %" PRId64 " or less", text, max));
  return value;
}

double parse_number(const setting *source, const char *text) {
  char *end;
  double value = strtod(text, &end);
  if (end != text && *end == '/') value /= strtod(end + 1, &end);
  if (end == text || *end || !isfinite(value)) reject_setting(source, format_text("'%s' is not a number", text));
  return value;
}

int find_choice(const char *choices, const char *word) {
  text_list list = split_text(choices, '|');
  for (int i = 0; i < list.count; i++)
    if (strcasecmp(list.items[i], word) == 0) return i;
  return -1;
}

int64_t parse_bytes(const setting *source, const char *text) {
  static const char *const units[] = {"B", "K|KB|KiB", "|M|MB|MiB", "G|GB|GiB", "T|TB|TiB"};
  size_t digits = strspn(text, "0123456789.");
  const char *unit = trim_text(text + digits, strlen(text + digits));
  for (int power = 0; digits > 0 && power < COUNT_OF(units); power++) {
    if (find_choice(units[power], unit) < 0) continue;
    double bytes = ldexp(parse_number(source, copy_text(text, digits)), 10 * power);
    if (bytes < 0x1p63) return (int64_t)bytes;
  }
  reject_setting(source, format_text("'%s' is not a size such as 512 (in MiB), 64K or 2GiB", text));
}

int64_t integer_setting(const command_line *line, const char *name, int64_t min, int64_t max, int64_t otherwise) {
  const setting *given = find_setting(line, name);
  return given ? parse_integer(given, given->value, min, max) : otherwise;
}

double number_setting(const command_line *line, const char *name, double min, double max, double otherwise) {
  const setting *given = find_setting(line, name);
  if (!given) return otherwise;
  double value = parse_number(given, given->value);
  if (value < min || value > max) reject_setting(given, format_text("use a number from %.10g to %.10g", min, max));
  return value;
}

int choice_setting(const command_line *line, const char *name, const char *choices, int otherwise) {
  const setting *given = find_setting(line, name);
  if (!given) return otherwise;
  int choice = find_choice(choices, given->value);
  if (choice < 0) reject_setting(given, format_text("use one of %s", choices));
  return choice;
}

named_value parse_named_value(const setting *source, const char *text) {
  if (text[0] == '\'') {
    const char *quote = strchr(text + 1, '\'');
    if (!quote || quote[1] != ':') reject_setting(source, "a name in quotes is written 'name':value");
    return (named_value){copy_text(text + 1, quote - text - 1), quote + 2};
  }
  const char *colon = strrchr(text, ':');
  if (!colon) return (named_value){NULL, text};
  return (named_value){trim_text(text, colon - text), trim_text(colon + 1, strlen(colon + 1))};
}

static named_shape parse_shape(const setting *source, named_value entry) {
  named_shape shape = {.input = entry.name ? entry.name : "*"};
  size_t length = strlen(entry.value);
  bool bracketed = length >= 2 && strchr("[(", entry.value[0]) && strchr("])", entry.value[length - 1]);
  char *sizes = trim_text(entry.value + bracketed, bracketed ? length - 2 : length);
  if (find_choice("|scalar", sizes) >= 0) return shape;
  if (sizes[strspn(sizes, "0123456789-xX, ")])
    reject_setting(source, format_text("'%s' is not a shape; write NAME:1x3x224x224", entry.value));

  for (char *at = sizes; *at; at++)
    if (*at == 'X' || *at == ',') *at = 'x';
  text_list pieces = split_text(sizes, 'x');
  bool python_single = bracketed && pieces.count == 2 && !*pieces.items[1]; /* such as (5,) */
  shape.rank = pieces.count - python_single;
  shape.dims = allocate(shape.rank, sizeof *shape.dims);
  /* Negative numbers pass: for an input that decides shapes they are values, such as Reshape's -1. */
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = parse_integer(source, pieces.items[i], -INT64_MAX, INT64_MAX);
  return shape;
}

shape_list parse_shapes(const setting *source) {
  text_list pieces = source ? split_text(source->value, ',') : (text_list){0};
  shape_list shapes = {0, allocate(pieces.count, sizeof *shapes.items)};
  for (int i = 0; i < pieces.count;) {
    named_value entry = parse_named_value(source, pieces.items[i++]);
    for (; i < pieces.count && !strchr(pieces.items[i], ':'); i++) {
      /* In "a:1x3,2x3" the comma more likely ends a shape whose neighbour lost its name. */
      if (strpbrk(entry.value, "xX") || strpbrk(pieces.items[i], "xX"))
        reject_setting(source, format_text("'%s' has no name; write NAME:1x3x224x224", pieces.items[i]));
      entry.value = append_text(entry.value, ",", pieces.items[i]);
    }
    named_shape shape = parse_shape(source, entry);
    for (int earlier = 0; earlier < shapes.count; earlier++)
      if (strcmp(shapes.items[earlier].input, shape.input) == 0)
        reject_setting(source, format_text("'%s' is given twice; keep one", shape.input));
    shapes.items[shapes.count++] = shape;
  }
  return shapes;
}

const named_shape *find_shape(shape_list shapes, const char *input) {
  const named_shape *found = NULL;
  for (int i = 0; i < shapes.count; i++) {
    if (strcmp(shapes.items[i].input, input) == 0) return &shapes.items[i];
    if (matches_pattern(shapes.items[i].input, input)) found = &shapes.items[i];
  }
  return found;
}
