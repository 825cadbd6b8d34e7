/* What the fuzzers share. A finding ends the process, which is how libFuzzer learns of it. */
#pragma once

#include "base/file.h"

/* libFuzzer's side. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most_size);

/* ---- fuzz.c */

_Noreturn void found(const char *format, ...) KILN_PRINTF(1, 2);
/* Consumes the status. A refusal is a fine answer, but an internal error is a finding. */
bool succeeded(kiln_status status);
/* For what no input may make fail. */
void require(kiln_status status);

/* A path in a folder of this process's own, which is removed at exit. It is valid until the next call. */
const char *scratch_path(const char *name);
/* The same, for a file that now holds these bytes. */
const char *scratch_file(const char *name, kiln_bytes bytes);

/* ---- exercise.c */

/* One thread of the CPU, and little memory. */
void be_frugal(kiln_options *options);
kiln_options *frugal_options(void);
/* Describes the engine, and runs it for as long as that is little work. */
void exercise(const kiln_engine *engine);

/* ---- model.c */

/* Adds the options that the model stands for. */
void build_and_exercise(kiln_bytes model, kiln_options *options);

/* ---- command.c */

/* Runs code of the command in a scope, and drops all that it prints. */
void run_quietly(void (*work)(void *), void *argument);

/* ---- mutate.c */

/* Changes one field of a protocol buffer, at any depth, and keeps the lengths around it right. What is no protocol
 * buffer is changed as bytes. Returns the new size. */
size_t mutate_message(uint8_t *data, size_t size, size_t most_size, unsigned seed);
