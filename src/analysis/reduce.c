/* Cuts a failing model down to a part that still fails by itself, and writes that part with its inputs. */
#include "analysis/locate.h"
#include "onnx/folder.h"

typedef struct {
  kiln_model *model; /* with the types of its outputs declared */
  kiln_tensors inputs;
  int worst; /* output */
  bool fails;
} part;

static part try_model(kiln_arena *arena, const kiln_case *c, kiln_model *model, kiln_tensors inputs) {
  kiln_arena *scratch = kiln_arena_create(arena);
  const kiln_tensor *want = kiln_trial(scratch, c->engine, model, c->exact, &inputs);
  const kiln_engine *engine =
      kiln_trial_engine(scratch, c->engine, model, kiln_trial_options_for_part(scratch, c->engine));
  kiln_verdict verdict = kiln_judge(scratch, engine, &inputs, want, c->exact, c->tolerance);
  part p = {kiln_model_copy(arena, model), inputs, .fails = verdict.error > c->tolerance};
  for (int i = 0; i < model->graph.outputs.count; i++) {
    p.model->graph.outputs.at[i] = kiln_port_for(model->graph.outputs.at[i].name, &want[i]);
    if (verdict.outputs[i].error > verdict.outputs[p.worst].error) p.worst = i;
  }
  kiln_arena_destroy(scratch);
  return p;
}

/* The part that computes `outputs` from the engine's values for the probes before `first`. */
static part try_part(kiln_arena *arena, const kiln_case *c, const kiln_trace *trace, int first, kiln_names outputs) {
  kiln_tensors given = kiln_trace_prefix(arena, trace, first);
  return try_model(arena, c, kiln_model_cut(arena, c->engine->model, &given, outputs), given);
}

/* Drops all outputs but the worst, and then as many of the first nodes as the failure can do without. */
static part shrink(kiln_arena *arena, const kiln_case *c, const kiln_trace *trace, int first, int culprit,
                   part failing) {
  kiln_names outputs = {0};
  KILN_PUSH(arena, outputs, failing.model->graph.outputs.at[failing.worst].name);
  if (failing.model->graph.outputs.count > 1) {
    part single = try_part(arena, c, trace, first, outputs);
    if (single.fails) failing = single;
    else outputs = kiln_output_names(arena, failing.model);
  }
  for (int last = culprit; first < last;) {
    int middle = (first + last + 1) / 2;
    part smaller = try_part(arena, c, trace, middle, outputs);
    if (smaller.fails) {
      failing = smaller;
      first = middle;
    } else {
      last = middle - 1;
    }
  }
  return failing;
}

/* Those of the probes that no node among them reads. To make the others outputs would keep them from being rounded. */
static kiln_names loose_ends(kiln_arena *arena, const kiln_probe *first, const kiln_probe *last) {
  kiln_table read = {.arena = arena};
  for (const kiln_node *node = first->node; node <= last->node; node++) {
    kiln_names reads = kiln_node_reads(arena, node);
    KILN_EACH(name, reads) kiln_names_add(&read, *name);
  }
  kiln_names ends = {0};
  for (const kiln_probe *probe = first; probe <= last; probe++)
    if (probe == last || !kiln_names_have(&read, probe->name)) KILN_PUSH(arena, ends, probe->name);
  return ends;
}

/* The culprit alone may not fail: what rounds its result, or magnifies its error, can be a later node. */
static part grow(kiln_arena *arena, const kiln_case *c, const kiln_trace *trace, const char *culprit_name) {
  const kiln_probe *probes = trace->probes.at;
  int count = trace->probes.count, culprit = 0;
  while (culprit < count && strcmp(probes[culprit].name, culprit_name) != 0) culprit++;
  for (int reach = 0; culprit < count && reach < 2 * count; reach += KILN_MAX(reach, 1)) {
    int first = KILN_MAX(culprit - reach, 0), last = KILN_MIN(culprit + reach, count - 1);
    part p = try_part(arena, c, trace, first, loose_ends(arena, &probes[culprit], &probes[last]));
    if (p.fails) return shrink(arena, c, trace, first, culprit, p);
  }
  return (part){0};
}

/* The ends of groups, and every node that is in the part or gives it an input. */
static const bool *choose_finely(kiln_arena *arena, const kiln_case *c, const kiln_model *part_model) {
  kiln_table made = {.arena = arena};
  KILN_EACH(input, part_model->graph.inputs) kiln_names_add(&made, input->name);
  KILN_EACH(node, part_model->graph.nodes)
    KILN_EACH(name, node->outputs) kiln_names_add(&made, *name);
  const kiln_source_graph *graph = &c->engine->model->graph;
  const bool *live = kiln_find_live_nodes(arena, c->engine->model);
  bool *chosen = kiln_find_group_ends(arena, c->engine);
  for (int i = 0; i < graph->nodes.count; i++)
    KILN_EACH(name, graph->nodes.at[i].outputs) chosen[i] |= live[i] && **name && kiln_names_have(&made, *name);
  return chosen;
}

/* It cuts between groups first, and then between the nodes of those that are left. */
static part reduce(kiln_arena *arena, const kiln_case *c, const kiln_finding *finding) {
  const char *culprit = finding->node ? finding->trace.probes.at[finding->probe].name : "";
  part coarse = grow(arena, c, &finding->trace, culprit);
  if (!coarse.fails) return try_part(arena, c, &finding->trace, 0, kiln_output_names(arena, c->engine->model));
  if (coarse.model->graph.nodes.count == 1) return coarse;
  kiln_trace trace = kiln_trace_nodes(arena, c, choose_finely(arena, c, coarse.model));
  part fine = grow(arena, c, &trace, culprit);
  return fine.fails && fine.model->graph.nodes.count < coarse.model->graph.nodes.count ? fine : coarse;
}

int kiln_write_reduced(kiln_arena *scratch, const kiln_case *c, const kiln_finding *finding, const char *folder) {
  kiln_require_empty_folder(folder);
  part p = reduce(scratch, c, finding);
  kiln_folder files = {scratch, folder};
  kiln_folder_add_model(&files, "model", p.model);
  for (int i = 0; i < p.model->graph.inputs.count; i++) {
    const kiln_port *port = &p.model->graph.inputs.at[i];
    kiln_weight input = {port->name, port->dtype, port->rank, .data = kiln_tensors_find(&p.inputs, port->name)->data,
                         .data_dtype = port->dtype};
    memcpy(input.dims, port->dims, sizeof input.dims);
    kiln_folder_add(&files, kiln_sprintf(scratch, "input_%d.pb", i), kiln_onnx_write_tensor(scratch, &input));
  }
  kiln_folder_commit(&files);
  return p.model->graph.nodes.count;
}
