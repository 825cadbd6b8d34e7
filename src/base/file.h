/* Mapped reading and all-or-nothing writing. Failures name the path and raise KILN_FILE_ERROR. */
#pragma once

#include "base/arena.h"

typedef struct {
  const void *data;
  size_t size;
} kiln_bytes;

/* The folder that holds `path`; "." for a bare name. */
const char *kiln_path_folder(kiln_arena *arena, const char *path);
/* The absolute path with every link followed, or NULL if that leads nowhere. */
const char *kiln_path_resolve(kiln_arena *arena, const char *path);

/* Maps a whole file read-only, for as long as the arena lives. */
kiln_bytes kiln_file_map(kiln_arena *arena, const char *path);

/* Drops the pages of a range from the resident set if, and only if, it lies in a mapping made by kiln_file_map. They
 * come back from the file when next read. Call it after a pass over a large weight. */
void kiln_file_evict(const void *data, size_t size);

/* Writes beside `path`; only committing puts the file there. If the arena ends first, nothing is left behind.
 * Writes are not buffered. */
typedef struct kiln_writer kiln_writer;
kiln_writer *kiln_writer_create(kiln_arena *arena, const char *path);
void kiln_writer_write(kiln_writer *writer, const void *data, size_t size);
/* Does all of committing but the rename. Of files that belong together, finish each before committing any. */
void kiln_writer_finish(kiln_writer *writer);
void kiln_writer_commit(kiln_writer *writer);
