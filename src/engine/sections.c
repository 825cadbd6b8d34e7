#include "engine/sections.h"

#include <string.h>

#include "base/table.h"
#include "base/text.h"
#include "onnx/identify.h"

enum { FORMAT_VERSION = 1, SECTION_ALIGNMENT = 64, CHUNK_BYTES = 1 << 20 };
/* The oldest release that can read what this one writes. */
#define OLDEST_READER "0.1.0"

/* The same in every format, so that any release can tell what a newer file needs. */
typedef struct {
  char magic[8];
  uint32_t format, section_count;
  char written_by[16], needs[16];
  uint64_t file_bytes;
  uint64_t checksum; /* of all that is before it */
} header;

_Static_assert(sizeof(header) == SECTION_ALIGNMENT && sizeof(kiln_section_entry) == 32, "the file's layout");
_Static_assert(sizeof KILN_VERSION <= 16, "the release must fit the header");

static uint64_t padded(uint64_t size) { return (uint64_t)kiln_round_up((int64_t)size, SECTION_ALIGNMENT); }

static uint64_t header_checksum(const header *head) { return kiln_hash(head, offsetof(header, checksum), 0); }

/* The table, and the checksum that follows it. */
static uint64_t trailer_bytes(uint32_t count) { return count * sizeof(kiln_section_entry) + sizeof(uint64_t); }

/* ---- Reading */

static _Noreturn void damaged(const char *part) {
  kiln_raise(KILN_INVALID_MODEL, "the engine file is damaged in its %s; copy or build it again", part);
}

bool kiln_has_engine_magic(kiln_bytes file) {
  size_t compared = KILN_MIN(file.size, strlen(KILN_ENGINE_MAGIC)); /* It may be cut short even there. */
  return compared > 1 && memcmp(file.data, KILN_ENGINE_MAGIC, compared) == 0;
}

void kiln_sections_refuse_newer(const kiln_sections *sections) {
  kiln_raise(KILN_UNSUPPORTED,
             "the engine file was written by TensorKiln %s and needs release %s or later, but this is %s; upgrade, or "
             "build the engine again from its ONNX model",
             sections->written_by, sections->needs, KILN_VERSION);
}

static header read_header(kiln_bytes file) {
  header head;
  if (!kiln_has_engine_magic(file))
    kiln_raise(KILN_INVALID_MODEL, "the file is not a TensorKiln engine, or is damaged; copy or build it again");
  if (file.size < sizeof head)
    kiln_raise(KILN_INVALID_MODEL, "the engine file is truncated: it has only %zu bytes; copy or build it again",
               file.size);
  memcpy(&head, file.data, sizeof head);
  if (head.checksum != header_checksum(&head)) damaged("header");
  if (head.file_bytes != file.size)
    kiln_raise(KILN_INVALID_MODEL,
               "the engine file %s: it has %zu bytes, and should have %" PRIu64 "; copy or build it again",
               file.size < head.file_bytes ? "is truncated" : "is damaged", file.size, head.file_bytes);
  return head;
}

static uint64_t section_checksum(const char *data, uint64_t size) {
  uint64_t checksum = 0;
  for (uint64_t done = 0; done < size; done += CHUNK_BYTES) {
    size_t bytes = KILN_MIN(size - done, CHUNK_BYTES);
    checksum = kiln_hash(data + done, bytes, checksum);
    if (size > CHUNK_BYTES) kiln_file_evict(data + done, bytes);
  }
  return checksum;
}

