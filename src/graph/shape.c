#include "graph/shape.h"

#include <stdlib.h>

void kiln_shape_push(kiln_shape *shape, kiln_size dim) {
  if (shape->rank == KILN_MAX_RANK)
    kiln_raise(KILN_UNSUPPORTED, "a tensor needs more than %d axes; merge some axes in the model", KILN_MAX_RANK);
  shape->dims[shape->rank++] = dim;
}

kiln_shape kiln_shape_of(int rank, const int64_t *dims) {
  kiln_shape shape = {0};
  for (int i = 0; i < rank; i++) kiln_shape_push(&shape, kiln_size_of(dims[i]));
  return shape;
}

kiln_size kiln_shape_product(const kiln_shape *shape, int first, int end) {
  kiln_size product = kiln_size_of(1);
  for (int i = first; i < end; i++) product = kiln_size_mul(product, shape->dims[i]);
  return product;
}

kiln_size kiln_shape_count(const kiln_shape *shape) { return kiln_shape_product(shape, 0, shape->rank); }

bool kiln_shape_same(const kiln_shape *a, const kiln_shape *b) {
  if (a->rank != b->rank) return false;
  for (int i = 0; i < a->rank; i++)
    if (!kiln_size_same(a->dims[i], b->dims[i])) return false;
  return true;
}

bool kiln_shape_is_constant(const kiln_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (!kiln_size_is_constant(shape->dims[i])) return false;
  return true;
}

const char *kiln_shape_string(kiln_arena *arena, const kiln_shape *shape) {
  kiln_text text = {.arena = arena};
  kiln_print(&text, "[");
  for (int i = 0; i < shape->rank; i++)
    kiln_print(&text, "%s%s", i ? ", " : "", kiln_size_string(arena, shape->dims[i]));
  kiln_print(&text, "]");
  return kiln_text_string(&text);
}

kiln_layout kiln_layout_dense(const kiln_shape *shape, kiln_axes order) {
  kiln_layout layout = {0};
  kiln_size stride = kiln_size_of(1);
  for (int i = order.count - 1; i >= 0; i--) {
    int axis = order.at[i];
    if (kiln_size_is(shape->dims[axis], 1)) continue;
    layout.strides[axis] = stride;
    stride = kiln_size_mul(stride, shape->dims[axis]);
  }
  return layout;
}

kiln_layout kiln_layout_row_major(const kiln_shape *shape) {
  kiln_axes order = {.count = shape->rank};
  for (int i = 0; i < shape->rank; i++) order.at[i] = i;
  return kiln_layout_dense(shape, order);
}

bool kiln_layout_same(const kiln_shape *shape, const kiln_layout *a, const kiln_layout *b) {
  for (int i = 0; i < shape->rank; i++)
    if (!kiln_size_is(shape->dims[i], 1) && !kiln_size_same(a->strides[i], b->strides[i])) return false;
  return kiln_size_same(a->offset, b->offset);
}

kiln_axes kiln_layout_order(const kiln_shape *shape, const kiln_layout *layout) {
  kiln_axes order = {.count = shape->rank};
  int64_t weights[KILN_MAX_RANK];
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t stride = kiln_size_is(shape->dims[axis], 1) ? 0 : kiln_size_typical(layout->strides[axis]);
    weights[axis] = stride && stride != INT64_MIN ? llabs(stride) : INT64_MAX;
    int place = axis;
    for (; place > 0 && weights[order.at[place - 1]] < weights[axis]; place--) order.at[place] = order.at[place - 1];
    order.at[place] = axis;
  }
  return order;
}

/* Axes that move as one. */
typedef struct {
  int line;
  kiln_size step, length;
} run;

/* From the innermost outwards. */
static int find_runs(const kiln_shape *shape, const int *lines, const kiln_size *steps, run *runs) {
  int count = 0;
  for (int i = shape->rank - 1; i >= 0; i--) {
    if (kiln_size_is(shape->dims[i], 1)) continue;
    int line = kiln_size_is(steps[i], 0) ? -1 : lines[i];
    run *last = count ? &runs[count - 1] : NULL;
    if (last && last->line == line && kiln_size_same(steps[i], kiln_size_mul(last->step, last->length)))
      last->length = kiln_size_mul(last->length, shape->dims[i]);
    else runs[count++] = (run){line, steps[i], shape->dims[i]};
  }
  return count;
}

bool kiln_shape_regroup(const kiln_shape *from, const int *lines, const kiln_size *steps, const kiln_shape *to,
                        int *out_lines, kiln_size *out_steps) {
  run runs[KILN_MAX_RANK];
  int count = find_runs(from, lines, steps, runs), current = 0;
  kiln_size covered = kiln_size_of(1);
  for (int i = to->rank - 1; i >= 0; i--) {
    out_lines[i] = -1;
    out_steps[i] = kiln_size_of(0);
    if (kiln_size_is(to->dims[i], 1) || !count) continue;
    out_lines[i] = runs[current].line;
    out_steps[i] = kiln_size_mul(runs[current].step, covered);
    covered = kiln_size_mul(covered, to->dims[i]);
    /* The outermost run takes whatever is left, since the counts are equal even where that cannot be proved. */
    if (current < count - 1 && kiln_size_same(covered, runs[current].length)) {
      current++;
      covered = kiln_size_of(1);
    }
  }
  return current >= count - 1;
}

bool kiln_layout_reshape(const kiln_shape *from, const kiln_layout *layout, const kiln_shape *to, kiln_layout *out) {
  int lines[KILN_MAX_RANK] = {0}, new_lines[KILN_MAX_RANK];
  kiln_layout result = {.offset = layout->offset};
  if (!kiln_shape_regroup(from, lines, layout->strides, to, new_lines, result.strides)) return false;
  *out = result;
  return true;
}
