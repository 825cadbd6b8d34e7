/* Judges an engine's outputs on one sample, and forgives what near-ties explain.
 *
 * TopK, ArgMax, ArgMin and NonMaxSuppression choose among scores, and the least rounding changes their choice where two
 * scores nearly tie. So an engine is also right if its scores are within the tolerance, and its outputs are those that
 * the model gives when each such node chooses by the engine's scores. */
#pragma once

#include "analysis/trial.h"
#include "base/compare.h"

/* A model whose choosing nodes go by an engine's scores. */
typedef struct {
  const kiln_model *model;
  kiln_names scores;
  KILN_LIST(const kiln_node *) readers; /* the choosing node of each */
} kiln_follower;

/* The tensors that the main graph's choosing nodes go by. The model is still the one given. */
kiln_follower kiln_find_scores(kiln_arena *arena, const kiln_model *model);
/* Replaces the model by one that chooses by `values`, which it adds to `inputs`. Its own scores are further outputs. */
void kiln_follow_scores(kiln_arena *arena, kiln_follower *follower, const kiln_tensor *values, kiln_tensors *inputs);

typedef struct {
  double error;                  /* the greatest of `outputs` and `score_error` */
  kiln_difference *outputs;      /* one for each */
  const kiln_tensor *got, *want; /* what they compare */
  /* NULL unless the model was made to follow the engine's choices: then the choosing node whose scores are worst. */
  const kiln_node *chooser;
  double score_error;
} kiln_verdict;

/* Compares each of `count` outputs, and forgives nothing. */
kiln_verdict kiln_judge_plainly(kiln_arena *arena, int count, const kiln_tensor *got, const kiln_tensor *want);

/* Runs the engine. `want` holds the model's outputs in float32 arithmetic. Only if they are not met within the
 * tolerance is the model run again, following the engine's choices, with the options `exact`. */
kiln_verdict kiln_judge(kiln_arena *arena, const kiln_engine *engine, const kiln_tensors *inputs,
                        const kiln_tensor *want, const kiln_options *exact, double tolerance);
