/* Inputs and outputs: raw files, shapes that were left open, and dumps. */
#include <inttypes.h>
#include <string.h>

#include "npy.h"
#include "tensor.h"
#include "terminal.h"
#include "trtexec.h"

static const char *type_word(kiln_dtype dtype) {
  switch (dtype) {
  case KILN_FLOAT32: return "fp32";
  case KILN_FLOAT16: return "fp16";
  case KILN_BFLOAT16: return "bf16";
  case KILN_FLOAT8_E4M3FN: return "fp8";
  default: return dtype ? kiln_dtype_name(dtype) : "unknown";
  }
}

/* ---- Files */

static const char *port_name(const kiln_engine *engine, kiln_io_side side, int index) {
  return (side == KILN_SIDE_INPUT ? kiln_engine_input_name : kiln_engine_output_name)(engine, index);
}

const char *describe_binding(const kiln_engine *engine, kiln_io_side side, int index, kiln_tensor tensor) {
  tensor.data = NULL;
  tensor = unpack_tensor(engine, side, index, &tensor);
  return describe_shape(tensor.rank, tensor.shape);
}

const char **match_files(const kiln_engine *engine, kiln_io_side side, const setting *source) {
  bool inputs = side == KILN_SIDE_INPUT;
  int count = (inputs ? kiln_engine_input_count : kiln_engine_output_count)(engine);
  const char **files = allocate(count, sizeof *files);
  bool *exact = allocate(count, sizeof *exact);
  named_list list = parse_named_list(source);
  for (const named_value *entry = list.items; entry < list.items + list.count; entry++) {
    const char *names = NULL;
    bool matched = false;
    for (int i = 0; i < count; i++) {
      const char *name = port_name(engine, side, i);
      names = append_text(names, ", ", name);
      if (!matches_pattern(entry->name, name)) continue;
      matched = true;
      if (!exact[i]) files[i] = entry->value;
      exact[i] |= strcmp(entry->name, name) == 0;
    }
    if (!matched)
      fail("Cannot find %s tensor with name \"%s\", which %s gives; the model has %s", inputs ? "input" : "output",
           entry->name, source->name, names ? names : "none");
  }
  return files;
}

kiln_tensor read_binding(const char *path, const kiln_engine *engine, kiln_io_side side, int index,
                         const kiln_tensor *type) {
  const char *name = port_name(engine, side, index), *origin = format_text("'%s'", path);
  blob contents = read_file(path);
  kiln_tensor tensor = *type;
  size_t bytes = tensor_bytes(type);
  if (is_npy(contents)) {
    tensor = parse_npy(contents);
    tensor = has_format(engine, side, index) ? pack_file_tensor(engine, side, index, &tensor, origin)
                                             : convert_tensor_faithfully(&tensor, type->dtype, origin);
    const char *got = describe_binding(engine, side, index, tensor),
               *wanted = describe_binding(engine, side, index, *type);
    if (strcmp(got, wanted) != 0)
      fail("%s has shape %s, but '%s' has %s; check the file and --shapes", origin, got, name, wanted);
    return tensor;
  }
  if (contents.size != bytes) {
    const char *mismatch = format_text("'%s' has %zu bytes, but '%s' is %s, which takes %zu", path, contents.size, name,
                                       describe_tensor(type), bytes);
    if (contents.size != 2 * bytes) fail("%s; check the type that the file was saved in, and --shapes", mismatch);
    print_warning("%s. Its first half is read, which is wrong if it was saved in a wider type.", mismatch);
  }
  tensor.data = contents.bytes;
  return tensor;
}

void write_raw(FILE *stream, const kiln_tensor *tensor) {
  if (tensor_bytes(tensor)) fwrite(tensor->data, 1, tensor_bytes(tensor), stream);
}

typedef struct {
  const char *path;
  const kiln_tensor *tensor;
  tensor_writer write;
} tensor_file;

