/* A plan in words and in JSON, and why there is none. */
#include "dla/dla.h"
#include "dla/limits.h"
#include "recipe/constraints.h"

const char *kiln_dla_name(kiln_dla chip) { return chip == KILN_DLA_XAVIER ? "Xavier" : "Orin"; }

static const char *plural(int count) { return count == 1 ? "" : "s"; }

/* Names under headings, each in the order of its first use. */
typedef struct {
  const char *heading;
  kiln_names names;
} section;

typedef struct {
  kiln_table by_heading;
  KILN_LIST(section *) list;
} sections;

static void file_under(sections *s, const char *heading, const char *name) {
  kiln_arena *arena = s->by_heading.arena;
  void **slot = kiln_table_slot(&s->by_heading, heading, strlen(heading));
  if (!*slot) {
    *slot = kiln_duplicate(arena, &(section){heading}, sizeof(section));
    KILN_PUSH(arena, s->list, *slot);
  }
  KILN_PUSH(arena, ((section *)*slot)->names, name);
}

/* ---- Refusing */

/* As the user's model calls it. */
static const char *source_tensor(const kiln_dla_plan *plan, const kiln_table *known, const char *tensor) {
  const kiln_node *producer = kiln_draft_producer(&plan->draft, tensor);
  return !producer || kiln_names_have(known, tensor) ? tensor
                                                     : kiln_dla_layer_of(plan, producer)->source->outputs.at[0];
}

static void print_python_list(kiln_text *text, const kiln_dla_plan *plan, kiln_names tensors) {
  kiln_table known = kiln_compose(text->arena, plan->source).taken;
  kiln_print(text, ", [");
  KILN_EACH(name, tensors) {
    if (name != tensors.at) kiln_print(text, ", ");
    kiln_print_json_string(text, source_tensor(plan, &known, *name));
  }
  kiln_print(text, "]");
}

static void propose_cut(kiln_text *text, const kiln_dla_plan *plan) {
  const kiln_split_part *best = NULL;
  KILN_EACH(part, plan->split.parts)
    if (part->is_region && (!best || part->nodes.count > best->nodes.count)) best = part;
  if (best) {
    kiln_print(text,
               "\nThe largest part that DLA can run has %d of the %d layers. To cut the model there:\n"
               "  onnx.utils.extract_model(\"model.onnx\", \"cut.onnx\"",
               best->nodes.count, plan->layers.count);
    print_python_list(text, plan, best->inputs);
    print_python_list(text, plan, best->outputs);
    kiln_print(text, ")");
  }
  if (!plan->recipe->dla_standalone) kiln_print(text, "\n--allowGPUFallback leaves these layers to the GPU instead.");
}

const char *kiln_dla_refusal(kiln_arena *arena, const kiln_dla_plan *plan) {
  sections found = {{.arena = arena}};
  int count = 0;
  KILN_EACH(layer, plan->layers) {
    if (!layer->breaks_limits || plan->recipe->gpu_fallback) continue;
    count++;
    KILN_EACH(reason, layer->reasons)
      file_under(&found, *reason, kiln_sprintf(arena, "%s (%s)", layer->node->label, layer->node->op_type));
  }
  kiln_text text = {.arena = arena};
  kiln_print(&text, "%s's DLA cannot run ", kiln_dla_name(plan->recipe->dla));
  if (count) kiln_print(&text, "%d of the %d layer%s:", count, plan->layers.count, plural(plan->layers.count));
  else kiln_print(&text, "the model with these settings:");
  KILN_EACH(problem, plan->problems) kiln_print(&text, "\n  %s", *problem);
  KILN_EACH(each, found.list) {
    kiln_print(&text, "\n  %s", (*each)->heading);
    KILN_EACH(name, (*each)->names) kiln_print(&text, "\n      %s", *name);
  }
  if (count) propose_cut(&text, plan);
  return kiln_text_string(&text);
}

/* ---- Describing */

/* The tensors that pass between DLA and the GPU, once for each region that takes or gives one. */
static int count_crossings(kiln_arena *arena, const kiln_dla_plan *plan) {
  kiln_table to_gpu = {.arena = arena};
  int to_dla = 0;
  KILN_EACH(part, plan->split.parts)
    KILN_EACH(name, part->inputs) {
      const kiln_node *producer = kiln_draft_producer(&plan->draft, *name);
      if (!producer || (kiln_dla_layer_of(plan, producer)->region >= 0) == part->is_region) continue;
      if (part->is_region) to_dla++;
      else kiln_names_add(&to_gpu, *name);
    }
  return to_dla + (int)to_gpu.count;
}

const char *kiln_dla_summary(kiln_arena *arena, const kiln_dla_plan *plan) {
  int int8 = 0, fp16 = 0, regions = plan->split.region_count;
  KILN_EACH(layer, plan->layers)
    if (layer->region >= 0) ++*(layer->precision == KILN_INT8 ? &int8 : &fp16);
  int gpu = plan->layers.count - int8 - fp16, crossings = count_crossings(arena, plan);
  kiln_text text = {.arena = arena};
  kiln_print(&text, "%s's DLA core %d takes %d layer%s in %d region%s, %d in int8 and %d in fp16",
             kiln_dla_name(plan->recipe->dla), plan->recipe->dla_core, int8 + fp16, plural(int8 + fp16), regions,
             plural(regions), int8, fp16);
  if (gpu) kiln_print(&text, "; the GPU takes %d, with %d crossing%s", gpu, crossings, plural(crossings));
  return kiln_text_string(&text);
}

