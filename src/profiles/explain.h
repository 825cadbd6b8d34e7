/* Sizes and broken requirements, in the words of the caller's inputs. */
#pragma once

#include "profiles/solver.h"

/* Such as "axis 0 of 'ids' (batch)" or "element 1 of 'size'". */
const char *kiln_explain_place(kiln_arena *arena, const kiln_port *input, kiln_symbol_kind kind, int index);

/* As flags spell a shape, or the values of a shape input: "2x-1". */
const char *kiln_numbers_string(kiln_arena *arena, int count, const int64_t *numbers);

/* Says which axes break the requirement, at which node, and how. It gives no remedy. */
const char *kiln_explain_requirement(kiln_solver *solver, const kiln_model *model, const kiln_requirement *broken,
                                     const int64_t *symbols);

/* For each model input, whether the requirement depends on it. */
const bool *kiln_requirement_inputs(const kiln_solver *solver, const kiln_model *model,
                                    const kiln_requirement *requirement);
