/* The tactic that calls a plugin's CPU implementation. */
#pragma once

#include "plan/backend.h"

extern const kiln_tactic kiln_cpu_custom;
