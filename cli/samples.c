#include "samples.h"

#include "terminal.h"

typedef struct {
  const char *path;
  int number;
  const kiln_engine *engine;
  input_set inputs;
  sample_visitor visit;
  void *user;
} sample_visit;

static bool holds_input_files(const char *folder) {
  text_list names = list_folder(folder);
  for (int i = 0; i < names.count; i++)
    if (has_extension(names.items[i], INPUT_EXTENSIONS)) return true;
  return false;
}

static bool is_sample(const char *path, const char *name, int input_count) {
  if (is_folder(path)) return holds_input_files(path);
  if (starts_with(name, "output_")) return false;
  return has_extension(name, input_count == 1 ? INPUT_EXTENSIONS : "npz");
}

/* Other files are strays, such as a README. These were meant as samples. */
static void warn_of_unread_pictures(const char *folder, text_list names) {
  text_list unread = {0, allocate(names.count, sizeof *unread.items)};
  for (int i = 0; i < names.count; i++)
    if (has_extension(names.items[i], "avif|bmp|gif|heic|heif|pgm|ppm|tif|tiff|webp"))
      unread.items[unread.count++] = names.items[i];
  if (unread.count > 0)
    print_warning("'%s' has pictures that kiln cannot read, and leaves out: %s; convert them to PNG or JPEG", folder,
                  list_some_files(unread));
}

static text_list list_samples(const char *folder, int input_count) {
  text_list names = is_folder(folder) ? list_folder(folder) : (text_list){0};
  if (input_count == 1) warn_of_unread_pictures(folder, names);
  text_list samples = {0, allocate(names.count + 1, sizeof *samples.items)};
  for (int i = 0; i < names.count; i++) {
    const char *path = join_path(folder, names.items[i]);
    if (is_sample(path, names.items[i], input_count)) samples.items[samples.count++] = path;
  }
  if (samples.count == 0) samples.items[samples.count++] = folder;
  return samples;
}

static void visit_one(void *argument) {
  sample_visit *sample = argument;
  start_inputs(&sample->inputs, sample->engine);
  load_sample(&sample->inputs, sample->path);
  sample->visit(sample->user, sample->number, &sample->inputs);
}

void visit_samples(const char *folder, const kiln_engine *engine, const input_set *flags, sample_visitor visit,
                   void *user) {
  text_list samples = list_samples(folder, kiln_engine_input_count(engine));
  for (int i = 0; i < samples.count; i++) {
    show_progress("reading samples", i, samples.count);
    run_inner_scope(visit_one, &(sample_visit){samples.items[i], i, engine, *flags, visit, user});
  }
  clear_progress();
}
