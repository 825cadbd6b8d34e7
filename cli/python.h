/* Handing over to the Python package. */
#pragma once

/* A Python that has tensorkiln and each of `modules`, which are joined by spaces. Without one it fails, and says to
 * install the package's `extra`. */
const char *find_python(const char *modules, const char *extra);

/* Replaces this process with one that exits with `module`.main(`argument`). No clean-up of any scope runs. */
_Noreturn void hand_over_to_python(const char *python, const char *module, const char *argument);
