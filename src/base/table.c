#include "base/table.h"

#include <string.h>

typedef struct kiln_table_entry {
  struct kiln_table_entry *next;
  void *value;
  uint64_t hash;
  size_t key_bytes;
  char key[];
} entry;

/* A bijection of `state` for any word, and of `word` for any state: changing one word always changes the result. */
static uint64_t mix(uint64_t state, uint64_t word) {
  state = (state ^ word) * 0x9e3779b97f4a7c15U;
  return state ^ state >> 29;
}

uint64_t kiln_hash(const void *data, size_t bytes, uint64_t seed) {
  const char *at = data;
  uint64_t state = mix(seed, bytes), words[4];
  if (bytes >= sizeof words) {
    uint64_t lanes[4] = {1, 2, 3, 4}; /* Independent, so that the multiplications overlap. */
    for (; bytes >= sizeof words; at += sizeof words, bytes -= sizeof words) {
      memcpy(words, at, sizeof words);
      for (int i = 0; i < 4; i++) lanes[i] = mix(lanes[i], words[i]);
    }
    for (int i = 0; i < 4; i++) state = mix(state, lanes[i]);
  }
  memset(words, 0, sizeof words);
  if (bytes) memcpy(words, at, bytes);
  for (size_t i = 0; i * 8 < bytes; i++) state = mix(state, words[i]);
  return mix(state, 0);
}

static entry *find(const kiln_table *table, const void *key, size_t key_bytes, uint64_t hash) {
  if (!table->count) return NULL;
  entry *item = table->buckets[hash & (table->bucket_count - 1)];
  while (item && (item->hash != hash || item->key_bytes != key_bytes || memcmp(item->key, key, key_bytes) != 0))
    item = item->next;
  return item;
}

static void link_entry(entry **buckets, size_t bucket_count, entry *item) {
  entry **bucket = &buckets[item->hash & (bucket_count - 1)];
  item->next = *bucket;
  *bucket = item;
}

static void grow(kiln_table *table) {
  size_t bucket_count = table->bucket_count ? 4 * table->bucket_count : 16;
  entry **buckets = KILN_NEW(table->arena, entry *, bucket_count);
  for (size_t i = 0; i < table->bucket_count; i++)
    for (entry *item = table->buckets[i], *next; item; item = next) {
      next = item->next;
      link_entry(buckets, bucket_count, item);
    }
  table->buckets = buckets;
  table->bucket_count = bucket_count;
}

void *kiln_table_find(const kiln_table *table, const void *key, size_t key_bytes) {
  entry *item = find(table, key, key_bytes, kiln_hash(key, key_bytes, 0));
  return item ? item->value : NULL;
}

void **kiln_table_slot(kiln_table *table, const void *key, size_t key_bytes) {
  uint64_t hash = kiln_hash(key, key_bytes, 0);
  entry *item = find(table, key, key_bytes, hash);
  if (item) return &item->value;
  if (table->count == table->bucket_count) grow(table);
  item = kiln_allocate(table->arena, sizeof *item + key_bytes, 1);
  item->hash = hash;
  item->key_bytes = key_bytes;
  memcpy(item->key, key, key_bytes);
  link_entry(table->buckets, table->bucket_count, item);
  table->count++;
  return &item->value;
}
