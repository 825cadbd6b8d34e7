#include "base/budget.h"

#include "base/error.h"

static _Thread_local kiln_budget *innermost;

void kiln_budget_begin(kiln_budget *budget, int64_t limit_bytes) {
  *budget = (kiln_budget){limit_bytes ? (size_t)limit_bytes : SIZE_MAX, 0, innermost};
  innermost = budget;
}

void kiln_budget_end(kiln_budget *budget) { innermost = budget->outer; }

static double mebibytes(size_t bytes) { return (double)bytes / (1 << 20); }

void kiln_budget_charge(size_t bytes) {
  kiln_budget *budget = innermost;
  if (!budget) return;
  if (bytes > budget->limit_bytes - budget->used_bytes)
    kiln_raise(KILN_OUT_OF_MEMORY,
               "%.1f MiB of host memory is needed beside the %.1f MiB in use, which passes the memory limit of %.1f "
               "MiB; raise the limit, or use a smaller model",
               mebibytes(bytes), mebibytes(budget->used_bytes), mebibytes(budget->limit_bytes));
  budget->used_bytes += bytes;
}

/* Memory from before the budget began may be released too. */
void kiln_budget_refund(size_t bytes) {
  if (innermost) innermost->used_bytes -= bytes < innermost->used_bytes ? bytes : innermost->used_bytes;
}
