/* `kiln trtexec`: TensorRT's command line and reports, over the code of the native commands. */
#pragma once

#include "engine_flags.h"
#include "json.h"
#include "streams.h"
#include "text.h"

/* ---- command.c */

/* Takes the program's arguments, whose flags start at `first_flag`, and returns the exit status. */
int run_trtexec(int first_flag, int count, char *const *words);

/* ---- log.c */

typedef struct {
  const char *name;
  int major;
  const char *banner;
} tensorrt_release;

/* The release whose defaults and layouts are followed. */
const tensorrt_release *presented_release(void);
/* Fails if the environment names a release that is not known. */
void check_presented_release(void);

/* From now on, every message is a line of trtexec's log. */
void start_log(void);
/* The line with RUNNING, PASSED or FAILED. */
void print_verdict(const char *verdict, int count, char *const *words);

typedef void (*json_content)(json_writer *json, const void *user);

void save_json(const char *path, json_content write, const void *user);
/* To the file that `flag` names, if it is given. */
void export_json(const command_line *line, const char *flag, json_content write, const void *user);
/* Fails now if the file could not be written later, or is a model or an engine that the line reads. */
void check_result(const command_line *line, const char *path);

/* ---- flag_table.c */

extern const command_spec trtexec_command;
/* The help of each of these flags is the reason. */
extern const flag_group idle_flags, refused_flags;

/* ---- parse.c */

/* Gives the notices and the refusals too. */
command_line parse_trtexec_line(int count, char *const *words);

typedef struct {
  int count;
  named_value *items;
} named_list;

/* Reads "name:value,...". The list is empty if `source` is NULL. */
named_list parse_named_list(const setting *source);

/* ---- translate.c */

/* The native line that builds or loads the same engine. Its operand is the model or the engine. */
command_line translate_line(const command_line *line);
/* The one that loads the engine at `path` on the same device. */
command_line translate_loading(const command_line *line, const char *path);

/* ---- tensors.c */

/* For each input or output, the file that a "name:file,..." flag gives it, or NULL. */
const char **match_files(const kiln_engine *engine, kiln_io_side side, const setting *source);
/* An input or output like `type`, which is packed, from a file of raw bytes or a .npy file. */
kiln_tensor read_binding(const char *path, const kiln_engine *engine, kiln_io_side side, int index,
                         const kiln_tensor *type);
/* The shape that the model has for a tensor which may be packed, such as "1x3x224x224". */
const char *describe_binding(const kiln_engine *engine, kiln_io_side side, int index, kiln_tensor tensor);

typedef void (*tensor_writer)(FILE *stream, const kiln_tensor *tensor);

void write_raw(FILE *stream, const kiln_tensor *tensor);
void save_tensor(const char *path, const kiln_tensor *tensor, tensor_writer write);
/* All of them, with spaces between. */
const char *spell_values(const kiln_tensor *tensor);

/* Settles the shapes of a run, with made-up values. */
input_set choose_inputs(const command_line *line, const kiln_engine *engine);
/* A copy with the files of `source`, a --loadInputs that may be NULL. */
input_set load_raw_inputs(const input_set *made_up, const setting *source);

/* One run. */
const kiln_tensor *compute_outputs(const input_set *inputs);
/* --dumpOutput, --exportOutput and --dumpRawBindingsToFile. */
void report_tensors(const command_line *line, const input_set *inputs, const kiln_tensor *outputs);

/* ---- debug.c */

/* The model with the debug tensors as outputs, or NULL if none are to be saved. */
const kiln_network *read_debug_flags(const command_line *line);
void save_debug_tensors(const command_line *line, const command_line *native, const kiln_network *network,
                        const input_set *inputs);

/* ---- accuracy.c */

void check_accuracy_flags(const command_line *line);
/* Fails if an output is too far from its --loadRefOutputs. */
void check_accuracy(const command_line *line, const input_set *made_up);

/* ---- performance.c */

typedef struct {
  stream_plan streams;
  timing_plan timing;
  bool endless;
  double sleep_milliseconds;
  int runs_per_average, percentile_count;
  double *percentiles;
} performance_plan;

performance_plan read_performance_flags(const command_line *line);
/* Times the engine, prints the summary and returns the number of timed queries. */
int64_t report_performance(const command_line *line, const input_set *inputs, const performance_plan *plan);

/* ---- layers.c */

/* --dumpOptimizationProfile, --dumpLayerInfo and --exportLayerInfo. */
void report_engine(const command_line *line, const kiln_engine *engine);
/* --dumpProfile and --exportProfile, over about that many runs. */
void report_layer_times(const command_line *line, const input_set *inputs, int64_t runs);
bool is_for_dla(const kiln_engine *engine);
bool wants_details(const command_line *line);
