/* From the source of kernels to loaded functions. */
#pragma once

#include "plan/backend.h"

/* The files of kernels/, which the build embeds. The list ends with a zeroed entry. */
typedef struct {
  const char *name, *text;
} kiln_kernel_file;
extern const kiln_kernel_file kiln_kernel_files[];

/* Kernels with the same source are compiled once, and all in parallel. NVRTC is loaded only if some code is missing. */
void kiln_cuda_compile(kiln_workshop *shop, kiln_kernel *const *kernels, int count, const kiln_code_cache *known,
                       kiln_code_cache *used);
