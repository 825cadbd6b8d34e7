/* Looks inside an engine for DLA. Watching a tensor of the user's model would change what is folded and scaled around
 * it, so this compares the two models that the plan already has: the float one, and the one that rounds. */
#include <math.h>
#include <stdlib.h>

#include "analysis/probes.h"
#include "dla/dla.h"
#include "formats/format.h"

enum { MOST_LISTED = 5 };

static const kiln_tensor *observe(kiln_arena *arena, const kiln_case *c, const kiln_model *model, kiln_names names,
                                  const kiln_options *options) {
  model = kiln_model_observe(arena, kiln_dla_wrap(arena, c->engine->dla, model), names);
  return kiln_trial(arena, c->engine, model, options, c->inputs) + kiln_engine_output_count(c->engine);
}

kiln_trace kiln_trace_dla(kiln_arena *arena, const kiln_case *c) {
  const kiln_dla_plan *plan = c->engine->dla;
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_trace trace = {0};
  kiln_names names = {0};
  KILN_EACH(layer, plan->layers)
    KILN_EACH(name, layer->node->outputs) {
      if (!**name || !kiln_is_float(kiln_draft_port(&plan->draft, *name)->dtype)) continue;
      const kiln_port_format *format = kiln_format_of(plan->recipe, KILN_SIDE_OUTPUT, *name);
      KILN_PUSH(scratch, names, format ? format->inner : *name);
      KILN_PUSH(arena, trace.probes, (kiln_probe){*name, layer->node});
    }
  kiln_options *rounding = kiln_trial_options(scratch, c->engine);
  rounding->recipe = kiln_options_copy(scratch, NULL)->recipe;
  rounding->recipe.strongly_typed = true;
  const kiln_tensor *got = observe(scratch, c, plan->observable, names, rounding);
  const kiln_tensor *want =
      observe(scratch, c, plan->draft.model, names, kiln_trial_options_fp32(scratch, c->engine, false));
  KILN_EACH(probe, trace.probes) {
    probe->value = (kiln_tensor){got->dtype, .rank = got->rank,
                                 .shape = kiln_duplicate(arena, got->shape, (size_t)got->rank * sizeof *got->shape)};
    probe->difference = kiln_compare(got, want);
    probe->range = kiln_range_of(got++);
    probe->exact_range = kiln_range_of(want++);
  }
  kiln_arena_destroy(scratch);
  return trace;
}

typedef struct {
  const kiln_probe *probe;
  double before, growth;
} rise;

static int compare_rises(const void *left, const void *right) {
  const rise *a = left, *b = right;
  return a->growth != b->growth ? (a->growth < b->growth) - (a->growth > b->growth)
                                : (a->probe > b->probe) - (a->probe < b->probe);
}

/* How much worse each tensor is than any that it was computed from, however far back. */
static rise *find_rises(kiln_arena *arena, const kiln_trace *trace) {
  rise *rises = KILN_NEW(arena, rise, trace->probes.count);
  kiln_table by_name = {.arena = arena};
  KILN_EACH(probe, trace->probes) {
    rise *r = &rises[probe - trace->probes.at];
    r->probe = probe;
    KILN_EACH(name, probe->node->inputs) {
      const rise *input = kiln_table_find(&by_name, *name, strlen(*name));
      if (input) r->before = fmax(r->before, fmax(input->before, input->probe->difference.error));
    }
    r->growth = isinf(r->before) ? 0 : probe->difference.error - r->before;
    *kiln_table_slot(&by_name, probe->name, strlen(probe->name)) = r;
  }
  qsort(rises, (size_t)trace->probes.count, sizeof *rises, compare_rises);
  return rises;
}

void kiln_print_dla_trace(kiln_text *text, const kiln_engine *engine, const kiln_trace *trace) {
  const rise *rises = find_rises(text->arena, trace);
  kiln_print(text, "\nLayers      after which the error against the float model rises most\n");
  for (int i = 0; i < KILN_MIN(trace->probes.count, MOST_LISTED) && rises[i].growth > 0; i++) {
    const kiln_probe *probe = rises[i].probe;
    const kiln_dla_layer *layer = kiln_dla_layer_of(engine->dla, probe->node);
    kiln_print(text, "  %.2e to %.2e  '%s' (%s)", rises[i].before, probe->difference.error, layer->source->label,
               layer->source->op_type);
    double peak = fmax(-probe->exact_range.least, probe->exact_range.greatest);
    if (layer->region < 0) kiln_print(text, " on the GPU\n");
    else if (layer->precision != KILN_INT8) kiln_print(text, " in fp16, with values up to %.3g\n", peak);
    else
      kiln_print(text, " in int8, with a range of %.3g for values up to %.3g\n",
                 INT8_MAX * kiln_scale_of(engine->dla->draft.scales, probe->name), peak);
  }
  kiln_print(
      text,
      "Fix         --layerPrecisions=LAYER:fp16 widens an int8 layer, and --layerDeviceTypes=LAYER:GPU moves one\n");
}
