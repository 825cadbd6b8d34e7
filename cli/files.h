/* Reading files, and writing them whole or not at all. */
#pragma once

#include <stdio.h>

#include "text.h"

/* Bytes in memory, and what messages call them. */
typedef struct {
  const char *name;
  uint8_t *bytes;
  size_t size;
} blob;

/* Pipes work too. A zero byte follows the contents. */
blob read_file(const char *path);
bool blob_starts_with(blob contents, const char *signature);
/* False for anything but a regular file, so that looking never drains a pipe. */
bool file_starts_with(const char *path, const char *signature);
/* An unsigned integer of up to 8 bytes. Fails, calling the file damaged, if it lies past the end. */
uint64_t read_unsigned(blob contents, uint64_t offset, int bytes, bool big_endian);

bool is_folder(const char *path);
bool is_same_file(const char *first, const char *second);
/* The names in a folder, without hidden ones, with numbers in numeric order. */
text_list list_folder(const char *path);
const char *join_path(const char *folder, const char *name);
/* What follows the last dot, or "". */
const char *file_extension(const char *name);

/* Fails now if a file could not be created at `path` later. */
void require_writable(const char *path);
/* Creates the folder and its parents. Those that are still empty when the scope ends are removed again. */
void create_folder(const char *path);
/* Puts off Ctrl-C and its kin until the scope ends, so that they leave no temporary file. */
void hold_signals(void);

/* A file written beside its target. It is removed when the scope ends, unless it was published. */
typedef struct {
  const char *path;
  char *temporary_path;
  FILE *stream;
} staged_file;

staged_file *stage_file(const char *path);
/* Closes the stream, and fails if any write to it did. */
void finish_file(staged_file *file);
void publish_file(staged_file *file);
