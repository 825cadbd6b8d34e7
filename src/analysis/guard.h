/* The parts of the accuracy guard. All of this raises. */
#pragma once

#include "analysis/trial.h"

/* A node whose matrix work the engine rounds, and which no rule holds to that. Widening it leaves its factors in
 * float32, or if it is quantized, perhaps in 16 bits. */
typedef struct {
  const kiln_node *node;
  double cost;          /* multiply-adds */
  double peak;          /* the largest element of its activations in the samples; 0 if that is unknown */
  bool in_float16;      /* rather than bfloat16, which has the range of float32 */
  bool quantized;       /* by the recipe */
  const char *evidence; /* why it is widened; NULL if it is not */
} kiln_suspect;
typedef KILN_LIST(kiln_suspect) kiln_suspects;

/* ---- guard_suspects.c */

/* In the model's order. The engine has run on `inputs`. */
kiln_suspects kiln_find_suspects(kiln_arena *arena, const kiln_engine *engine, const kiln_tensor *inputs);
/* The model with further outputs, from which kiln_note_peaks raises each suspect's peak. */
const kiln_model *kiln_model_with_peaks(kiln_arena *arena, const kiln_model *model, const kiln_suspects *suspects);
void kiln_note_peaks(kiln_arena *scratch, const kiln_model *with_peaks, const kiln_tensor *outputs,
                     kiln_suspects *suspects);

/* ---- guard_search.c */

typedef struct {
  /* The model's error with the suspects in `wide` widened. Each call builds an engine. */
  double (*measure)(void *user, const bool *wide);
  void *user;
  double limit;
} kiln_error_gauge;

/* Gives evidence to few and cheap suspects, beyond those that have some, so that the error falls from `error` to the
 * limit. Returns the error then, which is above the limit only if widening all of them is not enough. */
double kiln_search_widening(kiln_arena *arena, kiln_suspects *suspects, double error, const kiln_error_gauge *gauge);
