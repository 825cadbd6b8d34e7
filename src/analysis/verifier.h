/* What a verifier has found so far. */
#pragma once

#include "analysis/locate.h"

typedef struct {
  const char *name;
  double error;
  bool saved;               /* It was compared with saved outputs. */
  double saved_error;       /* of those against the reference, if the engine missed them; or 0 */
  const kiln_node *chooser; /* and `score_error`: see kiln_verdict */
  double score_error;
} kiln_checked_sample;

/* An output on the sample where it is worst. */
typedef struct {
  int sample;
  kiln_difference difference;
  const char *shape, *wanted_shape;
} kiln_checked_output;

/* The worst sample so far. */
typedef struct {
  kiln_arena *arena;
  int sample;
  kiln_tensors inputs;
  kiln_case subject; /* `want` may still be NULL, and `exact` is until the sample is diagnosed */
  bool diagnosed;
  kiln_finding finding;
  kiln_remedy remedy;
  const char *reduced_folder; /* or NULL */
  int reduced_nodes;
} kiln_worst_sample;

struct kiln_verifier {
  kiln_arena *arena;
  const kiln_engine *engine;
  double tolerance;
  const kiln_options *plain;
  const kiln_engine *reference; /* once it is needed */
  KILN_LIST(kiln_checked_sample) samples;
  kiln_checked_output *outputs;
  kiln_worst_sample *worst; /* NULL before the first sample */
};

static inline bool kiln_verifier_passes(const kiln_verifier *verifier) {
  return verifier->samples.at[verifier->worst->sample].error <= verifier->tolerance;
}

/* ---- verifier_report.c. There is at least one sample. */

void kiln_print_verification(kiln_text *text, const kiln_verifier *verifier);
void kiln_print_verification_json(kiln_text *text, const kiln_verifier *verifier);
