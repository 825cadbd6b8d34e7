/* Device memory: blocks that grow, and the packing of temporaries into one of them. */
#pragma once

#include "plan/schedule.h"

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
} kiln_span;

/* Sets the offsets so that spans that live at the same time do not overlap. Returns the total. */
size_t kiln_pack_spans(kiln_arena *scratch, kiln_span *spans, int count);
