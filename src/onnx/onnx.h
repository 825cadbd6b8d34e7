/* Reads and writes ONNX files. Weights are mapped, never copied, unless their encoding forces it. */
#pragma once

#include "base/file.h"
#include "base/table.h"
#include "graph/source.h"

/* Where a model's external data lies. */
typedef struct {
  const char *folder;  /* files are looked for here, and never outside it; NULL refuses external files */
  kiln_bytes embedded; /* in an engine file: the section that stands in for every external file */
  /* If the model is a link: the folder of the file behind it. Links in `folder` may lead there too. Or NULL. */
  const char *linked_folder;
  /* For a model that is only to be split: a tensor of strings is not refused. Its type is then DTYPE_STRING, and its
   * `data` is of use only to kiln_onnx_write. */
  bool keeps_strings;
} kiln_onnx_storage;

/* That of a model in the file at `path`. */
kiln_onnx_storage kiln_onnx_storage_beside(kiln_arena *arena, const char *path);

/* Parses and checks a ModelProto, which must outlive the result. A file of another kind is refused by name. */
const kiln_model *kiln_onnx_read(kiln_arena *arena, kiln_bytes file, const kiln_onnx_storage *storage);
/* The same for a file that was mapped from `path`, whose folder holds the external data. */
const kiln_model *kiln_onnx_read_file(kiln_arena *arena, kiln_bytes file, const char *path);

/* ---- Writing */

typedef struct {
  const kiln_weight *weight;
  kiln_dtype stored_dtype;
  size_t offset;
} kiln_onnx_placement;

/* The one file that takes a model's larger weights. The caller sets the first two fields. */
typedef struct {
  const char *location; /* its name, relative to the model */
  /* For engine files only, or NULL: from a `const kiln_weight *` to the `const kiln_dtype *` to store it in. */
  const kiln_table *narrowed;
  KILN_LIST(kiln_onnx_placement) placements;
  size_t size;
} kiln_onnx_external;

/* Serializes a ModelProto. Without `external`, it holds all its weights itself. */
kiln_bytes kiln_onnx_write(kiln_arena *arena, const kiln_model *model, kiln_onnx_external *external);

/* Serializes a TensorProto. */
kiln_bytes kiln_onnx_write_tensor(kiln_arena *arena, const kiln_weight *weight);

/* Hands the external file's bytes to `write`, piece by piece, and evicts each weight once it has been read. */
void kiln_onnx_write_external(kiln_arena *scratch, const kiln_onnx_external *external,
                              void (*write)(void *user, const void *data, size_t size), void *user);
