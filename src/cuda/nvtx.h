/* Named ranges for profilers such as Nsight Systems. They nest on each thread, and cost nothing without a profiler. */
#pragma once

void kiln_nvtx_push(const char *name);
void kiln_nvtx_pop(void);
