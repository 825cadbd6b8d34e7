/* A node's attributes. */
#include <string.h>

#include "ops/operator.h"

bool kiln_wants_output(const kiln_site *site, int index) {
  return index < site->output_count && *site->node->outputs.at[index];
}

static const char *kind_name(kiln_attribute_kind kind) {
  switch (kind) {
  case KILN_ATTRIBUTE_FLOAT: return "a float";
  case KILN_ATTRIBUTE_INT: return "an integer";
  case KILN_ATTRIBUTE_STRING: return "a string";
  case KILN_ATTRIBUTE_TENSOR: return "a tensor";
  case KILN_ATTRIBUTE_GRAPH: return "a graph";
  case KILN_ATTRIBUTE_FLOATS: return "a list of floats";
  case KILN_ATTRIBUTE_INTS: return "a list of integers";
  case KILN_ATTRIBUTE_STRINGS: return "a list of strings";
  case KILN_ATTRIBUTE_TYPE: return "a type";
  }
  return "of an unknown kind";
}

const kiln_attribute *kiln_attribute_find(const kiln_site *site, const char *name, kiln_attribute_kind kind) {
  KILN_EACH(attribute, site->node->attributes) {
    if (strcmp(attribute->name, name) != 0) continue;
    if (attribute->kind != kind)
      KILN_REJECT("attribute '%s' is %s; make it %s", name, kind_name(attribute->kind), kind_name(kind));
    return attribute;
  }
  return NULL;
}

const kiln_attribute *kiln_attribute_get(const kiln_site *site, const char *name, kiln_attribute_kind kind) {
  const kiln_attribute *attribute = kiln_attribute_find(site, name, kind);
  if (!attribute) KILN_REJECT("the required attribute '%s' is missing; give it as %s", name, kind_name(kind));
  return attribute;
}

int64_t kiln_attribute_int(const kiln_site *site, const char *name, int64_t fallback) {
  const kiln_attribute *attribute = kiln_attribute_find(site, name, KILN_ATTRIBUTE_INT);
  return attribute ? attribute->ints.at[0] : fallback;
}

bool kiln_attribute_flag(const kiln_site *site, const char *name, bool fallback) {
  int64_t flag = kiln_attribute_int(site, name, fallback);
  if (flag != 0 && flag != 1) KILN_REJECT("attribute '%s' is %" PRId64 "; use 0 or 1", name, flag);
  return flag;
}

float kiln_attribute_float(const kiln_site *site, const char *name, float fallback) {
  const kiln_attribute *attribute = kiln_attribute_find(site, name, KILN_ATTRIBUTE_FLOAT);
  return attribute ? attribute->floats.at[0] : fallback;
}

const char *kiln_attribute_string(const kiln_site *site, const char *name, const char *fallback) {
  const kiln_attribute *attribute = kiln_attribute_find(site, name, KILN_ATTRIBUTE_STRING);
  return attribute ? attribute->strings.at[0] : fallback;
}

int kiln_attribute_choice(const kiln_site *site, const char *name, const char *const *choices) {
  const char *given = kiln_attribute_string(site, name, choices[0]);
  for (int i = 0; choices[i]; i++)
    if (!strcmp(given, choices[i])) return i;
  kiln_text text = {.arena = site->graph->arena};
  for (int i = 0; choices[i]; i++) kiln_print(&text, "%s'%s'", !i ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
  KILN_REJECT("attribute '%s' is '%s'; use %s", name, given, kiln_text_string(&text));
}

kiln_dtype kiln_attribute_dtype(const kiln_site *site, const char *name, kiln_dtype fallback) {
  if (!fallback) kiln_attribute_get(site, name, KILN_ATTRIBUTE_INT);
  int64_t number = kiln_attribute_int(site, name, fallback);
  if (!number && fallback) return fallback;
  if (number < 0 || number > INT8_MAX || !kiln_dtype_bytes((kiln_dtype)number))
    KILN_DECLINE("attribute '%s' names element type %" PRId64
                 ", which is not supported; use a real number type or bool",
                 name, number);
  return (kiln_dtype)number;
}

int kiln_axis(int64_t axis, int rank) {
  if (!rank) KILN_REJECT("axis %" PRId64 " does not exist in a scalar; give the input an axis", axis);
  if (axis < -rank || axis >= rank)
    KILN_REJECT("axis %" PRId64 " does not exist in a rank-%d tensor; use %d to %d", axis, rank, -rank, rank - 1);
  return (int)(axis < 0 ? axis + rank : axis);
}
