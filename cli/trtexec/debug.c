/* Debug tensors. They come from a second engine that has them as outputs, so the first is timed and saved as it is. */
#include <math.h>
#include <string.h>

#include "npy.h"
#include "tensor.h"
#include "terminal.h"
#include "trtexec.h"

#define FORMATS "summary|numpy|string|raw"
enum { SUMMARY, NUMPY, STRING, RAW, FORMAT_COUNT };

static text_list marked_names(const command_line *line) {
  const setting *marks = find_setting(line, "--markDebug");
  return marks ? split_text(marks->value, ',') : (text_list){0};
}

static void read_formats(const command_line *line, bool out_wanted[FORMAT_COUNT]) {
  const setting *given = find_setting(line, "--saveAllDebugTensors");
  text_list words = given ? split_text(given->value, ',') : (text_list){0};
  for (int i = 0; i < words.count; i++) {
    int format = find_choice(FORMATS, words.items[i]);
    if (format < 0) reject_setting(given, "the formats are summary, numpy, string and raw");
    out_wanted[format] = true;
  }
}

static bool saves_tensors(const command_line *line) {
  return find_setting(line, "--saveDebugTensors") || find_setting(line, "--saveAllDebugTensors");
}

static void destroy_network(void *network) { kiln_network_destroy(network); }

static void mark(kiln_network *network, const char *name) {
  check(kiln_network_tensor(network, name, &(kiln_tensor){0}));
  check(kiln_network_mark_output(network, name));
}

const kiln_network *read_debug_flags(const command_line *line) {
  text_list marked = marked_names(line);
  named_list files = parse_named_list(find_setting(line, "--saveDebugTensors"));
  read_formats(line, (bool[FORMAT_COUNT]){0});
  if (!marked.count && !saves_tensors(line)) return NULL;
  if (find_setting(line, "--loadEngine"))
    fail_usage("an engine keeps no debug tensors; give --onnx and the building flags in place of --loadEngine");
  if (!marked.count && find_setting(line, "--saveAllDebugTensors"))
    fail_usage("--saveAllDebugTensors saves the tensors that are marked; add --markDebug=NAME,...");
  if (!saves_tensors(line)) print_warning("--markDebug is not kept in an engine. Add --saveDebugTensors to this line.");

  kiln_network *network;
  check(kiln_network_read(find_setting(line, "--onnx")->value, &network));
  defer(destroy_network, network);
  for (int i = 0; i < marked.count; i++) mark(network, marked.items[i]);
  for (int i = 0; i < files.count; i++) {
    mark(network, files.items[i].name);
    check_result(line, files.items[i].value);
  }
  return saves_tensors(line) ? network : NULL;
}

typedef struct {
  const kiln_engine *engine;
  const kiln_tensor *outputs;
  text_list marked;
} capture;

static const kiln_tensor *captured(const capture *c, const char *name) {
  int index = 0;
  while (strcmp(kiln_engine_output_name(c->engine, index), name) != 0) index++;
  return &c->outputs[index];
}

static void write_summary(json_writer *json, const void *user) {
  const capture *c = user;
  json_open(json, NULL, '[');
  for (int i = 0; i < c->marked.count; i++) {
    const kiln_tensor *tensor = captured(c, c->marked.items[i]);
    const double *values = convert_tensor(tensor, KILN_FLOAT64).data;
    size_t count = tensor_count(tensor);
    double least = NAN, most = NAN, total = 0;
    int64_t finite = 0;
    for (size_t k = 0; k < count; k++) {
      if (!isfinite(values[k])) continue;
      least = fmin(least, values[k]);
      most = fmax(most, values[k]);
      total += values[k];
      finite++;
    }
    json_open(json, NULL, '{');
    json_tensor_members(json, c->marked.items[i], tensor);
    json_number(json, "min", least);
    json_number(json, "max", most);
    json_number(json, "mean", finite ? total / (double)finite : NAN);
    json_integer(json, "not_finite", (int64_t)count - finite);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void write_text(FILE *stream, const kiln_tensor *tensor) { fprintf(stream, "%s\n", spell_values(tensor)); }

/* Debug tensors have the model's types, in the plain layout. */
static const command_line *without_output_formats(const command_line *line) {
  command_line *copy = memcpy(allocate(1, sizeof *copy), line, sizeof *copy);
  copy->settings = allocate(line->count, sizeof(setting));
  copy->count = 0;
  for (int i = 0; i < line->count; i++)
    if (!is_setting(&line->settings[i], "--outputIOFormats")) copy->settings[copy->count++] = line->settings[i];
  return copy;
}

void save_debug_tensors(const command_line *line, const command_line *native, const kiln_network *network,
                        const input_set *inputs) {
  static const struct {
    const char *extension;
    tensor_writer write;
  } formats[] = {[NUMPY] = {"npy", write_npy}, [STRING] = {"str", write_text}, [RAW] = {"raw", write_raw}};
  input_set same = *inputs;
  same.engine = refit_engine(line, build_engine_from_network(without_output_formats(native), network));
  capture c = {same.engine, compute_outputs(&same), marked_names(line)};
  named_list files = parse_named_list(find_setting(line, "--saveDebugTensors"));
  for (int i = 0; i < files.count; i++) save_tensor(files.items[i].value, captured(&c, files.items[i].name), write_raw);

  bool wanted[FORMAT_COUNT] = {0};
  read_formats(line, wanted);
  if (wanted[SUMMARY]) save_json("tensor_summary.json", write_summary, &c);
  for (int format = NUMPY; format < FORMAT_COUNT; format++)
    for (int i = 0; wanted[format] && i < c.marked.count; i++)
      save_tensor(format_text("%04d_%s.%s", i, as_file_name(c.marked.items[i]), formats[format].extension),
                  captured(&c, c.marked.items[i]), formats[format].write);
}