static void write_tensor_file(void *argument) {
  const tensor_file *wanted = argument;
  hold_signals();
  staged_file *file = stage_file(wanted->path);
  wanted->write(file->stream, wanted->tensor);
  finish_file(file);
  publish_file(file);
}

void save_tensor(const char *path, const kiln_tensor *tensor, tensor_writer write) {
  run_inner_scope(write_tensor_file, &(tensor_file){path, tensor, write});
}

/* ---- Inputs */

static input_set copy_inputs(const input_set *inputs) {
  input_set copy = *inputs;
  start_inputs(&copy, inputs->engine);
  for (int i = 0; i < copy.count; i++) copy.tensors[i] = inputs->tensors[i];
  return copy;
}

static bool is_open(const input_set *inputs, int index) {
  kiln_tensor type = model_type(inputs->engine, KILN_SIDE_INPUT, index);
  bool dynamic = false;
  for (int axis = 0; axis < type.rank; axis++) dynamic |= type.shape[axis] < 0;
  return dynamic && !decides_shapes(inputs->engine, index) && kiln_engine_profile_count(inputs->engine) == 0 &&
         !find_shape(inputs->shapes, kiln_engine_input_name(inputs->engine, index));
}

static input_set with_open_axes_at_one(const input_set *flags) {
  input_set ones = copy_inputs(flags);
  named_shape *shapes = ones.shapes.items = allocate(flags->shapes.count + flags->count, sizeof *shapes);
  for (int i = 0; i < flags->shapes.count; i++) shapes[i] = flags->shapes.items[i];
  for (int i = 0; i < flags->count; i++) {
    if (!is_open(flags, i)) continue;
    kiln_tensor type = model_type(flags->engine, KILN_SIDE_INPUT, i);
    int64_t *dims = allocate(type.rank, sizeof *dims);
    for (int axis = 0; axis < type.rank; axis++) dims[axis] = type.shape[axis] < 0 ? 1 : type.shape[axis];
    shapes[ones.shapes.count++] = (named_shape){kiln_engine_input_name(flags->engine, i), type.rank, dims};
  }
  make_up_inputs(&ones);
  return ones;
}

static bool is_accepted(const input_set *inputs) {
  kiln_context *context = NULL;
  kiln_status status = kiln_context_create(inputs->engine, &context);
  for (int i = 0; !status && i < inputs->count; i++) status = kiln_context_set_input(context, i, &inputs->tensors[i]);
  if (!status) status = kiln_context_bind(context);
  bool accepted = status == KILN_OK;
  kiln_status_destroy(status);
  kiln_context_destroy(context);
  return accepted;
}

input_set choose_inputs(const command_line *line, const kiln_engine *engine) {
  input_set flags = read_input_flags(line);
  start_inputs(&flags, engine);
  input_set chosen = with_open_axes_at_one(&flags);
  if (chosen.shapes.count > flags.shapes.count && !is_accepted(&chosen)) {
    chosen = copy_inputs(&flags); /* The engine's default shape suits a model that cannot take an image of 1x1. */
    make_up_inputs(&chosen);
  }
  for (int i = 0; i < chosen.count; i++)
    if (is_open(&flags, i))
      print_warning("Dynamic dimensions required for input: %s, but no shapes were provided. Automatically overriding "
                    "shape to: %s",
                    kiln_engine_input_name(engine, i), describe_binding(engine, KILN_SIDE_INPUT, i, chosen.tensors[i]));
  return chosen;
}

input_set load_raw_inputs(const input_set *made_up, const setting *source) {
  input_set inputs = copy_inputs(made_up);
  inputs.origins = match_files(inputs.engine, KILN_SIDE_INPUT, source);
  for (int i = 0; i < inputs.count; i++)
    if (inputs.origins[i])
      inputs.tensors[i] = read_binding(inputs.origins[i], inputs.engine, KILN_SIDE_INPUT, i, &inputs.tensors[i]);
  return inputs;
}

/* ---- Outputs */

