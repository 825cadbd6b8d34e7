/* The flags that say how to build or load an engine. */
#pragma once

#include "calibration.h"
#include "formats.h"
#include "kiln_network.h"
#include "weights.h"

extern const flag_group device_flags, build_flags, format_flags, dla_flags, shape_flags, profile_flags, report_flags;

/* The groups of every subcommand that takes an engine or a model. */
#define ENGINE_FLAG_GROUPS                                                                                   \
  &device_flags, &build_flags, &quantization_flags, &format_flags, &dla_flags, &shape_flags, &profile_flags, \
      &refit_flags, &report_flags

/* Both belong to the innermost scope, and come from the line's operand. open_engine takes an ONNX file too. */
kiln_engine *build_engine(const command_line *line);
kiln_engine *open_engine(const command_line *line);
/* As build_engine, from an edited copy of the operand, and with no refit. */
kiln_engine *build_engine_from_network(const command_line *line, const kiln_network *network);

/* The quickest engine to build, for what needs only the model or its inputs' names and roles. It changes `options`,
 * which may be NULL. */
kiln_engine *build_reference_engine(const command_line *line, kiln_options *options);
/* All options but the layer rules, the scales and the profiles. The innermost scope owns them. */
kiln_options *read_basic_options(const command_line *line);

/* The default options, and an engine that has just been made. The innermost scope owns both. */
kiln_options *create_options(void);
kiln_engine *keep_engine(kiln_engine *engine);

/* Loads each library that --plugins names. The functions above do that themselves. */
void load_plugins(const command_line *line);
bool is_engine_file(const char *path);

/* Fails now if the file that `flag` names, if given, could not be written later, or is the line's operand. */
void check_result_file(const command_line *line, const char *flag);

/* Such as "cuda (NVIDIA H100 80GB HBM3)". */
const char *describe_device(const kiln_engine *engine);

/* The parts of the above that set layer rules, IO formats and optimization profiles. */
void apply_format_flags(const command_line *line, kiln_options *options);
void apply_precision_flags(const command_line *line, kiln_options *options);
void apply_profile_flags(const command_line *line, kiln_options *options);
/* `is_target` says that --target=dla was given. */
void apply_dla_flags(const command_line *line, kiln_options *options, bool is_target);

/* --buildDLAStandalone: the first creates and checks the folder before a long build, and the second fills it and
 * returns the report. */
void prepare_dla_folder(const command_line *line, const char *folder);
const char *hand_over_to_dla(const command_line *line, const kiln_engine *engine, const char *folder);
