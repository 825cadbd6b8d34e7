/* An engine's fused groups as trtexec's layers: their descriptions and their times. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json_read.h"
#include "tensor.h"
#include "terminal.h"
#include "trtexec.h"

typedef struct {
  const json_value *group;
  const char *name;
  double *times; /* one for each round of profiling */
  statistics time;
} layer;

typedef struct {
  const json_value *description;
  const kiln_engine *engine;
  bool detailed;
  int count, runs;
  layer *items;
  double milliseconds;
} layer_list;

static const char *text_of(const json_value *object, const char *key) { return json_member(object, key)->text; }

static const json_value *take_json(char *text) {
  defer(kiln_free, text);
  return read_json(text);
}

static const char *join_items(const json_value *list, const char *separator, const char *before, const char *after) {
  const char *joined = NULL;
  JSON_EACH(item, list) joined = append_text(joined, separator, format_text("%s%s%s", before, item->text, after));
  return joined ? joined : "";
}

/* Those that run for every query. Scripts join the reports by name, so no two layers share one. */
static layer_list list_layers(const json_value *description) {
  const json_value *groups = json_member(description, "groups");
  layer_list layers = {description, .items = allocate(groups->count, sizeof(layer))};
  JSON_EACH(group, groups) {
    if (strcmp(text_of(group, "per_shape"), "true") == 0) continue;
    const char *name = join_items(json_member(group, "nodes"), " + ", "", "");
    if (!*name) name = text_of(group, "operation");
    bool taken = false;
    for (int i = 0; i < layers.count; i++) taken |= strcmp(layers.items[i].name, name) == 0;
    layers.items[layers.count++] = (layer){group, taken ? format_text("%s #%s", name, text_of(group, "number")) : name};
  }
  return layers;
}

/* ---- Descriptions */

bool wants_details(const command_line *line) {
  int choice = choice_setting(line, "--profilingVerbosity", "detailed|verbose|layer_names_only|default|none", -1);
  return choice == 0 || choice == 1;
}

static const char *datatype(const json_value *tensor) {
  static const char *const names[] = {"Float", "Half", "BFloat16", "FP8", "Int8", "UInt8", "Int32", "Int64", "Bool"};
  const char *dtype = text_of(tensor, "dtype");
  int known = find_choice("float32|float16|bfloat16|float8_e4m3fn|int8|uint8|int32|int64|bool", dtype);
  return known < 0 ? dtype : names[known];
}

static void write_shape(json_writer *json, const char *key, const json_value *shape) {
  json_verbatim(json, key, format_text("[%s]", join_items(shape, ", ", "", "")));
}

