/* The sizes past which a model is refused, as docs/limits.md states them. That on rank is public: KILN_MOST_AXES. */
#pragma once

#include <stdint.h>

enum {
  /* Once functions are inlined and loops unrolled, by which a small file can describe any amount of work. */
  KILN_MOST_NODES = 1 << 20,
  KILN_MOST_GRAPH_DEPTH = 48, /* of graphs within graphs. Real models reach about five. */
  KILN_MOST_NESTING = 100,    /* of calls and subgraphs together */
  KILN_MOST_ATTRIBUTES = 1024,
  KILN_MOST_UNROLLED_TRIPS = 4096,
  KILN_MOST_SEQUENCE_ITEMS = 1 << 16,
  /* Passes follow a chain of views by recursion. */
  KILN_MOST_CHAINED_VIEWS = 128,
  /* Each size records which of them it depends on, so memory grows with their square. */
  KILN_MOST_SYMBOLS = 1 << 14
};

/* Of a tensor, with empty axes counted as 1. So no stride, and no count of bytes, can overflow. */
#define KILN_MOST_ELEMENTS (INT64_C(1) << 56)
/* Of one operation on constants, which is done at build. With broadcasting, a small file can ask for years of it. */
#define KILN_MOST_CONSTANT_STEPS (INT64_C(1) << 40)
/* A sparse tensor is made dense as it is read. */
#define KILN_MOST_SPARSE_BYTES (INT64_C(1) << 31)
