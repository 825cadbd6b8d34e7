#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

static _Noreturn void raise_system_error(const char *verb, const char *path, int error) {
  const char *remedy = "check the path";
  if (error == EACCES || error == EPERM || error == EROFS) remedy = "check its permissions and those of its folder";
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) remedy = "free some space, or write it elsewhere";
  if (error == ENOMEM) remedy = "free some memory, or raise the limit on address space";
  if (error == EMFILE || error == ENFILE) remedy = "close some files";
  if (error == EIO) remedy = "check the disk";
  char buffer[128];
  kiln_raise(error == ENOMEM ? KILN_OUT_OF_MEMORY : KILN_FILE_ERROR, "cannot %s '%s': %s; %s", verb, path,
             strerror_r(error, buffer, sizeof buffer), remedy);
}

static void require_regular_file(const char *verb, const char *path, const struct stat *about) {
  if (S_ISREG(about->st_mode)) return;
  kiln_raise(KILN_FILE_ERROR, "cannot %s '%s': it is %s; name an ordinary file", verb, path,
             S_ISDIR(about->st_mode) ? "a folder" : "a pipe or a device");
}

const char *kiln_path_folder(kiln_arena *arena, const char *path) {
  const char *slash = strrchr(path, '/');
  if (!slash) return ".";
  return slash == path ? "/" : kiln_string(arena, path, (size_t)(slash - path));
}

const char *kiln_path_resolve(kiln_arena *arena, const char *path) {
  char resolved[PATH_MAX];
  return realpath(path, resolved) ? kiln_string(arena, resolved, strlen(resolved)) : NULL;
}

/* ---- Reading */

typedef struct mapping {
  struct mapping *next;
  char *start;
  size_t size;
} mapping;

/* All live mappings. Evicting any other memory would zero it. */
static mapping *mappings;
static pthread_mutex_t mappings_lock = PTHREAD_MUTEX_INITIALIZER;

static void unmap(void *resource) {
  mapping *ending = resource;
  pthread_mutex_lock(&mappings_lock);
  mapping **link = &mappings;
  while (*link != ending) link = &(*link)->next;
  *link = ending->next;
  pthread_mutex_unlock(&mappings_lock);
  munmap(ending->start, ending->size);
}

kiln_bytes kiln_file_map(kiln_arena *arena, const char *path) {
  mapping *added = KILN_NEW(arena, mapping, 1);
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe must not keep us waiting. */
  if (descriptor < 0) raise_system_error("read", path, errno);
  struct stat about;
  int error = fstat(descriptor, &about) ? errno : 0;
  if (!error && S_ISREG(about.st_mode) && about.st_size > 0) {
    added->size = (size_t)about.st_size;
    added->start = mmap(NULL, added->size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (added->start == MAP_FAILED) error = errno;
  }
  close(descriptor);
  if (error) raise_system_error("read", path, error);
  require_regular_file("read", path, &about);
  if (!added->size) return (kiln_bytes){"", 0};

  pthread_mutex_lock(&mappings_lock);
  added->next = mappings;
  mappings = added;
  pthread_mutex_unlock(&mappings_lock);
  kiln_arena_defer(arena, unmap, added);
  return (kiln_bytes){added->start, added->size};
}

void kiln_file_evict(const void *data, size_t size) {
  size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  if (size < page_bytes) return;
  pthread_mutex_lock(&mappings_lock);
  for (const mapping *item = mappings; item; item = item->next) {
    size_t offset = (uintptr_t)data - (uintptr_t)item->start;
    if (offset >= item->size || size > item->size - offset) continue;
    size_t lead = offset % page_bytes;
    madvise(item->start + offset - lead, size + lead, MADV_DONTNEED);
    break;
  }
  pthread_mutex_unlock(&mappings_lock);
}

/* ---- Writing */

struct kiln_writer {
  kiln_arena *arena;
  const char *path;      /* as given, for messages */
  const char *target;    /* with links followed */
  const char *temporary; /* the name that the unfinished file has, or NULL while it has none */
  int descriptor;
};

static void abandon(void *resource) {
  kiln_writer *writer = resource;
  if (writer->descriptor >= 0) close(writer->descriptor);
  if (writer->temporary) unlink(writer->temporary);
}

static const char *descriptor_path(const kiln_writer *writer) {
  return kiln_sprintf(writer->arena, "/proc/self/fd/%d", writer->descriptor);
}

/* Gives the file a fresh name beside its target, and creates it first if it is not open yet. */
static void name_temporary(kiln_writer *writer) {
  static atomic_uint serial;
  const char *folder = kiln_path_folder(writer->arena, writer->target);
  while (!writer->temporary) {
    const char *name = kiln_sprintf(writer->arena, "%s/.kiln-%d-%u.partial", folder, (int)getpid(), serial++);
    int result;
    if (writer->descriptor >= 0) result = linkat(AT_FDCWD, descriptor_path(writer), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
    else result = writer->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (result >= 0) writer->temporary = name;
    else if (errno != EEXIST) raise_system_error("write", writer->path, errno);
  }
}

/* A file without a name vanishes even if the process is killed. Not every file system can make one, or name it later.
 */
static bool open_nameless(kiln_writer *writer) {
  writer->descriptor = open(kiln_path_folder(writer->arena, writer->target), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (writer->descriptor < 0) return false;
  if (access(descriptor_path(writer), F_OK) == 0) return true;
  close(writer->descriptor);
  writer->descriptor = -1;
  return false;
}

kiln_writer *kiln_writer_create(kiln_arena *arena, const char *path) {
  struct stat old;
  bool replaces = stat(path, &old) == 0;
  if (replaces) require_regular_file("write", path, &old);
  const char *given = kiln_string(arena, path, strlen(path)), *resolved = kiln_path_resolve(arena, path);
  kiln_writer *writer = KILN_NEW(arena, kiln_writer, 1);
  *writer = (kiln_writer){.arena = arena, .path = given, .target = resolved ? resolved : given, .descriptor = -1};
  kiln_arena_defer(arena, abandon, writer);
  if (!open_nameless(writer)) name_temporary(writer);
  if (replaces) fchmod(writer->descriptor, old.st_mode & 0777); /* Fails only where there are no permissions to keep. */
  return writer;
}

void kiln_writer_write(kiln_writer *writer, const void *data, size_t size) {
  for (const char *at = data; size;) {
    ssize_t written = write(writer->descriptor, at, size);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) raise_system_error("write", writer->path, written ? errno : ENOSPC);
    at += written;
    size -= (size_t)written;
  }
}

void kiln_writer_finish(kiln_writer *writer) {
  if (writer->descriptor < 0) return;
  /* Without the sync, a power cut could keep the rename and lose the data. */
  if (fsync(writer->descriptor) && errno != EINVAL) raise_system_error("write", writer->path, errno);
  name_temporary(writer);
  int closed = close(writer->descriptor);
  writer->descriptor = -1;
  if (closed) raise_system_error("write", writer->path, errno);
}

void kiln_writer_commit(kiln_writer *writer) {
  kiln_writer_finish(writer);
  if (rename(writer->temporary, writer->target)) raise_system_error("write", writer->path, errno);
  writer->temporary = NULL;
}
