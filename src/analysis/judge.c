#include "analysis/judge.h"

#include <math.h>

typedef struct {
  const char *op_type;
  int score_count; /* its first inputs */
  int choice;      /* the output that holds positions */
} chooser;

static const chooser *chooser_of(const kiln_node *node) {
  static const chooser choosers[] = {{"TopK", 1, 1}, {"ArgMax", 1, 0}, {"ArgMin", 1, 0}, {"NonMaxSuppression", 2, 0}};
  for (const chooser *c = choosers; !*node->domain && c < choosers + KILN_COUNT(choosers); c++)
    if (!strcmp(c->op_type, node->op_type))
      return c->choice < node->outputs.count && *node->outputs.at[c->choice] ? c : NULL;
  return NULL;
}

static kiln_table find_used_names(kiln_arena *arena, const kiln_model *model) {
  kiln_table used = {.arena = arena};
  KILN_EACH(output, model->graph.outputs) kiln_names_add(&used, output->name);
  KILN_EACH(node, model->graph.nodes) {
    kiln_names reads = kiln_node_reads(arena, node);
    KILN_EACH(name, reads) kiln_names_add(&used, *name);
  }
  return used;
}

kiln_follower kiln_find_scores(kiln_arena *arena, const kiln_model *model) {
  kiln_follower follower = {model};
  kiln_table used = find_used_names(arena, model);
  KILN_EACH(node, model->graph.nodes) {
    const chooser *c = chooser_of(node);
    /* The values of a TopK are much the same, whichever of two near-ties comes first. */
    if (!c || !kiln_names_have(&used, node->outputs.at[c->choice])) continue;
    for (int i = 0; i < c->score_count; i++) {
      KILN_PUSH(arena, follower.scores, node->inputs.at[i]);
      KILN_PUSH(arena, follower.readers, node);
    }
  }
  return follower;
}

static kiln_names copy_names(kiln_arena *arena, kiln_names names) {
  kiln_names copy = {0};
  KILN_EACH(name, names) KILN_PUSH(arena, copy, *name);
  return copy;
}

/* Adds the node twice: once to choose by the engine's scores, and once for its other outputs. */
static void add_following(kiln_arena *arena, kiln_source_graph *graph, const kiln_node *node, const kiln_tensor *values,
                          kiln_tensors *inputs) {
  const chooser *c = chooser_of(node);
  kiln_node own = *node, following = *node;
  own.outputs = copy_names(arena, node->outputs);
  following.outputs = copy_names(arena, node->outputs);
  following.inputs = copy_names(arena, node->inputs);
  for (int i = 0; i < node->outputs.count; i++)
    (i == c->choice ? &own : &following)->outputs.at[i] =
        kiln_sprintf(arena, "%s (unused %d)", node->outputs.at[c->choice], i);
  for (int i = 0; i < c->score_count; i++) {
    following.inputs.at[i] = kiln_sprintf(arena, "%s (scores %d)", node->outputs.at[c->choice], i);
    KILN_PUSH(arena, graph->inputs, kiln_port_for(following.inputs.at[i], &values[i]));
    kiln_tensors_put(inputs, following.inputs.at[i], &values[i]);
  }
  if (node->outputs.count > 1) KILN_PUSH(arena, graph->nodes, own);
  KILN_PUSH(arena, graph->nodes, following);
}

void kiln_follow_scores(kiln_arena *arena, kiln_follower *follower, const kiln_tensor *values, kiln_tensors *inputs) {
  const kiln_model *model = follower->model;
  kiln_model *copy = kiln_model_observe(arena, model, follower->scores);
  copy->graph.nodes.count = 0;
  int next = 0;
  KILN_EACH(node, model->graph.nodes) {
    if (next < follower->readers.count && follower->readers.at[next] == node) {
      add_following(arena, &copy->graph, node, &values[next], inputs);
      next += chooser_of(node)->score_count;
    } else {
      KILN_PUSH(arena, copy->graph.nodes, *node);
    }
  }
  follower->model = copy;
}

kiln_verdict kiln_judge_plainly(kiln_arena *arena, int count, const kiln_tensor *got, const kiln_tensor *want) {
  kiln_verdict verdict = {.outputs = KILN_NEW(arena, kiln_difference, count), .got = got, .want = want};
  for (int i = 0; i < count; i++) {
    verdict.outputs[i] = kiln_compare(&got[i], &want[i]);
    verdict.error = fmax(verdict.error, verdict.outputs[i].error);
  }
  return verdict;
}

kiln_verdict kiln_judge(kiln_arena *arena, const kiln_engine *engine, const kiln_tensors *inputs,
                        const kiln_tensor *want, const kiln_options *exact, double tolerance) {
  const kiln_model *model = engine->model;
  int count = model->graph.outputs.count;
  kiln_verdict plain = kiln_judge_plainly(arena, count, kiln_trial_run(arena, engine, inputs), want);
  kiln_follower follower = kiln_find_scores(arena, model);
  if (plain.error <= tolerance || !follower.scores.count) return plain;

  const kiln_tensor *observed = kiln_trial(arena, engine, kiln_model_observe(arena, model, follower.scores),
                                           kiln_trial_options(arena, engine), inputs);
  kiln_tensors given = kiln_copy_inputs(arena, model, inputs);
  kiln_follow_scores(arena, &follower, observed + count, &given);
  const kiln_tensor *followed = kiln_trial(arena, engine, follower.model, exact, &given);
  /* If no choice has moved, there is nothing to forgive. */
  if (kiln_judge_plainly(arena, count, followed, want).error <= tolerance / 100) return plain;

  /* The outputs must be those that belong to the scores. */
  kiln_verdict verdict = kiln_judge_plainly(arena, count, observed, followed);
  for (int i = 0; i < follower.scores.count; i++) {
    double error = kiln_compare(&observed[count + i], &followed[count + i]).error;
    if (verdict.chooser && error <= verdict.score_error) continue;
    verdict.chooser = follower.readers.at[i];
    verdict.score_error = error;
  }
  verdict.error = fmax(verdict.error, verdict.score_error);
  return verdict;
}
