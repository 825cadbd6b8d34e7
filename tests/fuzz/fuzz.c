#include "fuzz.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc, (void)argv;
  return setenv("KILN_CACHE_DIR", "", 1); /* Neither use the user's cache nor fill it. */
}

void found(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  dprintf(2, "FINDING: ");
  vdprintf(2, format, arguments);
  dprintf(2, "\n");
  abort();
}

bool succeeded(kiln_status status) {
  if (!status) return true;
  if (kiln_status_code(status) == KILN_INTERNAL_ERROR) found("%s", kiln_status_message(status));
  kiln_status_destroy(status);
  return false;
}

void require(kiln_status status) {
  if (status) found("%s", kiln_status_message(status));
}

static char folder[PATH_MAX / 2];

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS); }

const char *scratch_path(const char *name) {
  if (!*folder) {
    snprintf(folder, sizeof folder, "%s/kiln-fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (!mkdtemp(folder)) found("cannot create %s", folder);
    atexit(remove_folder);
  }
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

const char *scratch_file(const char *name, kiln_bytes bytes) {
  const char *path = scratch_path(name);
  remove(path); /* Some file systems flush a file that is truncated. */
  FILE *file = fopen(path, "wb");
  if (!file || (bytes.size && !fwrite(bytes.data, bytes.size, 1, file)) || fclose(file)) found("cannot write %s", path);
  return path;
}
