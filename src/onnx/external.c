/* External data. A model is often someone else's, so it must not be able to read any file but its own. */
#include <string.h>

#include "onnx/identify.h"
#include "onnx/reader.h"

/* Judged by the text alone, so that a model cannot even learn whether a file elsewhere exists. */
static bool leaves_folder(const char *location) {
  if (location[0] == '/') return true;
  int depth = 0;
  for (const char *part = location; *part;) {
    size_t length = strcspn(part, "/");
    if (length == 2 && part[0] == '.' && part[1] == '.') depth--;
    else if (length > 1 || (length == 1 && part[0] != '.')) depth++;
    if (depth < 0) return true;
    part += length + (part[length] == '/');
  }
  return false;
}

/* Both are resolved paths; `folder` may be NULL. */
static bool is_inside(const char *path, const char *folder) {
  if (!folder) return false;
  size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
  return strncmp(path, folder, length) == 0 && path[length] == '/';
}

/* The files in a Hugging Face cache's models--NAME/snapshots/REVISION are links into models--NAME/blobs. */
static const char *cache_blobs(kiln_arena *scratch, const char *folder) {
  const char *repository = folder ? strstr(folder, "/models--") : NULL;
  const char *rest = repository ? strchr(repository + 1, '/') : NULL;
  if (!rest || strncmp(rest, "/snapshots/", strlen("/snapshots/")) != 0) return NULL;
  return kiln_sprintf(scratch, "%.*s/blobs", (int)(rest - folder), folder);
}

static _Noreturn void refuse_outside(const char *label, const char *location, const char *how) {
  kiln_raise(KILN_INVALID_MODEL,
             "%s keeps its data in '%s', which %s outside the model's folder; for safety, external data must be a file "
             "in that folder or below it",
             label, location, how);
}

static kiln_bytes map_file(kiln_reader *reader, const char *label, const char *location) {
  const kiln_onnx_storage *storage = &reader->storage;
  if (!location[0]) kiln_raise(KILN_INVALID_MODEL, "%s is external but names no file; export the model again", label);
  if (!storage->folder)
    kiln_raise(KILN_INVALID_ARGUMENT, "%s keeps its data in the external file '%s'; give the folder that holds it",
               label, location);
  if (leaves_folder(location)) refuse_outside(label, location, "is");
  const char *path =
      kiln_path_resolve(reader->scratch, kiln_sprintf(reader->scratch, "%s/%s", storage->folder, location));
  if (!path)
    kiln_raise(KILN_FILE_ERROR,
               "%s keeps its data in the external file '%s', which is missing from '%s'; put it there, under that name",
               label, location, storage->folder);
  const char *folder = kiln_path_resolve(reader->scratch, storage->folder);
  if (!is_inside(path, folder) && !is_inside(path, storage->linked_folder) &&
      !is_inside(path, cache_blobs(reader->scratch, folder)))
    refuse_outside(label, location, "is a link that leads");
  return kiln_file_map(reader->arena, path);
}

static kiln_bytes find_file(kiln_reader *reader, const char *label, const char *location) {
  if (reader->storage.embedded.data) return reader->storage.embedded;
  void **slot = kiln_table_slot(&reader->files, location, strlen(location));
  if (!*slot) {
    kiln_bytes file = map_file(reader, label, location);
    *slot = kiln_duplicate(reader->scratch, &file, sizeof file);
  }
  return *(const kiln_bytes *)*slot;
}

const void *kiln_external_data(kiln_reader *reader, const char *label, const char *location, uint64_t offset,
                               size_t size) {
  kiln_bytes file = find_file(reader, label, location);
  if (offset <= file.size && size <= file.size - offset) return (const char *)file.data + offset;
  kiln_file_kind kind = kiln_identify_file(file);
  kiln_raise(KILN_INVALID_MODEL,
             "the external file '%s' is too short: it has %zu bytes, but %s needs %zu from offset %" PRIu64 "; %s",
             location, file.size, label, size, offset,
             kind.what ? kiln_sprintf(reader->scratch, "it seems to be %s: %s", kind.what, kind.remedy)
                       : "download it again, from the same export as the model");
}
