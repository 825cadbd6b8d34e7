#include "saved_outputs.h"

#include <string.h>

#include "formats.h"
#include "npy.h"

static const char *find_file(const char *folder, const char *stem) {
  static const char *const extensions[] = {"pb", "npy"};
  for (int i = 0; i < COUNT_OF(extensions); i++) {
    const char *path = join_path(folder, format_text("%s.%s", stem, extensions[i]));
    if (file_starts_with(path, "")) return path;
  }
  return NULL;
}

bool has_saved_outputs(const char *path) { return find_file(path, "output_0"); }

static kiln_tensor read_tensor(const char *path) {
  if (strcmp(file_extension(path), "npy") == 0) return parse_npy(read_file(path));
  kiln_tensor *tensor;
  check(kiln_tensor_read_onnx(path, &tensor));
  defer(kiln_free, tensor);
  return *tensor;
}

const kiln_tensor *load_saved_outputs(const kiln_engine *engine, const char *folder) {
  if (!is_folder(folder)) fail("there is no folder '%s'; name the one that holds the saved outputs", folder);
  kiln_tensor *tensors = allocate(kiln_engine_output_count(engine), sizeof *tensors);
  bool numbered = has_saved_outputs(folder);
  for (int i = 0; i < kiln_engine_output_count(engine); i++) {
    const char *name = kiln_engine_output_name(engine, i);
    char *stem = numbered ? format_text("output_%d", i) : format_text("%s", name);
    for (char *at = stem; (at = strpbrk(at, "/\\:")); at++) *at = '_';
    const char *path = find_file(folder, stem);
    if (!path) fail("'%s' has nothing for output '%s'; add %s.npy or %s.pb", folder, name, stem, stem);
    tensors[i] = read_tensor(path);
    if (has_format(engine, KILN_SIDE_OUTPUT, i))
      tensors[i] = pack_file_tensor(engine, KILN_SIDE_OUTPUT, i, &tensors[i], format_text("'%s'", path));
  }
  return tensors;
}
