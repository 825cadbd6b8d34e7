/* Writes what NVIDIA's compiler needs to make the loadable, whose format is closed. */
#include <errno.h>
#include <sys/stat.h>

#include "dla/dla.h"
#include "dla/limits.h"
#include "engine/engine.h"
#include "formats/format.h"
#include "onnx/folder.h"

#define MODEL_STEM "model_noqdq"
#define CACHE_FILE "calibration.cache"
#define PRECISIONS_FILE "layer_precisions.txt"
#define SCRIPT_FILE "trtexec.sh"

static const char caveat[] =
    "This is not a DLA loadable, and nothing here was run on a DLA or through NVIDIA's compiler. "
    "That compiler is closed, and only it can write a loadable.";

typedef struct {
  kiln_arena *arena;
  const kiln_dla_plan *plan;
  kiln_model *model;
  kiln_calibration *scales;
  kiln_text precisions, devices; /* trtexec's lists */
  kiln_text formats[2], ports;   /* for each side, trtexec's list; and all that in words */
  bool has_int8, has_fp16;
} handover;

/* The Reshape after a classifier moves no data, so the output keeps its four axes instead. */
static void drop_last_reshape(handover *h, kiln_node *reshape) {
  const char *image = reshape->inputs.at[0], *matrix = reshape->outputs.at[0];
  bool is_private = kiln_draft_is_private(&h->plan->draft, image) && kiln_draft_producer(&h->plan->draft, image);
  KILN_EACH(output, h->model->graph.outputs) {
    if (strcmp(output->name, matrix) != 0) continue;
    *output = *kiln_draft_port(&h->plan->draft, image);
    output->name = matrix;
  }
  reshape->op_type = "Identity";
  reshape->attributes.count = 0;
  reshape->inputs.count = 1;
  if (!is_private) return;
  KILN_EACH(node, h->model->graph.nodes)
    KILN_EACH(name, node->outputs)
      if (!strcmp(*name, image)) *name = matrix;
  reshape->outputs.count = 0;
}

static void list_layer(kiln_text *list, const kiln_dla_layer *layer, const char *value) {
  kiln_print(list, "%s%s:%s", list->length ? "," : "", layer->node->name, value);
}

static void list_port(handover *h, kiln_io_side side, const char *name) {
  kiln_port_format format = kiln_dla_port_format(h->plan, side, name);
  const char *spelled = kiln_format_string(h->arena, &format);
  kiln_print(&h->formats[side], "%s%s", h->formats[side].length ? "," : "", spelled);
  kiln_print(&h->ports, "  %-6s %s: %s", kiln_side_name(side), name, spelled);
  float scale = kiln_scale_of(h->scales, name);
  if (format.dtype == KILN_INT8 && scale != 0) kiln_print(&h->ports, ", in steps of %.9g", scale);
  kiln_print(&h->ports, "\n");
  h->has_int8 |= format.dtype == KILN_INT8;
  h->has_fp16 |= format.dtype == KILN_FLOAT16;
}

static void gather(handover *h) {
  const kiln_draft *d = &h->plan->draft;
  kiln_composer c = kiln_compose(h->arena, d->model);
  h->model = c.model;
  KILN_EACH(output, c.graph->outputs) *output = *kiln_draft_port(d, output->name);
  KILN_EACH(layer, h->plan->layers) {
    kiln_node *copy = kiln_compose_copy(&c, layer->node);
    if (layer->region < 0) {
      list_layer(&h->devices, layer, "GPU");
    } else if (kiln_dla_is_last_reshape(d, layer->node)) {
      drop_last_reshape(h, copy);
    } else {
      h->has_int8 |= layer->precision == KILN_INT8;
      h->has_fp16 |= layer->precision == KILN_FLOAT16 || kiln_dla_widens(layer->node);
      if (layer->precision == KILN_FLOAT16) list_layer(&h->precisions, layer, "fp16");
      if (kiln_dla_compares(layer->node))
        list_layer(&h->precisions, layer, "int8"), list_layer(&h->devices, layer, "DLA");
    }
  }
  h->model = kiln_model_prune(h->arena, h->model);
  h->scales = kiln_scales_within(h->arena, d->scales, h->model);
  KILN_EACH(input, h->model->graph.inputs) list_port(h, KILN_SIDE_INPUT, input->name);
  KILN_EACH(output, h->model->graph.outputs) list_port(h, KILN_SIDE_OUTPUT, output->name);
}

/* In single quotes, for a POSIX shell. */
static void print_quoted(kiln_text *text, const char *flag, const char *value) {
  kiln_print(text, " %s='", flag);
  for (; *value; value++) {
    if (*value == '\'') kiln_print(text, "'\\''");
    else kiln_print(text, "%c", *value);
  }
  kiln_print(text, "'");
}

