/* The file is text: a heading, then a line for each choice with its key, its level, its tactic and the parameters. */
#include "plan/timing_cache.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/cache.h"

#define HEADING "TensorKiln timing cache"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

typedef struct {
  uint64_t key;
  int level;
  kiln_choice choice;
} entry;

struct kiln_timing_cache {
  kiln_arena *arena;
  const char *path, *folder;
  uint64_t seed;
  kiln_table by_key;
  KILN_LIST(entry *) entries;
  bool changed;
};

static void keep(kiln_timing_cache *cache, const entry *found) {
  void **slot = kiln_table_slot(&cache->by_key, &found->key, sizeof found->key);
  if (*slot && ((entry *)*slot)->level >= found->level) return;
  if (!*slot) KILN_PUSH(cache->arena, cache->entries, *slot = KILN_NEW(cache->arena, entry, 1));
  *(entry *)*slot = *found;
  cache->changed = true;
}

static bool parse_number(const char **text, int base, uint64_t *out) {
  char *end;
  *out = strtoull(*text, &end, base);
  bool found = end != *text;
  *text = end;
  return found;
}

/* A later release may add to the end of a line. */
static bool parse_line(kiln_arena *arena, const char *line, entry *out) {
  uint64_t number;
  if (!parse_number(&line, 16, &out->key) || !parse_number(&line, 10, &number)) return false;
  out->level = (int)(number & INT8_MAX);
  line += strspn(line, " \t");
  size_t length = strcspn(line, " \t");
  out->choice.tactic = kiln_string(arena, line, length);
  line += length;
  for (int i = 0; i < KILN_COUNT(out->choice.config.at); i++) {
    if (!parse_number(&line, 10, &number)) return false;
    out->choice.config.at[i] = (int32_t)number;
  }
  return true;
}

static void print_line(kiln_text *text, const entry *e) {
  kiln_print(text, "%016" PRIx64 " %d %s", e->key, e->level, e->choice.tactic);
  for (int i = 0; i < KILN_COUNT(e->choice.config.at); i++) kiln_print(text, " %" PRId32, e->choice.config.at[i]);
  kiln_print(text, "\n");
}

static void read_file(kiln_timing_cache *cache) {
  if (access(cache->path, F_OK)) return;
  kiln_bytes file = kiln_file_map(cache->arena, cache->path);
  if (!file.size) return;
  char *text = kiln_string(cache->arena, file.data, file.size), *rest;
  if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK))) text += strlen(BYTE_ORDER_MARK);
  if (strncmp(text, HEADING, strlen(HEADING)) != 0)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "%s is not a timing cache of TensorKiln; name another file, which need not exist yet", cache->path);
  if (memchr(file.data, 0, file.size))
    kiln_raise(KILN_INVALID_ARGUMENT, "the timing cache %s is damaged: it holds a zero byte; delete it", cache->path);
  strtok_r(text, "\r\n", &rest);
  for (const char *line; (line = strtok_r(NULL, "\r\n", &rest));) {
    entry found = {0};
    if (parse_line(cache->arena, line, &found)) keep(cache, &found);
    else if (line[strspn(line, " \t")])
      kiln_raise(KILN_INVALID_ARGUMENT,
                 "the timing cache %s is damaged at '%.60s'; remove that line, or delete the file", cache->path, line);
  }
}

kiln_timing_cache *kiln_timing_cache_open(kiln_arena *arena, const char *path, const char *folder,
                                          const char *device_kind) {
  kiln_timing_cache *cache = KILN_NEW(arena, kiln_timing_cache, 1);
  *cache =
      (kiln_timing_cache){arena, path, folder, kiln_hash(device_kind, strlen(device_kind), 0), .by_key.arena = arena};
  if (path) read_file(cache);
  cache->changed = path && access(path, F_OK);
  return cache;
}

static void make_key(const kiln_timing_cache *cache, uint64_t problem, uint64_t out_key[2]) {
  out_key[0] = kiln_hash(&problem, sizeof problem, cache->seed);
  out_key[1] = kiln_hash(out_key, sizeof *out_key, 0);
}

const kiln_choice *kiln_timing_cache_find(kiln_timing_cache *cache, uint64_t problem, int level) {
  uint64_t key[2];
  make_key(cache, problem, key);
  const entry *known = kiln_table_find(&cache->by_key, key, sizeof *key);
  if (!known || known->level < level) {
    kiln_bytes line = kiln_cache_read(cache->arena, cache->folder, "choices", key);
    entry found = {0};
    if (line.size && parse_line(cache->arena, line.data, &found) && found.key == key[0] && found.level >= level)
      keep(cache, &found);
    known = kiln_table_find(&cache->by_key, key, sizeof *key);
  }
  return known && known->level >= level ? &known->choice : NULL;
}

void kiln_timing_cache_add(kiln_timing_cache *cache, const kiln_choice *choice, int level) {
  uint64_t key[2];
  make_key(cache, choice->problem, key);
  entry *stale = kiln_table_find(&cache->by_key, key, sizeof *key), added = {key[0], level, *choice};
  if (stale) stale->level = -1;
  keep(cache, &added);
  kiln_text line = {.arena = cache->arena};
  print_line(&line, &added);
  kiln_cache_write(cache->arena, cache->folder, "choices", key, (kiln_bytes){line.data, line.length});
}

static int by_key(const void *left, const void *right) {
  uint64_t a = (*(entry *const *)left)->key, b = (*(entry *const *)right)->key;
  return a < b ? -1 : a > b;
}

static void unlock(void *descriptor) { close(*(int *)descriptor); }

void kiln_timing_cache_save(kiln_timing_cache *cache) {
  if (!cache->path || !cache->changed) return;
  /* The file is replaced as a whole, so it is its folder that writers lock. */
  kiln_arena *scratch = kiln_arena_create(cache->arena);
  int *folder = KILN_NEW(scratch, int, 1);
  *folder = open(kiln_path_folder(scratch, cache->path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (*folder >= 0) {
    kiln_arena_defer(scratch, unlock, folder);
    flock(*folder, LOCK_EX);
  }
  read_file(cache);
  if (cache->entries.count) qsort(cache->entries.at, (size_t)cache->entries.count, sizeof(entry *), by_key);
  kiln_text text = {.arena = scratch};
  kiln_print(&text, HEADING " 1\n");
  KILN_EACH(each, cache->entries) print_line(&text, *each);
  kiln_writer *writer = kiln_writer_create(scratch, cache->path);
  kiln_writer_write(writer, text.data, text.length);
  kiln_writer_commit(writer);
  kiln_arena_destroy(scratch);
  cache->changed = false;
}
