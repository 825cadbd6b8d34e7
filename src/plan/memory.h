/* Device memory: blocks that grow, and the packing of temporaries into one of them. */
#pragma once

#include "plan/order.h"

enum { KILN_BUFFER_ALIGNMENT = 256 };

/* Allocates memory that the arena owns. */
void *kiln_device_memory(kiln_arena *arena, kiln_device *device, size_t bytes, kiln_memory memory);

/* Raises, naming the node, if the buffer cannot fit in the device at these sizes. */
size_t kiln_buffer_bytes(kiln_arena *scratch, const kiln_device *device, const kiln_buffer *buffer,
                         const int64_t *sizes);

/* Memory that is needed from one step to another, both included. */
typedef struct {
  size_t bytes;
  int first_step, last_step;
  size_t offset;
  /* If steps run side by side: those that use it, and those that end before any of them begins. */
  uint64_t *users, *predecessors;
} kiln_span;

/* Sets the offsets so that spans that live at the same time do not overlap. `order` may be NULL. Returns the total. */
size_t kiln_pack_spans(kiln_arena *scratch, kiln_span *spans, int count, const kiln_order *order);
/* Its way for very many spans, none of them empty, whose steps run in a single line. It is less tight. */
size_t kiln_pack_in_heap(kiln_arena *scratch, kiln_span *const *spans, int count);
/* Adds a user to a span whose steps run in `order`. */
void kiln_span_add_user(kiln_arena *arena, kiln_span *span, const kiln_order *order, int step);