kiln_sections kiln_sections_read(kiln_arena *arena, kiln_bytes file) {
  header head = read_header(file);
  kiln_sections sections = {.written_by = kiln_string(arena, head.written_by, sizeof head.written_by),
                            .needs = kiln_string(arena, head.needs, sizeof head.needs)};
  if (head.format > FORMAT_VERSION) kiln_sections_refuse_newer(&sections);
  if (head.section_count > INT16_MAX || trailer_bytes(head.section_count) > file.size - sizeof head) damaged("header");

  const char *at = (const char *)file.data + sizeof head, *end = (const char *)file.data + file.size;
  const char *table = end - trailer_bytes(head.section_count);
  uint64_t checksum;
  memcpy(&checksum, end - sizeof checksum, sizeof checksum);
  if (checksum != kiln_hash(table, head.section_count * sizeof(kiln_section_entry), head.checksum)) damaged("table");

  sections.count = (int)head.section_count;
  sections.at = KILN_NEW(arena, kiln_section, sections.count);
  for (int i = 0; i < sections.count; i++) {
    kiln_section_entry entry;
    memcpy(&entry, table + (size_t)i * sizeof entry, sizeof entry);
    if (entry.size > file.size || padded(entry.size) > (uint64_t)(table - at)) damaged("table");
    if (entry.checksum != section_checksum(at, padded(entry.size)))
      damaged(kiln_sprintf(arena, "section '%.8s'", entry.name));
    sections.at[i] = (kiln_section){entry, {at, entry.size}};
    at += padded(entry.size);
  }
  if (at != table) damaged("table");
  return sections;
}

/* ---- Writing */

struct kiln_section_writer {
  kiln_writer *file;
  header head;
  kiln_section_entry *entries;
  uint32_t current;
  uint64_t appended; /* to the current section */
  char *chunk;
  size_t chunk_bytes;
};

kiln_section_writer *kiln_sections_create(kiln_arena *arena, const char *path, const kiln_section_entry *entries,
                                          int count) {
  header head = {.format = FORMAT_VERSION, .section_count = (uint32_t)count, KILN_VERSION, OLDEST_READER};
  memcpy(head.magic, KILN_ENGINE_MAGIC, sizeof head.magic);
  head.file_bytes = sizeof head + trailer_bytes(head.section_count);
  for (int i = 0; i < count; i++) head.file_bytes += padded(entries[i].size);
  head.checksum = header_checksum(&head);

  kiln_section_writer *writer = KILN_NEW(arena, kiln_section_writer, 1);
  writer->head = head;
  writer->entries = kiln_duplicate(arena, entries, (size_t)count * sizeof *entries);
  writer->chunk = KILN_NEW(arena, char, CHUNK_BYTES);
  writer->file = kiln_writer_create(arena, path);
  kiln_writer_write(writer->file, &head, sizeof head);
  return writer;
}

static void flush_chunk(kiln_section_writer *writer) {
  kiln_section_entry *entry = &writer->entries[writer->current];
  entry->checksum = kiln_hash(writer->chunk, writer->chunk_bytes, entry->checksum);
  kiln_writer_write(writer->file, writer->chunk, writer->chunk_bytes);
  writer->chunk_bytes = 0;
}

void kiln_sections_append(void *untyped, const void *data, size_t size) {
  kiln_section_writer *writer = untyped;
  writer->appended += size;
  for (const char *at = data; size;) {
    size_t bytes = KILN_MIN(size, CHUNK_BYTES - writer->chunk_bytes);
    memcpy(writer->chunk + writer->chunk_bytes, at, bytes);
    writer->chunk_bytes += bytes;
    if (writer->chunk_bytes == CHUNK_BYTES) flush_chunk(writer);
    at += bytes;
    size -= bytes;
  }
}

void kiln_sections_next(kiln_section_writer *writer) {
  static const char zeros[SECTION_ALIGNMENT];
  KILN_ASSERT(writer->appended == writer->entries[writer->current].size);
  kiln_sections_append(writer, zeros, padded(writer->appended) - writer->appended);
  if (writer->chunk_bytes) flush_chunk(writer);
  writer->appended = 0;
  writer->current++;
}

void kiln_sections_commit(kiln_section_writer *writer) {
  KILN_ASSERT(writer->current == writer->head.section_count);
  size_t table_bytes = writer->current * sizeof *writer->entries;
  uint64_t checksum = kiln_hash(writer->entries, table_bytes, writer->head.checksum);
  kiln_writer_write(writer->file, writer->entries, table_bytes);
  kiln_writer_write(writer->file, &checksum, sizeof checksum);
  kiln_writer_commit(writer->file);
}
