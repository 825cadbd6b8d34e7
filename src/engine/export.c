/* Writes the model that an engine runs as an ONNX file. */
#include "engine/engine.h"
#include "onnx/onnx.h"
#include "onnx/upgrade.h"
#include "quantize/quantize.h"

/* A protocol buffer ends at 2 GiB, and is built in memory. */
#define MOST_INLINE_BYTES 0x1p30

/* A scale for each channel came with opset 13, and FP8 and 16-bit scales with 19. */
static int opset_for_quantizers(const kiln_model *model, const kiln_survey *survey) {
  int opset = 0;
  KILN_EACH(node, model->graph.nodes) {
    bool quantizes = kiln_node_is(node, "QuantizeLinear");
    if (!quantizes && !kiln_node_is(node, "DequantizeLinear")) continue;
    const kiln_value *codes = kiln_survey_value(survey, quantizes ? node->outputs.at[0] : node->inputs.at[0]);
    bool is_new = kiln_is_float(codes->dtype) || kiln_survey_value(survey, node->inputs.at[1])->dtype != KILN_FLOAT32;
    opset = KILN_MAX(opset, is_new ? 19 : 13);
  }
  return opset;
}

static kiln_tensor find_type(void *survey, const char *tensor) {
  const kiln_value *value = kiln_survey_value(survey, tensor);
  return value ? (kiln_tensor){value->dtype, .rank = kiln_rank(value)} : (kiln_tensor){.rank = -1};
}

static void write_bytes(void *writer, const void *data, size_t size) { kiln_writer_write(writer, data, size); }

typedef struct {
  const kiln_engine *engine;
  const char *path;
} exporting;

static void export(kiln_arena *arena, void *user) {
  const exporting *e = user;
  const kiln_model *model = e->engine->compiled;
  if (e->engine->stripped) kiln_engine_check_runnable(arena, e->engine);
  if (e->engine->first) {
    kiln_survey survey = kiln_survey_model(arena, model, "export");
    int opset = opset_for_quantizers(model, &survey);
    if (opset) model = kiln_model_upgrade(arena, model, opset, find_type, &survey);
  }
  double bytes = 0;
  KILN_EACH(weight, model->graph.weights)
    bytes += (double)kiln_weight_count(weight) * (double)kiln_dtype_bytes(weight->dtype);
  const char *data_path = kiln_sprintf(arena, "%s.data", e->path), *slash = strrchr(data_path, '/');
  kiln_onnx_external external = {slash ? slash + 1 : data_path};
  kiln_bytes file = kiln_onnx_write(arena, model, bytes > MOST_INLINE_BYTES ? &external : NULL);
  kiln_writer *writer = kiln_writer_create(arena, e->path);
  kiln_writer_write(writer, file.data, file.size);
  if (external.size) {
    kiln_writer *data = kiln_writer_create(arena, data_path);
    kiln_onnx_write_external(arena, &external, write_bytes, data);
    kiln_writer_finish(writer);
    kiln_writer_commit(data);
  }
  kiln_writer_commit(writer);
}

kiln_status kiln_engine_export(const kiln_engine *engine, const char *path) {
  if (!engine || !path) return kiln_null_argument(__func__);
  return kiln_engine_call(engine, export, &(exporting){engine, path});
}