static const char *trtexec_line(const handover *h) {
  const kiln_recipe *recipe = h->plan->recipe;
  kiln_text text = {.arena = h->arena};
  kiln_print(&text, "trtexec --onnx=" MODEL_STEM ".onnx --useDLACore=%d %s%s", recipe->dla_core,
             recipe->dla_standalone ? "--buildDLAStandalone --saveEngine=model.loadable" : "--saveEngine=model.engine",
             recipe->gpu_fallback ? " --allowGPUFallback" : "");
  if (h->has_fp16 || !h->has_int8) kiln_print(&text, " --fp16");
  if (h->has_int8) kiln_print(&text, " --int8 --calib=" CACHE_FILE);
  if (h->has_int8 && h->precisions.length)
    kiln_print(&text, " --precisionConstraints=prefer --layerPrecisions=\"$(cat " PRECISIONS_FILE ")\"");
  if (h->formats[KILN_SIDE_INPUT].length) kiln_print(&text, " --inputIOFormats=%s", h->formats[KILN_SIDE_INPUT].data);
  kiln_print(&text, " --outputIOFormats=%s", h->formats[KILN_SIDE_OUTPUT].data);
  if (h->devices.length) print_quoted(&text, "--layerDeviceTypes", h->devices.data);
  return kiln_text_string(&text);
}

static void add_text(kiln_folder *folder, const char *name, const char *text) {
  kiln_folder_add(folder, name, (kiln_bytes){text, strlen(text)});
}

static const char *in_words(const handover *h, const char *line) {
  return kiln_sprintf(h->arena,
                      "%s.\n\n"
                      "  " MODEL_STEM ".onnx      the model without Q/DQ, at one shape, in layers that DLA has\n"
                      "  " CACHE_FILE "     %d scales\n"
                      "  " PRECISIONS_FILE "  the layers that stay in FP16 among INT8 ones\n"
                      "  " SCRIPT_FILE "            the command below, for TensorRT 8.6 to 10.7 on the board\n\n"
                      "  %s\n\n%s\n%s\n",
                      kiln_dla_summary(h->arena, h->plan), h->scales->entries.count, line, h->ports.data, caveat);
}

typedef struct {
  const kiln_engine *engine;
  const char *folder;
  kiln_format format;
  char **report;
} request;

static void hand_over(kiln_arena *arena, void *user) {
  const request *r = user;
  if (r->engine->stripped) kiln_engine_check_runnable(arena, r->engine);
  if (!r->engine->dla)
    kiln_raise(KILN_INVALID_ARGUMENT, "the engine was not built for DLA; build it with --target=dla");
  handover h = {arena,
                r->engine->dla,
                .precisions.arena = arena,
                .devices.arena = arena,
                .formats = {{arena}, {arena}},
                .ports.arena = arena};
  gather(&h);
  const char *line = trtexec_line(&h), *words = in_words(&h, line);
  if (mkdir(r->folder, 0777) != 0 && errno != EEXIST)
    kiln_raise(KILN_FILE_ERROR, "cannot create the folder '%s': %s; name one in a folder that exists", r->folder,
               strerror(errno));
  kiln_folder folder = {arena, r->folder};
  kiln_folder_add_model(&folder, MODEL_STEM, h.model);
  add_text(&folder, CACHE_FILE, kiln_calibration_text(arena, h.scales));
  add_text(&folder, PRECISIONS_FILE, kiln_sprintf(arena, "%s\n", h.has_int8 ? kiln_text_string(&h.precisions) : ""));
  add_text(&folder, SCRIPT_FILE, kiln_sprintf(arena, "#!/bin/sh\ncd \"$(dirname \"$0\")\" || exit\n%s\n", line));
  add_text(&folder, "README.txt", words);
  kiln_folder_commit(&folder);
  if (!r->report) return;

  kiln_text text = {.arena = arena};
  if (r->format == KILN_FORMAT_JSON) {
    kiln_print(&text, "{\"folder\": ");
    kiln_print_json_string(&text, r->folder);
    kiln_print(&text, ", \"is_loadable\": false, \"note\": \"%s\",\n  \"trtexec\": ", caveat);
    kiln_print_json_string(&text, line);
    kiln_print(&text, ",\n  \"dla\": ");
    kiln_dla_describe(&text, h.plan, true);
    kiln_print(&text, "}\n");
  } else {
    kiln_print(&text, "Wrote what NVIDIA's compiler needs into %s\n%s", r->folder, words);
  }
  *r->report = kiln_text_export(&text);
}

kiln_status kiln_engine_export_dla(const kiln_engine *engine, const char *folder, kiln_format format,
                                   char **out_report) {
  if (!engine || !folder) return kiln_null_argument(__func__);
  return kiln_call_with_scratch(hand_over, &(request){engine, folder, format, out_report});
}
