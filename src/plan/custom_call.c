#include "plan/custom_call.h"

void kiln_custom_propose(kiln_workshop *shop, const kiln_group *group, const kiln_tactic *tactic,
                         kiln_candidates *candidates) {
  if (!kiln_is_custom(group->anchor)) return;
  const kiln_custom *custom = group->anchor->as.custom;
  bool gpu = shop->device->backend->target == KILN_TARGET_CUDA;
  if (!(gpu ? custom->plugin->run_cuda : custom->plugin->run_cpu))
    kiln_raise(KILN_UNSUPPORTED, "%s: its plugin has no %s implementation; add one, or use --target=%s", custom->label,
               gpu ? "CUDA" : "CPU", gpu ? "cpu" : "cuda");
  KILN_PUSH(shop->scratch, *candidates, (kiln_candidate){tactic});
}

kiln_plugin_call kiln_custom_bind(kiln_arena *arena, const int64_t *sizes, kiln_call *call) {
  const kiln_group *group = call->kernel->group;
  const kiln_custom *custom = group->anchor->as.custom;
  int most_inputs = custom->plugin->max_inputs;
  kiln_tensor *tensors = KILN_NEW(arena, kiln_tensor, most_inputs + custom->results.count);
  const kiln_access *access = group->accesses.at;
  for (int i = 0; i < most_inputs + custom->results.count; i++) {
    if (i < most_inputs && (i >= custom->input_count || !custom->input_dtypes[i])) continue;
    int64_t *shape = KILN_NEW(arena, int64_t, access->shape.rank);
    for (int axis = 0; axis < access->shape.rank; axis++)
      shape[axis] = kiln_size_value(access->shape.dims[axis], sizes);
    tensors[i] = (kiln_tensor){access->dtype, KILN_MEMORY_DEVICE, access->shape.rank, shape};
    access++;
  }
  int64_t workspace_bytes = kiln_size_value(custom->workspace_bytes, sizes);
  if (workspace_bytes > (int64_t)1 << 48) kiln_custom_raise(call, "its workspace is too large; use smaller shapes");
  call->workspace_bytes = (size_t)KILN_MAX(workspace_bytes, 0);
  return (kiln_plugin_call){custom->state, custom->input_count, custom->results.count, tensors, tensors + most_inputs};
}

void kiln_custom_address(kiln_plugin_call *view, void *const *addresses, void *workspace) {
  for (kiln_tensor *tensor = (kiln_tensor *)view->inputs; tensor < view->outputs + view->output_count; tensor++)
    if (tensor->dtype) tensor->data = *addresses++;
  view->workspace = workspace;
}

void kiln_custom_raise(const kiln_call *call, const char *message) {
  kiln_raise(KILN_INVALID_ARGUMENT, "%s: %s", call->kernel->group->anchor->as.custom->label, message);
}
