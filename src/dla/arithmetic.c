/* The software model. Each DLA layer computes in float32, between roundings of what it reads and what it gives: casts
 * to float16 and back, or a quantizer and its dequantizer. */
#include "dla/dla.h"
#include "dla/limits.h"
#include "quantize/quantize.h"
#include "recipe/constraints.h"

/* DLA rounds ties away from zero, and QuantizeLinear to even. So values first move outwards by this much of a step,
 * which is several times what float32 arithmetic can put a true tie off by. */
static const double TIE_NUDGE = 0x1p-13;

typedef struct {
  const kiln_dla_plan *plan;
  const kiln_draft *d;
  kiln_composer c;
  kiln_threads *threads;
  kiln_table forms; /* from "<step> <tensor>" to the name of its rounded value; the step of FP16 is 0 */
} simulator;

static const char *cast(simulator *s, const char *x, kiln_dtype dtype, const char *name) {
  if (!name) name = kiln_compose_name(&s->c, x, kiln_precision_name(dtype));
  kiln_compose_int(&s->c, KILN_COMPOSE(&s->c, "Cast", name, x), "to", dtype);
  return name;
}

static const char *round_to_step(simulator *s, const char *x, double step) {
  kiln_composer *c = &s->c;
  if (step == 0) return cast(s, cast(s, x, KILN_FLOAT16, NULL), KILN_FLOAT32, NULL);
  const char *sign = kiln_compose_name(c, x, "sign"), *nudge = kiln_compose_name(c, x, "nudge"),
             *nudged = kiln_compose_name(c, x, "nudged");
  KILN_COMPOSE(c, "Sign", sign, x);
  KILN_COMPOSE(c, "Mul", nudge, sign,
               kiln_compose_numbers(c, kiln_compose_name(c, x, "tie"), KILN_FLOAT32, -1, &(double){step * TIE_NUDGE}));
  KILN_COMPOSE(c, "Add", nudged, x, nudge);
  return kiln_quantize_activation(c, nudged, step, KILN_FLOAT32, KILN_INT8);
}

static const char **form_of(simulator *s, const char *tensor, double step) {
  const char *key = kiln_sprintf(s->forms.arena, "%a %s", step, tensor);
  return (const char **)kiln_table_slot(&s->forms, key, strlen(key));
}

static const char *widen(simulator *s, const char *tensor) {
  const char **form = form_of(s, tensor, -1);
  if (!*form)
    *form = kiln_draft_port(s->d, tensor)->dtype == KILN_FLOAT32 ? tensor : cast(s, tensor, KILN_FLOAT32, NULL);
  return *form;
}

static const char *read_rounded(simulator *s, const char *tensor, double step) {
  const char **form = form_of(s, tensor, step);
  if (!*form) *form = round_to_step(s, widen(s, tensor), step);
  return *form;
}

static double step_of(const simulator *s, const kiln_dla_layer *layer, const char *tensor) {
  return layer->precision == KILN_INT8 ? kiln_scale_of(s->d->scales, tensor) : 0;
}

static const char *read_weights(simulator *s, const kiln_node *node) {
  const char *name = node->inputs.at[1];
  kiln_value *value = kiln_cast((kiln_value *)kiln_draft_constant(s->d, name), KILN_FLOAT32);
  int axis = kiln_node_is(node, "Conv") || kiln_node_int(node, "transB", 0) ? 0 : 1;
  return kiln_quantize_weight(&s->c, s->threads, name, value, axis, KILN_INT8);
}

static const char *read_operand(simulator *s, const kiln_dla_layer *layer, int index) {
  const kiln_node *node = layer->node;
  const char *name = node->inputs.at[index];
  if (!*name || !kiln_is_float(kiln_draft_port(s->d, name)->dtype) ||
      (index && kiln_node_among(node, "Resize Upsample")))
    return name;
  if (layer->precision == KILN_FLOAT16) return read_rounded(s, name, 0);
  if (kiln_draft_constant(s->d, name))
    return index == 1 && kiln_is_product(node) ? read_weights(s, node) : widen(s, name);
  double step = step_of(s, layer, name);
  /* Both operands take the larger scale. A product has no need to, and NVIDIA's own SiLU gives it two. */
  if (kiln_node_among(node, "Add Sub Max Min") || kiln_dla_compares(node))
    KILN_EACH(other, node->inputs) step = KILN_MAX(step, step_of(s, layer, *other));
  const char *x = read_rounded(s, name, step);
  return kiln_dla_widens(node) ? round_to_step(s, x, 0) : x;
}

static void add_layer(simulator *s, const kiln_dla_layer *layer) {
  const kiln_node *node = layer->node;
  const char **operands = KILN_NEW(s->forms.arena, const char *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) operands[i] = read_operand(s, layer, i);
  kiln_node *copy = kiln_compose_copy(&s->c, node);
  memcpy(copy->inputs.at, operands, (size_t)node->inputs.count * sizeof *operands);
  if (kiln_dla_compares(node)) return;
  if (kiln_node_is(node, "Cast")) {
    copy->attributes.count = 0;
    kiln_compose_int(&s->c, copy, "to", KILN_FLOAT32);
  }
  kiln_names exact = copy->outputs;
  for (int i = 0; i < node->outputs.count; i++) {
    const char *name = node->outputs.at[i];
    if (!*name) continue;
    const char *y = exact.at[i] = kiln_compose_name(&s->c, name, "exact");
    double step = step_of(s, layer, name);
    if (step != 0 && kiln_dla_widens(node)) y = round_to_step(s, y, 0);
    y = *form_of(s, name, step) = *form_of(s, name, -1) = round_to_step(s, y, step);
    cast(s, y, kiln_draft_port(s->d, name)->dtype, name);
  }
}

/* Layer rules hold for the GPU's nodes as they would in any engine. */
static const kiln_pins *pin_gpu_layers(kiln_arena *arena, const kiln_dla_plan *plan) {
  const kiln_pins *given = kiln_pins_resolve(arena, plan->source, plan->recipe);
  kiln_table by_name = {.arena = arena};
  KILN_EACH(layer, plan->layers)
    if (layer->region < 0)
      *kiln_table_slot(&by_name, layer->node->name, strlen(layer->node->name)) =
          (void *)kiln_pin_of(given, layer->source);
  kiln_pins *pins = kiln_duplicate(arena, &(kiln_pins){.by_node.arena = arena, .rounds = true}, sizeof *pins);
  KILN_EACH(node, plan->simulation->graph.nodes) {
    void *pin = kiln_table_find(&by_name, node->name, strlen(node->name));
    if (pin) *kiln_table_slot(&pins->by_node, (const void *)&node, sizeof(void *)) = pin;
  }
  return pins;
}

void kiln_dla_simulate(kiln_arena *arena, kiln_dla_plan *plan, const kiln_options *options) {
  kiln_arena *scratch = kiln_arena_create(arena);
  simulator s = {plan,
                 &plan->draft,
                 kiln_compose(arena, plan->draft.model),
                 kiln_threads_create(scratch, options->threads),
                 {.arena = scratch}};
  KILN_EACH(layer, plan->layers) {
    if (layer->region < 0) kiln_compose_copy(&s.c, layer->node);
    else add_layer(&s, layer);
  }
  kiln_arena_destroy(scratch);
  plan->observable = s.c.model;
  plan->simulation = kiln_dla_wrap(arena, plan, kiln_model_prune(arena, s.c.model));
  plan->pins = pin_gpu_layers(arena, plan);
}
