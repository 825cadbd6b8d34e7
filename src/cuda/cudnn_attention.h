/* cuDNN's attention, which competes with ours if the user asks for it. */
#pragma once

#include "cuda/cuda.h"

/* A candidate may use no more workspace than the one that the memory was planned for, so both ask for this much. */
enum { KILN_CUDNN_WORKSPACE_BYTES = 64 << 10 };

extern const kiln_tactic kiln_cudnn_attention;

/* Whether cuDNN was asked for, is there, and has a kernel for this group. */
bool kiln_cudnn_takes(kiln_workshop *shop, const kiln_group *group);
