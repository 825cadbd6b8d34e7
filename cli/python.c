#include "python.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "files.h"

/* -c puts the current folder first on the path, where a ray.py would hide the real one. */
#define PRELUDE "import sys; sys.path[:] = filter(None, sys.path); "

static const char *own_folder(void) {
  char *path = realpath("/proc/self/exe", NULL);
  defer(free, path);
  return path ? copy_text(path, (size_t)(basename(path) - path)) : "/";
}

static bool has_modules(const char *python, const char *modules) {
  const char *probe = PRELUDE "from importlib.util import find_spec; "
                              "sys.exit(not all(map(find_spec, ['tensorkiln', *sys.argv[1].split()])))";
  const char *words[] = {python, "-c", probe, modules, NULL};
  pid_t child;
  int status;
  return posix_spawnp(&child, python, NULL, NULL, (char **)words, environ) == 0 && waitpid(child, &status, 0) > 0 &&
         status == 0;
}

const char *find_python(const char *modules, const char *extra) {
  /* A build folder has the package beside the command, and a virtual environment has its Python there. */
  const char *folder = own_folder(), *built = join_path(folder, "python"), *path = getenv("PYTHONPATH");
  if (is_folder(join_path(built, "tensorkiln")))
    setenv("PYTHONPATH", path && *path ? append_text(built, ":", path) : built, 1);
  const char *chosen = getenv("KILN_PYTHON"), *beside = join_path(folder, "python3");
  if (chosen && !*chosen) chosen = NULL;
  if (!chosen && has_modules(beside, modules)) return beside;
  const char *python = chosen ? chosen : "python3";
  if (has_modules(python, modules)) return python;
  fail("this command needs Python with tensorkiln and its extra '%s', which '%s' lacks; run \"pip install '.[%s]'\" in "
       "TensorKiln's source folder, or set KILN_PYTHON to a Python that has them",
       extra, python, extra);
}

void hand_over_to_python(const char *python, const char *module, const char *argument) {
  const char *program = format_text(PRELUDE "from %s import main; sys.exit(main(sys.argv[1]))", module);
  const char *words[] = {python, "-c", program, argument, NULL};
  fflush(NULL);
  execvp(python, (char **)words);
  fail("cannot run '%s': %s", python, strerror(errno));
}
