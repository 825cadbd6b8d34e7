/* Looks for flags that bring an engine within the tolerance. Each try is built and measured. */
#include <ctype.h>
#include <math.h>

#include "analysis/locate.h"

enum { MOST_ROUNDS = 6, MOST_NAMES_OF_A_TYPE = 2, MOST_PRUNED = 12 };
static const double FLOAT16_MAX = 65504;

typedef struct {
  const kiln_node *node;
  bool whole_type; /* every node of its operator */
} pin;
typedef KILN_LIST(pin) pins;

static bool has_type(const kiln_node *node, const char *op_type) { return !strcmp(node->op_type, op_type); }

/* Widening every such node would give up the speed of 16 bits. */
static bool is_costly(const kiln_node *node) {
  return strstr(node->op_type, "Conv") || strstr(node->op_type, "MatMul") || strstr(node->op_type, "Gemm") ||
         strstr(node->op_type, "Attention") || has_type(node, "Einsum");
}

/* Returns whether it is new. A fault that recurs in one cheap operator is pinned by that operator. */
static bool add_pin(kiln_arena *arena, pins *list, const kiln_node *node) {
  int alike = 0, kept = 0;
  KILN_EACH(p, *list) {
    if (p->node == node || (p->whole_type && has_type(p->node, node->op_type))) return false;
    alike += has_type(p->node, node->op_type);
  }
  bool whole_type = alike >= MOST_NAMES_OF_A_TYPE && !is_costly(node);
  KILN_EACH(p, *list)
    if (!whole_type || !has_type(p->node, node->op_type)) list->at[kept++] = *p;
  list->count = kept;
  KILN_PUSH(arena, *list, (pin){node, whole_type});
  return true;
}

static bool exceeds_float16(const kiln_probe *probe) {
  return kiln_is_float(probe->value.dtype) &&
         fmax(-probe->exact_range.least, probe->exact_range.greatest) > FLOAT16_MAX;
}

/* A value that does not fit must stay wide both where it is made and where it is read. */
static bool pin_overflows(kiln_arena *arena, pins *list, const kiln_model *model, const kiln_trace *trace) {
  kiln_tensors large = {.arena = arena};
  KILN_EACH(probe, trace->probes)
    if (exceeds_float16(probe)) kiln_tensors_put(&large, probe->name, &probe->value);
  bool added = false;
  KILN_EACH(node, model->graph.nodes) {
    bool touches = false;
    KILN_EACH(name, node->inputs) touches |= kiln_tensors_find(&large, *name) != NULL;
    KILN_EACH(name, node->outputs) touches |= kiln_tensors_find(&large, *name) != NULL;
    if (touches) added |= add_pin(arena, list, node);
  }
  return added;
}

static bool pin_culprit(kiln_arena *arena, pins *list, const kiln_model *model, const kiln_finding *finding) {
  bool added = add_pin(arena, list, finding->node);
  if (finding->trace.probes.at[finding->probe].difference.error >= 1)
    added |= pin_overflows(arena, list, model, &finding->trace);
  if (added && !finding->only_when_fused) return true;
  KILN_EACH(node, finding->group) added |= add_pin(arena, list, *node);
  return added;
}

static bool needs_quotes(const char *name) {
  return strchr(name, ',') || *name == '\'' || isspace((unsigned char)*name) ||
         (*name && isspace((unsigned char)name[strlen(name) - 1]));
}

/* A name in quotes cannot hold a quote, so there a wildcard stands in for it. */
static const char *pattern_of(kiln_arena *arena, const pin *p) {
  const char *name = p->whole_type ? p->node->op_type : p->node->label;
  if (!needs_quotes(name)) return name;
  char *pattern = kiln_string(arena, name, strlen(name));
  for (char *at = pattern; (at = strchr(at, '\'')); at++) *at = '*';
  return pattern;
}

/* The case with another engine, which has the pins apart from number `without`. */
static kiln_case with_pins(kiln_arena *arena, const kiln_case *c, pins list, int without) {
  kiln_options *options = kiln_trial_options(arena, c->engine);
  for (int i = 0; i < list.count; i++)
    if (i != without) kiln_options_pin_node(options, pattern_of(arena, &list.at[i]), KILN_FLOAT32);
  kiln_case pinned = *c;
  pinned.engine = kiln_trial_engine(arena, c->engine, c->engine->model, options);
  return pinned;
}

static double error_of(kiln_arena *arena, const kiln_case *c) {
  return kiln_judge(arena, c->engine, c->inputs, c->want, c->exact, c->tolerance).error;
}

/* Drops each pin that the others make needless. Returns the error with those that are left. */
static double prune(kiln_arena *arena, const kiln_case *c, pins *list, double error) {
  for (int i = list->count - 1; i >= 0 && list->count > 1 && list->count <= MOST_PRUNED; i--) {
    kiln_arena *scratch = kiln_arena_create(arena);
    kiln_case fewer = with_pins(scratch, c, *list, i);
    double without = error_of(scratch, &fewer);
    kiln_arena_destroy(scratch);
    if (without > c->tolerance) continue;
    memmove(&list->at[i], &list->at[i + 1], (size_t)(--list->count - i) * sizeof *list->at);
    error = without;
  }
  return error;
}

