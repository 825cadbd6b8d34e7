/* Walks the nodes of a source graph, and inlines the functions that the model defines. */
#include "ops/scope.h"

#include <string.h>

#include "base/limits.h"
#include "base/stack.h"

enum { LEAST_OUTPUT_SLOTS = 8 };

int kiln_opset_version(const kiln_opsets *opsets, const char *domain) {
  KILN_EACH(opset, *opsets)
    if (!strcmp(opset->domain, domain)) return opset->version;
  return 0;
}

void kiln_check_expansion(int64_t node_count, int depth) {
  if (depth > KILN_MOST_NESTING)
    KILN_DECLINE("functions and subgraphs are nested more than the limit of %d deep, or a function calls itself; "
                 "flatten the model",
                 KILN_MOST_NESTING);
  if (node_count > KILN_MOST_NODES)
    KILN_DECLINE("the model has more than the limit of %d nodes, with functions inlined and loops unrolled; split it, "
                 "or use Loop with fixed shapes for repeated work",
                 KILN_MOST_NODES);
}

static void define(kiln_scope *scope, const char *name, kiln_value *value) {
  if (*name) *kiln_table_slot(&scope->values, name, strlen(name)) = value;
}

/* NULL for an operand that is left out, here or by a function's caller. */
static kiln_value *look_up(const kiln_scope *scope, const char *name) {
  size_t length = strlen(name);
  for (const kiln_scope *level = scope; level && length; level = level->outer) {
    kiln_value *value = kiln_table_find(&level->values, name, length);
    if (value) return kiln_capture(scope->graph, value);
    const kiln_weight *weight = kiln_table_find(&level->weights, name, length);
    if (weight) return kiln_weight_value(scope->graph, weight);
  }
  return NULL;
}

static const kiln_attribute *referenced_attribute(const kiln_scope *scope, const char *name) {
  KILN_EACH(given, scope->caller->attributes)
    if (!strcmp(given->name, name)) return given;
  KILN_EACH(fallback, scope->function->defaults)
    if (!strcmp(fallback->name, name)) return fallback;
  return NULL;
}

static const kiln_node *resolve_references(const kiln_scope *scope, const kiln_node *node) {
  if (!scope->caller) return node;
  kiln_arena *arena = scope->graph->arena;
  kiln_node *copy = kiln_duplicate(arena, node, sizeof *node);
  memset(&copy->attributes, 0, sizeof copy->attributes);
  KILN_EACH(attribute, node->attributes) {
    const kiln_attribute *found = *attribute->reference ? referenced_attribute(scope, attribute->reference) : attribute;
    if (!found) continue;
    KILN_PUSH(arena, copy->attributes, *found);
    copy->attributes.at[copy->attributes.count - 1].name = attribute->name;
  }
  return copy;
}

static void call_function(kiln_site *site, const kiln_function *function) {
  const kiln_source_graph *body = &function->body;
  if (site->input_count > body->inputs.count || site->output_count > body->outputs.count)
    KILN_REJECT("it has %d inputs and %d outputs, but the function has %d and %d; export the model again",
                site->input_count, site->output_count, body->inputs.count, body->outputs.count);
  kiln_value **inputs = KILN_NEW(site->graph->arena, kiln_value *, body->inputs.count);
  for (int i = 0; i < site->input_count; i++) inputs[i] = site->inputs[i];
  kiln_scope scope = {.attempt = site->scope->attempt,
                      .graph = site->graph,
                      .opsets = &function->opsets,
                      .caller = site->node,
                      .function = function};
  site->outputs = kiln_scope_lower(&scope, body, inputs);
}

static void check_inputs(const kiln_site *site, const kiln_operator *entry) {
  bool variadic = entry->max_inputs == KILN_VARIADIC;
  if (site->input_count < entry->min_inputs)
    KILN_REJECT("it has %d inputs, but needs at least %d; export the model again", site->input_count,
                entry->min_inputs);
  if (!variadic && site->input_count > entry->max_inputs)
    KILN_REJECT("it has %d inputs, but takes at most %d; export the model again", site->input_count, entry->max_inputs);
  for (int i = 0; i < site->input_count; i++) {
    const kiln_value *input = site->inputs[i];
    if (!input && (i < entry->min_inputs || (variadic && !entry->takes_sequences)))
      KILN_REJECT("input %d is left out, but is required; export the model again", i);
    if (input && input->primitive >= KILN_SEQUENCE && !entry->takes_sequences)
      KILN_REJECT("input %d is a sequence or an empty optional; take a tensor out of it first", i);
  }
}