const kiln_tensor *compute_outputs(const input_set *inputs) {
  kiln_context *context = create_context(inputs);
  check(kiln_context_run(context));
  kiln_tensor *outputs = allocate(kiln_engine_output_count(inputs->engine), sizeof *outputs);
  for (int i = 0; i < kiln_engine_output_count(inputs->engine); i++)
    check(kiln_context_output(context, i, &outputs[i]));
  return outputs;
}

typedef struct {
  const input_set *inputs;
  const kiln_tensor *outputs;
} bindings;

/* As int64 or as float64. */
static kiln_tensor widened(const kiln_tensor *tensor) {
  return convert_tensor(tensor, is_float(tensor->dtype) || tensor->dtype == KILN_UINT64 ? KILN_FLOAT64 : KILN_INT64);
}

static void write_outputs(json_writer *json, const void *user) {
  const bindings *b = user;
  json_open(json, NULL, '[');
  for (int i = 0; i < kiln_engine_output_count(b->inputs->engine); i++) {
    kiln_tensor wide = widened(&b->outputs[i]);
    json_open(json, NULL, '{');
    json_string(json, "name", kiln_engine_output_name(b->inputs->engine, i));
    json_string(json, "dimensions", wide.rank ? describe_shape(wide.rank, wide.shape) : "");
    json_open(json, "values", '[');
    for (size_t k = 0, count = tensor_count(&wide); k < count; k++) {
      if (wide.dtype == KILN_INT64) json_integer(json, NULL, ((const int64_t *)wide.data)[k]);
      else json_number(json, NULL, ((const double *)wide.data)[k]);
    }
    json_close(json, ']');
    json_close(json, '}');
  }
  json_close(json, ']');
}

const char *spell_values(const kiln_tensor *tensor) {
  enum { MOST_CHARACTERS = 24 };
  kiln_tensor wide = widened(tensor);
  size_t count = tensor_count(&wide);
  char *text = allocate(count + 1, MOST_CHARACTERS), *end = text;
  for (size_t k = 0; k < count; k++) {
    if (wide.dtype == KILN_INT64) end += sprintf(end, " %" PRId64, ((const int64_t *)wide.data)[k]);
    else end += sprintf(end, " %g", ((const double *)wide.data)[k]);
  }
  return text + 1;
}

/* The name has the model's shape, and the bytes are packed. */
static void dump_binding(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *tensor) {
  char *dims =
      format_text("%s", tensor->rank ? format_text(".%s", describe_binding(engine, side, index, *tensor)) : "");
  for (char *at = dims; (at = strchr(at, 'x'));) *at = '.';
  save_tensor(format_text("%s.%s%s.%s.raw", as_file_name(port_name(engine, side, index)),
                          side == KILN_SIDE_INPUT ? "input" : "output", dims, type_word(tensor->dtype)),
              tensor, write_raw);
}

void report_tensors(const command_line *line, const input_set *inputs, const kiln_tensor *outputs) {
  const kiln_engine *engine = inputs->engine;
  int count = kiln_engine_output_count(engine);
  bool prints = find_setting(line, "--dumpOutput"), dumps = find_setting(line, "--dumpRawBindingsToFile");
  kiln_tensor *plain = allocate(count, sizeof *plain);
  if (prints) print_note("Output Tensors:");
  for (int i = 0; dumps && i < inputs->count; i++) dump_binding(engine, KILN_SIDE_INPUT, i, &inputs->tensors[i]);
  for (int i = 0; i < count; i++) {
    plain[i] = unpack_tensor(engine, KILN_SIDE_OUTPUT, i, &outputs[i]);
    if (dumps) dump_binding(engine, KILN_SIDE_OUTPUT, i, &outputs[i]);
    if (!prints) continue;
    print_note("%s: (%s)", kiln_engine_output_name(engine, i), describe_shape(plain[i].rank, plain[i].shape));
    print_note("%s", spell_values(&plain[i]));
  }
  export_json(line, "--exportOutput", write_outputs, &(bindings){inputs, plain});
}