static void write_tensors(json_writer *json, const char *key, const json_value *tensors) {
  json_open(json, key, '[');
  JSON_EACH(tensor, tensors) {
    json_open(json, NULL, '{');
    json_string(json, "Name", text_of(tensor, "name"));
    json_string(json, "Location", "Device");
    write_shape(json, "Dimensions", json_member(tensor, "shape"));
    if (presented_release()->major >= 11) json_string(json, "Format", "Strided");
    json_string(json, presented_release()->major >= 11 ? "Datatype" : "Format/Datatype", datatype(tensor));
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void write_layer(json_writer *json, const layer *each) {
  const json_value *group = each->group;
  const char *operation = text_of(group, "operation"), *detail = text_of(group, "detail");
  json_open(json, NULL, '{');
  json_string(json, "Name", each->name);
  json_string(json, "LayerType", split_text(operation, '+').items[0]);
  write_tensors(json, "Inputs", json_member(group, "reads"));
  write_tensors(json, "Outputs", json_member(group, "writes"));
  json_string(json, "ParameterType", operation);
  json_string(json, "TacticName",
              *detail ? append_text(text_of(group, "tactic"), " ", detail) : text_of(group, "tactic"));
  json_string(json, "TacticValue", "0x0");
  json_integer(json, "StreamId", 0);
  json_string(json, "Metadata", join_items(json_member(group, "nodes"), "\x1f", "[ONNX Layer: ", "]"));
  json_close(json, '}');
}

/* One corner of an input's range, in the model's shape. */
static const char *spell_corner(const kiln_engine *engine, int profile, int input, kiln_bound bound,
                                const char *separator) {
  kiln_tensor corner;
  check(kiln_engine_profile_input(engine, profile, input, bound, &corner));
  corner = unpack_tensor(engine, KILN_SIDE_INPUT, input, &corner);
  const int64_t *numbers = corner.data ? convert_tensor(&corner, KILN_INT64).data : corner.shape;
  const char *text = NULL;
  for (int i = 0; i < (corner.data ? (int)tensor_count(&corner) : corner.rank); i++)
    text = append_text(text, separator, format_text("%" PRId64, numbers[i]));
  return text ? text : "";
}

static void write_port(json_writer *json, const kiln_engine *engine, kiln_io_side side, int index,
                       const json_value *port) {
  static const char *const corners[] = {"MinShape", "OptShape", "MaxShape"};
  bool decides = side == KILN_SIDE_INPUT && decides_shapes(engine, index);
  int profiles = kiln_engine_profile_count(engine);
  kiln_io_layout layout;
  check(kiln_engine_io_format(engine, side, index, &layout, NULL, NULL));
  json_open(json, NULL, '{');
  json_string(json, "Name", text_of(port, "name"));
  json_string(json, "IOMode", side == KILN_SIDE_INPUT ? "Input" : "Output");
  json_string(json, "DataType", datatype(port));
  write_shape(json, "Dimensions", json_member(port, has_format(engine, side, index) ? "model_shape" : "shape"));
  json_string(json, "Location", decides ? "Host" : "Device");
  json_verbatim(json, "IsShapeInferenceIO", decides ? "true" : "false");
  json_open(json, "ProfileInfo", '[');
  for (int profile = 0; profile < (profiles ? profiles : 1); profile++) {
    json_open(json, NULL, '{');
    for (int bound = 0; profiles && side == KILN_SIDE_INPUT && bound < COUNT_OF(corners); bound++)
      json_verbatim(json, corners[bound], format_text("[%s]", spell_corner(engine, profile, index, bound, ", ")));
    json_string(json, "Format", kiln_io_layout_name(layout));
    json_close(json, '}');
  }
  json_close(json, ']');
  json_close(json, '}');
}

static void write_layers(json_writer *json, const void *user) {
  const layer_list *layers = user;
  json_open(json, NULL, '{');
  json_open(json, "Layers", '[');
  for (const layer *each = layers->items; each < layers->items + layers->count; each++) {
    if (layers->detailed) write_layer(json, each);
    else json_string(json, NULL, each->name);
  }
  json_close(json, ']');
  bool as_objects = presented_release()->major >= 11;
  json_open(json, as_objects ? "I/O Tensors" : "Bindings", '[');
  for (kiln_io_side side = KILN_SIDE_INPUT; side <= KILN_SIDE_OUTPUT; side++) {
    int index = 0;
    JSON_EACH(port, json_member(layers->description, side == KILN_SIDE_INPUT ? "inputs" : "outputs")) {
      if (as_objects) write_port(json, layers->engine, side, index++, port);
      else json_string(json, NULL, text_of(port, "name"));
    }
  }
  json_close(json, ']');
  json_close(json, '}');
}

static void print_layers(const layer_list *layers) {
  print_note("Layer Information:");
  print_note("Layers:");
  for (const layer *each = layers->items; each < layers->items + layers->count; each++) {
    const json_value *group = each->group;
    const char *text = !layers->detailed
                           ? each->name
                           : format_text("Name: %s, LayerType: %s, Precision: %s, Dimensions: %s, TacticName: %s %s",
                                         each->name, text_of(group, "operation"), datatype(group),
                                         text_of(group, "shape"), text_of(group, "tactic"), text_of(group, "detail"));
    puts(printable(text));
  }
  puts("\nBindings:");
  for (int output = 0; output < 2; output++)
    JSON_EACH(port, json_member(layers->description, output ? "outputs" : "inputs"))
      puts(printable(text_of(port, "name")));
}

static void print_profiles(const kiln_engine *engine) {
  if (!kiln_engine_profile_count(engine))
    print_note("The engine has no optimization profile, and takes every valid shape.");
  for (int profile = 0; profile < kiln_engine_profile_count(engine); profile++)
    for (int i = 0; i < kiln_engine_input_count(engine); i++)
      print_note("Model input %s (profile %d): min=%s, opt=%s, max=%s", kiln_engine_input_name(engine, i), profile,
                 spell_corner(engine, profile, i, KILN_BOUND_MIN, "x"),
                 spell_corner(engine, profile, i, KILN_BOUND_OPT, "x"),
                 spell_corner(engine, profile, i, KILN_BOUND_MAX, "x"));
}

static const json_value *describe(const kiln_engine *engine) {
  char *text;
  check(kiln_engine_describe(engine, KILN_FORMAT_JSON, &text));
  return take_json(text);
}

bool is_for_dla(const kiln_engine *engine) { return json_member(describe(engine), "dla")->count > 0; }

void report_engine(const command_line *line, const kiln_engine *engine) {
  if (find_setting(line, "--dumpOptimizationProfile")) print_profiles(engine);
  if (!find_setting(line, "--dumpLayerInfo") && !find_setting(line, "--exportLayerInfo")) return;
  layer_list layers = list_layers(describe(engine));
  layers.engine = engine;
  layers.detailed = wants_details(line);
  if (find_setting(line, "--dumpLayerInfo")) print_layers(&layers);
  export_json(line, "--exportLayerInfo", write_layers, &layers);
}

/* ---- Times */

/* The library gives the mean of a group's repeats, so the median is that of several rounds. */
static layer_list time_layers(const input_set *inputs, int64_t runs) {
  enum { MOST_ROUNDS = 5, MOST_REPEATS = 10 };
  int rounds = (int)fmin((double)runs, MOST_ROUNDS), repeats = (int)fmin((double)runs / rounds, MOST_REPEATS);
  kiln_context *context = create_context(inputs);
  layer_list layers = {0};
  for (int round = 0; round < rounds; round++) {
    char *text;
    check(kiln_context_time_groups(context, repeats, KILN_FORMAT_JSON, &text));
    layer_list timed = list_layers(take_json(text));
    if (round == 0) layers = timed;
    for (int i = 0; i < layers.count && i < timed.count; i++) {
      if (round == 0) layers.items[i].times = allocate(rounds, sizeof(double));
      layers.items[i].times[round] = strtod(text_of(timed.items[i].group, "ms"), NULL);
    }
  }
  layers.runs = rounds * repeats;
  for (layer *each = layers.items; each < layers.items + layers.count; each++) {
    each->time = summarize_times(each->times, rounds);
    layers.milliseconds += each->time.mean;
  }
  return layers;
}

static void write_layer_times(json_writer *json, const void *user) {
  const layer_list *layers = user;
  json_open(json, NULL, '[');
  json_open(json, NULL, '{');
  json_integer(json, "count", layers->runs);
  json_close(json, '}');
  for (const layer *each = layers->items; each < layers->items + layers->count; each++) {
    json_open(json, NULL, '{');
    json_string(json, "name", each->name);
    json_number(json, "timeMs", each->time.mean * layers->runs);
    json_number(json, "averageMs", each->time.mean);
    json_number(json, "medianMs", each->time.median);
    json_number(json, "percentage", 100 * each->time.mean / layers->milliseconds);
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void print_layer_times(const layer_list *layers) {
#define ROW "%11.2f %12.4f %12.4f %9.1f   %s"
  double medians = 0;
  print_note("=== Profile (%d iterations ) ===", layers->runs);
  print_note("   Time(ms)     Avg.(ms)   Median(ms)   Time(%%)   Layer");
  for (const layer *each = layers->items; each < layers->items + layers->count; each++) {
    medians += each->time.median;
    print_note(ROW, each->time.mean * layers->runs, each->time.mean, each->time.median,
               100 * each->time.mean / layers->milliseconds, each->name);
  }
  print_note(ROW, layers->milliseconds * layers->runs, layers->milliseconds, medians, 100.0, "Total");
}

void report_layer_times(const command_line *line, const input_set *inputs, int64_t runs) {
  if (!find_setting(line, "--dumpProfile") && !find_setting(line, "--exportProfile")) return;
  layer_list layers = time_layers(inputs, runs);
  if (find_setting(line, "--dumpProfile")) print_layer_times(&layers);
  export_json(line, "--exportProfile", write_layer_times, &layers);
}
