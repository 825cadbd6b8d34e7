/* Describes an engine, as text for people and as JSON for programs. */
#include "dla/dla.h"
#include "engine/engine.h"
#include "formats/format.h"
#include "plan/binding.h"
#include "plan/usage.h"
#include "recipe/constraints.h"

static const char *const precision_names[] = {"fp32", "fp16", "bf16"};
static const char *const bound_names[] = {"min", "opt", "max"};

/* ---- Steps */

/* The type that products are formed in, or else that of the last result. */
static kiln_dtype working_dtype(const kiln_group *group) {
  if (group->anchor && kiln_is_matrix_work(group->anchor)) return group->anchor->operand_dtype;
  return group->accesses.at[group->accesses.count - 1].dtype;
}

void kiln_print_step(kiln_text *text, const kiln_step *step, const kiln_kernel *kernel) {
  const kiln_group *group = kernel->group;
  kiln_arena *arena = text->arena;
  kiln_print(text, "%4d %-30s %-8s %-24s %s%s%s%s", step->number, kiln_group_summary(arena, group),
             kiln_dtype_name(working_dtype(group)), kiln_shape_string(arena, kiln_group_domain(group)),
             kernel->tactic->name, kernel->detail ? " " : "", kernel->detail ? kernel->detail : "",
             group->tier == KILN_PER_SHAPE ? ", once for each shape" : "");
  if (group->sources.count) kiln_print(text, "  <- %s", group->sources.at[0]->label);
  if (group->sources.count > 1) kiln_print(text, " and %d more", group->sources.count - 1);
}

static void print_member(kiln_text *text, const char *key, const char *string) {
  kiln_print(text, "\"%s\": ", key);
  kiln_print_json_string(text, string);
  kiln_print(text, ", ");
}

void kiln_print_step_json(kiln_text *text, const kiln_step *step, const kiln_kernel *kernel) {
  const kiln_group *group = kernel->group;
  kiln_print(text, "\"number\": %d, ", step->number);
  print_member(text, "operation", kiln_group_summary(text->arena, group));
  print_member(text, "dtype", kiln_dtype_name(working_dtype(group)));
  print_member(text, "reason", group->precision_reason);
  print_member(text, "shape", kiln_shape_string(text->arena, kiln_group_domain(group)));
  print_member(text, "tactic", kernel->tactic->name);
  print_member(text, "detail", kernel->detail ? kernel->detail : "");
  kiln_print(text, "\"per_shape\": %s, \"nodes\": [", group->tier == KILN_PER_SHAPE ? "true" : "false");
  KILN_EACH(source, group->sources) {
    kiln_print(text, source == group->sources.at ? "" : ", ");
    kiln_print_json_string(text, (*source)->label);
  }
  kiln_print(text, "]");
}

static void print_predecessors(kiln_text *text, const kiln_step_numbers *numbers) {
  kiln_print(text, ", \"after\": [");
  for (int i = 0; i < numbers->count; i++) kiln_print(text, "%s%d", i ? ", " : "", numbers->at[i]);
  kiln_print(text, "]");
}

static void note_schedule(void *schedules, kiln_schedule *schedule, kiln_step *step) {
  ((const kiln_schedule **)schedules)[step->number - 1] = schedule;
}

/* The bodies of If and Loop number their buffers afresh. */
static const char *buffer_name(kiln_arena *arena, const kiln_engine *engine, const kiln_schedule *schedule,
                               int buffer) {
  if (schedule != engine->first->program->schedule) return kiln_sprintf(arena, "inner buffer %d", buffer);
  int output = buffer - kiln_output_buffer(schedule, 0);
  const char *port = output < 0 ? kiln_engine_input_name(engine, buffer) : kiln_engine_output_name(engine, output);
  return port ? port : kiln_sprintf(arena, "buffer %d", buffer);
}

/* Constants are left out. */
static void print_tensors(kiln_text *text, const kiln_engine *engine, const kiln_schedule *schedule,
                          const kiln_group *group, bool written) {
  uint64_t writes = kiln_group_written(group);
  kiln_print(text, ", \"%s\": [", written ? "writes" : "reads");
  for (int i = 0, printed = 0; i < group->accesses.count; i++) {
    const kiln_access *access = &group->accesses.at[i];
    if (schedule->buffers.at[access->buffer].kind == KILN_BUFFER_CONSTANT || (writes >> i & 1) != written) continue;
    kiln_print(text, printed++ ? ", {" : "{");
    print_member(text, "name", buffer_name(text->arena, engine, schedule, access->buffer));
    print_member(text, "dtype", kiln_dtype_name(access->dtype));
    kiln_print(text, "\"shape\": [");
    for (int axis = 0; axis < access->shape.rank; axis++) {
      kiln_size dim = access->shape.dims[axis];
      kiln_print(text, "%s%" PRId64, axis ? ", " : "", kiln_size_is_constant(dim) ? dim.constant : -1);
    }
    kiln_print(text, "]}");
  }
  kiln_print(text, "]");
}

