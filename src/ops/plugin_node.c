/* Lowers a plugin's node: its shape rule computes with the graph's own symbolic sizes. */
#include <string.h>

#include "graph/custom.h"
#include "graph/emit.h"
#include "ops/plugin.h"

_Static_assert(sizeof(kiln_plugin_size) == sizeof(kiln_size), "a plugin's size is ours");
_Static_assert(KILN_PLUGIN_MAX_RANK == KILN_MAX_RANK, "a plugin's rank is ours");

typedef struct {
  kiln_plugin_node node;
  kiln_site *site;
  kiln_status failure; /* the first; nothing may unwind through a plugin's frames */
} rule_call;

static kiln_plugin_size export_size(kiln_size size) {
  kiln_plugin_size result;
  memcpy(&result, &size, sizeof size);
  return result;
}

static kiln_size import_size(kiln_plugin_size size) {
  kiln_size result;
  memcpy(&result, &size, sizeof size);
  return result;
}

static const char *copy_string(kiln_arena *arena, const char *string) {
  return string ? kiln_string(arena, string, strlen(string)) : NULL;
}

/* ---- What a rule may call */

/* The arguments and the result of any of them. */
typedef struct {
  const char *text;
  int number, index;
  kiln_size a, b, size;
  kiln_plugin_attribute attribute;
} request;

static request *serve(kiln_plugin_node *node, void (*work)(kiln_site *site, request *r), request *r) {
  rule_call *call = (rule_call *)node;
  if (call->failure) return r;
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    call->failure = kiln_caught();
    return r;
  }
  work(call->site, r);
  kiln_trap_end(&trap);
  return r;
}

static void find_attribute(kiln_site *site, request *r) {
  KILN_EACH(found, site->node->attributes) {
    if (!r->text || strcmp(found->name, r->text) != 0) continue;
    r->attribute = (kiln_plugin_attribute){found->ints.count, found->floats.count, found->strings.count,
                                           found->ints.at,    found->floats.at,    found->strings.at};
    const kiln_weight *weight = found->tensor;
    if (!weight) continue;
    if (kiln_weight_is_missing(weight) || weight->data_dtype != weight->dtype)
      KILN_REJECT("attribute '%s' is damaged; build the engine again", found->name);
    size_t bytes = (size_t)kiln_weight_count(weight) * kiln_dtype_bytes(weight->dtype);
    r->attribute.tensor = (kiln_tensor){weight->dtype, KILN_MEMORY_HOST, weight->rank, weight->dims,
                                        kiln_duplicate(site->graph->arena, weight->data, bytes)}; /* to align it */
  }
}

static void compute_size(kiln_site *site, request *r) {
  static kiln_size (*const operations[])(kiln_size, kiln_size) = {kiln_size_add, kiln_size_sub, kiln_size_mul,
                                                                  kiln_size_div, kiln_size_min, kiln_size_max};
  (void)site;
  if (r->number < 0 || r->number >= KILN_COUNT(operations))
    kiln_raise(KILN_INVALID_ARGUMENT, "its plugin asks for arithmetic %d; use a kiln_plugin_arithmetic", r->number);
  r->size = operations[r->number](r->a, r->b);
}

static void read_element(kiln_site *site, request *r) {
  if (r->number < 0 || r->number >= site->input_count || !site->inputs[r->number])
    KILN_REJECT("its plugin needs the values of input %d, which is left out; give it", r->number);
  kiln_size_list elements = kiln_need_sizes(site, site->inputs[r->number]);
  if (r->index < 0 || r->index >= elements.count)
    KILN_REJECT("its plugin needs element %d of input %d, which has %d; export the model again", r->index, r->number,
                elements.count);
  r->size = elements.at[r->index];
}

static void add_requirement(kiln_site *site, request *r) {
  if ((unsigned)r->number > KILN_PLUGIN_AT_LEAST || !r->text)
    kiln_raise(KILN_INVALID_ARGUMENT, "its plugin has a faulty requirement; give a kiln_plugin_relation and a text");
  kiln_size holds = r->number == KILN_PLUGIN_EQUAL ? kiln_size_equal(r->a, r->b) : kiln_size_at_most(r->b, r->a);
  kiln_require(site->graph, holds, r->a, r->b, copy_string(site->graph->arena, r->text));
}

static kiln_plugin_attribute attribute(kiln_plugin_node *node, const char *name) {
  return serve(node, find_attribute, &(request){name})->attribute;
}

static kiln_plugin_size constant(int64_t number) { return export_size(kiln_size_of(number)); }

static int is_constant(kiln_plugin_size size, int64_t *out_number) {
  if (!kiln_size_is_constant(import_size(size))) return 0;
  if (out_number) *out_number = import_size(size).constant;
  return 1;
}