static const char *remark_on(const kiln_dla_layer *layer) {
  if (layer->region < 0) return layer->reasons.at[0];
  return layer->precision == KILN_INT8 && kiln_dla_widens(layer->node) ? "it computes in fp16" : layer->why_fp16;
}

static void print_words(kiln_text *text, const kiln_dla_plan *plan) {
  kiln_arena *arena = text->arena;
  const kiln_draft *d = &plan->draft;
  kiln_print(text,
             "DLA         %s\n            This is a software model of its arithmetic, and times are not a DLA's\n",
             kiln_dla_summary(arena, plan));
  if (d->removed_quantizers || d->scales->entries.count)
    kiln_print(text, "Scales      %d Q/DQ node%s removed, %d scale%s inferred, %d raised to be shared\n",
               d->removed_quantizers, plural(d->removed_quantizers), d->inferred_scales, plural(d->inferred_scales),
               d->raised_scales);
  sections changes = {{.arena = arena}};
  KILN_EACH(change, d->changes)
    file_under(&changes, kiln_sprintf(arena, "%s %s", change->source->op_type, change->how), change->source->label);
  KILN_EACH(each, changes.list) {
    kiln_names names = (*each)->names;
    kiln_print(text, "Rewritten   %s: '%s'%s\n", (*each)->heading, names.at[0],
               names.count > 1 ? kiln_sprintf(arena, " and %d more", names.count - 1) : "");
  }
  kiln_print(text, "Layers      %d\n", plan->layers.count);
  KILN_EACH(layer, plan->layers) {
    const char *remark = remark_on(layer);
    if (layer->region < 0) kiln_print(text, "  GPU          ");
    else kiln_print(text, "  DLA %-2d %s  ", layer->region, kiln_precision_name(layer->precision));
    kiln_print(text, "%-13s %s%s%s\n", layer->node->op_type, layer->node->label, remark ? ": " : "",
               remark ? remark : "");
  }
}

static void print_member(kiln_text *text, const char *before, const char *key, const char *value) {
  kiln_print(text, "%s\"%s\": ", before, key);
  if (value) kiln_print_json_string(text, value);
  else kiln_print(text, "null");
}

static void print_json_layer(kiln_text *text, const kiln_dla_layer *layer) {
  bool on_dla = layer->region >= 0;
  print_member(text, "{", "name", layer->node->label);
  print_member(text, ", ", "operator", layer->node->op_type);
  print_member(text, ", ", "source", layer->source->label);
  print_member(text, ", ", "device", on_dla ? "dla" : "gpu");
  print_member(text, ", ", "precision", on_dla ? kiln_precision_name(layer->precision) : NULL);
  print_member(text, ", ", "remark", on_dla ? remark_on(layer) : NULL);
  kiln_print(text, ", \"region\": %s, \"reasons\": [",
             on_dla ? kiln_sprintf(text->arena, "%d", layer->region) : "null");
  KILN_EACH(reason, layer->reasons) {
    if (reason != layer->reasons.at) kiln_print(text, ", ");
    kiln_print_json_string(text, *reason);
  }
  kiln_print(text, "]}");
}

static void print_json(kiln_text *text, const kiln_dla_plan *plan) {
  const kiln_draft *d = &plan->draft;
  kiln_print(text, "{\"chip\": \"%s\", \"core\": %d, \"regions\": %d, \"crossings\": %d, \"layers\": [",
             plan->recipe->dla == KILN_DLA_XAVIER ? "xavier" : "orin", plan->recipe->dla_core, plan->split.region_count,
             count_crossings(text->arena, plan));
  KILN_EACH(layer, plan->layers) {
    kiln_print(text, "%s\n    ", layer == plan->layers.at ? "" : ",");
    print_json_layer(text, layer);
  }
  kiln_print(text, "], \"rewrites\": [");
  KILN_EACH(change, d->changes) {
    print_member(text, change == d->changes.at ? "\n    {" : ",\n    {", "node", change->source->label);
    print_member(text, ", ", "change", change->how);
    kiln_print(text, "}");
  }
  kiln_print(text, "], \"scales\": {");
  const kiln_calibration *scales = kiln_scales_within(text->arena, d->scales, d->model);
  KILN_EACH(entry, scales->entries) {
    kiln_print(text, "%s\n    ", entry == scales->entries.at ? "" : ",");
    kiln_print_json_string(text, (*entry)->tensor);
    kiln_print(text, ": %.9g", (*entry)->scale);
  }
  kiln_print(text, "}}");
}

void kiln_dla_describe(kiln_text *text, const kiln_dla_plan *plan, bool json) {
  (json ? print_json : print_words)(text, plan);
}
