#include "recipe/constraints.h"

#include <ctype.h>
#include <string.h>

#include "base/dtype.h"
#include "base/text.h"

typedef struct {
  const kiln_node *node;
  bool in_norm;
} listed_node;
typedef KILN_LIST(listed_node) node_list;

static void list_nodes(kiln_arena *arena, const kiln_source_graph *graph, node_list *list) {
  const bool *in_norm = kiln_find_spelled_norms(arena, graph);
  KILN_EACH(node, graph->nodes) {
    KILN_PUSH(arena, *list, (listed_node){node, in_norm[node - graph->nodes.at]});
    KILN_EACH(attribute, node->attributes)
      if (attribute->graph) list_nodes(arena, attribute->graph, list);
  }
}

/* ---- Matching */

static bool matches_a_norm(const char *pattern) {
  static const char *const types[] = {"LayerNormalization", "RMSNormalization", "GroupNormalization",
                                      "InstanceNormalization", "LpNormalization"};
  for (int i = 0; i < KILN_COUNT(types); i++)
    if (kiln_matches_wildcards(pattern, types[i])) return true;
  return false;
}

/* The closer rule wins, and of two that are equally close the later. */
typedef enum { NO_MATCH, MATCHES_ALL, MATCHES_SOME, MATCHES_NAME } closeness;

static closeness match(const kiln_layer_rule *rule, const listed_node *entry) {
  const char *pattern = rule->pattern;
  if (!strcmp(pattern, entry->node->label)) return MATCHES_NAME;
  if (rule->evidence) return NO_MATCH;
  if (!strcmp(pattern, "*")) return MATCHES_ALL;
  bool matches = kiln_matches_wildcards(pattern, entry->node->label) ||
                 kiln_matches_wildcards(pattern, entry->node->op_type) || (entry->in_norm && matches_a_norm(pattern));
  return matches ? MATCHES_SOME : NO_MATCH;
}

static const kiln_layer_rule *closest_rule(const kiln_recipe *recipe, kiln_layer_setting setting,
                                           const listed_node *entry) {
  const kiln_layer_rule *best = NULL;
  closeness closest = MATCHES_ALL;
  KILN_EACH(rule, recipe->rules) {
    closeness found = KILN_MIN(rule->setting, KILN_LAYER_ON_DLA) == setting ? match(rule, entry) : NO_MATCH;
    if (found >= closest) closest = found, best = rule;
  }
  return best;
}

const kiln_layer_rule *kiln_rule_for(const kiln_recipe *recipe, kiln_layer_setting setting, const kiln_node *node) {
  return closest_rule(recipe, setting, &(listed_node){node});
}

const char *kiln_precision_name(kiln_dtype dtype) {
  switch (dtype) {
  case KILN_FLOAT32: return "fp32";
  case KILN_FLOAT16: return "fp16";
  case KILN_BFLOAT16: return "bf16";
  case KILN_FLOAT8_E4M3FN: return "fp8";
  default: return kiln_dtype_name(dtype);
  }
}

static const char *spell_rule(kiln_arena *arena, const kiln_layer_rule *rule) {
  if (rule->setting >= KILN_LAYER_ON_DLA)
    return kiln_sprintf(arena, "the device rule '%s:%s'", rule->pattern,
                        rule->setting == KILN_LAYER_ON_DLA ? "DLA" : "GPU");
  kiln_text text = {.arena = arena};
  kiln_print(&text, "the %s rule '%s", rule->setting == KILN_LAYER_PRECISION ? "precision" : "output type",
             rule->pattern);
  for (int i = 0; i < rule->count; i++) {
    kiln_dtype dtype = rule->dtypes[i];
    kiln_print(&text, "%s%s", i ? "+" : ":", kiln_precision_name(dtype));
  }
  kiln_print(&text, "'");
  return kiln_text_string(&text);
}