static void print_steps(kiln_text *text, const kiln_engine *engine, bool json) {
  const kiln_program *program = engine->first->program;
  const kiln_step_numbers *predecessors = kiln_find_predecessors(text->arena, program);
  const kiln_schedule **schedules = KILN_NEW(text->arena, const kiln_schedule *, program->steps.count);
  kiln_schedule_visit(program->schedule, note_schedule, (void *)schedules);
  int printed = 0;
  bool explains = false; /* There is nothing to say if all is float32 by default. */
  KILN_EACH(step, program->steps)
    explains |= program->request.passes.precision || program->graph->pins->by_node.count ||
                kiln_is_half(working_dtype((*step)->group));
  KILN_EACH(step, program->steps) {
    const kiln_kernel *kernel = kiln_step_kernel(*step, 0);
    if (!kernel) continue;
    kiln_print(text, !json ? "" : printed++ ? ",\n    {" : "\n    {");
    (json ? kiln_print_step_json : kiln_print_step)(text, *step, kernel);
    if (json) print_predecessors(text, &predecessors[(*step)->number - 1]);
    for (int written = 0; json && written < 2; written++)
      print_tensors(text, engine, schedules[(*step)->number - 1], kernel->group, written);
    if (json) kiln_print(text, "}");
    else kiln_print(text, explains ? "  (%s)\n" : "\n", kernel->group->precision_reason);
  }
}

static void print_host_steps(kiln_text *text, const kiln_schedule *schedule, bool json, int *printed) {
  KILN_EACH(stage, schedule->stages) {
    const kiln_value *host = stage->host;
    if (!host) continue;
    const char *node = host->origins ? host->origins->node->label : "";
    if (json) {
      kiln_print(text, "%s{\"operation\": \"%s\", \"node\": ", *printed ? ", " : "",
                 kiln_primitive_name(host->primitive));
      kiln_print_json_string(text, node);
      kiln_print(text, "}");
    } else {
      kiln_print(text, "%s  %s for node '%s'\n", *printed ? "" : "On the host\n",
                 host->primitive == KILN_READ ? "reads sizes or a condition back"
                 : host->primitive == KILN_IF ? "chooses a branch"
                                              : "loops",
                 node);
    }
    ++*printed;
    for (int i = 0; i < 2 && stage->bodies[i]; i++) print_host_steps(text, stage->bodies[i], json, printed);
  }
}

/* ---- Tensors */

static void print_numbers(kiln_text *text, int count, const int64_t *numbers) {
  kiln_print(text, count < 0 ? "null" : "[");
  for (int i = 0; i < count; i++) kiln_print(text, "%s%" PRId64, i ? ", " : "", numbers[i]);
  kiln_print(text, count < 0 ? "" : "]");
}

static const char *shape_text(kiln_arena *arena, const kiln_engine *engine, int index, bool input) {
  if (!input)
    return engine->first ? kiln_shape_string(arena, &engine->first->graph->outputs.at[index]->shape)
                         : "of a rank that the inputs decide";
  const kiln_port *port = &engine->model->graph.inputs.at[index];
  if (port->rank < 0) return "of any rank";
  kiln_text text = {.arena = arena};
  for (int i = 0; i < port->rank; i++) {
    if (port->dims[i] >= 0) kiln_print(&text, "%s%" PRId64, i ? ", " : "", port->dims[i]);
    else kiln_print(&text, "%s%s", i ? ", " : "", port->dim_names[i] && *port->dim_names[i] ? port->dim_names[i] : "?");
  }
  return kiln_sprintf(arena, "[%s]", kiln_text_string(&text));
}

static const char *format_text(kiln_arena *arena, const kiln_port_format *format) {
  if (!format) return "";
  const char *values = format->scale > 0             ? kiln_sprintf(arena, " with scale %.6g", format->scale)
                       : format->normalization.count ? ", normalized,"
                                                     : "";
  return kiln_sprintf(arena, ", which is %s%s of %s %s", kiln_format_string(arena, format), values,
                      kiln_dtype_name(format->model.dtype),
                      kiln_dims_string(arena, format->model.rank, format->model.dims));
}