static void lower_node(kiln_scope *scope, const kiln_node *node) {
  kiln_arena *arena = scope->graph->arena;
  const kiln_model *model = scope->attempt->model;
  const kiln_function *function = kiln_function_find(model, node);
  const kiln_operator *entry = function ? NULL : kiln_operator_find(node->domain, node->op_type);
  KILN_ASSERT(function || entry);

  kiln_site site = {.graph = scope->graph,
                    .node = resolve_references(scope, node),
                    .scope = scope,
                    .opset = kiln_opset_version(scope->opsets, node->domain),
                    .input_count = node->inputs.count,
                    .output_count = node->outputs.count};
  if (!site.opset) site.opset = kiln_opset_version(&model->opsets, node->domain);
  site.inputs = KILN_NEW(arena, kiln_value *, KILN_MAX(site.input_count, entry ? entry->max_inputs : 0));
  site.outputs = KILN_NEW(arena, kiln_value *, KILN_MAX(site.output_count, LEAST_OUTPUT_SLOTS));
  for (int i = 0; i < site.input_count; i++) site.inputs[i] = look_up(scope, node->inputs.at[i]);
  while (site.input_count && !site.inputs[site.input_count - 1]) site.input_count--;

  const kiln_pin *pin = kiln_pin_of(site.graph->pins, node), *outer_pin = site.graph->pin;
  if (!scope->caller) site.graph->pin = pin && pin->precision ? pin : NULL;
  kiln_pin_inputs(&site, pin);
  if (function) {
    call_function(&site, function);
  } else {
    check_inputs(&site, entry);
    site.variant = entry->variant;
    entry->lower(&site);
  }
  kiln_pin_outputs(&site, pin);
  site.graph->pin = outer_pin;
  for (int i = 0; i < site.output_count; i++) {
    if (*node->outputs.at[i] && !site.outputs[i])
      KILN_REJECT("it names output %d, which the operator does not have; export the model again", i);
    define(scope, node->outputs.at[i], site.outputs[i]);
  }
}

static void lower_named_node(kiln_scope *scope, const kiln_node *node) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap))
    kiln_raise_status(kiln_status_wrap(kiln_caught(), "node '%s' (%s)", node->label, node->op_type));
  lower_node(scope, node);
  kiln_trap_end(&trap);
}

kiln_value **kiln_scope_lower(kiln_scope *scope, const kiln_source_graph *source, kiln_value *const *inputs) {
  kiln_attempt *attempt = scope->attempt;
  kiln_graph *graph = scope->graph;
  attempt->node_count += KILN_MAX(source->nodes.count, 1);
  kiln_check_expansion(attempt->node_count, attempt->depth++);
  kiln_stack_check();

  scope->values.arena = scope->weights.arena = graph->arena;
  KILN_EACH(weight, source->weights) *kiln_table_slot(&scope->weights, weight->name, strlen(weight->name)) = weight;
  for (int i = 0; i < source->inputs.count; i++) define(scope, source->inputs.at[i].name, inputs[i]);
  const kiln_node *origin = graph->origin;
  KILN_EACH(node, source->nodes) {
    if (!scope->caller) graph->origin = node;
    lower_named_node(scope, node);
  }
  graph->origin = origin;

  kiln_value **outputs = KILN_NEW(graph->arena, kiln_value *, source->outputs.count);
  for (int i = 0; i < source->outputs.count; i++) {
    outputs[i] = look_up(scope, source->outputs.at[i].name);
    if (!outputs[i]) KILN_REJECT("nothing computes output '%s'; export the model again", source->outputs.at[i].name);
  }
  attempt->depth--;
  return outputs;
}

kiln_value **kiln_lower_subgraph(kiln_site *site, const kiln_source_graph *source, kiln_graph *graph,
                                 kiln_value *const *inputs) {
  const kiln_scope *outer = site->scope;
  kiln_scope scope = {.attempt = outer->attempt,
                      .outer = outer,
                      .graph = graph,
                      .opsets = outer->opsets,
                      .caller = outer->caller,
                      .function = outer->function};
  return kiln_scope_lower(&scope, source, inputs);
}
