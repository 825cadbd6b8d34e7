/* The grammars of flag values. Each parser reads `text`, a part of the value of `source`, which a refusal names. */
#pragma once

#include "flags.h"

int64_t parse_integer(const setting *source, const char *text, int64_t min, int64_t max);
/* A finite decimal, or a fraction such as 1/255. */
double parse_number(const setting *source, const char *text);
/* A number with an optional unit, such as 512, 1.5G or 4096MiB. Units are powers of 1024, and MiB is the default. */
int64_t parse_bytes(const setting *source, const char *text);

/* The position of `word`, in any case, among choices joined by '|', or -1. */
int find_choice(const char *choices, const char *word);

/* Each gives `otherwise` if the flag is absent. */
int64_t integer_setting(const command_line *line, const char *name, int64_t min, int64_t max, int64_t otherwise);
double number_setting(const command_line *line, const char *name, double min, double max, double otherwise);
/* The position of the value, in any case, among `choices`, which are joined by '|'. */
int choice_setting(const command_line *line, const char *name, const char *choices, int otherwise);

/* Splits "name:value". The name ends at the last colon, unless it is in single quotes. It is NULL without a colon. */
typedef struct {
  const char *name, *value;
} named_value;

named_value parse_named_value(const setting *source, const char *text);

typedef struct {
  const char *input; /* may hold one '*' */
  int rank;
  int64_t *dims;
} named_shape;

typedef struct {
  int count;
  named_shape *items;
} shape_list;

/* Reads "a:1x3x8,b:scalar". Sizes may also be joined by X or commas, in brackets or not, and a shape with no name is
 * for every input. The list is empty if `source` is NULL. */
shape_list parse_shapes(const setting *source);

/* The entry for an input: its exact name, or else the last pattern that matches, or else NULL. */
const named_shape *find_shape(shape_list shapes, const char *input);