static void print_format_json(kiln_text *text, const kiln_port_format *format) {
  print_member(text, "layout", kiln_io_layout_name(format->layout));
  if (format->scale > 0) kiln_print(text, "\"scale\": %.9g, ", format->scale);
  print_member(text, "model_dtype", kiln_dtype_name(format->model.dtype));
  kiln_print(text, "\"model_shape\": ");
  print_numbers(text, format->model.rank, format->model.dims);
  kiln_print(text, ", ");
}

static void print_ports(kiln_text *text, const kiln_engine *engine, bool input, bool json) {
  for (int i = 0; i < (input ? kiln_engine_input_count : kiln_engine_output_count)(engine); i++) {
    const kiln_tensor *type = input ? &engine->input_types[i] : &engine->output_types[i];
    const char *name = (input ? kiln_engine_input_name : kiln_engine_output_name)(engine, i);
    const char *dtype = type->dtype ? kiln_dtype_name(type->dtype) : "unknown";
    bool decides = type->memory == KILN_MEMORY_HOST;
    const kiln_port_format *format =
        kiln_format_of(&engine->options->recipe, input ? KILN_SIDE_INPUT : KILN_SIDE_OUTPUT, name);
    if (!json) {
      kiln_print(text, "%-11s %s: %s %s%s%s\n", input ? "Input" : "Output", name, dtype,
                 shape_text(text->arena, engine, i, input), format_text(text->arena, format),
                 decides ? ", whose values decide shapes" : "");
      continue;
    }
    kiln_print(text, "%s\n    {", i ? "," : "");
    print_member(text, "name", name);
    print_member(text, "dtype", dtype);
    if (format) print_format_json(text, format);
    if (input) kiln_print(text, "\"decides_shapes\": %s, ", decides ? "true" : "false");
    kiln_print(text, "\"shape\": ");
    print_numbers(text, type->rank, type->shape);
    kiln_print(text, "}");
  }
}

static void print_corner(kiln_text *text, const kiln_tensor *corner) {
  int64_t values[KILN_MOST_SHAPE_VALUES];
  int count = corner->data ? (int)KILN_MIN(kiln_tensor_bytes(corner) / kiln_dtype_bytes(corner->dtype),
                                           (size_t)KILN_COUNT(values))
                           : 0;
  for (int i = 0; i < count; i++) values[i] = kiln_input_element(corner, i);
  print_numbers(text, corner->data ? count : corner->rank, corner->data ? values : corner->shape);
}

static void print_profiles(kiln_text *text, const kiln_engine *engine, bool json) {
  for (int p = 0; p < engine->profiles.list.count; p++) {
    if (json) kiln_print(text, "%s\n    {", p ? "," : "");
    for (int i = 0; i < kiln_engine_input_count(engine); i++) {
      if (json) {
        kiln_print(text, i ? ", " : "");
        kiln_print_json_string(text, kiln_engine_input_name(engine, i));
      } else {
        kiln_print(text, "Profile %-3d %s", p, kiln_engine_input_name(engine, i));
      }
      for (int bound = 0; bound < KILN_COUNT(bound_names); bound++) {
        if (json) kiln_print(text, "%s\"%s\": ", bound ? ", " : ": {", bound_names[bound]);
        else kiln_print(text, "%s %s ", bound ? "," : ":", bound_names[bound]);
        print_corner(text, &engine->profiles.list.at[p].corners[bound][i]);
      }
      kiln_print(text, json ? "}" : "\n");
    }
    if (json) kiln_print(text, "}");
  }
}

/* ---- The whole */

static size_t weight_bytes(kiln_arena *arena, const kiln_engine *engine) {
  bool is_quantized = engine->options->recipe.quantizes && !engine->dla;
  kiln_named_weights weights = is_quantized ? kiln_model_weights(arena, engine->compiled) : engine->weights;
  size_t bytes = 0;
  KILN_EACH(item, weights)
    if (item->weight->data) bytes += kiln_weight_bytes(item->weight);
  return bytes;
}

/* At the first shape that the program was prepared for; -1 if there is none. */
static int64_t scratch_bytes(kiln_arena *arena, const kiln_program *program) {
  if (!program || !program->request.specialise) return -1;
  const int64_t *symbols = program->request.shapes.at[0],
                *sizes = kiln_evaluate_sizes(arena, program->graph->sizes, symbols);
  const kiln_binding *setup = kiln_binding_create(arena, program, program->schedule, -1, symbols, sizes, NULL);
  return (int64_t)kiln_binding_create(arena, program, program->schedule, 0, symbols, sizes, setup)->scratch_bytes;
}

