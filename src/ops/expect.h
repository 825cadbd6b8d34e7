/* Checks for operators whose operands have prescribed shapes. `name` is the one in the operator's specification, which
 * messages quote. */
#pragma once

#include "ops/operands.h"

/* Windows, strides, head counts and the like stay below this, so that products of two cannot overflow. */
enum { KILN_MAX_SETTING = 1 << 24 };

/* Returns `x` with exactly this shape, which may spell equal sizes differently. */
kiln_value *kiln_expect_shape(kiln_value *x, const char *name, kiln_shape shape);

/* An integer attribute from `least` to KILN_MAX_SETTING. With a fallback below `least` it is required. */
int64_t kiln_attribute_count(const kiln_site *site, const char *name, int64_t least, int64_t fallback);
/* `count` integers from `least` to KILN_MAX_SETTING. If the attribute is absent, they are `least`, and this is false.
 */
bool kiln_attribute_counts(const kiln_site *site, const char *name, int count, int64_t least, int64_t *out_counts);