/* Returns the error with the pins, which is above the tolerance if none were found. */
static double search(kiln_arena *arena, const kiln_case *c, const kiln_finding *first, pins *list) {
  double error = INFINITY;
  bool added = pin_culprit(arena, list, c->engine->model, first);
  for (int round = 1; added && error > c->tolerance; round++) {
    kiln_arena *scratch = kiln_arena_create(arena);
    kiln_case pinned = with_pins(scratch, c, *list, -1);
    error = error_of(scratch, &pinned);
    kiln_finding next =
        error > c->tolerance && round < MOST_ROUNDS ? kiln_locate_error(scratch, &pinned) : (kiln_finding){0};
    added = next.node && !kiln_is_diffuse(&next, c->tolerance) && pin_culprit(arena, list, c->engine->model, &next);
    kiln_arena_destroy(scratch);
  }
  return error <= c->tolerance ? prune(arena, c, list, error) : error;
}

static const char *flag_for(kiln_arena *arena, pins list) {
  kiln_text text = {.arena = arena};
  KILN_EACH(p, list) {
    const char *name = pattern_of(arena, p), *quote = needs_quotes(name) ? "'" : "";
    kiln_print(&text, "%s%s%s%s:fp32", p == list.at ? "--layerPrecisions=" : ",", quote, name, quote);
  }
  return kiln_text_string(&text);
}

static double error_with(kiln_arena *arena, const kiln_case *c, const kiln_options *options) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_case other = *c;
  other.engine = kiln_trial_engine(scratch, c->engine, c->engine->model, options);
  double error = error_of(scratch, &other);
  kiln_arena_destroy(scratch);
  return error;
}

static kiln_remedy remedy_of_omitting(kiln_arena *arena, const kiln_case *c, const kiln_options *options,
                                      const char *flags) {
  double error = error_with(arena, c, options);
  if (error > c->tolerance) return (kiln_remedy){0};
  return (kiln_remedy){NULL, kiln_sprintf(arena, "Build without %s: the error is then %.2e.", flags, error), error};
}

/* Layer precisions have no say over TF32, or under strong typing. */
static kiln_remedy omit_a_flag(kiln_arena *arena, const kiln_case *c) {
  kiln_options *options = kiln_trial_options(arena, c->engine);
  kiln_recipe *recipe = &options->recipe;
  if (!recipe->tf32 && !recipe->strongly_typed) return (kiln_remedy){0};
  const char *flags = !recipe->tf32            ? "--stronglyTyped"
                      : recipe->strongly_typed ? "--tf32 and --stronglyTyped"
                                               : "--tf32";
  recipe->tf32 = recipe->strongly_typed = false;
  return remedy_of_omitting(arena, c, options, flags);
}

static kiln_remedy omit_rules(kiln_arena *arena, const kiln_case *c) {
  kiln_options *options = kiln_trial_options(arena, c->engine);
  if (!options->recipe.rules.count) return (kiln_remedy){0};
  options->recipe.rules.count = 0;
  return remedy_of_omitting(arena, c, options, "--layerPrecisions and --layerOutputTypes");
}

static kiln_remedy remedy_of_adding(kiln_arena *arena, const char *flag, double error) {
  return (kiln_remedy){flag, kiln_sprintf(arena, "With that added, the error on this sample is %.2e.", error), error};
}

/* Squares that a rule has made 16-bit are the usual overflow, and one rule covers every norm, spelled out or not. */
static kiln_remedy pin_norms(kiln_arena *arena, const kiln_case *c, const kiln_finding *finding) {
  static const char *const norms[] = {"LayerNormalization", "RMSNormalization"};
  if (!c->engine->options->recipe.rules.count || is_costly(finding->node)) return (kiln_remedy){0};
  for (int i = 0; i < KILN_COUNT(norms); i++) {
    kiln_options *options = kiln_trial_options(arena, c->engine);
    kiln_options_pin_node(options, norms[i], KILN_FLOAT32);
    double error = error_with(arena, c, options);
    if (error <= c->tolerance)
      return remedy_of_adding(arena, kiln_sprintf(arena, "--layerPrecisions=%s:fp32", norms[i]), error);
  }
  return (kiln_remedy){0};
}

static kiln_remedy add_pins(kiln_arena *arena, const kiln_case *c, const kiln_finding *finding) {
  if (kiln_is_diffuse(finding, c->tolerance) || c->engine->options->recipe.strongly_typed) return (kiln_remedy){0};
  pins list = {0};
  double error = search(arena, c, finding, &list);
  return error <= c->tolerance ? remedy_of_adding(arena, flag_for(arena, list), error) : (kiln_remedy){0};
}

kiln_remedy kiln_find_remedy(kiln_arena *arena, const kiln_case *c, const kiln_finding *finding) {
  /* These come before the check of float32, whose engine shares few kernels with this one and is slow to compile. */
  kiln_remedy remedy = omit_a_flag(arena, c);
  if (!remedy.advice) remedy = pin_norms(arena, c, finding);
  if (remedy.advice) return remedy;

  kiln_options *wide = kiln_trial_options(arena, c->engine);
  kiln_recipe_set_float32(arena, &wide->recipe);
  wide->recipe.tf32 = false;
  if (error_with(arena, c, wide) > c->tolerance)
    return (kiln_remedy){NULL,
                         "No flag helps, as float32 fails too. Either the model magnifies rounding there, and needs a "
                         "wider tolerance, or TensorKiln is at fault: --reduce=DIR writes a case to report.",
                         NAN};
  remedy = add_pins(arena, c, finding);
  if (!remedy.advice) remedy = omit_rules(arena, c);
  if (remedy.advice) return remedy;
  return (kiln_remedy){kiln_sprintf(arena, "--maxError=%g", c->tolerance),
                       "Give that and --samples=DIR to 'kiln build', which widens as many nodes as it takes.", NAN};
}
