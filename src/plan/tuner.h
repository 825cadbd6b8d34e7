/* Times candidate kernels where they will run: inside the model, beside their neighbours. */
#pragma once

#include "plan/program.h"

/* The steps that pose one problem at one shape, and so get one choice. */
typedef struct {
  uint64_t key;
  int shape;
  KILN_LIST(const kiln_kernel *) kernels; /* made from the first candidate */
  kiln_problem problem;
  kiln_candidates candidates; /* of one tactic, likeliest first */
  int winner;
} kiln_contest;

typedef KILN_LIST(kiln_contest *) kiln_contests;

/* Sets the winner of each contest at one of the program's shapes, and decides whether branches run side by side there.
 * The program is loaded. All the code that was compiled is added to `code`, in the shop's scratch memory. */
void kiln_tune(kiln_program *program, const kiln_workshop *shop, int shape, const kiln_contests *contests,
               kiln_code_cache *code);
