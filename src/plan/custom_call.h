/* What the targets share of running a plugin's node. */
#pragma once

#include "graph/custom.h"
#include "plan/backend.h"

/* Proposes `tactic` if the group is a plugin's. Raises if that plugin has nothing for the device. */
void kiln_custom_propose(kiln_workshop *shop, const kiln_group *group, const kiln_tactic *tactic,
                         kiln_candidates *candidates);
/* The plugin's view of a call, without addresses. It sets call->workspace_bytes. */
kiln_plugin_call kiln_custom_bind(kiln_arena *arena, const int64_t *sizes, kiln_call *call);
/* `addresses` has one for each access of the group. */
void kiln_custom_address(kiln_plugin_call *view, void *const *addresses, void *workspace);
/* For the message that a plugin returned. */
_Noreturn void kiln_custom_raise(const kiln_call *call, const char *message);