static const char *reason_for(kiln_arena *arena, const kiln_layer_rule *rule) {
  return rule->evidence ? kiln_sprintf(arena, "the accuracy guard: %s", rule->evidence) : spell_rule(arena, rule);
}

const kiln_pins *kiln_pins_resolve(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe) {
  kiln_pins *pins = KILN_NEW(arena, kiln_pins, 1);
  pins->by_node.arena = arena;
  pins->strongly_typed = pins->rounds = recipe->strongly_typed && !recipe->reference;
  node_list nodes = {0};
  if (recipe->rules.count) list_nodes(arena, &model->graph, &nodes);
  KILN_EACH(entry, nodes) {
    const kiln_layer_rule *precision = closest_rule(recipe, KILN_LAYER_PRECISION, entry);
    const kiln_layer_rule *outputs = closest_rule(recipe, KILN_LAYER_OUTPUT_TYPES, entry);
    if (precision && precision->evidence && kiln_is_half(precision->dtypes[0])) precision = NULL;
    /* 8 bits are a matter of quantizers, and a wildcard must not round their scales. */
    if (precision && kiln_is_8_bit(precision->dtypes[0])) precision = NULL;
    if (strstr(entry->node->op_type, "uantizeLinear")) {
      if (precision && kiln_is_half(precision->dtypes[0]) && match(precision, entry) != MATCHES_NAME) precision = NULL;
      if (outputs && match(outputs, entry) != MATCHES_NAME) outputs = NULL;
    }
    /* A reference takes only the rules that widen, by which a model typed in 16 bits gets a float32 one. */
    if (recipe->reference) outputs = NULL;
    if (recipe->reference && precision && precision->dtypes[0] != KILN_FLOAT32) precision = NULL;
    if (!precision && !outputs) continue;
    kiln_pin *pin = *kiln_table_slot(&pins->by_node, (const void *)&entry->node, sizeof(void *)) =
        KILN_NEW(arena, kiln_pin, 1);
    if (outputs) *pin = (kiln_pin){0, NULL, outputs->count, outputs->dtypes, reason_for(arena, outputs)};
    if (precision) pin->precision = precision->dtypes[0], pin->reason = reason_for(arena, precision);
    pins->rounds |= kiln_is_half(pin->precision);
    for (int i = 0; i < pin->output_count; i++) pins->rounds |= kiln_is_half(pin->outputs[i]);
  }
  return pins;
}

/* ---- Checking */

/* The fewest edits, whatever the case, that turn the pattern into the name. A star takes any run of it for nothing. */
static int edit_distance(kiln_arena *arena, const char *pattern, const char *name) {
  int length = (int)strlen(name), *row = KILN_NEW(arena, int, length + 1);
  for (int i = 0; i <= length; i++) row[i] = i;
  for (; *pattern; pattern++) {
    int cost = *pattern != '*', diagonal = row[0];
    row[0] += cost;
    for (int i = 1; i <= length; i++) {
      int replaced = diagonal + (cost && tolower((unsigned char)*pattern) != tolower((unsigned char)name[i - 1]));
      diagonal = row[i];
      row[i] = KILN_MIN(replaced, KILN_MIN(row[i], row[i - 1]) + cost);
    }
  }
  return row[length];
}

static const char *nearest_names(kiln_arena *arena, const char *pattern, const node_list *nodes) {
  enum { SHOWN = 3 };
  struct {
    const char *name;
    int distance;
  } best[SHOWN + 1] = {0};
  kiln_table seen = {.arena = arena};
  /* What was typed may also be a part of a long name. */
  const char *part = kiln_sprintf(arena, "*%s*", pattern);
  for (int n = 0, count = 0; n < 2 * nodes->count; n++) {
    const listed_node *entry = &nodes->at[n / 2];
    const char *name = n % 2 ? entry->node->label : entry->in_norm ? "LayerNormalization" : entry->node->op_type;
    void **slot = kiln_table_slot(&seen, name, strlen(name));
    if (*slot) continue;
    *slot = &seen;
    int distance = 64 * edit_distance(arena, part, name) + edit_distance(arena, pattern, name), place = count;
    for (; place > 0 && best[place - 1].distance > distance; place--) best[place] = best[place - 1];
    best[place].name = name;
    best[place].distance = distance;
    count = KILN_MIN(count + 1, SHOWN);
  }
  kiln_text text = {.arena = arena};
  for (int i = 0; i < SHOWN && best[i].name; i++) kiln_print(&text, "%s'%s'", i ? ", " : "", best[i].name);
  return text.length ? kiln_text_string(&text) : "none";
}

