#include "plan/memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/budget.h"

typedef struct {
  kiln_device *device;
  void *address;
  kiln_memory memory;
  size_t host_bytes;
} allocation;

static void release(void *resource) {
  const allocation *a = resource;
  a->device->backend->release(a->device, a->address, a->memory);
  kiln_budget_refund(a->host_bytes);
}

void *kiln_device_memory(kiln_arena *arena, kiln_device *device, size_t bytes, kiln_memory memory) {
  allocation *a = KILN_NEW(arena, allocation, 1);
  size_t host_bytes = memory == KILN_MEMORY_HOST || device->backend->target == KILN_TARGET_CPU ? bytes : 0;
  kiln_budget_charge(host_bytes);
  *a = (allocation){device, device->backend->allocate(device, KILN_MAX(bytes, 1), memory), memory, host_bytes};
  kiln_arena_defer(arena, release, a);
  return a->address;
}

size_t kiln_buffer_bytes(kiln_arena *scratch, const kiln_device *device, const kiln_buffer *buffer,
                         const int64_t *sizes) {
  const kiln_value *value = buffer->value;
  int64_t dims[KILN_MAX_RANK];
  double bytes = (double)kiln_dtype_bytes(buffer->dtype);
  bool negative = false;
  for (int i = 0; i < kiln_rank(value); i++) {
    dims[i] = kiln_size_value(kiln_dim(value, i), sizes);
    bytes *= (double)dims[i];
    negative |= dims[i] < 0;
  }
  if (!negative && bytes <= (double)device->memory_bytes) return (size_t)bytes;

  const char *maker = value->origins ? kiln_sprintf(scratch, "node '%s' (%s)", value->origins->node->label,
                                                    value->origins->node->op_type)
                                     : "the model";
  if (negative) kiln_raise(KILN_INVALID_ARGUMENT, "%s would have an axis of negative length; use larger inputs", maker);
  kiln_raise(KILN_OUT_OF_MEMORY,
             "%s needs a %s tensor of shape %s, which is too large: %s, where %s has %s; use smaller shapes", maker,
             kiln_dtype_name(buffer->dtype), kiln_dims_string(scratch, kiln_rank(value), dims),
             kiln_bytes_string(scratch, bytes), device->name, kiln_bytes_string(scratch, (double)device->memory_bytes));
}

static int larger_first(const void *left, const void *right) {
  const kiln_span *a = *(kiln_span *const *)left, *b = *(kiln_span *const *)right;
  if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
  return a < b ? -1 : a > b;
}

void kiln_span_add_user(kiln_arena *arena, kiln_span *span, const kiln_order *order, int step) {
  const uint64_t *ancestors = kiln_ancestors(order, step);
  if (!span->users) {
    span->users = KILN_NEW(arena, uint64_t, order->words);
    span->predecessors = kiln_duplicate(arena, ancestors, (size_t)order->words * sizeof *ancestors);
  }
  kiln_set_add(span->users, step);
  for (int w = 0; w < order->words; w++) span->predecessors[w] &= ancestors[w];
}

static bool ends_before(const kiln_span *a, const kiln_span *b, const kiln_order *order) {
  if (a->last_step >= b->first_step) return false;
  for (int w = 0; a->users && b->users && w < order->words; w++)
    if (a->users[w] & ~b->predecessors[w]) return false;
  return true;
}

/* Largest first, each into the lowest gap that holds it. That compares every pair, so it is for this many at most. */
enum { MOST_COMPARED = 8192 };

size_t kiln_pack_spans(kiln_arena *scratch, kiln_span *spans, int count, const kiln_order *order) {
  kiln_span **by_size = KILN_NEW(scratch, kiln_span *, count), **by_offset = KILN_NEW(scratch, kiln_span *, count);
  int waiting = 0;
  for (int i = 0; i < count; i++) {
    spans[i].bytes = (size_t)kiln_round_up((int64_t)spans[i].bytes, KILN_BUFFER_ALIGNMENT);
    spans[i].offset = 0;
    if (spans[i].bytes) by_size[waiting++] = &spans[i];
  }
  qsort(by_size, (size_t)waiting, sizeof(kiln_span *), larger_first);
  if (!order && waiting > MOST_COMPARED) return kiln_pack_in_heap(scratch, by_size, waiting);

  size_t total = 0;
  for (int placed = 0; placed < waiting; placed++) {
    kiln_span *span = by_size[placed];
    for (int i = 0; i < placed; i++) {
      const kiln_span *other = by_offset[i];
      if (ends_before(other, span, order) || ends_before(span, other, order)) continue;
      if (span->offset + span->bytes <= other->offset) break;
      span->offset = KILN_MAX(span->offset, other->offset + other->bytes);
    }
    int place = placed;
    for (; place > 0 && by_offset[place - 1]->offset > span->offset; place--) by_offset[place] = by_offset[place - 1];
    by_offset[place] = span;
    total = KILN_MAX(total, span->offset + span->bytes);
  }
  return total;
}
