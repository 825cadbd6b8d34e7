#include "dla/draft.h"

#include <math.h>

#include "graph/reference.h"
#include "ops/scope.h"

/* ---- Looking */

const char *kiln_operand(const kiln_node *node, int index) {
  return index < node->inputs.count ? node->inputs.at[index] : "";
}

float kiln_node_float(const kiln_node *node, const char *name, float otherwise) {
  return kiln_attribute_float(&(kiln_site){.node = node}, name, otherwise);
}

const char *kiln_node_string(const kiln_node *node, const char *name, const char *otherwise) {
  return kiln_attribute_string(&(kiln_site){.node = node}, name, otherwise);
}

const kiln_port *kiln_draft_port(const kiln_draft *d, const char *tensor) {
  return &kiln_fact_of(&d->facts, tensor)->port;
}

const kiln_node *kiln_draft_producer(const kiln_draft *d, const char *tensor) {
  return kiln_table_find(&d->producers, tensor, strlen(tensor));
}

kiln_node_list kiln_draft_readers(const kiln_draft *d, const char *tensor) {
  const kiln_node_list *readers = kiln_table_find(&d->readers, tensor, strlen(tensor));
  return readers ? *readers : (kiln_node_list){0};
}

bool kiln_draft_is_private(const kiln_draft *d, const char *tensor) {
  return kiln_draft_readers(d, tensor).count == 1 && !kiln_names_have(&d->fixed, tensor);
}

const kiln_value *kiln_draft_constant(const kiln_draft *d, const char *tensor) {
  const kiln_fact *fact = kiln_fact_of(&d->facts, tensor);
  return fact && fact->port.kind == KILN_PORT_TENSOR && fact->value->tier == KILN_AT_BUILD ? fact->value : NULL;
}

kiln_float_list kiln_draft_numbers(const kiln_draft *d, const char *tensor) {
  const kiln_value *value = kiln_draft_constant(d, tensor);
  if (!value) return (kiln_float_list){0};
  kiln_arena *scratch = kiln_arena_create(d->index);
  kiln_array found = kiln_constant_evaluate(scratch, value);
  int64_t count = kiln_array_count(&found);
  if (count > INT32_MAX)
    KILN_DECLINE("'%s' has %" PRId64 " elements, far beyond DLA's memory; use the GPU", tensor, count);
  kiln_array dense = kiln_array_dense(KILN_FLOAT64, found.rank, found.dims, KILN_NEW(d->index, double, count));
  kiln_array_copy(&dense, &found);
  kiln_arena_destroy(scratch);
  return (kiln_float_list){dense.data, (int)count};
}

kiln_sliding kiln_draft_window(const kiln_draft *d, const kiln_node *node) {
  const kiln_value *x = kiln_fact_of(&d->facts, node->inputs.at[0])->value;
  const int64_t *taps = kiln_node_is(node, "Conv") ? kiln_draft_port(d, node->inputs.at[1])->dims + 2 : NULL;
  kiln_sliding sliding = kiln_sliding_read(&(kiln_site){x->graph, node, d->opset}, 2, taps);
  kiln_sliding_place(x->graph, &sliding, x->shape.dims + 2, kiln_node_int(node, "ceil_mode", 0));
  return sliding;
}

bool kiln_draft_clip_bounds(const kiln_draft *d, const kiln_node *clip, double *out_low, double *out_high) {
  kiln_float_list low = kiln_draft_numbers(d, kiln_operand(clip, 1)),
                  high = kiln_draft_numbers(d, kiln_operand(clip, 2));
  *out_low = low.count ? low.at[0] : kiln_node_float(clip, "min", -INFINITY);
  *out_high = high.count ? high.at[0] : kiln_node_float(clip, "max", INFINITY);
  return !kiln_draft_is_activation(d, kiln_operand(clip, 1)) && !kiln_draft_is_activation(d, kiln_operand(clip, 2));
}

/* ---- From one model to the next */

