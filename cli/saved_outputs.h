/* Outputs that were saved earlier, by `kiln run --outputs` or as ONNX test data. */
#pragma once

#include "scope.h"

/* Whether `path` is a folder with output_0.npy or output_0.pb. */
bool has_saved_outputs(const char *path);
/* One tensor for each of the engine's outputs, from output_K or NAME in a folder or an .npz file. */
const kiln_tensor *load_saved_outputs(const kiln_engine *engine, const char *place);
