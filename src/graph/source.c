#include "graph/source.h"

#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"

static int compare_names(const kiln_function *function, const char *name, const char *domain, const char *overload) {
  int order = strcmp(function->name, name);
  if (!order) order = strcmp(function->domain, domain);
  return order ? order : strcmp(function->overload, overload);
}

static int compare_functions(const void *left, const void *right, void *all) {
  const kiln_function *functions = all, *other = &functions[*(const int *)right];
  return compare_names(&functions[*(const int *)left], other->name, other->domain, other->overload);
}

void kiln_model_index_functions(kiln_arena *arena, kiln_model *model) {
  kiln_function *functions = model->functions.at;
  int count = model->functions.count, *order = KILN_NEW(arena, int, count);
  for (int i = 0; i < count; i++) order[i] = i;
  if (count) qsort_r(order, (size_t)count, sizeof *order, compare_functions, functions);
  for (int i = 1; i < count; i++)
    if (!compare_functions(&order[i - 1], &order[i], functions))
      kiln_raise(KILN_INVALID_MODEL, "function '%s' of domain '%s' is defined twice; remove or rename one",
                 functions[order[i]].name, functions[order[i]].domain);
  model->function_order = order;
}

const kiln_function *kiln_function_find(const kiln_model *model, const kiln_node *node) {
  for (int first = 0, end = model->functions.count; first < end;) {
    int middle = first + (end - first) / 2;
    const kiln_function *function = &model->functions.at[model->function_order[middle]];
    int order = compare_names(function, node->op_type, node->domain, node->overload);
    if (!order) return function;
    if (order < 0) first = middle + 1;
    else end = middle;
  }
  return NULL;
}

size_t kiln_weight_bytes(const kiln_weight *weight) {
  int64_t count = kiln_weight_count(weight);
  if (weight->packed) return (size_t)kiln_ceil_div(count, 8 / kiln_dtype_bits(weight->data_dtype));
  return (size_t)count * kiln_dtype_bytes(weight->data_dtype);
}

kiln_weight kiln_weight_unpacked(kiln_arena *arena, kiln_weight weight) {
  if (!weight.packed) return weight;
  int bits = kiln_dtype_bits(weight.data_dtype);
  int64_t count = kiln_weight_count(&weight);
  const uint8_t *packed = weight.data;
  uint8_t *elements = KILN_NEW(arena, uint8_t, count);
  for (int64_t i = 0; i < count; i++) elements[i] = (packed[i * bits >> 3] >> (i * bits & 7)) & ((1 << bits) - 1);
  kiln_file_evict(packed, kiln_weight_bytes(&weight));
  weight.data = elements;
  weight.packed = false;
  return weight;
}
