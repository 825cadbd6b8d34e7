/* A hash table from byte strings to pointers. */
#pragma once

#include "base/arena.h"

/* Start as `kiln_table table = {.arena = arena}`. */
typedef struct {
  kiln_arena *arena;
  struct kiln_table_entry **buckets;
  size_t count, bucket_count;
} kiln_table;

/* NULL if the key is absent. It only reads, so threads may share a table that no longer changes. */
void *kiln_table_find(const kiln_table *table, const void *key, size_t key_bytes);
/* The key's slot, which holds NULL if the key is new, and which never moves. The key is copied. */
void **kiln_table_slot(kiln_table *table, const void *key, size_t key_bytes);

/* Fast, and not cryptographic. Engine files store it, so it must never change. Chain calls through `seed`. */
uint64_t kiln_hash(const void *data, size_t bytes, uint64_t seed);
