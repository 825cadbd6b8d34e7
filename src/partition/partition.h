/* The public partition of an ONNX model. */
#pragma once

#include "kiln_partition.h"
#include "partition/split.h"

/* One way to split the model. */
typedef struct {
  kiln_arena *arena;
  kiln_split split;
  kiln_part *parts;
  kiln_names idle_rules; /* that match no node */
} kiln_division;

struct kiln_partition {
  kiln_arena *arena;
  const kiln_model *model;
  kiln_facts facts;
  kiln_division division;
};

/* ---- report.c */

void kiln_print_division(kiln_text *text, const kiln_division *division, kiln_format format);
