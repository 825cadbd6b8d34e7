/* Reads and writes ONNX files. Weights are mapped, never copied, unless their encoding forces it. */
#pragma once

#include "base/file.h"
#include "graph/source.h"

/* Where a model's external data lies. */
typedef struct {
  const char *folder;  /* files are looked for here, and never outside it; NULL refuses external files */
  kiln_bytes embedded; /* in an engine file: the section that stands in for every external file */
} kiln_onnx_storage;

/* Parses and checks a ModelProto, which must outlive the result. A file of another kind is refused by name. */
const kiln_model *kiln_onnx_read(kiln_arena *arena, kiln_bytes file, const kiln_onnx_storage *storage);
/* The same for a file that was mapped from `path`, whose folder holds the external data. */
const kiln_model *kiln_onnx_read_file(kiln_arena *arena, kiln_bytes file, const char *path);
