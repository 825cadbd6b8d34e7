/* An entry has two possible file names, so the folder stays bounded without anyone having to clean it. */
#include "base/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/table.h"
#include "base/text.h"

enum { MOST_FILES = 1 << 15, MOST_ENTRY_BYTES = 1 << 30 };

typedef struct {
  uint64_t key[2], checksum;
} header;

const char *kiln_cache_folder(kiln_arena *arena) {
  const char *given = secure_getenv("KILN_CACHE_DIR"), *caches = secure_getenv("XDG_CACHE_HOME"),
             *home = secure_getenv("HOME");
  if (given) return *given ? kiln_sprintf(arena, "%s", given) : NULL;
  if (caches && *caches == '/') return kiln_sprintf(arena, "%s/tensorkiln", caches);
  return home && *home ? kiln_sprintf(arena, "%s/.cache/tensorkiln", home) : NULL;
}

static char *path_of(kiln_arena *arena, const char *folder, const char *kind, uint64_t hash) {
  return (char *)kiln_sprintf(arena, "%s/%s/%04x", folder, kind, (unsigned)(hash % MOST_FILES));
}

/* Returns the size of the value, or 0 unless the file holds this key. Entries can be code, so only the user's own
 * count. */
static size_t peek(const char *path, const uint64_t key[2], header *out_header, void *value, size_t capacity) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return 0;
  struct stat status;
  bool found = !fstat(file, &status) && status.st_uid == geteuid() && status.st_size <= MOST_ENTRY_BYTES &&
               read(file, out_header, sizeof *out_header) == sizeof *out_header &&
               !memcmp(out_header->key, key, sizeof out_header->key);
  if (found && value) found = read(file, value, capacity) == (ssize_t)capacity;
  close(file);
  return found ? (size_t)status.st_size - sizeof *out_header : 0;
}

kiln_bytes kiln_cache_read(kiln_arena *arena, const char *folder, const char *kind, const uint64_t key[2]) {
  for (int way = 0; folder && way < 2; way++) {
    const char *path = path_of(arena, folder, kind, key[way]);
    header h;
    size_t size = peek(path, key, &h, NULL, 0);
    void *value = size ? kiln_allocate(arena, size + 1, 1) : NULL;
    if (size && peek(path, key, &h, value, size) == size && kiln_hash(value, size, 0) == h.checksum)
      return (kiln_bytes){value, size};
  }
  return (kiln_bytes){0};
}

static void make_folders_above(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
}

void kiln_cache_write(kiln_arena *scratch, const char *folder, const char *kind, const uint64_t key[2],
                      kiln_bytes value) {
  if (!folder) return;
  char *path = path_of(scratch, folder, kind, key[0]), *second = path_of(scratch, folder, kind, key[1]);
  header h;
  if (!access(path, F_OK) && !peek(path, key, &h, NULL, 0) && (access(second, F_OK) || peek(second, key, &h, NULL, 0)))
    path = second;
  char *temporary = (char *)kiln_sprintf(scratch, "%s.XXXXXX", path);
  if (access(kiln_path_folder(scratch, path), F_OK)) make_folders_above(temporary);
  int file = mkostemp(temporary, O_CLOEXEC);
  if (file < 0) return;
  h = (header){{key[0], key[1]}, kiln_hash(value.data, value.size, 0)};
  bool whole = write(file, &h, sizeof h) == sizeof h && write(file, value.data, value.size) == (ssize_t)value.size;
  if (close(file) || !whole || rename(temporary, path)) unlink(temporary);
}
