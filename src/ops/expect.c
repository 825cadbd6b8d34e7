#include "ops/expect.h"

kiln_value *kiln_expect_shape(kiln_value *x, const char *name, kiln_shape shape) {
  kiln_arena *arena = x->graph->arena;
  if (kiln_rank(x) != shape.rank) kiln_expect_rank(x, shape.rank, kiln_sprintf(arena, "'%s'", name));
  for (int axis = 0; axis < shape.rank; axis++) {
    if (kiln_size_same(kiln_dim(x, axis), shape.dims[axis])) continue;
    const char *what = kiln_sprintf(arena, "'%s' must have the shape %s, so the lengths of axis %d must match", name,
                                    kiln_shape_string(arena, &shape), axis);
    kiln_require_equal(x->graph, kiln_dim(x, axis), shape.dims[axis], what);
    x = kiln_slice(x, axis, kiln_size_of(0), shape.dims[axis]);
  }
  return x;
}

static int64_t checked_count(const char *name, int64_t count, int64_t least) {
  if (count < least || count > KILN_MAX_SETTING)
    KILN_REJECT("attribute '%s' holds %" PRId64 "; use %" PRId64 " to %d", name, count, least, KILN_MAX_SETTING);
  return count;
}

int64_t kiln_attribute_count(const kiln_site *site, const char *name, int64_t least, int64_t fallback) {
  if (fallback < least) kiln_attribute_get(site, name, KILN_ATTRIBUTE_INT);
  return checked_count(name, kiln_attribute_int(site, name, fallback), least);
}

bool kiln_attribute_counts(const kiln_site *site, const char *name, int count, int64_t least, int64_t *out_counts) {
  const kiln_attribute *attribute = kiln_attribute_find(site, name, KILN_ATTRIBUTE_INTS);
  bool given = attribute && attribute->ints.count > 0;
  if (given && attribute->ints.count != count)
    KILN_REJECT("attribute '%s' must have %d values for this input, but it has %d", name, count, attribute->ints.count);
  for (int i = 0; i < count; i++) out_counts[i] = given ? checked_count(name, attribute->ints.at[i], least) : least;
  return given;
}
