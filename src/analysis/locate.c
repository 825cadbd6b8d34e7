#include "analysis/locate.h"

#include <math.h>

/* An error this many times the tolerance is a fault in its own right, even if a later one is greater. */
static const double GROSS = 10;

/* Independent errors add up in squares. Beyond 1, one is as bad as another. */
static double rise(double from, double to) { return fmin(to * to, 1) - fmin(from * from, 1); }

bool kiln_is_diffuse(const kiln_finding *finding, double tolerance) {
  return finding->after < 1 && rise(finding->before, finding->after) <= tolerance * tolerance;
}

static double error_with_prefix(kiln_arena *arena, const kiln_case *c, const kiln_trace *trace, int count) {
  if (!count) return 0;
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_tensors given = kiln_trace_prefix(scratch, trace, count);
  kiln_names outputs = kiln_output_names(scratch, trace->model);
  const kiln_tensor *got =
      kiln_trial(scratch, c->engine, kiln_model_cut(scratch, trace->model, &given, outputs), c->exact, &given);
  double error = kiln_judge_plainly(scratch, outputs.count, got, trace->want).error;
  kiln_arena_destroy(scratch);
  return error;
}

/* Probes from `first` up to `end`, with the outputs' error on either side. */
typedef struct {
  int first, end;
  double before, after;
} span;

static span span_of(kiln_arena *arena, const kiln_case *c, const kiln_trace *trace, int first, int end) {
  return (span){first, end, error_with_prefix(arena, c, trace, first), error_with_prefix(arena, c, trace, end)};
}

static span bisect(kiln_arena *arena, const kiln_case *c, const kiln_trace *trace, span s) {
  while (s.end - s.first > 1) {
    int middle = (s.first + s.end) / 2;
    double error = error_with_prefix(arena, c, trace, middle), early = rise(s.before, error);
    if (early >= rise(error, s.after) || early > pow(GROSS * c->tolerance, 2))
      s = (span){s.first, middle, s.before, error};
    else s = (span){middle, s.end, error, s.after};
  }
  return s;
}

static void blame(kiln_finding *finding, const kiln_trace *trace, span s) {
  finding->trace = *trace;
  finding->probe = s.first;
  finding->node = trace->probes.at[s.first].node;
  finding->before = s.before;
  finding->after = s.after;
}

/* The nodes between the earlier probes and the culprit's result, without those that only compute sizes. */
static kiln_nodes find_group(kiln_arena *arena, const kiln_model *model, const kiln_finding *finding) {
  const bool *live = kiln_find_live_nodes(arena, model);
  kiln_tensors known = kiln_trace_prefix(arena, &finding->trace, finding->probe);
  kiln_table wanted = {.arena = arena};
  kiln_nodes group = {0};
  bool of_live_nodes = live[finding->node - model->graph.nodes.at];
  for (int i = (int)(finding->node - model->graph.nodes.at); i >= 0; i--) {
    const kiln_node *node = &model->graph.nodes.at[i];
    bool needed = node == finding->node;
    KILN_EACH(name, node->outputs) needed |= kiln_names_have(&wanted, *name);
    if (!needed || live[i] != of_live_nodes) continue;
    KILN_PUSH(arena, group, node);
    kiln_names reads = kiln_node_reads(arena, node);
    KILN_EACH(name, reads)
      if (!kiln_tensors_find(&known, *name)) kiln_names_add(&wanted, *name);
  }
  for (int i = 0, j = group.count - 1; i < j; i++, j--) {
    const kiln_node *node = group.at[i];
    group.at[i] = group.at[j];
    group.at[j] = node;
  }
  return group;
}

/* Observing a group's nodes one by one may take it apart, and the error with it. */
static void look_inside(kiln_arena *arena, const kiln_case *c, bool *chosen, kiln_finding *finding) {
  const kiln_node *nodes = c->engine->model->graph.nodes.at;
  KILN_EACH(node, finding->group) chosen[*node - nodes] = true;
  kiln_arena *own = kiln_arena_create(arena);
  kiln_trace trace = kiln_trace_nodes(own, c, chosen);
  int first = 0, end = 0;
  KILN_EACH(probe, trace.probes) {
    first += probe->node < finding->group.at[0];
    end += probe->node <= finding->node;
  }
  span s = span_of(own, c, &trace, first, end);
  finding->only_when_fused = rise(s.before, s.after) < rise(finding->before, finding->after) / 4;
  if (finding->only_when_fused) kiln_arena_destroy(own);
  else blame(finding, &trace, bisect(own, c, &trace, s));
}

kiln_finding kiln_locate_error(kiln_arena *arena, const kiln_case *c) {
  bool *chosen = kiln_find_group_ends(arena, c->engine);
  kiln_trace trace = kiln_trace_nodes(arena, c, chosen);
  kiln_finding finding = {trace, .probe = -1};
  span whole = span_of(arena, c, &trace, 0, trace.probes.count);
  if (whole.after <= c->tolerance) return finding;
  blame(&finding, &trace, bisect(arena, c, &trace, whole));
  finding.group = find_group(arena, c->engine->model, &finding);
  if (finding.group.count > 1) look_inside(arena, c, chosen, &finding);
  return finding;
}
