/* IO formats. Files and flags speak of tensors as the model has them, and these convert. */
#pragma once

#include "scope.h"

/* The type and shape that the model has for an input or output. */
kiln_tensor model_type(const kiln_engine *engine, kiln_io_side side, int index);
bool has_format(const kiln_engine *engine, kiln_io_side side, int index);

/* Each gives the tensor itself if there is no format, and only a type and shape if the tensor has no data. */
kiln_tensor pack_tensor(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *tensor);
kiln_tensor unpack_tensor(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *tensor);

/* For a port with a format: packs a tensor from a file, unless its shape says that it is packed already. */
kiln_tensor pack_file_tensor(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *tensor,
                             const char *origin);
