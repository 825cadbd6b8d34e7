/* Files that hold one tensor each, and finding them by name in a folder or an archive. */
#pragma once

#include "files.h"

/* Extensions are joined by '|', in order of preference, and match in either case. */
#define TENSOR_EXTENSIONS "pb|npy"

bool has_extension(const char *name, const char *extensions);

/* A tensor's name, with '_' for what a file's name cannot hold. It leads to no other folder. */
const char *as_file_name(const char *name);

/* Each gives a position in `files`, or -1, and passes over the position `skip`. The second looks for SIDE_NUMBER, such
 * as input_0, and for numpy.savez's arr_NUMBER. */
int find_named_file(text_list files, const char *name, const char *extensions, int skip);
int find_numbered_file(text_list files, const char *side, int number, const char *extensions, int skip);

/* For a message: the first few names. */
const char *list_some_files(text_list files);

/* A .npy file, which its contents tell, or a TensorProto in a .pb file. Reading fails for any other. */
bool is_tensor_file(blob contents);
kiln_tensor read_tensor(blob contents);
