/* What a group does, for reports: the work that it cannot avoid, and whose results it reads. */
#pragma once

#include "plan/program.h"

typedef struct {
  double flops; /* of matrix work alone, with two for each multiply-add */
  double bytes; /* with each element of its operands, weights and results moved once */
} kiln_work;

/* `sizes` is an evaluated size table. */
kiln_work kiln_group_work(const kiln_group *group, const int64_t *sizes);

typedef KILN_LIST(int) kiln_step_numbers;

/* For each step, by its number less 1: the earlier steps of its schedule that write what it reads. */
const kiln_step_numbers *kiln_find_predecessors(kiln_arena *arena, const kiln_program *program);
