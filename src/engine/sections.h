/* The container of an engine file: a header, named sections, and a table. A checksum covers every byte. */
#pragma once

#include "base/file.h"

/* As it lies in the file's table. */
typedef struct {
  char name[8];      /* padded with zeros */
  uint32_t version;  /* of the section's contents */
  uint32_t required; /* 1 if a reader that does not know the name and the version must refuse the file */
  uint64_t size;     /* without its padding */
  uint64_t checksum;
} kiln_section_entry;

typedef struct {
  kiln_section_entry entry;
  kiln_bytes bytes;
} kiln_section;

typedef struct {
  const char *written_by, *needs; /* releases */
  int count;
  kiln_section *at;
} kiln_sections;

bool kiln_has_engine_magic(kiln_bytes file);
/* Verifies the whole file, and leaves its large sections evicted. */
kiln_sections kiln_sections_read(kiln_arena *arena, kiln_bytes file);
/* For a file that holds something that this release does not know. */
_Noreturn void kiln_sections_refuse_newer(const kiln_sections *sections);

/* Declare all sections, then append exactly the bytes of each in turn, then commit. */
typedef struct kiln_section_writer kiln_section_writer;
kiln_section_writer *kiln_sections_create(kiln_arena *arena, const char *path, const kiln_section_entry *entries,
                                          int count);
/* It takes the writer untyped so that this can serve as a callback. */
void kiln_sections_append(void *untyped, const void *data, size_t size);
/* Ends the current section; the last one needs it too. */
void kiln_sections_next(kiln_section_writer *writer);
void kiln_sections_commit(kiln_section_writer *writer);
