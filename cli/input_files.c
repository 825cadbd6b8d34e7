/* Finding and reading the file for each input. */
#include <string.h>

#include "formats.h"
#include "inputs.h"
#include "npy.h"
#include "tensor.h"
#include "terminal.h"

static void accept_tensor(input_set *inputs, int index, kiln_tensor tensor, const char *origin) {
  const char *name = kiln_engine_input_name(inputs->engine, index);
  kiln_dtype dtype = input_type(inputs->engine, index).dtype;
  const char *subject = format_text("'%s', for input '%s',", origin, name);
  inputs->tensors[index] = has_format(inputs->engine, KILN_SIDE_INPUT, index)
                               ? pack_file_tensor(inputs->engine, KILN_SIDE_INPUT, index, &tensor, subject)
                               : convert_tensor_faithfully(&tensor, dtype, subject);
  inputs->origins[index] = origin;
  if (!inputs->tensors[index].data) inputs->tensors[index].data = allocate(0, 1);
  /* Raw pixels in place of normalised ones would otherwise give a wrong answer without a word. */
  if (is_float(dtype) && !is_float(tensor.dtype))
    print_warning("'%s' is %s, and input '%s' takes %s; the values are converted but not scaled", origin,
                  kiln_dtype_name(tensor.dtype), name, kiln_dtype_name(dtype));
}

/* The shape that an image is fitted to: that of --shapes, or else the profile's usual one, or else the model's. */
static kiln_tensor image_type(const input_set *inputs, int index) {
  kiln_tensor type = model_type(inputs->engine, KILN_SIDE_INPUT, index);
  const named_shape *given = find_shape(inputs->shapes, kiln_engine_input_name(inputs->engine, index));
  if (given) return (kiln_tensor){.dtype = type.dtype, .rank = given->rank, .shape = given->dims};
  if (kiln_engine_profile_count(inputs->engine) == 0) return type;

  kiln_tensor least, usual;
  int profile = inputs->profile < 0 ? 0 : inputs->profile;
  check(kiln_engine_profile_input(inputs->engine, profile, index, KILN_BOUND_MIN, &least));
  check(kiln_engine_profile_input(inputs->engine, profile, index, KILN_BOUND_OPT, &usual));
  usual = unpack_tensor(inputs->engine, KILN_SIDE_INPUT, index, &usual);
  if (usual.rank < 4) return usual;
  /* There is one picture, so the batch is as small as the profile allows. */
  int64_t *shape = memcpy(allocate(usual.rank, sizeof *shape), usual.shape, usual.rank * sizeof *shape);
  shape[0] = least.shape[0] > 1 ? least.shape[0] : 1;
  usual.shape = shape;
  return usual;
}

static int find_by_name(text_list files, const char *input, int skip) {
  return find_named_file(files, input, INPUT_EXTENSIONS, skip);
}

static int find_by_number(text_list files, int index, int skip) {
  return find_numbered_file(files, "input", index, INPUT_EXTENSIONS, skip);
}

/* Keras names its inputs input_1, input_2 and so on, so numbers come first only if they account for every input. */
static int choose_file(const input_set *inputs, int index, text_list files, const char *place) {
  const char *name = kiln_engine_input_name(inputs->engine, index);
  bool all_numbered = true;
  for (int i = 0; i < inputs->count && all_numbered; i++) all_numbered = find_by_number(files, i, -1) >= 0;
  int numbered = find_by_number(files, index, -1), named = find_by_name(files, name, -1);
  int chosen = all_numbered || named < 0 ? numbered : named;
  if (chosen < 0)
    fail("'%s' has nothing for input '%s': add input_%d.npy, input_%d.pb or %s.npy, or use --input. It holds %s", place,
         name, index, index, name, list_some_files(files));

  int rival = all_numbered ? find_by_number(files, index, chosen) : -1;
  if (rival < 0 && !starts_with(name, "input_")) rival = find_by_name(files, name, chosen);
  if (rival >= 0)
    print_warning("'%s' has both %s and %s for input '%s'; the first is used", place, files.items[chosen],
                  files.items[rival], name);
  return chosen;
}

static void load_member(input_set *inputs, int index, const npz_archive *archive, bool take_any_single) {
  const char *path = archive->contents.name;
  int member = take_any_single && archive->names.count == 1 ? 0 : choose_file(inputs, index, archive->names, path);
  accept_tensor(inputs, index, read_npz_member(archive, member), join_path(path, archive->names.items[member]));
}

static kiln_tensor fit_picture(const input_set *inputs, int index, image picture) {
  kiln_tensor type = image_type(inputs, index);
  preprocessing steps = inputs->preprocessing;
  if (is_float(type.dtype) && input_type(inputs->engine, index).dtype == KILN_UINT8) { /* The engine normalizes. */
    type.dtype = KILN_UINT8;
    steps.scale = 1;
    for (int i = 0; i < IMAGE_CHANNELS; i++) steps.mean[i] = 0, steps.deviation[i] = 1;
  }
  return image_to_tensor(picture, &steps, kiln_engine_input_name(inputs->engine, index), &type);
}

static void load_contents(input_set *inputs, int index, blob contents) {
  const char *path = contents.name, *name = kiln_engine_input_name(inputs->engine, index);
  if (is_tensor_file(contents)) {
    accept_tensor(inputs, index, read_tensor(contents), path);
  } else if (is_npz(contents)) {
    npz_archive archive = open_npz(contents);
    load_member(inputs, index, &archive, true);
  } else if (is_jpeg(contents) || is_png(contents)) {
    image picture = is_jpeg(contents) ? decode_jpeg(contents) : decode_png(contents);
    accept_tensor(inputs, index, fit_picture(inputs, index, picture), path);
  } else {
    fail("'%s', for input '%s', is %s; give a .npy, .npz, .pb, JPEG or PNG file", path, name,
         contents.size == 0 ? "empty" : "in no format that kiln reads");
  }
}

void load_input_file(input_set *inputs, int index, const char *path) {
  if (is_folder(path)) fail("'%s' is a folder; give it as --inputs=DIR", path);
  load_contents(inputs, index, read_file(path));
}

static void load_sample_file(input_set *inputs, blob contents) {
  if (is_npz(contents)) {
    npz_archive archive = open_npz(contents);
    for (int i = 0; i < inputs->count; i++)
      if (!inputs->tensors[i].data) load_member(inputs, i, &archive, inputs->count == 1);
    return;
  }
  if (inputs->count != 1)
    fail("'%s' is one file, and the model has %d inputs; give a folder, an .npz file, or --input NAME=FILE for each",
         contents.name, inputs->count);
  if (!inputs->tensors[0].data) load_contents(inputs, 0, contents);
}

void load_sample(input_set *inputs, const char *path) {
  inputs->path = path;
  if (!is_folder(path)) {
    load_sample_file(inputs, read_file(path));
    return;
  }
  text_list files = list_folder(path);
  for (int i = 0; i < inputs->count; i++)
    if (!inputs->tensors[i].data)
      load_input_file(inputs, i, join_path(path, files.items[choose_file(inputs, i, files, path)]));
}
