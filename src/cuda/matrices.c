#include "cuda/matrices.h"

#include <string.h>

#include "graph/reference.h"
#include "plan/memory.h"

kiln_axes kiln_pixel_axes(int rank) {
  kiln_axes axes = kiln_axes_between(1, rank);
  axes.at[0] = 0;
  return axes;
}

/* Each pixel of the result reads the same pixel of the input. */
static bool is_pointwise(const kiln_group *group) {
  const kiln_window *window = &group->window;
  const kiln_shape *input = &group->accesses.at[0].shape;
  bool pointwise = window->groups == 1;
  for (int i = 0; i < input->rank - 2; i++)
    pointwise &= window->taps[i] == 1 && window->stride[i] == 1 && window->spread[i] == 1 &&
                 kiln_size_is(window->pad[i], 0) &&
                 kiln_size_same(input->dims[2 + i], group->epilogue.domain.dims[2 + i]);
  return pointwise;
}

kiln_matrices kiln_matrices_of(const kiln_group *group) {
  const kiln_access *a = &group->accesses.at[0], *b = &group->accesses.at[1];
  int rank = a->shape.rank;
  kiln_matrices m = {group, a, b, .groups = 1};
  if (group->anchor->primitive == KILN_MATMUL) {
    int batch_rank = b->shape.rank - 2;
    m.batch = m.b_batch = kiln_axes_between(0, batch_rank);
    m.rows = kiln_axes_between(batch_rank, rank - 1);
    m.columns = KILN_AXES(rank - 1);
    m.b_columns = KILN_AXES(batch_rank + 1);
    m.b_depth = KILN_AXES(batch_rank);
    m.a_depth = rank - 1;
    m.in_blocks = kiln_match_blocks(b->constant, &m.blocks);
    return m;
  }
  m.rows = kiln_pixel_axes(rank);
  m.columns = KILN_AXES(1);
  m.b_columns = KILN_AXES(0);
  m.a_depth = 1;
  m.windowed = !is_pointwise(group);
  m.groups = group->window.groups;
  m.channels_first = kiln_size_is(a->layout.strides[rank - 1], 1);
  m.b_depth = kiln_axes_between(1, rank);
  for (int i = 0; i < rank - 1 && !m.channels_first; i++) m.b_depth.at[i] = i < rank - 2 ? i + 2 : 1;
  return m;
}

void *kiln_arrange_weights(kiln_arena *arena, const kiln_access *access, kiln_axes order, kiln_dtype dtype) {
  kiln_array found = kiln_constant_evaluate(arena, access->constant), arranged = found;
  for (int i = 0; i < order.count; i++) {
    arranged.dims[i] = found.dims[order.at[i]];
    arranged.strides[i] = found.strides[order.at[i]];
  }
  if (arranged.dtype == dtype && kiln_array_is_dense(&arranged)) return arranged.data;
  void *data = kiln_allocate(arena, (size_t)kiln_array_count(&found), kiln_dtype_bytes(dtype));
  kiln_array dense = kiln_array_dense(dtype, arranged.rank, arranged.dims, data);
  kiln_array_copy(&dense, &arranged);
  return data;
}

void kiln_load_weights(kiln_workshop *shop, kiln_cuda_kernel *kernel, int form, kiln_packer pack) {
  const kiln_value *constant = kernel->base.group->accesses.at[1].constant;
  const char *how = kiln_sprintf(shop->scratch, "%s %d", kernel->base.tactic->name, form);
  void **slot = kiln_packed_slot(shop, constant, how, strlen(how));
  if (!*slot) {
    kiln_arena *scratch = kiln_arena_create(shop->arena);
    kiln_bytes packed = pack(scratch, shop->device->threads, kernel);
    void *address = kiln_device_memory(shop->arena, shop->device, packed.size, KILN_MEMORY_DEVICE);
    shop->device->backend->copy(shop->device, NULL, address, KILN_MEMORY_DEVICE, packed.data, KILN_MEMORY_HOST,
                                packed.size);
    *slot = kiln_duplicate(shop->arena, &(kiln_bytes){address, packed.size}, sizeof packed);
    kiln_arena_destroy(scratch);
    kiln_constant_evict(constant);
  }
  kernel->weights = ((const kiln_bytes *)*slot)->data;
  kernel->weight_bytes = ((const kiln_bytes *)*slot)->size & ~(size_t)127;
}
