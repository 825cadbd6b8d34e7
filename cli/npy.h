/* NumPy's .npy arrays and .npz archives. */
#pragma once

#include "files.h"

bool is_npy(blob contents);
/* Takes either byte order and either axis order. The result is row-major and native. */
kiln_tensor parse_npy(blob contents);
/* Types that the format lacks, such as bfloat16, are written as float32. */
void write_npy(FILE *stream, const kiln_tensor *tensor);

typedef struct {
  blob contents;
  text_list names;   /* such as "images.npy" */
  uint64_t *entries; /* where each member's entry in the zip directory starts */
} npz_archive;

bool is_npz(blob contents);
npz_archive open_npz(blob zip);
kiln_tensor read_npz_member(const npz_archive *archive, int index);
