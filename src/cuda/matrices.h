/* A product or a convolution, seen as a batch of [rows, depth] times [columns, depth]'. */
#pragma once

#include "cuda/source.h"
#include "passes/blocks.h"

typedef struct {
  const kiln_group *group;
  const kiln_access *a, *b;
  kiln_axes batch, rows, columns; /* of the result; the batch and the rows are also axes of `a` */
  kiln_axes b_batch, b_columns, b_depth;
  int a_depth;         /* the axis of `a`, unless it is windowed */
  bool windowed;       /* The rows of `a` are gathered from windows, rather than lying in memory. */
  bool channels_first; /* The depth runs through the taps of each channel, rather than the channels of each tap. */
  int groups;          /* of a convolution; `columns` covers them all */
  bool in_blocks;      /* The weights stay in 4 bits. */
  kiln_blocks blocks;
} kiln_matrices;

/* The group is in the fused form. */
/* The type that the second factor is multiplied in. */
static inline kiln_dtype kiln_weight_dtype(const kiln_group *group) {
  return kiln_is_quantized_product(group->anchor) ? group->anchor->inputs[1]->dtype : group->anchor->operand_dtype;
}

kiln_matrices kiln_matrices_of(const kiln_group *group);

/* The axes of a convolution's or a pool's result that count pixels. */
kiln_axes kiln_pixel_axes(int rank);

/* The weights of a constant access, dense in the given order of axes, on the host. */
void *kiln_arrange_weights(kiln_arena *arena, const kiln_access *access, kiln_axes order, kiln_dtype dtype);

/* Has `pack` make a kernel's weights in host memory, and uploads them; or finds that another kernel has. `form` tells
 * apart the ways in which tactics pack one constant. */
typedef kiln_bytes (*kiln_packer)(kiln_arena *arena, kiln_threads *threads, const kiln_cuda_kernel *kernel);
void kiln_load_weights(kiln_workshop *shop, kiln_cuda_kernel *kernel, int form, kiln_packer pack);
