/* An engine file, loaded for the CPU and run. Its checksums are repaired first, as a forger would repair them. The
 * layout is spelled out here from docs/engine-format.md. */
#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "engine/sections.h"
#include "fuzz.h"

enum { COUNT_AT = 12, SIZE_AT = 48, CHECKSUM_AT = 56, HEADER_BYTES = 64, ALIGNMENT = 64, MOST_SECTIONS = 8 };

typedef struct {
  uint32_t count;
  kiln_section_entry entries[MOST_SECTIONS];
  size_t starts[MOST_SECTIONS + 1];
} layout;

static size_t padded(uint64_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }
static size_t table_bytes(const layout *file) { return file->count * sizeof(kiln_section_entry); }

/* Fails unless the table and its sections are within the file. */
static bool read_layout(const uint8_t *data, size_t size, layout *out) {
  memcpy(&out->count, data + COUNT_AT, sizeof out->count);
  if (out->count > MOST_SECTIONS || HEADER_BYTES + table_bytes(out) + sizeof(uint64_t) > size) return false;
  size_t table_at = size - sizeof(uint64_t) - table_bytes(out);
  memcpy(out->entries, data + table_at, table_bytes(out));
  out->starts[0] = HEADER_BYTES;
  for (uint32_t i = 0; i < out->count; i++) {
    if (out->entries[i].size > size) return false;
    out->starts[i + 1] = out->starts[i] + padded(out->entries[i].size);
  }
  return out->starts[out->count] <= table_at;
}

/* Sections of a fuzzer's inputs are under 1 MiB, so each is hashed in one piece. */
static void repair(uint8_t *data, size_t size) {
  if (size < HEADER_BYTES) return;
  memcpy(data + SIZE_AT, &(uint64_t){size}, sizeof(uint64_t));
  uint64_t checksum = kiln_hash(data, CHECKSUM_AT, 0);
  memcpy(data + CHECKSUM_AT, &checksum, sizeof checksum);
  layout file;
  if (!read_layout(data, size, &file)) return;
  for (uint32_t i = 0; i < file.count; i++) {
    size_t bytes = padded(file.entries[i].size);
    file.entries[i].checksum = bytes ? kiln_hash(data + file.starts[i], bytes, 0) : 0;
  }
  checksum = kiln_hash(file.entries, table_bytes(&file), checksum);
  memcpy(data + size - sizeof checksum - table_bytes(&file), file.entries, table_bytes(&file));
  memcpy(data + size - sizeof checksum, &checksum, sizeof checksum);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  kiln_arena *arena = kiln_arena_create(NULL);
  uint8_t *file = kiln_duplicate(arena, data, size);
  repair(file, size);
  kiln_options *options = frugal_options();
  kiln_engine *engine;
  if (succeeded(kiln_engine_load_from_memory(file, size, options, &engine))) exercise(engine);
  kiln_engine_destroy(engine);
  kiln_options_destroy(options);
  kiln_arena_destroy(arena);
  return 0;
}

/* Returns the new size of the file, or 0 if it would not fit. */
static size_t mutate_section(uint8_t *data, size_t most_size, layout *file, uint32_t index, unsigned seed) {
  size_t start = file->starts[index], next = file->starts[index + 1], end = file->starts[file->count];
  uint8_t *section = calloc(1, most_size);
  if (!section) return 0;
  memcpy(section, data + start, file->entries[index].size);
  size_t bytes = mutate_message(section, file->entries[index].size, most_size, seed);
  size_t table_at = start + padded(bytes) + end - next, size = table_at + table_bytes(file) + sizeof(uint64_t);
  if (size <= most_size) {
    memmove(data + start + padded(bytes), data + next, end - next);
    memset(data + start, 0, padded(bytes));
    memcpy(data + start, section, bytes);
    file->entries[index].size = bytes;
    memcpy(data + table_at, file->entries, table_bytes(file));
  }
  free(section);
  return size <= most_size ? size : 0;
}

/* It repairs too, so that a finding is a file that `kiln run` takes. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_size, unsigned seed) {
  /* By their places in the files that this release writes. The recipe is what no other fuzzer reaches. */
  static const uint32_t sections[] = {0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 2, 2, 3, MOST_SECTIONS, MOST_SECTIONS};
  uint32_t index = sections[rand_r(&seed) % KILN_COUNT(sections)];
  layout file;
  bool whole = size < HEADER_BYTES || !read_layout(data, size, &file) || index >= file.count;
  size_t changed = whole ? 0 : mutate_section(data, most_size, &file, index, seed);
  if (!changed) changed = LLVMFuzzerMutate(data, size, most_size);
  repair(data, changed);
  return changed;
}
