/* Writes models and the files that go with them into a folder, all or none. */
#pragma once

#include "onnx/onnx.h"

/* Start as `kiln_folder folder = {arena, path}`. If the arena ends before the commit, no file is left behind. */
typedef struct {
  kiln_arena *arena;
  const char *path;
  KILN_LIST(kiln_writer *) writers;
} kiln_folder;

/* Creates the folder if it is not there, and refuses one that holds anything. */
void kiln_require_empty_folder(const char *path);

kiln_writer *kiln_folder_add(kiln_folder *folder, const char *name, kiln_bytes contents);
/* As `stem`.onnx, with `stem`.data beside it if the weights are too large for one file. */
void kiln_folder_add_model(kiln_folder *folder, const char *stem, const kiln_model *model);
void kiln_folder_commit(kiln_folder *folder);
