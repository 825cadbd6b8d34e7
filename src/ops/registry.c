/* The list of operator families. */
#include <string.h>

#include "ops/plugin.h"

/* X(name) stands for the array kiln_<name>_operators. */
#define FAMILIES(X)      \
  X(activation)          \
  X(attention)           \
  X(cast)                \
  X(control)             \
  X(convolution)         \
  X(detection)           \
  X(einsum)              \
  X(elementwise)         \
  X(gather)              \
  X(generator)           \
  X(grid)                \
  X(matrix)              \
  X(microsoft_attention) \
  X(microsoft_fused)     \
  X(ngram)               \
  X(normalization)       \
  X(padding)             \
  X(pooling)             \
  X(quantization)        \
  X(quantized)           \
  X(random)              \
  X(rearrange)           \
  X(recurrent)           \
  X(reduction)           \
  X(region)              \
  X(resize)              \
  X(scatter)             \
  X(selection)           \
  X(sequence)            \
  X(signal)              \
  X(slicing)             \
  X(softmax)

#define DECLARE(name) extern const kiln_operator kiln_##name##_operators[];
FAMILIES(DECLARE)

#define LIST(name) kiln_##name##_operators,
static const kiln_operator *const families[] = {FAMILIES(LIST)};

static bool serves(const kiln_operator *entry, const char *domain) {
  if (!entry->domain) return !domain || !*domain;
  return strcmp(entry->domain, "*") == 0 || (domain && strcmp(entry->domain, domain) == 0);
}

const kiln_operator *kiln_operator_find(const char *domain, const char *name) {
  for (int i = 0; i < KILN_COUNT(families); i++)
    for (const kiln_operator *entry = families[i]; entry->name; entry++)
      if (entry->name[0] == name[0] && strcmp(entry->name, name) == 0 && serves(entry, domain)) return entry;
  return kiln_plugin_find(domain ? domain : "", name);
}

const kiln_operator *kiln_operator_at(int index) {
  for (int i = 0; i < KILN_COUNT(families); i++)
    for (const kiln_operator *entry = families[i]; entry->name; entry++)
      if (index-- == 0) return entry;
  return NULL;
}
