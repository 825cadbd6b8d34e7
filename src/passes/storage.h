/* Gives matrix work its factors in the type that its pin names. */
#pragma once

#include "passes/passes.h"
#include "passes/traits.h"

void kiln_assign_storage(kiln_arena *scratch, kiln_graph *graph, const kiln_pass_options *options,
                         const kiln_traits *traits);
