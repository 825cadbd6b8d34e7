/* Operators that plugins add. */
#pragma once

#include "kiln_plugin.h"
#include "ops/operator.h"

/* ---- plugins.c */

/* NULL if no plugin has it. */
const kiln_operator *kiln_plugin_find(const char *domain, const char *name);
/* By the `variant` of its entry. */
const kiln_plugin_operator *kiln_plugin_at(int variant);

/* ---- plugin_node.c */

void kiln_lower_plugin_node(kiln_site *site);