static void index_node(kiln_draft *d, const kiln_node *node) {
  const char *refusal = d->facts.refusals[node - d->model->graph.nodes.at];
  if (refusal) KILN_REJECT("node '%s' (%s): %s", node->label, node->op_type, refusal);
  KILN_EACH(name, node->outputs) {
    if (!**name) continue;
    if (!kiln_fact_of(&d->facts, *name)->value)
      KILN_DECLINE("the axes of '%s' depend on the values of an input, and DLA needs fixed shapes; make that input a "
                   "constant",
                   *name);
    *kiln_table_slot(&d->producers, *name, strlen(*name)) = (void *)node;
  }
  kiln_names reads = kiln_node_reads(d->index, node);
  int direct = 0;
  KILN_EACH(name, node->inputs) direct += **name != 0;
  for (int i = 0; i < reads.count; i++) {
    if (i >= direct) kiln_names_add(&d->fixed, reads.at[i]);
    void **slot = kiln_table_slot(&d->readers, reads.at[i], strlen(reads.at[i]));
    if (!*slot) *slot = KILN_NEW(d->index, kiln_node_list, 1);
    KILN_PUSH(d->index, *(kiln_node_list *)*slot, node);
  }
}

/* Makes `model`, whose nodes came from `sources`, the draft's. */
static void adopt(kiln_draft *d, kiln_model *model, kiln_node_list sources) {
  kiln_arena_destroy(d->index);
  d->index = kiln_arena_create(d->arena);
  d->producers = d->readers = d->fixed = (kiln_table){.arena = d->index};
  kiln_source_graph *graph = &model->graph;
  const bool *needed = kiln_find_needed_nodes(d->index, model);
  int kept = 0;
  for (int n = 0; n < graph->nodes.count; n++) {
    graph->nodes.at[kept] = graph->nodes.at[n];
    sources.at[kept] = sources.at[n];
    kept += needed[n];
  }
  graph->nodes.count = sources.count = kept;
  d->model = model;
  d->sources = sources;
  d->facts = kiln_find_facts(d->index, model, NULL);
  KILN_EACH(output, graph->outputs) kiln_names_add(&d->fixed, output->name);
  KILN_EACH(node, graph->nodes) index_node(d, node);

  __typeof__(graph->weights) used = {0};
  KILN_EACH(weight, graph->weights)
    if (kiln_draft_readers(d, weight->name).count || kiln_names_have(&d->fixed, weight->name))
      KILN_PUSH(d->arena, used, *weight);
  graph->weights = used;
}

/* trtexec names layers after nodes, in lists that are cut at every comma. */
static void name_nodes(kiln_arena *arena, kiln_model *model) {
  kiln_composer c = kiln_compose(arena, model);
  kiln_table seen = {.arena = arena};
  KILN_EACH(node, model->graph.nodes) {
    if (!*node->label || strpbrk(node->label, ",'*") || kiln_names_have(&seen, node->label))
      node->label = kiln_compose_name(&c, node->op_type, kiln_sprintf(arena, "%td", node - model->graph.nodes.at));
    kiln_names_add(&seen, node->name = node->label);
  }
}

kiln_draft kiln_draft_create(kiln_arena *arena, const kiln_model *model, kiln_model *copy) {
  kiln_draft d = {arena, .opset = kiln_opset_version(&model->opsets, ""), .scales = kiln_calibration_copy(arena, NULL),
                  .non_negative.arena = arena};
  name_nodes(arena, copy);
  kiln_node_list sources = {0};
  KILN_EACH(node, model->graph.nodes) KILN_PUSH(arena, sources, node);
  adopt(&d, copy, sources);
  return d;
}

void kiln_draft_apply(kiln_draft *d, kiln_draft_rule rule) {
  kiln_draft_pass p = {d, kiln_compose(d->arena, d->model), .memory.arena = d->index};
  kiln_node_list sources = {0};
  KILN_EACH(node, d->model->graph.nodes) {
    p.node = p.heir = node;
    if (!rule(&p)) kiln_compose_copy(&p.c, node);
    while (sources.count < p.c.graph->nodes.count) KILN_PUSH(d->arena, sources, kiln_draft_source(d, p.heir));
  }
  adopt(d, p.c.model, sources);
}

static const char *resolve(const kiln_table *aliases, const char *name) {
  for (const char *next; (next = kiln_table_find(aliases, name, strlen(name)));) name = next;
  return name;
}