static void check_rule(kiln_arena *arena, const kiln_layer_rule *rule, const node_list *nodes, bool obey,
                       const kiln_reporter *reporter) {
  bool matched = false;
  KILN_EACH(entry, *nodes) {
    if (!match(rule, entry)) continue;
    matched = true;
    if (rule->count > 1 && rule->count != entry->node->outputs.count)
      kiln_raise(KILN_INVALID_ARGUMENT,
                 "%s has %d types, and node '%s' has %d output%s; give one type, or one for each",
                 spell_rule(arena, rule), rule->count, entry->node->label, entry->node->outputs.count,
                 entry->node->outputs.count == 1 ? "" : "s");
  }
  if (matched) return;
  const char *message = kiln_sprintf(arena, "%s matches no node's name or operator type; the nearest are %s",
                                     spell_rule(arena, rule), nearest_names(arena, rule->pattern, nodes));
  if (obey) kiln_raise(KILN_INVALID_ARGUMENT, "%s", message);
  kiln_log(reporter, KILN_LOG_WARNING, "%s", message);
}

static bool holds_bfloat16(const kiln_source_graph *graph) {
  KILN_EACH(input, graph->inputs)
    if (input->dtype == KILN_BFLOAT16) return true;
  KILN_EACH(weight, graph->weights)
    if (weight->dtype == KILN_BFLOAT16) return true;
  KILN_EACH(node, graph->nodes) {
    KILN_EACH(attribute, node->attributes) {
      if (attribute->tensor && attribute->tensor->dtype == KILN_BFLOAT16) return true;
      if (attribute->graph && holds_bfloat16(attribute->graph)) return true;
      if (!strcmp(node->op_type, "Cast") && !strcmp(attribute->name, "to") && attribute->ints.count &&
          attribute->ints.at[0] == KILN_BFLOAT16)
        return true;
    }
  }
  return false;
}

void kiln_constraints_check(kiln_arena *arena, const kiln_model *model, kiln_options *options) {
  kiln_recipe *recipe = &options->recipe;
  const kiln_reporter *reporter = &options->reporter;
  if (recipe->reference) return;
  if (recipe->strongly_typed && recipe->rules.count)
    kiln_raise(KILN_INVALID_ARGUMENT, "strong typing takes every type from the model; drop it, or the layer rules");
  if (recipe->strongly_typed && recipe->precision != KILN_PRECISION_FP32) {
    kiln_log(reporter, KILN_LOG_WARNING, "%s has no effect with strong typing, which follows the model's types",
             recipe->precision == KILN_PRECISION_FP16 ? "fp16" : "bf16");
    recipe->precision = KILN_PRECISION_FP32;
  }
  if (recipe->precision == KILN_PRECISION_FP16 && holds_bfloat16(&model->graph))
    kiln_log(reporter, KILN_LOG_WARNING,
             "the model is in bfloat16, and fp16 narrows its range from 3e38 to 65504; use --bf16 to keep it");
  if (!recipe->rules.count) return;
  kiln_arena *scratch = kiln_arena_create(arena);
  node_list nodes = {0};
  list_nodes(scratch, &model->graph, &nodes);
  KILN_EACH(rule, recipe->rules) check_rule(scratch, rule, &nodes, options->obey_rules, reporter);
  kiln_arena_destroy(scratch);
}