static kiln_plugin_size compute(kiln_plugin_node *node, kiln_plugin_size a, kiln_plugin_arithmetic how,
                                kiln_plugin_size b) {
  request r = {.number = (int)how, .a = import_size(a), .b = import_size(b)};
  return export_size(serve(node, compute_size, &r)->size);
}

static kiln_plugin_size element(kiln_plugin_node *node, int input, int index) {
  return export_size(serve(node, read_element, &(request){.number = input, .index = index})->size);
}

static void require(kiln_plugin_node *node, kiln_plugin_size a, kiln_plugin_relation relation, kiln_plugin_size b,
                    const char *what) {
  serve(node, add_requirement, &(request){what, (int)relation, .a = import_size(a), .b = import_size(b)});
}

/* ---- Lowering */

static kiln_plugin_node run_rule(kiln_site *site, const kiln_plugin_operator *op, int output_count) {
  kiln_arena *arena = site->graph->arena;
  kiln_plugin_type *inputs = KILN_NEW(arena, kiln_plugin_type, op->max_inputs);
  for (int i = 0; i < site->input_count; i++) {
    const kiln_value *x = site->inputs[i];
    if (!x) continue;
    inputs[i] = (kiln_plugin_type){x->dtype, kiln_rank(x)};
    for (int axis = 0; axis < kiln_rank(x); axis++) inputs[i].shape[axis] = export_size(kiln_dim(x, axis));
  }
  rule_call call = {{site->opset, site->input_count, output_count, inputs,
                     KILN_NEW(arena, kiln_plugin_type, output_count), kiln_allocate(arena, op->state_bytes, 1),
                     .attribute = attribute, .constant = constant, .is_constant = is_constant, .compute = compute,
                     .element = element, .require = require},
                    site};
  const char *refusal = op->infer(&call.node);
  if (call.failure) kiln_raise_status(call.failure);
  if (refusal) KILN_REJECT("%s", refusal);
  if (!call.node.cuda_source != !call.node.cuda_kernel)
    kiln_raise(KILN_INVALID_ARGUMENT, "its plugin sets only one of `cuda_source` and `cuda_kernel`; set both");
  return call.node;
}

static kiln_shape result_shape(kiln_graph *graph, const kiln_plugin_type *type, int index) {
  if (!kiln_dtype_bytes(type->dtype) || type->rank < 0 || type->rank > KILN_MAX_RANK)
    kiln_raise(KILN_INVALID_ARGUMENT, "its plugin gives output %d no valid type and rank; set them in the shape rule",
               index);
  kiln_shape shape = {0};
  for (int axis = 0; axis < type->rank; axis++) {
    kiln_size dim = import_size(type->shape[axis]);
    kiln_require_of(graph, kiln_size_at_most(kiln_size_of(0), dim), dim, "the length of a result must be 0 or more");
    kiln_shape_push(&shape, dim);
  }
  return shape;
}

void kiln_lower_plugin_node(kiln_site *site) {
  kiln_graph *graph = site->graph;
  kiln_arena *arena = graph->arena;
  const kiln_plugin_operator *op = kiln_plugin_at(site->variant);
  int output_count = op->output_count ? op->output_count : site->output_count;
  if (output_count > KILN_PLUGIN_MAX_TENSORS)
    KILN_DECLINE("it has %d outputs, and a plugin may have %d; split it", output_count, KILN_PLUGIN_MAX_TENSORS);
  kiln_plugin_node node = run_rule(site, op, output_count);

  kiln_custom *custom = KILN_NEW(arena, kiln_custom, 1);
  *custom = (kiln_custom){op,
                          kiln_sprintf(arena, "node '%s' (%s)", site->node->label, op->name),
                          node.state,
                          import_size(node.workspace_bytes),
                          copy_string(arena, node.cuda_source),
                          copy_string(arena, node.cuda_kernel),
                          site->input_count,
                          KILN_NEW(arena, kiln_dtype, site->input_count)};
  kiln_values inputs = {0};
  for (int i = 0; i < site->input_count; i++) {
    custom->input_dtypes[i] = node.inputs[i].dtype;
    if (site->inputs[i]) KILN_PUSH(arena, inputs, site->inputs[i]);
  }
  kiln_value *value = kiln_emit(graph, &(kiln_value){KILN_CUSTOM, KILN_BOOL, .input_count = inputs.count,
                                                     .inputs = inputs.at, .as.custom = custom});
  for (int i = 0; i < output_count; i++) {
    kiln_value draft = {KILN_RESULT, node.outputs[i].dtype, result_shape(graph, &node.outputs[i], i), 1, &value};
    draft.as.index = i;
    KILN_PUSH(arena, custom->results, kiln_emit(graph, &draft));
    if (i < site->output_count) site->outputs[i] = custom->results.at[i];
  }
}
