#include "weights.h"

#include <string.h>

#include "engine_flags.h"
#include "json.h"
#include "npy.h"
#include "tensor.h"
#include "tensor_files.h"
#include "terminal.h"

const flag_group refit_flags = {
    "Refitting", (const flag_spec[]){
                     {"--refitFromOnnx", "MODEL.onnx", "Take all weights from another export of the same network."},
                     {"--weights", "FILE.npz|NAME=FILE",
                      "Replace weights by name: all in an archive, or one from a .npy or .pb file.", .repeats = true},
                     {0}}};

/* ---- Refitting */

typedef struct {
  const kiln_engine *engine;
  int count;
  const char **names;
  kiln_tensor *tensors; /* Both have room for all of the engine's weights. */
} weight_set;

static void add_weight(weight_set *set, const char *name, kiln_tensor tensor, const char *origin) {
  correction search = {name};
  int index = 0;
  for (const char *known; (known = kiln_engine_weight_name(set->engine, index)) && strcmp(known, name) != 0;) index++;
  if (index == kiln_engine_weight_count(set->engine)) {
    while (index--) offer_correction(&search, kiln_engine_weight_name(set->engine, index));
    fail("'%s': the engine has no weight '%s'; %s", origin, name,
         search.best ? format_text("did you mean '%s'?", search.best) : "'kiln inspect --listWeights' names them");
  }
  kiln_tensor type;
  check(kiln_engine_weight(set->engine, index, &type, NULL));
  int place = 0; /* A later flag overrides an earlier one. */
  while (place < set->count && strcmp(set->names[place], name) != 0) place++;
  set->count += place == set->count;
  set->names[place] = name;
  set->tensors[place] =
      convert_tensor_faithfully(&tensor, type.dtype, format_text("'%s', for weight '%s',", origin, name));
}

static void add_archive(weight_set *set, const char *path) {
  blob contents = read_file(path);
  if (!is_npz(contents)) fail("'%s' is no .npz archive; give one, or write --weights=NAME=FILE for one weight", path);
  npz_archive archive = open_npz(contents);
  for (int i = 0; i < archive.names.count; i++) {
    const char *member = archive.names.items[i];
    size_t length = strlen(member) - (has_extension(member, "npy") ? strlen(".npy") : 0);
    add_weight(set, copy_text(member, length), read_npz_member(&archive, i), path);
  }
}

typedef struct {
  const command_line *line;
  const kiln_engine *engine;
  const kiln_options *options;
  kiln_engine *result;
} refitting;

static void refit_by_name(void *argument) {
  refitting *r = argument;
  size_t most = (size_t)kiln_engine_weight_count(r->engine);
  weight_set set = {r->engine, 0, allocate(most, sizeof(char *)), allocate(most, sizeof(kiln_tensor))};
  for (const setting *given = r->line->settings; given < r->line->settings + r->line->count; given++) {
    if (!is_setting(given, "--weights")) continue;
    const char *equals = strchr(given->value, '=');
    if (!equals || has_extension(given->value, "npz")) add_archive(&set, given->value);
    else
      add_weight(&set, copy_text(given->value, (size_t)(equals - given->value)), read_tensor(read_file(equals + 1)),
                 equals + 1);
  }
  check(kiln_engine_refit(r->engine, set.count, set.names, set.tensors, r->options, &r->result));
}

kiln_engine *refit_engine(const command_line *line, kiln_engine *engine) {
  if (!find_setting_in(line, &refit_flags)) return engine;
  kiln_options *options = create_options();
  report_to_terminal(options, false);
  const setting *model = find_setting(line, "--refitFromOnnx");
  if (model) {
    check(kiln_engine_refit_onnx(engine, model->value, options, &engine));
    keep_engine(engine);
  }
  if (find_setting(line, "--weights")) {
    refitting r = {line, engine, options};
    run_inner_scope(refit_by_name, &r);
    engine = keep_engine(r.result);
  }
  return engine;
}

/* ---- Listing */

void list_weights(const kiln_engine *engine, bool as_json) {
  json_writer json = {stdout};
  if (as_json) json_open(&json, NULL, '[');
  for (int i = 0; i < kiln_engine_weight_count(engine); i++) {
    const char *name = kiln_engine_weight_name(engine, i);
    kiln_tensor type;
    int missing;
    check(kiln_engine_weight(engine, i, &type, &missing));
    if (!as_json) {
      printf("%s: %s%s\n", printable(name), describe_tensor(&type), missing ? ", missing" : "");
      continue;
    }
    json_open(&json, NULL, '{');
    json_tensor_members(&json, name, &type);
    json_verbatim(&json, "missing", missing ? "true" : "false");
    json_close(&json, '}');
  }
  if (as_json) json_close(&json, ']');
}
