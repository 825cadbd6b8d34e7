/* A folder of small results that are costly to make again. Any number of processes may share it: an entry appears whole
 * or not at all, and is checked when read. Trouble with the folder is never an error; it only means a miss. */
#pragma once

#include "base/file.h"

/* $KILN_CACHE_DIR, or else tensorkiln in the user's cache folder. NULL if that variable is empty or there is no home.
 */
const char *kiln_cache_folder(kiln_arena *arena);

/* `kind` names a subfolder, and `folder` may be NULL. A miss has size 0. */
kiln_bytes kiln_cache_read(kiln_arena *arena, const char *folder, const char *kind, const uint64_t key[2]);
void kiln_cache_write(kiln_arena *scratch, const char *folder, const char *kind, const uint64_t key[2],
                      kiln_bytes value);
