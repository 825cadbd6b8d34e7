#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static _Noreturn void fail_to(const char *verb, const char *path) {
  fail("cannot %s '%s': %s", verb, path, strerror(errno));
}

static void close_stream(void *stream) { fclose(stream); }

blob read_file(const char *path) {
  FILE *stream = fopen(path, "rb");
  if (!stream) fail_to("read", path);
  defer(close_stream, stream);
  struct stat status;
  size_t capacity = fstat(fileno(stream), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size + 1 : 1 << 16;
  blob contents = {path, allocate(capacity, 1), 0};
  for (;;) {
    contents.size += fread(contents.bytes + contents.size, 1, capacity - contents.size, stream);
    if (ferror(stream)) fail_to("read", path);
    if (contents.size < capacity) return contents;
    capacity *= 2;
    contents.bytes = memcpy(allocate(capacity, 1), contents.bytes, contents.size);
  }
}

bool blob_starts_with(blob contents, const char *signature) {
  size_t length = strlen(signature);
  return contents.size >= length && memcmp(contents.bytes, signature, length) == 0;
}

bool file_starts_with(const char *path, const char *signature) {
  struct stat status;
  FILE *stream = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
  if (!stream) return false;
  while (*signature && fgetc(stream) == (unsigned char)*signature) signature++;
  fclose(stream);
  return !*signature;
}

uint64_t read_unsigned(blob contents, uint64_t offset, int bytes, bool big_endian) {
  if (offset > contents.size || contents.size - offset < (size_t)bytes)
    fail("'%s' is cut short or damaged; save it again", contents.name);
  uint64_t value = 0;
  for (int i = 0; i < bytes; i++) value = value << 8 | contents.bytes[offset + (big_endian ? i : bytes - 1 - i)];
  return value;
}

bool is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

text_list list_folder(const char *path) {
  struct dirent **entries;
  int count = scandir(path, &entries, is_visible, versionsort);
  if (count < 0) fail_to("read the folder", path);
  defer(free, entries);
  for (int i = 0; i < count; i++) defer(free, entries[i]);
  text_list names = {count, allocate(count, sizeof *names.items)};
  for (int i = 0; i < count; i++) names.items[i] = entries[i]->d_name;
  return names;
}

const char *join_path(const char *folder, const char *name) {
  bool has_slash = *folder && folder[strlen(folder) - 1] == '/';
  return format_text("%s%s%s", folder, has_slash ? "" : "/", name);
}

const char *file_extension(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? dot + 1 : "";
}

static const char *parent_folder(const char *path) { return dirname(copy_text(path, strlen(path))); }

void require_writable(const char *path) {
  if (is_folder(path)) fail("cannot write '%s': it is a folder; name a file", path);
  const char *folder = parent_folder(path);
  if (!is_folder(folder)) fail("cannot write '%s': there is no folder '%s'; create it first", path, folder);
  if (access(folder, W_OK | X_OK) != 0) fail_to("write", path);
}

static void remove_if_empty(void *path) { rmdir(path); }

void create_folder(const char *path) {
  for (const char *end = path; *end;) {
    end = strchrnul(end + 1, '/');
    char *prefix = copy_text(path, end - path);
    if (is_folder(prefix)) continue;
    if (mkdir(prefix, 0777) != 0) fail_to("create the folder", prefix);
    defer(remove_if_empty, prefix);
  }
}

/* A handler rather than a mask, which would not cover the library's threads. */
static const int held_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t pending_signal;

static void remember_signal(int number) { pending_signal = number; }

static void release_signals(void *saved) {
  const struct sigaction *actions = saved;
  for (int i = 0; i < COUNT_OF(held_signals); i++) sigaction(held_signals[i], &actions[i], NULL);
  if (pending_signal) raise(pending_signal);
}

void hold_signals(void) {
  struct sigaction *saved = allocate(COUNT_OF(held_signals), sizeof *saved);
  struct sigaction remember = {.sa_handler = remember_signal, .sa_flags = SA_RESTART};
  for (int i = 0; i < COUNT_OF(held_signals); i++) sigaction(held_signals[i], &remember, &saved[i]);
  defer(release_signals, saved);
}

static void discard_file(void *resource) {
  staged_file *file = resource;
  if (file->stream) fclose(file->stream);
  if (file->temporary_path) unlink(file->temporary_path);
}

staged_file *stage_file(const char *path) {
  require_writable(path);
  staged_file *file = allocate(1, sizeof *file);
  file->path = path;
  file->temporary_path = format_text("%s.%d.partial", path, (int)getpid());
  unlink(file->temporary_path); /* of a process that was killed: in a container, each has the same number */
  file->stream = fopen(file->temporary_path, "wbx");
  if (!file->stream) fail_to("write", path);
  defer(discard_file, file);
  return file;
}

void finish_file(staged_file *file) {
  if (fflush(file->stream) != 0 || ferror(file->stream)) fail_to("write", file->path);
  int result = fclose(file->stream);
  file->stream = NULL;
  if (result != 0) fail_to("write", file->path);
}

void publish_file(staged_file *file) {
  if (rename(file->temporary_path, file->path) != 0) fail_to("write", file->path);
  file->temporary_path = NULL;
}
