/* What the parts of the ONNX reader share. A `label` names something in messages, as in "weight 'w'". */
#pragma once

#include "base/limits.h"
#include "base/text.h"
#include "onnx/onnx.h"
#include "onnx/wire.h"

typedef struct {
  kiln_arena *arena;   /* owns the model */
  kiln_arena *scratch; /* ends with the reading */
  kiln_onnx_storage storage;
  kiln_table files; /* from the location of external data to its kiln_bytes */
  int depth, node_count;
  bool in_function;
} kiln_reader;

kiln_reader kiln_reader_create(kiln_arena *arena, const kiln_onnx_storage *storage);

/* ---- read_tensor.c */

/* Refuses a number that is no kiln_dtype. */
kiln_dtype kiln_onnx_dtype(int64_t number, const char *label);
/* Refuses a shape so large that its size in bytes could overflow. Sizes below 1 count as 1. */
void kiln_onnx_check_size(kiln_arena *scratch, int rank, const int64_t *dims, const char *label);
/* With a NULL label, messages call it a weight, by its own name. A sparse tensor is made dense. */
kiln_weight kiln_read_tensor(kiln_reader *reader, kiln_message message, const char *label);
kiln_weight kiln_read_sparse_tensor(kiln_reader *reader, kiln_message message, const char *label);
/* A large one may be left packed. */
kiln_weight kiln_read_initializer(kiln_reader *reader, kiln_message message);

/* ---- read_type.c */

/* Fills in a port from a TypeProto. With a NULL label the declaration is a hint, and what cannot be held is dropped. */
void kiln_read_type(kiln_reader *reader, kiln_message message, const char *label, kiln_port *port);
kiln_port kiln_undeclared_port(const char *name);

/* ---- external.c */

/* The `size` bytes at `offset` in the file that a tensor names. */
const void *kiln_external_data(kiln_reader *reader, const char *label, const char *location, uint64_t offset,
                               size_t size);

/* ---- sort.c */

/* Checks the names of a graph and of its subgraphs, and puts their nodes in order. */
void kiln_sort_graph(kiln_arena *scratch, kiln_source_graph *graph);
