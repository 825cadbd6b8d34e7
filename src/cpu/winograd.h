/* Convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications. It reads the same packed weights
 * as the direct method, so the choice is made for each shape. */
#pragma once

#include "cpu/window.h"

typedef struct kiln_cpu_winograd kiln_cpu_winograd;

/* For a convolution of one group. Returns NULL unless the method applies and is the faster. */
const kiln_cpu_winograd *kiln_cpu_winograd_bind(kiln_arena *arena, const kiln_device *device,
                                                const kiln_cpu_window *window, const kiln_cpu_sweep *epilogue,
                                                size_t *out_workspace_bytes);
void kiln_cpu_winograd_run(const kiln_cpu_winograd *plan, const kiln_cpu_launch *launch, const float *panels);
