#include "plan/backend.h"

static kiln_device *open_device(kiln_arena *arena, const kiln_device_request *request) {
  (void)arena, (void)request;
  kiln_raise(KILN_DEVICE_ERROR, "this build has no CUDA backend; use the CPU target");
}

const kiln_backend kiln_cuda_backend = {.name = "cuda", .target = KILN_TARGET_CUDA, .open = open_device};
