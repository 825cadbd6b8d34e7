/* From coordinates to offsets. Axes that continue each other in memory merge, so most offsets need no division. */
#include "cuda/source.h"

kiln_axes kiln_axes_between(int first, int end) {
  kiln_axes axes = {0};
  for (int axis = first; axis < end; axis++) axes.at[axes.count++] = axis;
  return axes;
}

int64_t kiln_extent(const kiln_shape *shape, kiln_axes axes, const int64_t *sizes) {
  kiln_size extent = kiln_size_of(1);
  for (int i = 0; i < axes.count; i++)
    extent = kiln_size_times(extent, KILN_MAX(kiln_size_value(shape->dims[axes.at[i]], sizes), 0));
  return extent.constant;
}

int kiln_find_runs(const kiln_shape *shape, const kiln_size *strides, kiln_axes axes, kiln_run *out_runs) {
  int count = 0;
  kiln_size continuation = {0};
  for (int i = axes.count - 1; i >= 0; i--) {
    int axis = axes.at[i];
    if (kiln_size_is(shape->dims[axis], 1)) continue;
    if (!count || !kiln_size_same(strides[axis], continuation)) out_runs[count++] = (kiln_run){.stride = strides[axis]};
    kiln_axes *run = &out_runs[count - 1].axes;
    run->at[run->count++] = axis;
    continuation = kiln_size_mul(strides[axis], shape->dims[axis]);
  }
  return count;
}

bool kiln_single_stride(const kiln_shape *shape, const kiln_size *strides, kiln_axes axes, kiln_size *out_stride) {
  kiln_run runs[KILN_MAX_RANK];
  int count = kiln_find_runs(shape, strides, axes, runs);
  *out_stride = count ? runs[0].stride : kiln_size_of(0);
  return count <= 1;
}

bool kiln_is_chunked(const kiln_access *access, int axis, int count) {
  bool chunked = kiln_size_divisible(access->layout.offset, count) && kiln_size_is(access->layout.strides[axis], 1) &&
                 kiln_size_divisible(access->shape.dims[axis], count);
  for (int i = 0; i < access->shape.rank; i++)
    chunked &= i == axis || kiln_size_divisible(access->layout.strides[i], count);
  return chunked;
}

const char *kiln_source_offset(kiln_source *source, const kiln_shape *shape, const kiln_size *strides, int count,
                               const kiln_axes *axes, bool wide) {
  kiln_text text = {.arena = source->arena};
  const char *type = wide ? "u64" : "index_t";
  for (int c = 0; c < count; c++) {
    kiln_run runs[KILN_MAX_RANK];
    kiln_axes inner = {0};
    int run_count = kiln_find_runs(shape, strides, axes[c], runs);
    for (const kiln_run *run = runs; run < runs + run_count; run++) {
      if (!kiln_size_is(run->stride, 0)) {
        kiln_print(&text, "%s%s(uindex_t(c%d)", text.length ? " + " : "", type, c);
        if (inner.count) kiln_print(&text, " / %s", kiln_source_product(source, shape, inner));
        if (run < runs + run_count - 1) kiln_print(&text, " %% %s", kiln_source_product(source, shape, run->axes));
        kiln_print(&text, ") * %s", (wide ? kiln_source_wide_size : kiln_source_size)(source, run->stride));
      }
      for (int i = 0; i < run->axes.count; i++) inner.at[inner.count++] = run->axes.at[i];
    }
  }
  return text.length ? kiln_text_string(&text) : kiln_sprintf(source->arena, "%s(0)", type);
}

void kiln_define_offset(kiln_source *source, const char *name, const kiln_access *access, int count,
                        const kiln_axes *axes) {
  const char *offset = kiln_source_offset(source, &access->shape, access->layout.strides, count, axes, false);
  kiln_print(&source->text, "INLINE index_t %s(const parameters &P", name);
  for (int c = 0; c < count; c++) kiln_print(&source->text, ", index_t c%d", c);
  kiln_print(&source->text, ") { return %s; }\n", offset);
}
