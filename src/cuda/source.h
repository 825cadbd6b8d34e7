/* Writes the source of one kernel: named parameters, index functions and expressions, followed by a file of kernels/.
 * A size that is not constant becomes an argument, so the same source serves every shape. */
#pragma once

#include "cuda/cuda.h"

typedef struct {
  kiln_arena *arena;
  kiln_cuda_kernel *kernel;
  const kiln_group *group;
  const kiln_cuda_device *gpu;
  kiln_text text;
  kiln_arena *lasting; /* the kernel's */
} kiln_source;

/* `kernel` is zeroed, and in the shop's arena. */
kiln_source *kiln_source_begin(kiln_workshop *shop, const kiln_group *group, kiln_cuda_kernel *kernel);
/* `name` is that of the kernel and of its file. */
kiln_kernel *kiln_source_end(kiln_source *source, const char *name, int threads);

void kiln_define(kiln_source *source, const char *name, const char *text);
void kiln_define_number(kiln_source *source, const char *name, int64_t number);

/* These return C expressions. */
const char *kiln_source_size(kiln_source *source, kiln_size size);
const char *kiln_source_wide_size(kiln_source *source, kiln_size size); /* in 64 bits */
const char *kiln_source_product(kiln_source *source, const kiln_shape *shape, kiln_axes axes);
const char *kiln_source_scalar(kiln_source *source, kiln_dtype dtype, kiln_scalar scalar);
const char *kiln_source_type(kiln_source *source, kiln_dtype dtype);

/* ---- Coordinates. A kernel sees a shape as up to three coordinates, each of which counts through some of its axes,
 * outermost first. */

enum { KILN_COORDINATES = 3 };

typedef struct {
  kiln_axes axes[KILN_COORDINATES];
  int vector_coordinate; /* A thread takes `vector` neighbours along it, starting at a multiple of that. */
  int vector;
} kiln_coordinates;

kiln_axes kiln_axes_between(int first, int end);
/* The product of some axes at a shape. */
int64_t kiln_extent(const kiln_shape *shape, kiln_axes axes, const int64_t *sizes);

/* Whether one stride steps through all the axes, and which. */
bool kiln_single_stride(const kiln_shape *shape, const kiln_size *strides, kiln_axes axes, kiln_size *out_stride);
/* Whether `axis` has stride 1, and every run of `count` elements along it is whole and aligned to its size. */
bool kiln_is_chunked(const kiln_access *access, int axis, int count);

/* Defines `index_t name(P, c0, ..)`, the offset in an access at `count` coordinates. */
void kiln_define_offset(kiln_source *source, const char *name, const kiln_access *access, int count,
                        const kiln_axes *axes);

/* The largest vector up to `wanted`, a power of two, that never crosses from one run of strides to another. Without an
 * anchor, only stores count. */
int kiln_widest_vector(const kiln_group *group, const kiln_expression *expression, kiln_axes axes, int wanted);

/* Defines `name::inputs`, `name::fetch(P, c0, c1, c2, inputs)`, which starts the loads, and `name::finish(P, c0, c1,
 * c2, inputs, values)`, which does the rest. An epilogue reads the anchor's values, and a prologue writes its own. */
void kiln_define_expression(kiln_source *source, const kiln_expression *expression,
                            const kiln_coordinates *coordinates);
/* How many registers `inputs` takes, leaving out what does not change along `repeated`. */
int kiln_fetched_words(const kiln_group *group, const kiln_expression *expression, int vector, kiln_axes repeated);

/* The parameters of kernels/window.cuh. */
void kiln_define_window(kiln_source *source);

/* The first factor is a descriptor, or four registers. In the last form the second one's rows run across the depth. */
typedef enum { KILN_FROM_SHARED, KILN_FROM_REGISTERS, KILN_FROM_REGISTERS_ACROSS } kiln_wgmma_form;

/* Defines NAME_INSTRUCTION, a wgmma with `columns` columns, and NAME_SUMS(constraint), its first operands d[0] and so
 * on. The others are the first factor, the second one's descriptor, and whether to accumulate. */
void kiln_define_wgmma(kiln_source *source, const char *name, kiln_dtype dtype, int columns, kiln_wgmma_form form);

/* A plain group in the fused form, for kernels that serve both. */
const kiln_group *kiln_as_fused(kiln_arena *arena, const kiln_group *group);

/* ---- Shared by source.c, indexing.c and expression.c */

/* Axes that step through memory as one. */
typedef struct {
  kiln_axes axes;
  kiln_size stride; /* of the innermost */
} kiln_run;

/* From the innermost outwards. Returns how many there are. */
int kiln_find_runs(const kiln_shape *shape, const kiln_size *strides, kiln_axes axes, kiln_run *out_runs);
/* The sum over coordinates c0 .. of their offsets, in 64 bits if `wide`. */
const char *kiln_source_offset(kiln_source *source, const kiln_shape *shape, const kiln_size *strides, int count,
                               const kiln_axes *axes, bool wide);
