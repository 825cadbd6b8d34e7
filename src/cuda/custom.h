/* The tactic that calls a plugin's CUDA implementation. Its work is no kernel of ours, so a recording has these put it
 * on a stream or in a graph. `tensors` has an address for each access of the group. */
#pragma once

#include "cuda/cuda.h"

extern const kiln_tactic kiln_cuda_custom;

void kiln_cuda_custom_enqueue(const kiln_call *call, void *const *tensors, void *workspace, void *stream);
/* The same work as a CUDA graph, which the caller destroys. Nothing runs, and `stream` must not be capturing. */
void *kiln_cuda_custom_capture(const kiln_call *call, void *const *tensors, void *workspace, void *stream);
