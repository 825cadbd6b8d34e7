/* Tells what a file is that was mistaken for ONNX. */
#pragma once

#include "base/file.h"

/* As in PNG, the odd bytes reveal a transfer in text mode. */
#define KILN_ENGINE_MAGIC "\x89KILN\r\n\x1a"

typedef struct {
  const char *what; /* such as "a Git LFS pointer"; NULL if the kind is not known */
  const char *remedy;
} kiln_file_kind;

/* It goes by a few bytes, so ask only about a file that has already failed to be what it should. */
kiln_file_kind kiln_identify_file(kiln_bytes file);
