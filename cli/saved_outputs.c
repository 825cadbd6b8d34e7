#include "saved_outputs.h"

#include "formats.h"
#include "npy.h"
#include "tensor_files.h"

bool has_saved_outputs(const char *path) {
  return is_folder(path) && find_named_file(list_folder(path), "output_0", TENSOR_EXTENSIONS, -1) >= 0;
}

static int choose_file(const kiln_engine *engine, int index, text_list files, const char *place) {
  const char *name = kiln_engine_output_name(engine, index);
  bool numbered = find_numbered_file(files, "output", 0, TENSOR_EXTENSIONS, -1) >= 0;
  int found = numbered ? find_numbered_file(files, "output", index, TENSOR_EXTENSIONS, -1)
                       : find_named_file(files, name, TENSOR_EXTENSIONS, -1);
  if (found >= 0) return found;
  const char *stem = numbered ? format_text("output_%d", index) : as_file_name(name);
  fail("'%s' has nothing for output '%s'; add %s.npy or %s.pb. It holds %s", place, name, stem, stem,
       list_some_files(files));
}

static npz_archive open_archive(const char *path) {
  blob contents = file_starts_with(path, "") ? read_file(path) : (blob){0};
  if (!is_npz(contents))
    fail("there is no folder '%s'; name the folder or .npz file that holds the saved outputs", path);
  return open_npz(contents);
}

const kiln_tensor *load_saved_outputs(const kiln_engine *engine, const char *place) {
  bool is_archive = !is_folder(place);
  npz_archive archive = is_archive ? open_archive(place) : (npz_archive){0};
  text_list files = is_archive ? archive.names : list_folder(place);
  kiln_tensor *tensors = allocate(kiln_engine_output_count(engine), sizeof *tensors);
  for (int i = 0; i < kiln_engine_output_count(engine); i++) {
    int file = choose_file(engine, i, files, place);
    const char *path = join_path(place, files.items[file]);
    tensors[i] = is_archive ? read_npz_member(&archive, file) : read_tensor(read_file(path));
    if (has_format(engine, KILN_SIDE_OUTPUT, i))
      tensors[i] = pack_file_tensor(engine, KILN_SIDE_OUTPUT, i, &tensors[i], format_text("'%s'", path));
  }
  return tensors;
}
