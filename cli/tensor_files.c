#include "tensor_files.h"

#include <string.h>
#include <strings.h>

#include "npy.h"
#include "values.h"

bool has_extension(const char *name, const char *extensions) {
  return find_choice(extensions, file_extension(name)) >= 0;
}

const char *as_file_name(const char *name) {
  char *plain = copy_text(name, strlen(name));
  for (char *at = plain; (at = strpbrk(at, "/\\:")); at++) *at = '_';
  return plain;
}

static int find_stem(text_list files, const char *stem, const char *extensions, int skip) {
  size_t length = strlen(stem);
  text_list kinds = split_text(extensions, '|');
  for (int kind = 0; kind < kinds.count; kind++) {
    for (int i = 0; i < files.count; i++) {
      const char *file = files.items[i];
      if (i == skip || !starts_with(file, stem) || file[length] != '.') continue;
      if (strcasecmp(file + length + 1, kinds.items[kind]) == 0) return i;
    }
  }
  return -1;
}

int find_named_file(text_list files, const char *name, const char *extensions, int skip) {
  int found = find_stem(files, name, extensions, skip);
  return found >= 0 ? found : find_stem(files, as_file_name(name), extensions, skip);
}

int find_numbered_file(text_list files, const char *side, int number, const char *extensions, int skip) {
  int found = find_stem(files, format_text("%s_%d", side, number), extensions, skip);
  return found >= 0 ? found : find_stem(files, format_text("arr_%d", number), extensions, skip);
}

const char *list_some_files(text_list files) {
  enum { MOST_LISTED = 8 };
  const char *list = NULL;
  for (int i = 0; i < files.count && i < MOST_LISTED; i++) list = append_text(list, ", ", files.items[i]);
  if (files.count > MOST_LISTED) return format_text("%s and %d more", list, files.count - MOST_LISTED);
  return list ? list : "nothing";
}

bool is_tensor_file(blob contents) { return is_npy(contents) || has_extension(contents.name, "pb"); }

kiln_tensor read_tensor(blob contents) {
  if (!is_tensor_file(contents)) fail("'%s' holds no tensor that kiln reads; give a .npy or .pb file", contents.name);
  if (is_npy(contents)) return parse_npy(contents);
  kiln_tensor *tensor;
  check(kiln_tensor_read_onnx(contents.name, &tensor));
  defer(kiln_free, tensor);
  return *tensor;
}