void kiln_draft_drop_identities(kiln_draft *d, const kiln_calibration *spare) {
  kiln_composer c = kiln_compose(d->arena, d->model);
  kiln_node_list sources = {0};
  kiln_table aliases = {.arena = d->index};
  KILN_EACH(node, d->model->graph.nodes) {
    if (kiln_node_is(node, "Identity")) {
      const char *from = resolve(&aliases, node->inputs.at[0]), *to = node->outputs.at[0];
      bool keeps_name = kiln_names_have(&d->fixed, to);
      if (!keeps_name || (kiln_draft_producer(d, from) && !kiln_names_have(&d->fixed, from))) {
        const char *lost = keeps_name ? from : to;
        *kiln_table_slot(&aliases, lost, strlen(lost)) = (void *)(keeps_name ? to : from);
        continue;
      }
    }
    kiln_compose_copy(&c, node);
    KILN_PUSH(d->arena, sources, kiln_draft_source(d, node));
  }
  KILN_EACH(node, c.graph->nodes) {
    KILN_EACH(name, node->inputs) *name = resolve(&aliases, *name);
    KILN_EACH(name, node->outputs) *name = resolve(&aliases, *name);
  }
  kiln_calibration *merged = kiln_calibration_copy(d->arena, NULL);
  KILN_EACH(entry, d->scales->entries) {
    const char *name = resolve(&aliases, (*entry)->tensor);
    kiln_calibration_put(merged, name, fmaxf((*entry)->scale, kiln_scale_of(merged, name)));
  }
  for (int i = 0; spare && i < spare->entries.count; i++) {
    const char *given = spare->entries.at[i]->tensor, *name = resolve(&aliases, given);
    if (kiln_scale_of(merged, name) == 0) kiln_calibration_put(merged, name, kiln_scale_of(spare, given));
  }
  d->scales = merged;
  adopt(d, c.model, sources);
}

/* ---- Adding */

kiln_node *kiln_draft_add(kiln_draft_pass *p, const char *op_type, const char *suffix, const char *const *inputs) {
  const char *output = suffix ? kiln_compose_name(&p->c, p->heir->name, suffix) : p->node->outputs.at[0];
  kiln_node *node = kiln_compose_node(&p->c, op_type, output, inputs);
  if (!suffix) node->name = node->label = p->heir->name;
  return node;
}

const char *kiln_draft_weight(kiln_draft_pass *p, kiln_dtype dtype, int rank, const int64_t *dims,
                              const double *numbers) {
  int64_t count = 1;
  for (int i = 0; i < rank; i++) count *= dims[i];
  if (!dtype) dtype = kiln_draft_port(p->d, p->node->outputs.at[0])->dtype;
  void *data = kiln_allocate(p->c.arena, (size_t)count, kiln_dtype_bytes(dtype));
  kiln_cast_elements(data, dtype, 1, numbers, KILN_FLOAT64, 1, count);
  return kiln_compose_weight(&p->c, kiln_compose_name(&p->c, p->heir->name, "constant"), dtype, rank, dims, data);
}

const char *kiln_draft_scalar(kiln_draft_pass *p, double number) { return kiln_draft_weight(p, 0, 0, NULL, &number); }

const char *kiln_draft_integers(kiln_draft_pass *p, int count, const int64_t *integers) {
  return kiln_compose_weight(&p->c, kiln_compose_name(&p->c, p->heir->name, "constant"), KILN_INT64, 1,
                             &(int64_t){count}, kiln_duplicate(p->c.arena, integers, (size_t)count * sizeof *integers));
}

void kiln_draft_set_string(kiln_draft_pass *p, kiln_node *node, const char *attribute, const char *value) {
  int kept = 0;
  KILN_EACH(old, node->attributes)
    if (strcmp(old->name, attribute) != 0) node->attributes.at[kept++] = *old;
  node->attributes.count = kept;
  if (!value) return;
  kiln_attribute added = {attribute, KILN_ATTRIBUTE_STRING, ""};
  KILN_PUSH(p->c.arena, added.strings, value);
  KILN_PUSH(p->c.arena, node->attributes, added);
}

void kiln_draft_pass_scale(kiln_draft_pass *p, const char *tensor) {
  float scale = kiln_scale_of(p->d->scales, p->node->outputs.at[0]);
  if (scale != 0) kiln_calibration_put(p->d->scales, tensor, scale);
}

void kiln_draft_reshape(kiln_draft_pass *p, const char *tensor) {
  const kiln_port *y = kiln_draft_port(p->d, p->node->outputs.at[0]);
  const char *shape = kiln_draft_integers(p, y->rank, y->dims);
  kiln_node *reshape = KILN_ADD(p, "Reshape", NULL, tensor, shape);
  if (!kiln_node_among(p->node, "Flatten Squeeze Unsqueeze Reshape"))
    reshape->name = reshape->label = kiln_compose_name(&p->c, p->heir->name, "reshape");
}

bool kiln_draft_note(kiln_draft_pass *p, const kiln_node *node, const char *how) {
  KILN_PUSH(p->d->arena, p->d->changes, (kiln_change){kiln_draft_source(p->d, node), how});
  return true;
}
