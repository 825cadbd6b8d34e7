/* How the factors of a product can be read. */
#include "cuda/product.h"

static kiln_dtype operand_dtype(const kiln_matrices *m) { return m->group->anchor->operand_dtype; }

kiln_loader kiln_a_loader(const kiln_matrices *m) {
  int chunk = kiln_chunk_length(m);
  bool chunked = m->a->dtype == operand_dtype(m) && kiln_is_chunked(m->a, m->a_depth, chunk) &&
                 (!m->windowed || (!m->channels_first && kiln_size_divisible(m->b->shape.dims[1], chunk)));
  return chunked ? KILN_BY_CHUNK : KILN_BY_ELEMENT;
}

kiln_loader kiln_b_loader(const kiln_matrices *m) {
  if (m->b->constant && !m->b_batch.count) return KILN_PREPACKED;
  return kiln_is_chunked(m->b, m->b_depth.at[m->b_depth.count - 1], kiln_chunk_length(m)) ? KILN_BY_CHUNK
                                                                                          : KILN_BY_ELEMENT;
}

/* ---- Tensor maps */

/* How far the first tap of the last window lies from the last pixel, along a spatial axis. */
static int64_t upper_corner(const kiln_matrices *m, int axis) {
  const kiln_window *window = &m->group->window;
  return (m->group->epilogue.domain.dims[2 + axis].constant - 1) * window->stride[axis] - window->pad[axis].constant -
         (m->a->shape.dims[2 + axis].constant - 1);
}

int kiln_tensor_map_span(const kiln_matrices *m) {
  int span = KILN_STEP_BYTES;
  while (m->windowed && span > 16 && !kiln_size_divisible(m->b->shape.dims[1], span / 16L * kiln_chunk_length(m)))
    span /= 2;
  return span;
}

static bool allows_im2col(const kiln_matrices *m) {
  const kiln_window *window = &m->group->window;
  if (m->a->shape.rank != 4 || kiln_tensor_map_span(m) < 32) return false;
  for (int i = 0; i < 2; i++) {
    if (!kiln_size_is_constant(m->a->shape.dims[2 + i]) || !kiln_size_is_constant(window->pad[i]) ||
        !kiln_size_is_constant(m->group->epilogue.domain.dims[2 + i]) ||
        kiln_size_least(m->a->layout.strides[2 + i]) <= 0)
      return false;
    /* The limits of the hardware's fields. */
    if (window->spread[i] > 1 || window->stride[i] > 8 || (window->taps[i] - 1) * window->dilation[i] > 255 ||
        window->pad[i].constant < 0 || window->pad[i].constant > 127 || upper_corner(m, i) < -127 ||
        upper_corner(m, i) > 127)
      return false;
  }
  return kiln_size_is(m->a->shape.dims[0], 1) || kiln_size_least(m->a->layout.strides[0]) > 0;
}

bool kiln_allows_tensor_map(const kiln_matrices *m) {
  if (kiln_a_loader(m) != KILN_BY_CHUNK || kiln_b_loader(m) != KILN_PREPACKED || m->group->large) return false;
  if (m->windowed) return allows_im2col(m);
  kiln_size pitch;
  return kiln_single_stride(&m->a->shape, m->a->layout.strides, m->rows, &pitch) &&
         kiln_size_least(pitch) >= kiln_size_most(m->a->shape.dims[m->a_depth]);
}

void kiln_product_encode(const kiln_cuda_kernel *kernel, int access, const int64_t *sizes, void *address,
                         cuda_tensor_map *out_map) {
  (void)access;
  const kiln_product_kernel *product = (const kiln_product_kernel *)kernel;
  const kiln_matrices *m = &product->matrices;
  uint64_t bytes = kiln_dtype_bytes(m->a->dtype), dims[KILN_MAX_RANK] = {0}, pitches[KILN_MAX_RANK] = {0};
  for (int i = 0; i < m->a->shape.rank; i++) {
    dims[i] = (uint64_t)kiln_size_value(m->a->shape.dims[i], sizes);
    pitches[i] = (uint64_t)kiln_size_value(m->a->layout.strides[i], sizes) * bytes;
  }
  int type = bytes == 1                     ? CUDA_MAP_UINT8
             : bytes == 2                   ? CUDA_MAP_UINT16
             : kiln_rounds_to_tf32(product) ? CUDA_MAP_TFLOAT32
                                            : CUDA_MAP_UINT32;
  int span = kiln_tensor_map_span(m);
  int swizzle = span == 32   ? CUDA_MAP_SWIZZLE_32_BYTES
                : span == 64 ? CUDA_MAP_SWIZZLE_64_BYTES
                             : CUDA_MAP_SWIZZLE_128_BYTES;
  uint32_t step = (uint32_t)(span / bytes), rows = (uint32_t)product->tiling.bm;
  if (m->windowed) {
    const kiln_window *window = &m->group->window;
    KILN_CUDA(cuTensorMapEncodeIm2col, out_map, type, 4, address, (uint64_t[]){dims[1], dims[3], dims[2], dims[0]},
              (uint64_t[]){pitches[3], pitches[2], pitches[0] ? pitches[0] : pitches[2] * dims[2]},
              (int[]){(int)-window->pad[1].constant, (int)-window->pad[0].constant},
              (int[]){(int)upper_corner(m, 1), (int)upper_corner(m, 0)}, step, rows,
              (uint32_t[]){1, (uint32_t)window->stride[1], (uint32_t)window->stride[0], 1}, 0, swizzle,
              CUDA_MAP_PROMOTE_128_BYTES, 0);
    return;
  }
  uint64_t pitch = 0;
  for (int i = 0; i < m->rows.count; i++)
    if (pitches[m->rows.at[i]]) pitch = pitches[m->rows.at[i]];
  KILN_CUDA(cuTensorMapEncodeTiled, out_map, type, 2, address,
            (uint64_t[]){dims[m->a_depth], (uint64_t)kiln_extent(&m->a->shape, m->rows, sizes)}, &pitch,
            (uint32_t[]){step, rows}, (uint32_t[]){1, 1}, 0, swizzle, CUDA_MAP_PROMOTE_128_BYTES, 0);
}