static void describe_json(kiln_text *text, const kiln_engine *engine, const kiln_program *program) {
  const kiln_recipe *recipe = &engine->options->recipe;
  kiln_print(text, "{\n  ");
  print_member(text, "target", engine->device->backend->name);
  print_member(text, "device", kiln_engine_device_name(engine));
  print_member(text, "precision", precision_names[recipe->precision]);
  if (recipe->quantization) print_member(text, "quantization", kiln_precision_name(recipe->quantization));
  if (recipe->invents_scales) kiln_print(text, "\"made_up_scales\": true, ");
  kiln_print(text, "\"tf32\": %s,\n  \"inputs\": [", recipe->tf32 ? "true" : "false");
  print_ports(text, engine, true, true);
  kiln_print(text, "],\n  \"outputs\": [");
  print_ports(text, engine, false, true);
  kiln_print(text, "],\n  \"profiles\": [");
  print_profiles(text, engine, true);
  int64_t scratch = scratch_bytes(text->arena, program);
  kiln_print(text, "],\n  \"weight_bytes\": %zu, \"scratch_bytes\": %s,\n  \"host_steps\": [",
             weight_bytes(text->arena, engine), scratch < 0 ? "null" : kiln_sprintf(text->arena, "%" PRId64, scratch));
  if (program) print_host_steps(text, program->schedule, true, &(int){0});
  kiln_print(text, "],\n  \"dla\": %s", engine->dla ? "" : "null");
  if (engine->dla) kiln_dla_describe(text, engine->dla, true);
  kiln_print(text, ",\n  \"groups\": [");
  if (program) print_steps(text, engine, true);
  kiln_print(text, "]\n}\n");
}

static void describe_text(kiln_text *text, const kiln_engine *engine, const kiln_program *program) {
  const kiln_recipe *recipe = &engine->options->recipe;
  kiln_print(text, "Target      %s (%s)\n", engine->device->backend->name, kiln_engine_device_name(engine));
  const char *quantized = recipe->quantization && !engine->dla
                              ? kiln_sprintf(text->arena, "%s and ", kiln_precision_name(recipe->quantization))
                              : "";
  kiln_print(text, "Precision   %s%s%s\n", quantized,
             engine->dla              ? "by layer"
             : recipe->strongly_typed ? "strongly typed"
                                      : precision_names[recipe->precision],
             recipe->tf32 ? ", with TF32" : "");
  if (recipe->invents_scales) kiln_print(text, "Scales      made up, so the results are wrong\n");
  print_ports(text, engine, true, false);
  print_ports(text, engine, false, false);
  print_profiles(text, engine, false);
  kiln_print(text, "Weights     %s\n", kiln_bytes_string(text->arena, (double)weight_bytes(text->arena, engine)));
  int64_t scratch = scratch_bytes(text->arena, program);
  if (scratch >= 0)
    kiln_print(text, "Scratch     %s at the usual shape\n", kiln_bytes_string(text->arena, (double)scratch));
  if (engine->stripped) {
    kiln_print(text, "Groups      none until it is refitted: it lacks %s\n",
               kiln_name_missing(text->arena, &engine->weights));
    return;
  }
  if (!program) {
    kiln_print(text, "Groups      compiled for each set of inputs that decide axes or ranks, when first run\n");
    return;
  }
  if (engine->dla) kiln_dla_describe(text, engine->dla, false);
  print_host_steps(text, program->schedule, false, &(int){0});
  kiln_print(text, "Groups      %d\n", program->steps.count);
  print_steps(text, engine, false);
}

typedef struct {
  const kiln_engine *engine;
  kiln_format format;
  char **text;
} request;

static void describe(kiln_arena *scratch, void *user) {
  const request *r = user;
  kiln_text text = {.arena = scratch};
  (r->format == KILN_FORMAT_JSON ? describe_json : describe_text)(&text, r->engine,
                                                                  r->engine->first ? r->engine->first->program : NULL);
  *r->text = kiln_text_export(&text);
}

kiln_status kiln_engine_describe(const kiln_engine *engine, kiln_format format, char **out_text) {
  if (!engine || !out_text) return kiln_null_argument(__func__);
  kiln_status status = kiln_check_index("format", (int)format, KILN_FORMAT_JSON + 1);
  return status ? status : kiln_engine_call(engine, describe, &(request){engine, format, out_text});
}
