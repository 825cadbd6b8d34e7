/* Looks at single elements of values. A position has one coordinate for each axis of the value. */
#pragma once

#include "graph/build.h"

/* The row-major index of a position in a value of at most KILN_MAX_CONTENTS elements; otherwise -1. */
int64_t kiln_element_index(const kiln_value *value, const int64_t *position);
/* The input and the position in it that a VIEW, RESHAPE or CONCAT takes an element from. NULL if that is not known. */
const kiln_value *kiln_element_source(const kiln_value *value, const int64_t *position, int64_t *out_position);
/* An integer element, if it is known. Views and ramps of any size can be looked into. */
bool kiln_element_size(const kiln_value *value, const int64_t *position, kiln_size *out);
/* A float element without its fraction, if that is known. It may assume that sizes are small. */
bool kiln_truncated_element(const kiln_value *value, const int64_t *position, kiln_size *out);
