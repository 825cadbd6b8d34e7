#include "onnx/folder.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

/* Beyond this the weights get a file of their own, as an ONNX file cannot exceed 2 GiB. */
static const size_t MOST_INLINE_BYTES = (size_t)1 << 30;

void kiln_require_empty_folder(const char *path) {
  DIR *listing = mkdir(path, 0777) == 0 || errno == EEXIST ? opendir(path) : NULL;
  if (!listing)
    kiln_raise(KILN_FILE_ERROR, "cannot use '%s' as a folder: %s; name a new one in a folder that exists", path,
               strerror(errno));
  int entries = 0;
  while (readdir(listing)) entries++;
  closedir(listing);
  if (entries > 2) kiln_raise(KILN_FILE_ERROR, "the folder '%s' is not empty; name a new or empty one", path);
}

kiln_writer *kiln_folder_add(kiln_folder *folder, const char *name, kiln_bytes contents) {
  kiln_writer *writer = kiln_writer_create(folder->arena, kiln_sprintf(folder->arena, "%s/%s", folder->path, name));
  if (contents.size) kiln_writer_write(writer, contents.data, contents.size);
  KILN_PUSH(folder->arena, folder->writers, writer);
  return writer;
}

static void write_piece(void *writer, const void *data, size_t size) { kiln_writer_write(writer, data, size); }

void kiln_folder_add_model(kiln_folder *folder, const char *stem, const kiln_model *model) {
  kiln_arena *scratch = kiln_arena_create(folder->arena);
  size_t bytes = 0;
  KILN_EACH(weight, model->graph.weights) bytes += (size_t)kiln_weight_count(weight) * kiln_dtype_bytes(weight->dtype);
  kiln_onnx_external weights = {kiln_sprintf(scratch, "%s.data", stem)};
  kiln_onnx_external *external = bytes > MOST_INLINE_BYTES ? &weights : NULL;
  kiln_folder_add(folder, kiln_sprintf(scratch, "%s.onnx", stem), kiln_onnx_write(scratch, model, external));
  if (external)
    kiln_onnx_write_external(scratch, external, write_piece,
                             kiln_folder_add(folder, weights.location, (kiln_bytes){0}));
  kiln_arena_destroy(scratch);
}

void kiln_folder_commit(kiln_folder *folder) {
  KILN_EACH(writer, folder->writers) kiln_writer_finish(*writer);
  KILN_EACH(writer, folder->writers) kiln_writer_commit(*writer);
}
