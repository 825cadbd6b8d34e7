/* A classifier's output as ranked, named classes. */
#pragma once

#include "files.h"

/* One name on each line, in UTF-8, UTF-16 or Windows-1252. The result has exactly `class_count` names. */
text_list parse_labels(blob contents, int64_t class_count);

typedef struct {
  int64_t index;
  double score, probability;
} ranked_class;

typedef struct {
  int64_t rows, class_count;
  int kept;
  ranked_class *best; /* `kept` for each row, best first */
} ranking;

/* The classes lie along the last axis that is longer than 1. Scores pass through softmax unless they are probabilities
 * already. */
ranking rank_classes(const kiln_tensor *scores, int kept);
